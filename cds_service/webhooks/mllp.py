"""Sends an HL7 v2 message to a destination over MLLP, and judges its acknowledgement."""

import re
import socket
import ssl

from urllib3.util import parse_url

from cds_service import hl7v2, outbound
from cds_service.domain.destinations import Hl7Receiver
from cds_service.webhooks.errors import (
    DeclinedError,
    DeliveryError,
    HungUpError,
    RefusedError,
    UnrelatedAnswerError,
)

PLAIN, TLS = "mllp", "mllps"

# HL7 table 0008. AE is about the content and CR about the header, so a repeat would fail too. AR
# and CE are for other causes, such as a system that is down.
_ACCEPTED, _REFUSED, _REJECTED = ("AA", "CA"), ("AE", "CR"), ("AR", "CE")


def tls_context(receiver: Hl7Receiver) -> ssl.SSLContext:
    context = ssl.create_default_context(cafile=receiver.tls_ca)
    if receiver.tls_cert:
        context.load_cert_chain(receiver.tls_cert, receiver.tls_key, password="")
    return context


def connect(url: str, receiver: Hl7Receiver, timeout_s: float) -> socket.socket:
    """Open a connection, or raise `DeliveryError`."""
    address = parse_url(url)
    assert address.host
    host = address.host.strip("[]")
    try:
        context = tls_context(receiver) if address.scheme == TLS else None
        plain = socket.create_connection((host, address.port), timeout_s)
        plain.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        outbound.enable_keepalive(plain)
        return context.wrap_socket(plain, server_hostname=host) if context else plain
    except OSError as error:
        raise DeliveryError(type(error).__name__) from None


def send(
    connection: socket.socket, message: bytes, control_id: str, *, is_shared: bool = False
) -> None:
    """Return only if the receiver accepts the message whose MSH-10 is `control_id`.

    A connection that `is_shared` by many messages may first bring late answers to earlier ones.
    """
    unrelated: DeliveryError | None = None
    try:
        connection.sendall(hl7v2.framed(message))
        for answer in hl7v2.answers(connection):
            try:
                return check_acknowledgement(answer, control_id)
            except UnrelatedAnswerError as error:
                if not is_shared:
                    raise
                unrelated = error
    except TimeoutError as error:
        raise unrelated or DeliveryError(type(error).__name__) from None
    except OSError as error:
        raise HungUpError(type(error).__name__) from None


def check_acknowledgement(answer: bytes, control_id: str) -> None:
    """Raise unless an answer accepts this message. Its text may name a patient, so none is kept."""
    text = answer.decode("latin-1")
    if not (header := re.search(r"MSH(\W)", text)):
        raise UnrelatedAnswerError("the answer is not HL7 v2")
    lines = (line.split(header[1]) for line in re.split(r"[\r\n]+", text))
    segments = {fields[0]: [*map(str.strip, fields), "", "", ""] for fields in lines}
    code, acknowledged, note = segments.get("MSA", [""] * 4)[1:4]
    if code not in (*_ACCEPTED, *_REFUSED, *_REJECTED):
        raise UnrelatedAnswerError("the answer is no acknowledgement")
    if acknowledged != control_id:
        raise UnrelatedAnswerError(f"{code} for another message")
    if note in (hl7v2.OWN_REPORT, hl7v2.OWN_VERDICT):
        raise RefusedError("the receiver is a listener of ecg-cds")
    if code not in _ACCEPTED:
        # ERR-3 starts with a code of HL7 table 0357.
        error = re.match(r"[12]0\d\b", segments.get("ERR", [""] * 4)[3])
        fault = f"{code}, HL7 error {error[0]}" if error else code
        raise (RefusedError if code in _REFUSED else DeclinedError)(fault)
