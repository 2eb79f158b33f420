"""What the tasks with generated data share: `latching`, `adding` and `temporal_order`."""

from abc import abstractmethod
from collections.abc import Iterator, Mapping
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweeps import protocol
from sweeps.experiments.landscape import Landscape
from sweeps.experiments.training import scores
from sweeps.experiments.training.landscape import landscape_of
from sweeps.experiments.training.loop import train
from sweeps.experiments.training.model import Model, Part
from sweeps.experiments.training.parameters import (
    Count,
    Parameters,
    Seed,
    default_cell,
    minibatch_recipe,
)
from sweeps.protocol import Result, StoredTrial

MAX_STEPS = 10**8  # in a set


class Set(NamedTuple):
    """Sequences of one length, and what a network should answer to each."""

    inputs: NDArray[Any]  # symbols as [sequence][time], or frames as [sequence][time][channel]
    targets: NDArray[Any]  # classes from 0, or numbers

    def part(self, length: int | None = None) -> Part:
        """The sequences, or only their first `length` steps."""
        inputs = self.inputs[:, :length]
        lengths = np.full(len(inputs), inputs.shape[1])
        return Part(inputs.reshape(-1, *inputs.shape[2:]), lengths, self.targets)


class Sets(NamedTuple):
    """The data of one trial."""

    train: Set
    validation: Set
    test: Set


@dataclass(frozen=True, kw_only=True)
class Task(Parameters):
    """A way to generate sequences, with a network to train on them."""

    measures: ClassVar[scores.Measures] = {"accuracy": scores.accuracy}

    length: Count = 60  # T
    set_size: Count = 50  # sequences in each of the training, validation and test sets
    data_seed: Seed | None = None  # unset, each repeat draws its own sets

    @abstractmethod
    def draw(self, seed: int) -> Sets:
        """The sets that this seed gives."""

    @abstractmethod
    def model(self) -> Model:
        """An untrained model with the task's inputs and outputs."""

    def stages(self) -> Iterator[int]:
        """The lengths to train on in turn."""
        yield self.length

    def sets(self, seed: int) -> Sets:
        return self.draw(seed if self.data_seed is None else self.data_seed)

    def check(self) -> None:
        if self.length * self.set_size > MAX_STEPS:
            raise ValueError(f"length x set_size is over the limit of {MAX_STEPS:,} steps")
        model = self.model()
        if self.loss == "cross_entropy" and not model.classes:
            raise ValueError("the targets are numbers, and cross_entropy is for classes")
        self.check_network(model, self.length, self.set_size)

    def run(
        self, seed: int, keep: frozenset[str], measures: scores.Measures | None = None
    ) -> Result:
        """Train one network, and score it on the validation and test sets."""
        sets, model, measures = self.sets(seed), self.model(), measures or self.measures
        model = replace(model, weights=self.first_weights(model, self.length, seed))
        stages = [model.pack(*sets.train.part(length)[:2]) for length in self.stages()]
        validation = scores.HeldOut("validation", sets.validation.part(), model, measures)
        test = scores.HeldOut("test", sets.test.part(), model, measures)

        # Scoring a set as large as the training set adds a third to an epoch, and the paper's
        # epochs are so short that even logging would show. So both wait to be asked for.
        watched = protocol.paced() or "curves" in keep
        as_in_the_paper = self.cell == "smrnn" and self.batch_size == 1
        trained = train(
            self,
            model,
            stages,
            model.targets(sets.train.targets),
            seed,
            logged=watched or not as_in_the_paper,
            validation=validation if watched else None,
        )
        held_out = validation.metrics(trained.usable) | test.metrics(trained.usable)
        return trained.result(self.max_epochs, held_out, keep)

    @classmethod
    def landscape(cls, stored: StoredTrial) -> Landscape:
        sets = cls.of(stored.arguments).sets(stored.arguments["seed"])
        return landscape_of(Model.of(stored), sets.train.part())


def long_lag_recipe(named: Mapping[str, Any]) -> dict[str, Any]:
    """Minibatch training, of a GRU unless another cell is asked for, with a memory to match."""
    cell = default_cell(named, "gru")
    memory = {"self_excitation": 4.0} if cell == "smrnn" else {"chrono_init": True}
    return {"cell": cell} | minibatch_recipe({**named, "cell": cell}) | memory
