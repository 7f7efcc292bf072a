"""Reads WFDB records: any signal format, one segment or many, each lead at its own rate."""

import tempfile
from collections import Counter
from dataclasses import dataclass
from fractions import Fraction
from functools import cached_property
from itertools import accumulate
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inference.signal.files.common import (
    Layout,
    choose_leads,
    file_beside,
    to_channel,
    truncation_note,
    wrap_read_errors,
)
from inference.signal.files.lead_notes import label_notes, signal_notes
from inference.signal.files.wfdb_header import (
    NO_FILE,
    WfdbHeader,
    WfdbSignal,
    read_wfdb_facts,
    read_wfdb_header,
)
from inference.signal.lead_names import resolve_ambiguous_names
from inference.signal.recording import Channel, Recording, RecordingError

_NULL_FORMAT, _DIFFERENCE_FORMAT = 0, 8
_16_BIT_FORMATS, _INVALID_SAMPLE = (16, 516), -32768
# The format takes this many steps for a unit if a header gives no gain.
_DEFAULT_GAIN = 200
_FLAC_FORMATS = (508, 516, 524)
_SAMPLE_BYTES: dict[int, int | Fraction] = {
    8: 1, 16: 2, 24: 3, 32: 4, 61: 2, 80: 1, 160: 2,
    212: Fraction(3, 2), 310: Fraction(4, 3), 311: Fraction(4, 3),
}  # fmt: skip


class _Segment:
    """One header with its signal files. `frames` are those that all of the files hold."""

    def __init__(self, path: Path, header: WfdbHeader, declared_frames: int) -> None:
        if header.segments:
            raise RecordingError(f"The segment {path.name} has segments of its own.")
        self.path, self.header = path, header
        stored = _stored_signals(header)
        self.files = {name: file_beside(path, name) for name in stored}
        found = min(
            (_frames_in(self.files[name], signals) for name, signals in stored.items()),
            default=declared_frames,
        )
        self.declared_frames = declared_frames or found
        self.frames = min(found, self.declared_frames)

    def read(self, start: int, stop: int, signals: list[int]) -> Any:
        """Return these frames of each signal, in its unit.

        Importing wfdb takes as long as the rest of a command, so the formats of 16 bits avoid it.
        """
        with wrap_read_errors(self.path), np.errstate(all="ignore"):
            if all(s.format in _16_BIT_FORMATS and not s.skew for s in self.header.signals):
                return self._read_16_bits(start, stop, signals)
            return self._read_with_wfdb(start, stop, signals)

    def _read_16_bits(self, start: int, stop: int, signals: list[int]) -> list[NDArray[np.float32]]:
        values = {}
        for name, path in self.files.items():
            held = {at: s for at, s in enumerate(self.header.signals) if s.file_name == name}
            read = _flac_counts if held[min(held)].format in _FLAC_FORMATS else _plain_counts
            for at, counts in zip(held, read(path, [*held.values()], start, stop), strict=True):
                if at in signals:
                    samples = counts.astype(np.float32).ravel()
                    samples[samples == _INVALID_SAMPLE] = np.nan
                    samples -= held[at].baseline
                    samples /= held[at].gain or _DEFAULT_GAIN
                    values[at] = samples
        return [values[at] for at in signals]

    def _read_with_wfdb(self, start: int, stop: int, signals: list[int]) -> Any:
        """Decode frames through a temporary header in the strict form that wfdb accepts."""
        import wfdb

        links = {name: f"{number}.dat" for number, name in enumerate(self.files)}
        stored = [at for at, signal in enumerate(self.header.signals) if _is_stored(signal)]
        lines = [f"record {len(stored)} 1 {self.frames}"] + [
            f"{links[s.file_name]} {s.format}x{s.per_frame}:{s.skew}+{s.offset_bytes} "
            f"{s.gain!r}({s.baseline}) 0 0 {s.first_value}"
            for s in (self.header.signals[at] for at in stored)
        ]
        with tempfile.TemporaryDirectory(prefix="ecg-cds-") as folder:
            Path(folder, "record.hea").write_text("\n".join(lines))
            for name, link in links.items():
                Path(folder, link).symlink_to(self.files[name].absolute())
            return wfdb.read_record(
                Path(folder, "record.hea"),
                layout="expanded",
                start=start,
                stop=stop,
                channels=[stored.index(at) for at in signals],
                resolution=32,
            ).signals.values


@dataclass(frozen=True, slots=True)
class _Part:
    """A segment's first frame in the record, and which of its signals each lead is."""

    segment: _Segment
    start: int
    signals: dict[int, int]


