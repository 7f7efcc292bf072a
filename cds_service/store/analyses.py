"""Stores the analyses of ECGs and alarms, and finds those for a patient's cards and comparisons.

The table `urgent_findings` is an index by patient and time. It lets a hook find the newest ECGs
with each finding without reading all of a patient's ECGs.
"""

from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import replace
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from cds_service.domain import now
from cds_service.domain.assessments import (
    Analysis,
    Assessment,
    Finding,
    Urgency,
    grave_disagreements,
    is_copy,
    urgency_of,
    urgent_findings_in,
)
from cds_service.domain.patients import Patient
from cds_service.store import ecgs as ecg_store
from cds_service.store.database import insert, insert_rows
from cds_service.store.ecgs import withdrawal_reason
from cds_service.store.legacy_findings import in_current_format
from cds_service.store.paging import one_of_many
from cds_service.store.tables import analyses, assessment_terms, assessments, ecgs, jobs
from cds_service.store.tables import urgent_findings as urgent
from cds_service.version import CODE_VERSION
from inference.alarms.alarm import Triage
from inference.interpretation import Interpretation, Rhythm
from knowledge.context import Evidence
from knowledge.network import AfRisk

# A card shows the latest ECG with a finding, and names up to three earlier ones.
PER_FINDING = 4

_SAME_FINDINGS_AS = sa.select(jobs.c.same_findings_as).where(jobs.c.id == analyses.c.id)
_ALL = sa.select(
    *analyses.c["id", "models", "finding", "review_number"],
    _SAME_FINDINGS_AS.scalar_subquery().label("same_findings_as"),
    *ecg_store.COLUMNS,
).join_from(analyses, ecgs)
_BY_ID = _ALL.where(analyses.c.id == sa.bindparam("id"))

_OTHER = analyses.alias("other")
_IN_SERVICE = sa.bindparam("models", type_=sa.Text)


def _precedence(analysis: sa.FromClause) -> sa.Tuple:
    """The last review outranks all else. Next is the newest analysis by the models in service.

    After a rollback of the models, that one is not the newest of all.
    """
    review = sa.func.coalesce(analysis.c.review_number, 0)
    return sa.tuple_(review, analysis.c.models == _IN_SERVICE, analysis.c.number)


_IS_CURRENT = ~sa.exists().where(
    _OTHER.c.ecg_id == ecgs.c.id, _precedence(_OTHER) > _precedence(analyses)
)
_OVER_READ = _ALL.where(
    ecgs.c.id == sa.bindparam("ecg_id"), analyses.c.review_number.is_not(None), _IS_CURRENT
)
_CURRENT = _ALL.add_columns(ecgs.c.number).where(
    ecgs.c.alarm.is_(None), withdrawal_reason(ecgs.c.id).is_(None), _IS_CURRENT
)
_LATEST = (
    _CURRENT.where(ecgs.c.patient_id == sa.bindparam("patient_id"))
    .order_by(ecgs.c.taken_at.desc(), ecgs.c.number.desc())
    .limit(1)
)
# This is a correlated subquery, because PostgreSQL would answer a join by reading every ECG.
_IF_CURRENT = _CURRENT.with_only_columns(analyses.c.id).where(analyses.c.id == urgent.c.analysis_id)
_WITH_FINDING = (
    sa.select(urgent.c.analysis_id)
    .where(urgent.c.patient_id == sa.bindparam("patient_id"))
    .where(urgent.c.finding == sa.bindparam("finding"))
    .where(_IF_CURRENT.correlate(urgent).scalar_subquery().is_not(None))
    .order_by(urgent.c.taken_at.desc(), urgent.c.analysis_id.desc())
    .limit(sa.bindparam("most", type_=sa.Integer))
)
_LATEST_WITH_FINDING = _ALL.add_columns(ecgs.c.number).where(analyses.c.id.in_(_WITH_FINDING))
_OVER_READ_WITH_FINDING = _CURRENT.where(
    analyses.c.review_number.is_not(None),
    analyses.c.id.in_(
        sa.select(urgent.c.analysis_id)
        .where(urgent.c.patient_id.in_(sa.bindparam("patient_ids", expanding=True)))
        .where(urgent.c.finding.in_(sa.bindparam("findings", expanding=True)))
    ),
)

_OVER_READ_AT = _CURRENT.where(
    analyses.c.review_number.is_not(None),
    ecgs.c.patient_id == sa.bindparam("patient_id"),
    ecgs.c.taken_at.in_(sa.bindparam("times", expanding=True)),
)

