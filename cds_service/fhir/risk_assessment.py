"""Writes the assessments of ECGs and of alarms as FHIR RiskAssessments.

The stored bytes stay as they were issued. One that has since been withdrawn or superseded is marked
so each time it is served.
"""

from collections.abc import Sequence
from datetime import datetime
from typing import Protocol

import msgspec
from fhir.resources.R4B.riskassessment import RiskAssessment

from cds_service import __version__, narrative
from cds_service.domain.assessments import (
    AlarmAssessment,
    Analysis,
    Assessment,
    Finding,
    percentage,
    qualitative_risk,
)
from cds_service.domain.ecgs import Ecg, MonitorOrigin, Withdrawal
from cds_service.domain.patients import Patient
from cds_service.fhir.extensions import (
    Json,
    condition,
    extension,
    group,
    measurements,
    reasoning,
    seconds_between,
    statements,
)
from cds_service.fhir.resources import NAMESPACE, TERMINOLOGY, WITHDRAWN, concept, instant, to_json
from cds_service.fhir.subjects import reference_to
from inference.alarms.alarm import Stretch, Triage
from inference.device import disagreements
from knowledge.context import PatientContext

_RISK = f"{TERMINOLOGY}/risk-probability"


def write_risk_assessment(
    assessment: Assessment,
    patient: Patient,
    context: PatientContext,
    network: str,
    issued_at: datetime,
) -> bytes:
    finding = assessment.finding
    facts = context.facts()
    sources = dict.fromkeys(source for fact in facts.values() for source in fact.sources)
    notes = [*narrative.observations(finding), *(each.text for each in disagreements(finding))]
    resource = _common(assessment.id, assessment.analysis, patient, notes, issued_at)
    resource["method"] = _method("ecg-rhythm", "Automated ECG rhythm")
    resource["extension"][:0] = [
        extension("finding", valueCode=finding.rhythm.value),
        *statements(finding),
        *measurements(finding),
        *reasoning(assessment, patient, facts),
        extension("network-version", valueString=network),
    ]
    resource["basis"] += [{"reference": source} for source in sources]
    resource["mitigation"] = " ".join(narrative.advice(assessment)) or None
    if risk := assessment.risk:
        rationale = " ".join(narrative.explanation(assessment.evidence, risk))
        resource["prediction"] = [_prediction(condition("af"), risk.posterior, rationale)]
    return to_json(RiskAssessment, resource)


def write_alarm_assessment(
    assessment: AlarmAssessment, patient: Patient, issued_at: datetime
) -> bytes:
    triage, until = assessment.triage, assessment.suppress_until
    alarm = assessment.analysis.ecg.alarm
    assert alarm
    resource = _common(assessment.id, assessment.analysis, patient, triage.reasons, issued_at)
    resource["method"] = _method("alarm-triage", "Automated alarm triage")
    resource["code"] = concept(f"{NAMESPACE}/CodeSystem/alarm", alarm.name)
    resource["extension"][:0] = [
        extension("finding", valueCode=triage.verdict.value),
        extension("suppress", valueBoolean=until is not None),
        *([extension("suppress-until", valueInstant=until)] if until else []),
        *(extension("reason", valueString=reason) for reason in triage.reasons),
        *(_stretch(text, stretch) for text, stretch in triage.located_reasons if stretch),
        *([extension("unit", valueString=alarm.unit)] if alarm.unit else []),
        *([_monitor_extension(alarm.origin)] if alarm.origin else []),
    ]
    if triage.true_probability is not None:
        outcome = {"text": "The alarm is true"}
        resource["prediction"] = [_prediction(outcome, triage.true_probability, triage.reasons[0])]
    return to_json(RiskAssessment, resource)


def _stretch(reason: str, stretch: Stretch) -> Json:
    return group(
        "stretch",
        ("reason", {"valueString": reason}),
        ("channel", {"valueString": stretch.channel}),
        ("time", {"valueRange": seconds_between(stretch.start_s, stretch.end_s)}),
    )


def _monitor_extension(origin: MonitorOrigin) -> Json:
    parts = {
        "bed": origin.bed,
        "alarm": origin.alarm_id,
        "indication": origin.indication,
        "message": origin.message_id,
        "phase": origin.phase,
    }
    return group("monitor", *((name, {"valueString": v}) for name, v in parts.items() if v))


