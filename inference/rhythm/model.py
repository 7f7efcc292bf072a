"""The rhythm model: its inputs for a window, its probabilities, and the class that follows.

The features and their order are part of the shipped model.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inference.interpretation import Rhythm
from inference.models import ModelSet
from inference.models.classifier import Classifier
from inference.rhythm.windows import (
    COLUMNS,
    P_WAVE,
    SHAPE_LENGTH,
    BeatTable,
    RhythmWindow,
    measure_beats,
)
from inference.signal.filters import TRACE_RATE_HZ
from inference.signal.traces import share
from inference.signal.waves import Floats

_QUANTILES = {"min": 0.0, "p10": 0.1, "p25": 0.25, "median": 0.5, "p75": 0.75, "p90": 0.9, "max": 1}
_QUANTILE_LEVELS = np.array(list(_QUANTILES.values()))[:, None]
# The samples of the median beat that are features, and the lower edges of the power bands.
_SHAPE_POINTS = np.array([10, 20, 26, 30, 34, 38, 42, 45, 48, 52, 55, 58, 62, 68, 74, 80, 88, 96])
_BANDS_HZ = np.array([0.0, 1.0, 3.0, 6.0, 10.0, 18.0])

FEATURE_NAMES = (
    *(f"{column}_{name}" for name in (*_QUANTILES, "mean", "sd") for column in COLUMNS),
    *(f"median_beat_{point}" for point in _SHAPE_POINTS),
    *(f"power_from_{hz:g}_hz" for hz in _BANDS_HZ),
    "duration_s", "beats_per_s", "readable_share", "quality_mean", "quality_min", "kurtosis",
    "peak", "lone_p_waves", "intervals_known", "intervals_clean", "p_waves_found",
    "premature_beats", "premature_usual_beats", "odd_beats", "rr_matches", "rr_pair_matches",
    "rr_correlation_1", "rr_correlation_2", "median_p_height", "median_p_slope",
)  # fmt: skip

# The measurements that the sequence network reads, each with the centre and unit that scale it.
_SEQUENCE_SCALES = {
    "log_rr": (-0.2, 0.3),
    "log_since_last": (-0.2, 0.3),
    "rr_deviation": (0, 0.07),
    "rr_step": (0, 0.07),
    "rr_change": (0, 0.03),
    "rr_change_2": (0, 0.03),
    "rr_pair": (0, 0.05),
    "p_probability": (0.5, 0.5),
    "p_lead": (0.16, 0.05),
    "pr": (0.16, 0.03),
    "qrs": (0.09, 0.025),
    "qt": (0.38, 0.05),
    "confidence": (1, 0.25),
    "quality": (0.7, 0.3),
    "qrs_likeness": (1, 0.1),
    "qrs_size": (0, 0.2),
    "p_likeness": (0.5, 0.5),
    "p_residual": (0, 0.05),
    "t_likeness": (0.8, 0.3),
    "roughness": (0, 0.01),
    "sharpest_before": (0, 0.05),
    "highest": (1, 1),
}
_SEQUENCE_ROWS = [COLUMNS.index(column) for column in _SEQUENCE_SCALES]
_CENTRES, _UNITS = np.array(list(_SEQUENCE_SCALES.values())).T[..., None]
_SAMPLE_UNIT = 0.17

MEASUREMENT_CHANNELS = len(_SEQUENCE_SCALES) + 1
"""A sequence begins with these channels. The rest are samples, whose sign follows the lead's."""
SAMPLE_CHANNELS = 2 * len(range(0, SHAPE_LENGTH, 2))

MODEL_NAME = "rhythm"
CLASSES = (Rhythm.NORMAL, Rhythm.AF, Rhythm.OTHER, Rhythm.UNREADABLE)

# Our own choices. They apply in this order, each to the class's probability given none of the
# earlier classes. All are under 0.5, because a miss costs more than a false alarm.
THRESHOLDS = {"unreadable": 0.4, "af": 0.33, "other": 0.45}

