"""Keeps what a unit's report and its sample for review are made from."""

from collections.abc import Iterable, Sequence
from datetime import date, datetime

import sqlalchemy as sa

from cds_service.domain.assessments import AlarmAssessment
from cds_service.domain.ecgs import START_PHASES
from cds_service.domain.patients import Patient
from cds_service.settings import Settings
from cds_service.store import unit_alarms
from cds_service.store.database import Database
from cds_service.store.monitors import Bed
from cds_service.store.unit_alarms import IssuedVerdict
from cds_service.usecases import suppression
from inference.alarms.alarm import Verdict

_DRAW_DIGITS = 12


def index_verdict(
    db: sa.Connection, assessment: AlarmAssessment, patient: Patient, issued_at: datetime
) -> None:
    """Index a verdict in the transaction that stores it."""
    triage, was_allowed = assessment.triage, assessment.suppress_until is not None
    issued = IssuedVerdict(
        assessment.analysis.ecg,
        assessment.id,
        patient.site,
        patient.id,
        triage.verdict.value,
        was_allowed,
        issued_at,
    )
    _index(db, issued, triage.noisy_leads)


def index_earlier_verdicts(database: Database) -> None:
    """Index the verdicts that were stored before the index existed. They name no noisy leads."""
    with database.reading() as db:  # Nearly always there are none, which needs no write lock.
        any_left = unit_alarms.any_unindexed(db)
    while any_left:
        with database.writing() as db:
            batch = unit_alarms.take_unindexed(db)
            for issued in batch:
                _index(db, issued)
        any_left = bool(batch)


def _index(db: sa.Connection, issued: IssuedVerdict, noisy_leads: Sequence[str] = ()) -> None:
    ecg, alarm, verdict = issued.ecg, issued.ecg.alarm, Verdict(issued.verdict)
    assert alarm
    if not alarm.unit:
        return
    origin = alarm.origin or None
    is_follow_up = origin is not None and origin.phase not in START_PHASES
    objection = suppression.objection_to(ecg, verdict, issued.judged_at)
    entry = unit_alarms.Entry(
        ecg.id,
        issued.assessment_id,
        issued.site,
        alarm.unit,
        bed=(origin and origin.bed) or None,
        patient_id=issued.patient_id,
        alarm=alarm.name,
        alarm_id=origin.alarm_id if origin else None,
        is_follow_up=is_follow_up,
        sounded_at=ecg.taken_at,
        verdict=issued.verdict,
        objection=objection.value if objection and not issued.was_allowed else None,
        was_allowed=issued.was_allowed,
        noisy_leads=noisy_leads,
        draw=draw_of(ecg.id) if verdict is Verdict.FALSE and not is_follow_up else None,
    )
    unit_alarms.add(db, entry)


def draw_of(ecg_id: str) -> float:
    """Return an alarm's random number, from 0 up to 1.

    Its id begins with a SHA-256 hash, which is uniform and says nothing about the alarm. So the
    draw never changes, and an auditor can check it.
    """
    return int(ecg_id.replace("-", "")[:_DRAW_DIGITS], 16) / (1 << 4 * _DRAW_DIGITS)


class BedDays:
    """Records the days on which a site's beds send waveforms, with one write for each."""

    def __init__(self, database: Database, settings: Settings, site: str) -> None:
        self._database, self._site, self._zone = database, site, settings.time_zone_of(site)
        self._recorded: set[tuple[str, date, str]] = set()

    def record(self, heard: Iterable[Bed]) -> None:
        new = {
            (bed.unit, bed.heard_at.astimezone(self._zone).date(), bed.name)
            for bed in heard
            if bed.unit and bed.channels and bed.heard_at
        } - self._recorded
        if not new:
            return
        with self._database.writing() as db:
            for unit, day, bed in sorted(new):
                unit_alarms.add_bed_day(db, self._site, unit, day, bed)
        today = max(day for _, day, _ in new)
        self._recorded = {each for each in self._recorded | new if each[1] == today}
