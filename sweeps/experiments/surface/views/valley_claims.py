"""What Phan and Hagan (2013) say of valleys as Q grows, measured over many input sequences."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING

import numpy as np
import pandas as pd

from rnn_kernels.surfaces.finder import nearest
from sweeps.experiments.surface.views.surface import finished
from sweeps.views import Item, Picture, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sweeps.results.loading import Run

SHALLOW = 0.001  # decades; the tanh net's plateaus have many dips below this
MEASURES = {
    "valleys": "valleys in a row",
    "width": "width",
    "depth": "depth (decades)",
    "shift": "shift with other targets",
}


def view(run: "Run") -> Iterator[Item]:
    trials = finished(run).rename(columns={"length": "Q"})
    if trials.empty or "valleys" not in run.tables or trials.Q.isna().all():
        yield "No surface with valleys and a `length` has finished yet."
        return
    trials = trials.assign(plant=trials.plant.fillna("maglev"))
    facts = trials[["trial", "net", "Q", "plant"]].assign(
        sequence=trials.groupby(
            ["repeat", *(name for name in run.varying if name not in ("plant", "length")), "Q"],
            dropna=False,
        ).ngroup()
    )
    every = run.load("valleys").merge(facts)
    every["row"] = every.groupby(["sequence", "w2"]).ngroup()
    first = every.plant == facts.plant.min()
    valleys, others = every[first & (every.depth > SHALLOW)].copy(), every[~first]
    if valleys.empty:
        yield "No valley has been found."
        return
    valleys["shift"] = nearest(*_places(valleys), *_places(others))[1]

    low, high = valleys.w2.min(), valleys.w2.max()
    row = valleys[valleys.w2 == low]
    table = _medians(row, ["net", "Q"])
    counts = row.groupby(["net", "Q", "trial"]).size().groupby(["net", "Q"])
    table.insert(0, "valleys", counts.median())
    table.insert(1, "at most", counts.max())
    table["crossing"] = (row.miss.abs() < 0.1)[row.miss.notna()].groupby([row.net, row.Q]).mean()
    yield Table(
        f"All valleys at w2 = {low:g}: medians over up to {trials.repeat.nunique()} sequences",
        table.reset_index(),
        "depth: decades below the lower ridge. shift: to the nearest valley once the targets are "
        "replaced. distance: to the nearest prediction. crossing: the share in which the "
        "fastest-changing output is within 0.1 of its target.",
    )

    root = valleys[(valleys.w2 == high) & (valleys.kind == "root") & (valleys.pole > 1.5)]
    roots = _medians(root, ["net", "Q"])
    roots.insert(0, "points", root.groupby(["net", "Q"]).size())
    if len(roots):
        yield Table(f"Root valleys at w2 = {high:g} with |r| > 1.5: medians", roots.reset_index())
    if "roots" in run.tables:
        yield _freezing(run.load("roots"), facts)

    series = {str(net): part.droplevel(0) for net, part in table.groupby("net")}
    series |= {f"{net}, root": part.droplevel(0) for net, part in roots.groupby("net")}
    for name, part in series.items():
        if len(part) > 1:
            short, long = part.iloc[0], part.iloc[-1]
            changes = [f"{m} {short[m]:.3g} to {long[m]:.3g}" for m in MEASURES if m in part]
            yield f"{name}, Q = {short.name:g} to {long.name:g}: {', '.join(changes)}."
    yield Picture("valley-claims", "Valleys as Q grows", partial(_draw, series), (9.0, 6.0))


def _places(valleys: pd.DataFrame) -> tuple[np.ndarray, np.ndarray]:
    return valleys.row.to_numpy(), valleys.w1.to_numpy()


def _medians(valleys: pd.DataFrame, by: list[str]) -> pd.DataFrame:
    groups = valleys.groupby(by)
    table = groups[["width", "depth", "shift"]].median()
    return table.assign(
        **{"shift 95%": groups["shift"].quantile(0.95), "distance": groups.distance.median()}
    )


def _freezing(roots: pd.DataFrame, facts: pd.DataFrame) -> Table:
    longest = facts[facts.Q.max() == facts.Q].drop_duplicates("sequence")
    roots = roots[roots.trial.isin(longest.trial)]
    sizes = pd.cut(roots.root.abs(), [1, 1.1, 1.5, np.inf], labels=["1-1.1", "1.1-1.5", "over 1.5"])
    groups = roots.assign(early=roots.frozen_at <= 10).groupby(sizes.rename("|r|"))
    table = {
        "roots": groups.size(),
        "sequences with one": groups.trial.nunique() / len(longest),
        "median step": groups.frozen_at.median(),
        "by step 10": groups.early.mean(),
    }
    title = f"When a root freezes to within 1%, at Q = {facts.Q.max():g}"
    return Table(title, pd.DataFrame(table).reset_index())


def _draw(series: dict[str, pd.DataFrame], figure: "Figure") -> None:
    for axes, (measure, label) in zip(figure.subplots(2, 2).flat, MEASURES.items(), strict=True):
        for number, (name, part) in enumerate(series.items()):
            if measure in part and (part[measure] > 0).any():
                values = part[measure].where(part[measure] > 0)
                axes.semilogy(part.index, values, "o-", color=f"C{number}", label=name[:30])
        axes.set(xlabel="Q", ylabel=label)
        if axes.get_yscale() == "log":  # root valleys would flatten the other curves
            axes.set_ylim(
                max(axes.get_ylim()[0], 1e-6),
                min(axes.get_ylim()[1], 10 if measure == "width" else 1e3),
            )
    figure.legend(*figure.axes[1].get_legend_handles_labels(), loc="outside lower center", ncols=4)
