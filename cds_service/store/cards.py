"""Stores and searches cards, exactly as they were sent, and the feedback on them."""

from collections import defaultdict
from collections.abc import Collection, Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, fields, replace
from datetime import datetime
from functools import partial
from typing import Any

import msgspec
import sqlalchemy as sa

from cds_service.domain import derive_id, now
from cds_service.domain.cards import CONFIRM_AF, OverrideReason, Section
from cds_service.domain.patients import Patient
from cds_service.store import counts
from cds_service.store import patients as patient_store
from cds_service.store.database import insert, insert_new
from cds_service.store.ecgs import withdrawal_reason
from cds_service.store.paging import Interval, Listing, Page, Paging, one_of, page, walk, within
from cds_service.store.patients import ids_of
from cds_service.store.tables import analyses, assessments, cards, feedback, patients, reports

_BY_ID = (
    sa.select(*cards.c["id", "indicator", "suggestions"], *patients.c["site", "system", "value"])
    .join_from(cards, patients)
    .where(*(column == sa.bindparam(column.name) for column in (cards.c.id, patients.c.site)))
)
_FEEDBACK_IN_FORCE = (
    sa.select(
        cards.c.user_id,
        cards.c.matter.label("dismissal_key"),
        analyses.c.ecg_id,
        *feedback.c["outcome", "reason", "accepted"],
        reports.c.review_number > sa.func.coalesce(analyses.c.review_number, 0),
    )
    .select_from(feedback.join(cards).outerjoin(assessments).outerjoin(analyses))
    .outerjoin(reports, reports.c.ecg_id == analyses.c.ecg_id)
    .where(feedback.c.patient_id.in_(sa.bindparam("patient_ids", expanding=True)))
    .where(feedback.c.holds_until > sa.bindparam("now"))
    .where(withdrawal_reason(analyses.c.ecg_id).is_(None))
    .order_by(*feedback.c["outcome_at", "number"])
)
_LAST_ABOUT = (
    sa.select(cards.c.service, cards.c.created_at, cards.c.matter)
    .select_from(cards.join(assessments).join(analyses))
    .where(cards.c.patient_id.in_(sa.bindparam("patient_ids", expanding=True)))
    .where(*(c == sa.bindparam(c.name) for c in (cards.c.user_id, cards.c.hook, analyses.c.ecg_id)))
    .order_by(cards.c.created_at.desc())
    .limit(1)
)


@dataclass(frozen=True, slots=True)
class SentCard:
    """A card, and the hook call that it answered.

    `matter` is the key under which a dismissal is remembered. `suggestions` gives the name of each
    suggestion by its uuid. `sections` are those of the card's own evidence page.
    """

    id: str
    card: bytes
    service: str
    hook: str
    hook_instance: str
    epic_trigger: str | None
    user_id: str
    assessment_id: str | None
    topic: str
    indicator: str
    matter: str | None
    suggestions: dict[str, str]
    sections: Sequence[Section] | None = None


@dataclass(frozen=True, slots=True)
class StoredCard:
    """What feedback needs to know about a stored card."""

    id: str
    patient: Patient
    indicator: str
    suggestions: Mapping[str, str]


@dataclass(frozen=True, slots=True)
class Feedback:
    outcome: str
    outcome_at: datetime
    reason: str | None
    accepted: list[str]
    holds_until: datetime
    sent: bytes


@dataclass(frozen=True, slots=True)
class FeedbackInForce:
    """Feedback that is still in force, with its card's user, dismissal key and ECG."""

    user_id: str
    dismissal_key: str | None
    ecg_id: str | None
    outcome: str
    reason: str | None
    accepted: list[str]

    @property
    def judges_reading(self) -> bool:
        return CONFIRM_AF in self.accepted or self.reason == OverrideReason.MISREAD


@dataclass(frozen=True, slots=True)
class LastCard:
    """Which service sent a card and when, and the key under which a dismissal is remembered."""

    service: str | None
    sent_at: datetime
    matter: str | None


def add(db: sa.Connection, patient: Patient, sent: SentCard) -> None:
    insert(db, cards, **asdict(sent), patient_id=patient.id, created_at=now())


def find(db: sa.Connection, site: str, card_id: str) -> StoredCard | None:
    row = db.execute(_BY_ID, {"id": card_id, "site": site}).first()
    if row is None:
        return None
    return StoredCard(row.id, patient_store.from_row(row), row.indicator, row.suggestions or {})


def add_feedback(
    db: sa.Connection, card: StoredCard, given: Feedback, comment: str | None
) -> str | None:
    """Return the new feedback's id, or None if the same was stored before."""
    new_id = derive_id(
        card.id, given.outcome, given.outcome_at, given.reason, given.accepted, comment
    )
    row = {"id": new_id, "card_id": card.id, "patient_id": card.patient.id, "created_at": now()}
    return new_id if insert_new(db, feedback, **row, **asdict(given)) else None


def feedback_in_force(db: sa.Connection, identities: Sequence[Patient]) -> list[FeedbackInForce]:
    """Return the feedback on a patient's cards that is still in force, the oldest first.

    Feedback on the cards of a withdrawn ECG is left out. So is an opinion on a reading, that it was
    wrong or that it was AF, once a clinician has reviewed the ECG since.
    """
    chosen = {"patient_ids": [identity.id for identity in identities], "now": now()}
    rows = db.execute(_FEEDBACK_IN_FORCE, chosen)
    found = ((FeedbackInForce(*columns), is_reviewed) for *columns, is_reviewed in rows)
    return [item for item, is_reviewed in found if not (is_reviewed and item.judges_reading)]


