"""Use cases: find out who is calling, by an API key, a JWT, a console session or a card's link."""

from collections.abc import Collection
from dataclasses import dataclass
from datetime import datetime, timedelta
from hashlib import sha256

import sqlalchemy as sa
from itsdangerous import BadData, SignatureExpired, URLSafeTimedSerializer

from cds_service.domain import now
from cds_service.domain.errors import ForbiddenError
from cds_service.domain.patients import Patient
from cds_service.domain.scopes import Scope
from cds_service.store import assessments, audit, cards, credentials
from cds_service.store.credentials import User
from cds_service.store.database import Database
from cds_service.usecases.context import AppContext
from cds_service.usecases.dispatch import Dispatcher
from cds_service.usecases.registry import ActiveModels

DATABASE_UNREACHABLE = (sa.exc.OperationalError, sa.exc.TimeoutError)
"""The errors that these functions raise while the database is down or does not answer."""

# A session's time of last use is saved at most this often, so that most views need no write for it.
_KEEP_ALIVE_INTERVAL = timedelta(minutes=1)

_LINK_REMEDY = "Open the patient's chart again for a new one"
_INVALID_LINK = f"This link is not valid. {_LINK_REMEDY}"


@dataclass(frozen=True, slots=True)
class Caller:
    """An authenticated client or user. `scopes` is None if they have every scope.

    `active` is what their site has in service, if that was read along with their credential.
    """

    site: str
    agent: str
    scopes: Collection[str] | None
    active: ActiveModels | None = None

    def may(self, scope: Scope) -> bool:
        return self.scopes is None or scope in self.scopes


@dataclass(frozen=True, slots=True)
class RequestContext:
    """`agent` names the caller in the audit trail, who can reach only the records of `site`."""

    app: AppContext
    dispatcher: Dispatcher
    site: str
    agent: str
    active: ActiveModels


def context_of(app: AppContext, dispatcher: Dispatcher, caller: Caller) -> RequestContext:
    if not (active := caller.active):
        with app.database.reading() as db:
            active = app.registry.at(db, caller.site)
    return RequestContext(app, dispatcher, caller.site, caller.agent, active)


def audit_refusal(app: AppContext, about: Patient | str, agent: str, entity: str | None) -> None:
    """Record that an agent was refused an endpoint or a record, of a patient or at a site."""
    with app.database.writing() as db:
        audit.record(db, agent, audit.Action.REFUSE, about, entity)


# API keys and JWTs


def caller_with_key(app: AppContext, secret: str, endpoint: str | None) -> Caller | None:
    """Return the holder of a valid API key. The use of a revoked key is audited."""
    with app.database.reading() as db:
        if not (found := credentials.find_key(db, secret)):
            return None
        key, last_change = found
        if not key.revoked_at:
            active = app.registry.after(db, key.site, last_change)
            return Caller(key.site, key.agent, key.scopes, active)
    audit_refusal(app, key.site, key.agent, endpoint)
    return None


def use_jwt_once(
    database: Database, issuer: str, token_id: str, keep_until: datetime, *, forget_expired: bool
) -> bool:
    """Record that a JWT has been used. Return False if it was used before."""
    with database.writing() as db:
        if forget_expired:
            credentials.forget_expired_tokens(db)
        return credentials.use_token(db, issuer, token_id, keep_until)


# Console sessions


def cookie_signing_key(app: AppContext) -> str:
    with app.database.reading() as db:
        return credentials.signing_key(db)


def start_session(app: AppContext, user: User) -> str:
    """Sign a user in, and return the secret that their cookie is to hold."""
    with app.database.writing() as db:
        secret = credentials.start_session(db, user)
        audit.record(db, user.agent, audit.Action.SIGN_IN, user.site)
    return secret


