"""The error surface around a trained cell."""

from dataclasses import replace

import numpy as np

from rnn_kernels import training
from sweeps.experiments.landscape import Floats, Landscape
from sweeps.experiments.training.model import Model, Part, Weights


def landscape_of(model: Model, part: Part) -> Landscape:
    """The summed squared error of the outputs on these sequences, in float64."""
    weights = {name: array.astype(float) for name, array in model.weights.items()}
    model = replace(model, weights=weights)
    sequences, targets = model.pack(part.values, part.lengths), model.targets(part.labels)
    ends = np.cumsum([array.size for array in weights.values()])[:-1]

    def flat(arrays: Weights) -> Floats:
        return np.concatenate([arrays[name].ravel() for name in weights])

    def at(point: Floats) -> Model:
        pieces = zip(weights, np.split(np.asarray(point, float), ends), strict=True)
        shaped = {name: piece.reshape(weights[name].shape) for name, piece in pieces}
        return replace(model, weights=shaped)

    def sse(points: Floats) -> Floats:
        return np.array([np.sum((at(point).outputs(sequences) - targets) ** 2) for point in points])

    def gradient(point: Floats) -> Floats:
        here, wanted = at(point), targets
        if model.loss == "cross_entropy":
            # That loss sends back outputs - targets. These targets make it the squared error's.
            outputs = here.outputs(sequences)
            errors = outputs - targets
            wanted = outputs - outputs * (errors - np.sum(outputs * errors, axis=1, keepdims=True))
        mean_half = training.gradient(model.network(), here.weights, sequences, wanted, model.loss)
        return 2 * len(targets) * flat(mean_half)

    names = [
        f"{name}[{','.join(map(str, index))}]"
        for name, array in weights.items()
        for index in np.ndindex(array.shape)
    ]
    return Landscape(flat(weights), names, sse, gradient)
