"""Writes the resources that the service returns, apart from the RiskAssessment."""

from collections.abc import Iterable, Mapping
from datetime import UTC, datetime
from typing import Any

import msgspec
from fhir.resources.R4B.bundle import Bundle
from fhir.resources.R4B.observation import Observation
from fhir.resources.R4B.operationoutcome import OperationOutcome
from fhir.resources.R4B.resource import Resource
from msgspec import Raw

from cds_service.domain.dates import Moment
from cds_service.domain.ecgs import Ecg, Withdrawal
from cds_service.domain.patients import Patient
from cds_service.fhir import wire
from cds_service.fhir.lead_codes import LOINC, LOINC_ECG
from cds_service.fhir.subjects import reference_to

# The canonical base of our extensions and codes. It is only a name: see `definitions`.
NAMESPACE = "https://ecg-cds.example/fhir"
UCUM = "http://unitsofmeasure.org"
WITHDRAWN = "entered-in-error"
MEDIA_TYPE = "application/fhir+json"
TERMINOLOGY = "http://terminology.hl7.org/CodeSystem"
_OBSERVATION_VALUE = f"{TERMINOLOGY}/v3-ObservationValue"

_valid_shapes: set[object] = set()


def to_json(model: type[Resource], fields: dict[str, Any]) -> bytes:
    """Return a resource that its model accepts. Fields that are None are left out.

    Validation takes longer than the rest of writing, so each shape of resource is validated once.
    Our own extensions are left out of it.
    """
    checked = _without_none(fields | {"extension": None})
    resource = {"resourceType": model.get_resource_type(), **checked}
    if (shape := (model, _shape(checked))) not in _valid_shapes:
        model.model_validate(resource)
        _valid_shapes.add(shape)
    if "extension" in fields:
        resource["extension"] = fields["extension"]
    return msgspec.json.encode(resource)  # The model's own encoder takes milliseconds.


def unchecked_json(resource: dict[str, Any]) -> bytes:
    """Return a resource without validating it, for fixed shapes that are written in bulk."""
    return msgspec.json.encode(_without_none(resource))


def _without_none(node: Any) -> Any:
    if isinstance(node, dict):
        return {name: _without_none(value) for name, value in node.items() if value is not None}
    return [_without_none(item) for item in node] if isinstance(node, list) else node


def _shape(node: Any) -> object:
    """Reduce JSON to the names of its elements, the types of its values, and which are empty."""
    if isinstance(node, dict):
        return tuple([(name, _shape(value)) for name, value in node.items()])
    return frozenset(map(_shape, node)) if isinstance(node, list) else (type(node), node == "")


def instant(moment: datetime) -> str:
    """Write a time in UTC with six decimals. As a search value it then spans one microsecond."""
    return moment.astimezone(UTC).strftime("%Y-%m-%dT%H:%M:%S.%fZ")


def concept(system: str, code: str, display: str | None = None) -> dict[str, Any]:
    return {
        "coding": [{"system": system, "code": code} | ({"display": display} if display else {})]
    }


def operation_outcome(issue: str, diagnostics: str, element: str | None = None) -> bytes:
    fault = {"severity": "error", "code": issue, "diagnostics": diagnostics}
    return to_json(OperationOutcome, {"issue": [fault | {"expression": element and [element]}]})


def information(text: str, warning: str | None = None) -> bytes:
    """Return an OperationOutcome that reports no error."""
    issues = [{"severity": "information", "code": "informational", "diagnostics": text}]
    if warning:
        issues.append({"severity": "warning", "code": "business-rule", "diagnostics": warning})
    return to_json(OperationOutcome, {"issue": issues})


def upload_observation(patient: Patient, effective: Moment | None) -> bytes:
    """Return the Observation that stands for a recording whose samples are in files."""
    fields = _ecg_study(patient, effective.text if effective else None)
    return to_json(Observation, fields | {"valueString": "The samples were uploaded as files."})


def observation_summary(ecg: Ecg, patient: Patient, withdrawn: Withdrawal | None) -> bytes:
    """Return a stored ECG's Observation without its samples."""
    subsetted = {"system": _OBSERVATION_VALUE, "code": "SUBSETTED"}
    fields = {"id": ecg.id, "meta": {"tag": [subsetted]}, **_ecg_study(patient, ecg.effective)}
    return to_json(Observation, fields | {"status": WITHDRAWN if withdrawn else "final"})


def _ecg_study(patient: Patient, effective: str | None) -> dict[str, Any]:
    return {
        "status": "final",
        "code": concept(LOINC, LOINC_ECG[0], "EKG study"),
        "subject": reference_to(patient),
        "effectiveDateTime": effective,
    }


def stored_observation(
    received: bytes, ecg_id: str, patient: Patient, withdrawn: Withdrawal | None
) -> bytes:
    """Return an Observation as it was sent, under our id, with a subject that needs no Bundle."""
    fields = msgspec.json.decode(received, type=dict[str, Raw])
    overrides: dict[str, object] = (
        {"id": ecg_id, "status": WITHDRAWN} if withdrawn else {"id": ecg_id}
    )
    if any(mark in bytes(fields["subject"]) for mark in (b'"urn:uuid:', b"Patient?")):
        overrides["subject"] = reference_to(patient)
    return msgspec.json.encode({**fields, **overrides})


class _Status(wire.Element):
    status: str | None = None


def status_of(resource: bytes) -> str:
    return wire.status_code(wire.decode(resource, _Status, "").status)


def searchset(
    matches: Iterable[tuple[str, bytes]], total: int | None, links: Mapping[str, str]
) -> bytes:
    """Return a Bundle of stored resources, each given with its URL and passed on untouched."""
    link = [{"relation": relation, "url": url} for relation, url in links.items()]
    bundle = msgspec.json.decode(
        to_json(Bundle, {"type": "searchset", "total": total, "link": link})
    )
    entries = [
        {"fullUrl": url, "resource": Raw(resource), "search": {"mode": "match"}}
        for url, resource in matches
    ]
    return msgspec.json.encode(bundle | {"entry": entries} if entries else bundle)
