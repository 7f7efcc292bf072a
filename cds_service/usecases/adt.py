"""Use cases: follow the hospital's ADT feed, and say whom it has in a bed.

Who is in which bed is kept only in the database, so it outlasts the listener. Everything here
blocks, and must not be called from the listener's event loop.
"""

import re
from collections.abc import Collection, Sequence
from dataclasses import dataclass, replace
from datetime import datetime

import sqlalchemy as sa

from cds_service.domain import derive_id, now
from cds_service.domain.adt import (
    AdtEvent,
    BedChange,
    Detail,
    Kind,
    Location,
    Notification,
    Stay,
    occupying,
    stays_from,
)
from cds_service.domain.ecgs import AlignedAlarm
from cds_service.domain.names import PersonName
from cds_service.domain.patients import IN_CONFLICT, NO_AUTHORITY, UNIDENTIFIED, Chart, Patient
from cds_service.store import adt, audit, demographics, monitors, patients
from cds_service.store.database import Database
from cds_service.usecases import identity, merges

AGENT = "adt"

_NAMES_ANOTHER = "The monitor names another patient than the ADT feed has in this bed"
_ANOTHER_VISIT = "The monitor gives another visit number than the ADT feed has for this bed"
_HAS_LEFT = "The monitor names a patient who has left this bed, according to the ADT feed"
_JUST_CHANGED = "The monitor names nobody, and the bed changed patient about the time of the alarm"


def receive(
    database: Database, message: str, notifications: Sequence[Notification]
) -> list[BedChange]:
    """Store all that one message says, or nothing. `message` names it in the audit trail."""
    site = notifications[0].event.patient.site
    named = [each for n in notifications for each in (n.event.patient, n.prior) if each]
    with database.writing() as db:
        known = {each for patient in named for each in patients.identities_of(db, patient)}
        merges.lock(db, site, known)
        for patient in named:
            patients.add(db, patient)
        fresh = [each for each in notifications if adt.add_event(db, each.event)]
        for notification in fresh:
            audit.record(db, AGENT, audit.Action.ADT, notification.event.patient, message)
            if notification.prior:
                _merge(db, notification.prior, notification.event)
            _update_details(db, notification)
        # Most messages are updates, which change no stay unless they join two identities.
        moved = [
            each.event.patient
            for each in fresh
            if each.event.kind is not Kind.UPDATE
            or each.prior
            or not known.issuperset(patients.identities_of(db, each.event.patient))
        ]
        return [change for patient in moved for change in update_stays(db, patient)]


def _merge(db: sa.Connection, prior: Patient, event: AdtEvent) -> None:
    survivor, merged = event.patient, patients.merges_in_force(db, [prior])
    if merged.get(survivor) == prior:  # The hospital has changed the number back.
        if any(later.entry_order > event.entry_order for later in adt.events_of(db, [prior])):
            return  # It has used that number since, so this message is out of date.
        merges.merge_or_unmerge(db, AGENT, survivor, prior, merged=False)
    elif _survivor(prior, merged) == _survivor(survivor, merged):
        return
    merges.merge_or_unmerge(db, AGENT, prior, survivor, merged=True)


def _update_details(db: sa.Connection, notification: Notification) -> None:
    """Apply the details that no event entered after this one has stated."""
    event = notification.event
    events = adt.events_of(db, patients.identities_of(db, event.patient))
    outdated = (later.stated for later in events if later.entry_order > event.entry_order)
    details: frozenset[Detail] = event.stated.difference(*outdated)
    identity.record_from_adt(db, AGENT, event.patient, notification.update, details)


def update_stays(db: sa.Connection, patient: Patient) -> list[BedChange]:
    """Work out a person's stays afresh, after `merges.lock`. Return the beds that this changes."""
    identities = patients.identities_of(db, patient)
    old, new = adt.stays_of(db, identities), stays_from(adt.events_of(db, identities))
    beds = {stay.location for stay in set(old) ^ set(new)}
    if not beds:
        return []
    before = {bed: _occupant(db, patient.site, bed) for bed in beds}
    adt.replace_stays(db, identities, new)
    changes = []
    for bed in beds:
        occupant = _occupant(db, patient.site, bed)
        now_in_bed = patients.identities_of(db, occupant) if occupant else ()
        if before[bed] != occupant and before[bed] not in now_in_bed:
            changes.append(BedChange(bed, now_in_bed))
    return changes


