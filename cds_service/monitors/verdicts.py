"""Handles the messages that concern a verdict, other than the alarm that asks for one.

These are an alarm manager's status reports, a monitor's report that an alarm is over, and our own
verdicts if they come back. A rehearsal is also told its verdict here.
"""

import asyncio
import re
import time
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from typing import TypeVar

from cds_service.background import attempt
from cds_service.domain import now
from cds_service.domain.verdicts import REHEARSAL, SUPPRESSED, VERDICT_CODE
from cds_service.hl7v2 import APPLICATION
from cds_service.monitors import beds
from cds_service.monitors.indications import read_ends, read_indications
from cds_service.monitors.messages import Message, MessageError, UnsupportedMessageError
from cds_service.usecases import feeds, verdicts
from cds_service.usecases.context import AppContext

T = TypeVar("T")

_THREADS = 2
_VERDICT_WAIT_S = 12.0  # The longest deadline that a unit can set is 10 s.
_POLL_S = 0.05
_END_WAIT_S = 0.25
_ASSESSMENT_ID = re.compile(r"[0-9a-f-]{36}")


def is_own_verdict(message: Message) -> bool:
    """Say whether an alarm is our verdict on one. Judging that would start an endless loop."""
    return message.header.text(9, 2) == "R40" and any(
        group.request.text(3, 2) == APPLICATION
        or any(row.text(3) == VERDICT_CODE for row in group.rows)
        for group in message.groups
    )


def _verdict_ids(status: Message) -> Iterator[str]:
    """Yield each id of a verdict that a status report repeats, from its MSH-10 or its OBR-3."""
    for segment in status.segments:
        if segment.name == "MSA":
            yield segment.text(2)
        elif segment.name == "OBR":
            for texts in map(segment.texts, (3, 29)):
                if APPLICATION in texts[1:]:
                    yield texts[texts.index(APPLICATION, 1) - 1]


class VerdictHandler:
    """Has threads of its own, so that nothing here delays the storing or judging of an alarm."""

    def __init__(self, app: AppContext, site: str) -> None:
        self._app, self._database, self._site = app, app.database, site
        self._threads = ThreadPoolExecutor(_THREADS, "verdicts")

    async def take_status(self, message: Message, sender: str) -> None:
        """Store the confirmation in a PCD-05 (Report Alert Status). Other statuses are ignored."""
        if message.header.text(9, 2) != "R41":
            raise UnsupportedMessageError("MSH-9 of an alarm's status must be ORA^R41")
        statuses = (text for row in message.segments if row.name == "PRT" for text in row.texts(3))
        if SUPPRESSED.lower() not in map(str.lower, statuses):
            return
        if len(named := set(filter(_ASSESSMENT_ID.fullmatch, _verdict_ids(message)))) != 1:
            raise MessageError("MSA-2, OBR-3 or OBR-29 must name one verdict")
        confirm = verdicts.confirm_suppression
        await self._run(partial(confirm, self._database, f"hl7:{sender}", self._site, *named))

    async def note_ends(self, message: Message) -> None:
        """Note the alarms that are over. In an outage, the gateway's waveforms must not wait."""
        if ends := read_ends(message, beds.read_bed(message)):
            note = partial(verdicts.note_ends, self._database, self._site, ends, now())
            noting = self._threads.submit(attempt, partial(self._within_time_limit, note))
            await asyncio.wait([asyncio.wrap_future(noting)], timeout=_END_WAIT_S)

    async def rehearsed_verdict(self, message: Message) -> list[str]:
        """Wait for the verdict on a rehearsal's alarm that asks for it, and return it in words.

        Any other message gets none, so nothing about a real patient can be read in this way.
        """
        if message.header.text(16) != "AL":
            return []
        patient = beds.read_patient(self._site, message)
        if not (patient and patient.system == REHEARSAL and read_indications(message, "")):
            return []
        deadline = time.monotonic() + _VERDICT_WAIT_S
        while time.monotonic() < deadline:
            if lines := await self._run(partial(verdicts.latest_in_words, self._database, patient)):
                return lines
            await asyncio.sleep(_POLL_S)
        return []

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    async def _run(self, action: Callable[[], T]) -> T:
        return await asyncio.wrap_future(self._threads.submit(self._within_time_limit, action))

    def _within_time_limit(self, action: Callable[[], T]) -> T:
        with feeds.sender_waiting(self._app):
            return action()