def misread_ecg_ids(in_force: Iterable[FeedbackInForce]) -> set[str | None]:
    """Return the ids of the ECGs whose automated reading any clinician has called wrong."""
    return {item.ecg_id for item in in_force if item.reason == OverrideReason.MISREAD}


def last_about(
    db: sa.Connection, identities: Sequence[Patient], user_id: str, hook: str, ecg_id: str
) -> LastCard | None:
    """Return the last card about an ECG that a user was sent on a hook."""
    chosen = {"user_id": user_id, "hook": hook, "ecg_id": ecg_id}
    row = db.execute(_LAST_ABOUT, {"patient_ids": [i.id for i in identities], **chosen}).first()
    return LastCard(*row) if row else None


def recipient_of(db: sa.Connection, card_id: str) -> tuple[Patient, str] | None:
    """Return the patient of a card, and the user to whom it was sent."""
    query = sa.select(cards.c.user_id, patients).join_from(cards, patients)
    row = db.execute(query.where(cards.c.id == card_id)).first()
    return (patient_store.from_row(row), row.user_id) if row else None


# Search


NO_OUTCOME = "none"
OUTCOMES = ("accepted", "overridden", NO_OUTCOME)
_IN_ORDER = feedback.c["outcome_at", "number"]


def last_feedback(column: sa.Column[str]) -> sa.ScalarSelect[str]:
    """Return SQL for a column of the last feedback on a card."""
    of_card = sa.select(column).where(feedback.c.card_id == cards.c.id)
    return of_card.order_by(*(field.desc() for field in _IN_ORDER)).limit(1).scalar_subquery()


OUTCOME = sa.func.coalesce(last_feedback(feedback.c.outcome), NO_OUTCOME)
_ROWS = sa.select(cards, *patients.c["site", "system", "value"]).join_from(cards, patients)


@dataclass(frozen=True, slots=True)
class CardCriteria:
    """A card matches if it has one of the values of each criterion that is not None."""

    patient: Patient | None = None
    assessment_ids: Collection[str] | None = None
    users: Collection[str] | None = None
    services: Collection[str] | None = None
    topics: Collection[str] | None = None
    indicators: Collection[str] | None = None
    outcomes: Collection[str] | None = None
    dates: Sequence[Interval[datetime]] | None = None


@dataclass(frozen=True, slots=True)
class CardWithFeedback:
    """A card as it was sent, to whom, and their feedback with the oldest first."""

    id: str
    patient: Patient
    sent_at: datetime
    user_id: str
    service: str
    hook: str
    hook_instance: str
    assessment_id: str | None
    topic: str
    indicator: str
    card: bytes
    sections: list[Section]
    feedback: list[Feedback]

    @property
    def outcome(self) -> str:
        return self.feedback[-1].outcome if self.feedback else NO_OUTCOME


def with_feedback(db: sa.Connection, card_id: str) -> CardWithFeedback | None:
    """Return a card of any site, as it was sent."""
    return next(
        iter(_with_feedback(db, db.execute(_ROWS.where(cards.c.id == card_id)).all())), None
    )


def search(
    db: sa.Connection, site: str, criteria: CardCriteria, paging: Paging
) -> Page[CardWithFeedback]:
    found = page(
        db, listing(db, site, criteria), paging.counted() if criteria.patient else paging, _ROWS
    )
    return Page(_with_feedback(db, found.items), found.total, found.next)


def every(db: sa.Connection, site: str, criteria: CardCriteria) -> Iterator[list[CardWithFeedback]]:
    return (_with_feedback(db, rows) for rows in walk(db, listing(db, site, criteria), _ROWS))


def listing(db: sa.Connection, site: str, criteria: CardCriteria) -> Listing:
    where = [
        sa.exists().where(patients.c.id == cards.c.patient_id, patients.c.site == site),
        one_of(cards.c.patient_id, ids_of(db, criteria.patient)),
        one_of(cards.c.assessment_id, criteria.assessment_ids),
        one_of(cards.c.user_id, criteria.users),
        one_of(cards.c.service, criteria.services),
        one_of(cards.c.topic, criteria.topics),
        one_of(cards.c.indicator, criteria.indicators),
        one_of(OUTCOME, criteria.outcomes),
        within(cards.c.created_at, criteria.dates),
    ]
    found = Listing(cards.c.id, cards.c.created_at, {"date": cards.c.created_at}, where)
    if replace(criteria, topics=None, indicators=None, dates=None) != CardCriteria():
        return found
    selection = counts.Selection(
        counts.CARDS, site, criteria.topics, criteria.indicators, criteria.dates
    )
    return replace(found, count=partial(counts.total, db, selection))


def _with_feedback(
    db: sa.Connection, rows: Sequence[sa.Row[*tuple[Any, ...]]]
) -> list[CardWithFeedback]:
    by_card = defaultdict(list)
    of_card = sa.select(feedback.c.card_id, *(feedback.c[field.name] for field in fields(Feedback)))
    of_card = of_card.where(feedback.c.card_id.in_([row.id for row in rows]))
    for card_id, *values in db.execute(of_card.order_by(*_IN_ORDER)):
        by_card[card_id].append(Feedback(*values))
    return [
        CardWithFeedback(
            row.id,
            patient_store.from_row(row),
            row.created_at,
            row.user_id,
            row.service,
            row.hook,
            row.hook_instance,
            row.assessment_id,
            row.topic,
            row.indicator,
            row.card,
            msgspec.convert(row.sections or [], list[Section]),
            by_card[row.id],
        )
        for row in rows
    ]
