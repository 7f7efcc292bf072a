"""The search parameters of each kind of record, and their conversion to search criteria."""

import re
from collections.abc import Callable, Collection, Iterable
from datetime import datetime

from cds_service.audit.exports import ExportCriteria
from cds_service.audit.trail import CODES, USER_REFERENCE
from cds_service.domain.errors import RequestError
from cds_service.domain.reports import ReportStatus
from cds_service.fhir.diagnostic_report import (
    CATEGORIES,
    IDENTIFIER_SYSTEM,
    STATEMENT_SYSTEM,
    ecg_id_in,
)
from cds_service.fhir.lead_codes import LOINC, LOINC_ECG
from cds_service.fhir.resources import NAMESPACE, TERMINOLOGY
from cds_service.rest.search import SearchQuery, period_of
from cds_service.store import assessment_search, audit
from cds_service.store import cards as card_store
from cds_service.store.database import Database
from cds_service.store.ecgs import EcgCriteria
from cds_service.store.facets import FINDINGS, MODEL_DIGITS, RISKS
from cds_service.store.paging import Interval
from cds_service.store.report_search import ReportCriteria
from inference.statements import CATALOGUE, Severity
from knowledge.codes import SNOMED

Parameters = dict[str, tuple[str, str]]
"""Each name, with its FHIR type and what it means."""

PAGING: Parameters = {
    "_count": ("number", "The size of a page."),
    "_sort": ("string", "An order, with `-` before it to reverse it."),
    "_summary": ("token", "`count` gives the number of matches alone."),
    "_total": ("token", "`accurate` counts the matches however many they are."),
}
_PATIENT: Parameters = {
    "patient": ("reference", "`123`, `Patient/123` or `system|value`."),
    "subject": ("reference", "The same as `patient`."),
}
_RESOURCE: Parameters = {**_PATIENT, "_id": ("token", "The id that this service gave.")}
OBSERVATION: Parameters = {
    **_RESOURCE,
    "_lastUpdated": ("date", "When the ECG arrived, or was last withdrawn or reinstated."),
    "status": ("token", "The status that was sent, or `entered-in-error` if it is withdrawn."),
    "date": ("date", "When the ECG was taken."),
}
DIAGNOSTIC_REPORT: Parameters = {
    **_RESOURCE,
    "_lastUpdated": ("date", "When the report last changed. Polling by it misses no change."),
    "status": ("token", f"{', '.join(f'`{status}`' for status in ReportStatus)}."),
    "date": ("date", "When the ECG was taken."),
    "issued": ("date", "The same as `_lastUpdated`."),
    "conclusion": ("token", "The SNOMED CT code of a statement, or its own code, such as `af`."),
    "identifier": ("token", "The report's identifier, which a copy in the EHR has too."),
    "category": ("token", "`EC` or `LP29708-2`, which every report has."),
    "code": ("token", "LOINC's `11524-6`, which every report has."),
}
RISK_ASSESSMENT: Parameters = {
    **_RESOURCE,
    "_lastUpdated": ("date", "When the assessment was issued."),
    "status": ("token", "`final`, `amended` if superseded, or `entered-in-error` if withdrawn."),
    "encounter": ("reference", "The Encounter in which the ECG was taken."),
    "observation": ("reference", "The stored Observation that was assessed."),
    "date": ("date", "When the ECG was taken, or the alarm sounded."),
    "method": ("token", "`ecg-rhythm` or `alarm-triage`."),
    "finding": ("token", "The rhythm, or the verdict."),
    "severity": ("token", f"The severity of an ECG: {', '.join(f'`{s}`' for s in Severity)}."),
    "statement": ("token", "The code of one of an ECG's statements, such as `af` or `pause`."),
    "risk": ("token", "The qualitative risk of AF, or of a true alarm."),
    "probability": ("number", "The probability of AF, or of a true alarm, as a percentage."),
    "model-version": ("token", f"A model set's SHA-256, or its first {MODEL_DIGITS} digits."),
    "superseded": ("token", "`false` leaves out the assessments that a newer one has superseded."),
}
_AGENT: Parameters = {
    "agent": ("reference", "Who did it, such as `key:my-ehr`, or a hook call's `userId`."),
    "_lastUpdated": ("date", "When it was recorded."),
}
AUDIT_EVENT: Parameters = {
    **_RESOURCE,
    **_AGENT,
    "agent-name": ("string", "The same as `agent`."),
    "date": ("date", "When it happened."),
    "entity": ("reference", "A RiskAssessment, DiagnosticReport, Observation or Card, as TYPE/ID."),
    "type": ("token", "The kind of event, in FHIR's or DICOM's terms."),
    "subtype": ("token", "What was done, such as `read`, `card` or `add-key`."),
    "action": ("token", "`C`, `R`, `U`, `D` or `E`."),
    "outcome": ("token", "`0`, or `4` for a refusal."),
}
PROVENANCE: Parameters = {
    **_RESOURCE,
    **_AGENT,
    "target": ("reference", "The RiskAssessment."),
    "recorded": ("date", "When the assessment was made."),
}
CARD: Parameters = {
    **_PATIENT,
    "assessment": ("reference", "The RiskAssessment that the card rests on."),
    "user": ("token", "The hook's `userId`."),
    "service": ("token", "The id of the CDS service."),
    "topic": ("token", "The code of the card's topic."),
    "indicator": ("token", "`info`, `warning` or `critical`."),
    "outcome": ("token", "The last feedback: `accepted`, `overridden` or `none`."),
    "date": ("date", "When the card was sent."),
}
DEFINITION: Parameters = {
    "_id": ("token", "The last part of its canonical URL."),
    "url": ("uri", "Its canonical URL."),
    "status": ("token", "`active`, which all of them are."),
}
REPORT: Parameters = {
    "from": ("date", "The first year, month, day or moment."),
    "to": ("date", "The last, which is included."),
    "model-version": RISK_ASSESSMENT["model-version"],
}

