"""How `identify` gets from records to trained weights: a linear start, stages, and a choice."""

from collections.abc import Iterator, Mapping
from typing import Any, NamedTuple

import numpy as np

from rnn_kernels.lddn.arx import Delays, Lags, whitened
from rnn_kernels.lddn.batches import free_outputs
from rnn_kernels.lddn.linear import linearise
from rnn_kernels.lddn.remedies import Remedies, Stage, Trainer, stabilised
from rnn_kernels.lddn.structure import Floats, Network, Record
from sweeps.experiments.identify.data import Dataset
from sweeps.experiments.network import Lddn, narx

ORDERS = ((1, 2), (2, 2), (2, 4), (3, 4), (4, 6), (6, 10), (10, 20))  # of outputs and inputs
RAW_SHARE = 0.25  # see `_criterion`
LARGEST_LINEAR = 250  # weights; time grows with the square
LONGEST_DELAY = 100  # at which an input's effect is looked for
SETTLING = 20  # samples of the default warm-up, after those that fill the delay lines
MARGIN, LUCK = 0.1, 70  # in the log of the squared error; see `fit`
RUNAWAY = 1e50  # caps an error: an infinite one on the test record would sway a search
ROUNDING = 1e-20  # squared errors below this are all alike


class Runner(NamedTuple):
    """Free-run errors, each as [sample][output], in the network's units."""

    network: Network
    warmup: int

    def errors(self, weights: Floats, records: list[Record]) -> Floats:
        return np.concatenate([self._misses(weights, record)[self.warmup :] for record in records])

    def held_out(self, weights: Floats, data: Dataset) -> Floats:
        """Each tail is run twice: on from the record's start, and afresh as a test would be.

        The first shows a slow drift, the second a model that leans on one starting state.
        """
        misses = []
        for train, whole in zip(data.train, data.whole, strict=True):
            split, end = len(train.inputs), len(whole.inputs)
            misses.append(self._misses(weights, whole)[split:])
            if self.warmup:
                afresh = whole.part(split - self.warmup, end)
                misses.append(self._misses(weights, afresh)[self.warmup :])
        return np.concatenate(misses)

    def _misses(self, weights: Floats, record: Record) -> Floats:
        misses = free_outputs(self.network, weights, record, self.warmup) - record.outputs
        return np.fmax(np.fmin(misses, RUNAWAY), -RUNAWAY)


class Fit(NamedTuple):
    net: Lddn
    runner: Runner
    weights: Floats
    scored: Floats  # the weights before the held-out tails were trained on
    stages: list[Stage]


def _log_error(errors: Floats) -> float:
    """Averaging logarithms keeps a noisy output from drowning a clean one."""
    return float(np.mean(np.log(np.mean(errors**2, axis=0) + ROUNDING)))


