"""A search's history, its scores against each parameter, their importances and the Pareto front."""

import json
import warnings
from collections.abc import Iterator
from functools import partial
from itertools import combinations, cycle
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import pandas as pd

from sweeps.results.loading import Run
from sweeps.views import Item, Picture
from sweeps.views.plots.axes import (
    COLOURS,
    Axis,
    drawable,
    footnote,
    label,
    legend,
    panels,
    scale_for,
    setting_names,
    size_for,
)

if TYPE_CHECKING:
    from matplotlib.axes import Axes
    from matplotlib.figure import Figure

MAX_OBJECTIVES = 4
MAX_PARAMETERS = 12
ENOUGH = 20  # scored candidates in a study, for importances
MAX_WEIGHED = 2000


class Goal(NamedTuple):
    name: str
    column: str
    direction: str


class Study(NamedTuple):
    name: str
    colour: str
    rows: pd.DataFrame  # its candidates, in order

    @property
    def complete(self) -> pd.DataFrame:
        return self.rows[self.rows["state"] == "complete"]


def pictures(run: Run) -> Iterator[Item]:
    candidates, search = run.load("candidates"), run.spec["search"]
    if candidates.empty or (candidates["state"] == "failed").all():
        return
    named = [(name, way) for way in ("maximize", "minimize") for name in search[way]]
    goals = [Goal(name, f"score_{name}" if named[1:] else "score", way) for name, way in named]
    shown = goals[:MAX_OBJECTIVES]
    candidates = candidates.assign(**{g.column: drawable(candidates[g.column]) for g in goals})
    studies = _studies(run, candidates)
    if len(studies) < len(run.manifest.studies):
        yield f"The plots show {len(studies)} of {len(run.manifest.studies):,} studies."
    space = pd.DataFrame(map(json.loads, candidates["proposal"]), candidates.index)
    space = space[[name for name in space if space[name].astype(str).nunique() > 1]]
    space = space.apply(lambda column: column.map(str) if column.dtype == object else column)
    logs = {k for k, v in search["space"].items() if isinstance(v, dict) and v.get("log")}

    if pairs := list(combinations(shown, 2)):
        yield Picture(
            "pareto", "Pareto front", partial(_fronts, studies, goals, pairs), size_for(len(pairs))
        )
    yield Picture(
        "history", "The search's history", partial(_history, studies, shown), size_for(len(shown))
    )
    if space.empty:
        return
    if weighed := [study for study in studies if study.rows[goals[0].column].count() >= ENOUGH]:
        width, height = size_for(len(shown))
        draw = partial(_importances, weighed, shown, space, logs)
        yield Picture(
            "importances",
            "Which parameters matter",
            draw,
            (width, max(height, 0.25 * space.shape[1])),
        )
    for goal in shown:
        first = space.iloc[:, :MAX_PARAMETERS]
        draw, size = partial(_slices, studies, goal, first, logs), size_for(first.shape[1], 4)
        yield Picture(f"{goal.name}-slices", f"{goal.name} against each parameter", draw, size)


