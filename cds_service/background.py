"""Background work: the loop that threads run, and how long-lived processes start and end."""

import ctypes
import gc
import logging
import multiprocessing
import os
import signal
import threading
from collections.abc import Callable
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.process import BaseProcess

PAUSE_S = 1.0

log = logging.getLogger(__name__)


class Loop:
    """Repeats an action on a daemon thread, `pause_s` after it ends or sooner if it is woken.

    With a `pause_s` of None, the action runs at the start and then only when the loop is woken.
    """

    def __init__(
        self,
        name: str,
        action: Callable[[], object],
        pause_s: float | None = PAUSE_S,
        woken: threading.Event | None = None,
    ) -> None:
        self._name, self._action, self._pause_s = name, action, pause_s
        self._woken, self._stopped = woken or threading.Event(), threading.Event()

    def start(self) -> None:
        threading.Thread(target=self._run, name=self._name, daemon=True).start()

    def wake(self) -> None:
        self._woken.set()

    def stop(self) -> None:
        """Start no further action. This does not wait, since an action may hang on the database."""
        self._stopped.set()
        self.wake()

    def is_stopped(self) -> bool:
        return self._stopped.is_set()

    def _run(self) -> None:
        while not self.is_stopped():
            self._woken.clear()
            if not attempt(self._action):
                # Wake-ups are ignored after a failure, so that an outage does not flood the log.
                self._stopped.wait(PAUSE_S)
            if not self.is_stopped():
                self._woken.wait(self._pause_s)


def attempt(action: Callable[[], object]) -> bool:
    """Do background work, and say whether it succeeded. A failure is logged."""
    try:
        action()
    except Exception:
        log.exception("Background work failed, and will be tried again")
        return False
    return True


def freeze_memory() -> None:
    """Give back the memory that start-up has freed, and exempt the rest from garbage collection.

    A collection would write to each object, and so copy the pages that are shared after a fork. It
    would also scan every library while an alarm waits.
    """
    gc.collect()
    gc.freeze()
    if trim := getattr(ctypes.CDLL(None), "malloc_trim", None):  # Only glibc has it.
        trim(0)


def stop_with(other: BaseProcess | None) -> None:
    """Shut this process down when another one ends."""

    def watch() -> None:
        if other:
            other.join()
            os.kill(os.getpid(), signal.SIGTERM)

    threading.Thread(target=watch, daemon=True).start()


def spawned_child(initializer: Callable[..., None], *arguments: object) -> ProcessPoolExecutor:
    """Return a pool of one process, which calls `initializer` first and ends with its parent.

    It is spawned, since a process with threads cannot fork safely.
    """
    context = multiprocessing.get_context("spawn")
    return ProcessPoolExecutor(1, context, _start_spawned, (initializer, arguments))


def _start_spawned(initializer: Callable[..., None], arguments: tuple[object, ...]) -> None:
    start_child_process()
    initializer(*arguments)


def start_child_process() -> None:
    """Make a pool's process end with its parent, which also decides what Ctrl-C does."""
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    stop_with(multiprocessing.parent_process())
