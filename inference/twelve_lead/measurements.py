"""Delineates a median beat and measures it: 24 values in each of twelve leads, and 22 global ones.

The names and their order are part of the shipped models. The search windows are our own choices.
"""

from dataclasses import dataclass
from math import acos, atan2, degrees, hypot, sqrt

import numpy as np
from numpy.typing import NDArray

from inference.signal.filters import TRACE_RATE_HZ
from inference.signal.median_beat import QRS_CENTRE, UPSAMPLING, MedianBeat
from inference.signal.traces import gradient, less_mean, moving_max, nan_median
from inference.signal.waves import Floats
from inference.twelve_lead.leads import TO_TWELVE, TWELVE_LEADS

_STEP_MS = 1000 // (UPSAMPLING * TRACE_RATE_HZ)
"""Measurements are made on the beat interpolated to this spacing."""

_MIDDLE = QRS_CENTRE * UPSAMPLING
# Our own choice: the QRS lasts while the spatial velocity is over these shares of its maximum.
_ONSET_SHARE, _END_SHARE = 0.065, 0.08

# "r2" is R', "q_share" is Q / (Q + R), "span" is peak to peak, and "qrs_at_20" and "st_40" are the
# levels that many ms after the QRS's onset and end.
_PER_LEAD = (
    "q_mv", "q_ms", "r_mv", "r_ms", "s_mv", "s_ms", "r2_mv", "r_peak_ms", "q_share",
    "qrs_span_mv", "qrs_area_mv_ms", "qrs_at_20_mv", "qrs_at_30_mv", "qrs_at_44_mv",
    "qrs_last_30_mv", "st_j_mv", "st_40_mv", "st_80_mv", "st_slope_mv",
    "t_up_mv", "t_down_mv", "t_area_mv_ms", "p_up_mv", "p_down_mv",
)  # fmt: skip
# "odd_beat_share" is the share of beats unlike the dominant shape. The voltage indices are defined
# in `_voltages`.
_GLOBAL = (
    "heart_rate_bpm", "rr_variation", "rr_shortest_share", "odd_beat_share",
    "p_to_qrs_ms", "qrs_ms", "qt_ms", "qtc_ms", "t_peak_to_end_ms",
    "p_axis_deg", "qrs_axis_deg", "t_axis_deg", "qrs_t_angle_deg",
    "sokolow_lyon_mv", "cornell_mv", "cornell_product_mv_ms", "deepest_s_and_s_v4_mv", "lewis_mv",
    "limb_span_mv", "chest_span_mv", "r_v1_to_v4_mv", "r_loss_v1_to_v4_mv",
)  # fmt: skip
MEASUREMENT_NAMES = (*(f"{name}_{lead}" for name in _PER_LEAD for lead in TWELVE_LEADS), *_GLOBAL)

# Our own choice. A smaller deflection is not a wave: the filter rings by up to 3% of a steep QRS.
_MIN_WAVE_MV, _MIN_WAVE_SHARE = 0.02, 0.03


def _steps(duration_ms: float) -> int:
    return round(duration_ms / _STEP_MS)


@dataclass(frozen=True, eq=False)
class DelineatedBeat:
    """A median beat with its fiducial points, which index the samples of `leads_mv`.

    `leads_mv` has all twelve leads, with zero at the PR segment. `onset` and `end` are the QRS's.
    """

    leads_mv: Floats
    p_peak: int
    onset: int
    end: int
    t_peak: int
    t_end: int


