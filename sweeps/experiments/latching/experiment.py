"""The information latching problem (Glüge et al. 2012, section 2.3).

A sequence of letters is of class 1 if it starts with the key string (eq. 23). The rest is noise,
across which the network must carry what it saw.
"""

import math
import string
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import lru_cache
from typing import Annotated, Any

import numpy as np
from pydantic import Field

from sweeps.experiments.training.model import Model
from sweeps.experiments.training.parameters import DATA, Count, as_in_the_paper, trains
from sweeps.experiments.training.task import LongLagTask, Set, Sets, Task
from sweeps.protocol import Result

ALPHABET = list(string.ascii_lowercase)


def sets(seed: int, length: int = 60, set_size: int = 50, key_length: int = 50) -> Sets:
    """The data that a trial with this seed meets: letters from 0 to 25, and classes 0 and 1."""
    _check_lengths(length, key_length)
    rng = np.random.default_rng([seed, DATA])
    key = rng.integers(len(ALPHABET), size=key_length, dtype=np.uint8)
    symbols = rng.integers(len(ALPHABET), size=(3, set_size, length), dtype=np.uint8)
    negatives = symbols[:, 1::2, :key_length]
    while (keyed := (negatives == key).all(axis=2)).any():  # by chance, if the key is short
        negatives[keyed] = rng.integers(len(ALPHABET), size=(keyed.sum(), key_length))
    symbols[:, ::2, :key_length] = key
    return Sets(*(Set(inputs, 1 - np.arange(set_size) % 2) for inputs in symbols))


_shared_sets = lru_cache(maxsize=1)(sets)  # with `data_seed`, trial after trial has the same


def _check_lengths(length: int, key_length: int) -> None:
    if key_length > length:
        raise ValueError(
            f"length = {length} is shorter than the key; lower key_length = {key_length}"
        )


@dataclass(frozen=True, kw_only=True)
class Latching(Task):
    """The parameters of `latching`."""

    key_length: Count = 50  # L
    growth: Annotated[float, Field(gt=1, le=1000)] | None = None  # see `stages`

    @classmethod
    def recipe(cls, named: Mapping[str, Any]) -> dict[str, Any]:
        return {} if as_in_the_paper(named) else LongLagTask.recipe({"cell": "smrnn", **named})

    def draw(self, seed: int) -> Sets:
        return _shared_sets(seed, self.length, self.set_size, self.key_length)

    def model(self) -> Model:
        return self.untrained(["0", "1"], alphabet=ALPHABET)

    def stages(self) -> Iterator[int]:
        """The lengths to train on in turn: the key's segments, then `growth` times as much."""
        length = float(self.key_length)
        while self.growth:
            whole = self.segment * math.ceil(length / self.segment)
            if whole >= self.length:
                break
            yield whole
            length = whole * self.growth
        yield self.length

    def check(self) -> None:
        _check_lengths(self.length, self.key_length)
        super().check()


@trains(Latching, revision=1)
def latching(*, seed: int = 0, keep: frozenset[str] = frozenset(), **parameters: Any) -> Result:
    """Train one network to tell the sequences that start with the key."""
    return Latching.of(parameters).run(seed, keep)
