"""System identification: train an LDDN on input/output records. See docs/identify.md."""

from collections.abc import Mapping
from pathlib import Path
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from sweeps.errors import SweepError
from sweeps.experiments.identify.data import SHORTEST, Column, Columns, dataset, listed
from sweeps.experiments.identify.model import Model
from sweeps.experiments.landscape import Landscape
from sweeps.experiments.network import MAX_WEIGHTS, Delay, Lddn
from sweeps.protocol import Data, Result, StoredTrial, experiment

MAX_SIGNALS = 30  # inputs and outputs together
MAX_CELLS = 10**8  # in a tape, or in the derivatives of its delay lines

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
    settings = _expanded({**given, "seed": 0})
    if settings["data"] is None and settings["plant"] is None:
        raise ValueError("there is nothing to train on; give a file with --set params.data=FILE")
    if settings["data"] and settings["plant"]:
        raise ValueError("data and plant are both set; set one of them to null")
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
    keeps=("weights", "curves"),
    check=_check,
    preload=("sweeps.experiments.identify.scores", "scipy.linalg"),
    views=("identify",),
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
    horizon: Literal["full", "short", "segments"] = "segments",
    horizons: list[Positive] | None = None,
    penalty: Amount = 0.01,
    penalty_decay: Annotated[float, Field(ge=0, le=1)] = 0.3,
    stability: Literal["free", "start", "stages"] = "free",
    average: Positive | None = None,
    switch: Literal["never", "gradient", "always"] = "never",
    perturb: Amount = 0.0,
    gradient_limit: Amount = 1.0,
    seed: int = 0,
    keep: frozenset[str] = frozenset(),
) -> Result:
    """Errors are free-run: after the warm-up, the network sees inputs only."""
    settings = _expanded(locals())
    from sweeps.experiments.identify.fit import fit
    from sweeps.experiments.identify.scores import curves, metrics

    sets = dataset(settings)
    fitted = fit(settings, sets)
    warmup, names = fitted.runner.warmup, [str(column) for column in listed(output)]
    model = Model(fitted.net, fitted.weights, warmup, input, output, sets.inputs, sets.outputs)
    return Result(
        metrics(fitted, sets, names),
        tables=curves(fitted, sets, names) if "curves" in keep else {},
        files={"weights.npz": model.to_bytes()} if "weights" in keep else {},
    )


first_revision = identify


def load(results: str | Path, trial: str | None = None) -> Model:
    """A trial's model. By default a search's winner, or a grid's least validation error.

    `results` may also be a `weights.npz`. A trial whose weights were not kept is replayed.
    """
    from sweeps import stored
    from sweeps.experiments.identify.views.fit import best_trial
    from sweeps.results.loading import Run

    if Path(results).is_file():
        return Model.from_bytes(Path(results).read_bytes())
    if trial is None:
        if (best := best_trial(Run(results))) is None:
            raise SweepError(f"{results} has no finished trial of identify")
        trial = best["trial"]
    return Model.from_bytes(stored(results, trial).file("weights.npz"))


def predict(folder: str | Path, data: Any, trial: str | None) -> Any:
    import pandas as pd

    model = load(folder, trial)
    return pd.DataFrame(model.simulate(data), columns=listed(model.output))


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
