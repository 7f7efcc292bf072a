"""Blanks the square 1 mV calibration pulses with which many Holter recordings begin.

Left in, they pass for a wide-complex tachycardia, or for a pause. The thresholds are our own.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from inference.signal.recording import Channel, Recording
from inference.signal.traces import sliding_windows

_SPAN_S, _PULSE_MV, _TOLERANCE_MV = 2.0, 1.0, 0.08
# Nearly every sample of a square wave is at one of its two levels, and a pulse stays at the top for
# longer than an R wave or a pacing spike does.
_SHARE_AT_A_LEVEL, _SHORTEST_PULSE_S = 0.9, 0.04


def without_calibration_pulses(recording: Recording) -> Recording:
    """Mark as missing the spans in which every lead is a square wave, and the spans beside them."""
    spans = np.arange(int(recording.duration_s / _SPAN_S))
    for channel in recording.channels:
        if not len(spans := _square_spans(channel, spans)):
            return recording
    # The first and the last pulses share a span with the ECG.
    spans = np.concatenate([spans - 1, spans, spans + 1])

    def blanked(channel: Channel) -> Channel:
        span_of = np.arange(len(channel.samples)) // (_SPAN_S * channel.sampling_rate_hz)
        is_pulse = np.isin(span_of.astype(int), spans)
        return replace(channel, samples=np.where(is_pulse, np.float32(np.nan), channel.samples))

    return replace(recording, channels=tuple(map(blanked, recording.channels)))


def _square_spans(channel: Channel, spans: NDArray[np.intp]) -> NDArray[np.intp]:
    """Return those of the numbered spans in which a lead is a square wave of 1 mV."""
    rate_hz = channel.sampling_rate_hz
    size, starts = int(_SPAN_S * rate_hz), (spans * _SPAN_S * rate_hz).astype(int)
    is_held = starts + size <= len(channel.samples)
    if not (channel.calibrated and is_held.any()):
        return spans[:0]
    rows = sliding_windows(channel.samples, size)[starts[is_held]]
    low, high = rows.min(axis=1, keepdims=True), rows.max(axis=1, keepdims=True)
    with np.errstate(over="ignore", invalid="ignore"):
        has_height = np.abs(high - low - _PULSE_MV)[:, 0] < _TOLERANCE_MV
    if not has_height.any():
        return spans[:0]
    rows, low, high = rows[has_height], low[has_height], high[has_height]
    is_high = rows > high - _TOLERANCE_MV
    at_a_level = (is_high | (rows < low + _TOLERANCE_MV)).mean(axis=1)
    pulses = np.maximum((is_high[:, 1:] & ~is_high[:, :-1]).sum(axis=1), 1)
    is_wide = is_high.sum(axis=1) >= pulses * _SHORTEST_PULSE_S * rate_hz
    return np.asarray(spans[is_held][has_height][is_wide & (at_a_level >= _SHARE_AT_A_LEVEL)])
