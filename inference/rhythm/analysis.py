"""The rhythm step: from a recording of any length to its rhythm class, signs and beats.

`inference.analyze` calls it, and adds the twelve-lead reading.
"""

from collections.abc import Callable, Iterator
from dataclasses import replace
from math import isnan
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inference.beats.findings import LABELS, UNKNOWN, count_ectopy
from inference.beats.labelling import can_label
from inference.danger.pauses import merge_pauses
from inference.interpretation import (
    Beat,
    Interpretation,
    Rhythm,
    RhythmAnalysis,
    Span,
    TwelveLeadReading,
)
from inference.limits import PAUSE_S
from inference.models import ModelSet, shipped
from inference.rhythm.conduction import BLOCKS
from inference.rhythm.episodes import af_episodes, seconds_within
from inference.rhythm.model import FEATURE_NAMES, RhythmModel, af_if_readable
from inference.rhythm.signs import (
    dropped_beats,
    ectopic_signs,
    is_outside_normal_limits,
    measure,
    secondary_signs,
)
from inference.rhythm.summary import summarise
from inference.rhythm.timeline import Timeline, scan
from inference.rhythm.windows import LONGEST_STRIP_S
from inference.signal.filters import runs
from inference.signal.recording import RecordingSource
from inference.signal.traces import share
from inference.statements import Statement, count_if_several

# These limits are our own choice.
SHORTEST_S = 8.0
MIN_BEATS = 4
# Unless AF or a dangerous sign was seen, this much of a recording must be readable.
MIN_READABLE_SHARE = 0.4
# A long recording is `other` when this much of it is: a stray ectopic beat in a day is normal.
OTHER_SHARE = 0.2
# A strip is not normal if its electrodes are off for as long as a pause. A recording of up to five
# minutes is not normal if they are off for this share of it.
SHORT_RECORDING_S, LEAD_OFF_SHARE = 300.0, 0.15
# Nor is a strip normal if noise hides every beat for this long.
LONGEST_NOISE_S = 6.0
_SURELY_NORMAL = 0.9

_CHECK_ADVICE = "Check the patient, then the electrodes."
# The order in which `remarks` lists these signs, which is part of the published JSON.
_REMARK_ORDER = {
    code: place
    for place, code in enumerate(
        (
            "extreme-bradycardia",
            "extreme-tachycardia",
            "wide-complex-tachycardia",
            "p-waves-without-beats",
            "suspected-flutter",
        )
    )
}


def analyze(
    source: RecordingSource,
    models: ModelSet | None = None,
    progress: Callable[[float], None] | None = None,
    *,
    af_probability: float | None = None,
) -> RhythmAnalysis:
    """Read a recording's rhythm and label its beats.

    A signal that cannot be read gives the class `unreadable`, and is no error.
    `progress` is called with the fraction done after each chunk of about ten minutes.
    `af_probability` replaces the rhythm model's own.
    """
    models = models or shipped()
    duration_s = float(source.duration_s)
    if duration_s < SHORTEST_S:
        reason = f"The recording is too short: it needs at least {SHORTEST_S:g} s."
        return RhythmAnalysis(_unreadable(duration_s, reason), ())
    timeline = scan(source, models, progress, af_probability)
    finding = _interpret(timeline, duration_s, models)
    if finding.rhythm is Rhythm.UNREADABLE:
        return RhythmAnalysis(finding, ())
    labels = _labels(timeline, finding.episodes)
    if not timeline.is_strip:
        finding = replace(finding, holter=summarise(timeline, labels, finding))
    beats = _beats(timeline.beats, labels)
    return RhythmAnalysis(finding, beats, tuple(timeline.lone_p_s.round(3).tolist()))


def join_twelve_leads(
    source: RecordingSource,
    analysis: RhythmAnalysis,
    reading: TwelveLeadReading | None,
    models: ModelSet,
) -> RhythmAnalysis:
    """Join the twelve-lead model's probability of AF with that of a strip's rhythm analysis.

    If that changes the verdict, the strip is analysed again, so that its class, episodes, signs
    and beat labels all follow. A strip that is `other` for no reason that a rule can find becomes
    `normal` if that model is sure of a normal ECG.
    """
    finding = analysis.finding
    scp = reading.usable_probabilities if reading else {}
    if not scp or not finding.af_probability or source.duration_s > LONGEST_STRIP_S:
        return analysis
    model = RhythmModel(models)
    joined = model.joined_af_probability(finding.af_probability, scp["AFIB"])
    if (joined >= model.thresholds["af"]) != (finding.rhythm is Rhythm.AF):
        return analyze(source, models, af_probability=joined)
    is_unexplained = [sign.code for sign in finding.remarks] == ["unspecific"]
    if is_unexplained and not finding.unreadable_s and scp["NORM"] >= _SURELY_NORMAL:
        finding = replace(finding, rhythm=Rhythm.NORMAL, remarks=())
    ratio = model.af_likelihood_ratio(joined)
    # Without statements, an interpretation makes them anew, with the joined probability.
    finding = replace(finding, af_probability=joined, af_likelihood_ratio=ratio, statements=())
    return replace(analysis, finding=finding)


