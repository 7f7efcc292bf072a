"""Reads the hospital's ADT messages, as chapter 3 of HL7 v2 defines them."""

import re
from collections.abc import Iterator
from dataclasses import replace
from datetime import datetime

from cds_service.domain import derive_id
from cds_service.domain.adt import AdtEvent, Detail, Kind, Location, Notification
from cds_service.domain.dates import CLOCK_TOLERANCE
from cds_service.domain.patients import NO_AUTHORITY, ChartUpdate, Patient
from cds_service.monitors import beds
from cds_service.monitors.messages import Message, MessageError, Segment, read_time
from cds_service.settings import Settings

MAX_PATIENTS = 20
MAX_IDENTIFIERS = 20

_MERGES = ("A18", "A34", "A36", "A40", "A47")
_KINDS = {
    "A01": Kind.ADMIT,
    "A04": Kind.REGISTER,
    **dict.fromkeys(("A06", "A07"), Kind.ADMIT),  # a change of patient class, and maybe of bed
    **dict.fromkeys(("A02", "A17"), Kind.TRANSFER),
    "A03": Kind.DISCHARGE,
    "A11": Kind.CANCEL_ADMIT,
    "A12": Kind.CANCEL_TRANSFER,
    "A13": Kind.CANCEL_DISCHARGE,
    **dict.fromkeys(("A08", "A28", "A31", *_MERGES), Kind.UPDATE),
}
# The types of identifier that name one patient (HL7 table 0203, and the common misspelling MRN).
# Others, such as an account or an insurance number, may be shared within a family.
_PATIENT_NUMBERS = ("MR", "MRN", "PI", "PT", "PE", "NH")
_DETAIL_FIELDS = {Detail.NAME: 5, Detail.BIRTH_DATE: 7, Detail.SEX: 8}
_TO_THE_MINUTE = re.compile(r"^(\d{12})(?=$|[Z+-])", re.ASCII)
_NO_SEGMENT = Segment("", {})


