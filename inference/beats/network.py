"""The beat network, which classifies each beat in the context of about a hundred neighbours.

It reads the samples of a beat in every lead, its timing, and the waves found in it. The scales and
clipping ranges are our own choices, and are part of the shipped model.
"""

from dataclasses import dataclass
from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from inference.models import ModelSet
from inference.signal.filters import TRACE_RATE_HZ
from inference.signal.traces import fast_median, less_mean
from inference.signal.waves import Beats, Delineation, Floats

# The samples taken from 0.37 s before a beat to 0.47 s after it. The P and T waves are slow, so
# they are sampled less densely.
OFFSETS = np.r_[-46:-12:2, -12:16, 17:60:3]
P_WAVE, QRS, T_WAVE = slice(0, 17), slice(17, 45), slice(45, 60)

# What the network reads of a beat besides its samples.
# - "rr" is the log interval before the beat. "rr_before" and "rr_after" are the intervals on either
#   side relative to the local median, and the "rr_step" pair are the changes between intervals.
# - "rr_unsure" and "p_unseen" flag an interval or a P wave that noise may hide.
# - "p_lead" is the time from the P peak to the beat.
MEASURES = (
    "rr", "rr_before", "rr_after", "rr_step", "rr_step_after", "irregularity", "rr_unsure",
    "confidence", "p_probability", "p_unseen", "p_lead", "qrs",
)  # fmt: skip
FIRST_WAVE_MEASURE = MEASURES.index("p_probability")
"""The measures from this index on come from the wave network. The earlier ones are timing."""

_NEARBY = np.arange(-5, 6)
_RR_LIMITS_S = (0.2, 3.0)
_MAX_HEIGHT = 6
_USUAL_QRS_MS = 100

NETWORK_NAME = "beat-network"
NETWORK_FILE = f"{NETWORK_NAME}.network.onnx"

# The network compares every beat of a batch with every other, so its cost is quadratic in this.
_MAX_BATCH_BEATS = 96
_CONTEXT_BEATS = 5


@dataclass(frozen=True, eq=False)
class BeatInputs:
    """The beat network's inputs.

    `shapes` is (beat, lead, sample), scaled so that a typical QRS reaches +1 in each lead.
    `quality` is (beat, lead), and `measures` is (beat, measure), finite and scaled. `rr_s` is the
    interval before each beat, and `longest_rr_s` the longest of the intervals near it.
    """

    shapes: NDArray[np.float32]
    quality: NDArray[np.float32]
    measures: NDArray[np.float32]
    rr_s: Floats
    longest_rr_s: Floats


def extract_beat_inputs(delineation: Delineation) -> BeatInputs:
    """Build the inputs for two beats or more. Leads without signal are left out."""
    time_s = delineation.beats.time_s
    centres, fractions = np.divmod(time_s[:, None] * TRACE_RATE_HZ, 1)
    index = centres.astype(np.intp) + OFFSETS
    # Interpolate, since half a sample of misalignment would pass for a change of shape.
    shapes = delineation.leads.traces.take(index, axis=1, mode="clip")
    after = delineation.leads.traces.take(index + 1, axis=1, mode="clip")
    shapes += (after - shapes) * fractions.astype(np.float32)
    shapes = less_mean(shapes, P_WAVE)

    high, low = shapes[..., QRS].max(axis=2), shapes[..., QRS].min(axis=2)
    heights, polarities = fast_median(np.array([np.maximum(high, -low), high + low]))
    if not heights.all():  # A lead that is missing for most of the time, or all of it.
        heights = np.where(heights > 0, heights, np.maximum(high, -low).max(axis=1))
    live = heights > 0
    scales = np.copysign(heights, polarities)[live, None, None]
    shapes = (shapes[live] / scales).clip(-_MAX_HEIGHT, _MAX_HEIGHT)
    quality = delineation.quality.score[live].take(time_s.astype(np.intp), axis=1, mode="clip")
    return BeatInputs(shapes.swapaxes(0, 1), quality.T, *_timing_and_waves(delineation.beats))


def _timing_and_waves(beats: Beats) -> tuple[NDArray[np.float32], Floats, Floats]:
    """Return `MEASURES` for each beat, its RR interval, and the longest interval near it."""
    count = len(beats)
    log_intervals = np.log(np.diff(beats.time_s).clip(*_RR_LIMITS_S))
    # The intervals beyond either end are unknown, so the median stands in for them.
    usual = fast_median(log_intervals)
    log_rr = np.concatenate([[usual, usual], log_intervals, [usual]])
    steps = np.diff(log_rr)
    # The indices of each beat's neighbours, mirrored at both ends.
    nearby = np.abs(np.arange(count)[:, None] + _NEARBY)
    nearby = np.abs(count - 1 - np.abs(count - 1 - nearby)) % count
    ranked = np.sort(log_rr[1:][nearby])
    deviations = np.array([log_rr[1:-1], log_rr[2:]]) - ranked[:, _NEARBY[-1]]

    p_obscured = np.isnan(beats.p_probability)
    p_lead_s, qrs_ms = beats.time_s - beats.p_peak_s, beats.qrs_ms
    changes = np.array([*deviations, steps[:-1], steps[1:], fast_median(np.abs(steps)[nearby])])
    columns = (
        2 * log_rr[1:-1] + 0.5,
        *np.arcsinh(10 * changes),
        np.isnan(beats.rr_ms),
        4 * (beats.confidence - 1),
        2 * beats.p_probability - 1,
        p_obscured,
        20 * (p_lead_s - 0.17),
        np.minimum(qrs_ms - _USUAL_QRS_MS, 120) / 30,
    )
    measures = np.array(columns, np.float32).T
    measures[np.isnan(measures)] = 0
    return measures, np.exp(log_rr[1:-1]), np.exp(ranked[:, -1])


def run_network(inputs: BeatInputs, models: ModelSet) -> NDArray[np.float32]:
    """Return the log probability of each of `LABELS`, in a row for each beat."""
    count = len(inputs.shapes)
    batches = -(-count // _MAX_BATCH_BEATS)
    parts = []
    for start, end in pairwise(count * n // batches for n in range(batches + 1)):
        first = max(start - _CONTEXT_BEATS, 0)
        with_context = slice(first, end + _CONTEXT_BEATS)
        feed = {
            name: getattr(inputs, name)[with_context] for name in ("shapes", "quality", "measures")
        }
        parts.append(models.run(NETWORK_FILE, feed)[0][start - first : end - first])
    return np.concatenate(parts)
