"""A candidate, the jobs that train it, and what its trials tell about it."""

import math
from collections.abc import Collection, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from sweeps.planning.domain import Proposal


class Reading(NamedTuple):
    """One trial, as it stood at some step."""

    state: str  # paused, ended, failed, or pruned by its own code
    values: Sequence[float]  # of `Search.metrics`; NaN where there is none
    steps: int = 0
    resumable: bool = False
    suggested: dict[str, Any] | None = None  # what an Optuna objective asked for


class Decision(NamedTuple):
    """A study's choice to train a candidate up to a step. Stored ones are followed, not remade."""

    order: int
    after: int  # how many jobs had been settled
    number: int
    step: int | None


@dataclass(eq=False)
class Candidate:
    """A proposed setting. Its results are those of the latest job that the study has settled."""

    number: int
    proposal: Proposal
    declared: Collection[str] = ()  # the dimensions of the spec's `space`
    state: str = "running"  # then stopped, complete, pruned, infeasible or failed
    readings: list[Reading] = field(default_factory=list)  # by repeat, then by fold
    scores: list[list[float]] = field(default_factory=list)  # [repeat][metric]
    reach: int = 0  # the step that its latest job was asked for
    error: str | None = None

    @property
    def steps(self) -> int:
        return max((reading.steps for reading in self.readings), default=0)

    @property
    def resumable(self) -> bool:
        return all(reading.resumable for reading in self.readings if reading.state == "paused")

    @property
    def suggested(self) -> dict[str, Any] | None:
        return next((reading.suggested for reading in self.readings if reading.suggested), None)

    @property
    def parameters(self) -> Proposal:
        """The proposal, as far as an Optuna objective took it, with what that drew itself."""
        if not (suggested := self.suggested):
            return self.proposal
        return {k: v for k, v in self.proposal.items() if k in self.declared} | suggested["params"]

    def means(self) -> list[float]:
        return column_means(self.scores)


@dataclass(eq=False)
class Job:
    """A decision being carried out: all the candidate's trials, up to one step."""

    decision: Decision
    candidate: Candidate
    repeats: int  # how many it asks for; it may ask for more once they are in
    reserved: int = 0  # steps of the budget
    rival: Candidate | None = None  # the best at the start, to be pruned against
    rivals: int = 0  # how many were complete then
    front: Sequence[Candidate] = ()  # the best of those; kept for an Optuna objective alone
    readings: list[Reading] = field(default_factory=list)
    verdict: str | None = None  # the candidate's state once the job is settled


def column_means(rows: Sequence[Sequence[float]]) -> list[float]:
    return [_mean(column) for column in zip(*rows, strict=True)]


def _mean(values: Sequence[float]) -> float:
    try:
        return math.fsum(values) / len(values)
    except (OverflowError, ValueError):  # huge, or infinite both ways
        return sum(value / len(values) for value in values)
