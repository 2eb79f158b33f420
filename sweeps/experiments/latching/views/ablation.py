"""What each difference between the eBPTT and the eRTRL of Glüge et al. (2012) costs."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from sweeps.results.intervals import student, wilson
from sweeps.results.loading import Run
from sweeps.views import Item, Picture, Table
from sweeps.views.plots.axes import COLOURS, footnote, legend, panels, setting_names

if TYPE_CHECKING:
    from matplotlib.figure import Figure

DEPARTURES = {
    "split_derivative": "split derivative",
    "previous_tail": "eq. 13",
    "previous_input": "eq. 20",
}
EXACT, CONTROL, PRINTED = "exact", "ertrl", "all three"
ALONE = list(DEPARTURES.values())
REPAIRED = {name: " + ".join(other for other in ALONE if other != name) for name in ALONE}
RULES = [CONTROL, EXACT, *ALONE, *reversed(REPAIRED.values()), PRINTED]

Rates = tuple[float, float]
Method = tuple[str, float, float]  # a rule and its rates


class Change(NamedTuple):
    name: str
    rates: str
    before: Method
    after: Method


class Effect(NamedTuple):
    mean: float
    low: float
    high: float

    def __format__(self, form: str) -> str:
        if pd.isna(self.low):
            return "" if pd.isna(self.mean) else f"{self.mean:+z{form}}"
        return f"{self.mean:+z{form}} [{self.low:z{form}}, {self.high:z{form}}]"

    @property
    def clear(self) -> bool:
        return self.low > 0 or self.high < 0


def effect(scores: pd.DataFrame, change: Change, percent: bool = False) -> Effect:
    """scores: [seed, length][method]. A seed's gaps at several lengths count as one, their mean.

    For percentages of success the interval counts one more network won and one more lost, as
    Bonett and Price's does; else it would have no width when every seed agrees.
    """
    each = (scores[change.after] - scores[change.before]).dropna().unstack("length").dropna()
    gaps = sample = each.mean(axis=1)
    if percent and len(gaps):
        sample = pd.concat([gaps, pd.Series([-100, 100]) / each.shape[1]])
    ends = student(sample.mean(), sample.std(), len(sample))
    return Effect(gaps.mean(), *(np.clip(ends, -100, 100) if percent else ends))


def view(run: Run) -> Iterator[Item]:
    trials = run.trials[run.trials["status"].isin(["ok", "diverged"])]
    if trials.empty:
        yield "No network has finished yet."
        return
    trials = trials.assign(
        rule=_rules(trials),
        success=100 * trials["success"].astype(float),
        test_accuracy=trials["test_accuracy"].astype(float).fillna(0.5),
    )
    crossed = ["algorithm", *DEPARTURES, "learning_rate", "momentum", "length"]
    if trials.groupby("length")["set_size"].nunique().max() == 1:
        crossed.append("set_size")
    others = [name for name in run.varying if name not in crossed]
    groups = [rows for _, rows in trials.groupby(others, dropna=False)] if others else [trials]
    details = setting_names(pd.concat(rows[others].head(1) for rows in groups))
    for number, (rows, detail) in enumerate(zip(groups, details, strict=True), 1):
        if detail:
            yield f"With {detail}:"
        yield from _analysis(rows, f"ablation-{number}" if others else "ablation")


def _rules(trials: pd.DataFrame) -> pd.Series:
    """A switch that is not set is on in ebptt-2012 only."""
    printed = trials["algorithm"] == "ebptt-2012"
    switches = zip(
        *(trials[name].where(trials[name].notna(), printed) for name in DEPARTURES), strict=True
    )
    names = [
        " + ".join(name for name, on in zip(ALONE, row, strict=True) if on) for row in switches
    ]
    rules = pd.Series(names, trials.index).replace({"": EXACT, " + ".join(ALONE): PRINTED})
    return rules.mask(trials["algorithm"] == "ertrl", CONTROL)


def _analysis(trials: pd.DataFrame, name: str) -> Iterator[Item]:
    method = ["rule", "learning_rate", "momentum"]
    success, epochs, accuracy = (
        trials.pivot_table(metric, ["seed", "length"], method)
        for metric in ("success", "epochs", "test_accuracy")
    )
    rates = sorted({(rate, momentum) for _, rate, momentum in success.columns})
    lengths = sorted(trials["length"].unique())
    cells = trials.groupby([*method, "length"])["success"].agg(["mean", "size"])
    counts = f"{cells['size'].min()}" + f" to {cells['size'].max()}" * int(
        cells["size"].nunique() > 1
    )
    shares = cells["mean"].map("{:.0f}".format).unstack([*method[1:], "length"]).sort_index(axis=1)
    shares = shares.loc[[rule for rule in RULES if rule in shares.index]]
    shares.columns = [f"T {length} ({_rates(pair)})" for *pair, length in shares.columns]
    note = f"Of {counts} networks, at these α, η. All three departures together are ebptt-2012."
    yield Table("Successful networks (%)", shares.reset_index(), note)

    changes = [c for c in _changes(rates) if c.before in success and c.after in success]
    effects = {change: effect(success, change, percent=True) for change in changes}
    if changes:
        names = pd.DataFrame([change[:2] for change in changes], columns=["change", "α, η"])
        columns = {}
        for length in lengths:
            part = success.xs(length, level="length", drop_level=False)
            columns[f"T {length}"] = [f"{effect(part, c, percent=True):.0f}" for c in changes]
        columns["all T"] = [f"{effects[c]:.0f}" for c in changes]
        note = "In percentage points. Differences are paired by seed, with 95% intervals."
        yield Table("What each change does to success", names.assign(**columns), note)
        others = names.assign(
            epochs=[f"{effect(epochs, c):.0f}" for c in changes],
            accuracy=[f"{effect(accuracy, c):.3f}" for c in changes],
        )
        note = "Over all lengths and all networks; one that fails counts max_epochs."
        yield Table("And to epochs and test accuracy", others, note)
        yield from _verdict(effects)
    draw = partial(_draw_success, cells, rates)
    yield Picture(name, "Success by rule and sequence length", draw, (11.4, 4.2))
    if changes:
        size = (9.0, 1.4 + 0.26 * len(changes))
        yield Picture(f"{name}-costs", "What each change does", partial(_draw_costs, effects), size)


def _changes(rates: list[Rates]) -> Iterator[Change]:
    small, large = rates[0], rates[-1]
    if small != large:
        step = f"{_rates(small)} to {_rates(large)}"
        yield Change("ertrl to ebptt-2012, own rates", step, (CONTROL, *small), (PRINTED, *large))
        for rule in (EXACT, CONTROL, PRINTED):
            yield Change(f"larger rates, {rule}", step, (rule, *small), (rule, *large))
    for pair in rates:
        at, exact = _rates(pair), (EXACT, *pair)
        yield Change("control: ertrl to ebptt", at, (CONTROL, *pair), exact)
        for name in ALONE:
            yield Change(f"{name} alone", at, exact, (name, *pair))
        for name in ALONE:
            yield Change(
                f"{name} on top of the others", at, (REPAIRED[name], *pair), (PRINTED, *pair)
            )
        yield Change(PRINTED, at, exact, (PRINTED, *pair))


def _verdict(effects: dict[Change, Effect]) -> Iterator[str]:
    """In points of success over all lengths. Nothing is claimed whose interval includes 0."""
    known = {change: found for change, found in effects.items() if pd.notna(found.low)}

    def listed(chosen: dict[Change, Effect]) -> str:
        return "; ".join(f"{found:.0f} at {change.rates}" for change, found in chosen.items())

    if control := {c: e for c, e in known.items() if c.name.startswith("control")}:
        differ = any(found.clear for found in control.values())
        yield (
            f"At equal rates the exact ebptt {'differs' if differ else 'cannot be told'} from "
            f"ertrl, in points of success: {listed(control)}."
        )
    if printed := {c: e for c, e in known.items() if c.name == PRINTED}:
        yield f"The equations as printed, against the exact gradient: {listed(printed)}."
    single = {c: e for c, e in known.items() if c.name.endswith(("alone", f"rates, {EXACT}"))}
    harmful = sorted((c for c in single if single[c].high < 0), key=lambda c: single[c].mean)
    if single:
        causes = "; ".join(f"{c.name} {single[c]:.0f} at {c.rates}" for c in harmful)
        yield f"Single changes that clearly cost successes, the worst first: {causes or 'none'}."


def _rates(pair: Any) -> str:
    return "{:g}, {:g}".format(*pair)


def _draw_success(cells: pd.DataFrame, rates: list[Rates], figure: "Figure") -> None:
    styles = {
        CONTROL: ("#444444", "x:"),
        EXACT: (COLOURS[0], "o-"),
        **{name: (colour, "o-") for name, colour in zip(ALONE, COLOURS[2:], strict=False)},
        PRINTED: (COLOURS[1], "s-"),
    }
    handles, every = {}, panels(figure, len(rates[:6]), sharey=True)
    for axes, pair in zip(every, rates, strict=False):
        for rule, (colour, style) in styles.items():
            if (rule, *pair) in cells.index:
                own = cells.loc[(rule, *pair)]
                ends = wilson(own["mean"] / 100 * own["size"], own["size"])
                (handles[rule],) = axes.plot(own.index, own["mean"], style, color=colour, ms=5)
                axes.fill_between(
                    own.index, *(100 * end for end in ends), color=colour, alpha=0.07, lw=0
                )
        axes.set(
            xlabel="sequence length T", title="α = {:g}, η = {:g}".format(*pair), ylim=(-3, 103)
        )
    every[0].set_ylabel("successful networks (%)")
    if handles:
        legend(figure, {name + " alone" * (name in ALONE): line for name, line in handles.items()})
    footnote(figure, "With 95% intervals")


def _draw_costs(effects: dict[Change, Effect], figure: "Figure") -> None:
    (axes,) = panels(figure, 1)
    for at, found in enumerate(effects.values()):
        colour = "#8a939c" if not found.clear else COLOURS[1] if found.mean < 0 else COLOURS[0]
        axes.plot([found.low, found.high], [at, at], color=colour)
        axes.plot(found.mean, at, "o", color=colour)
    axes.axvline(0, color="black", lw=0.8)
    axes.set_yticks(range(len(effects)), [f"{c.name}  ({c.rates})" for c in effects])
    axes.set(
        xlabel="change in successful networks (percentage points)", ylim=(len(effects) - 0.5, -0.5)
    )
    footnote(figure, "Over all lengths, paired by seed, with 95% intervals", "grey: may be nothing")
