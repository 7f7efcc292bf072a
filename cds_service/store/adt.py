"""The events of the hospital's ADT feed, and the stays in beds that are derived from them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Sequence
from dataclasses import fields
from datetime import datetime
from types import SimpleNamespace
from typing import Any

import msgspec
import sqlalchemy as sa

from cds_service.domain.adt import AdtEvent, Location, Stay
from cds_service.domain.patients import Patient
from cds_service.store import patients as patient_store
from cds_service.store.database import insert_new
from cds_service.store.paging import one_of
from cds_service.store.tables import adt_events, patients, stays

# Enough to reach the patient before the present one. It is our choice.
_STAYS_READ = 10

_EVENT_FIELDS = [field.name for field in fields(AdtEvent) if field.name != "patient"]
_IDS: sa.BindParameter[list[str]] = sa.bindparam("ids", expanding=True)
_EVENTS_OF_PATIENTS = (
    sa.select(*adt_events.c[*_EVENT_FIELDS], *patients.c["site", "system", "value"])
    .join_from(adt_events, patients)
    .where(adt_events.c.patient_id.in_(_IDS))
)
_STAYS = (
    sa.select(
        *stays.c["unit", "bed", "facility", "began_at", "received_at", "ended_at"],
        *patients.c["site", "system", "value"],
    )
    .join_from(stays, patients)
    # Many feeds give times to the minute, so stays that begin together are common.
    .order_by(stays.c.began_at.desc(), stays.c.ended_at.is_not(None), stays.c.received_at.desc())
)
_STAYS_OF_PATIENTS = _STAYS.where(stays.c.patient_id.in_(_IDS))
_STAYS_IN_BED = _STAYS.where(
    stays.c.site == sa.bindparam("site"),
    stays.c.bed == sa.bindparam("bed"),
    stays.c.began_at <= sa.bindparam("by"),
).limit(_STAYS_READ)
_STAYS_AT_FACILITY = _STAYS_IN_BED.where(
    (stays.c.facility == sa.bindparam("facility")) | (stays.c.facility == "")
)
_OTHER = stays.alias("other")
_IN_SAME_BED = _OTHER.c.site == stays.c.site, _OTHER.c.bed == stays.c.bed


def add_event(db: sa.Connection, event: AdtEvent) -> bool:
    """Store an event, and say whether it is new."""
    row = {name: getattr(event, name) for name in _EVENT_FIELDS}
    return insert_new(db, adt_events, site=event.patient.site, patient_id=event.patient.id, **row)


def events_of(db: sa.Connection, identities: Iterable[Patient]) -> list[AdtEvent]:
    rows = db.execute(_EVENTS_OF_PATIENTS, {"ids": [identity.id for identity in identities]})
    found = (SimpleNamespace(**row._asdict(), patient=patient_store.from_row(row)) for row in rows)
    return [msgspec.convert(each, AdtEvent, from_attributes=True) for each in found]


def stays_of(db: sa.Connection, identities: Iterable[Patient]) -> list[Stay]:
    rows = db.execute(_STAYS_OF_PATIENTS, {"ids": [identity.id for identity in identities]})
    return [_stay(row) for row in rows]


def replace_stays(db: sa.Connection, identities: Iterable[Patient], new: Sequence[Stay]) -> None:
    db.execute(stays.delete().where(stays.c.patient_id.in_([each.id for each in identities])))
    rows = [
        {"site": stay.patient.site, "patient_id": stay.patient.id}
        | msgspec.to_builtins(stay.location)
        | {"began_at": stay.began_at, "received_at": stay.received_at, "ended_at": stay.ended_at}
        for stay in new
    ]
    if rows:
        db.execute(stays.insert(), rows)


def stays_in(db: sa.Connection, site: str, location: Location, by: datetime) -> list[Stay]:
    """Return the last few stays in a bed that began by some time, the latest first."""
    asked = {"site": site, "bed": location.bed, "facility": location.facility, "by": by}
    rows = db.execute(_STAYS_AT_FACILITY if location.facility else _STAYS_IN_BED, asked)
    return [_stay(row) for row in rows]


def stays_by_bed(db: sa.Connection, site: str, units: Collection[str]) -> dict[str, list[Stay]]:
    """Return, for each bed of these units that has a stay with no end, the stays from that on."""
    unended = sa.select(_OTHER.c.bed, sa.func.min(_OTHER.c.began_at).label("began_at"))
    unended = unended.where(_OTHER.c.site == site, _OTHER.c.ended_at.is_(None))
    first = unended.where(_OTHER.c.unit.in_(units)).group_by(_OTHER.c.bed).subquery()
    since_first = (stays.c.bed == first.c.bed) & (stays.c.began_at >= first.c.began_at)
    found = defaultdict(list)
    for row in db.execute(_STAYS.join(first, since_first).where(stays.c.site == site)):
        found[row.bed].append(_stay(row))
    return found


def patients_to_purge(
    db: sa.Connection, site: str, ids: Collection[str] | None, before: datetime | None
) -> list[Patient]:
    """Return those of some patients, or of all, whose last event came before a time."""
    last = sa.select(*patients.c["site", "system", "value"]).join_from(adt_events, patients)
    last = last.where(adt_events.c.site == site, one_of(adt_events.c.patient_id, ids))
    last = last.group_by(patients.c.id)
    if before:
        last = last.having(sa.func.max(adt_events.c.received_at) < before)
    return [patient_store.from_row(row) for row in db.execute(last)]


def delete_displaced_stays(db: sa.Connection, site: str) -> None:
    """Delete the stays with no end in whose bed another has begun since."""
    later = _OTHER.c.facility == stays.c.facility, _OTHER.c.began_at > stays.c.began_at
    unended = stays.delete().where(stays.c.site == site, stays.c.ended_at.is_(None))
    db.execute(unended.where(sa.exists().where(*_IN_SAME_BED, *later)))


def delete_history(db: sa.Connection, identities: Collection[Patient]) -> None:
    replace_stays(db, identities, [])
    ids = [identity.id for identity in identities]
    db.execute(adt_events.delete().where(adt_events.c.patient_id.in_(ids)))


def _stay(row: sa.Row[*tuple[Any, ...]]) -> Stay:
    location = Location(row.unit, row.bed, row.facility)
    return Stay(patient_store.from_row(row), location, row.began_at, row.received_at, row.ended_at)
