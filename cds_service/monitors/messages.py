"""Parses an HL7 v2 message into segments, and reads its times.

The `hl7` library's parser is not used. It makes an object of each field and each sample, which
would be most of the cost of a waveform message. Its `parse_datetime` fills in missing seconds with
zero, and ignores `Z` and milliseconds that lack their dot, which puts samples at the wrong time.
"""

import re
from codecs import BOM_UTF8
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime, timedelta, tzinfo
from enum import StrEnum
from functools import lru_cache

from msgspec import Struct
from msgspec.structs import replace

from cds_service.domain.dates import in_zone
from cds_service.hl7v2 import escape
from cds_service.monitors.charsets import codec_of

MAX_SEGMENTS = 10_000
MAX_FIELDS = 200_000  # counting components, but not samples

_HEADER = re.compile(r"MSH([^\w\s])(?!\1)([^\w\s])(?:(?!\1)[^\w\s]){1,4}\1")
_SEGMENT_NAME = re.compile(r"[A-Z][A-Z0-9]{2}")
_CONTINUATION = re.compile(r"\r\r?ADD[^\w\s]")  # An ADD segment continues the one before it.
_HEX = r"X(?:[0-9A-Fa-f]{2})+"
# The bytes of one character may each have an escape of their own.
_ESCAPE = re.compile(rf"\\([FSTRE])\\|(?:\\{_HEX}\\)+")
_ONLY_CHARACTERS_ESCAPED = re.compile(rf"([^\\]|\\([FSTRE]|{_HEX})\\){{0,1000}}+")
_MAX_CACHED_LINE = 400
_MAX_REPETITIONS = 20
_NULL = '""'
_UNREADABLE = "\N{REPLACEMENT CHARACTER}"
# The fields that tell one patient, bed or alarm from another.
_IDENTIFIERS = {"MSH": (10,), "PID": (3,), "PV1": (3, 19), "OBR": (3, 29), "OBX": (18,)}

FieldPath = tuple[int, ...]  # field, repetition, component, subcomponent

_EXAMPLE_TIME = "20260301093000.250+0100"

# Some gateways leave out the dot before the milliseconds.
_TIME = re.compile(r"(\d{8})(\d{6})(?:\.?(\d{1,9}))?(Z|[+-]\d\d:?\d\d)?", re.ASCII)
_TIME_WITHOUT_SECONDS = re.compile(r"\d{8}(\d\d){0,2}([+-]\d{4})?", re.ASCII)
_YEARS = range(1900, 9000)


class AckCode(StrEnum):
    """The application's acknowledgement codes of MSA-1, from HL7 table 0008."""

    ACCEPTED = "AA"
    ERROR = "AE"
    REJECTED = "AR"


class MessageError(Exception):
    """A message that cannot be accepted. The text names the field and never quotes its content."""

    def __init__(self, cause: str, code: AckCode = AckCode.ERROR) -> None:
        super().__init__(cause)
        self.code = code


class UnsupportedMessageError(MessageError):
    """A message of a type that the listener does not take."""

    def __init__(self, cause: str) -> None:
        super().__init__(cause, AckCode.REJECTED)


class Segment(Struct, frozen=True):
    """One HL7 segment. It is a `Struct`, which is made and copied far faster than a dataclass.

    In an OBX of type NA, `samples` is OBX-5 as text, separated by `^`. In one of type ED, `data` is
    OBX-5 as it was sent. An MSH has the `codec` of its message, unless that is not supported.
    """

    name: str
    values: Mapping[FieldPath, str]
    samples: str | None = None
    data: str | None = None
    nulls: tuple[int, ...] = ()
    codec: str | None = None

    def is_null(self, field: int) -> bool:
        """Say whether a field is HL7's null, which deletes a value. Its text is empty."""
        return field in self.nulls

    def text(
        self, field: int, component: int = 1, subcomponent: int = 1, *, repetition: int = 1
    ) -> str:
        return self.values.get((field, repetition, component, subcomponent), "")

    def texts(self, field: int) -> list[str]:
        """Return everything in a field, in order."""
        return [text for path, text in self.values.items() if path[0] == field]

    def repetitions(self, field: int) -> list[int]:
        return sorted({path[1] for path in self.values if path[0] == field})

    def joined(self, field: int, write: Callable[[str], str] = str, *, repetition: int = 1) -> str:
        """Return a field as text, with `^` between components and `&` between subcomponents."""
        text, last = "", (1, 1)
        for (number, its_repetition, component, subcomponent), value in self.values.items():
            if (number, its_repetition) == (field, repetition):
                if component > last[0]:
                    text, last = text + "^" * (component - last[0]), (component, 1)
                text, last = (
                    text + "&" * (subcomponent - last[1]) + write(value),
                    (component, subcomponent),
                )
        return text

    def encoded(self, field: int) -> str:
        """Return a field with all its repetitions, as it is written with the usual delimiters."""
        given = self.repetitions(field)[:_MAX_REPETITIONS]
        written = [self.joined(field, escape, repetition=number) for number in given]
        return "~" * (bool(given) and given[0] > 1) + "~".join(written)


