"""The linear models of `identify`: the one that a network starts as, and the one it must beat."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple, Self

import numpy as np

from rnn_kernels.lddn.arx import Delays, Lags, whitened
from rnn_kernels.lddn.linear import linearise
from rnn_kernels.lddn.remedies import Progress, Remedies, Trainer, stabilised
from rnn_kernels.lddn.structure import Floats, Record
from sweeps.experiments.identify.data import Dataset
from sweeps.experiments.identify.members import Member, averaged, log_error
from sweeps.experiments.identify.parameters import Parameters
from sweeps.experiments.network import narx

# How many past outputs, and how many past values of each input.
ORDERS = ((1, 2), (2, 2), (2, 4), (3, 4), (4, 6), (6, 10), (10, 20))
FURTHER_ORDERS = ((1, 8), (2, 8))  # worth averaging over, but no start for a network
LARGEST = 250  # weights; time grows with the square
LONGEST_DELAY = 100  # at which an input's effect is looked for
RAW_SHARE = 0.25  # see `schwarz`

AVERAGED = 5  # the most models in the average
BEHIND = 1.0  # how far one of them may be behind the best, in the log of the squared error
GROWTH = 0.5  # the log of the factor by which an unstable mode may grow over a record
AGREEMENT = 0.2  # of the average's error: a single model that is this close to it will do
EXACT = 1e-12  # a squared error that only noise-free data reaches


class Candidate(NamedTuple):
    """An ARX model, either as least squares gives it or refined on its free-run error."""

    input_delays: tuple[Delays, ...]
    output_delays: Delays
    member: Member
    refined: bool
    subsample: bool  # see `Trainer`

    @property
    def radius(self) -> float:
        """The magnitude of the largest pole."""
        return float(np.abs(linearise(self.member.network, self.member.weights).poles()[0]))

    def fitted(self, records: list[Record]) -> Self:
        """A refined model starts from the weights that it has."""
        network, weights = self.member.network, self.member.weights
        if self.refined:
            # An integrator lies on the edge of stability, and has to be free to cross it.
            edge = abs(self.radius - 1) < 0.005
            start = weights if edge else stabilised(network, weights, 0.99)
            plan = Remedies("lm", 3, 15, 0, stability="free" if edge else "stages")
            trainer = Trainer(network, ~network.free, self.member.warmup, plan, self.subsample)
            *_, last = trainer.stages(Progress(start, np.random.default_rng(0)), records)
            weights = last.weights
        else:
            lags = Lags(records, network.wiring.depth)
            weights = lags.fit(self.input_delays, self.output_delays)[0].ravel()
        return self._replace(member=self.member._replace(weights=weights))

    def size_penalty(self, samples: int, outputs: int) -> float:
        """Schwarz's, on the log of the squared error."""
        return len(self.member.weights) * np.log(samples) / (samples * outputs)


class Linear(NamedTuple):
    """The linear model of a trial: an average of candidates."""

    validated: list[Member]  # fitted without the held-out tails
    final: list[Member]
    luckiest: float  # the least `log_error` of any candidate on those tails

    def held_out(self, data: Dataset) -> Floats:
        return averaged(self.validated, lambda member: member.held_out(data))


