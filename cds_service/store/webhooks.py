"""Each site's destinations, and the outbox of events and reports on their way to them.

An event has a delivery of its own, with a fixed body. A report has one delivery for each
destination, which is queued again for each new version and always sends the current one. Only one
sender at a time holds a delivery's lease, so an older version cannot overtake a newer one.
"""

import uuid
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass, fields
from datetime import datetime, timedelta
from enum import StrEnum
from typing import Any, NamedTuple

import msgspec
import sqlalchemy as sa

from cds_service.domain import now
from cds_service.domain.destinations import REPORT, Destination
from cds_service.domain.patients import Patient
from cds_service.store import prepared
from cds_service.store.database import insert_new, read_again, read_once
from cds_service.store.tables import UtcDateTime, client_keys, deliveries, ecgs, webhooks

# Destinations. The last row of a name is the one that counts.

_LATER = webhooks.alias("later")
_CURRENT = (
    sa.select(*(webhooks.c[column.name] for column in fields(Destination)))
    .where(
        ~sa.exists().where(
            _LATER.c.site == webhooks.c.site,
            _LATER.c.name == webhooks.c.name,
            _LATER.c.number > webhooks.c.number,
        )
    )
    .order_by(webhooks.c.site, webhooks.c.name)
)
_AT_SITE = _CURRENT.where(webhooks.c.site == sa.bindparam("site"))


def add(db: sa.Connection, destination: Destination) -> None:
    db.execute(webhooks.insert(), asdict(destination) | {"created_at": now()})
    read_again(db)


def ever_set(db: sa.Connection, site: str | None = None) -> list[Destination]:
    """Return the destinations, including those that were removed."""

    def read() -> list[Destination]:
        rows = prepared.rows(db, _CURRENT if site is None else _AT_SITE, {"site": site})
        return [msgspec.convert(row._asdict(), Destination) for row in rows]

    return read_once(db, (webhooks, site), read)


def in_force(db: sa.Connection, site: str | None = None) -> list[Destination]:
    return [destination for destination in ever_set(db, site) if destination.events]


def find(db: sa.Connection, site: str, name: str) -> Destination | None:
    return next((each for each in in_force(db, site) if each.name == name), None)


# The private keys, as JWKs, with which this service authenticates to FHIR servers


def keys_by_algorithm(db: sa.Connection) -> dict[str, dict[str, Any]]:
    return {
        row.algorithm: row.jwk for row in db.execute(client_keys.select().order_by("algorithm"))
    }


def add_key(db: sa.Connection, algorithm: str, jwk: dict[str, Any]) -> None:
    """Store a key, unless there is one for this algorithm."""
    insert_new(db, client_keys, algorithm=algorithm, jwk=jwk)


def delete_keys(db: sa.Connection) -> None:
    db.execute(client_keys.delete())


# The outbox


class DeliveryState(StrEnum):
    PENDING = "pending"
    DELIVERED = "delivered"
    FAILED = "failed"
    CANCELLED = "cancelled"


REMOVED = "removed"
"""The outcome of a delivery that was cancelled because its destination had been removed."""


class DeliveryLane(NamedTuple):
    """The deliveries of one type of event to one destination. Only these wait behind each other."""

    site: str
    webhook: str
    event: str


@dataclass(frozen=True, slots=True)
class Sent:
    """The last version of a report that a destination may have received, and under whom.

    It `is_declined` if the destination has said no to every message so far.
    """

    subject: Patient
    version: int
    is_declined: bool = False


@dataclass(frozen=True, slots=True)
class Delivery:
    """An event or a report in the outbox. It is claimed for a `lease`, as a job is.

    `webhook` names the destination. A report has no `body`, and its `revision` rises each time that
    it is queued again.
    """

    id: str
    site: str
    webhook: str
    event: str
    patient_id: str
    ecg_id: str
    body: bytes
    expires_at: datetime
    attempts: int = 0
    lease: str | None = None
    revision: int = 1
    sent: Sent | None = None


