"""Detects second-degree and complete AV block, from how a window's P waves relate to its beats.

The wave network finds the P waves that stand clear, and misses many that fall on a T wave. So its
P waves only seed a template, which is matched along the whole window. The matches that keep a
regular rhythm are the sinus P waves. The kinds of block are those of the 2018 ACC/AHA/HRS guideline
on bradycardia (Kusumoto et al.), and every limit here is our own choice.
"""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from inference.limits import SINUS_BRADYCARDIA_BPM
from inference.rhythm.signs import SignEvent
from inference.rhythm.windows import RhythmWindow
from inference.signal.filters import TRACE_RATE_HZ
from inference.signal.traces import (
    correlate_with_median,
    fast_median,
    less_mean,
    moving_max,
    nan_median,
    share,
    sliding_windows,
    zero_padded,
)
from inference.signal.waves import Floats, PWave
from inference.statements import count_if_several

BLOCKS = frozenset(
    {
        "complete-av-block", "av-dissociation", "high-grade-av-block", "mobitz-2",
        "two-to-one-av-block", "mobitz-1", "second-degree-av-block",
    }
)  # fmt: skip
"""The codes of the kinds of block."""

# The PP intervals that are tried, from 150 to 40 a minute.
_PP_S = np.geomspace(0.4, 1.5, 34)
# A P wave is on time if its PP interval is within this share of the usual one.
_ON_TIME = 0.15
# A match runs up to 1. The first makes a wave a candidate, and the second a certain P wave.
_POSSIBLE, _CERTAIN = 0.5, 0.75
# Some part of a T wave often resembles the P wave, so a match there counts for less.
_T_WAVE_DISCOUNT = 0.8
# What a P wave that is due and not seen costs a sequence, and how many may be unseen in a row.
_UNSEEN_COST, _MAX_UNSEEN = 0.1, 2
_LONGEST_STEP_S = _PP_S[-1] * (_MAX_UNSEEN + 1 + _ON_TIME * np.sqrt(_MAX_UNSEEN + 1))
# The shortest and the longest time from a conducted P wave's peak to its beat.
_DELAY_S = (0.07, 0.6)
# Two delays are the same if they differ by less than this.
_SAME_DELAY_S = 0.025
# An escape rhythm keeps its RR intervals within this share of their median.
_REGULAR = 0.06
# AF under this probability is rejected if P waves precede this share of the beats.
_DOUBTFUL_AF, _P_WAVES_AGAINST_AF = 0.5, 0.2
# Shares of a window's RR intervals.
_SOME_CYCLES, _MOST_CYCLES = 0.3, 0.6
# A deflection with this share of the usual QRS's slope may be a beat that was missed.
_MISSED_BEAT = 0.4
# Two QRS complexes have the same shape if they correlate this well.
_SAME_SHAPE = 0.85
# Under the first rate a blocked P wave could hide in every cycle. Over the second, none is sought.
_SLOW_BPM, _FAST_BPM = 55, 110

_P_SAMPLES = np.arange(-8, 9)
_QRS_SAMPLES = np.arange(-7, 8)
_QRST_SAMPLES = np.arange(-7, 75)
_AFTER_P_SAMPLES = np.arange(8, 36)
_T_SAMPLES = np.arange(8, 56)
_REFRACTORY_SAMPLES = 30


@dataclass(frozen=True, eq=False)
class PWaves:
    """A window's sinus P waves. `match` is 0 for one that is due but hidden, as by a QRS."""

    time_s: Floats
    match: Floats

    @cached_property
    def pp_s(self) -> float:
        return nan_median(np.diff(self.time_s))


def av_block_signs(window: RhythmWindow, rate_bpm: float) -> Iterator[SignEvent]:
    """Yield the kind of AV block in a window, if any, and `p-waves-without-beats` with it."""
    if _conducts_one_to_one(window, rate_bpm):
        return
    p_waves = sinus_p_waves(window)
    if p_waves and _is_dissociated(window, p_waves):
        p_rate_bpm = 60 / p_waves.pp_s
        missing = (p_rate_bpm - rate_bpm) * window.duration_s / 60
        kind = "complete-av-block" if rate_bpm < SINUS_BRADYCARDIA_BPM else "av-dissociation"
        for code in kind, "p-waves-without-beats":
            yield SignEvent.of(
                code, window.start_s, missing, p_rate_bpm=p_rate_bpm, rate_bpm=rate_bpm
            )
    elif not p_waves and rate_bpm < SINUS_BRADYCARDIA_BPM and _has_unrelated_p_waves(window):
        yield SignEvent.of("av-dissociation", window.start_s, 0, rate_bpm=rate_bpm)
    else:
        yield from _second_degree(window, p_waves or _found_p_waves(window), rate_bpm)


