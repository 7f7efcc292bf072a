"""Delivers the outbox, on threads of its own in every process that stores results."""

import logging
import threading
from collections import defaultdict
from collections.abc import Callable
from datetime import timedelta

import urllib3

from cds_service.background import Loop
from cds_service.domain import now
from cds_service.domain.destinations import REPORT, VERDICT, Destination
from cds_service.store import audit, patients, webhooks
from cds_service.store.database import Database
from cds_service.store.webhooks import Delivery, DeliveryLane, DeliveryState
from cds_service.webhooks import signed_headers
from cds_service.webhooks.alarm_managers import AlarmManagerClient
from cds_service.webhooks.errors import DeliveryError, NotNeededError, RefusedError

AGENT = "service"
TIMEOUT_S = 5.0
LEASE = timedelta(seconds=15)
SENDS_PER_LANE = 8
VERDICT_LEASE = 2 * LEASE  # An attempt may have to replace a connection that was closed.
# A report takes several requests, or an EHR's slow acknowledgement. They go one at a time, since
# each renders a PDF.
REPORT_TIMEOUT_S = 30.0
REPORT_LEASE = timedelta(seconds=4 * REPORT_TIMEOUT_S)
_MAX_RESPONSE_BYTES = 4096

Send = Callable[[Destination, Delivery], None]
"""Makes one attempt, and raises `DeliveryError` unless the destination has accepted it."""

log = logging.getLogger(__name__)
_outbox_changed = threading.Event()


def wake() -> None:
    """Have this process's sender look at the outbox now."""
    _outbox_changed.set()


def connections() -> urllib3.PoolManager:
    timeout = urllib3.Timeout(total=TIMEOUT_S)
    return urllib3.PoolManager(maxsize=SENDS_PER_LANE, retries=False, timeout=timeout)


def post(http: urllib3.PoolManager, webhook: Destination, message_id: str, body: bytes) -> None:
    """Make one attempt at a webhook. A redirect fails."""
    headers = signed_headers(webhook.secret, message_id, body)
    try:
        with http.request(
            "POST", webhook.url, body=body, headers=headers, redirect=False, preload_content=False
        ) as answer:
            answer.read(_MAX_RESPONSE_BYTES, decode_content=False)  # This frees the connection.
    except urllib3.exceptions.HTTPError as error:
        raise DeliveryError(type(error).__name__) from None
    if not 200 <= answer.status < 300:
        raise DeliveryError(f"HTTP {answer.status}")


class OutboxSender:
    """Sends each type of event to each destination in a lane of its own, so none delays another.

    Without `send_report`, reports are left to the other processes.
    """

    def __init__(self, database: Database, send_report: Send | None = None) -> None:
        self._database, self._send_report = database, send_report
        self._http, self._managers = connections(), AlarmManagerClient(database, TIMEOUT_S)
        self._sending: dict[DeliveryLane, set[str]] = defaultdict(set)
        self._loop = Loop("webhooks", self._start_those_due, woken=_outbox_changed)

    def start(self) -> None:
        self._loop.start()

    def stop(self) -> None:
        self._loop.stop()
        self._managers.close_idle(for_s=0)

    def _start_those_due(self) -> None:
        self._managers.close_idle()
        with self._database.reading() as db:
            lanes = webhooks.lanes_due(db)
        for lane in lanes:
            if lane.event == VERDICT:
                self._start(lane, self._send_verdict, 1, VERDICT_LEASE)
            elif lane.event != REPORT:
                self._start(lane, self._post_event, SENDS_PER_LANE, LEASE)
            elif self._send_report:
                self._start(lane, self._send_report, 1, REPORT_LEASE)

    def _start(self, lane: DeliveryLane, send: Send, at_once: int, lease: timedelta) -> None:
        if not (free_slots := at_once - len(self._sending[lane])):
            return
        with self._database.writing() as db:
            destination = webhooks.find(db, lane.site, lane.webhook)
            taken = webhooks.claim_deliveries(db, lane, free_slots, lease)
        for delivery in (claimed for claimed in taken if claimed.id not in self._sending[lane]):
            self._sending[lane].add(delivery.id)
            sending = lane, send, destination, delivery
            threading.Thread(target=self._attempt, args=sending, daemon=True).start()

    def _post_event(self, webhook: Destination, delivery: Delivery) -> None:
        _check_expiry(delivery)
        post(self._http, webhook, delivery.id, delivery.body)

    def _send_verdict(self, manager: Destination, delivery: Delivery) -> None:
        _check_expiry(delivery)
        try:
            self._managers.send(manager, delivery)
        except RefusedError as error:  # As at a webhook, every failure is retried.
            raise DeliveryError(str(error)) from None

    def _attempt(
        self, lane: DeliveryLane, send: Send, destination: Destination | None, delivery: Delivery
    ) -> None:
        try:
            self._record_attempt(delivery, _fault_of(send, destination, delivery))
        except Exception:
            log.exception("Delivery %s failed, and will be tried again", delivery.id)
        finally:
            self._sending[lane].discard(delivery.id)
            wake()

    def _record_attempt(self, delivery: Delivery, fault: DeliveryError | None) -> None:
        """Record how an attempt ended. A failed one is retried with exponential backoff."""
        state, outcome, due = DeliveryState.DELIVERED, "accepted", now()
        if fault:
            state, outcome = fault.state, str(fault)
        if fault and state is DeliveryState.PENDING:
            state = DeliveryState.FAILED if due >= delivery.expires_at else state
            pause = timedelta(seconds=min(2 ** (delivery.attempts - 1), fault.longest_pause_s))
            due = min(due + pause, delivery.expires_at)
        with self._database.writing() as db:
            webhooks.record_attempt(db, delivery, state, outcome, due)
            if state is not DeliveryState.PENDING:
                entity = f"Delivery/{delivery.id} {delivery.event} {state} to {delivery.webhook}"
                patient = patients.with_id(db, delivery.patient_id)
                audit.record(db, AGENT, audit.Action.NOTIFY, patient, entity, delivery.body or None)
        if fault:
            log.warning("%s did not get delivery %s: %s", delivery.webhook, delivery.id, outcome)


def _check_expiry(delivery: Delivery) -> None:
    if now() >= delivery.expires_at:
        raise DeliveryError("expired")


def _fault_of(
    send: Send, destination: Destination | None, delivery: Delivery
) -> DeliveryError | None:
    if destination is None:
        return NotNeededError(webhooks.REMOVED)
    try:
        send(destination, delivery)
    except DeliveryError as error:
        return error
    except Exception as error:
        log.exception("Delivery %s could not be made", delivery.id)
        return DeliveryError(f"internal error ({type(error).__name__})")
    return None
