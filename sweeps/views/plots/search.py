"""A search's history, its scores against each parameter, their importances and the Pareto front."""

from collections.abc import Iterator, Sequence
from functools import partial
from itertools import combinations
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from sweeps.results import importance
from sweeps.results.best import pareto_front
from sweeps.results.loading import Run
from sweeps.views import Item, Picture
from sweeps.views.plots import parallel, stopping
from sweeps.views.plots.axes import Axis, label, panels, scale_for, size_for
from sweeps.views.plots.studies import Studies, Study

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_OBJECTIVES = 4
MAX_PARAMETERS = 12
HOLLOW = {  # the states that have a score and cannot win
    "stopped": "stopped early",
    "pruned": "pruned",
    "infeasible": "broke a requirement",
}


def pictures(runs: Sequence[Run]) -> Iterator[Item]:
    studies = Studies(runs)
    if len(studies.shown) < studies.total:
        yield f"The plots show {len(studies.shown)} of {studies.total:,} studies."
    scored = [g for g in studies.goals if any(s.scores[g].notna().any() for s in studies.shown)]
    if not (goals := scored[:MAX_OBJECTIVES]):
        yield from stopping.pictures(studies)
        return
    pairs = [
        (x, y)
        for x, y in combinations(goals, 2)
        if any(len(study.scores[[x, y]].dropna()) for study in studies.shown)
    ]
    if pairs:
        draw = partial(_fronts, studies, pairs)
        yield Picture("pareto", "Pareto front", draw, size_for(len(pairs)))
    draw = partial(_history, studies, goals)
    yield Picture("history", "The search's history", draw, size_for(len(goals)))
    if shares := {goal: found for goal in goals if len(found := _importances(studies, goal))}:
        width, height = size_for(len(shares))
        size = (width, max(height, 0.25 * studies.space.shape[1]))
        draw = partial(_importance_bars, studies, shares)
        yield Picture("importances", "Which parameters matter", draw, size)
    yield from stopping.pictures(studies)
    if names := list(studies.space)[:MAX_PARAMETERS]:
        draw = partial(parallel.draw, studies, names, goals)
        yield Picture("parallel", "Parallel coordinates", draw, (11.4, 4.6))
        for goal in goals:
            draw, size = partial(_slices, studies, goal, names), size_for(len(names), 4)
            yield Picture(f"{goal}-slices", f"{goal} against each parameter", draw, size)


def _importances(studies: Studies, goal: str) -> pd.DataFrame:
    """A row of shares for each study that has enough candidates, by its position."""
    logs = [name for name in studies.space if studies.is_log(name)]
    found = {}
    for at, study in enumerate(studies.shown):
        settled = ~study.having("running")
        if study.parameters.empty or study.scores[goal].isna().all():
            continue
        shares = importance.importances(
            study.parameters[settled],
            study.scores[goal][settled],
            studies.goals[goal],
            logs,
            steps=study.rows["steps"][settled] if study.having("stopped").any() else None,
        )
        if shares is not None:
            found[at] = shares
    return pd.DataFrame(found).T


def _dots(axes: "Axes", study: Study, x: Any, y: Any, alpha: float = 0.7) -> None:
    x, y = np.asarray(x, float), np.asarray(y, float)
    hollow, solid = study.having(*HOLLOW), study.having("complete")
    style: dict[str, Any] = {"s": 18 if len(x) < 1000 else 5, "ec": study.colour, "alpha": alpha}
    axes.scatter(x[hollow], y[hollow], fc="none", lw=0.7, **style)
    axes.scatter(x[solid], y[solid], fc=study.colour, lw=0, **style)


def _failures(axes: "Axes", study: Study, x: Any) -> None:
    """They have no score, so they stand along the top."""
    failed = np.asarray(x, float)[study.having("failed")]
    style: dict[str, Any] = {"color": study.colour, "ms": 4, "clip_on": False, "in_layout": False}
    axes.plot(failed, np.ones(len(failed)), "x", transform=axes.get_xaxis_transform(), **style)


def _score_axis(studies: Studies, goal: str) -> tuple[str, str]:
    """Its label and its scale."""
    scores = pd.concat(study.scores[goal] for study in studies.shown)
    return f"{label(goal, 28)} ({studies.goals[goal]})", scale_for(scores)


