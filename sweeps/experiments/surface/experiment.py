"""The error surface of a recurrent network over two weights or directions, and its valleys."""

import math
from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pyarrow as pa

from rnn_kernels.surfaces import theory
from rnn_kernels.surfaces.finder import Floats
from rnn_kernels.surfaces.model import Model, Surface
from sweeps.experiments.settings import takes
from sweeps.experiments.surface.parameters import Parameters
from sweeps.experiments.surface.setup import Setup, check, pooled, resolve
from sweeps.protocol import Result, experiment

Table = dict[str, Any]

SHARD_CELLS = 1_000_000
DRAWABLE_CELLS = 2_000_000  # beyond this a preview is stored, so that drawing need not read it all
PREVIEW = 800  # its rows and columns, at most


def _budget(model: Model | None) -> int:
    """How many points the valley finder may probe in a row.

    A linear net has under Q valleys for each pole; a chaotic one has no bound.
    """
    if model is None:
        return 400
    length = len(model.inputs)
    if model.linear:
        return min(4_000 + 100 * length, 200_000_000 // length)
    return max(256, min(40_000, 2_000_000 // length))


def _shard_rows(parameters: Parameters, model: Model | None) -> int:
    """Rows in a shard: a million cells, or fewer if that would take over some seconds."""
    probes = parameters.columns + (_budget(model) if parameters.valleys else 0)
    if model is None:
        return max(1, 20_000 // probes)
    work = probes * len(model.inputs) * len(model.network.weights)
    return max(1, min(SHARD_CELLS // parameters.columns, 2_000_000_000 // work))


def _shards(given: Mapping[str, Any]) -> int:
    parameters = Parameters.of(given)
    model = None if parameters.around else resolve(parameters, 0, dry_run=True).model
    return math.ceil(parameters.rows / _shard_rows(parameters, model))


def _combine(shards: list[dict[str, Any]]) -> dict[str, Any]:
    counts = [name for name in ("valley_count", "unresolved_rows") if name in shards[0]]
    best = min(shards, key=lambda metrics: metrics["lowest_log10_sse"])
    return best | {name: sum(metrics[name] for metrics in shards) for name in counts}


@experiment(
    revision=1,
    keeps=("weights", "curves"),
    check=lambda given: check(Parameters.of(given)),
    preload=("pyarrow.pandas_compat", "pandas", "numpy.random", "rnn_kernels.surfaces.slices"),
    views=("surface",),
    shards=_shards,
    combine=_combine,
    reuse=True,
)
@takes(Parameters)
def surface(*, seed: int = 0, shard: int = 0, **given: Any) -> Result:
    """Map one band of a surface's rows, and find its valleys. See docs/surfaces.md."""
    parameters = Parameters(**given)
    setup = resolve(parameters, seed)
    mapped, band = setup.surface(), _shard_rows(parameters, setup.model)
    xs, ys = setup.w1.values, setup.w2.values[shard * band :][:band]
    cells = mapped.cells(xs, ys)

    row, column = np.unravel_index(cells.argmin(), cells.shape)
    metrics = {
        "lowest_log10_sse": cells[row, column],
        "lowest_w1": xs[column],
        "lowest_w2": ys[row],
    }
    tables: dict[str, Any] = {"cells": _cell_table(xs, ys, cells)}
    if shard == 0:
        tables |= _descriptions(setup)
    if len(xs) * len(setup.w2.values) > DRAWABLE_CELLS:
        down, across = (math.ceil(len(line.values) / PREVIEW) for line in (setup.w2, setup.w1))
        rows = slice(-shard * band % down, None, down)
        tables["preview"] = _cell_table(xs[::across], ys[rows], cells[rows, ::across])
    if parameters.valleys and len(xs) > 1:
        found, predicted, unresolved = _valleys(setup, mapped, ys, cells)
        tables |= {"valleys": found, "predictions": predicted}
        if "sequence" in tables:
            tables["roots"] = _roots(tables["sequence"]["input"])
        metrics |= {"valley_count": len(found["w1"]), "unresolved_rows": unresolved}
    return Result(metrics, tables)


def _cell_table(xs: Floats, ys: Floats, cells: Floats) -> pa.Table:
    """A row for each cell. w1 repeats one chunk: fresh pages cost as much as a linear net does."""
    rows = max(1, min(len(ys), 2**15 // len(xs)))
    w1 = [pa.array(np.tile(xs, rows))] * (len(ys) // rows + 1)
    w2 = pooled(cells.shape)
    w2[:] = ys[:, None]
    columns = [pa.chunked_array(w1)[: cells.size], w2.ravel(), cells.ravel()]
    return pa.table(columns, names=["w1", "w2", "log10_sse"])


def _descriptions(setup: Setup) -> dict[str, Table]:
    """The tables that say what the axes and the data are."""
    lines, model = (setup.w1, setup.w2), setup.model
    tables: dict[str, Table] = {
        "axes": {
            "axis": ["w1", "w2"],
            "label": [line.label for line in lines],
            "low": [line.values[0] for line in lines],
            "high": [line.values[-1] for line in lines],
            "points": [len(line.values) for line in lines],
            "origin": [line.origin for line in lines],
        }
    }
    if model and not model.average and model.inputs.shape[1] == model.targets.shape[1] == 1:
        p, d = model.inputs[:, 0], model.targets[:, 0]
        tables["sequence"] = {"t": np.arange(1, len(p) + 1), "input": p, "target": d}
    return tables


def _roots(p: Floats) -> Table:
    roots = theory.frozen_roots(p)
    return {"root": roots, "frozen_at": np.array([theory.freezing_time(p, r) for r in roots], int)}


def _valleys(setup: Setup, mapped: Surface, ys: Floats, cells: Floats) -> tuple[Table, Table, int]:
    """The valleys in these rows, the predictions, and how many rows could not be resolved."""
    from rnn_kernels.surfaces import explain, minimum

    budget, xs = _budget(setup.model), setup.w1.values
    block = max(1, 1_500_000 // budget)  # rows whose probes fit in memory together
    parts = [
        explain.valleys_in(mapped, setup.model, xs, ys[at:][:block], cells[at:][:block], budget)
        for at in range(0, len(ys), block)
    ]
    valleys, predictions, unresolved = zip(*parts, strict=True)
    found, predicted = _joined(valleys), _joined(predictions)
    found["kind"] = found["kind"].astype("U12")
    if setup.model and len(found["w1"]):
        best = minimum.true_minimum(mapped, setup.model, xs, setup.w2.values, found)
        found["kind"][best] = "minimum"
    return found, predicted, sum(unresolved)


def _joined(tables: Sequence[Table]) -> Table:
    return {name: np.concatenate([table[name] for table in tables]) for name in tables[0]}
