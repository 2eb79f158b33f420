"""Trains the network of `identify` stage by stage, with a logged step and a checkpoint for each."""

from dataclasses import dataclass, field
from itertools import islice
from typing import Any, NamedTuple, Self

import numpy as np
from numpy.typing import NDArray

from rnn_kernels.lddn.remedies import Progress, Remedies, Stage, Trainer, stabilised
from sweeps import protocol
from sweeps.experiments.identify.data import Dataset
from sweeps.experiments.identify.linear import Candidate
from sweeps.experiments.identify.members import Member, log_error
from sweeps.experiments.identify.parameters import Parameters
from sweeps.experiments.network import narx


class Step(NamedTuple):
    """A stage, with its free-run errors."""

    stage: Stage
    train_rmse: float
    validation_rmse: float | None
    score: float  # `log_error` on the held-out tails; 0 without any

    @classmethod
    def of(cls, stage: Stage, member: Member, data: Dataset) -> Self:
        member = member._replace(weights=stage.weights)
        train_rmse = data.rmse(member.errors(data.train))
        if not data.held_out:
            return cls(stage, train_rmse, None, 0.0)
        errors = member.held_out(data)
        return cls(stage, train_rmse, data.rmse(errors), log_error(errors))


@dataclass
class Session:
    """A network in training. All of it can be pickled between two stages."""

    member: Member
    trainer: Trainer
    progress: Progress
    steps: list[Step] = field(default_factory=list)  # the first is the linear start, if any

    @classmethod
    def begin(
        cls, parameters: Parameters, data: Dataset, start: Candidate | None, seed: int
    ) -> Self:
        """From random weights, or with silent hidden neurons beside the linear model `start`."""
        inputs, outputs = data.widths
        fed, fed_back = parameters.delays
        delays = (start.input_delays, start.output_delays) if start else ((fed,) * inputs, fed_back)
        net = parameters.net or narx(parameters.hidden, *delays, outputs, parameters.linear_path)
        member = Member.untrained(net, parameters.warmup, data)
        network, spread = member.network, parameters.init_scale
        drawn = np.random.default_rng([seed, 0]).uniform(-spread, spread, len(network.free))
        weights = np.where(network.free & (network.weights == 0), drawn, network.weights)
        direct, steps = np.zeros(len(weights), bool), []
        if start and parameters.starts_linear:
            into_output, direct = _linear_path(member)
            weights[into_output] = 0
            weights[direct] = start.member.weights
            steps.append(Step.of(Stage(weights, 0, 0.0), member, data))
            weights = stabilised(network, weights, 0.999)
        remedies = Remedies(**{name: getattr(parameters, name) for name in Remedies._fields})
        trainer = Trainer(network, direct, member.warmup, remedies, subsample=True)
        return cls(member, trainer, Progress(weights, np.random.default_rng([seed, 2])), steps)

    def train(self, data: Dataset, checkpoint: Any) -> None:
        """Run the stages that are left. `checkpoint` is the caller's state, with this in it."""
        last = protocol.running.end_at if protocol.running else None  # a search's `max_steps`
        stages = self.trainer.stages(self.progress, data.train)
        for stage in islice(stages, last and last - len(self.steps)):
            self.steps.append(step := Step.of(stage, self.member, data))
            log_step(step.train_rmse, step.validation_rmse, checkpoint)

    def refitted(self, best: Step, data: Dataset) -> Step:
        """A little more training on whole records, if that does not harm the held-out tails."""
        weights, _, penalty = best.stage
        iterations = self.trainer.remedies.stage_iterations
        stage = self.trainer.finish(weights, data.whole, penalty, iterations)
        if (again := Step.of(stage, self.member, data)).score < best.score:
            self.steps.append(again)
            return again
        return best

    def at(self, step: Step) -> list[Member]:
        """The model that a step has reached."""
        return [self.member._replace(weights=step.stage.weights)]


def log_step(train_rmse: float, validation_rmse: float | None, checkpoint: Any) -> None:
    held_out = {} if validation_rmse is None else {"validation_rmse": validation_rmse}
    protocol.log({"train_rmse": train_rmse} | held_out, checkpoint)


def _linear_path(member: Member) -> tuple[NDArray[np.bool_], NDArray[np.bool_]]:
    """Which weights feed the outputs, and which of those bypass the hidden neurons."""
    wiring = member.network.wiring
    into_output = np.isin(1 + wiring.inputs + wiring.neurons, wiring.outputs)
    return into_output, into_output & ((wiring.columns <= wiring.inputs) | wiring.feedback)
