"""Delineation: finds the beats, their P, QRS and T waves, and the signal quality of a recording.

`detect_qrs` runs the wave network and accepts beats from its peaks. `detect` adds the waves of each
beat. `delineate`, the entry point, adds lead-off detection and the classification of P waves.
"""

from dataclasses import dataclass, replace
from functools import partial

import numpy as np
from numpy.typing import NDArray

from inference.models import ModelSet, shipped
from inference.signal.calibration_pulses import without_calibration_pulses
from inference.signal.filters import TRACE_RATE_HZ, find_aliased_hum
from inference.signal.lead_off import without_lead_off
from inference.signal.p_waves import classify_p_waves
from inference.signal.recording import Channel, Recording
from inference.signal.traces import (
    align_leads,
    blocks,
    fast_median,
    share,
    snippets,
    standardise_each,
    typical_height,
)
from inference.signal.wave_network import (
    QUALITY_STEP,
    Mark,
    Peaks,
    find_peaks,
    find_regions,
    first_region,
    run_network,
)
from inference.signal.waves import (
    QUALITY_WINDOW_S,
    AlignedLeads,
    Beats,
    Delineation,
    Floats,
    PWave,
    Quality,
)

REFRACTORY_S = 0.2
"""The shortest interval between beats, our own choice: 300 a minute."""

# The thresholds below are our own choices, made by studying the wave network's errors.
# The first three grade the network's confidence in a peak.
_POSSIBLE, _LIKELY, _CERTAIN = 0.25, 0.5, 0.9
# Fractions of a lead's typical complex. A deflection that is lower in every lead is more often a P
# wave than a beat, so it counts only if it is certain and reaches this slope in some lead.
_MIN_HEIGHT_AND_SLOPE = np.array([0.25, 0.12])
# A peak of this confidence is still a beat if it lies this far from any other, and differs from the
# median beat by under this share of that beat's variance.
_FAINT, _SEARCH_BACK_S, _MAX_TEMPLATE_ERROR = 0.1, 0.3, 0.4
_MIN_TEMPLATE_BEATS, _TEMPLATE_SAMPLES, _SHIFTS = 5, (-12, 28), np.arange(-8, 9)
_TRUSTED_QUALITY = 0.5
_MIN_TRUSTED_SHARE = 0.02
# The network can follow a rhythm this far into noise. Peaks further in are not reliable.
_MAX_INTO_NOISE_S = 3.0
_MIN_QUALITY = 0.05
# The range of QRS heights, in standardised units, in which the network works well.
_TRAINED_HEIGHTS = (0.3, 3.0)

P_SEARCH_S = (0.45, 0.04)
"""A beat's P wave peaks between these two times before it."""

# The confidence that a P peak needs to be considered for a beat, and to count as non-conducted.
_MIN_P_CANDIDATE = 0.1
_MIN_LONE_P = 0.75
_NARROWEST_QRS_S = 0.06


@dataclass(frozen=True, eq=False)
class QrsDetection:
    """The wave network's output, and the beats that were accepted from it.

    `marks` is (mark, sample), `score` is the quality (lead, sample), and `trusted` marks the
    samples at which any lead is good. `doubtful_s` are deflections that may be beats but more
    likely are not. `heights` has each lead's typical QRS height, or is None if fewer than two beats
    are certain.
    """

    marks: NDArray[np.float32]
    score: NDArray[np.float32]
    trusted: NDArray[np.bool_]
    beats: Peaks
    doubtful_s: Floats
    heights: NDArray[np.float32] | None


def detect_qrs(leads: AlignedLeads, models: ModelSet) -> QrsDetection:
    """Run the wave network, and run it again if a lead is pure noise or the scale was wrong.

    Without one certain beat the whole signal is unreadable, because otherwise quiet moments in
    noise would be reported as pauses.
    """
    traces = standardise_each(leads.traces)
    if not traces.any():
        return _no_detection(leads)
    detection = _run_detection(traces, leads.missing, models)
    useful = (
        np.array([share(row > _TRUSTED_QUALITY) for row in detection.score]) > _MIN_TRUSTED_SHARE
    )
    if useful.any() and traces[~useful].any():
        traces[~useful] = 0
        detection = _run_detection(traces, leads.missing, models)
    heights = detection.heights
    if heights is None:
        # An artefact may have set the scale, which leaves the beats too small to detect.
        heights = np.array([typical_height(trace[detection.trusted]) for trace in traces])
    if 0 < heights.max() < _TRAINED_HEIGHTS[0] or heights.max() > _TRAINED_HEIGHTS[1]:
        detection = _run_detection(
            traces / heights.clip(heights.max() / 20)[:, None], leads.missing, models
        )
    return detection if (detection.beats.confidence > _CERTAIN).any() else _no_detection(leads)


