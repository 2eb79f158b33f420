"""Several folders side by side, whatever their parameters."""

from collections.abc import Iterator
from functools import partial
from itertools import cycle
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from sweeps.results.selection import Selection
from sweeps.results.summary import summary_of
from sweeps.views import Picture
from sweeps.views.plots.axes import COLOURS, Axis, drawable, footnote, label, panels, scale_for

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_METRICS = 3
MAX_DOTS = 1000  # of a folder


def pictures(chosen: Selection) -> Iterator[Picture]:
    if chosen.trials.empty:
        return
    summary = summary_of(chosen.trials, chosen.varying, chosen.metrics[:MAX_METRICS])
    means = summary.statistics["mean"].dropna(axis=1, how="all")
    if means.size and len(summary) > len(chosen.runs):  # one setting each needs no such picture
        draw = partial(_strips, means, Axis.of(summary.settings["sweep"]))
        size = (11.4, 1.3 + 0.55 * min(len(chosen.runs), 30))
        yield Picture("sweeps", f"{means.columns[0]} in each folder", draw, size)


def _strips(means: pd.DataFrame, folders: Axis, figure: "Figure") -> None:
    every = panels(figure, means.shape[1], sharey=True)
    for axes, name in zip(every, means, strict=True):
        for level, colour in zip(range(len(folders)), cycle(COLOURS), strict=False):
            values = np.sort(drawable(means[name][folders.codes == level]).dropna())
            values = values[np.linspace(0, len(values) - 1, min(len(values), MAX_DOTS), dtype=int)]
            jitter = np.random.default_rng(0).uniform(-0.25, 0.25, len(values))
            axes.scatter(values, level + jitter, s=18, color=colour, alpha=0.7, lw=0)
        axes.set(xlabel=label(name), xscale=scale_for(drawable(means[name])))
        axes.grid(False, axis="y")
    folders.mark(every[0].yaxis)
    every[0].set(ylabel="", ylim=(len(folders) - 0.5, -0.5))
    footnote(figure, "Each dot is a setting's mean")
