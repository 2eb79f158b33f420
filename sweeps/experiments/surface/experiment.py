"""The error surface of a recurrent network over two weights or directions, and its valleys."""

from collections.abc import Mapping
from typing import Annotated, Any, Literal

import numpy as np
from pydantic import Field

from rnn_kernels.surfaces import theory
from rnn_kernels.surfaces.finder import Floats
from rnn_kernels.surfaces.model import Model, Surface
from sweeps.experiments.network import Lddn
from sweeps.experiments.surface import setup as surface_setup
from sweeps.experiments.surface.setup import MAX_LENGTH, Axis, Setup, Weight
from sweeps.protocol import Data, Result, StoredTrial, experiment

Signal = list[float] | list[list[float]]
Columns = str | int | list[str | int]
Table = dict[str, Any]

SHARD_CELLS = 1_000_000
DRAWABLE_CELLS = 2_000_000  # beyond this a preview is stored, so that drawing need not read it all
PREVIEW = 800  # its rows and columns, at most


def _budget(model: Model | None) -> int:
    """Probes for a row. A linear net has under Q valleys a pole; a chaotic one has no bound."""
    if model is None:
        return 400
    length = len(model.inputs)
    if model.linear:
        return min(4_000 + 100 * length, 200_000_000 // length)
    return max(256, min(40_000, 2_000_000 // length))


def _band(given: Mapping[str, Any], model: Model | None) -> int:
    """Rows in a shard: a million cells, or fewer if that would take over some seconds."""
    rows, columns = surface_setup.shape(given)
    probes = columns + given["valleys"] * _budget(model)
    if model is None:
        return max(1, 20_000 // probes)
    work = probes * len(model.inputs) * len(model.network.weights)
    return max(1, min(SHARD_CELLS // columns, 2_000_000_000 // work))


def _shards(given: Mapping[str, Any]) -> int:
    model = None if given["around"] else surface_setup.resolve(given, 0, rehearsal=True).model
    return -(-surface_setup.shape(given)[0] // _band(given, model))


def _combine(shards: list[dict[str, Any]]) -> dict[str, Any]:
    counts = [name for name in ("valley_count", "unresolved_rows") if name in shards[0]]
    best = min(shards, key=lambda metrics: metrics["lowest_log10_sse"])
    return best | {name: sum(metrics[name] for metrics in shards) for name in counts}


@experiment(
    revision=1,
    keeps=("weights", "curves"),
    check=surface_setup.check,
    preload=("pyarrow.pandas_compat", "pandas", "numpy.random", "rnn_kernels.surfaces.slices"),
    views=("surface",),
    shards=_shards,
    combine=_combine,
)
def surface(
    net: Literal["linear", "tanh"] | Lddn = "linear",
    w1: Axis = Axis(),  # noqa: B008
    w2: Axis = Axis(),  # noqa: B008
    origin: list[Weight] | None = None,
    inputs: Signal | None = None,
    targets: Signal | None = None,
    plant: Literal["maglev", "noise"] | None = None,
    length: Annotated[int, Field(ge=2, le=MAX_LENGTH)] | None = None,
    data: Data | None = None,
    input: Columns = "input",
    output: Columns = "output",
    average: bool = False,
    around: StoredTrial | None = None,
    valleys: bool = True,
    seed: int = 0,
    shard: int = 0,
) -> Result:
    """docs/surfaces.md describes the parameters and the tables."""
    given = dict(locals())
    setup = surface_setup.resolve(given, seed)
    terrain, band = setup.surface(), _band(given, setup.model)
    xs, ys = setup.w1.values, setup.w2.values[shard * band :][:band]
    cells = terrain.cells(xs, ys)

    row, column = np.unravel_index(cells.argmin(), cells.shape)
    metrics = {
        "lowest_log10_sse": cells[row, column],
        "lowest_w1": xs[column],
        "lowest_w2": ys[row],
    }
    tables = {"cells": _cell_table(xs, ys, cells)} | (_descriptions(setup) if shard == 0 else {})
    if len(xs) * len(setup.w2.values) > DRAWABLE_CELLS:
        down, across = (-(-len(line.values) // PREVIEW) for line in (setup.w2, setup.w1))
        rows = slice(-shard * band % down, None, down)
        tables["preview"] = _cell_table(xs[::across], ys[rows], cells[rows, ::across])
    if valleys and len(xs) > 1:
        found, predicted, unresolved = _valleys(setup, terrain, ys, cells)
        tables |= {"valleys": found, "predictions": predicted}
        if "sequence" in tables:
            tables["roots"] = _roots(tables["sequence"]["input"])
        metrics |= {"valley_count": len(found["w1"]), "unresolved_rows": unresolved}
    return Result(metrics, tables)


def _cell_table(xs: Floats, ys: Floats, cells: Floats) -> Any:
    """w1 is one chunk, used over and over: fresh pages cost as much as the linear net does."""
    import pyarrow as pa

    rows = max(1, min(len(ys), 2**15 // len(xs)))
    w1 = [pa.array(np.tile(xs, rows))] * (len(ys) // rows + 1)
    w2 = surface_setup.pooled(cells.shape)
    w2[:] = ys[:, None]
    columns = [pa.chunked_array(w1)[: cells.size], w2.ravel(), cells.ravel()]
    return pa.table(columns, names=["w1", "w2", "log10_sse"])


def _descriptions(setup: Setup) -> dict[str, Table]:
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


def _valleys(setup: Setup, terrain: Surface, ys: Floats, cells: Floats) -> tuple[Table, Table, int]:
    from rnn_kernels.surfaces import explain, minimum

    budget, xs = _budget(setup.model), setup.w1.values
    block = max(1, 1_500_000 // budget)  # rows whose probes fit in memory together
    *parts, unresolved = zip(
        *(
            explain.survey(terrain, setup.model, xs, ys[at:][:block], cells[at:][:block], budget)
            for at in range(0, len(ys), block)
        ),
        strict=True,
    )
    found, predicted = (
        {k: np.concatenate([t[k] for t in part]) for k in part[0]} for part in parts
    )
    found["kind"] = found["kind"].astype("U12")
    if setup.model and len(found["w1"]):
        best = minimum.true_minimum(terrain, setup.model, xs, setup.w2.values, found)
        found["kind"][best] = "minimum"
    return found, predicted, sum(unresolved)
