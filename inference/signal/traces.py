"""Operations on traces: aligning and scaling leads, cutting out beats and comparing shapes."""

from collections import defaultdict
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from inference.signal.filters import (
    ROLL_OFF_HZ,
    TRACE_RATE_HZ,
    band_limit,
    find_missing,
    find_pure_hum,
    runs,
    trace_length,
)
from inference.signal.recording import Recording
from inference.signal.waves import AlignedLeads, Floats

_Scalar = TypeVar("_Scalar", bound=np.generic)
_Float = TypeVar("_Float", bound=np.floating[Any])

# Long enough to hold a beat at 30 a minute.
_SCALE_BLOCK = 2 * TRACE_RATE_HZ
# Above the median, so that a trace that is half asystole still takes its scale from the beats.
_SCALE_QUANTILE = 0.65


def align_leads(
    recording: Recording,
    roll_off_hz: tuple[float, float] = ROLL_OFF_HZ,
    *,
    hum_is_missing: bool = True,
) -> AlignedLeads:
    """Filter every channel and resample it to `TRACE_RATE_HZ`.

    With `hum_is_missing`, stretches that hold nothing but mains hum count as missing.
    """
    shape = (len(recording.channels), trace_length(recording.duration_s))
    traces, missing = np.zeros(shape, np.float32), np.ones(shape, np.bool_)
    alike = defaultdict(list)
    for lead, channel in enumerate(recording.channels):
        alike[channel.sampling_rate_hz, len(channel.samples)].append(lead)
    for (rate_hz, _), leads in alike.items():
        samples = np.array([recording.channels[lead].samples for lead in leads])
        absent = find_missing(samples, rate_hz)
        filtered = band_limit(samples, rate_hz, absent, roll_off_hz)
        held = leads, slice(filtered.shape[1])
        traces[held] = filtered
        missing[held] = hum_is_missing and find_pure_hum(samples, rate_hz, absent, filtered)
        for row in np.flatnonzero(absent.any(axis=1)):
            edges = np.rint(np.array(runs(absent[row])) * TRACE_RATE_HZ / rate_hz).astype(int)
            for start, end in edges[:, edges[1] > edges[0]].T:
                missing[leads[row], start:end] = True
    traces[missing] = 0
    return AlignedLeads(traces, missing)


