"""The forward pass (eq. 1-3) and eBPTT (eq. 5-21).

The network is two simple recurrent levels, so one `Level` serves for both: the symbol level runs
over each segment, and the segment level over one "segment" whose inputs are the tails.
"""

from collections.abc import Iterator
from typing import Any

from rnn_kernels.elementary import sigmoid
from rnn_kernels.simd import maximum, minimum, select
from rnn_kernels.smrnn.flow import Variable, each, index, known, least, loop, repeat, when
from rnn_kernels.smrnn.inputs import Frames
from rnn_kernels.smrnn.layouts import Pairs, Rows, spread
from rnn_kernels.smrnn.machine import Machine, Sequence, slope
from rnn_kernels.smrnn.matrices import Matrix, product_transposed
from rnn_kernels.smrnn.memory import GROUP
from rnn_kernels.tracing import Value

NOWHERE = 0  # the row of `tail` that is never read, and of `error` that is always zero


class Group:
    """Segments that step together, from `first` on. Lanes past the last segment have length 0."""

    def __init__(self, layout: Rows | Pairs, sequence: Sequence, first: Any, history: Matrix):
        self.layout, self.sequence, self.first, self.history = layout, sequence, first, history
        self.heads = [self.head(s) for s in range(layout.count + 1)] if known(layout.count) else []
        most, fewest = Variable(0), Variable(self.length(0))
        for s in each(layout.count):
            most.set(maximum(most.get(), self.length(s)))
            fewest.set(
                select(self.length(s) > 0, minimum(fewest.get(), self.length(s)), fewest.get())
            )
        self.steps, self.shortest = most.get(), fewest.get()

    def head(self, s: Any) -> Value:
        if getattr(self, "heads", None):
            return self.heads[s]
        return self.sequence.head(least(self.first + s, self.sequence.segments))

    def length(self, s: Any) -> Value:
        return self.head(s + 1) - self.head(s)

    def ending(self, t: Any) -> Any:
        """Picks a segment's own row if step t is its last."""
        return lambda s: select(self.length(s) == t + 1, index(self.first + s + 1), NOWHERE)

    def kept(self, part: int, t: Any) -> Any:
        """Part 0 is the state before step t; parts 1 and 2 are that step's split derivatives."""
        return self.layout.stored(self.history, part * (self.steps + 1) + t)


