"""Writes, seals and searches the audit trail.

An event is written in the transaction of what it records. Events are sealed afterwards, a batch at
a time, each seal hashing the one before it, so that requests share no lock on the chain's end.

A seal also covers the rows that its events stored. The lists of their columns in `COVERED` are a
stored format: a change to one needs a new kind of event.
"""

import hashlib
from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Sequence
from dataclasses import dataclass
from datetime import datetime
from enum import StrEnum
from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa

from cds_service.domain import now
from cds_service.domain.patients import Patient
from cds_service.store import counts, prepared
from cds_service.store import patients as patient_store
from cds_service.store.database import Database, insert
from cds_service.store.paging import (
    Interval,
    Listing,
    Page,
    Paging,
    one_of,
    one_of_many,
    page,
    walk,
    within,
)
from cds_service.store.patients import ids_of
from cds_service.store.tables import (
    IS_HOOK_CALL,
    UtcDateTime,
    analyses,
    assessments,
    audit_events,
    audit_seals,
    cards,
    ecgs,
    feedback,
    patients,
    purges,
    reissues,
    reviews,
)

SEAL_BATCH = 1000
_SEALING = "audit seal"  # the key of the lock that a process holds while it seals

CHAINED = (
    *audit_events.c["number", "recorded_at", "site", "agent", "action", "patient_id"],
    *audit_events.c["entity", "entity_sha256", "rows_sha256"],
)
_UNSEALED = audit_events.c.seal.is_(None)
_TO_SEAL = sa.select(*CHAINED).where(_UNSEALED).order_by(audit_events.c.number).limit(SEAL_BATCH)
_SEAL_ONE = audit_events.update().where(audit_events.c.number == sa.bindparam("event"))

Row = sa.Row[*tuple[Any, ...]]
_ECG_COLUMNS = (
    "number effective taken_at encounter notes alarm setting observation files created_at"
)
_ANALYSIS_COLUMNS = "number id ecg_id models code_version result urgency finding created_at"
_ASSESSMENT_COLUMNS = (
    "number network code_version evidence risk created_at"
    " site kind finding alarm suppressed encounter occurred_at probability"
)
_CARD_COLUMNS = (
    "assessment_id hook_instance user_id created_at"
    " service hook epic_trigger topic indicator matter suggestions"
)
_FEEDBACK_COLUMNS = (
    "number card_id patient_id outcome outcome_at reason accepted holds_until created_at"
)
_REVIEW_COLUMNS = "number assessment_id ecg_id truth comment agent created_at"


class Action(StrEnum):
    RECEIVE = "receive"
    ASSESS = "assess"
    REISSUE = "reissue"
    CARD = "card"
    HOOK = "hook"
    READ = "read"
    SEARCH = "search"
    REFUSE = "refuse"
    ADD_KEY = "add-key"
    REVOKE_KEY = "revoke-key"
    SET_UNIT = "set-unit"
    FEEDBACK = "feedback"
    MUTE = "mute"
    SET_TRUST = "set-trust"
    SET_WEBHOOK = "set-webhook"
    NOTIFY = "notify"
    SUPPRESS = "suppress"
    WITHDRAW = "withdraw"
    REINSTATE = "reinstate"
    CORRECT_PATIENT = "correct-patient"
    ADT = "adt"
    MERGE = "merge"
    UNMERGE = "unmerge"
    ACTIVATE = "activate"
    ROLL_BACK = "roll-back"
    VIEW = "view"
    SIGN_IN = "sign-in"
    SIGN_OUT = "sign-out"
    EXPORT = "export"
    REPORT = "report"
    REVIEW = "review"
    REPLAY = "replay"
    PURGE = "purge"
    ADOPT = "adopt"
    RETRY = "retry"
    REANALYZE = "reanalyze"


@dataclass(frozen=True, slots=True)
class Checkpoint:
    """The end of the hash chain at some time. A copy kept elsewhere shows later tampering."""

    seal: int
    sha256: str

    def __str__(self) -> str:
        return f"{self.seal}:{self.sha256}"


def record(
    db: sa.Connection,
    agent: str,
    action: Action,
    concerning: Patient | str,
    entity: str | None = None,
    content: bytes | None = None,
) -> None:
    """Add an event about a patient, or about a site. The hash of `content` is kept with it."""
    patient = concerning if isinstance(concerning, Patient) else None
    event = {
        "recorded_at": now(),
        "site": patient.site if patient else concerning,
        "agent": agent,
        "action": action.value,
        "patient_id": patient and patient.id,
        "entity": entity,
        "entity_sha256": content and hashlib.sha256(content).hexdigest(),
    }
    insert(db, audit_events, **event)


