"""Two ways to hold the states of segments that step together. Both offer the same operations.

Segments are independent at the symbol level, since each restarts from x(0). Stepping several at
once hides latency, and turns a large layer's work into matrix-matrix products.

A block is one step's values for all the group's segments, indexed by `for i in layout.vectors()`.
"""

import itertools
from collections.abc import Callable, Iterator
from functools import reduce
from operator import add
from typing import Any

from rnn_kernels.codegen import simd
from rnn_kernels.codegen.flow import Variable, each, loop, together
from rnn_kernels.codegen.matrices import Matrix, exchange, fold
from rnn_kernels.codegen.products import product, product_transposed
from rnn_kernels.codegen.simd import fma, shuffle
from rnn_kernels.codegen.tracing import Value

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
    """A row for each segment, with units along the lanes. Serves any size, as a single stack."""

    def __init__(self, weights: Matrix, back: Matrix | None, units: Any, count: Any, room: Matrix):
        """`back` is the transposed weights, where they are used enough to be worth making."""
        self.weights, self.back, self.units, self.count = weights, back, units, count
        self.size = count * weights.stride  # of a block
        self.room, self.blocks_taken = room, 0

    def vectors(self) -> Iterator[Any]:
        return together(self.size // self.weights.lanes)

    def stored(self, memory: Matrix, t: Any) -> Stored:
        return Stored(memory.at(0, t * self.size), memory.lanes)

    def block(self) -> Any:
        self.blocks_taken += 1
        return self.stored(self.room, self.blocks_taken - 1)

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

    def recur(self, states: list, plus: list) -> list:
        """W state + plus, for each stack."""
        out, w = self.block(), self.weights
        product(out.matrix, states[0].matrix, w, (self.count, self.units, w.stride), plus[0].matrix)
        return [out]

    def recur_back(self, deltas: list, out: list) -> None:
        """out = Wᵀ delta, for each stack."""
        error, delta = out[0].matrix, deltas[0].matrix
        if self.back:
            product(error, delta, self.back, (self.count, self.units, error.stride))
        else:
            product_transposed(error, delta, self.weights, self.count, self.units)

    def add_outer(self, out: Matrix, states: Matrix, deltas: Matrix, blocks: Any) -> None:
        """out += the sum of state ⊗ delta over all steps and segments."""
        product(out, states.T, deltas, (self.units, blocks * self.count, out.stride), plus=out)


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


def _spread_row(units: int, receiver: int, sender: int, crossed: bool, back: bool) -> int:
    """Three rows for each 2x2 block: its diagonal, and its antidiagonal for either direction."""
    p, q = (sender, receiver) if back else (receiver, sender)
    return 3 * (p * units // 2 + q) + crossed * (1 + back)


def spread(weights: Matrix, units: int, out: Matrix) -> None:
    """The weights as `Pairs` multiplies by them: two at a time, repeated across a vector."""
    lanes = out.stride
    blend = [i + lanes * (i % 2) for i in range(lanes)]
    for p, q in itertools.product(range(units // 2), repeat=2):
        a, b = (weights.load(2 * q + k, 2 * p, 2) for k in (0, 1))
        a, b = (shuffle(x, x, [0, 1] * (lanes // 2)) for x in (a, b))
        out[_spread_row(units, p, q, False, False), 0] = shuffle(a, b, blend)
        out[_spread_row(units, p, q, True, False), 0] = crossed = shuffle(b, a, blend)
        out[_spread_row(units, q, p, True, True), 0] = _swapped(crossed)


class Pairs:
    """For small layers: a vector holds two units of several segments, so that no lane is padding.

    Ten units of four segments fill five 8-lane registers, where rows would take eight.
    """

    def __init__(self, spread_weights: Matrix, units: int, lanes: int):
        self.weights, self.units, self.lanes = spread_weights, units, lanes
        self.pairs, self.count = range(units // 2), lanes // 2
        self.size = self.count * units
        self.zero = spread_weights.constant(-0.0, lanes)

    def vectors(self) -> Iterator[Any]:
        return together(len(self.pairs))

    def stored(self, memory: Matrix, t: Any) -> Stored:
        return Stored(memory.at(0, t * self.size), self.lanes)

    def block(self) -> Any:
        return Held([self.zero for _ in self.pairs])

    def gather(self, table: Matrix, row_of: RowOf) -> Any:
        rows, pairs = [table.at(row_of(s)) for s in range(self.count)], []
        for j in range(0, self.units, 4):
            fours = [row.load(0, j, 4) for row in rows]
            pairs += exchange(_joined(fours[::2]), _joined(fours[1::2]), 2)
        return Held(pairs[: len(self.pairs)])

    def scatter(self, block: Any, table: Matrix, row_of: RowOf, add: bool) -> None:
        rows = [table.at(row_of(s)) for s in range(self.count)]
        for first in self.pairs[::4]:
            pairs = [block[p] for p in self.pairs[first : first + 4]]
            pairs += [self.zero] * (len(pairs) == 3)
            whole = _joined(pairs)
            for s, row in enumerate(rows):
                lanes = [p * self.lanes + 2 * s + k for p in range(len(pairs)) for k in (0, 1)]
                x = shuffle(whole, whole, lanes)
                row[0, 2 * first] = row.load(0, 2 * first, len(lanes)) + x if add else x

    def _times(self, blocks: list, plus: list, back: bool) -> list[list[Value]]:
        """Stacks share each load of a weight. One alone keeps twice the sums, to hide latency."""
        weights = self.weights.afresh()
        ways = 2 // len(blocks)
        sums = [[start, [self.zero for _ in self.pairs]][:ways] for start in plus]
        for q in self.pairs:
            for crossed in (False, True):
                sent = [_swapped(block[q]) if crossed else block[q] for block in blocks]
                for p in self.pairs:
                    w = weights.load(_spread_row(self.units, p, q, crossed, back), 0, self.lanes)
                    for x, stack in zip(sent, sums, strict=True):
                        stack[crossed % ways][p] = fma(w, x, stack[crossed % ways][p])
        return [[reduce(add, parts) for parts in zip(*stack, strict=True)] for stack in sums]

    def recur(self, states: list, plus: list) -> list:
        plus = [[block[p] for p in self.pairs] for block in plus]
        return [Held(values) for values in self._times(states, plus, back=False)]

    def recur_back(self, deltas: list, out: list) -> None:
        zeros = [[self.zero for _ in self.pairs] for _ in deltas]
        for block, values in zip(out, self._times(deltas, zeros, back=True), strict=True):
            for p, x in enumerate(values):
                block[p] = x

    def add_outer(self, out: Matrix, states: Matrix, deltas: Matrix, blocks: Any) -> None:
        """Takes as many senders at a time as have room for their sums in the registers.

        Where a register holds two blocks' worth of lanes, it serves two senders.
        """
        lanes, abreast = self.lanes, max(1, min(2, out.lanes // self.lanes))
        fitting = abreast * (2 if self.units + 3 <= simd.REGISTERS else 1)
        for first in range(0, self.units, fitting):
            senders = range(first, min(first + fitting, self.units), abreast)
            sums = {j: Held([_joined([self.zero] * abreast) for _ in self.pairs]) for j in senders}
            for t in loop(blocks):
                state, delta = self.stored(states, t), self.stored(deltas, t)
                for j in senders:
                    picks = [i & ~1 | (j + k) % 2 for k in range(abreast) for i in range(lanes)]
                    sent = shuffle(state[j // 2], state[j // 2], picks)
                    for p in self.pairs:
                        sums[j][p] = fma(sent, _joined([delta[p]] * abreast), sums[j][p])
            for j in senders:
                folded = fold([sums[j][p] for p in self.pairs], keep=2, parts=abreast)
                for (n, x), k in itertools.product(enumerate(folded), range(abreast)):
                    part = shuffle(x, x, range(k * lanes, (k + 1) * lanes))
                    out[j + k, n * lanes] = out.load(j + k, n * lanes, lanes) + part
