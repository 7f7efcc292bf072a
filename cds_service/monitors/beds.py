"""Beds and their patients: who a message is about (PID and PV1), and who is in each bed now.

A bed's waveforms belong to its present `Encounter`. A new patient starts a new one, so that an
alarm is never assessed on someone else's signal.
"""

import math
import re
import time
import uuid
from collections.abc import Callable, Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, field, replace
from datetime import date, datetime
from urllib.parse import quote

from cds_service.domain import now
from cds_service.domain.adt import BedChange, Location
from cds_service.domain.dates import possible_birth_date
from cds_service.domain.ecgs import WaveformSegment
from cds_service.domain.errors import UnusableError
from cds_service.domain.names import PersonName
from cds_service.domain.patients import NO_AUTHORITY, UNIDENTIFIED, Patient
from cds_service.fhir.subjects import ID
from cds_service.monitors.buffer import BUFFER_S, MAX_LAG_S, WaveformBuffer
from cds_service.monitors.messages import AckCode, Message, MessageError, Segment
from cds_service.store.monitors import Bed
from inference.signal.files.common import to_patient_code
from knowledge.context import PatientContext, Sex

Traits = dict[str, str]
"""Identifying details other than PID-3: name, birth date, visit number and equipment."""

_MAX_IDENTIFIER_LENGTH = 200
_SEXES: dict[str, Sex] = {"F": "female", "M": "male"}
# The URI prefix for each universal ID type of an assigning authority (HL7 table 0301).
_URNS = {"ISO": "urn:oid:", "UUID": "urn:uuid:", "GUID": "urn:uuid:", "URI": ""}
# The default values of common date types, which monitors send when no birth date was entered.
_UNSET_BIRTH_DATES = {"00010101", "17530101", "18991230", "18991231", "19000101"}

# These limits are our own choices.
MAX_BEDS = 2000
FORGET_AFTER_S = 600.0  # A bed that is silent for this long is dropped from memory.
VACATED_AFTER_S = 300.0  # After this long with no signal, a bed may have a new patient.

_LIVE_S = 2 * MAX_LAG_S  # A stream is live while it is this close to our own clock.
_UNTIMED_DOUBT = "The waveforms were streamed without their own times"


# Reading PID and PV1


def read_bed(message: Message) -> str:
    """Return PV1-3, or else the equipment in OBX-18. It is empty if there is neither."""
    return checked_identifier(message.visit.joined(3) or _equipment(message), "PV1-3")


def read_unit(message: Message) -> str | None:
    return message.visit.text(3) or None


def read_patient(site: str, message: Message, default_system: str = NO_AUTHORITY) -> Patient | None:
    """Return the record number in PID-3, or else its first identifier.

    `default_system` is the identifier system of one that has no assigning authority. It is empty at
    a site whose monitors send FHIR ids.
    """
    if (pid := message.patient) is None:
        return None
    given = [number for number in pid.repetitions(3) if pid.text(3, repetition=number)]
    record_numbers = [number for number in given if pid.text(3, 5, repetition=number) == "MR"]
    if not given:
        return None
    return read_identifier(site, pid, 3, (record_numbers or given)[0], default_system)


def read_identifier(
    site: str, segment: Segment, field: int, repetition: int, default_system: str
) -> Patient:
    text = segment.text(field, repetition=repetition)
    value = checked_identifier(text, f"{segment.name}-{field}")
    system = assigning_authority(segment, field, repetition)
    system = system or default_system or ("" if re.fullmatch(ID, value) else NO_AUTHORITY)
    return Patient(site, value, system)


def assigning_authority(segment: Segment, field: int, repetition: int) -> str:
    local, universal, kind = (segment.text(field, 4, n, repetition=repetition) for n in (1, 2, 3))
    if universal and kind.upper() in _URNS and not universal.startswith("urn:"):
        universal = _URNS[kind.upper()] + universal
    system = quote(universal or local, safe=":/#?=@%")
    return checked_identifier(system, f"{segment.name}-{field}.4")


