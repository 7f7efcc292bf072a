"""What the ECG leads show in the seconds before an alarm: beats, quality and ventricular activity.

The thresholds are our own, chosen on the `challenge2015` and `vfdb` records.
"""

from dataclasses import dataclass
from functools import cache, partial

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view
from numpy.typing import NDArray

from inference.alarms.alarm import ALL_LEADS, Stretch
from inference.alarms.beat_series import BeatSeries, reaches_alarm
from inference.beats.labelling import label_beats
from inference.danger.episodes import VentricularRhythm
from inference.danger.pauses import find_pauses
from inference.danger.rates import Run, fastest_run, slowest_run
from inference.danger.ventricular import (
    ACTIVITY_STEP,
    Activity,
    find_ventricular_rhythms,
    ventricular_activity,
)
from inference.models import ModelSet
from inference.signal.delineation import complete, detect
from inference.signal.filters import TRACE_RATE_HZ, runs
from inference.signal.recording import Channel, Recording
from inference.signal.traces import snippets, standardise_each, unit_shapes
from inference.signal.waves import Delineation, Floats, run_rates_bpm

SHORTEST_RUN_S = 1.3
"""The shortest VT that is looked for, our own choice: five beats at about 220 a minute."""

Traces = NDArray[np.float32]

MAX_DROPOUT_S = 0.6
"""A loss of signal this long could hide part of a run of beats."""

_MIN_CONFIDENCE = 0.8
# P waves without beats, and ripples on a flat line, are far less steep than the patient's beats.
_MIN_STEEPNESS = 0.25
# A pacing spike has a flat spectrum, and a QRS complex has little power at high frequencies.
_SPIKE_FLATNESS = 0.75
_CLEAN_QUALITY, _NOISY_QUALITY = 0.85, 0.5
_NETWORK_CONTEXT_S = 10
OSCILLATION_S, _OSCILLATION_HZ = 6, (2.3, 8.5)
_SMOOTHING = np.hanning(17) / np.hanning(17).sum()
_QRS_SAMPLES = (-12, 13)


class Dangers:
    """What the detector of dangerous rhythms finds after `since_s`, before the alarm.

    Each method takes a monitor's limits, and gives times that count from the alarm. The beats are
    those of `analyze`, so that electrodes that have come off are no asystole.
    """

    def __init__(self, delineation: Delineation, since_s: float, models: ModelSet) -> None:
        self._delineation, self._since_s = delineation, since_s
        labels = label_beats(delineation, models).label
        self._find = cache(partial(find_ventricular_rhythms, delineation, labels, models))

    def ventricular(self, beats: int, rate_bpm: float) -> list[VentricularRhythm]:
        """Return the VT and VF of the whole history."""
        found = self._find(beats=beats, rate_bpm=rate_bpm)
        return [rhythm.later(-self._delineation.duration_s) for rhythm in found]

    def longest_pause(self, least_s: float) -> tuple[float, float] | None:
        """Return the start and the length of the longest pause, in seconds."""
        pauses = (find_pauses(self._delineation, least_s) - self._delineation.duration_s).tolist()
        recent = ((start_s, end_s - start_s) for start_s, end_s in pauses if end_s > self._since_s)
        return max(recent, key=lambda pause: pause[1], default=None)

    def slowest(self, beats: int, rate_bpm: float) -> Run | None:
        return slowest_run(*self._recent(beats), beats, rate_bpm)

    def fastest(self, beats: int, rate_bpm: float) -> Run | None:
        return fastest_run(*self._recent(beats), beats, rate_bpm)

    def _recent(self, count: int) -> tuple[Floats, Floats]:
        """Return the times and intervals of the beats in any run that ends under review."""
        beats = self._delineation.beats
        time_s = beats.time_s - self._delineation.duration_s
        first = max(int(time_s.searchsorted(self._since_s)) - count + 1, 0)
        return time_s[first:], beats.rr_ms[first:]


