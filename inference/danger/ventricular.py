"""Detects ventricular tachycardia (VT), and ventricular flutter and fibrillation (VF).

Two models that err in different ways are joined. The ventricular network reads the waveform, so it
needs no beats, and knows the artefacts that mimic VT. The beat model compares each beat with the
patient's others. The thresholds are our own, chosen on `challenge2015` and the Holter sets.
"""

from enum import IntEnum
from itertools import pairwise
from typing import Any

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from inference.beats.findings import PVC, UNKNOWN
from inference.danger.episodes import VentricularRhythm
from inference.limits import VF_S, VT_BEATS, VT_BPM, WIDE_QRS_MS
from inference.models import ModelSet
from inference.signal.filters import TRACE_RATE_HZ, runs
from inference.signal.traces import (
    blocks,
    correlate,
    moving_max,
    snippets,
    standardise_each,
    unit_shapes,
)
from inference.signal.waves import Beats, Delineation, Floats, PWave, run_rates_bpm

VENTRICULAR_MODEL = "ventricular"
VENTRICULAR_NETWORK_FILE = f"{VENTRICULAR_MODEL}.network.onnx"
ACTIVITY_STEP = 8
"""The ventricular network gives one output for this many samples."""
STEP_S = ACTIVITY_STEP / TRACE_RATE_HZ

LEAST_EVIDENCE = 1.25
"""Evidence is the network's log odds, plus what the beat's label adds to them."""
_FOR_PVC, _FOR_WIDE, _FOR_CONDUCTED = 2.5, -1.5, -2.0
# Every beat of a run needs this much, so that a normal beat cannot make up the number. The first
# may instead be a fusion beat, which correlates less than this with the last conducted one.
_LEAST_OF_EACH_BEAT, _FUSION_CORRELATION = -2.0, 0.8
# A run begins and ends this far from the peaks of its outer beats.
_HALF_BEAT_S = 0.15
# A longer interval in a run means that beats were missed.
_LONGEST_INTERVAL_S = 1.2

# Where no beats can be counted, the evidence must last this long, and is lowered by this much.
_SHORTEST_WAVE_S, _WAVE_MARGIN = 2.0, 0.75
# VF counts if it is more likely than not for as long as the limit.
_VF_STEPS, _FOR_FIBRILLATION = round(VF_S / STEP_S), LEAST_EVIDENCE
# Waves that last so long are flutter or VF from this rate on, whatever the network calls them.
_FLUTTER_BPM = 250
# VF is interrupted by this long a run of beats at under this rate and this probability of VF.
_BETWEEN_VF_S, _BETWEEN_VF_BPM, _BETWEEN_VF_PROBABILITY = 2.0, 180, 0.3
# A step belongs to a beat this near, and the beat can be counted if it has this confidence.
_BEAT_REACH_S, _COUNTABLE_CONFIDENCE = 0.4, 0.8
# Such waves have this share of some lead's power at these frequencies, for this share of the time.
_LEAST_BAND_SHARE, _WAVES_HZ, _LEAST_SHARE_OF_TIME = 0.42, (VT_BPM / 60, 9.0), 0.4
# An oscillation has this share of every lead's power there, and adds this much evidence.
_OSCILLATION_SHARE, _FOR_OSCILLATION = 0.75, 3.0
# For most of the time it exceeds this share of the usual complex, unlike the noise in a pause.
_OSCILLATION_HEIGHT = 0.15

# A second of QRS complexes has a kurtosis over this, and one of VF with pacing spikes has less.
_WAVY_KURTOSIS = 5.0
# The network reads this far to either side of a step.
_CONTEXT_S = 6
# A second is flat if it changes by less than this share of the usual complex from step to step.
_FLAT_CHANGE = 0.04
# Its probabilities are not trusted nearer than this to 0 and 1.
_FLOOR = 0.01

Labels = NDArray[np.int8]
Mask = NDArray[np.bool_]


class Activity(IntEnum):
    """The rows of the ventricular network's output. Each class includes the ones after it."""

    BEAT = 0
    RUN = 1
    FIBRILLATION = 2


