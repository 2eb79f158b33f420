"""The forward pass (eq. 1-3) and eBPTT (eq. 5-21).

The network is two simple recurrent levels, so one `Level` serves for both: the symbol level runs
over each segment, and the segment level over one "segment" whose inputs are the tails.
"""

from collections.abc import Callable, Iterator
from typing import Any

from rnn_kernels.codegen import simd
from rnn_kernels.codegen.elementary import sigmoid, slope
from rnn_kernels.codegen.flow import Variable, each, index, known, least, loop, repeat, when
from rnn_kernels.codegen.matrices import Matrix, transpose
from rnn_kernels.codegen.products import product_transposed
from rnn_kernels.codegen.simd import maximum, select
from rnn_kernels.codegen.tracing import Value
from rnn_kernels.smrnn.inputs import Frames
from rnn_kernels.smrnn.layouts import Pairs, RowOf, Rows, spread
from rnn_kernels.smrnn.machine import Machine, Sequence
from rnn_kernels.smrnn.memory import GROUP

Layout = Rows | Pairs
NARROW = 32  # bytes in the smallest vector of pairs: four segments in float32
NOWHERE = 0  # the row of `tail` that is never read, and of `error` that is always zero


class Group:
    """Segments that step together, from `first` on, in one or more stacks of the layout's size.

    Lanes past the last segment have length 0.
    """

    def __init__(
        self, layout: Layout, stacks: int, sequence: Sequence, first: Any, history: Matrix
    ):
        self.layout, self.stacks, self.first, self.history = layout, range(stacks), first, history
        self.count = stacks * layout.count
        self.head: Callable = lambda s: sequence.head(least(first + s, sequence.segments))
        if known(self.count):  # load them once
            self.head = [self.head(s) for s in range(self.count + 1)].__getitem__
        most, fewest = Variable(0), Variable(self.length(0))
        for s in each(self.count):
            length = self.length(s)
            most.set(maximum(most.get(), length))
            fewest.set(select((length > 0) & (length < fewest.get()), length, fewest.get()))
        self.steps, self.shortest = most.get(), fewest.get()

    def length(self, s: Any) -> Value:
        return self.head(s + 1) - self.head(s)

    def rows(self, stack: int, row_of: RowOf) -> RowOf:
        return lambda s: row_of(s + stack * self.layout.count if stack else s)

    def reading(self, stack: int, inputs: Any, t: Any) -> RowOf:
        """The row of each segment's input at step t."""
        return self.rows(stack, lambda s: inputs.row(self.head(s) + t))

    def ending(self, stack: int, t: Any) -> RowOf:
        """A segment's own row if step t is its last."""
        return self.rows(
            stack, lambda s: select(self.length(s) == t + 1, self.first + s + 1, NOWHERE)
        )

    def block(self, memory: Matrix, stack: int, t: Any) -> Any:
        return self.layout.stored(memory, t * len(self.stacks) + stack)

    def kept(self, stack: int, t: Any) -> list:
        """The state after step t, and that step's two split derivatives, if they are in use."""
        times = t + 1, self.steps + 1 + t, 2 * self.steps + 1 + t
        return [self.block(self.history, stack, time) for time in times]


