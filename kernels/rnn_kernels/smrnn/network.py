"""The SMRNN as the trainer sees it, and short ways to use it as the paper does."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Any, NamedTuple

import numpy as np
from numpy.typing import DTypeLike

from rnn_kernels import training
from rnn_kernels.smrnn import memory
from rnn_kernels.smrnn.weights import Units
from rnn_kernels.training.memory import SLACK, check_limit, round_up
from rnn_kernels.training.network import (
    COPIES,
    READOUTS,
    Piece,
    Plan,
    Sizes,
    Weights,
    check_choice,
    checked_type,
    float_type,
    matrix_shapes,
)
from rnn_kernels.training.sequences import Sequences

ALGORITHMS = ("ebptt", "ertrl", "ebptt-2012")
NO_DATA = memory.Extent(0, 0, 0)


class Departures(NamedTuple):
    """The ways in which equations 6-21, read literally, differ from the gradient."""

    split_derivative: bool = False  # eq. 7-10, 15-18: f' at each matrix's part of the activation
    previous_tail: bool = False  # eq. 13: a segment's delta meets the tail of the one before
    previous_input: bool = False  # eq. 20: a step's delta meets the input of the one before


@dataclass(frozen=True)
class Network:
    """An SMRNN, with the algorithm that finds its gradient.

    The output reads the segment level's `last` state, or its `mean` over the segments.
    """

    algorithm: str | Departures = "ebptt"
    readout: str = "last"

    def __post_init__(self) -> None:
        if not isinstance(self.algorithm, Departures):
            check_choice("algorithm", self.algorithm, ALGORITHMS)
        check_choice("readout", self.readout, READOUTS)
        if self.algorithm == "ertrl" and self.readout == "mean":
            raise ValueError("ertrl reads the last state only; for readout 'mean' use ebptt")

    @property
    def departures(self) -> Departures:
        if isinstance(self.algorithm, Departures):
            return self.algorithm
        return Departures(True, True, True) if self.algorithm == "ebptt-2012" else Departures()

    @property
    def rule(self) -> str:
        if self.departures.split_derivative:
            return "split"
        return "rtrl" if self.algorithm == "ertrl" else "bptt"

    def sizes(self, weights: Weights) -> Sizes:
        (x, u), (z, y) = matrix_shapes(weights, Units(0, 0, 0, 0).shapes(), "xu", "zy")
        return Sizes(u, (x, y), z, checked_type(weights, Units(u, x, y, z).shapes()))

    def plan(self, sizes: Sizes, sequences: Sequences, batch_size: int | None) -> Plan:
        from rnn_kernels.codegen.simd import VECTOR_BYTES

        rule, quantum = self.rule if batch_size else "predict", VECTOR_BYTES // sizes.dtype.itemsize
        extent = NO_DATA if rule == "rtrl" else _extent(sequences)
        return _plan(self, rule, sizes, extent, max(8, quantum))

    def kernel(self, task: str, variant: tuple) -> Any:
        from rnn_kernels.smrnn.kernels import kernel

        return kernel(task, *variant)


def _extent(sequences: Sequences) -> memory.Extent:
    steps, segments = sequences.longest_segment, sequences.most_segments
    # Segments that step together all take as many steps as the longest, and some lanes are idle.
    lanes, length = round_up(segments, 8), sequences.longest_sequence
    states = min(lanes * steps, memory.GROUP * length) + lanes
    return memory.Extent(segments, states, 0 if sequences.symbolic else length + steps)


@lru_cache(maxsize=64)
def _plan(network: Network, rule: str, sizes: Sizes, extent: memory.Extent, quantum: int) -> Plan:
    x, y = sizes.hidden
    units = Units(sizes.inputs, x, y, sizes.outputs)
    variant = memory.choose(rule, units, quantum, network.readout)
    places, size = memory.parameters(variant, units)
    workspace = memory.workspace(variant, units, extent)[1]
    name = f"a network with {units.u} inputs and layers of {x} and {y} units"
    if extent.segments:
        name += f", on sequences of {extent.segments:,} segments,"
    advice = "; ebptt gives the same gradient in far less" if rule == "rtrl" else ""
    check_limit(workspace + size * (1 if rule == "predict" else COPIES), sizes.dtype, name, advice)
    pieces = {key: [Piece(*places[key], shape)] for key, shape in units.shapes().items()}
    spare = [0] * (2 * units.u if rule == "rtrl" else 0)  # to list the symbols that it has seen
    integers = *units, *extent, *map(int, network.departures[1:]), *spare
    cost = workspace * x // 8 if rule == "rtrl" else size
    return Plan(variant, pieces, size, workspace, integers, max(cost, 1))


def ertrl_bytes(inputs: int, hidden_x: int, hidden_y: int, dtype: DTypeLike = np.float32) -> int:
    """The working memory of `ertrl`, nearly all sensitivities, for sequences of any length."""
    units = Units(inputs, hidden_x, hidden_y, 1)
    size = memory.workspace(memory.choose("rtrl", units, SLACK), units, NO_DATA)[1]
    return size * float_type(dtype).itemsize


def check_size(
    inputs: int,
    hidden_x: int,
    hidden_y: int,
    outputs: int,
    *,
    algorithm: str | Departures = "ebptt",
    dtype: DTypeLike = np.float32,
) -> None:
    """Raise ValueError if training would need more than `MEMORY_LIMIT` even on short sequences."""
    network = Network(algorithm)
    sizes = Sizes(inputs, (hidden_x, hidden_y), outputs, float_type(dtype))
    _plan(network, network.rule, sizes, NO_DATA, SLACK)


def train(
    weights: Mapping[str, Any],
    sequences: Sequences,
    targets: Any,
    *,
    algorithm: str | Departures = "ebptt",
    seed: int = 0,
    **settings: Any,
) -> training.Training:
    """Train a copy of `weights` to the end. The other keywords are those of `training.Settings`."""
    trainer = training.Trainer(Network(algorithm), weights, training.Settings(**settings), seed)
    trainer.advance(sequences, targets)
    return trainer.result()


def predict(weights: Mapping[str, Any], sequences: Sequences) -> np.ndarray:
    """The output z at the end of each sequence, as [sequence][output]."""
    return training.predict(Network(), weights, sequences)


def gradient(
    weights: Mapping[str, Any],
    inputs: Any,
    target: Any,
    *,
    segment: Any,
    algorithm: str | Departures = "ebptt",
) -> Weights:
    """The direction against which `train` steps for one sequence, in the weights' type.

    `inputs` is integer symbols or [time][feature] frames. `segment` is a length, or a list of the
    positions at which segments end.
    """
    if np.ndim(segment):
        sequences = Sequences.pack([inputs], boundaries=[segment])
    else:
        sequences = Sequences.pack([inputs], segment=segment)
    return training.gradient(Network(algorithm), weights, sequences, [np.atleast_1d(target)])