def _no_detection(leads: AlignedLeads) -> QrsDetection:
    length, empty = leads.traces.shape[1], np.empty(0)
    marks, score = np.zeros((len(Mark), length), np.float32), np.zeros_like(leads.traces)
    return QrsDetection(marks, score, np.zeros(length, np.bool_), Peaks(empty, empty), empty, None)


def _run_detection(
    traces: NDArray[np.float32], missing: NDArray[np.bool_], models: ModelSet
) -> QrsDetection:
    """Run the network once, and keep the peaks that are near readable signal and QRS-sized."""
    live = traces.any(axis=1)
    marks, quality = run_network(traces[live], models)
    score = np.zeros_like(traces)
    score[live] = quality.repeat(QUALITY_STEP, axis=1)[:, : traces.shape[1]]
    score[missing] = 0
    best = score.max(axis=0)
    trusted = best > _TRUSTED_QUALITY

    peaks = find_peaks(marks[Mark.BEAT], _POSSIBLE, REFRACTORY_S)
    reach = round(_MAX_INTO_NOISE_S * TRACE_RATE_HZ)
    near_trust = snippets(trusted, peaks.time_s, -reach, reach, QUALITY_STEP).any(axis=1)
    peaks = peaks[near_trust & (snippets(best, peaks.time_s, 0, 1)[:, 0] > _MIN_QUALITY)]

    is_beat, is_large, heights = _classify_peaks(traces, peaks)
    # With no complex nearby for scale, the network splits a P wave's probability between P wave and
    # beat. Give all of it to the P wave.
    if len(small_s := peaks.time_s[~is_large & ~is_beat]):
        small_peaks = snippets(np.arange(len(best)), small_s, -8, 9)
        marks[Mark.P_PEAK, small_peaks] += marks[Mark.BEAT, small_peaks]
    beats, doubtful_s = peaks[is_beat], peaks.time_s[is_large & ~is_beat]
    if len(doubtful_s) and is_beat.sum() >= _MIN_TEMPLATE_BEATS:
        beats = _search_back(traces, marks[Mark.BEAT] * trusted, beats)
        doubtful_s = doubtful_s[_distance_s(doubtful_s, beats.time_s) >= REFRACTORY_S]
    return QrsDetection(marks, score, trusted, beats, doubtful_s, heights)


def _search_back(traces: NDArray[np.float32], row: NDArray[np.float32], beats: Peaks) -> Peaks:
    """Add the faint peaks between the beats at which the signal has the usual beat's very shape."""
    faint = find_peaks(row, _FAINT, REFRACTORY_S)
    faint = faint[_distance_s(faint.time_s, beats.time_s) >= _SEARCH_BACK_S]
    usual = fast_median(snippets(traces, beats.time_s, *_TEMPLATE_SAMPLES), axis=1)[:, None, None]
    # The network places a doubtful peak poorly, so the times around it are tried too.
    tried_s = faint.time_s[:, None] + _SHIFTS / TRACE_RATE_HZ
    shapes = snippets(traces, tried_s.ravel(), *_TEMPLATE_SAMPLES)
    shapes = shapes.reshape(len(traces), *tried_s.shape, usual.shape[-1])
    errors = (shapes - usual).var(axis=-1).sum(axis=0) / usual.var(axis=-1).sum()
    best_s = tried_s[np.arange(len(tried_s)), errors.argmin(axis=1)]
    found = Peaks(best_s, faint.confidence)[errors.min(axis=1) < _MAX_TEMPLATE_ERROR]
    found = found[np.diff(found.time_s, prepend=-np.inf) >= REFRACTORY_S]
    time_s = np.append(beats.time_s, found.time_s)
    order = time_s.argsort()
    return Peaks(time_s[order], np.append(beats.confidence, found.confidence)[order])


