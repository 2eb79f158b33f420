"""The identified model that validation chooses, and its free run beside the measurements."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from sweeps.results.loading import Run
from sweeps.views import Item, Picture, Table, search, summary
from sweeps.views.formats import exact, text
from sweeps.views.plots.axes import label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PANELS = 6


def best_trial(run: Run) -> "pd.Series | None":
    """By validation error, or by training error if nothing was held out; never by the test."""
    trials = run.trials
    if "train_rmse" not in trials:
        return None
    if run.spec.get("search") and len(winners := search.best(run)):
        trials = trials[trials["trial"].isin(winners["trial"])]
    ranked = trials[trials["status"] == "ok"].sort_values(["validation_rmse", "train_rmse"])
    return ranked.iloc[0] if len(ranked) else None


def view(run: Run) -> Iterator[Item]:
    if run.spec.get("search"):
        yield from search.view(run)
    elif len(run.trials) > 1:
        yield from summary.view(run)
    if (best := best_trial(run)) is None:
        return
    cells = {name: exact(best[name]) for name in ["trial", *run.varying]}
    cells |= {name: text(best[name]) for name in run.metrics if pd.notna(best[name])}
    yield Table(
        "The chosen model",
        pd.DataFrame({"": list(cells), "value": list(cells.values())}),
        "Errors are free-run. `sweeps.experiments.identify.load(DIR)` returns this model.",
    )
    if "free_run" in run.tables:
        rows = run.load("free_run", filters=[("trial", "==", best["trial"]), ("record", "==", 0)])
        panels = list(rows.groupby(["output", "part"], sort=False))[:MOST_PANELS]
        if panels:
            size = (8.0, 0.6 + 2.0 * len(panels))
            yield Picture("free_run", "The chosen model's free run", partial(_draw, panels), size)


def _draw(panels: list, figure: "Figure") -> None:
    every = figure.subplots(len(panels), squeeze=False)[:, 0]
    for axes, ((output, part), rows) in zip(every, panels, strict=True):
        axes.plot(rows["step"], rows["measured"], color="0.6", linewidth=2, label="measured")
        axes.plot(rows["step"], rows["simulated"], color="C0", linewidth=1, label="free run")
        axes.set_ylabel(label(output))
        axes.set_title("test record" if part == "test" else "training record", loc="left")
    every[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0)
    every[-1].set_xlabel("sample")
