"""Each site's history of putting its own models, network, codes or choices of topics in service.

A digest of None stands for what the package ships, which is where every site starts.
"""

from dataclasses import asdict, dataclass
from datetime import datetime
from enum import StrEnum

import sqlalchemy as sa

from cds_service.domain import now
from cds_service.domain.errors import SetupError
from cds_service.store import audit, prepared
from cds_service.store.tables import activations


class Kind(StrEnum):
    MODELS = "models"
    NETWORK = "network"
    CODES = "codes"
    TOPICS = "topics"


@dataclass(frozen=True, slots=True)
class Activation:
    """One change. `earlier` is the stack of digests to roll back to, with the next one last."""

    digest: str | None
    earlier: list[str | None]
    note: str
    agent: str
    created_at: datetime


def last_change_at(site: sa.ColumnElement[str]) -> sa.Select[int]:
    """Return SQL for `last_change`."""
    return sa.select(sa.func.max(activations.c.number)).where(activations.c.site == site)


_NEWEST_FIRST = (
    sa.select(*activations.c["digest", "earlier", "note", "agent", "created_at"])
    .filter_by(site=sa.bindparam("site"), kind=sa.bindparam("kind"))
    .order_by(activations.c.number.desc())
)
_LAST_CHANGE = last_change_at(sa.bindparam("site"))
_ACTIVE = _NEWEST_FIRST.with_only_columns(activations.c.digest).limit(1)


def active(db: sa.Connection, site: str, kind: Kind) -> str | None:
    """Return the digest in service."""
    digest: str | None = db.scalar(_ACTIVE, {"site": site, "kind": kind.value})
    return digest


def last_change(db: sa.Connection, site: str) -> int | None:
    """Return a number that grows with every change at a site."""
    number: int | None = prepared.first(db, _LAST_CHANGE, {"site": site})[0]
    return number


def history(db: sa.Connection, site: str, kind: Kind) -> list[Activation]:
    """Return every change, the newest first."""
    rows = db.execute(_NEWEST_FIRST, {"site": site, "kind": kind.value})
    return [Activation(*row) for row in rows]


def sites(db: sa.Connection, kind: Kind) -> list[str]:
    """Name the sites that have ever made a change."""
    return sorted(db.scalars(sa.select(activations.c.site).filter_by(kind=kind.value).distinct()))


def activate(
    db: sa.Connection,
    agent: str,
    site: str,
    kind: Kind,
    digest: str | None,
    note: str = "",
    *,
    undoable: bool = True,
) -> None:
    """Put stored models, a network or codes in service.

    Unless the change is `undoable`, a later rollback skips the digest that it replaces.
    """
    current, earlier = _state(db, site, kind)
    if digest != current:
        earlier = [*earlier, current] if undoable else earlier
        _add(db, audit.Action.ACTIVATE, site, kind, Activation(digest, earlier, note, agent, now()))


def roll_back(db: sa.Connection, agent: str, site: str, kind: Kind) -> str | None:
    """Undo the last activation that is still in force, and return the digest then in service."""
    _, earlier = _state(db, site, kind)
    if not earlier:
        raise SetupError(f"Site {site} has no activation of {kind} to roll back.")
    restored = Activation(earlier[-1], earlier[:-1], "rolled back", agent, now())
    _add(db, audit.Action.ROLL_BACK, site, kind, restored)
    return restored.digest


def lock(db: sa.Connection) -> None:
    """Make other activations wait until this transaction ends. Readers do not wait."""
    if db.dialect.name == "postgresql":  # SQLite has one writer anyway
        db.exec_driver_sql("LOCK TABLE activations IN EXCLUSIVE MODE")


def _state(db: sa.Connection, site: str, kind: Kind) -> tuple[str | None, list[str | None]]:
    lock(db)
    last = db.execute(_NEWEST_FIRST.limit(1), {"site": site, "kind": kind.value}).first()
    return (last.digest, last.earlier) if last else (None, [])


def _add(
    db: sa.Connection, action: audit.Action, site: str, kind: Kind, change: Activation
) -> None:
    db.execute(activations.insert(), asdict(change) | {"site": site, "kind": kind.value})
    entity = f"{kind}:{change.digest or 'packaged'} {change.note}".strip()
    audit.record(db, change.agent, action, site, entity)
