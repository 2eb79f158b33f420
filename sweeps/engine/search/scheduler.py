"""Runs a spec's studies: asks for their candidates' trials, confirms the winners, records both."""

import json
import math
import warnings
from collections import defaultdict, deque
from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from typing import Any

import optuna
import pyarrow as pa
import pyarrow.compute as pc
from optuna.exceptions import ExperimentalWarning

from sweeps.compute.backlog import Backlog
from sweeps.engine.scheduler import Standing
from sweeps.engine.search.journal import Journal
from sweeps.engine.search.study import Candidate, Scores, Study
from sweeps.errors import SpecError, brief, suggestion
from sweeps.planning import grid
from sweeps.planning.parameters import text_of
from sweeps.planning.plan import Plan
from sweeps.storage import columns
from sweeps.storage.disk import plain_errors
from sweeps.storage.manifest import JOURNAL
from sweeps.storage.store import Store
from sweeps.trial import Outcome, Task
from sweeps.values import pivot

PATIENCE = 16  # trials that succeed without an objective, before it is taken for a typo
_TYPES = {"number": pa.int64(), "repeats": pa.int64(), "trials": pa.list_(pa.string())}
_TYPES |= dict.fromkeys(["study", "state", "error", "proposal"], pa.string())


@contextmanager
def quiet_optuna() -> Iterator[None]:
    level = optuna.logging.get_verbosity()
    optuna.logging.set_verbosity(optuna.logging.WARNING)
    try:
        with warnings.catch_warnings(action="ignore", category=ExperimentalWarning):
            yield
    finally:
        optuna.logging.set_verbosity(level)


