"""`units`: a hospital unit's alarm settings, and the report on what suppression would gain it."""

import math
from collections.abc import Sequence
from dataclasses import astuple
from typing import TYPE_CHECKING

import click

from cds_service.cli.common import (
    limits_options,
    name_argument,
    open_database,
    operator,
    print_table,
    site_option,
)
from inference.alarms.alarm import ALARMS, Limits

if TYPE_CHECKING:
    from cds_service.audit.unit_report import UnitReport

_BEDS_LISTED = 10


@click.group()
def units() -> None:
    """Manage the alarm settings of hospital units, and report on their alarms."""


@units.command("set")
@name_argument
@site_option
@click.option("--alarm", required=True, type=click.Choice(list(ALARMS)))
@click.option("--suppress", is_flag=True, help="Let clients silence this alarm when it is false.")
@click.option(
    "--deadline",
    "deadline_s",
    type=click.FloatRange(1, 10),
    metavar="SECONDS",
    help="How long `monitor` may take, the wait for waveforms included.  [default: 8]",
)
@limits_options
def set_unit(
    name: str, site: str, alarm: str, suppress: bool, deadline_s: float | None, limits: Limits
) -> None:
    """Replace a unit's settings for one alarm. Without --suppress, suppression is off."""
    from cds_service.store.monitors import UnitSetting
    from cds_service.usecases import administration

    if deadline_s and math.isnan(deadline_s):
        raise click.BadParameter("must be a number", param_hint="--deadline")
    missing = [f"--{limit}" for kind in ALARMS[alarm] for limit in limits.lacks(kind)]
    if suppress and missing:
        raise click.UsageError(
            f"--suppress needs the monitors' own limits: add {' and '.join(missing)}."
        )
    setting = UnitSetting(site, name, alarm, limits, suppress, deadline_s)
    with open_database() as database:
        summary = administration.set_unit(database, operator(), setting)
    click.echo(f"{name}, {alarm}: {summary}.")


@units.command("list")
def list_units() -> None:
    """Show the settings in force."""
    from cds_service.usecases import administration

    with open_database() as database:
        rows = [
            (
                setting.unit,
                setting.site,
                setting.alarm,
                *(f"{limit:g}" if limit else "" for limit in astuple(setting.limits)),
                "on" if setting.suppress else "off",
                f"{setting.deadline_s:g}" if setting.deadline_s else "",
            )
            for setting in administration.list_units(database)
        ]
    headings = "Unit", "Site", "Alarm", "Rate", "Beats", "Seconds", "Suppression", "Deadline"
    print_table(headings, rows)


@units.command()
@name_argument
@click.option("--from", "first", metavar="DAY", help="The first day.  [default: 30 days in all]")
@click.option("--to", "last", metavar="DAY", help="The last, which is included.  [default: today]")
@click.option("--json", "as_json", is_flag=True, help="Print it all, with each day, as JSON.")
@site_option
def report(name: str, first: str | None, last: str | None, as_json: bool, site: str) -> None:
    """Show a unit's alarms, and how many suppression would have held back."""
    import msgspec

    from cds_service.audit.unit_report import Days, report_on
    from cds_service.settings import load_settings

    with open_database() as database:
        settings = load_settings()
        days = Days.read(first, last, settings.time_zone_of(site))
        result = report_on(database, settings, site, operator(), name, days)
    if as_json:
        click.echo(msgspec.json.encode(result))
    else:
        _print_summary(result)
        _print_tables(result)


def _print_summary(report: "UnitReport") -> None:
    from cds_service.audit import unit_wording

    click.echo(f"{report.unit}, {report.first} to {report.last}")
    for line in (*unit_wording.gain(report), *unit_wording.risk(report)):
        click.echo(f"  {line}")


def _print_tables(report: "UnitReport") -> None:
    from cds_service.audit import unit_wording

    by_type = [
        (
            each.alarm,
            *astuple(each.counts)[:5],
            unit_wording.misses(each.sample),
            "on" if each.is_on else "off",
        )
        for each in report.types
    ]
    by_bed = [
        (
            each.bed,
            f"{each.counts.alarms / each.days:.1f}",
            each.counts.false,
            each.counts.would_be_held_back,
            unit_wording.leads(each.noisy_leads),
        )
        for each in report.beds[:_BEDS_LISTED]
    ]
    held = "Would be\nheld back"
    tables: dict[str, tuple[list[str], Sequence[Sequence[object]]]] = {
        "By type": (
            ["Alarm", "All", "True", "Uncertain", "False", held, "Proved\ntrue", "Now"],
            by_type,
        ),
        "False alarms that would still sound": (
            ["Why", "Alarms"],
            [(unit_wording.OBJECTIONS[name], count) for name, count in report.objections.items()],
        ),
        "Noisiest beds": (["Bed", "Alarms a day", "False", held, "Noisy leads"], by_bed),
        "Noisiest leads": (["Lead", "Alarms"], list(report.noisy_leads.items())),
    }
    for title, (headings, rows) in tables.items():
        if rows:
            print_table(headings, ([str(cell) for cell in row] for row in rows), title)