def _runner(network: Network, warmup: int | None, data: Dataset) -> Runner:
    shortest = min(len(record.inputs) for record in data.train + data.test)
    usual = min(network.wiring.depth + min(SETTLING, shortest // 10), shortest // 2)
    return Runner(network, usual if warmup is None else warmup)


class Linear(NamedTuple):
    input_delays: tuple[Delays, ...]
    output_delays: Delays
    runner: Runner
    weights: Floats
    refined: bool  # on the free-run error; otherwise it is the ARX model as it is

    def fitted(self, records: list[Record]) -> "Linear":
        network = self.runner.network
        if not self.refined:
            lags = Lags(records, network.wiring.depth)
            return self._replace(weights=lags.fit(self.input_delays, self.output_delays)[0].ravel())
        # An integrator lies on the edge of stability, and has to be free to cross it.
        edge = abs(np.abs(linearise(network, self.weights).poles()[0]) - 1) < 0.005
        start = self.weights if edge else stabilised(network, self.weights, 0.99)
        plan = Remedies("lm", 3, 15, 0, stability="free" if edge else "stages")
        trainer = Trainer(network, ~network.free, self.runner.warmup, plan)
        *_, last = trainer.stages(start, records, np.random.default_rng(0))
        return self._replace(weights=last.weights)


def _linear_models(settings: Mapping[str, Any], data: Dataset) -> Iterator[Linear]:
    """ARX models of rising order, where the delays were left open; and each one refined."""
    inputs, outputs = (signal.shape[1] for signal in data.train[0])
    given_in, given_out = (tuple(settings[f"{side}_delays"] or ()) for side in ("input", "output"))
    lengths = [len(record.inputs) for record in data.train]
    reach = max(min(LONGEST_DELAY, min(lengths) // 5), 2)
    lags = Lags(data.train, max((*(given_in or [reach]), *(given_out or [min(reach, 10)]))))
    tried: set[tuple] = set()
    for fed_back, width in ORDERS:
        regressors = fed_back * outputs + width * inputs
        affordable = 5 * regressors <= sum(lengths) and regressors * outputs <= LARGEST_LINEAR
        if tried and not (affordable and width <= reach):
            break
        output_delays = given_out or tuple(range(1, fed_back + 1))
        # Noise can make a slow plant look like one with dead time, so none is tried as well.
        prompt = (given_in or tuple(range(width + 1)),) * inputs
        for input_delays in [prompt] if given_in else [lags.windows(width, output_delays), prompt]:
            if (delays := (input_delays, output_delays)) not in tried:
                tried.add(delays)
                runner = _runner(narx(0, *delays, outputs, True).build(), settings["warmup"], data)
                model = Linear(*delays, runner, runner.network.weights, refined=False)
                yield (model := model.fitted(data.train))
                yield model._replace(refined=True).fitted(data.train)


def _criterion(model: Linear, data: Dataset) -> float:
    """Schwarz's, on what is left of the free-run errors once their own past is accounted for.

    Raw errors would reward a spare slow pole that mimics the drift of this one record. They keep a
    small say, for a model that really drifts. Refined models, being freer to mimic, pay more.
    """
    errors = model.runner.errors(model.weights, data.whole)
    raw = model.runner.held_out(model.weights, data) if data.held_out else errors
    size = len(model.weights) * (1.25 if model.refined else 1) * np.log(len(errors)) / errors.size
    return (1 - RAW_SHARE) * _log_error(whitened(errors)) + RAW_SHARE * _log_error(raw) + size


def _architecture(settings: Mapping[str, Any], data: Dataset) -> tuple[Lddn, Linear | None]:
    """The network, and the linear model that it starts as, if any."""
    if settings["net"]:
        return settings["net"], None
    inputs, outputs = (signal.shape[1] for signal in data.train[0])
    hidden, direct = settings["hidden"], settings["linear_path"]
    if not direct and settings["input_delays"] and settings["output_delays"]:
        delays = (tuple(settings["input_delays"]),) * inputs, tuple(settings["output_delays"])
        return narx(hidden, *delays, outputs, direct), None
    linear = min(_linear_models(settings, data), key=lambda model: _criterion(model, data))
    net = narx(hidden, linear.input_delays, linear.output_delays, outputs, direct)
    return net, linear if direct else None


def fit(settings: Mapping[str, Any], data: Dataset) -> Fit:
    net, linear = _architecture(settings, data)
    runner = _runner(network := net.build(), settings["warmup"], data)
    wiring, spread = network.wiring, settings["init_scale"]
    drawn = np.random.default_rng([settings["seed"], 0]).uniform(-spread, spread, len(network.free))
    weights = np.where(network.free & (network.weights == 0), drawn, network.weights)
    direct, stages = np.zeros(len(weights), bool), []
    if linear:  # the hidden neurons start silent
        into_output = np.isin(1 + wiring.inputs + wiring.neurons, wiring.outputs)
        direct = into_output & ((wiring.columns <= wiring.inputs) | wiring.feedback)
        weights[into_output] = 0
        weights[direct] = linear.weights
        stages.append(Stage(weights, 0, 0.0))
        weights = stabilised(network, weights, 0.999)

    remedies = Remedies(**{name: settings[name] for name in Remedies._fields})
    trainer = Trainer(network, direct, runner.warmup, remedies)
    stages += trainer.stages(weights, data.train, np.random.default_rng([settings["seed"], 2]))
    if not data.held_out:
        return Fit(net, runner, stages[-1].weights, stages[-1].weights, stages)

    scores = [_log_error(runner.held_out(stage.weights, data)) for stage in stages]
    if linear:  # hidden neurons must win by more than luck, of which a short tail has more
        scores[0] -= MARGIN + LUCK / data.held_out
    best = final = stages[np.argmin(scores)]
    if settings["refit"] and linear and best is stages[0]:
        linear = min(linear, linear.fitted(data.whole), key=lambda model: _criterion(model, data))
        stages.append(final := Stage(best.weights.copy(), 0, 0.0))
        final.weights[direct] = linear.weights
    elif settings["refit"]:
        again = trainer.finish(best.weights, data.whole, best.penalty, remedies.stage_iterations)
        if _log_error(runner.held_out(again.weights, data)) < min(scores):
            stages.append(final := again)
    return Fit(net, runner, final.weights, best.weights, stages)
