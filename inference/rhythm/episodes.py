"""Finds where AF starts and stops, from the rhythm model and a model of the RR intervals alone."""

from collections.abc import Iterable

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from inference.interpretation import Rhythm, Span
from inference.limits import SHORTEST_AF_EPISODE_S
from inference.models import ModelSet
from inference.models.classifier import Classifier
from inference.rhythm.model import af_if_readable
from inference.rhythm.timeline import Timeline
from inference.signal.filters import runs

INTERVAL_MODEL = "af-intervals"

# AF is irregularly irregular. Ectopy is irregular too, but its intervals repeat or sum to two
# normal ones. These measures of an RR interval tell the two apart, and their names are stored in
# the model.
# - "step", "step_2" and "step_3" are its distance from the interval 1, 2 and 3 beats before.
# - "pair_step" is the same for the sum of two intervals, and "off_median" for the local median.
# - "steady", "very_steady" and "wild" flag a step under 5%, under 2% and over 40%.
# - "matches" is the share of nearby intervals that equal it, and "step_matches" that of pairs.
# - "nearest" is the distance to the most similar pair, and "turning" flags a turning point.
_MEASURES = (
    "log_rr", "step", "step_2", "step_3", "pair_step", "off_median", "steady", "very_steady",
    "wild", "matches", "step_matches", "nearest", "turning",
)  # fmt: skip
# Each measure is averaged over these spans of beats (before, after). The one-sided spans locate the
# start and the end of an episode.
_SPANS = ((3, 3), (10, 0), (0, 10), (10, 10), (32, 0), (0, 32), (32, 32))
INTERVAL_FEATURE_NAMES = tuple(
    f"{name}_{before}_{after}" for before, after in _SPANS for name in _MEASURES
)

_NEIGHBOURS = 6
_BATCH_BEATS = 8192
_CONTEXT_BEATS = 64

# Our own choices. Two episodes are joined across a gap of up to `_BRIDGED_NOISE_S`, if no more
# than `_BRIDGED_NON_AF_S` of it is readable.
_BRIDGED_NOISE_S = 120
_BRIDGED_NON_AF_S = 10
_SMOOTHING_S = 15
_MAX_LOG_ODDS = 4.0
# The window model has already seen the intervals, so their own model gets a small weight.
_INTERVAL_WEIGHT = 0.3


def af_log_odds(rr_ms: NDArray[np.float64], models: ModelSet) -> NDArray[np.float64]:
    """Return the log odds of AF for each interval, none of which is NaN, in bounded memory."""
    classifier = Classifier(models, INTERVAL_MODEL).expecting(INTERVAL_FEATURE_NAMES)
    log_odds = np.empty(len(rr_ms))
    for start in range(0, len(rr_ms), _BATCH_BEATS):
        lead_in = min(start, _CONTEXT_BEATS)
        features = interval_features(rr_ms[start - lead_in : start + _BATCH_BEATS + _CONTEXT_BEATS])
        not_af, af = classifier.probabilities(features[lead_in : lead_in + _BATCH_BEATS]).T
        log_odds[start : start + _BATCH_BEATS] = np.log(af / not_af)
    return log_odds


def interval_features(rr_ms: NDArray[np.float64]) -> NDArray[np.float32]:
    """Return the mean of each measure over each span, one row for each interval."""
    totals = np.cumsum(np.vstack([np.zeros(len(_MEASURES)), _interval_measures(rr_ms)]), axis=0)
    before, after = np.array(_SPANS).T
    beat = np.arange(len(rr_ms))[:, None]
    first, last = np.maximum(beat - before, 0), np.minimum(beat + after + 1, len(rr_ms))
    means = (totals.take(last, 0) - totals.take(first, 0)) / (last - first)[..., None]
    return np.asarray(means.reshape(len(rr_ms), -1), np.float32)


