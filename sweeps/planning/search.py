"""The `search` section of a spec."""

from typing import Any, Literal, Self

from pydantic import Field, model_validator

from sweeps.planning.section import Count, Names, Section


class Search(Section):
    space: dict[str, Any] = Field(min_length=1)
    maximize: Names = []
    minimize: Names = []
    candidates: Count
    sampler: Literal["tpe", "random", "qmc"] = "tpe"
    parallel: Count = 8
    prune: bool = True
    confirm: int | None = Field(None, ge=0)

    @property
    def objectives(self) -> dict[str, str]:
        return dict.fromkeys(self.maximize, "maximize") | dict.fromkeys(self.minimize, "minimize")

    @model_validator(mode="after")
    def _has_objectives(self) -> Self:
        if not self.objectives:
            raise ValueError("name a metric under maximize or minimize")
        if len(self.objectives) < len(self.maximize + self.minimize):
            raise ValueError("a metric is named twice under maximize and minimize")
        return self
