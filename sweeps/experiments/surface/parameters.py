"""The parameters of `surface`. docs/surfaces.md describes them."""

from dataclasses import dataclass
from typing import Annotated, Any, Literal, Self

from pydantic import BaseModel, ConfigDict, Field, model_validator

from sweeps.experiments.network import Lddn
from sweeps.experiments.reading import Columns, Dialect
from sweeps.protocol import Data, StoredTrial

MAX_LENGTH = 100_000
POINTS, POINTS_AROUND = 201, 41  # on an axis by default; fewer where each needs a training set

Weight = Annotated[float, Field(ge=-1e6, le=1e6)]
Signal = list[float] | list[list[float]]


class Axis(BaseModel):
    """One weight's values, or distances along a direction. A number is an axis of one point."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    low: Weight | None = None
    high: Weight | None = None
    points: Annotated[int, Field(ge=1, le=1_000_000)] | None = None
    weight: str | None = None
    direction: Literal["descent", "random"] | list[Weight] | None = None

    @model_validator(mode="before")
    @classmethod
    def _from_number(cls, given: Any) -> Any:
        return {"low": given, "high": given, "points": 1} if type(given) in (int, float) else given

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        if self.weight is not None and self.direction is not None:
            raise ValueError("give weight or direction, not both")
        if self.low is None or self.high is None:
            if self.low != self.high:
                raise ValueError("give both low and high, or neither")
        elif self.low > self.high:
            raise ValueError("low must not be above high")
        elif self.low == self.high and (self.points or 1) > 1:
            raise ValueError("several points need low below high")
        elif self.low < self.high and self.points == 1:
            raise ValueError("one point cannot include both ends")
        return self

    @property
    def chosen(self) -> bool:
        """Whether it says what varies."""
        return bool(self.weight) or self.direction is not None

    def count(self, usual: int) -> int:
        """How many points it has."""
        return self.points or (1 if self.low is not None and self.low == self.high else usual)


@dataclass(frozen=True, kw_only=True)
class Subject:
    """The parameters that say what is mapped."""

    net: Literal["linear", "tanh"] | Lddn = "linear"
    w1: Axis = Axis()
    w2: Axis = Axis()
    origin: list[Weight] | None = None
    inputs: Signal | None = None
    targets: Signal | None = None
    plant: Literal["maglev", "noise"] | None = None
    length: Annotated[int, Field(ge=2, le=MAX_LENGTH)] | None = None
    data: Data | None = None
    input: Columns = "input"
    output: Columns = "output"
    average: bool = False
    around: StoredTrial | None = None
    valleys: bool = True


@dataclass(frozen=True, kw_only=True)
class Parameters(Dialect, Subject):
    """All the parameters of `surface`."""

    @property
    def rows(self) -> int:
        return self.w2.count(POINTS_AROUND if self.around else POINTS)

    @property
    def columns(self) -> int:
        return self.w1.count(POINTS_AROUND if self.around and self.rows > 1 else POINTS)
