"""The counts that a report is made from."""

from dataclasses import dataclass
from datetime import date, datetime
from typing import Any

import sqlalchemy as sa

from cds_service.domain.jobs import JobState
from cds_service.store import assessment_search, verdicts
from cds_service.store import assessments as assessment_store
from cds_service.store import cards as card_store
from cds_service.store.ecgs import withdrawal_reason
from cds_service.store.paging import Condition, Interval, conditions, one_of_many, within
from cds_service.store.tables import (
    analyses,
    assessments,
    cards,
    ecgs,
    feedback,
    jobs,
    patients,
    withdrawals,
)


@dataclass(frozen=True, slots=True)
class ResultCount:
    day: date
    alarm: str | None
    finding: str
    could_be_suppressed: bool
    is_confirmed: bool
    withdrawn: bool
    count: int


@dataclass(frozen=True, slots=True)
class OutcomeCount:
    day: date
    topic: str
    outcome: str
    reason: str | None
    count: int


def counted(
    db: sa.Connection,
    site: str,
    criteria: assessment_search.AssessmentCriteria,
    *more: Condition,
) -> sa.Select[*tuple[Any, ...]]:
    """Select the number of the one assessment that counts for each ECG: the last that matches.

    It is always the models' own, since a report measures them against the readers.

    An assessment for another identity of the patient is considered only if it changes the result,
    since it takes further queries to learn whether the two identities are still linked.
    """
    matches = [*conditions(assessment_search.listing(db, site, criteria)), *more]
    is_own = ecgs.c.patient_id == assessments.c.patient_id
    other, its_analysis = assessments.alias("other"), analyses.alias("its_analysis")
    differs = sa.exists().where(
        its_analysis.c.ecg_id == ecgs.c.id,
        other.c.analysis_id == its_analysis.c.id,
        (other.c.finding != assessments.c.finding)
        | (other.c.suppressed != assessments.c.suppressed),
    )
    differing = sa.select(*assessments.c["number", "patient_id"], ecgs.c.patient_id).select_from(
        assessments.join(analyses).join(ecgs)
    )
    are_linked = assessment_store.same_person_test(db)
    rows = db.execute(differing.where(*matches, ~is_own, differs)).all()
    linked = [number for number, *patient_ids in rows if are_linked(*patient_ids)]
    place = sa.func.row_number().over(
        partition_by=ecgs.c.number, order_by=assessment_store.LAST_ISSUED_FIRST
    )
    ranked = (
        sa.select(assessments.c.number, place.label("place"))
        .select_from(assessment_store.ISSUES)
        .where(*matches, is_own | one_of_many(db, assessments.c.number, linked))
        .where(analyses.c.review_number.is_(None))
        .correlate(None)
        .subquery()
    )
    return sa.select(ranked.c.number).where(ranked.c.place == 1)


def results(
    db: sa.Connection, site: str, criteria: assessment_search.AssessmentCriteria
) -> list[ResultCount]:
    """Count the ECGs and alarms by day and result, each ECG once."""
    last = counted(db, site, criteria)
    ever = sa.select(withdrawals.c.ecg_id).subquery()
    withdrawn = sa.select(analyses.c.id).join_from(ever, analyses, analyses.c.ecg_id == ever.c[0])
    rows = sa.select(
        _day(db, assessments.c.occurred_at),
        *assessments.c["alarm", "finding", "suppressed"],
        assessments.c.id.in_(verdicts.confirmed_ids(site)),
        assessments.c.analysis_id.in_(withdrawn.where(withdrawal_reason(ever.c[0]).is_not(None))),
    )
    return [ResultCount(*row) for row in _tally(db, rows.where(assessments.c.number.in_(last)))]


def outcomes(db: sa.Connection, site: str, period: Interval[datetime]) -> list[OutcomeCount]:
    """Count the cards by day, topic and last feedback."""
    rows = sa.select(
        _day(db, cards.c.created_at),
        cards.c.topic,
        card_store.OUTCOME,
        card_store.last_feedback(feedback.c.reason),
    )
    sent = conditions(card_store.listing(db, site, card_store.CardCriteria(dates=[period])))
    return [OutcomeCount(*row) for row in _tally(db, rows.where(*sent))]


def unfinished(db: sa.Connection, site: str, period: Interval[datetime]) -> int:
    """Count the ECGs of a period that have no analysis yet."""
    waiting = (
        sa.select(sa.func.count(ecgs.c.id.distinct()))
        .select_from(jobs.join(ecgs).join(patients))
        .where(jobs.c.state.in_([JobState.PENDING.value, JobState.FAILED.value]))
        .where(patients.c.site == site, within(ecgs.c.taken_at, [period]))
        .where(~sa.exists().where(analyses.c.ecg_id == ecgs.c.id))
        .where(withdrawal_reason(ecgs.c.id).is_(None))
    )
    return db.execute(waiting).scalar_one()


def _day(db: sa.Connection, instant: sa.Column[datetime]) -> sa.ColumnElement[date]:
    in_utc = instant if db.dialect.name == "sqlite" else sa.func.timezone("UTC", instant)
    return sa.func.date(in_utc, type_=sa.Date)


def _tally(db: sa.Connection, rows: sa.Select[*tuple[Any, ...]]) -> sa.Result[*tuple[Any, ...]]:
    columns = rows.subquery().c
    return db.execute(sa.select(*columns, sa.func.count()).group_by(*columns))
