"""The compiled entry points: the loops over epochs and sequences."""

import math
from functools import cache
from typing import Any

from llvmlite import ir

from rnn_kernels.codegen import simd
from rnn_kernels.codegen.flow import Variable, loop, repeat, subnormals_flushed, when
from rnn_kernels.codegen.jit import jit
from rnn_kernels.codegen.matrices import Matrix
from rnn_kernels.codegen.tracing import Array, Value, convert, traced
from rnn_kernels.smrnn.bptt import Unrolled
from rnn_kernels.smrnn.machine import Machine
from rnn_kernels.smrnn.memory import Variant
from rnn_kernels.smrnn.momentum import Momentum
from rnn_kernels.smrnn.rtrl import Carried
from rnn_kernels.smrnn.training import Settings


def quantum(itemsize: int) -> int:
    return max(8, simd.VECTOR_BYTES // itemsize)


def _shuffle(state: Array, order: Array, count: Value) -> None:
    """Fisher-Yates, drawing from SplitMix64."""
    for i in loop(count, 1):
        state[0] = bits = state[0] + (0x9E3779B97F4A7C15 - 2**64)
        bits = (bits ^ bits >> 30) * (0xBF58476D1CE4E5B9 - 2**64)
        bits = (bits ^ bits >> 27) * (0x94D049BB133111EB - 2**64)
        j = (bits ^ bits >> 31) % (i + 1)
        order[i], order[j] = order[j], order[i]


@traced
def _train(rule: str, hidden: int, outputs: int, quantum: int, arrays: tuple[Array, ...]) -> None:
    *data, targets, numbers, integers, curve = arrays
    m = Machine(Variant(rule, hidden, outputs, quantum), *data)
    settings = Settings(*(numbers[i] for i in range(len(Settings._fields))))
    momentum = Momentum(m, *(convert(x, targets.element) for x in settings[:4]))
    count, width = targets.shape
    order, seen = (Matrix(integers, 1).at(start).array for start in (1, 1 + count))
    epochs, limit = Variable(0), Variable(curve.shape[0])
    with subnormals_flushed():
        for _ in repeat(lambda: epochs.get() < limit.get()):
            _shuffle(integers, order, count)
            squares = Variable(convert(0, ir.DoubleType()))
            for i in loop(count):
                sequence, target = m.sequence(order[i]), Matrix(targets, width).at(order[i])
                network: Carried | Unrolled = (
                    Carried(m, sequence, seen)
                    if rule == "rtrl"
                    else Unrolled(m, sequence, settings.previous_tail, settings.previous_input)
                )
                m.output_backward(network.forward(), target, momentum.factor(), squares)
                network.backward()
                momentum.update()
                momentum.settle(regardless=i + 1 == count)
            curve[epochs.get()] = mse = squares.get() / (count * width)
            epochs.set(epochs.get() + 1)
            with when(~((mse >= settings.stop_mse) & (mse < math.inf))):
                limit.set(0)


@traced
def _predict(rule: str, hidden: int, outputs: int, quantum: int, arrays: tuple[Array, ...]) -> None:
    *data, out = arrays
    m = Machine(Variant(rule, hidden, outputs, quantum), *data)
    with subnormals_flushed():
        for n in loop(out.shape[0]):
            z = m.output(Unrolled(m, m.sequence(n)).forward(new_weights=n == 0))
            for k in loop(out.shape[1]):
                out[n, k] = z.scalar(0, k)


@cache
def kernel(rule: str, hidden: int, outputs: int, quantum: int) -> Any:
    """The kernel for a `Variant`. Numba tells float32 from float64, and symbols from frames."""

    @jit(_nrt=False)
    def train(*arrays: Any) -> None:
        _train(rule, hidden, outputs, quantum, arrays)

    @jit(_nrt=False)
    def predict(*arrays: Any) -> None:
        _predict(rule, hidden, outputs, quantum, arrays)

    return predict if rule == "predict" else train
