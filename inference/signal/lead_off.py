"""Lead-off detection: tells electrodes that have come off from a heart that has stopped.

Once filtered, both are a flat line. But asystole does not disturb the electrodes: the hum, noise
and baseline stay as they were between the beats. A loose electrode brings more hum or noise, a step
in the baseline, or deflections far larger than the patient's complexes. "Handling" is the motion
artefact of electrodes being pulled off or put on.

The signal is judged in blocks of 0.2 s, and arrays are (lead, block) unless stated otherwise. The
thresholds are our own, set on simulated faults and on the `challenge2015` and `vfdb` records.
"""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from inference.signal.filters import ROLL_OFF_HZ, TRACE_RATE_HZ, runs
from inference.signal.recording import Channel, Recording
from inference.signal.traces import (
    align_leads,
    blocks,
    fast_median,
    snippets,
    typical_height,
    unit_shapes,
)
from inference.signal.waves import AlignedLeads, Beats, Delineation, Floats

Mask = NDArray[np.bool_]

# A whole number of periods of both 50 and 60 Hz, and short enough to fit between two beats.
_BLOCK_S = 0.2
_BLOCK_SAMPLES = round(_BLOCK_S * TRACE_RATE_HZ)
_BLOCKS_PER_S = round(1 / _BLOCK_S)
_SHORTEST_GAP_S = 2.0

# Heartbeats repeat and artefacts do not. A beat is reliable if it correlates with two of its
# neighbours, or very closely with one.
_NEIGHBOURS = 4
_SIMILAR, _VERY_SIMILAR, _MAX_HEIGHT_RATIO = 0.9, 0.98, 1.5
_CONFIDENT = 0.9

# Amplitude limits. Those that end in _MV are in mV, and the rest are multiples of the QRS height.
_FLAT, _QUIET, _QUIET_MV = 0.1, 0.3, 0.15
_UNSTABLE = 1.5
_LARGE, _LARGE_MV = 2.5, 2.0
_HUGE, _HUGE_MV = 8.0, 10.0
_NOISY, _NOISY_MV = 0.03, 0.04
_NOISE_RISE = 2.5
# Activity next to lost contact is handling if it is shorter than this. Longer activity may be
# fibrillation.
_HANDLING_S, _HANDLING_IN_HUM_S = 6, 15
# This many beats within `_HANDLING_S` are a tachycardia. A defibrillator's shock displaces the
# baseline for up to `_SHOCK_S`.
_FAST_BEATS, _SHOCK_S = 15, 4
# Padding has under this share of the noise between the beats, and its baseline moves by under this
# share of the QRS height from block to block.
_PADDING_NOISE, _PADDING_DRIFT = 0.03, 0.002


@dataclass(frozen=True, eq=False)
class _BlockLevels:
    """Measurements of each block.

    `peak_to_peak` is that of the filtered trace. The `baseline` and the RMS `noise` (which includes
    hum) come from the raw samples. A `step` of the baseline lasts, and a `jump` may fade within a
    second. `mv` is the size of a millivolt in each lead, or NaN where the unit is unknown.
    """

    peak_to_peak: Floats
    baseline: Floats
    step: Floats
    jump: Floats
    noise: Floats
    absent: Mask
    mv: Floats

    def part(self, leads: Mask, span: slice) -> "_BlockLevels":
        at = leads, span
        return _BlockLevels(
            self.peak_to_peak[at],
            self.baseline[at],
            self.step[at],
            self.jump[at],
            self.noise[at],
            self.absent[at],
            self.mv[leads],
        )


@dataclass(frozen=True, eq=False)
class _GapContext:
    """What a gap between reliable beats is compared with: each lead's levels at the nearby beats.

    For each block of the gap, `beatless` says that it is far from any detected beat, and `is_fast`
    that it ends a fast run of detected beats.
    """

    height: Floats
    baseline: Floats
    noise: Floats
    follows_beat: bool
    follows_fast_run: bool
    beatless: Mask
    is_fast: Mask


