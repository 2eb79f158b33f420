"""The adding problem (Hochreiter and Schmidhuber 1997), in the form that later work uses.

Each step is a number from 0 to 1 and a marker. The marker is 1 once in each half of the sequence,
and the target is the sum of the two marked numbers. Always answering 1 has a squared error of 1/6.
"""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np

from sweeps.experiments.training import scores
from sweeps.experiments.training.model import Model
from sweeps.experiments.training.parameters import DATA, trains
from sweeps.experiments.training.task import LongLagTask, Set, Sets, check_length
from sweeps.protocol import Result

SHORTEST = 2  # room for the two markers


def sets(seed: int, length: int = 100, set_size: int = 1000) -> Sets:
    """The data that a trial with this seed meets: [sequence][time][number, marker], and sums."""
    check_length(length, SHORTEST)
    rng = np.random.default_rng([seed, DATA])

    def draw() -> Set:
        inputs = np.zeros((set_size, length, 2), np.float32)
        inputs[:, :, 0] = rng.random((set_size, length), np.float32)
        marked = rng.integers([0, length // 2], [length // 2, length], size=(set_size, 2))
        sequences = np.arange(set_size)[:, None]
        inputs[sequences, marked, 1] = 1
        return Set(inputs, inputs[sequences, marked, 0].sum(axis=1))

    return Sets(draw(), draw(), draw())


@dataclass(frozen=True, kw_only=True)
class Adding(LongLagTask):
    """The parameters of `adding`."""

    measures: ClassVar[scores.Measures] = {"mse": scores.mse}
    shortest: ClassVar[int] = SHORTEST

    @classmethod
    def recipe(cls, named: Mapping[str, Any]) -> dict[str, Any]:
        return super().recipe(named) | {"loss": "squared"}

    def draw(self, seed: int) -> Sets:
        return sets(seed, self.length, self.set_size)

    def model(self) -> Model:
        return self.untrained([], mean=[0, 0], deviation=[1, 1])


@trains(Adding, revision=1)
def adding(*, seed: int = 0, keep: frozenset[str] = frozenset(), **parameters: Any) -> Result:
    """Train one network to add the two marked numbers."""
    return Adding.of(parameters).run(seed, keep)
