"""Which cell learns which task at which length, by the test error of fresh networks."""

from collections.abc import Iterator
from functools import partial
from pathlib import PurePath
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sweeps.results.loading import Run
from sweeps.views import Item, Picture, Table
from sweeps.views.plots.axes import COLOURS

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

SOLVED = 0.01  # a test error
FLOOR = 3e-4  # where a logarithmic axis shows an error of 0
CHANCE = {"latching": 1 / 2, "adding": 1 / 6, "temporal_order": 3 / 4}  # of a constant answer
KEYS = ["task", "length", "cell"]


def view(run: Run) -> Iterator[Item]:
    trials = run.trials[run.trials["status"].isin(["ok", "diverged"])]
    trials = trials[trials["phase"] != "search"]
    if trials.empty:
        yield "No winner has been trained on fresh seeds yet."
        return
    # A network that diverged has learnt nothing, and must not vanish from the median.
    errors = trials["test_error"].astype(float).fillna(trials["task"].map(CHANCE))
    names = trials["cell"].map(lambda cell: PurePath(cell).name)
    trials = trials.assign(error=errors, solved=errors < SOLVED, cell=names)
    scores = trials.groupby(KEYS).agg(
        networks=("error", "size"), solved=("solved", "sum"), median=("error", "median")
    )
    shown = [f"{row.solved}/{row.networks} ({row.median:.2g})" for row in scores.itertuples()]
    table = pd.Series(shown, scores.index).unstack("cell", fill_value="")
    yield Table(
        f"Networks with a test error under {SOLVED}, and the median test error",
        table.rename_axis(columns=None).reset_index(),
        "The error is the mean squared error for adding, and else the share of wrong answers.",
    )
    for task, rows in scores.groupby("task"):
        yield _leader(str(task), rows.reset_index())
    size = (1 + 3.2 * trials["task"].nunique(), 4.0)
    yield Picture(
        "cells",
        "The test error of each fresh network, and the medians",
        partial(_draw, trials),
        size,
    )


def _leader(task: str, scores: pd.DataFrame) -> str:
    longest = scores[scores["length"] == scores["length"].max()]
    shares, place = (
        longest["solved"] / longest["networks"],
        f"{task} at T = {scores.length.max():,}",
    )
    if not shares.any():
        return f"No network solves {place}."
    best = longest[shares == shares.max()]
    counts = [f"{row.cell} ({row.solved} of {row.networks})" for row in best.itertuples()]
    return f"Most often solving {place}: {', '.join(counts)}."


def _draw(trials: pd.DataFrame, figure: "Figure") -> None:
    panels = figure.subplots(1, trials["task"].nunique(), sharey=True, squeeze=False)[0]
    cells = sorted(set(trials["cell"]))
    for axes, (task, rows) in zip(panels, trials.groupby("task"), strict=True):
        _draw_task(axes, rows, cells)
        axes.axhline(CHANCE[str(task)], color="grey", lw=0.8, ls=":", label="a constant answer")
        axes.axhline(SOLVED, color="grey", lw=0.8, ls="--", label="solved")
        axes.set_title(str(task))
    panels[0].set_ylabel(f"test error (below {FLOOR:g}, drawn there)")
    handles, labels = panels[0].get_legend_handles_labels()
    figure.legend(handles, labels, loc="outside lower center", ncols=len(labels), frameon=False)


def _draw_task(axes: "Axes", trials: pd.DataFrame, cells: list[str]) -> None:
    lengths = sorted(set(trials["length"]))
    for at, cell in enumerate(cells):
        rows, colour = trials[trials["cell"] == cell], COLOURS[at % len(COLOURS)]
        places = np.searchsorted(lengths, rows["length"]) + 0.5 * ((at + 0.5) / len(cells) - 0.5)
        errors = rows["error"].clip(lower=FLOOR)
        axes.plot(places, errors, ".", color=colour, alpha=0.35)
        axes.plot(errors.groupby(places).median(), "o-", color=colour, label=cell)
    axes.set_xticks(range(len(lengths)), [f"{length:,}" for length in lengths])
    axes.set(yscale="log", xlabel="sequence length T")