class SearchScheduler:
    @quiet_optuna()
    def __init__(self, plan: Plan, store: Store, backlog: Backlog, again: set[str]) -> None:
        assert plan.spec.search
        self.plan, self.store, self.again, self.backlog = plan, store, again, backlog
        self.search = plan.spec.search
        bases = {text_of(base): base for base in grid.cross(plan.axes)}
        self.studies = [Study(plan, base) for base in bases.values()]
        self.metrics: set[str] = set()  # the names that trials have returned
        self.successes = 0
        self.notes: list[str] = []
        self.results = self._stored_results()  # by trial; None where it failed or diverged
        self.recorded = self._stored_candidates()
        self.saved = dict.fromkeys(self.recorded, 0)  # how many are known to be in the table
        self.askers: dict[str, tuple[Study, Candidate]] = {}  # by trial
        self.twins: dict[tuple[str, str], deque[Candidate]] = defaultdict(deque)
        self.confirming: dict[str, bool] = {}  # by trial: whether it has finished
        self.winners: dict[str, list[dict[str, Any]]] = {}
        self.journal: Journal | None = None
        self.rewritten: list[Study] = []
        for study in self.studies:
            study.recorded = {row["number"]: row["proposal"] for row in self.recorded[study.name]}
            self._advance(study)

    def count(self) -> tuple[int, int]:
        settled = sum(len(study.settled) for study in self.studies)
        return settled, len(self.studies) * self.search.candidates

    def share(self) -> float:
        """Of the work that is done, taking confirmation as one more candidate."""
        settled, total = self.count()
        confirmed = sum(self.confirming.values()) / max(len(self.confirming), 1)
        return (settled + len(self.winners) * confirmed) / (total + len(self.studies))

    def standing(self) -> Standing:
        return Standing("candidates", *self.count(), self.share())

    def logged(self, task: Task, first: int, steps: list[dict[str, Any]]) -> None:
        pass

    def hurry(self, seconds_left: float) -> bool:
        return seconds_left <= 0

    def most_tasks(self) -> int:
        width = min(self.search.parallel, self.search.candidates) * self.plan.spec.repeats
        return max(len(self.backlog), len(self.studies) * max(width, self.search.confirm or 0))

    def finished(self, task: Task, outcome: Outcome) -> None:
        if task.phase == "confirm":
            self.confirming[task.trial] = True
            return
        metrics = {
            columns.metric_column(k, self.store.manifest.parameters): v
            for k, v in outcome.metrics.items()
        }
        self.results[task.trial] = self._scores(outcome.status, metrics)
        self.successes += outcome.status == "ok"
        if self.successes == PATIENCE:
            self._require_objectives()
        study, candidate = self.askers.pop(task.trial)
        candidate.awaited -= 1
        if not candidate.awaited:
            with quiet_optuna():
                self._climb(study, candidate)
                self._advance(study)

    def write(self) -> None:
        """Call within a commit."""
        rows = []
        for study in self.studies:
            recorded = self.recorded[study.name]
            for candidate in study.settled[self.saved[study.name] :]:
                row, number = self._row(study, candidate), candidate.number
                if number < len(recorded) and any(
                    row[k] != recorded[number][k] for k in ("state", "trials")
                ):
                    # --retry has changed a result, so what followed from it is judged again.
                    later = (pc.field("study") == study.name) & (pc.field("number") >= number)
                    self.store.remove("candidates", later)
                    self.rewritten.append(study)
                    del recorded[number:]
                if number >= len(recorded):
                    rows.append(row)
            self.saved[study.name] = len(study.settled)
        if rows:
            names = self.store.manifest.parameters
            self.store.add("candidates", columns.from_cells(pivot(rows), _TYPES, names))
        self.store.manifest.studies = [study.name for study in self.studies]
        self.store.manifest.winners = [w for winners in self.winners.values() for w in winners]

    @quiet_optuna()
    def committed(self) -> None:
        with plain_errors(self.store.path / JOURNAL):
            self.journal = self.journal or Journal(self.store.path / JOURNAL)
            while self.rewritten:
                self.journal.forget(self.rewritten.pop())
            self.journal.update(self.studies)

    def _advance(self, study: Study) -> None:
        while new := study.advance():
            for candidate in new:
                self._admit(study, candidate)
        if study.finished and study.name not in self.winners:
            self._require_objectives()
            self.winners[study.name] = [self._confirm(study, winner) for winner in study.winners()]

    def _admit(self, study: Study, candidate: Candidate) -> None:
        try:
            candidate.shards = self.plan.parameters.check(candidate.setting)
        except SpecError as error:  # a corner of the space that makes no sense is just a bad one
            candidate.state, candidate.refusal = "failed", str(error)
            return
        # A repeated proposal waits for its twin, so that which of them asks first is not chance.
        queue = self.twins[study.name, text_of(candidate.setting)]
        queue.append(candidate)
        if len(queue) == 1:
            self._climb(study, candidate)

    def _climb(self, study: Study, candidate: Candidate) -> None:
        """Take a candidate, and then its twins, as far as the known results allow."""
        queue = self.twins[key := (study.name, text_of(candidate.setting))]
        while queue:
            candidate = queue[0]
            if candidate.trials:
                candidate.scores = [
                    self.results[trial] or study.worst for trial in candidate.trials
                ]
                study.judge(candidate)
            if candidate.state != "running":
                queue.popleft()
            elif self._ask(study, candidate):
                return
        del self.twins[key]

    def _ask(self, study: Study, candidate: Candidate) -> bool:
        """Ask for its next rung of repeats. Returns whether any have yet to run."""
        first, tasks = len(candidate.trials), []
        for repeat in range(first, study.next_rung(candidate)):
            task = self._task(candidate, "search", repeat)
            candidate.trials.append(task.trial)
            if task.trial not in self.results:
                self.askers[task.trial] = study, candidate
                candidate.awaited += 1
                tasks += [task]
        # Later rungs go first: the oldest candidate holds up the next proposal.
        (self.backlog.add_first if first else self.backlog.add)(tasks)
        return bool(tasks)

    def _confirm(self, study: Study, winner: Candidate) -> dict[str, Any]:
        repeats = self.plan.spec.repeats if self.search.confirm is None else self.search.confirm
        tasks = [self._task(winner, "confirm", repeat) for repeat in range(repeats)]
        for task in tasks:
            self.confirming[task.trial] = task.trial in self.results
            if task.trial not in self.results:
                self.backlog.add([task])
        return {"study": study.name, "number": winner.number, "trials": [t.trial for t in tasks]}

    def _task(self, candidate: Candidate, phase: str, repeat: int) -> Task:
        trial = self.plan.identity(candidate.setting, phase, repeat)
        return Task(trial, candidate.setting, phase, repeat, 0, candidate.shards, candidate.number)

    def _require_objectives(self) -> None:
        for name in self.search.objectives if self.metrics else ():
            if not {name, f"metric_{name}"} & self.metrics:
                near = suggestion(name, sorted(self.metrics))
                raise SpecError(f"search: the trials have no metric {name!r}; {near}")

    def _scores(self, status: str, metrics: Mapping[str, Any]) -> Scores | None:
        if status != "ok":
            return None
        self.metrics.update(metrics)
        values = []
        for name in self.search.objectives:
            if (value := metrics.get(f"metric_{name}", metrics.get(name))) is None:
                return None
            if not isinstance(value, int | float):
                raise SpecError(f"search: the metric {name} = {brief(value)} is not a number")
            values.append(float(value))
        return tuple(values) if all(map(math.isfinite, values)) else None

    def _stored_results(self) -> dict[str, Scores | None]:
        self.results = {}
        if "trials" in self.store.manifest.tables:
            folder = self.store.folder()
            names = folder.schema("trials").names
            metrics = names[names.index("host") + 1 :]
            rows = folder.table(
                "trials", ["trial", "status", *metrics], pc.field("phase") != "grid"
            )
            for row in columns.to_rows(rows):
                trial, status = row.pop("trial"), row.pop("status")
                if trial not in self.again:
                    self.results[trial] = self._scores(status, row)
        return self.results

    def _stored_candidates(self) -> dict[str, list[dict[str, Any]]]:
        recorded: dict[str, list[dict[str, Any]]] = {study.name: [] for study in self.studies}
        if "candidates" in self.store.manifest.tables:
            ours = pc.field("study").isin(list(recorded))
            kept = ["study", "number", "state", "proposal", "trials"]
            for row in (
                self.store.folder().table("candidates", kept, ours).sort_by("number").to_pylist()
            ):
                recorded[row["study"]].append(row)
        return recorded

    def _row(self, study: Study, candidate: Candidate) -> dict[str, Any]:
        means = [None] * len(study.signs) if candidate.state == "failed" else candidate.means()
        names = (
            ["score"] if len(means) == 1 else [f"score_{name}" for name in self.search.objectives]
        )
        outcome = {
            "state": candidate.state,
            "repeats": len(candidate.scores),
            **dict(zip(names, means, strict=True)),
            "error": candidate.refusal,
            "proposal": json.dumps(candidate.proposal),
            "trials": candidate.trials,
        }
        cells = self.plan.parameters.cells(candidate.setting)
        taken = {*_TYPES, "score", *names}
        parameters = {f"parameter_{k}" if k in taken else k: v for k, v in cells.items()}
        return {"study": study.name, "number": candidate.number, **parameters, **outcome}
