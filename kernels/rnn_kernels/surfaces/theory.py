"""Where the paper says the valleys of the two-weight networks are (sections II to IV).

`p` is the input sequence p(1..Q). A prediction is a pair of arrays: rows, as indices into `w2`,
and the w1 predicted in each.
"""

from collections.abc import Callable

import numpy as np
from numpy.polynomial.polynomial import polyval

from rnn_kernels.surfaces.finder import Floats, Ints, refine

Points = tuple[Ints, Floats]


def frozen_roots(p: Floats) -> Floats:
    """The real roots of P (eq. 15) outside the unit circle, ascending.

    Eq. 17 is not an equality: a root converges as t grows, so r is taken from all of p(1..Q-1).
    It is found as a zero z = 1/r of a power series, which neither overflows nor costs Q^3.
    """
    series = np.trim_zeros(p[:-1], "f")
    if len(series) < 2:
        return np.empty(0)
    _, z = _zeros_in_disc(lambda z, _: polyval(z, series), rows=1, points=4096)
    return np.sort(1 / z[np.abs(z) < 1 - 1e-12])


def freezing_time(p: Floats, r: float) -> int:
    """The first t from which every P^t (eq. 16) changes sign within 1% of r; Q if none does."""
    z = 1 / (r * np.array([[0.99], [1.01]]))
    with np.errstate(all="ignore"):
        lower, upper = np.sign(np.cumsum(p[:-1] * z ** np.arange(len(p) - 1), axis=1))
    return int(np.flatnonzero(~(lower * upper < 0))[-1]) + 2


def poles(w1: Floats, w2: Floats) -> np.ndarray:
    """The roots of eq. 21 as [point][2], the larger first. Eq. 59 lacks the sign of w1."""
    spread = np.where(w1 < 0, -1, 1) * np.sqrt(w1**2 + 4 * w2 + 0j)
    return np.stack([w1 + spread, w1 - spread], axis=-1) / 2


def stable(w1: Floats, w2: Floats) -> np.ndarray:
    """Strictly inside the triangle of Fig. 3."""
    return (w1 + w2 < 1) & (w2 - w1 < 1) & (np.abs(w2) < 1)


def stability_edges(w2: Floats) -> Points:
    (row,) = np.nonzero(np.abs(w2) <= 1)
    return np.r_[row, row], np.r_[w2[row] - 1, 1 - w2[row]]


def root_valley(r: float, w2: Floats) -> Points:
    """Eq. 25, where r is the larger pole."""
    (row,) = np.nonzero(np.abs(w2) < r**2)
    return row, r - w2[row] / r


def root_valley_floor(p: Floats, d: Floats, r: float, w2: Floats) -> tuple[Floats, Floats]:
    """log10 F at the bottom of a very narrow root valley of the linear net, and its width.

    Once |r|^Q nears 1e16 no float lies inside the valley, and running eq. 20 forwards only grows
    the rounding error. So the factor with pole r is run backwards, where it decays, and a
    Gauss-Newton step leads from the line to the floor. Outputs are carried divided by growth^t and
    their derivatives by |r|^t.
    """
    length, other = len(p), -w2 / r
    growth, size = np.maximum(np.abs(other), 1), abs(r)
    drive = np.zeros(length)
    for t in range(length - 2, 0, -1):
        drive[t] = (drive[t + 1] - p[t]) / r
    a, half, slope = np.zeros((3, length, len(w2)))
    for t in range(1, length):
        a[t] = other / growth * a[t - 1] + drive[t] * growth**-t
        half[t] = (other * half[t - 1] + a[t - 1] * (growth / size) ** (t - 1)) / size
        slope[t] = np.sign(r) * slope[t - 1] + half[t]
    back = np.arange(1.0 - length, 1)[:, None]
    error = a * growth**back - d[:, None] * growth ** (1.0 - length)
    slope *= size**back
    steepness = (slope**2).sum(axis=0)
    error -= slope * (slope * error).sum(axis=0) / steepness
    floor = (error**2).sum(axis=0)
    width = 2 * np.sqrt(floor / steepness) * (growth / size) ** (length - 1)
    return np.log10(floor) + 2 * (length - 1) * np.log10(growth), width


def intrinsic_valleys(length: int, w2: Floats) -> Points:
    """The summary of section III-C: g(Q-1) = 0, and for even Q the line w1 = 0 above w2 = 0."""
    k = np.arange(1, length - 1)
    (below,) = np.nonzero(w2 < 0)
    (above,) = np.nonzero((w2 >= 0) & (length > 2))
    parabolas = np.outer(2 * np.sqrt(-w2[below]), np.cos(k * np.pi / (length - 1)))
    return np.r_[below.repeat(len(k)), above], np.r_[parabolas.ravel(), np.zeros(len(above))]


def nonlinear_root_valleys(p: Floats, w2: Floats) -> Points:
    """Eq. 43-50 for the tanh net. The paper fixes w1 and solves for w2; this solves for w1."""
    if len(p) < 4:
        return np.empty(0, np.intp), np.empty(0)
    limit = 1 / np.sqrt(np.maximum(np.abs(w2), 1))  # |r| > 1 and |w2| < r^2

    def line(u: Floats, row: Ints) -> tuple[Floats, Floats]:
        z = u * limit[row]
        return z, 1 / z - w2[row] * z  # eq. 25

    def polynomial(u: Floats, row: Ints) -> Floats:
        z, w1 = line(u, row)
        a2_2 = np.tanh(np.tanh(p[0]))  # eq. 43
        a1_2 = np.tanh(p[1] + w1 * np.tanh(p[0]))
        a2_3 = np.tanh(a1_2)
        first, second, third = a2_2, a2_3 - w1 * a2_2, p[2] + w1 * (a1_2 - a2_3)  # eq. 49
        rest = polyval(z, np.r_[0, p[3:-1]])
        return first + z * (second + z * (third + rest))  # eq. 50

    row, u = _zeros_in_disc(polynomial, len(w2), points=512, across_zero=False)
    return row, line(u, row)[1]


def _zeros_in_disc(
    function: Callable[[Floats, Ints], np.ndarray], rows: int, points: int, across_zero: bool = True
) -> Points:
    """Changes of sign in (-1, 1), on a grid that crowds towards the ends as the zeros do."""
    z = np.sin(np.linspace(-np.pi / 2, np.pi / 2, points))
    values = np.atleast_2d(function(z, np.arange(rows)[:, None]))
    changes = (values[:, :-1] < 0) != (values[:, 1:] < 0)
    changes[:, points // 2 - 1] &= across_zero
    row, at = np.nonzero(changes)
    ends, signs = (z[at], z[at + 1]), (values[row, at], values[row, at + 1])
    return row, refine(lambda x, which: function(x, row[which]), ends, signs, 2e-16)
