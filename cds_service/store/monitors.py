"""Bedside monitors: each unit's alarm settings, the connected beds, and the alarms received."""

from collections.abc import Sequence
from dataclasses import dataclass
from datetime import datetime, timedelta
from typing import Any

import msgspec
import sqlalchemy as sa

from cds_service.domain import now
from cds_service.domain.ecgs import Alarm
from cds_service.domain.names import PersonName
from cds_service.domain.patients import Patient
from cds_service.store import patients as patient_store
from cds_service.store.database import insert_new
from cds_service.store.tables import analyses, beds, ecgs, listeners, patients, unit_settings
from cds_service.store.tables import monitor_alarms as alarms
from inference.alarms.alarm import Limits, Verdict

_UNIT_SETTINGS = sa.select(
    *unit_settings.c["site", "unit", "alarm", "limits", "suppress", "deadline_s"]
)
_CURRENT_SETTING = (
    _UNIT_SETTINGS.filter_by(**{name: sa.bindparam(name) for name in ("site", "unit", "alarm")})
    .order_by(unit_settings.c.number.desc())
    .limit(1)
)

BEDS_KEPT_FOR = timedelta(days=1)
_ALARMS = sa.select(
    *alarms.c["id", "alarm", "effective", "received_at", "due_at", "ecg_id"],
    *patients.c["site", "system", "value"],
).join_from(alarms, patients)
_WAITING = alarms.c.ecg_id.is_(None)
_THE_ALARM = alarms.c.id == sa.bindparam("alarm_id")
_LOCK_IF_WAITING = sa.select(alarms.c.id).where(_THE_ALARM, _WAITING).with_for_update()
_END_WAIT = alarms.update().where(_THE_ALARM)


@dataclass(frozen=True, slots=True)
class UnitSetting:
    """A unit's limits for one type of alarm, and whether false ones may be suppressed.

    `deadline_s` is how long an alarm from a monitor may wait for its waveforms and verdict.
    """

    site: str
    unit: str
    alarm: str
    limits: Limits
    suppress: bool
    deadline_s: float | None = None


def add_unit_setting(db: sa.Connection, setting: UnitSetting) -> None:
    db.execute(unit_settings.insert(), msgspec.to_builtins(setting) | {"created_at": now()})


def unit_setting(db: sa.Connection, site: str, unit: str | None, alarm: str) -> UnitSetting | None:
    row = (
        unit and db.execute(_CURRENT_SETTING, {"site": site, "unit": unit, "alarm": alarm}).first()
    )
    return _setting(row) if row else None


def list_unit_settings(db: sa.Connection) -> list[UnitSetting]:
    """Return the settings in force."""
    rows = db.execute(_UNIT_SETTINGS.order_by(unit_settings.c.number))
    latest = {(row.site, row.unit, row.alarm): row for row in rows}
    return [_setting(latest[key]) for key in sorted(latest)]


def _setting(row: sa.Row[*tuple[Any, ...]]) -> UnitSetting:
    limits = msgspec.convert(row.limits, Limits)
    return UnitSetting(row.site, row.unit, row.alarm, limits, row.suppress, row.deadline_s)


@dataclass(frozen=True, slots=True)
class Bed:
    """A bed on the live board. Beds are a cache for the console, and are not audited.

    Only those whose monitor is connected are stored. `usecases.adt` adds others, which have no
    `heard_at`, and sets `adt_patient` where the ADT feed has someone else than the monitor names.
    `occupied_since` is when the feed's patient entered the bed.
    """

    name: str
    unit: str | None
    patient: Patient | None
    heard_at: datetime | None
    channels: tuple[str, ...]
    patient_name: PersonName | None = None
    adt_patient: Patient | None = None
    occupied_since: datetime | None = None


def put_beds(db: sa.Connection, site: str, heard: Sequence[Bed]) -> None:
    """Replace what is known of these beds, and drop those that have been silent for a day."""
    is_silent = beds.c.heard_at < now() - BEDS_KEPT_FOR
    outdated = beds.c.name.in_([bed.name for bed in heard]) | is_silent
    db.execute(beds.delete().where(beds.c.site == site, outdated))
    names = [column.name for column in beds.c if column is not beds.c.site]
    rows = [{"site": site} | {name: getattr(bed, name) for name in names} for bed in heard]
    db.execute(beds.insert(), rows)


def list_beds(db: sa.Connection, site: str) -> list[Bed]:
    rows = db.execute(beds.select().filter_by(site=site).order_by(beds.c.name))
    return [msgspec.convert(row._mapping, Bed) for row in rows]


def forget_names_in_beds(db: sa.Connection, site: str) -> None:
    """Drop the names from the cache of beds. A monitor that is still sending restores its own."""
    db.execute(beds.update().filter_by(site=site).values(patient_name=None))


