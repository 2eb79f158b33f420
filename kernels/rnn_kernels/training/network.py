"""What the trainer needs to know of a network. `loops.Model` is its counterpart in a kernel."""

from collections.abc import Mapping
from typing import Any, NamedTuple, Protocol

import numpy as np
from numpy.typing import DTypeLike

from rnn_kernels.training.sequences import Sequences

Weights = dict[str, np.ndarray]
"""Arrays by name. Matrices are [receiver][sender]."""

READOUTS = ("last", "mean")
COPIES = 4  # of the parameters, in training: the weights, two for the optimiser, and the gradient


class Sizes(NamedTuple):
    """The sizes and the type that a network's weights imply."""

    inputs: int
    hidden: tuple[int, ...]  # of each layer
    outputs: int
    dtype: np.dtype


class Piece(NamedTuple):
    """Where some rows of a weight lie among the parameters, which are [sender][receiver]."""

    start: int
    stride: int
    shape: tuple[int, ...]

    def view(self, parameters: np.ndarray) -> np.ndarray:
        step = parameters.itemsize
        strides = (step, self.stride * step)[: len(self.shape)]
        return np.ndarray(self.shape, parameters.dtype, parameters, self.start * step, strides)


class Plan(NamedTuple):
    """How a kernel will run a network on one kind of data."""

    variant: tuple  # what is fixed at compile time
    pieces: dict[str, list[Piece]]  # for each weight, from its first rows to its last
    parameters: int  # elements in one copy of them
    workspace: int
    integers: tuple[int, ...]  # for the kernel: its run-time sizes, and any room that it wants
    cost: int  # multiply-adds for one time step, roughly


class Network(Protocol):
    """A kind of network, without its weights. It can be pickled."""

    def sizes(self, weights: Weights) -> Sizes:
        """Raises ValueError if these are not the weights of such a network."""

    def plan(self, sizes: Sizes, sequences: Sequences, batch_size: int | None) -> Plan:
        """To train, or with no batch size to predict. Raises ValueError if memory is too short."""

    def kernel(self, task: str, variant: tuple) -> Any:
        """The compiled `loops.run`. `task` is "predict", or the name of an optimiser."""


def float_type(dtype: DTypeLike) -> np.dtype:
    if (dtype := np.dtype(dtype)) not in (np.float32, np.float64):
        raise ValueError(f"weights must be float32 or float64, not {dtype}")
    return dtype


def check_choice(name: str, value: Any, choices: tuple[str, ...]) -> None:
    if value not in choices:
        raise ValueError(f"{name} is {value!r}; choose from: {', '.join(choices)}")


def matrix_shapes(weights: Weights, keys: Mapping[str, Any], *names: str) -> list[tuple[int, ...]]:
    """The shapes of the named matrices, once `weights` is known to have the right keys."""
    if weights.keys() != keys.keys():
        raise ValueError(f"weights must have the keys {list(keys)}, not {list(weights)}")
    for name in names:
        if weights[name].ndim != 2 or not weights[name].size:
            raise ValueError(
                f"weights[{name!r}] has shape {weights[name].shape}; it must be a matrix"
            )
    return [weights[name].shape for name in names]


def checked_type(weights: Weights, shapes: Mapping[str, tuple[int, ...]]) -> np.dtype:
    """The type to compute in, once `weights` is known to have these shapes."""
    for name, shape in shapes.items():
        if weights[name].shape != shape:
            raise ValueError(
                f"weights[{name!r}] has shape {weights[name].shape}; the others imply {shape}"
            )
    return float_type(np.result_type(*weights.values()))
