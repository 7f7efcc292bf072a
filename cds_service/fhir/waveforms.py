"""Reads the SampledData of an Observation into a `Recording` of ECG leads and pulse waves."""

import itertools
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass, replace

import msgspec
import numpy as np
from numpy.typing import NDArray

from cds_service.domain.dates import read_moment
from cds_service.domain.errors import UnusableError
from cds_service.fhir import lead_codes
from cds_service.fhir.wire import Component, Concept, Observation, SampledData
from inference.signal.filters import runs
from inference.signal.lead_names import standard_name
from inference.signal.recording import (
    MAX_SAMPLING_RATE_HZ,
    MIN_PULSE_RATE_HZ,
    MIN_SAMPLING_RATE_HZ,
    Channel,
    Recording,
    is_mmhg,
    millivolts_per,
)

MAX_WAVEFORMS = 1000
MAX_CHANNELS = 32
SPLIT_LEAD = "Components of one lead were joined end to end."
PERIOD_IN_SECONDS = "SampledData.period was read as seconds: as milliseconds it fits no ECG."

# A clipped QRS peak is still a beat. A longer time out of range is a saturated amplifier, and
# counts as missing. The limit is our own choice.
_LONGEST_CLIPPED_PEAK_S = 0.1
# FHIR writes E for an error, and L and U for values below and above the range of detection.
_MARKERS = {"E": "nan", "L": "-inf", "U": "inf"}
_TEXT_SLICE = re.compile(r".{1,500000}\S*", re.DOTALL)
_MS_PER_UNIT = {"us": 1e-3, "ms": 1.0, "s": 1e3}
_UNNAMED = "ECG"


@dataclass(frozen=True, slots=True, eq=False)
class _Waveform:
    """One SampledData of an Observation, with its code and its path in the message."""

    code: Concept
    sampled: SampledData
    path: str


class ParsedSampledData(SampledData, kw_only=True):
    """SampledData that we wrote ourselves, with the numbers that its `data` would be parsed to."""

    numbers: NDArray[np.float32]


def is_ecg(observation: Observation) -> bool:
    """Say whether an Observation is an ECG, with or without a waveform."""
    whole = lead_codes.is_ecg(observation.code or Concept())
    return bool(whole) or has_ecg_waveform(observation)


def has_ecg_waveform(observation: Observation) -> bool:
    return bool(_ecg_waveforms(observation, ""))


def read_recording(observation: Observation, path: str) -> tuple[Recording, tuple[str, ...]]:
    """Return an Observation's ECG leads, and notes on whatever was read other than as written."""
    waveforms = _within_limit(_ecg_waveforms(observation, path), path)
    if not waveforms:
        raise _no_waveform(observation, path)

    pieces: list[Channel] = []
    names: set[str] = set()
    notes: list[str | None] = []
    upright = _leads_named(waveforms)
    for index, waveform in enumerate(waveforms):
        leads, note = _leads_of(waveform, len(pieces), upright)
        repeated = any(waveform.code == earlier.code for earlier in waveforms[:index])
        if repeated and leads[0].name.startswith(_UNNAMED):
            raise _ambiguous(waveform.path)
        pieces += leads
        names.update(lead.name for lead in leads)
        if len(names) > MAX_CHANNELS:
            raise UnusableError(f"more than {MAX_CHANNELS} ECG leads", f"{path}.component")
        notes.append(note)

    channels = _joined(pieces)
    if len(names) < len(channels):
        raise _ambiguous(f"{path}.component")
    if len(channels) < len(pieces):
        notes.append(SPLIT_LEAD)
    return Recording(channels), tuple(dict.fromkeys(filter(None, notes)))