class WfdbFile:
    """An open WFDB record, which is read a section at a time."""

    def __init__(self, path: Path, with_pulses: bool) -> None:
        header = read_wfdb_header(path)
        self.facts = read_wfdb_facts(path)
        self._frame_rate_hz = rate_hz = header.frame_rate_hz
        placed, declared = _place_segments(path, header)
        # The first segment names the channels. If its length is 0, it is only a layout header.
        self._signals = placed[0][0].header.signals if placed else ()
        self._labels = resolve_ambiguous_names([signal.name for signal in self._signals])
        channels = [
            (label, signal.unit, rate_hz * signal.per_frame)
            for label, signal in zip(self._labels, self._signals, strict=True)
        ]
        self._leads = choose_leads(channels, declared / rate_hz, with_pulses)
        by_name = bool(header.segments) and not header.segments[0][1]
        self._parts = [
            _Part(segment, start, self._match(segment, by_name))
            for segment, start in placed[by_name:]
        ]

        lost = sum(part.segment.declared_frames - part.segment.frames for part in self._parts)
        self.is_cut_short = lost > 0
        self._header_notes = label_notes(channels, self._leads)
        if lost:
            name = f"The signal file of {path.name}"
            note = truncation_note(name, (declared - lost) / rate_hz, declared / rate_hz)
            self._header_notes.insert(0, note)
        self._frames = declared if header.segments else declared - lost
        self.duration_s = self._frames / rate_hz
        for part in self._parts:
            _check_last_frame(part)

    @cached_property
    def notes(self) -> tuple[str, ...]:
        return (*self._header_notes, *signal_notes(self))

    def section(self, start_s: float, end_s: float) -> Recording:
        start, stop = (min(round(s * self._frame_rate_hz), self._frames) for s in (start_s, end_s))
        pieces: dict[int, list[tuple[int, Channel]]] = {lead: [] for lead in self._leads}
        for part in self._parts:
            low, high = max(start - part.start, 0), min(stop - part.start, part.segment.frames)
            if low < high and part.signals:
                values = part.segment.read(low, high, list(part.signals.values()))
                for (lead, at), samples in zip(part.signals.items(), values, strict=True):
                    # Each segment has its own gain and unit, whatever the layout header says.
                    piece = self._channel(lead, part.segment.header.signals[at].unit, samples)
                    pieces[lead].append((part.start + low - start, piece))
        frames = max(stop - start, 0)
        return Recording.of(self._join(lead, pieces[lead], frames) for lead in self._leads)

    def _channel(self, lead: int, unit: str, samples: Any) -> Channel:
        rate_hz = self._frame_rate_hz * self._signals[lead].per_frame
        return to_channel(self._labels[lead], unit, samples, rate_hz)

    def _join(self, lead: int, pieces: list[tuple[int, Channel]], frames: int) -> Channel:
        """Put each piece at its first frame. What no segment holds is missing."""
        signal = self._signals[lead]
        samples = np.full(frames * signal.per_frame, np.nan, np.float32)
        if not pieces:
            return self._channel(lead, signal.unit, samples)
        for first, piece in pieces:
            samples[first * signal.per_frame :][: len(piece.samples)] = piece.samples
        calibrated = all(piece.calibrated for _, piece in pieces)
        return Channel(piece.name, samples, piece.sampling_rate_hz, calibrated)

    def _match(self, segment: _Segment, by_name: bool) -> dict[int, int]:
        """Return the position in a segment of each lead that it holds."""
        signals = segment.header.signals
        record_keys, segment_keys = _keys(self._signals, by_name), _keys(signals, by_name)
        found = {
            lead: segment_keys.index(record_keys[lead])
            for lead in self._leads
            if record_keys[lead] in segment_keys
        }
        if segment.header.frame_rate_hz != self._frame_rate_hz or any(
            signals[at].per_frame != self._signals[lead].per_frame for lead, at in found.items()
        ):
            raise RecordingError(f"{segment.path.name} has another sampling rate than its record.")
        return {lead: at for lead, at in found.items() if _is_stored(signals[at])}


def wfdb_files(path: Path) -> set[Path]:
    """Return a record's header, the headers of its segments, and their signal files."""
    placed, _ = _place_segments(path, read_wfdb_header(path))
    return {
        path,
        *(file for segment, _ in placed for file in (segment.path, *segment.files.values())),
    }


def wfdb_layouts(path: Path) -> dict[str, Layout]:
    header = read_wfdb_header(path)
    return {
        file_beside(path, name).name: Layout(
            signals[0].offset_bytes, float(_frame_bytes(signals)), 1 / header.frame_rate_hz
        )
        for name, signals in _stored_signals(header).items()
        if signals[0].format not in (*_FLAC_FORMATS, _DIFFERENCE_FORMAT)
        and not any(signal.skew for signal in signals)
    }


