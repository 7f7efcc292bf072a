"""Reads EDF, EDF+ and BDF files, tolerating the deviations that devices write.

The layout is that of https://www.edfplus.info/specs/edf.html and edfplus.html.
"""

import math
import re
from dataclasses import dataclass
from datetime import date, datetime
from functools import cached_property
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

from inference.signal.files.common import (
    SEXES,
    HeaderFacts,
    Layout,
    choose_leads,
    real_date,
    real_start,
    to_channel,
    truncation_note,
    wrap_read_errors,
)
from inference.signal.files.lead_notes import label_notes, signal_notes
from inference.signal.lead_names import resolve_ambiguous_names
from inference.signal.recording import Channel, Recording, RecordingError

_BLOCK_BYTES = 256
_MAX_SIGNALS = 9999
_BDF_VERSION = b"\xffBIOSEMI"
_EDF_VERSION = re.compile(rb" *0(\.0+)?[ \0]*|[ \0]+")
# Each field is given for every signal before the next field begins.
_SIGNAL_FIELD_BYTES = (16, 80, 8, 8, 8, 8, 8, 80, 8, 32)
_MONTHS = ("JAN", "FEB", "MAR", "APR", "MAY", "JUN", "JUL", "AUG", "SEP", "OCT", "NOV", "DEC")
_LONG_DATE = re.compile(rf"(\d\d?)-({'|'.join(_MONTHS)})-(\d{{4}})", re.IGNORECASE)
_DATE_OR_TIME = re.compile(r"(\d\d?)\D+(\d\d?)\D+(\d\d?)")
_UNKNOWN = "X"

_ANNOTATIONS = ("EDF Annotations", "BDF Annotations")
_ONSET = re.compile(rb"[+-]\d{1,9}(\.\d*)?(?=[\x14\x15])")
# Writers round the onsets of their records, and a smaller step than this is no interruption.
_MIN_GAP_S = 0.01


@dataclass(frozen=True, slots=True)
class EdfSignal:
    """One signal's header. A blank or invalid bound is NaN. `samples` is per data record."""

    label: str
    unit: str
    physical_range: tuple[float, float]
    digital_range: tuple[float, float]
    samples: int

    @property
    def gain(self) -> float | None:
        """The physical size of one digital step, or None if a range is empty or not given."""
        (low, high), (digital_low, digital_high) = self.physical_range, self.digital_range
        gain = (high - low) / (digital_high - digital_low or math.nan)
        return gain if gain and math.isfinite(gain) else None


@dataclass(frozen=True, slots=True)
class EdfHeader:
    """A file's header. `declared_records` is None if the recorder never wrote the count."""

    signals: tuple[EdfSignal, ...]
    header_bytes: int
    sample_bytes: int
    record_bytes: int
    record_s: float
    declared_records: int | None
    may_have_gaps: bool


def is_edf(path: Path) -> bool:
    """Say whether a file begins as EDF or BDF does, whatever its name."""
    with path.open("rb") as file:
        return _is_first_block(file.read(_BLOCK_BYTES))


def read_edf_header(path: Path) -> EdfHeader:
    block = _first_block(path)
    count = _count(path, block[252:256], "number of signals")
    if count > _MAX_SIGNALS:
        raise RecordingError(f"{path.name} has {count} signals; EDF allows {_MAX_SIGNALS}.")
    with path.open("rb") as file:
        file.seek(_BLOCK_BYTES)
        columns = [[file.read(size) for _ in range(count)] for size in _SIGNAL_FIELD_BYTES]
        header_bytes = _BLOCK_BYTES * (count + 1)
        if file.tell() < header_bytes:
            raise RecordingError(f"{path.name} is truncated: it ends inside its header.")
    signals = tuple(
        EdfSignal(
            _text(label),
            _text(unit),
            (_number(low), _number(high)),
            (_number(digital_low), _number(digital_high)),
            _count(path, samples, "number of samples in a data record"),
        )
        for label, _, unit, low, high, digital_low, digital_high, _, samples, _ in zip(
            *columns, strict=True
        )
    )
    record_s, records = _number(block[244:252]), _number(block[236:244])
    kind = _text(block[192:236])
    sample_bytes = 3 if block[:8] == _BDF_VERSION or kind.startswith(("24BIT", "BDF")) else 2
    record_bytes = sample_bytes * sum(signal.samples for signal in signals)
    if not (record_s > 0 and record_bytes):
        raise RecordingError(f"{path.name} holds no signal: its data records have no length.")
    # Some writers pad the header, and others miscount it. The size of the file tells which.
    stated_bytes, size = _number(block[184:192]), path.stat().st_size
    if header_bytes < stated_bytes < size and (size - stated_bytes) % record_bytes == 0:
        header_bytes = int(stated_bytes)
    return EdfHeader(
        signals,
        header_bytes,
        sample_bytes,
        record_bytes,
        record_s,
        declared_records=int(records) if records > 0 else None,
        may_have_gaps=kind.startswith(("EDF+D", "BDF+D")),
    )


