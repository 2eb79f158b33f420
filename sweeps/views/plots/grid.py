"""A grid's metrics against its parameters: curves, heat maps and each parameter's effect."""

from collections.abc import Iterator, Sequence
from functools import partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sweeps.results.metrics import as_numbers, is_flag
from sweeps.results.selection import Selection
from sweeps.results.summary import summarize
from sweeps.trial import FAILURES
from sweeps.views import Item, Picture
from sweeps.views.formats import text
from sweeps.views.plots.axes import (
    COLOURS,
    Axis,
    drawable,
    footnote,
    independent_axes,
    label,
    legend,
    panels,
    scale_for,
    size_for,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_METRICS = 6  # with pictures of their own
MAX_FURTHER = 16  # with a panel each in one more
MAX_PANELS = 6
MAX_EFFECTS = 8
MEANS = "Means with 95% intervals"


def pictures(chosen: Selection) -> Iterator[Item]:
    trials = chosen.trials[chosen.trials["status"] != "stopped"]
    if trials.empty:
        return
    metrics = _metrics(trials, chosen.metrics)
    axes = independent_axes(trials, chosen.varying)
    # Numbers before text, and the finest first: the first is the one to plot against.
    axes.sort(key=lambda axis: (not (axis.ordered and len(axis) > 2), -len(axis)))
    if chosen.several:  # the folders are the colours
        sweep = next(axis for axis in axes if axis.name == "sweep")
        axes = [axis for axis in axes if axis is not sweep]
        axes.insert(1, sweep)
    if not axes:
        if metrics and len(trials) > 1:
            shown = metrics[:MAX_FURTHER]
            draw = partial(_histograms, shown)
            yield Picture("spread", "The spread over repeats", draw, size_for(len(shown), 4))
            yield from _left_out(metrics[MAX_FURTHER:])
        return
    x, *rest = axes
    few = [axis for axis in rest if len(axis) <= len(COLOURS)]
    panel = [axis for axis in few[1:] if len(axis) <= MAX_PANELS][-1:]
    lines = [x, *few[:1], *panel]
    plane = [axis for axis in axes if len(axis) > 2 and axis.name != "sweep"][:2]
    has_map = len(plane) == 2
    plane += [a for a in rest if len(a) <= MAX_PANELS and all(a is not p for p in plane)][:1]
    for metric in metrics[:MAX_METRICS]:
        name = str(metric.name)
        if len(lines) == len(axes) or few:
            size = _size(len(panel[0]) if panel else 1, x)
            draw = partial(_curves, metric, lines, _notes(lines, axes))
            yield Picture(f"{name}-curves", f"{name} against {x.name}", draw, size)
        if has_map:
            size = _size(len(plane[2]) if plane[2:] else 1, *plane[:2])
            draw = partial(_heat_maps, metric, plane, _notes(plane, axes))
            yield Picture(
                f"{name}-map", f"{name} over {plane[0].name} and {plane[1].name}", draw, size
            )
        if len(axes) > max(len(lines), 2):
            shown_axes = axes[:MAX_EFFECTS]
            draw = partial(_effects, metric, shown_axes)
            size = size_for(len(shown_axes), 4)
            yield Picture(f"{name}-effects", f"{name} against each parameter", draw, size)
    if further := metrics[MAX_METRICS:][:MAX_FURTHER]:
        draw = partial(_further, further, lines[:2], _notes(lines[:2], axes))
        yield Picture("further", f"More metrics against {x.name}", draw, size_for(len(further), 4))
    yield from _left_out(metrics[MAX_METRICS + MAX_FURTHER :])


def _metrics(trials: pd.DataFrame, names: list[str]) -> list[pd.Series]:
    """Those that vary, and the share of trials lost. With nothing else to show, the time."""
    numbers = {name: as_numbers(trials[name]) for name in [*names, "seconds"]}
    usable = {name: n for name, n in numbers.items() if n is not None and n.notna().any()}
    varied = [name for name, n in usable.items() if n.min() < n.max() and name != "seconds"]
    metrics = [
        trials[name] if is_flag(trials[name]) else drawable(usable[name])
        for name in varied or list(usable)[:1]
    ]
    lost = trials["status"].isin([*FAILURES, "diverged"]).rename("failed or diverged")
    if lost.any() and not lost.all():
        metrics.insert(MAX_METRICS - 1, lost)
    return metrics


def _size(count: int, *axes: Axis) -> tuple[float, float]:
    """With room for every name along an axis of text."""
    width, height = size_for(count)
    crowded = any(not axis.ordered and sum(map(len, axis.labels)) > 60 for axis in axes)
    return (11.4, height + 1.5) if crowded else (width, height)


def _left_out(metrics: Sequence[pd.Series]) -> Iterator[str]:
    if metrics:
        yield f"{len(metrics):,} more metrics, from {metrics[0].name} on, are not plotted."


def _notes(shown: Sequence[Axis], every: Sequence[Axis]) -> list[str]:
    pooled = [axis.name for axis in every if all(axis is not other for other in shown)]
    return [f"pooled over {', '.join(pooled)}" if pooled else "", *(axis.note for axis in shown)]


def _means(metric: pd.Series, by: Sequence[Axis]) -> np.ndarray:
    """[mean, low, high], each indexed by the axes' levels; NaN where there is no value."""
    shape = [len(axis) for axis in by]
    kept = np.all([axis.codes >= 0 for axis in by], axis=0)
    cells = np.ravel_multi_index([axis.codes[kept] for axis in by], shape)
    summary = summarize(pd.DataFrame({"cell": cells, "y": metric.to_numpy()[kept]}), "cell")
    ends = summary.set_index("cell").reindex(
        range(np.prod(shape)), columns=["y_mean", "y_low", "y_high"]
    )
    return ends.to_numpy(float).T.reshape(3, *shape)


def _series(axes: "Axes", x: Axis, means: np.ndarray, colour: str, shift: float = 0) -> Any:
    """A line and its band through the numbers, and a dot with a bar for anything else."""
    joined = ~np.isnan(x.numbers) & x.ordered & ~np.isnan(means[0])
    if joined.sum() < 2:
        joined[:] = False
    mean, low, high = means[:, joined]
    style: dict[str, Any] = {"color": colour, "marker": "o" if len(mean) <= 30 else "", "ms": 4}
    (line,) = axes.plot(x.places[joined], mean, **style)
    axes.fill_between(x.places[joined], low, high, color=colour, alpha=0.15, lw=0)
    places, (mean, low, high) = x.places[~joined] + shift * (not x.measured), means[:, ~joined]
    axes.plot(places, mean, "o", color=colour, ms=5)
    axes.vlines(places, low, high, colour)
    return line


def _vertical(axes: "Axes", metric: pd.Series, means: np.ndarray) -> None:
    axes.set_ylabel(_name(metric))
    axes.set_yscale("linear" if is_flag(metric) else scale_for(means[0]))
    if axes.get_yscale() == "log":  # an interval may reach zero, which is infinitely far down
        axes.set_ylim(np.nanmin(means[0]) / 2, np.nanmax(means) * 1.5)
        axes.set_yticks([], minor=True)


def _name(metric: pd.Series) -> str:
    return label(metric.name, 28) + " (share)" * is_flag(metric)


def _lines(axes: "Axes", by: Sequence[Axis], means: np.ndarray) -> dict[str, Any]:
    """One series for each level of the second axis, if there is one. Returns the legend."""
    by[0].along(axes)
    if len(by) == 1:
        _series(axes, by[0], means, COLOURS[0])
        return {}
    count, colours = len(by[1]), _colours(by[1])
    shifts = (np.arange(count) - (count - 1) / 2) * 0.5 / count
    handles = [
        _series(axes, by[0], means[:, :, at], colours[at], shifts[at]) for at in range(count)
    ]
    return {by[1].says(at): handle for at, handle in enumerate(handles)}


def _colours(axis: Axis) -> list[Any]:
    from matplotlib import colormaps

    graded = axis.measured and len(axis) > 3
    return list(colormaps["viridis"](np.linspace(0, 0.85, len(axis)))) if graded else COLOURS


def _curves(metric: pd.Series, by: list[Axis], notes: list[str], figure: "Figure") -> None:
    means = _means(metric, by)
    every = panels(figure, len(by[2]) if by[2:] else 1, sharey=True)
    for at, axes in enumerate(every):
        handles = _lines(axes, by[:2], means[..., at] if by[2:] else means)
        axes.set_title(by[2].says(at) if by[2:] else "", fontsize=10)
    _vertical(every[0], metric, means)
    if handles:
        legend(figure, handles)
    footnote(figure, MEANS, *notes)


def _further(metrics: list[pd.Series], by: list[Axis], notes: list[str], figure: "Figure") -> None:
    for axes, metric in zip(panels(figure, len(metrics), 4), metrics, strict=True):
        handles = _lines(axes, by, means := _means(metric, by))
        _vertical(axes, metric, means)
    if handles:
        legend(figure, handles)
    footnote(figure, MEANS, *notes)


def _effects(metric: pd.Series, every: list[Axis], figure: "Figure") -> None:
    means = [_means(metric, [axis]) for axis in every]
    drawn = panels(figure, len(every), 4, sharey=True)
    for axes, axis, own in zip(drawn, every, means, strict=True):
        _lines(axes, [axis], own)
    _vertical(drawn[0], metric, np.hstack(means))
    footnote(figure, MEANS, "each pooled over the other parameters", *(a.note for a in every))


def _heat_maps(metric: pd.Series, by: list[Axis], notes: list[str], figure: "Figure") -> None:
    means = np.atleast_3d(_means(metric, by)[0])
    every = panels(figure, means.shape[2], sharey=True)
    titles = [by[2].says(at) for at in range(len(every))] if by[2:] else [""]
    heat_maps(every, by[0], by[1], means, titles, _name(metric))
    if len(by[0]) <= (10 if len(every) < 3 else 7) and len(by[1]) <= 12:
        for column, row, at in np.argwhere(~np.isnan(means)):
            _write(every[at], column, row, means[column, row, at])
    footnote(figure, "Means", *notes)


def _write(axes: "Axes", column: int, row: int, value: float) -> None:
    shown = text(value) if 1e3 <= abs(value) < 1e5 else f"{value:.{2 + (abs(value) >= 0.1)}g}"
    ink = "black" if axes.images[0].to_rgba(np.array(value))[1] > 0.65 else "white"
    axes.text(column, row, shown, color=ink, size=7, ha="center", va="center", in_layout=False)


def heat_maps(
    every: Sequence["Axes"],
    x: Axis,
    y: Axis,
    values: np.ndarray,
    titles: Sequence[str],
    name: str,
    colours: str = "viridis",
) -> None:
    """values: [x][y][panel], on one colour scale. Cells without a value are grey."""
    from matplotlib import colors

    norms = {"linear": colors.Normalize(), "log": colors.LogNorm(), "symlog": colors.SymLogNorm(1)}
    norm = norms[scale_for(values)]
    norm.autoscale(values[~np.isnan(values)] if np.isfinite(values).any() else [0, 1])
    for axes, title, cells in zip(every, titles, values.T, strict=True):
        image = axes.imshow(cells, colours, norm, aspect="auto", origin="lower")
        axes.set_title(title, fontsize=10)
        axes.set_facecolor("#e8ebee")
        axes.grid(False)
        x.mark(axes.xaxis)
        y.mark(axes.yaxis)
        axes.yaxis.label.set_visible(axes.get_subplotspec().is_first_col())  # type: ignore[union-attr]
    every[0].figure.colorbar(image, ax=every, label=name, pad=0.02)


def _histograms(metrics: list[pd.Series], figure: "Figure") -> None:
    for axes, metric in zip(panels(figure, len(metrics), 4), metrics, strict=True):
        values = metric.astype(float).dropna()
        log = scale_for(values) == "log" and values.median() < values.max() / 20
        bins = int(np.clip(2 * np.sqrt(len(values)), 8, 60))
        values = np.log10(values) if log else values
        margin = 1e-9 * values.abs().max()  # they may differ by no more than rounding
        counts, edges = np.histogram(values, bins, (values.min() - margin, values.max() + margin))
        axes.stairs(counts, 10**edges if log else edges, fill=True, color=COLOURS[0])
        axes.set(xlabel=label(metric.name), ylabel="trials", xscale="log" if log else "linear")
