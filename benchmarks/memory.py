"""Whether any process grows while it serves `LOAD_REQUESTS` requests about ever new patients."""

import os
import uuid
from collections.abc import Iterator
from pathlib import Path

import psutil

from benchmarks.load import Load, process_tree, stack
from cds_service.domain import now
from cds_service.monitors.gateway_simulator import GatewaySimulator
from tests.support import bedside
from tests.support.gateway import Listener, listening
from tests.support.monitor_alarms import attached

REQUESTS = int(os.environ.get("LOAD_REQUESTS", "100000"))
READINGS = 10
WARM_AFTER = 3  # readings, by which the caches and the pools of threads and connections are full
MAX_GROWTH_MB = 10
BEDS = 20


def run(_data: Path) -> Iterator[list[str]]:
    with stack() as load:
        worker, listener = load.work(2), listening(load.service)
        commands = {"serve": load.web, "worker": worker, "monitor": listener.process}
        yield ["Requests", *(f"{name}, largest process (MB)" for name in commands)]
        readings = []
        for number in range(1, READINGS + 1):
            _send(load, listener, REQUESTS // READINGS)
            readings.append([_resident_mb(command.pid) for command in commands.values()])
            largest = (f"{max(each.values()):.0f}" for each in readings[-1])
            yield [str(REQUESTS * number // READINGS), *largest]
    growth = list(map(_growth_mb, readings[WARM_AFTER - 1], readings[-1]))
    yield ["Most growth of a process, once warm", *(f"{each:.1f}" for each in growth)]
    yield ["Flat", *("yes" if each <= MAX_GROWTH_MB else "NO" for each in growth)]


def _send(load: Load, listener: Listener, count: int) -> None:
    """Of every 20 requests, 15 are ECGs, hooks and alarms, 4 are reads, and 1 is an HL7 alarm."""
    posts = load.strip, load.hook, load.alarm, load.strip, load.hook_with_ecg
    load.send(count * 15 // 20, *posts)
    load.wait_until_idle()
    asystole = bedside.asystole().section(40, 60)
    for number in range(count // 20):
        who, end = uuid.uuid4().hex, now()
        bed = GatewaySimulator(f"icu^^{number % BEDS}", who)
        listener.accepts(bed.alarm("asystole", end, who, "start", *attached(asystole, end)))
        for search in "RiskAssessment?", "DiagnosticReport?", f"Observation?patient={who}&":
            load.service.get(f"/fhir/{search}_count=2").raise_for_status()
        assert load.service.get(f"/fhir/RiskAssessment/{who}").status_code == 404
    load.wait_until_idle()


def _resident_mb(pid: int) -> dict[psutil.Process, float]:
    return {each: each.memory_info().rss / 1e6 for each in process_tree(pid)}


def _growth_mb(before: dict[psutil.Process, float], after: dict[psutil.Process, float]) -> float:
    """A process that was replaced counts whole, since a restart would hide a leak."""
    return max(size - before.get(process, 0) for process, size in after.items())