_COLUMNS = [deliveries.c[column.name] for column in fields(Delivery)]
_PENDING = deliveries.c.state == DeliveryState.PENDING
_UNDELIVERED = deliveries.c.state.in_([DeliveryState.PENDING, DeliveryState.FAILED])
_DUE = _PENDING & (deliveries.c.due_at <= sa.bindparam("now"))
_LANES = sa.select(*deliveries.c["site", "webhook", "event"]).where(_DUE).distinct()
_FIRST_DUE = (
    sa.select(deliveries.c.id)
    .filter_by(**{name: sa.bindparam(f"its_{name}") for name in DeliveryLane._fields})
    .where(_DUE)
    .order_by(deliveries.c.attempts, deliveries.c.due_at)
    .limit(sa.bindparam("limit"))
)
_CLAIM = (
    deliveries.update()
    .where(deliveries.c.id.in_(_FIRST_DUE.correlate(None)), _DUE)
    .values(attempts=deliveries.c.attempts + 1)
    .returning(*_COLUMNS)
)


def add_delivery(db: sa.Connection, delivery: Delivery) -> bool:
    times = {"due_at": now(), "created_at": now()}
    return insert_new(db, deliveries, **asdict(delivery), state=DeliveryState.PENDING, **times)


def lanes_due(db: sa.Connection) -> list[DeliveryLane]:
    return [DeliveryLane(*row) for row in db.execute(_LANES, {"now": now()})]


def any_untried(db: sa.Connection) -> bool:
    """Say whether any event has yet to end its first attempt."""
    untried = _PENDING, deliveries.c.outcome.is_(None), deliveries.c.event != REPORT
    return bool(db.scalar(sa.select(sa.exists().where(*untried))))


def claim_deliveries(
    db: sa.Connection, lane: DeliveryLane, limit: int, lease: timedelta
) -> list[Delivery]:
    """Take deliveries that are due, first attempts before retries."""
    chosen = {f"its_{name}": value for name, value in lane._asdict().items()}
    leased = {"due_at": now() + lease, "lease": uuid.uuid4().hex}
    return _deliveries(db.execute(_CLAIM, {"now": now(), "limit": limit, **chosen, **leased}).all())


def record_attempt(
    db: sa.Connection, delivery: Delivery, state: DeliveryState, outcome: str, due: datetime
) -> None:
    """Note how an attempt ended, and end its lease.

    A delivery that was cancelled meanwhile is not retried. One that was queued again is due now.
    """
    leased = deliveries.update().filter_by(id=delivery.id, lease=delivery.lease)
    ended = leased.filter_by(revision=delivery.revision).where(_PENDING)
    if not db.execute(ended.values(state=state, outcome=outcome, due_at=due, lease=None)).rowcount:
        db.execute(leased.values(due_at=now(), lease=None))


def cancel_deliveries(db: sa.Connection, ecg_id: str, events: Collection[str]) -> set[str]:
    """Cancel the pending events about an ECG, and name the webhooks that may have received one."""
    about = deliveries.c.ecg_id == ecg_id, deliveries.c.event.in_(events)
    db.execute(deliveries.update().where(*about, _PENDING).values(state=DeliveryState.CANCELLED))
    return set(db.scalars(sa.select(deliveries.c.webhook).where(*about, deliveries.c.attempts > 0)))


def latest_body(db: sa.Connection, ecg_id: str, events: Collection[str]) -> bytes | None:
    """Return the body of the latest of these events about an ECG."""
    bodies = sa.select(deliveries.c.body).filter_by(ecg_id=ecg_id)
    bodies = bodies.where(deliveries.c.event.in_(events))
    return db.scalars(bodies.order_by(deliveries.c.created_at.desc()).limit(1)).first()


def _deliveries(rows: Sequence[sa.Row[*tuple[Any, ...]]]) -> list[Delivery]:
    return [msgspec.convert(row, Delivery, from_attributes=True) for row in rows]


# Reports in the outbox


def requeue(db: sa.Connection, delivery_id: str, expires_at: datetime) -> bool:
    """Have a report sent again, after any attempt that is under way. Say whether it was there."""
    return bool(_requeue(db, expires_at, deliveries.c.id == delivery_id))