def read_edf_facts(path: Path) -> HeaderFacts:
    block = _first_block(path)
    start = _start(_text(block[88:168]), _text(block[168:176]), _text(block[176:184]))
    # EDF+ gives the code, sex, birth date and name. In plain EDF the field is free text.
    code, sex, born, name, *_ = [*_text(block[8:88]).split(), "", "", "", ""]
    if sex.upper() not in (*SEXES, _UNKNOWN) or not re.fullmatch(r"[Xx]|\d+[-./].+", born):
        return HeaderFacts(start)
    known_code = None if code.upper() == _UNKNOWN else code
    names = tuple(name.replace("_", " ").split(","))
    return HeaderFacts(start, _long_date(born), SEXES.get(sex.upper()), known_code, name=names)


def _first_block(path: Path) -> bytes:
    with path.open("rb") as file:
        block = file.read(_BLOCK_BYTES)
    if not _is_first_block(block):
        raise RecordingError(f"{path.name} does not begin with an EDF header, nor a BDF one.")
    return block


def _is_first_block(block: bytes) -> bool:
    has_version = block[:8] == _BDF_VERSION or _EDF_VERSION.fullmatch(block[:8])
    return bool(has_version and len(block) == _BLOCK_BYTES and _number(block[252:]) >= 0)


def _number(field: bytes) -> float:
    """Parse a number, or return NaN. Programs in many locales write a decimal comma."""
    try:
        number = float(_text(field).replace(",", "."))
    except ValueError:
        return math.nan
    return number if math.isfinite(number) else math.nan


def _count(path: Path, field: bytes, name: str) -> int:
    number = _number(field)
    if not (number >= 0 and number.is_integer()):
        raise RecordingError(
            f"{path.name} gives the {name} as '{_text(field)}', which is no count."
        )
    return int(number)


def _text(field: bytes) -> str:
    """Decode a field. A NUL ends it, as in the C programs that pad with NULs."""
    return field.lstrip(b"\0").partition(b"\0")[0].decode(errors="replace").strip()


def _start(recording: str, short_date: str, clock: str) -> datetime | None:
    """EDF+ repeats the date with a four-digit year after "Startdate", or hides it with an X."""
    keyword, stated, *_ = [*recording.upper().split(), "", ""]
    time = _DATE_OR_TIME.fullmatch(clock)
    if not time or (keyword, stated) == ("STARTDATE", _UNKNOWN):
        return None
    if keyword == "STARTDATE" and _LONG_DATE.fullmatch(stated):
        day = _long_date(stated)
    else:
        day = _short_date(short_date)
    return real_start(day, *map(int, time.groups()))


def _long_date(text: str) -> date | None:
    if not (match := _LONG_DATE.fullmatch(text)):
        return None
    return real_date(int(match[3]), _MONTHS.index(match[2].upper()) + 1, int(match[1]))


def _short_date(text: str) -> date | None:
    if not (match := _DATE_OR_TIME.fullmatch(text)):
        return None
    day, month, year = map(int, match.groups())
    return real_date(year + (1900 if year >= 85 else 2000), month, day)


