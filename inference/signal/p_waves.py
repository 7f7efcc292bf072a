"""Classifies whether a P wave precedes each beat, after Wanyana et al. (ICT4AWE 2022).

The paper's features are a beat's samples. Here the wave network's output is added to them, so that
a classifier may use either.
"""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from inference.models import ModelSet
from inference.models.classifier import Classifier
from inference.signal.filters import TRACE_RATE_HZ
from inference.signal.traces import clip_indices, fast_median, snippets, standardise
from inference.signal.waves import Beats, Delineation, Floats, PWave

MODEL_NAME = "p-wave"
# The network's confidence in the beat's P wave and in its neighbours', the correlation of what
# precedes the QRS with the neighbours', and how much wider than theirs the QRS is.
EVIDENCE_NAMES = ("p_log_odds", "neighbours_p", "likeness", "qrs_excess_s")
_SHAPE_SAMPLES = (-50, 50, 2)
SHAPE_NAMES = tuple(f"at_{1000 * n // TRACE_RATE_HZ}_ms" for n in range(*_SHAPE_SAMPLES))
FEATURE_NAMES = EVIDENCE_NAMES + SHAPE_NAMES

# Our own choice. Between these two probabilities the result is `UNKNOWN`.
_ABSENT_BELOW = 0.25
_PRESENT_ABOVE = 0.5
_BEFORE_QRS_SAMPLES = (-36, -7)
_NEIGHBOURS = np.array([-4, -3, -2, -1, 1, 2, 3, 4])


def classify_p_waves(delineation: Delineation, models: ModelSet) -> Beats:
    """Return the beats that `detect` found, with only the P waves that the classifier accepts."""
    beats = delineation.beats
    classifier = Classifier(models, MODEL_NAME).expecting(FEATURE_NAMES)
    probability = classifier.probabilities(p_wave_features(delineation))[:, PWave.PRESENT]
    probability[np.isnan(beats.p_probability)] = np.nan
    present = (probability > _PRESENT_ABOVE) & np.isfinite(beats.p_peak_s)
    verdict = np.full(len(beats), PWave.UNKNOWN, np.int8)
    verdict[present] = PWave.PRESENT
    verdict[probability < _ABSENT_BELOW] = PWave.ABSENT
    return replace(
        beats,
        p_wave=verdict,
        p_probability=probability,
        p_onset_s=np.where(present, beats.p_onset_s, np.nan),
        p_peak_s=np.where(present, beats.p_peak_s, np.nan),
        p_end_s=np.where(present, beats.p_end_s, np.nan),
    )


def p_wave_features(delineation: Delineation) -> NDArray[np.float32]:
    """Return a row of `FEATURE_NAMES` for each beat that `detect` found."""
    beats = delineation.beats
    if not len(beats):
        return np.empty((0, len(FEATURE_NAMES)), np.float32)
    confidence = np.where(np.isnan(beats.p_probability), 0.5, beats.p_probability).clip(0.05, 0.95)
    qrs_s = np.where(np.isnan(beats.qrs_ms), 0.1, beats.qrs_ms / 1000)
    traces = delineation.leads.traces
    neighbours = _neighbours(len(beats))
    columns = (
        np.log(confidence / (1 - confidence)),
        confidence[neighbours].sum(axis=1) / len(_NEIGHBOURS),
        _pre_qrs_correlation(snippets(traces, beats.time_s, *_BEFORE_QRS_SAMPLES), neighbours),
        (qrs_s - fast_median(qrs_s[neighbours])).clip(0, 0.08),
        snippets(standardise(traces[delineation.quality.best_lead]), beats.time_s, *_SHAPE_SAMPLES),
    )
    return np.column_stack(columns).clip(-3, 3).astype(np.float32)


def _neighbours(count: int) -> NDArray[np.intp]:
    """Return a row for each beat with the indices of the beats near it, mirrored at either end."""
    last = count - 1
    index = last - np.abs(last - np.abs(np.arange(count)[:, None] + _NEIGHBOURS))
    return clip_indices(index, count)


def _pre_qrs_correlation(before: NDArray[np.float32], neighbours: NDArray[np.intp]) -> Floats:
    """Correlate what precedes each beat with what precedes its neighbours, in the best lead.

    A P wave repeats; a fibrillatory wave that looks like one does not. Slopes are compared, so
    that the tail of a T wave and the baseline count for little.
    """
    slopes = (before[..., 3:] - before[..., :-3]).astype(np.float64)
    neighbour_slopes = slopes.take(neighbours.T, axis=1).sum(axis=1)
    norms = np.sqrt(np.vecdot(slopes, slopes) * np.vecdot(neighbour_slopes, neighbour_slopes))
    correlations = np.vecdot(slopes, neighbour_slopes) / np.where(norms > 0, norms, 1)
    return np.asarray(correlations.max(axis=0))
