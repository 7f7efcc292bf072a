"""The rules of alarm triage. Each returns a reason and the stretch to check it on, or None.

`confirmation` asks `inference.danger` for the alarm's condition, and `refutation` shows that it
cannot have been there. Between the two lies a margin in which neither applies. The probabilities
and margins are our own, chosen on the `challenge2015` and `vfdb` records.
"""

import math

import numpy as np

from inference.alarms.alarm import CHALLENGE_LIMITS, AlarmType, Limits, Reason, Stretch
from inference.alarms.beat_series import BeatSeries
from inference.alarms.ecg_evidence import MAX_DROPOUT_S, OSCILLATION_S, SHORTEST_RUN_S
from inference.alarms.evidence import AlarmEvidence
from inference.danger.episodes import VentricularRhythm
from inference.danger.rates import Run
from inference.danger.ventricular import Activity
from inference.limits import VT_BEATS, VT_BPM

# Thresholds on the ventricular network's probabilities.
_CERTAIN, _SUSTAINED, _LIKELY, _POSSIBLE = 0.9, 0.75, 0.5, 0.3
# To refute an alarm, a measurement must clear the alarm's limit by these factors.
_PAUSE_MARGIN, _SLOW_MARGIN, _FAST_MARGIN = 0.7, 1.1, 0.9
# A pulse is steady if at most one beat in a row is missing from it.
_MAX_STEADY_GAP_RATIO = 2.3
# VT is not refuted if artefact hides the usual beats for this long.
_LONGEST_OBSCURED_S = 3.0
# Nor is it refuted this soon after a run, since a monitor may sound late.
_RECENT_RUN_S = 30.0
_MIN_OSCILLATION = 0.3


def confirmation(kind: AlarmType, evidence: AlarmEvidence, limits: Limits) -> Reason | None:
    """Return the evidence that the alarm's condition was present, or None."""
    ecg = evidence.ecg
    if ecg is None:
        return None
    seconds, rate_bpm, beats = limits.seconds or 0, limits.rate_bpm or 0, limits.beats or 2
    dangers = ecg.dangers
    match kind:
        case AlarmType.ASYSTOLE:
            pause = dangers.longest_pause(seconds)
            if pause and not refutation(kind, evidence, limits):
                start_s, length_s = pause
                text = f"A clean ECG shows no beat for {length_s:.1f} s"
                return Reason(text, Stretch(start_s, start_s + length_s))
        case AlarmType.BRADYCARDIA:
            if ecg.is_unambiguous and (run := dangers.slowest(beats, rate_bpm)):
                return _clean_run(run, beats, math.floor(run.rate_bpm))
        case AlarmType.TACHYCARDIA:
            if ecg.is_unambiguous and (run := dangers.fastest(beats, rate_bpm)):
                return _clean_run(run, beats, math.ceil(run.rate_bpm))
        case AlarmType.VT:
            found = evidence.ventricular(beats, rate_bpm, -evidence.review_s)
            if found := [each for each in found if not each.is_fibrillation]:
                text = (
                    f"The ECG shows {beats} or more ventricular beats at a rate over {rate_bpm:g}"
                )
                return Reason(text, _longest(found))
        case AlarmType.VF:
            found = evidence.ventricular(VT_BEATS, VT_BPM, -evidence.review_s)
            if found := [e for e in found if e.is_fibrillation and e.duration_s >= seconds]:
                text = f"The ECG shows fibrillation or flutter for {seconds:g} s or more"
                return Reason(text, _longest(found))
    return None


def refutation(kind: AlarmType, evidence: AlarmEvidence, limits: Limits) -> Reason | None:
    """Return the evidence that the alarm's condition was absent, or None."""
    if kind in (AlarmType.TACHYCARDIA, AlarmType.VT) and _had_dropout(evidence):
        return None
    seconds, rate_bpm, beats = limits.seconds or 0, limits.rate_bpm or 0, limits.beats or 2
    match kind:
        case AlarmType.ASYSTOLE:
            for series in evidence.reliable_series:
                if series.longest_gap_s < _PAUSE_MARGIN * seconds:
                    return _throughout(series, f", with no pause over {series.longest_gap_s:.1f} s")
        case AlarmType.BRADYCARDIA:
            for series in evidence.rate_series:
                if (slowest := series.slowest_bpm(beats)) > _SLOW_MARGIN * rate_bpm:
                    return _throughout(series, f", and no run of {beats} beats under {slowest:.0f}")
        case AlarmType.TACHYCARDIA:
            # Fast beats may raise no pulse, so the ECG must not have counted them either.
            counted = evidence.ecg.detected.fastest_bpm(beats) if evidence.ecg else np.inf
            for series in evidence.rate_series:
                fastest = max(counted, series.fastest_bpm(beats))
                if (
                    series.gap_ratio < _MAX_STEADY_GAP_RATIO
                    and 0 < fastest < _FAST_MARGIN * rate_bpm
                ):
                    return _throughout(series, f", and no run of {beats} beats over {fastest:.0f}")
        case AlarmType.VT:
            return _refute_vt(evidence, limits)
        case AlarmType.VF:
            for series in [
                *evidence.trusted_pulses,
                *(evidence.ecg.template_matches if evidence.ecg else ()),
            ]:
                if series.longest_gap_s < _PAUSE_MARGIN * seconds:
                    return _throughout(series, " all through, which fibrillation would stop")
    return None


