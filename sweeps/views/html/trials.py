"""The data behind the report's table of trials. Its size does not grow with the sweep."""

from typing import Any

import numpy as np
import pandas as pd

from sweeps.errors import printable
from sweeps.results.loading import Run
from sweeps.results.metrics import as_numbers
from sweeps.results.selection import Selection
from sweeps.results.status import running_rows, running_trials
from sweeps.results.steps import curve_tables, printed_by, steps_of, thinned
from sweeps.trial import RESERVED
from sweeps.views.failures import cause
from sweeps.views.formats import clipped, exact, last_lines, text

MAX_ROWS = 2500
MAX_CELLS = 40_000
MAX_CELL = 100  # characters
MAX_PARAMETERS = 20
MAX_METRICS = 20
FEW_LEVELS = 10  # values of a parameter, which are not rounded if two would look alike
MAX_CURVES = 6  # of a trial
MAX_POINTS = 200  # of a curve
ALL_POINTS = 150_000  # that the curves share
MAX_TEXT = 4000  # characters of an error, or of printed output
ALL_TEXT = 500_000  # that the errors share; and again, the printed output
PRINTED_LINES = 20


def table_data(chosen: Selection) -> dict[str, Any]:
    """The `columns`, and `rows` of text; by a row's key, its `details`; and the `texts` of those.

    A row is its key and then its cells. Details have `curves`, and the positions in `texts` of
    the `error` and of what was `printed`, since many trials have the same.
    """
    running = _running(chosen)
    swept = [name for name in chosen.parameters if name in running]
    parameters = list(dict.fromkeys([*chosen.varying, *swept]))
    known = {*RESERVED, *chosen.parameters}
    metrics = list(dict.fromkeys([*chosen.metrics, *(n for n in running if n not in known)]))
    facts = [n for n in ("phase", "repeat") if chosen.trials[n].nunique() > 1]
    facts += ["candidate"] if "candidate" in chosen.trials else []
    names = ["trial", "status", *metrics[:1], *parameters[:MAX_PARAMETERS]]
    names += [*metrics[1:MAX_METRICS], *facts, "seconds"]

    most = min(MAX_ROWS, MAX_CELLS // len(names))
    stored = _sample(chosen, most)
    notes = []
    if len(chosen.trials) > most:
        notes.append(
            f"{len(stored):,} of {len(chosen.trials):,} trials: the extremes of "
            f"{(metrics or ['seconds'])[0]}, failures, and a sample of the rest."
        )
    if len(metrics) > MAX_METRICS or len(parameters) > MAX_PARAMETERS:
        notes.append(f"At most {MAX_PARAMETERS} parameters and {MAX_METRICS} metrics.")
    if notes:
        notes.append("For all, use sweeps show --trials.")

    wanted = [name for name in [*names, "error"] if name in stored]
    rows = pd.concat([running, stored[wanted].astype(object)], ignore_index=True)
    rows = rows.reindex(columns=[*names, "error"]).astype(object)
    rows["error"] = rows["error"].fillna("")
    folders = chosen.folders_of(rows)
    keys = [f"{folder}/{trial}" for folder, trial in zip(folders, rows["trial"], strict=True)]
    return {
        **_cells(rows, keys, parameters[:MAX_PARAMETERS]),
        **_details(chosen, rows, keys, metrics),
        "note": " ".join(notes),
    }


def _running(chosen: Selection) -> pd.DataFrame:
    frames = [running_rows(run) for run in chosen.runs.values()]
    if chosen.several:
        frames = [f.assign(sweep=name) for f, name in zip(frames, chosen.runs, strict=True)]
    return pd.concat(frames, ignore_index=True)


def _sample(chosen: Selection, most: int) -> pd.DataFrame:
    """At most so many of the stored trials, without the old row of one that is running again."""
    trials = chosen.trials
    for name, run in chosen.runs.items():
        if again := [trial["trial"] for trial in running_trials(run.manifest)]:
            trials = trials[~(trials["trial"].isin(again) & (chosen.folders_of(trials) == name))]
    if len(trials) <= most:
        return trials
    # By id, which is a hash, so that the sample hardly changes while the sweep runs.
    shuffled = np.argsort(trials["trial"].str[-6:].to_numpy("S6"), kind="stable")
    status = trials["status"].iloc[shuffled]
    parts = [shuffled[~status.isin(["ok", "stopped"]).to_numpy()][: most // 5]]
    parts.append(np.flatnonzero(trials["phase"] == "confirm")[: most // 5])
    if (lead := as_numbers(trials[(chosen.metrics or ["seconds"])[0]])) is not None:
        lead = lead.where(trials["status"] != "stopped").reset_index(drop=True)
        parts += [lead.nsmallest(most // 5).index, lead.nlargest(most // 5).index]
    return trials.iloc[np.sort(pd.unique(np.concatenate([*parts, shuffled[:most]]))[:most])]


def _cells(rows: pd.DataFrame, keys: list[str], parameters: list[str]) -> dict[str, Any]:
    """Values in full, for sorting. The page rounds a column unless it is marked `exact`."""
    cells = rows.drop(columns="error").map(lambda value: clipped(exact(value), MAX_CELL))
    cells["seconds"] = rows["seconds"].map(text)
    if (rows["error"] != "").any():
        cells["error"] = [clipped(text(cause(error)[1]), MAX_CELL) for error in rows["error"]]
    columns = []
    for name, column in rows.reindex(columns=cells.columns).items():
        has_floats = any(isinstance(value, float) and value == value for value in column)
        levels = cells[name].nunique()
        in_full = name in parameters and column.map(text).nunique() < levels <= FEW_LEVELS
        columns.append({"name": name, "exact": in_full or not has_floats})
    listed = cells.to_numpy().tolist()
    return {"columns": columns, "rows": [[k, *row] for k, row in zip(keys, listed, strict=True)]}


def _details(
    chosen: Selection, rows: pd.DataFrame, keys: list[str], metrics: list[str]
) -> dict[str, Any]:
    errors = {key: error for key, error in zip(keys, rows["error"], strict=True) if error}
    printed, curves = {}, {}
    for folder, own in rows.groupby(chosen.folders_of(rows))["trial"]:
        run, trials = chosen.runs[str(folder)], own.tolist()
        ends = printed_by(run, trials, 4 * MAX_TEXT)
        ends |= {trial["trial"]: trial["printed"] for trial in running_trials(run.manifest)}
        for trial, end in ends.items():
            printed[f"{folder}/{trial}"] = "\n".join(last_lines(end, PRINTED_LINES))
        for trial, drawn in _curves(run, trials, metrics, ALL_POINTS // len(chosen.runs)).items():
            curves[f"{folder}/{trial}"] = drawn

    details: dict[str, dict[str, Any]] = {key: {"curves": drawn} for key, drawn in curves.items()}
    texts: dict[str, int] = {}
    for kind, by_key in (("error", errors), ("printed", printed)):
        most = min(MAX_TEXT, ALL_TEXT // max(len(set(by_key.values())), 1))
        for key, whole in by_key.items():
            end = printable(whole if len(whole) <= most else f"…{whole[-most:]}")
            details.setdefault(key, {})[kind] = texts.setdefault(end, len(texts))
    return {"details": details, "texts": list(texts)}


def _curves(run: Run, trials: list[str], metrics: list[str], points: int) -> dict[str, list[Any]]:
    """By trial: for each curve its name, the name of its steps, the steps and the values."""
    curves: dict[str, list[Any]] = {}
    for table in curve_tables(run, metrics):
        rows = steps_of(run, table, [trial for trial in trials if trial not in curves], MAX_CURVES)
        series = list(table.series(rows))[:MAX_CURVES]
        count = max(len(series) * rows["trial"].nunique(), 1)
        most = int(np.clip(points // (2 * count), 4, MAX_POINTS))
        for name, values in series:
            kept = thinned(values, "trial", most)
            steps, numbers = _short(kept["step"], 12), _short(kept["value"], 5)
            for trial, at in kept.groupby("trial").indices.items():
                curve = [text(name), text(table.step), steps[at].tolist(), numbers[at].tolist()]
                curves.setdefault(str(trial), []).append(curve)
    return curves


def _short(numbers: pd.Series, digits: int) -> np.ndarray:
    """Rounded, so that they take few characters."""
    near = [float(f"{number:.{digits}g}") for number in numbers.clip(-1e300, 1e300)]
    return np.array([int(n) if n.is_integer() and abs(n) < 1e15 else n for n in near], object)
