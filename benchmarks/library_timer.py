"""Times `analyze` in whichever release runs this file, so it uses only what every release has.

The argument names the module with `analyze`. Each line of input lists WFDB headers, separated by
tabs, and is answered with the milliseconds that each analysis took.
"""

import importlib
import sys
import time
from pathlib import Path

from inference.signal.files import open_recording

analyze = importlib.import_module(sys.argv[1]).analyze
for line in sys.stdin:
    sources = [open_recording(Path(header)) for header in line.rstrip("\n").split("\t")]
    times_ms = []
    for recording in [source.section(0, source.duration_s) for source in sources]:
        started = time.perf_counter()
        analyze(recording)
        times_ms.append(1000 * (time.perf_counter() - started))
    print(*times_ms, flush=True)