_EMPTY_SEGMENT = Segment("", {})


@dataclass(frozen=True, slots=True)
class ObservationGroup:
    """An OBR segment (`request`) and the OBX segments under it (`rows`)."""

    request: Segment
    rows: list[Segment]


@dataclass(frozen=True, slots=True)
class Message:
    """A message. `header` is MSH, `patient` is PID, `visit` is PV1, and `segments` follow MSH.

    `zone` is that of MSH-7, or else the site's. None stands for the machine's. `warning` names text
    that could not be decoded.
    """

    header: Segment
    patient: Segment | None
    visit: Segment
    groups: list[ObservationGroup]
    zone: tzinfo | None
    segments: Sequence[Segment] = ()
    warning: str = ""

    def time(self, segment: Segment, field: int) -> datetime | None:
        """Read a time. One with no zone gets the message's."""
        try:
            return read_time(segment.text(field), self.zone)
        except ValueError:
            raise MessageError(
                f"{segment.name}-{field} is not a time like {_EXAMPLE_TIME}"
            ) from None


def parse(frame: bytes, site_zone: tzinfo | None = None) -> Message:
    """Parse a frame, or raise `MessageError`.

    Bytes that are not in its character set are a fault. In an ORU they are only a `warning` unless
    they are in an identifier, so that no alarm is refused over the spelling of a name.
    """
    frame = frame.removeprefix(BOM_UTF8)
    codec = codec_of(frame)
    lines = _split_lines(text := frame.decode(codec or "ascii", "replace"))
    if len(lines) > MAX_SEGMENTS:
        raise MessageError(f"The message has over {MAX_SEGMENTS:,} segments")
    header, *others = _parse_segments(lines, codec)
    if not codec:
        raise MessageError("MSH-18 names a character set that is not supported. Use UNICODE UTF-8")
    # The replacement character may also have been sent as such.
    is_damaged = _UNREADABLE in text and frame.decode(codec, "ignore") != text
    warning = _check_damage(header, others) if is_damaged else ""
    pid_and_pv1: dict[str, Segment] = {}
    groups: list[ObservationGroup] = []
    for segment in others:
        if segment.name == "MSH":
            raise MessageError("A frame must hold one message, and this has a second MSH")
        if (
            segment.name in ("PID", "PV1")
            and pid_and_pv1.setdefault(segment.name, segment) != segment
            and header.text(9) != "ADT"  # A swap of beds or a merge names several patients.
        ):
            raise MessageError(f"A message must be about one bed, and this has two {segment.name}")
        if segment.name == "OBR" or (segment.name == "OBX" and not groups):
            groups.append(
                ObservationGroup(segment if segment.name == "OBR" else _EMPTY_SEGMENT, [])
            )
        if segment.name == "OBX":
            groups[-1].rows.append(segment)
    zone = _zone_of(header.text(7)) or site_zone
    patient, visit = pid_and_pv1.get("PID"), pid_and_pv1.get("PV1", _EMPTY_SEGMENT)
    return Message(header, patient, visit, groups, zone, others, warning)


def header_of(frame: bytes) -> Segment:
    """Return the MSH of a frame that may be damaged or cut short, or else an empty one."""
    frame = frame.removeprefix(BOM_UTF8)
    codec = codec_of(frame)
    lines = _split_lines(frame[:4096].decode(codec or "ascii", "replace"))
    try:
        return next(_parse_segments(lines[:1], codec))
    except MessageError:
        return _EMPTY_SEGMENT


@lru_cache(16)  # Each channel of a message asks for the same times.
def read_time(text: str, zone: tzinfo | None) -> datetime | None:
    """Read an HL7 DTM. Return None if it is missing, or too coarse to locate a sample."""
    if not text or _TIME_WITHOUT_SECONDS.fullmatch(text):
        return None
    if not (parts := _TIME.fullmatch(text)):
        raise ValueError
    time = datetime.fromisoformat(f"{parts[1]}T{parts[2]}.{parts[3] or 0}{parts[4] or ''}")
    if time.year not in _YEARS or abs(time.utcoffset() or timedelta()) > timedelta(hours=14):
        raise ValueError
    return in_zone(time, zone)


