"""Times strips as a library call, through HTTP and storage, and from the command line."""

import tempfile
from collections.abc import Iterator
from functools import partial
from pathlib import Path

import numpy as np

from benchmarks.records import draw, twelve_leads
from benchmarks.serving import assessment_times_ms, services
from benchmarks.timing import ecg_process, peer_can_read, read, times_ms
from inference.analysis import analyze
from tests.support.deployment import Deployment


def run(data: Path) -> Iterator[list[str]]:
    yield ["Input", "Interface", "Median ms", "p95 ms", "Times quicker than ecg_process"]
    headers = draw(data / "cinc2017", 200)
    inputs = {
        "30 s, 1 lead": [each for each in map(read, headers) if each.duration_s == 30][:100],
        "10 s, 12 leads": twelve_leads(data, 30),
        "5 min, 2 leads": [read(header).section(0, 300) for header in draw(data / "mitdb", 10)],
    }
    peer_ms = {}

    def row(name: str, interface: str, times: list[float]) -> list[str]:
        median, p95 = np.percentile(times, [50, 95])
        ratio = f"{peer_ms[name] / median:.1f}" if name in peer_ms else ""
        return [name, interface, f"{median:.1f}", f"{p95:.1f}", ratio]

    for name, recordings in inputs.items():
        inputs[name] = recordings = list(filter(peer_can_read, recordings))
        times = times_ms(ecg_process, recordings)
        peer_ms[name] = float(np.median(times))
        yield row(name, "NeuroKit2 ecg_process, first lead", times)
        yield row(name, "library", times_ms(analyze, recordings))

    for stack, service in services():
        for name, recordings in inputs.items():
            yield row(name, f"$assess-ecg; {stack}", assessment_times_ms(service, recordings))

    with tempfile.TemporaryDirectory() as folder:
        shell = Deployment(Path(folder))
        yield row(
            "one WFDB strip",
            "analyze, cold start",
            times_ms(partial(shell.run, "analyze"), headers[:8]),
        )
