"""Sends verdicts to alarm managers, over MLLP connections that stay open between verdicts."""

import socket
import time
from contextlib import suppress
from dataclasses import dataclass, replace
from datetime import timedelta

import msgspec
import sqlalchemy as sa

from cds_service.domain import now
from cds_service.domain.destinations import AlarmManager, Destination
from cds_service.domain.ecgs import QuotedAlarm
from cds_service.domain.verdicts import VerdictNotice
from cds_service.store import ecgs, verdicts
from cds_service.store.database import Database
from cds_service.store.webhooks import Delivery
from cds_service.webhooks import mllp, pcd04
from cds_service.webhooks.errors import HungUpError, NotNeededError, RefusedError
from inference.alarms.alarm import Verdict

MAX_IDLE_S = 3600.0  # our choice, so that a manager that was removed is let go
# Our choice. After this an alarm is no longer called active, since its end may have been missed.
STATE_HOLDS_FOR = timedelta(minutes=1)


@dataclass(frozen=True, slots=True)
class _IdleConnection:
    destination: Destination
    socket: socket.socket
    since_s: float


class AlarmManagerClient:
    """Holds at most one connection to each alarm manager, which gets one verdict at a time."""

    def __init__(self, database: Database, timeout_s: float) -> None:
        self._database, self._timeout_s = database, timeout_s
        # A thread takes a connection out while it uses it, so no lock is needed.
        self._idle: dict[tuple[str, str], _IdleConnection] = {}

    def send(self, destination: Destination, delivery: Delivery) -> None:
        """Make one attempt, and raise `DeliveryError` unless the manager accepts the verdict."""
        manager, key = destination.ehr, (destination.site, destination.name)
        assert isinstance(manager, AlarmManager)
        notice = msgspec.json.decode(delivery.body, type=VerdictNotice)

        def send_on(connection: socket.socket) -> None:
            try:
                message = self._message(manager, delivery, notice)
                mllp.send(connection, message, notice.assessment_id, is_shared=True)
            except BaseException:
                connection.close()
                raise
            self._idle[key] = _IdleConnection(destination, connection, time.monotonic())

        if idle := self._idle.pop(key, None):
            if idle.destination == destination:
                with suppress(HungUpError):  # Some managers hang up after each message.
                    return send_on(idle.socket)
            idle.socket.close()
        return send_on(mllp.connect(destination.url, manager, self._timeout_s))

    def close_idle(self, for_s: float = MAX_IDLE_S) -> None:
        for key, idle in self._idle.copy().items():
            if time.monotonic() - idle.since_s >= for_s and (taken := self._idle.pop(key, None)):
                taken.socket.close()

    def _message(self, manager: AlarmManager, delivery: Delivery, notice: VerdictNotice) -> bytes:
        """Write the message last of all, since the alarm may have changed after its verdict."""
        with self._database.reading() as db:
            stored, alarm = ecgs.find(db, delivery.ecg_id), _as_it_stands(db, delivery, notice)
        name = stored.name.name if stored and stored.name else None
        try:
            return pcd04.write_verdict(notice, alarm, name, manager)
        except UnicodeEncodeError:
            raise RefusedError(f"an identifier cannot be written in {manager.charset}") from None


def _as_it_stands(
    db: sa.Connection, delivery: Delivery, notice: VerdictNotice
) -> QuotedAlarm | None:
    """Return the judged alarm with its latest priority and state, which a verdict must not undo."""
    if not (notice.origin and notice.origin.quoted):
        return None
    latest = verdicts.last_reported(db, delivery.site, delivery.ecg_id)
    assert latest.alarm.origin
    if latest.alarm.name != notice.alarm:
        raise NotNeededError("the monitor has given this id to another type of alarm")
    # A retry can arrive after a newer verdict, and would then be the last word that is shown.
    if notice.verdict is Verdict.FALSE and verdicts.is_kept_since(db, delivery.ecg_id):
        raise NotNeededError("a later verdict says that this alarm must sound")
    reported = latest.alarm.origin.quoted or notice.origin.quoted
    if (state := latest.ended) is None:
        state = reported.state if now() - latest.time < STATE_HOLDS_FOR else ""
    return replace(notice.origin.quoted, rows=reported.rows, state=state)
