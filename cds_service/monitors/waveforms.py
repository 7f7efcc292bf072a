"""Reads the waveforms in a message, as IHE's Waveform Content Module (WCM) lays them out.

Each waveform is an OBX of type NA (numeric array), and further OBX rows give its attributes, such
as its sample rate. The codes are ISO/IEEE 11073-10101 (MDC) codes, and vendors' variants of them.
"""

import math
import re
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from functools import lru_cache

import msgspec
import numpy as np
from numpy.typing import NDArray

from cds_service.domain.ecgs import WaveformSegment
from cds_service.fhir import lead_codes
from cds_service.fhir.wire import Coding, Concept
from cds_service.monitors.messages import Message, MessageError, ObservationGroup, Segment
from inference.signal.recording import (
    ARTERIAL,
    MIN_PULSE_RATE_HZ,
    MIN_SAMPLING_RATE_HZ,
    PLETH,
    is_mmhg,
    millivolts_per,
)

MAX_RATE_HZ = 2000.0
MAX_WAVEFORMS = 2000

# The empty place between two `^`, or between one and either end of the text.
_EMPTY_SAMPLE = re.compile(r"(?<![^^])(?![^^])")
# About 200,000 characters of samples, extended to the next `^`.
_SLICE = re.compile(r"(?:^|\^)(.{0,200000}[^^]*)", re.DOTALL)
_JSON_NUMBERS = msgspec.json.Decoder(list[float])
_MAX_MAGNITUDE = 1e9
_MAX_ATTRIBUTE_VALUES = 16
# Times may be truncated to whole seconds, and OBR-8 may be that of the last sample.
_INTERVAL_TOLERANCE_S = 1.0

# The attributes of a waveform. Vendors differ in their codes, so names are matched as well.
_RATE, _RESOLUTION, _RANGE, _INVALID = "sample rate", "resolution", "range", "invalid value"
_ATTRIBUTE_BY_NAME = {
    _RATE: re.compile(r"SAMP(LE|LING)?_RATE"),
    _RESOLUTION: re.compile(r"MSMT_RES"),
    _RANGE: re.compile(r"DATA_RANGE"),
    _INVALID: re.compile(r"EVT_(INOP|DATA_|.*(INVALID|MISSING))"),
}
_ATTRIBUTE_BY_CODE = {
    "68320": _RATE, "67945": _RESOLUTION, "2327": _RESOLUTION, "68323": _RANGE,
    "197376": _INVALID, "197378": _INVALID, "196660": _INVALID, "262196": _INVALID,
}  # fmt: skip
_UNITS = {
    "266418": "mV", "MDC_DIM_MILLI_VOLT": "mV", "266419": "uV", "MDC_DIM_MICRO_VOLT": "uV",
    "266400": "V", "MDC_DIM_VOLT": "V", "266016": "mmHg", "MDC_DIM_MMHG": "mmHg",
}  # fmt: skip
_CHANNEL_BY_NAME = {
    "ECG": re.compile(r"MDC_ECG_(ELEC_POTL|LEAD)"),
    PLETH: re.compile(r"MDC_.*PLETH"),
    ARTERIAL: re.compile(r"MDC_PRESS_BLD(_ART(_ABP)?)?$"),
}


def read_waveforms(message: Message, alarm_s: float | None = None) -> list[WaveformSegment]:
    """Return the ECG, pleth and arterial pressure in a message. Other waveforms are not read."""
    segments: list[WaveformSegment] = []
    seen: dict[object, int] = {}
    for number, group in enumerate(message.groups):
        for row, attributes in _waveform_rows(group):
            if (name := _channel_name(*_code(row))) and row.samples:
                if len(segments) == MAX_WAVEFORMS:
                    raise MessageError(f"The message has over {MAX_WAVEFORMS:,} waveforms")
                segment = _read_segment(message, group, row, attributes, name, alarm_s)
                # Two waveforms with one name and time are two channels: two arterial lines, say.
                identity = segment.key, segment.end_s or number
                if earlier := seen.get(identity, 0):
                    segment = replace(segment, key=(segment.key[0], earlier))
                segments.append(segment)
                seen[identity] = earlier + 1
    return segments


