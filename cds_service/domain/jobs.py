"""Jobs, their states, and the lanes and queues that order them."""

from dataclasses import dataclass
from enum import IntEnum, StrEnum


class Lane(IntEnum):
    """A job's priority: a lower number is taken first. These numbers are stored."""

    ALARM = 0
    AWAITED = 1  # a strip whose result a request is waiting for
    STRIP = 2
    FILE = 3  # a long recording, or a back-load of old ECGs
    REANALYSIS = 4  # a stored ECG that nobody has sent again


class Queue(StrEnum):
    """Each queue has its own workers, so alarms never wait behind ECGs."""

    ECG = "ecg"
    ALARMS = "alarms"

    @property
    def lanes(self) -> tuple[Lane, ...]:
        return tuple(lane for lane in Lane if (lane is Lane.ALARM) == (self is Queue.ALARMS))


class JobState(StrEnum):
    PENDING = "pending"
    DONE = "done"
    FAILED = "failed"


@dataclass(frozen=True, slots=True)
class StoredJob:
    """A job of an ECG. Once it is done, its analysis has the same id."""

    id: str
    state: JobState
    # The id derived from the models and rules that it ran with, if those changed while it waited.
    ran_as: str | None = None
    # The ECG's first analysis with the same findings, if that is an earlier one.
    same_findings_as: str | None = None
    # Nobody waits for its result, so an urgent one goes to the webhooks.
    is_unattended: bool = False
