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
from numpy.typing import NDArray
from pydantic import Field

from rnn_kernels import smrnn
from sweeps.experiments.classifier import Classifier
from sweeps.experiments.landscape import Landscape
from sweeps.experiments.training import DATA, Count, Part, Seed, Trainer, landscape_of, takes
from sweeps.protocol import Result, StoredTrial, experiment

ALPHABET = list(string.ascii_lowercase)
MAX_SYMBOLS = 10**8  # in a set


@dataclass(frozen=True, kw_only=True)
class Latching(Trainer):
    length: Count = 60  # T
    set_size: Count = 50  # sequences in each of the training, validation and test sets
    key_length: Count = 50  # L
    data_seed: Seed | None = None  # unset, each repeat draws its own key and sets
    growth: Annotated[float, Field(gt=1, le=1000)] | None = None  # see `stages`

    def sets(self, seed: int) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
        seed = seed if self.data_seed is None else self.data_seed
        return draw_sets(seed, self.length, self.set_size, self.key_length)

    def stages(self) -> Iterator[int]:
        """The lengths to train on in turn: the key's segments, then `growth` times as much."""
        length = float(self.key_length)
        while (
            self.growth and (whole := self.segment * math.ceil(length / self.segment)) < self.length
        ):
            yield whole
            length = whole * self.growth
        yield self.length

    def learn(
        self, symbols: NDArray[np.uint8], labels: NDArray[np.intp], seed: int
    ) -> smrnn.Training:
        """Each stage must reach `stop_mse`, and they share `max_epochs`."""
        weights, curve = self.first_weights(len(ALPHABET), 2, seed), np.empty(0)
        for length in self.stages():
            part = Part(smrnn.Sequences.pack(symbols[:, :length], segment=self.segment), labels)
            stage = self.train(weights, part, seed, max_epochs=self.max_epochs - len(curve))
            weights, curve = stage.weights, np.concatenate([curve, stage.curve])
            if stage.status != "converged":
                break
        return stage._replace(curve=curve)


@lru_cache(maxsize=1)
def draw_sets(
    seed: int, length: int, size: int, key_length: int
) -> tuple[NDArray[np.uint8], NDArray[np.intp]]:
    """Symbols as [training, validation, test][sequence][time], and the labels of each set."""
    rng = np.random.default_rng([seed, DATA])
    key = rng.integers(len(ALPHABET), size=key_length, dtype=np.uint8)
    symbols = rng.integers(len(ALPHABET), size=(3, size, length), dtype=np.uint8)
    negatives = symbols[:, 1::2, :key_length]
    while (keyed := (negatives == key).all(axis=2)).any():  # by chance, if the key is short
        negatives[keyed] = rng.integers(len(ALPHABET), size=(keyed.sum(), key_length))
    symbols[:, ::2, :key_length] = key
    return symbols, 1 - np.arange(size) % 2


def check(arguments: Mapping[str, Any]) -> None:
    task = Latching.of(arguments)
    if task.key_length > task.length:
        raise ValueError(
            f"length = {task.length} is shorter than the key; lower key_length = {task.key_length}"
        )
    if task.length * task.set_size > MAX_SYMBOLS:
        raise ValueError(f"length x set_size is over the limit of {MAX_SYMBOLS:,} symbols")
    task.check_network(len(ALPHABET), 2)


@experiment(revision=1, keeps=("weights", "curves"), check=check, preload=("numba",))
@takes(Latching)
def latching(*, seed: int = 0, keep: frozenset[str] = frozenset(), **parameters: Any) -> Result:
    """Train one network on one task."""
    task = Latching(**parameters)
    sets, labels = task.sets(seed)
    training = task.learn(sets[0], labels, seed)
    others = smrnn.Sequences.pack(sets[1:].reshape(-1, task.length), segment=task.segment)
    held_out = Part(others, np.concatenate([labels, labels]))
    is_test = np.arange(len(others)) >= task.set_size
    network = Classifier(training.weights, task.segment, ["0", "1"], ALPHABET)
    return task.result(training, held_out, is_test, keep, network.files)


def landscape(stored: StoredTrial) -> Landscape:
    task = Latching.of(stored.arguments)
    sets, labels = task.sets(stored.arguments["seed"])
    return landscape_of(Classifier.of(stored).weights, list(sets[0]), labels, task.segment)
