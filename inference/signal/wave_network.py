"""The wave network, which gives for every sample the probability of each part of a heartbeat.

The `find_` functions decode those rows of probabilities into times. The `draw_` functions are their
inverses, and make the training targets.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from inference.models import ModelSet
from inference.signal.filters import TRACE_RATE_HZ, runs
from inference.signal.traces import blocks, clip_indices, zero_padded
from inference.signal.waves import Floats

NETWORK_FILE = "waves.network.onnx"
QUALITY_STEP = 16
"""The network outputs one quality score per lead for this many samples."""
LENGTH_STEP = 32
"""The network's input length must be a multiple of this."""

# The network's memory grows with its input, so a long signal is run in pieces. These
# overlap by more than the network sees to either side, which makes the result that of one run.
_PIECE_SAMPLES, _REACH_SAMPLES = 820 * LENGTH_STEP, 24 * LENGTH_STEP

# A peak is encoded as a Gaussian bump. Uncertainty about its position flattens the bump but keeps
# its area, so the probability of a peak is the nearby area and not the height.
_BUMP_SD = 2.5
_BUMP_AREA = _BUMP_SD * np.sqrt(2 * np.pi)
_BUMP_OFFSETS = np.arange(-8, 9)
_MIN_REGION_SAMPLES = 3


class Mark(IntEnum):
    """The rows of the network's first output: two peaks, then three regions."""

    BEAT = 0
    P_PEAK = 1
    P = 2
    QRS = 3
    T = 4


def run_network(
    traces: NDArray[np.float32], models: ModelSet
) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return marks (mark, sample) and quality (lead, step), from 0 to 1, for standardised leads."""
    padded = blocks(traces, LENGTH_STEP).reshape(1, len(traces), -1)
    marks, quality = [], []
    for start in range(0, padded.shape[2], _PIECE_SAMPLES):
        first = max(start - _REACH_SAMPLES, 0)
        piece = padded[..., first : start + _PIECE_SAMPLES + _REACH_SAMPLES]
        [of_samples], [of_steps] = models.run(NETWORK_FILE, {"traces": piece})
        own = start - first, min(start + _PIECE_SAMPLES, traces.shape[1]) - first
        marks.append(of_samples[:, slice(*own)])
        quality.append(of_steps[:, own[0] // QUALITY_STEP : -(-own[1] // QUALITY_STEP)])
    return np.concatenate(marks, axis=1), np.concatenate(quality, axis=1)


@dataclass(frozen=True, eq=False)
class Peaks:
    """The times of peaks in one of the network's outputs, and the probability of each."""

    time_s: Floats
    confidence: Floats

    def __getitem__(self, chosen: NDArray[np.bool_]) -> "Peaks":
        return Peaks(self.time_s[chosen], self.confidence[chosen])


def draw_peaks(times_s: Floats, length: int) -> NDArray[np.float32]:
    """Encode peak times as a training target: a Gaussian bump at each."""
    centres = times_s[:, None] * TRACE_RATE_HZ
    index = np.rint(centres).astype(int) + _BUMP_OFFSETS
    heights = np.exp(-0.5 * ((index - centres) / _BUMP_SD) ** 2)
    inside = (index >= 0) & (index < length)
    row = np.bincount(index[inside], heights[inside], minlength=length)
    return row.clip(max=1).astype(np.float32)


def draw_regions(bounds_s: Floats, length: int) -> NDArray[np.float32]:
    """Encode rows of (onset, end) as a training target: the share of each sample inside one."""
    row = np.zeros(length, np.float32)
    for onset, end in np.clip(bounds_s * TRACE_RATE_HZ + 0.5, 0, length):
        if end > onset:
            index = np.arange(int(onset), int(np.ceil(end)))
            row[index] += np.minimum(index + 1, end) - np.maximum(index, onset)
    return row.clip(max=1)


def find_peaks(row: NDArray[np.float32], min_confidence: float, min_distance_s: float) -> Peaks:
    """Decode peaks to a fraction of a sample. Of two that are too close, the weaker is dropped."""
    totals = zero_padded(row, _BUMP_OFFSETS[-1] + 1).astype(np.float64).cumsum()
    area = (totals[len(_BUMP_OFFSETS) : -1] - totals[: len(row)]) / _BUMP_AREA
    inner = area[1:-1]
    is_maximum = (inner > min_confidence) & (inner > area[:-2]) & (inner >= area[2:])
    index = is_maximum.nonzero()[0] + 1
    while (close := (index[1:] - index[:-1] < min_distance_s * TRACE_RATE_HZ).nonzero()[0]).size:
        index = np.delete(index, close + (area[index[close]] >= area[index[close + 1]]))
    nearby = clip_indices(index[:, None] + _BUMP_OFFSETS, len(row))
    weights = row[nearby] ** 2
    centres = (nearby * weights).sum(axis=1) / weights.sum(axis=1)
    return Peaks(centres / TRACE_RATE_HZ, np.minimum(area[index], 1))


def find_regions(row: NDArray[np.float32]) -> Floats:
    """Decode regions as rows of (onset, end). An edge that the recording cuts off is NaN."""
    edges = np.array(runs(row > 0.5)).T
    edges = edges[edges[:, 1] - edges[:, 0] >= _MIN_REGION_SAMPLES]
    padded = np.concatenate([[np.nan], row, [np.nan]])
    before, after = padded[edges], padded[edges + 1]
    return np.asarray((edges - 1 + (0.5 - before) / (after - before)) / TRACE_RATE_HZ)


def first_region(regions_s: Floats, from_s: Floats, to_s: Floats) -> Floats:
    """For each stretch, return the bounds of the first region that overlaps it, or NaN."""
    bounds_s = np.concatenate([regions_s, [[np.nan, np.nan]]])
    found_s = bounds_s[regions_s[:, 1].searchsorted(from_s)]
    return np.where((found_s[:, :1] > to_s[:, None]) | np.isnan(from_s[:, None]), np.nan, found_s)