@dataclass(frozen=True, eq=False)
class EcgEvidence:
    """What the ECG leads show in the stretch under review. Times are relative to the alarm.

    `detected` holds every detected beat, and `reliable` those that cannot be artefact, P waves or
    pacing spikes. `template_matches` holds, for each lead, the beats that match the patient's usual
    complex. `template_distance` is 1 minus each detected beat's correlation with that complex, and
    `previous_correlation` its correlation with the beat before; both are (lead, beat). `dropout_s`
    is the longest time in which no lead has signal, and it ends at `dropout_end_s`. `usable_leads`
    names those that have neither artefact nor a gap for a whole second.
    """

    dangers: Dangers
    detected: BeatSeries
    reliable: BeatSeries
    template_matches: tuple[BeatSeries, ...]
    dropout_s: float
    dropout_end_s: float
    qrs_ms: Floats
    template_distance: Floats
    previous_correlation: Floats
    quality: Traces
    activity: Traces
    traces: Traces
    usable_leads: frozenset[str]

    @property
    def is_clean(self) -> bool:
        """Whether some lead is free of noise at every moment."""
        return bool(self.quality.max(axis=0).min() >= _CLEAN_QUALITY)

    @property
    def is_unambiguous(self) -> bool:
        """Whether the ECG is clean and every detected beat is reliable."""
        all_reliable = len(self.reliable.recent_s) == len(self.detected.recent_s) > 0
        return self.is_clean and all_reliable

    @property
    def shows_rate(self) -> bool:
        """Whether the ECG is clean, with enough reliable beats to tell the heart rate by."""
        return self.is_unambiguous or (self.is_clean and len(self.reliable.recent_s) >= 3)

    @property
    def oscillation(self) -> float:
        """The share of the last seconds' power that every lead has at one ventricular rate."""
        last = self.traces[:, -OSCILLATION_S * TRACE_RATE_HZ :]
        power = np.abs(np.fft.rfft(last * np.hanning(last.shape[1]))) ** 2
        low, high = (round(hz * OSCILLATION_S) for hz in _OSCILLATION_HZ)
        peaks = sliding_window_view(power[:, low:high], 3, axis=1).sum(axis=2)
        above_1_hz = power[:, OSCILLATION_S:].sum(axis=1, keepdims=True)
        return float((peaks / (above_1_hz + 1e-20)).min(axis=0).max())

    def max_sustained(self, activity: Activity, seconds: float, since_s: float = -np.inf) -> float:
        """Return the highest mean probability of an activity over any stretch of `seconds`."""
        return float(self._means(activity, seconds, since_s).max())

    def sustained(self, activity: Activity, seconds: float, above: float) -> Stretch:
        """Return the longest run of windows whose mean exceeds `above`. There must be one."""
        means, step_s = self._means(activity, seconds), ACTIVITY_STEP / TRACE_RATE_HZ
        windows, end = _longest_run(means > above)
        return Stretch((end - windows + 1) * step_s - seconds, end * step_s)

    def _means(self, activity: Activity, seconds: float, since_s: float = -np.inf) -> Traces:
        row = self.activity[activity]
        row = row[-round(min(-since_s * TRACE_RATE_HZ / ACTIVITY_STEP, len(row))) :]
        steps = int(np.clip(seconds * TRACE_RATE_HZ / ACTIVITY_STEP, 1, len(row)))
        return np.asarray(sliding_window_view(row, steps).mean(axis=1))

    def best_run_mean(self, values: Floats, beats: int, rate_bpm: float) -> float:
        """Return the highest mean of per-beat values over any run faster than `rate_bpm`."""
        time_s = self.detected.recent_s
        if len(time_s) < beats:
            return 0.0
        fast = run_rates_bpm(time_s, beats) > rate_bpm
        return float((sliding_window_view(values, beats, axis=-1).mean(axis=-1) * fast).max())

    @property
    def ventricular(self) -> Floats:
        """The probability that each detected beat is ventricular."""
        steps = (self.detected.recent_s * TRACE_RATE_HZ / ACTIVITY_STEP).astype(int) - 1
        row = self.activity[Activity.BEAT]
        return np.asarray(row[steps.clip(-len(row))], np.float64)


