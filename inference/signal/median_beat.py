"""Builds the median beat: in each lead, the median of the aligned beats of the dominant shape.

The thresholds are our own choices.
"""

from dataclasses import dataclass
from functools import cache, cached_property

import numpy as np
from numpy.typing import NDArray

from inference.signal.filters import TRACE_RATE_HZ
from inference.signal.traces import (
    fast_median,
    gradient,
    less_mean,
    nan_median,
    share,
    sliding_windows,
    snippets,
    unit_shapes,
    zero_padded,
)
from inference.signal.waves import AlignedLeads, Floats

BEAT_SAMPLES, QRS_CENTRE = 128, 48
"""The number of samples in a median beat, and the index of the middle of its QRS complex."""

LONG_SAMPLES, LONG_CENTRE = 176, 72
"""The same for the long window, which has room for a PR of 500 ms and a QT of 850 ms."""

MIN_BEATS = 3
UPSAMPLING = 4

MEDIAN_ROLL_OFF_HZ = (38.0, 50.0)
"""The band to filter the leads to. It is all that a recording at 100 Hz holds, so the sampling
rate makes no difference. The detector's narrower band would blur small R waves and notches."""

_QRS_REACH = 12
_MIN_CORRELATION = 0.85
_LANCZOS_REACH = 5
_TAPS = np.arange(-_LANCZOS_REACH, _LANCZOS_REACH + 1)
# This share of an RR interval belongs to the beat that ends it.
_BEFORE_QRS_SHARE = 0.35
_BASELINE_SAMPLES = slice(LONG_CENTRE - 30, LONG_CENTRE + 45)


class NoMedianBeat(Exception):
    """The message is a clause that says why the beats have no median."""


@dataclass(frozen=True, eq=False)
class MedianBeat:
    """The median of the beats of the dominant shape.

    `long_mv` is (lead, sample) over the long window, and `noise_mv` each lead's standard error.
    `rr_s` are the intervals between all the beats, of which `atypical_share` have another shape.
    `times_s` are the middles of the complexes that went into the median.
    """

    long_mv: Floats
    noise_mv: Floats
    rr_s: Floats
    atypical_share: float
    times_s: Floats

    @property
    def leads_mv(self) -> Floats:
        """The usual window of `BEAT_SAMPLES`."""
        return self.long_mv[:, LONG_CENTRE - QRS_CENTRE :][:, :BEAT_SAMPLES]

    @cached_property
    def upsampled_mv(self) -> Floats:
        """The usual window, at `UPSAMPLING` times the rate."""
        return upsample(self.leads_mv)


def median_beat(leads: AlignedLeads, beats_s: Floats) -> MedianBeat:
    """Align the beats and take their median. Their times need only lie within their complexes."""
    rr_s = np.diff(beats_s)
    whole = whole_beats(leads, beats_s).all(axis=0)
    if whole.sum() < MIN_BEATS:
        raise NoMedianBeat("too few beats can be read")
    times_s = _centred(leads.traces, beats_s[whole])
    # Each beat is weighted by the interval before it, so that in bigeminy the sinus beats dominate.
    votes = np.minimum(np.append(nan_median(rr_s), rr_s)[whole], 2)
    slopes = np.diff(_cut(leads.traces, times_s, -_QRS_REACH, _QRS_REACH + 1))
    shapes = unit_shapes(slopes.reshape(len(times_s), -1))
    correlations = shapes @ shapes.T
    typical = (np.maximum(correlations, 0) ** 2 @ votes).argmax()
    # Noise lowers every correlation, so the few closest beats always count.
    dominant = correlations[typical] >= min(
        _MIN_CORRELATION, 0.9 * np.sort(correlations[typical])[-MIN_BEATS]
    )
    if dominant.sum() < MIN_BEATS:
        raise NoMedianBeat("no beats are alike")

    times_s = times_s[dominant] + _lags_s(slopes[dominant])
    beats = _cut(leads.traces, times_s, -LONG_CENTRE, LONG_SAMPLES - LONG_CENTRE)
    beats = less_mean(beats, _BASELINE_SAMPLES)
    median = np.asarray(fast_median(beats, axis=0), np.float64)
    spread = fast_median(np.abs((beats - median)[..., _BASELINE_SAMPLES]).mean(axis=2), axis=0)
    # For normal noise, a median's standard error is 1.57 mean deviations over the root of n.
    noise_mv = 1.57 * spread / np.sqrt(len(beats) - 1)
    return MedianBeat(median, noise_mv, rr_s, 1 - share(dominant), times_s)


