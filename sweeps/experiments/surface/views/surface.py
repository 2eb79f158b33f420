"""Each surface as a map with its valleys, or as a profile if it has one row."""

from collections.abc import Iterable, Iterator
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sweeps.views import Item, Picture, Table

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

    from sweeps.results.loading import Run

MAX_MAPS = 9
MAX_LISTED = 30
MAX_ROWS = 400  # of a surface, whose valleys are read
MAX_DOTS = 100_000
KINDS = {"architecture": "#1f77b4", "root": "#d62728", "other": "#7f7f7f", "minimum": "#e69f00"}
PREDICTIONS = {
    "root": ("root valley", "#000000"),
    "sample": ("a(Q) = 0, eq. 39", "#00441b"),
    "intrinsic": ("g(Q-1) = 0", "#7b3294"),
    "ridge": ("eq. 40", "#8c564b"),
    "stability": ("edge of stability", "#e69f00"),
}


class Map:
    """One finished trial's tables, cut down to what a picture can show."""

    def __init__(self, run: "Run", trial: str) -> None:
        self.run, self.trial = run, trial

    def load(self, table: str, *filters: Any) -> pd.DataFrame:
        if table not in self.run.tables:
            return pd.DataFrame(columns=["w1", "w2", "kind", "distance", "log10_sse"], dtype=float)
        return self.run.load(table, filters=[("trial", "==", self.trial), *filters])

    @cached_property
    def axes(self) -> pd.DataFrame:
        return self.load("axes").set_index("axis")

    @cached_property
    def grid(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """w1, w2 and log10 SSE as [w2][w1]."""
        cells = self.load("preview")
        if cells.empty:
            cells = self.load("cells")
        w1, w2 = cells.w1.to_numpy(), cells.w2.to_numpy()
        columns = np.count_nonzero(w2 == w2[0])
        return w1[:columns], w2[::columns], cells.log10_sse.to_numpy().reshape(-1, columns)

    @cached_property
    def valleys(self) -> pd.DataFrame:
        spurious = self.load("valleys", ("kind", "!=", "minimum"), self._some_rows)
        return pd.concat([spurious, self.load("valleys", ("kind", "==", "minimum"))])

    @cached_property
    def predictions(self) -> pd.DataFrame:
        return self.load("predictions", self._some_rows)

    @cached_property
    def _some_rows(self) -> tuple[str, str, list[float]]:
        axis = self.axes.loc["w2"]
        rows = np.linspace(axis.low, axis.high, axis.points)
        return "w2", "in", list(rows[:: -(-len(rows) // MAX_ROWS)])

    def frame(self, axes: "Axes", title: str = "") -> None:
        w1, w2 = self.axes.loc["w1"], self.axes.loc["w2"]
        axes.set(xlabel=w1.label, ylabel=w2.label)
        if w1.points > 1 and w2.points > 1:
            axes.set(xlim=(w1.low, w1.high), ylim=(w2.low, w2.high))
        axes.set_title(title, fontsize=10, parse_math=False)

    def draw(self, axes: "Axes", title: str = "") -> None:
        w1, w2, levels = self.grid
        if min(levels.shape) == 1:
            self.profile(axes, title)
            return
        self.shade(axes)
        self.found(axes, size=float(np.clip(600 / len(w2), 2, 12)))
        origin = self.axes.origin
        if origin.any() or self.axes.label.str.endswith("direction").any():
            axes.plot(*origin, "+", color="#009e73", ms=12, mew=2, label="the network's weights")
        self.frame(axes, title)

    def shade(self, axes: "Axes") -> None:
        w1, w2, levels = self.grid
        half = (w1[1] - w1[0]) / 2, (w2[1] - w2[0]) / 2
        extent = w1[0] - half[0], w1[-1] + half[0], w2[0] - half[1], w2[-1] + half[1]
        image = axes.imshow(levels, "bone_r", origin="lower", extent=extent, aspect="auto")
        axes.figure.colorbar(image, ax=axes, label="log10 SSE")

    def profile(self, axes: "Axes", title: str = "") -> None:
        w1, w2, levels = self.grid
        along, values = ("w1", w1) if len(w2) == 1 else ("w2", w2)
        axes.ticklabel_format(axis="y", useOffset=False)
        values, levels = (
            np.r_[values, self.valleys.w1],
            np.r_[levels.ravel(), self.valleys.log10_sse],
        )
        order = np.argsort(values)  # with the floors of valleys that the grid steps over
        axes.plot(values[order], levels[order], ".-" if len(order) < 50 else "-", c="0.2", lw=0.8)
        self.found(axes, size=14, height="log10_sse")
        axis = self.axes.loc[along]
        if (axis.origin or axis.label.endswith("direction")) and axis.low < axis.origin < axis.high:
            axes.axvline(axis.origin, color="#009e73", lw=1, label="the network's weights")
        self.frame(axes, title)
        axes.set(xlabel=axis.label, ylabel="log10 SSE")

    def found(self, axes: "Axes", size: float = 9, height: str = "w2", alpha: float = 1) -> None:
        for kind, colour in KINDS.items():
            points = _thinned(self.valleys[self.valleys.kind == kind])
            style: dict[str, Any] = {"s": size, "lw": 0, "label": f"{kind} valley", "alpha": alpha}
            if kind == "minimum":
                style = {"s": 90, "marker": "*", "ec": "k", "lw": 0.5, "label": "true minimum"}
            if len(points):
                zorder = 4 if kind == "minimum" else 2
                axes.scatter(points.w1, points[height], c=colour, zorder=zorder, **style)

    def predicted(self, axes: "Axes", kinds: Iterable[str]) -> None:
        for kind in kinds:
            label, colour = PREDICTIONS[kind]
            points = _thinned(self.predictions[self.predictions.kind == kind])
            if len(points):
                label = f"predicted: {label}"
                axes.scatter(points.w1, points.w2, 0.9, colour, lw=0, zorder=3, label=label)


def legend(figure: "Figure") -> None:
    entries: dict[str, Any] = {}
    for axes in figure.axes:
        handles, labels = axes.get_legend_handles_labels()
        entries.update(zip(labels, handles, strict=True))
    if entries:
        box = figure.legend(
            entries.values(),
            entries,
            loc="outside lower center",
            ncols=int(figure.get_figwidth() / 2.1),
            frameon=False,
            fontsize=9,
        )
        for handle in box.legend_handles:
            if handle and hasattr(handle, "set_sizes"):
                handle.set(sizes=[36], alpha=1)


def finished(run: "Run") -> pd.DataFrame:
    return run.trials[run.trials.status == "ok"]


def distances(predictions: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    """From each prediction to the nearest valley in its row."""
    groups = predictions[predictions.kind != "stability"].groupby([*by, "kind"]).distance
    columns = {"points": groups.size(), "median": groups.median(), "95%": groups.quantile(0.95)}
    return pd.DataFrame(columns).reset_index().rename(columns={"kind": "prediction"})


def view(run: "Run") -> Iterator[Item]:
    trials = finished(run)
    if trials.empty:
        yield "No surface has finished yet."
        return
    trials = trials.sort_values("repeat", kind="stable")  # every setting before any comes twice
    varying = [*run.varying, *["repeat"] * (trials.repeat.nunique() > 1)]
    listed = trials.head(MAX_LISTED)
    shown = listed[["trial", *varying, *run.metrics]].map(_short)
    more = f"The first {len(listed)} of {len(trials):,}." if len(listed) < len(trials) else ""
    yield Table("Surfaces", shown, more)
    if "unresolved_rows" in trials and (rows := trials.unresolved_rows.sum()):
        yield (
            f"{rows:,.0f} rows are too rugged to resolve: the minima listed are real, but there "
            "are more. A narrower w1 or a shorter sequence resolves more."
        )
    maps = [Map(run, trial) for trial in trials.trial.head(MAX_MAPS)]
    if len(maps) == 1 and len(table := distances(maps[0].predictions, [])):
        note = f"Along w1, over at most {MAX_ROWS} rows. Eq. 40 (ridge) mostly marks ridges."
        yield Table("From the paper's predictions to the nearest valley", table, note)
    titles = [
        ", ".join(f"{name} = {row[name]}" for name in varying)[:70]
        for _, row in shown.head(MAX_MAPS).iterrows()
    ]
    across = int(np.ceil(np.sqrt(len(maps))))
    down = -(-len(maps) // across)
    size = (7.0, 5.6) if len(maps) == 1 else (5.0 * across, 3.8 * down + 0.5)
    title = "Error surface" if len(trials) == 1 else f"{len(maps)} of {len(trials):,} surfaces"
    yield Picture("surface", title, partial(_draw, maps, titles, (down, across)), size)


def _draw(maps: list[Map], titles: list[str], layout: tuple[int, int], figure: "Figure") -> None:
    for place, (each, title) in enumerate(zip(maps, titles, strict=True), 1):
        each.draw(figure.add_subplot(*layout, place), title)
    legend(figure)


def _short(value: Any) -> Any:
    return f"{value[:27]}..." if isinstance(value, str) and len(value) > 30 else value


def _thinned(points: pd.DataFrame) -> pd.DataFrame:
    return points.sample(MAX_DOTS, random_state=0) if len(points) > MAX_DOTS else points
