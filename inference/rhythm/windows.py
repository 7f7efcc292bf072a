"""Divides a recording into windows, and measures every beat of a window.

A window is the unit that gets one rhythm class: a whole strip, or about 30 s of a longer recording.
"""

from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inference.signal.filters import TRACE_RATE_HZ
from inference.signal.traces import clip_indices, less_mean, nan_median, standardise
from inference.signal.waves import Beats, Delineation, Floats

# The rhythm model learnt from `cinc2017` strips, which last up to about a minute and mostly 30 s. A
# recording that is no longer than those is classified whole.
WINDOW_S = 30
LONGEST_STRIP_S = 65

# Samples around the beat's time: from 0.4 s before it to 0.45 s after.
_OFFSETS = np.arange(-50, 57)
SHAPE_LENGTH = len(_OFFSETS)
# The parts of those samples that hold each wave.
P_WAVE, _QRS, _T_WAVE = slice(14, 42), slice(40, 63), slice(63, 100)

# The columns of a `BeatTable`. The names are stored in the shipped models.
# - "rr_deviation" is log RR minus the window's median. "rr_step" is its change from the
#   beat before, "rr_change" the size of that change, and "rr_change_2" the size over two beats.
# - "rr_pair" averages an interval with the next, and is 0 after a compensatory pause. "rr_dip" is
#   negative for a premature beat. The "clean_" columns count only beats of the usual shape.
# - "p_lead" is the time from the P peak to the beat. "likeness" is correlation with the median
#   beat, "residual" the mean distance from it, and "roughness" the noise before the QRS.
# - "sharpest_before" and "highest" are the largest curvature and amplitude between beats.
COLUMNS = (
    "log_rr", "rr_deviation", "rr_step", "rr_change", "rr_change_2", "rr_pair", "rr_dip",
    "clean_rr_deviation", "clean_rr_change", "clean_rr_dip",
    "p_probability", "pr", "p_lead", "p_width", "qrs", "qt", "confidence",
    "qrs_likeness", "qrs_size", "p_likeness", "p_residual", "t_likeness", "t_residual", "roughness",
    "log_since_last", "sharpest_before", "highest", "quality",
)  # fmt: skip


@dataclass(frozen=True, eq=False)
class RhythmWindow:
    """One window of a delineation. `trace` is its best lead, scaled so that a typical QRS is +1.

    `quality` is that lead's, for each second. Times are those of the delineation, so subtract
    `start_s` from them to index the trace.
    """

    start_s: int
    leads: NDArray[np.float32]
    trace: NDArray[np.float32]
    quality: NDArray[np.float32]
    readable: NDArray[np.bool_]
    beats: Beats
    lone_p_s: NDArray[np.float64]

    @property
    def duration_s(self) -> float:
        return len(self.trace) / TRACE_RATE_HZ

    @cached_property
    def slopes(self) -> NDArray[np.float32]:
        """The change of each lead over the 32 ms around each sample, in which P waves stand out."""
        slopes = np.zeros_like(self.leads)
        slopes[:, 2:-2] = self.leads[:, 4:] - self.leads[:, :-4]
        return slopes

    def around(self, times_s: Floats, offsets: NDArray[np.intp]) -> NDArray[np.intp]:
        """Return a row for each time, with the indices of the samples at these offsets from it."""
        centres = np.rint((times_s[:, None] - self.start_s) * TRACE_RATE_HZ).astype(np.intp)
        return clip_indices(centres + offsets, len(self.trace))


def window_edges_s(duration_s: float) -> list[int]:
    """Divide a recording into nearly equal windows that start on whole seconds.

    A last fraction under half a second belongs to no window.
    """
    count = 1 if duration_s <= LONGEST_STRIP_S else round(duration_s / WINDOW_S)
    return [round(edge * (round(duration_s) / count)) for edge in range(count + 1)]


def cut_window(delineation: Delineation, start_s: int, end_s: int) -> RhythmWindow:
    """Cut one window out of a delineation, and choose its best lead."""
    quality = delineation.quality.score[:, start_s:end_s]
    lead = quality.sum(axis=1).argmax()
    leads = delineation.leads.traces[:, start_s * TRACE_RATE_HZ : end_s * TRACE_RATE_HZ]
    lone_p_s = delineation.lone_p_s
    return RhythmWindow(
        start_s=start_s,
        leads=leads,
        trace=standardise(leads[lead]),
        quality=quality[lead],
        readable=delineation.quality.readable[start_s:end_s],
        beats=beats_between(delineation.beats, start_s, end_s),
        lone_p_s=lone_p_s[(lone_p_s >= start_s) & (lone_p_s < end_s)],
    )


def beats_between(beats: Beats, start_s: float, end_s: float) -> Beats:
    """Return the beats from `start_s` up to `end_s`."""
    rows = slice(*beats.time_s.searchsorted([start_s, end_s]).tolist())
    return Beats(**{name: column[rows] for name, column in vars(beats).items()})


