"""ECGs and alarms, from the message that brings one to the record that is stored."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from datetime import date, datetime, timedelta
from enum import StrEnum

import msgspec
import numpy as np
from numpy.typing import NDArray

from cds_service.domain import derive_id
from cds_service.domain.dates import Moment
from cds_service.domain.names import StatedName
from cds_service.domain.patients import Chart, Patient
from inference.alarms.alarm import Limits
from inference.signal.recording import Recording
from knowledge.context import Evidence, PatientContext, Setting

# The event phases of IHE PCD with which a monitor's alarm begins.
START_PHASES = ("start", "start_only", "tpoint")


@dataclass(frozen=True, slots=True)
class QuotedAlarm:
    """What a verdict repeats of a monitor's alarm. Each field is encoded as in a message.

    `parent` is the alarm's id, as a component of OBR-29, and `indication` is OBR-3. `state` is
    empty if it is not known. `rows` has the numbered fields of the OBX for the `event`, `source`,
    `inactivation`, `priority` and `type`.
    """

    processing_id: str = ""
    identifiers: str = ""
    born: str = ""
    sex: str = ""
    patient_class: str = ""
    location: str = ""
    visit_number: str = ""
    parent: str = ""
    indication: str = ""
    state: str = "active"
    rows: Mapping[str, Sequence[tuple[int, str]]] = field(default_factory=dict)


@dataclass(frozen=True, slots=True)
class AlarmEnd:
    """A monitor's report that an alarm is over or has been answered.

    Its `state` is `inactive` or `latched`, or else empty.
    """

    name: str
    bed: str
    alarm_id: str
    state: str


@dataclass(frozen=True, slots=True)
class MonitorOrigin:
    """Where an alarm from a bedside monitor came from.

    `alarm_id` is the same in all the messages about one alarm, and `indication` identifies this
    message's report of it. `doubt` says why the waveforms may not be those of the alarm. `is_live`
    is false if the suppression policy objects to the alarm's timing or history. `quoted` is unset
    in the alarms of 0.2.0.
    """

    bed: str
    alarm_id: str
    indication: str
    message_id: str
    phase: str
    doubt: str | None = None
    is_live: bool = False
    quoted: QuotedAlarm | msgspec.UnsetType = msgspec.UNSET

    @property
    def names_nobody(self) -> bool:
        """Whether PID-3 was empty. Any patient is then the ADT feed's, which may lag a move."""
        return bool(self.quoted and not self.quoted.identifiers.partition("^")[0])


@dataclass(frozen=True, slots=True)
class Alarm:
    """A monitor's alarm: its type and limits, its unit, and whether the patient was having CPR.

    `conflict` says why the patient's identity is in doubt. A field that is unset is left out of the
    JSON from which ids are derived, so alarms that were stored without it keep their ids.
    """

    name: str
    limits: Limits = field(default_factory=Limits)
    unit: str | None = None
    during_cpr: bool = False
    origin: MonitorOrigin | msgspec.UnsetType = msgspec.UNSET
    conflict: str | msgspec.UnsetType = msgspec.UNSET


@dataclass(frozen=True, slots=True)
class SenderVersion:
    """The ids, status and version under which a sender sent an ECG.

    `ids` are resource ids, and `identifiers` have the form system|value. Together they are the
    ECG's `labels`. `revision` differs between a new version and a resend. `amends` says that this
    version replaces an earlier one, and `in_error` that it withdraws it. An id that comes
    `from_ehr` was assigned by the EHR's FHIR server, and so is never reused. `number` and
    `updated_at` order the versions of one ECG, where the sender gives them.
    """

    ids: tuple[str, ...] = ()
    identifiers: tuple[str, ...] = ()
    revision: str = ""
    amends: bool = False
    from_ehr: bool = False
    in_error: bool = False
    number: int | None = None
    updated_at: datetime | None = None

    @property
    def corrects(self) -> bool:
        return self.amends or self.in_error

    @property
    def labels(self) -> tuple[str, ...]:
        return (*(f"Observation/{resource_id}" for resource_id in self.ids), *self.identifiers)


@dataclass(frozen=True, slots=True)
class WithdrawalRequest:
    """A sender's message that an ECG was entered in error. It may come without the samples."""

    patient: Patient
    effective: Moment | None
    content_hash: str | None
    source: SenderVersion


class Withdrawal(StrEnum):
    """Why an ECG is withdrawn. `domain.lifecycle` has the rules."""

    ENTERED_IN_ERROR = "entered-in-error"
    AMENDED = "amended"
    MOVED = "moved"
    WRONG_PATIENT = "wrong-patient"


def ecg_id_of(
    patient: Patient, effective: Moment | None, content_hash: str | None, alarm: Alarm | None = None
) -> str:
    """Derive an ECG's id from its site, patient, time and content, since senders reuse ids."""
    return derive_id(patient.id, effective and effective.instant, content_hash, alarm)