def _delineate_beat(beat: MedianBeat) -> DelineatedBeat:
    """Find the fiducial points of a median beat, from all the leads at once."""
    eight = beat.upsampled_mv
    speed = np.linalg.norm(gradient(eight), axis=0)
    near = speed[_MIDDLE - _steps(60) : _MIDDLE + _steps(60)]
    fastest = _MIDDLE - _steps(60) + int(near.argmax())
    first, last = min(fastest, _MIDDLE), max(fastest, _MIDDLE)
    onset = first - _steps_to_isoelectric(speed[first::-1], _ONSET_SHARE * near.max(), _steps(120))
    end = last + _steps_to_isoelectric(speed[last:], _END_SHARE * near.max(), _steps(150))
    eight = less_mean(eight, slice(onset - _steps(20), onset - _steps(2)))

    magnitude = np.linalg.norm(eight, axis=0)
    rr_ms = 1000 * nan_median(beat.rr_s)
    t_from = end + _steps(50)
    t_to = max(onset + _steps(0.62 * rr_ms + 40), t_from + _steps(40))
    t_to = min(t_to, len(magnitude) - _steps(50))
    t_peak = t_from + int(magnitude[t_from : max(t_to - _steps(60), t_from + 1)].argmax())
    # The T wave ends at the corner furthest below a line from its peak to past its end.
    tail = eight[:, t_peak] @ eight[:, t_peak : min(t_peak + _steps(200), t_to + _steps(40))]
    t_end = t_peak + int((np.linspace(tail[0], tail[-1], len(tail)) - tail).argmax())

    p_from = max(onset - _steps(min(max(0.36 * rr_ms, 120), 260)), 0)
    atrial = eight[:3, p_from : onset - _steps(30)]
    p_peak = p_from + int(np.linalg.norm(atrial, axis=0).argmax())
    return DelineatedBeat(TO_TWELVE @ eight, p_peak, onset, end, t_peak, max(t_end, t_peak + 1))


def _steps_to_isoelectric(speed: Floats, limit: float, max_steps: int) -> int:
    """Count the steps to the first 16 ms that stay under the limit, or else to the flattest."""
    highest = moving_max(speed, _steps(16))[_steps(10) : max_steps]
    return _steps(10) + int((highest <= max(limit, 1.2 * highest.min())).argmax())


def measure(beat: MedianBeat) -> NDArray[np.float32]:
    """Return a finite value for each measurement. Depths are positive; an absent wave is 0."""
    delineated = _delineate_beat(beat)
    leads = _complexes(delineated) | _other_waves(delineated)
    overall = _intervals(beat, delineated) | _axes(delineated) | _voltages(leads, delineated)
    columns = [*(leads[name] for name in _PER_LEAD), np.array([overall[n] for n in _GLOBAL])]
    return np.concatenate(columns, dtype=np.float32)


def _complexes(beat: DelineatedBeat) -> dict[str, Floats]:
    """Measure the Q, R, S and R' waves. Q is whatever is negative before any R, so QS is all Q."""
    qrs = beat.leads_mv[:, beat.onset : beat.end + 1]
    span_mv = np.ptp(qrs, axis=1)
    min_mv = np.maximum(_MIN_WAVE_MV, _MIN_WAVE_SHARE * span_mv)[:, None]
    above, below = qrs > min_mv, qrs < -min_mv
    from_r = np.logical_or.accumulate(above, axis=1)
    from_s = np.logical_or.accumulate(below & from_r, axis=1)
    from_r2 = np.logical_or.accumulate(above & from_s, axis=1)
    q, r, s = below & ~from_r, above & ~from_s, below & from_s & ~from_r2
    q_mv, r_mv, s_mv, r2_mv = (np.abs(qrs) * np.array([q, r, s, above & from_r2])).max(axis=2)
    q_ms, r_ms, s_ms = _STEP_MS * np.array([q, r, s]).sum(axis=2)
    return {
        "q_mv": q_mv,
        "q_ms": q_ms,
        "r_mv": r_mv,
        "r_ms": r_ms,
        "s_mv": s_mv,
        "s_ms": s_ms,
        "r2_mv": r2_mv,
        "r_peak_ms": _STEP_MS * (qrs * above).argmax(axis=1).astype(np.float64),
        "q_share": q_mv / (q_mv + np.maximum(r_mv, r2_mv) + _MIN_WAVE_MV),
        "qrs_span_mv": span_mv,
        "qrs_area_mv_ms": _STEP_MS * qrs.sum(axis=1),
        **{f"qrs_at_{ms}_mv": beat.leads_mv[:, beat.onset + _steps(ms)] for ms in (20, 30, 44)},
        "qrs_last_30_mv": qrs[:, -_steps(30) :].mean(axis=1),
    }