class Level:
    """A simple recurrent layer, "x" or "y". Its segment n, from 1, uses row n of tail and error."""

    def __init__(self, m: Machine, name: str, sequence: Sequence, inputs: Any):
        self.m, self.name, self.sequence, self.inputs = m, name, sequence, inputs
        self.units, self.weights = getattr(m.units, name), m.weights[name + name]
        self.split = m.variant.rule == "split"
        self.start, self.tail, self.error = (self.own(part) for part in ("start", "tail", "error"))
        self.averaged = name == "y" and m.variant.readout == "mean"
        self.paired = name == "x" and known(self.units)
        self.transposed = m.work["transposed"] if name == "x" and not self.paired else None
        self.spread = Matrix(m.work["spread"].array, max(NARROW // m.itemsize, self.weights.lanes))

    def own(self, part: str) -> Matrix:
        return self.m.work[f"{self.name}.{part}"]

    def groups(self) -> Iterator[Group]:
        """Visits the sequence's segments. The caller's code is traced once for each layout."""
        segments, history = self.sequence.segments, self.own("history")
        if known(segments):
            yield Group(self._rows(segments), 1, self.sequence, 0, history)
            return
        done, used = Variable(0), Variable(0)
        for pairs, stacks, leave in self._pairings() if self.paired else [(None, 1, 0)]:
            for _ in repeat(lambda: segments - done.get() > leave):  # noqa: B023
                layout = pairs or self._rows(least(segments - done.get(), GROUP))
                group = Group(layout, stacks, self.sequence, done.get(), history.at(0, used.get()))
                yield group
                blocks = ((3 if self.split else 1) * group.steps + 1) * stacks
                done.set(done.get() + group.count)
                used.set(used.get() + blocks * layout.size)

    def _rows(self, count: Any) -> Rows:
        return Rows(self.weights, self.transposed, self.units, count, self.own("scratch"))

    def _pairings(self) -> list[tuple[Any, int, int]]:
        """Layouts, their stacks, and the segments that each leaves: double width, then single."""
        narrow = Pairs(self.spread, self.units, NARROW // self.m.itemsize)
        wide = Pairs(self.spread, self.units, self.spread.stride)
        return [(wide, 2 * narrow.lanes // wide.lanes, narrow.count), (narrow, 1, 0)]

    def prepare(self) -> None:
        """What follows from the weights alone."""
        self.m.initial_state(self.name)
        if self.paired:
            spread(self.weights, self.units, self.spread)

    def forward(self) -> None:
        """Eq. 1 or 2, for every segment."""
        for group in self.groups():
            self._forward(group, group.layout)

    def _forward(self, group: Group, layout: Layout) -> None:
        states = [layout.gather(self.start, lambda s: 0) for _ in group.stacks]
        for k, state in enumerate(states):
            for i in layout.vectors():
                group.block(group.history, k, 0)[i] = state[i]
        for t in loop(group.steps):
            readings = [group.reading(k, self.inputs, t) for k in group.stacks]
            drives = [layout.gather(self.inputs.drive, reading) for reading in readings]
            activations = layout.recur(states, plus=drives)
            for k, state in enumerate(states):
                drive, activation = drives[k], activations[k]
                kept_state, recurrent_slope, input_slope = group.kept(k, t)
                for i in layout.vectors():
                    state[i] = kept_state[i] = sigmoid(activation[i])
                    if self.split:
                        recurrent_slope[i] = slope(sigmoid(activation[i] - drive[i]))
                        input_slope[i] = slope(sigmoid(drive[i]))
            with when(t + 1 >= group.shortest):
                for k, state in enumerate(states):
                    layout.scatter(state, self.tail, group.ending(k, t), add=False)

    def backward(self, gradient: dict[str, Matrix], lag: Any = 0) -> None:
        """From the errors at the tails to the recurrent weights, the initial state and the inputs.

        Each input's delta is credited to the input `lag` steps before.
        """
        self.start.at(1).clear(1)
        if self.transposed:
            transpose(self.transposed, self.weights, self.units, self.units)
        for group in self.groups():
            self._backward(group, group.layout, gradient[self.name + self.name], lag)
        out = gradient[f"a_{self.name}"]
        for j in out.columns():
            out[0, j] += slope(self.start[0, j]) * self.start[1, j]  # eq. 14, 21

    def _backward(self, group: Group, layout: Layout, out: Matrix, lag: Any) -> None:
        errors, deltas = [layout.block() for _ in group.stacks], self.own("delta")
        for error in errors:
            for i in layout.vectors():
                error[i] = simd.full_like(error[i], 0)
        for back in loop(group.steps):
            t = group.steps - 1 - back
            with when((t + 1 >= group.shortest) | self.averaged):
                for k, error in enumerate(errors):
                    arriving = layout.gather(
                        self.error, group.ending(k, group.steps - 1 if self.averaged else t)
                    )
                    for i in layout.vectors():
                        error[i] += arriving[i]
            recurrent_deltas = [layout.block() for _ in group.stacks]
            for k, error in enumerate(errors):
                delta, kept_delta = recurrent_deltas[k], group.block(deltas, k, t)
                input_delta = layout.block() if self.split else delta
                state, recurrent_slope, input_slope = group.kept(k, t)
                for i in layout.vectors():  # eq. 7-10, 15-18
                    if self.split:
                        input_delta[i] = input_slope[i] * error[i]
                    derivative = recurrent_slope[i] if self.split else slope(state[i])
                    delta[i] = kept_delta[i] = derivative * error[i]
                with when(t >= lag):
                    earlier = group.reading(k, self.inputs, t - lag)
                    layout.scatter(input_delta, self.inputs.blame, earlier, add=True)
            layout.recur_back(recurrent_deltas, out=errors)
        for error in errors:
            layout.scatter(error, self.start, lambda s: 1, add=True)
        blocks = group.steps * len(group.stacks)
        layout.add_outer(out, group.history, deltas, blocks)  # eq. 12, 19


class Unrolled:
    """The network on one sequence, keeping every state."""

    def __init__(self, m: Machine, sequence: Sequence):
        self.m, self.segments = m, sequence.segments
        tables = m.work["y.drive"], m.work["y.blame"]
        tails = Frames(m.work["x.tail"].at(1), self.segments, m.units.x, *tables)
        self.x = Level(m, "x", sequence, m.inputs(sequence))
        self.y = Level(m, "y", Sequence(1, lambda n: index(n * self.segments)), tails)

    def forward(self, new_weights: Value) -> Matrix:
        """Returns y at the end of the sequence, or its mean over the segments."""
        with when(new_weights | isinstance(self.x.inputs, Frames)):
            self.x.inputs.prepare(self.m.weights["xu"])
        with when(new_weights):
            self.x.prepare()
            self.y.prepare()
        self.x.forward()
        self.y.inputs.prepare(self.m.weights["yx"])
        self.y.forward()
        y = self.y.tail.at(1)
        if self.y.averaged:
            y.clear(1)
            for n in loop(self.segments):
                for j in y.columns():
                    y[0, j] += self.y.own("history")[n + 1, j] / self.segments
        return y

    def backward(self, gradient: dict[str, Matrix]) -> None:
        m, x, y = self.m, self.x, self.y
        if y.averaged:
            for j in y.error.columns():
                y.error[1, j] /= self.segments
        y.backward(gradient)
        product_transposed(x.error.at(1), y.inputs.blame, m.weights["yx"], self.segments, m.units.x)
        y.inputs.add_gradient(gradient["yx"], lag=m.previous_tail)  # eq. 13
        x.backward(gradient, lag=m.previous_input)
        x.inputs.add_gradient(gradient["xu"])  # eq. 20
