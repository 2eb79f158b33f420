"""How revision 1 chose its model, for the folders that hold its trials. It must not change.

It takes one linear model where revision 2 averages, and uses every sample of a long record.
"""

from rnn_kernels.lddn.remedies import Stage
from sweeps.experiments.identify.data import Dataset
from sweeps.experiments.identify.fit import Fit, margin
from sweeps.experiments.identify.linear import ORDERS, Candidate, fitted_candidates, schwarz
from sweeps.experiments.identify.parameters import Parameters
from sweeps.experiments.identify.training import Session, Step
from sweeps.protocol import restore


def fit(parameters: Parameters, data: Dataset, seed: int) -> Fit:
    state = restore() or _begun(parameters, data, seed)
    start, session = state
    session.train(data, checkpoint=state)
    steps = session.steps
    best = final = steps[-1]
    if data.held_out:
        best = final = min(steps, key=lambda step: step.score)
        if start and steps[0].score - margin(data) <= best.score:
            best = final = steps[0]
        if parameters.refit and start and best is steps[0]:
            start = min(start, start.fitted(data.whole), key=lambda each: schwarz(each, data))
            weights = best.stage.weights.copy()
            weights[session.trainer.direct] = start.member.weights
            steps.append(final := Step.of(Stage(weights, 0, 0.0), session.member, data))
        elif parameters.refit:
            final = session.refitted(best, data)
    return Fit(session.at(best), session.at(final), steps, session.member.warmup)


def _begun(parameters: Parameters, data: Dataset, seed: int) -> tuple[Candidate | None, Session]:
    """The linear model that the network starts as, if any, and the untrained network."""
    start = None
    if parameters.needs_linear_start:
        fits = fitted_candidates(parameters, data, ORDERS, subsample=False)
        start = min((each for _, each in fits), key=lambda each: schwarz(each, data))
    session = Session.begin(parameters, data, start, seed)
    session.trainer = session.trainer._replace(subsample=False)
    return start if parameters.starts_linear else None, session
