"""The intervals step: the global PR, QRS and QT, the QTc and the axes, as a cart gives them.

They are measured on the median beat of a strip, or on those of a few segments of a long recording.
The limits here are our own choice, unless they name a source.
"""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from math import isnan
from statistics import median
from typing import Any

import numpy as np

from inference.interpretation import Interpretation, Rhythm, RhythmAnalysis, WithholdReason
from inference.intervals.axes import frontal_axes_deg
from inference.intervals.fiducials import (
    INTERVALS,
    SAMPLE_MS,
    Fiducials,
    Point,
    find_fiducials,
    network_files,
)
from inference.limits import WIDE_QRS_MS
from inference.models import ModelSet
from inference.signal.lead_names import STANDARD_LEADS
from inference.signal.median_beat import (
    MEDIAN_ROLL_OFF_HZ,
    MIN_BEATS,
    MedianBeat,
    NoMedianBeat,
    median_beat,
    whole_beats,
)
from inference.signal.recording import Recording, RecordingSource
from inference.signal.traces import align_leads, nan_median
from inference.signal.waves import AlignedLeads, Floats

SEGMENT_S, MAX_SEGMENTS = 30, 8

# An interval is withheld if the interquartile range of either of its bounds is wider than this,
# and also wider than this share of the interval.
MAX_SPREAD_MS, MAX_SPREAD_SHARE = 40, 0.1
# The end of the T wave is hidden if it seems to lie this far into the next P wave.
_MAX_OVERLAP_MS = 40
# A lead is left out if it shows under this share of the beats that the best lead shows.
_MIN_SHARE_SHOWN = 0.7
# These follow from I and II, so they add nothing to twelve leads.
_DERIVED_LEADS = ("III", "aVR", "aVL", "aVF")
# A longer RR interval than this many usual ones is a pause, or hides beats in noise.
_LONGEST_RR = 2.5


@dataclass(frozen=True, eq=False)
class NamedBeat:
    """A median beat, and the name of each of its leads that is in mV. The others have None."""

    beat: MedianBeat
    leads: Sequence[str | None]


def with_intervals(
    source: RecordingSource,
    rhythm: RhythmAnalysis,
    models: ModelSet,
    whole: NamedBeat | None = None,
) -> Interpretation:
    """Replace the beat-by-beat intervals of an interpretation with the global ones.

    Pass `whole` if the median beat of the whole recording is already at hand. A PR or QRS that the
    median beat does not show clearly keeps its beat-by-beat value. The QT is then withheld instead,
    because its beat-by-beat value is too short where it matters most.
    """
    ecg = rhythm.finding
    if ecg.rhythm is Rhythm.UNREADABLE:
        return ecg
    rr_s = 60 / ecg.heart_rate_bpm if ecg.heart_rate_bpm else np.nan
    if not network_files(models):
        return _with_values(ecg, [corrected_qts_ms(ecg.qt_ms or np.nan, ecg.qrs_ms or 0, rr_s)])
    beats = [whole] if whole else list(_median_beats(source, rhythm.beats_s))
    rows = [
        _measure(named, rr_s if len(beats) == 1 else _mean_rr_s(named.beat.rr_s), ecg, models)
        for named in beats
    ]
    measured = _with_values(replace(ecg, qt_ms=None), rows)
    if ecg.twelve_lead and ecg.twelve_lead.obstacle is WithholdReason.IMPLAUSIBLE_AMPLITUDES:
        return replace(measured, p_axis_deg=None, qrs_axis_deg=None, t_axis_deg=None)
    return measured


def corrected_qts_ms(qt_ms: float, qrs_ms: float, rr_s: float) -> dict[str, float]:
    """Return the three QTc of an interpretation, by the names of their fields.

    A wide QRS lengthens the QT without slowing repolarisation. The part to take off is from Wang et
    al., J Cardiovasc Electrophysiol, 2017 (doi:10.1111/jce.13203).
    """
    excess_ms = 0.86 * qrs_ms - 71 if qrs_ms >= WIDE_QRS_MS else 0
    return {
        "qtc_bazett_ms": qt_ms / rr_s ** (1 / 2),
        "qtc_fridericia_ms": qt_ms / rr_s ** (1 / 3),
        "qtc_ms": (qt_ms - excess_ms) / rr_s ** (1 / 3),
    }


