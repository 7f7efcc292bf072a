"""What an operator manages to deliver reports and verdicts: destinations, keys and retries."""

import uuid
from collections.abc import Collection
from typing import get_args

import msgspec
import sqlalchemy as sa

from cds_service.domain import now
from cds_service.domain.destinations import (
    REPORT,
    VERDICT,
    AlarmManager,
    Algorithm,
    Destination,
    Ehr,
    FhirServer,
)
from cds_service.domain.errors import NotFoundError, UnusableError
from cds_service.domain.scopes import DEFAULT_SITE
from cds_service.store import audit, patients, webhooks
from cds_service.store.database import Database
from cds_service.usecases.administration import check_name_is_free, check_site_exists, server_of
from cds_service.webhooks import mllp, reports, smart
from cds_service.webhooks.errors import DeliveryError
from cds_service.webhooks.fhir_client import FhirClient
from cds_service.webhooks.sender import REPORT_TIMEOUT_S


def set_destination(
    database: Database, agent: str, site: str, name: str, url: str, ehr: Ehr
) -> None:
    """Add a destination, or replace all its settings."""
    if isinstance(ehr, FhirServer):
        make_keys(database, agent)
    destination = Destination(
        site, name, url, "", [VERDICT if isinstance(ehr, AlarmManager) else REPORT], ehr
    )
    with database.writing() as db:
        check_site_exists(db, site)
        check_name_is_free(db, destination)
        webhooks.add(db, destination)
        if destination.takes_reports:
            webhooks.requeue_removed(db, destination, now() + reports.RETRY_FOR)
        change = f"destination:{name} {server_of(url)} {msgspec.json.encode(ehr).decode()}"
        audit.record(db, agent, audit.Action.SET_WEBHOOK, site, change)


def remove(database: Database, agent: str, site: str, name: str) -> int:
    """Stop sending to a destination, and return how many deliveries it has not accepted."""
    with database.writing() as db:
        old = _require(db, site, name)
        webhooks.add(db, Destination(site, name, old.url, "", [], old.ehr))
        audit.record(db, agent, audit.Action.SET_WEBHOOK, site, f"destination:{name} removed")
        return len(webhooks.undelivered(db, old))


def check(database: Database, site: str, name: str) -> None:
    """Reach a destination without naming a patient or writing anything, or raise."""
    with database.reading() as db:
        destination, keys = _require(db, site, name), webhooks.keys_by_algorithm(db)
    url, ehr = destination.url, destination.ehr
    assert ehr
    try:
        if isinstance(ehr, FhirServer):
            client = FhirClient(url, ehr, keys[ehr.algorithm], smart.AccessTokens())
            client.find_report(str(uuid.uuid4()))
        else:
            mllp.connect(url, ehr, REPORT_TIMEOUT_S).close()
    except DeliveryError as error:
        raise UnusableError(f"{name} cannot be reached: {error}.") from None


def backlogs(
    database: Database, site: str | None = None
) -> list[tuple[Destination, webhooks.Backlog]]:
    """Return the destinations in force, webhooks included, with what each has not accepted."""
    with database.reading() as db:
        return [(each, webhooks.backlog(db, each)) for each in webhooks.in_force(db, site)]


def undelivered(database: Database, site: str, name: str) -> list[webhooks.Undelivered]:
    with database.reading() as db:
        return webhooks.undelivered(db, _require(db, site, name))


def retry(database: Database, agent: str, site: str, name: str, ids: Collection[str]) -> int:
    """Send these undelivered reports now, or else all of them. Return how many."""
    with database.writing() as db:
        chosen = _choose(db, agent, _require(db, site, name), ids, "retried")
        for delivery in chosen:
            reports.requeue(db, delivery.id)
    return len(chosen)


def dismiss(database: Database, agent: str, site: str, name: str, ids: Collection[str]) -> int:
    """Give up these undelivered reports, until they have a new version. Return how many."""
    with database.writing() as db:
        chosen = _choose(db, agent, _require(db, site, name), ids, "dismissed")
        for delivery in chosen:
            webhooks.dismiss(db, delivery.id)
    return len(chosen)


def _choose(
    db: sa.Connection, agent: str, destination: Destination, ids: Collection[str], done: str
) -> list[webhooks.Undelivered]:
    """Return the undelivered reports with these ids, or else all, and audit what is `done`."""
    if not destination.takes_reports:
        raise UnusableError(f"{destination.name} is an alarm manager, and a verdict soon expires.")
    waiting = {each.ecg_id: each for each in webhooks.undelivered(db, destination)}
    if unknown := [report_id for report_id in ids if report_id not in waiting]:
        raise NotFoundError(f"{destination.name} has no undelivered report {unknown[0]!r}.")
    chosen = [waiting[report_id] for report_id in dict.fromkeys(ids or waiting)]
    for each in chosen:
        entity = f"Delivery/{each.id} {REPORT} {done} to {destination.name}"
        audit.record(db, agent, audit.Action.NOTIFY, patients.with_id(db, each.patient_id), entity)
    return chosen


def _require(db: sa.Connection, site: str, name: str) -> Destination:
    if (destination := webhooks.find(db, site, name)) and destination.ehr:
        return destination
    raise NotFoundError(f"Site {site!r} has no destination {name!r}.")


# The keys with which this service authenticates to FHIR servers. All sites share them.


def public_keys(database: Database) -> dict[str, list[smart.Jwk]]:
    with database.reading() as db:
        return smart.public_jwks(webhooks.keys_by_algorithm(db))


def make_keys(database: Database, agent: str, *, renew: bool = False) -> None:
    """Make the key pairs if there are none, or with `renew` replace them."""
    if public_keys(database)["keys"] and not renew:
        return
    keys = {algorithm: smart.new_key(algorithm) for algorithm in get_args(Algorithm)}
    with database.writing() as db:
        if renew:
            webhooks.delete_keys(db)
        for algorithm, key in keys.items():
            webhooks.add_key(db, algorithm, key)
        for site in sorted({DEFAULT_SITE, *(each.site for each in webhooks.in_force(db))}):
            audit.record(db, agent, audit.Action.ADD_KEY, site, "client-keys")
