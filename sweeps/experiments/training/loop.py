"""Trains a model, with a logged step and a checkpoint for each epoch."""

import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

from numpy.typing import NDArray

from rnn_kernels.training import Sequences, Trainer
from sweeps import protocol
from sweeps.experiments.training.model import Model
from sweeps.experiments.training.parameters import Parameters
from sweeps.experiments.training.scores import HeldOut
from sweeps.protocol import Result


class Epoch(NamedTuple):
    """The data of one pass."""

    sequences: Sequences
    targets: NDArray[Any]  # [sequence][output]


Stage = Epoch | Callable[[int], Epoch]  # the same in each epoch, or drawn from the epoch's number


class Trained(NamedTuple):
    """A model, and how its training went."""

    model: Model
    status: str  # "converged", "exhausted" or "diverged"
    errors: list[float]  # of each epoch
    validation: list[dict[str, Any]]  # each epoch's metrics, if they were asked for

    @property
    def usable(self) -> Model | None:
        return None if self.status == "diverged" else self.model

    def result(self, max_epochs: int, held_out: dict[str, Any], keep: frozenset[str]) -> Result:
        """A network that fails counts `max_epochs`, so that failing early is never best."""
        success = self.status == "converged"
        metrics = {
            "success": success,
            "epochs": len(self.errors) if success else max_epochs,
            "train_mse": self.errors[-1] if self.usable else math.nan,
        }
        tables = {}
        if "curves" in keep:
            curves = {"epoch": list(range(1, len(self.errors) + 1)), "train_mse": self.errors}
            for name in self.validation[0] if self.validation else ():
                curves[name] = [epoch[name] for epoch in self.validation]
            tables["curves"] = curves
        return Result(metrics | held_out, tables, self.model.files() if "weights" in keep else {})


@dataclass
class Checkpoint:
    """All that training needs to go on."""

    trainer: Trainer
    stage: int = 0
    earlier_errors: list[float] = field(default_factory=list)  # of the stages before
    validation: list[dict[str, Any]] = field(default_factory=list)


def train(
    parameters: Parameters,
    model: Model,
    stages: Sequence[Stage],
    seed: int,
    *,
    logged: bool,
    validation: HeldOut | None = None,
) -> Trained:
    """Each stage must reach `stop_mse` for the next to begin, and they share `max_epochs`.

    logged: make each epoch a step of the trial, and go on from the trial's checkpoint.
    validation: is scored after each logged epoch.
    """
    state = protocol.restore() if logged else None
    state = state or Checkpoint(parameters.trainer(model, seed, parameters.epoch_budget))
    while True:
        trainer, stage = state.trainer, stages[state.stage]
        while trainer.status == "running":
            epoch = stage(trainer.epochs) if callable(stage) else stage
            trainer.advance(*epoch, 1 if logged or callable(stage) else None)
            if logged:
                _log_epoch(state, model, validation)
        weights, status, curve = trainer.result()
        model, errors = replace(model, weights=weights), state.earlier_errors + curve.tolist()
        if status != "converged" or state.stage == len(stages) - 1:
            return Trained(model, status, errors, state.validation)
        following = parameters.trainer(model, seed, parameters.epoch_budget - len(errors))
        state = Checkpoint(following, state.stage + 1, errors, state.validation)


def _log_epoch(state: Checkpoint, model: Model, validation: HeldOut | None) -> None:
    metrics: dict[str, Any] = {"train_mse": state.trainer.mse}
    if validation is not None and validation.sequences is not None:
        state.validation.append(validation.metrics(replace(model, weights=state.trainer.weights)))
        metrics |= state.validation[-1]
    protocol.log(metrics, checkpoint=state)
