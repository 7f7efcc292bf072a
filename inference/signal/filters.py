"""Band-limits and resamples a lead of any rate, offset and unit, and finds its unusable parts.

The functions for a lead also take several as the rows of an array, which is much quicker than one
by one. The thresholds are our own choices.
"""

from functools import lru_cache
from math import ceil
from typing import Any

import numpy as np
from numpy.typing import NDArray

TRACE_RATE_HZ = 125

_BASELINE_CUTOFF_HZ = 0.5
# The band ends at 40 Hz, to which 60 Hz mains aliases in a recording sampled at 100 Hz.
ROLL_OFF_HZ = (28.0, 40.0)
# Real leads never repeat one value for this long, even in asystole: the amplifier has stopped,
# or a format with no mark for a gap has filled one in.
_FROZEN_S = 0.6
_FROZEN_STEP_S = 0.024
# A whole number of periods of both 50 and 60 Hz, so that a mean over it holds no hum.
_HUM_FREE_S = 0.1
# Under half a period of the mains, so that probes cannot all fall on its zero crossings.
_HUM_PROBE_S = 0.007
# Where the filtered trace is smaller than this fraction of the hum, the lead holds only hum.
_MIN_ECG_TO_HUM = 0.006
_MAINS_HZ = (50, 60)
# Only mains hum keeps this share of its power at one frequency for this long. Ventricular flutter
# does not.
_PURE_TONE_S, _PURE_TONE_SHARE = 2.0, 0.85
_PADDING_S = 2.0
_LONG_ROW_SAMPLES = 50_000
# Beyond any unit's range, and small enough that sums of samples cannot overflow.
_MAX_SAMPLE = 1e18


