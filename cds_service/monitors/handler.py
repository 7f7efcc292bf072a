"""Handles each message: waveforms are buffered, alarms are assessed, and ADT is stored.

Everything that touches a bed runs on the event loop, in the order of arrival, and so needs no
lock. Storing and assessing block, so they run on threads.
"""

import asyncio
import logging
from collections.abc import Callable, Coroutine
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import suppress
from datetime import datetime
from functools import partial
from typing import Any, TypeVar

from cds_service.domain import now
from cds_service.domain.adt import BedChange
from cds_service.domain.ecgs import AlarmWindow
from cds_service.domain.patients import Patient
from cds_service.monitors import beds
from cds_service.monitors.adt import AdtReader, trigger_of
from cds_service.monitors.alignment import WindowSelector, align
from cds_service.monitors.beds import BedRegistry, Encounter, is_backlog
from cds_service.monitors.indications import Indication, read_indications
from cds_service.monitors.messages import AckCode, Message, MessageError
from cds_service.monitors.waveforms import read_waveforms
from cds_service.usecases.monitoring import AlarmIngestor, PendingAlarm, preview_verdict
from inference.alarms.alarm import Triage

T = TypeVar("T")

MAX_CONCURRENT_ASSESSMENTS = 4
HOUSEKEEPING_INTERVAL_S = 2.0

# The wait for waveforms ends this long before an alarm's deadline, to leave time for assessing it.
_ASSESSMENT_MARGIN_S = 0.5
# These are our choices. Each is under the 3 s that some gateways wait for an acknowledgement.
_MAX_BACKPRESSURE_S = 2.0
_STORE_TIMEOUT_S = 2.5
_OUTAGE_STORE_TIMEOUT_S = 0.25

log = logging.getLogger(__name__)