def record_each(
    db: sa.Connection, agent: str, action: Action, stored: Iterable[Patient], entity: str
) -> None:
    """Add the same event about each of some stored patients, in one statement."""
    constants = (sa.literal(text) for text in (agent, action.value, entity))
    chosen = one_of_many(db, patients.c.id, [patient.id for patient in stored])
    events = sa.select(sa.literal(now(), UtcDateTime), *constants, patients.c.site, patients.c.id)
    columns = "recorded_at", "agent", "action", "entity", "site", "patient_id"
    db.execute(audit_events.insert().from_select(columns, events.where(chosen)))


def has_unsealed(db: sa.Connection) -> bool:
    return bool(db.scalar(sa.select(sa.exists().where(_UNSEALED))))


def has_events(db: sa.Connection, site: str) -> bool:
    return bool(db.scalar(sa.select(sa.exists().where(audit_events.c.site == site))))


def checkpoint(db: sa.Connection) -> Checkpoint | None:
    last = db.execute(audit_seals.select().order_by(audit_seals.c.number.desc()).limit(1)).first()
    return Checkpoint(last.number, last.sha256) if last else None


def seal(db: sa.Connection) -> int:
    """Seal the oldest unsealed events, each with the hash of its rows, and return how many."""
    patient_store.lock_keys(db, [_SEALING])  # The chain has one end, so processes take turns.
    last = checkpoint(db) or Checkpoint(0, "")
    if not (events := prepared.rows(db, _TO_SEAL, {})):
        return 0
    covered = row_hashes(db, events, content=False)
    rows = {number: item.rows for number, item in covered.items() if item}
    sha256 = chain(last.sha256, [(*event[:-1], rows.get(event.number)) for event in events])
    number = last.seal + 1
    insert(db, audit_seals, number=number, sha256=sha256, created_at=now())
    if plain := [event.number for event in events if event.number not in rows]:
        chosen = one_of_many(db, audit_events.c.number, plain)
        db.execute(audit_events.update().values(seal=number).where(chosen))
    if hashed := [{"event": item, "seal": number, "rows_sha256": rows[item]} for item in rows]:
        prepared.execute(db, _SEAL_ONE, hashed)
    counts.add_sealed(db, number)
    return len(events)


def seal_all(database: Database) -> None:
    with database.reading() as db:
        sealing = has_unsealed(db)
    while sealing:
        with database.writing() as db:
            sealing = seal(db) == SEAL_BATCH


def chain(previous: str, events: Iterable[Sequence[Any]]) -> str:
    """Hash some events' `CHAINED` columns onto the previous seal's hash.

    A NULL `rows_sha256` is left out, so that seals from before that column still verify.
    """
    columns = [event if event[-1] else event[:-1] for event in events]
    return hashlib.sha256(msgspec.json.encode([previous, *columns])).hexdigest()


@dataclass(frozen=True, slots=True)
class Covered:
    """The rows whose hash is sealed with one kind of event.

    The event's entity is `prefix` followed by `id`. The hash of `content` is taken when the event
    is written, and that of `rows` when it is sealed. `added` are columns that came after the first
    seals. Each is hashed with the rows unless it is NULL, so that those seals still verify.
    """

    prefix: str
    id: sa.Column[str]
    rows: sa.Select[*tuple[Any, ...]]
    content: sa.Column[bytes] | None = None
    added: Sequence[sa.ColumnElement[Any]] = ()


def _columns(table: sa.Table, names: str) -> list[sa.ColumnElement[Any]]:
    """Return some of a table's columns. JSON is cast to text, so that it is hashed as stored."""
    columns = (table.c[name] for name in names.split())
    return [
        (sa.cast(column, sa.Text) if isinstance(column.type, sa.JSON) else column).label(None)
        for column in columns
    ]


_PATIENT_COLUMNS = _columns(patients, "id site system value")

