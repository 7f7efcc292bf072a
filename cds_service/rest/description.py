"""How the API describes itself: FHIR's CapabilityStatement, and the OpenAPI description.

The OpenAPI description is assembled from the app's routes. It gives bodies only in outline, since
FHIR and CDS Hooks define them.
"""

import re
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from functools import cache
from itertools import cycle
from typing import Any

import msgspec
from fhir.resources.R4B.capabilitystatement import CapabilityStatement
from flask import Flask, current_app
from werkzeug.routing import Rule

from cds_service import __version__
from cds_service.audit import exports
from cds_service.domain import now
from cds_service.domain.scopes import Scope
from cds_service.fhir.definitions import DEFINITION_TYPES
from cds_service.fhir.documents import DOCUMENT_TYPES
from cds_service.fhir.resources import MEDIA_TYPE, NAMESPACE, to_json
from cds_service.http.auth import scope_of
from cds_service.http.documentation import FILES, FORM, PDF, PLAIN_JSON, Operation, operations_of
from cds_service.rest import parameters
from cds_service.webhooks import Event

Json = dict[str, Any]


@dataclass(frozen=True, slots=True)
class FhirOperation:
    """An operation such as `$assess-ecg`. `inputs` has the FHIR type of each parameter."""

    resource_type: str
    description: str
    inputs: Mapping[str, str]
    optional: Collection[str] = ()
    on_instance: bool = False


_PATIENT_PAIR = {"source-patient": "Reference", "target-patient": "Reference"}

OPERATIONS = {
    "assess-ecg": FhirOperation(
        "RiskAssessment",
        "Store an ECG, sent alone or in a Bundle with its patient's chart, and assess it.",
        {"resource": "Resource"},
    ),
    "triage-alarm": FhirOperation(
        "RiskAssessment",
        "Store a monitor's alarm with its waveforms, and judge it.",
        {"resource": "Resource", "unit": "string"},
        optional=["unit"],
    ),
    "confirm-suppression": FhirOperation(
        "RiskAssessment",
        "Confirm that an alarm was held back on this verdict.",
        {},
        on_instance=True,
    ),
    "upload": FhirOperation(
        "Observation",
        "Store an ECG file of any format that is read, and assess it in the background.",
        {
            "patient": "string",
            "date": "dateTime",
            "authority": "uri",
            "rate": "decimal",
            "sample-unit": "code",
        },
        optional=["date", "authority", "rate", "sample-unit"],
    ),
    "retract": FhirOperation(
        "Observation",
        "Withdraw an ECG that was filed under the wrong patient.",
        {},
        on_instance=True,
    ),
    "reinstate": FhirOperation(
        "Observation", "Undo the withdrawal of an ECG.", {}, on_instance=True
    ),
    "merge": FhirOperation("Patient", "Treat the source patient as the target.", _PATIENT_PAIR),
    "unmerge": FhirOperation("Patient", "Undo a merge.", _PATIENT_PAIR),
}


def capability_statement(base_url: str) -> bytes:
    resources = [
        _searchable("RiskAssessment", [], parameters.RISK_ASSESSMENT),
        _searchable("Observation", ["create", "update"], parameters.OBSERVATION)
        | {"conditionalCreate": True, "updateCreate": False},
        _searchable("DiagnosticReport", ["create"], parameters.DIAGNOSTIC_REPORT)
        | {"versioning": "versioned", "readHistory": False},
        _searchable("Provenance", [], parameters.PROVENANCE),
        _searchable("AuditEvent", [], parameters.AUDIT_EVENT),
        *(_searchable(name, [], parameters.DEFINITION) for name in DEFINITION_TYPES),
        *(
            {"type": name, "interaction": [{"code": "create"}]}
            for name in DOCUMENT_TYPES
            if name != "DiagnosticReport"
        ),
        {"type": "Patient", "operation": _operations("Patient")},
    ]
    rest = {
        "mode": "server",
        "documentation": "JSON bodies may be gzipped. $assess-ecg honours Prefer: respond-async,"
        " and a search Prefer: handling=lenient. A search may be posted to _search. Patients,"
        " encounters, clinicians and chart entries are the EHR's, and are not served here.",
        "security": {"description": "Send an API key as `Authorization: Bearer KEY`."},
        "resource": resources,
        "interaction": [{"code": "transaction"}, {"code": "batch"}],
    }
    fields = {
        "contained": [_definition(name, operation) for name, operation in OPERATIONS.items()],
        "name": "EcgCds",
        "status": "active",
        "date": now(),
        "kind": "instance",
        "software": {"name": "ecg-cds", "version": __version__},
        "implementation": {
            "description": "Clinical decision support for ECG waveforms",
            "url": base_url,
        },
        "fhirVersion": "4.0.1",
        "format": [MEDIA_TYPE, "json"],
        "rest": [rest],
    }
    return to_json(CapabilityStatement, fields)