def median_beat_of(section: Recording, beats_s: Floats) -> NamedBeat | None:
    """Return the median beat of the leads that show most of the beats, if there is one."""
    if {channel.name for channel in section.channels} >= set(STANDARD_LEADS[:12]):
        section = Recording(tuple(c for c in section.channels if c.name not in _DERIVED_LEADS))
    aligned = align_leads(section, MEDIAN_ROLL_OFF_HZ)
    shown = whole_beats(aligned, beats_s).sum(axis=1)
    kept = np.flatnonzero(shown >= _MIN_SHARE_SHOWN * shown.max())
    try:
        beat = median_beat(AlignedLeads(aligned.traces[kept], aligned.missing[kept]), beats_s)
    except NoMedianBeat:
        return None
    channels = (section.channels[at] for at in kept)
    return NamedBeat(beat, [channel.name if channel.calibrated else None for channel in channels])


def _median_beats(source: RecordingSource, beats_s: Floats) -> Iterator[NamedBeat]:
    """Yield the median beats of a few segments that have beats, spread over the recording."""
    segments = max(round(source.duration_s / SEGMENT_S), 1)
    edges_s = [source.duration_s / segments * edge for edge in range(segments + 1)]
    firsts = beats_s.searchsorted(edges_s)
    usable = [at for at in range(segments) if firsts[at + 1] - firsts[at] >= MIN_BEATS]
    count = min(len(usable), MAX_SEGMENTS)
    for at in (usable[len(usable) * (2 * part + 1) // (2 * count)] for part in range(count)):
        section = source.section(edges_s[at], edges_s[at + 1])
        if named := median_beat_of(section, beats_s[firsts[at] : firsts[at + 1]] - edges_s[at]):
            yield named


def _mean_rr_s(rr_s: Floats) -> float:
    return float(rr_s[rr_s <= _LONGEST_RR * nan_median(rr_s)].mean())


def _measure(
    named: NamedBeat, rr_s: float, ecg: Interpretation, models: ModelSet
) -> dict[str, float]:
    """Measure one median beat. The keys are fields of `Interpretation`, and NaN is withheld."""
    found = find_fiducials(named.beat, models)
    pr_ms, qrs_ms, qt_ms = (_interval_ms(found, *bounds) for bounds in INTERVALS.values())
    # The rhythm step gives a PR only where it saw conducted P waves.
    pr_ms = pr_ms if ecg.pr_ms else np.nan
    if pr_ms + qt_ms > 1000 * rr_s + _MAX_OVERLAP_MS or _is_mostly_vt(ecg):
        qt_ms = np.nan
    axes_deg = frontal_axes_deg(named.beat, named.leads, found.samples)
    p_deg, qrs_deg, t_deg = np.where(np.isnan([pr_ms, qrs_ms, qt_ms]), np.nan, axes_deg)
    return {
        "pr_ms": pr_ms,
        "qrs_ms": qrs_ms,
        "qt_ms": qt_ms,
        **corrected_qts_ms(qt_ms, (ecg.qrs_ms or 0) if isnan(qrs_ms) else qrs_ms, rr_s),
        "p_axis_deg": p_deg,
        "qrs_axis_deg": qrs_deg,
        "t_axis_deg": t_deg,
    }


def _is_mostly_vt(ecg: Interpretation) -> bool:
    """Say whether the median beat is that of VT, whose QT says nothing about the patient's own."""
    has_vt = any(sign.code == "wide-complex-tachycardia" for sign in ecg.remarks)
    return has_vt and ecg.ectopy is not None and ecg.ectopy.ventricular.burden > 0.5


def _interval_ms(found: Fiducials, start: Point, end: Point) -> float:
    """Return the time between two points, or NaN if either is unclear."""
    interval_ms = round(SAMPLE_MS * float(found.samples[end] - found.samples[start]))
    spread_ms = max(found.spread_ms[start], found.spread_ms[end])
    is_clear = spread_ms <= max(MAX_SPREAD_MS, MAX_SPREAD_SHARE * interval_ms)
    return interval_ms if is_clear and interval_ms > 0 else np.nan


def _with_values(ecg: Interpretation, rows: Sequence[dict[str, float]]) -> Interpretation:
    """Set each field that most rows have to their median, as a whole number.

    Where a wave is often unclear, the rows in which it seems clear cannot be trusted either.
    """
    fields: dict[str, Any] = {}
    for name in rows[0] if rows else ():
        values = [row[name] for row in rows if not isnan(row[name])]
        if len(values) > len(rows) / 2:
            is_angle = name.endswith("_deg")
            fields[name] = float(round(_middle_deg(values) if is_angle else median(values)))
    return replace(ecg, **fields)


def _middle_deg(angles_deg: Sequence[float]) -> float:
    """Return the angle that is nearest to all the others, around the circle."""
    return min(angles_deg, key=lambda a: sum(abs((a - b + 180) % 360 - 180) for b in angles_deg))
