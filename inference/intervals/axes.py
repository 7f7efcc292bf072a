"""The frontal axes of the P wave, the QRS complex and the T wave, from any two limb leads."""

from collections.abc import Sequence

import numpy as np

from inference.signal.median_beat import UPSAMPLING, MedianBeat, upsample
from inference.signal.waves import Floats

# How much of the heart's leftward and downward components each limb lead shows, in Einthoven's
# equilateral triangle. The augmented leads are shorter than the others by this root.
_ROOT = 3**0.5 / 2
_LEAD_VECTORS = {
    "I": (1, 0),
    "II": (0.5, _ROOT),
    "III": (-0.5, _ROOT),
    "aVR": (-0.75, -_ROOT / 2),
    "aVL": (0.75, -_ROOT / 2),
    "aVF": (0, _ROOT),
}
_BASELINE_STEPS = 6


def frontal_axes_deg(beat: MedianBeat, leads: Sequence[str | None], points: Floats) -> Floats:
    """Return the P, QRS and T axes, or NaNs without two limb leads.

    The QRS axis is that of the net amplitudes in I and aVF, which is how carts and readers find it.
    The P and T axes are those of the waves' areas. The first third after the QRS complex counts
    as the ST segment, and is left out.
    """
    rows = [leads.index(name) for name in _LEAD_VECTORS if name in leads][:2]
    if len(rows) < 2:
        return np.full(3, np.nan)
    vectors = [_LEAD_VECTORS[str(leads[row])] for row in rows]
    heart = upsample(np.linalg.inv(vectors) @ beat.long_mv[rows])
    p_onset, p_end, onset, end, t_end = (max(round(UPSAMPLING * at), 1) for at in points.tolist())

    def wave(start: int, stop: int, baseline_at: int) -> Floats:
        baseline = heart[:, max(baseline_at - _BASELINE_STEPS, 0) : baseline_at]
        return np.asarray(heart[:, start:stop] - baseline.mean(axis=1, keepdims=True))

    qrs = wave(onset, end, onset)
    leftward, downward = np.transpose(
        [
            wave(p_onset, p_end, p_onset).sum(axis=1),
            qrs.max(axis=1, initial=0) + qrs.min(axis=1, initial=0),
            wave((2 * end + t_end) // 3, t_end, onset).sum(axis=1),
        ]
    )
    return np.asarray(np.degrees(np.arctan2(downward, leftward)))