# The ECGs that can be put in order of time.
_DATED = _CURRENT.where(
    ecgs.c.patient_id == sa.bindparam("patient_id"),
    ecgs.c.effective.is_not(None),
    analyses.c.result != Rhythm.UNREADABLE.value,
)
_MOST = sa.bindparam("most", type_=sa.Integer)
_EARLIER = (
    _DATED.where(ecgs.c.taken_at < sa.bindparam("time"))
    .order_by(ecgs.c.taken_at.desc(), ecgs.c.number.desc())
    .limit(_MOST)
)
_BETWEEN = _EARLIER.where(ecgs.c.taken_at >= sa.bindparam("start"))
# No index finds twelve leads or a statement by patient, so these searches are bounded.
_SEARCHED_ECGS = 200
_ITS = ecgs.alias("its")
_SEARCHED = _EARLIER.where(
    ecgs.c.number.in_(
        sa.select(_ITS.c.number)
        .where(_ITS.c.patient_id == sa.bindparam("patient_id"), _ITS.c.alarm.is_(None))
        .where(_ITS.c.taken_at < sa.bindparam("time"))
        .order_by(_ITS.c.taken_at.desc())
        .limit(_SEARCHED_ECGS)
    )
)
_EARLIER_TWELVE_LEAD = _SEARCHED.where(
    analyses.c.finding["twelve_lead", "category"].as_string().is_not(None)
)
_EARLIER_STATING = _SEARCHED.where(
    sa.select(assessments.c.number)
    .where(
        assessments.c.analysis_id == analyses.c.id,
        assessment_terms.c.parameter == "statement",
        assessment_terms.c.code.in_(sa.bindparam("codes", expanding=True)),
        assessment_terms.c.assessment_number == assessments.c.number,
    )
    .limit(1)
    .scalar_subquery()
    .is_not(None)
)

_ADD_URGENT = urgent.insert().from_select(
    ["analysis_id", "finding", "patient_id", "taken_at"],
    sa.select(
        sa.bindparam("analysis", type_=sa.Text),
        sa.bindparam("code", type_=sa.Text),
        *ecgs.c["patient_id", "taken_at"],
    ).where(ecgs.c.id == sa.bindparam("ecg")),
)
_URGENT_OF_PATIENTS = (
    sa.select(*urgent.c["patient_id", "finding"])
    .where(urgent.c.patient_id.in_(sa.bindparam("patient_ids", expanding=True)))
    .distinct()
)


def add(db: sa.Connection, analysis: Analysis[Finding]) -> None:
    finding = analysis.finding
    row = {
        "id": analysis.id,
        "ecg_id": analysis.ecg.id,
        "models": analysis.models,
        "code_version": CODE_VERSION,
        "result": str(finding.verdict if isinstance(finding, Triage) else finding.rhythm),
        "urgency": int(Urgency.INFO if isinstance(finding, Triage) else urgency_of(finding)),
        "finding": finding,
        "created_at": now(),
        "review_number": analysis.review_number,
    }
    insert(db, analyses, **row)
    if isinstance(finding, Interpretation):
        about = {"analysis": analysis.id, "ecg": analysis.ecg.id}
        insert_rows(db, _ADD_URGENT, [about | {"code": code} for code in _index_keys(finding)])


def _index_keys(finding: Interpretation) -> set[str]:
    """Return the codes of the urgent findings, and of those that are urgent only in some patients.

    The chart may give an age and a sex later. The second kind of code has its `PatientGroup`
    appended, so that such ECGs cannot crowd out an earlier one that is urgent in any patient.
    A danger that only the recording device reports has a code too.
    """
    codes = urgent_findings_in(finding)
    codes |= {f"{each.code} device" for each in grave_disagreements(finding)}
    return codes | {
        f"{code} {group}"
        for group, statements in finding.statements_by_group.items()
        for code in urgent_findings_in(replace(finding, statements=statements)) - codes
    }


def find(db: sa.Connection, analysis_id: str, kind: type[Finding]) -> Analysis[Finding] | None:
    row = db.execute(_BY_ID, {"id": analysis_id}).first()
    return _analysis(row, kind) if row else None


def over_read_of(db: sa.Connection, ecg_id: str, models: str) -> Analysis[Interpretation] | None:
    """Return an ECG's current analysis if it is a clinician's. `models` are those in service."""
    row = db.execute(_OVER_READ, {"ecg_id": ecg_id, "models": models}).first()
    return _analysis(row, Interpretation) if row else None


def over_read_with(
    db: sa.Connection, identities: Sequence[Patient], models: str, findings: Sequence[str]
) -> list[Analysis[Interpretation]]:
    """Return a patient's reviewed ECGs that have one of some urgent findings, the newest first."""
    chosen = {"patient_ids": [each.id for each in identities], "findings": findings}
    return _newest_first(db.execute(_OVER_READ_WITH_FINDING, chosen | {"models": models}))