def ventricular_activity(traces: NDArray[np.float32], models: ModelSet) -> NDArray[np.float32]:
    """Return probabilities (activity, step) for standardised leads, aligned with the leads' end.

    They are 0 where every lead is flat, since the network takes the start of a pause for a run.
    """
    whole = np.ascontiguousarray(traces[:, traces.shape[1] % ACTIVITY_STEP :])
    activity = models.run(VENTRICULAR_NETWORK_FILE, {"traces": whole[None]})[0][0]
    changes = np.abs(np.diff(whole[:, ::ACTIVITY_STEP], prepend=whole[:, :1])).max(axis=0)
    second = round(1 / STEP_S)
    mean_change = _moving_mean(np.pad(changes, (second // 2, (second - 1) // 2), "reflect"), second)
    return np.asarray(activity * (mean_change > _FLAT_CHANGE))


def find_ventricular_rhythms(
    delineation: Delineation,
    labels: Labels,
    models: ModelSet,
    *,
    beats: int = VT_BEATS,
    rate_bpm: float = VT_BPM,
    least_evidence: float = LEAST_EVIDENCE,
) -> list[VentricularRhythm]:
    """Find each run of `beats` ventricular beats at over `rate_bpm`, and each VF."""
    suspect = _suspect_seconds(delineation, labels, beats, rate_bpm)
    if not suspect.any():
        return []
    activity = _activity_around(suspect, delineation, models)
    time_s = delineation.beats.time_s
    step_s = np.arange(activity.shape[1], dtype=np.float64) * STEP_S
    votes = np.select(
        [labels == PVC, labels == UNKNOWN, _is_wide(delineation.beats)],
        [_FOR_PVC, 0, _FOR_WIDE],
        _FOR_CONDUCTED,
    )

    # The evidence of each step: that of the best run of beats through it, or of the waves alone.
    evidence = np.maximum(
        _evidence_of_waves(activity, delineation.beats, votes),
        _evidence_of_oscillation(activity, delineation, votes),
    )
    of_beats = activity.take((time_s / STEP_S).astype(int), axis=1, mode="clip")
    is_ventricular = _log_odds(of_beats[Activity.BEAT]) + votes > _LEAST_OF_EACH_BEAT
    is_fast = run_rates_bpm(time_s, beats) > rate_bpm
    of_runs = _moving_mean(_log_odds(of_beats[: Activity.RUN + 1].mean(axis=0)) + votes, beats)
    is_run = is_fast & (_moving_mean(is_ventricular[1:], beats - 1) == 1)
    for first in np.flatnonzero(is_run).tolist():
        if not (is_ventricular[first] or _is_fusion(delineation, first, is_ventricular)):
            continue
        bounds_s = time_s[first] - _HALF_BEAT_S, time_s[first + beats - 1] + _HALF_BEAT_S
        steps = slice(*step_s.searchsorted(bounds_s))
        evidence[steps] = np.maximum(evidence[steps], of_runs[first])

    # A rhythm that is certain somewhere lasts for as long as it is likely, or as its run of PVCs.
    is_likely = evidence > min(0, least_evidence)
    is_likely |= _in_pvc_runs(time_s, labels, rate_bpm, step_s)
    found = (
        rhythm
        for first, end in zip(*runs(is_likely), strict=True)
        if (peak := float(evidence[first:end].max())) > least_evidence
        for rhythm in _episodes(delineation, activity, first, end, peak)
    )
    return [each for each in found if each.reaches(beats, rate_bpm)]


def _suspect_seconds(delineation: Delineation, labels: Labels, count: int, rate_bpm: float) -> Mask:
    """Mark the seconds with fast, odd beats, with no beat, or with no flat line between beats.

    Most ECGs have none, and so never pay for the network.
    """
    beats, live = delineation.beats, ~delineation.quality.dead
    seconds = beats.time_s.astype(int).clip(max=len(live) - 1)
    empty, without_p_waves = live.copy(), live.copy()
    empty[seconds[labels != UNKNOWN]] = False
    without_p_waves[seconds[beats.p_wave == PWave.PRESENT]] = False
    suspect = _lasting(empty, round(_SHORTEST_WAVE_S))
    if _lasting(without_p_waves, VF_S).any():
        squares = blocks(delineation.leads.traces, TRACE_RATE_HZ).astype(np.float64) ** 2
        is_wavy = (squares**2).mean(axis=2) <= _WAVY_KURTOSIS * squares.mean(axis=2) ** 2
        suspect |= _lasting(without_p_waves & (is_wavy.mean(axis=0) >= 0.5), VF_S)
    if (is_fast := run_rates_bpm(beats.time_s, count) > rate_bpm).any():
        is_odd = _is_wide(beats) | (labels == PVC) | (labels == UNKNOWN)
        firsts = np.flatnonzero(is_fast & (_moving_mean(is_odd, count) > 0.5))
        suspect[seconds[firsts + count // 2]] = True
    return suspect


def _lasting(seconds: Mask, count: int) -> Mask:
    """Mark the first of any `count` marked seconds in a row."""
    return np.asarray(np.convolve(seconds, np.ones(count))[count - 1 :] == count)


def _in_pvc_runs(time_s: Floats, labels: Labels, rate_bpm: float, step_s: Floats) -> Mask:
    """Mark the steps of each run of PVCs whose mean rate is over this one."""
    inside = np.zeros(len(step_s), np.bool_)
    in_run = (labels[:-1] == PVC) & (labels[1:] == PVC) & (np.diff(time_s) < _LONGEST_INTERVAL_S)
    for first, last in zip(*runs(in_run), strict=True):
        if 60 * (last - first) / (time_s[last] - time_s[first]) > rate_bpm:
            bounds_s = time_s[first] - _HALF_BEAT_S, time_s[last] + _HALF_BEAT_S
            inside[slice(*step_s.searchsorted(bounds_s))] = True
    return inside


def _is_wide(beats: Beats) -> Mask:
    """Mark the wide beats without a P wave.

    If VT fills a strip, the beat model has no usual beat, and may take it for bundle branch block.
    """
    return np.asarray(~(beats.qrs_ms < WIDE_QRS_MS) & (beats.p_wave != PWave.PRESENT))


def _is_fusion(delineation: Delineation, beat: int, is_ventricular: Mask) -> bool:
    conducted = np.flatnonzero(~is_ventricular[:beat]).max(initial=0)
    times_s = delineation.beats.time_s[[conducted, beat]]
    before, own = snippets(delineation.leads.traces, times_s, -12, 20).swapaxes(0, 1)
    return bool(correlate(before.ravel(), own.ravel()) < _FUSION_CORRELATION)


def _activity_around(
    suspect: Mask, delineation: Delineation, models: ModelSet
) -> NDArray[np.float32]:
    """Run the network around these seconds. The probabilities elsewhere are 0."""
    traces = delineation.leads.traces
    activity = np.zeros((len(Activity), traces.shape[1] // ACTIVITY_STEP), np.float32)
    near = np.convolve(suspect, np.ones(2 * _CONTEXT_S + 1))[_CONTEXT_S:-_CONTEXT_S] > 0
    traces = standardise_each(traces)
    for start_s, end_s in zip(*runs(near), strict=True):
        first, end = int(start_s / STEP_S), min(int(end_s / STEP_S), activity.shape[1])
        part = traces[:, first * ACTIVITY_STEP : end * ACTIVITY_STEP]
        if part.any():
            activity[:, first:end] = ventricular_activity(part[part.any(axis=1)], models)
    return activity


def _evidence_of_waves(activity: NDArray[np.float32], beats: Beats, votes: Floats) -> Floats:
    """Return for each step the evidence of a ventricular rhythm whose beats cannot be counted."""
    step_s = STEP_S * np.arange(activity.shape[1])
    each_step, is_counted = _log_odds(activity[Activity.RUN]), np.zeros(len(step_s), np.bool_)
    if len(beats):
        nearest = np.searchsorted((beats.time_s[1:] + beats.time_s[:-1]) / 2, step_s)
        is_near = np.abs(step_s - beats.time_s[nearest]) < _BEAT_REACH_S
        each_step += is_near * votes[nearest]
        is_counted = is_near & (beats.confidence[nearest] > _COUNTABLE_CONFIDENCE)
    length = round(_SHORTEST_WAVE_S / STEP_S)
    means = np.where(_moving_mean(is_counted, length) < 0.75, _moving_mean(each_step, length), -9)
    # A pacemaker may fire all through VF, and its spikes then pass for conducted beats.
    of_fibrillation = _log_odds(_fibrillation_under_beats(activity))
    return np.maximum(
        _best_window(means - _WAVE_MARGIN, length, len(step_s)),
        _best_window(of_fibrillation + _FOR_FIBRILLATION, _VF_STEPS, len(step_s)),
    )


def _evidence_of_oscillation(
    activity: NDArray[np.float32], delineation: Delineation, votes: Floats
) -> Floats:
    """Return for each step the evidence of 4 s of fast waves in every lead, with no conducted beat.

    The network takes some such VF for tremor. But tremor leaves the beats visible, so less is asked
    of the network here.
    """
    steps, beats = activity.shape[1], delineation.beats
    evidence = _log_odds(_moving_mean(activity[Activity.RUN], _VF_STEPS)) + _FOR_OSCILLATION
    conducted_s = beats.time_s[(votes < 0) & (beats.confidence > _COUNTABLE_CONFIDENCE)]
    has_beat = np.isin(np.arange(steps), (conducted_s / STEP_S).astype(int))
    is_possible = (evidence > 0) & (_moving_mean(has_beat, _VF_STEPS) == 0)
    if is_possible.any():
        traces = standardise_each(delineation.leads.traces)[:, : steps * ACTIVITY_STEP]
        is_possible = _oscillating(traces, is_possible)
    return _best_window(np.where(is_possible, evidence, -np.inf), _VF_STEPS, steps)


def _oscillating(traces: NDArray[np.float32], candidates: Mask) -> Mask:
    """Keep the windows of 4 s in which fast waves fill every lead, and are tall in some lead."""
    in_band = _is_in_band(np.fft.rfftfreq(traces.shape[1], 1 / TRACE_RATE_HZ))
    is_tall = np.zeros(traces.shape[1], np.bool_)
    for trace in traces:
        waves = np.fft.irfft(np.fft.rfft(trace) * in_band, len(trace))
        excess = blocks(waves**2 - _OSCILLATION_SHARE * trace**2, ACTIVITY_STEP).sum(axis=1)
        candidates = candidates & (_moving_mean(excess, _VF_STEPS) >= 0)
        if not candidates.any():  # The first lead usually settles it, and filtering is slow.
            return candidates
        is_tall |= np.abs(waves) > _OSCILLATION_HEIGHT
    tall_steps = np.asarray(blocks(is_tall, ACTIVITY_STEP).any(axis=1))
    return candidates & (_moving_mean(tall_steps, _VF_STEPS) > 0.5)


def _is_in_band(frequency_hz: NDArray[np.floating[Any]]) -> Mask:
    return np.asarray((frequency_hz > _WAVES_HZ[0]) & (frequency_hz < _WAVES_HZ[1]))


def _best_window(of_windows: Floats, length: int, steps: int) -> Floats:
    """Give each step the highest value of the windows that hold it."""
    padded = np.full(steps + length - 1, -np.inf)
    padded[length - 1 : length - 1 + len(of_windows)] = of_windows
    return moving_max(padded, length)


def _episodes(
    delineation: Delineation, activity: NDArray[np.float32], first: int, end: int, evidence: float
) -> list[VentricularRhythm]:
    """Describe the rhythm in these steps. Bursts of VF within VT are episodes of their own."""
    whole = _described(delineation, activity, first, end, evidence)
    if not whole.is_fibrillation:
        return [whole]
    time_s = delineation.beats.time_s
    intervals_s = np.diff(time_s, prepend=-np.inf, append=np.inf)
    is_slow = (intervals_s > 60 / _BETWEEN_VF_BPM) & (intervals_s < _LONGEST_INTERVAL_S)
    is_slow = is_slow[time_s.searchsorted(STEP_S * np.arange(first, end))]
    is_vt = is_slow & (activity[Activity.FIBRILLATION, first:end] < _BETWEEN_VF_PROBABILITY)
    starts, ends = runs(is_vt)
    inner = np.stack([starts, ends], axis=1)[ends - starts >= _BETWEEN_VF_S / STEP_S].ravel()
    edges = np.unique([first, *(first + inner), end]).tolist()
    parts = [_described(delineation, activity, *steps, evidence) for steps in pairwise(edges)]
    # The division must never lose the VF.
    return parts if any(part.is_fibrillation and part.rate_bpm for part in parts) else [whole]


def _described(
    delineation: Delineation, activity: NDArray[np.float32], first: int, end: int, evidence: float
) -> VentricularRhythm:
    """Measure the rhythm in these steps, by its beats if they can be counted."""
    start_s, end_s = float(first * STEP_S), float(end * STEP_S)
    inside = slice(*delineation.beats.time_s.searchsorted([start_s, end_s]))
    time_s = delineation.beats.time_s[inside]
    fibrillation = _moving_mean(activity[Activity.FIBRILLATION, first:end], _VF_STEPS)
    is_fibrillation = bool(fibrillation.max(initial=0) > 0.5)
    is_whole = len(delineation.beats) - len(time_s) < 3
    are_spikes = (
        60 * len(time_s) < VT_BPM * (end_s - start_s)
        and _fibrillation_under_beats(activity[:, first:end]).max(initial=0) > 0.5
    )
    if (
        not (is_fibrillation or are_spikes)
        and np.diff(time_s, prepend=start_s, append=end_s).max() < _LONGEST_INTERVAL_S
        and len(time_s) > 1
        and delineation.beats.confidence[inside].mean() > _COUNTABLE_CONFIDENCE
    ):
        rate_bpm = float(run_rates_bpm(time_s, len(time_s))[0])
        return VentricularRhythm(start_s, end_s, rate_bpm, len(time_s), False, is_whole, evidence)
    rate_bpm = _wave_rate_bpm(
        delineation.leads.traces[:, first * ACTIVITY_STEP : end * ACTIVITY_STEP]
    )
    is_fibrillation |= rate_bpm >= _FLUTTER_BPM and end - first >= _VF_STEPS and not are_spikes
    return VentricularRhythm(start_s, end_s, rate_bpm, None, is_fibrillation, is_whole, evidence)


def _wave_rate_bpm(traces: NDArray[np.float32]) -> float:
    """Return the dominant rate of the leads, or 0 if they hold little but drift.

    Each 2 s count alike, so that a shock or a jolt cannot outweigh the waves around it.
    """
    length = min(2 * TRACE_RATE_HZ, traces.shape[1])
    parts = sliding_window_view(traces, length, axis=1)[:, ::TRACE_RATE_HZ]
    power = np.abs(np.fft.rfft(unit_shapes(parts), 4 * length)) ** 2
    frequency_hz = np.fft.rfftfreq(4 * length, 1 / TRACE_RATE_HZ)
    in_band = power * _is_in_band(frequency_hz)
    has_waves = in_band.sum(axis=2) > _LEAST_BAND_SHARE * power.sum(axis=2)
    if has_waves.any(axis=0).mean() < _LEAST_SHARE_OF_TIME:
        return 0.0
    return 60 * float(frequency_hz[in_band[has_waves].sum(axis=0).argmax()])


def _fibrillation_under_beats(activity: NDArray[np.float32]) -> Floats:
    """Return for each 4 s the probability of VF that other deflections may interrupt.

    The network often calls such VF a run, so the two outputs are averaged geometrically.
    """
    likely = np.sqrt(activity[Activity.RUN] * activity[Activity.FIBRILLATION])
    return _moving_mean(likely, _VF_STEPS)


def _log_odds(probability: NDArray[np.floating[Any]]) -> Floats:
    return np.log((probability + _FLOOR) / (1 - probability + _FLOOR), dtype=np.float64)


def _moving_mean(values: NDArray[np.floating[Any]] | Mask, length: int) -> Floats:
    if len(values) < length:
        return np.empty(0)
    return np.convolve(values, np.ones(length), mode="valid") / length