def _occupant(db: sa.Connection, site: str, location: Location) -> Patient | None:
    stay = occupying(adt.stays_in(db, site, location, now()), now())
    return stay.patient if stay else None


# Whom an alarm belongs to


@dataclass(frozen=True, slots=True)
class Attribution:
    """The patient of an alarm, and any `conflict` about that.

    Signal from before `since` may be that of the bed's previous patient.
    """

    patient: Patient
    conflict: str | None = None
    since: datetime | None = None


def attribute(
    db: sa.Connection,
    named: Patient,
    name: PersonName | None,
    visit: str | None,
    aligned: AlignedAlarm,
) -> Attribution:
    """Decide whose an alarm is, from whom its monitor names and whom ADT had in its bed then.

    ADT's patient takes the place of an unidentified one. If the two sources disagree, either may be
    out of date. The alarm is then filed under a placeholder, and cannot be called false.
    """
    assert aligned.alarm.origin
    location, at = Location.of(aligned.alarm.origin.bed), aligned.time
    stays = adt.stays_in(db, named.site, location, max(at, aligned.arrived)) if location else []
    if not stays:
        return Attribution(named)

    def disputed(cause: str) -> Attribution:
        placeholder = derive_id(named.id, location, stays[0].patient.id, cause)
        conflict = f"{cause}, so the alarm is filed under a placeholder"
        return Attribution(Patient(named.site, placeholder, IN_CONFLICT), conflict)

    person = () if named.system == UNIDENTIFIED else patients.identities_of(db, named)
    begun = [stay for stay in stays if stay.began_at <= at]
    stay = occupying(begun, at)
    # The monitor's clock may differ from the hospital's by more than the time since the change.
    if not person and stay != occupying(stays, aligned.arrived):
        return disputed(_JUST_CHANGED)
    if stay:
        chart = patients.chart_of(db, stay.patient)
        if _names_another(person, name, stay.patient, chart):
            return disputed(_NAMES_ANOTHER)
        if not person and visit and _is_another_visit(db, visit, chart.identities_of(stay.patient)):
            return disputed(_ANOTHER_VISIT)
        if not person:
            named = _survivor(stay.patient, patients.merges_in_force(db, [stay.patient]))
        person += chart.identities_of(stay.patient)
    elif _has_left(begun, person, at):
        return disputed(_HAS_LEFT)
    return Attribution(named, since=_left_by_others(begun, person, at))


def _has_left(stays: Sequence[Stay], person: Collection[Patient], at: datetime) -> bool:
    """Say whether a person's last stay in a bed has ended."""
    last = next((stay for stay in stays if _may_be_one(person, [stay.patient])), None)
    return bool(last and (last is not stays[0] or (last.ended_at and last.ended_at <= at)))


def _names_another(
    named: Collection[Patient], name: PersonName | None, occupant: Patient, chart: Chart
) -> bool:
    """Say whether a monitor contradicts ADT. The name counts only if it sends no identifier."""
    if named:
        return not _may_be_one(named, chart.identities_of(occupant))
    return bool(name and chart.name and not name.resembles(chart.name))


def _is_another_visit(db: sa.Connection, visit: str, occupant: Collection[Patient]) -> bool:
    """Say whether the feed gives visit numbers for a bed's patient, and this is none of them."""
    visits = {event.visit for event in adt.events_of(db, occupant)} - {""}
    return bool(visits) and visit not in visits


def _left_by_others(
    stays: Sequence[Stay], person: Collection[Patient], at: datetime
) -> datetime | None:
    """Return when the last other patient left a bed, or was followed by the next one."""
    followed_at = at
    for stay in stays:
        if not _may_be_one(person, [stay.patient]):
            return stay.ended_at if stay.ended_at and stay.ended_at <= at else followed_at
        followed_at = stay.began_at
    return None