def examine_ecg(leads: tuple[Channel, ...], since_s: float, models: ModelSet) -> EcgEvidence | None:
    """Return the evidence, or None if no lead has signal at the moment of the alarm."""
    if not leads:
        return None
    delineation = detect(Recording(leads), models)
    if not reaches_alarm(delineation.leads.missing).any():
        return None
    live = np.flatnonzero(delineation.leads.traces.any(axis=1))
    traces = standardise_each(delineation.leads.traces[live])
    high_passed = np.stack([trace - np.convolve(trace, _SMOOTHING, "same") for trace in traces])

    beats, end_s = delineation.beats, delineation.duration_s
    recent = beats.time_s > end_s + since_s
    reliable = _reliable_beats(delineation, traces, high_passed)
    # Build the template from beats before the stretch under review, if there are enough.
    typical = reliable & ~recent if (reliable & ~recent).sum() > 3 else reliable
    shapes = unit_shapes(snippets(traces, beats.time_s, -12, 20))
    template = (
        unit_shapes(np.median(shapes[:, typical], axis=1)) if typical.any() else 0 * traces[:, :32]
    )

    def series(time_s: Floats, lead: str | None = None) -> BeatSeries:
        name = "the ECG" if lead is None else f"lead {lead}"
        return BeatSeries(name, time_s - end_s, since_s, lead or ALL_LEADS)

    samples = round(-since_s * TRACE_RATE_HZ)
    context = traces[:, -samples - _NETWORK_CONTEXT_S * TRACE_RATE_HZ :]
    all_missing = np.logical_and.reduce(delineation.leads.missing[:, -samples:])
    dropout, dropout_end = _longest_run(all_missing)
    quality = delineation.quality.score[:, int(since_s) :]
    return EcgEvidence(
        dangers=Dangers(complete(Recording(leads), delineation, models), since_s, models),
        detected=series(beats.time_s),
        reliable=series(beats.time_s[reliable]),
        template_matches=tuple(
            series(_match_template(row, beats.time_s[typical]), leads[lead].name)
            for lead, row in zip(live, high_passed, strict=True)
        ),
        dropout_s=dropout / TRACE_RATE_HZ,
        dropout_end_s=dropout_end / TRACE_RATE_HZ,
        qrs_ms=np.nan_to_num(beats.qrs_ms[recent], nan=100),
        template_distance=1 - (shapes * template[:, None]).sum(axis=2)[:, recent],
        previous_correlation=(shapes * np.roll(shapes, 1, axis=1)).sum(axis=2)[:, recent],
        quality=quality[live],
        activity=ventricular_activity(context, models)[:, -(samples // ACTIVITY_STEP) :],
        traces=traces[:, -samples:],
        usable_leads=frozenset(leads[i].name for i in live if quality[i].min() > _NOISY_QUALITY),
    )


def _longest_run(mask: NDArray[np.bool_]) -> tuple[int, int]:
    """Return the length of the longest run of True, and its end relative to the mask's end."""
    starts, ends = runs(mask)
    found = zip((ends - starts).tolist(), (ends - len(mask)).tolist(), strict=True)
    return max(found, default=(0, 0))


def _reliable_beats(
    delineation: Delineation, traces: Traces, high_passed: NDArray[np.float64]
) -> NDArray[np.bool_]:
    """Mark the confident beats that are steep enough for a QRS and too broad for a pacing spike."""
    confident = delineation.beats.confidence > _MIN_CONFIDENCE
    if not confident.any():
        return confident
    heights = np.abs(snippets(high_passed, delineation.beats.time_s, *_QRS_SAMPLES)).max(axis=2)
    usual = np.percentile(heights[:, confident], 75, axis=1, keepdims=True)
    complexes = snippets(traces, delineation.beats.time_s, *_QRS_SAMPLES)
    spectra = np.abs(np.fft.rfft(complexes * np.hanning(25)))
    # The bins are 5 Hz apart.
    spiky = spectra[..., 5:7].sum(axis=2) > _SPIKE_FLATNESS * spectra[..., 1:3].sum(axis=2)
    return np.asarray(confident & ((heights > _MIN_STEEPNESS * usual) & ~spiky).any(axis=0))


def _match_template(high_passed: NDArray[np.float64], typical_s: Floats) -> Floats:
    """Find the patient's usual complex with a matched filter, which works even through artefact."""
    if len(typical_s) < 4:
        return np.empty(0)
    template = np.median(snippets(high_passed, typical_s, *_QRS_SAMPLES), axis=0)
    size = np.linalg.norm(template) + 1e-20
    match = np.correlate(high_passed, template / size, "same")
    correlated = match > 0.75 * np.sqrt(np.convolve(high_passed**2, np.ones(len(template)), "same"))
    hits = np.flatnonzero(correlated & (match > size / 2) & (match < 2 * size))
    time_s = hits / TRACE_RATE_HZ
    is_local_maximum = match[hits] >= snippets(match * correlated, time_s, -25, 26).max(axis=1)
    return np.asarray(time_s[is_local_maximum])