def read_alarm_waveforms(observation: Observation, path: str) -> tuple[Recording, tuple[str, ...]]:
    """Return an alarm's leads and pulse waves, if it has any, and notes on how they were read.

    Waveforms that share a lead or a code are taken for parts of one channel. Only the last of them
    then ends at the alarm, so older signal is never mistaken for the latest.
    """
    waveforms = _within_limit(_waveforms(observation, path), path)
    parts: dict[object, list[Channel]] = {}
    notes: list[str | None] = []
    leads = _leads_among(waveforms, in_ecg=True, needs_unit=True)
    upright = _leads_named(leads)
    for waveform in waveforms:
        pieces: list[Channel] = []
        note = None
        if waveform in leads:
            pieces, note = _leads_of(waveform, len(parts), upright)
        elif name := lead_codes.pulse_named(waveform.code):
            pieces, note = _pulse_of(waveform, name)
        for row, piece in enumerate(pieces):
            key = piece.name if standard_name(piece.name) else (repr(waveform.code), row)
            earlier = parts.setdefault(key, [])
            earlier.append(replace(piece, name=earlier[0].name) if earlier else piece)
        notes.append(note)
        if len(parts) > MAX_CHANNELS:
            raise UnusableError(f"more than {MAX_CHANNELS} channels", f"{path}.component")
    if any(len(pieces) > 1 for pieces in parts.values()):
        notes.append(SPLIT_LEAD)
    channels = (_joined(pieces)[-1] for pieces in parts.values())
    return Recording.of(channels), tuple(dict.fromkeys(filter(None, notes)))


def check_period(observation: Observation, recording: Recording, path: str) -> None:
    """Refuse a period that is the duration in seconds: 10 for a 10 s strip would pass as 100 Hz."""
    span = observation.effective_period
    if not (span and span.start and span.end and recording.channels):
        return
    try:
        start, end = (read_moment(text, path).instant for text in (span.start, span.end))
    except UnusableError:
        return  # The code that reads the ECG's time reports this fault.
    span_s = abs((end - start).total_seconds())
    if abs(recording.duration_s - span_s) > span_s / 4:
        for waveform in _ecg_waveforms(observation, path):
            if waveform.sampled.period == span_s:
                raise UnusableError(
                    "is the whole duration in seconds. Give the milliseconds between two samples",
                    f"{waveform.path}.period",
                )


def _pulse_of(waveform: _Waveform, name: str) -> tuple[list[Channel], str | None]:
    """Return a pulse wave. It is optional, so one that cannot be read is left out with a note."""
    try:
        wave = _read_samples(waveform.sampled, waveform.path, MIN_PULSE_RATE_HZ)
    except UnusableError as error:
        return [], f"The {name} was not used. {error}"
    calibrated = any(map(is_mmhg, waveform.sampled.units))
    return [Channel(name, wave.samples[0], wave.sampling_rate_hz, calibrated)], wave.note


def _within_limit(waveforms: list[_Waveform], path: str) -> list[_Waveform]:
    if len(waveforms) > MAX_WAVEFORMS:
        raise UnusableError(f"more than {MAX_WAVEFORMS} waveforms", f"{path}.component")
    return waveforms


def _leads_named(waveforms: list[_Waveform]) -> set[str]:
    return {lead for waveform in waveforms for lead in lead_codes.leads_named(waveform.code)}


def _leads_of(
    waveform: _Waveform, earlier: int, upright: set[str]
) -> tuple[list[Channel], str | None]:
    """Return a waveform's leads, numbered on from the `earlier` ones if its code names none.

    An inverted lead such as -aVR is turned over, unless it is also among the `upright` ones.
    """
    read = _read_samples(waveform.sampled, waveform.path)
    names, rows = lead_codes.leads_named(waveform.code), read.samples
    inverted = lead_codes.lead_inverted(waveform.code)
    if inverted and inverted not in upright:
        names, rows = [inverted], -rows
    if len(names) != len(rows):
        names = [f"{_UNNAMED} {earlier + row + 1}" for row in range(len(rows))]
    leads = [
        Channel(name, row, read.sampling_rate_hz, read.calibrated)
        for name, row in zip(names, rows, strict=True)
    ]
    return leads, read.note


def _components(observation: Observation, path: str) -> Iterator[tuple[Component, str]]:
    yield observation, path
    for index, component in enumerate(observation.component or ()):
        yield component, f"{path}.component[{index}]"


def _waveforms(observation: Observation, path: str) -> list[_Waveform]:
    waveforms = [
        _Waveform(part.code or Concept(), sampled, f"{where}.valueSampledData")
        for part, where in _components(observation, path)
        if (sampled := part.value_sampled_data) and sampled.data and not sampled.data.isspace()
    ]
    codes = lead_codes.with_ambiguity_resolved(
        [waveform.code for waveform in waveforms[:MAX_WAVEFORMS]]
    )
    resolved = [
        replace(waveform, code=code) for waveform, code in zip(waveforms, codes, strict=False)
    ]
    return resolved + waveforms[MAX_WAVEFORMS:]


