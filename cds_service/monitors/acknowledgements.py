"""Writes the acknowledgements that a message asks for, by the rules of HL7 v2 chapter 2.

With MSH-15 and MSH-16 empty, a message gets one acknowledgement in *original mode*: AA, AE or AR.
Otherwise it is in *enhanced mode*. MSH-15 then says when it gets an accept acknowledgement (CA, CE
or CR), and MSH-16 when an application acknowledgement (AA, AE or AR) follows that.

The `hl7` library's `create_ack` is not used. It needs a message that parsed, but a damaged frame
must be answered too, and it writes no error text or ERR segment.
"""

import logging
import uuid

from cds_service.domain import now
from cds_service.domain.errors import TRANSIENT, RequestError
from cds_service.hl7v2 import APPLICATION, escape, write_time
from cds_service.monitors.messages import AckCode, MessageError, Segment, UnsupportedMessageError

# HL7 table 0155: always, never, on an error only, and on success only.
_CONDITIONS = ("AL", "NE", "ER", "SU")
# HL7 table 0357. Its only general code is 207, for "application internal error".
_UNSUPPORTED_TYPE, _OTHER_ERROR = 200, 207

log = logging.getLogger(__name__)


def acknowledgements(
    header: Segment, fault: MessageError | None = None, note: str = ""
) -> list[bytes]:
    """Return the ACKs for a message's MSH, in order. With a `fault` they are negative, and say why.

    There may be none. An acknowledgement is itself never acknowledged. The first line of a `note`
    goes in MSA-3, and each further one in an ERR segment that is marked as information.
    """
    if header.text(9) == "ACK":
        return []
    return [_write(header, code, fault, note) for code in _codes(header, fault)]


def fault_for(error: Exception) -> MessageError:
    """Return how to answer a message that raised an error. AR asks the sender to try again."""
    if isinstance(error, MessageError):
        return error
    if isinstance(error, RequestError):
        is_transient = isinstance(error, TRANSIENT)
        return MessageError(str(error), AckCode.REJECTED if is_transient else AckCode.ERROR)
    log.error("A message could not be taken", exc_info=error)
    return MessageError("The message could not be stored. Send it again", AckCode.REJECTED)


def _codes(header: Segment, fault: MessageError | None) -> list[str]:
    accept, application = (_condition(header, field) for field in (15, 16))
    outcome = fault.code if fault else AckCode.ACCEPTED
    if not (accept or application):
        return [outcome]
    # A sender that fills in only MSH-16 still gets one answer, or it might wait for ever.
    accept = accept or ("NE" if application == "AL" else "AL")
    asking = "AL", "ER" if fault else "SU"
    if fault and accept in asking:
        # A message that was not accepted never reaches the application, so nothing follows.
        return ["CR" if isinstance(fault, UnsupportedMessageError) else "CE"]
    asked = ("CA", accept), (outcome, application)
    return [code for code, condition in asked if condition in asking]


def _condition(header: Segment, field: int) -> str | None:
    condition = header.text(field).upper()
    return condition if condition in _CONDITIONS else None


def _write(header: Segment, code: str, fault: MessageError | None, note: str) -> bytes:
    def echo(field: int) -> str:
        return "^".join(escape(header.text(field, number)) for number in (1, 2, 3)).rstrip("^")

    own_conditions = "NE" if _condition(header, 15) or _condition(header, 16) else ""
    fields = [
        *("MSH", "^~\\&", echo(5) or APPLICATION, echo(6), echo(3), echo(4)),
        *(write_time(now()), "", f"ACK^{escape(header.text(9, 2))}^ACK"),
        *(uuid.uuid4().hex[:20], echo(11) or "P", echo(12) or "2.6", "", ""),
        *(own_conditions, own_conditions, "", header.encoded(18) if header.codec else ""),
    ]
    text, *further = map(escape, [str(fault)] if fault else note.split("\n"))
    segments = ["|".join(fields).rstrip("|"), f"MSA|{code}|{echo(10)}" + (text and f"|{text}")]
    if fault:
        number = _UNSUPPORTED_TYPE if isinstance(fault, UnsupportedMessageError) else _OTHER_ERROR
        segments.append(f"ERR|||{number}^{text}^HL70357|E||||{text}")
    segments += [f"ERR|||0^Message accepted^HL70357|I||||{line}" for line in further]
    return "\r".join([*segments, ""]).encode(header.codec or "ascii", "replace")