def read_traits(message: Message) -> Traits:
    """Return what tells one patient from another, where PID-3 does not."""
    pid, visit = message.patient, message.visit
    traits = {
        "name": pid and pid.text(5),
        "given name": pid and pid.text(5, 2),
        "birth": pid and _birth_text(pid),
        "visit": visit.text(19),
        # Monitors that have been given no bed all send the same PV1-3.
        "equipment": None if visit.text(3, 3) else _equipment(message),
    }
    return {trait: value[:_MAX_IDENTIFIER_LENGTH] for trait, value in traits.items() if value}


def name_in(traits: Traits) -> PersonName | None:
    """Return the name in PID-5, without a placeholder such as "UNKNOWN"."""
    family, given = (to_patient_code(traits.get(part, "")) for part in ("name", "given name"))
    return PersonName.of(family, [given])


def read_context(message: Message) -> PatientContext:
    """Return the birth date in PID-7 and the sex in PID-8."""
    if (pid := message.patient) is None:
        return PatientContext()
    return PatientContext(_parse_birth_date(_birth_text(pid)), _SEXES.get(pid.text(8).upper()))


def with_birth_date(context: PatientContext, traits: Traits) -> PatientContext:
    """Fill in a birth date from the bed's other messages, so that a child is known as one."""
    with suppress(MessageError, UnusableError):
        return replace(
            context, birth_date=context.birth_date or _parse_birth_date(traits.get("birth", ""))
        )
    return context


def birth_dates_differ(first: Traits, second: Traits) -> bool:
    """Compare as far as both go, since a message may give only the year, or nothing."""
    shorter, longer = sorted((first.get("birth", ""), second.get("birth", "")), key=len)
    return not longer.startswith(shorter)


def checked_identifier(name: str, field: str) -> str:
    if len(name) > _MAX_IDENTIFIER_LENGTH or not name.isprintable():
        raise MessageError(f"{field} must be at most {_MAX_IDENTIFIER_LENGTH} printable characters")
    return name


def _birth_text(pid: Segment) -> str:
    day = pid.text(7).replace("-", "")[:8]
    return day if day.strip("0") and day not in _UNSET_BIRTH_DATES else ""


def _parse_birth_date(day: str) -> date | None:
    if not day:
        return None
    try:
        born = date.fromisoformat(day + "0101"[max(len(day) - 4, 0) :])
    except ValueError:
        raise MessageError("PID-7 is not a date like 19500301") from None
    return possible_birth_date(born, "PID-7")


def _equipment(message: Message) -> str:
    return next(filter(None, (row.text(18) for group in message.groups for row in group.rows)), "")


# Who is in each bed


@dataclass(eq=False, slots=True)
class Encounter:
    """One patient's time in one bed, with their waveforms.

    `observers` are called when signal arrives or the encounter ends. `has_had_pid` is false until a
    message says who the patient is, or that they are unidentified.
    """

    patient: Patient | None = None
    traits: Traits = field(default_factory=dict)
    has_had_pid: bool = False
    has_ended: bool = False
    buffer: WaveformBuffer = field(default_factory=WaveformBuffer)
    observers: set[Callable[[], None]] = field(default_factory=set)
    id: str = field(default_factory=lambda: str(uuid.uuid4()))

    def patient_at(self, site: str) -> Patient:
        """Return the patient, or a placeholder that lasts for this encounter."""
        return self.patient or Patient(site, self.id, UNIDENTIFIED)

    def matches(self, patient: Patient | None, traits: Traits) -> bool:
        """Say whether this is the same patient. Two unidentified ones match if no trait differs."""
        if patient or self.patient:
            return patient == self.patient and not birth_dates_differ(traits, self.traits)
        return all(self.traits.get(trait, value) == value for trait, value in traits.items())

    def add(self, segments: Sequence[WaveformSegment]) -> None:
        self.buffer.add(
            segment if segment.end_s else replace(segment, end_s=time.time(), doubt=_UNTIMED_DOUBT)
            for segment in segments
        )
        self._notify_observers()

    def end(self) -> None:
        self.has_ended = True
        self._notify_observers()

    def _notify_observers(self) -> None:
        for observer in list(self.observers):
            observer()


