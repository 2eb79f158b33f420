"""What a search can propose: its dimensions, and their places in the unit cube."""

import json
import math
from collections.abc import Collection, Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
from numpy.typing import NDArray
from optuna.distributions import BaseDistribution, CategoricalDistribution, IntDistribution

Array = NDArray[np.float64]
Proposal = dict[str, Any]  # a value for each dimension that applies, in Optuna's terms

HYPERCUBE = 8  # points


@dataclass(frozen=True)
class Dimension:
    """One thing to be chosen. With a `parent`, it applies only when that is among `when`."""

    name: str
    distribution: Any  # one of Optuna's three
    parent: str | None = None
    when: tuple[Any, ...] = ()
    is_range: bool = False  # also if it is given as a list of its `points`

    @cached_property
    def choices(self) -> list[Any] | None:
        """If it is a list of choices. Numbers are put in order."""
        if not isinstance(self.distribution, CategoricalDistribution):
            return None
        choices: list[Any] = list(self.distribution.choices)
        return choices if self.unordered else sorted(choices)

    @cached_property
    def unordered(self) -> bool:
        choices = getattr(self.distribution, "choices", ())
        return not all(type(choice) in (int, float) and choice == choice for choice in choices)

    @cached_property
    def log(self) -> bool:
        return getattr(self.distribution, "log", False)

    @cached_property
    def count(self) -> int | None:
        """How many values it has; None if it is continuous."""
        if self.choices:
            return len(self.choices)
        span = self.distribution
        if span.step is None:
            return 1 if span.single() else None
        return round((span.high - span.low) / span.step) + 1

    def applies(self, proposal: Mapping[str, Any]) -> bool:
        return self.parent is None or (
            self.parent in proposal and proposal[self.parent] in self.when
        )

    def matching(self, value: Any) -> list[Any]:
        """The value in the distribution's own type, or nothing if it is not one of its values."""
        if self.choices:
            return [choice for choice in self.choices if choice == value][:1]
        span = self.distribution
        if type(value) not in (int, float) or not span.low <= value <= span.high:
            return []
        steps = (value - span.low) / (span.step or math.inf)
        return [type(span.low)(value)] if abs(steps - round(steps)) < 1e-8 else []

    def nth(self, index: int) -> Any:
        if self.choices:
            return self.choices[index]
        span = self.distribution
        return min(span.low + index * (span.step or 0), span.high)

    def value(self, place: float) -> Any:
        """What stands at a place from 0 to 1."""
        if self.count and not self.log:
            return self.nth(min(int(place * self.count), self.count - 1))
        if place in (0, 1):  # exactly, whatever the logarithm's rounding
            return self.distribution.high if place else self.distribution.low
        low, high = self._ends
        value = low + place * (high - low)
        value = math.exp(value) if self.log else value
        if isinstance(self.distribution, IntDistribution):
            value = round(value)
        return min(max(value, self.distribution.low), self.distribution.high)

    def place(self, value: Any) -> float:
        """The inverse of `value`."""
        if self.choices:
            known = value in self.choices
            return (self.choices.index(value) + 0.5) / len(self.choices) if known else 0.5
        if not isinstance(value, int | float) or (self.log and value <= 0):
            return 0.5  # an Optuna objective has changed its mind about this name
        low, high = self._ends
        return (
            ((math.log(value) if self.log else value) - low) / (high - low) if high > low else 0.5
        )

    def snap(self, places: Array) -> Array:
        """The places of the values that stand at these places."""
        if self.count is None:
            return places
        if self.count == 1 or not self.log:
            return (np.minimum(np.floor(places * self.count), self.count - 1) + 0.5) / self.count
        low, high = self._ends
        values = np.exp(low + places * (high - low)).round()
        values = values.clip(self.distribution.low, self.distribution.high)
        return (np.log(values) - low) / (high - low)

    @cached_property
    def _ends(self) -> tuple[float, float]:
        span, margin = self.distribution, (self.distribution.step or 0) / 2
        low, high = span.low - margin, span.high + margin
        return (math.log(low), math.log(high)) if self.log else (low, high)