def blocks(rows: NDArray[_Scalar], size: int) -> NDArray[_Scalar]:
    """Cut the last axis into blocks, filling the last block with zeros."""
    *leading, length = rows.shape
    count = -(-length // size)
    filled = np.zeros((*leading, count * size), rows.dtype)
    filled[..., :length] = rows
    return filled.reshape(*leading, count, size)


def sliding_windows(rows: NDArray[_Scalar], length: int) -> NDArray[_Scalar]:
    """Return NumPy's `sliding_window_view` of the last axis, at a tenth of its cost."""
    rows = np.ascontiguousarray(rows)
    shape = (*rows.shape[:-1], rows.shape[-1] - length + 1, length)
    return np.ndarray(shape, rows.dtype, rows, strides=(*rows.strides, rows.itemsize))


def clip_indices(indices: NDArray[np.intp], length: int) -> NDArray[np.intp]:
    """Move indices beyond either end of an axis to that end. `np.clip` is slow on integers."""
    return np.minimum(np.maximum(indices, 0), length - 1)


def zero_padded(rows: NDArray[_Scalar], margin: int) -> NDArray[_Scalar]:
    """Add zeros to both ends of the last axis. This is `np.pad` at a tenth of its cost."""
    zeros = np.zeros((*rows.shape[:-1], margin), rows.dtype)
    return np.concatenate([zeros, rows, zeros], axis=-1)


def moving_max(values: NDArray[_Scalar], length: int) -> NDArray[_Scalar]:
    """Return the highest of each `length` values in a row. Each pass doubles the span covered."""
    covered = 1
    while step := min(covered, length - covered):
        values, covered = np.maximum(values[:-step], values[step:]), covered + step
    return values


def typical_height(trace: NDArray[np.float32]) -> np.float32:
    """Return how far a usual QRS complex reaches from the baseline, or 0 for an empty trace."""
    return np.float32(_typical(blocks(np.abs(trace), _SCALE_BLOCK).max(axis=1).tolist()))


def _typical(heights: list[float]) -> float:
    ranked = sorted(height for height in heights if height > 0)
    return ranked[int(_SCALE_QUANTILE * len(ranked))] if ranked else 0


def standardise(trace: NDArray[np.float32]) -> NDArray[np.float32]:
    """Scale a trace so that a usual QRS complex reaches +1, whatever its unit and polarity."""
    return np.asarray(standardise_each(trace[None])[0])


def standardise_each(traces: NDArray[np.float32]) -> NDArray[np.float32]:
    """Standardise every row of a (lead, sample) array on its own."""
    parts = blocks(traces, _SCALE_BLOCK)
    highest, lowest = parts.max(axis=2), parts.min(axis=2)
    heights = [_typical(row) or 1 for row in np.maximum(highest, -lowest).tolist()]
    scales = np.copysign(np.array(heights, np.float32), (highest + lowest).sum(axis=1))
    return np.asarray(traces / scales[:, None], np.float32)


def snippets(
    rows: NDArray[_Scalar], times_s: Floats, first: int, last: int, step: int = 1
) -> NDArray[_Scalar]:
    """Return the samples from `first` up to `last` around each time, on two new last axes.

    Beyond either end of a row, its first or last sample is repeated.
    """
    centres = np.rint(times_s * TRACE_RATE_HZ).astype(np.intp)
    return rows.take(centres[:, None] + np.arange(first, last, step), axis=-1, mode="clip")


def correlate(rows: NDArray[np.floating[Any]], others: NDArray[np.floating[Any]]) -> Floats:
    """Return Pearson's correlation along the last axis, and 0 where either side is flat."""
    return np.asarray(np.vecdot(unit_shapes(rows), unit_shapes(others)))


def correlate_with_median(shapes: NDArray[np.floating[Any]]) -> Floats:
    """Return how well each row correlates with the median row."""
    if not len(shapes):
        return np.empty(0)
    units = unit_shapes(shapes)
    return np.asarray(units @ unit_shapes(fast_median(units, axis=0)))


def fast_median(values: NDArray[_Float], axis: int = -1) -> NDArray[_Float]:
    """Return the median along an axis. On short axes this is much faster than `np.median`."""
    ranked, count = np.sort(values, axis), values.shape[axis]
    return np.asarray((ranked.take(count // 2, axis) + ranked.take((count - 1) // 2, axis)) / 2)


def gradient(rows: NDArray[np.floating[Any]]) -> NDArray[np.floating[Any]]:
    """Return `np.gradient` along the last axis, at a third of its cost."""
    slopes = np.empty_like(rows)
    slopes[..., 1:-1] = (rows[..., 2:] - rows[..., :-2]) / 2
    slopes[..., 0], slopes[..., -1] = rows[..., 1] - rows[..., 0], rows[..., -1] - rows[..., -2]
    return slopes


def unit_shapes(shapes: NDArray[np.floating[Any]]) -> Floats:
    """Centre and normalise the last axis, so that a dot product of two shapes is a correlation."""
    centred = less_mean(shapes.astype(np.float64, copy=False))
    return np.asarray(centred / (np.sqrt(np.vecdot(centred, centred))[..., None] + 1e-30))


def less_mean(rows: NDArray[_Float], part: slice = slice(None)) -> NDArray[_Float]:
    """Subtract from each row its mean, or the mean of a part of it such as the baseline."""
    level = rows[..., part]
    return np.asarray(rows - level.sum(axis=-1, keepdims=True) / level.shape[-1])


def share(mask: NDArray[np.bool_]) -> float:
    """Return the share that is True, or NaN for none at all. This is much faster than `mean`."""
    return int(np.count_nonzero(mask)) / mask.size if mask.size else np.nan


def nan_median(values: Floats) -> float:
    """Return the median without NaNs, or NaN. This is `np.nanmedian` at a tenth of its cost."""
    known = np.sort(values[~np.isnan(values)])
    count = len(known)
    return float(known[count // 2] + known[(count - 1) // 2]) / 2 if count else np.nan