def _ecg_waveforms(observation: Observation, path: str) -> list[_Waveform]:
    in_ecg = bool(lead_codes.is_ecg(observation.code or Concept()))
    return _leads_among(_waveforms(observation, path), in_ecg=in_ecg)


def _leads_among(
    waveforms: list[_Waveform], *, in_ecg: bool, needs_unit: bool = False
) -> list[_Waveform]:
    """Return the waveforms coded as ECG, or else an ECG's uncoded ones that may be voltages."""
    coded = [(waveform, lead_codes.is_ecg(waveform.code)) for waveform in waveforms]
    return [waveform for waveform, is_lead in coded if is_lead] or [
        waveform
        for waveform, is_lead in coded
        if in_ecg
        and is_lead is None
        and (_millivolts_per_unit(waveform.sampled) or not (waveform.sampled.units or needs_unit))
    ]


def _joined(pieces: list[Channel]) -> tuple[Channel, ...]:
    """Join a lead that is split over consecutive components, as HealthKit exports are."""
    groups = itertools.groupby(
        pieces, lambda channel: (channel.name, channel.sampling_rate_hz, channel.calibrated)
    )
    leads = [list(group) for _, group in groups]
    return tuple(
        replace(lead[0], samples=np.concatenate([piece.samples for piece in lead]))
        for lead in leads
    )


def _ambiguous(element: str) -> UnusableError:
    return UnusableError(
        "two waveforms have the same code, and may be two leads or parts of one. Give each lead"
        " its own code, and the parts of a split lead one after another at one rate",
        element,
    )


def _no_waveform(observation: Observation, path: str) -> UnusableError:
    for part, where in _components(observation, path):
        if sampled := part.value_sampled_data:
            if not (sampled.data or "").strip():
                return UnusableError("there are no samples", f"{where}.valueSampledData.data")
            return UnusableError(
                "the waveform is not coded as an ECG. Use a lead's code, or"
                f" {lead_codes.MDC}|{lead_codes.MDC_ECG} for an unspecified lead",
                f"{where}.code",
            )
    return UnusableError("there is no waveform, here or in a component", f"{path}.valueSampledData")


@dataclass(frozen=True, eq=False)
class _Samples:
    """One row of samples for each dimension, in mV if `calibrated`."""

    samples: NDArray[np.float32]
    sampling_rate_hz: float
    calibrated: bool
    note: str | None


def _millivolts_per_unit(sampled: SampledData) -> float | None:
    return next(filter(None, map(millivolts_per, sampled.units)), None)


def _read_samples(
    sampled: SampledData, path: str, min_rate_hz: float = MIN_SAMPLING_RATE_HZ
) -> _Samples:
    """Return origin + factor × sample, with `E` missing and `L` and `U` clipped."""
    if sampled.origin is None:
        raise UnusableError("is required, and carries the unit", f"{path}.origin")
    if not sampled.dimensions or not 1 <= sampled.dimensions <= MAX_CHANNELS:
        raise UnusableError(f"must be between 1 and {MAX_CHANNELS}", f"{path}.dimensions")
    rate_hz, note = _sampling_rate(sampled, path, min_rate_hz)
    if isinstance(sampled, ParsedSampledData):
        counts = sampled.numbers.astype(np.float64)
    else:
        counts = _parse_numbers(sampled.data or "", f"{path}.data")
    if len(counts) % sampled.dimensions:
        raise UnusableError(
            f"{len(counts)} samples do not divide into {sampled.dimensions} dimensions",
            f"{path}.data",
        )
    rows = counts.reshape(-1, sampled.dimensions).T
    for row in rows:
        _clip_out_of_range(row, rate_hz)

    origin = sampled.origin.value or 0.0
    factor = 1.0 if sampled.factor is None else sampled.factor
    scale = _millivolts_per_unit(sampled)
    with np.errstate(over="ignore", invalid="ignore"):
        samples = ((origin + factor * rows) * (scale or 1.0)).astype(np.float32, order="C")
    if np.isinf(samples).any() or not np.isfinite([origin, factor]).all():
        raise UnusableError("origin + factor × sample is too large a number", path)
    return _Samples(samples, rate_hz, scale is not None, note)


