"""Today's code beside release 0.2.0 and NeuroKit2, on the same real records in the same run.

They take turns, in an order that alternates, so a change in the machine's speed affects all alike.
Each figure is the median of its turns, except that the 99th percentile is over all the alarms.
"""

import random
import subprocess
import tempfile
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing
from functools import partial
from pathlib import Path
from typing import TypeVar

import numpy as np

from benchmarks import releases
from benchmarks.holter import write_holter
from benchmarks.load import BACKLOG, PAUSE_S, Load, process_tree, stack, verdict_time_ms
from benchmarks.records import draw, twelve_leads
from benchmarks.releases import Release
from benchmarks.serving import STACKS, TAKEN, assessment_times_ms
from benchmarks.timing import ecg_process, measure_command, peer_can_read, read, times_ms
from cds_service.cli.examples import observation
from inference.signal.recording import Recording
from tests.support.deployment import deployed
from tests.support.sending import WHO, Line, Template

T = TypeVar("T")
Rows = Iterator[list[str]]

TURNS = 6
RECORDS_A_TURN = 20
LOAD_TURNS = 4
ECGS_A_TURN = 600
ALARMS_A_TURN = 100
ECG_PROCESSES = 2


def run(data: Path) -> Rows:
    yield ["Measure", "0.2.0", "Now", "Times better than 0.2.0", "Times quicker than ecg_process"]
    both = releases.baseline(), releases.todays()
    count = TURNS * RECORDS_A_TURN
    drawn = ((header, read(header)) for header in draw(data / "cinc2017", 2 * count))
    usable = [pair for pair in drawn if pair[1].duration_s == 30 and peer_can_read(pair[1])]
    headers, strips = zip(*usable[:count], strict=True)
    resting = list(filter(peer_can_read, twelve_leads(data, count)))

    yield from _library(both, headers)
    for mode in STACKS:
        yield from _http(both, mode, {"30 s strip": strips, "Twelve leads": resting})
    yield from _commands(both, data, headers)
    yield from _under_load(both, strips)


def _in_turns(turns: int, *contenders: Callable[[int], Sequence[float]]) -> list[list[float]]:
    """Call each contender with the number of each turn, and return all of each one's figures."""
    figures: list[list[float]] = [[] for _ in contenders]
    for turn in range(turns):
        for contender, its_figures in [*zip(contenders, figures, strict=True)][:: (-1) ** turn]:
            its_figures += contender(turn)
    return figures


def _row(measure: str, *figures: Sequence[float] | float, is_rate: bool = False) -> list[str]:
    """Compare the medians of 0.2.0, of today's code and of the peer, if it has any figures."""
    earlier, now, *peer = map(np.median, figures)
    ratios = now / earlier if is_rate else earlier / now, *(each / now for each in peer)
    cells = f"{earlier:.3g}", f"{now:.3g}", *(f"{ratio:.2f}" for ratio in ratios)
    return [measure, *cells, *([] if peer else [""])]


def _share(items: Sequence[T], turn: int) -> Sequence[T]:
    return items[turn::TURNS]


def _peer(recordings: Sequence[Recording], turn: int) -> list[float]:
    return times_ms(ecg_process, _share(recordings, turn))


def _library(both: Sequence[Release], headers: Sequence[Path]) -> Rows:
    def timed(timer: subprocess.Popen[str], turn: int) -> list[float]:
        print(*_share(headers, turn), sep="\t", file=timer.stdin, flush=True)
        return [float(each) for each in timer.stdout.readline().split()[1:]]

    script = Path(__file__).with_name("library_timer.py")
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    with ExitStack() as running:
        commands = ([*release.python, "-P", script, release.library] for release in both)
        timers = [running.enter_context(subprocess.Popen(each, **pipes)) for each in commands]
        peer = partial(_peer, list(map(read, headers)))
        figures = _in_turns(TURNS, *(partial(timed, timer) for timer in timers), peer)
    yield _row("30 s strip, library, ms", *figures)


