"""What an operator manages: API keys, EHRs, units, webhooks, site files and the audit trail.

Each change is committed together with its audit event, in which `agent` names the operator.
These functions take the database alone, so that a command can run them without loading any model.
"""

import uuid
from collections.abc import Collection, Iterator, Sequence
from dataclasses import astuple, dataclass, replace
from typing import TYPE_CHECKING, get_args

import msgspec
import sqlalchemy as sa
from urllib3.util import parse_url

from cds_service.domain.destinations import Destination
from cds_service.domain.errors import ConflictError, NotFoundError, UnusableError
from cds_service.domain.scopes import DEFAULT_SITE
from cds_service.store import (
    activations,
    audit,
    blobs,
    credentials,
    monitors,
    verification,
    webhooks,
)
from cds_service.store.database import Database
from cds_service.webhooks import FINDINGS, Event, envelope, new_secret, sender
from cds_service.webhooks.errors import DeliveryError

if TYPE_CHECKING:
    from knowledge.network import AfNetwork

SANDBOX_ISSUER = "https://sandbox.cds-hooks.org"
SANDBOX_SITE = "sandbox"


def check_site_exists(db: sa.Connection, site: str) -> None:
    """Refuse a site that has no key, EHR, patient or setting, since its name is likely mistyped."""
    with_keys = {DEFAULT_SITE, *(key.site for key in credentials.list_keys(db))}
    if site not in with_keys and not audit.has_events(db, site):
        raise NotFoundError(
            f"There is no site {site!r}. A site begins with its first key: see `ecg-cds keys add`."
        )


# API keys


def add_key(
    database: Database, agent: str, site: str, name: str, scopes: Sequence[str] | None
) -> str:
    """Create an API key and return its secret. With `scopes` of None, the key has every scope."""
    with database.writing() as db:
        secret = credentials.add_key(db, site, name, scopes)
        if secret is None:
            raise ConflictError(
                f"The name {name!r} is taken. The audit trail knows keys by name, so pick another."
            )
        audit.record(db, agent, audit.Action.ADD_KEY, site, f"key:{name}")
    return secret


def revoke_key(database: Database, agent: str, site: str, name: str) -> None:
    with database.writing() as db:
        if not credentials.revoke_key(db, site, name):
            raise NotFoundError(f"Site {site!r} has no key {name!r} in force.")
        audit.record(db, agent, audit.Action.REVOKE_KEY, site, f"key:{name}")


def renew_signing_key(database: Database, agent: str) -> None:
    """Replace the key that signs links and cookies. It is shared, so every site is audited."""
    with database.writing() as db:
        credentials.renew_signing_key(db)
        credentials.end_all_sessions(db)
        for site in sorted({DEFAULT_SITE, *(key.site for key in credentials.list_keys(db))}):
            audit.record(db, agent, audit.Action.REVOKE_KEY, site, "signing-key")


def list_keys(database: Database) -> list[credentials.ApiKey]:
    with database.reading() as db:
        return credentials.list_keys(db)


# Trusted EHRs


def set_ehr(database: Database, agent: str, ehr: credentials.Ehr) -> None:
    """Add a trusted EHR, or replace all its settings."""
    if (ehr.issuer or "").rstrip("/") == SANDBOX_ISSUER and ehr.site != SANDBOX_SITE:
        raise UnusableError(
            "The sandbox's private key is published, so anyone can sign as it. It is allowed only"
            f" with --site {SANDBOX_SITE}, which must hold no real patient."
        )
    with database.writing() as db:
        for other in credentials.list_ehrs(db):
            has_same_issuer = ehr.issuer and (other.issuer, other.tenant) == (
                ehr.issuer,
                ehr.tenant,
            )
            if has_same_issuer and (other.site, other.name) != (ehr.site, ehr.name):
                raise ConflictError(
                    f"{other.name!r} at site {other.site!r} has this issuer and tenant."
                    " A token must lead to one site."
                )
        credentials.put_ehr(db, ehr.site, ehr.name, ehr)
        change = f"{ehr.agent} {msgspec.json.encode(ehr).decode()}"
        audit.record(db, agent, audit.Action.SET_TRUST, ehr.site, change)


def remove_ehr(database: Database, agent: str, site: str, name: str) -> None:
    with database.writing() as db:
        if not any((ehr.site, ehr.name) == (site, name) for ehr in credentials.list_ehrs(db)):
            raise NotFoundError(f"Site {site!r} has no EHR {name!r}.")
        credentials.put_ehr(db, site, name, None)
        audit.record(db, agent, audit.Action.SET_TRUST, site, f"ehr:{name} removed")


def list_ehrs(database: Database) -> list[credentials.Ehr]:
    with database.reading() as db:
        return credentials.list_ehrs(db)


# Alarm settings of hospital units


def set_unit(database: Database, agent: str, setting: monitors.UnitSetting) -> str:
    """Replace a unit's settings for one alarm type. Return their summary, as it is audited."""
    summary = f"suppression {'on' if setting.suppress else 'off'}"
    summary += f", deadline {setting.deadline_s:g} s" if setting.deadline_s else ""
    with database.writing() as db:
        monitors.add_unit_setting(db, setting)
        change = f"unit:{setting.unit} {setting.alarm} {astuple(setting.limits)} {summary}"
        audit.record(db, agent, audit.Action.SET_UNIT, setting.site, change)
    return summary


