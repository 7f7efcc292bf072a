"""Detects the dangerous atrial signs in a window: AV block, flutter and rapid AF.

Flutter waves are found by autocorrelation, which works even where no single wave is visible.
`conduction` has the rules for AV block.
"""

from collections.abc import Iterator

import numpy as np

from inference.interpretation import Rhythm
from inference.limits import EXTREME_TACHYCARDIA_BPM
from inference.rhythm.conduction import av_block_signs
from inference.rhythm.signs import SignEvent
from inference.rhythm.windows import RhythmWindow
from inference.signal.filters import TRACE_RATE_HZ, fast_length
from inference.signal.traces import less_mean, nan_median, share
from inference.signal.waves import Floats, PWave

# Our own choice: 10 over the normal limit, since the mean rate of a short strip of AF is uncertain.
RAPID_AF_BPM = 110
# Goldberger (Clinical Electrocardiography, 7th edition, chapter 15) gives 250 to 350 a minute,
# and less under antiarrhythmic drugs, so we chose 220. 2:1 conduction gives half of 250 to 350.
FLUTTER_PER_MINUTE = (220, 350)
TWO_TO_ONE_BPM = (125, 175)

# The limits below are our own choice. A periodicity says how well a wave repeats, up to 1.
# Coarse AF repeats fairly well too, so an unsteady rhythm needs more to be taken for flutter.
_FLUTTER_PERIODICITY = {"steady": 0.3, "unsteady": 0.45}
# A rhythm is steady if its RR interval changes by less than this share from beat to beat.
_STEADY_CHANGE = 0.02

_QRS_SAMPLES = np.arange(-10, 10)
_LONGEST_LAG = 3 * TRACE_RATE_HZ


def atrial_signs(window: RhythmWindow, rhythm: Rhythm) -> Iterator[SignEvent]:
    rr_ms = window.beats.rr_ms[~np.isnan(window.beats.rr_ms)]
    if rhythm is Rhythm.UNREADABLE or len(rr_ms) < 3:
        return
    rate_bpm = 60_000 / rr_ms.mean()
    if rhythm is Rhythm.AF:
        yield from _rapid_af(window, rate_bpm)
    else:
        yield from av_block_signs(window, rate_bpm)
    if rhythm is not Rhythm.NORMAL:
        yield from _flutter(window, 60_000 / nan_median(rr_ms))


def _rapid_af(window: RhythmWindow, rate_bpm: float) -> Iterator[SignEvent]:
    if rate_bpm > RAPID_AF_BPM:
        yield SignEvent.of("rapid-af", window.start_s, rate_bpm, rate_bpm=rate_bpm)
    if rate_bpm > EXTREME_TACHYCARDIA_BPM:
        yield SignEvent.of("extreme-tachycardia", window.start_s, rate_bpm, rate_bpm=rate_bpm)


def _flutter(window: RhythmWindow, rate_bpm: float) -> Iterator[SignEvent]:
    p_waves = _p_wave_share(window)
    if p_waves > 0.5:  # Sinus P waves and T waves together can repeat as flutter waves do.
        return
    change = nan_median(np.abs(np.diff(np.log(window.beats.rr_ms))))
    steady = change < _STEADY_CHANGE and p_waves < 0.3
    periodicity, wave_rate = flutter_waves(window, FLUTTER_PER_MINUTE)
    enough = _FLUTTER_PERIODICITY["steady" if steady else "unsteady"]
    if periodicity > enough and rate_bpm < 0.6 * wave_rate:
        rates = {"wave_rate_bpm": round(wave_rate, -1), "rate_bpm": rate_bpm}
        yield SignEvent.of("suspected-flutter", window.start_s, periodicity, **rates)
    elif steady and TWO_TO_ONE_BPM[0] <= rate_bpm <= TWO_TO_ONE_BPM[1]:
        yield SignEvent.of("suspected-flutter", window.start_s, 0, rate_bpm=rate_bpm)


def _p_wave_share(window: RhythmWindow) -> float:
    return share(window.beats.p_wave == PWave.PRESENT)


def flutter_waves(window: RhythmWindow, per_minute: tuple[float, float]) -> tuple[float, float]:
    """Return the periodicity (up to 1) and rate of a continuous wave within a range of rates.

    Such a wave correlates positively with itself after one and two cycles, and negatively half a
    cycle before each. Only the slope's sign is used, so that T waves weigh no more than flutter
    waves. The best lead counts.
    """
    correlations = _autocorrelation(window, np.sign(less_mean(window.slopes)))
    cycles = _cycles(per_minute)
    lags = np.rint(np.outer([0.5, 1, 1.5, 2], cycles)).astype(int)
    scores = (correlations[:, lags] * np.array([[-1], [1], [-1], [1]])).mean(axis=1)
    return _best_score_and_rate(scores, cycles)


def _autocorrelation(window: RhythmWindow, rows: Floats) -> Floats:
    """Return each row's autocorrelation outside QRS complexes, shrunk where few samples pair up."""
    between = np.ones(rows.shape[1])
    between.put(window.around(window.beats.time_s, _QRS_SAMPLES), 0)
    length = TRACE_RATE_HZ * fast_length((len(between) + _LONGEST_LAG) / TRACE_RATE_HZ)
    power = np.abs(np.fft.rfft(np.vstack([between, rows * between]), length)) ** 2
    sums = np.fft.irfft(power, length)[:, :_LONGEST_LAG]
    means = sums[1:] / (sums[0] + TRACE_RATE_HZ / 2)
    return np.asarray(means / (sums[1:, :1] / (sums[0, 0] + 1) + 1e-300))


def _cycles(per_minute: tuple[float, float]) -> Floats:
    """Return the cycle lengths to try, in samples."""
    slowest, fastest = per_minute
    return np.arange(60 * TRACE_RATE_HZ / fastest, 60 * TRACE_RATE_HZ / slowest, 0.5)


def _best_score_and_rate(scores: Floats, cycles: Floats) -> tuple[float, float]:
    by_cycle = scores.max(axis=0)
    return float(by_cycle.max()), float(60 * TRACE_RATE_HZ / cycles[by_cycle.argmax()])
