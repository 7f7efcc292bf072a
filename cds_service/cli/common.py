"""What the commands share: the database, tables, progress, reading files, and common options.

Every command loads this module, so it imports the heavy libraries only inside its functions.
"""

import atexit
import gc
import json
import os
import sys
import time
from collections.abc import Callable, Iterable, Iterator, Sequence
from contextlib import closing, contextmanager
from functools import wraps
from pathlib import Path
from typing import TYPE_CHECKING, Any, Self

import click

from cds_service.domain.errors import RequestError
from cds_service.domain.scopes import DEFAULT_SITE
from inference.alarms.alarm import Limits

if TYPE_CHECKING:
    from rich.progress import Progress

    from cds_service.fhir.observations import EcgObservation
    from cds_service.store.database import Database
    from inference.models import ModelSet

SHOW_AFTER_S = 1.0

files_argument = click.argument("files", metavar="FILE...", nargs=-1, required=True)
json_option = click.option(
    "--json", "as_json", is_flag=True, help="One JSON object a line, one for each file."
)

FILE = click.Path(exists=True, dir_okay=False, path_type=Path)
FOLDER = click.Path(exists=True, file_okay=False, path_type=Path)


def _check_name(_context: click.Context, _parameter: click.Parameter, text: str) -> str:
    if not (text.isprintable() and 0 < len(text) <= 100 and text == text.strip()):
        raise click.BadParameter("use 1 to 100 printable characters, with no space at either end")
    return text


name_argument = click.argument("name", callback=_check_name)
site_option = click.option(
    "--site", default=DEFAULT_SITE, show_default=True, callback=_check_name, help="Whose patients."
)


def _read_authority(
    _context: click.Context, _parameter: click.Parameter, text: str | None
) -> str | None:
    from cds_service.domain.patients import read_authority

    try:
        return None if text is None else read_authority(text)
    except ValueError as error:
        raise click.BadParameter(str(error)) from None


authority_option = click.option(
    "--assigning-authority",
    "authority",
    callback=_read_authority,
    metavar="SYSTEM|fhir-id",
    help="The identifier system of record numbers that name none, or fhir-id if they are FHIR ids."
    "  [default: ECG_CDS_ASSIGNING_AUTHORITY]",
)


@contextmanager
def open_database() -> Iterator["Database"]:
    """Open and migrate the database, and show a use case's refusal as a plain message."""
    from cds_service.settings import load_settings
    from cds_service.store.database import Database

    with closing(Database(load_settings())) as database:
        database.migrate()
        try:
            yield database
        except RequestError as error:
            raise click.ClickException(str(error)) from None


def operator() -> str:
    """Name whoever runs the command, for the audit trail."""
    return f"uid:{os.getuid()}"


def print_table(
    headings: Sequence[str], rows: Iterable[Sequence[str]], title: str | None = None
) -> None:
    """Print the cells as plain text. A table with a title gets a frame too."""
    from rich import box
    from rich.console import Console
    from rich.table import Column, Table

    columns = (Column(heading, overflow="fold") for heading in headings)
    table = Table(*columns, title=title, box=box.HEAVY_HEAD if title else None)
    for row in rows:
        table.add_row(*row)
    Console(markup=False, emoji=False).print(table)


class DelayedBar:
    """A progress bar on a terminal's standard error, shown only once the work proves long."""

    def __init__(self, title: str, total: int) -> None:
        self._title, self.total, self._done = title, total, 0
        self._show_at = time.monotonic() + SHOW_AFTER_S
        self._bar: Progress | None = None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._hide()

    def step(self) -> None:
        self._done += 1
        self.show(0.0)

    def show(self, fraction_of_step: float) -> None:
        if time.monotonic() < self._show_at or not sys.stderr.isatty():
            return
        if self._bar is None:
            from rich.console import Console
            from rich.progress import Progress

            self._bar = Progress(
                console=Console(stderr=True), transient=True, redirect_stdout=False
            )
            self._bar.add_task(self._title, total=self.total)
        completed = self._done + fraction_of_step
        self._bar.update(self._bar.task_ids[0], total=self.total, completed=completed)
        self._bar.start()

    def echo(self, chunks: Iterable[str], *, err: bool = False) -> None:
        """Print a result where the bar will not overwrite it."""
        if err or sys.stdout.isatty():
            self._hide()
        for chunk in chunks:
            click.echo(chunk, nl=False, err=err)
        click.echo(err=err)

    def _hide(self) -> None:
        if self._bar:
            self._bar.stop()


