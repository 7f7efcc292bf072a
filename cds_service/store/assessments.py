"""Assessments: the RiskAssessment issued for each, what it was made from, and which is current.

An ECG's current assessment is the one that was issued last, among those of its last over-read if it
has one. An assessment's id is a hash of its inputs, so when a chart or a model changes back, the
resulting assessment is already stored. A reissue then records that it is current again.
"""

from collections import defaultdict
from collections.abc import Callable, Collection, Sequence
from dataclasses import dataclass
from datetime import datetime
from functools import cache
from typing import Any

import msgspec
import sqlalchemy as sa

from cds_service.domain import now
from cds_service.domain.assessments import Analysis, Assessment
from cds_service.domain.ecgs import Withdrawal
from cds_service.domain.patients import Patient
from cds_service.store import audit, facets, prepared
from cds_service.store import patients as patient_store
from cds_service.store.audit import Action
from cds_service.store.database import insert, insert_new, insert_rows
from cds_service.store.ecgs import withdrawal_reason
from cds_service.store.facets import Facets
from cds_service.store.legacy_findings import in_current_format
from cds_service.store.paging import one_of_many
from cds_service.store.tables import (
    analyses,
    assessment_terms,
    assessments,
    audit_events,
    ecgs,
    patients,
    reissues,
)
from cds_service.version import CODE_VERSION
from inference.interpretation import Interpretation
from inference.statements import Statement
from knowledge.context import Evidence
from knowledge.network import AfRisk

_OTHER, _ITS_ANALYSIS = assessments.alias("other"), analyses.alias("its_analysis")
# Whether the ECG has other assessments. If it has none, this one is current with no further query.
HAS_OTHERS = sa.exists().where(
    _ITS_ANALYSIS.c.ecg_id == analyses.c.ecg_id,
    _OTHER.c.analysis_id == _ITS_ANALYSIS.c.id,
    _OTHER.c.number != assessments.c.number,
)
ISSUED = (
    sa.select(
        *assessments.c["number", "id", "resource"],
        *patients.c["site", "system", "value"],
        *facets.COLUMNS,
        HAS_OTHERS.label("has_others"),
        withdrawal_reason(ecgs.c.id).label("withdrawn"),
    )
    .join_from(assessments, patients)
    .join_from(assessments, analyses)
    .join_from(analyses, ecgs)
)
_THE_ASSESSMENT = assessments.c.id == sa.bindparam("id")
_ISSUED_BY_ID = ISSUED.where(_THE_ASSESSMENT)
_REPEATED = assessments.c["number", "site", "kind", "occurred_at", "probability"]
_ADD_TERM = assessment_terms.insert().from_select(
    list(assessment_terms.c),
    sa.select(
        sa.bindparam("parameter", type_=sa.Text), sa.bindparam("code", type_=sa.Text), *_REPEATED
    ).where(_THE_ASSESSMENT),
)
assessment_terms.add_is_dependent_on(assessments)
_OF_THE_SAME_ECG = (
    sa.select(assessments.c.patient_id != ecgs.c.patient_id, *_REPEATED)
    .select_from(assessments.join(analyses).join(ecgs))
    .join(_ITS_ANALYSIS, _ITS_ANALYSIS.c.ecg_id == ecgs.c.id)
    .where(_ITS_ANALYSIS.c.id == sa.bindparam("analysis_id"))
    .where(~facets.terms_of(facets.HISTORY, [facets.REASSESSED]).exists())
    .order_by(assessments.c.number)
)
_REASONING_BY_ID = sa.select(*assessments.c["evidence", "risk"]).where(_THE_ASSESSMENT)


@dataclass(frozen=True, slots=True)
class StoredAssessment:
    """`resource` is the RiskAssessment as it was issued.

    `superseded_by` is the id of the current assessment of the same ECG, if that is another one.
    """

    id: str
    patient: Patient
    resource: bytes
    facets: Facets
    withdrawn: Withdrawal | None = None
    superseded_by: str | None = None


