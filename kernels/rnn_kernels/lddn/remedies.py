"""Training in stages, with the remedies for spurious valleys of Phan and Hagan's section VI."""

from collections.abc import Iterator, Sequence
from typing import NamedTuple

import numpy as np
from numpy.typing import NDArray

from rnn_kernels.lddn import batches
from rnn_kernels.lddn.forward import Batch
from rnn_kernels.lddn.linear import neuron_states
from rnn_kernels.lddn.optimisers import OPTIMISERS, Problem, loss, loss_gradient, stable
from rnn_kernels.lddn.structure import Floats, Network, Record


class Remedies(NamedTuple):
    """Each is off by default. docs/identify.md describes them."""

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
    weights: Floats
    iterations: int
    penalty: float


class Trainer(NamedTuple):
    network: Network
    direct: NDArray[np.bool_]  # the weights of a linear path to the outputs: never penalised
    warmup: int
    remedies: Remedies

    def stages(
        self, weights: Floats, records: Sequence[Record], rng: np.random.Generator
    ) -> Iterator[Stage]:
        """The stages with the remedies, each with a new optimiser; then a last one without them."""
        remedies, wiring = self.remedies, self.network.wiring
        size = min(remedies.average or len(records), len(records))
        if remedies.stability != "free":
            weights = stabilised(self.network, weights)
        first, trapped, drawn = 0, False, weights
        for stage in range(remedies.stages):
            if self.direct.any():
                weights = self.revived(weights, drawn)
            group = [records[(first + i) % len(records)] for i in range(size)]
            parts = [self.start(weights, record) for record in group]
            if trapped and remedies.perturb:
                states = neuron_states(wiring)
                for part in parts:
                    part.tape.flat[states] += rng.normal(0, remedies.perturb, len(states))
            parts = [self.shortened(weights, part, stage) for part in parts]
            penalty = remedies.penalty * remedies.penalty_decay**stage
            problem = self.problem(parts, penalty, constrained=remedies.stability == "stages")
            yield (done := self.minimise(problem, weights, remedies.stage_iterations, penalty))
            weights = done.weights
            if remedies.perturb or remedies.switch == "gradient":  # a valley's walls are steep
                loss(problem, weights)
                steepness = np.hypot.reduce(loss_gradient(problem, weights))
                trapped = not steepness < remedies.gradient_limit
            if remedies.switch == "always" or (remedies.switch == "gradient" and trapped):
                first += size
        yield self.finish(weights, records[:size], 0.0, remedies.final_iterations)

    def finish(
        self, weights: Floats, records: Sequence[Record], penalty: float, iterations: int
    ) -> Stage:
        """Training on whole records."""
        parts = [self.start(weights, record) for record in records]
        problem = self.problem(parts, penalty)
        return self.minimise(problem, weights, iterations, penalty)

    def revived(self, weights: Floats, drawn: Floats) -> Floats:
        """Beside a linear path a penalty can empty a neuron, and no gradient would refill it."""
        wiring = self.network.wiring
        largest = np.maximum.reduceat(np.abs(weights), wiring.first[:-1])
        return np.where((largest < 0.01)[wiring.neurons] & ~self.direct, drawn, weights)

    def start(self, weights: Floats, record: Record) -> Batch:
        return batches.free_run(self.network, weights, record, self.warmup)

    def shortened(self, weights: Floats, batch: Batch, stage: int) -> Batch:
        remedies, wiring = self.remedies, self.network.wiring
        if remedies.horizon == "full":
            return batch
        if remedies.horizons:
            length = remedies.horizons[stage * len(remedies.horizons) // remedies.stages]
        else:  # growing by a constant factor, from 4 steps to the whole sequence
            length = round(4 * (len(batch.tape) / 4) ** (stage / max(remedies.stages - 1, 1)))
        if remedies.horizon == "short":
            return batches.rows(batch, slice(wiring.depth + length))
        return batches.segmented(wiring, weights, batch, length)

    def problem(self, parts: Sequence[Batch], penalty: float, constrained: bool = False) -> Problem:
        wiring, free = self.network.wiring, self.network.free
        batch = batches.joined(parts)
        steps = np.count_nonzero(batch.computed[:, wiring.outputs[0] - 1 - wiring.inputs])
        states = neuron_states(wiring) if constrained else np.zeros(0, np.int64)
        penalties = np.where(free & ~self.direct, float(penalty), 0.0)
        return Problem(wiring, batch, int(steps) * len(wiring.outputs), free, penalties, states)

    def minimise(self, problem: Problem, start: Floats, iterations: int, penalty: float) -> Stage:
        optimiser, wiring, weights = (
            OPTIMISERS[self.remedies.optimizer],
            problem.wiring,
            start.copy(),
        )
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
