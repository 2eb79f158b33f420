"""The best setting and the best trial of a search or a grid, and the Pareto front."""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import ArrayLike, NDArray

from sweeps.errors import SpecError, suggestion
from sweeps.results.loading import Place, Run, parameter_names
from sweeps.results.metrics import as_numbers
from sweeps.results.summary import summarize
from sweeps.results.where import matching
from sweeps.storage.columns import metric_column

Goals = Mapping[str, str]  # "minimize" or "maximize", by column of the trials
STATISTICS = ("_mean", "_low", "_high", "_std", "_median")


class Winner(NamedTuple):
    """A best setting, with its trials."""

    label: dict[str, Any]  # in a search, its study and candidate
    chosen_on: pd.DataFrame  # the trials that made it win
    reported: pd.DataFrame  # those whose means are reported: in a search, the confirmation
    provisional: bool


def best(
    folder: Place | Run,
    *,
    minimize: str | Sequence[str] | None = None,
    maximize: str | Sequence[str] | None = None,
    where: str | None = None,
) -> pd.DataFrame:
    """A row for the best setting, or for each member of the Pareto front.

    A search has its own objectives, and a winner for each study. For a grid, name the metrics
    under `minimize` or `maximize`. With `where`, only the trials that meet it compete.

    The columns are the parameters, `summarize`'s columns, `provisional` (the sweep has not
    finished, or a search has not confirmed this one)
    and `trial`, the setting's best trial by the first objective. A search adds `study`,
    `candidate` and `search_<objective>`, the score that won, which flatters; its means are those
    of the confirmation trials.
    """
    run = folder if isinstance(folder, Run) else Run(folder)
    goals = _goals(run, minimize, maximize)
    trials = run.trials[matching(run.trials, where)] if where and len(run.trials) else run.trials
    return pd.DataFrame([_row(run, winner, goals) for winner in _winners(run, trials, goals)])


def best_trials(run: Run, goals: Goals) -> pd.DataFrame:
    """The trials of the best setting, the best first. Empty if none has a score.

    In a grid that setting has the best mean of the first of `goals`, and the others break
    ties. In a search it is the winner by the search's own objectives; `goals` then
    choose between several winners.
    """
    if run.trials.empty:
        return run.trials
    goals = {name: way for name, way in goals.items() if _has_numbers(run.trials, name)}
    first = dict(list(goals.items())[:1])
    own = objectives(run)
    winners = list(_winners(run, run.trials, own or first, goals)) if own or first else []
    if not winners:
        return run.trials.iloc[:0]
    ranked = [_ranked(winner, {**own, **goals}) for winner in winners]
    return min(ranked, key=lambda trials: _losses(trials, first).mean(axis=0).tolist())


def objectives(run: Run) -> dict[str, str]:
    """A search's directions, by column of the trials. A grid has none."""
    search = run.spec.get("search") or {"maximize": [], "minimize": []}
    return _by_column(run, search["minimize"], search["maximize"])


def pareto_front(scores: ArrayLike, directions: Iterable[str]) -> NDArray[np.bool_]:
    """Which rows no other row beats or equals in every column. Of equal rows, the first."""
    signs = [sign(direction) for direction in directions]
    losses = np.asarray(scores, float).reshape(-1, len(signs)) * signs
    front: list[int] = []
    for at in np.lexsort(losses.T[::-1]):  # in this order, no row can beat an earlier one
        if not np.isnan(losses[at]).any() and not (losses[front] <= losses[at]).all(axis=1).any():
            front.append(at)
    return np.isin(np.arange(len(losses)), front)


def sign(direction: str) -> int:
    """What turns a score into a loss, of which less is better."""
    return -1 if direction == "maximize" else 1


def score_columns(run: Run) -> list[str]:
    """Where the `candidates` table has the score for each of `objectives`."""
    return score_names([*run.spec["search"]["maximize"], *run.spec["search"]["minimize"]])


def score_names(objectives: Sequence[str]) -> list[str]:
    return ["score"] if len(objectives) == 1 else [f"score_{name}" for name in objectives]


def finished(run: Run) -> bool:
    """Whether a search has used its budget, and has confirmed its winners if it found any."""
    if run.manifest.search:
        return bool(run.manifest.search.get("finished"))
    # Format 1 does not say so itself.
    planned = (run.spec["search"]["candidates"] or 1) * len(run.manifest.studies)
    settled = run.load("candidates", ["state"]).get("state", pd.Series()) != "dropped"
    return bool(settled.sum() == planned and len(run.trials) == len(run.ids))


def _goals(run: Run, minimize: Any, maximize: Any) -> Goals:
    named = _by_column(run, minimize or [], maximize or [])
    if own := objectives(run):
        if named and named != own:
            chosen_on = ", ".join(f"{way} {name}" for name, way in own.items())
            raise SpecError(f"{run.folder} holds a search, whose winner is fixed by: {chosen_on}")
        return own
    if not named:
        raise SpecError(
            f"{run.folder} holds a grid, so name a metric to minimize or maximize; "
            f"it has: {', '.join(run.metrics)}"
        )
    for name in named if len(run.trials) else ():
        if name not in run.metrics and name != "seconds":
            raise SpecError(f"the trials have no metric {name!r}; {suggestion(name, run.metrics)}")
        if as_numbers(run.trials[name]) is None:
            raise SpecError(f"the metric {name!r} is not a number")
    return named


def _by_column(run: Run, minimize: Any, maximize: Any) -> dict[str, str]:
    goals: dict[str, str] = {}
    for direction, names in (("maximize", maximize), ("minimize", minimize)):
        for name in [names] if isinstance(names, str) else names:
            column = metric_column(name, run.manifest.parameters)
            if goals.setdefault(column if column in run.trials else name, direction) != direction:
                raise SpecError(f"{name!r} is named under both minimize and maximize")
    return goals


