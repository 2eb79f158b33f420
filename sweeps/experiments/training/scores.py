"""How good a model's scores are. Each measure takes `Model.scores` and the true labels."""

from collections import Counter
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweeps.experiments.training.model import Model, Part

Array = NDArray[Any]
Measures = Mapping[str, Callable[[Array, Array], float]]


def accuracy(scores: Array, labels: Array) -> float:
    return int(np.count_nonzero(scores.argmax(axis=1) == labels)) / len(labels)


def macro_f1(scores: Array, labels: Array) -> float:
    """The mean F1 of the classes that occur or are predicted."""
    predicted, classes = scores.argmax(axis=1), scores.shape[1]
    right = np.bincount(labels[predicted == labels], minlength=classes)
    both = np.bincount(labels, minlength=classes) + np.bincount(predicted, minlength=classes)
    return float(np.mean(2 * right[both > 0] / both[both > 0]))


def mse(scores: Array, labels: Array) -> float:
    """The mean squared error; for classes, against 1 for the true one and 0 for the others."""
    wanted = labels if scores.ndim == 1 else labels[:, None] == np.arange(scores.shape[1])
    return float(np.mean((scores - wanted) ** 2, dtype=float))


def error(scores: Array, labels: Array) -> float:
    """The share of wrong classes, or for numbers the mean squared error."""
    return mse(scores, labels) if scores.ndim == 1 else float(np.mean(scores.argmax(1) != labels))


def rmse(scores: Array, labels: Array) -> float:
    return mse(scores, labels) ** 0.5


class HeldOut:
    """The validation or the test part, packed once for the models that share a coding."""

    def __init__(self, name: str, part: Part, model: Model, measures: Measures) -> None:
        self.name, self.labels, self.measures = name, part.labels, measures
        self.sequences = model.pack(part.values, part.lengths) if len(part.labels) else None

    def metrics(self, model: Model | None) -> dict[str, float | None]:
        """Such as `test_accuracy`. They are None if the part is empty or there is no model."""
        if model is None or self.sequences is None:
            return {f"{self.name}_{name}": None for name in self.measures}
        scores = model.scores(self.sequences)
        return {f"{self.name}_{n}": of(scores, self.labels) for n, of in self.measures.items()}

    def confusion(self, model: Model | None) -> list[dict[str, Any]]:
        """A row for each pair of a true and a predicted class that occurs."""
        if model is None or self.sequences is None or not model.classes:
            return []
        names, predicted = model.classes, model.scores(self.sequences).argmax(axis=1)
        counts = Counter(zip(self.labels.tolist(), predicted.tolist(), strict=True))
        return [
            {"part": self.name, "label": names[label], "predicted": names[given], "count": count}
            for (label, given), count in sorted(counts.items())
        ]