def runs(mask: NDArray[np.bool_]) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Return the start and the exclusive end of every run of True."""
    padded = np.concatenate(([False], mask, [False]))
    edges = (padded[1:] != padded[:-1]).nonzero()[0]
    return edges[::2], edges[1::2]


def find_missing(samples: NDArray[np.float32], rate_hz: float) -> NDArray[np.bool_]:
    """Mark the samples that carry no signal: gaps, and stretches of one constant value."""
    missing = ~(np.abs(samples) < _MAX_SAMPLE)
    step = ceil(_FROZEN_STEP_S * rate_hz)
    probes = np.atleast_2d(samples[..., ::step])
    repeats = probes[:, 1:] == probes[:, :-1]
    # A frozen stretch covers a whole block of half its least length, so only leads with such a
    # block are searched.
    block = max(int(_FROZEN_S * rate_hz / step / 2), 1)
    count = repeats.shape[1] // block
    whole = repeats[:, : count * block].reshape(len(repeats), count, block)
    for lead in whole.all(axis=2).any(axis=1).nonzero()[0]:
        starts, ends = runs(repeats[lead])
        frozen = (ends - starts) * step >= _FROZEN_S * rate_hz
        for start, end in zip(starts[frozen], ends[frozen], strict=True):
            np.atleast_2d(missing)[lead, max(start - 1, 0) * step : (end + 1) * step] = True
    return missing


def band_limit(
    samples: NDArray[np.float32],
    rate_hz: float,
    missing: NDArray[np.bool_] | None = None,
    roll_off_hz: tuple[float, float] = ROLL_OFF_HZ,
) -> NDArray[np.float32]:
    """Return the samples at `TRACE_RATE_HZ`, free of baseline wander and mains hum, undelayed.

    One FFT both filters and resamples. Missing samples are bridged by straight lines, and so is
    the wrap from the last sample to the first, so that neither rings.
    """
    count = samples.shape[-1]
    length = trace_length(count / rate_hz)
    if missing is None:
        missing = ~np.isfinite(samples)
    if missing.all():
        return np.zeros((*samples.shape[:-1], length), np.float32)
    gaps = missing.reshape(-1, count)[0]
    if (missing != gaps).any():
        leads = zip(samples, missing, strict=True)
        return np.stack([band_limit(lead, rate_hz, own, roll_off_hz) for lead, own in leads])

    padded_s = fast_length(count / rate_hz + _PADDING_S)
    padded = np.empty((*samples.shape[:-1], round(padded_s * rate_hz)), np.float32)
    np.subtract(samples, samples[..., gaps.argmin(), None], out=padded[..., :count])
    unknown = np.ones(padded.shape[-1], np.bool_)
    unknown[:count] = gaps
    _interpolate_gaps(padded, unknown, round(_HUM_FREE_S * rate_hz))

    response = _frequency_response(padded_s, roll_off_hz)[: padded.shape[-1] // 2 + 1]
    spectrum = _lowest_bins(padded, len(response)) * response
    trace = np.fft.irfft(spectrum, padded_s * TRACE_RATE_HZ, norm="forward")
    return trace[..., :length].astype(np.float32, copy=False)


def _lowest_bins(rows: NDArray[np.float32], count: int) -> NDArray[np.complex64]:
    """Return the first `count` bins of each row's FFT, divided by the row's length.

    NumPy transforms four rows in the time of one. So a few long rows are each split into
    interleaved phases, whose spectra are then joined as in one step of Cooley and Tukey's FFT.
    """
    length = rows.shape[-1]
    phases = next((each for each in (4, 5) if length % each == 0), None)
    if not phases or length < _LONG_ROW_SAMPLES or rows.size >= 4 * length:
        return np.asarray(np.fft.rfft(rows, norm="forward")[..., :count], np.complex64)
    by_phase = rows.reshape(*rows.shape[:-1], -1, phases).swapaxes(-1, -2)
    halves = np.fft.rfft(by_phase, norm="forward")
    if count > halves.shape[-1]:  # Beyond its half, a real signal's spectrum mirrors and repeats.
        mirrored = halves[..., (by_phase.shape[-1] - 1) // 2 : 0 : -1].conj()
        halves = np.concatenate([halves, mirrored], axis=-1).take(np.arange(count), -1, mode="wrap")
    return np.asarray((halves[..., :count] * _twiddle_factors(length, phases, count)).sum(axis=-2))


@lru_cache(maxsize=4)
def _twiddle_factors(length: int, phases: int, count: int) -> NDArray[np.complex64]:
    turns = np.outer(np.arange(phases), np.arange(count)) / length
    return np.asarray(np.exp(-2j * np.pi * turns) / phases, np.complex64)


def find_pure_hum(
    samples: NDArray[np.float32],
    rate_hz: float,
    missing: NDArray[np.bool_],
    trace: NDArray[np.float32],
) -> NDArray[np.bool_]:
    """Mark the parts of a trace whose samples held mains hum and next to nothing else.

    Such a lead has come off. It is flat once filtered, and must not be taken for a pause.
    """
    length = trace.shape[-1]
    starts_s = np.arange(int(length / TRACE_RATE_HZ / _FROZEN_S)) * _FROZEN_S
    if not len(starts_s):
        return np.zeros(trace.shape, np.bool_)
    step = max(int(_HUM_PROBE_S * rate_hz), 1)
    probes = samples[..., ::step].astype(np.float32)
    probes[missing[..., ::step]] = np.nan
    raw_changes = _mean_sizes(probes[..., 1:] - probes[..., :-1], rate_hz / step, starts_s)
    hum_only = _mean_sizes(trace, TRACE_RATE_HZ, starts_s) < _MIN_ECG_TO_HUM * raw_changes
    with_last_part = np.concatenate([hum_only, hum_only[..., -1:]], axis=-1)
    return with_last_part.repeat(trace_length(_FROZEN_S), axis=-1)[..., :length]


def _mean_sizes(
    values: NDArray[np.float32], rate_hz: float, starts_s: NDArray[np.floating[Any]]
) -> NDArray[np.float32]:
    """Return the mean absolute value in each block of `_FROZEN_S`."""
    sums = np.add.reduceat(np.abs(values), (starts_s * rate_hz).astype(np.intp), axis=-1)
    return np.asarray(sums / (_FROZEN_S * rate_hz))


def find_aliased_hum(samples: NDArray[np.float32], rate_hz: float) -> NDArray[np.bool_] | None:
    """Mark pure mains hum that a rate under 100 Hz aliases into the ECG's band.

    No filter can remove it there. Returns None for a rate at which the mains do not alias.
    """
    aliases_hz = [abs(mains_hz - rate_hz * round(mains_hz / rate_hz)) for mains_hz in _MAINS_HZ]
    aliases_hz = [alias_hz for alias_hz in aliases_hz if 1 < alias_hz < ROLL_OFF_HZ[1]]
    if not aliases_hz or len(samples) <= round(_PURE_TONE_S * rate_hz):
        return None
    window = np.ones(round(_PURE_TONE_S * rate_hz))
    # Differences are free of the baseline and its wander.
    slopes = np.diff(np.where(np.abs(samples) < _MAX_SAMPLE, samples, 0).astype(np.float64))
    phases = 2j * np.pi * np.arange(len(slopes)) / rate_hz
    tones = (np.convolve(slopes * np.exp(phases * hz), window, "valid") for hz in aliases_hz)
    strongest = np.max([2 * np.abs(tone) ** 2 / len(window) for tone in tones], axis=0)
    is_hum = strongest > _PURE_TONE_SHARE * np.convolve(slopes**2, window, "valid")
    return np.asarray(np.convolve(is_hum, np.ones(len(window) + 1)) > 0)


def trace_length(duration_s: float) -> int:
    return round(duration_s * TRACE_RATE_HZ)


def _interpolate_gaps(
    periodic: NDArray[np.float32], unknown: NDArray[np.bool_], reach: int
) -> None:
    """Fill the unknown samples of a periodic signal, in place, by linear interpolation.

    Each end of a gap is anchored at the mean of the `reach` samples beside it, which holds no hum.
    """
    starts, ends = runs(~unknown)
    inward = np.minimum(np.arange(reach), (ends - starts - 1)[:, None])
    # A gap follows each run of known samples, and the last gap wraps around to the first run.
    lengths = np.concatenate([starts[1:], starts[:1] + len(unknown)]) - ends
    left = periodic[..., ends[:, None] - 1 - inward].sum(axis=-1) / reach
    first = periodic[..., starts[:, None] + inward].sum(axis=-1) / reach
    right = np.concatenate([first[..., 1:], first[..., :1]], axis=-1, dtype=np.float64)
    slopes = (right - left) / (lengths + 1)
    steps = np.arange(1, lengths.sum() + 1) - (lengths.cumsum() - lengths).repeat(lengths)
    gaps = ((ends - 1).repeat(lengths) + steps) % len(unknown)
    periodic[..., gaps] = left.repeat(lengths, axis=-1) + slopes.repeat(lengths, axis=-1) * steps


@lru_cache(maxsize=8)
def _frequency_response(duration_s: int, roll_off_hz: tuple[float, float]) -> NDArray[np.float32]:
    """Return the gain at each FFT bin. Both edges are smooth, because a sharp edge rings."""
    low, high = roll_off_hz
    frequency_hz = np.arange(ceil(high * duration_s)) / duration_s
    roll_off = np.cos(np.pi / 2 * np.clip((frequency_hz - low) / (high - low), 0, 1)) ** 2
    baseline = np.exp(-np.minimum((frequency_hz / _BASELINE_CUTOFF_HZ) ** 2, 30))
    return np.asarray((1 - baseline) * roll_off, np.float32)


def fast_length(at_least: float) -> int:
    """Return the next whole number with no prime factor over 5, on which an FFT is fastest."""
    length = ceil(at_least)
    while 30**20 % length:
        length += 1
    return length
