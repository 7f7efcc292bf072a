"""Writes the segments and fields of the HL7 v2 messages that the outbox sends."""

import re
import unicodedata
from collections.abc import Iterable, Mapping
from urllib.parse import unquote

from cds_service import hl7v2
from cds_service.domain.destinations import Charset, Hl7Receiver
from cds_service.domain.names import PersonName

NULL = '""'  # An empty field would leave the receiver's value as it is.
_CHARSETS = {"utf-8": "UNICODE UTF-8", "latin-1": "8859/1", "ascii": "ASCII"}  # table 0211
# For a character set that lacks them. Any other letter loses its accent, or becomes "?".
_STAND_INS = {
    **dict.fromkeys("−–—", "-"),
    **dict.fromkeys("µμ", "u"),
    **dict.fromkeys("\u2018\u2019", "'"),
    **dict.fromkeys("“”", '"'),
    "×": "x",
    "≥": ">=",
    "≤": "<=",
    "≠": "!=",
    "±": "+/-",
    "°": " deg",
    "ß": "ss",
}

Fields = Mapping[int, str | None]


def can_encode(text: str, charset: Charset) -> bool:
    return text.encode(charset, "ignore").decode(charset) == text


def segment(name: str, fields: Fields, first: int = 1) -> str:
    values = (fields.get(number) or "" for number in range(first, max(fields) + 1))
    return "|".join([name, *values]).rstrip("|") + "\r"


class FieldWriter:
    """Writes values in one receiver's character set."""

    def __init__(self, receiver: Hl7Receiver) -> None:
        self._receiver = receiver

    def header(self, control_id: str) -> Fields:
        """Return the fields of MSH that are the same in every type of message."""
        receiver = self._receiver
        return {
            2: "^~\\&",
            3: hl7v2.APPLICATION,
            4: self._designator(receiver.sending_facility, "^"),
            5: self._designator(receiver.receiving_application, "^"),
            6: self._designator(receiver.receiving_facility, "^"),
            10: control_id,
            18: _CHARSETS[receiver.charset],
        }

    def name(self, name: PersonName | None) -> str:
        if not name:
            return "^^^^^^U"  # PID-5 is required, and U stands for an unspecified name.
        return self.joined("^", (name.family, *name.given[:1], " ".join(name.given[1:])))

    def authority(self, system: str) -> str:
        """Write an identifier system as an assigning authority, as the listener reads it."""
        receiver = self._receiver
        if receiver.authority is not None and system in receiver.patient_systems:
            return self._designator(receiver.authority, "&")
        for prefix, kind in ("urn:oid:", "ISO"), ("urn:uuid:", "UUID"):
            if system.startswith(prefix):
                return self.joined("&", ("", system.removeprefix(prefix), kind))
        return self.joined("&", ("", system, "URI") if ":" in system else [unquote(system)])

    def _designator(self, typed: str, separator: str) -> str:
        """Write an HD, which the operator has typed as NAME or as NAME^ID^TYPE."""
        return self.joined(separator, re.split("[&^]", typed)).rstrip(separator)

    def joined(self, separator: str, parts: Iterable[str]) -> str:
        return separator.join(map(self.text, parts)).removesuffix(separator)

    def text(self, text: str) -> str:
        """Fit text to the character set, and only then escape it: a stand-in may be a delimiter."""
        fitted = hl7v2.escape("".join(map(self._character, unicodedata.normalize("NFC", text))))
        return "''" if fitted == NULL else fitted

    def _character(self, character: str) -> str:
        if can_encode(character, self._receiver.charset):
            return character
        if character in _STAND_INS:
            return _STAND_INS[character]
        parts = unicodedata.normalize("NFKD", character)
        if parts == character or any(map(str.isdigit, parts)):  # "1½" must not become "11/2".
            return "?"
        return "".join(self._character(part) for part in parts if not unicodedata.combining(part))