def _winners(
    run: Run, trials: pd.DataFrame, goals: Goals, ties: Goals | None = None
) -> Iterator[Winner]:
    if trials.empty:
        return iter(())
    if run.spec.get("search"):
        return _search_winners(run, trials.set_index("trial", drop=False), goals)
    return _grid_winners(run, trials, goals, ties or {})


def _grid_winners(run: Run, trials: pd.DataFrame, goals: Goals, ties: Goals) -> Iterator[Winner]:
    """As in a search, a setting cannot win on the mean of the repeats that happened to succeed."""
    keys = [pd.factorize(trials[name])[0] for name in run.varying] or [np.zeros(len(trials))]
    settings = trials.groupby(keys, sort=False).ngroup().to_numpy()
    losses = pd.DataFrame(_losses(trials, {**goals, **ties})).replace(np.inf, np.nan)
    deciding = list(losses.columns[: len(goals)])
    scored = losses[deciding].notna().all(axis=1).groupby(settings).sum()
    means = losses.groupby(settings).mean()[scored == scored.max()]
    means = means.sort_values(list(means.columns), kind="stable")
    for setting in means.index[pareto_front(means[deciding], ["minimize"] * len(goals))]:
        rows = trials[settings == setting]
        yield Winner({}, rows, rows, len(run.trials) < len(run.ids))


def _search_winners(run: Run, trials: pd.DataFrame, goals: Goals) -> Iterator[Winner]:
    candidates = run.load("candidates")
    if candidates.empty:
        return
    present = set(trials.index)
    candidates = candidates[[not present.isdisjoint(ids) for ids in candidates["trials"]]]
    studies = dict(list(candidates.set_index("number").groupby("study")))
    confirming: dict[str, dict[int, list[str]]] = {}
    for winner in run.manifest.winners:
        confirming.setdefault(winner["study"], {})[winner["number"]] = winner["trials"]
    for study in filter(studies.__contains__, run.manifest.studies):
        rows = studies[study]
        chosen = {n: ids for n, ids in confirming.get(study, {}).items() if n in rows.index}
        for number in chosen or _leaders(run, rows, goals):
            planned = chosen.get(number, [])
            searched = trials.loc[[id_ for id_ in rows["trials"][number] if id_ in present]]
            confirmed = run.trials[run.trials["trial"].isin(planned)]
            provisional = not chosen or len(confirmed) < len(planned)
            yield Winner({"study": study, "candidate": number}, searched, confirmed, provisional)


def _leaders(run: Run, candidates: pd.DataFrame, goals: Goals) -> list[int]:
    """The numbers of the best candidates so far: complete ones, or else the furthest trained."""
    rows, scores = candidates[candidates["state"] == "complete"], score_columns(run)
    search = run.spec["search"]
    if rows.empty and search.get("max_steps") and not search.get("require"):
        rows = candidates[candidates["state"].isin(["stopped", "running"])].dropna(subset=scores)
        rows = rows[rows["steps"] == rows["steps"].max()]
    return rows.index[pareto_front(rows[scores], goals.values())].tolist()


def _row(run: Run, winner: Winner, goals: Goals) -> dict[str, Any]:
    averaged = list((run.spec.get("search") or {}).get("average", {}))
    names = [name for name in parameter_names(run.trials) if name not in averaged]
    row = winner.label | {name: winner.chosen_on[name].iloc[0] for name in names}
    if len(winner.reported):
        summary = _summary(winner.reported, run.metrics if averaged else [])
        row |= {f"{key}_trials" if key in row else key: value for key, value in summary.items()}
    for name in goals if winner.label else ():
        row[f"search_{name}"] = _numbers(winner.chosen_on, name).mean()
    ranked = _ranked(winner, goals)
    return row | {"provisional": winner.provisional, "trial": next(iter(ranked["trial"]), None)}


def _summary(trials: pd.DataFrame, averaged: Sequence[str]) -> dict[str, Any]:
    """Folds that share a seed are not independent, so for `averaged` metrics a seed counts once."""
    summary = summarize(trials.reset_index(drop=True), by=[]).to_dict("records")[0]
    if numbers := {name: _numbers(trials, name) for name in averaged if f"{name}_mean" in summary}:
        by_seed = pd.DataFrame(numbers).groupby(trials["seed"]).mean().reset_index(drop=True)
        means = summarize(by_seed, by=[]).to_dict("records")[0]
        summary |= {key: means[key] for key in means if key.endswith(STATISTICS)}
    return {str(key): value for key, value in summary.items() if key != "complete"}


def _ranked(winner: Winner, goals: Goals) -> pd.DataFrame:
    """Its trials that have a score, the best first: the reported ones if there are any."""
    for trials in (winner.reported, winner.chosen_on):
        losses = _losses(trials, goals)
        order = np.lexsort(losses.T[::-1])
        if len(order := order[np.isfinite(losses[order, 0])]):
            return trials.iloc[order]
    return trials.iloc[:0]


def _losses(trials: pd.DataFrame, goals: Goals) -> NDArray[np.float64]:
    """[trial][goal]; infinite where there is no score."""
    columns = [_numbers(trials, name).to_numpy() * sign(way) for name, way in goals.items()]
    losses = np.array(columns, float).reshape(len(goals), len(trials)).T
    return np.where(np.isnan(losses), np.inf, losses)


def _numbers(trials: pd.DataFrame, name: str) -> pd.Series:
    numbers = as_numbers(trials[name]) if name in trials else None
    return pd.Series(np.nan, trials.index) if numbers is None else numbers


def _has_numbers(trials: pd.DataFrame, name: str) -> bool:
    return bool(_numbers(trials, name).notna().any())
