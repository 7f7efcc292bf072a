"""Puts reports in the outbox, in the transaction that makes each new version."""

from collections.abc import Collection
from datetime import timedelta

import sqlalchemy as sa

from cds_service.domain import derive_id, now
from cds_service.domain.destinations import REPORT, Ehr
from cds_service.domain.patients import Patient
from cds_service.domain.reports import Report
from cds_service.store import patients, reports, webhooks
from cds_service.store.database import after_commit
from cds_service.webhooks import sender

# These limits are our own choices. The second allows for a patch that is worn for two weeks.
RETRY_FOR = timedelta(days=7)
PRELIMINARY_WITHIN = timedelta(days=30)


def queue_report(db: sa.Connection, site: str, ecg_id: str) -> None:
    """Queue a new version for the destinations that want it, or that were due an earlier one."""
    for destination in webhooks.ever_set(db, site):
        if not (destination.ehr and destination.takes_reports):
            continue
        delivery_id = derive_id(destination.name, REPORT, ecg_id)
        if requeue(db, delivery_id) or not destination.events:
            continue
        if (report := reports.find(db, ecg_id)) and _is_wanted(destination.ehr, report):
            about = report.patient.id, ecg_id, b"", now() + RETRY_FOR
            delivery = webhooks.Delivery(delivery_id, site, destination.name, REPORT, *about)
            webhooks.add_delivery(db, delivery)
            after_commit(db, sender.wake)


def _is_wanted(ehr: Ehr, report: Report) -> bool:
    """An old ECG goes only once it is signed, so that no archive or reanalysis floods a chart."""
    is_new = report.version == 1 and now() - report.ecg.taken_at < PRELIMINARY_WITHIN
    is_wanted_unsigned = ehr.takes_preliminary and is_new and not report.is_backload
    return not report.withdrawn and bool(report.signature or is_wanted_unsigned)


def requeue(db: sa.Connection, delivery_id: str) -> bool:
    if was_there := webhooks.requeue(db, delivery_id, now() + RETRY_FOR):
        after_commit(db, sender.wake)
    return was_there


def queue_after_merge(db: sa.Connection, changed: Collection[Patient]) -> None:
    """Queue the reports that a merge may let through, or that its undoing has left misfiled."""
    for person in dict.fromkeys(changed):
        identities = patients.identities_by_rank(db, person)
        for delivery, is_undelivered in webhooks.reports_of(db, identities):
            if is_undelivered or (delivery.sent and delivery.sent.subject not in identities):
                requeue(db, delivery.id)
