"""How far a sweep is, whether it is running, and which of its trials are."""

import time
from typing import Any, NamedTuple

import pandas as pd

from sweeps.results.best import finished
from sweeps.results.loading import Run
from sweeps.storage.columns import metric_column
from sweeps.storage.manifest import Manifest

SILENT_SECONDS = 45  # a run that lives updates its manifest much more often than this


class Status(NamedTuple):
    done: int
    planned: int | None  # unknown for a search that only time limits
    unit: str  # trials, candidates or steps
    finished: bool


def status_of(run: Run) -> Status:
    """Of the latest spec."""
    search, progress = run.spec.get("search"), run.manifest.progress
    if not search:
        planned = len(run.ids)
        stored = run.trials["trial"].astype("str")
        done = int(stored.isin(run.ids.to_pandas()).sum()) if run.all else len(stored)
        return Status(done, planned or None, "trials", 0 < planned <= done)
    decided = bool(run.manifest.studies) and finished(run)  # a new search names them a moment later
    if progress.get("unit") == "steps":
        return Status(progress["done"], progress["total"], "steps", decided)
    states = run.table("candidates", ["state"], all=False).to_pydict().get("state", [])
    done = sum(state not in ("running", "dropped") for state in states)
    planned = (search["candidates"] or 0) * len(run.manifest.studies)
    return Status(done, planned or None, "candidates", decided)


def is_running(manifest: Manifest) -> bool:
    """A run that was killed could not say so, and counts as running until its silence tells."""
    silence = time.time() - manifest.progress.get("updated", 0)
    return not has_ended(manifest) and silence < SILENT_SECONDS


def has_ended(manifest: Manifest) -> bool:
    """Whether the latest run, if any, recorded its end."""
    return not manifest.runs or "seconds" in manifest.runs[-1]


def running_trials(manifest: Manifest) -> list[dict[str, Any]]:
    """Each with its trial, setting, repeat, step, metrics, last printed lines and seconds."""
    return manifest.progress.get("running", []) if is_running(manifest) else []


def running_rows(run: Run) -> pd.DataFrame:
    """The running trials with the columns of stored ones, and their latest metrics.

    The cells are Python objects. Parameters that the spec fixes are not among the columns.
    """
    parameters = run.manifest.parameters
    rows = [
        {metric_column(name, parameters): value for name, value in trial["metrics"].items()}
        | trial["setting"]
        | {name: trial[name] for name in ("trial", "repeat", "seconds")}
        | {"status": "running"}
        for trial in running_trials(run.manifest)
    ]
    return pd.DataFrame(rows, dtype=object)
