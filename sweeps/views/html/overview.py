"""The report's heading and its summary, cut to a size that does not grow with the sweep."""

from collections.abc import Iterator
from typing import Any

import numpy as np
import pandas as pd

from sweeps.results.best import best, objectives, sign
from sweeps.results.loading import Run
from sweeps.results.selection import Selection
from sweeps.results.status import is_running, status_of
from sweeps.results.summary import Summary, summary_of
from sweeps.trial import FAILURES
from sweeps.views import Item, display
from sweeps.views.formats import duration, text
from sweeps.views.summary import MAX_METRICS, readable

MAX_SETTINGS = 300
STATUSES = ("ok", "stopped", "diverged", *FAILURES)


def tally(run: Run) -> dict[str, Any]:
    """What the heading says about one folder."""
    status, counts = status_of(run), run.trials["status"].value_counts()
    idle = "" if status.finished else "unfinished"
    return {
        "run": run,
        "status": status,
        "badge": "running" if is_running(run.manifest) else idle,
        "lead": _lead(run),
        "trials": len(run.trials),
        "statuses": {name: counts[name] for name in STATUSES if name in counts},
        "share": 1 if status.finished else min(status.done / (status.planned or np.inf), 1),
        "work": duration(run.trials["seconds"].sum()),
        "remarks": display.qualifications(run),
    }


def summary(chosen: Selection) -> Iterator[Item]:
    """Every setting; or of too many, a search's leaders or a grid's two extremes."""
    if chosen.trials.empty:
        return
    metrics = [*chosen.metrics[:MAX_METRICS], "seconds"]
    every = summary_of(chosen.trials, chosen.varying, metrics, repeats=chosen.repeats)
    shown, notes = every, []
    if (direction := _direction(chosen, every.metrics[0])) is not None:
        shown = every.take(_best_first(every, direction)[:MAX_SETTINGS])
        notes.append(
            "The best first, then pruned and failed ones; those stopped early are left out."
        )
    elif len(every) > MAX_SETTINGS:
        means = every.statistics["mean"]
        name = next((name for name in means if means[name].nunique() > 1), every.metrics[0])
        order = np.argsort(means[name].to_numpy(), kind="stable")
        scored = max(means[name].count(), MAX_SETTINGS)
        shown = every.take(order[np.r_[: MAX_SETTINGS // 2, scored - MAX_SETTINGS // 2 : scored]])
        notes.append(f"Those with the lowest and the highest mean {name}.")
    if len(shown) < len(every):
        notes.insert(0, f"{len(shown):,} of {len(every):,} settings.")
    if len(chosen.metrics) > MAX_METRICS:
        notes.append(f"The first {MAX_METRICS} of {len(chosen.metrics):,} metrics.")
    if len(shown) < len(every) or len(chosen.metrics) > MAX_METRICS:
        notes.append("For all, use sweeps show --format csv.")
    if len(shown):
        yield readable(shown, notes=notes)


def _direction(chosen: Selection, metric: str) -> str | None:
    """Whether a search among them would minimize or maximize the metric."""
    directions = (objectives(run).get(metric) for run in chosen.runs.values())
    return next(filter(None, directions), None)


def _best_first(every: Summary, direction: str) -> np.ndarray:
    """A mean of few repeats, or of those that happened to survive, is no match for the others."""
    counts = every.counts
    keys = {
        "searched": every.settings.get("phase", "search") == "search",
        "lost": counts.drop(columns=["count", "complete"]).any(axis=1),
        "repeats": -counts["count"],
        "loss": every.statistics["mean"].iloc[:, 0] * sign(direction),
    }
    ended = counts["count"] > counts.get("stopped", 0)
    return pd.DataFrame(keys)[ended].sort_values(list(keys)).index.to_numpy()


def _lead(run: Run) -> tuple[str, str] | None:
    """A caption and a figure: the winner's objective, or the range of the first metric's means."""
    if run.trials.empty:
        return None
    if goals := objectives(run):
        name, winners = next(iter(goals)), best(run)
        if winners.empty:
            return None
        scores = winners.get(f"{name}_mean", winners[f"search_{name}"])
        score = scores.max() if goals[name] == "maximize" else scores.min()
        caption = f"best {name} so far" if winners["provisional"].any() else f"best {name}"
        return (caption, text(score)) if pd.notna(score) else None
    means = summary_of(run.trials, run.varying, run.metrics[:1]).statistics["mean"].dropna()
    if means.empty:
        return None
    ends = dict.fromkeys(text(end) for end in (means.min().item(), means.max().item()))
    return f"mean {means.columns[0]}", " to ".join(ends)