def add(
    db: sa.Connection,
    agent: str,
    assessment: StoredAssessment,
    analysis_id: str,
    evidence: Evidence,
    issued_at: datetime,
    network: str | None = None,
    risk: AfRisk | None = None,
    statements: Sequence[Statement] = (),
    *,
    is_first: bool = False,
) -> bool:
    """Store an assessment with its audit event. Return False if a concurrent request was first.

    `is_first` says that this transaction added the ECG's first analysis, so it has no assessment.
    """
    row = {
        "id": assessment.id,
        "patient_id": assessment.patient.id,
        "analysis_id": analysis_id,
        "network": network,
        "code_version": CODE_VERSION,
        "evidence": evidence,
        "risk": risk,
        "resource": assessment.resource,
        "created_at": issued_at,
        "site": assessment.patient.site,
        **assessment.facets.columns(),
    }
    if is_first:
        insert(db, assessments, **row)
    elif insert_new(db, assessments, **row):
        _mark_as_reassessed(db, analysis_id)
    else:
        return False
    terms = facets.search_terms(statements)
    insert_rows(db, _ADD_TERM, [term | {"id": assessment.id} for term in terms])
    entity = f"RiskAssessment/{assessment.id}"
    audit.record(db, agent, audit.Action.ASSESS, assessment.patient, entity, assessment.resource)
    return True


def _mark_as_reassessed(db: sa.Connection, analysis_id: str) -> None:
    """Index each assessment of an ECG that now has several, for the search by status."""
    for is_for_other, *repeated in db.execute(_OF_THE_SAME_ECG, {"analysis_id": analysis_id}).all():
        codes = [facets.REASSESSED]
        if is_for_other:
            codes.append(facets.FOR_OTHER_PATIENT)
        for code in codes:
            values = zip(assessment_terms.c.keys(), (facets.HISTORY, code, *repeated), strict=True)
            insert_new(db, assessment_terms, **dict(values))


def find(
    db: sa.Connection, assessment_id: str, analysis: Analysis[Interpretation]
) -> Assessment | None:
    row = db.execute(_REASONING_BY_ID, {"id": assessment_id}).first()
    if row is None:
        return None
    evidence = msgspec.convert(row.evidence, Evidence)
    return Assessment(assessment_id, analysis, evidence, msgspec.convert(row.risk, AfRisk | None))


def find_stored(db: sa.Connection, assessment_id: str) -> StoredAssessment | None:
    row = prepared.first(db, _ISSUED_BY_ID, {"id": assessment_id})
    return from_rows(db, [row])[0] if row else None


def from_rows(
    db: sa.Connection, rows: Sequence[sa.Row[*tuple[Any, ...]]]
) -> list[StoredAssessment]:
    """Return the assessments in some rows of `ISSUED`.

    An assessment that was made for another patient id than its ECG's is valid only while the two
    ids are linked. Otherwise it counts as withdrawn.
    """
    with_others = {row.ecg_id for row in rows if row.has_others}
    versions = versions_of(db, with_others) if with_others else {}
    found = []
    for row in rows:
        withdrawn, successor_id = row.withdrawn and Withdrawal(row.withdrawn), None
        if of_ecg := versions.get(row.ecg_id):
            successor_id = successor(of_ecg, row.id)
            if of_ecg[row.id].is_unlinked:
                withdrawn = withdrawn or Withdrawal.WRONG_PATIENT
        patient = patient_store.from_row(row)
        found.append(
            StoredAssessment(
                row.id, patient, row.resource, Facets.from_row(row), withdrawn, successor_id
            )
        )
    return found


# Which of an ECG's assessments is current


# This join has a row for each reissue of an assessment, or one row if it has none.
ISSUES = assessments.join(analyses).join(ecgs).outerjoin(reissues)
LAST_ISSUED_FIRST = (
    sa.func.coalesce(analyses.c.review_number, 0).desc(),
    sa.func.coalesce(reissues.c.follows, assessments.c.number).desc(),
    sa.func.coalesce(reissues.c.number, 0).desc(),
)
_VERSIONS = (
    sa.select(
        *assessments.c["id", "number", "finding", "patient_id"],
        analyses.c.ecg_id,
        ecgs.c.patient_id.label("filed_under"),
        withdrawal_reason(ecgs.c.id).is_not(None).label("is_withdrawn"),
    )
    .select_from(ISSUES)
    .order_by(*LAST_ISSUED_FIRST)
)
_OF_ONE_ECG = _VERSIONS.where(analyses.c.ecg_id == sa.bindparam("ecg_id"))


@dataclass(frozen=True, slots=True)
class AssessmentVersion:
    """One assessment of an ECG.

    `is_unlinked` is true if it was made for another patient than the ECG's own, and the two are no
    longer merged or known by a common identifier.
    """

    id: str
    finding: str
    patient_id: str
    is_withdrawn: bool
    is_unlinked: bool


