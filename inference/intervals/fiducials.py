"""Finds the global bounds of P, QRS and T on a median beat of any number of leads.

Each of a few small networks gives, for each fiducial point, a probability for every sample. Their
mean is wide where a point is unclear or the networks disagree, which tells when to withhold.
"""

from dataclasses import dataclass
from enum import IntEnum

import numpy as np
from numpy.typing import NDArray

from inference.models import ModelSet
from inference.signal.filters import TRACE_RATE_HZ
from inference.signal.median_beat import LONG_CENTRE, LONG_SAMPLES, MedianBeat
from inference.signal.traces import fast_median
from inference.signal.waves import Floats

MODEL_NAME = "intervals"
SAMPLE_MS = 1000 / TRACE_RATE_HZ

_TIMES_S = (np.arange(LONG_SAMPLES) - LONG_CENTRE) / TRACE_RATE_HZ
_QUARTILES = np.array([0.25, 0.5, 0.75])


class Point(IntEnum):
    """The fiducial points: the earliest onset or the latest end of a wave in any lead."""

    P_ONSET = 0
    P_END = 1
    QRS_ONSET = 2
    QRS_END = 3
    T_END = 4


INTERVALS = {
    "PR": (Point.P_ONSET, Point.QRS_ONSET),
    "QRS": (Point.QRS_ONSET, Point.QRS_END),
    "QT": (Point.QRS_ONSET, Point.T_END),
}


@dataclass(frozen=True, eq=False)
class Fiducials:
    """For each `Point`, its fractional sample number and its interquartile range in ms."""

    samples: Floats
    spread_ms: Floats


def network_files(models: ModelSet) -> list[str]:
    """Return the networks' files. A set of models from release 0.2.0 has none."""
    return [f for f in models.files if f.startswith(f"{MODEL_NAME}.") and f.endswith(".onnx")]


def find_fiducials(beat: MedianBeat, models: ModelSet) -> Fiducials:
    leads, neighbours = network_inputs(beat)
    inputs = {"leads": leads[None], "neighbours": neighbours[None]}
    members = [models.run(file, inputs)[0][0] for file in network_files(models)]
    first, median, third = quartiles(np.add.reduce(members) / len(members))
    return Fiducials(median, SAMPLE_MS * (third - first))


def network_inputs(beat: MedianBeat) -> tuple[NDArray[np.float32], NDArray[np.float32]]:
    """Return the leads, and for each sample the share of beats with a neighbour nearer than it.

    A lead that is much noisier than the others is scaled down, so that they decide.
    """
    usual_noise = 2 * fast_median(beat.noise_mv) + 1e-30
    weights = 1 / np.maximum(beat.noise_mv / usual_noise, 1)
    leads = (beat.long_mv - fast_median(beat.long_mv)[:, None]) * weights[:, None]
    neighbours = np.sort(beat.rr_s).searchsorted(np.abs(_TIMES_S)) / len(beat.rr_s)
    return (leads / (np.abs(leads).max() + 1e-30)).astype(np.float32), neighbours.astype(np.float32)


def quartiles(probabilities: NDArray[np.float32]) -> Floats:
    """Return the three quartiles of each row's distribution, as fractional sample numbers."""
    excess = probabilities.cumsum(axis=-1) - _QUARTILES.reshape(-1, *[1] * probabilities.ndim)
    # Each sample counts by the part of its probability that lies below the quartile.
    return np.asarray((1 - excess / (probabilities + 1e-9)).clip(0, 1).sum(axis=-1) - 0.5)