def subtract_median_beat(traces: NDArray[np.float32], beats_s: Floats, beat: MedianBeat) -> Floats:
    """Return the traces less the median beat at each beat, which cancels the usual complexes.

    What remains is fibrillation or flutter, dissociated P waves, ectopic beats and noise.
    """
    centres = _centred(traces, beats_s) * TRACE_RATE_HZ
    takes_over = centres[1:] - np.minimum(_BEFORE_QRS_SHARE * np.diff(centres), QRS_CENTRE)
    samples = np.arange(traces.shape[1])
    positions = samples - centres[takes_over.searchsorted(samples)] + QRS_CENTRE
    fine_mv = np.zeros((len(traces), BEAT_SAMPLES * UPSAMPLING + 2))
    fine_mv[:, 1:-1] = beat.upsampled_mv
    fitted_mv = fine_mv.take(np.rint(positions * UPSAMPLING).astype(int) + 1, axis=1, mode="clip")
    return np.asarray(traces - fitted_mv)


def lanczos(distance: Floats) -> Floats:
    """Return the weights of Lanczos interpolation, which keeps a peak's height."""
    angle = np.pi * np.maximum(np.abs(distance), 1e-20)
    weights = np.sin(angle) * np.sin(angle / _LANCZOS_REACH) / angle**2
    weights *= angle < np.pi * _LANCZOS_REACH
    return np.asarray(weights / weights.sum(axis=-1, keepdims=True))


def upsample(rows: Floats, factor: int = UPSAMPLING) -> Floats:
    """Interpolate (lead, sample) to a multiple of the sampling rate."""
    # Near either end some taps have no sample. A row of ones shows how much weight is left.
    padded = zero_padded(np.concatenate([rows, np.ones((1, rows.shape[1]))]), _LANCZOS_REACH)
    fine = (sliding_windows(padded, len(_TAPS)) @ _tap_weights(factor)).reshape(len(padded), -1)
    return np.asarray(fine[:-1] / fine[-1])


@cache
def _tap_weights(factor: int) -> Floats:
    """Return a column of weights for each of the new samples from one old sample to the next."""
    return lanczos(_TAPS - np.arange(factor)[:, None] / factor).T


def inner_beats(leads: AlignedLeads, beats_s: Floats) -> NDArray[np.bool_]:
    """Mark the beats whose P and T waves lie within the traces."""
    return np.asarray((beats_s > 0.3) & (beats_s < leads.missing.shape[1] / TRACE_RATE_HZ - 0.45))


def whole_beats(leads: AlignedLeads, beats_s: Floats) -> NDArray[np.bool_]:
    """Mark, for each lead, the beats that it shows from P wave to T wave."""
    has_gap = snippets(leads.missing, beats_s, -36, 56).any(axis=2)
    return np.asarray(inner_beats(leads, beats_s) & ~has_gap)


def _centred(traces: NDArray[np.float32], times_s: Floats) -> Floats:
    """Move each time to the centre of its complex's slopes, wherever the detector put it."""
    energy = np.square(gradient(traces), dtype=np.float64).sum(axis=0)
    offsets = np.arange(-_QRS_REACH, _QRS_REACH + 1)
    for _ in range(2):
        weights = snippets(energy, times_s, -_QRS_REACH, _QRS_REACH + 1) + 1e-12
        centres = np.rint(times_s * TRACE_RATE_HZ) + weights @ offsets / weights.sum(axis=1)
        times_s = centres / TRACE_RATE_HZ
    return times_s


def _lags_s(slopes: Floats) -> Floats:
    """Estimate from the slopes how much later than the median each complex is, to first order."""
    template = fast_median(slopes, axis=0)
    curvature = gradient(template).ravel()
    lags = (
        (template - slopes).reshape(len(slopes), -1) @ curvature / (curvature @ curvature + 1e-12)
    )
    return np.asarray(lags.clip(-1, 1) / TRACE_RATE_HZ)


def _cut(traces: NDArray[np.float32], times_s: Floats, first: int, last: int) -> Floats:
    """Return (beat, lead, sample) around times that fall between samples."""
    fraction = times_s * TRACE_RATE_HZ - np.rint(times_s * TRACE_RATE_HZ)
    taps = lanczos(_TAPS - fraction[:, None])
    around = snippets(traces, times_s, first - _LANCZOS_REACH, last + _LANCZOS_REACH)
    windows = sliding_windows(around.astype(np.float64), last - first)
    return np.asarray((taps[:, None] @ windows)[:, :, 0].swapaxes(0, 1))
