"""Buffers the last minute or so of a bed's waveforms, ordered by their own timestamps."""

from collections.abc import Iterable
from dataclasses import replace

import numpy as np

from cds_service.domain.ecgs import TIME_TOLERANCE_S, AlarmWindow, WaveformSegment
from inference.alarms.evidence import HISTORY_S
from inference.signal.filters import runs

BUFFER_S = HISTORY_S + 15
MAX_CHANNELS = 16
# How far waveforms may lag behind their alarm. Some gateways send them in segments this long.
MAX_LAG_S = 6.0

# Segments less than this far apart are joined, since timestamps jitter and clocks drift. It is our
# own choice.
_JITTER_S = 0.1
_REVIEWED_S = 14.0  # the least that alarm triage reviews, which must have no gap
# Marks a sample that never arrived, whereas NaN is one that the monitor sent as invalid.
_MISSING = np.float32(np.inf)


class WaveformBuffer:
    """Holds each channel as one long segment, which is replaced and never modified in place."""

    def __init__(self, length_s: float = BUFFER_S) -> None:
        self._length_s = length_s
        self._channels: dict[tuple[str, int], WaveformSegment] = {}
        self._doubt: tuple[str, float] | None = None  # the last doubtful segment's reason and end

    @property
    def end_s(self) -> float:
        return max(map(_end_s, self._channels.values()), default=-np.inf)

    @property
    def names(self) -> tuple[str, ...]:
        return tuple(buffered.name for buffered in self._live_channels(self.end_s))

    def add(self, segments: Iterable[WaveformSegment]) -> None:
        for segment in segments:
            if segment.doubt:
                self._doubt = segment.doubt, _end_s(segment)
            buffered = self._channels.get(segment.key)
            joined = (buffered and _join(buffered, segment, self._length_s)) or segment
            self._channels[segment.key] = _trimmed(joined, round(self._length_s * joined.rate_hz))
            if len(self._channels) > MAX_CHANNELS:
                del self._channels[min(reversed(self._channels.values()), key=_end_s).key]

    def reaches(self, alarm_s: float) -> bool:
        """Say whether every channel that is still being sent has reached this moment."""
        return self.seconds_past(alarm_s) >= -TIME_TOLERANCE_S

    def seconds_past(self, alarm_s: float) -> float:
        """Return how far every channel that is still being sent has come beyond this moment."""
        return min(map(_end_s, self._live_channels(alarm_s)), default=-np.inf) - alarm_s

    def window_until(self, alarm_s: float) -> AlarmWindow:
        """Return the waveforms up to a moment. Missing samples become NaN, like invalid ones."""
        histories = (_history_until(buffered, alarm_s) for buffered in self._channels.values())
        channels = [channel for channel in histories if channel]
        doubt = None
        if self._doubt and self._doubt[1] > alarm_s - HISTORY_S:
            doubt = self._doubt[0]
        elif not channels or self.end_s < alarm_s - TIME_TOLERANCE_S:
            doubt = "No waveform reached the moment of the alarm by the deadline"
        elif (gap_s := _longest_gap_s(channels)) > _JITTER_S:
            doubt = f"{gap_s:.1f} s of the waveforms just before the alarm never arrived"
        for channel in channels:
            channel.counts[np.isinf(channel.counts)] = np.nan
        return AlarmWindow(tuple(channels), doubt)

    def _live_channels(self, moment_s: float) -> list[WaveformSegment]:
        """Return the channels that were still being sent shortly before this moment."""
        since_s = moment_s - 2 * MAX_LAG_S
        return [buffered for buffered in self._channels.values() if _end_s(buffered) > since_s]


def _end_s(segment: WaveformSegment) -> float:
    assert segment.end_s is not None
    return segment.end_s


def _trimmed(channel: WaveformSegment, length: int) -> WaveformSegment:
    """Keep the last samples. They are copied only if a view of them would hold much memory."""
    kept = channel.counts[-length:]
    return replace(channel, counts=kept if len(channel.counts) < 1.1 * length else kept.copy())


def _join(
    buffered: WaveformSegment, segment: WaveformSegment, length_s: float
) -> WaveformSegment | None:
    """Add a segment to a channel. Return None if they conflict, as after a clock was reset."""
    rate_hz = segment.rate_hz
    gap_s = _end_s(segment) - segment.duration_s - _end_s(buffered)
    if (buffered.rate_hz, buffered.unit) != (rate_hz, segment.unit) or abs(gap_s) > length_s:
        return None
    old = buffered.counts
    if buffered.factor != segment.factor:
        old = old * np.float32(buffered.factor / segment.factor)
    if abs(gap_s) <= min(_JITTER_S, segment.duration_s / 4):
        return replace(segment, counts=np.concatenate([old, segment.counts]))

    # The segment leaves a gap, or arrives out of order, so it is written at its own position.
    start = len(old) + round(gap_s * rate_hz)
    before, after = max(-start, 0), max(start + len(segment.counts) - len(old), 0)
    counts = np.pad(old, (before, after), constant_values=_MISSING)
    overlap = counts[start + before :][: len(segment.counts)]
    both = np.isfinite(overlap) & np.isfinite(segment.counts)
    if not np.allclose(overlap[both], segment.counts[both]):
        return None
    overlap[:] = segment.counts
    return replace(segment, counts=counts, end_s=max(_end_s(buffered), _end_s(segment)))


def _history_until(buffered: WaveformSegment, alarm_s: float) -> WaveformSegment | None:
    wanted = round(HISTORY_S * buffered.rate_hz)
    stop = len(buffered.counts) + round((alarm_s - _end_s(buffered)) * buffered.rate_hz)
    if not 0 < stop < len(buffered.counts) + wanted:
        return None
    counts = buffered.counts[max(stop - wanted, 0) : stop]
    counts = np.pad(counts, (0, max(stop - len(buffered.counts), 0)), constant_values=_MISSING)
    return replace(buffered, counts=counts, end_s=alarm_s)


def _longest_gap_s(channels: list[WaveformSegment]) -> float:
    """Return the longest stretch of the reviewed time that is missing from every channel."""
    step_s = _JITTER_S / 4
    longest_s = max(channel.duration_s for channel in channels)
    ago_s = np.arange(step_s, min(_REVIEWED_S, longest_s), step_s)
    is_covered = np.zeros(len(ago_s), bool)
    for channel in channels:
        back = (ago_s * channel.rate_hz).astype(int)
        back = back[back < len(channel.counts)]
        is_covered[: len(back)] |= ~np.isinf(channel.counts[-1 - back])
    starts, ends = runs(~is_covered)
    return float((ends - starts).max(initial=0) * step_s)