def _marks(studies: Studies, crosses: bool = True) -> str:
    states = set(pd.concat(study.rows["state"] for study in studies.shown))
    marks = ["Each dot is a candidate's mean"]
    if hollow := [words for state, words in HOLLOW.items() if state in states]:
        marks.append(f"hollow: {' or '.join(hollow)}")
    if crosses and "failed" in states:
        marks.append("crosses: failed")
    return "; ".join(marks)


def _history(studies: Studies, goals: list[str], figure: "Figure") -> None:
    for axes, goal in zip(panels(figure, len(goals)), goals, strict=True):
        for study in studies.shown:
            _dots(axes, study, study.rows["number"], study.scores[goal], alpha=0.55)
            _failures(axes, study, study.rows["number"])
            scores = study.scores[goal].where(study.having("complete"))
            best = scores.cummax() if studies.goals[goal] == "maximize" else scores.cummin()
            axes.step(study.rows["number"], best.ffill(), where="post", color=study.colour)
        name, scale = _score_axis(studies, goal)
        axes.set(xlabel="candidate", ylabel=name, yscale=scale)
        axes.locator_params(axis="x", integer=True)
    studies.finish(figure, _marks(studies), "the line is the best so far")


def _slices(studies: Studies, goal: str, names: list[str], figure: "Figure") -> None:
    every = panels(figure, len(names), 4, sharey=True)
    for axes, name in zip(every, names, strict=True):
        column = studies.space[name]
        if Axis.of(column.dropna()).measured:  # a candidate that has no use for it gets no dot
            axes.set(xlabel=label(name), xscale="log" if studies.is_log(name) else "linear")
            places = column.to_numpy(float, na_value=np.nan)
        else:
            axis = Axis.of(column)
            axis.along(axes)
            jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(column))
            places = np.where(axis.codes < 0, np.nan, axis.codes + jitter)
        for study in studies.shown:
            _dots(axes, study, places[study.rows.index], study.scores[goal])
            _failures(axes, study, places[study.rows.index])
    name, scale = _score_axis(studies, goal)
    every[0].set(ylabel=name, yscale=scale)
    studies.finish(figure, _marks(studies))


def _importance_bars(studies: Studies, by_goal: dict[str, pd.DataFrame], figure: "Figure") -> None:
    for axes, (goal, shares) in zip(panels(figure, len(by_goal)), by_goal.items(), strict=True):
        shares = shares[shares.mean().sort_values().index]
        places, height = np.arange(shares.shape[1]), 0.7 / len(shares)
        for row, at in enumerate(shares.index):
            shift = ((len(shares) - 1) / 2 - row) * height
            axes.barh(places + shift, shares.loc[at], height, color=studies.shown[at].colour)
        axes.set_yticks(places, [label(name, 28) for name in shares])
        axes.set(xlabel=f"importance for {label(goal, 28)}", xlim=(0, 1))
        axes.grid(False, axis="y")
    studies.finish(figure, importance.METHOD)


def _fronts(studies: Studies, pairs: list[tuple[str, str]], figure: "Figure") -> None:
    for axes, (x, y) in zip(panels(figure, len(pairs)), pairs, strict=True):
        for study in studies.shown:
            _dots(axes, study, study.scores[x], study.scores[y], alpha=0.3)
            scores = study.scores[study.having("complete")].dropna(axis=1, how="all")
            if x not in scores or y not in scores:
                continue
            front = scores[pareto_front(scores, map(studies.goals.__getitem__, scores))]
            # From the worst x to the best, each point holds until the one before it.
            front = front.sort_values(x, ascending=studies.goals[x] == "maximize")
            style: dict[str, Any] = {"ms": 5, "lw": 1, "drawstyle": "steps-pre"}
            line = "o-" if scores.shape[1] == 2 else "o"
            axes.plot(front[x], front[y], line, color=study.colour, **style)
        (xlabel, xscale), (ylabel, yscale) = _score_axis(studies, x), _score_axis(studies, y)
        axes.set(xlabel=xlabel, xscale=xscale, ylabel=ylabel, yscale=yscale)
    bold = "bold: no other is better on every objective"
    studies.finish(figure, _marks(studies, crosses=False), bold)
