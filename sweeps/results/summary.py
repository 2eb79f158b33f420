"""Means and 95% intervals over repeats, and paired comparisons."""

from collections.abc import Mapping, Sequence
from typing import Any

import numpy as np
import pandas as pd

from sweeps.errors import SpecError, brief, suggestion
from sweeps.results import intervals
from sweeps.results.loading import Place, Run, metric_names, varying
from sweeps.trial import FAILURES
from sweeps.values import cell, json_text, plain

Choice = Mapping[str, Any]


def summarize(
    trials: pd.DataFrame | Place,
    by: str | Sequence[str] | None = None,
    *,
    metrics: str | Sequence[str] | None = None,
    compare: tuple[Choice, Choice] | None = None,
    repeats: int | None = None,
) -> pd.DataFrame:
    """One row for each setting: counts, and each metric's mean and 95% interval.

    trials: from `load` or `run`, or a folder, for its latest spec's trials.
    by: the columns to group by; by default every parameter that varies. Phases are never pooled.
    metrics: by default all that are numbers or true/false. Means leave out values that are
        missing or not finite.
    compare: two settings, as in `({"algorithm": "ebptt"}, {"algorithm": "ertrl"})`. Gives the
        first minus the second over trials that share a seed, in place of the means.
    repeats: what makes a setting `complete`; by default the most that any has.
    """
    if not isinstance(trials, pd.DataFrame):
        run = Run(trials)
        trials, repeats = run.trials, repeats or run.spec.get("repeats")
    settings = varying(trials)
    keys = settings if by is None else _columns(trials, by, "by")
    if "phase" in trials and "phase" not in keys and trials["phase"].nunique() > 1:
        keys = ["phase", *keys]
    names = _columns(trials, metrics, "metrics") if metrics else metric_names(trials)
    numbers = {name: as_numbers(trials[name]) for name in names if name not in keys}
    values = pd.DataFrame({k: v for k, v in numbers.items() if v is not None}, index=trials.index)
    if compare:
        return _differences(trials, values, keys, settings, compare)

    status = trials["status"] if "status" in trials else pd.Series("ok", trials.index)
    counts = pd.DataFrame(
        {"count": 1, "failed": status.isin(FAILURES), "diverged": status == "diverged"}
    )
    summary = _grouped(counts, trials, keys).sum()
    phase = ["phase"] if "phase" in keys else []
    sizes = _grouped(counts["count"], trials, phase + settings).transform("sum")
    enough = (sizes >= (repeats or sizes.max())) | (trials.get("phase", "grid") != "grid")
    summary["complete"] = _grouped(enough, trials, keys).all()
    flags = [name for name in values if is_flag(trials[name])]
    return _with_keys(summary.join(_means(_grouped(values, trials, keys), flags)), keys)


def is_flag(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) == "boolean"


def as_numbers(column: pd.Series) -> pd.Series | None:
    """With NaN for whatever is not a finite number; None if the column is text."""
    if not (pd.api.types.is_numeric_dtype(column) or is_flag(column)):
        return None
    numbers = column.astype(float)
    return numbers.where(np.isfinite(numbers))


def _means(groups: Any, flags: Sequence[str] = ()) -> pd.DataFrame:
    mean, deviation, count = groups.mean(), groups.std(), groups.count()
    columns: dict[str, pd.Series] = {}
    for name in mean:
        if name in flags:
            low, high = intervals.wilson(mean[name] * count[name], count[name])
        else:
            low, high = intervals.student(mean[name], deviation[name], count[name])
        columns |= {f"{name}_mean": mean[name], f"{name}_low": low, f"{name}_high": high}
    return pd.DataFrame(columns, index=mean.index)


def _differences(
    trials: pd.DataFrame,
    values: pd.DataFrame,
    keys: list[str],
    settings: list[str],
    compare: tuple[Choice, Choice],
) -> pd.DataFrame:
    _columns(trials, ["seed"], "compare")
    one, other = (_chosen(trials, choice) for choice in compare)
    if (one & other).any():
        raise SpecError(f"compare = {brief(compare)}: some trials match both sides")
    # A parameter that goes with the choice, such as a rate that is paired with an algorithm,
    # takes different values on the two sides, and cannot be matched on.
    shared = [
        k for k in dict.fromkeys(settings + keys) if trials[k][one].isin(trials[k][other]).any()
    ]
    own = [k for k in keys if k not in shared]
    sides = [
        trials[side][[*shared, "seed"]].join(
            [
                trials[side][
                    [k for k in own if trials[k][side].nunique(dropna=False) > 1]
                ].add_suffix(suffix),
                values[side].add_suffix(suffix),
            ]
        )
        for side, suffix in ((one, "_first"), (other, "_second"))
    ]
    pairs = sides[0].merge(sides[1], on=[*shared, "seed"])
    if pairs.empty:
        raise SpecError(f"compare = {brief(compare)}: no two trials share their seed and setting")
    keys = [k for k in keys if k in shared]
    keys += [name for k in own for name in (f"{k}_first", f"{k}_second") if name in pairs]
    gaps = pd.DataFrame(
        {n: pairs[f"{n}_first"] - pairs[f"{n}_second"] for n in values}, pairs.index
    )
    # Pooled pairs that share a seed are not independent, so each seed counts once.
    by_seed = _grouped(gaps, pairs, list(dict.fromkeys([*keys, "seed"]))).mean()
    groups = _grouped(by_seed.reset_index(drop=True), by_seed.index.to_frame(index=False), keys)
    return _with_keys(groups.size().to_frame("pairs").join(_means(groups)), keys)


def _chosen(trials: pd.DataFrame, choice: Choice) -> pd.Series:
    chosen = pd.Series(True, trials.index)
    for name in _columns(trials, list(choice), "compare"):
        column, value = trials[name], plain(choice[name])
        matches = column.isna() if value is None else column == cell(value)
        chosen &= matches if matches.any() else column == json_text(value)
    if not chosen.any():
        raise SpecError(f"compare = {brief(choice)}: no trial has that setting")
    return chosen


def _columns(trials: pd.DataFrame, names: str | Sequence[str], key: str) -> list[str]:
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    for name in (name for name in names if name not in trials):
        raise SpecError(f"{key} = {name!r}: no such column; {suggestion(name, trials.columns)}")
    return names


def _grouped(values: Any, trials: pd.DataFrame, keys: list[str]) -> Any:
    """A conditional axis leaves nulls in its column, and those rows count too."""
    if not keys:
        return values.groupby(np.zeros(len(trials), int))
    return values.groupby([trials[key] for key in keys], dropna=False)


def _with_keys(summary: pd.DataFrame, keys: list[str]) -> pd.DataFrame:
    clashes = {name: f"{name}_trials" for name in summary.columns if name in keys}
    return summary.rename(columns=clashes).reset_index(drop=not keys)
