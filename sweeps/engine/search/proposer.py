"""Where a study's candidates come from: the spec's `start`, then the model or an Optuna sampler."""

import math
from collections.abc import Sequence
from functools import cached_property

import numpy as np
from optuna.distributions import json_to_distribution

from sweeps.engine.search.branches import Branches
from sweeps.engine.search.candidate import Candidate
from sweeps.engine.search.forecast import Forecast
from sweeps.engine.search.freeze_thaw import FreezeThaw, Prospect
from sweeps.engine.search.judge import Judge
from sweeps.engine.search.model import Model, Observation
from sweeps.engine.search.samplers import OptunaSampler
from sweeps.engine.search.tried import Tried
from sweeps.planning.domain import HYPERCUBE, Domain, Proposal, key

MOST_WEIGHED = 300  # unfinished candidates, in one decision


class Proposer:
    """It learns from settled jobs only, so what it proposes depends on nothing else."""

    def __init__(
        self,
        domain: Domain,
        seed: int,
        sampler: OptunaSampler | None = None,
        starts: Sequence[Proposal] = (),
        open_ended: bool = False,
    ) -> None:
        """Without a `sampler` the model proposes. `open_ended` is for an Optuna objective."""
        self.model, self.seed, self.sampler, self.starts = Model(domain), seed, sampler, starts
        self.branches = Branches(domain) if open_ended else None
        self.declared = domain.by_name
        self.learns = sampler is None or sampler.learns
        self.tried = Tried(self.declared)
        self.last_losses: dict[int, float] = {}  # by candidate, of the first objective

    @property
    def domain(self) -> Domain:
        return self.model.domain

    def learn(self, earlier: Sequence[Observation]) -> None:
        """From the results of another sweep."""
        # Its last excess is for an Optuna objective's constraints, of which these tell nothing.
        self.model.observations += [o._replace(excesses=[*o.excesses, math.nan]) for o in earlier]
        if self.sampler:
            for observation in earlier:
                self.sampler.add(self.domain, observation)

    def adopt(self, number: int, proposal: Proposal) -> Proposal:
        """Take a proposal that is given, as if it had been made here."""
        if self.sampler:
            self.sampler.adopt(number, self.domain, proposal, self.tried)
        self.tried.proposed(number, proposal)
        return proposal

    def tell(self, candidate: Candidate, progress: float, judge: Judge) -> None:
        if self.branches and (suggested := candidate.suggested):
            asked = {k: json_to_distribution(d) for k, d in suggested["distributions"].items()}
            if self.branches.add(suggested["params"], asked):
                self.model.use(self.branches.domain())
            self.tried.answered(candidate.number, candidate.parameters, asked)
        losses = judge.losses_of(candidate)
        excesses = [math.nan] * len(judge.requirements)
        if candidate.scores:
            excesses = judge.excesses(candidate.means())
        if candidate.state == "infeasible":  # a metric that is missing at the end breaks its rule
            excesses = [1.0 if math.isnan(excess) else excess for excess in excesses]
        excesses.append(judge.constraint_excess(candidate.readings))
        if any(map(math.isnan, losses)):
            if candidate.state == "stopped":  # it has not logged them all yet
                return
            losses = [math.nan] * len(losses)
        observation = Observation(
            candidate.parameters, candidate.number, progress, losses, excesses
        )
        self.model.observations.append(observation)
        taken, dependent = observation.proposal, self.tried.dependent
        moved = {
            k: v for k, v in candidate.proposal.items() if k in dependent and taken.get(k, v) != v
        }
        if moved:  # or the model would go on expecting much of values that are out of range
            self.model.observations.append(observation._replace(proposal=taken | moved))
        self.last_losses[candidate.number] = losses[0]
        if self.sampler:
            self.sampler.tell(self.domain, observation)

    def outlook(
        self, order: int, unfinished: list[Candidate], rule: FreezeThaw | None
    ) -> "Outlook":
        return Outlook(self, np.random.default_rng([self.seed, order]), unfinished, rule)


