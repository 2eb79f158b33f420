"""The SMRNN in plain NumPy, equation by equation. The numbers are those of Glüge et al. (2012).

It is slow, and shares no code with the kernels, which the tests compare with it. The weights are a
dict of the matrices xu, xx, yx, yy and zy, as [receiver][sender], and the vectors a_x and a_y.
"""

from collections.abc import Iterable, Sequence
from typing import Any

import numpy as np

Array = np.ndarray
Weights = dict[str, Array]
Segment = int | Sequence[int]  # the length of every segment, or the positions at which they end


def f(a: Array) -> Array:
    """The logistic function."""
    return 1 / (1 + np.exp(-a))


def f_prime(a: Array) -> Array:
    return f(a) * (1 - f(a))


def segments(w: Weights, inputs: Any, segment: Segment) -> list[Array]:
    """The input vectors u of each segment. A symbol is coded 1-of-N, in -1 and +1."""
    u = np.asarray(inputs)
    if u.ndim == 1:
        u = 2 * np.eye(w["xu"].shape[1])[u] - 1
    ends = range(segment, len(u), segment) if isinstance(segment, int) else segment
    return [part for part in np.split(u, list(ends)) if len(part)]


def symbol_level(w: Weights, u: Array) -> list[Array]:
    """The states x(0), x(1), ... of one segment. The last is the segment's tail."""
    x = [f(w["a_x"])]
    for t in range(len(u)):
        x.append(f(w["xx"] @ x[t] + w["xu"] @ u[t]))  # eq. 1
    return x


def segment_level(w: Weights, tails: list[Array]) -> list[Array]:
    """The states y(0), y(1), ..., with one step for each segment."""
    y = [f(w["a_y"])]
    for n in range(len(tails)):
        y.append(f(w["yy"] @ y[n] + w["yx"] @ tails[n]))  # eq. 2
    return y


def output(w: Weights, inputs: Any, segment: Segment) -> Array:
    """z at the end of a sequence."""
    tails = [symbol_level(w, u)[-1] for u in segments(w, inputs, segment)]
    return f(w["zy"] @ segment_level(w, tails)[-1])  # eq. 3


def loss(w: Weights, inputs: Any, target: Any, segment: Segment) -> float:
    return np.sum((output(w, inputs, segment) - target) ** 2) / 2


def gradient(
    w: Weights,
    inputs: Any,
    target: Any,
    segment: Segment,
    split_derivative: bool = False,
    previous_tail: bool = False,
    previous_input: bool = False,
) -> Weights:
    """The loss's gradient, by eBPTT. With the three switches on, eq. 6-21 read literally."""
    us = segments(w, inputs, segment)
    xs = [symbol_level(w, u) for u in us]
    tails = [x[-1] for x in xs]
    y = segment_level(w, tails)
    g = {name: np.zeros(array.shape) for name, array in w.items()}

    def deltas(recurrent: Array, incoming: Array, error: Array) -> tuple[Array, Array]:
        """Of a level's two matrices, from each one's part of the activation."""
        if split_derivative:
            return f_prime(recurrent) * error, f_prime(incoming) * error
        delta = f_prime(recurrent + incoming) * error
        return delta, delta

    error_z = f(w["zy"] @ y[-1]) - target  # eq. 5
    delta_z = f_prime(w["zy"] @ y[-1]) * error_z  # eq. 6
    g["zy"] += np.outer(delta_z, y[-1])  # eq. 11
    error_y = w["zy"].T @ delta_z
    for n in reversed(range(len(us))):
        delta_yy, delta_yx = deltas(w["yy"] @ y[n], w["yx"] @ tails[n], error_y)  # eq. 7-10
        g["yy"] += np.outer(delta_yy, y[n])  # eq. 12
        if (paired := n - 1 if previous_tail else n) >= 0:
            g["yx"] += np.outer(delta_yx, tails[paired])  # eq. 13
        error_y = w["yy"].T @ delta_yy

        u, x, error_x = us[n], xs[n], w["yx"].T @ delta_yx
        for t in reversed(range(len(u))):
            delta_xx, delta_xu = deltas(w["xx"] @ x[t], w["xu"] @ u[t], error_x)  # eq. 15-18
            g["xx"] += np.outer(delta_xx, x[t])  # eq. 19
            if (paired := t - 1 if previous_input else t) >= 0:
                g["xu"] += np.outer(delta_xu, u[paired])  # eq. 20
            error_x = w["xx"].T @ delta_xx
        g["a_x"] += f_prime(w["a_x"]) * error_x  # eq. 21
    g["a_y"] += f_prime(w["a_y"]) * error_y  # eq. 14
    return g


def train(
    w: Weights,
    examples: Iterable[tuple[Any, Any]],
    segment: Segment,
    learning_rate: float,
    momentum: float,
) -> tuple[Weights, list[float]]:
    """The weights after an update for each (inputs, target), and each one's mean squared error."""
    change, errors = {name: np.zeros(array.shape) for name, array in w.items()}, []
    for inputs, target in examples:
        errors.append(np.mean((output(w, inputs, segment) - target) ** 2))
        g = gradient(w, inputs, target, segment)
        change = {name: momentum * change[name] - learning_rate * g[name] for name in w}  # eq. 22
        w = {name: w[name] + change[name] for name in w}
    return w, errors
