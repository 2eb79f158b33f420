"""Two ways to hold the states of segments that step together. Both offer the same operations.

Segments are independent at the symbol level, since each restarts from x(0). Stepping several at
once hides latency, and turns a large layer's work into matrix-matrix products.

A block is one step's values for all the group's segments, indexed by `for i in group.vectors()`.
"""

from collections.abc import Callable, Iterator
from typing import Any

from rnn_kernels import simd
from rnn_kernels.simd import fma, shuffle
from rnn_kernels.smrnn.flow import Variable, each, loop
from rnn_kernels.smrnn.matrices import Matrix, fold, product, product_transposed
from rnn_kernels.tracing import Value

RowOf = Callable[[Any], Any]  # from a segment of the group to a row of a table


class Stored:
    """A block in memory."""

    def __init__(self, matrix: Matrix, lanes: int):
        self.matrix, self.lanes = matrix, lanes

    def __getitem__(self, i: Any) -> Value:
        return self.matrix.load(0, i * self.lanes, self.lanes)

    def __setitem__(self, i: Any, x: Value) -> None:
        self.matrix[0, i * self.lanes] = x


class Rows:
    """A row for each segment, with units along the lanes. Serves any size."""

    def __init__(self, weights: Matrix, units: Any, count: Any, scratch: Matrix):
        self.weights, self.units, self.count, self.scratch = weights, units, count, scratch
        self.size = count * weights.stride  # of a block
        self.blocks_taken = 0

    def vectors(self) -> Iterator[Any]:
        return each(self.size // self.weights.lanes)

    def stored(self, memory: Matrix, t: Any) -> Stored:
        return Stored(memory.at(0, t * self.size), memory.lanes)

    def block(self) -> Any:
        self.blocks_taken += 1
        return self.stored(self.scratch, self.blocks_taken - 1)

    def gather(self, table: Matrix, row_of: RowOf) -> Any:
        block = self.block()
        for s in each(self.count):
            row = table.at(row_of(s))
            for j in table.columns():
                block.matrix[s, j] = row[0, j]
        return block

    def scatter(self, block: Any, table: Matrix, row_of: RowOf, add: bool) -> None:
        for s in each(self.count):
            row = table.at(row_of(s))
            for j in table.columns():
                row[0, j] = row[0, j] + block.matrix[s, j] if add else block.matrix[s, j]

    def recur(self, state: Any, plus: Any) -> Any:
        """W state + plus."""
        out, w = self.block(), self.weights
        product(out.matrix, state.matrix, w, self.count, self.units, w.stride, plus.matrix)
        return out

    def recur_back(self, delta: Any, out: Any) -> None:
        """out = Wᵀ delta."""
        product_transposed(out.matrix, delta.matrix, self.weights, self.count, self.units)

    def add_outer(self, out: Matrix, states: Matrix, deltas: Matrix, steps: Any) -> None:
        """out += the sum of state ⊗ delta over all steps and segments."""
        product(out, states.T, deltas, self.units, steps * self.count, out.stride, plus=out)


class Held:
    """A block in registers."""

    def __init__(self, values: list[Value]):
        self.variables = [Variable(x) for x in values]

    def __getitem__(self, i: int) -> Value:
        return self.variables[i].get()

    def __setitem__(self, i: int, x: Value) -> None:
        self.variables[i].set(x)


def _swapped(x: Value) -> Value:
    assert x.lanes
    return shuffle(x, x, [i ^ 1 for i in range(x.lanes)])


def _joined(parts: list[Value]) -> Value:
    while len(parts) > 1:
        lanes = range(2 * (parts[0].lanes or 0))
        parts = [shuffle(a, b, lanes) for a, b in zip(parts[::2], parts[1::2], strict=True)]
    return parts[0]


def _exchange(a: Value, b: Value) -> list[Value]:
    """Transposes each 2x2 arrangement of pairs, and so undoes itself."""
    assert a.lanes
    low = [i + (a.lanes - 2) * (i // 2 % 2) for i in range(a.lanes)]
    return [shuffle(a, b, low), shuffle(a, b, [i + 2 for i in low])]


def spread(weights: Matrix, units: int, out: Matrix) -> None:
    """For `Pairs`: the diagonal and the antidiagonal of each 2x2 block, repeated across a row."""
    lanes = out.stride
    for p in range(units // 2):
        for q in range(units // 2):
            a, b = (weights.load(2 * q + k, 2 * p, 2) for k in (0, 1))
            a, b = (shuffle(x, x, [0, 1] * (lanes // 2)) for x in (a, b))
            blend = [i + lanes * (i % 2) for i in range(lanes)]
            out[p * units + 2 * q, 0] = shuffle(a, b, blend)
            out[p * units + 2 * q + 1, 0] = shuffle(b, a, blend)


class Pairs:
    """For small layers: a vector holds two units of several segments, so that no lane is padding.

    Ten units of four segments fill five 8-lane registers, where rows would take eight. `stacks`
    such sets of registers step side by side.
    """

    def __init__(self, spread_weights: Matrix, units: int, lanes: int, stacks: int):
        self.weights, self.units, self.lanes, self.stacks = spread_weights, units, lanes, stacks
        self.pairs, self.count = units // 2, stacks * lanes // 2
        self.size = self.count * units
        self.zero = spread_weights.constant(-0.0, lanes)

    def vectors(self) -> Iterator[Any]:
        return each(self.stacks * self.pairs)

    def stored(self, memory: Matrix, t: Any) -> Stored:
        return Stored(memory.at(0, t * self.size), self.lanes)

    def block(self) -> Any:
        return Held([self.zero] * (self.stacks * self.pairs))

    def _rows(self, table: Matrix, row_of: RowOf, stack: int) -> list[Matrix]:
        return [table.at(row_of(stack * self.lanes // 2 + s)) for s in range(self.lanes // 2)]

    def gather(self, table: Matrix, row_of: RowOf) -> Any:
        values = []
        for stack in range(self.stacks):
            rows, pairs = self._rows(table, row_of, stack), []
            for j in range(0, self.units, 4):
                fours = [row.load(0, j, 4) for row in rows]
                pairs += _exchange(_joined(fours[::2]), _joined(fours[1::2]))
            values += pairs[: self.pairs]
        return Held(values)

    def scatter(self, block: Any, table: Matrix, row_of: RowOf, add: bool) -> None:
        for stack in range(self.stacks):
            rows = self._rows(table, row_of, stack)
            pairs = [block[stack * self.pairs + p] for p in range(self.pairs)] + [self.zero]
            for j in range(0, self.units, 4):
                halves = _exchange(*pairs[j // 2 : j // 2 + 2])
                for s, row in enumerate(rows):
                    x = shuffle(halves[s % 2], halves[s % 2], range(s // 2 * 4, s // 2 * 4 + 4))
                    row[0, j] = row.load(0, j, 4) + x if add else x

    def _weight(self, receiver: int, sender: int, crossed: int) -> Value:
        return self.weights.load(receiver * self.units + 2 * sender + crossed, 0, self.lanes)

    def recur(self, state: Any, plus: Any) -> Any:
        values = []
        for base in range(0, self.stacks * self.pairs, self.pairs):
            straight = [plus[base + p] for p in range(self.pairs)]
            crossed = [self.zero] * self.pairs
            for q in range(self.pairs):
                x, other = state[base + q], _swapped(state[base + q])
                for p in range(self.pairs):
                    straight[p] = fma(self._weight(p, q, 0), x, straight[p])
                    crossed[p] = fma(self._weight(p, q, 1), other, crossed[p])
            values += [a + b for a, b in zip(straight, crossed, strict=True)]
        return Held(values)

    def recur_back(self, delta: Any, out: Any) -> None:
        for base in range(0, self.stacks * self.pairs, self.pairs):
            straight, crossed = [self.zero] * self.pairs, [self.zero] * self.pairs
            for p in range(self.pairs):
                x = delta[base + p]
                for q in range(self.pairs):
                    straight[q] = fma(self._weight(p, q, 0), x, straight[q])
                    crossed[q] = fma(self._weight(p, q, 1), x, crossed[q])
            for q in range(self.pairs):
                out[base + q] = straight[q] + _swapped(crossed[q])

    def add_outer(self, out: Matrix, states: Matrix, deltas: Matrix, steps: Any) -> None:
        one_stack = Pairs(self.weights, self.units, self.lanes, 1)
        together = (
            2 if 2 * self.pairs + 3 <= simd.REGISTERS else 1
        )  # senders that fit the registers
        for first in range(0, self.units, together):
            senders = range(first, first + together)
            sums = {j: one_stack.block() for j in senders}
            for t in loop(steps * self.stacks):
                state, delta = one_stack.stored(states, t), one_stack.stored(deltas, t)
                for j in senders:
                    x = state[j // 2]
                    x = shuffle(x, x, [i - i % 2 + j % 2 for i in range(self.lanes)])
                    for p in range(self.pairs):
                        sums[j][p] = fma(x, delta[p], sums[j][p])
            for j in senders:
                for n, x in enumerate(fold([sums[j][p] for p in range(self.pairs)], keep=2)):
                    assert x.lanes
                    out[j, n * x.lanes] = out.load(j, n * x.lanes, x.lanes) + x
