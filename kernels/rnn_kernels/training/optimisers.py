"""The optimisers. Each takes the weights, their gradient, its own two vectors, and the step."""

from typing import NamedTuple

from rnn_kernels.codegen.simd import sqrt
from rnn_kernels.codegen.tracing import Value, call
from rnn_kernels.training.vectors import Gradient, Vector


class Step(NamedTuple):
    """The numbers for one update."""

    rate: Value
    momentum: Value
    number: Value  # from 1, as a float64


def momentum(weights: Vector, gradient: Gradient, state: list[Vector], step: Step) -> None:
    """Eq. 22 of Glüge et al.: v = momentum v - rate gradient, and then w += v."""
    velocity, _ = state
    velocity -= gradient * step.rate
    weights += velocity
    velocity *= step.momentum  # ready for the next update


def adam(weights: Vector, gradient: Gradient, state: list[Vector], step: Step) -> None:
    """Kingma and Ba (2015), with their constants."""
    mean, square = state
    beta1, beta2, epsilon = 0.9, 0.999, 1e-8
    unbias1, unbias2 = (1 / (1 - call("pow", beta, step.number)) for beta in (beta1, beta2))
    for i, g in gradient.items():
        mean[i] = m = beta1 * mean[i] + (1 - beta1) * g
        square[i] = v = beta2 * square[i] + (1 - beta2) * g * g
        weights[i] -= step.rate * (m * unbias1) / (sqrt(v * unbias2) + epsilon)


FORMULAS = {"momentum": momentum, "adam": adam}
