"""Finds a patient and a report on an EHR's FHIR server, and writes the report there.

A report is found by its identifier, and then created with `If-None-Exist` or updated with
`If-Match`. So a repeat makes no duplicate, and a request that arrives late overwrites nothing.
"""

import re
import time
from dataclasses import replace
from typing import Any, TypeVar
from urllib.parse import quote, urlencode

import msgspec

from cds_service import outbound
from cds_service.domain.dates import read_date
from cds_service.domain.demographics import Demographics
from cds_service.domain.destinations import FhirServer
from cds_service.domain.errors import RequestError
from cds_service.domain.patients import Patient, conflicts
from cds_service.fhir import wire
from cds_service.fhir.charts import GENDERS
from cds_service.fhir.diagnostic_report import IDENTIFIER_SYSTEM, identifier_of
from cds_service.fhir.resources import MEDIA_TYPE
from cds_service.fhir.subjects import ID, id_in
from cds_service.webhooks.errors import DeliveryError, RefusedError, UnknownPatientError
from cds_service.webhooks.sender import REPORT_TIMEOUT_S
from cds_service.webhooks.smart import AccessTokens, Jwk
from knowledge.context import PatientContext

MAX_ANSWER_BYTES = 32 << 20
MAX_MERGES = 10

_REFUSALS = (400, 413, 422)


class _Resource(wire.Element):
    resource_type: str
    id: str = ""
    identifier: list[wire.Identifier] | None = None


class _Link(wire.Element):
    type: str | None = None
    other: wire.Reference | None = None


class _Patient(_Resource):
    active: bool | None = None
    birth_date: str | None = None
    gender: str | None = None
    link: list[_Link] | None = None


class _Meta(wire.Element):
    version_id: str | None = None


class FiledReport(_Resource):
    """The server's copy of a report."""

    meta: _Meta | None = None
    status: str | None = None
    issued: str | None = None
    subject: wire.Reference | None = None


class _Entry(wire.Element):
    resource: msgspec.Raw = msgspec.Raw(b"{}")


class _Bundle(_Resource):
    entry: list[_Entry] | None = None


R = TypeVar("R", bound=_Resource)