def without_copies(
    db: sa.Connection,
    identities: Sequence[Patient],
    models: str,
    readings: list[Analysis[Interpretation]],
) -> list[Analysis[Interpretation]]:
    """Replace each unread copy of an ECG that a clinician has read by that ECG.

    A copy is stored if an ECG comes again in another format, or under an identity not yet linked.
    """
    if not (times := [each.ecg.taken_at for each in readings if not each.review_number]):
        return readings
    reviewed = _newest_first(_of_each(db, _OVER_READ_AT, identities, models=models, times=times))
    chosen = (next((r for r in reviewed if is_copy(each, r)), each) for each in readings)
    return list({each.id: each for each in chosen}.values())


def card_candidates(
    db: sa.Connection, identities: Sequence[Patient], models: str, *, misread: int = 0
) -> list[Analysis[Interpretation]]:
    """Return a patient's latest ECG and the latest few with each urgent finding, the newest first.

    Earlier ECGs are included because a normal strip does not erase what an earlier one showed.
    One more with each finding is returned for each ECG that a clinician has called `misread`.
    """
    rows = {row.id: row for row in _of_each(db, _LATEST, identities, models=models)}
    patient_ids = [identity.id for identity in identities]
    for patient_id, finding in db.execute(_URGENT_OF_PATIENTS, {"patient_ids": patient_ids}).all():
        chosen = {"patient_id": patient_id, "finding": finding, "models": models}
        found = db.execute(_LATEST_WITH_FINDING, {**chosen, "most": PER_FINDING + misread})
        rows |= {row.id: row for row in found}
    return without_copies(db, identities, models, _newest_first(rows.values()))


def earlier(
    db: sa.Connection,
    identities: Sequence[Patient],
    models: str,
    time: datetime,
    most: int,
    *,
    twelve_lead: bool = False,
    stating: Collection[str] = (),
) -> list[Analysis[Interpretation]]:
    """Return a patient's last dated and readable ECGs before a time, the newest first.

    They can be limited to those with twelve leads, or to those `stating` any of some codes. Only
    the last `_SEARCHED_ECGS` are then searched.
    """
    query = _EARLIER_STATING if stating else _EARLIER_TWELVE_LEAD if twelve_lead else _EARLIER
    rows = _of_each(db, query, identities, models=models, time=time, most=most, codes=[*stating])
    found = _newest_first(rows)[:most]
    kept = without_copies(db, identities, models, found)
    if stating:  # The reader may have refuted what the copy states.
        return [each for each in kept if any(s.code in stating for s in each.finding.statements)]
    return kept


def between(
    db: sa.Connection,
    identities: Sequence[Patient],
    models: str,
    start: datetime,
    end: datetime,
    most: int,
) -> list[Analysis[Interpretation]]:
    """Return what `earlier` does for the time `end`, but nothing from before `start`."""
    rows = _of_each(db, _BETWEEN, identities, models=models, start=start, time=end, most=most)
    return without_copies(db, identities, models, _newest_first(rows)[:most])


def latest(
    db: sa.Connection, identities: Sequence[Patient], models: str
) -> Analysis[Interpretation] | None:
    """Return a patient's latest ECG that is not withdrawn."""
    return next(iter(_newest_first(_of_each(db, _LATEST, identities, models=models))), None)


def load_assessments(db: sa.Connection, assessment_ids: Collection[str]) -> dict[str, Assessment]:
    """Load these assessments with their analyses, by id. Those of alarms are left out."""
    rows = (
        _ALL.add_columns(assessments.c.id.label("assessment"), *assessments.c["evidence", "risk"])
        .join(assessments, assessments.c.analysis_id == analyses.c.id)
        .where(one_of_many(db, assessments.c.id, assessment_ids), ecgs.c.alarm.is_(None))
    )
    return {
        row.assessment: Assessment(
            row.assessment,
            _analysis(row, Interpretation),
            msgspec.convert(row.evidence, Evidence),
            msgspec.convert(row.risk, AfRisk | None),
        )
        for row in db.execute(rows)
    }


def _of_each(
    db: sa.Connection, query: sa.Executable, identities: Sequence[Patient], **chosen: object
) -> Iterator[sa.Row[*tuple[Any, ...]]]:
    """Run a query for each patient id. One query for all ids would sort all their ECGs."""
    for identity in identities:
        yield from db.execute(query, {"patient_id": identity.id, **chosen})


def _newest_first(rows: Iterable[sa.Row[*tuple[Any, ...]]]) -> list[Analysis[Interpretation]]:
    ordered = sorted(rows, key=lambda row: (row.taken_at, row.number), reverse=True)
    return [_analysis(row, Interpretation) for row in ordered]


def _analysis(row: sa.Row[*tuple[Any, ...]], kind: type[Finding]) -> Analysis[Finding]:
    finding = msgspec.convert(in_current_format(row.finding), kind)
    ecg = ecg_store.from_row(row)
    return Analysis(row.id, ecg, row.models, finding, row.same_findings_as, row.review_number)
