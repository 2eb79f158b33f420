"""A group of sequences that step together, and the tables that hold their values."""

from typing import Any, NamedTuple

from rnn_kernels.cells import layouts, memory
from rnn_kernels.cells.layouts import Place
from rnn_kernels.cells.program import Program, Slot
from rnn_kernels.codegen.flow import Variable, index, least, loop
from rnn_kernels.codegen.matrices import Matrix
from rnn_kernels.codegen.simd import maximum, minimum, select
from rnn_kernels.codegen.tracing import Array, Value, convert


class Context(NamedTuple):
    """What is the same for all groups."""

    program: Program
    variant: memory.Variant
    extent: memory.Extent
    training: bool
    weights: dict[str, Matrix]
    work: dict[str, Matrix]
    values: Array  # these three as in `training.Sequences`
    starts: Array
    first: Array

    @property
    def symbolic(self) -> bool:
        return len(self.values.shape) == 1

    def sizes(self, stack: int) -> tuple[Value, Value]:
        """Its senders and receivers."""
        weights, of_input = self.program.stacks[stack]
        inputs, hidden = self.extent[:2]
        return inputs if of_input else hidden, len(weights) * hidden


class Group:
    """The sequences with the given numbers. Making it notes which steps of each are read."""

    def __init__(self, context: Context, numbers: Array, count: Any):
        program, variant, extent, training, _, work, *_ = self.context = context
        self.numbers, self.count = numbers, count
        self.layout: layouts.Units | layouts.Sequences
        if variant.layout == "units":
            self.layout = layouts.Units(count, extent.hidden, variant.lanes, training)
        else:
            self.layout = layouts.Sequences(extent.hidden, variant.lanes, work["rows"])
        self.tables = {
            name: self.layout.table(work[name].array, width)
            for name, width in memory.widths(program, variant, extent).items()
        }
        self.biases: dict[str, Matrix] = {}  # see `steps.sum_biases`
        longest, shortest = Variable(0), Variable(extent.steps)
        for row in loop(self.layout.count):
            length = self.sequence(row)[1]
            first = select(extent.mean != 0, 0, length - 1)
            work["lengths"][0, row], work["firsts"][0, row] = length, first
            work["shares"][0, row] = 1 / convert(length - first, work["shares"].array.element)
            longest.set(maximum(longest.get(), length))
            shortest.set(minimum(shortest.get(), length))
        self.steps, self.shortest = longest.get(), shortest.get()
        self.first_read = select(extent.mean != 0, 0, self.shortest - 1)

    def sequence(self, row: Any) -> tuple[Array, Value]:
        """Its values and length. Rows past the group's end repeat its last sequence."""
        context, n = self.context, self.numbers[least(row, self.count - 1)]
        start, end = context.starts[context.first[n]], context.starts[context.first[n + 1]]
        width = 1 if context.symbolic else context.extent.inputs
        return context.values.at(start * width), end - start

    def symbol(self, row: Value, t: Value) -> Value:
        symbols, length = self.sequence(row)
        return index(symbols[least(t, length - 1)])

    def block(self, slot: Slot, t: Any, in_chunk: Any = 0) -> Matrix:
        """The slot's values at step t, which has the given position in its chunk."""
        t = t + slot.later
        steps = {"history": t if self.context.training else t & 1, "input": t, "delta": in_chunk}
        block = self.tables[slot.table].at(steps.get(slot.kind, 0)).block
        return self.layout.from_unit(block, slot.gate * self.context.extent.hidden)

    def clear(self, *tables: str) -> None:
        """Fills their first blocks with zeros."""
        for place in self.layout.places():
            for name in tables:
                self.tables[name].block[place] = 0

    def running(self, t: Value, place: Place) -> Value:
        return self.layout.of_sequences(self.context.work["lengths"], place) > t

    def share(self, t: Value, place: Place) -> Value:
        """How much of the state after step t the output layer reads."""
        first, share = (
            self.layout.of_sequences(self.context.work[name], place)
            for name in ("firsts", "shares")
        )
        return select((first <= t) & self.running(t, place), share, 0)