def note_listener(db: sa.Connection, site: str) -> None:
    """Record that the site's listener is running now."""
    if not db.execute(listeners.update().filter_by(site=site).values(heard_at=now())).rowcount:
        insert_new(db, listeners, site=site, heard_at=now())


def listener_heard_at(db: sa.Connection, site: str) -> datetime | None:
    """Return when a listener last ran at the site, if one ever has."""
    heard_at: datetime | None = db.scalar(sa.select(listeners.c.heard_at).filter_by(site=site))
    return heard_at


@dataclass(frozen=True, slots=True)
class MonitorAlarm:
    """An alarm from a bedside monitor, which is stored before its waveforms have all arrived.

    `ecg_id` is that of its Observation, or None while it waits for them.
    """

    id: str
    patient: Patient
    alarm: Alarm
    effective: str
    received_at: datetime
    due_at: datetime
    ecg_id: str | None = None


def add_alarm(db: sa.Connection, received: MonitorAlarm) -> bool:
    """Store an alarm, and say whether it is new."""
    return insert_new(
        db,
        alarms,
        id=received.id,
        site=received.patient.site,
        patient_id=received.patient.id,
        alarm=received.alarm,
        effective=received.effective,
        received_at=received.received_at,
        due_at=received.due_at,
        bed=received.alarm.origin.bed if received.alarm.origin else None,
    )


def lock_if_waiting(db: sa.Connection, alarm_id: str) -> bool:
    """Say whether an alarm still waits for its waveforms, and if so lock it."""
    return db.scalar(_LOCK_IF_WAITING, {"alarm_id": alarm_id}) is not None


def end_wait(db: sa.Connection, alarm_id: str, ecg_id: str) -> None:
    """Link an alarm to the Observation of its waveforms."""
    db.execute(_END_WAIT, {"alarm_id": alarm_id, "ecg_id": ecg_id})


def overdue_alarms(db: sa.Connection, site: str, by: datetime) -> list[MonitorAlarm]:
    """Return some of a site's alarms that still wait for waveforms that were due before `by`."""
    late = _ALARMS.where(_WAITING, alarms.c.due_at < by, alarms.c.site == site)
    return [_monitor_alarm(row) for row in db.execute(late.limit(100))]


def _has_verdict(verdict: Verdict, *conditions: sa.ColumnElement[bool]) -> sa.Exists:
    analysed = sa.select(analyses.c.id).join_from(analyses, ecgs)
    return analysed.where(
        ecgs.c.id == alarms.c.ecg_id, analyses.c.result == verdict, *conditions
    ).exists()


_BEYOND_DOUBT = (
    ecgs.c.alarm["origin", "doubt"].as_string().is_(None),
    ecgs.c.alarm["conflict"].as_string().is_(None),
)
_SHOWN = sa.case(
    (_has_verdict(Verdict.TRUE), Verdict.TRUE.value),
    (_has_verdict(Verdict.FALSE, *_BEYOND_DOUBT), Verdict.FALSE.value),
    else_=Verdict.UNCERTAIN.value,
)
_RECENT = _ALARMS.add_columns(_SHOWN.label("shown")).where(
    alarms.c.received_at >= sa.bindparam("since")
)
_RECENT_OF_PATIENT_OR_BED = sa.union_all(
    _RECENT.where(alarms.c.patient_id.in_(sa.bindparam("ids", expanding=True))),
    _RECENT.where(
        alarms.c.site == sa.bindparam("site"),
        alarms.c.bed == sa.bindparam("bed"),
        alarms.c.patient_id.not_in(sa.bindparam("ids", expanding=True)),
    ),
)


def alarms_with_verdicts(
    db: sa.Connection, identities: Sequence[Patient], bed: str, since: datetime
) -> list[tuple[MonitorAlarm, Verdict]]:
    """Return the alarms of a person and those of a bed, each with what its waveforms showed.

    That is `uncertain` until they are analysed, and in place of a `false` that is in doubt.
    """
    ids, site = [identity.id for identity in identities], identities[0].site
    asked = {"ids": ids, "site": site, "bed": bed or None, "since": since}
    rows = db.execute(_RECENT_OF_PATIENT_OR_BED, asked)
    return [(_monitor_alarm(row), Verdict(row.shown)) for row in rows]


def recent_alarms(db: sa.Connection, site: str, limit: int) -> list[MonitorAlarm]:
    newest = _ALARMS.where(alarms.c.site == site).order_by(alarms.c.number.desc()).limit(limit)
    return [_monitor_alarm(row) for row in db.execute(newest)]


def _monitor_alarm(row: sa.Row[*tuple[Any, ...]]) -> MonitorAlarm:
    patient, alarm = patient_store.from_row(row), msgspec.convert(row.alarm, Alarm)
    return MonitorAlarm(
        row.id, patient, alarm, row.effective, row.received_at, row.due_at, row.ecg_id
    )