def without_lead_off(
    recording: Recording, delineation: Delineation, detect: Callable[[AlignedLeads], Delineation]
) -> Delineation:
    """If the electrodes lose contact anywhere, mark that time as missing and `detect` again."""
    traces = delineation.leads.traces
    if delineation.duration_s < _SHORTEST_GAP_S or not traces.size:
        return delineation
    longest_s = _beatless_spans_s(delineation.beats, delineation.duration_s).max()
    if longest_s < _SHORTEST_GAP_S and traces.max() - traces.min() < _HUGE_MV:
        return delineation
    repeats, heights = _repeating_beats(recording, delineation)
    if repeats.any(axis=0).sum() <= _NEIGHBOURS and (
        without_bursts := _without_bursts(recording, delineation)
    ):
        # Beats that were too small beside the bursts can be detected now. If none are, the bursts
        # were the signal itself.
        again = detect(without_bursts)
        measured = _repeating_beats(recording, again)
        if measured[0].any(axis=0).sum() > max(_NEIGHBOURS, 0.7 * len(again.beats)):
            delineation, (repeats, heights) = again, measured
    leads = _mask_lead_off(recording, delineation, repeats, heights)
    if (padding := _padding(recording, delineation) & ~leads.missing).any():
        leads = _blanked(leads, leads.missing | padding)
    return delineation if leads is delineation.leads else detect(leads)


def _padding(recording: Recording, delineation: Delineation) -> Mask:
    """Mark the samples in which every lead has lost even its noise, which asystole would keep.

    Some exports are padded with a constant. Once resampled it ripples, and escapes `find_missing`.
    """
    leads = delineation.leads
    noise = blocks(np.diff(leads.traces, 2, prepend=0, append=0), _BLOCK_SAMPLES).std(axis=-1)
    count = noise.shape[1]
    beatless, _ = _beatless_and_fast(delineation.beats, recording.duration_s, count)
    if beatless.all() or not beatless.any():
        return np.zeros_like(leads.missing)
    # The quietest quarter of the blocks among the beats hold no wave.
    usual = np.quantile(noise[:, ~beatless], 0.25, axis=1, keepdims=True)
    # A median passes over the single steps that rounding leaves in a ripple.
    second = np.arange(count)[:, None] + np.arange(_BLOCKS_PER_S) - _BLOCKS_PER_S // 2
    is_silent = fast_median(noise.take(second, axis=1, mode="clip")) <= _PADDING_NOISE * usual
    padding = beatless & _in_every_lead(is_silent)
    if padding.any():
        drift = np.abs(np.diff(_measure_blocks(recording, leads).baseline))
        limit = _PADDING_DRIFT * np.array([[typical_height(trace)] for trace in leads.traces])
        is_still = fast_median(drift.take(second, axis=1, mode="clip")) <= limit
        padding = _long_runs(padding & _in_every_lead(is_still), _BLOCKS_PER_S)
    return np.broadcast_to(_per_sample(padding, leads), leads.missing.shape)


def _without_bursts(recording: Recording, delineation: Delineation) -> AlignedLeads | None:
    """Blank brief deflections that are far larger than the rest of a lead, or return None."""
    leads = delineation.leads
    peak_to_peak = np.ptp(blocks(leads.traces, _BLOCK_SAMPLES), axis=-1)
    # Two seconds hold a beat, and the quietest quarter of such spans hold nothing larger.
    usual = np.quantile(
        blocks(peak_to_peak, 2 * _BLOCKS_PER_S).max(axis=-1), 0.25, axis=1, keepdims=True
    )
    is_huge = peak_to_peak > np.fmax(_HUGE * usual, _HUGE_MV * _millivolts(recording)) / 2
    bursts = np.array(list(map(_runs_containing, peak_to_peak > 2 * usual, is_huge)))
    bursts &= ~np.array([_long_runs(row, _HANDLING_IN_HUM_S * _BLOCKS_PER_S) for row in bursts])
    return _blanked(leads, leads.missing | _per_sample(bursts, leads)) if bursts.any() else None


