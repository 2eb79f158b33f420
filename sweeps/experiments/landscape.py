"""The loss near a trained network, for `surface` to map with `around`.

An experiment that trains offers `landscape(stored: StoredTrial) -> Landscape` in its module.
"""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

Floats = NDArray[np.float64]


class Landscape(NamedTuple):
    weights: Floats  # where training ended, flattened
    names: list[str]  # one for each weight, such as "xx[2,3]"
    sse: Callable[[Floats], Floats]  # [points][weights] -> the training set's SSE at each point
    gradient: Callable[[Floats], Floats]  # [weights] -> the gradient of that SSE
