"""Optuna's samplers, as a study's source of proposals."""

import inspect
import math
from collections.abc import Callable, Collection
from contextlib import suppress
from pathlib import Path
from typing import Any

import numpy as np
import optuna
from optuna.distributions import IntDistribution
from optuna.samplers import BaseSampler, RandomSampler
from optuna.trial import TrialState, create_trial

from sweeps.code import program
from sweeps.engine.search.model import Observation
from sweeps.errors import SpecError
from sweeps.planning.domain import Dimension, Domain, Proposal, key

ATTEMPTS = 10  # at a proposal that has not been tried, before a random one is taken

Factory = Callable[[int], BaseSampler]  # from a seed
BY_NAME: dict[str, Factory] = {
    "tpe": lambda seed: optuna.samplers.TPESampler(seed=seed),
    "random": lambda seed: RandomSampler(seed),
    "qmc": lambda seed: optuna.samplers.QMCSampler(
        seed=seed, scramble=True, warn_independent_sampling=False
    ),
    "cmaes": lambda seed: optuna.samplers.CmaEsSampler(seed=seed, warn_independent_sampling=False),
    "nsga2": lambda seed: optuna.samplers.NSGAIISampler(population_size=20, seed=seed),
}


def factory_of(name: str, folder: Path, objectives: int) -> Factory:
    """One of ours, or what an import path names: a sampler's class, or its factory."""
    if name == "cmaes" and objectives > 1:
        raise SpecError("search.sampler: cmaes takes one objective; for several, use gp or nsga2")
    if name in BY_NAME:
        return BY_NAME[name]
    path = name if ":" in name else ":".join(name.rsplit(".", 1))
    make = program.find(path, folder, "search.sampler").load()

    def seeded(seed: int) -> BaseSampler:
        try:
            sampler = make(seed=seed) if "seed" in inspect.signature(make).parameters else make()
        except Exception as error:
            raise SpecError(
                f"search.sampler = {name!r} raised {error!r}. If it needs arguments, name a "
                "function that takes `seed` and returns the sampler, as in file.py:function"
            ) from error
        if not isinstance(sampler, BaseSampler):
            raise SpecError(f"search.sampler = {name!r} is not an Optuna sampler")
        return sampler

    seeded(0)
    return seeded


class OptunaSampler:
    """An Optuna study in memory, which is asked and told in an order that never varies.

    It is told losses. A failure counts as the worst loss: TPE ignores FAIL, and would go back.
    """

    def __init__(self, name: str, factory: Factory, seed: int, objectives: int) -> None:
        self.factory, self.seed = factory, seed
        self.learns = name not in ("random", "qmc")
        self.stateless = name == "tpe"  # so that resuming need not ask it again
        self.memory = optuna.create_study(
            directions=["minimize"] * objectives, sampler=self._new(0)
        )
        self.memory.stop = lambda: None  # type: ignore[method-assign]  # grid samplers call it
        self.asked: dict[int, tuple[optuna.Trial, Proposal]] = {}  # by candidate, until it is told
        self.told: dict[str, list[float]] = {}

    def ask(
        self, number: int, domain: Domain, tried: Collection[str], otherwise: Proposal
    ) -> Proposal:
        if self.stateless:
            self.memory.sampler = self._new(number)
        proposal = self._sample(number, domain, tried)
        return self._force(number, domain, otherwise) if proposal is None else proposal

    def adopt(
        self, number: int, domain: Domain, proposal: Proposal, tried: Collection[str]
    ) -> None:
        """A sampler with a state is asked again, to bring it to where it was."""
        wanted = key(proposal)
        sampled = None if self.stateless else self._sample(number, domain, tried, wanted)
        if sampled is None or key(sampled) != wanted:
            if sampled is not None:
                self.memory.tell(self.asked[number][0], state=TrialState.FAIL)
            self._force(number, domain, proposal)

    def tell(self, domain: Domain, observation: Observation) -> None:
        """Optuna takes one result for each trial, so with steps it is that at the first rung."""
        if observation.number not in self.asked:
            return
        trial, proposal = self.asked.pop(observation.number)
        self.told[key(observation.proposal)] = _values(observation)
        if key(proposal) == key(observation.proposal):
            self.memory.tell(trial, _values(observation))
        else:  # an Optuna objective took another branch
            self.memory.tell(trial, state=TrialState.FAIL)
            self.add(domain, observation)

    def add(self, domain: Domain, observation: Observation) -> None:
        params = _encoded(domain, observation.proposal)
        distributions = {name: _distribution(domain.by_name[name]) for name in params}
        with suppress(ValueError):  # it lies outside what is known of the domain
            values = _values(observation)
            self.memory.add_trial(
                create_trial(values=values, params=params, distributions=distributions)
            )

    def _new(self, number: int) -> BaseSampler:
        return self.factory(int(np.random.SeedSequence([self.seed, number]).generate_state(1)[0]))

    def _sample(
        self, number: int, domain: Domain, tried: Collection[str], wanted: str | None = None
    ) -> Proposal | None:
        for _ in range(ATTEMPTS):
            trial, proposal = self._suggest(number, domain)
            if not proposal or key(proposal) == wanted or key(proposal) not in tried:
                return proposal
            known = self.told.get(key(proposal)) if not self.stateless else None
            self.memory.tell(trial, known, None if known else TrialState.FAIL)
        return None

    def _force(self, number: int, domain: Domain, proposal: Proposal) -> Proposal:
        self.memory.enqueue_trial(_encoded(domain, proposal))
        self.asked[number] = self._suggest(number, domain)[0], proposal
        return proposal

    def _suggest(self, number: int, domain: Domain) -> tuple[optuna.Trial, Proposal]:
        trial, proposal = self.memory.ask(), Proposal()
        roots = sorted((d for d in domain.dimensions if not d.parent), key=lambda d: d.name)
        for dimension in [*roots, *(d for d in domain.dimensions if d.parent)]:
            if dimension.applies(proposal):
                proposal[dimension.name] = _suggested(trial, dimension)
        self.asked[number] = trial, proposal
        return trial, proposal


def _values(observation: Observation) -> list[float]:
    broken = any(excess > 0 for excess in observation.excesses)
    return [math.inf if broken or math.isnan(loss) else loss for loss in observation.losses]


def _is_numbered(dimension: Dimension) -> bool:
    """The `points` of a range go to Optuna as their places, so that they keep their order."""
    return dimension.is_range and bool(dimension.choices)


def _distribution(dimension: Dimension) -> Any:
    if _is_numbered(dimension):
        return IntDistribution(0, (dimension.count or 1) - 1)
    return dimension.distribution


def _encoded(domain: Domain, proposal: Proposal) -> dict[str, Any]:
    known = [(domain.by_name[k], value) for k, value in proposal.items() if k in domain.by_name]
    return {d.name: (d.choices or []).index(v) if _is_numbered(d) else v for d, v in known}


def _suggested(trial: optuna.Trial, dimension: Dimension) -> Any:
    name, span = dimension.name, _distribution(dimension)
    if hasattr(span, "choices"):
        try:
            return trial.suggest_categorical(name, span.choices)
        except ValueError as error:
            raise SpecError(
                f"search.sampler cannot propose {name!r}: {error} If the objective's choices "
                "differ between trials, give each list its own name, or use `sampler: gp`"
            ) from error
    suggest: Any = trial.suggest_int if isinstance(span, IntDistribution) else trial.suggest_float
    value = suggest(name, span.low, span.high, step=span.step, log=span.log)
    return dimension.nth(value) if _is_numbered(dimension) else value
