"""Joins one study to the engine: its jobs become tasks, and their outcomes its readings."""

from collections import defaultdict
from dataclasses import replace
from typing import Any

from sweeps.compute.backlog import Backlog
from sweeps.engine.search import pruner
from sweeps.engine.search.candidate import Candidate, Decision, Job
from sweeps.engine.search.readings import Readings
from sweeps.engine.search.study import Study
from sweeps.engine.search.table import Entry, Past
from sweeps.errors import SpecError
from sweeps.planning.domain import key
from sweeps.planning.parameters import Setting, Value
from sweeps.planning.plan import Plan
from sweeps.trial import Task
from sweeps.worker import optuna_trial
from sweeps.worker.optuna_study import Best, Seen


class Dispatcher:
    """Asks for the trials that a study's jobs lack, and at its end confirms the winners."""

    def __init__(
        self,
        name: str,
        base: Setting,
        study: Study,
        past: Past,
        plan: Plan,
        readings: Readings,
        backlog: Backlog,
    ) -> None:
        assert plan.space
        self.name, self.base, self.study, self.search = name, base, study, study.search
        self.plan, self.space, self.readings, self.backlog = plan, plan.space, readings, backlog
        self.decisions: dict[int, set[Decision]] = defaultdict(set)  # by candidate
        for decision in past.decisions:
            self.decisions[decision.number].add(decision)
        for trial, by_step in past.readings.items():
            readings.restore(trial, by_step)
        self.jobs: dict[Candidate, Job] = {}  # the latest of each
        self.trials: dict[Candidate, list[str]] = defaultdict(list)  # that have been asked for
        self.waiting: dict[str, list[Job]] = {}  # by trial that is waiting or running
        self.lacking: dict[Job, int] = {}  # how many trials each waits for
        self.medians: dict[Job, list[float]] = {}
        self.changed: set[Candidate] = set()
        self.winners: list[dict[str, Any]] | None = None  # as the manifest lists them
        self.unconfirmed: set[str] = set()

    @property
    def done(self) -> bool:
        return self.winners is not None and not self.unconfirmed

    def advance(self) -> None:
        """Take the study as far as the known readings allow."""
        while jobs := self.study.advance():
            for job in jobs:
                self.jobs[job.candidate] = job
                self.decisions[job.candidate.number].add(job.decision)
                self.medians[job] = self._medians(job)
                self._collect(job)
        if self.study.finished and self.winners is None:
            self.readings.require_metrics()
            self.winners = [self._confirm(winner) for winner in self.study.winners()]

    def finished(self, task: Task) -> None:
        """Its reading has been added."""
        self.unconfirmed.discard(task.trial)
        for job in self.waiting.pop(task.trial, ()):
            self.changed.add(job.candidate)
            if job in self.lacking:
                self.lacking[job] -= 1
                if not self.lacking[job]:
                    self._collect(job)
        self.advance()

    def close(self, unstarted: set[str], at_once: bool) -> set[str]:
        """Start no more candidates. Returns those of the unstarted trials that are still wanted.

        at_once: whether to give up running jobs too, unless there could be no winner without them.
        """
        blocked = {job for trial in unstarted for job in self.waiting.get(trial, ())}
        given_up = [job for job in self.lacking if at_once or job in blocked]
        has_winner = any(job.verdict == "complete" for job in self.jobs.values())
        has_paused = any(job.verdict == "stopped" for job in self.jobs.values())
        if not has_winner and (self.study.closed or not has_paused):
            given_up = [job for job in given_up if job is not next(iter(self.lacking))]
        for job in given_up:
            del self.lacking[job]
        for trial in unstarted & self.waiting.keys():
            if not any(job in self.lacking for job in self.waiting[trial]):
                self.changed.update(job.candidate for job in self.waiting.pop(trial))
        self.study.close(given_up)
        return unstarted & (self.waiting.keys() | self.unconfirmed)

    def awaits(self, trial: str) -> bool:
        return trial in self.waiting or trial in self.unconfirmed

    def logged(self, task: Task) -> None:
        self.changed.update(job.candidate for job in self.waiting[task.trial])

    def entries(self) -> list[Entry]:
        """Of the candidates that have changed since the last call."""
        changed, self.changed = self.changed | self.study.take_changed(), set()
        return [self._entry(c) for c in sorted(changed, key=lambda candidate: candidate.number)]

    def all_entries(self) -> list[Entry]:
        return [self._entry(candidate) for candidate in self.study.candidates]

    def _entry(self, candidate: Candidate) -> Entry:
        """A result is shown at once, though the study may not look at it yet."""
        job, shown = self.jobs[candidate], candidate
        if candidate.state == "running" and job.verdict:
            scores = self.study.judge.scores(job.readings)
            shown = replace(candidate, state=job.verdict, readings=job.readings, scores=scores)
        known, by_step = self.readings.stored, self.readings.by_step
        trials = [t for t in self.trials[candidate] if t in known or t in self.waiting]
        try:
            cells = self.plan.parameters.cells(self._setting(candidate))
        except SpecError:
            cells = {name: value.cell for name, value in self.base.items()} | candidate.proposal
        cells = {name: cell for name, cell in cells.items() if name not in self.space.averaged}
        if self.space.is_objective:
            cells |= optuna_trial.cells(self._asked(shown.parameters))
        decisions = sorted(self.decisions[candidate.number])
        readings = {trial: by_step[trial] for trial in trials if trial in by_step}
        return Entry(self.name, shown, cells, trials, decisions, readings)

    def _collect(self, job: Job) -> None:
        """Take a job as far as the known readings allow, and ask for the trials that it lacks."""
        while not job.verdict:
            try:
                tasks = self._tasks(job.candidate, "search", job.repeats, job)
            except SpecError as error:  # a corner of the space that makes no sense is a bad one
                self.study.refuse(job, str(error))
                break
            self.changed.add(job.candidate)
            self.trials[job.candidate] = [task.trial for task in tasks]
            readings = [self.readings.get(task.trial, job.decision.step) for task in tasks]
            lacking = [task for task, reading in zip(tasks, readings, strict=True) if not reading]
            if lacking:
                new = [task for task in lacking if task.trial not in self.waiting]
                for task in lacking:
                    self.waiting.setdefault(task.trial, []).append(job)
                self.lacking[job] = len(lacking)
                # Further repeats go first: the oldest job holds up the next decision.
                (self.backlog.add_first if job.readings else self.backlog.add)(new)
                return
            self.study.report(job, [reading for reading in readings if reading])
        self.lacking.pop(job, None)
        del self.medians[job]

    def _confirm(self, winner: Candidate) -> dict[str, Any]:
        repeats = self.plan.spec.repeats if self.search.confirm is None else self.search.confirm
        tasks = self._tasks(winner, "confirm", repeats)
        lacking = [task for task in tasks if not self.readings.has_run(task.trial)]
        self.unconfirmed.update(task.trial for task in lacking)
        self.backlog.add(lacking)
        return {"study": self.name, "number": winner.number, "trials": [t.trial for t in tasks]}

    def _tasks(
        self, candidate: Candidate, phase: str, repeats: int, job: Job | None = None
    ) -> list[Task]:
        """A candidate's first repeats at all folds: for a job, or else at full length."""
        last, number, own = self.search.max_steps, candidate.number, self._setting(candidate)
        step = job.decision.step if job else None
        folds = [(own | fold, self.plan.parameters.check(own | fold)) for fold in self.space.folds]
        steering: Setting = {}
        if self.readings.keeps:
            # What such a trial gives depends on where its study stops it, so no other shares it.
            steering = {"candidate": Value(f"candidate={self.name}/{number}", number, None, None)}
        sent: Setting = {}
        if self.space.is_objective:
            given = self._asked(candidate.proposal if job else candidate.parameters)
            medians, sign = self.medians[job] if job else [], self.study.judge.signs[0]
            study = self._as_seen_by(self.jobs[candidate])
            text = optuna_trial.orders(number, given, self.plan.spec.seed, medians, sign, study)
            sent = {"candidate": Value("", number, text, text)}
            steering["given"] = Value(key(given), None, None, None)
        return [
            Task(
                self.plan.identity(setting | steering, phase, repeat),
                setting | sent,
                phase,
                repeat,
                shards=shards,
                candidate=number,
                pause_at=step if step != last else None,
                end_at=last,
            )
            for repeat in range(repeats)
            for setting, shards in folds
        ]

    def _setting(self, candidate: Candidate) -> Setting:
        return self.base | self.space.setting(candidate.proposal)

    def _asked(self, proposal: dict[str, Any]) -> dict[str, Any]:
        """The part of a proposal that an Optuna objective asks for itself."""
        return {k: v for k, v in proposal.items() if k not in self.space.domain.by_name}

    def _as_seen_by(self, job: Job) -> Seen:
        """What an Optuna objective finds as `trial.study`: the study when this job began."""
        best = [
            Best(
                number=candidate.number,
                scores=dict(zip(self.search.objectives, candidate.means(), strict=False)),
                params=suggested["params"],
                distributions=suggested["distributions"],
                attributes=suggested.get("attributes", {}),
                constraints=suggested.get("constraints", {}),
            )
            for candidate in job.front
            if (suggested := candidate.suggested)
        ]
        return Seen(name=self.name, objectives=self.search.objectives, best=best)

    def _medians(self, job: Job) -> list[float]:
        """What `should_prune` goes by, where no `max_steps` lets the model decide."""
        judge = self.study.judge
        if not (self.space.is_objective and judge.in_stages and len(judge.signs) == 1):
            return []
        complete = self.study.complete[: job.rivals][-pruner.MOST_CURVES :]
        curves = self.readings.curves
        return pruner.medians([curves[t] for c in complete for t in self.trials[c] if t in curves])
