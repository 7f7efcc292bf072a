"""Use case: read and search what is stored. Nothing is shown before its audit event is written.

A search is audited for the patient whom it names, and for each patient in its results. The audit
trail records the query as `search_text`.
"""

from collections.abc import Collection, Iterable
from dataclasses import replace
from typing import TypeVar

import sqlalchemy as sa

from cds_service.domain.errors import NotFoundError, RequestError
from cds_service.domain.patients import Patient
from cds_service.fhir.resources import observation_summary, status_of, stored_observation
from cds_service.fhir.risk_assessment import as_served
from cds_service.store import assessment_search, assessments, audit, blobs, cards, ecgs, patients
from cds_service.store.assessments import StoredAssessment
from cds_service.store.database import Database
from cds_service.store.paging import Page, Paging
from cds_service.usecases.callers import RequestContext

MAX_READ_FOR_STATUS = 500

Match = TypeVar("Match", StoredAssessment, cards.CardWithFeedback, ecgs.StoredEcg)


def read_assessment(ctx: RequestContext, assessment_id: str) -> bytes:
    return as_served(_read(ctx, assessment_id))


def read_as_issued(ctx: RequestContext, assessment_id: str) -> bytes:
    """Return a RiskAssessment byte for byte as it was issued, whatever has become of it since."""
    return _read(ctx, assessment_id).resource


def _read(ctx: RequestContext, assessment_id: str) -> StoredAssessment:
    with ctx.app.database.reading() as db:
        assessment = assessment_at(db, ctx.site, assessment_id)
    audit_access(ctx, audit.Action.READ, f"RiskAssessment/{assessment.id}", assessment.patient)
    return assessment


def read_observation(ctx: RequestContext, ecg_id: str) -> bytes:
    with ctx.app.database.reading() as db:
        stored = ecg_at(db, ctx.site, ecg_id)
        resource = _observation(db, stored)
    audit_access(ctx, audit.Action.READ, f"Observation/{ecg_id}", stored.patient)
    return resource


def assessment_at(db: sa.Connection, site: str, assessment_id: str) -> StoredAssessment:
    """Return an assessment, or raise `NotFoundError` unless it belongs to this site."""
    assessment = assessments.find_stored(db, assessment_id)
    if assessment is None or assessment.patient.site != site:
        raise NotFoundError("There is no RiskAssessment with this id")
    return assessment


def ecg_at(db: sa.Connection, site: str, ecg_id: str) -> ecgs.StoredEcg:
    """Return an ECG, or raise `NotFoundError` unless it belongs to this site."""
    stored = ecgs.find(db, ecg_id)
    if stored is None or stored.patient.site != site:
        raise NotFoundError("There is no Observation with this id")
    return stored


def is_ecg_of_patient(ctx: RequestContext, ecg_id: str, patient: Patient) -> bool:
    """Say whether a stored ECG is this patient's, under any of their identities."""
    with ctx.app.database.reading() as db:
        identities = patients.identities_of(db, patient)
        return ecg_at(db, ctx.site, ecg_id).patient in identities


def patient_with_identifier(database: Database, site: str, value: str) -> Patient:
    """Return the one patient who has this identifier, whatever its system."""
    with database.reading() as db:
        return patients.with_identifier(db, site, value)


def search_assessments(
    ctx: RequestContext,
    criteria: assessment_search.AssessmentCriteria,
    paging: Paging,
    search_text: str,
) -> Page[StoredAssessment]:
    with ctx.app.database.reading() as db:
        page = assessment_search.search(db, ctx.site, criteria, paging)
    return _audited(ctx, search_text, criteria.patient, page)


def search_cards(
    ctx: RequestContext, criteria: cards.CardCriteria, paging: Paging, search_text: str
) -> Page[cards.CardWithFeedback]:
    with ctx.app.database.reading() as db:
        page = cards.search(db, ctx.site, criteria, paging)
    return _audited(ctx, search_text, criteria.patient, page)


def search_observations(
    ctx: RequestContext,
    criteria: ecgs.EcgCriteria,
    statuses: Collection[str] | None,
    paging: Paging,
    search_text: str,
) -> Page[tuple[str, bytes]]:
    with ctx.app.database.reading() as db:
        if statuses is not None:
            criteria = replace(criteria, ids=_ids_with_status(db, ctx.site, criteria, statuses))
        page = ecgs.search(db, ctx.site, criteria, paging)
        found = page.map(lambda match: (match.ecg.id, _observation(db, match)))
    _audited(ctx, search_text, criteria.patient, page)
    return found


def _ids_with_status(
    db: sa.Connection, site: str, criteria: ecgs.EcgCriteria, statuses: Collection[str]
) -> list[str]:
    """Read each candidate, since the sender's status is stored only in the Observation itself."""
    candidates = ecgs.search(db, site, criteria, Paging(MAX_READ_FOR_STATUS))
    if candidates.next:
        cause = f"can choose among {MAX_READ_FOR_STATUS} Observations. Narrow the search by date"
        raise RequestError(cause, "status")
    return [
        each.ecg.id for each in candidates.items if status_of(_observation(db, each)) in statuses
    ]


def _audited(
    ctx: RequestContext, search_text: str, named: Patient | None, page: Page[Match]
) -> Page[Match]:
    audit_access(ctx, audit.Action.SEARCH, search_text, named, (m.patient for m in page.items))
    return page


def audit_access(
    ctx: RequestContext,
    action: audit.Action,
    entity: str,
    named: Patient | None,
    shown: Iterable[Patient | None] = (),
) -> None:
    """Audit a read or a search, for the patient whom it `named` and for all who were `shown`."""
    others = {patient for patient in shown if patient and patient != named}
    with ctx.app.database.writing() as db:
        if named or not others:
            audit.record(db, ctx.agent, action, named or ctx.site, entity)
        if others:
            audit.record_each(db, ctx.agent, action, others, entity)


def _observation(db: sa.Connection, stored: ecgs.StoredEcg) -> bytes:
    if stored.purged:
        return observation_summary(stored.ecg, stored.patient, stored.withdrawn)
    received = blobs.get(db, stored.observation)
    return stored_observation(received, stored.ecg.id, stored.patient, stored.withdrawn)