def _may_be_one(named: Collection[Patient], occupant: Collection[Patient]) -> bool:
    """Say whether two lists of identities contradict nothing.

    The same number without its assigning authority is too little to link two records, but it does
    not name someone else.
    """
    return any(
        a.value == b.value and (a.system == b.system or NO_AUTHORITY in (a.system, b.system))
        for a in named
        for b in occupant
    )


# The live board


def beds_of(db: sa.Connection, site: str) -> list[monitors.Bed]:
    """Return the monitored beds with ADT's patients, and the other occupied beds of their units.

    A unit that has alarm settings counts as monitored.
    """
    heard = [(bed, Location.of(bed.name)) for bed in monitors.list_beds(db, site)]
    units = {location.unit for _, location in heard if location}
    units |= {each.unit.upper() for each in monitors.list_unit_settings(db) if each.site == site}
    stays, at = adt.stays_by_bed(db, site, units), now()
    merged = patients.merges_in_force(db, {stay.patient for s in stays.values() for stay in s})

    def present_stay(location: Location | None) -> Stay | None:
        in_bed = stays.get(location.bed, []) if location else []
        stay = occupying([stay for stay in in_bed if stay.location.may_be(location)], at)
        return stay and replace(stay, patient=_survivor(stay.patient, merged))

    beds = [_with_occupant(db, bed, present_stay(location)) for bed, location in heard]
    for name in stays.keys() - {location.bed for _, location in heard if location}:
        for location in {stay.location for stay in stays[name] if stay.ended_at is None}:
            if stay := present_stay(location):
                unheard = monitors.Bed(name, location.unit, None, None, ())
                beds.append(_with_occupant(db, unheard, stay))
    return sorted(dict.fromkeys(beds), key=_bed_order)


def _bed_order(bed: monitors.Bed) -> list[str | int]:
    """Compare the numbers in names as numbers, so that bed 2 comes before bed 10."""
    return [int(part) if at % 2 else part for at, part in enumerate(re.split(r"(\d+)", bed.name))]


def _with_occupant(db: sa.Connection, bed: monitors.Bed, stay: Stay | None) -> monitors.Bed:
    if stay is None or stay.patient == bed.patient:
        return bed
    occupant = stay.patient
    if bed.patient or bed.patient_name:
        named = patients.identities_of(db, bed.patient) if bed.patient else ()
        if _names_another(named, bed.patient_name, occupant, patients.chart_of(db, occupant)):
            return replace(bed, adt_patient=occupant)
    return replace(bed, patient=bed.patient or occupant, occupied_since=stay.began_at)


# Purging


def purge_histories(
    database: Database, agent: str, site: str, patient: Patient | None, before: datetime | None
) -> None:
    """Delete the events and stays of a patient, or of all, unless they are in a bed.

    With `before`, only those whose last event came earlier are purged. Their names go too, unless
    they still have a waveform.
    """
    with database.writing() as db:
        # These would otherwise count again, once the stay that followed them is deleted.
        adt.delete_displaced_stays(db, site)
    with database.reading() as db:
        selected = adt.patients_to_purge(db, site, patients.ids_of(db, patient), before)
    for each in selected:
        with database.writing() as db:
            merges.lock(db, site, identities := patients.identities_of(db, each))
            arrivals = [event.received_at for event in adt.events_of(db, identities)]
            is_in_bed = any(stay.ended_at is None for stay in adt.stays_of(db, identities))
            if arrivals and not is_in_bed and not (before and max(arrivals) >= before):
                adt.delete_history(db, identities)
                demographics.erase_name_if_purged(db, each)
                audit.record(db, agent, audit.Action.ADT, each, "purged")


def _survivor(patient: Patient, merged: dict[Patient, Patient]) -> Patient:
    while patient in merged:
        patient = merged[patient]
    return patient