def _interpret(timeline: Timeline, duration_s: float, models: ModelSet) -> Interpretation:
    model = RhythmModel(models)
    pauses = merge_pauses(timeline.pauses_s)
    rhythms, readable = timeline.rhythms, timeline.readable
    episodes = af_episodes(timeline, rhythms, readable, duration_s, models)
    beats = timeline.beats[readable.take(timeline.beats["time_s"].astype(int), mode="clip")]
    remarks = list(_dangerous_signs(timeline, pauses, has_af=bool(episodes)))

    has_certain_sign = any(sign.code != "possible-pause" for sign in remarks)
    if not has_certain_sign and (reason := _why_unreadable(timeline, readable, beats, episodes)):
        return _unreadable(duration_s, reason)
    ectopy = None
    if can_label(models):
        ectopy = count_ectopy(timeline.beats["time_s"], _labels(timeline, episodes))
        # In a strip, the run and the burden would only repeat what is said of its VT.
        if not (timeline.is_strip and timeline.ventricular.any()):
            remarks += ectopic_signs(ectopy)
    if episodes:
        rhythm = Rhythm.AF
    elif remarks or share(timeline.per_second(rhythms != Rhythm.NORMAL)[readable]) >= OTHER_SHARE:
        rhythm = Rhythm.OTHER
    else:
        rhythm = Rhythm.NORMAL
    measured = measure(beats, rhythm)
    if rhythm is Rhythm.NORMAL:
        if reason := _why_a_pause_is_not_excluded(timeline, duration_s, models):
            return _unreadable(duration_s, reason)
        if timeline.is_strip and is_outside_normal_limits(measured, ectopy):
            rhythm = Rhythm.OTHER
    if timeline.is_strip and any(sign.code in BLOCKS for sign in remarks):
        # In AV block the P waves may be unrelated to the beats, so there is no PR interval.
        measured = replace(measured, pr_ms=None)
    elif timeline.is_strip and measured.pr_ms and not pauses:
        remarks += dropped_beats(beats)
    if rhythm is not Rhythm.NORMAL:
        remarks += secondary_signs(beats, measured, rhythm, ectopy)
    if rhythm is Rhythm.OTHER and not remarks:
        remarks.append(Statement.of("unspecific"))
    if not timeline.is_strip:
        remarks = [sign.with_time_in_text() for sign in remarks]

    in_af = seconds_within(episodes, len(readable))
    af_probability = _af_probability(timeline, readable, episodes)
    features = timeline.features[timeline.max_af_probability.argmax()]
    return Interpretation(
        rhythm=rhythm,
        duration_s=duration_s,
        af_probability=af_probability,
        af_likelihood_ratio=model.af_likelihood_ratio(af_probability),
        remarks=tuple(remarks),
        episodes=episodes,
        af_burden=share(in_af[readable]) if readable.any() else None,
        pauses=pauses,
        unreadable_s=min(float(np.count_nonzero(~readable)), duration_s),
        features=dict(zip(FEATURE_NAMES, features.tolist(), strict=True)),
        thresholds=dict(model.thresholds),
        ectopy=ectopy,
        **vars(measured),
    )


def _unreadable(duration_s: float, reason: str) -> Interpretation:
    return Interpretation(Rhythm.UNREADABLE, duration_s, reason, unreadable_s=duration_s)


def _why_unreadable(
    timeline: Timeline, readable: NDArray[np.bool_], beats: NDArray[Any], episodes: tuple[Span, ...]
) -> str | None:
    enough_s = share(readable) >= MIN_READABLE_SHARE or (episodes and not timeline.is_strip)
    if enough_s and len(beats) >= MIN_BEATS:
        return None
    if timeline.dead.mean() >= 0.5:
        longest = _longest(timeline.dead)
        when = f" from {longest.start_s:.0f} to {longest.end_s:.0f} s" * (not timeline.dead.all())
        return f"The signal is flat or missing, or an electrode is off{when}. {_CHECK_ADVICE}"
    if timeline.good_signal.mean() >= 0.5 and len(timeline.beats) < MIN_BEATS:
        return f"No run of heartbeats was found. {_CHECK_ADVICE}"
    return f"The signal is too noisy to tell heartbeats from artefact. {_CHECK_ADVICE}"


