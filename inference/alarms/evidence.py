"""Cuts out the signal before an alarm, and gathers what its ECG leads and pulse waves show."""

from dataclasses import dataclass, replace

import numpy as np

from inference.alarms.beat_series import BeatSeries
from inference.alarms.ecg_evidence import EcgEvidence, examine_ecg
from inference.alarms.pulse_evidence import PulseEvidence, examine_pulses
from inference.danger.episodes import VentricularRhythm
from inference.limits import VT_BPM
from inference.models import ModelSet
from inference.signal.recording import Channel, Recording, RecordingSource

HISTORY_S = 60.0
"""How much of the signal before an alarm is read."""

# The stretch under review is our own choice. A monitor sounds within 10 s of an event's start, and
# a long event needs its own length plus the monitor's delay.
_MIN_REVIEW_S = 14.0
_ALARM_DELAY_S = 6.0


def history_until(source: RecordingSource, alarm_s: float | None = None) -> Recording:
    """Return the signal before `alarm_s`, by default the end. Short channels are NaN-padded."""
    alarm_s = source.duration_s if alarm_s is None else alarm_s
    start_s = max(alarm_s - HISTORY_S, 0.0)
    return _pad_or_trim(source.section(start_s, alarm_s), alarm_s - start_s, at_end=False)


def align_ends(recording: Recording, longest_s: float = np.inf) -> Recording:
    """Align channels of different lengths that all end at the alarm, by padding their starts."""
    return _pad_or_trim(recording, min(recording.duration_s, longest_s), at_end=True)


def _pad_or_trim(recording: Recording, duration_s: float, *, at_end: bool) -> Recording:
    def resize(channel: Channel) -> Channel:
        samples = np.full(round(duration_s * channel.sampling_rate_hz), np.nan, np.float32)
        if count := min(len(samples), len(channel.samples)):
            part = slice(-count, None) if at_end else slice(count)
            samples[part] = channel.samples[part]
        return replace(channel, samples=samples)

    return Recording(tuple(map(resize, recording.channels)), tuple(map(resize, recording.pulses)))


@dataclass(frozen=True, eq=False)
class AlarmEvidence:
    """What all the channels show in the last `review_s` before an alarm.

    `ecg` is None when no lead has signal at the moment of the alarm.
    """

    review_s: float
    ecg: EcgEvidence | None
    pulses: tuple[PulseEvidence, ...]

    @property
    def trusted_pulses(self) -> list[BeatSeries]:
        return [pulse.series for pulse in self.pulses if pulse.is_trusted]

    @property
    def reliable_series(self) -> list[BeatSeries]:
        """The series that hold only real beats. Any of them may have missed some."""
        return [*self.trusted_pulses, *([self.ecg.reliable] if self.ecg else [])]

    @property
    def rate_series(self) -> list[BeatSeries]:
        """The series to take the heart rate from.

        Tremor can give a well-shaped pulse, so a clean ECG overrules one that does not follow it.
        """
        if not (ecg := self.ecg) or not ecg.shows_rate:
            return self.reliable_series
        following = (p.series for p in self.pulses if p.is_trusted and p.follows(ecg.reliable))
        return [ecg.reliable, *following]

    def ventricular(self, beats: int, rate_bpm: float, since_s: float) -> list[VentricularRhythm]:
        """Return the VT and VF that end after `since_s`, except those shown to be artefact."""
        if (ecg := self.ecg) is None:
            return []
        return [
            rhythm
            for rhythm in ecg.dangers.ventricular(beats, rate_bpm)
            if rhythm.end_s > since_s
            and not any(
                pulse.marches_through(rhythm, ecg, min(rate_bpm, VT_BPM)) for pulse in self.pulses
            )
        ]


def examine(history: Recording, models: ModelSet, event_s: float) -> AlarmEvidence:
    """Measure enough of the history to hold an event that lasts `event_s`."""
    review_s = min(max(_MIN_REVIEW_S, event_s + _ALARM_DELAY_S), history.duration_s)
    ecg = examine_ecg(history.channels, -review_s, models)
    return AlarmEvidence(review_s, ecg, tuple(examine_pulses(history.pulses, -review_s, ecg)))
