"""System identification: train a dynamic network on input/output records. See docs/identify.md.

The modules that train are imported where they are used, so that planning a sweep needs no Numba.
"""

from functools import partial
from typing import TYPE_CHECKING, Any

from sweeps.experiments.identify.data import Dataset, dataset
from sweeps.experiments.identify.model import Layout, Model
from sweeps.experiments.identify.parameters import Parameters
from sweeps.experiments.landscape import Landscape
from sweeps.experiments.reading import listed
from sweeps.experiments.settings import takes
from sweeps.protocol import Result, StoredTrial, experiment

if TYPE_CHECKING:
    from sweeps.experiments.identify.fit import Fit

_experiment = partial(
    experiment,
    keeps=("weights", "curves"),
    check=lambda given: Parameters.of(given).check(),
    preload=("sweeps.experiments.identify.scores", "scipy.linalg"),
    views=("identify",),
    reuse=True,
    objectives=("validation_rmse", "validation_nmse", "train_rmse", "size", "iterations"),
)


@_experiment(revision=2)
@takes(Parameters)
def identify(*, seed: int = 0, keep: frozenset[str] = frozenset(), **given: Any) -> Result:
    """Fit a model to a plant's records. Errors are free-run: it sees inputs only."""
    from sweeps.experiments.identify.fit import fit

    parameters = Parameters(**given)
    data = dataset(parameters, seed)
    return _result(parameters, data, fit(parameters, data, seed), keep)


@_experiment(revision=1)
@takes(Parameters)
def first_revision(*, seed: int = 0, keep: frozenset[str] = frozenset(), **given: Any) -> Result:
    """`identify` for the folders that hold trials of its revision 1."""
    from sweeps.experiments.identify.first_revision import fit

    parameters = Parameters(**given)
    data = dataset(parameters, seed)
    return _result(parameters, data, fit(parameters, data, seed), keep)


def _result(parameters: Parameters, data: Dataset, fitted: "Fit", keep: frozenset[str]) -> Result:
    from sweeps.experiments.identify import scores

    names = [str(column) for column in listed(parameters.output)]
    result = Result(scores.metrics(fitted, data, names))
    if "curves" in keep:
        free_run = scores.free_run(fitted, data, names)
        result.tables = {"curves": scores.curves(fitted, data), "free_run": free_run}
    if "weights" in keep:
        layout = Layout.of(parameters)
        model = Model(fitted.final, fitted.warmup, layout, data.input_scaling, data.output_scaling)
        result.files = {"weights.npz": model.to_bytes()}
    return result


def landscape(stored: StoredTrial) -> Landscape:
    """The first member's free-run SSE, in scaled units, on the records trained on last."""
    from rnn_kernels.lddn import batches, derivatives, forward

    _, network, weights, warmup, _ = Model.from_bytes(stored.file("weights.npz")).members[0]
    parameters = Parameters.of(stored.arguments)
    data = dataset(parameters, stored.arguments["seed"])
    records = (data.whole if parameters.refit else data.train)[: parameters.average]
    batch = batches.joined([batches.free_run(network, weights, r, warmup) for r in records])
    return Landscape(
        weights,
        network.names,
        lambda points: forward.sse_at(network, batch, points),
        lambda point: derivatives.gradient(network, batch, point),
    )
