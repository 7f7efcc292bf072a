"""What the pleth and the arterial pressure show before an alarm, judged beat by beat with the ECG.

The thresholds are our own, chosen on the `challenge2015` records.
"""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from inference.alarms.beat_series import BeatSeries, best_lag, coincide, reaches_alarm
from inference.alarms.ecg_evidence import EcgEvidence
from inference.danger.episodes import VentricularRhythm
from inference.signal.pulses import find_pulses
from inference.signal.recording import Channel, Recording
from inference.signal.traces import align_leads
from inference.signal.waves import Floats

_MIN_PULSE_CORRELATION = 0.88
# Less is asked of a wave that is paired with the ECG, since that shows that it reads the heart.
_TRUSTED_QUALITY, _TRUSTED_IF_PAIRED = 0.9, 0.8
_PLAUSIBLE_BPM = (30, 200)
# A smaller pulse pressure comes from a damped or closed line, or from breathing.
_MIN_PULSE_PRESSURE_MMHG = 8
_MIN_RELATIVE_RISE = 0.3
# An idle probe flickers by a step or two of its converter.
_MIN_ADC_STEPS = 3
# A wave is paired with the ECG if at least this number and share of its pulses have one lag.
_MIN_PAIRS, _MIN_PAIRED_SHARE = 5, 0.5
# Pulses that are faster than the ECG's usual rate by this factor may be tremor.
_MAX_RATE_RATIO = 1.2
# An interval is undisturbed if it is within this share of the usual one.
_UNDISTURBED = 0.1
# A pulse this near to the alarm is cut off before its shape can be judged.
_LAST_PULSE_S = 0.4


@dataclass(frozen=True, eq=False)
class PulseEvidence:
    """What one pleth or arterial pressure wave shows. `series` holds only its well-shaped pulses.

    `quality` is the mean correlation of the recent pulses with the median pulse. `weakest_rise` is
    the lowest mean height of two consecutive pulses, relative to the median height. `lag_s` is the
    time from a beat of the ECG to its pulse, or None if the two are not paired.
    """

    series: BeatSeries
    quality: float
    weakest_rise: float
    lag_s: float | None

    @property
    def is_trusted(self) -> bool:
        """Whether the pulses keep their shape and come at a plausible rate."""
        slowest, fastest = _PLAUSIBLE_BPM
        least = _TRUSTED_QUALITY if self.lag_s is None else _TRUSTED_IF_PAIRED
        return self.quality >= least and slowest < self.series.rate_bpm < fastest

    def follows(self, beats: BeatSeries) -> bool:
        """Whether the pulses still come with the ECG's beats, and no faster than those usually do.

        Any other pulses then mark beats that the ECG missed, and not a tremor.
        """
        if self.lag_s is None or not len(beats.recent_s):
            return False
        with_pulse = coincide(beats.recent_s, self.series.beat_s - self.lag_s)
        return bool(
            with_pulse.mean() >= _MIN_PAIRED_SHARE
            and self.series.rate_bpm < _MAX_RATE_RATIO * 60 / np.median(np.diff(beats.beat_s))
        )

    def marches_through(
        self, rhythm: VentricularRhythm, ecg: EcgEvidence, below_bpm: float
    ) -> bool:
        """Whether the usual rhythm carries on through what looks like VT, which is then artefact.

        The pulse must keep its rate, and a lead must show the usual complex before most pulses.
        """
        if self.lag_s is None:
            return False
        beat_s = self.series.beat_s - self.lag_s
        first, end = beat_s.searchsorted([rhythm.start_s, rhythm.end_s])
        if first < 2 or end - first < 2:
            return False
        intervals_s = np.diff(beat_s[first - 2 : end + 1])
        unseen_s = min(rhythm.end_s, -self.lag_s - _LAST_PULSE_S) - beat_s[-1]
        usual_s = np.median(intervals_s)
        return bool(
            60 / usual_s < below_bpm
            and np.abs(intervals_s / usual_s - 1).max() < _UNDISTURBED
            and unseen_s < (1 + _UNDISTURBED) * usual_s
            and any(
                coincide(beat_s[first:end], lead.beat_s).mean() > 0.5
                for lead in ecg.template_matches
            )
        )


def examine_pulses(
    waves: tuple[Channel, ...], since_s: float, ecg: EcgEvidence | None
) -> Iterator[PulseEvidence]:
    """Yield the evidence of each wave that has pulses, and signal at the moment of the alarm."""
    for wave in waves:
        aligned = align_leads(Recording((wave,)))
        pulses = find_pulses(aligned.traces[0])
        time_s = pulses.time_s - wave.duration_s
        recent = time_s > since_s
        if recent.sum() < 3 or not reaches_alarm(aligned.missing)[0]:
            continue
        relative_rise = pulses.rise / np.median(pulses.rise)
        good = (pulses.correlation > _MIN_PULSE_CORRELATION) & (relative_rise > _MIN_RELATIVE_RISE)
        good &= pulses.rise > _min_rise(wave)
        yield PulseEvidence(
            BeatSeries(f"the {wave.name}", time_s[good], since_s, wave.name),
            quality=float(pulses.correlation[recent].mean()),
            weakest_rise=float(np.convolve(relative_rise[recent], [0.5, 0.5], "valid").min()),
            lag_s=_lag_s(ecg.reliable.beat_s, time_s[good]) if ecg else None,
        )


def _min_rise(wave: Channel) -> float:
    """Return the smallest upstroke that can be a real pulse in this channel."""
    changes = np.abs(np.diff(wave.samples))
    step = float(np.min(changes, where=changes > 0, initial=np.inf))
    return max(_MIN_ADC_STEPS * step, _MIN_PULSE_PRESSURE_MMHG * wave.calibrated)


def _lag_s(beat_s: Floats, pulse_s: Floats) -> float | None:
    pairs, lag_s = best_lag(beat_s, pulse_s)
    return lag_s if pairs >= max(_MIN_PAIRS, _MIN_PAIRED_SHARE * len(pulse_s)) else None