def _mask_lead_off(
    recording: Recording, delineation: Delineation, repeats: Mask, heights: Floats
) -> AlignedLeads:
    """Mark lost contact between reliable beats as missing. Return the same leads if none changes.

    Pure hum has counted as missing so far. It is restored where it is no stronger than it was
    between the beats, so that asystole under steady hum is a pause.
    """
    leads, beats = delineation.leads, delineation.beats
    reliable = np.flatnonzero(repeats.any(axis=0))
    edges_s = np.concatenate([[0], beats.time_s[reliable], [recording.duration_s]])
    gaps = np.flatnonzero(np.diff(edges_s) >= _SHORTEST_GAP_S).tolist()
    if not gaps:
        return leads
    whole = align_leads(recording, hum_is_missing=False) if leads.missing.any() else leads
    levels = _measure_blocks(recording, whole)
    count = levels.peak_to_peak.shape[1]
    beatless, is_fast = _beatless_and_fast(beats, recording.duration_s, count)

    off, connected = np.zeros(count, np.bool_), np.zeros_like(levels.absent)
    if not len(reliable):
        off, gaps = _off_without_beats(levels, beatless), []
    for gap in gaps:
        # The beats on either side keep their P and T waves.
        first = int(edges_s[gap] / _BLOCK_S) + 2 if gap else 0
        span = slice(first, int(edges_s[gap + 1] / _BLOCK_S) - 1 if gap < len(reliable) else count)
        near = reliable[max(gap - _NEIGHBOURS, 0) : gap + _NEIGHBOURS]
        # Only a lead that shows the heartbeats can show that they are missing.
        repeat_counts = repeats[:, near].sum(axis=1)
        shows_beats = repeat_counts >= repeat_counts.max() / 2
        around = (beats.time_s[near] / _BLOCK_S).astype(int)[:, None] + np.arange(-2, 3)
        noise = levels.noise.take(around.ravel(), axis=1, mode="clip")
        baseline = levels.baseline.take(around.ravel(), axis=1, mode="clip")
        context = _GapContext(
            height=fast_median(heights[:, near][shows_beats])[:, None],
            baseline=fast_median(baseline[shows_beats])[:, None],
            noise=fast_median(noise[shows_beats])[:, None],
            follows_beat=gap > 0,
            follows_fast_run=gap > 0 and bool(is_fast[first - 1]),
            beatless=beatless[span],
            is_fast=is_fast[span],
        )
        off[span], connected[shows_beats, span] = _judge_gap(
            levels.part(shows_beats, span), context
        )
    missing = np.where(_per_sample(connected, leads), whole.missing, leads.missing)
    missing |= _per_sample(off, leads)
    return leads if np.array_equal(missing, leads.missing) else _blanked(whole, missing)


def _judge_gap(gap: _BlockLevels, context: _GapContext) -> tuple[Mask, Mask]:
    """Return the blocks in which no lead has contact, and where each lead certainly has it."""
    height, beatless = context.height, context.beatless
    huge = gap.peak_to_peak > np.where(
        np.isnan(gap.mv), _HUGE * height, np.fmax(_HUGE_MV, _LARGE * height)
    )
    # Tall complexes leave the amplifier little headroom, so their limit is a smaller multiple.
    headroom_limit = np.fmin(
        _LARGE * height, np.maximum(2 * _LARGE_MV * gap.mv, _UNSTABLE * height)
    )
    large = gap.peak_to_peak > np.fmax(headroom_limit, _LARGE_MV * gap.mv)
    if not beatless.any():
        obscured = _in_every_lead(large | gap.absent)
        is_handling = (
            huge.any()
            and obscured.sum() >= _BLOCKS_PER_S
            and len(beatless) <= _HANDLING_S * _BLOCKS_PER_S
        )
        return _with_handling(obscured & is_handling), np.zeros_like(huge)

    noisy = _risen_noise(gap, context)
    step_limit = np.where(np.isnan(gap.mv), _UNSTABLE * height, _LARGE_MV)
    stepped = gap.step > step_limit
    # One large deflection may be an ectopic beat, which a true pause often follows.
    stays_large = large & (large.sum(axis=1, keepdims=True) >= _BLOCKS_PER_S)
    # A jump casts doubt on a quiet line after it, but hand-held strips have many that are harmless.
    moved = stepped | (gap.jump > step_limit) | stays_large
    # A long, fast run of beats proves contact even if no two match. A shock may end it.
    clean_beats = ~beatless & ~_in_every_lead(noisy | huge)
    fast_run = _long_runs(clean_beats, _HANDLING_S * _BLOCKS_PER_S) & _runs_containing(
        clean_beats, context.is_fast
    )
    # The run may have begun before the gap, where its beats were alike.
    fast_run |= np.logical_and.accumulate(clean_beats) & context.follows_fast_run
    is_shock = _blocks_since(fast_run) <= _SHOCK_S * _BLOCKS_PER_S
    is_shock[: _SHOCK_S * _BLOCKS_PER_S] |= context.follows_fast_run
    # The baseline comes back after a shock, and stays away in saturation.
    after_shock = beatless & ~is_shock & (_blocks_since(is_shock) <= _BLOCKS_PER_S)
    off_baseline = after_shock & (np.abs(gap.baseline - context.baseline) > step_limit)
    is_saturated = off_baseline.sum(axis=1, keepdims=True) >= _BLOCKS_PER_S
    disturbed = noisy | huge | (moved & (is_saturated | ~is_shock))
    connected = ~np.logical_or.accumulate(disturbed, axis=1)
    unstable = disturbed | (gap.peak_to_peak > _UNSTABLE * height)
    is_stable = ~unstable.any(axis=1) & (gap.absent.mean(axis=1) < 0.5)
    if is_stable.any() or not disturbed.any():
        return np.zeros_like(beatless), connected

    # A quiet line that follows the last beat directly is a pause, whatever comes later.
    quiet = gap.peak_to_peak < _QUIET * height
    onset = np.asarray(disturbed.any(axis=0))
    onset |= _runs_containing(~_in_every_lead(quiet) & ~fast_run, onset)
    onset &= ~fast_run
    onset[0] |= not context.follows_beat
    after_disturbance = _blocks_since(onset) < _blocks_since(fast_run)
    obscured = (
        huge
        | gap.absent
        | (noisy & (gap.peak_to_peak < 4 * gap.noise))
        | ((noisy | stepped) & beatless)
    )
    empty = obscured | (quiet & beatless) | (gap.peak_to_peak < _FLAT * height)
    # The line between two waves of a slow rhythm is flat too, but not for long.
    off = _in_every_lead(obscured) | _long_runs(_in_every_lead(empty), _BLOCKS_PER_S)
    return after_disturbance & _with_handling(after_disturbance & off), connected


