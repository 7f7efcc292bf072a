"""The `ecg-cds` command. Each subcommand imports what it needs when it runs, to start quickly."""

import os
import sys
from typing import Any

import click

from cds_service import __version__
from cds_service.cli import (
    administration,
    analyze,
    audit,
    demo,
    destinations,
    importing,
    monitors,
    network,
    service,
    site_files,
    topics,
    training,
    units,
)
from cds_service.domain.errors import SetupError
from knowledge import KnowledgeError

# A thread gives up the interpreter lock for each SQL statement and each large array operation. At
# Python's default of 5 ms, it would spend much of its time getting the lock back from a busy one.
_SWITCH_INTERVAL_S = 0.0005


class _Commands(click.Group):
    def invoke(self, ctx: click.Context) -> Any:
        try:
            return super().invoke(ctx)
        except (SetupError, KnowledgeError) as error:
            raise click.ClickException(str(error)) from None


@click.group(
    cls=_Commands,
    commands=[
        service.serve,
        service.worker,
        service.jobs,
        service.reanalyze,
        monitors.monitor,
        monitors.replay,
        monitors.dicom,
        importing.import_files,
        administration.keys,
        administration.ehrs,
        units.units,
        administration.webhooks,
        destinations.destinations,
        demo.demo,
        analyze.analyze,
        analyze.triage,
        network.explain,
        network.network,
        site_files.codes,
        topics.topics,
        training.models,
        training.train,
        training.evaluate,
        audit.audit,
    ],
    context_settings={"help_option_names": ["-h", "--help"]},
)
@click.version_option(__version__, prog_name="ecg-cds")
def main() -> None:
    """Clinical decision support for ECG waveforms, over FHIR and CDS Hooks."""
    # The arrays are small and work is spread over processes, so BLAS threads would only add load.
    os.environ.setdefault("OPENBLAS_NUM_THREADS", "1")
    sys.setswitchinterval(_SWITCH_INTERVAL_S)
