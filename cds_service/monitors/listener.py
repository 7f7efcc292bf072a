"""The MLLP server: its frames, and the acknowledgements of each.

MLLP sends a message between the byte 0x0B and the bytes 0x1C 0x0D. The `hl7` library's own MLLP
code is not used. Its stream reader raises on a frame that is oversized or has bytes before its
start, and discards the content that we need for a negative acknowledgement. It also cannot tell an
idle sender from a stalled one.
"""

import asyncio
import logging
import re
import time
from contextlib import closing
from dataclasses import dataclass

from hl7.mllp.streams import END_BLOCK, START_BLOCK

from cds_service.background import freeze_memory
from cds_service.hl7v2 import OWN_VERDICT, framed
from cds_service.listening import Connection, Listener, ListenerConfig
from cds_service.monitors import messages
from cds_service.monitors.acknowledgements import acknowledgements, fault_for
from cds_service.monitors.handler import MessageHandler
from cds_service.monitors.messages import Message, MessageError, UnsupportedMessageError
from cds_service.monitors.results import ResultHandler, is_ecg_result
from cds_service.monitors.verdicts import VerdictHandler, is_own_verdict
from cds_service.settings import Settings
from cds_service.usecases.context import AppContext
from cds_service.usecases.monitoring import AlarmIngestor

MAX_FRAME_BYTES = 8 << 20

_OVERSIZED_PREFIX_BYTES = 4096
_PADDING = b"\r\n\t \0"
_HTTP_REQUEST = re.compile(rb"[A-Z]+ \S+ HTTP/")

log = logging.getLogger(__name__)


@dataclass(frozen=True, slots=True)
class Frame:
    """One frame's content. If it has a `fault`, that serves only to find the message's id."""

    content: bytes
    fault: str | None = None


async def read_frame(
    reader: asyncio.StreamReader, *, idle_s: float | None = None, stall_s: float | None = None
) -> Frame | None:
    """Return the next frame, however TCP has split it, or None when there will be no more.

    Bytes between frames are skipped, as is a frame that the start of another interrupts. Raises
    `TimeoutError` if no frame begins within `idle_s`, or if one that has begun goes for `stall_s`
    without bringing its end or another 64 KiB.
    """
    async with asyncio.timeout(idle_s):
        while (first := await reader.read(1)) and first in _PADDING:
            await asyncio.sleep(0)  # A flood of padding must not hold up the other senders.
    block, size = bytearray(), 0
    while True:
        part, first = first, b""
        try:
            if part != END_BLOCK:
                async with asyncio.timeout(stall_s):
                    part += await reader.readuntil(END_BLOCK)
        except asyncio.LimitOverrunError as full:
            part += await reader.readexactly(full.consumed)
        except asyncio.IncompleteReadError:
            return None
        # HTTP is refused, since any web page could make a browser post a frame to loopback.
        if not size and _HTTP_REQUEST.match(part):
            return None
        size += len(part)
        block += part
        if size > MAX_FRAME_BYTES:
            del block[_OVERSIZED_PREFIX_BYTES:]
        if part.endswith(END_BLOCK):
            break
    _, start, content = bytes(block).removesuffix(END_BLOCK).rpartition(START_BLOCK)
    if size > MAX_FRAME_BYTES:
        return Frame(content, f"The frame is over the limit of {MAX_FRAME_BYTES >> 20} MiB")
    return Frame(content, None if start else "The frame does not start with 0x0B")


# The server


def listen(app: AppContext, site: str, config: ListenerConfig, default_system: str) -> None:
    """Serve until SIGTERM or SIGINT, and then until every accepted alarm has its verdict."""
    ingestor = AlarmIngestor(app, site)
    if not ingestor.has_verdict_webhook():
        log.warning("This site has no alarm manager or webhook for verdicts: they are only stored")
    handler = MessageHandler(ingestor, default_system)
    ingestor.start()
    freeze_memory()
    try:
        with (
            closing(ResultHandler(app.settings, site, default_system)) as results,
            closing(VerdictHandler(app, site)) as verdicts,
        ):
            asyncio.run(_MllpServer(handler, results, verdicts, app.settings, site).run(config))
    finally:
        ingestor.stop()


class _MllpServer:
    def __init__(
        self,
        handler: MessageHandler,
        results: ResultHandler,
        verdicts: VerdictHandler,
        settings: Settings,
        site: str,
    ) -> None:
        self._handler, self._results, self._verdicts = handler, results, verdicts
        self._timeout_s, self._zone = settings.client_timeout_s, settings.time_zone_of(site)

    async def run(self, config: ListenerConfig) -> None:
        listener = Listener(config, self._timeout_s, self._answer_frames)
        housekeeping = asyncio.create_task(self._handler.run_housekeeping())
        await listener.accept_until_stopped("monitors")
        await self._handler.drain()  # Meanwhile, open connections still bring their waveforms.
        listener.connections.close()
        await self._handler.drain()
        housekeeping.cancel()

    async def _answer_frames(self, reader: asyncio.StreamReader, connection: Connection) -> None:
        timeout_s = self._timeout_s
        while frame := await read_frame(
            reader, idle_s=None if connection.is_gateway else timeout_s, stall_s=timeout_s
        ):
            connection.last_frame_at = time.monotonic()
            answers = await self._answer(frame, connection)
            connection.writer.write(b"".join(map(framed, answers)))
            async with asyncio.timeout(timeout_s):
                await connection.writer.drain()
            await asyncio.sleep(0)  # A sender with a backlog must not hold up the others.

    async def _answer(self, frame: Frame, connection: Connection) -> list[bytes]:
        try:
            if frame.fault:
                raise MessageError(frame.fault)
            if is_ecg_result(frame.content):
                connection.is_gateway = True
                return await self._results.answer(frame.content, connection.sender)
            message = messages.parse(frame.content, self._zone)
            connection.is_gateway = True
            return acknowledgements(message.header, note=await self._take(message, connection))
        except Exception as error:
            fault = fault_for(error)
        log.warning("Refused a message from %s: %s", connection.sender, fault)
        return acknowledgements(messages.header_of(frame.content), fault)

    async def _take(self, message: Message, connection: Connection) -> str:
        """Pass a message to its handler, and return any note for its acknowledgement."""
        match message.header.text(9):
            case "ORU" if is_own_verdict(message):
                return OWN_VERDICT
            case "ORU" | "ADT":
                await self._handler.handle(message)
                if message.header.text(9, 2) == "R40":
                    await self._verdicts.note_ends(message)
                    if verdict := await self._verdicts.rehearsed_verdict(message):
                        return "\n".join(verdict)
            case "ORA":
                await self._verdicts.take_status(message, connection.sender)
            case "ACK":
                pass
            case _:
                raise UnsupportedMessageError("MSH-9 must be ORU^R40, ORU^R01, ORA^R41 or ADT")
        return message.warning
