"""Figure 4 of Glüge et al. (2012): training time against the size of the hidden layers."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, NamedTuple

import numpy as np
import pandas as pd

from rnn_kernels import smrnn
from sweeps.results.loading import Run
from sweeps.views import Item, Picture, Table
from sweeps.views.plots.axes import COLOURS, footnote, label, panels, setting_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

WORK = ["epochs", "set_size", "length"]
FULL = 100 * 50 * 60  # symbols trained on for a point of the figure
LARGEST = 1000  # units
PAPER = {"eBPTT": 3 * 60, "eRTRL": 21.65 * 3600}  # seconds at 100 units


class Fit(NamedTuple):
    """seconds = factor * units ** exponent."""

    exponent: float
    margin: float  # half of the 95% interval
    factor: float
    first: int
    last: int

    @classmethod
    def of(cls, seconds: pd.Series) -> "Fit":
        from scipy import stats

        line = stats.linregress(np.log(seconds.index), np.log(seconds))
        margin = stats.t.ppf(0.975, len(seconds) - 2) * line.stderr
        return cls(line.slope, margin, np.exp(line.intercept), *seconds.index[[0, -1]])

    def at(self, units: int) -> float:
        return self.factor * float(units) ** self.exponent

    def __str__(self) -> str:
        margin = "" if np.isnan(self.margin) else f" ± {self.margin:.2f}"
        return f"n^{self.exponent:.2f}{margin} from {self.first} to {self.last} units"


def view(run: Run) -> Iterator[Item]:
    trials = run.trials[run.trials["status"] == "ok"]  # a network that diverged stopped early
    if trials.empty:
        yield "No network has finished yet."
        return
    share = trials[WORK].prod(axis=1) / FULL
    others = [n for n in run.varying if n not in ("algorithm", "hidden", "max_epochs", *WORK)]
    details = setting_names(trials[others])
    names = [f"{a} {d}".strip() for a, d in zip(trials["algorithm"], details, strict=True)]
    trials = trials.assign(full=trials["seconds"] / share, scaled=share != 1, series=names)
    fastest = trials.loc[trials.groupby(["series", "hidden"])["full"].idxmin()].set_index("hidden")
    curves = {str(name): rows for name, rows in fastest.groupby("series")}
    rows = [_row(name, *point) for name, curve in curves.items() for point in curve.iterrows()]
    note = (
        "The fastest repeat, on one core. Scaled: fewer sequences were timed. The paper used "
        "Matlab on a 3 GHz Opteron 8222, so its times are no measure of the code alone."
    )
    yield Table("Time for 100 epochs of 50 sequences of length 60", pd.DataFrame(rows), note)
    # Small layers are mostly overhead and padding, so the last decade shows the order of growth.
    fits = {
        name: Fit.of(curve["full"].tail(max((10 * curve.index >= curve.index[-1]).sum(), 2)))
        for name, curve in curves.items()
        if len(curve) > 1
    }
    for name, fit in fits.items():
        overall = Fit.of(curves[name]["full"])
        yield f"{name} grows as {fit}" + (
            f", and as {overall}." if overall.first < fit.first else "."
        )
    if "ertrl" in fits and fits["ertrl"].last < LARGEST:
        size = smrnn.ertrl_bytes(26, LARGEST, LARGEST, curves["ertrl"]["dtype"].iloc[0])
        yield (
            f"At {LARGEST:,} units ertrl would take {_duration(fits['ertrl'].at(LARGEST))} by that "
            f"fit, and {size / 2**30:.1f} GiB; the limit is {smrnn.MEMORY_LIMIT / 2**30:.0f} GiB."
        )
    yield Picture("scaling", "Training time by network size", partial(_draw, curves, fits))


def _row(name: str, units: object, point: pd.Series) -> dict[str, object]:
    paper = PAPER["eRTRL" if point["algorithm"] == "ertrl" else "eBPTT"]
    count = point["epochs"] * point["set_size"]
    timed = f"{count:,.0f} sequence{'' if count == 1 else 's'} in {_duration(point['seconds'])}"
    return {
        "algorithm": name,
        "units": units,
        "time": _duration(point["full"]),
        "scaled from": timed if point["scaled"] else "",
        "paper": _duration(paper, 4) if units == 100 else "",
    }


def _duration(seconds: float, digits: int = 3) -> str:
    for unit, size, least in (("days", 86400, 2), ("h", 3600, 1.5), ("min", 60, 1.5), ("s", 1, 1)):
        if seconds >= least * size:
            return f"{float(f'{seconds / size:.{digits}g}'):g} {unit}"
    return f"{float(f'{seconds * 1000:.{digits}g}'):g} ms"


def _draw(curves: dict[str, pd.DataFrame], fits: dict[str, Fit], figure: "Figure") -> None:
    (axes,) = panels(figure, 1)
    for (name, curve), colour in zip(curves.items(), COLOURS, strict=False):
        growth = f", $n^{{{fits[name].exponent:.1f}}}$" if name in fits else ""
        axes.plot(curve.index, curve["full"], "o-", color=colour, label=label(name) + growth)
        axes.plot(curve["full"][curve["scaled"]], "o", color=colour, mfc="white")
        if name in fits and (fit := fits[name]).last < LARGEST:
            axes.plot([fit.last, LARGEST], [fit.at(fit.last), fit.at(LARGEST)], ":", color=colour)
    for (name, seconds), mark in zip(PAPER.items(), "sD", strict=True):
        axes.plot(100, seconds, mark, color="0.25", label=f"the paper's {name} (Matlab, 2012)")
    axes.set(xscale="log", yscale="log", xlabel="units in each hidden layer, n")
    marks = {
        0.01: "10 ms",
        1: "1 s",
        60: "1 min",
        3600: "1 hour",
        86400: "1 day",
        2592000: "30 days",
    }
    low, high = axes.get_ylim()
    axes.set_yticks(list(marks), list(marks.values()))
    axes.set_yticks([], minor=True)
    axes.set(ylim=(low, high), ylabel="time for 100 epochs of 50 sequences")
    axes.legend(frameon=False, fontsize=9)
    footnote(figure, "Hollow: scaled from fewer sequences", "dotted: the fit, extended")
