"""Compares each real alarm's verdict over MLLP with the one that `triage` gives on its file.

Each record is streamed to `monitor` a second at a time, and its verdict is read from the ORU^R40
that reaches an alarm manager.
"""

import json
import math
import tempfile
from collections.abc import Container, Iterator
from datetime import timedelta
from pathlib import Path

from hl7apy.parser import parse_message

from cds_service.domain import now
from cds_service.monitors.gateway_simulator import GatewaySimulator
from inference.signal.files import open_recording
from inference.training.datasets.challenge2015 import LabelledAlarm, read_alarms
from tests.support.alarm_manager import alarm_manager, rows
from tests.support.deployment import Deployment, deployed, eventually
from tests.support.gateway import listening, streamed

# Each alarm is dated this far ahead, so that it is not late however long its waveforms take.
_AHEAD = timedelta(seconds=60)
_ALARM_S = 300  # PhysioNet's records may go on after their alarm.

Judgement = tuple[str, float | None]
"""A verdict, and the probability that the alarm is true."""


def run(data: Path, only: Container[str] | None = None) -> Iterator[list[str]]:
    yield ["Alarm", "Records", "Same verdict", "Largest difference in probability", "Differing"]
    alarms = read_alarms(data / "challenge2015", only)
    with tempfile.TemporaryDirectory() as folder, deployed(Path(folder), "embedded") as service:
        over_mllp = _over_mllp(service, alarms)
        from_files = _from_files(service, data / "challenge2015", alarms)
    for kind in [*dict.fromkeys(alarm.kind for alarm in alarms), "all"]:
        names = [alarm.name for alarm in alarms if kind in (alarm.kind, "all")]
        differing = [name for name in names if over_mllp[name][0] != from_files[name][0]]
        largest = max(_difference(over_mllp[name][1], from_files[name][1]) for name in names)
        counts = len(names), len(names) - len(differing)
        yield [kind, *map(str, counts), f"{largest:.4f}", " ".join(differing) or "none"]


def _over_mllp(service: Deployment, alarms: list[LabelledAlarm]) -> dict[str, Judgement]:
    listener, found = listening(service), dict[str, Judgement]()
    with alarm_manager(service) as manager:
        manager.keeps_connections = True
        for alarm in alarms:
            bed, at = GatewaySimulator(f"icu^^{alarm.name}", alarm.name), now() + _AHEAD
            sounded = bed.alarm(alarm.kind, at, alarm.name)
            listener.accepts(*streamed(bed, alarm.history, at), sounded)
            while alarm.name not in found:
                eventually(lambda: manager.received)
                verdict = parse_message(manager.received.pop(0), find_groups=False)
                told = rows(verdict)
                probability = told.get("ECG_CDS_PROBABILITY")
                name = verdict.obr.obr_29.eip_2.value
                found[name] = told["ECG_CDS_VERDICT"], float(probability) if probability else None
    return found


def _from_files(
    service: Deployment, folder: Path, alarms: list[LabelledAlarm]
) -> dict[str, Judgement]:
    headers, found = {path.stem: path for path in folder.rglob("*.hea")}, {}
    for kind in {alarm.kind for alarm in alarms}:
        files = [headers[alarm.name] for alarm in alarms if alarm.kind is kind]
        is_whole = open_recording(files[0]).duration_s >= _ALARM_S
        at = ("--at", _ALARM_S) if is_whole else ()
        done = service.run("triage", *files, "--alarm", kind, *at, "--json")
        assert done.returncode == 0, done.stdout + done.stderr
        for result in map(json.loads, done.stdout.splitlines()):
            found[Path(result["file"]).stem] = result["verdict"], result["true_probability"]
    return found


def _difference(one: float | None, other: float | None) -> float:
    """Return infinity if only one of two verdicts has a probability."""
    if one is None or other is None:
        return 0.0 if one is other else math.inf
    return abs(one - other)
