"""A search's space: Optuna's distributions, and the setting that a proposal stands for."""

from collections.abc import Iterable, Mapping
from typing import Any, cast

from optuna.distributions import (
    BaseDistribution,
    CategoricalDistribution,
    FloatDistribution,
    IntDistribution,
)
from optuna.samplers import RandomSampler

from sweeps.errors import SpecError, brief, suggestion
from sweeps.planning import grid
from sweeps.planning.parameters import Parameters, Setting, Value
from sweeps.planning.search import Search
from sweeps.values import JsonText

MAX_CHOICES = 10_000
REHEARSALS = 30  # random proposals, of which the experiment must accept one


class Space:
    def __init__(self, search: Search, parameters: Parameters, bases: Iterable[Setting]) -> None:
        """Refuses whatever can be seen to be wrong before the search starts."""
        self.parameters = parameters
        self.distributions: dict[str, BaseDistribution] = {}
        self.choices: dict[str, dict[Any, Value]] = {}  # by what Optuna calls them
        self.steps: dict[str, grid.Range] = {}
        for name, given in search.space.items():
            if given is not None:  # null is how --set removes one
                self.distributions[name] = self._distribution(name, given, f"search.space.{name}")
        if not self.distributions:
            raise SpecError("search.space is empty")
        allowed = parameters.options.objectives
        for name in search.objectives:
            if allowed and name not in allowed:
                raise SpecError(
                    f"search: {parameters.program.name} cannot be selected on {name!r}, only on "
                    f"{', '.join(allowed)}; {suggestion(name, allowed)}"
                )
        for base in bases if parameters.options.check else ():
            self._rehearse(base)

    def _rehearse(self, base: Setting) -> None:
        sampler, nothing = RandomSampler(0), cast(Any, None)
        for left in reversed(range(REHEARSALS)):
            spaces = self.distributions.items()
            proposal = {k: sampler.sample_independent(nothing, nothing, k, d) for k, d in spaces}
            try:
                self.parameters.check(base | self.setting(proposal))
                return
            except SpecError:
                if not left:
                    raise

    def setting(self, proposal: Mapping[str, Any]) -> Setting:
        return {name: self._value(name, proposal[name]) for name in self.distributions}

    def identity(self) -> str:
        choices = {
            name: [value.identity for value in c.values()] for name, c in self.choices.items()
        }
        return repr((sorted(self.distributions.items()), sorted(choices.items())))

    def _value(self, name: str, proposed: Any) -> Value:
        if name in self.choices:
            return self.choices[name][proposed]
        if name in self.steps:  # Optuna's 0.30000000000000004 is the grid's 0.3
            span = self.steps[name]
            proposed = span.stepped(round((proposed - span.low) / span.step))
        return self.parameters.accept(name, proposed, f"search.space.{name}")

    def _distribution(self, name: str, given: Any, key: str) -> BaseDistribution:
        accept = self.parameters.accept
        if isinstance(given, Mapping) and not grid.is_literal(given):
            span = grid.Range.read(given, key)
            if span.points is None:
                whole = all(
                    type(accept(name, end, key).given) is int for end in (span.low, span.high)
                )
                return self._interval(name, span, whole)
            if span.points > MAX_CHOICES:
                raise SpecError(f"{key}.points = {span.points}: at most {MAX_CHOICES:,}")
            given = span.values()
        given = given.tolist() if hasattr(given, "tolist") else given
        options = given if isinstance(given, list | tuple | range) else [given]
        if not 0 < len(options) <= MAX_CHOICES:
            raise SpecError(f"{key} = {brief(given)}: give from 1 to {MAX_CHOICES:,} choices")
        values = [accept(name, grid.literal(option), key) for option in options]
        labels: dict[Any, Value] = {}
        for value in {value.identity: value for value in values}.values():
            label = str(value.cell) if type(value.cell) is JsonText else value.cell
            labels[f"{label} ({len(labels)})" if label in labels else label] = value
        self.choices[name] = labels
        return CategoricalDistribution(list(labels))

    def _interval(self, name: str, span: grid.Range, whole_ends: bool) -> BaseDistribution:
        if span.step is None:
            if whole_ends and self.parameters.takes_only_integers(name, span.low):
                return IntDistribution(int(span.low), int(span.high), log=span.log)
            return FloatDistribution(span.low, span.high, log=span.log)
        high = span.stepped(span.size() - 1)
        if whole_ends and type(span.step) is int:
            return IntDistribution(int(span.low), int(high), step=span.step)
        self.steps[name] = span
        return FloatDistribution(span.low, high, step=span.step)
