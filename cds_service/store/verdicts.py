"""What follows a verdict: the end of its alarm, and a receiver's confirmation of a suppression.

A confirmation is an event in the audit trail and nothing else, so the trail's seals cover it.
"""

from datetime import datetime, timedelta
from typing import NamedTuple

import msgspec
import sqlalchemy as sa

from cds_service.domain import derive_id, now
from cds_service.domain.ecgs import Alarm, AlarmEnd
from cds_service.domain.patients import Patient
from cds_service.store import audit
from cds_service.store.assessments import StoredAssessment
from cds_service.store.database import insert_new
from cds_service.store.tables import alarm_ends, analyses, assessments, audit_events
from cds_service.store.tables import monitor_alarms as alarms
from inference.alarms.alarm import Verdict

_ENDS_KEPT_FOR = timedelta(hours=1)  # well past the time for which a verdict is retried
_ENTITY = "RiskAssessment/"
_CONFIRMATIONS = sa.select(sa.func.substr(audit_events.c.entity, len(_ENTITY) + 1)).filter_by(
    action=audit.Action.SUPPRESS.value
)

_JUDGED = alarms.alias("judged")
_ALARM_ID, _BED = ("origin", "alarm_id"), ("origin", "bed")
# The indication that was judged, and those of the same alarm that came after it.
_INDICATIONS_SINCE = (
    sa.select(*alarms.c["alarm", "effective", "received_at"])
    .join_from(_JUDGED, alarms, alarms.c.number >= _JUDGED.c.number)
    .where(
        _JUDGED.c.ecg_id == sa.bindparam("ecg_id"),
        alarms.c.site == _JUDGED.c.site,
        *(
            alarms.c.alarm[path].as_string() == _JUDGED.c.alarm[path].as_string()
            for path in (_BED, _ALARM_ID)
        ),
        # Alarms without an id are told apart by their type.
        (alarms.c.alarm[_ALARM_ID].as_string() != "")
        | (alarms.c.alarm["name"].as_string() == _JUDGED.c.alarm["name"].as_string()),
    )
)
_LATEST_INDICATION = _INDICATIONS_SINCE.order_by(alarms.c.number.desc()).limit(1)
_KEPT_SINCE = (
    _INDICATIONS_SINCE.join_from(alarms, analyses, analyses.c.ecg_id == alarms.c.ecg_id)
    .join_from(analyses, assessments)
    .where(assessments.c.finding != Verdict.FALSE.value)
    .limit(1)
)
_LATEST_END = (
    sa.select(alarm_ends.c.state)
    .where(alarm_ends.c.id == sa.bindparam("id"), alarm_ends.c.received_at > sa.bindparam("since"))
    .order_by(alarm_ends.c.received_at.desc())
    .limit(1)
)


def add_end(db: sa.Connection, site: str, end: AlarmEnd, received_at: datetime) -> None:
    """Note that an alarm is over, and forget the ends that no verdict can follow any more."""
    db.execute(alarm_ends.delete().where(alarm_ends.c.received_at < now() - _ENDS_KEPT_FOR))
    key = derive_id(site, end.name, end.bed, end.alarm_id)
    insert_new(db, alarm_ends, id=key, received_at=received_at, state=end.state)


class LastReport(NamedTuple):
    """An alarm's latest indication, with its time. `ended` is its state if it has ended since."""

    alarm: Alarm
    time: datetime
    ended: str | None


def last_reported(db: sa.Connection, site: str, ecg_id: str) -> LastReport:
    """Return what the monitor last reported of a stored alarm.

    A gateway may reuse an alarm's id, so an end counts only until the next indication.
    """
    row = db.execute(_LATEST_INDICATION, {"ecg_id": ecg_id}).one()
    alarm = msgspec.convert(row.alarm, Alarm)
    assert alarm.origin
    key = derive_id(site, alarm.name, alarm.origin.bed, alarm.origin.alarm_id)
    ended = db.scalar(_LATEST_END, {"id": key, "since": row.received_at})
    return LastReport(alarm, datetime.fromisoformat(row.effective), ended)


def is_kept_since(db: sa.Connection, ecg_id: str) -> bool:
    """Say whether this or any later indication of an alarm has a verdict other than `false`."""
    return db.execute(_KEPT_SINCE, {"ecg_id": ecg_id}).first() is not None


def latest_assessment_id(db: sa.Connection, patient: Patient) -> str | None:
    """Return the id of the newest verdict on a monitor's alarm for this patient."""
    judged = (
        sa.select(assessments.c.id)
        .join_from(alarms, analyses, analyses.c.ecg_id == alarms.c.ecg_id)
        .join_from(analyses, assessments)
        .where(alarms.c.patient_id == patient.id)
    )
    return db.scalars(judged.order_by(assessments.c.number.desc()).limit(1)).first()


def add_confirmation(db: sa.Connection, agent: str, assessment: StoredAssessment) -> None:
    audit.record(db, agent, audit.Action.SUPPRESS, assessment.patient, _ENTITY + assessment.id)


def is_confirmed(db: sa.Connection, assessment: StoredAssessment) -> bool:
    events = _CONFIRMATIONS.where(
        audit_events.c.patient_id == assessment.patient.id,
        audit_events.c.entity == _ENTITY + assessment.id,
    )
    return db.scalar(events.limit(1)) is not None


def confirmed_ids(site: str, since: datetime | None = None) -> sa.Select[str]:
    """Select the ids of the assessments on which a receiver has held an alarm back."""
    at_site = _CONFIRMATIONS.where(audit_events.c.site == site)
    return at_site.where(audit_events.c.recorded_at >= since) if since else at_site
