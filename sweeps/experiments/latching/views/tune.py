"""Where a search over learning rate and momentum looked, and what its winners then did."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import pandas as pd

from sweeps.experiments.latching.views.table1 import PAPER, TASKS
from sweeps.views import Item, Picture

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sweeps.results.loading import Run

RATES = ["learning_rate", "momentum"]


def view(run: "Run") -> Iterator[Item]:
    trials = run.trials
    trials = trials[trials.status.isin(["ok", "diverged"])] if len(trials) else trials
    if trials.empty:
        return
    paper = dict(zip(TASKS, PAPER["eBPTT"]["successes"], strict=True))
    others = [name for name in run.varying if name not in (*RATES, *TASKS.names)]
    confirmed = trials[trials.phase == "confirm"]
    for (*task, rate, momentum), group in confirmed.groupby(
        [*others, *TASKS.names, *RATES], dropna=False
    ):
        length, size = task[-2:]
        compared = (
            f" The paper's eBPTT: {paper[length, size]} of 100." if (length, size) in paper else ""
        )
        yield (
            f"T = {length}: at α {rate:.3g}, η {momentum:.3g}, {group.success.sum()} of "
            f"{len(group)} fresh networks succeed, in {group.epochs.mean():.1f} epochs, with a "
            f"test accuracy of {group.test_accuracy.astype(float).mean():.3f}.{compared}"
        )
    size = (1 + 4 * trials.length.nunique(), 4.2)
    yield Picture("tune", "The candidates, and their mean epochs", partial(_draw, trials), size)


def _draw(trials: pd.DataFrame, figure: "Figure") -> None:
    panels = figure.subplots(1, trials.length.nunique(), sharey=True, squeeze=False)[0]
    limits = {"norm": "log", "vmin": trials.epochs.min(), "vmax": trials.epochs.max() + 1}
    for axes, (length, task) in zip(panels, trials.groupby("length"), strict=True):
        tried = (
            task[task.phase != "confirm"].groupby(RATES).epochs.agg(["mean", "size"]).reset_index()
        )
        share = tried["size"] / tried["size"].max()
        dots = axes.scatter(
            tried.learning_rate, tried.momentum, 15 + 90 * share, tried["mean"], **limits
        )
        won = task.loc[task.phase == "confirm", RATES].drop_duplicates()
        axes.plot(won.learning_rate, won.momentum, "*", color="tab:red", ms=13, label="winner")
        axes.plot(0.6, 0.5, "kx", ms=9, label="the paper's choice for eBPTT")
        axes.set(title=f"T = {length}", xlabel="learning rate α")
    panels[0].set_ylabel("momentum η")
    figure.colorbar(dots, ax=panels, label="mean epochs (larger dots ran more networks)")
    figure.legend(
        *axes.get_legend_handles_labels(), loc="outside lower center", ncols=2, frameon=False
    )