def list_units(database: Database) -> list[monitors.UnitSetting]:
    with database.reading() as db:
        return monitors.list_unit_settings(db)


# Webhooks


@dataclass(frozen=True, slots=True)
class WebhookStatus:
    """A webhook without its secrets, and the number of deliveries that it has not accepted."""

    name: str
    site: str
    server: str
    events: list[str]
    pending: int
    failed: int
    last_error: str | None


def set_webhook(
    database: Database,
    agent: str,
    site: str,
    name: str,
    url: str,
    events: Collection[str],
    *,
    rotate_secret: bool = False,
) -> str | None:
    """Add or change a webhook. Return its signing secret if that is new.

    With no `events`, it subscribes to the ECG findings.
    """
    subscribed = sorted(set(events or (event.value for event in FINDINGS)))
    with database.writing() as db:
        existing = None if rotate_secret else webhooks.find(db, site, name)
        secret = existing.secret if existing else new_secret()
        webhook = Destination(site, name, url, secret, subscribed)
        check_name_is_free(db, webhook)
        webhooks.add(db, webhook)
        change = f"webhook:{name} {server_of(url)} {','.join(subscribed)}"
        change += "" if existing else " new secret"
        audit.record(db, agent, audit.Action.SET_WEBHOOK, site, change)
    return None if existing else secret


def remove_webhook(database: Database, agent: str, site: str, name: str) -> None:
    with database.writing() as db:
        webhooks.add(db, replace(_require_webhook(db, site, name), secret="", events=[]))
        audit.record(db, agent, audit.Action.SET_WEBHOOK, site, f"webhook:{name} removed")


def send_test_event(database: Database, site: str, name: str) -> str | None:
    """Post a signed `test` event to a webhook. Return the error if it is not accepted."""
    with database.reading() as db:
        webhook = _require_webhook(db, site, name)
    body = envelope(Event.TEST, site, {})
    try:
        sender.post(sender.connections(), webhook, str(uuid.uuid4()), body)
    except DeliveryError as error:
        return str(error)
    return None


def list_webhooks(database: Database) -> list[WebhookStatus]:
    with database.reading() as db:
        return [
            WebhookStatus(
                webhook.name,
                webhook.site,
                server_of(webhook.url),
                webhook.events,
                *webhooks.backlog(db, webhook)[:3],
            )
            for webhook in webhooks.in_force(db)
            if not webhook.ehr
        ]


def check_name_is_free(db: sa.Connection, new: Destination) -> None:
    """Refuse a name that another kind of destination has had, since deliveries refer to it."""
    for old in webhooks.ever_set(db, new.site):
        if old.name == new.name and type(old.ehr) is not type(new.ehr):
            raise ConflictError(
                f"{new.name!r} has been the name of a webhook or another kind of destination."
                " Pick another."
            )


def _require_webhook(db: sa.Connection, site: str, name: str) -> Destination:
    if (webhook := webhooks.find(db, site, name)) and not webhook.ehr:
        return webhook
    raise NotFoundError(f"Site {site!r} has no webhook {name!r}.")


def server_of(url: str) -> str:
    """Return a URL's scheme, host and port. The rest is never shown, since it may hold a token."""
    parts = parse_url(url)
    return f"{parts.scheme}://{parts.netloc}"


# A site's own files. `kind` is a value of `activations.Kind`.


def activate_file(
    database: Database, agent: str, site: str, kind: str, content: bytes, note: str
) -> str:
    """Store a site's Bayesian network or code sets, activate them, and return their digest."""
    with database.writing() as db:
        digest = blobs.put(db, content)
        activations.activate(db, agent, site, activations.Kind(kind), digest, note)
    return digest


def activate_network(
    database: Database, agent: str, site: str, network: "AfNetwork", note: str
) -> str:
    """Activate a Bayesian network, if it passes validation in every care setting."""
    from knowledge.context import Setting
    from knowledge.network import open_network
    from knowledge.validation import validate

    if network.digest == open_network("wanyana-2022").digest:
        raise UnusableError("wanyana-2022 is for study, and cannot be served to patients.")
    for setting in get_args(Setting):
        if refusal := validate(network, setting).refusal:
            raise UnusableError(refusal)
    return activate_file(database, agent, site, "network", network.content, note)


def roll_back_file(database: Database, agent: str, site: str, kind: str) -> str | None:
    """Undo the last activation. Return the digest now active, which is None for the shipped one."""
    with database.writing() as db:
        return activations.roll_back(db, agent, site, activations.Kind(kind))


def activation_history(database: Database, site: str, kind: str) -> list[activations.Activation]:
    with database.reading() as db:
        return activations.history(db, site, activations.Kind(kind))


# The audit trail


def seal_audit_trail(database: Database) -> audit.Checkpoint | None:
    """Seal all events into the hash chain, and return its end. An empty trail has none."""
    audit.seal_all(database)
    with database.reading() as db:
        return audit.checkpoint(db)


def verify_audit_trail(
    database: Database, checkpoints: Sequence[tuple[int, str]], *, waveforms: bool
) -> Iterator[str]:
    """Describe each way in which the trail, or a row that it covers, has been altered."""
    expected = [audit.Checkpoint(*checkpoint) for checkpoint in checkpoints]
    with database.engine.connect() as db:
        yield from verification.faults(db, expected, waveforms=waveforms)
