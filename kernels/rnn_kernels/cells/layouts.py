"""Two ways to hold the values of sequences that step together. Both offer the same operations.

A block is one step's values for all the group's sequences, and a table is block after block.
"""

from collections.abc import Iterator
from typing import Any, NamedTuple

from rnn_kernels.codegen.flow import each, known, least, loop, together
from rnn_kernels.codegen.matrices import Matrix, transpose, transposed
from rnn_kernels.codegen.products import Factors, add_dot_products, product, sum_of_products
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
    """Blocks are [sequence][unit]. Best for large layers and for small batches.

    A stack's gates follow each other without padding, so a gate's last vector overlaps the next.
    """

    def __init__(self, count: Any, hidden: Value, lanes: int, training: bool):
        self.count, self.hidden, self.lanes, self.training = count, hidden, lanes, training

    def table(self, array: Array, width: Any) -> Table:
        return Table(Matrix(array, width), self.count * width)

    def from_unit(self, block: Matrix, unit: Any) -> Matrix:
        return block.at(0, unit)

    def by_sequence(self, block: Matrix) -> Matrix:
        """For scalars, as [sequence][unit]."""
        return block

    def repeated(self, row: Matrix, size: Any, room: Matrix) -> Matrix:
        """A block with this row for every sequence, made in `room` if need be."""
        return Matrix(row.array, 0)

    def places(self) -> Iterator[Place]:
        """A row's last vector comes first, so that what it overlaps is stored later."""
        last = round_up(self.hidden, self.lanes) - self.lanes
        for row in each(self.count):
            for unit in loop(last, -self.lanes, self.lanes):
                yield row, select(unit < 0, last, unit)

    def of_units(self, row: Matrix, place: Place) -> Value:
        """From a row with a number for each unit."""
        return row[0, place[1]]

    def of_sequences(self, row: Matrix, place: Place) -> Value:
        """From a row with a number for each sequence."""
        return row.constant(row.scalar(0, place[0]))

    def unpadded(self, x: Value, place: Place) -> Value:
        """0 in the lanes of no unit, where the cell may well have divided by zero."""
        return select(lane_numbers(self.lanes) < self.hidden - place[1], x, 0)

    def multiply(self, out: Matrix, terms: list[Factors], size: Any, plus: Matrix | None) -> None:
        """out = plus + the sum of W x, for `size` receivers. A term is x, W and its senders."""
        if len(terms) == 1 and not known(self.count):
            # An empty term costs less than compiling a second subroutine.
            terms = [terms[0]._replace(inner=0), *terms]
        # A prediction keeps one order of sums, so that it does not depend on its companions.
        shape = self.count, round_up(size, self.lanes)
        sum_of_products(out, terms, shape, plus, any_order=self.training)

    def as_rows(self, block: Matrix, size: Any) -> Matrix:
        """For vectors, as [sequence][unit]."""
        return block

    def rows_to_fill(self, block: Matrix, size: Any) -> Iterator[tuple[Value, Matrix]]:
        """Each sequence, and a row to fill for it. The rows end up in the block."""
        for row in each(self.count):
            yield row, block.at(row)

    def add_outer(self, out: Matrix, x: Table, deltas: Table, steps: Any, sizes: tuple) -> None:
        """out += the sum of x ⊗ delta over the sequences and steps."""
        sizes = sizes[0], steps * self.count, round_up(sizes[1], self.lanes)
        product(out, x.block.T, deltas.block, sizes, plus=out)

    def gather(self, out: Table, frames: Any, features: Value, steps: Value) -> None:
        """`frames(n)` is the array and length of sequence n.

        Past its end its last frame repeats, since at an input of 0 a cell may have no derivative.
        """
        for t in loop(steps):
            for row in each(self.count):
                values, length = frames(row)
                frame = values.at(least(t, length - 1) * features)
                for j in loop(features, step=self.lanes):
                    out.at(t).block[row, j] = load_first(frame.at(j), features - j, self.lanes)


class Sequences:
    """Blocks are [unit][sequence], two vectors wide, so that a small layer needs no padding."""

    def __init__(self, hidden: Value, lanes: int, rows: Matrix):
        """`rows` is room for one block, transposed."""
        self.count, self.hidden, self.lanes, self.rows = 2 * lanes, hidden, lanes, rows

    def table(self, array: Array, width: Any) -> Table:
        return Table(Matrix(array, self.count), self.count * width)

    def from_unit(self, block: Matrix, unit: Any) -> Matrix:
        return block.at(unit)

    def by_sequence(self, block: Matrix) -> Matrix:
        return block.T

    def repeated(self, row: Matrix, size: Any, room: Matrix) -> Matrix:
        for unit in loop(size):
            for column in room.columns():
                room[unit, column] = self.of_units(row, (unit, column))
        return room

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

    def multiply(self, out: Matrix, terms: list[Factors], size: Any, plus: Matrix | None) -> None:
        terms = [Factors(weights.T, x, senders) for x, weights, senders in terms]
        sum_of_products(out, terms, (size, self.count), plus)

    def as_rows(self, block: Matrix, size: Any) -> Matrix:
        transpose(self.rows, block, size, self.count)
        return self.rows

    def rows_to_fill(self, block: Matrix, size: Any) -> Iterator[tuple[Value, Matrix]]:
        for row in loop(self.count):
            yield row, self.rows.at(row)
        transpose(block, self.rows, self.count, size)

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
            for lane in loop(first + self.lanes, first):
                for i in loop(steps * features, frames(lane)[1] * features):
                    out.block[i, lane] = out.block.scalar(i - features, lane)
