"""`import` stores the ECG files of an archive, or of the folder that an ECG system exports to."""

import signal
import sys
import time
from collections import Counter
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cds_service.cli.common import DelayedBar, authority_option, operator, site_option
from cds_service.cli.service import prepared_settings
from cds_service.domain.errors import RequestError

if TYPE_CHECKING:
    from cds_service.folders.batches import Outcome

_REPORT_EVERY_S = 10.0
_NO_AUTHORITY_NOTICE = (
    "No assigning authority is set, so ECGs with a bare record number will raise no card in the"
    " EHR. See --assigning-authority."
)
_WORDS = {
    "STORED": "stored",
    "KNOWN": "stored before",
    "SKIPPED": "skipped",
    "REFUSED": "refused",
    "INACCESSIBLE": "refused",
}


@click.command("import")
@click.argument(
    "paths", metavar="PATH...", nargs=-1, required=True, type=click.Path(path_type=Path)
)
@click.option("--watch", is_flag=True, help="Go on importing the files that arrive, until stopped.")
@click.option(
    "--exclude",
    "excluded",
    multiple=True,
    metavar="PATTERN",
    help="Leave out files and folders with names like this, such as '*.pdf'. Repeat for several.",
)
@click.option("--patient", help="Store every file under this patient: an id, or SYSTEM|VALUE.")
@click.option("--processes", type=click.IntRange(min=1), default=2, show_default=True)
@authority_option
@site_option
def import_files(
    paths: tuple[Path, ...],
    watch: bool,
    excluded: tuple[str, ...],
    patient: str | None,
    processes: int,
    authority: str | None,
    site: str,
) -> None:
    """Store the ECG files in these files and folders, each under the patient that it names.

    The exit status is 0 only if all of them are stored. It is safe to interrupt and to run again.
    """
    from concurrent.futures.process import BrokenProcessPool

    from cds_service.domain.patients import NO_AUTHORITY
    from cds_service.fhir.subjects import named_patient
    from cds_service.folders.batches import Source
    from cds_service.folders.importer import Importer
    from cds_service.usecases import feeds
    from cds_service.usecases.callers import Caller
    from cds_service.usecases.context import AppContext
    from cds_service.usecases.file_ingest import Stated

    app, failed = AppContext(prepared_settings()), 0
    if patient is None and authority is None and app.settings.authority_of(site) == NO_AUTHORITY:
        click.echo(_NO_AUTHORITY_NOTICE, err=True)
    with DelayedBar("Importing", 0) as bar:
        report = _Report(bar)
        try:
            named = None if patient is None else named_patient(site, patient, "--patient")
            caller = Caller(site, f"import:{operator()}", None)
            importer = Importer(
                app, Source(caller, Stated(named, authority=authority), watch), report
            )
            with importer.started(processes), feeds.outages_named():
                for number in signal.SIGINT, signal.SIGTERM:
                    signal.signal(number, signal.default_int_handler)
                if watch:
                    importer.watch(paths, excluded)
                failed = importer.import_once(paths, excluded)
        except KeyboardInterrupt:
            if not watch:
                raise click.ClickException("Stopped. Run it again to import the rest.") from None
            return
        except BrokenProcessPool:
            raise click.ClickException("One of its processes was killed. Run it again.") from None
        except RequestError as error:
            raise click.ClickException(str(error)) from None
        finally:
            bar.echo([f"{report.summary()}."])
    if failed:
        raise click.ClickException(f"{failed:,} of the analyses failed: see `jobs failed`.")
    raise SystemExit(int(report.counts["refused"] > 0))


class _Report:
    """Lists what is not stored on standard output, and shows progress on standard error."""

    def __init__(self, bar: DelayedBar) -> None:
        self._bar, self._total = bar, 0
        self._report_at, self._reported = time.monotonic() + _REPORT_EVERY_S, 0
        self.counts: Counter[str] = Counter()

    def expect(self, count: int) -> None:
        self._bar.total = self._total = self.counts.total() + count
        self._show_progress()

    def waiting(self, count: int) -> None:
        self._bar.echo([f"Waiting for {count:,} that may still be being written."], err=True)

    def outcome(self, path: str, outcome: "Outcome") -> None:
        self.counts[word := _WORDS[outcome.status.name]] += 1
        if outcome.cause:
            line = f"{word.capitalize()} {path}: {outcome.cause}"
            self._bar.echo(["".join(char if char.isprintable() else "?" for char in line)])
        self._bar.step()
        self._show_progress()

    def summary(self) -> str:
        words = dict.fromkeys(_WORDS.values())
        return ", ".join(f"{self.counts[word]:,} {word}" for word in words)

    def _show_progress(self) -> None:
        """Write a line now and then, where there is no terminal for the bar."""
        done = self.counts.total()
        if (
            time.monotonic() >= self._report_at
            and done > self._reported
            and not sys.stderr.isatty()
        ):
            self._report_at, self._reported = time.monotonic() + _REPORT_EVERY_S, done
            click.echo(f"{done:,} of {max(self._total, done):,}: {self.summary()}", err=True)
