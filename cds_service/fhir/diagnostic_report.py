"""Writes an ECG's report as a FHIR DiagnosticReport, and recognises a copy of one.

The measurements are contained Observations, so the resource is whole wherever it is sent.
"""

import base64
import re
from collections.abc import Iterator
from dataclasses import dataclass

from cds_service import __version__, narrative
from cds_service.domain.errors import RequestError
from cds_service.domain.patients import Patient
from cds_service.domain.reports import Report
from cds_service.fhir import wire
from cds_service.fhir.extensions import Json, extension, quantity
from cds_service.fhir.lead_codes import LOINC, LOINC_ECG
from cds_service.fhir.resources import NAMESPACE, TERMINOLOGY, concept, instant, unchecked_json
from cds_service.fhir.risk_assessment import withdrawal_note
from cds_service.fhir.subjects import reference_to
from inference.device import disagreements
from inference.interpretation import Interpretation
from inference.statements import Statement
from knowledge.codes import SNOMED

IDENTIFIER_SYSTEM = f"{NAMESPACE}/report"
STATEMENT_SYSTEM = f"{NAMESPACE}/CodeSystem/statement"
# Electrocardiac in HL7's table 0074, and Cardiology, by which US Core's clients search.
CATEGORIES = {"EC": f"{TERMINOLOGY}/v2-0074", "LP29708-2": LOINC}

_PREFIX = "ecg-report-"
_IDENTIFIER = re.compile(rf"{_PREFIX}([0-9a-f-]{{36}})".encode())
# OBR-3 has only 22 characters, which leaves room for the first 16 digits of the id.
_ORDER_PREFIX = "ECGCDS"
_ORDER_NUMBER = re.compile(_ORDER_PREFIX.encode() + rb"([0-9A-F]{8})([0-9A-F]{4})([0-9A-F]{4})")
_SHORTEST_HOLTER_S = 3600  # Our own choice. A shorter recording is coded as an ECG alone.


@dataclass(frozen=True, slots=True)
class Measure:
    """A kind of measurement, with its LOINC code and its UCUM unit."""

    name: str
    loinc: str
    text: str
    unit: str


_HEART_RATE = Measure("heart-rate", "8867-4", "Heart rate", "/min")
_SDNN = Measure("sdnn", "80404-7", "SDNN", "ms")
_MEASURES = {
    "heart_rate_bpm": _HEART_RATE,
    "pr_ms": Measure("pr-interval", "8625-6", "PR interval", "ms"),
    "qrs_ms": Measure("qrs-duration", "8633-0", "QRS duration", "ms"),
    "qt_ms": Measure("qt-interval", "8634-8", "QT interval", "ms"),
    "qtc_fridericia_ms": Measure("qtc-fridericia", "76634-5", "QTc (Fridericia)", "ms"),
    "qtc_bazett_ms": Measure("qtc-bazett", "76635-2", "QTc (Bazett)", "ms"),
    "p_axis_deg": Measure("p-axis", "8626-4", "P axis", "deg"),
    "qrs_axis_deg": Measure("qrs-axis", "8632-2", "QRS axis", "deg"),
    "t_axis_deg": Measure("t-axis", "8638-9", "T axis", "deg"),
}


def write_diagnostic_report(
    report: Report,
    root: str | None,
    *,
    for_ehr: bool = False,
    patient: Patient | None = None,
    pdf: bytes | None = None,
) -> bytes:
    """Return a report as this service serves it, or `for_ehr` to store under an id of its own.

    `root` is the address of this service. Without one, the EHR's copy has no links back to it.
    `patient` is another of the patient's identities, to name as the subject. `pdf` is put inline.

    A withdrawn report has no findings, so that a reader who overlooks its status is not misled.
    """
    ecg, signature = report.ecg, report.signature
    about = {
        "status": report.status.value,
        "subject": reference_to(patient or report.patient),
        "effectiveDateTime": ecg.effective,
    }
    contained = [_observation(report, *measured) | about for measured in measurements_of(report)]
    results = [{"reference": f"#{each['id']}"} for each in contained]
    updated = instant(report.updated_at)
    links = {
        "ecg": f"Observation/{ecg.id}",
        "risk-assessment": f"RiskAssessment/{report.assessment.id}",
    }
    if for_ehr:
        links = {name: f"{root}/fhir/{path}" for name, path in links.items() if root}
    else:
        results.append({"reference": links["ecg"]})
    extensions = [extension(name, valueReference={"reference": url}) for name, url in links.items()]
    statements = () if report.withdrawn else report.finding.statements
    if statements:
        extensions.append(extension("severity", valueCode=report.finding.severity.value))
    form = {
        "contentType": "application/pdf",
        "url": root and f"{root}/fhir/DiagnosticReport/{report.id}/report.pdf",
        "data": pdf and base64.b64encode(pdf).decode(),
        "title": "ECG report",
    }
    own = {"id": report.id, "meta": {"versionId": str(report.version), "lastUpdated": updated}}
    return unchecked_json(
        {
            "resourceType": "DiagnosticReport",
            **({} if for_ehr else own),
            "contained": contained or None,
            "extension": extensions or None,
            "identifier": [{"system": IDENTIFIER_SYSTEM, "value": identifier_of(report.id)}],
            "category": [concept(system, code) for code, system in CATEGORIES.items()],
            "code": study_of(report.finding),
            **about,
            "encounter": ecg.encounter and {"reference": f"Encounter/{ecg.encounter}"},
            "issued": updated,
            "performer": [{"display": f"ecg-cds {__version__}"}],
            "resultsInterpreter": signature and [{"display": signature.reader}],
            "result": results or None,
            "conclusion": "\n".join(conclusion_of(report)),
            "conclusionCode": [_conclusion_code(each) for each in statements] or None,
            "presentedForm": [form] if root or pdf else None,
        }
    )


