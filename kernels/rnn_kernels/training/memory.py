"""Lays out named matrices in one flat array.

Sizes may be Python ints or run-time values, so the same arithmetic allocates and addresses.
"""

from typing import Any, NamedTuple

import numpy as np

MEMORY_LIMIT = 8 * 2**30  # bytes for one network
SLACK = 16  # elements in the widest vector


class Place(NamedTuple):
    """Where a matrix starts, and the distance between its rows."""

    start: Any
    stride: Any


Places = dict[str, Place]


def round_up(size: Any, multiple: int) -> Any:
    return (size + (multiple - 1)) // multiple * multiple


def pack(quantum: int, shapes: dict[str, tuple]) -> tuple[Places, Any]:
    """The matrices' places, with rows padded to a multiple of `quantum`; and the whole size."""
    places, end = {}, 0
    for name, (rows, columns) in shapes.items():
        places[name] = Place(end, round_up(columns, quantum))
        end = end + round_up(rows * places[name].stride, SLACK)
    return places, end


def aligned_zeros(size: int, dtype: np.dtype) -> np.ndarray:
    """At least `size` zeros, from the start of a cache line."""
    zeros = np.zeros(size + 2 * SLACK, dtype)
    return zeros[-zeros.ctypes.data % 64 // dtype.itemsize :]


def check_limit(elements: int, dtype: np.dtype, network: str, advice: str = "") -> None:
    if elements * dtype.itemsize > MEMORY_LIMIT:
        raise ValueError(
            f"{network} needs {elements * dtype.itemsize / 2**30:,.1f} GiB, "
            f"and the limit is {MEMORY_LIMIT / 2**30:.0f} GiB{advice}"
        )
