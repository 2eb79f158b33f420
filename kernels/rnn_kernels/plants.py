"""Plants that make data for identification. NumPy only.

Each takes an input p(1..Q), as [time] or [time][run], and gives d(1..Q) in the same shape. d(t) is
recorded before p(t) acts, and every signal is zero for t <= 0.
"""

import numpy as np
from numpy.typing import ArrayLike, NDArray

Floats = NDArray[np.float64]

GRAVITY, FIELD, FRICTION, MASS = 9.8, 15.0, 12.0, 3.0
BIAS_CURRENT, CURRENT_GAIN = 2.0, 0.5
REST = FIELD / MASS * BIAS_CURRENT**2 / GRAVITY
UNIT = 0.115  # of height; it makes the one-step gain about 1, as the paper's input weight is
SUBSTEPS, SUBSTEP = 25, 0.01


def maglev(p: ArrayLike) -> Floats:
    """The magnet of Phan and Hagan's Fig. 4: y'' = -9.8 + 5 i|i| / y - 4 y'.

    The current i = 2 + 0.5 p is held for 0.25 s, and d = (y - rest) / 0.115. The plant is meant
    for p of about unit variance; ValueError says when the magnet has hit the coil.
    """
    current = BIAS_CURRENT + CURRENT_GAIN * np.asarray(p, float)
    force = FIELD / MASS * current * np.abs(current)
    heights = np.empty(force.shape)
    for run in np.ndindex(force.shape[1:]):
        heights[:, *run] = _fly(force[:, *run].tolist())
    return (heights - REST) / UNIT


def _fly(forces: list[float]) -> list[float]:
    """Classical Runge-Kutta on Python's floats, which beat arrays at this size."""
    y, v, h, drag, heights = REST, 0.0, SUBSTEP, FRICTION / MASS, []
    for t, force in enumerate(forces, 1):
        heights.append(y)
        for _ in range(SUBSTEPS):
            a1 = force / y - drag * v - GRAVITY
            v2 = v + h / 2 * a1
            a2 = force / (y + h / 2 * v) - drag * v2 - GRAVITY
            v3 = v + h / 2 * a2
            a3 = force / (y + h / 2 * v2) - drag * v3 - GRAVITY
            v4 = v + h * a3
            a4 = force / (y + h * v3) - drag * v4 - GRAVITY
            y, v = y + h / 6 * (v + 2 * (v2 + v3) + v4), v + h / 6 * (a1 + 2 * (a2 + a3) + a4)
            if y <= 0:
                raise ValueError(f"the magnet hit the coil at sample {t}; use a gentler input")
    return heights


def linear(p: ArrayLike) -> Floats:
    """The two-weight linear network (eq. 20) at w1 = 0.5, w2 = -0.3."""
    inputs = np.asarray(p, float)
    d = np.zeros((len(inputs) + 1, *inputs.shape[1:]))  # from t = 0
    for t in range(2, len(d)):
        d[t] = 0.5 * d[t - 1] - 0.3 * d[t - 2] + inputs[t - 2]
    return d[1:]


def tanh(p: ArrayLike) -> Floats:
    """The two-weight tanh network (eq. 41-42) at w1 = 0.5, w2 = -0.3."""
    inputs = np.asarray(p, float)
    d, a1, a2 = np.empty(inputs.shape), np.zeros(inputs.shape[1:]), np.zeros(inputs.shape[1:])
    for t, now in enumerate(inputs):
        a1, a2 = np.tanh(now + 0.5 * a1 - 0.3 * a2), np.tanh(a1)
        d[t] = a2
    return d


def narx(p: ArrayLike) -> Floats:
    """Two tanh neurons on d(t-1), d(t-2) and p(t-1), and a linear output: 11 weights."""
    inputs = np.asarray(p, float)
    d = np.empty(inputs.shape)
    last = before = drive = np.zeros(inputs.shape[1:])
    for t, now in enumerate(inputs):
        first = np.tanh(0.6 * last - 0.3 * before + 0.8 * drive + 0.1)
        second = np.tanh(-0.4 * last + 0.2 * before + 0.5 * drive - 0.3)
        d[t] = 0.05 + 0.9 * first - 0.7 * second
        last, before, drive = d[t], last, now
    return d
