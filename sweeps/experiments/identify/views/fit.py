"""The model that validation chooses, beside the baselines, and its free run."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sweeps.experiments.identify.choosing import chosen_trials
from sweeps.results.loading import Run
from sweeps.views import Item, Picture, Table, search, summary
from sweeps.views.formats import exact, text
from sweeps.views.plots.axes import label

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MOST_PANELS = 6
BASELINES = {"linear_": "the linear model", "constant_": "a constant"}  # by their metrics' prefix
PARTS = {"validation": "the held-out samples", "test": "the test record"}


def view(run: Run) -> Iterator[Item]:
    if run.spec.get("search"):
        yield from search.view(run)
    elif len(run.trials) > 1:
        yield from summary.view(run)
    trials = chosen_trials(run)
    if trials.empty:
        return
    means = trials[run.metrics].astype(float).mean().dropna()
    yield _chosen(run, trials, means)
    simulated = _free_run(run, trials)
    if "linear_validation_rmse" in means or "linear_test_rmse" in means:
        yield from _comparison(means, len(trials), simulated)
    if simulated is not None:
        first = simulated[simulated["record"] == 0]
        panels = list(first.groupby(["output", "part"], sort=False))[:MOST_PANELS]
        size = (8.0, 0.6 + 2.0 * len(panels))
        yield Picture("free_run", "The chosen model's free run", partial(_draw, panels), size)


def _chosen(run: Run, trials: pd.DataFrame, means: pd.Series) -> Table:
    best, count = trials.iloc[0], len(trials)
    cells = {"trial": best["trial"]} if count == 1 else {"trials": str(count)}
    cells |= {name: exact(best[name]) for name in run.varying}
    own = [name for name in map(str, means.index) if not name.startswith(tuple(BASELINES))]
    cells |= {name: text(means[name]) for name in own}
    note = "Errors are free-run. `sweeps predict` uses this model."
    if count > 1:
        note = (
            f"Means over {count} trials; errors are free-run. `sweeps predict` uses the average of "
            "their models, whose RMSE is at most their mean."
        )
    return Table("The chosen model", pd.DataFrame({"": list(cells), "value": cells.values()}), note)


def _free_run(run: Run, trials: pd.DataFrame) -> pd.DataFrame | None:
    """Of the trials' average, if they all kept their curves."""
    if "free_run" not in run.tables:
        return None
    rows = run.load("free_run", filters=[("trial", "in", list(trials["trial"]))])
    if rows["trial"].nunique() < len(trials):
        return None
    samples = rows.drop(columns="trial").groupby(["part", "record", "step", "output"], sort=False)
    return samples.mean().reset_index()


def _comparison(means: pd.Series, count: int, simulated: pd.DataFrame | None) -> Iterator[Item]:
    """A table of the errors beside the baselines', and a sentence for each that is not beaten."""
    parts = [part for part in PARTS if f"linear_{part}_rmse" in means]
    ours = "the chosen model" if count == 1 else f"the {count} trials' mean"
    rows = {
        name: {f"{part}_rmse": means[f"{prefix}{part}_rmse"] for part in parts}
        for prefix, name in {"": ours, **BASELINES}.items()
    }
    if count > 1 and "test" in parts and simulated is not None:
        test = simulated[(simulated["part"] == "test") & (simulated["scored"] == 1)]
        error = np.sqrt(np.mean((test["simulated"] - test["measured"]) ** 2))
        rows = {"their average, the chosen model": {"test_rmse": error}} | rows
    frame = pd.DataFrame.from_dict(rows, orient="index", columns=[f"{p}_rmse" for p in parts])
    frame = frame.loc[list(rows)]
    yield Table("Beside the baselines", frame.rename_axis("model").reset_index())

    errors = frame.bfill().iloc[0]
    is_linear = np.allclose(frame.loc[ours], frame.loc[BASELINES["linear_"]], rtol=1e-9, atol=0)
    if is_linear:
        yield "The chosen model is the linear one: no network was clearly better in validation."
    for name in [BASELINES["constant_"]] if is_linear else BASELINES.values():
        lost = [PARTS[p] for p in parts if errors[f"{p}_rmse"] >= frame[f"{p}_rmse"][name]]
        if lost:
            yield f"The chosen model does not beat {name} on {' or on '.join(lost)}."


def _draw(panels: list, figure: "Figure") -> None:
    every = figure.subplots(len(panels), squeeze=False)[:, 0]
    for axes, ((output, part), rows) in zip(every, panels, strict=True):
        axes.plot(rows["step"], rows["measured"], color="0.6", linewidth=2, label="measured")
        axes.plot(rows["step"], rows["simulated"], color="C0", linewidth=1, label="free run")
        axes.set_ylabel(label(output))
        axes.set_title("test record" if part == "test" else "training record", loc="left")
    every[0].legend(loc="lower right", bbox_to_anchor=(1, 1), ncols=2, frameon=False, borderpad=0)
    every[-1].set_xlabel("sample")
