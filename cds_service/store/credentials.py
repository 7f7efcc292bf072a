"""Credentials: API keys, the signing key, console sessions, trusted EHRs and used JWTs.

The secrets of keys and sessions are stored only as hashes.
"""

import hashlib
import secrets
from collections.abc import Collection, Sequence
from dataclasses import asdict, dataclass
from datetime import datetime, timedelta
from typing import Any

import msgspec
import sqlalchemy as sa

from cds_service.domain import derive_id, now
from cds_service.store import prepared
from cds_service.store.activations import last_change_at
from cds_service.store.database import insert_new
from cds_service.store.tables import api_keys, ehr_settings, signing_keys, used_tokens
from cds_service.store.tables import console_sessions as sessions

_KEYS = sa.select(*api_keys.c["site", "name", "scopes", "created_at", "revoked_at"])
_BY_HASH = _KEYS.add_columns(last_change_at(api_keys.c.site).scalar_subquery()).where(
    api_keys.c.sha256 == sa.bindparam("sha256")
)

SESSION_IDLE_LIMIT = timedelta(minutes=30)
SESSION_LIFETIME = timedelta(hours=12)
_LATEST_EHRS = sa.select(sa.func.max(ehr_settings.c.number)).group_by(
    *ehr_settings.c["site", "name"]
)
_EHRS_IN_FORCE = (
    sa.select(ehr_settings.c.ehr)
    .where(ehr_settings.c.number.in_(_LATEST_EHRS), ehr_settings.c.ehr.is_not(None))
    .order_by(*ehr_settings.c["site", "name"])
)


@dataclass(frozen=True, slots=True)
class ApiKey:
    """An API key. `scopes` is None for a key that has every scope."""

    site: str
    name: str
    scopes: list[str] | None
    created_at: datetime
    revoked_at: datetime | None

    @property
    def agent(self) -> str:
        return f"key:{self.name}"


def add_key(db: sa.Connection, site: str, name: str, scopes: Sequence[str] | None) -> str | None:
    """Return a new secret, or None if the site has ever had a key of that name."""
    secret = f"ecg_{secrets.token_urlsafe(32)}"
    added = insert_new(
        db, api_keys, sha256=_hashed(secret), site=site, name=name, scopes=scopes, created_at=now()
    )
    return secret if added else None


def find_key(db: sa.Connection, secret: str) -> tuple[ApiKey, int | None] | None:
    """Return a key and its site's `activations.last_change`, both of which every request needs."""
    row = prepared.first(db, _BY_HASH, {"sha256": _hashed(secret)})
    return (ApiKey(*row[:-1]), row[-1]) if row else None


def list_keys(db: sa.Connection) -> list[ApiKey]:
    return [ApiKey(*row) for row in db.execute(_KEYS.order_by(api_keys.c.created_at))]


def revoke_key(db: sa.Connection, site: str, name: str) -> bool:
    """Revoke a key, and say whether it was in force."""
    in_force = api_keys.update().filter_by(site=site, name=name, revoked_at=None)
    return db.execute(in_force.values(revoked_at=now())).rowcount > 0


def is_revoked(db: sa.Connection, site: str, agent: str) -> bool:
    """Say whether an agent is a key that has been revoked."""
    named = _KEYS.filter_by(site=site, name=agent.removeprefix("key:"))
    return any(row.revoked_at and ApiKey(*row).agent == agent for row in db.execute(named))


def signing_key(db: sa.Connection) -> str:
    """Return the secret that signs the cards' links and the console's cookie."""
    return str(db.execute(signing_keys.select()).scalar_one())


def renew_signing_key(db: sa.Connection) -> None:
    db.execute(signing_keys.update().values(secret=secrets.token_urlsafe(32)))


def _hashed(secret: str) -> str:
    """Hash a secret for storage. With 256 random bits, a plain SHA-256 is enough."""
    return hashlib.sha256(secret.encode()).hexdigest()


@dataclass(frozen=True, slots=True)
class User:
    """Someone who is signed in to the console.

    `agent` names them in the audit trail, and `name` on the page. `scopes` is None for every scope.
    """

    site: str
    agent: str
    name: str
    scopes: Collection[str] | None


def start_session(db: sa.Connection, user: User) -> str:
    """Start a session, delete the expired ones, and return the new one's secret."""
    db.execute(sessions.delete().where(~_is_live()))
    secret = secrets.token_urlsafe(32)
    row = {"sha256": _hashed(secret), "created_at": now(), "seen_at": now()}
    db.execute(sessions.insert(), row | asdict(user))
    return secret


def find_session(db: sa.Connection, secret: str) -> tuple[User, datetime] | None:
    """Return a live session's user, and when they were last seen."""
    row = db.execute(sessions.select().filter_by(sha256=_hashed(secret)).where(_is_live())).first()
    return (User(row.site, row.agent, row.name, row.scopes), row.seen_at) if row else None


def keep_session_alive(db: sa.Connection, secret: str) -> None:
    db.execute(sessions.update().filter_by(sha256=_hashed(secret)).values(seen_at=now()))


def end_session(db: sa.Connection, secret: str) -> None:
    db.execute(sessions.delete().filter_by(sha256=_hashed(secret)))


def end_all_sessions(db: sa.Connection) -> None:
    db.execute(sessions.delete())


def _is_live() -> sa.ColumnElement[bool]:
    return (sessions.c.seen_at > now() - SESSION_IDLE_LIMIT) & (
        sessions.c.created_at > now() - SESSION_LIFETIME
    )


@dataclass(frozen=True, slots=True)
class Ehr:
    """An EHR that a site trusts. An `issuer` comes with a `jwks_url`, or with its public `keys`."""

    site: str
    name: str
    issuer: str | None = None
    tenant: str | None = None
    jwks_url: str | None = None
    keys: tuple[dict[str, Any], ...] = ()
    fhir_servers: tuple[str, ...] = ()
    origins: tuple[str, ...] = ()

    @property
    def agent(self) -> str:
        return f"ehr:{self.name}"


def put_ehr(db: sa.Connection, site: str, name: str, ehr: Ehr | None) -> None:
    """Replace an EHR's settings. None removes the EHR."""
    db.execute(ehr_settings.insert(), {"site": site, "name": name, "ehr": ehr, "created_at": now()})


def list_ehrs(db: sa.Connection) -> list[Ehr]:
    """Return the settings in force, at every site."""
    return [msgspec.convert(ehr, Ehr) for ehr in db.scalars(_EHRS_IN_FORCE)]


def use_token(db: sa.Connection, issuer: str, token_id: str, keep_until: datetime) -> bool:
    """Note a token, and say whether this is its first use in any process."""
    return insert_new(db, used_tokens, id=derive_id(issuer, token_id), keep_until=keep_until)


def forget_expired_tokens(db: sa.Connection) -> None:
    db.execute(used_tokens.delete().where(used_tokens.c.keep_until < now()))