UNIT_REPORT: Parameters = {
    "unit": ("string", "The hospital unit. It is required."),
    "from": ("date", "The first day, in the site's time zone. By default there are 30 days."),
    "to": ("date", "The last day, which is included. By default it is today."),
}

EXPORT_PARAMETERS = {"assessments": RISK_ASSESSMENT, "events": AUDIT_EVENT, "cards": CARD}

_NUMBER = re.compile(r"[1-9][0-9]{0,17}")
_METHODS = dict.fromkeys(FINDINGS, f"{NAMESPACE}/CodeSystem/method")
_FINDINGS = {finding: "" for findings in FINDINGS.values() for finding in findings}
_RISKS = dict.fromkeys(RISKS, f"{TERMINOLOGY}/risk-probability")
_OBSERVATION_STATUS = "http://hl7.org/fhir/observation-status"
_OBSERVATION_STATUSES = dict.fromkeys(
    [
        "registered",
        "preliminary",
        "final",
        "amended",
        "corrected",
        "cancelled",
        "entered-in-error",
        "unknown",
    ],
    _OBSERVATION_STATUS,
)
_REPORT_STATUSES = dict.fromkeys(
    [*_OBSERVATION_STATUSES, "partial", "appended"], "http://hl7.org/fhir/diagnostic-report-status"
)
_CONCLUSIONS = dict.fromkeys(CATALOGUE, STATEMENT_SYSTEM) | {
    each.snomed: SNOMED
    for entry in CATALOGUE.values()
    for each in (entry, *entry.variants.values())
    if each.snomed
}


def reports(query: SearchQuery, site: str) -> ReportCriteria:
    query.codes("category", CATEGORIES)  # Every report has each one, so this only checks the value.
    ids = [query.values("_id"), query.values("identifier", _reports_with_identifier)]
    code_sets = query.code_sets("code", dict.fromkeys(LOINC_ECG, LOINC))
    if any(LOINC_ECG[0] not in codes for codes in code_sets):
        ids.append(set())  # No report has LOINC's other code for an ECG, so nothing matches.
    return ReportCriteria(
        patient=query.patient(site),
        ids=_in_all(ids),
        statuses=query.codes("status", _REPORT_STATUSES),
        conclusions=query.code_sets("conclusion", _CONCLUSIONS),
        dates=query.dates("date"),
        updates=query.dates("_lastUpdated", "issued"),
    )


def observations(query: SearchQuery, site: str) -> tuple[EcgCriteria, Collection[str] | None]:
    """Return the criteria, and the statuses that are asked for."""
    patient, ids = query.patient(site), query.values("_id")
    if not patient and ids is None:
        raise RequestError("one of patient, subject and _id is required", "patient")
    criteria = EcgCriteria(patient, ids, query.dates("date"), query.dates("_lastUpdated"))
    return criteria, query.codes("status", _OBSERVATION_STATUSES)


def assessments(query: SearchQuery, site: str) -> assessment_search.AssessmentCriteria:
    return assessment_search.AssessmentCriteria(
        patient=query.patient(site),
        ids=query.values("_id"),
        encounters=query.ids("encounter", "Encounter"),
        ecg_ids=query.ids("observation", "Observation"),
        methods=query.codes("method", _METHODS),
        findings=query.codes("finding", _FINDINGS),
        severities=query.codes("severity", dict.fromkeys(map(str, Severity), "")),
        statements=query.codes("statement", dict.fromkeys(CATALOGUE, "")),
        risks=query.codes("risk", _RISKS),
        models=models(query),
        dates=query.dates("date"),
        probabilities=query.numbers("probability"),
        issued=query.dates("_lastUpdated"),
        statuses=query.codes("status", _OBSERVATION_STATUSES),
        current_only=query.one("superseded", ["false"]) is not None,
    )


