"""A kernel's view of the SMRNN's memory and data, which all the algorithms share."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rnn_kernels.codegen.elementary import sigmoid
from rnn_kernels.codegen.flow import together
from rnn_kernels.codegen.matrices import Matrix
from rnn_kernels.codegen.tracing import Array, Value, convert
from rnn_kernels.smrnn import memory
from rnn_kernels.smrnn.inputs import Frames, Symbols
from rnn_kernels.smrnn.weights import Units
from rnn_kernels.training.loops import matrices


class Sequence(NamedTuple):
    """One sequence, cut into segments."""

    segments: Any
    head: Callable[[Any], Value]  # when a segment starts; the one after the last gives the length
    values: Any = None


class Machine:
    """The sizes, the matrices by name, and the sequences."""

    def __init__(self, variant: memory.Variant, *arrays: Array):
        self.variant = variant
        self.parameters, workspace, integers, self.values, self.starts, self.first = arrays
        self.itemsize = convert(0, workspace.element).bits // 8
        self.true_units = units = Units(*(integers[i] for i in range(4)))
        extent = memory.Extent(*(integers[i] for i in range(4, 7)))
        self.previous_tail, self.previous_input = integers[7], integers[8]
        self.spare_integers = integers.at(9)
        self.units = memory.padded(variant, units)
        self.places, self.size = memory.parameters(variant, units)
        self.weights = matrices(self.parameters, self.places)
        self.work = matrices(workspace, memory.workspace(variant, units, extent)[0])

    def sequence(self, n: Value) -> Sequence:
        first = self.first[n]
        origin = self.starts[first]
        width = self.units.u if self.values.shape[1:] else 1
        values = Matrix(self.values, width).at(origin)
        return Sequence(
            self.first[n + 1] - first, lambda s: self.starts[first + s] - origin, values
        )

    def inputs(self, sequence: Sequence) -> Frames | Symbols:
        tables = self.units.u, self.work["x.drive"], self.work["x.drive deltas"]
        if self.values.shape[1:]:
            return Frames(sequence.values, sequence.head(sequence.segments), *tables)
        return Symbols(sequence.values.array, *tables)

    def initial_state(self, level: str) -> Matrix:
        state, activation = self.work[f"{level}.start"], self.weights[f"a_{level}"]
        for j in together(state.stride, state.lanes):
            state[0, j] = sigmoid(activation[0, j])
        return state
