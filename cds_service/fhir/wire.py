"""Parses FHIR JSON: lenient models of the elements that we read, size limits, and status codes.

Full R4 models refuse what real senders write (STU3 and R5 shapes, nulls, numbers in quotes), and
are slow on a large chart. Whatever is not listed here is skipped without being parsed.
"""

import builtins
import re
from collections.abc import Iterator
from functools import cache
from typing import Any, TypeVar

import msgspec
import numpy as np
from msgspec import Raw

from cds_service.domain.errors import RequestError

T = TypeVar("T")

MAX_DEPTH = 64
MAX_VALUES = 2_000_000

_ESCAPE = re.compile(rb"\\.")
_NOT_STRUCTURE = bytes(set(range(256)) - set(b'"[]{},'))
_DEPTH_CHANGE = np.zeros(256, np.int8)
_DEPTH_CHANGE[list(b"[{")], _DEPTH_CHANGE[list(b"]}")] = 1, -1
_SLICE_BYTES = 1 << 20

VOID_STATUSES = frozenset({"entered-in-error", "cancelled"})
"""With these, a resource of any type was a mistake."""

# The statuses of a Condition.
REFUTED_STATUSES = VOID_STATUSES | {"refuted"}
UNCONFIRMED_STATUSES = frozenset({"differential", "provisional", "unconfirmed"})
RESOLVED_STATUSES = frozenset({"resolved", "inactive", "remission"})

# The statuses of a medication. A draft is not taken yet, but is checked until it is abandoned.
ABANDONED_STATUSES = VOID_STATUSES | {"stopped"}
NOT_TAKEN_STATUSES = ABANDONED_STATUSES | {
    "completed",
    "ended",
    "not-taken",
    "not-done",
    "intended",
    "draft",
}

# The statuses of a Procedure or a Device, and of a report.
NOT_DONE_STATUSES = ABANDONED_STATUSES | {
    "preparation",
    "not-done",
    "aborted",
    "on-hold",
    "inactive",
}
REPLACED_STATUSES = VOID_STATUSES | {"superseded"}


class Element(msgspec.Struct, rename="camel", kw_only=True, gc=False):
    pass


class Coding(Element):
    system: str | None = None
    code: str | int | None = None
    display: str | None = None


class Concept(Element):
    coding: list[Coding] | None = None
    text: str | None = None

    def codes(self) -> list[tuple[str, str]]:
        return [(coding.system or "", str(coding.code).strip()) for coding in self.coding or ()]

    def words(self) -> list[str]:
        """Return the displays and the text."""
        displays = [coding.display for coding in self.coding or () if coding.display]
        return [*displays, self.text] if self.text else displays


class Period(Element):
    start: str | None = None
    end: str | None = None


class Identifier(Element):
    system: str | None = None
    value: str | None = None
    use: str | None = None
    type: Concept | None = None
    period: Period | None = None


class Reference(Element):
    reference: str | None = None
    identifier: Identifier | None = None


class Quantity(Element):
    value: float | None = None
    unit: str | None = None
    code: str | None = None


class SampledData(Element):
    origin: Quantity | None = None
    dimensions: int | None = None
    period: float | None = None
    interval: float | None = None  # R5 has these two in place of `period`
    interval_unit: str | None = None
    factor: float | None = None
    data: str | None = None

    @property
    def units(self) -> list[str]:
        """The unit as coded and as written, where given."""
        return (
            [unit for unit in (self.origin.code, self.origin.unit) if unit] if self.origin else []
        )


class Component(Element):
    code: Concept | None = None
    value_sampled_data: SampledData | None = None
    value_quantity: Quantity | None = None
    value_integer: int | None = None
    value_boolean: bool | None = None


class Extension(Element):
    url: str | None = None
    value_code: str | None = None


class Observation(Component):
    extension: list[Extension] | None = None
    status: str | None = None
    subject: Reference | None = None
    encounter: Reference | None = None
    effective_date_time: str | None = None
    effective_instant: str | None = None
    effective_period: Period | None = None
    component: list[Component] | None = None
    contained: list[Raw] | None = None


class Patient(Element):
    id: str | None = None
    name: Raw = Raw(b"null")  # It is read apart, so that a faulty name refuses no ECG.
    identifier: list[Identifier] | None = None
    gender: str | None = None
    birth_date: str | None = None
    deceased_boolean: object = None
    deceased_date_time: object = None


class _TypeAndId(Element):
    resource_type: str
    id: str | int | None = None


_TYPE_AND_ID_OR_NULL: Any = _TypeAndId | None


class _Entry(Element):
    full_url: str | None = None
    resource: Raw = Raw(b"null")


class _Issue(Element):
    severity: str | None = None
    code: str | None = None


class _Container(Element):
    issue: list[_Issue] | None = None
    entry: list[_Entry] | None = None
    parameter: list[_Entry] | None = None


