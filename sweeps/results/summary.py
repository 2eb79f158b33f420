"""Statistics over the repeats of each setting, and paired comparisons."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweeps.errors import SpecError, brief
from sweeps.results import intervals
from sweeps.results.loading import metric_names, varying
from sweeps.results.metrics import Numbers, named_columns, named_metrics
from sweeps.results.selection import Places, Selection
from sweeps.results.where import matching
from sweeps.trial import FAILURES
from sweeps.values import cell, json_text, plain

Choice = Mapping[str, Any]
Names = str | Sequence[str]


@dataclass(frozen=True)
class Summary:
    """Frames that share their rows: one for each group of trials."""

    settings: pd.DataFrame  # the columns that the trials are grouped by
    counts: pd.DataFrame  # count, failed, diverged, stopped, complete; or pairs
    statistics: dict[str, pd.DataFrame]  # mean, low, high, std, median: a column for each metric
    texts: pd.DataFrame  # for each metric with some values that are not numbers, how many
    left_out: list[str]  # the metrics that have no numbers

    def __len__(self) -> int:
        return len(self.counts)

    @property
    def metrics(self) -> list[str]:
        return list(self.statistics["mean"].columns)

    def take(self, rows: Any) -> "Summary":
        """Those at these positions."""
        return replace(
            self,
            settings=self.settings.iloc[rows],
            counts=self.counts.iloc[rows],
            statistics={kind: frame.iloc[rows] for kind, frame in self.statistics.items()},
            texts=self.texts.iloc[rows],
        )

    def frame(self) -> pd.DataFrame:
        """As `summarize` returns it."""
        names = [f"{metric}_{kind}" for metric in self.metrics for kind in self.statistics]
        cells = np.stack(list(self.statistics.values()), axis=2).reshape(len(self), len(names))
        numbers = pd.DataFrame(cells, self.counts.index, names)
        own = pd.concat([self.counts, numbers, self.texts.add_suffix("_text")], axis=1)
        own = own.rename(columns={name: f"{name}_trials" for name in self.settings})
        return pd.concat([self.settings, own], axis=1).reset_index(drop=True)


def summarize(
    trials: pd.DataFrame | Places,
    by: Names | None = None,
    *,
    metrics: Names | None = None,
    where: str | None = None,
    compare: tuple[Choice, Choice] | None = None,
    repeats: int | None = None,
) -> pd.DataFrame:
    """One row for each setting: counts, and each metric's `_mean`, the `_low` and `_high` end of
    its 95% interval, its sample `_std` and its `_median`.

    trials: from `load` or `run`; or one or more folders, for their latest spec's trials.
    by: the columns to group by; by default every parameter that varies. Phases are never pooled.
    metrics: names or patterns; by default all that are numbers or true/false. Values that are
        missing, not finite or text are left out, and `<metric>_text` counts the last. So are those
        of `stopped` trials, unless `by` has `status`.
    where: a condition, as for `DataFrame.query`. It does not make a setting incomplete.
    compare: two settings, as in `({"algorithm": "ebptt"}, {"algorithm": "ertrl"})`. Gives the
        first minus the second over trials that share a seed, in place of the means.
    repeats: what makes a setting `complete`; by default the most that any has.
    """
    if isinstance(trials, pd.DataFrame):
        names = named_metrics(trials, metric_names(trials), metrics)
        return summary_of(trials, varying(trials), names, by, where, compare, repeats).frame()
    chosen = Selection.open(trials)
    names = named_metrics(chosen.trials, chosen.metrics, metrics)
    planned = repeats or chosen.repeats
    return summary_of(chosen.trials, chosen.varying, names, by, where, compare, planned).frame()


def summary_of(
    trials: pd.DataFrame,
    settings: list[str],
    metrics: list[str],
    by: Names | None = None,
    where: str | None = None,
    compare: tuple[Choice, Choice] | None = None,
    repeats: int | NDArray[np.int64] | None = None,
) -> Summary:
    """`summarize`, given the columns that tell `settings` apart. `repeats` may be by trial."""
    keys = settings if by is None else named_columns(trials, by, "by")
    phases = ["phase"] if "phase" in trials and trials["phase"].nunique() > 1 else []
    keys = keys if "phase" in keys else phases + keys
    groups = group_numbers(trials, phases + settings)
    sizes = np.bincount(groups)[groups]
    complete = sizes >= (sizes.max(initial=0) if repeats is None else repeats)
    complete |= np.asarray(trials.get("phase", "grid") != "grid")
    if where:
        chosen = matching(trials, where).to_numpy()
        trials, complete = trials[chosen], complete[chosen]
    if where or by is not None:
        groups = group_numbers(trials, keys)

    status = trials["status"] if "status" in trials else pd.Series("ok", trials.index)
    numbers = Numbers.of(trials, [name for name in metrics if name not in keys])
    unfinished = status.isin([*FAILURES, "stopped"]).to_numpy()
    if compare:
        return _differences(trials[~unfinished], numbers.take(~unfinished), keys, settings, compare)
    if "status" not in keys:
        numbers.values[unfinished] = np.nan
    flags = {"failed": status.isin(FAILURES), "diverged": status == "diverged"}
    if (stopped := status == "stopped").any():
        flags["stopped"] = stopped
    counts = pd.DataFrame({"count": np.bincount(groups)})
    for name, flag in flags.items():
        counts[name] = np.bincount(groups[flag.to_numpy(bool)], minlength=len(counts))
    counts["complete"] = np.bincount(groups[~complete], minlength=len(counts)) == 0
    return _summary(trials[keys], groups, counts, numbers)


def group_numbers(trials: pd.DataFrame, keys: Sequence[str]) -> NDArray[np.intp]:
    """Each trial's group, numbered in the order of the keys' values. Null is a value too."""
    groups, size = np.zeros(len(trials), np.intp), 1
    for key in keys:
        codes, values = pd.factorize(trials[key], sort=True, use_na_sentinel=False)
        if size * len(values) > 2**62:
            groups, size = pd.factorize(groups, sort=True)[0], len(trials)
        groups, size = groups * len(values) + codes, size * len(values)
    return np.unique(groups, return_inverse=True)[1]


def _summary(
    keys: pd.DataFrame, groups: NDArray[np.intp], counts: pd.DataFrame, numbers: Numbers
) -> Summary:
    grouped = pd.DataFrame(numbers.values, columns=numbers.names).groupby(groups)
    mean, std, count = (
        each.to_numpy() for each in (grouped.mean(), grouped.std(), grouped.count())
    )
    low, high = intervals.student(mean, std, count)
    flags = numbers.flags
    low[:, flags], high[:, flags] = intervals.wilson((mean * count)[:, flags], count[:, flags])
    median = grouped.median().to_numpy()
    statistics = {"mean": mean, "low": low, "high": high, "std": std, "median": median}
    members = np.empty(len(counts), np.intp)
    members[groups] = np.arange(len(groups))
    return Summary(
        keys.iloc[members].reset_index(drop=True),
        counts,
        {kind: pd.DataFrame(cells, columns=numbers.names) for kind, cells in statistics.items()},
        pd.DataFrame(
            {name: np.bincount(groups, text).astype(int) for name, text in numbers.texts.items()},
            counts.index,
        ),
        numbers.left_out,
    )


def _differences(
    trials: pd.DataFrame,
    numbers: Numbers,
    keys: list[str],
    settings: list[str],
    compare: tuple[Choice, Choice],
) -> Summary:
    named_columns(trials, ["seed"], "compare")
    trials = trials.reset_index(drop=True)
    one, other = (_chosen(trials, choice) for choice in compare)
    if (one & other).any():
        raise SpecError(f"compare = {brief(compare)}: some trials match both sides")
    # A parameter that goes with the choice, such as a rate that is paired with an algorithm,
    # takes different values on the two sides, and cannot be matched on.
    shared = [
        k for k in dict.fromkeys(settings + keys) if trials[k][one].isin(trials[k][other]).any()
    ]
    partners = pd.DataFrame(
        {"match": group_numbers(trials, [*shared, "seed"]), "row": trials.index}
    )
    pairs = partners[one].merge(partners[other], on="match")
    if pairs.empty:
        raise SpecError(f"compare = {brief(compare)}: no two trials share their seed and setting")
    rows = {"first": pairs["row_x"].to_numpy(), "second": pairs["row_y"].to_numpy()}
    labels = {k: trials[k].array[rows["first"]] for k in keys if k in shared}
    for key in (key for key in keys if key not in shared):
        for side, chosen in (("first", one), ("second", other)):
            if trials[key][chosen].nunique(dropna=False) > 1:
                labels[f"{key}_{side}"] = trials[key].array[rows[side]]
    # Pooled pairs that share a seed are not independent, so each seed counts once.
    seeds = pd.DataFrame(labels | {"seed": trials["seed"].array[rows["first"]]})
    by_seed = group_numbers(seeds, list(seeds))
    gaps = pd.DataFrame(numbers.values[rows["first"]] - numbers.values[rows["second"]])
    texts = {
        name: np.bincount(by_seed, text[rows["first"]] | text[rows["second"]]) > 0
        for name, text in numbers.texts.items()
    }
    means = gaps.groupby(by_seed).mean().to_numpy()
    numbers = numbers._replace(values=means, flags=np.zeros_like(numbers.flags), texts=texts)
    labelled = seeds.iloc[np.unique(by_seed, return_index=True)[1]][list(labels)]
    groups = group_numbers(labelled, list(labels))
    return _summary(labelled, groups, pd.DataFrame({"pairs": np.bincount(groups)}), numbers)


def _chosen(trials: pd.DataFrame, choice: Choice) -> NDArray[np.bool_]:
    chosen = np.ones(len(trials), bool)
    for name in named_columns(trials, list(choice), "compare"):
        column, value = trials[name], plain(choice[name])
        matches = column.isna() if value is None else column == cell(value)
        matches = matches if matches.any() else column == json_text(value)
        chosen &= matches.to_numpy(bool, na_value=False)
    if not chosen.any():
        raise SpecError(f"compare = {brief(choice)}: no finished trial has that setting")
    return chosen
