"""System identification: train an LDDN on input/output records. See docs/identify.md."""

from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any, Literal

import numpy as np
from pydantic import Field

from rnn_kernels.lddn.structure import Floats
from sweeps.errors import SweepError
from sweeps.experiments.identify_data import SHORTEST, Column, Columns, Dataset, dataset, listed
from sweeps.experiments.identify_model import Model
from sweeps.experiments.landscape import Landscape
from sweeps.experiments.network import MAX_WEIGHTS, Delay, Lddn
from sweeps.protocol import Data, Result, StoredTrial, experiment

if TYPE_CHECKING:
    from sweeps.experiments.identify_fit import Fit

MAX_SIGNALS = 30  # inputs and outputs together
MAX_CELLS = 10**8  # in a tape, or in the derivatives of its delay lines
RUNAWAY = 1e100  # caps a test error, lest it mark the trial diverged and so sway a search

Count = Annotated[int, Field(ge=0, le=100_000)]
Positive = Annotated[int, Field(ge=1, le=100_000)]
Amount = Annotated[float, Field(ge=0, le=1e6)]
Feedback = Annotated[Delay, Field(ge=1)]


def _expanded(settings: Mapping[str, Any]) -> dict[str, Any]:
    """With the delays as lists: a number n stands for all of them up to n."""
    result = dict(settings)
    for name, first in (("input_delays", 0), ("output_delays", 1)):
        if (given := settings[name]) is not None:
            result[name] = sorted(set(range(first, given + 1) if isinstance(given, int) else given))
    return result


def _check(given: Mapping[str, Any]) -> None:
    settings = _expanded(given) | {"seed": 0}
    if (settings["data"] is None) == (settings["plant"] is None):
        raise ValueError("give either data or plant, and leave the other null")
    if settings["plant"] and (settings["length"] or 1) * settings["records"] > 10**6:
        raise ValueError("length times records is over 1,000,000 samples")
    data = dataset(settings)
    inputs, outputs = (signal.shape[1] for signal in data.train[0])
    if inputs + outputs > MAX_SIGNALS:
        raise ValueError(f"{inputs + outputs} inputs and outputs; the limit is {MAX_SIGNALS}")
    if settings["net"]:
        wiring = settings["net"].build().wiring
        if (wiring.inputs, len(wiring.outputs)) != (inputs, outputs):
            raise ValueError(
                f"net has {wiring.inputs} inputs and {len(wiring.outputs)} outputs, but the data "
                f"has {inputs} and {outputs}; see input_sizes and layer_sizes"
            )
        depth, width, weights = wiring.depth, wiring.width, len(wiring.source)
    else:
        fed, fed_back = settings["input_delays"] or [0, 1], settings["output_delays"] or [1, 2]
        depth, width = max(fed + fed_back), 1 + inputs + settings["hidden"] + outputs
        regressors = 1 + inputs * len(fed) + outputs * len(fed_back)
        weights = (settings["hidden"] + outputs) * regressors + settings["hidden"] * outputs
    samples = sum(len(record.inputs) for record in data.whole + data.test)
    if weights > MAX_WEIGHTS or max(samples, depth * weights) * width > MAX_CELLS:
        raise ValueError(
            f"{weights:,} weights on {samples:,} samples with delays to {depth} is too much: "
            f"the limits are {MAX_WEIGHTS:,} weights and {MAX_CELLS:,} stored signals"
        )
    shortest = min(len(record.inputs) for record in data.train + data.test)
    for what, needed in (("warmup", settings["warmup"] or 0), ("the longest delay", depth)):
        if needed >= shortest:
            raise ValueError(f"{what} is {needed}, but a record has only {shortest} samples to use")
    if settings["switch"] != "never" and (settings["average"] or np.inf) >= len(data.train):
        raise ValueError(
            f"switch needs sequences to switch to: set average below their number, "
            f"{len(data.train)}, or make more of them with length or records"
        )