def _place_segments(path: Path, header: WfdbHeader) -> tuple[list[tuple[_Segment, int]], int]:
    """Return each segment with its first frame, and the frames that the record declares in all."""
    if not header.segments:
        segment = _Segment(path, header, header.frames)
        return [(segment, 0)], segment.declared_frames
    start = 0
    placed: list[tuple[_Segment, int]] = []
    opened: dict[tuple[str, int], _Segment] = {}
    for name, frames in header.segments:
        if name != NO_FILE and (frames or not placed):
            if (name, frames) not in opened:
                segment_path = file_beside(path, f"{name}.hea")
                opened[name, frames] = _Segment(
                    segment_path, read_wfdb_header(segment_path), frames
                )
            placed.append((opened[name, frames], start))
        start += frames
    return placed, start


def _keys(signals: tuple[WfdbSignal, ...], by_name: bool) -> list[tuple[str, int]]:
    """Identify signals by name, and by order where names are equal or not to be used."""
    seen: Counter[str] = Counter()
    keys = []
    for name in (signal.name if by_name else "" for signal in signals):
        keys.append((name, seen[name]))
        seen[name] += 1
    return keys


def _is_stored(signal: WfdbSignal) -> bool:
    return signal.file_name != NO_FILE and signal.format != _NULL_FORMAT


def _stored_signals(header: WfdbHeader) -> dict[str, list[WfdbSignal]]:
    by_file: dict[str, list[WfdbSignal]] = {}
    for signal in filter(_is_stored, header.signals):
        if signal.format not in (*_SAMPLE_BYTES, *_FLAC_FORMATS):
            raise RecordingError(f"{signal.file_name} has format {signal.format}, unknown to WFDB.")
        by_file.setdefault(signal.file_name, []).append(signal)
    return by_file


def _frame_bytes(signals: list[WfdbSignal]) -> int | Fraction:
    return _SAMPLE_BYTES[signals[0].format] * sum(signal.per_frame for signal in signals)


def _frames_in(path: Path, signals: list[WfdbSignal]) -> int:
    """Count a signal file's whole frames without reading them."""
    first = signals[0]
    if first.format not in _FLAC_FORMATS:
        return max((path.stat().st_size - first.offset_bytes) // _frame_bytes(signals), 0)
    with path.open("rb") as file:
        start = file.read(26)
    if not start.startswith(b"fLaC") or len(start) < 26:
        raise RecordingError(f"{path.name} is not the FLAC file that its header declares.")
    samples = int.from_bytes(start[21:]) % 2**36  # the last field but one of STREAMINFO
    return max((samples - first.offset_bytes) // first.per_frame, 0)


def _plain_counts(
    path: Path, signals: list[WfdbSignal], start: int, stop: int
) -> list[NDArray[Any]]:
    """Return each signal's counts from a file in format 16, whose frames hold them in turn."""
    *edges, width = accumulate(signal.per_frame for signal in signals)
    offset = signals[0].offset_bytes + start * int(_frame_bytes(signals))
    counts = np.fromfile(path, "<i2", (stop - start) * width, offset=offset)
    return np.split(counts.reshape(stop - start, width), edges, axis=1)


def _flac_counts(
    path: Path, signals: list[WfdbSignal], start: int, stop: int
) -> list[NDArray[Any]]:
    """Return each signal's counts from a file in format 516, whose offset is in samples."""
    import soundfile

    [per_frame] = {signal.per_frame for signal in signals}
    length = (stop - start) * per_frame
    with soundfile.SoundFile(path) as file:
        file.seek(signals[0].offset_bytes + start * per_frame)
        # soundfile scales narrower samples up to 16 bits.
        counts = file.read(length, "int16") >> {"PCM_16": 0, "PCM_S8": 8}[file.subtype]
    return list(counts.reshape(length, len(signals)).T)


def _check_last_frame(part: _Part) -> None:
    """A compressed file states its length at its start, so only reading shows that it was cut."""
    segment = part.segment
    formats = {segment.header.signals[at].format for at in part.signals.values()}
    if not segment.frames or formats.isdisjoint(_FLAC_FORMATS):
        return
    try:
        segment.read(segment.frames - 1, segment.frames, list(part.signals.values()))
    except RecordingError as error:
        raise RecordingError(
            f"The signal file of {segment.path.name} is truncated or damaged: "
            f"it does not hold the {segment.frames} samples that it declares."
        ) from error
