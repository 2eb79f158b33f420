"""Two ways to hold the values of sequences that step together. Both offer the same operations.

A block is one step's values for all the group's sequences, and a table is block after block.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from rnn_kernels.codegen.flow import loop, together
from rnn_kernels.codegen.matrices import Matrix, add_dot_products, product, transposed
from rnn_kernels.codegen.simd import lane_numbers, load_first, select
from rnn_kernels.codegen.tracing import Array, Value
from rnn_kernels.training.memory import round_up


class Table(NamedTuple):
    """A block, and how far on the next step's lies."""

    block: Matrix
    jump: Any

    def at(self, step: Any) -> "Table":
        return Table(self.block.at(0, step * self.jump), self.jump)


Place = tuple[Any, Any]  # of one vector in a block


class Units:
    """Blocks are [sequence][unit]. Best for large layers, small batches, and symbols."""

    def __init__(self, count: Value, hidden: Value, lanes: int):
        self.count, self.hidden, self.lanes = count, hidden, lanes

    def table(self, array: Array, room: Any) -> Table:
        return Table(Matrix(array, room), self.count * room)

    def from_unit(self, block: Matrix, unit: Any) -> Matrix:
        return block.at(0, unit)

    def by_sequence(self, block: Matrix) -> Matrix:
        """For scalars, as [sequence][unit]."""
        return block

    def places(self) -> Iterator[Place]:
        for row in loop(self.count):
            for unit in loop(self.hidden, step=self.lanes):
                yield row, unit

    def of_units(self, row: Matrix, place: Place) -> Value:
        """From a row with a number for each unit."""
        return row[0, place[1]]

    def of_sequences(self, row: Matrix, place: Place) -> Value:
        """From a row with a number for each sequence."""
        return row.constant(row.scalar(0, place[0]))

    def unpadded(self, x: Value, place: Place) -> Value:
        """0 in the lanes of no unit, where the cell may well have divided by zero."""
        return select(lane_numbers(self.lanes) < self.hidden - place[1], x, 0)

    def multiply(self, out: Matrix, weights: Matrix, x: Matrix, sizes: tuple, add: bool) -> None:
        """out = W x, or out += W x. `sizes` and the weights are (senders, receivers)."""
        columns = round_up(sizes[1], self.lanes)
        product(out, x, weights, (self.count, sizes[0], columns), plus=out if add else None)

    def add_outer(self, out: Matrix, x: Table, deltas: Table, steps: Any, sizes: tuple) -> None:
        """out += the sum of x ⊗ delta over the sequences and steps."""
        sizes = sizes[0], steps * self.count, round_up(sizes[1], self.lanes)
        product(out, x.block.T, deltas.block, sizes, plus=out)

    def gather(self, out: Table, frames: Any, features: Value, steps: Value) -> None:
        """`frames(n)` is the array and length of sequence n. Zeros follow its end."""
        for row in loop(self.count):
            values, length = frames(row)
            for t in loop(steps):
                for j in loop(features, step=self.lanes):
                    left = select(t < length, features - j, 0)
                    x = load_first(values.at(t * features + j), left, self.lanes)
                    out.at(t).block[row, j] = x


class Sequences:
    """Blocks are [unit][sequence], two vectors wide, so that a small layer needs no padding."""

    def __init__(self, hidden: Value, lanes: int):
        self.count, self.hidden, self.lanes = 2 * lanes, hidden, lanes

    def table(self, array: Array, room: Any) -> Table:
        return Table(Matrix(array, self.count), self.count * room)

    def from_unit(self, block: Matrix, unit: Any) -> Matrix:
        return block.at(unit)

    def by_sequence(self, block: Matrix) -> Matrix:
        return block.T

    def places(self) -> Iterator[Place]:
        for unit in loop(self.hidden):
            for column in together(self.count, self.lanes):
                yield unit, column

    def of_units(self, row: Matrix, place: Place) -> Value:
        return row.constant(row.scalar(0, place[0]))

    def of_sequences(self, row: Matrix, place: Place) -> Value:
        return row[0, place[1]]

    def unpadded(self, x: Value, place: Place) -> Value:
        return x

    def multiply(self, out: Matrix, weights: Matrix, x: Matrix, sizes: tuple, add: bool) -> None:
        product(out, weights.T, x, (sizes[1], sizes[0], self.count), plus=out if add else None)

    def add_outer(self, out: Matrix, x: Table, deltas: Table, steps: Any, sizes: tuple) -> None:
        add_dot_products(out, x.block, deltas.block, (x.jump, deltas.jump), (steps, *sizes))

    def gather(self, out: Table, frames: Any, features: Value, steps: Value) -> None:
        for first in loop(self.count, step=self.lanes):
            sequences = [frames(first + lane) for lane in range(self.lanes)]
            for i in loop(steps * features, step=self.lanes):
                square = [
                    load_first(values.at(i), length * features - i, self.lanes)
                    for values, length in sequences
                ]
                for k, x in enumerate(transposed(square)):
                    out.block[i + k, first] = x
