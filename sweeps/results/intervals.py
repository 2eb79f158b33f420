"""95% intervals. Each function takes numbers or arrays, and gives the lower and upper ends."""

from typing import Any

import numpy as np

Z = 1.959963984540054


def wilson(successes: Any, count: Any) -> tuple[Any, Any]:
    """For a proportion; unlike the t interval it stays honest at 0 and at 100%."""
    with np.errstate(invalid="ignore", divide="ignore"):
        centre = (successes + Z**2 / 2) / (count + Z**2)
        half = Z * np.sqrt(np.divide(successes * (count - successes), count) + Z**2 / 4)
    half = half / (count + Z**2)
    return np.maximum(centre - half, 0), np.minimum(centre + half, 1)


def student(mean: Any, deviation: Any, count: Any) -> tuple[Any, Any]:
    """For a mean, from the sample deviation; NaN with fewer than two values."""
    from scipy.special import stdtrit

    with np.errstate(invalid="ignore", divide="ignore"):
        half = stdtrit(count - 1, 0.975) * deviation / np.sqrt(count)
    return mean - half, mean + half
