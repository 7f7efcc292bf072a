"""Draws training batches of median beats, with the variety that the marked records lack.

The probabilities and ranges are our own choices. Times are in samples of 8 ms.
"""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inference.intervals.fiducials import SAMPLE_MS, Point
from inference.signal.median_beat import LONG_CENTRE, LONG_SAMPLES, upsample
from inference.signal.recording import Recording
from inference.signal.traces import fast_median
from inference.signal.waves import Floats
from inference.training.augment import Rng
from inference.training.augment.noise import NoiseBank
from inference.training.datasets.annotated import Samples
from inference.training.tasks.intervals.data import Example
from inference.twelve_lead.leads import TO_TWELVE

# How often each set is drawn, for each number of leads.
SHARES = {
    8: {"chapman": 0.55, "ludb": 0.15, "ptbxl": 0.3},
    2: {"chapman": 0.25, "ludb": 0.15, "ptbxl": 0.35, "qtdb": 0.25},
    1: {"chapman": 0.3, "ludb": 0.15, "ptbxl": 0.4, "qtdb": 0.15},
}
# How much each set's label of each `Point` counts.
WEIGHTS = {
    "chapman": (0.4, 0.3, 0.5, 1, 1),
    "ludb": (1, 1, 1, 0.5, 0.7),
    "ptbxl": (0.4, 0.3, 0.5, 0.5, 0.15),
    "qtdb": (1, 0.5, 0.7, 0.5, 1),
}
# One or two leads show the QRS and the T wave over a shorter time than twelve do. These shifts, in
# samples, are about those between `ludb`'s global points and those of its average lead.
_FEW_LEADS_SHIFT = np.array([0, 0, 3, 3, -6], np.float32) / SAMPLE_MS
# A T end that the network labelled itself counts this much, if its quartiles are this close.
_RELABELLED_WEIGHT, _RELABELLED_SPREAD = 0.7, 3

_SAMPLES = np.arange(LONG_SAMPLES, dtype=np.float32)
_UPSAMPLING = 8
_INTERPOLATION = upsample(np.eye(LONG_SAMPLES), _UPSAMPLING).astype(np.float32)
_NOISES = 4000
_SHORTEST_WAVE = 3
# The first part of a biphasic T wave is up to this many times as large as the second.
_DEEPEST_ST = 5


@dataclass(frozen=True, eq=False)
class Batch:
    """`leads` is (beat, lead, sample). `points` and their `weights` are (beat, point)."""

    leads: Samples
    neighbours: Samples
    points: Samples
    weights: Samples


