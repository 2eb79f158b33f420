"""A search's winners, with the scores that they made on seeds that the search never saw."""

from collections.abc import Iterator

import pandas as pd

from sweeps.results.best import best, finished, objectives
from sweeps.results.loading import Run, parameter_names
from sweeps.trial import FAILURES
from sweeps.views import Item, Table
from sweeps.views.formats import rounded, text
from sweeps.views.summary import CELLS, MAX_METRICS, MAX_ROWS, TITLES


def view(run: Run) -> Iterator[Item]:
    return outcome(run, "interval")


def outcome(run: Run, stat: str) -> Iterator[Item]:
    """`stat` is one of the summary's."""
    states = run.load("candidates", ["state"]).get("state", pd.Series()).value_counts()
    counted = ", ".join(f"{count:,} {state}" for state, count in states.items())
    yield f"{states.sum():,} candidates{': ' if counted else ''}{counted}."
    winners, goals = best(run), objectives(run)
    if winners.empty:
        yield "There is no winner." if finished(run) else "No winner yet: the search is unfinished."
        return
    frame = _readable(run, winners.head(MAX_ROWS), stat)
    if len(frame) == 1:  # one winner reads better downwards
        frame = pd.DataFrame({"": frame.columns, "best": frame.iloc[0].to_numpy()})
    title = "Best candidate" if len(goals) == 1 else "Pareto front"
    notes = [_confirmation(run, stat), "For every digit, use sweeps best."]
    if winners["provisional"].any():
        title += " so far (provisional)"
    if len(winners) > MAX_ROWS:
        notes.insert(0, f"The first {MAX_ROWS} of {len(winners):,}.")
    yield Table(title, frame, " ".join(notes))


def _readable(run: Run, winners: pd.DataFrame, stat: str) -> pd.DataFrame:
    """The objectives, the parameters, and then the other metrics."""
    goals, space = objectives(run), run.spec["search"].get("space") or {}
    means, (write, kinds) = {}, CELLS[stat]
    for name in dict.fromkeys([*goals, *run.metrics[:MAX_METRICS]]):
        if f"{name}_mean" in winners:
            means[name] = list(map(write, *(winners[f"{name}_{kind}"] for kind in kinds)))
    scores = {name: means.pop(name) for name in goals if name in means}
    scores |= {
        f"{name} in the search": list(map(text, winners[f"search_{name}"])) for name in goals
    }
    names = [n for n in parameter_names(run.trials) if n in run.varying or n in space]
    settings = rounded(winners.filter(names).dropna(axis=1, how="all"))
    where = {"candidate": winners["candidate"], "best trial": winners["trial"]}
    parts = [scores, settings, means, where]
    return pd.concat([pd.DataFrame(part, winners.index) for part in parts], axis=1)


def _confirmation(run: Run, stat: str) -> str:
    status = run.trials.loc[run.trials["phase"] == "confirm", "status"]
    planned = sum(len(winner["trials"]) for winner in run.manifest.winners)
    if status.empty:
        return "Not confirmed on fresh seeds, so the score flatters."
    done = f"{len(status):,}" + ("" if len(status) == planned else f" of {planned:,}")
    lost = status.isin([*FAILURES, "diverged"]).sum()
    warning = (
        f" {lost:,} of them failed or diverged, and have no score in the means." if lost else ""
    )
    if planned == 1:
        return f"One trial, on a seed that the search never saw.{warning}"
    return f"{TITLES[stat]}, of {done} trials on seeds that the search never saw.{warning}"