def _common(
    resource_id: str,
    analysis: Analysis[Finding],
    patient: Patient,
    notes: Sequence[str],
    issued_at: datetime,
) -> Json:
    """Return the fields that the assessments of ECGs and of alarms share."""
    ecg: Ecg = analysis.ecg
    finding = analysis.finding
    if isinstance(finding, Triage):
        confirmation = narrative.DISCLAIMER
    else:
        confirmation = narrative.confirmation_status(finding)
    return {
        "id": resource_id,
        "meta": {"lastUpdated": instant(issued_at)},
        "extension": [extension("model-version", valueString=analysis.models)],
        "status": "final",
        "subject": reference_to(patient),
        "encounter": ecg.encounter and {"reference": f"Encounter/{ecg.encounter}"},
        "occurrenceDateTime": ecg.effective or ecg.taken_at,
        "performer": {"type": "Device", "display": f"ecg-cds {__version__}"},
        "basis": [{"reference": f"Observation/{ecg.id}"}],
        "note": [{"text": note} for note in (*notes, *ecg.notes, confirmation)],
    }


def _method(code: str, display: str) -> Json:
    return concept(f"{NAMESPACE}/CodeSystem/method", code, display)


def _prediction(outcome: Json, probability: float, rationale: str) -> Json:
    return {
        "outcome": outcome,
        "probabilityDecimal": percentage(probability),
        "qualitativeRisk": concept(_RISK, qualitative_risk(probability)),
        "rationale": rationale,
    }


# Serving a stored RiskAssessment


_WHY = {
    Withdrawal.ENTERED_IN_ERROR: "the ECG was entered in error",
    Withdrawal.AMENDED: "the ECG was replaced by an amended one",
    Withdrawal.MOVED: "its sender has given the ECG to another patient",
    Withdrawal.WRONG_PATIENT: "the ECG is not this patient's",
}
# The extensions that score the patient, or say what to do.
_ADVICE = ("stroke-", "worth-checking", "most-informative", "suppress-until")
# R4's ObservationStatus has no code for "replaced", and `entered-in-error` means withdrawn here.
SUPERSEDED = "amended"


class Issued(Protocol):
    """A RiskAssessment as it was issued, and what has become of it since."""

    @property
    def resource(self) -> bytes: ...

    @property
    def withdrawn(self) -> Withdrawal | None: ...

    @property
    def superseded_by(self) -> str | None: ...


def as_served(issued: Issued) -> bytes:
    """Return a stored RiskAssessment as a client reads it today."""
    resource = issued.resource
    if issued.superseded_by:
        resource = _as_superseded(resource, issued.superseded_by)
    return _as_withdrawn(resource, issued.withdrawn) if issued.withdrawn else resource


def advice_as_issued(resource: bytes) -> str | None:
    """Return a stored RiskAssessment's advice, to be quoted. Its wording is kept nowhere else."""
    advice: str | None = msgspec.json.decode(resource).get("mitigation")
    return advice


def withdrawal_note(reason: Withdrawal) -> str:
    return f"Withdrawn: {_WHY[reason]}."


def _as_withdrawn(issued: bytes, reason: Withdrawal) -> bytes:
    """Return a RiskAssessment with what was seen, and without its stroke scores and advice."""
    fields = msgspec.json.decode(issued)
    fields["status"] = WITHDRAWN
    fields["note"].insert(0, {"text": withdrawal_note(reason)})
    fields.pop("mitigation", None)
    named = [(each["url"].rpartition("/")[2], each) for each in fields["extension"]]
    fields["extension"] = [
        each | {"valueBoolean": False} if name == "suppress" else each
        for name, each in named
        if not name.startswith(_ADVICE)
    ]
    return msgspec.json.encode(fields)


def _as_superseded(issued: bytes, successor_id: str) -> bytes:
    """Return the resource in full, marked so that no part of it can be taken for current."""
    fields, successor = msgspec.json.decode(issued), f"RiskAssessment/{successor_id}"
    fields["status"] = SUPERSEDED
    fields["extension"].append(extension("superseded-by", valueReference={"reference": successor}))
    fields["note"].insert(0, {"text": f"Superseded by {successor}. Do not act on this one."})
    if advice := fields.get("mitigation"):
        fields["mitigation"] = f"Superseded: do not act on this advice. It was issued as: {advice}"
    return msgspec.json.encode(fields)
