"""Segments that step together. A group hides their layout and their ragged ends from `bptt.py`."""

from collections.abc import Callable, Iterator
from typing import Any

from rnn_kernels.codegen.flow import Variable, each, known, least, when
from rnn_kernels.codegen.matrices import Matrix
from rnn_kernels.codegen.simd import full_like, maximum, select
from rnn_kernels.codegen.tracing import Value
from rnn_kernels.smrnn.layouts import Pairs, RowOf, Rows
from rnn_kernels.smrnn.machine import Sequence

NOWHERE = 0  # a row of the tails that is never read, and of their errors that is always zero


class Layer:
    """A number for each unit of each segment of a group. Index it with `Group.vectors()`."""

    def __init__(self, stacks: list):
        self.stacks = stacks

    def __getitem__(self, place: tuple[int, Any]) -> Value:
        return self.stacks[place[0]][place[1]]

    def __setitem__(self, place: tuple[int, Any], x: Value) -> None:
        self.stacks[place[0]][place[1]] = x


class Group:
    """The segments from `first` on, in one or more stacks of the layout's size.

    Lanes past the last segment have length 0. In a table of tails, segment n, from 1, has row n.
    """

    def __init__(
        self, layout: Rows | Pairs, stacks: int, sequence: Sequence, first: Any, history: Matrix
    ):
        self.layout, self.stacks, self.first, self.history = layout, range(stacks), first, history
        self.count = stacks * layout.count
        self.head: Callable = lambda s: sequence.head(least(first + s, sequence.segments))
        if known(self.count):  # load them once
            self.head = [self.head(s) for s in range(self.count + 1)].__getitem__
        most, fewest = Variable(0), Variable(self._length(0))
        for s in each(self.count):
            length = self._length(s)
            most.set(maximum(most.get(), length))
            fewest.set(select((length > 0) & (length < fewest.get()), length, fewest.get()))
        self.steps, self.shortest = most.get(), fewest.get()

    def _length(self, s: Any) -> Value:
        return self.head(s + 1) - self.head(s)

    def vectors(self) -> Iterator[tuple[int, Any]]:
        for k in self.stacks:
            for i in self.layout.vectors():
                yield k, i

    def layer(self) -> Layer:
        """Room for one, in registers if it fits."""
        return Layer([self.layout.block() for _ in self.stacks])

    def zeros(self) -> Layer:
        layer = self.layer()
        for i in self.vectors():
            layer[i] = full_like(layer[i], 0)
        return layer

    def stored(self, memory: Matrix, t: Any) -> Layer:
        """Number t of those that lie there."""
        return Layer([self.layout.stored(memory, t * len(self.stacks) + k) for k in self.stacks])

    def state(self, t: Any) -> Layer:
        """The state after t steps, kept for the backward pass."""
        return self.stored(self.history, t)

    def split_slopes(self, t: Any) -> tuple[Layer, Layer]:
        """Step t's f' at the recurrent part of the activation, and at the input's part."""
        return self.state(self.steps + 1 + t), self.state(2 * self.steps + 1 + t)

    def _rows(self, stack: int, row_of: RowOf) -> RowOf:
        return lambda s: row_of(s + stack * self.layout.count if stack else s)

    def gather(self, table: Matrix, row_of: RowOf) -> Layer:
        """A row of the table for each segment."""
        return Layer([self.layout.gather(table, self._rows(k, row_of)) for k in self.stacks])

    def scatter(self, layer: Layer, table: Matrix, row_of: RowOf, add: bool = True) -> None:
        """Adds each segment's units to a row of the table, or stores them there."""
        for k, block in enumerate(layer.stacks):
            self.layout.scatter(block, table, self._rows(k, row_of), add)

    def reading(self, inputs: Any, t: Any) -> RowOf:
        """The row of each segment's input at step t."""
        return lambda s: inputs.row(self.head(s) + t)

    def _ending(self, t: Any) -> RowOf:
        return lambda s: select(self._length(s) == t + 1, self.first + s + 1, NOWHERE)

    def store_tails(self, state: Layer, tails: Matrix, t: Value) -> None:
        """Those of the segments whose last step is t."""
        with when(t + 1 >= self.shortest):
            self.scatter(state, tails, self._ending(t), add=False)

    def add_tail_errors(self, error: Layer, errors: Matrix, t: Value) -> None:
        """Those of the segments whose last step is t."""
        with when(t + 1 >= self.shortest):
            arriving = self.gather(errors, self._ending(t))
            for i in self.vectors():
                error[i] += arriving[i]

    def recur(self, state: Layer, plus: Layer) -> Layer:
        """W state + plus."""
        return Layer(self.layout.recur(state.stacks, plus.stacks))

    def recur_back(self, delta: Layer, out: Layer) -> None:
        """out = Wᵀ delta."""
        self.layout.recur_back(delta.stacks, out.stacks)

    def add_outer(self, out: Matrix, deltas: Matrix) -> None:
        """out += the sum over all steps and segments of the state before the step ⊗ its delta."""
        self.layout.add_outer(out, self.history, deltas, self.steps * len(self.stacks))