class Batches:
    def __init__(self, examples: Sequence[Example], noise: Sequence[Recording], seed: int) -> None:
        self._rng = Rng(seed)
        self._examples = [
            e
            for e in examples
            if len(e.leads) in SHARES
            and (np.diff(e.points[Point.QRS_ONSET :]) > _SHORTEST_WAVE).all()
        ]
        self._sets = np.array([e.data_set for e in self._examples])
        self._leads = np.array([_eight_rows(e.leads) for e in self._examples])
        self._fine = self._leads @ _INTERPOLATION
        self._neighbours = np.array([e.neighbours for e in self._examples])
        self._points = np.array([e.points for e in self._examples], np.float32)
        self._weights = np.array([WEIGHTS[name] for name in self._sets], np.float32)
        self._weights *= np.isfinite(self._points)
        bank = NoiseBank(noise, self._rng)
        # A median beat's noise is that of several beats, which has no spikes or steps.
        self._noises = np.array(
            [np.median([bank.draw(LONG_SAMPLES) for _ in range(3)], 0) for _ in range(_NOISES)]
        )
        self._noises -= self._noises.mean(axis=1, keepdims=True)
        self._noises /= self._noises.std(axis=1, keepdims=True) + 1e-3
        self._odds = {leads: self._odds_of(shares) for leads, shares in SHARES.items()}

    def draw(self, size: int, leads: int) -> Batch:
        rows = self._rng.choice(len(self._sets), size, p=self._odds[leads])
        points = self._points[rows]
        # Where there is no P wave, the stretch that would hold it is varied in the same way.
        points = np.where(np.isnan(points), points[:, [Point.QRS_ONSET]] - [20, 8, 0, 0, 0], points)
        sources, points = self._stretch(points)
        at = np.rint(sources * _UPSAMPLING).astype(np.intp)
        traces = self._fine[rows[:, None], :, at].transpose(0, 2, 1)
        traces = self._choose_leads(rows, leads) @ traces
        traces /= np.abs(traces).max(axis=(1, 2), keepdims=True) + 1e-6
        neighbours = self._neighbours[rows[:, None], at // _UPSAMPLING]
        traces = self._with_other_waves(traces, points)
        self._speed_up(traces, neighbours, points)
        traces = self._with_noise(traces)
        if leads <= 2:
            points += _FEW_LEADS_SHIFT * (self._sets[rows, None] != "qtdb")
        weights = self._weights[rows] * ((points > 1) & (points < LONG_SAMPLES - 2))
        return Batch(*(a.astype(np.float32) for a in (traces, neighbours, points, weights)))

    def model_labelled(self) -> tuple[Samples, Samples]:
        """Return the unchanged inputs of the beats whose T wave no expert and no cart marked."""
        rows = self._sets == "ptbxl"
        return self._leads[rows], self._neighbours[rows]

    def relabel(self, t_end_quartiles: Floats) -> None:
        """Replace the T ends of those beats, which the wave network puts too early if late."""
        rows, (first, median, third) = self._sets == "ptbxl", t_end_quartiles
        is_sure = third - first < _RELABELLED_SPREAD
        earliest = self._points[rows, Point.QRS_END] + _SHORTEST_WAVE
        self._points[rows, Point.T_END] = np.maximum(median, earliest)
        self._weights[rows, Point.T_END] = _RELABELLED_WEIGHT * is_sure

    def _odds_of(self, shares: dict[str, float]) -> NDArray[np.float64]:
        counts = {name: np.count_nonzero(self._sets == name) for name in WEIGHTS}
        odds = np.array([shares.get(name, 0) / counts[name] for name in self._sets])
        return np.asarray(odds / odds.sum())

    def _factors(self, shape: tuple[int, ...], low: float, high: float, chance: float) -> Samples:
        """Return factors that are log-uniform with the given chance, and otherwise 1."""
        exponents = self._rng.uniform(np.log(low), np.log(high), shape)
        return np.asarray(np.exp(exponents * (self._rng.random(shape) < chance)), np.float32)

    def _stretch(self, points: Samples) -> tuple[Samples, Samples]:
        """Stretch each part of each beat. Return where each sample comes from, and the points."""
        size = (len(points),)
        p_onset, p_end, onset, end, t_end = points.T
        p_end = np.minimum(p_end, onset - 1)
        p_onset = np.minimum(p_onset, p_end - 3)
        t_onset, after_t = (2 * end + t_end) / 3, t_end + 4
        knots = np.column_stack(
            [p_onset - 400, p_onset, p_end, onset, end, t_onset, t_end, after_t, after_t + 400]
        )
        t_wave = self._factors(size, 0.85, 1.5, 0.3)
        factors = self._factors(size, 0.88, 1.15, 0.8)[:, None] * np.column_stack(
            [
                self._factors(size, 0.7, 1.4, 0.3),
                self._factors(size, 0.8, 1.3, 0.3),
                self._factors(size, 0.5, 5.0, 0.25),
                self._factors(size, 0.9, 1.6, 0.15),
                self._factors(size, 0.5, 2.8, 0.35),
                t_wave,
                t_wave,
                self._factors(size, 0.7, 1.4, 0.3),
            ]
        )
        moved = np.pad(np.diff(knots) * factors, ((0, 0), (1, 0))).cumsum(axis=1)
        # The middle of the QRS complex stays about where it was.
        centre = moved[:, 3] + (LONG_CENTRE - onset) * factors[:, 3]
        moved += (LONG_CENTRE - centre + self._rng.normal(0, 0.7, size))[:, None]
        sources = [np.interp(_SAMPLES, new, old) for new, old in zip(moved, knots, strict=True)]
        return np.clip(sources, 0, LONG_SAMPLES - 1), moved[:, [1, 2, 3, 4, 6]].astype(np.float32)

    def _choose_leads(self, rows: NDArray[np.intp], leads: int) -> Samples:
        """Return for each beat a matrix that picks leads, mixes them a little and scales them."""
        rng, size = self._rng, len(rows)
        if leads == 8:
            picks = np.tile(np.eye(8), (size, 1, 1))
        else:
            # One lead alone is most often I or II.
            odds = np.where(np.arange(12) < 2, 4 if leads == 1 else 2, 1)
            picks = TO_TWELVE[rng.choice(12, (size, leads), p=odds / odds.sum())]
            both = np.eye(8)[rng.permuted(np.tile([0, 1], (size, 1)), axis=1)[:, :leads]]
            picks = np.where(self._sets[rows, None, None] == "qtdb", both, picks)
        mixing = rng.normal(0, 0.12, picks.shape) * (rng.random((size, 1, 1)) < 0.5)
        gains = self._factors((size, leads, 1), 0.6, 1.6, 0.6) * rng.choice(
            [-1, 1], (size, leads, 1)
        )
        return np.asarray((picks + mixing) * gains, np.float32)

    def _with_other_waves(self, traces: Samples, points: Samples) -> Samples:
        """Flatten, enlarge or invert the P and T waves, and add U waves."""
        rng, each = self._rng, (len(traces), 1, 1)
        p_onset, _, onset, end, t_end = points.T[..., None, None]
        level = np.take_along_axis(traces, (onset - 1).astype(np.intp), axis=2)
        traces = traces - level
        t_wave = ((_SAMPLES - end) / 10).clip(0, 1) * ((t_end + 35 - _SAMPLES) / 20).clip(0, 1)
        p_wave = ((_SAMPLES - p_onset + 20) / 15).clip(0, 1) * (onset - 1 > _SAMPLES)
        t_gain = self._factors(each, 0.35, 1.8, 0.5)
        t_gain = t_gain * np.where(rng.random((*traces.shape[:2], 1)) < 0.06, -1, 1)
        p_gain = self._factors(each, 0.5, 1.8, 0.5)
        traces *= 1 + (t_gain - 1) * t_wave + (p_gain - 1) * p_wave

        t_peak = np.take_along_axis(
            traces, (t_end - 10).astype(np.intp).clip(max=LONG_SAMPLES - 1), 2
        )
        # A deflection against the T wave, before its peak, depresses the ST and makes it biphasic.
        phase = ((_SAMPLES - end + 3) / (t_end - end - rng.uniform(5, 12, each)).clip(8)).clip(0, 1)
        depths = _DEEPEST_ST * rng.random(each) ** 2 * (rng.random(each) < 0.3)
        st_wave = np.sin(np.pi * phase ** rng.uniform(0.7, 2, each)).clip(0) ** 1.3
        traces -= depths * rng.normal(0.8, 0.5, t_peak.shape) * t_peak * st_wave
        # A notch splits the T wave into two humps, of which the second is no U wave.
        notch = _bell(t_end - (t_end - end) * rng.uniform(0.35, 0.55, each), (t_end - end) / 11)
        is_notched = (rng.random(each) < 0.15) & (t_end - end > 40)
        traces *= 1 - is_notched * rng.uniform(0.1, 0.75, t_peak.shape) * notch
        width = rng.uniform(3, 5.5, each)
        u_wave = _bell(t_end + width * rng.uniform(2, 3, each), width)
        heights = rng.uniform(0, 0.35, each) * (rng.random(each) < 0.25)
        return np.asarray(traces + heights * rng.normal(0.8, 0.6, t_peak.shape) * t_peak * u_wave)

    def _speed_up(self, traces: Samples, neighbours: Samples, points: Samples) -> None:
        """Repeat some slow beats sooner, in place, so that the next P wave falls on the T wave."""
        for row in np.flatnonzero(self._rng.random(len(traces)) < 0.3):
            p_onset, _, onset, _, t_end = points[row]
            clear_until = round(t_end + 10 + LONG_CENTRE - p_onset)
            if neighbours[row, min(clear_until, LONG_SAMPLES - 1)] > 0 or t_end > LONG_SAMPLES - 12:
                continue
            beat = traces[row] * np.interp(
                _SAMPLES, [p_onset - 6, p_onset, t_end, t_end + 10], [0, 1, 1, 0]
            )
            rr = round(t_end - onset + self._rng.uniform(8, 32))
            traces[row] = beat
            traces[row, :, rr:] += beat[:, :-rr]
            traces[row, :, :-rr] += beat[:, rr:]
            neighbours[row] = np.abs(_SAMPLES - LONG_CENTRE) > rr

    def _with_noise(self, traces: Samples) -> Samples:
        """Add recorded noise and what is left of fibrillatory waves, and a monitor's filters."""
        rng, each, shape = self._rng, (len(traces), 1, 1), (*traces.shape[:2], 1)
        levels = 0.0005 * self._factors(each, 2, 50, 0.5) * self._factors(shape, 1, 4, 0.15)
        traces += levels * self._noises[rng.integers(_NOISES, size=shape[:2])]
        f_waves = np.sin(_SAMPLES * rng.uniform(0.2, 0.42, each) + rng.uniform(0, 7, each))
        traces += f_waves * rng.normal(0, 0.008, shape) * (rng.random(each) < 0.15)
        blur = rng.uniform(0, 0.25, each) * (rng.random(each) < 0.3)
        traces[..., 1:-1] += blur * np.diff(traces, 2)
        droop = rng.uniform(0, 0.025, each) * (rng.random(each) < 0.2)
        traces -= droop * (traces - traces.mean(axis=2, keepdims=True)).cumsum(axis=2)
        return np.asarray(traces - fast_median(traces)[..., None])


def _bell(centre: Floats, width: Floats) -> Floats:
    return np.asarray(np.exp(-0.5 * ((_SAMPLES - centre) / width) ** 2))


def _eight_rows(leads: Samples) -> Samples:
    return np.pad(leads, ((0, 8 - len(leads)), (0, 0)))
