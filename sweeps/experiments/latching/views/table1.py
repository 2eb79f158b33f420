"""Table 1 of Glüge et al. (2012), with the paper's values beside ours."""

from collections.abc import Iterator
from functools import partial
from typing import TYPE_CHECKING, Any

import pandas as pd

from sweeps.results.intervals import wilson
from sweeps.views import Item, Picture, Table

if TYPE_CHECKING:
    from matplotlib.figure import Figure

    from sweeps.results.loading import Run

MEASURES = ["successes", "epochs", "accuracy", "deviation"]
TASKS = pd.MultiIndex.from_tuples(
    [(60, 50), (70, 80), (80, 100), (90, 150), (100, 150), (110, 300), (120, 400), (130, 500)],
    names=["length", "set_size"],
)
# As printed in the paper, of 100 networks.
PAPER: dict[str, dict[str, list[float]]] = {
    "eBPTT": {
        "successes": [79, 58, 61, 48, 43, 36, 17, 14],
        "epochs": [230.6, 285.7, 215.2, 240.4, 241.4, 250.0, 305.4, 177.6],
        "accuracy": [0.978, 0.951, 0.974, 0.951, 0.968, 0.977, 0.967, 0.978],
        "deviation": [0.025, 0.047, 0.024, 0.123, 0.018, 0.049, 0.050, 0.017],
    },
    "eRTRL": {
        "successes": [100, 100, 100, 100, 100, 100, 100, 96],
        "epochs": [44.3, 63.9, 66.2, 52.4, 82.1, 69.6, 56.7, 101.4],
        "accuracy": [0.978, 0.861, 0.862, 0.940, 0.778, 0.868, 0.950, 0.896],
        "deviation": [0.025, 0.052, 0.088, 0.044, 0.065, 0.052, 0.040, 0.078],
    },
}
ORDER = {"ebptt-2012": 0, "ebptt": 1, "ertrl": 2}
METHOD = ["algorithm", "learning_rate", "momentum"]
FEW = 30  # networks a cell, below which nearly any success rate agrees with the paper's


def view(run: "Run") -> Iterator[Item]:
    trials = run.trials
    trials = trials[trials.status.isin(["ok", "diverged"])] if len(trials) else trials
    if trials.empty:
        yield "No network has finished yet."
        return
    others = [name for name in run.varying if name not in (*METHOD, *TASKS.names)]
    trials = trials.sort_values("algorithm", key=lambda names: names.map(ORDER), kind="stable")
    groups = trials.groupby(METHOD + others, sort=False, dropna=False)
    methods = {}
    for (algorithm, rate, momentum, *rest), group in groups:
        detail = f"α {rate:g}, η {momentum:g}"
        detail += "".join(f", {name} {value}" for name, value in zip(others, rest, strict=True))
        distinct = groups.ngroups == trials.algorithm.nunique()
        cells = methods[algorithm if distinct else f"{algorithm} ({detail})"] = _cells(group)
        yield Table(
            f"{algorithm} at {detail}, beside the paper's {_paper_name(algorithm)}",
            _printed(cells),
            "Epochs, test accuracy and its deviation are over the successful networks; "
            "the interval is for the success rate."
            if len(methods) == groups.ngroups
            else "",
        )
    yield from _verdict(methods)
    yield Picture("table1", "Networks that learn to latch", partial(_draw, methods))


def _paper_name(algorithm: str) -> str:
    return "eRTRL" if algorithm.startswith("ertrl") else "eBPTT"


def _cells(trials: pd.DataFrame) -> pd.DataFrame:
    success = trials.success.astype(bool)
    learnt = trials.assign(
        success=success,
        epochs=trials.epochs.astype(float).where(success),
        accuracy=trials.test_accuracy.astype(float).where(success),
    )
    cells = learnt.groupby(list(TASKS.names)).agg(
        networks=("success", "size"),
        successes=("success", "sum"),
        epochs=("epochs", "mean"),
        accuracy=("accuracy", "mean"),
        deviation=("accuracy", "std"),
    )
    cells["rate"] = cells.successes / cells.networks
    cells["low"], cells["high"] = wilson(cells.successes, cells.networks)
    paper = pd.DataFrame(PAPER[_paper_name(trials.algorithm.iloc[0])], TASKS)
    return cells.join(paper.add_prefix("paper_"))


