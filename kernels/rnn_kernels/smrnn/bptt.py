"""The forward pass (eq. 1-3) and eBPTT (eq. 5-21).

The network is two simple recurrent levels, so one `Level` serves for both: the symbol level runs
over each segment, and the segment level over one "segment" whose inputs are the tails.
"""

from collections.abc import Iterator
from typing import Any

from rnn_kernels.codegen.elementary import sigmoid, slope
from rnn_kernels.codegen.flow import Variable, index, known, least, loop, repeat, when
from rnn_kernels.codegen.matrices import Matrix, transpose
from rnn_kernels.codegen.products import product_transposed
from rnn_kernels.codegen.tracing import Value
from rnn_kernels.smrnn.groups import Group
from rnn_kernels.smrnn.inputs import Frames
from rnn_kernels.smrnn.layouts import Pairs, Rows, spread
from rnn_kernels.smrnn.machine import Machine, Sequence
from rnn_kernels.smrnn.memory import GROUP

NARROW = 32  # bytes in the smallest vector of pairs: four segments in float32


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
        """Eq. 1 or 2, state = f(W state + drive), for every segment."""
        for group in self.groups():
            state = group.gather(self.start, lambda s: 0)
            for i in group.vectors():
                group.state(0)[i] = state[i]
            for t in loop(group.steps):
                drive = group.gather(self.inputs.drive, group.reading(self.inputs, t))
                activation, kept = group.recur(state, plus=drive), group.state(t + 1)
                for i in group.vectors():
                    state[i] = kept[i] = sigmoid(activation[i])
                if self.split:
                    of_recurrent, of_input = group.split_slopes(t)
                    for i in group.vectors():
                        of_recurrent[i] = slope(sigmoid(activation[i] - drive[i]))
                        of_input[i] = slope(sigmoid(drive[i]))
                group.store_tails(state, self.tail, t)

    def backward(self, gradient: dict[str, Matrix], lag: Any = 0) -> None:
        """From the errors at the tails to the recurrent weights, the initial state and the inputs.

        Each input's delta is credited to the input `lag` steps before.
        """
        self.start.at(1).clear(1)
        if self.transposed:
            transpose(self.transposed, self.weights, self.units, self.units)
        for group in self.groups():
            self._backward(group, gradient[self.name + self.name], lag)
        out = gradient[f"a_{self.name}"]
        for j in out.columns():
            out[0, j] += slope(self.start[0, j]) * self.start[1, j]  # eq. 14, 21

    def _backward(self, group: Group, out: Matrix, lag: Any) -> None:
        error, deltas = group.zeros(), self.own("delta")
        for back in loop(group.steps):
            t = group.steps - 1 - back
            group.add_tail_errors(error, self.error, group.steps - 1 if self.averaged else t)
            delta, kept, state = group.layer(), group.stored(deltas, t), group.state(t + 1)
            input_delta = group.layer() if self.split else delta
            of_recurrent, of_input = group.split_slopes(t)
            for i in group.vectors():  # eq. 7-10, 15-18
                if self.split:
                    delta[i] = kept[i] = of_recurrent[i] * error[i]
                    input_delta[i] = of_input[i] * error[i]
                else:
                    delta[i] = kept[i] = slope(state[i]) * error[i]
            group.recur_back(delta, out=error)
            with when(t >= lag):
                earlier = group.reading(self.inputs, t - lag)
                group.scatter(input_delta, self.inputs.deltas, earlier)
        group.scatter(error, self.start, lambda s: 1)
        group.add_outer(out, deltas)  # eq. 12, 19


class Unrolled:
    """The network on one sequence, keeping every state."""

    def __init__(self, m: Machine, sequence: Sequence):
        self.m, self.segments = m, sequence.segments
        tables = m.work["y.drive"], m.work["y.drive deltas"]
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
        product_transposed(
            x.error.at(1), y.inputs.deltas, m.weights["yx"], self.segments, m.units.x
        )
        y.inputs.add_gradient(gradient["yx"], lag=m.previous_tail)  # eq. 13
        x.backward(gradient, lag=m.previous_input)
        x.inputs.add_gradient(gradient["xu"])  # eq. 20