def fitted_candidates(
    parameters: Parameters, data: Dataset, orders: Sequence[tuple[int, int]], subsample: bool
) -> Iterator[tuple[tuple[int, int], Candidate]]:
    """Each order with its fits to the training parts. Delays that the user gave override it."""
    (inputs, outputs), (given_in, given_out) = data.widths, parameters.delays
    lengths = [len(record.inputs) for record in data.train]
    reach = max(min(LONGEST_DELAY, min(lengths) // 5), 2)
    lags = Lags(data.train, max((*(given_in or [reach]), *(given_out or [min(reach, 10)]))))
    tried: set[tuple] = set()
    for order in orders:
        fed_back, width = order
        regressors = fed_back * outputs + width * inputs
        affordable = 5 * regressors <= sum(lengths) and regressors * outputs <= LARGEST
        if tried and not (affordable and width <= reach):
            continue
        output_delays = given_out or tuple(range(1, fed_back + 1))
        # Noise can make a slow plant look like one with dead time, so none is tried as well.
        prompt = (given_in or tuple(range(width + 1)),) * inputs
        for input_delays in [prompt] if given_in else [lags.windows(width, output_delays), prompt]:
            if (delays := (input_delays, output_delays)) not in tried:
                tried.add(delays)
                member = Member.untrained(narx(0, *delays, outputs, True), parameters.warmup, data)
                arx = Candidate(*delays, member, False, subsample).fitted(data.train)
                yield order, arx
                yield order, arx._replace(refined=True).fitted(data.train)


def schwarz(candidate: Candidate, data: Dataset) -> float:
    """Schwarz's criterion, on what is left of the free-run errors once their past is accounted for.

    Raw errors would reward a spare slow pole that mimics the drift of this one record. They keep a
    small say, for a model that really drifts. Refined models, being freer to mimic, pay more.
    """
    errors = candidate.member.errors(data.whole)
    raw = candidate.member.held_out(data) if data.held_out else errors
    size = candidate.size_penalty(*errors.shape) * (1.25 if candidate.refined else 1)
    return (1 - RAW_SHARE) * log_error(whitened(errors)) + RAW_SHARE * log_error(raw) + size


def linear_models(parameters: Parameters, data: Dataset) -> tuple[Candidate, Linear]:
    """The most parsimonious candidate, for a network to start as, and the trial's linear model.

    A short record cannot tell the good candidates apart, though they part ways on new inputs. So
    the best few are averaged, unless they agree or the user gave the delays.
    """
    fits = list(fitted_candidates(parameters, data, ORDERS + FURTHER_ORDERS, subsample=True))
    candidates = [candidate for _, candidate in fits]
    simplest = int(np.argmin([schwarz(each, data) for order, each in fits if order in ORDERS]))
    finals = candidates
    if parameters.refit and data.held_out:
        finals = [candidate.fitted(data.whole) for candidate in candidates]

    skipped = min(max(each.member.warmup for each in candidates), data.shortest // 3)
    risks = np.array([_risk(*pair, data, skipped) for pair in zip(candidates, finals, strict=True)])
    best = np.argsort(risks, kind="stable")[: 1 if all(parameters.delays) else AVERAGED]
    best = best[risks[best] < risks.min() + BEHIND]

    def members(among: list[Candidate]) -> list[Member]:
        return [among[at].member._replace(share=1 / len(best)) for at in best]

    errors = averaged(members(finals), lambda member: member.errors(data.whole, skipped))
    apart = finals[simplest].member.errors(data.whole, skipped) - errors
    if np.all(np.mean(apart**2, axis=0) < np.mean((AGREEMENT * errors) ** 2, axis=0) + EXACT):
        best = np.array([simplest])
    held_out = [log_error(each.member.held_out(data)) for each in candidates if data.held_out]
    luckiest = min(held_out, default=np.inf)
    return candidates[simplest], Linear(members(candidates), members(finals), luckiest)


def _risk(candidate: Candidate, final: Candidate, data: Dataset, skipped: int) -> float:
    """A score for ranking candidates, on the scale of the log of the squared error.

    A refit can turn a good model into one that runs away, so it is mostly `final` that is judged.
    """
    errors = final.member.errors(data.whole, skipped)
    held_out = candidate.member.held_out(data) if data.held_out else errors
    risk = 0.6 * log_error(whitened(errors)) + 0.3 * log_error(errors) + 0.1 * log_error(held_out)
    risk += 0.2 * final.size_penalty(*errors.shape)
    if final.refined:  # it was fitted to these very errors
        risk += 0.25
    if (final.radius - 1) * max(len(record.inputs) for record in data.whole) > GROWTH:
        risk += BEHIND
    return risk