def requeue_removed(db: sa.Connection, destination: Destination, expires_at: datetime) -> int:
    """Queue the reports again that were cancelled while a destination was removed."""
    cancelled = deliveries.c.state == DeliveryState.CANCELLED, deliveries.c.outcome == REMOVED
    return _requeue(db, expires_at, *_to(destination), *cancelled)


def _requeue(db: sa.Connection, expires_at: datetime, *chosen: sa.ColumnElement[bool]) -> int:
    at = sa.literal(now(), UtcDateTime)
    again = deliveries.update().values(
        state=DeliveryState.PENDING,
        revision=deliveries.c.revision + 1,
        attempts=0,
        outcome=sa.case((_UNDELIVERED, deliveries.c.outcome)),
        due_at=sa.case((deliveries.c.lease.is_(None), at), else_=deliveries.c.due_at),
        created_at=sa.case((_UNDELIVERED, deliveries.c.created_at), else_=at),
        expires_at=expires_at,
    )
    return db.execute(again.where(*chosen)).rowcount


def note_sent(db: sa.Connection, delivery: Delivery, sent: Sent | None, lease: timedelta) -> bool:
    """Note what a destination is about to hold, and renew the lease.

    Return False if the lease is lost, or if the report was queued again or dismissed meanwhile.
    """
    held = deliveries.update().filter_by(
        id=delivery.id, lease=delivery.lease, revision=delivery.revision
    )
    return bool(db.execute(held.where(_PENDING).values(sent=sent, due_at=now() + lease)).rowcount)


def reports_of(db: sa.Connection, stored: Collection[Patient]) -> list[tuple[Delivery, bool]]:
    """Return the deliveries of some patients' reports, and whether each is still undelivered."""
    theirs = sa.select(ecgs.c.id).where(ecgs.c.patient_id.in_([each.id for each in stored]))
    query = sa.select(*_COLUMNS, _UNDELIVERED.label("is_undelivered")).filter_by(event=REPORT)
    rows = db.execute(query.where(deliveries.c.ecg_id.in_(theirs))).all()
    return list(zip(_deliveries(rows), (bool(row.is_undelivered) for row in rows), strict=True))


def dismiss(db: sa.Connection, delivery_id: str) -> None:
    chosen = deliveries.update().filter_by(id=delivery_id).where(_UNDELIVERED)
    db.execute(chosen.values(state=DeliveryState.CANCELLED, outcome="dismissed"))


# What has not been delivered


class Undelivered(NamedTuple):
    id: str
    ecg_id: str
    patient_id: str
    state: str
    outcome: str | None
    created_at: datetime


class Backlog(NamedTuple):
    """The numbers of deliveries that wait, and that were given up.

    `fault` is the latest cause of failure. `oldest` is when the oldest pending one was queued.
    """

    pending: int
    failed: int
    fault: str | None
    oldest: datetime | None


def undelivered(db: sa.Connection, destination: Destination) -> list[Undelivered]:
    """Return the deliveries that wait or were given up, the oldest first."""
    query = sa.select(*deliveries.c[Undelivered._fields]).where(*_to(destination), _UNDELIVERED)
    return [Undelivered(*row) for row in db.execute(query.order_by(deliveries.c.created_at))]


def backlog(db: sa.Connection, destination: Destination) -> Backlog:
    chosen = *_to(destination), _UNDELIVERED
    counted = sa.select(
        sa.func.count().filter(_PENDING),
        sa.func.count().filter(~_PENDING),
        sa.func.min(deliveries.c.created_at).filter(_PENDING),
    )
    pending, failed, oldest = db.execute(counted.where(*chosen)).one()
    faults = sa.select(deliveries.c.outcome).where(*chosen, deliveries.c.outcome.is_not(None))
    fault = db.scalar(faults.order_by(deliveries.c.due_at.desc()).limit(1))
    return Backlog(pending, failed, fault, oldest)


def _to(destination: Destination) -> tuple[sa.ColumnElement[bool], ...]:
    return deliveries.c.site == destination.site, deliveries.c.webhook == destination.name