def report_each(
    files: Sequence[str],
    describe: Callable[[str, Callable[[float], None]], Iterable[str]],
    *,
    as_json: bool,
) -> None:
    """Print the text that `describe` returns for each file, and exit with 1 if any failed.

    `describe` gets the file's name and a callback for its progress. A bad file stops no other.
    """
    from inference.signal.recording import RecordingError

    # This spares the collection of every loaded object at exit, a sixth of a short command's time.
    atexit.register(gc.freeze)
    failed = False
    with DelayedBar("Analysing", len(files)) as bar:
        for file in files:
            try:
                chunks, is_error = describe(file, bar.show), False
            except (RecordingError, RequestError, OSError) as error:
                cause = error.strerror if isinstance(error, OSError) else str(error)
                text = json.dumps({"file": file, "error": cause}) if as_json else f"{file}: {cause}"
                chunks, is_error, failed = [text], True, True
            bar.echo(chunks, err=is_error and not as_json)
            bar.step()
    raise SystemExit(int(failed))


def read_observation(path: Path, *, as_alarm: bool = False) -> "EcgObservation":
    """Read the ECG from a file that holds a FHIR Observation or Bundle."""
    from cds_service.fhir import observations, wire

    message = wire.parse(path.read_bytes())
    return observations.find_ecg(message, list(message.members()), as_alarm=as_alarm)


def age_and_sex_options(command: Callable[..., None]) -> Callable[..., None]:
    age = click.option("--age", type=click.IntRange(0, 120), help="In years.")
    sex = click.option("--sex", type=click.Choice(["female", "male"], case_sensitive=False))
    return age(sex(command))


def limits_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add the options for a monitor's alarm limits, and pass them to the command as `limits`."""

    @click.option("--rate", type=float, help="The monitor's rate limit, a minute.")
    @click.option("--beats", type=int, help="For how many beats the rate must hold.")
    @click.option("--seconds", type=float, help="How long a pause or fibrillation must last.")
    @wraps(command)
    def with_limits(
        rate: float | None, beats: int | None, seconds: float | None, **others: Any
    ) -> None:
        try:
            limits = Limits(rate, beats, seconds)
        except ValueError as error:
            raise click.BadParameter(str(error)) from None
        command(limits=limits, **others)

    return with_limits


def models_options(command: Callable[..., None]) -> Callable[..., None]:
    """Add `--site` and `--models`, and pass the resulting model set to the command as `models`."""

    @click.option("--site", help="Use the models that this site has in service.")
    @click.option("--models", "folder", type=FOLDER, help="Use the models that `train` wrote here.")
    @wraps(command)
    def with_models(site: str | None, folder: Path | None, **others: Any) -> None:
        from inference.models import ModelSet, shipped

        models = shipped() if site is None else in_service(site)
        if site is not None and models.digest == shipped().digest:
            click.echo(f"Site {site} has no models of its own. Using the packaged ones.", err=True)
        if folder:
            from inference.site_models import with_site_models

            with model_errors_as_messages():
                models = with_site_models(models, ModelSet.from_folder(folder).files)
        command(models=models, **others)

    return with_models


def in_service(site: str) -> "ModelSet":
    from cds_service.usecases import registry

    with open_database() as database:
        return registry.in_service(database, site)


@contextmanager
def model_errors_as_messages() -> Iterator[None]:
    """Show what is wrong with models or records as a plain message."""
    from inference.learning import TrainingError
    from inference.models import ModelError
    from inference.signal.recording import RecordingError

    try:
        yield
    except (TrainingError, ModelError, RecordingError, OSError) as error:
        raise click.ClickException(str(error)) from error