def _why_a_pause_is_not_excluded(
    timeline: Timeline, duration_s: float, models: ModelSet
) -> str | None:
    """Name an unreadable stretch of a short recording in which the heart may have stopped."""
    if duration_s > SHORT_RECORDING_S:
        return None
    beats_s = timeline.beats["time_s"]
    if timeline.is_strip and can_label(models):  # A beat without a label may be an artefact.
        beats_s = beats_s[_labels(timeline, ()) != UNKNOWN]
    bounds_s = np.concatenate([[0], beats_s, [duration_s]])
    least_s = PAUSE_S if timeline.is_strip else LEAD_OFF_SHARE * duration_s
    for gap in np.flatnonzero(np.diff(bounds_s) >= least_s):
        start_s, end_s = bounds_s[gap : gap + 2]
        is_off = timeline.dead[int(start_s) : int(end_s) + 1].any()
        if is_off or (timeline.is_strip and end_s - start_s >= LONGEST_NOISE_S):
            return (
                f"From {start_s:.0f} to {end_s:.0f} s the signal is a flat line, hum or noise, "
                f"which could hide a pause. {_CHECK_ADVICE}"
            )
    return None


def _dangerous_signs(
    timeline: Timeline, pauses: tuple[Span, ...], *, has_af: bool
) -> Iterator[Statement]:
    """Report the largest event of each dangerous sign, and the longest pause."""
    by_magnitude = sorted(timeline.sign_events, key=lambda event: event.magnitude)
    largest = {event.code: event.statement for event in by_magnitude}
    for code in sorted(largest, key=lambda code: _REMARK_ORDER.get(code, len(_REMARK_ORDER))):
        if has_af or code != "rapid-af":
            yield largest[code]
    longest = max(pauses, key=lambda pause: pause.duration_s, default=None)
    if span := longest or _longest_without_beats(timeline):
        yield Statement.of(
            "pause" if pauses else "possible-pause",
            start_s=span.start_s,
            end_s=span.end_s,
            duration_s=span.duration_s,
            count=count_if_several(len(pauses)),
        )


def _longest_without_beats(timeline: Timeline) -> Span | None:
    """Find a possible pause: time without a beat that is too noisy for `find_pauses`."""
    longest = _longest(timeline.without_beats)
    return longest if longest.duration_s >= PAUSE_S else None


def _longest(seconds: NDArray[np.bool_]) -> Span:
    spans = (Span(float(start), float(end)) for start, end in zip(*runs(seconds), strict=True))
    return max(spans, key=lambda span: span.duration_s, default=Span(0, 0))


def _af_probability(
    timeline: Timeline, readable: NDArray[np.bool_], episodes: tuple[Span, ...]
) -> float:
    """Return the highest mean over an episode, or without episodes the mean over readable time."""
    each_second = timeline.per_second(af_if_readable(timeline.probabilities))
    parts = [slice(int(span.start_s), int(span.end_s)) for span in episodes] or [slice(None)]
    weights = readable + 1e-6
    return max(float((each_second[p] * weights[p]).sum() / weights[p].sum()) for p in parts)


def _labels(timeline: Timeline, episodes: tuple[Span, ...]) -> NDArray[np.int8]:
    """Return the labels. A beat in noise is unknown.

    A conducted beat that comes early in AF, or in AV block, is no premature atrial beat.
    """
    beats, seconds = timeline.beats, timeline.beats["time_s"].astype(int)
    labels = beats["label"]
    blocked_s = [e.time_s for e in timeline.sign_events if e.code == "p-waves-without-beats"]
    if episodes or blocked_s:
        in_block = np.isin(timeline.window_s.cumsum() - timeline.window_s, blocked_s)
        uneven = seconds_within(episodes, len(timeline.good_signal)) | timeline.per_second(in_block)
        labels = np.where(uneven.take(seconds, mode="clip"), beats["label_in_af"], labels)
    return np.where(timeline.good_signal.take(seconds, mode="clip"), labels, np.int8(UNKNOWN))


def _beats(beats: NDArray[Any], labels: NDArray[np.int8]) -> tuple[Beat, ...]:
    times_s, p_waves_s = (beats[name].round(3).tolist() for name in ("time_s", "p_peak_s"))
    found_s = (None if isnan(p_s) else p_s for p_s in p_waves_s)
    return tuple(map(Beat, times_s, found_s, map(LABELS.__getitem__, labels.tolist())))
