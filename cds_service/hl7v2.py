"""What receiving and sending HL7 v2 share: escaping, times, and the MLLP client.

MLLP sends a message between the byte 0x0B and the bytes 0x1C 0x0D. The `hl7` library's client is
not used. It has no TLS and no timeout, and takes one `recv` for the whole answer.
"""

import socket
import time
from collections.abc import Iterator
from datetime import datetime

import hl7
from hl7.mllp.streams import CARRIAGE_RETURN, END_BLOCK, START_BLOCK

APPLICATION = "ecg-cds"
MAX_ANSWER_BYTES = 1 << 20
OWN_REPORT = "This is a copy of a report by ecg-cds, so nothing was stored"
"""MSA-3 of our listener's answer to a report that we sent."""
OWN_VERDICT = "This is a copy of a verdict by ecg-cds, so it was not judged"

_STANDARD_DELIMITERS = hl7.parse("MSH|^~\\&|")
_ESCAPES = {
    **dict.fromkeys((*range(0x20), *range(0x7F, 0xA0)), " "),
    **{ord(mark): str(_STANDARD_DELIMITERS.escape(mark)) for mark in "|^~\\&"},
}


def escape(text: str) -> str:
    """Escape the standard delimiters. A control character becomes a space."""
    return text.translate(_ESCAPES)


def write_time(time: datetime) -> str:
    return f"{time:%Y%m%d%H%M%S}.{time.microsecond // 100:04}{time:%z}"


def framed(message: bytes) -> bytes:
    return b"".join([START_BLOCK, message, END_BLOCK, CARRIAGE_RETURN])


def exchange(connection: socket.socket, message: bytes) -> bytes:
    """Send a message, and return the first answer."""
    connection.sendall(framed(message))
    return next(answers(connection))


def answers(connection: socket.socket) -> Iterator[bytes]:
    """Yield each frame that arrives. The socket's timeout limits the time for all of them."""
    unread, started = b"", time.monotonic()
    while True:
        answer, end, rest = unread.partition(START_BLOCK)[2].partition(END_BLOCK)
        if end:
            unread = rest
            yield answer
            continue
        if (limit_s := connection.gettimeout()) and time.monotonic() - started > limit_s:
            raise TimeoutError("the answer did not end in time")
        if not (part := connection.recv(1 << 16)):
            raise ConnectionResetError("the listener closed the connection")
        if len(unread := unread + part) > MAX_ANSWER_BYTES:
            raise ConnectionAbortedError("the answer is too large")