def p_waves_refute_af(window: RhythmWindow, af_probability: float) -> bool:
    """Whether sinus P waves run through a window, or precede some beats where AF is in doubt.

    AF has no P waves, so most of it is not searched.
    """
    judged = window.beats.p_wave[window.beats.p_wave != PWave.UNKNOWN]
    present = np.count_nonzero(judged == PWave.PRESENT)
    if af_probability < _DOUBTFUL_AF and present >= max(_P_WAVES_AGAINST_AF * len(judged), 2):
        return True
    enough = len(_found_p_waves(window).time_s) >= len(window.beats) / 2
    return enough and sinus_p_waves(window) is not None


def _conducts_one_to_one(window: RhythmWindow, rate_bpm: float) -> bool:
    """Whether the window is plainly free of block, which spares most ECGs the search."""
    beats = window.beats
    if len(window.lone_p_s) or rate_bpm < _SLOW_BPM:
        return False
    has_gap = np.fmax.reduce(beats.rr_ms) > 1.4 * nan_median(beats.rr_ms)
    return rate_bpm > _FAST_BPM or (not has_gap and _is_fixed(beats.time_s - beats.p_peak_s))


def _is_fixed(delays_s: Floats) -> bool:
    """Whether most beats follow a P wave after one fixed delay."""
    return share(np.abs(delays_s - nan_median(delays_s)) < _SAME_DELAY_S) > 0.7


def _is_dissociated(window: RhythmWindow, p_waves: PWaves) -> bool:
    """Whether the beats are regular and slower than the P waves, and pay them no heed."""
    beats = window.beats
    if nan_median(beats.rr_ms) / 1000 < 1.15 * p_waves.pp_s or not _has_regular_beats(window):
        return False
    delays_s = _delays_s(beats.time_s, p_waves)
    return not _is_fixed(delays_s[~np.isnan(delays_s)])


def _has_unrelated_p_waves(window: RhythmWindow) -> bool:
    """Whether P waves that are too few to track lie at any distance from regular beats."""
    beats, p_s = window.beats, _found_p_waves(window).time_s
    if len(p_s) < 3 or not len(window.lone_p_s) or not _has_regular_beats(window):
        return False
    to_next_s = np.append(beats.time_s, np.nan)[beats.time_s.searchsorted(p_s)] - p_s
    alike = np.abs(to_next_s - to_next_s[:, None]) < _SAME_DELAY_S
    return bool(alike.sum(axis=1).max() < len(p_s) / 2)


def _has_regular_beats(window: RhythmWindow) -> bool:
    rr_ms = window.beats.rr_ms[~np.isnan(window.beats.rr_ms)]
    return share(np.abs(rr_ms / nan_median(rr_ms) - 1) < _REGULAR) >= 0.8


def _delays_s(beats_s: Floats, p_waves: PWaves) -> Floats:
    """Return the time to each beat from the last P wave that could have caused it, or NaN."""
    last = p_waves.time_s.searchsorted(beats_s - _DELAY_S[0])
    return np.asarray(beats_s - np.append(np.nan, p_waves.time_s)[last])


