"""What drives a level: its input matrix times its input, as rows of a table.

`drive` holds W u, and `blame` collects the deltas of the steps that used each row.
"""

from typing import Any

from rnn_kernels.simd import fma
from rnn_kernels.smrnn.flow import Variable, index, loop, when
from rnn_kernels.smrnn.matrices import Matrix, product
from rnn_kernels.tracing import Array


class Frames:
    """Real-valued input: a row for each time step."""

    def __init__(self, frames: Matrix, length: Any, features: Any, drive: Matrix, blame: Matrix):
        self.frames, self.length, self.features = frames, length, features
        self.drive, self.blame = drive, blame

    def row(self, time: Any) -> Any:
        return time

    def prepare(self, weights: Matrix) -> None:
        product(self.drive, self.frames, weights, self.length, self.features, weights.stride)

    def add_gradient(self, out: Matrix, lag: Any = 0) -> None:
        """Pairs each row of `blame` with the frame `lag` steps before, and clears it."""
        pairs, blame = self.length - lag, self.blame.at(lag)
        with when(index(pairs) > 0):
            product(out, self.frames.T, blame, self.features, pairs, out.stride, plus=out)
        self.blame.clear(self.length)


class Symbols:
    """1-of-N input in -1/+1: a row for each symbol c, since W u = 2 W[:, c] - Σ W[:, k]."""

    def __init__(self, symbols: Array, count: Any, drive: Matrix, blame: Matrix):
        self.symbols, self.count, self.drive, self.blame = symbols, count, drive, blame

    def row(self, time: Any) -> Any:
        return index(self.symbols[time])

    def _encoded(self, table: Matrix, column: Any) -> Any:
        """Yields each symbol, and twice its entry less the sum of all entries."""
        total = Variable(table.constant(0))
        for c in loop(self.count):
            total.set(total.get() - table[c, column])
        for c in loop(self.count):
            yield c, fma(table[c, column], 2, total.get())

    def prepare(self, weights: Matrix) -> None:
        for j in weights.columns():
            for c, x in self._encoded(weights, j):
                self.drive[c, j] = x

    def add_gradient(self, out: Matrix) -> None:
        for j in out.columns():
            for c, x in self._encoded(self.blame, j):
                out[c, j] += x
                self.blame[c, j] = 0