@dataclass(frozen=True, slots=True)
class FileOrigin:
    """What an ECG's file says of its patient, its start and its length.

    `contents` are those of the submission's `files` that have yet to be stored.
    """

    patient: Patient | None
    person: PatientContext
    duration_s: float
    contents: Sequence[bytes] = ()
    start: datetime | None = None
    is_cut_short: bool = False


@dataclass(frozen=True, slots=True)
class Hl7Order:
    """What an EHR files a result under: OBR-2, PV1-19 and PV1-2, each encoded as in a message."""

    placer_number: str = ""
    visit_number: str = ""
    patient_class: str = ""


@dataclass(frozen=True, slots=True)
class Submission:
    """An ECG that has been parsed and found well-formed, but is not yet stored.

    Its samples are either in the FHIR `observation`, or in `files`, which `origin` describes.
    `recording` has them too, if they were all read while parsing. A back-load is an old ECG that is
    only being filed: it is analysed after fresh strips, and no webhook ever announces it.
    """

    patient: Patient
    effective: Moment | None
    content_hash: str
    observation: bytes
    encounter: str | None = None
    notes: tuple[str, ...] = ()
    recording: Recording | None = None
    files: Mapping[str, str] = field(default_factory=dict)
    alarm: Alarm | None = None
    source: SenderVersion = field(default_factory=SenderVersion)
    setting: Setting | None = None
    origin: FileOrigin | None = None
    is_backload: bool = False
    name: StatedName | None = None
    order: Hl7Order | None = None

    def id_under(self, patient: Patient) -> str:
        """Return the id that this ECG has if it is stored under this identity of its patient."""
        return ecg_id_of(patient, self.effective, self.content_hash, self.alarm)


@dataclass(frozen=True, slots=True)
class Ecg:
    """A stored ECG, without its samples.

    `effective` is the FHIR dateTime that the sender gave. `taken_at` orders a patient's ECGs: it is
    that time, or the time of arrival if the sender gave none or one in the future. `notes` say how
    an unusual message was read. The waveforms that came with an `alarm` are stored as an ECG too.
    """

    id: str
    effective: str | None
    taken_at: datetime
    encounter: str | None
    notes: tuple[str, ...]
    alarm: Alarm | None = None
    setting: Setting = "clinical"

    @property
    def has_time_of_day(self) -> bool:
        """Whether the sender gave a time, as opposed to a mere date or nothing."""
        return "T" in (self.effective or "")

    @property
    def day(self) -> date:
        """The calendar day where the ECG was taken, as far as that is known."""
        if self.effective and len(self.effective) >= len("YYYY-MM-DD"):
            # A clock that runs years ahead must not make an adult of a child.
            return min(date.fromisoformat(self.effective[:10]), self.taken_at.date() + timedelta(1))
        return self.taken_at.date()

    def evidence_in(self, chart: Chart) -> Evidence:
        """Return the chart as it bears on this ECG, with the patient's age on that day."""
        return chart.context.evidence_on(self.day, self.setting)


# A bedside monitor's alarms and waveforms, once they have been read from HL7 v2


# Times this close count as equal. It is our choice, and allows for rounding to whole samples.
TIME_TOLERANCE_S = 0.05


@dataclass(frozen=True, eq=False, slots=True)
class WaveformSegment:
    """A stretch of one channel. `counts` times `factor` is in `unit`, and invalid samples are NaN.

    `key` tells the channel from others of the same `name`. `end_s` is a Unix time by the monitor's
    clock, or None if none was sent. If that time cannot be relied on, `doubt` says why.
    """

    key: tuple[str, int]
    name: str
    counts: NDArray[np.float32]
    rate_hz: float
    factor: float
    unit: str
    end_s: float | None
    doubt: str | None = None

    @property
    def duration_s(self) -> float:
        return len(self.counts) / self.rate_hz


@dataclass(frozen=True, slots=True)
class AlarmWindow:
    """The waveforms that lead up to an alarm, all ending at the same time.

    If they cannot be relied on, `doubt` says why, and the alarm cannot be called false.
    """

    channels: tuple[WaveformSegment, ...] = ()
    doubt: str | None = None


@dataclass(frozen=True, slots=True)
class AlignedAlarm:
    """An alarm, with the times on its waveforms at which it is to be assessed."""

    alarm: Alarm
    time: datetime
    arrived: datetime
    moments_s: Sequence[float]
    """The Unix times at which its cause may lie. There is only one unless it `is_late`."""
    is_late: bool
    is_too_late: bool
    """It came so late that the moments stop short of its arrival, so it cannot be called false."""
    resend_key: str
    """Stays the same when the alarm is sent again, even under a new message id."""
    notes: tuple[str, ...]
    windows: Sequence[AlarmWindow]
    """Its own waveforms up to each moment. Empty if they are to come from the bed's stream."""
    attached: Sequence[WaveformSegment]
    """The waveforms that came with it and are to be added to the bed's stream."""