def _risen_noise(gap: _BlockLevels, context: _GapContext) -> Mask:
    """Mark hum or noise that has risen to a level that matters, from where it began to rise."""
    min_noise = np.fmin(_NOISY * context.height, _NOISY_MV * gap.mv)
    risen = gap.noise > np.maximum(_NOISE_RISE * context.noise, min_noise / 3)
    loud = (_long_runs(row, _BLOCKS_PER_S) for row in risen & (gap.noise > min_noise))
    return np.array(list(map(_runs_containing, risen, loud)))


def _off_without_beats(levels: _BlockLevels, beatless: Mask) -> Mask:
    """Return the blocks without contact in a recording that has no reliable beat to compare with.

    Any sign of bad contact then makes the flat stretches count as lead-off.
    """
    peak_to_peak, mv = levels.peak_to_peak, levels.mv
    humming = (peak_to_peak < 2 * levels.noise) & ~(levels.noise < _NOISY_MV * mv)
    flat = np.where(np.isnan(mv), _FLAT * peak_to_peak.max(axis=1, keepdims=True), _QUIET_MV)
    empty = _long_runs(
        _in_every_lead((peak_to_peak < flat) | humming | levels.absent), 2 * _BLOCKS_PER_S
    )
    huge = (peak_to_peak > _HUGE_MV * mv).any(axis=0)
    if any(_long_runs(row, _BLOCKS_PER_S).any() for row in humming):
        return _with_handling(empty | huge, _HANDLING_IN_HUM_S)
    off = _with_handling(empty | huge)
    # Asystole may lie beside small agonal beats, or a long rhythm in which no two are alike.
    was_handled = huge.any() or (off.all() and not (peak_to_peak < _LARGE_MV * mv).all())
    return off & bool(was_handled and empty.any() and beatless.any())


def _repeating_beats(recording: Recording, delineation: Delineation) -> tuple[Mask, Floats]:
    """Return, by lead and beat, whether the complex recurs among its neighbours, and its height."""
    beats = delineation.beats
    shapes = snippets(delineation.leads.traces, beats.time_s, -12, 20)
    heights, units = np.ptp(shapes, axis=-1).astype(np.float64), unit_shapes(shapes)
    confident = beats.confidence > _CONFIDENT
    votes = np.zeros(heights.shape)
    for step in range(1, _NEIGHBOURS + 1):
        early, late = heights[:, :-step], heights[:, step:]
        correlation = np.vecdot(units[:, :-step], units[:, step:])
        comparable = np.maximum(early, late) < _MAX_HEIGHT_RATIO * np.minimum(early, late)
        comparable &= confident[:-step] & confident[step:]
        vote = comparable * (1.0 * (correlation > _SIMILAR) + (correlation > _VERY_SIMILAR))
        votes[:, :-step] += vote
        votes[:, step:] += vote
    repeats = votes >= 2
    # An amplifier that swings between its limits repeats too. If all is tall, the gain is wrong.
    plausible = repeats & ~(heights > _HUGE_MV * _millivolts(recording))
    return np.where(plausible.any(axis=1, keepdims=True), plausible, repeats), heights


def _beatless_and_fast(beats: Beats, duration_s: float, count: int) -> tuple[Mask, Mask]:
    """Mark the blocks in a long interval without any beat, and those that end a fast run."""
    time_s = (np.arange(count) + 0.5) * _BLOCK_S
    earlier = beats.time_s.searchsorted(time_s)
    recent = earlier - beats.time_s.searchsorted(time_s - _HANDLING_S)
    return _beatless_spans_s(beats, duration_s)[earlier] >= _SHORTEST_GAP_S, recent >= _FAST_BEATS