def _code(row: Segment) -> tuple[str, str]:
    return row.text(3)[:100], row.text(3, 2)[:100]


def _waveform_rows(group: ObservationGroup) -> Iterator[tuple[Segment, dict[str, list[Segment]]]]:
    """Yield each waveform's OBX with its attribute rows.

    An attribute belongs to the waveform whose OBX-4 it extends, or else to the one before it.
    One that precedes all waveforms is a default for them.
    """
    kinds = [_attribute_kind(*_code(row)) for row in group.rows]
    waves: dict[int, dict[str, list[Segment]]] = {
        index: {}
        for index, row in enumerate(group.rows)
        if row.samples is not None and not kinds[index]
    }
    by_path = {group.rows[index].text(4): waves[index] for index in reversed(waves)}
    shared: dict[str, list[Segment]] = {}
    latest = shared
    for index, (row, kind) in enumerate(zip(group.rows, kinds, strict=True)):
        if index in waves:
            latest = by_path[row.text(4)] = waves[index]
        elif kind:
            owner = by_path.get(row.text(4).rpartition(".")[0], latest)
            owner.setdefault(kind, []).append(row)
    return ((group.rows[index], shared | own) for index, own in waves.items())


def _read_segment(
    message: Message,
    group: ObservationGroup,
    row: Segment,
    attributes: dict[str, list[Segment]],
    name: str,
    alarm_s: float | None,
) -> WaveformSegment:
    """Read one waveform. Its time comes from OBR-7 and OBR-8, or else from OBX-14."""
    counts = _read_counts(row, attributes, name)
    obr_start_s, obr_end_s, obx_start_s = (
        time.timestamp() if time else None
        for time in (
            message.time(group.request, 7),
            message.time(group.request, 8),
            message.time(row, 14),
        )
    )
    interval_s = obr_end_s - obr_start_s if obr_start_s and obr_end_s else 0.0
    rate_hz = _read_rate_hz(attributes, name, len(counts) / interval_s if interval_s > 0 else None)
    duration_s = len(counts) / rate_hz

    doubt, end_s = None, obr_end_s
    if interval_s and obr_start_s:
        end_s = obr_start_s + duration_s
        if abs(interval_s - duration_s) >= _INTERVAL_TOLERANCE_S:
            doubt = "A waveform's samples and rate do not fit the times that it was sent with"
    elif not obr_end_s and (start_s := obx_start_s or obr_start_s):
        # Attached samples precede their alarm, so a start at the alarm's time is only a copy of it.
        is_alarm_time = alarm_s is not None and abs(start_s - alarm_s) < min(2.0, duration_s / 2)
        end_s = None if is_alarm_time else start_s + duration_s
    key = " ".join(_code(row)) if name == "ECG" else name
    return WaveformSegment(
        (key, 0), name, counts, rate_hz, *_read_scale(row, attributes, name), end_s, doubt
    )


def _read_counts(
    row: Segment, attributes: dict[str, list[Segment]], name: str
) -> NDArray[np.float32]:
    counts = _parse_samples(row.samples or "", name)
    for marker in attributes.get(_INVALID, ())[:_MAX_ATTRIBUTE_VALUES]:
        for value in _read_attribute(marker, _INVALID, name):
            counts[counts == value] = np.nan
    for bounds in attributes.get(_RANGE, ())[:1]:
        if len(limits := _read_attribute(bounds, _RANGE, name)) == 2:
            counts[(counts < min(limits)) | (counts > max(limits))] = np.nan
    if (np.abs(counts) > _MAX_MAGNITUDE).any():
        raise MessageError(f"The samples of {name} (OBX-5) must be under {_MAX_MAGNITUDE:g}")
    return counts.astype(np.float32)


