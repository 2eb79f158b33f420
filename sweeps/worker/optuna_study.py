"""What an Optuna objective finds as `trial.study`.

The real study is with the driver. A trial is sent its name, its objectives and its best candidates,
as they were when the trial was decided on, so what it reads does not depend on timing. Any other
part of Optuna's interface is refused by name.
"""

import math
import re
from typing import Any, NoReturn, TypedDict

import optuna
from optuna.distributions import BaseDistribution, json_to_distribution
from optuna.study import StudyDirection
from optuna.trial import TrialState

_AFTERWARDS = "read all trials afterwards with sweeps.load, or from study.journal"
_GIVEN = "give settings, or an earlier sweep's folder, under search.start"
_SHARED = "trials share nothing; use trial.set_user_attr, and `params` in the spec"
ADVICE = {
    **dict.fromkeys(["trials", "get_trials", "trials_dataframe"], _AFTERWARDS),
    **dict.fromkeys(["enqueue_trial", "add_trial", "add_trials"], _GIVEN),
    **dict.fromkeys(["user_attrs", "set_user_attr", "storage"], _SHARED),
    "sampler": "choose one with search.sampler",
    "pruner": "should_prune follows the median rule, or else search.max_steps",
}


class Best(TypedDict):
    """A complete candidate that no other beats."""

    number: int
    scores: dict[str, float]  # by objective
    params: dict[str, Any]
    distributions: dict[str, str]  # as Optuna's JSON
    attributes: dict[str, Any]
    constraints: dict[str, float]


class Seen(TypedDict):
    """All that a trial is told of its study."""

    name: str
    objectives: dict[str, str]  # each metric's direction
    best: list[Best]


def refuse(owner: str, name: str) -> NoReturn:
    advice = ADVICE.get(name, "docs/optuna.md lists what is")
    raise NotImplementedError(f"{owner}.{name} is not available in a sweep: {advice}")


class Study:
    """Stands in for `optuna.Study`."""

    def __init__(self, seen: Seen | None, number: int, storage: Any) -> None:
        """seen: None in the replay of a trial that did not look. number: the trial's own."""
        self._seen, self._number = seen, number
        self._storage = storage  # of this trial alone; Optuna's callbacks look at its type
        self._was_read = self._was_stopped = False

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and (name in ADVICE or hasattr(optuna.Study, name)):
            refuse("trial.study", name)
        raise AttributeError(f"a study has no attribute {name!r}")

    def __setattr__(self, name: str, value: Any) -> None:
        if not name.startswith("_"):
            refuse("setting trial.study", name)
        super().__setattr__(name, value)

    def stop(self) -> None:
        self._was_stopped = True

    @property
    def study_name(self) -> str:
        return self._read("study_name")["name"]

    @property
    def metric_names(self) -> list[str]:
        """In the order in which the objective returns them."""
        names = list(self._read("metric_names")["objectives"])
        if all(re.fullmatch(r"value_\d+", name) for name in names):
            names.sort(key=lambda name: int(name.removeprefix("value_")))
        return names

    @property
    def directions(self) -> list[StudyDirection]:
        objectives = self._read("directions")["objectives"]
        return [StudyDirection[objectives[name].upper()] for name in self.metric_names]

    @property
    def direction(self) -> StudyDirection:
        self._require_one_objective("direction", "directions")
        return self.directions[0]

    @property
    def best_trials(self) -> list["BestTrial"]:
        return [BestTrial(best, self.metric_names) for best in self._read("best_trials")["best"]]

    @property
    def best_trial(self) -> "BestTrial":
        self._require_one_objective("best_trial", "best_trials")
        if not (best := self.best_trials):
            raise ValueError(
                "trial.study has no best trial: none was complete when this one began. Catch this "
                "ValueError, or set search.parallel to 1 so that each trial follows the last"
            )
        return best[0]

    @property
    def best_params(self) -> dict[str, Any]:
        return self.best_trial.params

    @property
    def best_value(self) -> float:
        """Trials that begin beside the first have nothing to beat, and get the worst value."""
        self._require_one_objective("best_value", "best_trials")
        if self._number and not self.best_trials:
            return math.inf if self.direction == StudyDirection.MINIMIZE else -math.inf
        return self.best_trial.value

    def _told(self) -> dict[str, Any]:
        """For the driver, which stores it: whether to stop, and what a replay must be shown."""
        stop = {"stop": True} if self._was_stopped else {}
        return stop | ({"study": self._seen} if self._was_read else {})

    def _read(self, name: str) -> Seen:
        if self._seen is None:
            raise NotImplementedError(f"trial.study.{name} was not stored with this trial")
        self._was_read = True
        return self._seen

    def _require_one_objective(self, name: str, instead: str) -> None:
        if len(self._read(name)["objectives"]) > 1:
            raise RuntimeError(f"trial.study.{name} needs a single objective; use {instead}")


class BestTrial:
    """Stands in for `optuna.trial.FrozenTrial`. Its values are means over the repeats."""

    state = TrialState.COMPLETE

    def __init__(self, best: Best, metrics: list[str]) -> None:
        self.number, self.params = best["number"], dict(best["params"])
        self.values = [best["scores"][name] for name in metrics]
        self.user_attrs, self.constraints = dict(best["attributes"]), dict(best["constraints"])
        self.distributions: dict[str, BaseDistribution] = {
            name: json_to_distribution(text) for name, text in best["distributions"].items()
        }

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        refuse("trial.study.best_trial", name)

    @property
    def value(self) -> float:
        if len(self.values) > 1:
            raise RuntimeError("a trial's value needs a single objective; use values")
        return self.values[0]