def _beatless_spans_s(beats: Beats, duration_s: float) -> Floats:
    """Return the time before the first beat, between each two, and after the last."""
    return np.diff(np.concatenate([[0], beats.time_s, [duration_s]]))


def _measure_blocks(recording: Recording, leads: AlignedLeads) -> _BlockLevels:
    peak_to_peak = np.ptp(blocks(leads.traces, _BLOCK_SAMPLES), axis=-1).astype(np.float64)
    measured = (_measure_raw(channel, peak_to_peak.shape[1]) for channel in recording.channels)
    baseline, step, jump, noise = map(np.array, zip(*measured, strict=True))
    absent = np.asarray(blocks(leads.missing, _BLOCK_SAMPLES).any(axis=-1))
    return _BlockLevels(peak_to_peak, baseline, step, jump, noise, absent, _millivolts(recording))


def _measure_raw(channel: Channel, count: int) -> tuple[Floats, ...]:
    """Return each block's baseline, its step and jump, and its RMS above the band of the ECG.

    The step compares the seconds before and after. An AC-coupled amplifier draws a step back within
    that time, so the jump compares the last 0.6 s with the second before them. All results are 0
    where samples are missing.
    """
    rate_hz, size = channel.sampling_rate_hz, int(_BLOCK_S * channel.sampling_rate_hz)
    places = (np.arange(count) * _BLOCK_S * rate_hz).astype(int)[:, None] + np.arange(size)
    window = np.hanning(size + 1)[:-1].astype(np.float32)
    above_band = np.fft.rfftfreq(size, 1 / rate_hz) > ROLL_OFF_HZ[1] - 1
    with np.errstate(all="ignore"):
        raw = np.append(channel.samples, np.float32(np.nan)).take(places, mode="clip")
        level = raw.mean(axis=1)
        spectra = np.fft.rfft((raw - level[:, None]) * window, norm="ortho")[:, above_band]
        noise = np.sqrt(2 * (np.abs(spectra) ** 2).sum(axis=1) / (window**2).sum())
        second = np.arange(count)[:, None] + np.arange(1, _BLOCKS_PER_S + 1)
        after, before = (
            fast_median(level.take(second - by, mode="clip")) for by in (0, _BLOCKS_PER_S + 1)
        )
        recent = level.take(np.arange(count)[:, None] - np.arange(3 + _BLOCKS_PER_S), mode="clip")
        shift = recent[:, :3] - fast_median(recent[:, 3:])[:, None]
        # At least half of it must last for two blocks, which no complex does.
        jump = np.minimum(np.abs(shift).max(axis=1), 2 * np.abs(fast_median(shift)))
        step = np.abs(after - before)
    return tuple(np.nan_to_num(values).astype(np.float64) for values in (level, step, jump, noise))


def _millivolts(recording: Recording) -> Floats:
    """Return a column with the size of a millivolt in each lead, or NaN where it is unknown."""
    return np.array([[1.0 if lead.calibrated else np.nan] for lead in recording.channels])


def _in_every_lead(mask: Mask) -> Mask:
    return np.asarray(mask.all(axis=0))


def _with_handling(off: Mask, longest_s: int = _HANDLING_S) -> Mask:
    """Extend the blocks without contact over the brief stretches between and beside them."""
    return ~_long_runs(~off, longest_s * _BLOCKS_PER_S) if off.any() else off


def _long_runs(mask: Mask, count: int) -> Mask:
    """Keep the runs of True that have at least this length."""
    starts, ends = runs(mask)
    seeds = np.zeros_like(mask)
    seeds[starts[ends - starts >= count]] = True
    return _runs_containing(mask, seeds)


def _runs_containing(mask: Mask, seeds: Mask) -> Mask:
    """Keep the runs of True that hold a seed."""
    run = np.cumsum(~mask)
    has_seed = np.zeros(len(mask) + 1, np.bool_)
    has_seed[run[seeds & mask]] = True
    return np.asarray(mask & has_seed[run])


def _blocks_since(mask: Mask) -> Floats:
    """Count the blocks since the last True, which is infinity before the first."""
    places = np.arange(len(mask))
    return np.asarray(places - np.maximum.accumulate(np.where(mask, places, -np.inf)))


def _per_sample(mask: Mask, leads: AlignedLeads) -> Mask:
    return mask.repeat(_BLOCK_SAMPLES, axis=-1)[..., : leads.traces.shape[1]]


def _blanked(leads: AlignedLeads, missing: Mask) -> AlignedLeads:
    return AlignedLeads(np.where(missing, np.float32(0), leads.traces), missing)