def events(query: SearchQuery, site: str) -> audit.EventCriteria:
    actions, ids = set(CODES), query.values("_id")
    for name in "type", "subtype", "action", "outcome":
        coded = {action: getattr(codes, name) for action, codes in CODES.items()}
        wanted = query.codes(name, {code: system for system, code in coded.values()})
        actions -= {each for each in coded if wanted is not None and coded[each][1] not in wanted}
    return audit.EventCriteria(
        patient=query.patient(site),
        agents=_agents(query),
        actions=actions,
        numbers=None if ids is None else [int(each) for each in ids if _NUMBER.fullmatch(each)],
        entities=query.values("entity", _entity),
        dates=query.dates("date", "_lastUpdated"),
    )


def provenances(query: SearchQuery, site: str) -> audit.EventCriteria:
    targets = _in_all([query.ids("target", "RiskAssessment"), query.values("_id")])
    named = (each for target in targets or () for each in _entity(f"RiskAssessment/{target}"))
    return audit.EventCriteria(
        patient=query.patient(site),
        agents=_agents(query),
        entities=None if targets is None else list(named),
        dates=query.dates("recorded", "_lastUpdated"),
    )


def cards(query: SearchQuery, site: str) -> card_store.CardCriteria:
    return card_store.CardCriteria(
        patient=query.patient(site),
        assessment_ids=query.ids("assessment", "RiskAssessment"),
        users=query.values("user"),
        services=query.values("service"),
        topics=query.values("topic"),
        indicators=query.codes("indicator", dict.fromkeys(("info", "warning", "critical"), "")),
        outcomes=query.codes("outcome", dict.fromkeys(card_store.OUTCOMES, "")),
        dates=query.dates("date"),
    )


def period(query: SearchQuery) -> Interval[datetime]:
    first, last = query.one("from"), query.one("to")
    start = period_of(first, "from")[0] if first else None
    end = period_of(last, "to")[1] if last else None
    if start and end and start >= end:
        raise RequestError("is before the start of the period", "to")
    return Interval(start, end)


def models(query: SearchQuery) -> Collection[str] | None:
    def read(text: str) -> list[str]:
        if not re.fullmatch(f"[0-9a-f]{{{MODEL_DIGITS},64}}", text.lower()):
            raise RequestError(f"must be {MODEL_DIGITS} to 64 hex digits", "model-version")
        return [text.lower()]

    return query.values("model-version", read)


def parse_export_search(
    database: Database, site: str, records: str, pairs: Iterable[tuple[str, str]]
) -> tuple[ExportCriteria, str]:
    """Return the criteria of an export, and its search as the audit trail records it."""
    parsers: dict[str, Callable[[SearchQuery, str], ExportCriteria]] = {
        "assessments": assessments,
        "events": events,
        "cards": cards,
    }
    query = SearchQuery(pairs, EXPORT_PARAMETERS[records], database)
    return parsers[records](query, site), str(query)


def _agents(query: SearchQuery) -> Collection[str] | None:
    def read(text: str) -> list[str]:
        """A user may be named by an absolute reference, as `ECG_CDS_EHR_FHIR_URL` writes them."""
        name = text.removeprefix(f"{NAMESPACE}/agent|")
        return [name, *USER_REFERENCE.findall(name)]

    return _in_all(query.values(name, read) for name in ("agent", "agent:identifier", "agent-name"))


def _in_all(given: Iterable[Collection[str] | None]) -> set[str] | None:
    some = [set(each) for each in given if each is not None]
    return set.intersection(*some) if some else None


def _reports_with_identifier(text: str) -> list[str]:
    ecg_id = ecg_id_in(text.removeprefix(f"{IDENTIFIER_SYSTEM}|"))
    return [ecg_id] if ecg_id else []


def _entity(text: str) -> list[str]:
    """Accept only a whole id, since a partial one would match other records by its prefix."""
    found = re.search(rf"(?:^|/)((?:{'|'.join(audit.ENTITIES)})/([^/]+))\Z", text)
    if not found:
        raise RequestError(f"must be {' or '.join(audit.ENTITIES)}, / and an id", "entity")
    return [found[1]] if re.fullmatch(r"[0-9a-f-]{36}", found[2]) else []