def _check_damage(header: Segment, others: Sequence[Segment]) -> str:
    """Name the first field that could not be decoded. Raise if it cannot be done without."""
    damaged = [
        (segment.name, path[0])
        for segment in (header, *others)
        for path, text in segment.values.items()
        if _UNREADABLE in text
    ]
    needed = [(name, field) for name, field in damaged if field in _IDENTIFIERS.get(name, ())]
    name, field = (needed or damaged or [("OBX", 5)])[0]  # Samples and files are kept apart.
    cause = f"{name}-{field} is not in the character set that MSH-18 names"
    if needed or header.text(9) != "ORU":
        raise MessageError(cause)
    return cause


def _split_lines(text: str) -> list[str]:
    text = text.replace("\n", "\r")
    if "\rADD" in text:
        text = _CONTINUATION.sub("", text)
    return [line for raw in text.split("\r") if (line := raw.strip())]


def _parse_segments(lines: list[str], codec: str | None) -> Iterator[Segment]:
    if not (lines and (start := _HEADER.match(lines[0]))):
        raise MessageError("The message does not start with an MSH segment and its delimiters")
    field_separator, component_separator = start.groups()
    count = 0
    # A message that is too short to have too many fields is spared the counting.
    delimiters = set(start[0][3:]) if sum(map(len, lines)) > MAX_FIELDS else ()
    for number, line in enumerate(lines, 1):
        fields, samples, data = line.split(field_separator, 6), None, None
        if not _SEGMENT_NAME.fullmatch(fields[0]):
            raise MessageError(f"Segment {number} has no name. Is there a line break in a field?")
        # Samples and files are most of a message, and have readers of their own.
        kind = fields[2].strip() if fields[0] == "OBX" and len(fields) > 5 else ""
        if kind == "NA":
            samples, fields[5] = fields[5].replace(component_separator, "^"), ""
        elif kind == "ED":
            data, fields[5] = fields[5], ""
        line = field_separator.join(fields)
        if delimiters and (count := count + sum(map(line.count, delimiters))) > MAX_FIELDS:
            raise MessageError(f"The message has over {MAX_FIELDS:,} fields besides its samples")
        # A stream repeats its PID, PV1 and attribute segments every second.
        is_cacheable = fields[0] not in ("MSH", "OBR") and len(line) <= _MAX_CACHED_LINE
        parse_segment = _parse_segment_cached if is_cacheable else _parse_segment
        segment = parse_segment(start[0], line, codec or "ascii")
        if number == 1:
            segment = replace(segment, codec=codec)
        yield replace(segment, samples=samples, data=data) if kind in ("NA", "ED") else segment


def _parse_segment(start: str, line: str, codec: str) -> Segment:
    """Split a segment into its non-empty values. `start` is the message up to the end of MSH-2."""
    separator, given = start[3], start[4:-1]
    component, repetition, mark, subcomponent = list(given + "^~\\&"[len(given) :])[:4]
    escaped = {"F": separator, "S": component, "R": repetition, "E": mark, "T": subcomponent}
    name, *fields = line.split(separator)
    values: dict[FieldPath, str] = {}
    if name == "MSH":  # Its first two fields are the delimiters themselves.
        values, fields = {(1, 1, 1, 1): separator, (2, 1, 1, 1): given}, ["", "", *fields[1:]]
    parts = (
        ((f, r, c, s), part.strip())
        for f, field in enumerate(fields, 1)
        if field
        for r, repeated in enumerate(field.split(repetition), 1)
        for c, whole in enumerate(repeated.split(component), 1)
        for s, part in enumerate(whole.split(subcomponent), 1)
    )
    for path, text in parts:
        # Only escaped characters are decoded: a formatting escape can expand to any size.
        if mark in text and _ONLY_CHARACTERS_ESCAPED.fullmatch(usual := text.replace(mark, "\\")):
            text = _ESCAPE.sub(lambda at: escaped.get(at[1]) or _from_hex(at[0], codec), usual)
        if text and text != _NULL:
            values[path] = text
    nullable = enumerate(fields if _NULL in line else (), 1)
    nulls = tuple(number for number, field in nullable if field.strip() == _NULL)
    return Segment(name, values, nulls=nulls)


_parse_segment_cached = lru_cache(8192)(_parse_segment)


def _from_hex(escapes: str, codec: str) -> str:
    """Decode hexadecimal escapes, by default as Latin-1. Control characters stay escaped."""
    data = bytes.fromhex(re.sub(r"[\\X]", "", escapes))
    try:
        text = data.decode(codec)
    except UnicodeDecodeError:
        text = data.decode("latin-1")
    return text if text.isprintable() else escapes


def _zone_of(text: str) -> tzinfo | None:
    with suppress(ValueError):
        if (parts := _TIME.fullmatch(text)) and parts[4] and (time := read_time(text, None)):
            return time.tzinfo
    return None