def _interval_measures(rr_ms: NDArray[np.float64]) -> NDArray[np.float64]:
    """Return `_MEASURES` for each interval. A difference of logarithms of 0.03 is a 3% change."""
    log_rr = np.log(np.clip(rr_ms, 200, 3000) / 1000)
    near = sliding_window_view(np.pad(log_rr, _NEIGHBOURS, mode="reflect"), 2 * _NEIGHBOURS + 1)
    distance = np.abs(near - log_rr[:, None])
    pairs = np.log(np.exp(near[:, _NEIGHBOURS - 2 : _NEIGHBOURS + 2]).reshape(-1, 2, 2).sum(axis=2))
    steps = np.diff(near)
    step = steps[:, _NEIGHBOURS - 1]
    pair_distance = np.maximum(
        distance[:, 1:], np.abs(near[:, :-1] - near[:, _NEIGHBOURS - 1, None])
    )
    changes = (
        *distance[:, _NEIGHBOURS - 3 : _NEIGHBOURS].T[::-1],
        np.abs(pairs[:, 1] - pairs[:, 0]),
        np.abs(log_rr - np.sort(near)[:, _NEIGHBOURS]),
    )
    return np.column_stack(
        [
            log_rr,
            *np.sqrt(np.minimum(changes, 0.4)),
            np.abs(step) < 0.05,
            np.abs(step) < 0.02,
            np.abs(step) > 0.4,
            (distance < 0.03).mean(axis=1),
            (pair_distance < 0.04).mean(axis=1),
            np.sqrt(np.sort(pair_distance)[:, 1]),
            step * steps[:, _NEIGHBOURS] < 0,
        ]
    )


def af_episodes(
    timeline: Timeline,
    rhythms: NDArray[np.str_],
    readable: NDArray[np.bool_],
    duration_s: float,
    models: ModelSet,
) -> tuple[Span, ...]:
    """Return the AF episodes. A strip is AF as a whole or not at all.

    In a long recording, the evidence of the RR intervals locates onsets within the windows.
    """
    if timeline.is_strip:
        return (Span(0.0, duration_s),) if rhythms[0] == Rhythm.AF else ()
    af = af_if_readable(timeline.probabilities)
    by_windows = timeline.per_second(np.log(af / (1 - af))).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    beats = timeline.beats
    by_intervals = interval_evidence(beats["time_s"], beats["rr_ms"], len(readable), models)
    return find_episodes(by_windows + _INTERVAL_WEIGHT * by_intervals, readable, duration_s)


def interval_evidence(
    time_s: NDArray[np.float64], rr_ms: NDArray[np.float64], seconds: int, models: ModelSet
) -> NDArray[np.float64]:
    """Return the log odds of AF in each second, from RR intervals alone."""
    known = ~np.isnan(rr_ms)
    if not known.any():
        return np.zeros(seconds)
    log_odds = af_log_odds(rr_ms[known], models).clip(-_MAX_LOG_ODDS, _MAX_LOG_ODDS)
    return np.asarray(np.interp(np.arange(seconds) + 0.5, time_s[known], log_odds))


def find_episodes(
    log_odds: NDArray[np.float64], readable: NDArray[np.bool_], duration_s: float
) -> tuple[Span, ...]:
    """Return the stretches of AF that last long enough, given the evidence for each second."""
    padded = np.pad(log_odds * readable, _SMOOTHING_S // 2, mode="edge")
    in_af = (np.convolve(padded, np.ones(_SMOOTHING_S), mode="valid") > 0) & readable
    starts, ends = runs(in_af)
    for end, next_start in zip(ends[:-1], starts[1:], strict=True):
        if next_start - end <= _BRIDGED_NOISE_S:
            in_af[end:next_start] = readable[end:next_start].sum() <= _BRIDGED_NON_AF_S
    return tuple(
        Span(float(start), min(float(end), duration_s))
        for start, end in zip(*runs(in_af), strict=True)
        if readable[start:end].sum() >= SHORTEST_AF_EPISODE_S
    )


def seconds_within(spans: Iterable[Span], seconds: int) -> NDArray[np.bool_]:
    """Mark the seconds whose middle lies in a span."""
    within = np.zeros(seconds, np.bool_)
    for span in spans:
        within[round(span.start_s) : round(span.end_s)] = True
    return within
