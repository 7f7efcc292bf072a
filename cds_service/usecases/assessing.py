"""Use case: assess a stored analysis of an ECG or alarm against the patient's current chart."""

from collections.abc import Mapping

import sqlalchemy as sa

from cds_service.domain import derive_id, now
from cds_service.domain.assessments import AlarmAssessment, Analysis, Assessment
from cds_service.domain.ecgs import Alarm, Ecg
from cds_service.domain.patients import Chart, Patient
from cds_service.fhir.risk_assessment import write_alarm_assessment, write_risk_assessment
from cds_service.store import assessments, reports
from cds_service.store.facets import Facets
from cds_service.usecases import suppression
from cds_service.usecases.unit_alarms import index_verdict
from cds_service.webhooks.notifications import announce_verdict
from cds_service.webhooks.reports import queue_report
from inference.alarms.alarm import Triage
from inference.alarms.triage import uncertain
from inference.interpretation import Interpretation
from knowledge.context import Evidence, Fact
from knowledge.network import AfNetwork, AfRisk, EcgLikelihood

_DURING_CPR = "The patient is having CPR, which mimics a pulse and hides the rhythm"


def assessment_id_of(
    network: AfNetwork, analysis_id: str, ecg: Ecg, patient: Patient, chart: Chart
) -> str:
    """Return the id that the assessment of an analysis would have, without making it."""
    facts = chart.context.facts()
    evidence = chart.context.evidence_on(ecg.day, ecg.setting, facts)
    return _id_of(network, analysis_id, patient, evidence, facts)


def _id_of(
    network: AfNetwork,
    analysis_id: str,
    patient: Patient,
    evidence: Evidence,
    facts: Mapping[str, Fact],
) -> str:
    """Derive the id. An assessment cites its sources, so other sources make a new one."""
    return derive_id(analysis_id, patient.id, evidence, sorted(facts.items()), network.digest)


def af_risk(network: AfNetwork, finding: Interpretation, evidence: Evidence) -> AfRisk | None:
    """Return the network's risk of AF, or None if the ECG is unreadable or must be withheld."""
    if finding.af_likelihood_ratio is None or evidence.reason_to_withhold:
        return None
    return network.reason(evidence, EcgLikelihood.af(finding.af_likelihood_ratio))


def assess(
    db: sa.Connection,
    network: AfNetwork,
    agent: str,
    analysis: Analysis[Interpretation],
    patient: Patient,
    chart: Chart,
    *,
    is_first: bool = False,
) -> Assessment:
    """Return the assessment. A new one is made only for a new analysis, evidence or network.

    `is_first` says that this transaction added the ECG's first analysis, so nothing refers to it.
    """
    facts = chart.context.facts()
    evidence = chart.context.evidence_on(analysis.ecg.day, analysis.ecg.setting, facts)
    risk = af_risk(network, analysis.finding, evidence)
    if not Assessment("", analysis, evidence, risk).stroke_risk:
        # Only the stroke score depends on whether the list of conditions was complete. Without a
        # score, that fact is left out, so that it causes no new assessment.
        evidence = evidence.without_stroke_fields
    assessment_id = _id_of(network, analysis.id, patient, evidence, facts)
    if not is_first and (known := assessments.find(db, assessment_id, analysis)):
        if assessments.make_current(db, agent, patient, analysis.ecg.id, assessment_id):
            _update_report(db, patient.site, known)
        return known

    assessment, issued_at = Assessment(assessment_id, analysis, evidence, risk), now()
    resource = write_risk_assessment(assessment, patient, chart.context, network.digest, issued_at)
    stored_assessment = assessments.StoredAssessment(
        assessment_id, patient, resource, Facets.of_ecg(assessment)
    )
    if assessments.add(
        db,
        agent,
        stored_assessment,
        analysis.id,
        evidence,
        issued_at,
        network.digest,
        risk,
        assessment.finding.statements,
        is_first=is_first,
    ):
        _update_report(db, patient.site, assessment, is_first=is_first)
    return assessment


def _update_report(
    db: sa.Connection, site: str, assessment: Assessment, *, is_first: bool = False
) -> None:
    if reports.note_assessment(db, assessment, is_first=is_first):
        queue_report(db, site, assessment.analysis.ecg.id)


def alarm_assessment_id_of(analysis_id: str, ecg: Ecg, patient: Patient, chart: Chart) -> str:
    """Return the id that the assessment of an alarm's analysis would have, without making it."""
    assert ecg.alarm
    return derive_id(analysis_id, patient.id, reason_to_withhold(ecg.alarm, ecg.evidence_in(chart)))


def assess_alarm(
    db: sa.Connection,
    agent: str,
    analysis: Analysis[Triage],
    patient: Patient,
    chart: Chart,
    *,
    is_first: bool = False,
) -> assessments.StoredAssessment:
    """Return an alarm's assessment, which is made once for an analysis and a chart.

    `is_first` says that this transaction added the alarm's first analysis, so it has no assessment.
    """
    alarm = analysis.ecg.alarm
    assert alarm
    assessment_id = alarm_assessment_id_of(analysis.id, analysis.ecg, patient, chart)
    if not is_first and (known := assessments.find_stored(db, assessment_id)):
        if not known.superseded_by:
            return known
        assessments.make_current(db, agent, patient, analysis.ecg.id, assessment_id)
        return assessments.find_stored(db, assessment_id) or known

    evidence = analysis.ecg.evidence_in(chart)
    triage = verdict_on(alarm, analysis.finding, evidence)
    until = suppression.suppress_until(db, patient.site, analysis.ecg, triage.verdict)
    assessment, issued_at = AlarmAssessment(assessment_id, analysis, triage, until), now()
    stored_assessment = assessments.StoredAssessment(
        assessment_id,
        patient,
        write_alarm_assessment(assessment, patient, issued_at),
        Facets.of_alarm(assessment),
    )
    if assessments.add(
        db, agent, stored_assessment, analysis.id, evidence, issued_at, is_first=is_first
    ):
        index_verdict(db, assessment, patient, issued_at)
    # If a concurrent request stored this assessment first, return its copy.
    stored_assessment = assessments.find_stored(db, assessment_id) or stored_assessment
    announce_verdict(db, assessment, stored_assessment)
    return stored_assessment


def verdict_on(alarm: Alarm, triage: Triage, evidence: Evidence) -> Triage:
    """Return the verdict on an alarm's waveforms, or `uncertain` if that must be withheld."""
    reason = reason_to_withhold(alarm, evidence)
    return uncertain(reason) if reason else triage


def reason_to_withhold(alarm: Alarm, evidence: Evidence) -> str | None:
    """Say why an alarm is `uncertain` whatever its waveforms show, if it is."""
    if alarm.during_cpr:
        return _DURING_CPR
    if alarm.conflict:
        return alarm.conflict
    return evidence.reason_to_withhold or (alarm.origin.doubt if alarm.origin else None)
