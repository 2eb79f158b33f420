"""The weights: matrices `xu`, `xx`, `yx`, `yy` and `zy`, and initial activations `a_x`, `a_y`."""

from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rnn_kernels.training.network import Weights, float_type


class Units(NamedTuple):
    """The layers' sizes, under the paper's names."""

    u: Any
    x: Any
    y: Any
    z: Any

    def shapes(self) -> dict[str, tuple[int, ...]]:
        u, x, y, z = self
        matrices = {"xu": (x, u), "xx": (x, x), "yx": (y, x), "yy": (y, y), "zy": (z, y)}
        return {**matrices, "a_x": (x,), "a_y": (y,)}


def random_weights(
    rng: np.random.Generator,
    inputs: int,
    hidden_x: int,
    hidden_y: int,
    outputs: int,
    scale: float = 1.0,
    dtype: DTypeLike = np.float32,
) -> Weights:
    """Every weight and initial activation uniform in (-scale, scale)."""
    shapes, dtype = Units(inputs, hidden_x, hidden_y, outputs).shapes(), float_type(dtype)
    return {name: rng.uniform(-scale, scale, shape).astype(dtype) for name, shape in shapes.items()}
