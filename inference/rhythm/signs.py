"""The measurements of a whole recording, and the signs that rules find in them.

A sign is a statement that a rhythm rule makes. `statements.toml` has the wording and the source of
each. The rules for dangerous signs are in `atrial`, `conduction` and `inference.danger`.
"""

from collections.abc import Iterator
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
from numpy.typing import NDArray

from inference.beats.findings import APC, PVC, Ectopy
from inference.interpretation import Rhythm, Span
from inference.limits import BRADYCARDIA_BPM, LONG_PR_MS, TACHYCARDIA_BPM, WIDE_QRS_MS
from inference.signal.traces import nan_median, share
from inference.signal.waves import PWave
from inference.statements import Statement, count_if_several

# The lowest burden of PVCs with a reversible cardiomyopathy in Baman et al., Heart Rhythm 7:865,
# 2010. APCs are held to the same share.
HIGH_BURDEN = 0.1

# The limits below are our own choice.
# This many ectopic beats are not counted, so that a short strip cannot reach the burden by chance.
STRAY_BEATS = 2
# A beat is premature if its RR interval is under this share of both neighbouring intervals.
_PREMATURE_SHARE = 0.85
# Breathing alone rarely changes the RR interval by this much from one beat to the next.
_IRREGULAR_CHANGE = 0.1
# A beat was dropped if an RR interval is this many times the one before it, and the median.
_DROPPED_RR = 1.6
# A wave or an interval must be found in more than this share of the beats to count as present.
MIN_SHARE_OF_BEATS = 0.3
# Anything wider is several complexes run together.
_WIDEST_QRS_MS = 300


@dataclass(frozen=True)
class SignEvent:
    """A dangerous sign at one moment. Of the events with one code, the largest is reported.

    `magnitude` is any measure by which the events of that code can be compared, such as a rate.
    `span` is how long the sign lasts, where that is known.
    """

    statement: Statement
    magnitude: float
    span: Span | None = None

    @classmethod
    def of(cls, code: str, time_s: float, magnitude: float, **values: float | None) -> "SignEvent":
        return cls(Statement.of(code, start_s=time_s, variant=None, **values), magnitude)

    @property
    def code(self) -> str:
        return self.statement.code

    @property
    def time_s(self) -> float:
        return self.statement.start_s or 0.0

    def later(self, by_s: float) -> "SignEvent":
        end_s = self.statement.end_s and self.statement.end_s + by_s
        moved = replace(self.statement, start_s=self.time_s + float(by_s), end_s=end_s)
        span = self.span and Span(self.span.start_s + by_s, self.span.end_s + by_s)
        return replace(self, statement=moved, span=span)

    def lasting(self, start_s: float, end_s: float) -> "SignEvent":
        return replace(self, span=Span(float(start_s), float(end_s)))


@dataclass(frozen=True)
class Measurements:
    """The mean rate and the median intervals over the readable beats, or None."""

    heart_rate_bpm: float | None
    p_wave_fraction: float | None
    pr_ms: float | None
    qrs_ms: float | None
    qt_ms: float | None


def measure(beats: NDArray[Any], rhythm: Rhythm) -> Measurements:
    def median_ms(name: str) -> float | None:
        """An interval seen in only a few beats is more likely an error than a measurement."""
        found = np.count_nonzero(~np.isnan(beats[name]))
        return (
            round(nan_median(beats[name]), 0) if found > MIN_SHARE_OF_BEATS * len(beats) else None
        )

    qrs_ms = median_ms("qrs_ms")
    rr_ms = beats["rr_ms"][~np.isnan(beats["rr_ms"])]
    judged = beats["p_wave"][beats["p_wave"] != PWave.UNKNOWN]
    return Measurements(
        heart_rate_bpm=round(60_000 / float(rr_ms.mean()), 1) if len(rr_ms) else None,
        p_wave_fraction=round(share(judged == PWave.PRESENT), 3) if len(judged) else None,
        pr_ms=None if rhythm is Rhythm.AF else median_ms("pr_ms"),
        qrs_ms=qrs_ms if qrs_ms and qrs_ms <= _WIDEST_QRS_MS else None,
        qt_ms=median_ms("qt_ms"),
    )


