"""What the automatic plots share: parameters as axes, scales, labels and panels."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from os.path import commonprefix
from textwrap import fill
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweeps.results.metrics import is_flag
from sweeps.views.formats import exact, python_values, text

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

COLOURS = ["#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9", "#7b3294", "#444444"]
GREY = "#66707a"
FAILED = "#d1412b"
LARGEST = 1e100
MAX_LEVELS = 200  # of numbers, past which neighbours are pooled
MAX_NAMES = 30  # of values that are not numbers, past which the rest are left out


@dataclass(frozen=True)
class Axis:
    """A parameter's distinct values in order, which are its levels."""

    name: str
    codes: NDArray[np.intp]  # each row's level; -1 if it is left out
    labels: list[str]
    numbers: NDArray[np.float64]  # each level's value; NaN for text, and where it is not set
    note: str = ""

    @classmethod
    def of(cls, column: pd.Series) -> "Axis":
        name, note = str(column.name), ""
        codes, values = pd.factorize(column, sort=True, use_na_sentinel=False)
        numbers = np.full(len(values), np.nan)
        if pd.api.types.is_numeric_dtype(column) and not is_flag(column):
            floats = values.to_numpy(float, na_value=np.nan)
            if not (np.diff(floats) == 0).any():  # huge integers may not differ as floats
                numbers = np.where(np.isfinite(floats), floats, np.nan)
        known, chosen = np.count_nonzero(~np.isnan(numbers)), np.arange(len(values))
        if known > MAX_LEVELS:
            rank = np.cumsum(~np.isnan(numbers)) - 1
            bins = np.where(
                np.isnan(numbers), MAX_LEVELS + chosen - rank, rank * MAX_LEVELS // known
            )
            _, first, merged, sizes = np.unique(bins, True, True, True)
            codes, chosen = merged[codes], first + sizes // 2
            note = f"{name} in {MAX_LEVELS} bins"
        elif not known and len(values) > MAX_NAMES:
            codes, chosen = np.where(codes < MAX_NAMES, codes, -1), chosen[:MAX_NAMES]
            note = f"the first {MAX_NAMES} of {len(values):,} values of {name}"
        return cls(name, codes, level_names(values[chosen]), numbers[chosen], note)

    def __len__(self) -> int:
        return len(self.labels)

    @property
    def ordered(self) -> bool:
        """Whether a line between its levels means anything."""
        return int(np.count_nonzero(~np.isnan(self.numbers))) > 1

    @property
    def measured(self) -> bool:
        """Whether every level has a place on a number line."""
        return not np.isnan(self.numbers).any()

    @property
    def places(self) -> NDArray[Any]:
        return self.numbers if self.measured else np.arange(len(self))

    @property
    def log(self) -> bool:
        """Whether the levels are more evenly spread on a log scale."""
        if not self.measured or len(self) < 3 or not 0 < 8 * self.numbers[0] <= self.numbers[-1]:
            return False
        even = np.linspace(0, 1, len(self))
        plain, logs = (
            np.abs((v - v[0]) / (v[-1] - v[0]) - even).sum()
            for v in (self.numbers, np.log(self.numbers))
        )
        return bool(logs < plain)

    def says(self, level: int) -> str:
        return label(f"{self.name} = {self.labels[level]}", 44)

    def along(self, axes: "Axes") -> None:
        """Make it the horizontal axis."""
        if not self.measured:
            self.mark(axes.xaxis)
            axes.set_xlim(-0.5, len(self) - 0.5)
            return
        axes.set(xlabel=label(self.name), xscale="log" if self.log else "linear")
        spread = np.log(self.numbers) if self.log else self.numbers
        if 1 < len(self) <= 6 and np.diff(spread).min() > np.ptp(spread) / 9:
            axes.set_xticks(self.numbers, self.labels)
        if len(self) <= 6 or np.ptp(spread) > np.log(100):  # minor ticks are slow to lay out
            axes.set_xticks([], minor=True)

    def mark(self, side: Any, most: int = 12) -> None:
        """Name the levels, which stand at 0, 1, 2... on this side of a plot."""
        step, last = -(-len(self) // most) if self.ordered else 1, len(self) - 1
        levels = range(0 if self.measured else last % step, len(self), step)  # "unset" is last
        names = [label(self.labels[level], 28) for level in levels]
        crowded = side.axis_name == "x" and len(names) * max(map(len, names)) > 32
        slant = {"rotation": 45, "ha": "right", "rotation_mode": "anchor"} if crowded else {}
        side.set_ticks(levels, names, **slant)
        side.set_label_text(label(self.name))


def independent_axes(rows: pd.DataFrame, names: Sequence[str]) -> list[Axis]:
    """Without the parameters that merely go with another, as a case's values go together.

    `sweep` is always an axis, since folders must be told apart.
    """
    codes = {name: pd.factorize(rows[name], use_na_sentinel=False)[0] for name in names}
    followers: dict[str, list[str]] = {}
    for name in sorted(names, key=lambda name: -codes[name].max()):
        leader = next((k for k in followers if _decides(codes[k], codes[name])), None)
        if leader is None or name == "sweep":
            followers[name] = []
        else:
            followers[leader].append(name)
    return [_followed(rows, name, followers[name]) for name in names if name in followers]


def _decides(leader: NDArray[np.intp], other: NDArray[np.intp]) -> bool:
    seen = np.empty(leader.max() + 1, other.dtype)
    seen[leader] = other
    return bool((seen[leader] == other).all())


def _followed(rows: pd.DataFrame, name: str, followers: list[str]) -> Axis:
    axis = Axis.of(rows[name])
    if not followers:
        return axis
    labels, unset = axis.labels.copy(), np.flatnonzero(rows[name].isna())
    if len(unset) and (level := axis.codes[unset[0]]) >= 0:  # say which case has no use for it
        case = ", ".join(map(text, rows[followers].iloc[unset[0]].dropna()))
        labels[level] = f"unset ({case})" if case else "unset"
    going = f"{', '.join(followers)} going with {name}"
    return replace(axis, labels=labels, note="; ".join(filter(None, [axis.note, going])))


def level_names(values: Any) -> list[str]:
    """Rounded, unless two would then look alike."""
    known = ["unset" if pd.isna(v) else v for v in python_values(pd.Series(values))]
    short, full = ([form(v) for v in known] for form in (text, exact))
    names = short if len(set(short)) == len(set(full)) else full
    if len(set(names)) < 2 or max(map(len, names)) <= 28:
        return names
    # Long values, such as paths and mappings, are cut down to the part in which they differ.
    start, end = (max(len(commonprefix([n[::way] for n in names])) - 6, 0) for way in (1, -1))
    return ["…" * (start > 0) + n[start : len(n) - end] + "…" * (end > 0) for n in names]


def setting_names(rows: pd.DataFrame) -> list[str]:
    """Each row as `a = 1, b = 2`, without what all have in common and what is not set."""
    differing = [name for name in rows if rows[name].nunique(dropna=False) > 1]
    cells = {name: level_names(rows[name]) for name in differing}
    return [
        ", ".join(f"{k} = {cells[k][at]}" for k in differing if pd.notna(rows[k].iloc[at]))
        for at in range(len(rows))
    ]


def label(value: Any, width: int = 40) -> str:
    """A user's text, short enough for a plot and never taken for mathematics."""
    words = text(value)
    if len(words) > width:  # long values, such as paths, tend to differ at one end
        words = f"{words[: width // 2]}…{words[-(width - 1) // 2 :]}"
    return words.replace("$", r"\$")


def scale_for(values: Any) -> str:
    """So that a run which nearly diverged does not flatten all the others."""
    finite = np.asarray(values, float)[np.isfinite(np.asarray(values, float))]
    if not len(finite):
        return "linear"
    if finite.min() > 0:
        return "log" if finite.min() < finite.max() / 100 else "linear"
    return "symlog" if abs(finite).max() / 1000 > max(np.median(abs(finite)), 1) else "linear"


def drawable(values: Any) -> Any:
    """NaN for what is not finite, and nothing so large that placing the ticks overflows."""
    numbers = values.astype(float)
    return numbers.where(np.isfinite(numbers)).clip(-LARGEST, LARGEST)


def layout(count: int, across: int = 3) -> tuple[int, int]:
    down = -(-count // across)
    return down, -(-count // down)


def size_for(count: int, across: int = 3) -> tuple[float, float]:
    down, across = layout(count, across)
    return (5.6, 3.9) if count == 1 else (11.4, (3.3 if across < 4 else 2.6) * down + 0.6)


def panels(figure: "Figure", count: int, across: int = 3, **sharing: Any) -> list["Axes"]:
    every = list(figure.subplots(*layout(count, across), squeeze=False, **sharing).flat)
    for axes in every[count:]:
        axes.remove()
    for axes in every[:count]:
        axes.spines[["top", "right"]].set_visible(False)
        axes.spines[["left", "bottom"]].set_color("#aab2ba")
        axes.tick_params(which="both", color="#aab2ba", labelsize=9)
        axes.grid(color="#e8ebee")
        axes.set_axisbelow(True)
    return every[:count]


def legend(figure: "Figure", handles: dict[str, Any], title: str | None = None) -> None:
    """Above the panels, in as many columns as fit."""
    across = int(figure.get_figwidth() / (0.6 + 0.075 * max(map(len, handles))))
    figure.legend(
        list(handles.values()),
        list(handles),
        title=title,
        loc="outside upper center",
        ncols=layout(len(handles), max(across, 1))[1],
        frameon=False,
        fontsize=9,
    )


def footnote(figure: "Figure", *notes: str) -> None:
    """In the figure itself, so that it travels with the file."""
    words = fill(text("; ".join(filter(None, notes))), int(figure.get_figwidth() * 15), max_lines=3)
    figure.supxlabel(words, fontsize=8, color=GREY, parse_math=False)
