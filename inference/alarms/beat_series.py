"""The beats or pulses that one channel shows before an alarm.

Times are relative to the alarm, so they are negative. The thresholds are our own choices.
"""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from inference.alarms.alarm import ALL_LEADS, Stretch
from inference.signal.filters import TRACE_RATE_HZ
from inference.signal.waves import Floats, run_rates_bpm

# A channel is live at the alarm if it has any signal in this last stretch.
_LAST_MOMENT_S = 0.2
# Beats of two channels match within this tolerance, at one of these lags. A pulse arrives some
# tenths of a second after its QRS complex.
_MATCH_TOLERANCE_S = 0.08
_LAGS_S = np.arange(-0.04, 0.9, 0.04)
_TIED_LAGS = 4  # how many neighbouring lags fit within the tolerance on either side


@dataclass(frozen=True, eq=False)
class BeatSeries:
    """The times of all of a channel's beats. Those after `since_s` are under review."""

    name: str
    beat_s: Floats
    since_s: float
    channel: str = ALL_LEADS

    @property
    def reviewed(self) -> Stretch:
        return Stretch(self.since_s, 0.0, self.channel)

    @cached_property
    def recent_s(self) -> Floats:
        """The beats under review."""
        return self.beat_s[self.beat_s > self.since_s]

    @cached_property
    def gaps_s(self) -> Floats:
        """The length of every stretch without a beat, including the one that ends at the alarm."""
        return np.diff(self.recent_s, prepend=self.since_s, append=0.0)

    @property
    def longest_gap_s(self) -> float:
        return float(self.gaps_s.max())

    @property
    def longest_gap(self) -> Stretch:
        return self._run(self._bounds_s, int(self.gaps_s.argmax()), 2)

    @cached_property
    def rate_bpm(self) -> float:
        """The rate by the median interval under review, or 0 without two beats."""
        intervals_s = np.diff(self.recent_s)
        return float(60 / np.median(intervals_s)) if len(intervals_s) else 0.0

    @cached_property
    def gap_ratio(self) -> float:
        """The longest gap over the median interval: 1 if steady, 2 if one beat is missed."""
        return self.longest_gap_s * self.rate_bpm / 60 if len(self.recent_s) > 3 else 20.0

    def slowest_bpm(self, beats: int) -> float:
        """Return the lowest rate over a run of beats. Time without a beat at either end counts."""
        return float(run_rates_bpm(self._bounds_s, min(beats, len(self._bounds_s))).min())

    def slowest(self, beats: int) -> Stretch:
        beats = min(beats, len(self._bounds_s))
        return self._run(self._bounds_s, int(run_rates_bpm(self._bounds_s, beats).argmin()), beats)

    def fastest_bpm(self, beats: int) -> float:
        """Return the highest rate over a run of beats, or 0 if there were not that many."""
        return float(self._rates_in_review(beats).max(initial=0))

    def fastest(self, beats: int) -> Stretch:
        if not (rates_bpm := self._rates_in_review(beats)).any():
            return self.reviewed
        return self._run(self.beat_s, int(rates_bpm.argmax()), beats)

    def agreement(self, later: "BeatSeries") -> float:
        """Return the F1 score between two channels' recent beats, at the best lag."""
        matches, _ = best_lag(self.recent_s, later.recent_s)
        return 2 * matches / max(len(self.recent_s) + len(later.recent_s), 1)

    @cached_property
    def _bounds_s(self) -> Floats:
        return np.concatenate([[self.since_s], self.recent_s, [0.0]])

    def _rates_in_review(self, beats: int) -> Floats:
        """Return the rate of each run of beats, or 0 for one that ends before the review."""
        ends_in_review = self.beat_s[beats - 1 :] > self.since_s
        return np.where(ends_in_review, run_rates_bpm(self.beat_s, beats), 0.0)

    def _run(self, time_s: Floats, first: int, beats: int) -> Stretch:
        return Stretch(time_s[first], time_s[first + beats - 1], self.channel)


def coincide(time_s: Floats, beat_s: Floats) -> NDArray[np.bool_]:
    """Mark the times at which there is a beat."""
    earliest = beat_s.searchsorted(time_s - _MATCH_TOLERANCE_S, "right")
    return np.asarray(beat_s.searchsorted(time_s + _MATCH_TOLERANCE_S) > earliest)


def best_lag(beat_s: Floats, later_s: Floats) -> tuple[int, float]:
    """Return how many of the later times follow a beat by one lag, and that lag."""
    matches = coincide(later_s - _LAGS_S[:, None], beat_s).sum(axis=1)
    best = np.flatnonzero(matches == matches.max())
    # Neighbouring lags tie, and the middle one fits best. A tie a whole beat later is left out.
    best = best[best < best[0] + _TIED_LAGS]
    return int(matches.max()), float(_LAGS_S[best].mean())


def reaches_alarm(missing: NDArray[np.bool_]) -> NDArray[np.bool_]:
    """Say of each channel, given its missing samples, whether it has signal up to the alarm."""
    return np.asarray(~missing[:, -round(_LAST_MOMENT_S * TRACE_RATE_HZ) :].all(axis=1))
