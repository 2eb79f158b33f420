"""Trains a cell on `latching`, `adding` or `temporal_order`, alike, and scores it by one error."""

from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, ClassVar, Literal

from sweeps.experiments.adding.experiment import Adding
from sweeps.experiments.latching.experiment import Latching
from sweeps.experiments.temporal_order.experiment import TemporalOrder
from sweeps.experiments.training import scores
from sweeps.experiments.training.model import Model
from sweeps.experiments.training.parameters import trains
from sweeps.experiments.training.task import LongLagTask, Sets, Task
from sweeps.protocol import Result

TASKS: dict[str, type[Task]] = {
    "latching": Latching,
    "adding": Adding,
    "temporal_order": TemporalOrder,
}
OBJECTIVES = ("validation_error", "validation_mse", "train_mse", "epochs", "seconds")


@dataclass(frozen=True, kw_only=True)
class LongLag(LongLagTask):
    """The parameters of `long_lag`."""

    measures: ClassVar[scores.Measures] = {"error": scores.error, "mse": scores.mse}

    task: Literal["latching", "adding", "temporal_order"]

    @classmethod
    def recipe(cls, named: Mapping[str, Any]) -> dict[str, Any]:
        return (Adding if named["task"] == "adding" else LongLagTask).recipe(named)

    @property
    def chosen(self) -> Task:
        return TASKS[self.task](**{field.name: getattr(self, field.name) for field in fields(Task)})

    def draw(self, seed: int) -> Sets:
        return self.chosen.draw(seed)

    def model(self) -> Model:
        return self.chosen.model()

    def check(self) -> None:
        self.chosen.check()


@trains(LongLag, revision=1, objectives=OBJECTIVES)
def long_lag(*, seed: int = 0, keep: frozenset[str] = frozenset(), **parameters: Any) -> Result:
    """Train one network on one of the tasks."""
    return LongLag.of(parameters).run(seed, keep)
