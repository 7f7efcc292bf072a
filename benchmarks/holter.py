"""Times a day and a week of two leads, made of the mitdb records end to end.

The day is also written as EDF and as ISHNE, to compare the memory that each format needs. Alarms
are timed while an uploaded day is analysed, since that takes both cores.
"""

import re
import tempfile
import time
import uuid
from collections.abc import Iterator, Sequence
from contextlib import ExitStack, closing
from pathlib import Path

import edfio
import numpy as np
import psutil

from benchmarks.load import true_alarm, verdict_time_ms
from benchmarks.serving import services
from benchmarks.timing import ecg_process, measure_command, read, times_ms
from tests.support.binary_files import ishne_header
from tests.support.deployment import COMMAND, Deployment, deployed, eventually
from tests.support.sending import Line

RATE_HZ = 360
HALF_HOUR_S = 1800
LEADS = ("II", "V1")
ALARMS = 200
PAUSE_S = 0.05


def run(data: Path) -> Iterator[list[str]]:
    yield ["Input", "Interface", "Seconds", "Peak MB", "Times quicker than ecg_process"]
    headers = sorted((data / "mitdb").glob("*.hea"))
    pieces = [read(header).section(0, 300) for header in headers[:6]]
    peer_s_per_day = np.median(times_ms(ecg_process, pieces)) / 1000 * 86_400 / 300
    yield ["1 day, 1 lead", "NeuroKit2, extrapolated from 5 min", f"{peer_s_per_day:.0f}", "", ""]

    def row(days: int, kind: str, interface: str, seconds: float, megabytes: float) -> list[str]:
        figures = [f"{seconds:.1f}", f"{megabytes:.0f}", f"{days * peer_s_per_day / seconds:.0f}"]
        return [f"{days} × 24 h, 2 leads, {kind}", interface, *figures]

    with tempfile.TemporaryDirectory() as name:
        folder = Path(name)
        yield row(7, "WFDB", "analyze", *_analyze(write_holter(folder, headers, 7)))
        for kind, files in _in_each_format(write_holter(folder, headers, 1)).items():
            yield row(1, kind, "analyze", *_analyze(files[0]))
            seconds, megabytes, page_s = _upload(folder / kind, files)
            yield row(1, kind, "$upload to stored result", seconds, megabytes)
            yield [f"1 × 24 h, 2 leads, {kind}", "evidence page", f"{page_s:.2f}", "", ""]
        for stack, service in services():
            times_s = _alarm_times_s(service, files)
            for figure, percent in ("median", 50), ("p99", 99):
                seconds = f"{np.percentile(times_s, percent):.3f}"
                yield ["An alarm meanwhile", f"{stack}, {figure}", seconds, "", ""]


def write_holter(folder: Path, headers: list[Path], days: int) -> Path:
    with (folder / "holter.dat").open("wb") as file:
        for index in range(48 * days):
            leads = read(headers[index % len(headers)]).section(0, HALF_HOUR_S).channels
            (200 * np.stack([lead.samples for lead in leads], axis=1)).round().astype("<i2").tofile(
                file
            )
    lines = [f"holter 2 {RATE_HZ} {days * 86_400 * RATE_HZ}"]
    lines += [f"holter.dat 16 200/mV 16 0 0 0 0 {lead}" for lead in LEADS]
    (folder / "holter.hea").write_text("\n".join(lines) + "\n")
    return folder / "holter.hea"


def _in_each_format(header: Path) -> dict[str, list[Path]]:
    samples, edf, ishne = (header.with_suffix(suffix) for suffix in (".dat", ".edf", ".ecg"))
    counts = np.fromfile(samples, "<i2").reshape(-1, len(LEADS))
    ishne.write_bytes(ishne_header(LEADS, RATE_HZ, len(counts)) + counts.tobytes())
    scale = {"physical_dimension": "mV", "physical_range": (-163.84, 163.835)}
    signals = [
        edfio.EdfSignal(lead / 200, RATE_HZ, label=label, **scale)
        for label, lead in zip(LEADS, counts.T, strict=True)
    ]
    edfio.Edf(signals).write(edf)
    return {"WFDB": [header, samples], "EDF": [edf], "ISHNE": [ishne]}


def _analyze(path: Path) -> tuple[float, float]:
    return measure_command([*COMMAND, "analyze", "--json", path])


def _upload(folder: Path, paths: Sequence[Path]) -> tuple[float, float, float]:
    """Return the seconds to a stored result, the server's peak MiB, and the seconds for a page."""
    folder.mkdir()
    with deployed(folder, "embedded") as service:
        [child] = psutil.Process(service.serve(processes=1).pid).children()
        service.search("1")
        started = time.perf_counter()
        _post(service, "1", paths)
        eventually(lambda: service.count("assessments"), timeout_s=600)
        seconds = time.perf_counter() - started
        # psutil does not give Linux's own record of the peak.
        [peak_kib] = re.findall(r"VmHWM:\s*(\d+)", Path(f"/proc/{child.pid}/status").read_text())
        pages = [f"/evidence/{service.search('1')[0]['id']}"] * 10
        page_ms = times_ms(lambda page: service.get(page).raise_for_status(), pages)
        return seconds, int(peak_kib) / 1024, float(np.median(page_ms)) / 1000


def _post(service: Deployment, patient: str, paths: Sequence[Path]) -> None:
    with ExitStack() as stack:
        files = [("file", (path.name, stack.enter_context(path.open("rb")))) for path in paths]
        service.post(f"/fhir/Observation/$upload?patient={patient}", files=files).raise_for_status()


def _alarm_times_s(service: Deployment, paths: Sequence[Path]) -> list[float]:
    """Time simulated alarms, and upload the recording again whenever its analysis has ended."""
    asystole = true_alarm()
    with closing(Line(service)) as line:
        line.post(asystole, uuid.uuid4().hex)  # This warms up.
        times_s: list[float] = []
        while len(times_s) < ALARMS:
            if not service.sql("SELECT 1 FROM jobs WHERE state = 'pending'"):
                _post(service, uuid.uuid4().hex, paths)
            time.sleep(PAUSE_S)
            times_s.append(verdict_time_ms(line, asystole) / 1000)
    return times_s