class Domain:
    """Dimensions, each after its parent. A point has a place from 0 to 1 on every one of them."""

    def __init__(self, dimensions: Sequence[Dimension]) -> None:
        self.dimensions = list(dimensions)
        self.by_name = {dimension.name: dimension for dimension in dimensions}
        self.finite = all(dimension.count for dimension in dimensions)
        self.unordered = np.array([dimension.unordered for dimension in dimensions], bool)
        self._unvisited = self._proposals({}, 0)
        self._reached: Proposal | None = None

    def __len__(self) -> int:
        return len(self.dimensions)

    def anew(self) -> "Domain":
        """For another study, which has tried other proposals."""
        return Domain(self.dimensions)

    def distributions(self, names: Collection[str]) -> dict[str, BaseDistribution]:
        return {name: self.by_name[name].distribution for name in names if name in self.by_name}

    def proposal(self, point: Array, given: Mapping[str, Any] | None = None) -> Proposal:
        """What stands at a point, but for the values that are `given`."""
        proposal: Proposal = {}
        for dimension, place in zip(self.dimensions, point.tolist(), strict=True):
            if dimension.applies(proposal):
                proposal[dimension.name] = (given or {}).get(dimension.name, dimension.value(place))
        return proposal

    def point(self, proposal: Mapping[str, Any]) -> Array:
        """A dimension that does not apply is at its middle."""
        places = [d.place(proposal[d.name]) if d.name in proposal else 0.5 for d in self.dimensions]
        return np.array(places)

    def snap(self, points: Array) -> Array:
        """Each row as `point(proposal(row))`."""
        snapped, applies = np.empty_like(points), {}
        columns = {name: column for column, name in enumerate(self.by_name)}
        for column, dimension in enumerate(self.dimensions):
            snapped[:, column] = dimension.snap(points[:, column])
            applies[dimension.name] = np.ones(len(points), bool)
            if dimension.parent is not None:
                wanted = [self.by_name[dimension.parent].place(value) for value in dimension.when]
                near = abs(snapped[:, columns[dimension.parent], None] - wanted) < 1e-9
                applies[dimension.name] = applies[dimension.parent] & near.any(axis=1)
                snapped[~applies[dimension.name], column] = 0.5
        return snapped

    def spread(self, index: int, seed: int) -> Proposal:
        """One of a sequence of proposals that fills the space, in Latin hypercubes."""
        rng = np.random.default_rng([seed, index // HYPERCUBE, HYPERCUBE])
        strata = rng.random((HYPERCUBE, len(self))).argsort(axis=0)
        return self.proposal(((strata + rng.random(strata.shape)) / HYPERCUBE)[index % HYPERCUBE])

    def untried(self, tried: Collection[str], rng: np.random.Generator) -> Proposal | None:
        """A random proposal whose `key` is not in `tried`, which may only grow between calls."""
        for _ in range(100):
            if key(proposal := self.proposal(rng.random(len(self)))) not in tried:
                return proposal
        while self.finite and (self._reached is None or key(self._reached) in tried):
            self._reached = next(self._unvisited, None)
            if self._reached is None:
                break
        return self._reached

    def _proposals(self, chosen: Proposal, depth: int) -> Iterator[Proposal]:
        if depth == len(self):
            yield chosen
        elif (dimension := self.dimensions[depth]).applies(chosen):
            for index in range(dimension.count or 0):
                yield from self._proposals(
                    chosen | {dimension.name: dimension.nth(index)}, depth + 1
                )
        else:
            yield from self._proposals(chosen, depth + 1)


def key(proposal: Mapping[str, Any]) -> str:
    """Equal for proposals that differ only by rounding."""
    rounded = {k: float(f"{v:.12g}") if type(v) is float else v for k, v in proposal.items()}
    return json.dumps(rounded, sort_keys=True, default=repr)
