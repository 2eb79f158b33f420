"""The temporal-order problem (Hochreiter and Schmidhuber 1997), at any length.

A sequence starts with E, ends with B, and is otherwise drawn from a, b, c and d, but for two
symbols that are each X or Y. One lies 10 to 20% of the way along, and the other 50 to 60%. The
class is their order: XX, XY, YX or YY.
"""

from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sweeps.experiments.training.model import Model
from sweeps.experiments.training.parameters import DATA, trains
from sweeps.experiments.training.task import LongLagTask, Set, Sets, check_length
from sweeps.protocol import Result

ALPHABET = list("abcdXYEB")
CLASSES = ["XX", "XY", "YX", "YY"]
SHORTEST = 10  # below this, the first X or Y would fall on the E


def sets(seed: int, length: int = 100, set_size: int = 1000) -> Sets:
    """The data that a trial with this seed meets: indices into `ALPHABET` and into `CLASSES`."""
    check_length(length, SHORTEST)
    rng = np.random.default_rng([seed, DATA])
    earliest, latest = np.array([[1, 5], [2, 6]]) * length // 10

    def draw() -> Set:
        inputs = rng.integers(ALPHABET.index("X"), size=(set_size, length), dtype=np.uint8)
        inputs[:, [0, -1]] = ALPHABET.index("E"), ALPHABET.index("B")
        classes = np.arange(set_size) % len(CLASSES)
        places = rng.integers(earliest, latest, size=(set_size, 2), endpoint=True)
        is_y = np.column_stack(np.divmod(classes, 2))
        inputs[np.arange(set_size)[:, None], places] = ALPHABET.index("X") + is_y
        return Set(inputs, classes)

    return Sets(draw(), draw(), draw())


@dataclass(frozen=True, kw_only=True)
class TemporalOrder(LongLagTask):
    """The parameters of `temporal_order`."""

    shortest: ClassVar[int] = SHORTEST

    def draw(self, seed: int) -> Sets:
        return sets(seed, self.length, self.set_size)

    def model(self) -> Model:
        return self.untrained(CLASSES, alphabet=ALPHABET)


@trains(TemporalOrder, revision=1)
def temporal_order(
    *, seed: int = 0, keep: frozenset[str] = frozenset(), **parameters: Any
) -> Result:
    """Train one network to tell the order of two distant symbols."""
    return TemporalOrder.of(parameters).run(seed, keep)