def _searchable(resource_type: str, interactions: list[str], search: parameters.Parameters) -> Json:
    return {
        "type": resource_type,
        "interaction": [{"code": code} for code in ("read", "search-type", *interactions)],
        "versioning": "no-version",
        "searchParam": [
            {"name": name, "type": value_type, "documentation": text}
            for name, (value_type, text) in search.items()
        ],
        "operation": _operations(resource_type) or None,
    }


def _operations(resource_type: str) -> list[Json]:
    names = (name for name in OPERATIONS if OPERATIONS[name].resource_type == resource_type)
    return [{"name": name, "definition": f"#{name}"} for name in names]


def _definition(name: str, operation: FhirOperation) -> Json:
    def parameter(name: str, use: str, fhir_type: str) -> Json:
        minimum = int(name not in operation.optional)
        return {"name": name, "use": use, "min": minimum, "max": "1", "type": fhir_type}

    inputs = [parameter(key, "in", fhir_type) for key, fhir_type in operation.inputs.items()]
    return {
        "resourceType": "OperationDefinition",
        "id": name,
        "url": f"{NAMESPACE}/OperationDefinition/{name}",
        "name": name.title().replace("-", ""),
        "status": "active",
        "kind": "operation",
        "description": operation.description,
        "affectsState": True,
        "code": name,
        "resource": [operation.resource_type],
        "system": False,
        "type": not operation.on_instance,
        "instance": operation.on_instance,
        "parameter": [*inputs, parameter("return", "out", "Resource")],
    }


# The OpenAPI description


_HOOKS_SPECIFICATION = "https://cds-hooks.hl7.org/2.0/"
# The bodies that are not FHIR resources, with their required members.
_OBJECTS = {
    PLAIN_JSON: {},
    "Discovery": {"services": "array"},
    "HookCall": {"hook": "string", "hookInstance": "string", "context": "object"},
    "Cards": {"cards": "array"},
    "Feedback": {"feedback": "array"},
    "CardPage": {"cards": "array"},
    "Report": {"ecgs": "integer", "alarms": "array", "cards": "array", "accuracy": "array"},
    "UnitReport": {"unit": "string", "counts": "object", "types": "array", "beds": "array"},
    "ReviewRequest": {},
    "Review": {"truth": "string"},
    "Event": {"type": "string", "timestamp": "string", "data": "object"},
}
# Where each parameter goes, and what it means.
_PARAMETERS = {
    **{name: ("query", text) for name, (_, text) in parameters.OBSERVATION.items()},
    "date": ("query", "When the recording starts, as a FHIR dateTime."),
    "authority": ("query", "The identifier system of the record number in the file."),
    "rate": ("query", "The sampling rate in Hz, for a CSV file that does not give it."),
    "sample-unit": ("query", "`mV`, `uV` or `V`, for a CSV file that does not give its unit."),
    "unit": ("query", "The hospital unit whose alarm settings apply."),
    "If-None-Exist": ("header", "`identifier=SYSTEM|VALUE`, among this patient's ECGs."),
    "Prefer": (
        "header",
        "`respond-async` on $assess-ecg, `return=minimal` on an Observation, or"
        " `handling=lenient` on a search.",
    ),
    "name": ("path", "The last part of a definition's canonical URL."),
    "id": ("path", "The id that this service gave."),
    "number": ("path", "The id of an AuditEvent."),
    "service": ("path", "A service's id, as discovery lists it."),
}
# The routes that `create_app` adds itself, by endpoint. `health` has two paths, the shorter first.
_APP_OPERATIONS = {
    "health": [
        Operation("Say whether requests can be served.", {200: PLAIN_JSON}),
        Operation("The same, as a readiness probe.", {200: PLAIN_JSON}),
    ],
    "jwks": [Operation("Give the public keys for SMART Backend Services.", {200: PLAIN_JSON})],
    "live": [Operation("Say whether the process answers at all.", {200: PLAIN_JSON})],
    "metrics": [Operation("Give Prometheus metrics.", {200: "text/plain"})],
    "openapi": [Operation("Describe this interface.", {200: PLAIN_JSON})],
}
_PATH_VARIABLE = re.compile(r"<(?:(?P<converter>[^>]*):)?(?P<name>\w+)>")


