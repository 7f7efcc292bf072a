"""`audit`: check the trail, replay an assessment, and export, report on or purge the records."""

import os
import re
from dataclasses import astuple
from datetime import timedelta
from pathlib import Path
from typing import TYPE_CHECKING

import click

from cds_service.cli.common import open_database, operator, print_table, site_option

if TYPE_CHECKING:
    from cds_service.audit.period_report import Rate, Report

_CHECKPOINT = re.compile(r"([0-9]{1,9}):([0-9a-f]{64})")
_REPLAY_SOURCES = {
    "features": "the stored features, evidence and models",
    "waveform": "the waveform",
}


@click.group()
def audit() -> None:
    """Work with the audit trail and the records."""


def _parse_checkpoints(
    _: click.Context, __: click.Parameter, given: list[str]
) -> list[tuple[int, str]]:
    found = []
    for text in given:
        is_file = os.path.isfile(text)  # noqa: PTH113 (Path.is_file raises on long text)
        words = (Path(text).read_text(errors="replace") if is_file else text).split()
        if not words or not all(map(_CHECKPOINT.fullmatch, words)):
            raise click.BadParameter(
                "give what `audit checkpoint` printed, or a file of such lines"
            )
        found += [(int(word.partition(":")[0]), word.partition(":")[2]) for word in words]
    return found


@audit.command()
@click.option(
    "--checkpoint",
    "checkpoints",
    multiple=True,
    callback=_parse_checkpoints,
    help="What `audit checkpoint` printed, or a file with one on each line.",
)
@click.option("--skip-waveforms", is_flag=True, help="Do not read the stored signals.")
def verify(checkpoints: list[tuple[int, str]], skip_waveforms: bool) -> None:
    """Check the trail and all that it covers. Exit 0 only if everything holds."""
    from cds_service.usecases import administration

    holds = True
    with open_database() as database:
        end = administration.seal_audit_trail(database)
        faults = administration.verify_audit_trail(
            database, checkpoints, waveforms=not skip_waveforms
        )
        for fault in faults:
            click.echo(fault)
            holds = False
    if not holds:
        raise click.ClickException("The audit trail does not hold.")
    click.echo("The audit trail holds.")
    if end and not checkpoints:
        click.echo("Without --checkpoint, a truncated or rebuilt chain is not detected.")


@audit.command()
def checkpoint() -> None:
    """Print the end of the chain. Keep it where those who can write to the database cannot."""
    from cds_service.usecases import administration

    with open_database() as database:
        end = administration.seal_audit_trail(database)
    if end is None:
        raise click.ClickException("The audit trail is empty.")
    click.echo(end)


@audit.command()
@click.argument("assessment", metavar="ID")
def replay(assessment: str) -> None:
    """Recompute a RiskAssessment. Exit 0 only if the result is identical."""
    from cds_service.audit.replay import replay
    from cds_service.settings import load_settings

    with open_database() as database:
        steps = replay(database, load_settings(), operator(), assessment.rpartition("/")[2])
    for step in steps:
        result = "DIFFERENT" if step.differs else "identical"
        click.echo(
            f"From {_REPLAY_SOURCES[step.source]}: "
            + (f"not replayed, because {step.skipped}" if step.skipped else result)
        )
        for difference in step.differs[:20]:
            click.echo(f"  {difference}")
    if any(step.differs for step in steps):
        raise click.ClickException("The assessment does not replay.")


@audit.command()
@click.argument("what", type=click.Choice(["assessments", "events", "cards"]))
@click.argument("search", nargs=-1)
@click.option("--format", "output_format", type=click.Choice(["ndjson", "csv"]), default="ndjson")
@site_option
def export(what: str, search: tuple[str, ...], output_format: str, site: str) -> None:
    """Write all that matches a SEARCH, such as finding=af date=ge2026-03, to standard output."""
    from cds_service.audit.exports import export
    from cds_service.rest.parameters import parse_export_search

    pairs = [(name, value) for name, _, value in (term.partition("=") for term in search)]
    with open_database() as database:
        criteria, query = parse_export_search(database, site, what, pairs)
        for batch in export(database, site, operator(), what, output_format, criteria, query):
            click.echo(batch, nl=False)


@audit.command()
@click.option("--from", "first", help="The first year, month, day or moment.")
@click.option("--to", "last", help="The last, which is included.")
@click.option("--model-version", help="Count only what this model set assessed.")
@click.option("--json", "as_json", is_flag=True, help="Print it all, with each day, as JSON.")
@site_option
def report(
    first: str | None, last: str | None, model_version: str | None, as_json: bool, site: str
) -> None:
    """Report on a period: volumes, alarms, cards, and accuracy on the reviewed cases."""
    import msgspec

    from cds_service.audit.period_report import report_on
    from cds_service.rest import parameters
    from cds_service.rest.search import SearchQuery

    given = {"from": first, "to": last, "model-version": model_version}
    with open_database() as database:
        query = SearchQuery([(n, text) for n, text in given.items() if text is not None], given)
        period, models = parameters.period(query), parameters.models(query)
        result = report_on(database, site, operator(), period, models)
    if as_json:
        click.echo(msgspec.json.encode(result))
    else:
        _print_report(result)