def resume_session(app: AppContext, secret: str, endpoint: str | None) -> User | None:
    """Return the user of a live session, and extend it.

    If the user's API key has since been revoked, the session ends, and the refusal of `endpoint`
    is audited.
    """
    with app.database.reading() as db:
        if not (found := credentials.find_session(db, secret)):
            return None
        user, seen_at = found
        is_revoked = credentials.is_revoked(db, user.site, user.agent)
    if is_revoked:
        audit_refusal(app, user.site, user.agent, endpoint)
        end_session(app, secret)
        return None
    if now() - seen_at > _KEEP_ALIVE_INTERVAL:
        with app.database.writing() as db:
            credentials.keep_session_alive(db, secret)
    return user


def end_session(app: AppContext, secret: str) -> None:
    with app.database.writing() as db:
        if found := credentials.find_session(db, secret):
            user, _ = found
            audit.record(db, user.agent, audit.Action.SIGN_OUT, user.site)
        credentials.end_session(db, secret)


# The token in a card's link is signed and short-lived. It lets one user read one assessment, and
# the card's own page. It is signed for the assessment, or for the card if that has none.


def new_link_token(db: sa.Connection, assessment_id: str | None, card_id: str, agent: str) -> str:
    """Sign the id of the stored card, which records the user, and the agent that fired the hook."""
    return _signer(db, assessment_id or card_id).dumps([card_id, agent])


def user_of_link(app: AppContext, assessment_id: str, token: str, via: str | None = None) -> User:
    """Return the user whom a link was made for, or raise `ForbiddenError`.

    A link also opens the assessment that supersedes its own. In that case `via` is the id of the
    assessment that the link was made for.
    """
    with app.database.reading() as db:
        if via and not (via.isprintable() and _supersedes(db, assessment_id, via)):
            raise ForbiddenError(_INVALID_LINK)
    return _user_of_token(app, via or assessment_id, token, f"RiskAssessment/{assessment_id}")


def user_of_card_link(app: AppContext, card_id: str, token: str) -> User:
    """Return the user whom the link to a card's own page was made for, as `user_of_link` does."""
    with app.database.reading() as db:
        card = cards.with_feedback(db, card_id)
    signed_for = (card.assessment_id if card else None) or card_id
    return _user_of_token(app, signed_for, token, f"Card/{card_id}", only_card=card_id)


def _user_of_token(
    app: AppContext, signed_for: str, token: str, entity: str, only_card: str | None = None
) -> User:
    with app.database.reading() as db:
        signer, refusal = _signer(db, signed_for), None
        try:
            card_id, agent = signer.loads(token, max_age=app.settings.link_lifetime_s)
        except SignatureExpired:
            (card_id, agent), refusal = (
                signer.loads(token),
                f"This link has expired. {_LINK_REMEDY}",
            )
        except BadData:
            raise ForbiddenError(_INVALID_LINK) from None
        recipient = cards.recipient_of(db, card_id)
        if not recipient or only_card not in (None, card_id):
            raise ForbiddenError(_INVALID_LINK)
        patient, user_id = recipient
        if not _still_has_access(db, patient.site, agent):
            refusal = "The system that this link was made for no longer has access"

    user = User(patient.site, f"{user_id} via {agent}", user_id, [Scope.READ])
    if refusal:
        audit_refusal(app, patient, user.agent, entity)
        raise ForbiddenError(refusal)
    return user


def _supersedes(db: sa.Connection, assessment_id: str, earlier_id: str) -> bool:
    earlier = assessments.find_stored(db, earlier_id)
    return bool(earlier and not earlier.withdrawn and earlier.superseded_by == assessment_id)


def _still_has_access(db: sa.Connection, site: str, agent: str) -> bool:
    if agent.startswith("ehr:"):
        return any((ehr.site, ehr.agent) == (site, agent) for ehr in credentials.list_ehrs(db))
    return not credentials.is_revoked(db, site, agent)


def _signer(db: sa.Connection, signed_for: str) -> URLSafeTimedSerializer:
    return URLSafeTimedSerializer(
        credentials.signing_key(db),
        salt=f"evidence/{signed_for}",
        signer_kwargs={"key_derivation": "hmac", "digest_method": sha256},
    )