@experiment(
    revision=1,
    check=_check,
    preload=("sweeps.experiments.identify_fit", "scipy.linalg"),
    objectives=("validation_rmse", "validation_nmse", "train_rmse", "size", "iterations"),
)
def identify(
    *,
    # The records
    data: Data | None = None,
    input: Columns = "input",
    output: Columns = "output",
    record: Column | None = None,
    test_data: Data | None = None,
    test_input: Columns | None = None,
    test_output: Columns | None = None,
    plant: Literal["linear", "tanh", "narx", "maglev"] | None = None,
    records: Positive = 1,
    length: Annotated[int, Field(ge=SHORTEST)] | None = None,
    validation: Annotated[float, Field(ge=0, le=0.5)] = 0.25,
    refit: bool = True,
    scale: bool = True,
    warmup: Count | None = None,
    # The network
    hidden: Count = 5,
    input_delays: Delay | Annotated[list[Delay], Field(min_length=1)] | None = None,
    output_delays: Feedback | Annotated[list[Feedback], Field(min_length=1)] | None = None,
    linear_path: bool = True,
    net: Lddn | None = None,
    init_scale: Amount = 0.5,
    # Training, and the remedies
    optimizer: Literal["lm", "bfgs"] = "lm",
    stages: Annotated[int, Field(ge=0, le=1000)] = 10,
    stage_iterations: Count = 20,
    final_iterations: Count = 100,
    horizon: Literal["full", "short", "segments"] = "full",
    horizons: list[Positive] | None = None,
    penalty: Amount = 0.01,
    penalty_decay: Annotated[float, Field(ge=0, le=1)] = 0.3,
    stability: Literal["free", "start", "always"] = "free",
    average: Positive | None = None,
    switch: Literal["never", "gradient", "always"] = "never",
    perturb: Amount = 0.0,
    gradient_limit: Amount = 1.0,
    seed: int = 0,
    keep: frozenset[str] = frozenset(),
) -> Result:
    """Errors are free-run: after the warm-up, the network sees inputs only."""
    settings = _expanded(locals())
    from rnn_kernels.lddn.linear import neuron_states
    from rnn_kernels.lddn.optimisers import stable
    from sweeps.experiments.identify_fit import errors, fit, has_tails, held_out_errors

    sets = dataset(settings)
    fitted = fit(settings, sets)
    network, skip = fitted.net.build(), fitted.warmup

    def rmse(squares: Floats) -> float:
        return float(np.sqrt(np.mean(squares * sets.outputs.spread**2)))

    metrics: dict[str, Any] = dict.fromkeys(
        ["train_rmse", "validation_rmse", "test_rmse", "validation_nmse", "test_nmse"]
    )
    metrics["train_rmse"] = rmse(errors(network, fitted.scored, skip, sets.train))
    if has_tails(sets):
        held = held_out_errors(network, fitted.scored, skip, sets)
        power = _power([record.outputs for record in sets.train])
        metrics |= {"validation_rmse": rmse(held), "validation_nmse": float(np.mean(held / power))}
    if sets.test:
        test = np.minimum(errors(network, fitted.weights, skip, sets.test), RUNAWAY)
        power = _power([record.outputs for record in sets.test])
        metrics |= {"test_rmse": rmse(test), "test_nmse": float(np.mean(test / power))}
        if len(test) > 1:
            each = np.sqrt(test) * sets.outputs.spread
            metrics |= {f"test_rmse_{c}": e for c, e in zip(listed(output), each, strict=True)}
    metrics["size"] = int(network.free.sum())
    metrics["iterations"] = sum(stage.iterations for stage in fitted.stages)
    metrics["stable"] = stable(network.wiring, fitted.weights, neuron_states(network.wiring))

    model = Model(fitted.net, fitted.weights, skip, input, output, sets.inputs, sets.outputs)
    return Result(
        metrics,
        tables=_curves(fitted, sets, listed(output)) if "curves" in keep else {},
        files={"weights.npz": model.to_bytes()} if "weights" in keep else {},
    )


def _power(outputs: list[Floats]) -> Floats:
    """The squared error of a network whose outputs are all zero."""
    power = np.mean(np.concatenate(outputs) ** 2, axis=0)
    return np.where(power > 0, power, 1)


def _curves(fitted: "Fit", sets: Dataset, names: list[Column]) -> dict[str, Any]:
    """The errors after each stage, and the final model's free run beside every record."""
    from rnn_kernels.lddn.batches import free_outputs
    from sweeps.experiments.identify_fit import errors, has_tails, held_out_errors

    network, units = fitted.net.build(), sets.outputs.spread**2
    curves = []
    for number, stage in enumerate(fitted.stages):
        row = {"stage": number, "iterations": stage.iterations, "penalty": float(stage.penalty)}
        found = errors(network, stage.weights, fitted.warmup, sets.train)
        row["train_rmse"] = np.sqrt(np.mean(found * units))
        if has_tails(sets):
            found = held_out_errors(network, stage.weights, fitted.warmup, sets)
            row["validation_rmse"] = np.sqrt(np.mean(found * units))
        curves.append(row)
    runs = []
    for part, records in (("train", sets.whole), ("test", sets.test)):
        for number, record in enumerate(records):
            simulated = free_outputs(network, fitted.weights, record, fitted.warmup)
            steps, size = len(simulated), simulated.size
            runs.append(
                {
                    "part": np.full(size, part),
                    "record": np.full(size, number),
                    "step": np.repeat(np.arange(steps), len(names)),
                    "output": np.tile([str(name) for name in names], steps),
                    "measured": sets.outputs.undo(record.outputs).ravel(),
                    "simulated": sets.outputs.undo(simulated).ravel(),
                }
            )
    free_run = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
    return {"curves": curves, "free_run": free_run}


def load(results: str | Path, trial: str | None = None) -> Model:
    """A trial's model; by default that of the trial with the least validation error.

    `results` may also be a `weights.npz`. A trial whose weights were not kept is replayed.
    """
    import sweeps
    from sweeps.views.identify import best_trial

    if Path(results).is_file():
        return Model.from_bytes(Path(results).read_bytes())
    if trial is None:
        if (best := best_trial(sweeps.results.Run(Path(results)).trials)) is None:
            raise SweepError(f"{results} has no finished trial of identify")
        trial = best["trial"]
    return Model.from_bytes(sweeps.stored(results, trial).file("weights.npz"))


def landscape(stored: StoredTrial) -> Landscape:
    """The free-run SSE, in scaled units, on the records that were trained on last."""
    from rnn_kernels.lddn import batches, derivatives, forward

    model, settings = Model.from_bytes(stored.file("weights.npz")), stored.arguments
    network, sets = model.net.build(), dataset(settings)
    records = (sets.whole if settings["refit"] else sets.train)[: settings["average"]]
    batch = batches.joined(
        [batches.free_run(network, model.weights, record, model.warmup) for record in records]
    )
    return Landscape(
        model.weights,
        network.names,
        lambda points: forward.sse_at(network, batch, points),
        lambda weights: derivatives.gradient(network, batch, weights),
    )