def _other_waves(beat: DelineatedBeat) -> dict[str, Floats]:
    """Measure the ST segment, the T wave and the P wave in each lead."""
    j, st_40, st_80 = beat.leads_mv[:, [beat.end + _steps(ms) for ms in (10, 40, 80)]].T
    t_wave = beat.leads_mv[:, min(beat.end + _steps(80), beat.t_peak) : beat.t_end]
    p_wave = _p_wave(beat)
    return {
        "st_j_mv": j,
        "st_40_mv": st_40,
        "st_80_mv": st_80,
        "st_slope_mv": st_80 - j,
        "t_up_mv": t_wave.max(axis=1, initial=0),
        "t_down_mv": np.abs(t_wave.min(axis=1, initial=0)),
        "t_area_mv_ms": _STEP_MS * t_wave.sum(axis=1),
        "p_up_mv": p_wave.max(axis=1, initial=0),
        "p_down_mv": np.abs(p_wave.min(axis=1, initial=0)),
    }


def _p_wave(beat: DelineatedBeat) -> Floats:
    start = max(beat.p_peak - _steps(60), 0)
    return beat.leads_mv[:, start : min(beat.p_peak + _steps(70), beat.onset - _steps(10))]


def _intervals(median: MedianBeat, beat: DelineatedBeat) -> dict[str, float]:
    """Return the rate, the variation of the RR intervals, and the PR, QRS and QT intervals."""
    rr_s = nan_median(median.rr_s)
    qt_ms = _STEP_MS * (beat.t_end - beat.onset)
    return {
        "heart_rate_bpm": 60 / rr_s,
        "rr_variation": min(float(np.abs(np.diff(median.rr_s)).mean()) / rr_s, 1),
        "rr_shortest_share": float(median.rr_s.min()) / rr_s,
        "odd_beat_share": median.atypical_share,
        "p_to_qrs_ms": _STEP_MS * (beat.onset - beat.p_peak),
        "qrs_ms": _STEP_MS * (beat.end - beat.onset),
        "qt_ms": qt_ms,
        "qtc_ms": qt_ms / rr_s ** (1 / 3),  # Fridericia's correction
        "t_peak_to_end_ms": _STEP_MS * (beat.t_end - beat.t_peak),
    }


def _axes(beat: DelineatedBeat) -> dict[str, float]:
    """Return the frontal axes from the waves' areas, and the QRS-T angle over all the leads."""
    p = _p_wave(beat).sum(axis=1)
    qrs = beat.leads_mv[:, beat.onset : beat.end].sum(axis=1)
    t = beat.leads_mv[:, beat.end : beat.t_end].sum(axis=1)

    def frontal_deg(area: Floats) -> float:
        return degrees(atan2(2 / sqrt(3) * area[TWELVE_LEADS.index("aVF")], area[0]))

    cosine = qrs @ t / (hypot(*qrs) * hypot(*t) + 1e-9)
    return {
        "p_axis_deg": frontal_deg(p),
        "qrs_axis_deg": frontal_deg(qrs),
        "t_axis_deg": frontal_deg(t),
        "qrs_t_angle_deg": degrees(acos(min(max(cosine, -1), 1))),
    }


def _voltages(leads: dict[str, Floats], beat: DelineatedBeat) -> dict[str, float]:
    """Return the voltage indices of hypertrophy, and the R-wave progression from V1 to V4."""
    heights_mv = np.maximum(leads["r_mv"], leads["r2_mv"])
    depths_mv = np.maximum(leads["q_mv"], leads["s_mv"])
    r, s = (dict(zip(TWELVE_LEADS, row.tolist(), strict=True)) for row in (heights_mv, depths_mv))
    cornell_mv = r["aVL"] + s["V3"]
    first_r_mv = leads["r_mv"][6:10]
    return {
        "sokolow_lyon_mv": s["V1"] + max(r["V5"], r["V6"]),
        "cornell_mv": cornell_mv,
        "cornell_product_mv_ms": cornell_mv * _STEP_MS * (beat.end - beat.onset),
        "deepest_s_and_s_v4_mv": max(s.values()) + s["V4"],
        "lewis_mv": r["I"] + s["III"] - r["III"] - s["I"],
        "limb_span_mv": leads["qrs_span_mv"][:6].max(),
        "chest_span_mv": leads["qrs_span_mv"][6:].max(),
        "r_v1_to_v4_mv": first_r_mv.sum(),
        "r_loss_v1_to_v4_mv": (np.maximum.accumulate(first_r_mv) - first_r_mv).max(),
    }
