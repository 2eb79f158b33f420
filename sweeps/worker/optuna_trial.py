"""The `trial` that an Optuna objective is called with. It is Optuna's own, on a study of one."""

import json
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from typing import Any

import numpy as np
import optuna
from optuna.distributions import CategoricalDistribution, distribution_to_json
from optuna.exceptions import ExperimentalWarning

from sweeps.trial import RESERVED
from sweeps.values import cell, digest, plain
from sweeps.worker.steps import Steps

GOLDEN = 0.618  # strides of this share of a range visit its values evenly


def orders(
    number: int,
    given: Mapping[str, Any],
    seed: int = 0,
    medians: Sequence[float] = (),
    sign: int = 1,
) -> str:
    """What the driver sends with a trial, as its argument `candidate`.

    given: proposed values. Any other that the objective asks for is drawn from `seed` and `number`.
    medians: by step, the value that a trial must have reached; `sign` is -1 if more is better.
    """
    return json.dumps(
        {"number": number, "given": given, "seed": seed, "medians": medians, "sign": sign}
    )


def cells(params: Mapping[str, Any]) -> dict[str, Any]:
    """An objective's parameters, by their columns."""
    return {_column(name): cell(value) for name, value in params.items()}


@contextmanager
def quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(level)


def run(objective: Callable[..., Any], arguments: dict[str, Any], steps: Steps) -> dict[str, Any]:
    """Call it, and return its metrics: `value` or `value_0`, `value_1`..., and its attributes."""
    keywords = arguments.copy()
    trial, pruned, returned = _Trial(steps, **json.loads(keywords.pop("candidate"))), False, None
    try:
        returned = objective(trial=trial, **keywords)
    except optuna.TrialPruned:
        pruned = True
        steps.position.halted = steps.position.halted or "paused"
    finally:
        attributes = {name: _storable(value) for name, value in trial.user_attrs.items()}
        steps.position.metrics = attributes | steps.position.metrics
        steps.suggested = {**trial.suggested(), "pruned": pruned}
        steps.suggested["attributes"] = attributes
    if isinstance(returned, Mapping):
        return attributes | dict(returned)
    values = list(returned) if isinstance(returned, list | tuple) else [returned]
    if len(values) == 1:
        return attributes | {"value": values[0]}
    return attributes | {f"value_{at}": value for at, value in enumerate(values)}


class _Trial(optuna.Trial):
    """Its reports are the sweep's steps. For the arguments, see `orders`."""

    def __init__(
        self,
        steps: Steps,
        number: int,
        given: dict[str, Any],
        seed: int = 0,
        medians: Sequence[float] = (),
        sign: int = 1,
    ) -> None:
        direction: Any = "minimize" if sign > 0 else "maximize"
        with quiet_optuna():
            study = optuna.create_study(direction=direction, sampler=_Given(number, given, seed))
        super().__init__(study, study.ask()._trial_id)
        self._number, self._medians, self._sign, self._steps = number, medians, sign, steps
        self._reported: set[int] = set()
        self._least_loss = math.nan

    @property
    def number(self) -> int:
        return self._number

    def report(self, value: float, step: int) -> None:
        """As in Optuna, a step counts once."""
        if step not in self._reported:
            self._reported.add(step)
            self._least_loss = float(np.fmin(self._least_loss, self._sign * float(value)))
            self._steps.log({"value": float(value)})

    def should_prune(self) -> bool:
        """Optuna's default rule: its best value so far is worse than the others' median here."""
        step = self._steps.position.step
        if not 0 < step <= len(self._medians) or math.isnan(self._medians[step - 1]):
            return False
        return not self._least_loss <= self._sign * self._medians[step - 1]

    def suggested(self) -> dict[str, Any]:
        params, distributions = {}, {}
        for name, distribution in self.distributions.items():
            params[name] = self.params[name]
            if isinstance(distribution, CategoricalDistribution):
                labels = _labels(distribution)
                params[name] = labels[int(distribution.to_internal_repr(params[name]))]
                distribution = CategoricalDistribution(labels)
            distributions[name] = distribution_to_json(distribution)
        return {"params": params, "distributions": distributions, "cells": cells(params)}


class _Given(optuna.samplers.RandomSampler):
    """Answers with the values that were proposed, where they fit what is asked."""

    def __init__(self, number: int, given: dict[str, Any], seed: int) -> None:
        super().__init__(0)
        self.number, self.given, self.seed = number, given, seed
        self.digits, self.carry = number, 0

    def sample_independent(self, study: Any, trial: Any, name: str, distribution: Any) -> Any:
        value = self.given.get(name, self.given.get(_column(name), ...))
        if isinstance(distribution, CategoricalDistribution):
            labels = _labels(distribution)
            value = json.dumps(value) if isinstance(value, list | dict) else value
            exact = [at for at, label in enumerate(labels) if repr(label) == repr(value)]
            equal = exact or [at for at, label in enumerate(labels) if label == value]
            return distribution.choices[equal[0] if equal else self._index(name, len(labels))]
        if type(value) in (int, float):
            value = min(max(value, distribution.low), distribution.high)
            if distribution._contains(value):
                return distribution.to_external_repr(float(value))
        if distribution.step and not distribution.log:
            count = round((distribution.high - distribution.low) / distribution.step) + 1
            value = distribution.low + self._index(name, count) * distribution.step
            return min(value, distribution.high)
        sampler = optuna.samplers.RandomSampler(self._hash(self.number, name) % 2**32)
        return sampler.sample_independent(study, trial, name, distribution)

    def _index(self, name: str, count: int) -> int:
        """From the digits of the candidate's number, so that no two candidates draw alike."""
        self.digits, digit = divmod(self.digits, count)
        stride = int(count * GOLDEN) or 1
        while math.gcd(stride, count) > 1:
            stride += 1
        index = ((digit + self.carry) * stride + self._hash(name)) % count
        self.carry = self._hash(self.carry, digit)
        return index

    def _hash(self, *parts: Any) -> int:
        return int(digest(repr((self.seed, parts))), 16)


def _column(name: str) -> str:
    return f"parameter_{name}" if name in RESERVED or name == "value" else name


def _labels(distribution: CategoricalDistribution) -> list[Any]:
    """Choices such as tuples and classes go by a text that is the same in every process."""
    labels = []
    for at, choice in enumerate(distribution.choices):
        label = _storable(choice)
        if isinstance(label, list | dict):
            label = json.dumps(label)
        labels.append(f"{label} ({at})" if label in labels and label != choice else label)
    return labels


def _storable(value: Any) -> Any:
    try:
        return plain(value)
    except TypeError:
        text = getattr(value, "__name__", None) or repr(value)
        return type(value).__name__ if " at 0x" in text else text