class Outlook:
    """What a proposer expects at one decision. Each part is worked out only if it is asked for."""

    def __init__(
        self,
        proposer: Proposer,
        rng: np.random.Generator,
        unfinished: list[Candidate],
        rule: FreezeThaw | None,
    ) -> None:
        self.proposer, self.model, self.rng = proposer, proposer.model, rng
        self.unfinished, self.rule = unfinished, rule

    def has_new(self, number: int) -> bool:
        return number < len(self.proposer.starts) or self._untried is not None

    def promise_of_new(self, number: int) -> float:
        """Without a forecast it is all or nothing: curves that tell nothing yet must go on."""
        if not self._forecast:
            stopped = sum(candidate.state == "stopped" for candidate in self.unfinished)
            return math.inf if stopped < HYPERCUBE else -math.inf
        return self._best_new[1] if self._best_new else -math.inf

    def propose(self, number: int) -> Proposal:
        """Call at most once, and only if `has_new`."""
        proposer, domain = self.proposer, self.model.domain
        if number < len(proposer.starts):
            given = proposer.starts[number]
            drawn = domain.proposal(self.rng.random(len(domain)), given)
            return proposer.adopt(number, given | drawn)
        assert self._untried is not None
        if proposer.sampler:
            proposal = proposer.sampler.ask(number, domain, proposer.tried, self._untried)
        elif self._best_new:
            proposal = self._best_new[0]
        else:
            proposal = domain.spread(number - len(proposer.starts), proposer.seed)
            proposal = self._untried if key(proposal) in proposer.tried else proposal
        proposer.tried.proposed(number, proposal)
        return proposal

    def prospects(self) -> list[Prospect]:
        """Of the unfinished candidates. Without a forecast, their last scores rank them."""
        weighed = self._weighed
        if not self._forecast or not weighed:
            return [Prospect(c, self._last_loss(c), 0, 1, 0) for c in weighed]
        facts = self._forecast.prospects(self._inputs(weighed, at_reach=False))
        return [Prospect(c, *each) for c, each in zip(weighed, facts, strict=True)]

    @cached_property
    def _untried(self) -> Proposal | None:
        branches = self.proposer.branches
        if branches and not branches.seen:  # the first trials draw their own parameters
            return self.model.domain.proposal(self.rng.random(len(self.model.domain)))
        drawing = (not c.proposal and c.state == "running" for c in self.unfinished)
        if branches and self.model.domain.finite and any(drawing):  # wait to see what they drew
            return None
        domain, tried = self.model.domain, self.proposer.tried
        # With dependent ranges, what is passed over now may be free once they are known.
        return (domain.anew() if tried.dependent else domain).untried(tried, self.rng)

    @cached_property
    def _forecast(self) -> Forecast | None:
        running = [candidate for candidate in self.unfinished if candidate.state == "running"]
        pauses = self.rule and len(self.rule.rungs) > 1
        if pauses and len(self.model.observations) + len(running) < HYPERCUBE:
            return None  # first looks are cheap, so begin with a wide one
        return Forecast.of(self.model, self._inputs(running, at_reach=True), self.rng)

    @cached_property
    def _best_new(self) -> tuple[Proposal, float] | None:
        if not self._forecast:
            return None
        unfinished = self._inputs(self._weighed, at_reach=False) if self.rule else None
        return self._forecast.best_new(self.proposer.tried, unfinished)

    @cached_property
    def _weighed(self) -> list[Candidate]:
        """The unfinished candidates; of many, the furthest trained and the newest."""
        half = MOST_WEIGHED // 2
        ranked = sorted(self.unfinished, key=lambda c: (-c.reach, self._last_loss(c)))
        return ranked[:half] + sorted(ranked[half:], key=lambda c: -c.number)[:half]

    def _last_loss(self, candidate: Candidate) -> float:
        return self.proposer.last_losses.get(candidate.number, math.inf)

    def _inputs(self, candidates: list[Candidate], at_reach: bool) -> np.ndarray:
        rule = self.rule if at_reach else None
        progress = [rule.progress(c.reach) if rule else 1.0 for c in candidates]
        points = [self.model.domain.point(c.parameters) for c in candidates]
        shaped = np.reshape(points, (len(candidates), len(self.model.domain)))
        return self.model.inputs(shaped, [c.number for c in candidates], progress)
