"""Parallel coordinates: a line for each candidate, through its parameters and its scores."""

from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweeps.results.best import sign
from sweeps.views.formats import text
from sweeps.views.plots.axes import FAILED, GREY, Axis, footnote, label, scale_for
from sweeps.views.plots.studies import Studies

if TYPE_CHECKING:
    from matplotlib.figure import Figure

MAX_LINES = 600
MAX_BEST = 100  # that are always among them
MAX_LEVELS = 8  # of numbers, up to which each is named
BELOW = -0.12  # where a line passes an axis for which it has no value


class Scale(NamedTuple):
    """One vertical axis, which goes from 0 to 1."""

    name: str
    heights: NDArray[np.float64]  # each candidate's
    ticks: dict[float, str]


def draw(studies: Studies, names: list[str], goals: list[str], figure: "Figure") -> None:
    from matplotlib import colormaps
    from matplotlib.collections import LineCollection

    scores = pd.concat(study.scores for study in studies.shown)
    states = pd.concat(study.rows["state"] for study in studies.shown)
    scales = [_scale(studies.space[name], studies.is_log(name), "unset") for name in names]
    scales += [_scale(scores[g], scale_for(scores[g]) == "log", "no score") for g in goals]
    if len(studies.shown) > 1:
        own = [study.name for study in studies.shown for _ in study.rows.index]
        scales.insert(0, _scale(pd.Series(own, name="study"), False, ""))
    heights = np.column_stack([scale.heights for scale in scales])
    lines = np.dstack(np.broadcast_arrays(np.arange(len(scales)), heights))

    losses = scores[goals[0]] * sign(studies.goals[goals[0]])
    ranked = losses.dropna().sort_values(kind="stable").index
    shuffled = np.random.default_rng(0).permutation(len(lines))
    drawn = pd.Index(pd.unique(np.r_[ranked[:MAX_BEST], shuffled])[:MAX_LINES])
    unscored = drawn.difference(ranked)
    failed = (states[unscored] == "failed").to_numpy()
    scored = ranked[ranked.isin(drawn)][::-1]  # the best last, and so on top
    complete = (states[scored] == "complete").to_numpy()
    colours = colormaps["viridis"](np.linspace(0.92, 0, len(scored)), np.where(complete, 0.8, 0.5))
    best = scored[complete][-1:]

    axes = figure.subplots()
    faint = [(FAILED if each else GREY, 0.25) for each in failed]
    axes.add_collection(LineCollection(list(lines[unscored]), colors=faint, lw=0.6))
    widths = np.where(complete, 1.3, 0.6)
    axes.add_collection(LineCollection(list(lines[scored]), colors=colours, linewidths=widths))
    axes.add_collection(LineCollection(list(lines[best]), color="black", lw=2.6))
    _draw_scales(axes, scales)
    footnote(
        figure,
        f"The darker, the better its {goals[0]}",
        "bold: the best" if len(best) else "",
        "" if complete.all() else "thin: stopped early, or otherwise out of the running",
        "red: failed" if failed.any() else "",
        f"{len(drawn):,} of {len(lines):,} candidates" if len(drawn) < len(lines) else "",
    )


def _scale(column: pd.Series, log: bool, missing: str) -> Scale:
    known = column.notna().to_numpy()
    axis, heights = Axis.of(column[known]), np.full(len(column), BELOW)
    if axis.measured and len(axis) > MAX_LEVELS:
        values = column[known].to_numpy(float)
        spread, ticks = np.log10(values) if log else values, _round_values(values, log)
        ends = [spread.min(), spread.max()]
        heights[known] = np.interp(spread, ends, [0, 1])
        places = np.interp(np.log10(ticks) if log else ticks, ends, [0, 1])
        names = [text(float(tick), 3) for tick in ticks]
    else:
        places, names = np.linspace(0, 1, len(axis)), axis.labels
        heights[known] = np.where(axis.codes < 0, BELOW, places[axis.codes])
    labelled = dict(zip(places.tolist(), names, strict=True))
    return Scale(str(column.name), heights, labelled | ({} if known.all() else {BELOW: missing}))


def _round_values(values: NDArray[np.float64], log: bool) -> NDArray[np.float64]:
    """A few within their range; failing that, its ends."""
    from matplotlib.ticker import LogLocator, MaxNLocator

    low, high = values.min(), values.max()
    steps = (1, 2, 5) if log and high < 100 * low else (1,)
    ticks = np.asarray(
        (LogLocator(subs=steps, numticks=8) if log else MaxNLocator(5)).tick_values(low, high)
    )
    ticks = ticks[(ticks >= low) & (ticks <= high)]
    return ticks if len(ticks) > 1 else np.array([low, high])


def _draw_scales(axes: Any, scales: list[Scale]) -> None:
    width = max(110 // len(scales), 8)
    backing = {"fc": "white", "ec": "none", "alpha": 0.8, "pad": 1}
    for at, scale in enumerate(scales):
        axes.vlines(at, min(0, *scale.ticks), 1, GREY, lw=1)
        side, shift = ("right", -4) if at < len(scales) - 1 else ("left", 4)
        for height, name in scale.ticks.items():
            place: dict[str, Any] = {
                "xytext": (shift, 0),
                "textcoords": "offset points",
                "ha": side,
            }
            axes.annotate(label(name, 26), (at, height), va="center", size=8, bbox=backing, **place)
    axes.set_xticks(range(len(scales)), [label(scale.name, width) for scale in scales])
    axes.tick_params(top=False, bottom=False, labeltop=True, labelbottom=False)
    lowest = min(min(0, *scale.ticks) for scale in scales)
    axes.set(xlim=(-0.02, len(scales) - 0.98), ylim=(lowest - 0.04, 1.04), yticks=[])
    axes.spines[:].set_visible(False)
