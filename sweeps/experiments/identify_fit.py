"""How `identify` gets from records to trained weights: a linear start, stages, and a choice."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from rnn_kernels.lddn.arx import Delays, Lags
from rnn_kernels.lddn.batches import free_outputs
from rnn_kernels.lddn.remedies import Remedies, Stage, Trainer, stabilised
from rnn_kernels.lddn.structure import Floats, Network, Record
from sweeps.experiments.identify_data import Dataset
from sweeps.experiments.network import Lddn, narx

ORDERS = ((2, 2), (2, 4), (3, 4), (4, 6), (6, 10), (10, 20))  # of outputs and inputs, to try
LONGEST_DELAY = 100  # at which an input's effect is looked for
SETTLING = 20  # samples of the default warm-up, after those that fill the delay lines
MARGIN = 0.96  # a larger model must cut the held-out squared error to this share


class Fit(NamedTuple):
    net: Lddn
    warmup: int
    weights: Floats
    scored: Floats  # the weights before the held-out tails were trained on
    stages: list[Stage]


def errors(
    network: Network, weights: Floats, warmup: int, records: list[Record], skip: Sequence[int] = ()
) -> Floats:
    """Each output's mean squared free-run error, after the warm-up or each record's `skip`."""
    with np.errstate(all="ignore"):
        misses = [
            (free_outputs(network, weights, record, warmup) - record.outputs)[first:]
            for record, first in zip(records, skip or [warmup] * len(records), strict=True)
        ]
        return np.nan_to_num(np.mean(np.concatenate(misses) ** 2, axis=0), nan=np.inf, posinf=np.inf)


def held_out_errors(network: Network, weights: Floats, warmup: int, data: Dataset) -> Floats:
    """The free run goes on from the training parts, so it is not restarted for the tails."""
    return errors(network, weights, warmup, data.whole, [len(r.inputs) for r in data.train])


def has_tails(data: Dataset) -> bool:
    return any(len(a.inputs) < len(b.inputs) for a, b in zip(data.train, data.whole, strict=True))


def _score(trainer: Trainer, weights: Floats, data: Dataset) -> float:
    """For choosing. The geometric mean keeps a noisy output from drowning a clean one."""
    network, warmup = trainer.network, trainer.warmup
    if has_tails(data):
        found = held_out_errors(network, weights, warmup, data)
    else:
        found = errors(network, weights, warmup, data.train)
    return float(np.exp(np.mean(np.log(found + 1e-20))))


def _warmup(settings: Mapping[str, Any], network: Network, data: Dataset) -> int:
    if settings["warmup"] is not None:
        return settings["warmup"]
    depth, shortest = network.wiring.depth, min(len(record.inputs) for record in data.train)
    return min(depth + min(SETTLING, shortest // 10), shortest // 2)


class Linear(NamedTuple):
    input_delays: tuple[Delays, ...]
    output_delays: Delays
    weights: Floats
    score: float


def linear_model(settings: Mapping[str, Any], data: Dataset) -> Linear:
    """An ARX model refined on its free-run error. Delays that were left open are chosen here."""
    inputs, outputs = (signal.shape[1] for signal in data.train[0])
    given_in, given_out = (tuple(settings[f"{side}_delays"] or ()) for side in ("input", "output"))
    lengths = [len(record.inputs) for record in data.train]
    reach = max(min(LONGEST_DELAY, min(lengths) // 8), 3)
    longest = max((*(given_in or [reach]), *(given_out or [min(reach, ORDERS[-1][0])])))
    lags = Lags([np.hstack(record) for record in data.train], inputs, longest)
    best, tried = None, set()
    for fed_back, width in ORDERS:
        affordable = 10 * (fed_back * outputs + width * inputs) <= sum(lengths)
        if best and (width > reach or not affordable):
            break
        output_delays = given_out or tuple(range(1, fed_back + 1))
        input_delays = (given_in,) * inputs if given_in else lags.windows(width, output_delays)
        if (delays := (input_delays, output_delays)) in tried:
            continue
        tried.add(delays)
        network = narx(0, *delays, outputs, True).build()
        trainer = Trainer(network, network.free, _warmup(settings, network, data), Remedies())
        weights = lags.fit(*delays)[0].ravel()
        if not _score(trainer, weights, data) < 10 * np.mean(data.train[0].outputs ** 2):
            weights = stabilised(network, weights)
        for _ in range(3):  # the state at the start is estimated afresh each time
            weights = trainer.finish(weights, data.train, 0.0, 15).weights
        score = _score(trainer, weights, data)
        if best is None or score < MARGIN * best.score:
            best = Linear(*delays, weights, score)
    assert best
    return best


def fit(settings: Mapping[str, Any], data: Dataset) -> Fit:
    net, linear = settings["net"], None
    if net is None:
        inputs, outputs = (signal.shape[1] for signal in data.train[0])
        if settings["linear_path"] or not (settings["input_delays"] and settings["output_delays"]):
            linear = linear_model(settings, data)
            delays = linear.input_delays, linear.output_delays
        else:
            delays = (tuple(settings["input_delays"]),) * inputs, tuple(settings["output_delays"])
        net = narx(settings["hidden"], *delays, outputs, settings["linear_path"])
    network = net.build()
    wiring = network.wiring

    spread = settings["init_scale"]
    drawn = np.random.default_rng([settings["seed"], 0]).uniform(-spread, spread, len(network.free))
    weights = np.where(network.free & (network.weights == 0), drawn, network.weights)
    penalised, stages = network.free, []
    if linear and settings["linear_path"]:  # start as the linear model, with silent hidden neurons
        into_output = np.isin(1 + wiring.inputs + wiring.neurons, wiring.outputs)
        direct = into_output & ((wiring.columns <= wiring.inputs) | (wiring.delays > 0))
        weights[into_output] = 0
        weights[direct] = linear.weights
        penalised = ~direct
        stages.append(Stage(weights, 0, settings["penalty"]))
    head_start = len(stages)

    remedies = Remedies(**{name: settings[name] for name in Remedies._fields})
    trainer = Trainer(network, penalised, _warmup(settings, network, data), remedies)
    stages += trainer.stages(weights, data.train, np.random.default_rng([settings["seed"], 2]))
    if not has_tails(data):
        return Fit(net, trainer.warmup, stages[-1].weights, stages[-1].weights, stages)
    scores = np.array([_score(trainer, stage.weights, data) for stage in stages])
    scores[:head_start] *= MARGIN
    best = stages[number := int(np.argmin(scores))]
    weights = best.weights
    if settings["refit"]:
        if number < head_start:
            trainer = trainer._replace(network=network._replace(free=~penalised))
        stages.append(trainer.finish(weights, data.whole, best.penalty, remedies.stage_iterations))
        weights = stages[-1].weights
    return Fit(net, trainer.warmup, weights, best.weights, stages)