def _http(both: Sequence[Release], mode: str, inputs: dict[str, Sequence[Recording]]) -> Rows:
    with ExitStack() as running:
        services = []
        for release in both:
            folder = Path(running.enter_context(tempfile.TemporaryDirectory()))
            service = running.enter_context(deployed(folder, mode, command=release.command))
            services.append(service.start())
        for name, recordings in inputs.items():
            contenders = (
                lambda turn, service=service, recordings=recordings: assessment_times_ms(
                    service, _share(recordings, turn)
                )
                for service in services
            )
            figures = _in_turns(TURNS, *contenders, partial(_peer, recordings))
            yield _row(f"{name}, HTTP, {STACKS[mode]}, ms", *figures)


def _commands(both: Sequence[Release], data: Path, strips: Sequence[Path]) -> Rows:
    def compared(name: str, files: Sequence[Path]) -> Rows:
        def analyze(release: Release, turn: int) -> list[tuple[float, float]]:
            return [measure_command([*release.command, "analyze", "--json", files[turn]])]

        figures = np.array(_in_turns(len(files), *(partial(analyze, each) for each in both)))
        yield _row(f"{name}, s", *figures[..., 0])
        yield _row("  its peak memory, MiB", *figures[..., 1])

    yield from compared("analyze from a cold start", strips[:TURNS])
    with tempfile.TemporaryDirectory() as folder:
        day = write_holter(Path(folder), draw(data / "mitdb", 48), days=1)
        yield from compared("24 h of two leads with its report", [day, day])


class _AnyOf:
    """Stands for a `Template`, and gives each patient one of some strips at random."""

    path = "/fhir/Observation"

    def __init__(self, strips: Sequence[Recording]) -> None:
        self._templates = [Template(self.path, observation(each, WHO, TAKEN)) for each in strips]

    def about(self, patient: str) -> bytes:
        return random.choice(self._templates).about(patient)


def _under_load(both: Sequence[Release], strips: Sequence[Recording]) -> Rows:
    with ExitStack() as running:
        loads = [running.enter_context(stack(command=release.command)) for release in both]
        workers = [load.work(ECG_PROCESSES) for load in loads]
        for load in loads:
            load.strip = _AnyOf(strips)
            load.send(100, load.strip, load.hook, load.alarm)
            load.wait_until_idle()
        rates = _in_turns(LOAD_TURNS, *(partial(_ecgs_a_second, load) for load in loads))
        yield _row("ECGs a second, PostgreSQL and workers", *rates, is_rate=True)
        for name, parents in ("serve", [load.web for load in loads]), ("worker", workers):
            used = [[each.memory_full_info() for each in process_tree(p.pid)] for p in parents]
            largest = (max(each.rss for each in tree) / 1e6 for tree in used)
            yield _row(f"  {name}: its largest process, MB resident", *largest)
            totals = (sum(each.pss for each in tree) / 1e6 for tree in used)
            yield _row(f"  {name}: all its processes, MB with shared pages counted once", *totals)

        for load, worker in zip(loads, workers, strict=True):
            load.service.kill(worker)
        times = _in_turns(LOAD_TURNS, *(partial(_alarm_times_ms, load) for load in loads))
        yield _row(f"Alarm behind {BACKLOG:,} ECGs, p99 ms", *np.percentile(times, 99, axis=1))
        yield _row("  its median, ms", *times)


def _ecgs_a_second(load: Load, _turn: int) -> list[float]:
    started = time.perf_counter()
    load.send(ECGS_A_TURN, load.strip)
    load.wait_until_idle()
    return [ECGS_A_TURN / (time.perf_counter() - started)]


def _alarm_times_ms(load: Load, _turn: int) -> list[float]:
    """Time alarms while a full backlog waits, and end the worker before the other turn."""
    times: list[float] = []
    while len(times) < ALARMS_A_TURN:
        load.send(round(1.3 * BACKLOG) - load.pending(), load.strip)
        worker = load.work(ECG_PROCESSES)
        with closing(Line(load.service)) as line:
            line.post(load.alarm, uuid.uuid4().hex)  # This warms up the alarm worker.
            while len(times) < ALARMS_A_TURN and (len(times) % 10 or load.pending() >= BACKLOG):
                times.append(verdict_time_ms(line, load.alarm))
                time.sleep(PAUSE_S)
        load.service.kill(worker)
    return times