def identifier_of(ecg_id: str) -> str:
    """Return a report's identifier, by which a copy is recognised under any identifier system."""
    return _PREFIX + ecg_id


def order_number_of(ecg_id: str) -> str:
    """Return what stands for a report's identifier in HL7 v2."""
    return _ORDER_PREFIX + ecg_id.replace("-", "")[:16].upper()


def is_order_number(text: str) -> bool:
    return bool(_ORDER_NUMBER.fullmatch(text.encode()))


def ecg_id_in(identifier: str) -> str | None:
    found = _IDENTIFIER.fullmatch(identifier.encode())
    return found[1].decode() if found else None


def measures_for(finding: Interpretation) -> list[Measure]:
    """Return the kinds of measurement that a report on this recording can have."""
    return [*_MEASURES.values(), *([_SDNN] if finding.holter else [])]


def measurements_of(report: Report) -> list[tuple[Measure, int]]:
    """Return what was measured, in whole units. A withdrawn report has nothing."""
    if report.withdrawn:
        return []
    finding = report.finding
    values = [(measure, getattr(finding, name)) for name, measure in _MEASURES.items()]
    values.append((_SDNN, finding.holter and finding.holter.sdnn_ms))
    return [(measure, round(value)) for measure, value in values if value is not None]


def conclusion_of(report: Report) -> Iterator[str]:
    """Yield the lines of the conclusion: the statements, any caveats, and who has confirmed it."""
    if report.withdrawn:
        yield withdrawal_note(report.withdrawn)
        return
    finding, signature = report.finding, report.signature
    yield from (statement.text for statement in finding.statements)
    if finding.unreadable_reason:
        yield finding.unreadable_reason
    elif finding.unreadable_s >= 1:
        yield f"{narrative.duration(finding.unreadable_s)} could not be read"
    yield from narrative.twelve_lead(finding)
    yield from (each.text for each in disagreements(finding))
    yield from report.ecg.notes
    if signature and signature.comment:
        yield f"Comment: {signature.comment}"
    yield narrative.confirmation_status(finding)


def study_of(finding: Interpretation) -> Json:
    ecg = concept(LOINC, LOINC_ECG[0], "EKG study")
    if finding.duration_s < _SHORTEST_HOLTER_S:
        return ecg
    holter = concept(LOINC, "18754-2", "Ambulatory cardiac rhythm monitor (Holter) study")
    return {"coding": holter["coding"] + ecg["coding"]}


def _observation(report: Report, measure: Measure, value: int) -> Json:
    # R4 holds every Observation of a heart rate to its profile of vital signs.
    category = "vital-signs" if measure is _HEART_RATE else "procedure"
    identifier = f"{identifier_of(report.id)}-{measure.name}"
    return {
        "resourceType": "Observation",
        "id": measure.name,
        "identifier": [{"system": IDENTIFIER_SYSTEM, "value": identifier}],
        "category": [concept(f"{TERMINOLOGY}/observation-category", category)],
        "code": concept(LOINC, measure.loinc) | {"text": measure.text},
        "valueQuantity": quantity(value, measure.unit),
    }


def _conclusion_code(statement: Statement) -> Json:
    codes = {SNOMED: statement.snomed, STATEMENT_SYSTEM: statement.code}
    codings = [{"system": system, "code": code} for system, code in codes.items() if code]
    return {"coding": codings, "text": statement.text}


# A copy that comes back from an EHR


class _Identified(wire.Element):
    identifier: list[wire.Identifier] | None = None
    master_identifier: wire.Identifier | None = None


def report_id_in(resource: wire.Resource) -> str | None:
    """Return the ECG's id, if a resource has the identifier of a report or of a part of one.

    An order number gives only the start of the id.
    """
    try:
        fields = resource.read(_Identified)
    except RequestError:
        return None
    values = (
        each.value or "" for each in (*(fields.identifier or ()), fields.master_identifier) if each
    )
    forms = _IDENTIFIER, _ORDER_NUMBER
    found = (form.match(value.encode()) for value in values for form in forms)
    return next((b"-".join(each.groups()).decode().lower() for each in found if each), None)
