"""Exports the assessments, audit events or cards that match a search, as NDJSON or CSV.

An export is streamed a batch at a time, oldest first. CSV cells are escaped against formulas.
Ids keep their prefix, such as `Patient/`, or a spreadsheet would take 00123 for a number.
"""

import csv
import io
import re
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from dataclasses import dataclass
from datetime import datetime
from typing import Any

import msgspec
import sqlalchemy as sa

from cds_service.audit.trail import write_audit_event
from cds_service.fhir.risk_assessment import as_served
from cds_service.fhir.subjects import reference_to
from cds_service.store import assessment_search, audit, cards
from cds_service.store.assessments import StoredAssessment
from cds_service.store.audit import StoredEvent
from cds_service.store.cards import CardWithFeedback
from cds_service.store.database import Database

FORMATS = {"ndjson": "application/x-ndjson", "csv": "text/csv"}

ExportCriteria = assessment_search.AssessmentCriteria | audit.EventCriteria | cards.CardCriteria

# A spreadsheet runs a cell that starts with one of these signs as a formula (CSV injection). Where
# its separator is a semicolon or a tab, it also starts a cell after one of those.
_FORMULA = re.compile(r"""(^|[;\t\r\n])(?=[\s"]*[=+\-@\uff1d\uff0b\uff0d\uff20])""")

_CELL_WRITERS: Mapping[type, Callable[[Any], str]] = {
    str: lambda text: _FORMULA.sub(r"\1'", text),
    datetime: datetime.isoformat,
    bool: lambda flag: "yes" if flag else "no",
    type(None): lambda _: "",
}

ASSESSMENT_COLUMNS = [
    "assessment",
    "patient",
    "encounter",
    "observation",
    "date",
    "method",
    "alarm",
    "finding",
    "probability",
    "risk",
    "could_be_suppressed",
    "withdrawn",
    "models",
    "twelve_lead",
    "superseded_by",
]
EVENT_COLUMNS = ["number", "recorded", "agent", "action", "patient", "user", "entity"]
CARD_COLUMNS = [
    "card",
    "sent",
    "patient",
    "user",
    "service",
    "hook",
    "assessment",
    "topic",
    "indicator",
    "summary",
    "outcome",
    "reason",
    "comment",
]


def assessment_row(assessment: StoredAssessment) -> list[object]:
    facets = assessment.facets
    return [
        f"RiskAssessment/{assessment.id}",
        assessment.patient.reference,
        facets.encounter and f"Encounter/{facets.encounter}",
        f"Observation/{facets.ecg_id}",
        facets.occurred_at,
        facets.method,
        facets.alarm,
        facets.finding,
        facets.probability,
        facets.risk,
        facets.suppressed,
        assessment.withdrawn,
        f"sha256:{facets.models}",
        facets.twelve_lead,
        assessment.superseded_by and f"RiskAssessment/{assessment.superseded_by}",
    ]


def event_row(event: StoredEvent) -> list[object]:
    patient = event.patient.reference if event.patient else event.patient_id
    details = event.agent, event.action, patient, event.user_id, event.entity
    return [event.number, event.recorded_at, *details]


def card_row(card: CardWithFeedback) -> list[object]:
    last = card.feedback[-1] if card.feedback else None
    sent = msgspec.json.decode(last.sent) if last else {}
    override = sent.get("overrideReason") or sent.get("overrideReasons") or {}
    return [
        f"Card/{card.id}",
        card.sent_at,
        card.patient.reference,
        card.user_id,
        card.service,
        card.hook,
        card.assessment_id and f"RiskAssessment/{card.assessment_id}",
        card.topic,
        card.indicator,
        msgspec.json.decode(card.card)["summary"],
        card.outcome,
        last and last.reason,
        override.get("userComment"),
    ]


def card_json(card: CardWithFeedback) -> bytes:
    """Return a card as it was sent, with its feedback as it came, on one line."""
    return msgspec.json.encode(
        {
            "id": card.id,
            "sent": card.sent_at,
            "patient": reference_to(card.patient),
            "user": card.user_id,
            "service": card.service,
            "hook": card.hook,
            "hookInstance": card.hook_instance,
            "assessment": card.assessment_id and f"RiskAssessment/{card.assessment_id}",
            "outcome": card.outcome,
            "card": msgspec.Raw(card.card),
            **({"sections": card.sections} if card.sections else {}),
            "feedback": [
                msgspec.Raw(msgspec.json.format(feedback.sent, indent=-1))
                for feedback in card.feedback
            ],
        }
    )


def as_csv(rows: Iterable[Iterable[object]]) -> bytes:
    text = io.StringIO()
    csv.writer(text).writerows(
        [_CELL_WRITERS.get(type(cell), str)(cell) for cell in row] for row in rows
    )
    return text.getvalue().encode()


@dataclass(frozen=True, slots=True)
class _RecordType:
    """How one type of record is read from the store, and written as JSON or as a row of CSV."""

    batches: Callable[[sa.Connection, str, Any], Iterator[list[Any]]]
    json: Callable[[Any], bytes]
    columns: Sequence[str]
    row: Callable[[Any], list[object]]


_RECORD_TYPES = {
    "assessments": _RecordType(
        assessment_search.every,
        as_served,
        ASSESSMENT_COLUMNS,
        assessment_row,
    ),
    "events": _RecordType(
        audit.every,
        write_audit_event,
        EVENT_COLUMNS,
        event_row,
    ),
    "cards": _RecordType(
        cards.every,
        card_json,
        CARD_COLUMNS,
        card_row,
    ),
}


def export(
    database: Database,
    site: str,
    agent: str,
    records: str,
    output_format: str,
    criteria: ExportCriteria,
    search: str,
) -> Iterator[bytes]:
    """Audit an export under the text of its `search`, and return the stream.

    `records` is `assessments`, `events` or `cards`. The stream audits the export for each further
    patient before it yields a record of theirs.
    """
    record_type, entity = _RECORD_TYPES[records], f"{records}.{output_format}?{search}"
    with database.writing() as db:
        audit.record(db, agent, audit.Action.EXPORT, criteria.patient or site, entity)

    def stream() -> Iterator[bytes]:
        audited = {None, criteria.patient}
        if output_format == "csv":
            yield as_csv([record_type.columns])
        with database.reading() as db:
            for batch in record_type.batches(db, site, criteria):
                if unaudited := {record.patient for record in batch} - audited:
                    with database.writing() as writer:
                        audit.record_each(writer, agent, audit.Action.EXPORT, unaudited, entity)
                    audited |= unaudited
                if output_format == "csv":
                    yield as_csv(map(record_type.row, batch))
                else:
                    yield b"".join(record_type.json(record) + b"\n" for record in batch)

    return stream()