class EdfFile:
    """An open EDF, EDF+ or BDF file, which is read a few data records at a time."""

    def __init__(self, path: Path, with_pulses: bool) -> None:
        self._path = path
        self._header = header = read_edf_header(path)
        self.facts = read_edf_facts(path)
        self._labels = resolve_ambiguous_names([signal.label for signal in header.signals])
        self._offsets = header.sample_bytes * np.cumsum([0, *(s.samples for s in header.signals)])
        self._records, rest = divmod(path.stat().st_size - header.header_bytes, header.record_bytes)
        if not self._records:
            raise RecordingError(f"{path.name} is truncated: it holds no whole data record.")
        declared = header.declared_records or self._records + bool(rest)
        self.is_cut_short = self._records < declared

        self._runs = self._find_runs()
        onset_s, first, _ = self._runs[-1]
        self.duration_s = onset_s + (self._records - first) * header.record_s
        channels = [
            (label, signal.unit, signal.samples / header.record_s)
            for label, signal in zip(self._labels, header.signals, strict=True)
        ]
        chosen = choose_leads(channels, self.duration_s, with_pulses)
        # A recorder leaves the ranges of an unused channel empty.
        self._leads = [lead for lead in chosen if header.signals[lead].gain] or chosen

        notes = []
        if self.is_cut_short:
            found_s, declared_s = self._records * header.record_s, declared * header.record_s
            notes.append(truncation_note(path.name, found_s, declared_s))
        if self._records > declared:
            notes.append("The file holds more data records than it declares. All were read.")
        if len(self._runs) > 1:
            notes.append("The recording has interruptions, which count as unreadable time.")
        if not header.signals[self._leads[0]].gain:
            notes.append("The header gives no range of values, so the voltages are unknown.")
        self._header_notes = (*notes, *label_notes(channels, self._leads))

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return (*self._header_notes, *signal_notes(self))

    def section(self, start_s: float, end_s: float) -> Recording:
        start_s, end_s = min(start_s, self.duration_s), min(end_s, self.duration_s)
        with wrap_read_errors(self._path):
            return Recording.of(self._read(lead, start_s, end_s) for lead in self._leads)

    def _read(self, lead: int, start_s: float, end_s: float) -> Channel:
        signal = self._header.signals[lead]
        rate_hz = signal.samples / self._header.record_s
        start, end = round(start_s * rate_hz), round(end_s * rate_hz)
        values = np.full(max(end - start, 0), np.nan)
        for onset_s, first, last in self._runs:
            onset = round(onset_s * rate_hz)
            low, high = max(start, onset), min(end, onset + (last - first) * signal.samples)
            if low < high:
                skipped, offset = divmod(low - onset, signal.samples)
                records = -(-(offset + high - low) // signal.samples)
                digital = self._decode(self._bytes(lead, first + skipped, records), signal)
                values[low - start : high - start] = digital[offset : offset + high - low]
        if not signal.gain:
            return to_channel(self._labels[lead], "", values, rate_hz)
        with np.errstate(over="ignore", invalid="ignore"):
            values -= signal.digital_range[0]
            values *= signal.gain
            values += signal.physical_range[0]
        return to_channel(self._labels[lead], signal.unit, values, rate_hz)

    def _bytes(self, signal: int, first: int, records: int) -> NDArray[np.uint8]:
        """Return one signal's bytes, a row for each record. No page stays mapped afterwards."""
        header = self._header
        start = header.header_bytes + first * header.record_bytes
        mapped = np.memmap(self._path, np.uint8, "r", start, (records, header.record_bytes))
        return np.array(mapped[:, self._offsets[signal] : self._offsets[signal + 1]])

    def _decode(self, data: NDArray[np.uint8], signal: EdfSignal) -> NDArray[np.integer]:
        """Samples are little-endian, and signed unless their range only fits without a sign."""
        width = self._header.sample_bytes
        is_unsigned = min(signal.digital_range) >= 0 and max(signal.digital_range) >= 256**width / 2
        kind = "u" if is_unsigned else "i"
        if width == 2:
            return data.view(f"<{kind}2").ravel()
        # NumPy has no integers of three bytes.
        words = np.zeros((data.size // width, 4), np.uint8)
        words[:, 1:] = data.reshape(-1, width)
        return np.asarray(words.view(f"<{kind}4").ravel() >> 8)

    def _find_runs(self) -> list[tuple[float, int, int]]:
        """Return the onset, first record and end of each stretch without an interruption."""
        header = self._header
        annotations = next(
            (at for at, s in enumerate(header.signals) if s.label in _ANNOTATIONS), None
        )
        if not header.may_have_gaps or annotations is None:
            return [(0.0, 0, self._records)]
        onsets_s = self._onsets_s(annotations)
        delays_s = np.diff(onsets_s) - header.record_s
        if (delays_s <= -_MIN_GAP_S).any():
            raise RecordingError(f"The data records of {self._path.name} overlap in time.")
        firsts = [0, *(np.flatnonzero(delays_s >= _MIN_GAP_S) + 1).tolist()]
        return [
            (float(onsets_s[first] - onsets_s[0]), first, last)
            for first, last in zip(firsts, [*firsts[1:], self._records], strict=True)
        ]

    def _onsets_s(self, annotations: int) -> NDArray[np.float64]:
        """In EDF+D the first annotation of each record gives its time."""
        onsets_s = np.empty(self._records)
        with self._path.open("rb", buffering=0) as file:
            for record in range(self._records):
                start = self._header.header_bytes + record * self._header.record_bytes
                file.seek(start + self._offsets[annotations])
                if not (onset := _ONSET.match(file.read(32))):
                    raise RecordingError(f"A data record of {self._path.name} gives no time.")
                onsets_s[record] = float(onset[0])
        return onsets_s


def edf_layouts(path: Path) -> dict[str, Layout]:
    """Return the file's layout by its name, or nothing if it may have interruptions (EDF+D)."""
    header = read_edf_header(path)
    if header.may_have_gaps:
        return {}
    return {path.name: Layout(header.header_bytes, header.record_bytes, header.record_s)}
