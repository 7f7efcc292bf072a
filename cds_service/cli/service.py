"""`serve` and `worker` run the service. `reanalyze` and `jobs` queue stored ECGs again."""

import resource
from contextlib import closing
from typing import TYPE_CHECKING

import click

from cds_service.cli.common import open_database, operator, print_table, site_option
from cds_service.domain.errors import SetupError
from cds_service.logs import set_up_logging

if TYPE_CHECKING:
    from cds_service.settings import Settings
    from cds_service.usecases.context import AppContext

_OPEN_FILES = 10_000


@click.command()
@click.option("--host", default="127.0.0.1", show_default=True)
@click.option("--port", type=click.IntRange(0, 65535), default=8000, show_default=True)
@click.option("--processes", type=click.IntRange(min=1), default=2, show_default=True)
def serve(host: str, port: int, processes: int) -> None:
    """Run the HTTP service."""
    from cds_service.server import Server
    from cds_service.usecases.over_reads import apply_earlier_reviews
    from cds_service.usecases.unit_alarms import index_earlier_verdicts

    settings = prepared_settings()
    apply_earlier_reviews(settings)
    with open_database() as database:
        index_earlier_verdicts(database)
    Server(settings, host, port, processes).run()


@click.command()
@click.option(
    "--processes", type=click.IntRange(min=0), default=2, show_default=True, help="For ECGs."
)
@click.option("--alarm-processes", type=click.IntRange(min=0), default=1, show_default=True)
def worker(processes: int, alarm_processes: int) -> None:
    """Run analyses for a service that has a broker."""
    from concurrent.futures import ProcessPoolExecutor

    from cds_service.usecases.context import prepare
    from cds_service.usecases.tasks import run_workers

    if not (processes or alarm_processes):
        raise click.UsageError("A worker needs a process for ECGs or for alarms.")
    settings = _set_up_process()
    if settings.broker_url is None:
        raise SetupError("A worker needs ECG_CDS_BROKER_URL. Without one, `serve` does the work.")
    # This process never uses the database again, so it is spared the memory of the driver.
    with ProcessPoolExecutor(1, initializer=set_up_logging) as child:
        child.submit(prepare, settings).result()
    raise SystemExit(run_workers(settings, processes, alarm_processes))


def prepared_settings() -> "Settings":
    """Set up logging and the database, and return the settings."""
    from cds_service.usecases.context import prepare

    prepare(settings := _set_up_process())
    return settings


def _set_up_process() -> "Settings":
    from cds_service.settings import load_settings

    set_up_logging()
    _allow_many_connections()
    return load_settings()


def _allow_many_connections() -> None:
    """Raise the limit on open files, since the servers accept more connections than 1,024."""
    soft, hard = resource.getrlimit(resource.RLIMIT_NOFILE)
    if 0 <= soft < _OPEN_FILES:
        wanted = _OPEN_FILES if hard == resource.RLIM_INFINITY else min(_OPEN_FILES, hard)
        resource.setrlimit(resource.RLIMIT_NOFILE, (wanted, hard))


@click.command()
@click.option("--site", help="Only this site's ECGs.  [default: every site]")
@click.option("--queue-only", is_flag=True, help="Without a broker, leave the work to `serve`.")
def reanalyze(site: str | None, queue_only: bool) -> None:
    """Queue the stored ECGs whose analysis is older than today's models and rules.

    They are analysed when no other ECG waits: by the workers if there is a broker, and otherwise
    by this command, whether or not `serve` is running. It is safe to interrupt and to run again.
    """
    from cds_service.usecases import reanalysis
    from cds_service.usecases.context import AppContext

    app = AppContext(prepared_settings())
    with closing(app.database):
        queued = sum(reanalysis.queue_outdated(app, operator(), site))
        click.echo(f"Queued {_ecgs(queued)} for reanalysis.")
        if app.settings.broker_url:
            click.echo("The workers analyse what is queued when no other ECG waits.")
        elif queue_only:
            click.echo("While `serve` runs, it analyses what is queued when no other ECG waits.")
        else:
            _analyze_here(app, site)


def _analyze_here(app: "AppContext", site: str | None) -> None:
    from cds_service.usecases import work

    click.echo("There is no broker, so this command does the work. `serve` helps if it is running.")
    if failed := work.finish_reanalysis(app, site):
        raise click.ClickException(f"The analysis of {_ecgs(failed)} failed: see `jobs failed`.")
    click.echo("The reanalysis is complete.")


def _ecgs(count: int) -> str:
    return f"{count:,} ECG" if count == 1 else f"{count:,} ECGs"


@click.group()
def jobs() -> None:
    """See the analyses that failed, and run them again."""


@jobs.command()
@site_option
def failed(site: str) -> None:
    """List the ECGs whose analysis failed at every attempt."""
    from cds_service.usecases import work

    with open_database() as database:
        failures = work.failed_jobs(database, site)
    rows = [(failure.ecg_id, f"{failure.created_at:%Y-%m-%d %H:%M}") for failure in failures]
    print_table(("Observation", "Received (UTC)"), rows)


@jobs.command()
@click.argument("observations", nargs=-1)
@click.option("--all", "every_one", is_flag=True, help="All of the site's that have failed.")
@site_option
def retry(observations: tuple[str, ...], every_one: bool, site: str) -> None:
    """Give the failed analyses of these Observations a fresh set of attempts."""
    from cds_service.usecases import work

    if bool(observations) == every_one:
        raise click.UsageError("Give either the Observations' ids or --all.")
    ecg_ids = {reference.removeprefix("Observation/") for reference in observations}
    with open_database() as database:
        queued = work.retry_failed(database, operator(), site, ecg_ids or None)
    click.echo(f"Queued {queued} again.")