@audit.command()
@click.argument("task", type=click.Choice(["alarms", "rhythm"]))
@click.argument("folder", type=click.Path(file_okay=False, path_type=Path))
@site_option
def cases(task: str, folder: Path, site: str) -> None:
    """Write the reviewed cases to a new FOLDER, for `train TASK --records`."""
    from cds_service.audit.training_cases import WRITTEN, write_cases
    from cds_service.settings import load_settings

    try:
        folder.mkdir(mode=0o700, parents=True, exist_ok=True)
    except OSError as error:
        raise click.ClickException(f"Cannot make {folder}: {error.strerror}") from None
    if any(folder.iterdir()):
        raise click.ClickException(f"{folder} is not empty.")
    with open_database() as database:
        counts = write_cases(database, load_settings(), site, operator(), task, folder)
    click.echo(f"Cases written to {folder}: {counts.pop(WRITTEN, 0)}")
    for why, count in counts.most_common():
        click.echo(f"Left out because {why}: {count}")


@audit.command()
@click.option("--patient", help="123, Patient/123 or system|value, and their other ids.")
@click.option(
    "--older-than", "days", type=click.IntRange(0, 100_000), help="Days since it arrived."
)
@click.option("--taken-before", help="A date, compared with the ECG's own date.")
@click.option("--yes", is_flag=True, help="Do not ask.")
@site_option
def purge(
    patient: str | None, days: int | None, taken_before: str | None, yes: bool, site: str
) -> None:
    """Delete for good the waveforms that meet every option given. Their results stay."""
    from cds_service.domain import now
    from cds_service.fhir.subjects import named_patient
    from cds_service.rest.search import period_of
    from cds_service.usecases import cleanup

    if (patient, days, taken_before) == (None, None, None):
        raise click.UsageError("Give --patient, --older-than or --taken-before.")
    with open_database() as database:
        selection = cleanup.PurgeCriteria(
            site,
            None if patient is None else named_patient(site, patient, "--patient"),
            None if days is None else now() - timedelta(days),
            None if taken_before is None else period_of(taken_before, "--taken-before")[0],
        )
        if (count := cleanup.count_unpurged(database, selection)) and not yes:
            click.confirm(f"Waveforms to delete for good: {count}. Go on?", abort=True)
        click.echo(f"Waveforms purged: {cleanup.purge(database, operator(), selection)}")
        if left := cleanup.count_unpurged(database, selection):
            raise click.ClickException(f"Still waiting for their analysis: {left}. Run it again.")


def _print_report(report: "Report") -> None:
    share = "" if report.unreadable_rate is None else f"{report.unreadable_rate:.1%}"
    volumes = report.ecgs, *report.rhythms.values(), share, report.withdrawn, report.unfinished
    tables = {
        "ECGs": (["All", *report.rhythms, "Unreadable rate", "Withdrawn", "Unfinished"], [volumes]),
        "Alarms": (
            ["Type", "True", "False", "Uncertain", "Could be suppressed", "Confirmed suppressed"],
            list(map(astuple, report.alarms)),
        ),
        "Cards": (
            ["Topic", "Shown", "Accepted", "Overridden", "Why"],
            [
                (*astuple(topic)[:4], ", ".join(f"{why} {n}" for why, n in topic.reasons.items()))
                for topic in report.cards
            ],
        ),
        "On the reviewed cases, with 95% intervals": (
            ["Of", "Sensitivity", "Specificity", "Negatives reviewed"],
            [
                (
                    accuracy.subject,
                    _format_rate(accuracy.sensitivity),
                    _format_rate(accuracy.specificity),
                    f"{accuracy.negatives_reviewed} of {accuracy.negatives}",
                )
                for accuracy in report.accuracy
            ],
        ),
        f"Agreement with readers, on {report.signed:,} signed": (
            ["Statement", "Kept", "Removed", "Added"],
            [
                (a.statement, a.both, a.automated - a.both, a.signed - a.both)
                for a in report.agreement
            ],
        ),
    }
    for title, (headings, rows) in tables.items():
        print_table(headings, ([str(cell) for cell in row] for row in rows), title)


def _format_rate(rate: "Rate | None") -> str:
    if rate is None:
        return "no cases"
    return f"{rate.value:.1%} ({rate.low:.1%}–{rate.high:.1%}), {rate.hits} of {rate.cases}"
