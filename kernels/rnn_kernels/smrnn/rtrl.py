"""eRTRL: the exact gradient, by carrying each unit's sensitivity to every parameter forwards.

Nothing is kept from earlier steps, so memory does not grow with the sequence.
"""

from typing import Any

from rnn_kernels.codegen.elementary import sigmoid, slope
from rnn_kernels.codegen.flow import Variable, each, index, loop, when
from rnn_kernels.codegen.matrices import Matrix, add_row
from rnn_kernels.codegen.products import product
from rnn_kernels.codegen.simd import fma, select
from rnn_kernels.codegen.tracing import Value
from rnn_kernels.smrnn.inputs import Frames
from rnn_kernels.smrnn.machine import Machine, Sequence
from rnn_kernels.training.memory import round_up


class Level:
    """A level's state, and its sensitivities as [unit][parameter].

    Columns come in blocks, one for each sender: block 0 is the initial activation, the next are
    the recurrent weights, and then come the input weights. Columns past `active` are still zero,
    and are neither stored nor multiplied.
    """

    def __init__(self, m: Machine, name: str):
        self.units, self.weights = getattr(m.units, name), m.weights[name + name]
        self.start, self.memory = m.initial_state(name), m.work[f"{name}.sensitivity"]
        self.jacobian, scratch = m.work[f"{name}.jacobian"], m.work[f"{name}.scratch"]
        self.state, self.previous, self.slope, self.activation = map(scratch.at, range(4))
        self.half, self.active = Variable(0), Variable(0)

    @property
    def sensitivity(self) -> Matrix:
        return self.memory.at(self.half.get())

    def input_block(self, sender: Any) -> Any:
        """The first column of the weights from an input."""
        return (1 + self.units + sender) * self.units

    def restart(self) -> None:
        for j in self.state.columns():
            self.state[0, j] = self.start[0, j]
            self.slope[0, j] = slope(self.start[0, j])
        self.active.set(0)
        self.widen(self.units)
        self.add_direct([(0, 1)])

    def widen(self, columns: Any) -> None:
        s, columns = self.sensitivity, round_up(columns, self.memory.lanes)
        for j in loop(columns, self.active.get(), s.lanes):
            for i in each(self.units):
                s[i, j] = 0
        self.active.set(columns)

    def add_direct(self, blocks: list[tuple[Any, Any]]) -> None:
        """A weight's own effect on its receiver: f' times what it was sent."""
        for i in each(self.units):
            row, derivative = self.sensitivity.at(i, i), self.slope.scalar(0, i)
            for column, sent in blocks:
                row[0, column] = fma(derivative, sent, row.scalar(0, column))

    def scaled(self, weights: Matrix, senders: Any) -> Matrix:
        """diag(f') W, as [receiver][sender]."""
        for k in each(senders):
            for j in weights.columns():
                self.jacobian[k, j] = self.slope[0, j] * weights[k, j]
        return self.jacobian.T

    def step(self, drive: Matrix, columns: Any) -> None:
        """Eq. 1 or 2, and S = diag(f') (W S + direct), less the input weights' direct part."""
        n, w = self.units, self.weights
        product(self.activation, self.state, w, (1, n, w.stride), plus=drive)
        for j in w.columns():
            self.previous[0, j] = self.state[0, j]
            self.state[0, j] = state = sigmoid(self.activation[0, j])
            self.slope[0, j] = slope(state)
        before = self.sensitivity
        self.half.set(n - self.half.get())
        product(self.sensitivity, self.scaled(w, n), before, (n, n, self.active.get()))
        self.widen(columns)
        self.add_senders(n, self.previous, n)

    def add_senders(self, column: Any, sent: Matrix, count: Any) -> None:
        for k in loop(count):
            self.add_direct([(column + k * self.units, sent.scalar(0, k))])