def other_danger(kind: AlarmType, evidence: AlarmEvidence) -> Reason | None:
    """Return the evidence of a dangerous rhythm other than the alarm's own, or None."""
    ecg = evidence.ecg
    for other, limits in reversed(CHALLENGE_LIMITS.items()):
        if other is not kind and (reason := confirmation(other, evidence, limits)):
            return reason
    # Sustained tachycardia can be too smooth for its beats to be counted.
    if ecg and ecg.max_sustained(Activity.RUN, 3.0) > _SUSTAINED:
        stretch = ecg.sustained(Activity.RUN, 3.0, _SUSTAINED)
        return Reason("The ECG shows a sustained ventricular rhythm", stretch)
    # A pacemaker that fires through such a rhythm looks like usual beats under artefact.
    if ecg and not evidence.trusted_pulses and ecg.oscillation > _MIN_OSCILLATION:
        text = "Every lead shows a fast oscillation with no pulse to disprove it"
        return Reason(text, Stretch(-OSCILLATION_S, 0))
    return None


def summary(kind: AlarmType, evidence: AlarmEvidence, limits: Limits) -> Reason:
    """Describe what the ECG shows of the alarm's condition, when it proves nothing either way."""
    ecg, beats = evidence.ecg, limits.beats or 2
    if ecg is None:
        reviewed = Stretch(-evidence.review_s, 0)
        return Reason("No ECG lead has signal at the moment of the alarm", reviewed)
    if _had_dropout(evidence):
        stretch = Stretch(ecg.dropout_end_s - ecg.dropout_s, ecg.dropout_end_s)
        return Reason(f"The ECG has no signal for {ecg.dropout_s:.1f} s", stretch)
    match kind:
        case AlarmType.ASYSTOLE:
            seen = f"no certain beat for {ecg.reliable.longest_gap_s:.1f} s"
            stretch = ecg.reliable.longest_gap
        case AlarmType.BRADYCARDIA:
            seen = f"{beats} beats at a rate of about {ecg.reliable.slowest_bpm(beats):.0f}"
            stretch = ecg.reliable.slowest(beats)
        case AlarmType.TACHYCARDIA:
            seen = f"{beats} beats at a rate of about {ecg.detected.fastest_bpm(beats):.0f}"
            stretch = ecg.detected.fastest(beats)
        case AlarmType.VT | AlarmType.VF:
            lead = min(ecg.template_matches, key=lambda series: series.longest_gap_s)
            seen = f"{lead.longest_gap_s:.1f} s without the patient's usual beat"
            stretch = lead.longest_gap
            if ecg.max_sustained(Activity.BEAT, SHORTEST_RUN_S) > _LIKELY:
                seen = f"what looks like a ventricular rhythm, and {seen}"
                stretch = ecg.sustained(Activity.BEAT, SHORTEST_RUN_S, _LIKELY)
    return Reason(f"The ECG{'' if ecg.is_clean else ' is hard to read, and'} shows {seen}", stretch)


def _had_dropout(evidence: AlarmEvidence) -> bool:
    return evidence.ecg is None or evidence.ecg.dropout_s >= MAX_DROPOUT_S


def _refute_vt(evidence: AlarmEvidence, limits: Limits) -> Reason | None:
    """Only the ECG can refute VT, since a pulse may carry on through it."""
    ecg = evidence.ecg
    assert ecg
    beats, rate_bpm = limits.beats or 2, limits.rate_bpm or 1
    if evidence.ventricular(beats, rate_bpm, -max(_RECENT_RUN_S, evidence.review_s)):
        return None
    counted = ecg.best_run_mean(ecg.ventricular, beats, _FAST_MARGIN * rate_bpm)
    if max(counted, ecg.max_sustained(Activity.RUN, SHORTEST_RUN_S)) > _CERTAIN:
        return None
    # VT can look like the usual beats in one lead, and the monitor may have seen others.
    is_one_lead = len(ecg.template_matches) == 1
    if is_one_lead and ecg.max_sustained(Activity.BEAT, SHORTEST_RUN_S) > _POSSIBLE:
        return None
    lead = min(ecg.template_matches, key=lambda series: series.longest_gap_s)
    if lead.gap_ratio < _MAX_STEADY_GAP_RATIO:
        return _throughout(lead, ", with the patient's usual beats all through")
    # The weaker test below relies on the classifier, which was trained at the challenge's limits.
    challenge = CHALLENGE_LIMITS[AlarmType.VT]
    if beats < (challenge.beats or 0) or rate_bpm < (challenge.rate_bpm or 0):
        return None
    for series in ecg.reliable, lead:
        if series.longest_gap_s < _LONGEST_OBSCURED_S:
            return _throughout(series, f", with no clear run of {beats} fast ventricular beats")
    return None


def _throughout(series: BeatSeries, finding: str) -> Reason:
    """Give a channel's rate, followed by a finding that holds for the whole review."""
    name = series.name[:1].upper() + series.name[1:]
    return Reason(f"{name} shows a rate of {series.rate_bpm:.0f}{finding}", series.reviewed)


def _clean_run(run: Run, beats: int, stated_bpm: int) -> Reason:
    text = f"A clean ECG shows {beats} beats at a rate of {stated_bpm}"
    return Reason(text, Stretch(run.start_s, run.start_s + 60 * (beats - 1) / run.rate_bpm))


def _longest(rhythms: list[VentricularRhythm]) -> Stretch:
    longest = max(rhythms, key=lambda rhythm: rhythm.duration_s)
    return Stretch(longest.start_s, longest.end_s)