@dataclass(slots=True)
class _BedState:
    """`backlog` is another patient's encounter, whose delayed messages are still coming in."""

    unit: str | None
    encounter: Encounter
    heard_at: datetime
    backlog: Encounter | None = None
    is_saved: bool = False


class BedRegistry:
    """The beds that the listener has heard from. Only the event loop's thread uses it."""

    def __init__(self) -> None:
        self._beds: dict[str, _BedState] = {}

    def note_message(self, name: str, unit: str | None) -> Encounter:
        """Record that a bed has sent a message, and return its present encounter."""
        if name not in self._beds and len(self._beds) >= MAX_BEDS:
            raise MessageError(
                f"This listener has its limit of {MAX_BEDS:,} beds", AckCode.REJECTED
            )
        bed = self._beds.get(name) or _BedState(unit, Encounter(), now())
        self._beds[name] = replace(bed, unit=unit, heard_at=now(), is_saved=False)
        return bed.encounter

    def encounter_for(
        self, name: str, patient: Patient | None, time_s: float | None, traits: Traits | None = None
    ) -> Encounter:
        """Return the encounter of the patient whom a message names, and end anyone else's.

        Delayed messages about another patient go to a separate encounter, which replaces the
        bed's live one only once it has caught up.
        """
        bed = self._beds[name]
        encounter, traits = bed.encounter, traits or {}
        if encounter.has_had_pid and not encounter.matches(patient, traits):
            if not (bed.backlog and bed.backlog.matches(patient, traits)):
                bed.backlog = Encounter(patient)
            encounter = bed.backlog
            if not is_backlog(bed.encounter, time_s, _LIVE_S):
                bed.encounter.end()
                bed.encounter, bed.backlog = encounter, None
        encounter.patient, encounter.has_had_pid = patient, True
        encounter.traits |= traits
        return encounter

    def encounter_without_pid(
        self, name: str, time_s: float | None, visit: str | None
    ) -> Encounter:
        """Return the encounter for waveforms that have no PID.

        A new visit number, or minutes without any signal, may mean a new patient. The encounter
        then ends, so that two people never share a placeholder, a chart or waveforms.
        """
        bed = self._beds[name]
        encounter = bed.encounter
        silent_s = (time_s or time.time()) - encounter.buffer.end_s
        is_new_visit = visit and encounter.traits.get("visit", visit) != visit
        if is_new_visit or VACATED_AFTER_S < silent_s < math.inf:
            if is_backlog(encounter, time_s, _LIVE_S):
                return Encounter()
            encounter.end()
            bed.encounter, bed.backlog = Encounter(), None
        if visit:
            bed.encounter.traits["visit"] = visit
        return bed.encounter

    def change_patient(self, change: BedChange) -> None:
        """End a bed's encounter at ADT's word, unless its monitor names the new patient already."""
        for name, bed in self._beds.items():
            is_meant = change.location.may_be(Location.of(name))
            if is_meant and bed.encounter.patient not in change.identities:
                bed.encounter.end()
                bed.encounter, bed.backlog, bed.is_saved = Encounter(), None, False

    def take_updated(self) -> Iterator[Bed]:
        """Yield the beds that have sent since the last call, and forget those long silent."""
        for name, bed in list(self._beds.items()):
            if not bed.is_saved:
                bed.is_saved = True
                patient, channels = bed.encounter.patient, bed.encounter.buffer.names
                patient_name = name_in(bed.encounter.traits)
                yield Bed(name, bed.unit, patient, bed.heard_at, channels, patient_name)
            elif (now() - bed.heard_at).total_seconds() > FORGET_AFTER_S:
                del self._beds[name]


def is_backlog(encounter: Encounter, time_s: float | None, behind_s: float = BUFFER_S) -> bool:
    """Say whether a time is far behind a stream that keeps up with our own clock."""
    end_s = encounter.buffer.end_s
    return time_s is not None and abs(time.time() - end_s) < _LIVE_S and time_s < end_s - behind_s