@dataclass(frozen=True, eq=False)
class BeatTable:
    """The beats of a window. `values` is (column, beat), NaN where unknown.

    `shapes` is (beat, sample), and `median_shape` is their median.
    """

    values: Floats
    shapes: NDArray[np.float32]
    median_shape: NDArray[np.float32]

    def __getitem__(self, column: str) -> Floats:
        values: Floats = self.values[COLUMNS.index(column)]
        return values


def measure_beats(window: RhythmWindow) -> BeatTable:
    """Measure `COLUMNS` for each beat. Times are in seconds, and RR changes are log ratios."""
    beats = window.beats
    if not len(beats):
        shapes = np.empty((0, len(_OFFSETS)), np.float32)
        return BeatTable(np.empty((len(COLUMNS), 0)), shapes, shapes.sum(axis=0))
    shapes = _cut_shapes(window)
    median_shape = np.sort(shapes, axis=0)[len(shapes) // 2]
    qrs_likeness, qrs_size, _ = _compare(shapes, median_shape, _QRS)
    p_likeness, _, p_residual = _compare(shapes, median_shape, P_WAVE)
    t_likeness, _, t_residual = _compare(shapes, median_shape, _T_WAVE)
    roughness = np.abs(np.diff(shapes[:, P_WAVE] - median_shape[P_WAVE], 2)).mean(axis=1)

    log_rr = np.log(beats.rr_ms / 1000)
    deviation = log_rr - nan_median(log_rr)
    before, after = _shift(deviation, 1), _shift(deviation, -1)
    change = np.abs(deviation - before)
    dip = deviation - np.minimum(before, after - 0.1)
    # An interval is clean when both of its beats look like the rest: neither ectopic nor noise.
    nan_if_atypical = np.where(qrs_likeness > 0.85, 0.0, np.nan)
    clean = nan_if_atypical + _shift(nan_if_atypical, 1)
    columns = (
        log_rr,
        deviation,
        deviation - before,
        change,
        np.abs(deviation - _shift(deviation, 2)),
        np.log((np.exp(deviation) + np.exp(after)) / 2),
        dip,
        deviation + clean,
        change + clean + _shift(clean, 1),
        dip + clean,
        beats.p_probability,
        beats.pr_ms / 1000,
        beats.time_s - beats.p_peak_s,
        beats.p_end_s - beats.p_onset_s,
        beats.qrs_ms / 1000,
        beats.qt_ms / 1000,
        beats.confidence,
        qrs_likeness,
        qrs_size,
        p_likeness,
        p_residual,
        t_likeness,
        t_residual,
        roughness,
        *_surroundings(window),
    )
    return BeatTable(np.array(columns, np.float64), shapes, median_shape)


def _cut_shapes(window: RhythmWindow) -> NDArray[np.float32]:
    """Cut out each beat, interpolating so that misalignment is not taken for a change of shape."""
    centre, fraction = np.divmod((window.beats.time_s - window.start_s) * TRACE_RATE_HZ, 1)
    around = centre.astype(int)[:, None] + np.arange(_OFFSETS[0], _OFFSETS[-1] + 2)
    samples = window.trace.take(around, mode="clip")
    shapes = samples[:, :-1] + np.diff(samples) * fraction[:, None].astype(np.float32)
    return less_mean(shapes, P_WAVE)


def _surroundings(window: RhythmWindow) -> tuple[NDArray[Any], ...]:
    """Measure the signal between the beats, where a missed beat or a burst of noise would show."""
    time_s = window.beats.time_s - window.start_s
    centres = np.minimum(np.rint(time_s * TRACE_RATE_HZ).astype(int), len(window.trace) - 1)
    sharpness = np.abs(np.convolve(window.trace, [1, -2, 1], mode="same"))
    sharpness.put(centres[:, None] + _OFFSETS[_QRS], 0, mode="clip")
    return (
        np.log(time_s - _shift(time_s, 1)),
        np.maximum.reduceat(sharpness, np.append(0, centres))[:-1],
        np.maximum.reduceat(np.abs(window.trace), np.maximum(centres + _OFFSETS[_QRS.start], 0)),
        window.quality.take(time_s.astype(int), mode="clip"),
    )


def _compare(
    shapes: NDArray[np.float32], template: NDArray[np.float32], part: slice
) -> tuple[Floats, Floats, Floats]:
    """Return each beat's correlation with the template, log size ratio, and residual."""
    rows = less_mean(np.concatenate([template[None, part], shapes[:, part]], dtype=np.float64))
    norms = np.sqrt(np.vecdot(rows, rows)) + 1e-6
    return (
        rows[1:] @ rows[0] / (norms[1:] * norms[0]),
        np.log(norms[1:] / norms[0]),
        np.abs(rows[1:] - rows[0]).sum(axis=1) / rows.shape[1],
    )


def _shift(values: Floats, beats: int) -> Floats:
    """Return for each beat the value `beats` beats earlier, or later if that is negative."""
    unknown = [np.nan] * abs(beats)
    if beats > 0:
        return np.concatenate([unknown, values])[:-beats]
    return np.concatenate([values, unknown])[-beats:]
