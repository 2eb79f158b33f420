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
from sweeps.experiments.training.loop import Epoch, train
from sweeps.experiments.training.model import Model, Part
from sweeps.experiments.training.parameters import (
    Count,
    NonNegative,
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


def check_length(length: int, shortest: int) -> None:
    if length < shortest:
        raise ValueError(f"length = {length} is too short for this task; the least is {shortest}")


@dataclass(frozen=True, kw_only=True)
class Task(Parameters):
    """A way to generate sequences, with a network to train on them."""

    measures: ClassVar[scores.Measures] = {"accuracy": scores.accuracy}
    shortest: ClassVar[int] = 1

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
        check_length(self.length, self.shortest)
        if self.length * self.set_size > MAX_STEPS:
            raise ValueError(f"length x set_size is over the limit of {MAX_STEPS:,} steps")
        model = self.model()
        if self.loss == "cross_entropy" and not model.classes:
            raise ValueError("the targets are numbers, and cross_entropy is for classes")
        self.check_network(model, self.length, self.set_size)

    def initial(self, seed: int) -> Model:
        model = self.model()
        return replace(model, weights=self.first_weights(model, self.length, seed))

    def run(self, seed: int, keep: frozenset[str]) -> Result:
        """Train one network, and score it on the validation and test sets."""
        sets, model, measures = self.sets(seed), self.initial(seed), self.measures
        targets = model.targets(sets.train.targets)
        stages = [Epoch(model.pack(*sets.train.part(n)[:2]), targets) for n in self.stages()]
        validation = scores.HeldOut("validation", sets.validation.part(), model, measures)
        test = scores.HeldOut("test", sets.test.part(), model, measures)

        # Scoring a set as large as the training set adds a third to an epoch, and the paper's
        # epochs are so short that even logging would show. So both wait to be asked for.
        watched = protocol.paced() or "curves" in keep
        online_smrnn = self.cell == "smrnn" and self.batch_size == 1
        trained = train(
            self,
            model,
            stages,
            seed,
            logged=watched or not online_smrnn,
            validation=validation if watched else None,
        )
        held_out = validation.metrics(trained.usable) | test.metrics(trained.usable)
        return trained.result(self.max_epochs, held_out, keep)

    @classmethod
    def landscape(cls, stored: StoredTrial) -> Landscape:
        sets = cls.of(stored.arguments).sets(stored.arguments["seed"])
        return landscape_of(Model.of(stored), sets.train.part())


@dataclass(frozen=True, kw_only=True)
class LongLagTask(Task):
    """A task whose defaults are today's way to bridge a long lag, and not the paper's."""

    length: Count = 100
    set_size: Count = 1000
    max_epochs: Count = 100
    stop_mse: NonNegative = 0.002

    @classmethod
    def recipe(cls, named: Mapping[str, Any]) -> dict[str, Any]:
        """Minibatches, a GRU unless another cell is asked for, and weights that remember."""
        cell = default_cell(named, "gru")
        recipe = {"cell": cell} | minibatch_recipe({**named, "cell": cell})
        if cell == "smrnn":  # this segment makes the longest path through its two levels shortest
            recipe |= {
                "self_excitation": 5,
                "segment": round(named.get("length", cls.length) ** 0.5),
            }
        return recipe