# By the action of the event that stored the rows.
COVERED = {
    "receive": Covered(
        "Observation/",
        ecgs.c.id,
        sa.select(*_columns(ecgs, _ECG_COLUMNS), *_PATIENT_COLUMNS).join_from(ecgs, patients),
        added=[sa.case((ecgs.c.is_backload, 1)), *_columns(ecgs, "hl7_order")],
    ),
    "assess": Covered(
        "RiskAssessment/",
        assessments.c.id,
        sa.select(
            *_columns(assessments, _ASSESSMENT_COLUMNS),
            *_columns(analyses, _ANALYSIS_COLUMNS),
            *_PATIENT_COLUMNS,
        )
        .join_from(assessments, analyses)
        .join_from(assessments, patients),
        assessments.c.resource,
        [analyses.c.review_number],
    ),
    "reissue": Covered(
        "RiskAssessment/",
        reissues.c.id,
        sa.select(*_columns(reissues, "number assessment_id follows created_at")),
    ),
    "card": Covered(
        "Card/",
        cards.c.id,
        sa.select(*_columns(cards, _CARD_COLUMNS), *_PATIENT_COLUMNS).join_from(cards, patients),
        cards.c.card,
        [sa.cast(cards.c.sections, sa.Text)],
    ),
    "feedback": Covered(
        "Feedback/",
        feedback.c.id,
        sa.select(*_columns(feedback, _FEEDBACK_COLUMNS)),
        feedback.c.sent,
    ),
    "review": Covered("Review/", reviews.c.id, sa.select(*_columns(reviews, _REVIEW_COLUMNS))),
    "purge": Covered(
        "Observation/", purges.c.ecg_id, sa.select(*_columns(purges, "job_id created_at"))
    ),
}
# A migration writes an `adopt` event for each record that was sealed without the hash of its rows.
_ADOPTED = {COVERED[action].prefix: action for action in ("receive", "assess", "card", "feedback")}


@dataclass(frozen=True, slots=True)
class Hashes:
    rows: str
    content: str | None


def row_hashes(
    db: sa.Connection, events: Iterable[Row], *, content: bool
) -> dict[int, Hashes | None]:
    """Hash the rows that each event covers, by the event's number. None means they are gone."""
    found: dict[int, Hashes | None] = {}
    wanted: dict[str, dict[str, list[int]]] = defaultdict(lambda: defaultdict(list))
    for event in events:
        kind, slash, name = (event.entity or "").partition("/")
        action = _ADOPTED.get(kind + slash) if event.action == "adopt" else event.action
        if action in COVERED:
            wanted[action][name].append(event.number)
            found[event.number] = None
    for action, numbers in wanted.items():
        covered = COVERED[action]
        content_column = covered.content if content and covered.content is not None else sa.null()
        rows = covered.rows.add_columns(covered.id, *covered.added, content_column).where(
            one_of_many(db, covered.id, numbers)
        )
        width = len(covered.rows.selected_columns) + 1
        for *columns, sent in db.execute(rows):
            hashed = columns[:width] + [each for each in columns[width:] if each is not None]
            of_row = Hashes(_sha256(msgspec.json.encode(hashed)), sent and _sha256(sent))
            found.update(dict.fromkeys(numbers[columns[width - 1]], of_row))
    return found


def _sha256(content: bytes | str) -> str:
    return hashlib.sha256(content.encode() if isinstance(content, str) else content).hexdigest()


# Search


ENTITIES = {
    "RiskAssessment": assessments,
    "Observation": ecgs,
    "DiagnosticReport": ecgs,
    "Card": cards,
}

_EVENT = audit_events.c
_USER = sa.case(
    (_EVENT.action == Action.HOOK.value, _EVENT.entity),
    (
        _EVENT.action == Action.CARD.value,
        sa.select(cards.c.user_id)
        .where(cards.c.id == sa.func.substr(_EVENT.entity, len("Card/") + 1))
        .scalar_subquery(),
    ),
    (
        _EVENT.action == Action.FEEDBACK.value,
        sa.select(cards.c.user_id)
        .join_from(feedback, cards)
        .where(feedback.c.id == sa.func.substr(_EVENT.entity, len("Feedback/") + 1))
        .scalar_subquery(),
    ),
)
_ROWS = sa.select(
    audit_events, *patients.c["system", "value"], _USER.label("user_id")
).outerjoin_from(audit_events, patients, patients.c.id == _EVENT.patient_id)


@dataclass(frozen=True, slots=True)
class EventCriteria:
    """An event matches if it has one of the values of each criterion that is not None.

    `agents` are callers, or the EHR's users for whom a hook was called.
    `entities` are references to the kinds of record in `ENTITIES`.
    """

    patient: Patient | None = None
    numbers: Collection[int] | None = None
    agents: Collection[str] | None = None
    actions: Collection[str] | None = None
    entities: Collection[str] | None = None
    dates: Sequence[Interval[datetime]] | None = None