def _printed(cells: pd.DataFrame) -> pd.DataFrame:
    def shown(value: float, form: str) -> str:
        return "-" if pd.isna(value) else format(value, form)

    def row(task: Any, cell: pd.Series, successes: str, interval: str) -> list[str]:
        forms = dict(zip(MEASURES, [".0f", ".1f", ".3f", ".3f"], strict=True))
        ours = [shown(cell[name], forms[name]) for name in MEASURES[1:]]
        paper = [shown(cell[f"paper_{name}"], forms[name]) for name in MEASURES]
        return [*map(str, task), successes, interval, *ours, *paper]

    rows = [
        row(task, c, f"{c.successes:.0f}/{c.networks:.0f}", f"{100 * c.low:.0f}-{c.high:.0%}")
        for task, c in cells.iterrows()
    ]
    rows.append(row(("mean", ""), cells.mean(), f"{cells.rate.mean():.0%}", ""))
    paper = ["paper %", "paper epochs", "paper acc.", "paper s.d."]
    return pd.DataFrame(
        rows, columns=["T", "set", "success", "95%", "epochs", "acc.", "s.d.", *paper]
    )


def _verdict(methods: dict[str, pd.DataFrame]) -> Iterator[str]:
    """A column reproduces if it agrees with the paper's at three lengths in four, or more."""
    found: dict[bool, list[str]] = {True: [], False: []}
    for name, cells in methods.items():
        cells = cells.dropna(subset="paper_successes")
        if cells.empty:
            continue
        low, high = wilson(cells.paper_successes, 100)
        ratio, gap = cells.epochs / cells.paper_epochs, cells.accuracy - cells.paper_accuracy
        sides = {
            "successes": (cells.high < low, cells.low > high, cells.rate.notna()),
            "epochs": (ratio < 1 / 1.5, ratio > 1.5, ratio.notna()),
            "accuracy": (gap < -0.025, gap > 0.025, gap.notna()),
        }
        claims: dict[bool, list[str]] = {True: [], False: []}
        for measure, (below, above, known) in sides.items():
            count, agreeing = known.sum(), (known & ~below & ~above).sum()
            if count and 4 * agreeing >= 3 * count:
                claims[True].append(f"{measure} at {agreeing} of {count}")
            elif count:
                ways = {"lower": below.sum(), "higher": above.sum()}
                how = " and ".join(f"{way} at {n}" for way, n in ways.items() if n)
                claims[False].append(f"{measure} {how} of {count}")
        for agrees in (agrees for agrees in claims if claims[agrees]):
            found[agrees].append(f"{name} {', '.join(claims[agrees])}")
    if not any(found.values()):
        yield "None of these lengths and set sizes is in the paper's table."
        return
    yield (
        "Reproduces (at so many lengths; intervals overlap, epochs within 1.5 times, accuracy "
        f"within 0.025): {'; '.join(found[True]) or 'nothing'}."
    )
    yield f"Does not reproduce: {'; '.join(found[False]) or 'nothing'}."
    if (fewest := min(cells.networks.min() for cells in methods.values())) < FEW:
        yield f"With as few as {fewest} networks in a cell, only gross differences show."
    elif {"ebptt-2012", "ebptt"} <= methods.keys():
        literal, exact = methods["ebptt-2012"], methods["ebptt"]
        rates = pd.concat(
            [literal.rate, literal.paper_successes / 100, exact.rate], axis=1
        ).dropna()
        between = sum(min(a, b) <= paper <= max(a, b) for a, paper, b in rates.to_numpy())
        yield (
            "The paper's eBPTT successes lie between those of its equations as printed "
            f"(ebptt-2012) and of the exact gradient (ebptt) at {between} of {len(rates)} lengths."
        )


def _draw(methods: dict[str, pd.DataFrame], figure: "Figure") -> None:
    axes = figure.subplots()
    for name, cells in methods.items():
        lengths = cells.index.get_level_values("length")
        (line,) = axes.plot(lengths, 100 * cells.rate, "o-", label=name)
        axes.fill_between(
            lengths, 100 * cells.low, 100 * cells.high, color=line.get_color(), alpha=0.15, lw=0
        )
    for (name, paper), style in zip(PAPER.items(), ["s--", "x:"], strict=True):
        lengths = TASKS.get_level_values("length")
        axes.plot(lengths, paper["successes"], style, color="0.25", label=f"the paper's {name}")
    axes.set(xlabel="sequence length T", ylabel="successful networks (%), with 95% intervals")
    axes.legend(loc="center left", bbox_to_anchor=(1, 0.5), frameon=False)