def _second_degree(window: RhythmWindow, p_waves: PWaves, rate_bpm: float) -> Iterator[SignEvent]:
    beats_s = window.beats.time_s
    blocked = _count_blocked(window, p_waves)
    gaps = np.flatnonzero(blocked)
    if not len(gaps):
        return
    # A T wave halfway between two P waves can pass for a third. So either some beats must follow
    # each other at the P waves' own rate, or a blocked P wave must show in most cycles.
    is_usual = max(len(gaps), len(window.lone_p_s)) > _MOST_CYCLES * len(blocked)
    one_to_one = np.abs(np.diff(beats_s) / p_waves.pp_s - 1) < 2 * _ON_TIME
    if not is_usual and one_to_one.mean() < _SOME_CYCLES:
        return
    delays_s, total = _delays_s(beats_s, p_waves), int(blocked.sum())
    # After a blocked P wave, the PR interval is shorter in Mobitz I and unchanged in Mobitz II.
    # That needs two conducted beats in a row before it.
    telling = gaps[(gaps > 0) & (blocked[gaps - 1] == 0)]
    shortening_s = nan_median(delays_s[telling] - delays_s[telling + 1])
    # Mobitz II is critical. In one or two leads, a single artefact or missed beat could imitate it.
    is_sure = total > 1 or len(window.leads) > 2
    if np.count_nonzero(blocked > 1) >= len(gaps) / 2:
        code = "high-grade-av-block"
    elif is_usual and not shortening_s > _SAME_DELAY_S:
        code = "two-to-one-av-block"
    elif shortening_s > _SAME_DELAY_S:
        code = "mobitz-1"
    elif abs(shortening_s) < _SAME_DELAY_S / 2 and _is_fixed(delays_s) and is_sure:
        code = "mobitz-2"
    else:
        code = "second-degree-av-block"
    values = {"count": count_if_several(total), "duration_s": window.duration_s}
    yield SignEvent.of("p-waves-without-beats", window.start_s, total, **values)
    rates = {"p_rate_bpm": 60 / p_waves.pp_s, "rate_bpm": rate_bpm}
    yield SignEvent.of(code, beats_s[gaps[0]], total, **values, **rates)


def _count_blocked(window: RhythmWindow, p_waves: PWaves) -> NDArray[np.intp]:
    """Count the P waves that are blocked between each beat and the next.

    They must come on time, after a conducted beat. A premature P wave is often blocked in a healthy
    heart, and so is the one that follows a premature ventricular beat.
    """
    if len(p_waves.time_s) < 4:
        return np.zeros(0, np.intp)
    beats, p_s, usual_s = window.beats, p_waves.time_s, p_waves.pp_s
    rr_s = beats.rr_ms / 1000
    blocked, is_long = np.zeros(len(beats) - 1, np.intp), rr_s[1:] > 1.4 * usual_s
    if not is_long.any():
        return blocked
    causes = p_s.searchsorted(beats.time_s - _DELAY_S[0]) - 1
    is_conducted = _delays_s(beats.time_s, p_waves) < _DELAY_S[1]
    is_conducted &= ~(rr_s < (1 - _ON_TIME) * usual_s)
    complexes = window.leads[:, window.around(beats.time_s, _QRS_SAMPLES)].swapaxes(0, 1)
    is_conducted &= correlate_with_median(complexes.reshape(len(beats), -1)) > _SAME_SHAPE
    least = max(_CERTAIN, nan_median(p_waves.match[causes[is_conducted]]) - 0.1)
    is_found = (np.abs(p_s[:, None] - window.lone_p_s) < _ON_TIME * usual_s / 2).any(axis=1)
    steepness = np.abs(window.slopes).sum(axis=0)
    of_qrs = fast_median(steepness[window.around(beats.time_s, _QRS_SAMPLES)].max(axis=1))
    is_alone = steepness[window.around(p_s, _AFTER_P_SAMPLES)].max(axis=1) < _MISSED_BEAT * of_qrs
    is_seen = is_alone & (is_found | (p_waves.match > least))
    for gap in np.flatnonzero(is_conducted[:-1] & is_long):
        first, last = causes[gap], causes[gap + 1]
        on_time = np.abs(np.diff(p_s[first : last + 1]) / usual_s - 1) < _ON_TIME
        if on_time.all() and last > first + 1 and is_seen[last - 1]:
            blocked[gap] = last - first - 1
    return blocked


def _found_p_waves(window: RhythmWindow) -> PWaves:
    """Return the P waves that the wave network found, with and without a beat."""
    conducted_s = window.beats.p_peak_s[~np.isnan(window.beats.p_peak_s)]
    time_s = np.sort(np.append(conducted_s, window.lone_p_s))
    return PWaves(time_s, np.ones(len(time_s)))


def sinus_p_waves(window: RhythmWindow) -> PWaves | None:
    """Return the P waves if they keep one regular rhythm through most of the window."""
    time_s, match = _match_template(window)
    if len(time_s) < 5:
        return None
    chosen, cycles = _most_regular(time_s, match)
    certain = match > _CERTAIN
    if (
        time_s[chosen[-1]] - time_s[chosen[0]] < 0.7 * window.duration_s
        or certain[chosen].sum() < 0.55 * (cycles[-1] + 1)
        or certain[chosen].sum() < 0.7 * certain.sum()
    ):
        return None
    matches = np.zeros(cycles[-1] + 1)
    matches[cycles] = match[chosen]
    return PWaves(np.interp(np.arange(len(matches)), cycles, time_s[chosen]), matches)


