"""The `trial` that an Optuna objective is called with.

Its suggestions go to a trial of Optuna's own, on a study of one whose sampler answers with what the
driver has proposed. Its reports are the sweep's steps. For `trial.study`, see `optuna_study`.
"""

import json
import math
import warnings
from collections.abc import Callable, Iterator, Mapping, Sequence
from contextlib import contextmanager
from datetime import datetime
from typing import Any

import numpy as np
import optuna
from optuna.distributions import BaseDistribution, CategoricalDistribution, distribution_to_json
from optuna.exceptions import ExperimentalWarning

from sweeps.code import objectives
from sweeps.trial import RESERVED
from sweeps.values import cell, digest, plain
from sweeps.worker.optuna_study import Seen, Study, refuse
from sweeps.worker.steps import Steps

GOLDEN = 0.618  # strides of this share of a range visit its values evenly


def orders(
    number: int,
    given: Mapping[str, Any],
    seed: int = 0,
    medians: Sequence[float] = (),
    sign: int = 1,
    study: Seen | None = None,
) -> str:
    """What the driver sends with a trial, as its argument `candidate`.

    given: proposed values. Any other that the objective asks for is drawn from `seed` and `number`.
    medians: by step, the value that a trial must have reached; `sign` is -1 if more is better.
    """
    pruning = {"medians": medians, "sign": sign}
    return json.dumps({"number": number, "given": given, "seed": seed, "study": study} | pruning)


def nearest(value: Any, span: Any) -> Any:
    """The value of a range of Optuna's that is nearest to a number; None for anything else."""
    if type(value) not in (int, float) or math.isnan(value):
        return None
    value = min(max(value, span.low), span.high)
    if not span._contains(value):
        steps = math.floor((value - span.low) / span.step + 0.5)
        value = min(span.low + steps * span.step, span.high)
    return span.to_external_repr(float(value))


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
    """Call it, and return its metrics: `value` or `value_0`, `value_1`..., and all that it set."""
    keywords = arguments.copy()
    trial, pruned, returned = _Trial(steps, **json.loads(keywords.pop("candidate"))), False, None
    try:
        returned = objectives.call(objective, trial, keywords)
    except optuna.TrialPruned:
        pruned = True
        steps.position.halted = steps.position.halted or "paused"
    finally:
        attributes = {name: _storable(value) for name, value in trial.user_attrs.items()}
        noted = attributes | {f"constraint_{k}": v for k, v in trial.constraints.items()}
        steps.position.metrics = noted | steps.position.metrics
        steps.suggested = {**trial._suggested(), "pruned": pruned, "attributes": attributes}
    if isinstance(returned, Mapping):
        return noted | dict(returned)
    values = list(returned) if isinstance(returned, list | tuple) else [returned]
    if len(values) == 1:
        return noted | {"value": values[0]}
    return noted | {f"value_{at}": value for at, value in enumerate(values)}


class _Trial(optuna.Trial):
    """It inherits only the older spellings of `suggest_float`. For the arguments, see `orders`."""

    def __init__(
        self,
        steps: Steps,
        number: int,
        given: dict[str, Any],
        seed: int = 0,
        medians: Sequence[float] = (),
        sign: int = 1,
        study: Seen | None = None,
    ) -> None:
        with quiet_optuna():
            self._own = optuna.create_study(sampler=_Given(number, given, seed)).ask()
        self._trial_id = self._own._trial_id  # which Optuna's callbacks read
        self.study: Any = Study(study, number, self._own.storage)
        self._number, self._medians, self._sign, self._steps = number, medians, sign, steps
        self._reported: set[int] = set()
        self._least_loss = math.nan

    def __getattr__(self, name: str) -> Any:
        if not name.startswith("_") and name in vars(self._own):
            refuse("trial", name)
        raise AttributeError(f"a trial has no attribute {name!r}")

    @property
    def relative_params(self) -> dict[str, Any]:
        refuse("trial", "relative_params")

    @property
    def number(self) -> int:
        return self._number

    @property
    def params(self) -> dict[str, Any]:
        return self._own.params

    @property
    def distributions(self) -> dict[str, BaseDistribution]:
        return self._own.distributions

    @property
    def user_attrs(self) -> dict[str, Any]:
        return self._own.user_attrs

    @property
    def constraints(self) -> dict[str, float]:
        return self._own.constraints

    @property
    def datetime_start(self) -> datetime | None:
        return self._own.datetime_start

    def suggest_float(self, *arguments: Any, **keywords: Any) -> float:
        return self._own.suggest_float(*arguments, **keywords)

    def suggest_int(self, *arguments: Any, **keywords: Any) -> int:
        return self._own.suggest_int(*arguments, **keywords)

    def suggest_categorical(self, name: str, choices: Sequence[Any]) -> Any:
        return self._own.suggest_categorical(name, choices)

    def set_user_attr(self, key: str, value: Any) -> None:
        self._own.set_user_attr(key, value)

    def set_constraint(self, key: str, value: float) -> None:
        self._own.set_constraint(key, value)

    def report(self, value: float, step: int) -> None:
        """As in Optuna, a step counts once."""
        if (step := int(step)) < 0:
            raise ValueError(f"trial.report: step = {step}, but it must not be negative")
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

    def _suggested(self) -> dict[str, Any]:
        """What the driver is told. It is stored, so a key that is new is left out if empty."""
        params, distributions = {}, {}
        for name, distribution in self.distributions.items():
            params[name] = self.params[name]
            if isinstance(distribution, CategoricalDistribution):
                labels = _labels(distribution)
                params[name] = labels[int(distribution.to_internal_repr(params[name]))]
                distribution = CategoricalDistribution(labels)
            distributions[name] = distribution_to_json(distribution)
        told = {"params": params, "distributions": distributions, "cells": cells(params)}
        if self.constraints:
            told["constraints"] = self.constraints
        return told | self.study._told()


class _Given(optuna.samplers.RandomSampler):
    """Answers with the values that were proposed, or the nearest that fit what is asked."""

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
        if (value := nearest(value, distribution)) is not None:
            return value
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