class AdtReader:
    """Reads one site's feed. `default_system` is as for `beds.read_patient`."""

    def __init__(self, settings: Settings, site: str, default_system: str) -> None:
        self._settings, self._site, self._default_system = settings, site, default_system

    def read(self, message: Message, arrived: datetime) -> list[Notification]:
        """Return what a message says of each of its patients. Most other events give nothing."""
        if (trigger := trigger_of(message)) not in _KINDS:
            return []
        groups = list(_patient_groups(message))
        if not 0 < len(groups) <= MAX_PATIENTS:
            raise MessageError(f"An {trigger} needs from 1 to {MAX_PATIENTS} PID segments")
        return [self._read_group(message, group, arrived) for group in groups]

    def _read_group(
        self, whole: Message, group: dict[str, Segment], arrived: datetime
    ) -> Notification:
        pid, trigger, evn = group["PID"], trigger_of(whole), _first(whole, "EVN")
        message = replace(whole, patient=pid, visit=group.get("PV1", _NO_SEGMENT))
        if not (numbers := self._numbers(pid, 3)):
            raise MessageError(f"An {trigger} needs its patient, in PID-3")
        patient, *aliases = numbers
        traits = beds.read_traits(message)
        update = ChartUpdate(beds.read_context(message), tuple(aliases), name=beds.name_in(traits))

        sent = _time(message, message.header, 7, arrived)
        recorded = _time(message, evn, 2, arrived) or sent
        occurred = _time(message, evn, 6, arrived) or recorded
        # MSH-7 is left out where it can be, since it may be new each time that a message is sent.
        content = [sorted(segment.values.items()) for segment in (evn, *group.values())]
        event = AdtEvent(
            derive_id(self._site, trigger, message.header.text(10), recorded, content),
            patient,
            _KINDS[trigger],
            traits.get("visit", ""),
            Location.of(beds.checked_identifier(message.visit.joined(3), "PV1-3")),
            _details_stated(pid, update),
            occurred or arrived,
            recorded or arrived,
            sent or arrived,
            arrived,
        )
        mrg = group.get("MRG", _NO_SEGMENT)
        prior = self._prior(trigger, mrg, numbers) if trigger in _MERGES else None
        return Notification(event, update, prior)

    def _numbers(self, segment: Segment, field: int) -> list[Patient]:
        """Return the identifier that a patient is filed under, and then those to link to it."""
        given = [at for at in segment.repetitions(field) if segment.text(field, repetition=at)]
        if len(given) > MAX_IDENTIFIERS:
            raise MessageError(f"{segment.name}-{field} has over {MAX_IDENTIFIERS} identifiers")
        types = {at: segment.text(field, 5, repetition=at).upper() for at in given}
        typed = [at for at in given if types[at] in _PATIENT_NUMBERS]
        usable = typed or [at for at in given if not types[at]] or given[:1]
        numbers = {
            at: self._settings.as_in_ehr(
                beds.read_identifier(self._site, segment, field, at, self._default_system)
            )
            for at in usable
        }

        def rank(at: int) -> tuple[bool, ...]:
            is_sites_own = numbers[at].system == self._default_system != NO_AUTHORITY
            return has_expired(at), not is_sites_own, types[at] != "MR"

        def has_expired(at: int) -> bool:
            return bool(segment.text(field, 8, repetition=at))

        best_first = sorted(usable, key=rank)
        linked = [
            at
            for at in best_first[1:]
            if beds.assigning_authority(segment, field, at) and not has_expired(at)
        ]
        return list(dict.fromkeys(numbers[at] for at in (*best_first[:1], *linked)))

    def _prior(self, trigger: str, mrg: Segment, numbers: list[Patient]) -> Patient | None:
        """Return the identifier in MRG-1 that is to be merged into the patient, if there is one."""
        patient = numbers[0]
        if not (listed := self._numbers(mrg, 1)):
            if trigger in ("A18", "A36") and mrg.values:  # Only an account or a visit has changed.
                return None
            raise MessageError(f"An {trigger} needs the prior identifier, in MRG-1")
        prior = next((each for each in listed if each.system == patient.system), listed[0])
        if prior.system == NO_AUTHORITY != patient.system:
            raise MessageError("MRG-1 needs its assigning authority, since PID-3 has one")
        # A wrong second identifier may be someone else's. It is replaced, and never merged.
        is_second = prior.system != patient.system and prior.system in (n.system for n in numbers)
        return None if prior == patient or (trigger == "A47" and is_second) else prior


def trigger_of(message: Message) -> str:
    """Return the trigger event, which early versions of HL7 give only in EVN-1."""
    return message.header.text(9, 2) or _first(message, "EVN").text(1)


def _first(message: Message, name: str) -> Segment:
    return next((segment for segment in message.segments if segment.name == name), _NO_SEGMENT)


def _patient_groups(message: Message) -> Iterator[dict[str, Segment]]:
    """Yield each PID with the PV1 and the MRG that follow it."""
    group: dict[str, Segment] = {}
    for segment in message.segments:
        if segment.name == "PID" and "PID" in group:
            yield group
            group = {}
        if segment.name in ("PID", "PV1", "MRG"):
            group.setdefault(segment.name, segment)
    if "PID" in group:
        yield group


def _details_stated(pid: Segment, update: ChartUpdate) -> frozenset[Detail]:
    """Return the details that have a value, or HL7's null. An empty field changes nothing."""
    values = {
        Detail.NAME: update.name,
        Detail.BIRTH_DATE: update.context.birth_date,
        Detail.SEX: update.context.sex,
        Detail.IDENTIFIERS: update.aliases,
    }
    deleted = (detail for detail, field in _DETAIL_FIELDS.items() if pid.is_null(field))
    return frozenset((*filter(values.get, values), *deleted))


def _time(message: Message, segment: Segment, field: int, arrived: datetime) -> datetime | None:
    """Read a time, which unlike a monitor's may stop at the minute. A coarser one gives None."""
    place = f"{segment.name}-{field}"
    try:
        time = read_time(_TO_THE_MINUTE.sub(r"\g<1>00", segment.text(field)), message.zone)
    except ValueError:
        raise MessageError(f"{place} is not a time like 202603010930+0100") from None
    # It would otherwise outrank every event until then.
    if time and time > arrived + CLOCK_TOLERANCE:
        raise MessageError(f"{place} is over a day in the future")
    return time