def _match_template(window: RhythmWindow) -> tuple[Floats, Floats]:
    """Return the time of every wave that resembles the P waves found, and how well it matches.

    Slopes are compared, in the leads as they are and with the median QRS and T subtracted. The
    match is 1 only for a wave of the template's shape and size in every lead.
    """
    beats_s, seeds_s = window.beats.time_s, _found_p_waves(window).time_s
    if not len(seeds_s):
        return seeds_s, seeds_s
    slopes = window.slopes
    residual = slopes.copy()
    qrst = window.around(beats_s, _QRST_SAMPLES)
    cycles = slopes.take(qrst, axis=1)
    residual[:, qrst] = cycles - fast_median(cycles, axis=1)[:, None]
    noise = fast_median(np.abs(np.diff(residual[:, ::2])))[:, None]
    signals = np.array([slopes, residual]) / np.where(noise > 0, noise, np.inf)

    width, reach = len(_P_SAMPLES), _P_SAMPLES[-1]
    padded, length = zero_padded(signals, reach), signals.shape[-1]
    # A piece is as wide as the template, and its energy is taken about its own mean.
    pieces = sliding_windows(padded, length)  # (signal, lead, sample of the piece, piece)
    energy = sliding_windows((padded**2).sum(axis=1), length).sum(axis=1)
    energy -= (pieces.sum(axis=2) ** 2).sum(axis=1) / width
    columns = pieces.reshape(len(signals), -1, length)
    t_waves, complexes = (window.around(beats_s, part) for part in (_T_SAMPLES, _QRS_SAMPLES))
    for _ in range(2):  # The matches of the first template make a better second one.
        p_waves = signals[0].take(window.around(seeds_s, _P_SAMPLES), axis=1)
        template = less_mean(fast_median(p_waves, axis=1))
        products = template.ravel() @ columns
        as_recorded, in_residual = 2 * products / (energy + (template**2).sum() + 1e-9)
        as_recorded[t_waves] *= _T_WAVE_DISCOUNT
        match = np.maximum(as_recorded, in_residual)
        match[complexes] = 0
        highest = moving_max(zero_padded(match, _REFRACTORY_SAMPLES), 2 * _REFRACTORY_SAMPLES)
        peaks = np.flatnonzero((match > _POSSIBLE) & (match >= highest[:-1]))
        time_s = window.start_s + peaks / TRACE_RATE_HZ
        seeds_s = time_s[match[peaks] > _CERTAIN]
        if not len(seeds_s):
            break
    return time_s, match[peaks].astype(np.float64)


def _most_regular(time_s: Floats, match: Floats) -> tuple[NDArray[np.intp], NDArray[np.intp]]:
    """Choose the waves that best keep one rhythm, by dynamic programming over each PP interval.

    Returns their indices, and the number of cycles from the first to each.
    """
    waves = np.arange(len(time_s))
    # Each wave is compared only with those before it that may be within reach.
    reach = int((waves - time_s.searchsorted(time_s - _LONGEST_STEP_S)).max(initial=1))
    earlier_s = np.append(np.full(reach, -np.inf), time_s)[waves[:, None] + np.arange(reach)]
    lags = (time_s[:, None] - earlier_s)[..., None] / _PP_S  # (wave, earlier wave, PP interval)
    steps = np.rint(lags).clip(1, _MAX_UNSEEN + 1)
    squared_error = (lags - steps) ** 2 / (steps * _ON_TIME**2)
    gains = np.where(squared_error < 1, _UNSEEN_COST * (1 - steps - squared_error), -np.inf)
    scores = np.tile(np.append(np.zeros(reach), match - _POSSIBLE)[:, None], len(_PP_S))
    for wave, gain in enumerate(gains):
        scores[reach + wave] += (scores[wave : wave + reach] + gain).max(axis=0, initial=0)
    wave, pp = divmod(int(scores[reach:].argmax()), len(_PP_S))
    chosen, cycles = [wave], []
    totals = sliding_windows(scores[:-1, pp], reach) + gains[..., pp]
    while totals[wave, best := int(totals[wave].argmax())] > 0:
        cycles.append(steps[wave, best, pp])
        wave += best - reach
        chosen.append(wave)
    return np.array(chosen[::-1]), np.cumsum([0, *cycles[::-1]]).astype(np.intp)
