"""A kernel's view of its memory, and the parts of the network that all algorithms share."""

from collections.abc import Callable
from typing import Any, NamedTuple

from rnn_kernels.codegen.elementary import sigmoid
from rnn_kernels.codegen.flow import Variable, loop, together
from rnn_kernels.codegen.matrices import Matrix, product, product_transposed
from rnn_kernels.codegen.simd import fma
from rnn_kernels.codegen.tracing import Array, Value, convert
from rnn_kernels.smrnn import memory
from rnn_kernels.smrnn.inputs import Frames, Symbols
from rnn_kernels.smrnn.network import Units


def slope(state: Value) -> Value:
    """f'(a), from f(a)."""
    return fma(-state, state, state)


class Sequence(NamedTuple):
    segments: Any
    head: Callable[[Any], Value]  # when a segment starts; the one after the last gives the length
    values: Any = None


class Machine:
    """`step` is where the gradient, times a factor, is added."""

    def __init__(self, variant: memory.Variant, arena: Array, sizes: Array, *data: Array):
        self.variant, self.arena = variant, arena
        self.values, self.starts, self.first = data
        self.itemsize = convert(0, arena.element).bits // 8
        self.true_units = units = Units(*(sizes[i] for i in range(4)))
        self.units = memory.padded(variant, units)
        self.places, self.size = memory.parameters(variant, units)
        self.weights = self.matrices(self.places, 0)
        self.step: dict[str, Matrix] = {}
        extent = memory.Extent(*(sizes[i] for i in range(4, 7)))
        copies = 1 if variant.rule == "predict" else 3
        self.work = self.matrices(memory.workspace(variant, units, extent)[0], copies * self.size)

    def matrices(self, places: dict[str, memory.Place], offset: Any) -> dict[str, Matrix]:
        base = Matrix(self.arena, 0).at(0, offset)
        return {name: Matrix(base.at(0, at).array, stride) for name, (at, stride) in places.items()}

    def sequence(self, n: Value) -> Sequence:
        first = self.first[n]
        origin = self.starts[first]
        width = self.units.u if self.values.shape[1:] else 1
        values = Matrix(self.values, width).at(origin)
        return Sequence(
            self.first[n + 1] - first, lambda s: self.starts[first + s] - origin, values
        )

    def inputs(self, sequence: Sequence) -> Frames | Symbols:
        tables = self.units.u, self.work["x.drive"], self.work["x.blame"]
        if self.values.shape[1:]:
            return Frames(sequence.values, sequence.head(sequence.segments), *tables)
        return Symbols(sequence.values.array, *tables)

    def initial_state(self, level: str) -> Matrix:
        state, activation = self.work[f"{level}.start"], self.weights[f"a_{level}"]
        for j in together(state.stride, state.lanes):
            state[0, j] = sigmoid(activation[0, j])
        return state

    def output(self, y: Matrix) -> Matrix:
        """Eq. 3."""
        z = self.work["z"]
        product(z, y, self.weights["zy"], (1, self.units.y, z.stride))
        for j in z.columns():
            z[0, j] = sigmoid(z[0, j])
        return z

    def output_backward(self, y: Matrix, target: Matrix, factor: Value, squares: Variable) -> None:
        """Leaves the error of y in row 1 of "y.error", and adds the squared error to `squares`."""
        z = self.output(y)
        delta, out = z.at(1), self.step["zy"]
        for k in loop(self.true_units.z):
            error = z.scalar(0, k) - target.scalar(0, k)  # eq. 5
            squares.set(squares.get() + error * error)
            delta[0, k] = slope(z.scalar(0, k)) * factor * error  # eq. 6
        product_transposed(self.work["y.error"].at(1), delta, self.weights["zy"], 1, self.units.y)
        product(out, y.T, delta, (self.units.y, 1, out.stride), plus=out)  # eq. 11
