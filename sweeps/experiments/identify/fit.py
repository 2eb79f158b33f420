"""How `identify` gets from records to a model: a linear one, a network, and a choice."""

from typing import NamedTuple

from sweeps.experiments.identify.data import Dataset
from sweeps.experiments.identify.linear import Linear, linear_models
from sweeps.experiments.identify.members import Member, averaged, log_error
from sweeps.experiments.identify.parameters import Parameters
from sweeps.experiments.identify.training import Session, Step, log_step
from sweeps.protocol import restore

MARGIN, LUCK = 0.1, 70  # in the log of the squared error; see `margin`


class Fit(NamedTuple):
    """The chosen model, and how it came about."""

    validated: list[Member]  # before the held-out tails were trained on
    final: list[Member]
    steps: list[Step]
    warmup: int  # samples that are not scored
    linear: Linear | None = None  # to compare with


def margin(data: Dataset) -> float:
    """By how much hidden neurons must win: more than luck, of which a short tail has more."""
    return MARGIN + LUCK / data.held_out


def fit(parameters: Parameters, data: Dataset, seed: int) -> Fit:
    state = restore() or _begun(parameters, data, seed)
    linear, session = state
    warmup = max(member.warmup for member in [session.member, *(linear.final if linear else [])])
    rival = linear if parameters.starts_linear else None  # otherwise the user chose the network
    if rival and parameters.hidden == 0:
        return Fit(rival.validated, rival.final, session.steps, warmup, linear)

    session.train(data, checkpoint=state)
    best = final = session.steps[-1]
    if data.held_out:
        best = final = min(session.steps, key=lambda step: step.score)
        if rival and not _beats(best, rival, data):
            return Fit(rival.validated, rival.final, session.steps, warmup, linear)
        if parameters.refit:
            final = session.refitted(best, data)
    return Fit(session.at(best), session.at(final), session.steps, warmup, linear)


def _begun(parameters: Parameters, data: Dataset, seed: int) -> tuple[Linear | None, Session]:
    """The linear model, unless nothing needs it, and the untrained network. This is step 1."""
    if not data.held_out and not parameters.needs_linear_start:
        return None, Session.begin(parameters, data, None, seed)
    start, linear = linear_models(parameters, data)
    state = linear, Session.begin(parameters, data, start, seed)
    if parameters.starts_linear:
        errors = averaged(linear.validated, lambda m: m.errors(data.train, start.member.warmup))
        held_out = data.rmse(linear.held_out(data)) if data.held_out else None
        log_step(data.rmse(errors), held_out, state)
    return state


def _beats(step: Step, linear: Linear, data: Dataset) -> bool:
    """The step is the best of many on the held-out tails, so it meets the best linear one there."""
    errors = linear.held_out(data)
    clearly = step.score < min(linear.luckiest, log_error(errors)) - margin(data)
    return clearly and step.validation_rmse is not None and step.validation_rmse < data.rmse(errors)