def _distance_s(times_s: Floats, others_s: Floats) -> Floats:
    """Return the distance from each time to the nearest of some others, which are in order."""
    after = others_s.searchsorted(times_s)
    return np.asarray(np.abs(others_s.take([after - 1, after], mode="clip") - times_s).min(axis=0))


def _classify_peaks(
    traces: NDArray[np.float32], peaks: Peaks
) -> tuple[NDArray[np.bool_], NDArray[np.bool_], NDArray[np.float32] | None]:
    """Return which peaks are beats, which are as large as beats, and each lead's usual height."""
    shapes = snippets(traces, peaks.time_s, -8, 9)
    sizes = np.abs([shapes[..., 1:], shapes[..., 1:] - shapes[..., :-1]]).max(axis=3)
    certain = peaks.confidence > _CERTAIN
    heights, is_large, is_steep = None, np.ones_like(certain), certain
    if certain.sum() > 1:
        typical = fast_median(sizes[..., certain])[..., None]
        is_large, is_steep = (sizes > typical * _MIN_HEIGHT_AND_SLOPE[:, None, None]).any(axis=1)
        heights = typical[0, :, 0]
    return certain & is_steep | is_large & (peaks.confidence > _LIKELY), is_large, heights


def detect(
    recording: Recording, models: ModelSet, leads: AlignedLeads | None = None
) -> Delineation:
    """Find beats, waves and quality, but leave the P waves unclassified.

    Each beat gets its best candidate for a P wave, however unlikely. `p_probability` is the
    network's own confidence in it, and every `p_wave` is `UNKNOWN`. Pass `leads` if the recording's
    aligned leads are already at hand.
    """
    leads = leads or align_leads(recording)
    detection = detect_qrs(leads, models)
    obscured = _Obscured(detection)
    p_peaks = find_peaks(detection.marks[Mark.P_PEAK], _MIN_P_CANDIDATE, REFRACTORY_S)
    beats = _locate_waves(detection.beats, p_peaks, detection.marks, obscured)
    quality = Quality(
        score=_window_means(detection.score),
        readable=_window_means(detection.trusted) > 0.5,
        dead=_window_means(leads.missing.min(axis=0)) >= 0.5,
    )
    lone_s = p_peaks.time_s[p_peaks.confidence > _MIN_LONE_P]
    conducted_s = np.sort(beats.p_peak_s)  # `np.isin` would take ten times as long on a strip
    lone_s = lone_s[conducted_s.searchsorted(lone_s) == conducted_s.searchsorted(lone_s, "right")]
    lone_s = lone_s[~obscured.between(lone_s, lone_s + P_SEARCH_S[0] + _NARROWEST_QRS_S)]
    return Delineation(recording.duration_s, leads, quality, beats, lone_s)


class _Obscured:
    """Finds where noise, a gap, a doubtful deflection or an end of the signal could hide a wave."""

    def __init__(self, detection: QrsDetection) -> None:
        self._trusted = detection.trusted.nonzero()[0]
        self._doubtful_s = detection.doubtful_s

    def between(self, from_s: Floats, to_s: Floats) -> NDArray[np.bool_]:
        """Return, for each time span, whether a wave could be hidden in it."""
        edges = np.rint(np.array([from_s, to_s]) * TRACE_RATE_HZ).astype(int)
        first, last = self._trusted.searchsorted(edges)
        untrusted_s = (edges[1] - edges[0] - (last - first)) / TRACE_RATE_HZ
        doubtful = self._doubtful_s.searchsorted(to_s) > self._doubtful_s.searchsorted(from_s)
        return np.asarray(doubtful | (untrusted_s >= _NARROWEST_QRS_S))