# The calibration rests on a few thousand windows, which cannot support a more extreme probability.
_MIN_PROBABILITY = 1e-4
# AF's share of PTB-XL, to which the twelve-lead model is calibrated. The weight of that model's
# evidence was chosen on folds 1 to 8.
_TWELVE_LEAD_AF_PRIOR, _TWELVE_LEAD_WEIGHT = 0.069, 0.5

Probabilities = NDArray[np.float64]
"""A row for each window, and a column for each of `CLASSES`."""


@dataclass(frozen=True, eq=False)
class WindowFeatures:
    """The rhythm model's inputs for one window, all finite.

    `features` are in the order of `FEATURE_NAMES`, and `sequence` is (channel, beat).
    """

    features: NDArray[np.float32]
    sequence: NDArray[np.float32]


def extract_window_features(window: RhythmWindow) -> WindowFeatures:
    """Compute the rhythm model's inputs. Training and serving both call this."""
    table = measure_beats(window)
    parts = [
        _distributions(table.values).ravel(),
        table.median_shape[_SHAPE_POINTS],
        _spectrum(window.trace),
        _whole_window(window, table),
    ]
    features = np.concatenate(parts, dtype=np.float32)
    features[~np.isfinite(features)] = 0
    return WindowFeatures(features, beat_sequence(table))


def _distributions(values: Floats) -> Floats:
    """Return the quantiles, mean and standard deviation of every row, leaving out NaN."""
    known = ~np.isnan(values)
    counts = np.maximum(known.sum(axis=1), 1)
    ordered = np.sort(np.column_stack([values, np.full(len(values), np.nan)]))
    ranks = np.rint(_QUANTILE_LEVELS * (counts - 1)).astype(int)
    mean = values.sum(axis=1, where=known) / counts
    variance = ((values - mean[:, None]) ** 2).sum(axis=1, where=known) / counts
    return np.vstack([ordered[np.arange(len(values)), ranks], mean, np.sqrt(variance)])


