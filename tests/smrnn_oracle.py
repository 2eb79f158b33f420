"""The SMRNN in slow, obvious NumPy. It shares nothing with the package."""

import numpy as np


def f(a):
    return 1 / (1 + np.exp(-a))


def slope(a):
    return f(a) * (1 - f(a))


def segments_of(w, inputs, segment):
    inputs = np.asarray(inputs)
    if inputs.ndim == 1:
        inputs = 2 * np.eye(w["xu"].shape[1])[inputs] - 1
    ends = range(segment, len(inputs), segment) if np.isscalar(segment) else segment
    return [part for part in np.split(inputs, list(ends)) if len(part)]


def states(recurrent, incoming, start, inputs):
    history = [f(start)]
    for u in inputs:
        history.append(f(recurrent @ history[-1] + incoming @ u))
    return history


def output(w, inputs, segment):
    parts = segments_of(w, inputs, segment)
    tails = [states(w["xx"], w["xu"], w["a_x"], part)[-1] for part in parts]
    return f(w["zy"] @ states(w["yy"], w["yx"], w["a_y"], tails)[-1])


def loss(w, inputs, target, segment):
    return 0.5 * np.sum((output(w, inputs, segment) - target) ** 2)


def direction(w, inputs, target, segment, split=False, previous_tail=False, previous_input=False):
    """The gradient, or with the three switches on, equations 6-21 read literally."""
    g = {name: np.zeros(array.shape) for name, array in w.items()}

    def back(level, below, inputs, error, previous):
        recurrent, incoming, start = w[level + level], w[level + below], w[f"a_{level}"]
        history = states(recurrent, incoming, start, inputs)
        errors = []
        for t in reversed(range(len(inputs))):
            a, b = recurrent @ history[t], incoming @ inputs[t]
            delta, input_delta = (error * slope(part if split else a + b) for part in (a, b))
            g[level + level] += np.outer(delta, history[t])
            if t >= previous:
                g[level + below] += np.outer(input_delta, inputs[t - previous])
            errors.insert(0, incoming.T @ input_delta)
            error = recurrent.T @ delta
        g[f"a_{level}"] += slope(start) * error
        return errors

    parts = segments_of(w, inputs, segment)
    tails = [states(w["xx"], w["xu"], w["a_x"], part)[-1] for part in parts]
    y = states(w["yy"], w["yx"], w["a_y"], tails)[-1]
    delta = slope(w["zy"] @ y) * (f(w["zy"] @ y) - target)
    g["zy"] += np.outer(delta, y)
    errors = back("y", "x", tails, w["zy"].T @ delta, previous_tail)
    for part, error in zip(parts, errors, strict=True):
        back("x", "u", part, error, previous_input)
    return g


def train(w, examples, segment, rate, momentum, clip=np.inf, decay=0.0, switches=()):
    """The weights after one update for each (inputs, target), and each one's mean squared error."""
    v, errors = dict.fromkeys(w, 0), []
    for inputs, target in examples:
        errors.append(np.mean((output(w, inputs, segment) - target) ** 2))
        g = direction(w, inputs, target, segment, *switches)
        scale = min(1, clip / np.sqrt(sum(np.sum(array**2) for array in g.values())))
        v = {name: momentum * v[name] - rate * (scale * g[name] + decay * w[name]) for name in w}
        w = {name: w[name] + v[name] for name in w}
    return w, errors