def _sampling_rate(sampled: SampledData, path: str, min_rate_hz: float) -> tuple[float, str | None]:
    """Return the rate in Hz, and a note if the period had to be read as seconds."""
    if sampled.period is not None:
        period_ms, element = sampled.period, f"{path}.period"
    elif sampled.interval is not None:
        if sampled.interval_unit not in _MS_PER_UNIT:
            raise UnusableError("must be us, ms or s", f"{path}.intervalUnit")
        period_ms = sampled.interval * _MS_PER_UNIT[sampled.interval_unit]
        element = f"{path}.interval"
    else:
        raise UnusableError("the milliseconds between samples are missing", f"{path}.period")

    if not period_ms > 0:
        raise UnusableError("must be above zero", element)
    readings: list[tuple[float, str | None]] = [(1000 / period_ms, None)]
    if sampled.period is not None:
        readings.append((1 / period_ms, PERIOD_IN_SECONDS))
    for rate_hz, note in readings:
        if min_rate_hz <= rate_hz <= MAX_SAMPLING_RATE_HZ:
            return rate_hz, note
    raise UnusableError(
        f"{period_ms:g} ms is {1000 / period_ms:.3g} Hz, outside {min_rate_hz:g} to"
        f" {MAX_SAMPLING_RATE_HZ:g} Hz. Give the time between two samples, not the whole duration"
        " or the rate",
        element,
    )


def _parse_numbers(data: str, element: str) -> NDArray[np.float64]:
    """Parse a slice at a time: as Python objects, samples take twenty times their text's memory."""
    slices = [np.empty(0)]
    for text in (match[0] for match in _TEXT_SLICE.finditer(data)):
        try:
            numbers = _numbers_in(text)
        except msgspec.ValidationError as error:
            index = int(str(error).rpartition("[")[2].rstrip("]`"))
            raise UnusableError(
                f"sample {sum(map(len, slices)) + index + 1} is not E, L, U or a decimal such as"
                " -0.5. Samples are separated by spaces",
                element,
            ) from None
        slices.append(numbers)
    return np.concatenate(slices)


def _numbers_in(text: str) -> NDArray[np.float64]:
    """Return the samples in a text. Whole numbers, which most senders write, are the quickest."""
    if _may_be_whole_numbers(text):
        with suppress(ValueError):
            whole = np.loadtxt([text.strip()], np.int64, comments=None, delimiter=" ", ndmin=1)
            return whole.astype(np.float64)
    numbers = _decimals_in(text)
    # struct converts a list in half the time that NumPy takes.
    return np.frombuffer(struct.pack(f"{len(numbers)}d", *numbers))


def _may_be_whole_numbers(text: str) -> bool:
    """Rule out decimals, and what NumPy reads but FHIR forbids: a plus sign or a leading zero."""
    if not text.isascii() or text.isspace() or "." in text or "+" in text:
        return False
    characters = np.frombuffer(f" {text}".encode(), np.uint8)
    is_digit = characters >= ord("0")  # A letter counts too, since NumPy then refuses the text.
    return not (~is_digit[:-2] & (characters[1:-1] == ord("0")) & is_digit[2:]).any()


def _decimals_in(text: str) -> list[float]:
    """Decimals with single spaces are read in one go, as JSON."""
    if "," not in text:
        with suppress(msgspec.DecodeError):
            return msgspec.json.decode(f"[{text.strip().replace(' ', ',')}]", type=list[float])
    words = text.split()
    if any(marker in text for marker in _MARKERS):
        words = [_MARKERS.get(word, word) for word in words]
    return msgspec.convert(words, list[float], strict=False)


def _clip_out_of_range(row: NDArray[np.float64], rate_hz: float) -> None:
    """Put `L` and `U` at the extremes of the trace, since senders disagree on the limits' scale."""
    outside = np.isinf(row)
    if not outside.any():
        return
    inside = row[np.isfinite(row)]
    starts, ends = runs(outside)
    brief = np.repeat(ends - starts <= _LONGEST_CLIPPED_PEAK_S * rate_hz, ends - starts)
    clipped = row[outside].clip(inside.min(), inside.max()) if len(inside) else np.nan
    row[outside] = np.where(brief, clipped, np.nan)