def _spectrum(trace: NDArray[np.float32]) -> Floats:
    """Return the share of the power in each frequency band."""
    whole = trace[: len(trace) // 256 * 256] if len(trace) >= 256 else np.resize(trace, 256)
    power = np.abs(np.fft.rfft(whole.reshape(-1, 256))) ** 2
    bands = np.add.reduceat(power.sum(axis=0), np.ceil(_BANDS_HZ * 256 / TRACE_RATE_HZ).astype(int))
    return np.asarray(bands / (bands.sum() + 1e-9), np.float64)


def _whole_window(window: RhythmWindow, table: BeatTable) -> Floats:
    """Return the last of `FEATURE_NAMES`, from "duration_s" on."""
    beats = max(len(window.beats), 1)
    power = window.trace.astype(np.float64) ** 2
    rr = table["rr_deviation"]
    rr = rr[~np.isnan(rr)]
    similar_rr = np.abs(rr - rr[:, None]) < 0.035
    centred = rr - rr.sum() / max(len(rr), 1)
    spread = centred @ centred + 1e-9
    p_wave = table.median_shape[P_WAVE]
    return np.array(
        [
            window.duration_s,
            beats / window.duration_s,
            share(window.readable),
            window.quality.mean(),
            window.quality.min(),
            power @ power * len(power) / (power.sum() ** 2 + 1e-9),
            power.max() ** 0.5,
            len(window.lone_p_s),
            len(rr) / beats,
            np.count_nonzero(~np.isnan(table["clean_rr_deviation"])) / beats,
            np.count_nonzero(~np.isnan(table["p_lead"])) / beats,
            np.count_nonzero(table["rr_dip"] < -0.1),
            np.count_nonzero(table["clean_rr_dip"] < -0.1),
            np.count_nonzero(table["qrs_likeness"] < 0.8),
            (np.count_nonzero(similar_rr) - len(rr)) / max(len(rr) * (len(rr) - 1), 1),
            (np.count_nonzero(similar_rr[1:, 1:] & similar_rr[:-1, :-1]) - len(rr) + 1)
            / max(len(rr) - 1, 1) ** 2,
            centred[1:] @ centred[:-1] / spread,
            centred[2:] @ centred[:-2] / spread,
            p_wave.max() - p_wave.min(),
            np.abs(p_wave[3:] - p_wave[:-3]).max(),
        ]
    )


def beat_sequence(table: BeatTable) -> NDArray[np.float32]:
    """Return the sequence network's input (channel, beat), or one column of zeros if no beats."""
    if not len(table.shapes):
        return np.zeros((MEASUREMENT_CHANNELS + SAMPLE_CHANNELS, 1), np.float32)
    shapes = table.shapes[:, ::2] / _SAMPLE_UNIT
    rows = [
        (table.values[_SEQUENCE_ROWS] - _CENTRES) / _UNITS,
        np.isnan(table["log_rr"])[None],
        shapes.T,
        (shapes - table.median_shape[::2] / _SAMPLE_UNIT).T,
    ]
    sequence = np.concatenate(rows, dtype=np.float32, casting="unsafe")
    sequence[~np.isfinite(sequence)] = 0
    return np.arcsinh(sequence)  # linear near zero, and compresses outliers


class RhythmModel:
    """The calibrated classifier of windows, with its decision thresholds."""

    def __init__(self, models: ModelSet) -> None:
        self._classifier = Classifier(models, MODEL_NAME).expecting(FEATURE_NAMES)
        self.thresholds = self._classifier.settings["thresholds"]

    def probabilities(self, inputs: Sequence[WindowFeatures]) -> Probabilities:
        features = np.array([each.features for each in inputs])
        return self._classifier.probabilities(features, [each.sequence for each in inputs])

    def rhythms(self, probabilities: Probabilities) -> NDArray[np.str_]:
        return decide(probabilities, self.thresholds)

    def af_likelihood_ratio(self, af_probability: float) -> float:
        """Return the likelihood ratio for AF: the posterior odds over the calibration odds."""
        return _odds(af_probability) / _odds(self.af_prior)

    @property
    def af_prior(self) -> float:
        """The share of AF in the readable training windows: the probability without evidence."""
        normal, af, other, _ = self._classifier.settings["prevalence"]
        return af / (normal + af + other)

    def joined_af_probability(self, own: float, by_twelve_leads: float) -> float:
        """Join this model's probability of AF with the twelve-lead model's.

        Both read one trace, so their likelihood ratios are averaged and not multiplied. The result
        has this model's prior, so that `af_likelihood_ratio` holds for it too.
        """
        by_twelve_leads = min(max(by_twelve_leads, _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)
        ratio = (_odds(by_twelve_leads) / _odds(_TWELVE_LEAD_AF_PRIOR)) ** _TWELVE_LEAD_WEIGHT
        ratio *= self.af_likelihood_ratio(own) ** (1 - _TWELVE_LEAD_WEIGHT)
        odds = ratio * _odds(self.af_prior)
        return min(max(odds / (1 + odds), _MIN_PROBABILITY), 1 - _MIN_PROBABILITY)


def _odds(probability: float) -> float:
    return probability / (1 - probability)


def with_af_probability(probabilities: Probabilities, af_probability: float) -> Probabilities:
    """Set `af_if_readable`, keeping `unreadable` and the odds of `normal` against `other`."""
    normal, _, other, unreadable = probabilities.T
    readable = 1 - unreadable
    scale = readable * (1 - af_probability) / (normal + other)
    return np.column_stack([normal * scale, readable * af_probability, other * scale, unreadable])


def af_if_readable(probabilities: Probabilities) -> NDArray[np.float64]:
    """Return each window's probability of AF, given that the window is readable."""
    af = probabilities[:, 1] / probabilities[:, :3].sum(axis=1)
    return np.asarray(af.clip(_MIN_PROBABILITY, 1 - _MIN_PROBABILITY), np.float64)


def decide(probabilities: Probabilities, thresholds: Mapping[str, float]) -> NDArray[np.str_]:
    """Return each window's class by the thresholds."""
    normal, _, other, unreadable = probabilities.T
    rhythms = np.where(other >= thresholds["other"] * (normal + other), Rhythm.OTHER, Rhythm.NORMAL)
    rhythms = np.where(af_if_readable(probabilities) >= thresholds["af"], Rhythm.AF, rhythms)
    return np.where(unreadable >= thresholds["unreadable"], Rhythm.UNREADABLE, rhythms)
