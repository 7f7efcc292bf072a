"""The hospital's admissions, discharges and transfers (ADT), and the stays in beds that result.

Messages come late, twice and out of order. So none of them changes a bed directly: a person's stays
are worked out afresh from all of their events, and a bed's patient from the stays in it.
"""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass, replace
from datetime import datetime
from enum import StrEnum
from functools import lru_cache

from cds_service.domain.patients import ChartUpdate, Patient

# What follows the name in `NAME&ID&TYPE`. A single `&` is part of a name, as in `A&E`.
_UNIVERSAL_ID = re.compile(r"&[^&^]*&[^&^]*(?=\^)")


@dataclass(frozen=True, slots=True)
class Location:
    """A bed. `bed` has its unit, room and bed, as in `ICU^4^B`. `facility` may be empty."""

    unit: str
    bed: str
    facility: str = ""

    @staticmethod
    @lru_cache(4096)  # Each change of patient asks for every monitored bed.
    def of(text: str) -> "Location | None":
        """Read a PV1-3, whatever its case. Return None if it names neither a room nor a bed."""
        unit, room, bed, facility, *_ = _UNIVERSAL_ID.sub("", f"{text.upper()}^^^^").split("^")
        facility = facility.partition("&")[0]
        return Location(unit, f"{unit}^{room}^{bed}", facility) if room or bed else None

    def may_be(self, other: "Location | None") -> bool:
        """Say whether these can be one bed. A facility counts only if both have one."""
        return bool(other and self.bed == other.bed and _agree(self.facility, other.facility))


class Kind(StrEnum):
    REGISTER = "register"
    ADMIT = "admit"
    TRANSFER = "transfer"
    DISCHARGE = "discharge"
    CANCEL_ADMIT = "cancel-admit"
    CANCEL_TRANSFER = "cancel-transfer"
    CANCEL_DISCHARGE = "cancel-discharge"
    UPDATE = "update"


# These take a patient out of their bed even if they name no other.
_ENDS_A_STAY = (Kind.TRANSFER, Kind.DISCHARGE, Kind.CANCEL_ADMIT)
_CANCELLED_BY = {
    Kind.CANCEL_ADMIT: (Kind.REGISTER, Kind.ADMIT),
    Kind.CANCEL_TRANSFER: (Kind.TRANSFER,),
    Kind.CANCEL_DISCHARGE: (Kind.DISCHARGE,),
}


class Detail(StrEnum):
    """What an event can state or delete about its patient."""

    BIRTH_DATE = "birth-date"
    SEX = "sex"
    NAME = "name"
    IDENTIFIERS = "identifiers"


@dataclass(frozen=True, slots=True)
class AdtEvent:
    """What one ADT message says has happened to one patient.

    `visit` is the visit number, which may be empty. `stated` are the details that the message gave
    or deleted. The event took place, was entered in the hospital's system, was sent and came to us
    at the four times, of which only the last is by our clock.
    """

    id: str
    patient: Patient
    kind: Kind
    visit: str
    location: Location | None
    stated: frozenset[Detail]
    occurred_at: datetime
    recorded_at: datetime
    sent_at: datetime
    received_at: datetime

    @property
    def entry_order(self) -> tuple[datetime, ...]:
        """Sorts events as the hospital entered them, as far as their times tell."""
        return self.recorded_at, self.sent_at, self.received_at

    @property
    def effective_at(self) -> datetime:
        """When it took place. That is by its arrival at the latest, even if a clock is fast."""
        return min(self.occurred_at, self.received_at)


@dataclass(frozen=True, slots=True)
class Notification:
    """An event with the patient's details. `prior` is an identity to be merged into the patient.

    A detail that the event has `stated`, and that `update` lacks, is to be deleted.
    """

    event: AdtEvent
    update: ChartUpdate
    prior: Patient | None = None


@dataclass(frozen=True, slots=True)
class Stay:
    """A patient's time in one bed, by their own events. A later stay in the bed also ends it."""

    patient: Patient
    location: Location
    began_at: datetime
    received_at: datetime
    ended_at: datetime | None = None


