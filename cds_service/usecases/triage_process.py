"""Judges alarms in a child process, so that a listener can use a second core.

Threads share one interpreter lock. An alarm that is judged in the listener therefore takes turns
with every bed's waveforms, and with any other alarm that sounds at the same moment.
"""

import logging
import threading
from collections.abc import Mapping
from concurrent.futures import ProcessPoolExecutor
from concurrent.futures.process import BrokenProcessPool

from cds_service.background import attempt, spawned_child
from cds_service.logs import set_up_logging
from inference.alarms.alarm import AlarmType, Limits, Triage
from inference.alarms.triage import triage
from inference.models import ModelSet
from inference.signal.recording import Recording
from inference.signal.simulate import simulate

# Our choice: about two alarms' time. Judging in the listener slows every other alarm too.
_LONGEST_WAIT_S = 0.06

log = logging.getLogger(__name__)


class TriageProcess:
    """Has the child judge one alarm at a time, once `start` has been called.

    An alarm waits only briefly for the child. If that stays busy, is stuck or is being replaced,
    the calling thread judges the alarm itself.
    """

    def __init__(self) -> None:
        self._child: ProcessPoolExecutor | None = None
        self._digest: str | None = None  # of the models that the child has loaded
        self._free = threading.Semaphore(0)
        self._wait_s = 0.0  # No alarm waits in a process that never starts a child.

    def start(self, models: ModelSet) -> None:
        """Start a child with these models, in the background."""

        def replace_child() -> None:
            attempt(lambda: self._spawn(models))
            self._free.release()

        self._wait_s = _LONGEST_WAIT_S
        threading.Thread(target=replace_child, name="triage", daemon=True).start()

    def stop(self) -> None:
        """End the child that was started, as soon as it is free."""
        self._free.acquire()
        if self._child:
            self._child.shutdown()

    def triage(self, history: Recording, alarm: str, limits: Limits, models: ModelSet) -> Triage:
        """Return what `inference.alarms.triage.triage` does."""
        if self._free.acquire(timeout=self._wait_s):
            if self._digest != models.digest:
                self.start(models)
            elif result := self._ask_child(history, alarm, limits):
                return result
        return triage(history, alarm, limits, models)

    def _ask_child(self, history: Recording, alarm: str, limits: Limits) -> Triage | None:
        assert self._child
        try:
            return self._child.submit(_triage_in_child, history, alarm, limits).result()
        except BrokenProcessPool:
            log.warning("The process that judges alarms has ended, and will be replaced")
            self._digest = None
            return None
        finally:
            self._free.release()

    def _spawn(self, models: ModelSet) -> None:
        if self._child:
            self._child.shutdown(wait=False)
        self._digest, self._child = None, spawned_child(set_up_logging)
        self._child.submit(_load_in_child, dict(models.files)).result()
        self._digest = models.digest


def warm_up_triage(models: ModelSet | None = None) -> None:
    strip = simulate("sinus")
    for kind in AlarmType:
        triage(strip, kind, models=models)


_models: ModelSet


def _load_in_child(files: Mapping[str, bytes]) -> None:
    global _models
    warm_up_triage(_models := ModelSet(files))


def _triage_in_child(history: Recording, alarm: str, limits: Limits) -> Triage:
    return triage(history, alarm, limits, _models)
