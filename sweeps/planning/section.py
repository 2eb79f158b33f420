"""What every section of a spec has in common: strict keys, and the types of their values."""

import re
from collections.abc import Mapping
from typing import Annotated, Any

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, model_validator

UNITS = {"s": 1, "m": 60, "h": 3600, "d": 86400}
DURATION = r"(\d+(?:\.\d+)?) ?([smhd])"


def not_boolean(value: Any) -> Any:
    if isinstance(value, bool):
        raise ValueError("must be a number")
    return value


def _seconds(value: Any) -> Any:
    """A duration such as 15s, 30m, 1h30m or 2d, in seconds."""
    if not isinstance(value, str):
        return value
    if not re.fullmatch(rf"(\s*{DURATION})+", value):
        raise ValueError("write seconds, or a time such as 15s, 30m, 2h or 1d")
    return sum(float(number) * UNITS[unit] for number, unit in re.findall(DURATION, value))


Count = Annotated[int, BeforeValidator(not_boolean), Field(ge=1)]
Amount = Annotated[float, BeforeValidator(not_boolean), Field(gt=0, le=1e9)]
Seconds = Annotated[Amount, BeforeValidator(_seconds)]
Names = Annotated[list[str], BeforeValidator(lambda v: [v] if isinstance(v, str) else v)]


class Section(BaseModel):
    """A level of a spec. An unknown key is refused, and an empty one has its default."""

    model_config = ConfigDict(extra="forbid", frozen=True)

    @model_validator(mode="before")
    @classmethod
    def _empty_is_default(cls, given: Any) -> Any:
        if not isinstance(given, Mapping):
            return given
        return {k: v for k, v in given.items() if v is not None or k not in cls.model_fields}
