"""Standardising: each channel is given mean 0 and deviation 1."""

from typing import NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Scaling(NamedTuple):
    """The mean and the standard deviation of each channel."""

    mean: Floats
    deviation: Floats

    @classmethod
    def fit(cls, values: Floats) -> Self:
        """From values[row][channel]. A constant channel is only shifted."""
        return cls(values.mean(axis=0), np.where(np.ptp(values, axis=0) > 0, values.std(axis=0), 1))

    @classmethod
    def identity(cls, channels: int) -> Self:
        return cls(np.zeros(channels), np.ones(channels))

    def apply(self, values: Floats) -> Floats:
        return (values - self.mean) / self.deviation

    def undo(self, values: Floats) -> Floats:
        return values * self.deviation + self.mean
