"""What drives a level: its input matrix times its input, as rows of a table.

`drive` holds W u, and `deltas` sums the deltas of the steps that used each row.
"""

from collections.abc import Iterator
from typing import Any

from rnn_kernels.codegen.flow import Variable, index, loop, pieces, when
from rnn_kernels.codegen.matrices import Matrix
from rnn_kernels.codegen.products import product
from rnn_kernels.codegen.simd import fma
from rnn_kernels.codegen.tracing import Array, Value


class Frames:
    """Real-valued input: a row for each time step."""

    def __init__(self, frames: Matrix, length: Any, features: Any, drive: Matrix, deltas: Matrix):
        self.frames, self.length, self.features = frames, length, features
        self.drive, self.deltas = drive, deltas

    def row(self, time: Any) -> Any:
        return time

    def prepare(self, weights: Matrix) -> None:
        product(self.drive, self.frames, weights, (self.length, self.features, weights.stride))

    def add_gradient(self, out: Matrix, lag: Any = 0) -> None:
        """Pairs each row of `deltas` with the frame `lag` steps before, and clears it."""
        pairs, deltas = self.length - lag, self.deltas.at(lag)
        with when(index(pairs) > 0):
            product(out, self.frames.T, deltas, (self.features, pairs, out.stride), plus=out)
        self.deltas.clear(self.length)


class Symbols:
    """1-of-N input in -1/+1: a row for each symbol c, since W u = 2 W[:, c] - Σ W[:, k]."""

    def __init__(self, symbols: Array, count: Any, drive: Matrix, deltas: Matrix):
        self.symbols, self.count, self.drive, self.deltas = symbols, count, drive, deltas

    def row(self, time: Any) -> Any:
        return index(self.symbols[time])

    def _encoded(self, table: Matrix) -> Iterator[tuple[tuple, Value]]:
        """Each place in the table, with twice its entry less the sum of its column."""
        for first, width in pieces(table.stride // table.lanes, 2):
            totals = {k: Variable(table.constant(0)) for k in range(width)}
            for c in loop(self.count):
                for k, total in totals.items():
                    total.set(total.get() + table[c, (first + k) * table.lanes])
            for c in loop(self.count):
                for k, total in totals.items():
                    place = c, (first + k) * table.lanes
                    yield place, fma(table[place], 2, -total.get())

    def prepare(self, weights: Matrix) -> None:
        for place, x in self._encoded(weights):
            self.drive[place] = x

    def add_gradient(self, out: Matrix) -> None:
        for place, x in self._encoded(self.deltas):
            out[place] += x
            self.deltas[place] = 0
