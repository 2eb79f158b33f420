"""The domain of an Optuna objective, as far as its trials have shown it."""

from collections import defaultdict
from collections.abc import Mapping
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution

from sweeps.planning.domain import Dimension, Domain, Proposal


class Branches:
    """A parameter depends on an earlier one whose value has always told whether it is asked for."""

    def __init__(self, declared: Domain) -> None:
        self.declared = declared.by_name  # by the spec's `space`
        self.distributions: dict[str, Any] = {}
        self.seen: set[tuple[frozenset[str], frozenset[tuple[str, Any]]]] = set()
        self.dimensions = list(self.declared.values())

    def add(self, params: Proposal, distributions: Mapping[str, BaseDistribution]) -> bool:
        """Note one trial. Returns whether the domain has changed."""
        for name, distribution in distributions.items():
            self.distributions[name] = joined(self.distributions.get(name), distribution)
        discrete = {(name, params[name]) for name in distributions if self._can_branch(name)}
        self.seen.add((frozenset(distributions), frozenset(discrete)))
        before, self.dimensions = self.dimensions, list(self.declared.values())
        for name in self.distributions:
            if name not in self.declared:
                self.dimensions.append(
                    Dimension(name, self.distributions[name], *self._parent(name))
                )
        return self.dimensions != before

    def domain(self) -> Domain:
        return Domain(self.dimensions)

    def _can_branch(self, name: str) -> bool:
        return (Dimension(name, self.distributions[name]).count or float("inf")) <= 100

    def _parent(self, name: str) -> tuple[str | None, tuple[Any, ...]]:
        if all(name in asked for asked, _ in self.seen):
            return None, ()
        present: dict[str, set[Any]] = defaultdict(set)
        absent: dict[str, set[Any]] = defaultdict(set)
        possible = [dimension.name for dimension in self.dimensions]
        for asked, discrete in self.seen:
            if name in asked:
                possible = [other for other in possible if other in dict(discrete)]
            for other, value in discrete:
                (present if name in asked else absent)[other].add(value)
        parents = [other for other in possible if not present[other] & absent[other]]
        if not parents:
            return None, ()
        # Chance agreement is least likely for a parameter that has taken few values.
        parent = min(parents, key=lambda other: len(present[other] | absent[other]))
        return parent, tuple(sorted(present[parent], key=repr))


def joined(known: Any, new: Any) -> BaseDistribution:
    """A distribution that holds both, since a range may depend on other parameters."""
    if known is None or known == new or type(known) is not type(new):
        return known or new
    if isinstance(known, CategoricalDistribution):
        return CategoricalDistribution(list(dict.fromkeys([*known.choices, *new.choices])))
    if (known.log, known.step) != (new.log, new.step):
        return known
    low, high = min(known.low, new.low), max(known.high, new.high)
    return type(known)(low, high, log=known.log, step=known.step)
