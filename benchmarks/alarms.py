"""Times the triage of alarms with two leads, pleth and arterial pressure."""

import random
import uuid
from collections.abc import Iterator
from pathlib import Path

import numpy as np

from benchmarks.records import repeated
from benchmarks.serving import TAKEN, post_times_ms, services
from benchmarks.timing import ecg_process, peer_can_read, times_ms
from cds_service.cli.examples import alarm
from inference.alarms.triage import triage
from inference.training.datasets.challenge2015 import read_alarms


def run(data: Path) -> Iterator[list[str]]:
    yield ["Input", "Interface", "Median ms", "p95 ms", "Times quicker than ecg_process"]
    complete = [
        each for each in read_alarms(data / "challenge2015") if len(each.history.pulses) == 2
    ]
    alarms = [each for each in random.sample(complete, 100) if peer_can_read(each.history)]
    peer = times_ms(ecg_process, [each.history for each in alarms[:30]])

    def row(minutes: int, interface: str, times: list[float]) -> list[str]:
        median, p95 = np.percentile(times, [50, 95])
        ratio = f"{np.median(peer) / median:.1f}" if minutes == 1 else ""
        return [f"{minutes} min, 4 channels", interface, f"{median:.1f}", f"{p95:.1f}", ratio]

    yield row(1, "NeuroKit2 ecg_process, first lead", peer)
    yield row(1, "library", times_ms(lambda each: triage(each.history, each.kind), alarms))
    for stack, service in services():
        for minutes, chosen in (1, alarms), (10, alarms[:30]):
            messages = [
                alarm(repeated(each.history, minutes), str(uuid.uuid4()), TAKEN, each.kind)
                for each in chosen
            ]
            times = post_times_ms(service, "/fhir/RiskAssessment/$triage-alarm", messages)
            yield row(minutes, f"$triage-alarm; {stack}", times)
