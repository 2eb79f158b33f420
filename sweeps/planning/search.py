"""The `search` section of a spec."""

import math
import operator
import re
from collections.abc import Mapping
from pathlib import PurePath
from typing import Any, Literal, NamedTuple, Self

from pydantic import Field, field_validator, model_validator

from sweeps.errors import suggestion
from sweeps.planning.section import Count, Names, Section

SAMPLERS = ("gp", "tpe", "random", "qmc", "cmaes", "nsga2")
SPELLINGS = {"nsgaii": "nsga2"}
COMPARISONS = {
    "<=": operator.le,
    ">=": operator.ge,
    "==": operator.eq,
    "!=": operator.ne,
    "<": operator.lt,
    ">": operator.gt,
}


class Requirement(NamedTuple):
    """One entry of `require`, such as `size < 5000`."""

    metric: str
    comparison: str
    bound: float

    @classmethod
    def read(cls, text: str) -> Self:
        found = re.fullmatch(rf"\s*`?([^<>=]+?)`?\s*({'|'.join(COMPARISONS)})\s*(\S+)\s*", text)
        try:
            bound = (
                float({"true": 1, "false": 0}.get(found[3].lower(), found[3])) if found else None
            )
        except ValueError:
            bound = None
        if not found or bound is None or not math.isfinite(bound):
            raise ValueError(f"write {text!r} as a metric, a comparison and a number: size < 5000")
        return cls(found[1], found[2], bound)

    def excess(self, value: float) -> float:
        """Above 0 if the value breaks it, and the more so the further it is from the bound."""
        distance = 1.0 if self.comparison in ("==", "!=") else abs(value - self.bound)
        distance = min(max(distance, 1e-300), 1e300)
        if math.isnan(value):
            return math.nan
        return -distance if COMPARISONS[self.comparison](value, self.bound) else distance


class Search(Section):
    """What to vary, what to aim at, and when to end. docs/search.md explains each key."""

    space: dict[str, Any] = {}
    maximize: Names = []
    minimize: Names = []
    require: Names = []
    average: dict[str, Any] = {}
    start: Any = None
    candidates: Count | None = None
    max_steps: Count | None = None
    cut_off: bool = False
    score: Literal["last", "best"] = "last"
    total_steps: Count | None = None
    sampler: str | None = None  # "gp", but a study that was begun with another default goes on
    parallel: Count = 8
    prune: bool = True
    confirm: int | None = Field(None, ge=0)

    @property
    def objectives(self) -> dict[str, str]:
        return dict.fromkeys(self.maximize, "maximize") | dict.fromkeys(self.minimize, "minimize")

    @property
    def requirements(self) -> list[Requirement]:
        return [Requirement.read(text) for text in self.require]

    @property
    def metrics(self) -> list[str]:
        """What the search reads: the objectives, then one metric for each requirement."""
        return [*self.objectives, *(requirement.metric for requirement in self.requirements)]

    @field_validator("require")
    @classmethod
    def _can_be_read(cls, texts: list[str]) -> list[str]:
        for text in texts:
            Requirement.read(text)
        return texts

    @field_validator("start")
    @classmethod
    def _is_settings_or_folder(cls, given: Any) -> Any:
        if isinstance(given, str | PurePath):
            return str(given)
        settings = [given] if isinstance(given, Mapping) else given
        if not isinstance(settings, list) or not all(isinstance(s, Mapping) for s in settings):
            raise ValueError("give a list of settings, such as [{rate: 0.1}], or a results folder")
        return settings or None

    @field_validator("sampler")
    @classmethod
    def _is_known(cls, given: str) -> str:
        if "." in given or ":" in given:
            return given
        name = re.sub("[-_]", "", given.lower())
        if (name := SPELLINGS.get(name, name)) not in SAMPLERS:
            raise ValueError(
                f"not one of ours, nor an import path such as optuna.samplers.NSGAIIISampler; "
                f"{suggestion(given, SAMPLERS)}"
            )
        return name

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if not self.objectives:
            raise ValueError("name a metric under maximize or minimize")
        if len(self.objectives) < len(self.maximize + self.minimize):
            raise ValueError("a metric is named twice under maximize and minimize")
        if self.total_steps and not self.max_steps:
            raise ValueError("total_steps needs max_steps, the number of steps of a full trial")
        if self.cut_off and not self.max_steps:
            raise ValueError("cut_off needs max_steps, the step at which to end a trial")
        if self.score == "best" and len(self.objectives) > 1:
            raise ValueError("`score: best` needs a single objective, to tell which step is best")
        return self