def _locate_waves(
    peaks: Peaks, p_peaks: Peaks, marks: NDArray[np.float32], obscured: _Obscured
) -> Beats:
    """Attach to each beat its RR interval and the bounds of its P, QRS and T waves."""
    time_s = peaks.time_s
    previous_s = np.concatenate([[-1.0], time_s])[:-1]
    next_s = np.concatenate([time_s, [np.inf]])[1:]
    p_from_s = np.maximum(time_s - P_SEARCH_S[0], previous_s + _NARROWEST_QRS_S)
    p_wave = _best_p_peaks(p_peaks, p_from_s, time_s - P_SEARCH_S[1])
    # Finding no P wave is no evidence if the span where a normal one would lie is obscured.
    p_obscured = (p_wave.confidence < _LIKELY) & obscured.between(time_s - 0.28, time_s)

    p_s = first_region(find_regions(marks[Mark.P]), p_wave.time_s, p_wave.time_s)
    qrs_s = first_region(find_regions(marks[Mark.QRS]), time_s - 0.02, time_s + 0.02)
    t_s = first_region(
        find_regions(marks[Mark.T]), time_s + 0.12, np.minimum(time_s + 0.45, next_s)
    )
    t_s[obscured.between(time_s, np.fmax(time_s, t_s[:, 1] + _NARROWEST_QRS_S))] = np.nan
    return Beats(
        time_s=time_s,
        confidence=peaks.confidence,
        rr_ms=np.where(obscured.between(previous_s, time_s), np.nan, 1000 * (time_s - previous_s)),
        p_wave=np.full(len(time_s), PWave.UNKNOWN, np.int8),
        p_probability=np.where(p_obscured, np.nan, p_wave.confidence),
        p_onset_s=p_s[:, 0],
        p_peak_s=p_wave.time_s,
        p_end_s=p_s[:, 1],
        qrs_onset_s=qrs_s[:, 0],
        qrs_end_s=qrs_s[:, 1],
        t_onset_s=t_s[:, 0],
        t_end_s=t_s[:, 1],
    )


def _best_p_peaks(peaks: Peaks, from_s: Floats, to_s: Floats) -> Peaks:
    """For each span, return its last peak, or the one before if that is over twice as confident."""
    time_s = np.concatenate([[np.nan, np.nan], peaks.time_s])
    confidence = np.concatenate([[0.0, 0.0], peaks.confidence])
    last_two = peaks.time_s.searchsorted(to_s)[:, None] + np.array([1, 0], np.intp)
    inside = time_s[last_two] >= from_s[:, None]
    choice = (confidence[last_two] * inside * [1, _LIKELY]).argmax(axis=1)
    index = np.where(inside[:, 0], last_two[:, 0] - choice, 0)
    return Peaks(time_s[index], confidence[index])


def _window_means(rows: NDArray[np.float32] | NDArray[np.bool_]) -> NDArray[np.float32]:
    """Average the last axis over each quality window."""
    size = round(QUALITY_WINDOW_S * TRACE_RATE_HZ)
    sums = blocks(rows.astype(np.float32, copy=False), size).sum(axis=-1)
    counts = np.minimum(size, rows.shape[-1] - size * np.arange(sums.shape[-1]))
    return np.asarray(sums / counts, np.float32)


def delineate(recording: Recording, models: ModelSet | None = None) -> Delineation:
    """Find the beats, their waves and the quality of a recording, from every lead that has signal.

    Unit, offset, polarity and rate do not matter. Nothing is raised for a signal that is flat,
    noisy or short: it has no beats, and `quality` says why. Memory grows with the length, so give
    a long recording in sections of some minutes that overlap by 5 s on each side.
    """
    models = models or shipped()
    recording = without_calibration_pulses(recording)
    recording = replace(recording, channels=tuple(map(_without_aliased_hum, recording.channels)))
    return complete(recording, detect(recording, models), models)


def complete(recording: Recording, detected: Delineation, models: ModelSet) -> Delineation:
    """Add to the result of `detect` the loss of contact, and the classes of the P waves."""
    delineation = without_lead_off(recording, detected, partial(detect, recording, models))
    return replace(delineation, beats=classify_p_waves(delineation, models))


def _without_aliased_hum(channel: Channel) -> Channel:
    """Mark as missing the samples that hold only aliased mains hum."""
    hum = find_aliased_hum(channel.samples, channel.sampling_rate_hz)
    if hum is None:
        return channel
    return replace(channel, samples=np.where(hum, np.float32(np.nan), channel.samples))
