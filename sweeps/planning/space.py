"""A search's space: its dimensions, and the setting that a proposal stands for."""

from collections.abc import Iterable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from optuna.distributions import CategoricalDistribution, FloatDistribution, IntDistribution

from sweeps.errors import SpecError, brief, suggestion
from sweeps.planning import grid
from sweeps.planning.domain import Dimension, Domain, Proposal
from sweeps.planning.parameters import Parameters, Setting, Value
from sweeps.planning.spec import Spec
from sweeps.values import JsonText

MAX_CHOICES = 10_000
REHEARSALS = 30  # random proposals, of which the experiment must accept one


@dataclass
class Case:
    """Parameters that are set together. The whole space is the outermost case."""

    fixed: Setting = field(default_factory=dict)
    searched: dict[str, str] = field(default_factory=dict)  # each parameter's dimension
    branches: dict[str, dict[str, "Case"]] = field(default_factory=dict)  # by dimension and label

    def names(self, join: Any = set.union) -> set[str]:
        """The parameters that it can set; with `set.intersection`, those that it always does."""
        inner = [join(*(c.names(join) for c in cases.values())) for cases in self.branches.values()]
        return set().union(self.fixed, self.searched, *inner)


class Space:
    """Reading it refuses whatever can be seen to be wrong before the search starts."""

    def __init__(self, spec: Spec, parameters: Parameters) -> None:
        assert spec.search
        self.search, self.parameters = spec.search, parameters
        self.is_objective = "trial" in parameters.supplied  # then it asks for more as it runs
        self.dimensions: dict[str, Dimension] = {}
        self.choices: dict[str, dict[Any, Value]] = {}  # by dimension and Optuna's label
        self.steps: dict[str, grid.Range] = {}
        given = {k: v for k, v in self.search.space.items() if v is not None}  # --set removes so
        self.root = self._case(given, "search.space", None, ())
        self.domain = Domain(list(self.dimensions.values()))
        if not self.dimensions and not self.is_objective:
            raise SpecError(
                "search.space is required: name the parameters to search. An Optuna objective "
                "needs none, if its parameter is named `trial`"
            )

        axes = grid.read_axes(self.search.average, "search.average")
        self.width = spec.repeats * int(np.prod([axis.size for axis in axes], dtype=object))
        self._refuse_budget(spec)
        self.folds = list(grid.cross([list(axis.points(parameters.accept)) for axis in axes]))
        self.averaged = {name for fold in self.folds for name in fold}
        starts = self.search.start if isinstance(self.search.start, list) else []
        self.starts = [self._start(s, f"search.start.{at}") for at, s in enumerate(starts)]
        self._refuse_objectives()

    @property
    def names(self) -> set[str]:
        """The parameters that some candidate sets."""
        return self.root.names()

    @property
    def always(self) -> set[str]:
        """The parameters that every trial of the search has."""
        return self.root.names(set.intersection) | set.intersection(*map(set, self.folds))

    def rehearse(self, bases: Iterable[Setting]) -> None:
        """Refuses a grid point at which the experiment accepts nothing of the space."""
        for base in bases if self.parameters.options.check or self.parameters.dotted else ():
            points = np.random.default_rng(0).random((REHEARSALS, len(self.domain)))
            for left, point in reversed(list(enumerate(points))):
                setting = base | self.setting(self.domain.proposal(point))
                try:
                    for fold in self.folds:
                        self.parameters.check(setting | fold)
                    break
                except SpecError:
                    if not left:
                        raise

    def setting(self, proposal: Mapping[str, Any], case: Case | None = None) -> Setting:
        case = case or self.root
        setting = case.fixed | {
            name: self._value(name, dimension, proposal[dimension])
            for name, dimension in case.searched.items()
        }
        for dimension, cases in case.branches.items():
            setting |= self.setting(proposal, cases[proposal[dimension]])
        return setting

    def locate(self, values: Mapping[str, Any], exact: bool = False) -> Proposal | None:
        """The inverse of `setting`, as far as `values` go. None if they lie outside the space.

        exact: whether they must also hold no parameter that their case leaves unset.
        """
        for proposal, used in self._matches(self.root, values):
            if not exact or used >= values.keys() & self.names:
                return proposal
        return None

    def identity(self) -> str:
        """Part of a study's name."""
        distributions = {name: d.distribution for name, d in self.dimensions.items()}
        choices = {k: [value.identity for value in c.values()] for k, c in self.choices.items()}
        text = repr((sorted(distributions.items()), sorted(choices.items())))
        return text + "".join(self._fixed_identities(self.root))

    def _fixed_identities(self, case: Case) -> Iterator[str]:
        yield from sorted(value.identity for value in case.fixed.values())
        for cases in case.branches.values():
            for inner in cases.values():
                yield f"({','.join(self._fixed_identities(inner))})"

    def _refuse_budget(self, spec: Spec) -> None:
        search = self.search
        if not (search.candidates or search.total_steps or spec.time_limit):
            raise SpecError(
                "the search has no end: give search.candidates, search.total_steps or time_limit"
            )
        if self.width > MAX_CHOICES * spec.repeats:
            raise SpecError(f"search.average has over {MAX_CHOICES:,} points")
        if search.total_steps and search.total_steps < (search.max_steps or 0) * self.width:
            trials = f" for each of a candidate's {self.width:,} trials" if self.width > 1 else ""
            raise SpecError(
                f"search.total_steps = {search.total_steps:,} cannot complete one candidate: "
                f"max_steps is {search.max_steps:,}{trials}"
            )
        if isinstance(search.start, list) and len(search.start) > (search.candidates or np.inf):
            raise SpecError(
                f"search.start lists {len(search.start):,} settings, "
                f"but search.candidates is {search.candidates:,}"
            )
        if search.max_steps and self.parameters.options.shards:
            raise SpecError(f"search.max_steps: {self.parameters.program.name} cannot be paused")

    def _refuse_objectives(self) -> None:
        allowed = self.parameters.options.objectives
        for name in self.search.objectives:
            if allowed and name not in allowed:
                raise SpecError(
                    f"search: {self.parameters.program.name} cannot be selected on {name!r}, "
                    f"only on {', '.join(allowed)}; {suggestion(name, allowed)}"
                )

    def _start(self, given: Mapping[str, Any], key: str) -> Proposal:
        values = {name: grid.literal(value) for name, value in given.items()}
        own = {name: value for name, value in values.items() if name not in self.names}
        for name, value in values.items():
            if name in own and not self.is_objective:
                near = suggestion(name, sorted(self.names))
                raise SpecError(f"{key}.{name}: search.space has no {name!r}; {near}")
            if self.locate({name: value}, exact=True) is None:
                raise SpecError(f"{key}.{name} = {brief(value)}: that is outside search.space")
        if (proposal := self.locate(values, exact=True)) is None:
            raise SpecError(f"{key} = {brief(given)}: no case of search.space has these together")
        return proposal | own

    def _matches(self, case: Case, values: Mapping[str, Any]) -> list[tuple[Proposal, set[str]]]:
        """Each way in which the case agrees with `values`, and the names that it then sets."""
        proposal = {}
        for name in case.fixed.keys() & values.keys():
            if self._identity(name, values[name]) != case.fixed[name].identity:
                return []
        for name, dimension in case.searched.items():
            if name in values:
                if not (labels := self._labels(name, dimension, values[name])):
                    return []
                proposal[dimension] = labels[0]
        matches = [(proposal, {*case.fixed, *case.searched})]
        for dimension, cases in case.branches.items():
            if any(inner.names() & values.keys() for inner in cases.values()):
                options = [
                    ({dimension: label} | found, used)
                    for label, inner in cases.items()
                    for found, used in self._matches(inner, values)
                ]
                options.sort(key=lambda option: -len(option[1] & values.keys()))
                matches = [(a | b, x | y) for a, x in matches for b, y in options[:1]]
        return matches

    def _identity(self, name: str, value: Any) -> str | None:
        try:
            return self.parameters.accept(name, value, name).identity
        except SpecError:
            return None

    def _labels(self, name: str, dimension: str, value: Any) -> list[Any]:
        if dimension not in self.choices:
            return self.dimensions[dimension].matching(value)
        identity = self._identity(name, value)
        return [k for k, choice in self.choices[dimension].items() if choice.identity == identity]

    def _value(self, name: str, dimension: str, proposed: Any) -> Value:
        if dimension in self.choices:
            return self.choices[dimension][proposed]
        if span := self.steps.get(dimension):  # Optuna's 0.30000000000000004 is the grid's 0.3
            proposed = span.stepped(round((proposed - span.low) / span.step))
        return self.parameters.accept(name, proposed, f"search.space.{name}")

    def _case(self, given: Mapping[str, Any], key: str, parent: str | None, when: tuple) -> Case:
        """Read a mapping of the space. Its dimensions apply when `parent` is among `when`."""
        case = Case()
        for name, entry in given.items():
            name, where, before = str(name), f"{key}.{name}", case.names()
            entry = entry.tolist() if hasattr(entry, "tolist") else entry
            dimension = f"{name} ({where})" if name in self.dimensions else name
            if self._are_cases(name, entry):
                cases = [item if _is_case(item) else {name: item} for item in entry]
                labels = _case_labels(cases)
                self._add(dimension, CategoricalDistribution(labels), parent, when)
                case.branches[dimension] = {
                    label: self._case(inner, f"{where}.{at}", dimension, (label,))
                    for at, (label, inner) in enumerate(zip(labels, cases, strict=True))
                }
                new = Case(branches={dimension: case.branches[dimension]}).names()
            elif parent and not isinstance(entry, list | tuple | range) and not _is_range(entry):
                case.fixed[name], new = (
                    self.parameters.accept(name, grid.literal(entry), where),
                    {name},
                )
            else:
                distribution = self._distribution(name, dimension, entry, where)
                self._add(dimension, distribution, parent, when, isinstance(entry, Mapping))
                case.searched[name], new = dimension, {name}
            if twice := sorted(before & new):
                raise SpecError(f"{twice[0]} is set twice in {key}")
        return case

    def _add(self, name: str, *facts: Any) -> None:
        self.dimensions[name] = Dimension(name, *facts)

    def _are_cases(self, name: str, entry: Any) -> bool:
        """Mappings whose keys are no parameters are the values of a parameter that takes them."""
        if not isinstance(entry, list | tuple):
            return False
        if any(map(_is_range, entry)):
            return True
        keys = {str(key).partition(".")[0] for item in entry if _is_case(item) for key in item}
        known = self.parameters.hints
        return bool(keys) and (name not in known or name in keys or keys <= known.keys())

    def _distribution(self, name: str, dimension: str, given: Any, key: str) -> Any:
        accept = self.parameters.accept
        if isinstance(given, Mapping) and not grid.is_literal(given):
            span = grid.Range.read(given, key)
            if span.points is None:
                ends = [accept(name, end, key).given for end in (span.low, span.high)]
                return self._interval(name, dimension, span, all(type(e) is int for e in ends))
            if span.points > MAX_CHOICES:
                raise SpecError(f"{key}.points = {span.points}: at most {MAX_CHOICES:,}")
            given = span.values()
        options = given if isinstance(given, list | tuple | range) else [given]
        if not 0 < len(options) <= MAX_CHOICES:
            raise SpecError(f"{key} = {brief(given)}: give from 1 to {MAX_CHOICES:,} choices")
        values = [accept(name, grid.literal(option), key) for option in options]
        labels: dict[Any, Value] = {}
        for value in {value.identity: value for value in values}.values():
            label = str(value.cell) if type(value.cell) is JsonText else value.cell
            labels[f"{label} ({len(labels)})" if label in labels else label] = value
        self.choices[dimension] = labels
        return CategoricalDistribution(list(labels))

    def _interval(self, name: str, dimension: str, span: grid.Range, whole_ends: bool) -> Any:
        if span.is_rounded:
            return IntDistribution(int(span.low), int(span.high), log=True)
        if span.step is None:
            if whole_ends and self.parameters.takes_only_integers(name, span.low):
                return IntDistribution(int(span.low), int(span.high), log=span.log)
            return FloatDistribution(span.low, span.high, log=span.log)
        high = span.stepped(span.size() - 1)
        if whole_ends and type(span.step) is int:
            return IntDistribution(int(span.low), int(high), step=span.step)
        self.steps[dimension] = span
        return FloatDistribution(span.low, high, step=span.step)


def _is_range(entry: Any) -> bool:
    return isinstance(entry, Mapping) and bool(entry.keys() & {"low", "high"})


def _is_case(entry: Any) -> bool:
    return isinstance(entry, Mapping) and not grid.is_literal(entry) and not _is_range(entry)


def _case_labels(cases: list[Mapping[str, Any]]) -> list[str]:
    """What the journal calls them: by their fixed values, or else by their places."""
    labels = [
        ", ".join(f"{k}={v}" for k, v in case.items() if isinstance(v, str | int | float | None))
        for case in cases
    ]
    if all(labels) and len(set(labels)) == len(labels):
        return labels
    return [f"case {at} {label}".strip() for at, label in enumerate(labels)]
