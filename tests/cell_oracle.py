"""Cells, losses and optimisers in slow, obvious NumPy. It shares nothing with the package.

Derivatives come from the complex step: f'(x) = Im f(x + ih) / h, exact to rounding for tiny h.
"""

import numpy as np


def sigmoid(a):
    return 1 / (1 + np.exp(-a))


def _sides(w, x, h, gates):
    of_x = w["weight_ih_l0"] @ x + w["bias_ih_l0"]
    of_h = w["weight_hh_l0"] @ h + w["bias_hh_l0"]
    return of_x.reshape(gates, -1), of_h.reshape(gates, -1)


def elman(w, x, h):
    return [np.tanh(sum(_sides(w, x, h, 1)))[0]]


def gru(w, x, h):
    a, b = _sides(w, x, h, 3)
    reset, update = sigmoid(a[:2] + b[:2])
    return [update * h + (1 - update) * np.tanh(a[2] + reset * b[2])]


def lstm(w, x, h, c):
    i, f, g, o = sum(_sides(w, x, h, 4))
    c = sigmoid(f) * c + sigmoid(i) * np.tanh(g)
    return [sigmoid(o) * np.tanh(c), c]


def activations(step, w, frames, readout):
    """The output layer's, for one sequence."""
    states = [np.zeros(w["readout.weight"].shape[1])] * (step.__code__.co_argcount - 2)
    seen = []
    for x in frames:
        states = step(w, x, *states)
        seen.append(states[0])
    summary = np.mean(seen, axis=0) if readout == "mean" else seen[-1]
    return w["readout.weight"] @ summary + w["readout.bias"]


def outputs(a, loss):
    if loss == "cross_entropy":
        return np.exp(a) / np.exp(a).sum()
    return sigmoid(a) if loss == "squared" else a


def loss_of(a, target, loss):
    z = outputs(a, loss)
    return -np.sum(target * np.log(z)) if loss == "cross_entropy" else np.sum((z - target) ** 2) / 2


def slope(function, w, direction):
    """The derivative of function(w) along a direction, which may leave out some weights."""
    return function(w | {key: w[key] + 1e-30j * d for key, d in direction.items()}).imag / 1e-30


def descend(w, gradient_of, batches, optimizer, rates, momentum=0.0, clip=np.inf, decay=0.0):
    """The weights after an update for each batch, at each rate."""
    first, second = dict.fromkeys(w, 0), dict.fromkeys(w, 0)
    for n, (batch, rate) in enumerate(zip(batches, rates, strict=True), 1):
        g = gradient_of(w, batch)
        scale = min(1, clip / np.sqrt(sum(np.sum(array**2) for array in g.values())))
        g = {key: scale * g[key] + decay * w[key] for key in w}
        if optimizer == "momentum":
            steps = first = {key: momentum * first[key] - rate * g[key] for key in w}
        else:
            first = {key: 0.9 * first[key] + 0.1 * g[key] for key in w}
            second = {key: 0.999 * second[key] + 0.001 * g[key] ** 2 for key in w}
            root = {key: np.sqrt(second[key] / (1 - 0.999**n)) + 1e-8 for key in w}
            steps = {key: -rate * first[key] / (1 - 0.9**n) / root[key] for key in w}
        w = {key: w[key] + steps[key] for key in w}
    return w
