"""95% intervals. Each function takes numbers or arrays, and gives the lower and upper ends."""

import math
from functools import cache
from typing import Any

import numpy as np

Z = 1.959963984540054  # the normal distribution's 97.5% quantile


def wilson(successes: Any, count: Any) -> tuple[Any, Any]:
    """For a proportion; unlike the t interval it stays honest at 0 and at 100%."""
    with np.errstate(invalid="ignore", divide="ignore"):
        centre = (successes + Z**2 / 2) / (count + Z**2)
        half = Z * np.sqrt(np.divide(successes * (count - successes), count) + Z**2 / 4)
    half = half / (count + Z**2)
    return np.maximum(centre - half, 0), np.minimum(centre + half, 1)


def student(mean: Any, deviation: Any, count: Any) -> tuple[Any, Any]:
    """For a mean, from the sample deviation; NaN with fewer than two values."""
    counts, places = np.unique(np.asarray(count, float), return_inverse=True)
    factors = [t_quantile(int(n) - 1) / math.sqrt(n) if n > 1 else math.nan for n in counts]
    with np.errstate(invalid="ignore"):
        half = np.array(factors)[places].reshape(np.shape(count)) * deviation
        return mean - half, mean + half


@cache
def t_quantile(freedom: int) -> float:
    """The 97.5% quantile of Student's t. SciPy's would add its import to the end of every run."""
    if freedom > 500:  # Abramowitz and Stegun 26.7.5
        terms = [
            (Z**3 + Z) / 4,
            (5 * Z**5 + 16 * Z**3 + 3 * Z) / 96,
            (3 * Z**7 + 19 * Z**5 + 17 * Z**3 - 15 * Z) / 384,
            (79 * Z**9 + 776 * Z**7 + 1482 * Z**5 - 1920 * Z**3 - 945 * Z) / 92160,
        ]
        return Z + sum(term / freedom**power for power, term in enumerate(terms, 1))
    # With t = sqrt(freedom) tan(angle), the angle's density is proportional to cos^(freedom - 1).
    wanted, angle = 0.95 * _cosine_integral(freedom - 1, math.pi / 2), 0.0
    for _ in range(12):  # Newton's steps
        angle += (wanted - _cosine_integral(freedom - 1, angle)) / math.cos(angle) ** (freedom - 1)
    return math.sqrt(freedom) * math.tan(angle)


def _cosine_integral(power: int, end: float) -> float:
    """The integral of cos^power from 0 to `end`, by the reduction formula."""
    sine, cosine = math.sin(end), math.cos(end)
    integral = sine if power % 2 else end
    for n in range(power % 2 + 2, power + 1, 2):
        integral = (cosine ** (n - 1) * sine + (n - 1) * integral) / n
    return integral
