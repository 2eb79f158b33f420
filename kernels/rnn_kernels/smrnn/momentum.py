"""The update after each sequence (eq. 22), with optional clipping and weight decay."""

import math
from collections.abc import Iterator

from rnn_kernels.codegen.flow import Variable, index, loop, when
from rnn_kernels.codegen.simd import fma, full_like, reduce_sum, select, sqrt
from rnn_kernels.codegen.tracing import Value
from rnn_kernels.smrnn.machine import Machine


class Momentum:
    """v = momentum * v - rate * gradient, and w += v, in as few passes over memory as will do.

    What is stored is v / `fade`, so that multiplying v by the momentum changes one number. The
    backward pass is linear, so it can take the rate along and add its result straight to that.
    Only a step that may be clipped has to be collected apart.
    """

    def __init__(self, m: Machine, rate: Value, momentum: Value, clip: Value, decay: Value):
        self.m, self.rate, self.momentum, self.clip, self.decay = m, rate, momentum, clip, decay
        self.clipped, self.fade = clip < math.inf, Variable(full_like(rate, 1))
        self.velocity = m.matrices(m.places, m.size)
        m.step = m.matrices(m.places, select(self.clipped, index(2), 1) * m.size)

    def factor(self) -> Value:
        """What the gradient is to be multiplied by on its way into `Machine.step`."""
        return select(self.clipped, 1, -self.rate / self.fade.get())

    def _parameters(self) -> Iterator[tuple[str, tuple]]:
        """Every vector of parameters. Weights from padding units are left out, and stay zero."""
        u, x, y, _ = self.m.true_units
        for name, senders in {
            "zy": y,
            "yy": y,
            "yx": x,
            "a_y": 1,
            "a_x": 1,
            "xx": x,
            "xu": u,
        }.items():
            for row in loop(senders):
                for j in self.m.weights[name].columns():
                    yield name, (row, j)

    def update(self) -> None:
        w, v, g, fade = self.m.weights, self.velocity, self.m.step, self.fade.get()
        with when(self.clipped):
            squares = Variable(w["xx"].constant(0))
            for name, at in self._parameters():
                squares.set(fma(g[name][at], g[name][at], squares.get()))
            norm = sqrt(reduce_sum(squares.get()))
            rate = select(norm > self.clip, self.clip / norm, 1) * self.rate / fade
            for name, at in self._parameters():
                v[name][at] -= rate * g[name][at]
                g[name][at] = 0
        with when(self.decay != 0):
            for name, at in self._parameters():
                v[name][at] -= self.rate * self.decay / fade * w[name][at]
        for name, at in self._parameters():
            w[name][at] = fma(v[name][at], fade, w[name][at])
        self.fade.set(fade * self.momentum)

    def settle(self, regardless: Value) -> None:
        """Stores v itself again, before the scaling can cost range."""
        fade = self.fade.get()
        with when(regardless | (fade < 1e-9) | (fade > 2)):
            for name, at in self._parameters():
                self.velocity[name][at] *= fade
            self.fade.set(1)
