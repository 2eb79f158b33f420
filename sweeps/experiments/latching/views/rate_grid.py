"""The grid of rates in section 3 of Glüge et al. (2012), and which cells match the best."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from sweeps.results.intervals import student
from sweeps.results.loading import Run
from sweeps.views import Item, Picture, Table
from sweeps.views.plots.axes import Axis, footnote, label, panels, setting_names
from sweeps.views.plots.grid import heat_maps
from sweeps.views.summary import with_interval

if TYPE_CHECKING:
    from matplotlib.figure import Figure

RATES = ["learning_rate", "momentum"]
PAPER = {"ebptt-2012": (0.6, 0.5), "ebptt": (0.6, 0.5), "ertrl": (0.1, 0.4)}
MAX_PANELS = 6
LEVEL = 0.05


class Measure(NamedTuple):
    column: str
    name: str
    sign: int  # 1 if more is better
    digits: int


MEASURES = [
    Measure("test_accuracy", "test accuracy", 1, 3),  # by which the paper chose
    Measure("epochs", "epochs", -1, 1),
]


def judge(trials: pd.DataFrame, measure: Measure) -> pd.DataFrame:
    """By cell: the mean, its gap to the best cell's with a paired interval, and whether it is tied.

    A cell is ruled out by a one-sided paired t test against the best. The level is divided among
    the other cells, since the best was picked from them all; so the truly best cell is among the
    tied ones 95 times in 100, or more.
    """
    from scipy.special import stdtrit

    scores = trials.pivot_table(measure.column, "seed", RATES).astype(float)
    means = scores.mean()
    best = (measure.sign * means).idxmax()
    gaps = scores.sub(scores[best], axis=0)
    gap, deviation, pairs = gaps.mean(), gaps.std(), gaps.count()
    margin = stdtrit(pairs - 1, 1 - LEVEL / max(len(means) - 1, 1)) * deviation / np.sqrt(pairs)
    low, high = student(gap, deviation, pairs)
    columns = {"mean": means, "gap": gap, "low": low, "high": high}
    tied = ~(measure.sign * gap < -margin)
    return pd.DataFrame(columns | {"tied": tied, "best": means.index.isin([best])})


class Grid(NamedTuple):
    name: str
    paper: tuple[float, float]
    successes: pd.Series
    cells: dict[Measure, pd.DataFrame]


def view(run: Run) -> Iterator[Item]:
    trials = run.trials[run.trials["status"].isin(["ok", "diverged"])]
    if trials.empty:
        yield "No network has finished yet."
        return
    trials = trials.assign(test_accuracy=trials["test_accuracy"].astype(float).fillna(0.5))
    keys = ["algorithm", *(name for name in run.varying if name not in ["algorithm", *RATES])]
    groups = [rows for _, rows in trials.groupby(keys, dropna=False)]
    groups.sort(key=lambda rows: list(PAPER).index(rows["algorithm"].iloc[0]))
    details = setting_names(pd.concat(rows[keys[1:]].head(1) for rows in groups))
    grids = [_grid(rows, detail) for rows, detail in zip(groups, details, strict=True)]
    counts = trials.groupby(keys + RATES, dropna=False).size()
    networks = f"{counts.min()}" + f" to {counts.max()}" * int(counts.nunique() > 1)
    notes = [
        f"Over all {networks} networks of a cell; one that diverged counts 0.5. Tied: not worse "
        "than the best in a paired test at 5%, corrected for the number of cells.",
        "A network that fails counts max_epochs. Gaps are paired by seed, with 95% intervals.",
    ]
    for measure, note in zip(MEASURES, notes, strict=True):
        rows = pd.DataFrame([_row(grid, measure) for grid in grids])
        yield Table(f"The best α, η by mean {measure.name}", rows, note)
    yield from map(_verdict, grids)
    shown = grids[:MAX_PANELS]
    size = (1.6 + 3.3 * len(shown), 10.2)
    yield Picture("rate-grid", "Learning rate and momentum", partial(_draw, shown), size)


def _grid(rows: pd.DataFrame, detail: str) -> Grid:
    algorithm = rows["algorithm"].iloc[0]
    successes = rows.assign(success=rows["success"].astype(float)).groupby(RATES)["success"].mean()
    cells = {measure: judge(rows, measure) for measure in MEASURES}
    return Grid(f"{algorithm} {detail}".strip(), PAPER[algorithm], successes, cells)


def _row(grid: Grid, measure: Measure) -> dict[str, object]:
    cells = grid.cells[measure]
    best = cells.index[cells["best"]][0]
    row = {
        "algorithm": grid.name,
        "best": _rates(best),
        "mean": f"{cells['mean'][best]:.{measure.digits}f}",
        "success": f"{grid.successes[best]:.0%}",
        "tied cells": f"{cells['tied'].sum()} of {len(cells)}",
        "paper's choice": _rates(grid.paper),
    }
    if grid.paper not in cells.index:
        return row | {"its mean": "not run"}
    own = cells.loc[grid.paper]
    gap = own[["gap", "low", "high"]].astype(float).round(measure.digits)
    return row | {
        "its mean": f"{own['mean']:.{measure.digits}f}",
        "its success": f"{grid.successes[grid.paper]:.0%}",
        "gap to the best": with_interval(*gap),
        "tied": "yes" if own["tied"] else "no",
    }


def _verdict(grid: Grid) -> str:
    accuracy, epochs = (grid.cells[measure] for measure in MEASURES)
    both = accuracy.index[accuracy["tied"] & epochs["tied"]]
    listed = "; ".join(map(_rates, both[:12])) + f" and {len(both) - 12} more" * (len(both) > 12)
    return f"{grid.name}: tied with the best in both accuracy and epochs: {listed or 'no cell'}."


def _rates(cell: tuple[float, float]) -> str:
    return "{:g}, {:g}".format(*cell)


def _draw(grids: list[Grid], figure: "Figure") -> None:
    known = pd.concat(grid.successes for grid in grids).index.to_frame()
    x, y = (Axis.of(known[name].rename(sign)) for name, sign in zip(RATES, "αη", strict=True))
    every = pd.MultiIndex.from_product([x.numbers, y.numbers])

    def plane(cells: pd.Series) -> np.ndarray:
        return cells.astype(float).reindex(every).to_numpy().reshape(len(x), len(y))

    drawn = panels(figure, 3 * len(grids), len(grids), sharey=True)
    for at, measure in enumerate([None, *MEASURES]):
        row = drawn[at * len(grids) :][: len(grids)]
        values = [g.cells[measure]["mean"] if measure else 100 * g.successes for g in grids]
        titles = [label(grid.name) * (at == 0) for grid in grids]
        name = f"mean {measure.name}" if measure else "successful networks (%)"
        colours = "viridis_r" if measure and measure.sign < 0 else "viridis"
        heat_maps(row, x, y, np.dstack(list(map(plane, values))), titles, name, colours)
        for axes, grid in zip(row, grids, strict=True):
            if grid.paper in every:
                column, line = np.unravel_index(every.get_loc(grid.paper), (len(x), len(y)))
                axes.bar(
                    column, 1, 1, line - 0.5, fill=False, ec="red", lw=2, zorder=3, clip_on=False
                )
                axes.set(xlim=(-0.5, len(x) - 0.5), ylim=(-0.5, len(y) - 0.5))
            if measure is None:
                continue
            for mark, kind, size in ((".", "tied", 6), ("*", "best", 14)):
                cells = np.nonzero(plane(grid.cells[measure][kind]) == 1)
                axes.plot(*cells, mark, ms=size, color="black", mec="white", mew=0.4)
    footnote(figure, "Star: the best cell; dots: tied with it; red frame: the paper's choice")
