"""A search's winners, with the scores that they made on seeds that the search never saw."""

from collections.abc import Iterator

import pandas as pd

from sweeps.results.best import best, objectives
from sweeps.results.loading import Run, parameter_names
from sweeps.results.summary import as_numbers
from sweeps.trial import FAILURES
from sweeps.views import Item, Table
from sweeps.views.formats import exact, text
from sweeps.views.summary import with_interval


def view(run: Run) -> Iterator[Item]:
    states = run.load("candidates", ["state"])["state"].value_counts()
    counted = ", ".join(f"{count:,} {state}" for state, count in states.items())
    yield f"{states.sum():,} candidates: {counted}."
    winners, goals = best(run), objectives(run)
    if winners.empty:
        unfinished = states.sum() < run.spec["search"]["candidates"] * len(run.manifest.studies)
        yield (
            "No winner yet: the search is unfinished." if unfinished else "Every candidate failed."
        )
        yield from _leaders(run)
        return
    shown = [
        n
        for n in parameter_names(run.trials)
        if n in run.varying or n in run.spec["search"]["space"]
    ]
    frame = winners[["candidate", *shown]].map(exact)
    for name in goals:
        frame[f"{name} in the search"] = winners[f"search_{name}"].map(text)
    for name in dict.fromkeys([*goals, *run.metrics]):
        if f"{name}_mean" in winners and as_numbers(run.trials[name]) is not None:
            ends = winners[[f"{name}_mean", f"{name}_low", f"{name}_high"]].itertuples(index=False)
            frame[name] = [with_interval(*triple) for triple in ends]
    frame["best trial"] = winners["trial"]
    if len(frame) == 1:  # one winner reads better downwards
        frame = pd.DataFrame({"": frame.columns, "best": frame.iloc[0].to_numpy()})
    yield Table("Best candidate" if len(goals) == 1 else "Pareto front", frame, _confirmation(run))


def _leaders(run: Run) -> Iterator[Item]:
    candidates = run.load("candidates", filters=[("state", "==", "complete")])
    if len(candidates):
        goals = objectives(run)
        scores = [name for name in candidates if name == "score" or name.startswith("score_")]
        scores = [name for name in scores if candidates[name].notna().any()]
        ranked = candidates.sort_values(
            scores[0], ascending=next(iter(goals.values())) == "minimize"
        )
        shown = ["number", *(name for name in run.varying if name in candidates), *scores]
        yield Table("Leading so far, unconfirmed", ranked[shown].head(5))


def _confirmation(run: Run) -> str:
    status = run.trials.loc[run.trials["phase"] == "confirm", "status"]
    planned = sum(len(winner["trials"]) for winner in run.manifest.winners)
    if status.empty:
        return "Not confirmed on fresh seeds, so the score flatters."
    done = f"{len(status):,}" + ("" if len(status) == planned else f" of {planned:,}")
    lost = status.isin([*FAILURES, "diverged"]).sum()
    warning = (
        f" {lost:,} of them failed or diverged, and have no score in the means." if lost else ""
    )
    return f"Means and 95% intervals of {done} trials on seeds that the search never saw.{warning}"
