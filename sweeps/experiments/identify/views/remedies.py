"""How often each remedy for spurious valleys leads to a model that works on a fresh sequence."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sweeps.results.intervals import wilson
from sweeps.results.loading import Run
from sweeps.views import Item, Picture, Table
from sweeps.views.formats import exact
from sweeps.views.plots.axes import label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

# The test error below which a run has succeeded. Only the first three can be learnt exactly.
TOLERANCE = {"linear": 1e-3, "tanh": 1e-3, "narx": 1e-3, "maglev": 1e-2}
METHOD = ["init_scale", "linear_path", "horizon", "penalty", "stability", "switch", "perturb"]
METHOD += ["average"]
# These go with a method or a plant in the packaged spec.
IMPLIED = ["horizons", "penalty_decay", "records", "length", "net", "hidden", "input_delays"]
IMPLIED += ["output_delays"]


def method_name(setting: dict[str, Any]) -> str:
    parts = [
        "linear start" * bool(setting["linear_path"]),
        {"full": "", "short": "short", "segments": "segments"}[setting["horizon"]],
        f"penalty {setting['penalty']:g}" * (setting["penalty"] > 0),
        {"free": "", "start": "stable start", "stages": "stability"}[setting["stability"]],
        {"never": "", "gradient": "switch", "always": "switch always"}[setting["switch"]],
        "perturb" * (setting["perturb"] > 0),
        f"average {setting['average']:g}" if setting["average"] > 1 else "",
    ]
    return f"±{setting['init_scale']:g}: {', '.join(filter(None, parts)) or 'plain'}"


def view(run: Run) -> Iterator[Item]:
    trials = run.trials
    if "test_nmse" not in trials:
        yield "No trial has finished yet."
        return
    trials = trials[trials["status"].isin(["ok", "diverged"])].fillna({"plant": "data"})
    trials = trials.assign(average=trials["average"].astype(float).fillna(trials["records"]))
    others = [n for n in run.varying if n not in (*METHOD, "plant", "optimizer")]
    known = trials.groupby([*METHOD, "plant"], dropna=False)
    others = [n for n in others if n not in IMPLIED or known[n].nunique(dropna=False).max() > 1]
    rows = []
    for key, group in trials.groupby([*METHOD, *others, "plant", "optimizer"], dropna=False):
        setting = dict(zip([*METHOD, *others, "plant", "optimizer"], key, strict=True))
        errors = group["test_nmse"].astype(float).fillna(np.inf)
        method = method_name(setting) + "".join(f", {n} {exact(setting[n])}" for n in others)
        rows.append(
            {"method": method, "plant": setting["plant"], "optimizer": setting["optimizer"]}
            | {"successes": (errors < TOLERANCE.get(setting["plant"], 1e-2)).sum()}
            | {"starts": len(errors), "median": errors.median()}
        )
    cells = pd.DataFrame(rows)
    cells["rate"] = 100 * cells["successes"] / cells["starts"]
    methods = list(cells.groupby("method")["rate"].mean().sort_values(ascending=False).index)
    plants = sorted(set(cells["plant"]), key=[*TOLERANCE, "data"].index)
    optimizers = sorted(set(cells["optimizer"]), reverse=True)

    def table(column: str, form: str) -> pd.DataFrame:
        wide = cells.pivot(index="method", columns=["plant", "optimizer"], values=column)
        wide = wide.reindex(index=methods, columns=pd.MultiIndex.from_product([plants, optimizers]))
        shown = wide.map(lambda value: "-" if pd.isna(value) else format(value, form))
        joined = {plant: shown[plant].agg(" / ".join, axis=1) for plant in plants}
        return pd.DataFrame(joined).rename_axis("start: remedies").reset_index()

    fewest, most = cells["starts"].min(), cells["starts"].max()
    starts = f"{most}" if fewest == most else f"{fewest} to {most}"
    limits = ", ".join(f"{TOLERANCE.get(plant, 1e-2):g} for {plant}" for plant in plants)
    error = 100 * np.ptp(wilson(fewest / 2, fewest)) / 2
    yield Table(
        f"Success in %, {' / '.join(optimizers)}, best first",
        table("rate", ".0f"),
        f"{starts} starts a cell, so sampling error is up to ±{error:.0f} points (95%). Success is "
        f"test_nmse below {limits}. A linear start does not apply to a plant with its own `net`.",
    )
    yield Table(f"Median test_nmse, {' / '.join(optimizers)}", table("median", ".0e"))
    size = (4.6 + 1.7 * len(plants), 1.3 + 0.27 * len(methods))
    draw = partial(_draw, cells, methods, plants, optimizers)
    yield Picture("remedies", "Success of each remedy, with 95% intervals", draw, size)


def _draw(
    cells: pd.DataFrame,
    methods: list[str],
    plants: list[str],
    optimizers: list[str],
    figure: "Figure",
) -> None:
    every = figure.subplots(1, len(plants), sharey=True, squeeze=False)[0]
    for axes, plant in zip(every, plants, strict=True):
        for number, optimizer in enumerate(optimizers):
            own = cells[(cells["plant"] == plant) & (cells["optimizer"] == optimizer)]
            height = own["method"].map(methods.index) + 0.3 * (number - (len(optimizers) - 1) / 2)
            low, high = wilson(own["successes"], own["starts"])
            axes.hlines(height, 100 * low, 100 * high, color=f"C{number}", linewidth=1)
            axes.plot(own["rate"], height, "os"[number], color=f"C{number}", ms=4, label=optimizer)
        axes.set(title=plant, xlim=(-4, 104), xticks=[0, 50, 100], xlabel="success, %")
        axes.grid(axis="y", color="0.92")
    every[0].set_yticks(range(len(methods)), [label(method, 70) for method in methods])
    every[0].set_ylim(len(methods) - 0.5, -0.5)
    figure.legend(*every[0].get_legend_handles_labels(), loc="upper left", ncols=2, frameon=False)