def ectopic_signs(ectopy: Ectopy) -> Iterator[Statement]:
    """Find the ectopy that a clinician should look at: a ventricular run, or a high burden."""
    if run := ectopy.ventricular.longest_run:
        yield Statement.of(
            "ventricular-run",
            start_s=run.start_s,
            count=count_if_several(ectopy.ventricular.runs),
            beats=run.beats,
            rate_bpm=run.rate_bpm,
        )
    for code, kind in ("high-pvc-burden", ectopy.ventricular), ("high-apc-burden", ectopy.atrial):
        if kind.count - STRAY_BEATS >= HIGH_BURDEN * ectopy.labelled:
            yield Statement.of(code, count=kind.count, beats=ectopy.labelled, burden=kind.burden)


def is_outside_normal_limits(measured: Measurements, ectopy: Ectopy | None) -> bool:
    """Whether a strip's rate or premature beats rule out the class `normal`."""
    rate_bpm = measured.heart_rate_bpm
    if rate_bpm and not BRADYCARDIA_BPM <= round(rate_bpm) <= TACHYCARDIA_BPM:
        return True
    return bool(ectopy and ectopy.ventricular.count + ectopy.atrial.count > STRAY_BEATS)


def secondary_signs(
    beats: NDArray[Any], measured: Measurements, rhythm: Rhythm, ectopy: Ectopy | None
) -> Iterator[Statement]:
    """Find what makes a rhythm other than normal. These signs explain the class, and never set it.

    AF accounts for a fast rate, irregularity and absent P waves, so those are not stated with it.
    """
    rate_bpm, qrs_ms, pr_ms = measured.heart_rate_bpm, measured.qrs_ms, measured.pr_ms
    if rate_bpm and rate_bpm < BRADYCARDIA_BPM:
        yield Statement.of("bradycardia", rate_bpm=rate_bpm)
    if qrs_ms and qrs_ms >= WIDE_QRS_MS:
        yield Statement.of("wide-qrs", qrs_ms=qrs_ms)
    if rhythm is Rhythm.AF:
        return
    if rate_bpm and rate_bpm > TACHYCARDIA_BPM:
        yield Statement.of("tachycardia", rate_bpm=rate_bpm)
    if pr_ms and pr_ms > LONG_PR_MS:
        yield Statement.of("long-pr", pr_ms=pr_ms)

    rr_ms = beats["rr_ms"]
    shorter_neighbour_ms = np.minimum(rr_ms[:-2], rr_ms[2:])
    if ectopy and (ectopic := ectopy.ventricular.count + ectopy.atrial.count):
        yield Statement.of("premature-beats", count=ectopic, beats=ectopy.labelled)
    elif early := np.count_nonzero(rr_ms[1:-1] < _PREMATURE_SHARE * shorter_neighbour_ms):
        yield Statement.of("premature-beats", count=int(early), beats=len(beats))
    change = nan_median(np.abs(np.diff(rr_ms)) / rr_ms[1:])
    if change > _IRREGULAR_CHANGE:
        yield Statement.of("irregular", change=change)
    if measured.p_wave_fraction is not None and measured.p_wave_fraction < MIN_SHARE_OF_BEATS:
        yield Statement.of("absent-p-waves", p_wave_fraction=measured.p_wave_fraction)


def dropped_beats(beats: NDArray[Any]) -> Iterator[Statement]:
    """Find the sudden gaps that no premature beat explains.

    The cause is block, or a premature P wave that was not conducted. `conduction` names AV block
    only if it sees the blocked P wave, which a T wave often hides.
    """
    rr_ms, usual_ms = beats["rr_ms"], nan_median(beats["rr_ms"])
    is_ectopic = (beats["label"] == PVC) | (beats["label"] == APC)
    is_on_time = (rr_ms > _PREMATURE_SHARE * usual_ms) & ~is_ectopic
    gaps = is_on_time[:-1] & (rr_ms[1:] > _DROPPED_RR * np.maximum(rr_ms[:-1], usual_ms))
    if gaps.any():
        yield Statement.of(
            "dropped-beats",
            start_s=beats["time_s"][gaps.argmax()],
            count=count_if_several(int(gaps.sum())),
            duration_s=rr_ms[1:][gaps].max() / 1000,
        )
