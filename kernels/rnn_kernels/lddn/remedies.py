"""Training in stages, with the remedies for spurious valleys of Phan and Hagan's section VI."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnn_kernels.lddn import batches
from rnn_kernels.lddn.forward import Batch
from rnn_kernels.lddn.linear import neuron_states
from rnn_kernels.lddn.optimisers import OPTIMISERS, Problem, loss, loss_gradient, stable
from rnn_kernels.lddn.structure import Floats, Network, Record

ENOUGH_SAMPLES, SAMPLES_PER_WEIGHT = 6000, 32  # for a subsample to stand in for a long record
FEWEST_SEGMENTS = 2  # in such a subsample


class Remedies(NamedTuple):
    """How to train. Each remedy is off by default; docs/identify.md describes them."""

    optimizer: str = "lm"
    stages: int = 10
    stage_iterations: int = 20
    final_iterations: int = 300
    horizon: str = "full"  # or "short" or "segments"
    horizons: Sequence[int] | None = None  # shared evenly among the stages
    penalty: float = 0.0
    penalty_decay: float = 10 ** (-2 / 3)
    stability: str = "free"  # or "start" or "stages"
    average: int | None = None  # sequences in a batch; all of them if None
    switch: str = "never"  # or "gradient" or "always"
    perturb: float = 0.0
    gradient_limit: float = 1.0


class Stage(NamedTuple):
    """Where one run of the optimiser ended."""

    weights: Floats
    iterations: int
    penalty: float


@dataclass
class Progress:
    """How far `Trainer.stages` has come. A copy taken between two stages goes on as it would."""

    weights: Floats
    rng: np.random.Generator
    stage: int = 0
    drawn: Floats | None = None  # the weights that the first stage started from
    first_record: int = 0
    trapped: bool = False  # whether the last stage ended on a large gradient


class Trainer(NamedTuple):
    """Trains one network on records of inputs and outputs."""

    network: Network
    direct: NDArray[np.bool_]  # the weights of a linear path to the outputs: never penalised
    warmup: int
    remedies: Remedies
    subsample: bool = False  # of long records, use only some short segments, and estimate J'J

    def stages(self, progress: Progress, records: Sequence[Record]) -> Iterator[Stage]:
        """The stages with the remedies, each with a new optimiser; then a last one without them."""
        remedies = self.remedies
        size = min(remedies.average or len(records), len(records))
        if progress.drawn is None:
            if remedies.stability != "free":
                progress.weights = stabilised(self.network, progress.weights)
            progress.drawn = progress.weights
        while progress.stage <= remedies.stages:
            if progress.stage < remedies.stages:
                group = [records[(progress.first_record + i) % len(records)] for i in range(size)]
                done = self.stage(progress, group)
            else:
                done = self.finish(progress.weights, records[:size], 0.0, remedies.final_iterations)
            progress.weights = done.weights
            progress.stage += 1
            if remedies.switch == "always" or (remedies.switch == "gradient" and progress.trapped):
                progress.first_record += size
            yield done

    def stage(self, progress: Progress, records: Sequence[Record]) -> Stage:
        """One stage with the remedies. It notes in `progress` whether it ended trapped."""
        remedies, weights = self.remedies, progress.weights
        if self.direct.any() and progress.drawn is not None:
            weights = self.revived(weights, progress.drawn)
        parts = [self.start(weights, record) for record in records]
        if progress.trapped and remedies.perturb:
            states = neuron_states(self.network.wiring)
            for part in parts:
                part.tape.flat[states] += progress.rng.normal(0, remedies.perturb, len(states))
        share = 1 / self.surplus(sum(len(record.inputs) for record in records))
        parts = [self.shortened(weights, part, progress, share) for part in parts]
        penalty = remedies.penalty * remedies.penalty_decay**progress.stage
        problem = self.problem(parts, penalty, constrained=remedies.stability == "stages")
        done = self.minimise(problem, weights, remedies.stage_iterations, penalty)
        if remedies.perturb or remedies.switch == "gradient":  # a valley's walls are steep
            loss(problem, done.weights)
            steepness = np.hypot.reduce(loss_gradient(problem, done.weights))
            progress.trapped = not steepness < remedies.gradient_limit
        return done

    def surplus(self, steps: int) -> int:
        """How many times over this many time steps would do for the network."""
        enough = max(ENOUGH_SAMPLES, SAMPLES_PER_WEIGHT * len(self.network.weights))
        return max(steps // enough, 1) if self.subsample else 1

    def finish(
        self, weights: Floats, records: Sequence[Record], penalty: float, iterations: int
    ) -> Stage:
        """Training on whole records."""
        parts = [self.start(weights, record) for record in records]
        problem = self.problem(parts, penalty)
        return self.minimise(problem, weights, iterations, penalty)

    def revived(self, weights: Floats, drawn: Floats) -> Floats:
        """With each neuron that the penalty has emptied drawn anew: no gradient would refill it."""
        wiring = self.network.wiring
        largest = np.maximum.reduceat(np.abs(weights), wiring.first[:-1])
        return np.where((largest < 0.01)[wiring.neurons] & ~self.direct, drawn, weights)

    def start(self, weights: Floats, record: Record) -> Batch:
        return batches.free_run(self.network, weights, record, self.warmup)

    def shortened(self, weights: Floats, batch: Batch, progress: Progress, share: float) -> Batch:
        """The batch with this stage's horizon. Of many segments, only `share` are drawn."""
        remedies, wiring, stage = self.remedies, self.network.wiring, progress.stage
        if remedies.horizon == "full":
            return batch
        if remedies.horizons:
            length = remedies.horizons[stage * len(remedies.horizons) // remedies.stages]
        else:  # growing by a constant factor, from 4 steps to the whole sequence
            length = round(4 * (len(batch.tape) / 4) ** (stage / max(remedies.stages - 1, 1)))
        if remedies.horizon == "short":
            return batches.rows(batch, slice(wiring.depth + length))
        length = max(length, wiring.depth)  # or the segments' histories would outgrow the data
        starts = np.arange(wiring.depth, len(batch.tape), length)
        if (count := max(round(share * len(starts)), FEWEST_SEGMENTS)) < len(starts):
            starts = np.sort(progress.rng.choice(starts, count, replace=False))
        return batches.segmented(wiring, weights, batch, starts, length)

    def problem(self, parts: Sequence[Batch], penalty: float, constrained: bool = False) -> Problem:
        wiring, free = self.network.wiring, self.network.free
        batch = batches.joined(parts)
        steps = int(np.count_nonzero(batch.computed[:, wiring.outputs[0] - 1 - wiring.inputs]))
        states = neuron_states(wiring) if constrained else np.zeros(0, np.int64)
        penalties = np.where(free & ~self.direct, float(penalty), 0.0)
        samples = steps * len(wiring.outputs)
        folding = self.surplus(2 * steps)  # sums of rows tell more than as many single rows
        return Problem(wiring, batch, samples, free, penalties, states, folding)

    def minimise(self, problem: Problem, start: Floats, iterations: int, penalty: float) -> Stage:
        optimiser = OPTIMISERS[self.remedies.optimizer]
        wiring, weights = problem.wiring, start.copy()
        steps = optimiser(problem, weights, iterations)
        if self.direct.any() and not stable(wiring, weights * self.direct, neuron_states(wiring)):
            # Bounded neurons can hold an unstable linear path back only where they were trained.
            # Refusing single steps would leave the optimiser stuck at the edge of stability.
            free, weights = problem.free & ~(self.direct & wiring.feedback), start.copy()
            steps += optimiser(problem._replace(free=free), weights, iterations)
        return Stage(weights, steps, penalty)


def stabilised(network: Network, weights: Floats, factor: float = 0.9) -> Floats:
    """The weights, with their feedback shrunk until the linearised network is stable."""
    wiring, states = network.wiring, neuron_states(network.wiring)
    feedback = network.free & wiring.feedback
    for _ in range(5000):
        if stable(wiring, weights, states):
            return weights
        weights = np.where(feedback, factor * weights, weights)
    raise ValueError("stability cannot be had: the network's fixed weights make it unstable")
