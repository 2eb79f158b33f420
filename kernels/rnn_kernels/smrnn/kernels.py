"""The compiled SMRNN: its two levels, by either algorithm, under the output layer."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from rnn_kernels.codegen.flow import loop
from rnn_kernels.codegen.jit import jit
from rnn_kernels.codegen.products import product, product_transposed
from rnn_kernels.codegen.tracing import Array, Value, traced
from rnn_kernels.smrnn.bptt import Unrolled
from rnn_kernels.smrnn.machine import Machine
from rnn_kernels.smrnn.memory import Variant
from rnn_kernels.smrnn.rtrl import Carried
from rnn_kernels.training import loops


class Model:
    """The SMRNN as a `loops.Model`. It takes one sequence at a time."""

    group = 1

    def __init__(self, m: Machine):
        self.m, self.parameters, self.size = m, m.parameters, m.size
        self.activations, self.deltas = m.work["z"], m.work["z"].at(1)

    def trained(self) -> Iterator[Any]:
        """Weights from padding units are left out, and so stay zero."""
        u, x, y, _ = self.m.true_units
        senders = {"zy": y, "yy": y, "yx": x, "a_y": 1, "a_x": 1, "xx": x, "xu": u}
        for name, rows in senders.items():
            start, stride = self.m.places[name]
            for row in loop(rows):
                for j in self.m.weights[name].columns():
                    yield start + row * stride + j

    def forward(self, sequences: Array, count: Any, new_weights: Value) -> None:
        m, z = self.m, self.activations
        algorithm = Carried if m.variant.rule == "rtrl" else Unrolled
        self.levels = algorithm(m, m.sequence(sequences[0]))
        self.y = self.levels.forward(new_weights)
        product(z, self.y, m.weights["zy"], (1, m.units.y, z.stride))  # eq. 3, less its sigmoid

    def backward(self, gradient: Array) -> None:
        m, out = self.m, loops.matrices(gradient, self.m.places)
        product_transposed(m.work["y.error"].at(1), self.deltas, m.weights["zy"], 1, m.units.y)
        zy = out["zy"]
        product(zy, self.y.T, self.deltas, (m.units.y, 1, zy.stride), plus=zy)  # eq. 11
        self.levels.backward(out)


@traced
def _run(
    task: str, rule: str, hidden: int, outputs: int, quantum: int, readout: str, arrays: tuple
) -> None:
    machine = Machine(Variant(rule, hidden, outputs, quantum, readout), *arrays[:6])
    loops.run(task, Model(machine), *arrays[6:])


@cache
def kernel(task: str, rule: str, hidden: int, outputs: int, quantum: int, readout: str) -> Any:
    """The kernel for a `Variant`. Numba tells float32 from float64, and symbols from frames."""

    @jit(_nrt=False)
    def smrnn(*arrays: Any) -> None:
        _run(task, rule, hidden, outputs, quantum, readout, arrays)

    return smrnn
