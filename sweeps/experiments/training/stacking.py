"""Joins consecutive frames into steps, which makes long sequences short and wide."""

from typing import Any

import numpy as np
from numpy.typing import NDArray

Integers = NDArray[np.intp]


def positions(lengths: Integers) -> Integers:
    """For sequences laid end to end, each element's position in its own."""
    return np.arange(lengths.sum()) - np.repeat(np.cumsum(lengths) - lengths, lengths)


def resampling(starts: Any, lengths: Any, new_lengths: Integers) -> Integers:
    """The rows that stretch or squeeze sequences to new lengths, by repeating or skipping some."""
    first, old, new = (
        np.repeat(each, new_lengths) for each in np.broadcast_arrays(starts, lengths, new_lengths)
    )
    return first + positions(new_lengths) * old // new


class Stacking:
    """Which frames make each step. Past either end of a sequence, its end frame repeats."""

    def __init__(self, lengths: Integers, stack: int) -> None:
        self.stack = stack
        self.steps = -(-lengths // stack)  # in each sequence
        self._padded = self.steps * stack
        self._first = np.repeat(np.cumsum(lengths) - lengths, self._padded)
        self._last = self._first + np.repeat(lengths - 1, self._padded)
        self._rows = self._first + positions(self._padded)

    def apply(self, frames: NDArray[Any], shifts: Integers | None = None) -> NDArray[Any]:
        """[frame][channel] to [step][stack x channel]. `shifts` moves each sequence in time."""
        rows = self._rows if shifts is None else self._rows + np.repeat(shifts, self._padded)
        taken = frames.take(np.clip(rows, self._first, self._last), axis=0)
        return taken.reshape(-1, self.stack * frames.shape[1])