def importances(rows: pd.DataFrame, goal: Goal, space: pd.DataFrame, logs: set[str]) -> pd.Series:
    """Optuna's PED-ANOVA. Pruned and failed candidates count too: they show where it is bad."""
    import optuna

    rows = rows.iloc[:: -(-len(rows) // MAX_WEIGHED)]
    ranks = rows[goal.column].rank(ascending=goal.direction == "minimize", na_option="bottom")
    kinds: dict[str, Any] = {}
    for name, column in space.items():
        if Axis.of(column).measured:
            kinds[str(name)] = optuna.distributions.FloatDistribution(
                column.min(), column.max(), name in logs
            )
        else:
            kinds[str(name)] = optuna.distributions.CategoricalDistribution(
                column.unique().tolist()
            )
    proposals = space.loc[rows.index].to_dict("records")
    study = _optuna_study(
        ["minimize"],
        [
            {"value": r, "params": p, "distributions": kinds}
            for r, p in zip(ranks, proposals, strict=True)
        ],
    )
    evaluator = optuna.importance.PedAnovaImportanceEvaluator(target_quantile=0.2)
    with warnings.catch_warnings(action="ignore"):  # that equal scores give equal importances
        return pd.Series(optuna.importance.get_param_importances(study, evaluator=evaluator))


def front(rows: pd.DataFrame, goals: list[Goal]) -> pd.DataFrame:
    scores = rows[[goal.column for goal in goals]].to_numpy(float).tolist()
    study = _optuna_study([goal.direction for goal in goals], [{"values": s} for s in scores])
    return rows.iloc[[trial.number for trial in study.best_trials]]


def _optuna_study(directions: list[Any], trials: list[dict[str, Any]]) -> Any:
    """In memory: the journal may be far away, and may hold an earlier spec's candidates too."""
    import optuna

    from sweeps.worker.optuna_trial import quiet_optuna

    with quiet_optuna():
        study = optuna.create_study(directions=directions, sampler=optuna.samplers.RandomSampler())
    study.add_trials(optuna.trial.create_trial(**trial) for trial in trials)
    return study


def _studies(run: Run, candidates: pd.DataFrame) -> list[Study]:
    """Named by their grid points."""
    groups = dict(list(candidates.groupby("study")))
    chosen = [groups[name] for name in run.manifest.studies if name in groups][: len(COLOURS)]
    fixed = [name for name in run.manifest.parameters if name not in run.spec["search"]["space"]]
    firsts = pd.concat(rows.head(1) for rows in chosen)
    points = {name: firsts.get(f"parameter_{name}", firsts.get(name)) for name in fixed}
    names = setting_names(pd.DataFrame(points, firsts.index))
    return [Study(label(name, 70), *rest) for name, *rest in zip(names, cycle(COLOURS), chosen)]


def _dots(axes: "Axes", study: Study, x: Any, y: Any, alpha: float = 0.7) -> Any:
    x, y, state = np.asarray(x, float), np.asarray(y, float), study.rows["state"].to_numpy()
    style: dict[str, Any] = {"s": 18 if len(x) < 1000 else 5, "ec": study.colour, "alpha": alpha}
    axes.scatter(x[state == "pruned"], y[state == "pruned"], fc="none", lw=0.7, **style)
    return axes.scatter(
        x[state == "complete"], y[state == "complete"], fc=study.colour, lw=0, **style
    )


def _failures(axes: "Axes", study: Study, x: Any) -> None:
    """They have no score, so they stand along the top."""
    failed = np.asarray(x, float)[study.rows["state"] == "failed"]
    where = axes.get_xaxis_transform()
    axes.plot(
        failed,
        np.ones(len(failed)),
        "x",
        color=study.colour,
        ms=4,
        transform=where,
        clip_on=False,
        in_layout=False,
    )


def _scored(studies: list[Study], goal: Goal) -> tuple[str, str]:
    scores = pd.concat(study.rows[goal.column] for study in studies)
    return f"{label(goal.name, 28)} ({goal.direction})", scale_for(scores)


def _finish(figure: "Figure", studies: list[Study], *notes: str) -> None:
    from matplotlib.patches import Patch

    if len(studies) > 1:
        legend(figure, {study.name: Patch(color=study.colour) for study in studies})
    footnote(figure, *notes)


def _marks(studies: list[Study], crosses: bool = True) -> str:
    states = set(pd.concat(study.rows["state"] for study in studies))
    marks = ["Each dot is a candidate's mean"]
    marks += ["hollow: pruned after a few repeats"] * ("pruned" in states)
    return "; ".join(marks + ["crosses: failed"] * (crosses and "failed" in states))


def _history(studies: list[Study], goals: list[Goal], figure: "Figure") -> None:
    for axes, goal in zip(panels(figure, len(goals)), goals, strict=True):
        for study in studies:
            _dots(axes, study, study.rows["number"], study.rows[goal.column], alpha=0.55)
            _failures(axes, study, study.rows["number"])
            scores = study.complete[goal.column]
            best = scores.cummax() if goal.direction == "maximize" else scores.cummin()
            best = best.reindex(study.rows.index).ffill()
            axes.step(study.rows["number"], best, where="post", color=study.colour)
        name, scale = _scored(studies, goal)
        axes.set(xlabel="candidate", ylabel=name, yscale=scale)
    _finish(figure, studies, _marks(studies), "the line is the best so far")


def _slices(
    studies: list[Study], goal: Goal, space: pd.DataFrame, logs: set[str], figure: "Figure"
) -> None:
    every = panels(figure, space.shape[1], 4, sharey=True)
    for axes, (name, column) in zip(every, space.items(), strict=True):
        if (axis := Axis.of(column)).measured:
            axes.set(xlabel=label(name), xscale="log" if name in logs else "linear")
        else:
            axis.along(axes)
            jitter = np.random.default_rng(0).uniform(-0.2, 0.2, len(column))
            column = pd.Series(np.where(axis.codes < 0, np.nan, axis.codes + jitter), column.index)
        for study in studies:
            _dots(axes, study, column[study.rows.index], study.rows[goal.column])
            _failures(axes, study, column[study.rows.index])
    name, scale = _scored(studies, goal)
    every[0].set(ylabel=name, yscale=scale)
    _finish(figure, studies, _marks(studies))


def _importances(
    studies: list[Study], goals: list[Goal], space: pd.DataFrame, logs: set[str], figure: "Figure"
) -> None:
    height = 0.7 / len(studies)
    for axes, goal in zip(panels(figure, len(goals)), goals, strict=True):
        shares = pd.DataFrame([importances(study.rows, goal, space, logs) for study in studies])
        shares = shares[shares.mean().sort_values().index]
        places = np.arange(shares.shape[1])
        for at, study in enumerate(studies):
            shift = ((len(studies) - 1) / 2 - at) * height
            axes.barh(places + shift, shares.iloc[at], height, color=study.colour)
        axes.set_yticks(places, [label(name, 28) for name in shares])
        axes.set(xlabel=f"importance for {label(goal.name, 28)}", xlim=(0, 1))
        axes.grid(False, axis="y")
    _finish(figure, studies, "PED-ANOVA: how far the best fifth of the candidates differ from all")


def _fronts(
    studies: list[Study], goals: list[Goal], pairs: list[tuple[Goal, Goal]], figure: "Figure"
) -> None:
    fronts = [front(study.complete, goals) for study in studies]
    for axes, (x, y) in zip(panels(figure, len(pairs)), pairs, strict=True):
        for study, best in zip(studies, fronts, strict=True):
            _dots(axes, study, study.rows[x.column], study.rows[y.column], alpha=0.3)
            # From the worst x to the best, each point holds until the one before it.
            best = best.sort_values(x.column, ascending=x.direction == "maximize")
            line = "-" if len(goals) == 2 else ""
            axes.plot(
                best[x.column],
                best[y.column],
                f"o{line}",
                color=study.colour,
                ms=5,
                lw=1,
                drawstyle="steps-pre",
            )
        (xlabel, xscale), (ylabel, yscale) = _scored(studies, x), _scored(studies, y)
        axes.set(xlabel=xlabel, xscale=xscale, ylabel=ylabel, yscale=yscale)
    _finish(
        figure,
        studies,
        _marks(studies, crosses=False),
        "bold: no other is better on every objective",
    )