class Level:
    """A simple recurrent layer, "x" or "y". Its segment n, from 1, uses row n of tail and error."""

    def __init__(self, m: Machine, name: str, sequence: Sequence, inputs: Any):
        self.m, self.name, self.sequence, self.inputs = m, name, sequence, inputs
        self.units, self.weights = getattr(m.units, name), m.weights[name + name]
        self.split = m.variant.rule == "split"
        self.start, self.tail, self.error = (self.own(part) for part in ("start", "tail", "error"))
        self.paired = name == "x" and known(self.units)
        if self.paired:
            self.narrow = 32 // m.itemsize
            self.spread = Matrix(m.work["spread"].array, max(self.narrow, self.weights.lanes))

    def own(self, part: str) -> Matrix:
        return self.m.work[f"{self.name}.{part}"]

    def groups(self) -> Iterator[Group]:
        """Visits the sequence's segments. The caller's code is traced once for each layout."""
        segments, scratch = self.sequence.segments, self.own("scratch")
        if known(segments):
            layout = Rows(self.weights, self.units, segments, scratch)
            yield Group(layout, self.sequence, 0, self.own("history"))
            return
        done, used = Variable(0), Variable(0)
        for pairs, leave in self._pairings() if self.paired else [(None, 0)]:
            for _ in repeat(lambda leave=leave: segments - done.get() > leave):  # type: ignore[misc]
                count = least(segments - done.get(), GROUP)
                chosen = pairs or Rows(self.weights, self.units, count, scratch)
                group = Group(
                    chosen, self.sequence, done.get(), self.own("history").at(0, used.get())
                )
                yield group
                done.set(done.get() + chosen.count)
                used.set(used.get() + (3 if self.split else 1) * (group.steps + 1) * chosen.size)

    def _pairings(self) -> list[tuple[Any, int]]:
        """A wide layout, for as long as a narrow one would not take all the segments left."""
        narrow = Pairs(self.spread, self.units, self.narrow, 1)
        lanes = self.spread.stride
        wide = Pairs(self.spread, self.units, lanes, 2 * self.narrow // lanes)
        return [(wide, narrow.count), (narrow, 0)]

    def forward(self) -> None:
        """Eq. 1 or 2, for every segment."""
        self.m.initial_state(self.name)
        if self.paired:
            spread(self.weights, self.units, self.spread)
        for group in self.groups():
            self._forward(group, group.layout)

    def _forward(self, group: Group, layout: Rows | Pairs) -> None:
        state = layout.gather(self.start, lambda s: 0)
        for i in layout.vectors():
            group.kept(0, 0)[i] = state[i]
        for t in loop(group.steps):
            drive = layout.gather(self.inputs.drive, self._input(group, t))
            activation = layout.recur(state, plus=drive)
            states, recurrent_slopes, input_slopes = (
                group.kept(0, t + 1),
                *(group.kept(k, t) for k in (1, 2)),
            )
            for i in layout.vectors():
                state[i] = states[i] = sigmoid(activation[i])
                if self.split:
                    recurrent_slopes[i] = slope(sigmoid(activation[i] - drive[i]))
                    input_slopes[i] = slope(sigmoid(drive[i]))
            with when(t + 1 >= group.shortest):
                layout.scatter(state, self.tail, group.ending(t), add=False)

    def _input(self, group: Group, t: Any) -> Any:
        return lambda s: self.inputs.row(group.head(s) + t)

    def backward(self, lag: Any = 0) -> None:
        """From the errors at the tails to the recurrent weights, the initial state and the inputs.

        Each input's delta is credited to the input `lag` steps before.
        """
        self.start.at(1).clear(1)
        for group in self.groups():
            self._backward(group, group.layout, lag)
        out = self.m.step[f"a_{self.name}"]
        for j in out.columns():
            out[0, j] += slope(self.start[0, j]) * self.start[1, j]  # eq. 14, 21

    def _backward(self, group: Group, layout: Rows | Pairs, lag: Any) -> None:
        error = layout.gather(self.error, lambda s: NOWHERE)
        for back in loop(group.steps):
            t = group.steps - 1 - back
            with when(t + 1 >= group.shortest):
                arriving = layout.gather(self.error, group.ending(t))
                for i in layout.vectors():
                    error[i] += arriving[i]
            delta = layout.block()
            input_delta = layout.block() if self.split else delta
            deltas, states = layout.stored(self.own("delta"), t), group.kept(0, t + 1)
            for i in layout.vectors():  # eq. 7-10, 15-18
                if self.split:
                    input_delta[i] = group.kept(2, t)[i] * error[i]
                derivative = group.kept(1, t)[i] if self.split else slope(states[i])
                delta[i] = deltas[i] = derivative * error[i]
            layout.recur_back(delta, out=error)
            with when(t >= lag):
                layout.scatter(
                    input_delta, self.inputs.blame, self._input(group, t - lag), add=True
                )
        layout.scatter(error, self.start, lambda s: 1, add=True)
        recurrent = self.m.step[self.name + self.name]
        layout.add_outer(recurrent, group.history, self.own("delta"), group.steps)  # eq. 12, 19


class Unrolled:
    """The network on one sequence, keeping every state."""

    def __init__(self, m: Machine, sequence: Sequence):
        self.m, self.segments = m, sequence.segments
        tails = m.work["x.tail"].at(1)
        tails = Frames(tails, self.segments, m.units.x, m.work["y.drive"], m.work["y.blame"])
        self.x = Level(m, "x", sequence, m.inputs(sequence))
        self.y = Level(m, "y", Sequence(1, lambda n: index(n * self.segments)), tails)

    def forward(self) -> Matrix:
        """Returns y at the end of the sequence."""
        self.x.inputs.prepare(self.m.weights["xu"])
        self.x.forward()
        self.y.inputs.prepare(self.m.weights["yx"])
        self.y.forward()
        return self.y.tail.at(1)

    def backward(self, previous_tail: Value, previous_input: Value) -> None:
        m, x, y = self.m, self.x, self.y
        y.backward()
        product_transposed(x.error.at(1), y.inputs.blame, m.weights["yx"], self.segments, m.units.x)
        y.inputs.add_gradient(m.step["yx"], lag=previous_tail)  # eq. 13
        x.backward(lag=previous_input)
        x.inputs.add_gradient(m.step["xu"])  # eq. 20
