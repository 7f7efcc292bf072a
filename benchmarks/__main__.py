"""Run with `make benchmark ARGS="--data DIR"`."""

import os

os.environ["OPENBLAS_NUM_THREADS"] = os.environ["OMP_NUM_THREADS"] = "1"
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # openecg imports onnxruntime itself.

from pathlib import Path

import click

from benchmarks import (
    agreement,
    alarms,
    audit,
    baseline,
    cards,
    clocks,
    faults,
    fuzzing,
    holter,
    hooks,
    hosts,
    importing,
    interfaces,
    load,
    memory,
    monitors,
    network,
    openapi,
    outages,
    report_pdf,
    search,
    single_lead,
    stalls,
    strips,
    twelve_lead,
    worklist,
)
from cds_service.cli.common import print_table

SUITES = {
    "baseline": baseline.run,
    "strips": strips.run,
    "interfaces": interfaces.run,
    "single-lead": single_lead.run,
    "twelve-lead": twelve_lead.run,
    "hooks": hooks.run,
    "cards": cards.run,
    "alarms": alarms.run,
    "monitors": monitors.run,
    "clocks": clocks.run,
    "agreement": agreement.run,
    "stalls": stalls.run,
    "holter": holter.run,
    "report-pdf": report_pdf.run,
    "import": importing.run,
    "network": network.run,
    "search": search.run,
    "worklist": worklist.run,
    "audit": audit.run,
    "load": load.run,
    "memory": memory.run,
    "outages": outages.run,
    "faults": faults.run,
    "hosts": hosts.run,
    "openapi": openapi.run,
    "fuzzing": fuzzing.run,
}


@click.command()
@click.option(
    "--data", required=True, type=click.Path(exists=True, file_okay=False, path_type=Path)
)
@click.argument("suites", nargs=-1, type=click.Choice(list(SUITES)))
def main(data: Path, suites: tuple[str, ...]) -> None:
    """Time real records from cinc2017, chapman, ludb, mitdb, ptbxl and challenge2015 in DATA."""
    for name in suites or SUITES:
        headings, *rows = SUITES[name](data.absolute())
        print_table(headings, rows, name)


main()