class FhirClient:
    """Every failure is a `DeliveryError`."""

    def __init__(self, base: str, server: FhirServer, key: Jwk, tokens: AccessTokens) -> None:
        self._base, self._server, self._key, self._tokens = base, server, key, tokens

    # Patients

    def patient_for(self, who: Demographics) -> Patient:
        """Return the server's id of a patient, after any merges there, if its record fits ours."""
        named = who.patient
        if named.system:
            matches = self._search("Patient", _Patient, named.system, named.value)
        else:
            matches = [self._read_patient(named.value)]
        survivors = {each.id: each for each in map(self._survivor, matches)}
        if len(survivors) != 1:
            many = "several patients" if survivors else "no patient"
            raise UnknownPatientError(f"the server has {many} with this record number")
        (patient,) = survivors.values()
        if patient.active is False:
            raise UnknownPatientError("the patient's record on the server is inactive")
        if differing := conflicts(PatientContext(who.birth_date, who.sex), _context_of(patient)):
            raise UnknownPatientError(f"the server's patient has another {' and '.join(differing)}")
        return replace(named, value=patient.id, system="")

    def subject_of(self, filed: FiledReport) -> str:
        """Return the id of the patient under whom the server has a report."""
        return self._id_in(filed.subject)

    def surviving_id(self, patient_id: str) -> str:
        return self._survivor(self._read_patient(patient_id)).id

    def _read_patient(self, patient_id: str) -> _Patient:
        status, body = self._request("GET", _path("Patient", patient_id), absent_is_ok=True)
        if status != 200:
            raise UnknownPatientError("the server has no patient with this id")
        return _decode(body, "Patient", _Patient)

    def _survivor(self, patient: _Patient) -> _Patient:
        for _ in range(MAX_MERGES):
            if not (links := [link for link in patient.link or () if link.type == "replaced-by"]):
                return patient
            if links[1:]:
                break
            patient = self._read_patient(self._id_in(links[0].other))
        raise UnknownPatientError("the server's merges lead to no one patient")

    def _id_in(self, reference: wire.Reference | None) -> str:
        url = (reference and reference.reference) or ""
        is_here = url.startswith("Patient/") or outbound.is_within(url, self._base)
        if not (is_here and (patient_id := id_in(url, "Patient"))):
            raise UnknownPatientError("the server refers to a patient who is not its own")
        return patient_id

    # Reports

    def find_report(self, ecg_id: str) -> FiledReport | None:
        found = self._search(
            "DiagnosticReport", FiledReport, IDENTIFIER_SYSTEM, identifier_of(ecg_id)
        )
        if found[1:]:
            raise RefusedError("the server has several copies of this report")
        return found[0] if found else None

    def write_report(self, ecg_id: str, report: dict[str, Any], filed: FiledReport | None) -> None:
        if filed is None:
            unless = {"If-None-Exist": _query(IDENTIFIER_SYSTEM, identifier_of(ecg_id))}
            # 200 means that a copy has come since the search, and it may be of an older version.
            if self._request("POST", "DiagnosticReport", report, unless)[0] != 201:
                raise DeliveryError("the server did not say that it has created the report")
            return
        version = filed.meta and filed.meta.version_id
        unchanged = {"If-Match": f'W/"{version}"'} if version else {}
        path = _path("DiagnosticReport", filed.id)
        self._request("PUT", path, report | {"id": filed.id}, unchanged)

    # Requests

    def _search(self, kind: str, model: type[R], system: str, value: str) -> list[R]:
        """Find resources by identifier. The answer is checked, as a server may ignore a filter."""
        _, body = self._request("GET", f"{kind}?{_query(system, value)}")
        entries = [entry.resource for entry in _decode(body, "Bundle", _Bundle).entry or ()]
        found = [
            _decode(each, kind, model)
            for each in entries
            if _decode(each, None, _Resource).resource_type == kind
        ]
        for resource in found:
            if (system, value) not in ((i.system, i.value) for i in resource.identifier or ()):
                raise DeliveryError(f"the server's search gave a {kind} without that identifier")
        return found

    def _request(
        self,
        method: str,
        path: str,
        resource: object = None,
        conditions: dict[str, str] | None = None,
        *,
        absent_is_ok: bool = False,
    ) -> tuple[int, bytes]:
        headers = {
            "Authorization": f"Bearer {self._tokens.get(self._server, self._key)}",
            "Accept": MEDIA_TYPE,
            "Cache-Control": "no-cache",  # Some servers reuse the result of an earlier search.
            **({"Content-Type": MEDIA_TYPE, "Prefer": "return=minimal"} if resource else {}),
            **(conditions or {}),
        }
        url, deadline = f"{self._base}/{path}", time.monotonic() + REPORT_TIMEOUT_S
        sent = msgspec.json.encode(resource) if resource else None
        try:
            status, body = outbound.request(method, url, headers, deadline, MAX_ANSWER_BYTES, sent)
        except outbound.FetchError as error:
            raise DeliveryError(str(error)) from None
        if status in (200, 201, 204) or (absent_is_ok and status in (404, 410)):
            return status, body
        if status in (401, 403):
            self._tokens.forget(self._server)
        fault = f"HTTP {status} to {method} {re.split('[/?]', path)[0]}"
        raise (RefusedError if resource and status in _REFUSALS else DeliveryError)(fault)


def _path(kind: str, resource_id: str) -> str:
    if not (re.fullmatch(ID, resource_id) and resource_id.strip(".")):
        raise DeliveryError(f"the {kind} has no usable id")
    return f"{kind}/{resource_id}"


def _query(system: str, value: str) -> str:
    """Write a search by identifier. FHIR escapes the separators of a token with a backslash."""
    token = "|".join(re.sub(r"[\\,|$]", r"\\\g<0>", part) for part in (system, value))
    return urlencode({"identifier": token}, quote_via=quote)


def _decode(body: bytes | msgspec.Raw, kind: str | None, model: type[R]) -> R:
    try:
        resource = msgspec.json.decode(wire.without_bom(bytes(body)), type=model, strict=False)
    except msgspec.DecodeError:
        raise DeliveryError("the answer is not FHIR JSON") from None
    if kind and (resource.resource_type != kind or not (resource.id or kind == "Bundle")):
        raise DeliveryError(f"the answer is no {kind}")
    return resource


def _context_of(patient: _Patient) -> PatientContext:
    try:
        born = read_date(patient.birth_date, "birthDate") if patient.birth_date else None
    except RequestError:
        raise UnknownPatientError("the server's patient has no valid birth date") from None
    return PatientContext(born, GENDERS.get(patient.gender or ""))