class MessageHandler:
    """Handles one site's messages, from all of the listener's connections.

    `default_system` is the identifier system of a PID-3 that has no assigning authority.
    """

    def __init__(self, ingestor: AlarmIngestor, default_system: str) -> None:
        self._ingestor, self._default_system = ingestor, default_system
        self._beds = BedRegistry()
        self._threads = ThreadPoolExecutor(2 * MAX_CONCURRENT_ASSESSMENTS + 1, "monitor")
        self._adt_reader = AdtReader(ingestor.settings, ingestor.site, default_system)
        # ADT has one thread of its own, so it takes no alarm's thread and only one connection.
        self._adt_thread = ThreadPoolExecutor(1, "adt")
        self._assessment_slots = asyncio.Semaphore(MAX_CONCURRENT_ASSESSMENTS)
        self._tasks: set[asyncio.Task[None]] = set()
        self._database_is_down = False

    async def handle(self, message: Message) -> None:
        """Return when a message may be acknowledged, or raise `MessageError`."""
        if message.header.text(9) == "ADT":
            await self._handle_adt(message)
            return
        bed, arrived = beds.read_bed(message), now()
        if indications := read_indications(message, bed):
            for indication in indications:
                await self._handle_alarm(message, indication, arrived)
        elif message.header.text(9, 2) != "R40":
            self._handle_waveforms(message, bed)
        elif bed:
            self._beds.note_message(bed, beds.read_unit(message))
            # A heartbeat often has an empty PID, which must not end the patient's encounter.
            if patient := self._patient_in(message):
                sent = message.time(message.header, 7)
                self._beds.encounter_for(bed, patient, sent.timestamp() if sent else None)

    async def run_housekeeping(self) -> None:
        """Keep saving the beds for the live board, and concluding alarms that are overdue."""
        while True:
            try:
                await self._in_thread(self._ingestor.conclude_overdue)
                await self._in_thread(self._ingestor.save_beds, list(self._beds.take_updated()))
                self._database_is_down = False
            except Exception:
                log.exception("Housekeeping failed, and will be tried again")
            await asyncio.sleep(HOUSEKEEPING_INTERVAL_S)

    async def drain(self) -> None:
        """Wait until every alarm that was acknowledged has its verdict."""
        await asyncio.gather(*self._tasks)

    def _handle_waveforms(self, message: Message, bed: str) -> None:
        segments = read_waveforms(message)
        if not bed:
            if segments:
                raise MessageError("Waveforms need their bed, in PV1-3")
            return
        end_s = max((segment.end_s for segment in segments if segment.end_s), default=None)
        patient = self._patient_in(message)
        encounter = self._beds.note_message(bed, beds.read_unit(message))
        if message.patient and (segments or patient):
            encounter = self._beds.encounter_for(bed, patient, end_s, beds.read_traits(message))
        elif segments:
            encounter = self._beds.encounter_without_pid(
                bed, end_s, beds.read_traits(message).get("visit")
            )
        if not is_backlog(encounter, end_s):
            encounter.add(segments)

    async def _handle_alarm(
        self, message: Message, indication: Indication, arrived: datetime
    ) -> None:
        """Return once the alarm is stored. A background task then gets its verdict."""
        site, bed, unit = self._ingestor.site, indication.origin.bed, beds.read_unit(message)
        patient, context = self._patient_in(message), beds.read_context(message)
        encounter = Encounter(patient)
        if bed:
            self._beds.note_message(bed, unit)
            time_s = indication.time.timestamp() if indication.time else None
            encounter = self._beds.encounter_for(bed, patient, time_s, beds.read_traits(message))
            context = beds.with_birth_date(context, encounter.traits)
        aligned = align(message, indication, unit, encounter, arrived)
        if not is_backlog(encounter, aligned.time.timestamp()):
            encounter.add(aligned.attached)

        selector = WindowSelector(encounter, aligned)
        if not self._database_is_down:
            # Backpressure: delaying the ACK slows a flood of alarms, so none misses its deadline.
            with suppress(TimeoutError):
                async with asyncio.timeout(_MAX_BACKPRESSURE_S), self._assessment_slots:
                    pass
        traits = encounter.traits or beds.read_traits(message)
        name, visit = beds.name_in(traits), traits.get("visit")
        arguments = aligned, encounter.patient_at(site), context, selector.ready, name, visit
        storing = self._threads.submit(self._ingestor.store, *arguments)
        stored = asyncio.wrap_future(storing)
        self._spawn(self._conclude(stored, selector))

        await asyncio.wait([stored], timeout=self._store_timeout_s)
        self._database_is_down = not stored.done()
        _check_stored(storing, stored)

    async def _handle_adt(self, message: Message) -> None:
        """Return once an ADT message is stored, and the beds that it changes have been reset."""
        if not (notifications := self._adt_reader.read(message, now())):
            return
        message_id = beds.checked_identifier(message.header.text(10), "MSH-10")
        name = f"{trigger_of(message)} {message_id}".strip()
        storing = self._adt_thread.submit(self._ingestor.receive_adt, name, notifications)
        stored = asyncio.wrap_future(storing)
        stored.add_done_callback(self._change_patients)
        await asyncio.wait([stored], timeout=self._store_timeout_s)
        _check_stored(storing, stored)

    def _change_patients(self, stored: asyncio.Future[list[BedChange]]) -> None:
        for change in () if stored.cancelled() or stored.exception() else stored.result():
            self._beds.change_patient(change)

    @property
    def _store_timeout_s(self) -> float:
        """Messages on one connection are answered in turn, so in an outage each must fail soon."""
        return _OUTAGE_STORE_TIMEOUT_S if self._database_is_down else _STORE_TIMEOUT_S

    async def _conclude(
        self, stored: asyncio.Future[PendingAlarm | None], selector: WindowSelector
    ) -> None:
        """Give an alarm its verdict, unless it is a resend or could not be stored."""
        try:
            await asyncio.wait([stored])
            if not (stored.cancelled() or stored.exception()) and (pending := stored.result()):
                window = await selector.choose(
                    pending.remaining_s - _ASSESSMENT_MARGIN_S, partial(self._preview, pending)
                )
                async with self._assessment_slots:
                    await self._in_thread(self._ingestor.conclude, pending, window)
        except Exception:
            log.exception("An alarm has no verdict yet")
        finally:
            selector.stop()

    async def _preview(self, pending: PendingAlarm, window: AlarmWindow) -> Triage:
        async with self._assessment_slots:
            return await self._in_thread(preview_verdict, pending, window)

    def _spawn(self, work: Coroutine[Any, Any, None]) -> None:
        task = asyncio.create_task(work)
        self._tasks.add(task)
        task.add_done_callback(self._tasks.discard)

    async def _in_thread(self, action: Callable[..., T], *arguments: object) -> T:
        return await asyncio.get_running_loop().run_in_executor(self._threads, action, *arguments)

    def _patient_in(self, message: Message) -> Patient | None:
        patient = beds.read_patient(self._ingestor.site, message, self._default_system)
        return patient and self._ingestor.settings.as_in_ehr(patient)


def _check_stored(storing: Future[T], stored: asyncio.Future[T]) -> None:
    """Raise unless a thread has stored its message by now."""
    if not stored.done():
        storing.cancel()  # If it has begun it may still succeed, and the message then takes effect.
        raise MessageError("The database does not answer. Send it again", AckCode.REJECTED)
    stored.result()
