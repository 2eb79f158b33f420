"""A network's weights, and the algorithms that train them."""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

Weights = dict[str, np.ndarray]
"""Matrices `xu`, `xx`, `yx`, `yy`, `zy` as [receiver][sender]; initial activations `a_x`, `a_y`."""


class Departures(NamedTuple):
    """The ways in which equations 6-21, read literally, differ from the gradient."""

    split_derivative: bool = (
        False  # eq. 7-10, 15-18: f' at each matrix's own part of the activation
    )
    previous_tail: bool = False  # eq. 13: a segment's delta meets the tail of the one before
    previous_input: bool = False  # eq. 20: a step's delta meets the input of the one before


ALGORITHMS = ("ebptt", "ertrl", "ebptt-2012")


def departures_of(algorithm: str | Departures) -> Departures:
    if isinstance(algorithm, Departures):
        return algorithm
    if algorithm not in ALGORITHMS:
        raise ValueError(f"algorithm is {algorithm!r}; choose from: {', '.join(ALGORITHMS)}")
    return Departures(True, True, True) if algorithm == "ebptt-2012" else Departures()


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


def float_type(dtype: DTypeLike) -> np.dtype:
    if (dtype := np.dtype(dtype)) not in (np.float32, np.float64):
        raise ValueError(f"weights must be float32 or float64, not {dtype}")
    return dtype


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


def checked(weights: Mapping[str, Any]) -> tuple[Weights, Units, np.dtype]:
    """The weights as arrays, with the sizes and the type that they imply."""
    names = Units(0, 0, 0, 0).shapes()
    if weights.keys() != names.keys():
        raise ValueError(f"weights must have the keys {list(names)}, not {list(weights)}")
    arrays = {name: np.asarray(weights[name]) for name in names}
    for name in ("xu", "zy"):
        if arrays[name].ndim != 2 or not arrays[name].size:
            raise ValueError(
                f"weights[{name!r}] has shape {arrays[name].shape}; it must be a matrix"
            )
    (x, u), (z, y) = arrays["xu"].shape, arrays["zy"].shape
    units = Units(u, x, y, z)
    for name, shape in units.shapes().items():
        if arrays[name].shape != shape:
            raise ValueError(
                f"weights[{name!r}] has shape {arrays[name].shape}; 'xu' and 'zy' imply {shape}"
            )
    return arrays, units, float_type(np.result_type(*arrays.values()))