@dataclass(frozen=True, slots=True)
class StoredEvent:
    """An audit event.

    `patient` is None despite a `patient_id` if the patient was searched for but never stored.
    `user_id` is the EHR's user for whom a hook was called.
    """

    number: int
    recorded_at: datetime
    site: str
    agent: str
    action: str
    patient_id: str | None
    patient: Patient | None
    entity: str | None
    entity_sha256: str | None
    user_id: str | None


def search(
    db: sa.Connection, site: str, criteria: EventCriteria, paging: Paging
) -> Page[StoredEvent]:
    listing = _listing(db, site, criteria)
    found = page(db, listing, paging if listing.among else paging.counted(), _ROWS)
    return found.map(lambda row: _event(row, criteria.patient))


def every(db: sa.Connection, site: str, criteria: EventCriteria) -> Iterator[list[StoredEvent]]:
    for rows in walk(db, _listing(db, site, criteria), _ROWS):
        yield [_event(row, criteria.patient) for row in rows]


def _listing(db: sa.Connection, site: str, criteria: EventCriteria) -> Listing:
    orders = {"date": _EVENT.recorded_at, "_lastUpdated": _EVENT.recorded_at}
    actions = [value.value for value in Action] if criteria.actions is None else criteria.actions
    by_agent = one_of(_EVENT.agent, criteria.agents)
    dates = within(_EVENT.recorded_at, criteria.dates)
    is_narrow = (criteria.patient, criteria.numbers, criteria.entities) != (None, None, None)
    if criteria.agents and db.scalar(_patients_seen_by(site, criteria.agents).limit(1)):
        by_user = one_of(_USER, criteria.agents)
        if not is_narrow:  # Each card has a hook call, so a user's events are found by patient.
            seen = _EVENT.patient_id.in_(_patients_seen_by(site, criteria.agents))
            of_users = sa.select(_EVENT.number).where(seen, by_user, dates)
            of_callers = sa.select(_EVENT.number).filter_by(site=site).where(by_agent, dates)
            numbers = sa.union_all(of_users.correlate(None), of_callers.correlate(None))
            by_agent, is_narrow = _EVENT.number.in_(numbers), True
        else:
            by_agent |= by_user
    where = [by_agent, dates]
    if not is_narrow:
        where.append(_EVENT.site == site)
        selection = counts.Selection(counts.EVENTS, site, actions, criteria.agents, criteria.dates)
        among, count = (_EVENT.action, actions), partial(counts.total, db, selection)
        return Listing(_EVENT.number, _EVENT.number, orders, where, among, count=count)

    if criteria.entities is not None:
        # A record's events are found through its patient, so entities need no index.
        where += [
            one_of(_EVENT.patient_id, set(_patients_of(db, criteria.entities))),
            sa.or_(sa.false(), *(_EVENT.entity.startswith(value) for value in criteria.entities)),
        ]
    where += [
        _EVENT.site + "" == site,  # Appending "" keeps the planner off the site's indexes.
        one_of(_EVENT.patient_id, ids_of(db, criteria.patient)),
        one_of(_EVENT.number, criteria.numbers),
        one_of(_EVENT.action, criteria.actions),
    ]
    return Listing(_EVENT.number, _EVENT.number, orders, where)


def _patients_seen_by(site: str, users: Collection[str]) -> sa.Select[str]:
    call = audit_events.alias("call").c
    return sa.select(call.patient_id).where(
        IS_HOOK_CALL, call.site == site, one_of(call.entity, users)
    )


def _patients_of(db: sa.Connection, entities: Collection[str]) -> Iterator[str]:
    for kind, table in ENTITIES.items():
        ids = [value.removeprefix(f"{kind}/") for value in entities if value.startswith(f"{kind}/")]
        owners = sa.select(patients).join_from(table, patients).where(table.c.id.in_(ids))
        for row in db.execute(owners.distinct()).all() if ids else ():
            yield from ids_of(db, patient_store.from_row(row)) or ()


def _event(row: Row, named: Patient | None) -> StoredEvent:
    patient = named if named and named.id == row.patient_id else None
    return StoredEvent(
        row.number,
        row.recorded_at,
        row.site,
        row.agent,
        row.action,
        row.patient_id,
        patient_store.from_row(row) if row.value else patient,
        row.entity,
        row.entity_sha256,
        row.user_id,
    )
