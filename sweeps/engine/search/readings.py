"""What a search knows of its trials, from this run and from the folder."""

import math
from array import array
from collections import Counter
from collections.abc import Iterable, Mapping
from difflib import get_close_matches
from typing import Any

import pyarrow.compute as pc

from sweeps.engine.search.candidate import Reading
from sweeps.errors import SpecError, brief, suggestion
from sweeps.planning.search import Search
from sweeps.storage import columns
from sweeps.storage.store import Store
from sweeps.trial import FAILURES, Logged, Outcome, Task

PATIENCE = 16  # trials that succeed without a metric, before it is taken for a mistake
SILENT = 5  # and that succeed before any trial has logged a step
MOST_CALLS = 100_000  # of `log` in one trial, before any trial has logged the objective
TYPO = 0.8  # how alike two names must be, for that to be taken for the mistake at once

ByStep = dict[int, Reading]  # by the step that the trial was asked for; 0 without `max_steps`


class Readings:
    """Each trial's readings and its curve. It also refuses metrics that the trials do not give."""

    def __init__(self, search: Search, store: Store, again: set[str], keeps: bool) -> None:
        """again: failed trials that are to run again.

        keeps: whether readings hold more than a trial's row, and so are stored with the candidates.
        """
        self.search, self.metrics, self.again = search, search.metrics, again
        self.keeps = keeps or search.score == "best"
        self.stored: set[str] = set()  # the trials that have a row
        self.final: dict[str, Reading] = {}  # from the rows of those that will not go on
        self.by_step: dict[str, ByStep] = {}
        self.curves: dict[str, array[float]] = {}  # of the first objective, from step 1
        self.unclaimed: dict[str, list[array[float]]] = {}  # stored curves of all the metrics
        self.has_checkpoints = bool(store.manifest.checkpoints)
        self.returned_names: set[str] = set()
        self.logged_names: set[str] = set()
        self.successes = 0
        self.calls: Counter[str] = Counter()  # of `log` by trial, until the objectives have come
        self.miscounted: set[str] = (
            set()
        )  # trials of release 0.2 with steps that lack the objective
        self._read_rows(store)
        self._read_curves(store)

    def get(self, trial: str, step: int | None) -> Reading | None:
        """None if the trial has yet to get there."""
        known = self.by_step.get(trial, {})
        ended = (reading for reading in known.values() if reading.state != "paused")
        reading = known.get(step or 0) or next(ended, None)
        if not reading and trial in self.unclaimed and (reading := self._recovered(trial, step)):
            self.by_step.setdefault(trial, {})[step or 0] = reading
        return reading or self.final.get(trial)

    def has_run(self, trial: str) -> bool:
        return trial in self.stored and trial not in self.again

    def restore(self, trial: str, readings: ByStep) -> None:
        """Take up an earlier run's readings, unless the trial has been dropped since."""
        if trial in self.miscounted:
            raise SpecError(
                "search: this study counted every call of sweeps.log as a step, and now only "
                f"those count that carry {self.metrics[0]!r}. Set max_steps to how often a full "
                "trial logs that, which starts a new study; if it is that already, add --fresh"
            )
        if trial in self.stored:
            retried = trial in self.again
            kept = {step: r for step, r in readings.items() if not retried or r.state == "paused"}
            self.by_step[trial] = kept
            self.unclaimed.pop(trial, None)

    def logged(self, trial: str, rows: Logged) -> None:
        curve, last = self.curves.setdefault(trial, array("d")), self.search.max_steps
        if rows.replaces:
            del curve[rows.steps[0] - 1 :]
        for step, metrics in zip(rows.steps, rows.metrics, strict=True):
            if (value := metrics.get(self.metrics[0])) is not None or not last:
                curve.extend([math.nan] * (step - 1 - len(curve)))
                curve.append(_number(value))
        if last and not self.logged_names >= self.search.objectives.keys():
            self.logged_names.update(name for metrics in rows.metrics for name in metrics)
            self.calls[trial] += len(rows.steps)
            # Another objective may come every few steps, but not as seldom as this.
            is_late = len(curve) >= min(max(last / 4, 5), last)
            self._require_logged(is_late or self.calls[trial] > MOST_CALLS)

    def add(self, task: Task, outcome: Outcome) -> None:
        suggested = outcome.suggested and {
            key: value for key, value in outcome.suggested.items() if key != "cells"
        }
        state = "failed" if outcome.status in FAILURES else "ended"
        if outcome.status == "stopped":
            state = "pruned" if suggested and suggested["pruned"] else "paused"
        values = self._values(outcome.metrics)
        reading = Reading(state, values, outcome.steps, outcome.resumable, suggested)
        if self.keeps:
            self.by_step.setdefault(task.trial, {})[task.pause_at or task.end_at or 0] = reading
        else:
            self.final[task.trial] = reading
        self.stored.add(task.trial)
        if state == "ended":
            self.returned_names.update(outcome.metrics)
            self.successes += 1
            if self.search.max_steps and self.calls[task.trial] >= self.search.max_steps:
                self._require_logged(certain=True)
            self.require_metrics(certain=self.successes == PATIENCE)

    def require_metrics(self, certain: bool = True) -> None:
        """Raises SpecError for a metric that no trial has given, if `certain` or if misspelt."""
        names = sorted(self.returned_names)
        for name in _missing(self.metrics if names else (), names, certain):
            raise SpecError(
                f"search: the trials have no metric {name!r}; {suggestion(name, names)}"
            )
        if self.search.max_steps and names and (certain or self.successes == SILENT):
            if self.curves:
                self._require_logged(certain=True)
                return
            raise SpecError(
                "search.max_steps is set, but the trials log no steps: call sweeps.log after each "
                "epoch, or remove max_steps"
            )

    def _recovered(self, trial: str, step: int | None) -> Reading | None:
        """From its logged steps, where damage has cost the `candidates` table."""
        curves, final = self.unclaimed[trial], self.final.get(trial)
        length = len(curves[0])
        if step and step != self.search.max_steps and length >= step:
            logged = (
                [value for value in curve[:step] if not math.isnan(value)] for curve in curves
            )
            values = [each[-1] if each else math.nan for each in logged]
            if self.search.score == "best":
                choose = max if self.search.maximize else min
                values[0] = choose(filter(math.isfinite, curves[0][:step]), default=math.nan)
            return Reading("paused", values, step, self.has_checkpoints)
        return final and final._replace(steps=length)

    def _require_logged(self, certain: bool) -> None:
        names = sorted(self.logged_names)
        for name in _missing(self.search.objectives, names, certain):
            raise SpecError(
                f"search: with max_steps the objective must be logged as a trial goes, but "
                f"{name!r} is not; {suggestion(name, names)}"
            )

    def _values(self, metrics: Mapping[str, Any]) -> list[float]:
        for name in self.metrics:
            if not isinstance(value := metrics.get(name), int | float | None):
                raise SpecError(f"search: the metric {name} = {brief(value)} is not a number")
        return [_number(metrics.get(name)) for name in self.metrics]

    def _read_rows(self, store: Store) -> None:
        if "trials" not in store.manifest.tables:
            return
        folder, parameters = store.folder(), store.manifest.parameters
        names = folder.schema("trials").names
        present = names[names.index("host") + 1 :]
        wanted = {columns.metric_column(name, parameters): name for name in self.metrics}
        wanted = {column: name for column, name in wanted.items() if column in present}
        rows = folder.table("trials", ["trial", "status", *wanted], pc.field("phase") != "grid")
        for row in columns.to_rows(rows):
            self.stored.add(row["trial"])
            if row["status"] != "stopped" and row["trial"] not in self.again:
                state = "failed" if row["status"] in FAILURES else "ended"
                values = self._values({name: row[column] for column, name in wanted.items()})
                self.final[row["trial"]] = Reading(state, values)
        if self.final:
            self.returned_names = {wanted.get(column, column) for column in present}

    def _read_curves(self, store: Store) -> None:
        if "progress" not in store.manifest.tables:
            return
        folder = store.folder()
        names = folder.schema("progress").names
        wanted = [columns.metric_column(name, ["step"]) for name in self.metrics]
        if not {"step", wanted[0]} <= set(names):
            return
        self.logged_names.update(names)
        present = [name for name in dict.fromkeys(wanted) if name in names]
        steps = pc.field(wanted[0]).is_valid() if self.search.max_steps else None
        rows = folder.table("progress", ["trial", "step", *present], steps).sort_by("step")
        wishes = [("step", "max"), *((name, "list") for name in present)]
        lists = rows.group_by("trial", use_threads=False).aggregate(wishes)
        for row in (row for batch in lists.to_batches(100) for row in batch.to_pylist()):
            if row["step_max"] > len(row[f"{wanted[0]}_list"]):
                self.miscounted.add(row["trial"])
            curves = [array("d", map(_number, row.get(f"{name}_list", ()))) for name in wanted]
            self.curves[row["trial"]] = curves[0]
            if self.keeps and row["trial"] in self.stored:
                self.unclaimed[row["trial"]] = curves


def _number(value: Any) -> float:
    return float(value) if isinstance(value, int | float) else math.nan


def _missing(wanted: Iterable[str], names: list[str], certain: bool) -> list[str]:
    absent = [name for name in wanted if name not in names]
    # One name may well hold another, as val_loss and loss do, and come only every few steps.
    return [
        name
        for name in absent
        if certain
        or any(abs(len(near) - len(name)) < 2 for near in get_close_matches(name, names, 1, TYPO))
    ]