def make_current(
    db: sa.Connection, agent: str, patient: Patient, ecg_id: str, assessment_id: str
) -> bool:
    """Reissue a stored assessment, unless it is its ECG's current one. Say whether it was."""
    issued = db.execute(_OF_ONE_ECG, {"ecg_id": ecg_id}).all()
    if issued[0].id == assessment_id:
        return False
    moment = now()
    reissue_id = f"{assessment_id} {moment.isoformat()}"
    if insert_new(
        db,
        reissues,
        id=reissue_id,
        assessment_id=assessment_id,
        follows=max(row.number for row in issued),
        created_at=moment,
    ):
        audit.record(db, agent, audit.Action.REISSUE, patient, f"RiskAssessment/{reissue_id}")
    return True


def versions_of(
    db: sa.Connection, ecg_ids: Collection[str]
) -> dict[str, dict[str, AssessmentVersion]]:
    """Return the assessments of each of some ECGs by id, the last issued first."""
    are_linked = same_person_test(db)
    found: dict[str, dict[str, AssessmentVersion]] = defaultdict(dict)
    for row in db.execute(_VERSIONS.where(one_of_many(db, analyses.c.ecg_id, ecg_ids))).all():
        is_unlinked = not are_linked(row.patient_id, row.filed_under)
        version = AssessmentVersion(
            row.id, row.finding, row.patient_id, row.is_withdrawn, is_unlinked
        )
        found[row.ecg_id].setdefault(row.id, version)
    return found


def current_version(of_ecg: dict[str, AssessmentVersion]) -> AssessmentVersion:
    """Return the current one of an ECG's assessments."""
    return next(version for version in of_ecg.values() if not version.is_unlinked)


def successor(of_ecg: dict[str, AssessmentVersion], assessment_id: str) -> str | None:
    """Return the id of the assessment that supersedes this one, if any does.

    An unlinked assessment is superseded only by one of its own patient, so that it never refers a
    reader to the other patient's records.
    """
    own = of_ecg[assessment_id]
    same_patient = (each for each in of_ecg.values() if each.patient_id == own.patient_id)
    last = next(same_patient) if own.is_unlinked else current_version(of_ecg)
    return None if last is own else last.id


def same_person_test(db: sa.Connection) -> Callable[[str, str], bool]:
    """Return a cached test of whether two patient ids belong to one person."""

    @cache
    def identities_of(patient_id: str) -> set[str]:
        patient = patient_store.with_id(db, patient_id)
        return {identity.id for identity in patient_store.identities_of(db, patient)}

    return lambda own, other: own == other or other in identities_of(own)


# What an assessment was made from. Its FHIR Provenance is derived from this when asked for.


_SENDER = (
    sa.select(audit_events.c.agent)
    .where(audit_events.c.patient_id == ecgs.c.patient_id)
    .where(audit_events.c.recorded_at >= ecgs.c.created_at)
    .where(audit_events.c.action == Action.RECEIVE.value)
    .where(audit_events.c.entity == "Observation/" + ecgs.c.id)
    .order_by(audit_events.c.recorded_at)
    .limit(1)
)
_PROVENANCES: sa.Select[*tuple[Any, ...]] = sa.select(
    *assessments.c["id", "resource", "code_version", "network"],
    *analyses.c["ecg_id", "models", "code_version"],
    _SENDER.scalar_subquery(),
).select_from(assessments.join(analyses).join(ecgs))


@dataclass(frozen=True, slots=True)
class Provenance:
    """`assessed_by` and `analysed_by` are versions of the code, which may differ."""

    assessment_id: str
    resource: bytes
    assessed_by: str
    network: str | None
    ecg_id: str
    models: str
    analysed_by: str
    sender: str | None


@dataclass(frozen=True, slots=True)
class AssessmentInputs:
    """What an assessment was made from, for the evidence page, a replay and a training case.

    `finding` and `risk` are the stored JSON, with an old finding converted to today's format.
    """

    analysis_id: str
    ecg_id: str
    models: str
    network: str | None
    code_version: str
    created_at: datetime
    finding: Any
    risk: Any
    evidence: Evidence


def provenances(db: sa.Connection, assessment_ids: Collection[str]) -> dict[str, Provenance]:
    rows = db.execute(_PROVENANCES.where(one_of_many(db, assessments.c.id, assessment_ids)))
    return {row[0]: Provenance(*row) for row in rows}


def inputs_of(db: sa.Connection, assessment_id: str) -> AssessmentInputs:
    query = sa.select(
        *analyses.c["ecg_id", "models", "finding"],
        *assessments.c["analysis_id", "network", "code_version", "created_at", "risk", "evidence"],
    ).join_from(assessments, analyses)
    row = db.execute(query.where(assessments.c.id == assessment_id)).one()
    finding, evidence = in_current_format(row.finding), msgspec.convert(row.evidence, Evidence)
    return AssessmentInputs(**{**row._asdict(), "finding": finding, "evidence": evidence})
