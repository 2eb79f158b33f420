"""The summary that any results have: a row for each setting, and a cell for each metric."""

import math
from collections.abc import Callable, Iterator, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sweeps.errors import SpecError, suggestion
from sweeps.results.loading import Run
from sweeps.results.metrics import as_numbers
from sweeps.results.selection import Selection
from sweeps.results.summary import Summary, summary_of
from sweeps.views import Item, Table
from sweeps.views.formats import rounded, text

MAX_ROWS = 60
MAX_METRICS = 40
MAX_NAMED = 5  # metrics in a note
TITLES = {
    "interval": "Means, with 95% intervals",
    "std": "Means ± standard deviations",
    "median": "Medians",
}


def view(run: Run) -> Iterator[Item]:
    """As much of the summary as is worth printing unasked."""
    if run.trials.empty:
        return
    chosen = Selection([run])
    metrics = chosen.metrics[:MAX_METRICS]
    summary = summary_of(chosen.trials, chosen.varying, metrics, repeats=chosen.repeats)
    notes = []
    if len(summary) > MAX_ROWS:
        notes.append(
            f"The first {MAX_ROWS} of {len(summary):,} settings; "
            "--sort and --top choose others, and --format csv has all."
        )
    if len(chosen.metrics) > MAX_METRICS:
        notes.append(
            f"The first {MAX_METRICS} of {len(chosen.metrics):,} metrics; --metrics chooses others."
        )
    yield readable(summary.take(slice(MAX_ROWS)), notes=notes)


def readable(summary: Summary, stat: str = "interval", notes: Sequence[str] = ()) -> Table:
    """`stat` is one of TITLES."""
    counts = summary.counts.drop(columns="complete", errors="ignore")
    counts = counts.loc[:, counts.any() | counts.columns.isin(["count", "pairs"])].astype(str)
    if "complete" in summary.counts:
        counts["count"] += np.where(summary.counts["complete"], "", "*")
    own = {name: f"{name}_trials" for name in [*summary.settings, *summary.metrics]}
    values = pd.DataFrame(_cells(summary, stat), counts.index, summary.metrics, dtype=object)
    frame = pd.concat([rounded(summary.settings), counts.rename(columns=own), values], axis=1)
    return Table(TITLES[stat], frame, " ".join([*caveats(summary), *notes]))


def caveats(summary: Summary) -> list[str]:
    """What the numbers leave out."""
    notes = []
    if not summary.counts.get("complete", pd.Series(True)).all():
        notes.append("* incomplete: some repeats have not run.")
    stopped = summary.counts.get("stopped", pd.Series(0)).any()
    if stopped and "status" not in summary.settings:
        notes.append("Stopped trials are counted, and left out of the statistics.")
    return notes + text_caveats(summary)


def text_caveats(summary: Summary) -> list[str]:
    notes = []
    if texts := {name: count for name, count in summary.texts.sum().items() if count}:
        named = _some([f"{count:,} of {name}" for name, count in texts.items()])
        notes.append(f"Values that are text, not numbers, are left out: {named}.")
    if summary.left_out:
        notes.append(f"Not numbers, so only --trials shows them: {_some(summary.left_out)}.")
    return notes


def sorted_by(summary: Summary, names: Sequence[str]) -> Summary:
    """A metric stands for its mean. The other names are those of `summarize`'s columns."""
    frame = summary.frame()
    means = {name: summary.statistics["mean"][name].to_numpy() for name in summary.metrics}
    return summary.take(order(dict(frame.items()) | means, names))


def order(columns: dict[Any, Any], names: Sequence[str]) -> np.ndarray:
    """Positions by these columns, lowest first, or highest for `-name`. Gaps come last."""
    keys: dict[int, pd.Series] = {}
    rising = []
    for given in names:
        name = given if given in columns else given.removeprefix("-")
        if name not in columns:
            raise SpecError(f"--sort {given}: no such column; {suggestion(name, columns)}")
        column = pd.Series(columns[name]).reset_index(drop=True)
        numbers = None if column.dtype.kind in "fiu" else as_numbers(column)
        keys[len(keys)] = column if numbers is None else numbers
        rising.append(name == given)
    ranked = pd.DataFrame(keys).sort_values(list(keys), ascending=rising, kind="stable")
    return ranked.index.to_numpy()


def with_interval(mean: float, low: float, high: float) -> str:
    return (
        text(mean) if pd.isna(low) or low == high else f"{text(mean)} [{text(low)}, {text(high)}]"
    )


def with_deviation(mean: float, deviation: float) -> str:
    """The deviation to two digits, and the mean to the same decimal place."""
    if not (math.isfinite(mean) and 0 < deviation < math.inf):
        return f"{text(mean)} ± 0" if deviation == 0 else text(mean)
    size = _exponent(max(abs(mean), deviation), 6)
    places = min(1 - _exponent(deviation, 2), 6 - size)  # rounding noise earns no more digits
    if -4 < size < 6:
        mean, deviation = round(mean, places) + 0.0, round(deviation, places)
        return f"{mean:.{max(places, 0)}f} ± {deviation:.{max(places, 0)}f}"
    scale, decimals = 10.0 ** max(size, -307), places + size
    return f"({mean / scale:.{decimals}f} ± {deviation / scale:.{decimals}f})e{max(size, -307):+03}"


def _exponent(value: float, digits: int) -> int:
    """Its power of ten, once it is rounded to so many digits."""
    return int(f"{value:.{digits - 1}e}".partition("e")[2])


# For each of TITLES: what writes a cell, and the statistics that it takes.
CELLS: dict[str, tuple[Callable[..., str], list[str]]] = {
    "interval": (with_interval, ["mean", "low", "high"]),
    "std": (with_deviation, ["mean", "std"]),
    "median": (text, ["median"]),
}


def _cells(summary: Summary, stat: str) -> np.ndarray:
    write, kinds = CELLS[stat]
    numbers = [summary.statistics[kind].to_numpy().ravel().tolist() for kind in kinds]
    cells = np.array(list(map(write, *numbers)), np.object_)
    return cells.reshape(len(summary), len(summary.metrics))


def _some(names: list[str]) -> str:
    more = f" and {len(names) - MAX_NAMED:,} more" if len(names) > MAX_NAMED else ""
    return ", ".join(names[:MAX_NAMED]) + more