@cache
def description() -> bytes:
    """Return the OpenAPI document. It is made once, since every app has the same routes."""
    paths: dict[str, Json] = {}
    for rule, operation in _documented_routes(current_app):
        path = _path_template(rule, operation)
        scope = scope_of(current_app.view_functions[rule.endpoint])
        for method in map(str.lower, (rule.methods or set()) - {"HEAD", "OPTIONS"}):
            paths.setdefault(path, {})[method] = _operation(method, path, scope, operation)
    event = {
        "summary": f"One of {', '.join(Event)}, signed as Standard Webhooks 1.0 has it.",
        "requestBody": {"content": _content(["Event"])},
        "responses": {"2XX": {"description": "Accepted. Anything else is tried again."}},
    }
    bearer = {"type": "http", "scheme": "bearer"}
    return msgspec.json.encode(
        {
            "openapi": "3.1.0",
            "info": {"title": "ecg-cds", "version": __version__},
            "externalDocs": {"description": "CDS Hooks 2.0", "url": _HOOKS_SPECIFICATION},
            "paths": paths,
            "webhooks": {"event": {"post": event}},
            "components": {
                "securitySchemes": {"key": bearer, "clientJwt": bearer | {"bearerFormat": "JWT"}}
            },
        }
    )


def _documented_routes(app: Flask) -> Iterator[tuple[Rule, Operation]]:
    """Pair each operation with its URL rule. A view has one rule, or one for each operation."""
    for endpoint, view in app.view_functions.items():
        rules = sorted(app.url_map.iter_rules(endpoint), key=str)
        yield from zip(cycle(rules), _APP_OPERATIONS.get(endpoint) or operations_of(view))


def _path_template(rule: Rule, operation: Operation) -> str:
    """Write a Flask rule as OpenAPI does: any UUID is `{id}`, and `<service_id>` is `{service}`."""

    def rewrite(variable: re.Match[str]) -> str:
        name = "id" if variable["converter"] == "uuid" else variable["name"].removesuffix("_id")
        return operation.path_values.get(name, f"{{{name}}}")

    return _PATH_VARIABLE.sub(rewrite, rule.rule)


def _operation(method: str, path: str, scope: Scope | None, operation: Operation) -> Json:
    security: list[Json] = [{"key": [scope]}] if scope else []
    responses = [*operation.responses.items(), ("default", "OperationOutcome")]
    names = *re.findall(r"{(\w+)}", path), *operation.parameters
    json = {
        "operationId": "-".join([method, *re.findall(r"[a-z]+", path.lower())]),
        "summary": operation.summary,
        "security": [*security, {"clientJwt": []}] if scope is Scope.HOOKS else security,
        "parameters": [
            *(_parameter(name, *_PARAMETERS[name]) for name in names),
            *(_parameter(name, "query", text) for name, (_, text) in operation.search.items()),
        ],
        "responses": {
            str(status): {
                "description": "An error and its cause." if status == "default" else body,
                "content": _content(body.split()),
            }
            for status, body in responses
        },
    }
    if operation.body == FORM:
        fields = {name: {"type": "string"} for name in operation.search}
        json["requestBody"] = {
            "content": {FORM: {"schema": {"type": "object", "properties": fields}}}
        }
    elif operation.body:
        json["requestBody"] = {"required": True, "content": _content(operation.body.split())}
    return json


def _parameter(name: str, location: str, text: str) -> Json:
    parameter = {"name": name, "in": location, "description": text, "schema": {"type": "string"}}
    return parameter | {"required": location == "path"}


def _content(bodies: list[str]) -> Json:
    """Describe a body that is of one media type, or of one of some FHIR resource types."""
    if bodies[0] in (*exports.FORMATS.values(), "text/plain", PDF):
        return {bodies[0]: {}}
    if bodies == [FILES]:
        files = {"type": "array", "items": {"type": "string", "format": "binary"}}
        form = {"schema": {"type": "object", "properties": {"file": files}}}
        return {"application/octet-stream": {}, "multipart/form-data": form}
    media, members = MEDIA_TYPE, dict[str, Json](resourceType={"enum": bodies})
    if bodies[0] in _OBJECTS:
        media = "application/json"
        members = {name: {"type": kind} for name, kind in _OBJECTS[bodies[0]].items()}
    return {media: {"schema": {"type": "object", "required": list(members), "properties": members}}}
