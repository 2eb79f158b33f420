"""Axes: lists, ranges, and cases that set several parameters together."""

import itertools
import math
from collections.abc import Callable, Iterator, Mapping
from decimal import Decimal
from typing import Annotated, Any, NamedTuple, Self

from pydantic import AfterValidator, ValidationError, model_validator

from sweeps.errors import SpecError, brief, refusal
from sweeps.planning.section import Count, Section

MAX_ROUNDED = 10_000  # points of a log range of whole numbers


def _finite(value: Any) -> Any:
    value = value.item() if hasattr(value, "item") else value
    if type(value) not in (int, float) or not abs(value) < 1e308:
        raise ValueError("must be a finite number")
    return value


Number = Annotated[Any, AfterValidator(_finite)]


class Range(Section):
    """Both ends are included. With `log`, `step: 1` asks for whole numbers."""

    low: Number
    high: Number
    step: Number = None
    points: Count | None = None
    log: bool = False

    @model_validator(mode="after")
    def _makes_sense(self) -> Self:
        broken = {
            "low must not be above high": self.low > self.high,
            "give step or points, not both": self.step is not None and self.points and not self.log,
            "step must be above 0": self.step is not None and self.step <= 0,
            "a log range needs low above 0": self.log and self.low <= 0,
            "a log range takes no step but 1, for whole numbers": self.is_rounded
            and self.step != 1,
            "whole numbers need whole ends": self.is_rounded and (self.low % 1 or self.high % 1),
            f"at most {MAX_ROUNDED:,} points": self.is_rounded and (self.points or 0) > MAX_ROUNDED,
            "one point cannot include both ends": self.points == 1 and self.low != self.high,
        }
        for rule in (rule for rule, applies in broken.items() if applies):
            raise ValueError(rule)
        return self

    @classmethod
    def read(cls, given: Mapping[str, Any], key: str) -> Self:
        try:
            return cls.model_validate(given)
        except ValidationError as error:
            raise refusal(error, key, cls.model_fields) from None

    @property
    def is_rounded(self) -> bool:
        """Whether it is of whole numbers on a log scale."""
        return self.log and self.step is not None

    @property
    def _is_of_integers(self) -> bool:
        return all(type(number) is int for number in (self.low, self.high, self.step))

    def size(self) -> int:
        if self.is_rounded:
            return len(self.values())
        if self._is_of_integers:
            return (self.high - self.low) // self.step + 1
        return self.points or int((_exact(self.high) - _exact(self.low)) / _exact(self.step)) + 1

    def stepped(self, steps: int) -> float:
        return float(_exact(self.low) + _exact(self.step) * steps)

    def values(self) -> list[Any]:
        """In decimal arithmetic, so that the third step of 0.1 is the float that 0.3 means."""
        if self.is_rounded:
            unrounded = self.model_copy(update={"step": None}).values()
            return list(dict.fromkeys(map(round, unrounded)))
        if self._is_of_integers:  # exactly, whatever their size
            return list(range(self.low, self.high + 1, self.step))
        low, gaps = _exact(self.low), max(self.size() - 1, 1)
        if self.log:
            start, span = math.log10(self.low), math.log10(self.high) - math.log10(self.low)
            inner = (float(f"{10 ** (start + span * i / gaps):.12g}") for i in range(1, gaps))
            exact = [_exact(v) for v in (self.low, *inner, self.high)][: self.size()]
        elif self.step is None:
            span_ = _exact(self.high) - low
            exact = [low + span_ * i / gaps for i in range(self.size())]
        else:
            step = _exact(self.step)
            exact = [low + step * i for i in range(self.size())]
        typed_whole = float not in map(type, (self.low, self.high, self.step))
        whole = typed_whole and all(value == int(value) for value in exact)
        return list(map(int if whole else float, exact))


def _exact(number: float) -> Decimal:
    return Decimal(repr(number))


# Checks one value: (parameter, value, its key in the spec) -> whatever stands for it in a point.
Accept = Callable[[str, Any, str], Any]


class Axis(NamedTuple):
    """Sized before it is expanded, so that an absurd grid costs nothing."""

    size: int
    names: frozenset[str]  # the parameters that some point sets
    points: Callable[[Accept], Iterator[dict[str, Any]]]


def is_literal(given: Any) -> bool:
    return isinstance(given, Mapping) and list(given) == ["value"]


def literal(given: Any) -> Any:
    return given["value"] if is_literal(given) else given


def read_axes(given: Mapping[str, Any], key: str = "grid") -> list[Axis]:
    """The axes of a grid, or of one case in it."""
    axes: list[Axis] = []
    places: dict[str, str] = {}
    for name, values in given.items():
        where = f"{key}.{name}"
        if key == "grid" and values is None:
            continue  # how --set removes an axis
        axes.append(_axis(str(name), values, where, top=key == "grid"))
        for parameter in axes[-1].names:
            if places.setdefault(parameter, where) != where:
                raise SpecError(f"{parameter} is set twice: in {places[parameter]} and in {where}")
    return axes


def cross(axes: list[list[dict[str, Any]]]) -> Iterator[dict[str, Any]]:
    for points in itertools.product(*axes):
        yield {name: value for point in points for name, value in point.items()}


def _is_range(given: Any) -> bool:
    return isinstance(given, Mapping) and len(given.keys() & Range.model_fields.keys()) >= 2


def _axis(name: str, given: Any, key: str, top: bool = False) -> Axis:
    if _is_range(given) or (top and isinstance(given, Mapping) and not is_literal(given)):
        span = Range.read(given, key)
        if span.log and span.points is None:
            raise SpecError(f"{key} = {brief(given)}: a log range in a grid needs points")
        if span.step is None and span.points is None:
            raise SpecError(f"{key} = {brief(given)}: a range in a grid needs step or points")
        return _values(name, span.size(), span.values, key)
    if isinstance(given, range) and given:
        return _values(name, len(given), lambda: given, key)
    given = given.tolist() if hasattr(given, "tolist") else given
    if not isinstance(given, list | tuple | range):
        return _values(name, 1, lambda: [given], key)
    if not given:
        raise SpecError(f"{key} = []: an axis needs at least one value")
    if not any(isinstance(item, Mapping) for item in given):
        return _values(name, len(given), lambda: given, key)
    parts = [_entry(name, item, f"{key}.{at}") for at, item in enumerate(given)]
    return Axis(
        sum(part.size for part in parts),
        frozenset().union(*(part.names for part in parts)),
        lambda accept: (point for part in parts for point in part.points(accept)),
    )


def _entry(name: str, item: Any, key: str) -> Axis:
    if not isinstance(item, Mapping) or is_literal(item):
        return _values(name, 1, lambda: [item], key)
    if _is_range(item) and item.keys() & {"step", "points"}:
        return _axis(name, item, key)
    axes = read_axes(item, key)
    return Axis(
        math.prod(axis.size for axis in axes),
        frozenset().union(*(axis.names for axis in axes)),
        lambda accept: cross([list(axis.points(accept)) for axis in axes]),
    )


def _values(name: str, size: int, values: Callable[[], Any], key: str) -> Axis:
    return Axis(
        size,
        frozenset([name]),
        lambda accept: ({name: accept(name, literal(value), key)} for value in values()),
    )
