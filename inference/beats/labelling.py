"""Labels each beat of a delineation, from seven clinical measurements and the beat network."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from inference.beats.findings import APC, LABELS, NORMAL, RBBB, UNKNOWN
from inference.beats.network import QRS, BeatInputs, extract_beat_inputs, run_network
from inference.models import ModelSet
from inference.models.classifier import Classifier
from inference.signal.traces import fast_median, less_mean
from inference.signal.waves import Delineation, Floats

CLINICAL_FEATURES = {
    "qrs_ms": ("QRS width", "ms"),
    "pr_ms": ("PR interval", "ms"),
    "qt_ms": ("QT interval", "ms"),
    "rr_ms": ("RR interval", "ms"),
    "prematurity_percent": ("prematurity", "%"),
    "steepness_percent": ("QRS steepness", "%"),
    "likeness_percent": ("likeness to the usual QRS", "%"),
}
"""Each clinical measurement's name and unit. PR is 0 for a beat without a P wave."""
NETWORK_FEATURE_NAMES = tuple(f"log_{label}" for label in LABELS[:UNKNOWN])
FEATURE_NAMES = (*CLINICAL_FEATURES, *NETWORK_FEATURE_NAMES)
MIN_BEATS = 3

# Our own choice of the values imputed for a QRS, PR or QT interval that could not be measured.
_UNMEASURED_MS = np.array([[100], [0], [400]])
_MIN_LOG_PROBABILITY = -12

MODEL_NAME = "beats"
# Our own choice: a beat is `unknown` unless one origin is more likely than this.
THRESHOLDS = {"least_probability": 0.5}

# Normal beats and bundle branch blocks share one origin: they are conducted from the atria.
_CONDUCTED = slice(NORMAL, RBBB + 1)
_SAME_ORIGIN = np.eye(len(LABELS))
_SAME_ORIGIN[_CONDUCTED, _CONDUCTED] = 1
_TIE_BREAK = 1e-6


@dataclass(frozen=True, eq=False)
class BeatFeatures:
    """A row of `FEATURE_NAMES` for each beat, and the network's probability of each label.

    In the network's output, `unknown` means artefact.
    """

    features: NDArray[np.float32]
    network_probabilities: NDArray[np.float32]


def extract_beat_features(delineation: Delineation, models: ModelSet) -> BeatFeatures:
    """Compute the features of every beat. There must be at least `MIN_BEATS`."""
    beats, inputs = delineation.beats, extract_beat_inputs(delineation)
    log_probabilities = run_network(inputs, models)
    intervals_ms = np.array([beats.qrs_ms, beats.pr_ms, beats.qt_ms])
    columns = (
        np.where(np.isnan(intervals_ms), _UNMEASURED_MS, intervals_ms),
        [
            1000 * inputs.rr_s,
            100 * (1 - inputs.rr_s / inputs.longest_rr_s),
            100 * _steepness(inputs),
            100 * qrs_template_correlation(inputs),
        ],
        np.maximum(log_probabilities[:, :UNKNOWN].T, _MIN_LOG_PROBABILITY),
    )
    return BeatFeatures(np.concatenate(columns, dtype=np.float32).T, np.exp(log_probabilities))


def qrs_template_correlation(inputs: BeatInputs) -> Floats:
    """Correlate each QRS, over all leads, with the median of those that did not come early."""
    complexes = less_mean(inputs.shapes[..., QRS]).reshape(len(inputs.shapes), -1)
    usual = fast_median(complexes[inputs.rr_s >= fast_median(inputs.rr_s)].T)
    return np.asarray(
        complexes @ usual / np.sqrt(np.vecdot(complexes, complexes) * (usual @ usual) + 1e-9)
    )


def _steepness(inputs: BeatInputs) -> Floats:
    """Return the largest change in 8 ms, as a share of the height of the QRS."""
    complexes = inputs.shapes[..., QRS]
    heights = np.abs(complexes).max(axis=2).sum(axis=1)
    slopes = np.abs(complexes[..., 1:] - complexes[..., :-1]).max(axis=2).sum(axis=1)
    return np.asarray(slopes / (heights + 0.01))


class BeatLabels(NamedTuple):
    """Indices into `LABELS`. `in_af` applies if the beat lies in AF, which has no APCs."""

    label: NDArray[np.int8]
    in_af: NDArray[np.int8]


def can_label(models: ModelSet) -> bool:
    """Whether the set has a beat model. An old set that is loaded for a replay may have none."""
    return f"{MODEL_NAME}.json" in models.files


def label_beats(delineation: Delineation, models: ModelSet) -> BeatLabels:
    """Label every beat. All are `unknown` if there are too few, or if there is no beat model."""
    if len(delineation.beats) < MIN_BEATS or not can_label(models):
        return BeatLabels(*np.full((2, len(delineation.beats)), UNKNOWN, np.int8))
    classifier = Classifier(models, MODEL_NAME).expecting(FEATURE_NAMES)
    extracted = extract_beat_features(delineation, models)
    # There are two copies, for outside and inside AF. The classifier redistributes the labels that
    # it knows. Artefact, and any label that a site's model lacks, keep the network's probability.
    from_network = extracted.network_probabilities
    probabilities = np.array([from_network, from_network], np.float64)
    known = [LABELS.index(name) for name in classifier.settings["classes"]]
    share = from_network[:, known].sum(axis=1, keepdims=True)
    probabilities[..., known] = share * classifier.probabilities(extracted.features)
    # In AF, what looks like an APC is a conducted beat.
    in_af = probabilities[1]
    conducted = in_af[:, _CONDUCTED] + 1e-12
    in_af[:, _CONDUCTED] += conducted * (in_af[:, APC] / conducted.sum(axis=1))[:, None]
    in_af[:, APC] = 0
    # Choose the origin first, and then the label within it, so that uncertainty between normal and
    # bundle branch block does not count against a conducted beat.
    by_origin = probabilities @ _SAME_ORIGIN
    labels = (by_origin + _TIE_BREAK * probabilities).argmax(axis=2).astype(np.int8)
    threshold = classifier.settings["thresholds"]["least_probability"]
    labels[by_origin.max(axis=2) <= threshold * probabilities.sum(axis=2)] = UNKNOWN
    return BeatLabels(*labels)