class Carried:
    """The network on one sequence, with sensitivities.

    A symbol gets a block at the symbol level when the segment first meets it; that block is the
    sensitivity to the symbol's row of the drive table. The segment level has its own blocks, and
    then, from column `below`, the symbol level's, with a block for every input.
    """

    def __init__(self, m: Machine, sequence: Sequence):
        self.m, self.sequence, self.inputs = m, sequence, m.inputs(sequence)
        self.x, self.y = Level(m, "x"), Level(m, "y")
        self.below = self.y.input_block(m.units.x)
        self.frames = isinstance(self.inputs, Frames)
        self.integers, self.blocks = m.spare_integers, Variable(m.units.u)

    def forward(self, new_weights: Value) -> Matrix:
        """Returns y at the end of the sequence."""
        m, head = self.m, self.sequence.head
        if not self.frames:
            with when(new_weights):
                self.inputs.prepare(m.weights["xu"])
        self.y.restart()
        for n in loop(self.sequence.segments):
            self.x.restart()
            if not self.frames:
                self.blocks.set(0)
            for t in loop(head(n + 1), head(n)):
                (self._frame if self.frames else self._symbol)(t)
            self._tail()
        return self.y.state

    def _frame(self, t: Value) -> None:
        x, features, drive = self.x, self.m.units.u, self.inputs.drive
        frame = self.sequence.values.at(t)
        product(drive, frame, self.m.weights["xu"], (1, features, drive.stride))
        x.step(drive, x.input_block(features))
        x.add_senders(x.input_block(0), frame, features)

    def _symbol(self, t: Value) -> None:
        # Each symbol's block, then each block's symbol. An entry counts if the two agree.
        x, seen, symbols = self.x, self.integers, self.m.units.u
        symbol, blocks = self.inputs.row(t), self.blocks.get()
        guess = select(seen[symbol] < blocks, seen[symbol], blocks)
        known = (guess < blocks) & (seen[symbols + select(guess < blocks, guess, 0)] == symbol)
        block = select(known, guess, blocks)
        seen[symbol], seen[symbols + block] = block, symbol
        self.blocks.set(blocks + index(~known))
        x.step(self.inputs.drive.at(symbol), x.input_block(self.blocks.get()))
        x.add_direct([(x.input_block(block), 1)])

    def _tail(self) -> None:
        m, x, y, drive = self.m, self.x, self.y, self.m.work["y.start"].at(1)
        product(drive, x.state, m.weights["yx"], (1, x.units, drive.stride))
        y.step(drive, self.below + x.input_block(m.units.u))
        y.add_senders(y.input_block(0), x.state, x.units)
        through = m.work["tail"]
        jacobian = y.scaled(m.weights["yx"], x.units)
        product(through, jacobian, x.sensitivity, (y.units, x.units, x.active.get()))
        out = y.sensitivity.at(0, self.below)
        for i in loop(y.units):
            add_row(out.at(i), through.at(i), x.input_block(0))
        for block in loop(self.blocks.get()):
            sender = block if self.frames else self.integers[m.units.u + block]
            for i in each(y.units):
                add_row(
                    out.at(i, x.input_block(sender)), through.at(i, x.input_block(block)), x.units
                )

    def backward(self, gradient: dict[str, Matrix]) -> None:
        """The gradient is the error of y times its sensitivities. Nothing goes back in time."""
        m, x, y = self.m, self.x, self.y
        flat = y.memory.at(2 * y.units)
        product(flat, m.work["y.error"].at(1), y.sensitivity, (1, y.units, y.active.get()))
        column = 0
        for out, senders, receivers in [
            (gradient["a_y"], 1, y.units),
            (gradient["yy"], y.units, y.units),
            (gradient["yx"], x.units, y.units),
            (gradient["a_x"], 1, x.units),
            (gradient["xx"], x.units, x.units),
            (gradient["xu"] if self.frames else self.inputs.deltas, m.units.u, x.units),
        ]:
            for k in loop(senders):
                add_row(out.at(k), flat.at(0, column + k * receivers), receivers)
            column = column + senders * receivers
        if not self.frames:
            self.inputs.add_gradient(gradient["xu"])
