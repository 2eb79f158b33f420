"""How long a sequence each way of training can latch."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from sweeps.results.intervals import wilson
from sweeps.views import Item, Picture, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sweeps.results.loading import Run

ACCURACY = 0.95  # a network can pass the training test by memorising, so this is what counts
RELIABLE = 0.9
PAPER = {"growth": None, "clip": None, "self_excitation": 0, "init_scale": 1}


def view(run: "Run") -> Iterator[Item]:
    trials = run.trials
    trials = trials[trials.status.isin(["ok", "diverged"])] if len(trials) else trials
    if trials.empty:
        yield "No network has finished yet."
        return
    others = [name for name in run.varying if name not in (*PAPER, "length", "segment")]
    trials = trials.assign(
        recipe=[_recipe(row, others) for row in trials[[*PAPER, *others]].to_dict("records")],
        latched=trials.test_accuracy.astype(float) >= ACCURACY,
        validated=trials.validation_accuracy.astype(float) >= ACCURACY,
    )
    groups = trials.groupby(["recipe", "segment", "length"], as_index=False)
    cells = groups.agg(
        networks=("latched", "size"),
        latched=("latched", "sum"),
        validated=("validated", "mean"),
        epochs=("epochs", "mean"),
    )
    cells["rate"] = cells.latched / cells.networks
    cells["low"], cells["high"] = wilson(cells.latched, cells.networks)
    cells["name"] = cells.recipe + ", d " + cells.segment.astype(str)

    several = cells[cells.groupby("recipe").segment.transform("nunique") > 1]
    ranked = several.sort_values(["validated", "epochs"], ascending=[False, True])
    free = ranked.drop_duplicates(["recipe", "length"])
    cells = pd.concat([cells, free.assign(name=free.recipe + ", d free", chosen=free.segment)])
    order = cells.groupby("name").rate.sum().sort_values(ascending=False, kind="stable").index
    curves = {name: cells[cells.name == name].sort_values("length") for name in order}

    rows = [
        {"training": name} | {f"T {cell.length}": _shown(cell) for cell in curve.itertuples()}
        for name, curve in curves.items()
    ]
    columns = ["training", *(f"T {length}" for length in sorted(set(cells.length)))]
    yield Table(
        f"Networks with a test accuracy of at least {ACCURACY}",
        pd.DataFrame(rows, columns=columns).fillna(""),
        "Where d is free, it is chosen for each length on the validation sets."
        if len(free)
        else "",
    )
    reliable = cells[(cells.rate >= RELIABLE) & cells.chosen.isna()]
    reliable = reliable.sort_values(["length", "rate"], kind="stable")
    if reliable.empty:
        yield f"No setting latches with {RELIABLE:.0%} of its networks."
    else:
        best = reliable.iloc[-1]
        yield (
            f"The longest that {RELIABLE:.0%} of networks latch is T = {best.length:,}: "
            f"{best.latched} of {best.networks} ({best.low:.0%} to {best.high:.0%}), "
            f"with {best['name']}."
        )
    tried = set(several.name[several.segment != 15])  # "d free" stands for these
    drawn = {name: curve for name, curve in curves.items() if name not in tried}
    yield Picture("reach", "How far networks latch", partial(_draw, drawn), (7.0, 5.5))


def _recipe(row: dict[Any, Any], others: list[str]) -> str:
    means = [name for name, paper in PAPER.items() if pd.notna(row[name]) and row[name] != paper]
    parts = [f"{name} {row[name]:g}" for name in means] or ["as in the paper"]
    return ", ".join(parts + [f"{name} {row[name]}" for name in others])


def _shown(cell: Any) -> str:
    chosen = f" (d {cell.chosen:.0f})" if pd.notna(cell.chosen) else ""
    return f"{cell.latched}/{cell.networks}{chosen}"


def _draw(curves: dict[str, pd.DataFrame], figure: "Figure") -> None:
    axes = figure.subplots()
    for at, (name, curve) in enumerate(curves.items()):
        rate = 100 * curve.rate
        spread = (rate - 100 * curve.low).clip(0), (100 * curve.high - rate).clip(0)
        apart = curve.length * 1.015 ** (at - len(curves) / 2)  # so that equal counts all show
        axes.errorbar(apart, rate, spread, fmt="o-", markersize=4, elinewidth=0.7, label=name)
    lengths = sorted({length for curve in curves.values() for length in curve.length})
    axes.set(xscale="log", xlabel="sequence length T")
    axes.set_ylabel("networks that latch (%), with 95% intervals")
    axes.set_xticks(lengths, [f"{length:,}" for length in lengths])
    axes.minorticks_off()
    figure.legend(loc="outside lower center", frameon=False, fontsize="small")