class Resource(msgspec.Struct, frozen=True, gc=False):
    """A resource not yet parsed. `path` locates it in its message, and `url` refers to it."""

    type: str
    json: Raw | bytes
    path: str
    url: str | None = None

    def read(self, model: builtins.type[T]) -> T:
        return decode(self.json, model, self.path)

    @property
    def is_failure(self) -> bool:
        """Whether this reports an error. Epic puts a mere warning into every empty search."""
        if self.type != "OperationOutcome":
            return False
        issues = self.read(_Container).issue
        return not issues or any(
            issue.severity not in ("warning", "information")
            or issue.code in ("incomplete", "timeout")
            for issue in issues
        )

    def members(self) -> Iterator["Resource"]:
        """Yield the resources in a Bundle or Parameters, or else this one."""
        if self.type not in ("Bundle", "Parameters"):
            yield self
            return
        container = self.read(_Container)
        name = "entry" if self.type == "Bundle" else "parameter"
        for index, entry in enumerate(getattr(container, name) or ()):
            path = f"{self.path}.{name}[{index}].resource"
            if head := decode(entry.resource, _TYPE_AND_ID_OR_NULL, path):
                yield Resource(head.resource_type, entry.resource, path, entry.full_url)


def find(json: Raw | bytes, path: str | None = None) -> Resource | None:
    """Return the resource that some JSON holds, or None if it is null."""
    head = decode(json, _TYPE_AND_ID_OR_NULL, path or "Resource")
    if head is None:
        return None
    root = head.resource_type if head.resource_type.isalpha() else "Resource"
    return Resource(head.resource_type, json, path or root, f"#{head.id}")


def parse(body: bytes) -> Resource:
    """Return the resource in a request's body."""
    if resource := find(checked(body)):
        return resource
    raise RequestError("Expected a FHIR resource, got null")


def checked(body: bytes) -> bytes:
    """Return JSON without its byte-order mark. Refuse it if it is past a limit or not UTF-8."""
    try:
        body.decode()  # The parser does not look into the strings that it skips.
    except UnicodeDecodeError as error:
        raise RequestError(f"Not JSON in UTF-8: byte {error.start} is not valid") from None
    check_size(body)
    return without_bom(body)


def without_bom(body: bytes) -> bytes:
    return body.removeprefix(b"\xef\xbb\xbf")


def decode(json: Raw | bytes, model: type[T], path: str) -> T:
    """Parse JSON into a model. An error names the faulty element, starting from `path`."""
    try:
        return _decoder(model).decode(json)  # type: ignore[arg-type, no-any-return]
    except msgspec.ValidationError as error:
        cause, _, where = str(error).partition(" - at `$")
        raise RequestError(cause, path + where.removesuffix("`")) from None
    except (msgspec.DecodeError, UnicodeDecodeError) as error:
        raise RequestError(f"Not JSON in UTF-8: {error}") from None
    except RecursionError:
        raise RequestError("The JSON is nested too deeply") from None


@cache
def _decoder(model: Any) -> msgspec.json.Decoder[Any]:
    return msgspec.json.Decoder(model, strict=False)


def check_size(json: bytes) -> None:
    """Refuse JSON that nests too deeply or has too many values, before it is parsed.

    Each slice of the text is reduced to its quotes, brackets and commas. A running XOR over the
    quotes tells which marks are inside strings. Over the others, a running sum gives the depth, and
    each comma or opening bracket counts as a value. The time is proportional to the length.
    """
    depth = values = 0
    in_string = in_escape = False
    for start in range(0, len(json), _SLICE_BYTES):
        text = json[start + in_escape : start + _SLICE_BYTES]
        text = _ESCAPE.sub(b"", text) if b"\\" in text else text
        in_escape = text.endswith(b"\\")
        # Most strings are now empty. Dropping their two quotes saves time and changes no result.
        marks = np.frombuffer(text.translate(None, _NOT_STRUCTURE).replace(b'""', b""), np.uint8)
        quotes = marks == ord('"')
        inside = np.logical_xor.accumulate(quotes) ^ in_string
        steps = _DEPTH_CHANGE[marks[~(inside | quotes)]]
        if depth + steps.cumsum().max(initial=0) > MAX_DEPTH:
            raise RequestError(f"The JSON is nested too deeply: the limit is {MAX_DEPTH} levels")
        values += int(np.count_nonzero(steps >= 0))
        if values > MAX_VALUES:
            raise RequestError(f"The JSON has too many values: the limit is {MAX_VALUES:,}")
        depth += int(steps.sum())
        in_string ^= bool(np.count_nonzero(quotes) % 2)


def status_code(status: str | None) -> str:
    """Return a status as FHIR spells it, so that `Entered in Error` counts too."""
    return "-".join((status or "").lower().replace("_", " ").split())


def status_codes(status: Concept | str | None) -> set[str]:
    """Return a status as codes. Before R4, a Condition's are bare strings."""
    if isinstance(status, Concept):
        return {
            status_code(text) for text in (*(code for _, code in status.codes()), *status.words())
        }
    return {status_code(status)} if status else set()
