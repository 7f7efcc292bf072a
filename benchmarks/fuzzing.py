"""Feeds seeded mutations of simulated files and messages to each of the parsers that we wrote.

What a parser accepts goes on to be stored and analysed. An input finds a fault if that raises an
unexpected exception, logs an error, gets a 5xx, or takes too much processor time or memory.

`FUZZ_INPUTS` is the number of inputs for each target, `FUZZ_SEED` gives other inputs, and
`FUZZ_TARGETS` is a pattern for the targets' names. Inputs that find a fault are kept in the folder
`FUZZ_KEEP`. It needs Linux and root, since it runs without a network.
"""

import logging
import multiprocessing
import os
import re
import resource
import signal
import sys
import tempfile
import traceback
import warnings
from collections.abc import Iterator
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path
from random import Random

import psutil

from benchmarks.fuzz_targets import TARGETS, ListenerError, Service
from benchmarks.isolation import Row, isolated

INPUTS = int(os.environ.get("FUZZ_INPUTS", "1000"))
SEED = os.environ.get("FUZZ_SEED", "0")
CHOSEN = os.environ.get("FUZZ_TARGETS", "")
KEEP = Path(os.environ.get("FUZZ_KEEP", Path(tempfile.gettempdir(), "ecg-cds-fuzzing")))
# No input is much over 300 kB.
MAX_CPU_S, MAX_BYTES = 2.0, 400 << 20


def run(data: Path) -> Iterator[Row]:
    yield ["Target", "Inputs", "Accepted", "Slowest (CPU ms)", "Faults"]
    yield from isolated(fuzz_each, data.parent / "samples", KEEP.absolute())


def fuzz_each(_folder: Path, samples: str, keep: str) -> Iterator[Row]:
    for name in filter(re.compile(CHOSEN).search, TARGETS):
        with ProcessPoolExecutor(1, multiprocessing.get_context("fork")) as child:
            row = child.submit(fuzz, name, Path(samples), Path(keep)).result()
        print(*row, sep=": ", file=sys.stderr)
        yield row


class TooSlow(BaseException):
    """No parser catches this."""


class _Faults(logging.Handler):
    """Notes the first input for each kind of exception and place in our code, logged or raised."""

    def __init__(self, target: str, keep: Path) -> None:
        super().__init__(logging.ERROR)
        self.keep = keep
        self.target, self.input, self.found = target, b"", dict[str, Path]()

    def emit(self, record: logging.LogRecord) -> None:
        if record.exc_info and record.name.startswith("cds_service"):
            self.add(record.exc_info[1])

    def add(self, error: BaseException) -> None:
        frames = traceback.extract_tb(error.__traceback__)
        ours = [each for each in frames if re.search("/(cds_service|inference)/", each.filename)]
        last = (ours or frames)[-1]
        name = f"{type(error).__name__} in {Path(last.filename).name}, {last.name}"
        name = str(error) if isinstance(error, ListenerError) else name
        if name not in self.found:
            self.keep.mkdir(parents=True, exist_ok=True)
            self.found[name] = self.keep / re.sub(
                r"\W+", "-", f"{self.target} {SEED} {len(self.found)}"
            )
            self.found[name].write_bytes(self.input)
            print(self.found[name], *traceback.format_exception(error, limit=-4), file=sys.stderr)


def fuzz(name: str, samples: Path, keep: Path) -> Row:
    def too_slow(*_: object) -> None:
        raise TooSlow

    signal.signal(signal.SIGPROF, too_slow)
    warnings.simplefilter("ignore")
    logging.root.handlers = [faults := _Faults(name, keep)]
    with tempfile.TemporaryDirectory() as folder:
        service = Service(Path(folder), samples)
        limit = psutil.Process().memory_info().data + MAX_BYTES
        resource.setrlimit(resource.RLIMIT_DATA, (limit, limit))
        make_case, accepted, slowest_s = TARGETS[name](service), 0, 0.0
        for number in range(INPUTS):
            faults.input, attempt = make_case(Random(f"{SEED} {name} {number}"))
            began_s = _cpu_s()
            try:
                signal.setitimer(signal.ITIMER_PROF, MAX_CPU_S)
                accepted += attempt()
                slowest_s = max(slowest_s, taken_s := _cpu_s() - began_s)
                if taken_s > MAX_CPU_S:
                    raise TooSlow
            except (Exception, TooSlow) as error:
                faults.add(error)
            signal.setitimer(signal.ITIMER_PROF, 0)
        service.commands.kill()
    found = "; ".join(faults.found) or "none"
    return [name, str(INPUTS), str(accepted), f"{1000 * slowest_s:.0f}", found]


def _cpu_s() -> float:
    """Count the listener's processes too."""
    family = psutil.Process(), *psutil.Process().children(recursive=True)
    return sum(sum(each.cpu_times()[:2]) for each in family)
