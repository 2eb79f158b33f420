"""The losses, for one sequence. Each comes with its own last step, from activations to outputs."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

from rnn_kernels.codegen.elementary import exp, sigmoid, slope
from rnn_kernels.codegen.flow import Variable, loop
from rnn_kernels.codegen.matrices import Matrix
from rnn_kernels.codegen.simd import full_like, maximum
from rnn_kernels.codegen.tracing import Value


def logistic(row: Matrix, count: Value) -> None:
    for k in loop(count):
        row[0, k] = sigmoid(row.scalar(0, k))


def softmax(row: Matrix, count: Value) -> None:
    largest, total = (Variable(full_like(row.scalar(0, 0), x)) for x in (-math.inf, 0))
    for k in loop(count):
        largest.set(maximum(largest.get(), row.scalar(0, k)))
    for k in loop(count):
        row[0, k] = exp(row.scalar(0, k) - largest.get())
        total.set(total.get() + row.scalar(0, k))
    for k in loop(count):
        row[0, k] = row.scalar(0, k) / total.get()


def linear(row: Matrix, count: Value) -> None:
    """The activations are the outputs."""


class Loss(NamedTuple):
    """A loss whose derivative by an output's activation is gain(z) * (z - target)."""

    activate: Callable[[Matrix, Value], None]  # turns a row of activations into outputs z
    gain: Callable[[Value], Any]


FORMULAS = {
    "squared": Loss(logistic, slope),  # ½ Σ (z - target)²; eq. 5 and 6 of Glüge et al.
    "cross_entropy": Loss(softmax, lambda z: 1),  # -Σ target log z, for targets that sum to 1
    "regression": Loss(linear, lambda z: 1),  # ½ Σ (z - target)²
}
