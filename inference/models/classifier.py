"""Runs a trained classifier: its member graphs, and the calibration that combines them."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, Literal, TypedDict

import numpy as np
from numpy.typing import NDArray

from inference.models import ModelError, ModelSet

Sequences = Sequence[NDArray[np.float32]] | NDArray[np.object_]
"""One array of shape (channels, steps) for each row, of any number of steps."""

_MIN_PROBABILITY = 1e-5


class Member(TypedDict):
    """An ONNX file with one input, whose last output is a probability for each class."""

    file: str
    input: Literal["features", "sequence"]


class ClassifierSettings(TypedDict):
    """The content of `NAME.json`."""

    classes: list[str]
    features: list[str]
    members: list[Member]
    weights: list[list[float]]
    bias: list[float]
    prevalence: list[float]
    thresholds: dict[str, float]


@dataclass(frozen=True)
class Classifier:
    """The calibrated classifier that `NAME.json` describes in a model set."""

    models: ModelSet
    name: str

    @property
    def settings(self) -> ClassifierSettings:
        settings: ClassifierSettings = self.models.settings(f"{self.name}.json")
        return settings

    def expecting(self, feature_names: Sequence[str]) -> "Classifier":
        """Raise `ModelError` unless the model was trained on these features, in this order."""
        if list(feature_names) != self.settings["features"]:
            raise ModelError(f"The {self.name} model was trained on other features. Retrain it.")
        return self

    def probabilities(
        self, features: NDArray[Any], sequences: Sequences = ()
    ) -> NDArray[np.float64]:
        """Return one row of calibrated class probabilities for each row of features."""
        settings = self.settings
        if not len(features):
            return np.empty((0, len(settings["classes"])))
        evidence = [
            log_probabilities(self.models, member, features, sequences)
            for member in settings["members"]
        ]
        return softmax(
            np.concatenate(evidence, axis=1) @ np.array(settings["weights"]).T + settings["bias"]
        )


def log_probabilities(
    models: ModelSet, member: Member, features: NDArray[Any], sequences: Sequences
) -> NDArray[np.float64]:
    """Return one member's log probabilities, before calibration."""
    batches = [features] if member["input"] == "features" else [row[None] for row in sequences]
    outputs = [
        models.run(member["file"], {member["input"]: np.asarray(batch, np.float32)})[-1]
        for batch in batches
    ]
    return np.log(np.maximum(np.concatenate(outputs, dtype=np.float64), _MIN_PROBABILITY))


def softmax(logits: NDArray[np.float64]) -> NDArray[np.float64]:
    odds = np.exp(logits - logits.max(axis=1, keepdims=True))
    probabilities: NDArray[np.float64] = odds / odds.sum(axis=1, keepdims=True)
    return probabilities