def _read_rate_hz(
    attributes: dict[str, list[Segment]], name: str, implied_hz: float | None
) -> float:
    stated = _read_attribute(attributes[_RATE][0], _RATE, name) if _RATE in attributes else []
    rate_hz = stated[0] if stated else implied_hz
    min_hz = MIN_PULSE_RATE_HZ if name in (PLETH, ARTERIAL) else MIN_SAMPLING_RATE_HZ
    if rate_hz is None or not min_hz <= rate_hz <= MAX_RATE_HZ:
        raise MessageError(
            f"{name} needs a sample rate (68320 MDC_ATTR_SAMPLE_RATE) from {min_hz:g} to"
            f" {MAX_RATE_HZ:g} Hz"
        )
    return rate_hz


def _read_scale(row: Segment, attributes: dict[str, list[Segment]], name: str) -> tuple[float, str]:
    """Return what a count is worth, and in which unit. The unit is 1 where it is unknown."""
    factor, words = 1.0, row.texts(6)
    for resolution in attributes.get(_RESOLUTION, ())[:1]:
        try:
            factor = float(resolution.samples or resolution.text(5) or 1)
        except ValueError:
            factor = math.nan
        words = [*resolution.texts(6), *resolution.texts(5)[1:], *words]
    if not (math.isfinite(factor) and 1 / _MAX_MAGNITUDE < abs(factor) < _MAX_MAGNITUDE):
        raise MessageError(f"The resolution of {name} (OBX-5) must be a count's worth, like 0.005")
    units = (_UNITS.get(word, word) for word in words)
    return factor, next((unit for unit in units if millivolts_per(unit) or is_mmhg(unit)), "1")


def _read_attribute(row: Segment, kind: str, name: str) -> list[float]:
    words = row.samples.split("^", _MAX_ATTRIBUTE_VALUES) if row.samples else row.texts(5)
    try:
        return [float(word) for word in words[:_MAX_ATTRIBUTE_VALUES]]
    except ValueError:
        raise MessageError(f"The {kind} of {name} (OBX-5) must be a number") from None


def _parse_samples(text: str, name: str) -> NDArray[np.float64]:
    """Parse a slice at a time, to keep memory down. A sample that is left out is invalid."""
    text = text.removesuffix("^")
    if "^^" in f"^{text}^":
        text = _EMPTY_SAMPLE.sub("nan", text)
    try:
        return np.concatenate([_parse_slice(part) for part in _SLICE.findall(text)])
    except ValueError:
        raise MessageError(
            f"The samples of {name} (OBX-5) must be numbers, with ^ between"
        ) from None


def _parse_slice(text: str) -> NDArray[np.float64]:
    """Plain numbers are read as one JSON array, which is five times as fast as one by one."""
    if text.strip() and "," not in text:
        with suppress(msgspec.DecodeError):
            return np.fromiter(_JSON_NUMBERS.decode(f"[{text.replace('^', ',')}]"), float)
    return np.array(text.split("^"), float)


@lru_cache(1024)
def _channel_name(number: str, name: str) -> str | None:
    """Return the channel that OBX-3 names. A known code outranks the name beside it."""
    coded = Concept(coding=[Coding(system="MDC", code=number)])
    if pulse := lead_codes.pulse_named(coded):
        return pulse
    name = (name or number).replace("MDCX_", "MDC_")
    named_as_text = Concept(text=name)
    if leads := lead_codes.leads_named(coded) or lead_codes.leads_named(named_as_text):
        return leads[0]
    if not name.startswith("MDC_"):
        is_ecg = lead_codes.is_ecg(coded) or lead_codes.is_ecg(named_as_text)
        return "ECG" if is_ecg else lead_codes.pulse_named(named_as_text)
    named = (channel for channel, pattern in _CHANNEL_BY_NAME.items() if pattern.match(name))
    return "ECG" if lead_codes.is_ecg(coded) else next(named, None)


@lru_cache(1024)
def _attribute_kind(number: str, name: str) -> str | None:
    named = (kind for kind, pattern in _ATTRIBUTE_BY_NAME.items() if pattern.search(name.upper()))
    return next(named, None) or _ATTRIBUTE_BY_CODE.get(number)
