"""The settings that a study has tried, so that it proposes none of them again.

In an Optuna objective a range may depend on earlier parameters, as `high` does on `low`. A trial
then moves a proposed value into the range that it is asked for, so different proposals can become
one setting. To foresee this, all that trials have asked is kept as a tree of questions and answers.
"""

import json
from collections.abc import Collection, Mapping
from dataclasses import dataclass, field
from typing import Any

from optuna.distributions import BaseDistribution, CategoricalDistribution

from sweeps.engine.search.branches import joined
from sweeps.planning.domain import Proposal, key
from sweeps.worker.optuna_trial import nearest


@dataclass(slots=True)
class Question:
    """What an objective asks for after certain answers. Without a name, it asks no more."""

    name: str | None = None
    distribution: Any = None
    following: dict[str, "Question"] = field(default_factory=dict)  # by the answer's `key`


class Tried(set[str]):
    """The `key` of each proposal so far. `in` also finds those that could repeat a setting."""

    def __init__(self, declared: Collection[str]) -> None:
        """`declared` are the dimensions of the spec's `space`, which come before any question."""
        self.declared = declared
        self.first: dict[str, Question] = {}  # by the `key` of the declared values
        self.ranges: dict[str, BaseDistribution] = {}  # the first that each name was asked with
        self.dependent: set[str] = set()  # the names that have been asked with another too
        self.unanswered: dict[int, Proposal] = {}  # by candidate, until its trials tell
        self._foreseen: set[str] | None = None  # what those will become

    def __contains__(self, text: object) -> bool:
        known = super().__contains__
        if known(text) or not self.dependent:
            return known(text)
        if self._foreseen is None:
            self._foreseen = set(filter(None, map(self._outcome, self.unanswered.values())))
        outcome = self._outcome(json.loads(str(text)))
        return outcome is None or known(outcome) or outcome in self._foreseen

    def proposed(self, number: int, proposal: Proposal) -> None:
        self.add(key(proposal))
        self.unanswered[number], self._foreseen = proposal, None

    def answered(
        self, number: int, parameters: Proposal, asked: Mapping[str, BaseDistribution]
    ) -> None:
        """Note the setting that a candidate became, and what its trial asked for, in order."""
        self.add(key(parameters))
        self.unanswered.pop(number, None)
        self._foreseen = None
        question = self.first.setdefault(key(self._declared_part(parameters)), Question())
        for name, distribution in asked.items():
            if self.ranges.setdefault(name, distribution) != distribution:
                self.dependent.add(name)
            known = question.distribution if question.name == name else None
            question.name, question.distribution = name, joined(known, distribution)
            question = question.following.setdefault(key({name: parameters[name]}), Question())

    def _outcome(self, proposal: Proposal) -> str | None:
        """The `key` of the setting that it would become; None if it holds a choice not on offer.

        After an answer that no trial has given, dependent values cannot be foreseen and are left
        out. So only one such proposal runs until its ranges are known.
        """
        setting = self._declared_part(proposal)
        question = self.first.get(key(setting))
        while question and question.name in proposal:
            name, distribution = question.name, question.distribution
            if not isinstance(distribution, CategoricalDistribution):
                setting[name] = nearest(proposal[name], distribution)
            elif name in self.dependent and proposal[name] not in distribution.choices:
                return None
            else:
                setting[name] = proposal[name]
            question = question.following.get(key({name: setting[name]}))
        if question and question.name is None:
            return key(setting)
        return key({k: v for k, v in proposal.items() if k not in self.dependent} | setting)

    def _declared_part(self, proposal: Proposal) -> Proposal:
        return {name: value for name, value in proposal.items() if name in self.declared}