@dataclass(frozen=True, slots=True)
class BedChange:
    """A bed whose patient has changed. `identities` are the new patient's, if it has one."""

    location: Location
    identities: tuple[Patient, ...]


def stays_from(events: Iterable[AdtEvent]) -> list[Stay]:
    """Return the stays that follow from all of one person's events, in whatever order they came."""
    ended: list[Stay] = []
    ongoing: dict[str, Stay] = {}  # by visit
    discharged: set[str] = set()
    for event in sorted(_movements(events), key=lambda e: (e.occurred_at, e.entry_order)):
        if event.kind is Kind.TRANSFER and event.visit and event.visit in discharged:
            continue  # A discharge is often dated back, and then precedes the last transfer.
        if event.kind is Kind.DISCHARGE:
            discharged.add(event.visit)
        else:
            discharged.discard(event.visit)
        for visit, stay in list(ongoing.items()):
            if _ends(event, visit, stay):
                ended.append(replace(ongoing.pop(visit), ended_at=event.effective_at))
        if bed := _bed_entered(event):
            ongoing[event.visit] = Stay(event.patient, bed, event.effective_at, event.received_at)
    return [*ended, *ongoing.values()]


def _movements(events: Iterable[AdtEvent]) -> list[AdtEvent]:
    """Return the events that move the patient, without those that were cancelled.

    A cancellation also says where the patient is now, until any movement is entered after it.
    """
    kept: list[AdtEvent] = []
    for event in sorted(events, key=lambda each: each.entry_order):
        moves = event.kind in _ENDS_A_STAY or (event.location and event.kind is not Kind.UPDATE)
        if event.kind in _CANCELLED_BY:
            kept = _after_cancellation(kept, event)
            # Its own time of occurrence is that of the event which it cancels.
            kept += [replace(event, occurred_at=event.recorded_at)] if moves else []
        elif moves:
            kept = [
                each
                for each in kept
                if each.kind not in _CANCELLED_BY or each.occurred_at <= event.occurred_at
            ]
            kept.append(event)
    return kept


def _after_cancellation(movements: list[AdtEvent], cancellation: AdtEvent) -> list[AdtEvent]:
    """Remove the movement at the cancellation's time, or else the visit's last one of its kind."""
    of_visit = [each for each in movements if _agree(each.visit, cancellation.visit)]
    of_kind = [each for each in of_visit if each.kind in _CANCELLED_BY[cancellation.kind]]
    at_its_time = [each for each in of_kind if each.occurred_at == cancellation.occurred_at]
    if not of_kind:
        return movements
    last = (at_its_time or of_kind)[-1]
    if cancellation.kind is Kind.CANCEL_ADMIT:
        cancelled = [each for each in of_visit if each.occurred_at >= last.occurred_at]
    else:  # It may have been sent more than once, under new message ids.
        copy = last.occurred_at, last.location
        cancelled = [each for each in of_kind if (each.occurred_at, each.location) == copy]
    return [each for each in movements if each not in cancelled]


def _bed_entered(event: AdtEvent) -> Location | None:
    return None if event.kind in (Kind.DISCHARGE, Kind.CANCEL_ADMIT) else event.location


def _ends(event: AdtEvent, visit: str, stay: Stay) -> bool:
    """Say whether a movement ends a stay. One of an inpatient's outpatient visits does not."""
    is_another_bed = _bed_entered(event) is not None and event.kind is not Kind.REGISTER
    return is_another_bed or _agree(event.visit, visit) or stay.location.may_be(event.location)


def occupying(stays: Sequence[Stay], at: datetime) -> Stay | None:
    """Return the stay of whoever is in a bed at a time, given those begun by then, latest first.

    The last patient to enter a bed has it, and it is empty once they leave. Nobody is returned if
    the stays are in several facilities, which each have a bed of this name.
    """
    if not stays or len({stay.location.facility for stay in stays} - {""}) > 1:
        return None
    return stays[0] if stays[0].ended_at is None or stays[0].ended_at > at else None


def _agree(first: str, second: str) -> bool:
    return first == second or not (first and second)
