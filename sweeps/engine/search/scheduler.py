"""The scheduler of a search: a study for each grid point, their records, and the time limit."""

import math
from collections import Counter

from sweeps.compute.backlog import Backlog
from sweeps.engine.scheduler import Standing
from sweeps.engine.search import earlier, samplers
from sweeps.engine.search.dispatcher import Dispatcher
from sweeps.engine.search.journal import Journal
from sweeps.engine.search.judge import Judge
from sweeps.engine.search.naming import study_name
from sweeps.engine.search.proposer import Proposer
from sweeps.engine.search.readings import Readings
from sweeps.engine.search.study import Study
from sweeps.engine.search.table import CandidateTable, Entry
from sweeps.planning import grid
from sweeps.planning.parameters import Setting, text_of
from sweeps.planning.plan import Plan
from sweeps.storage.store import Store
from sweeps.trial import Logged, Outcome, Task
from sweeps.worker.optuna_trial import quiet_optuna

LEAST_SEARCHING = 0.5  # of the time limit, however long the confirmation will take
GRACE = 30  # seconds past the limit, for a first result
STOPPED = "The objective called study.stop(), so its study takes no more candidates."


class SearchScheduler:
    """See `engine.scheduler.Scheduler`."""

    @quiet_optuna()
    def __init__(self, plan: Plan, store: Store, backlog: Backlog, again: set[str]) -> None:
        """`again` are failed trials that are to run again."""
        assert plan.spec.search and plan.space
        self.plan, self.store, self.backlog = plan, store, backlog
        self.search, self.space = plan.spec.search, plan.space
        self.notes: list[str] = []
        self.noted_stop = False
        self.judge = Judge(self.search, plan.spec.repeats, len(self.space.folds))
        self.table = CandidateTable(self.search, store)
        keeps = bool(self.search.max_steps or self.space.is_objective)
        self.readings = Readings(self.search, store, again, keeps)
        self.journal = Journal(store.path, self.search, self.readings.curves)
        self.suggested: set[str] = set()  # the columns of an Optuna objective's parameters
        self.unwritten: list[tuple[Dispatcher, list[Entry]]] = []  # to the journal
        self.totals: Counter[str] = Counter()  # of this run's outcomes, for the time limit
        self.seconds = 0.0
        self.time_share = 0.0
        self.closings = 0  # 1 once no candidate may start, and 2 once the time is up

        bases = list({text_of(base): base for base in grid.cross(plan.axes)}.values())
        self.sampler = self._sampler(bases)
        self.dispatchers = [self._dispatcher(base) for base in bases]
        self.by_base = {text_of(d.base): d for d in self.dispatchers}
        for dispatcher in self.dispatchers:
            dispatcher.advance()
            self._note_stop(dispatcher.study)

    def most_tasks(self) -> int:
        candidates = min(self.search.parallel, self.search.candidates or self.search.parallel)
        confirming = (self.search.confirm or 0) * len(self.space.folds)
        each = max(candidates * self.space.width, confirming)
        return max(len(self.backlog), len(self.dispatchers) * each)

    def logged(self, task: Task, rows: Logged) -> None:
        if task.phase == "search":
            self.readings.logged(task.trial, rows)
            self._dispatcher_of(task).logged(task)

    @quiet_optuna()
    def finished(self, task: Task, outcome: Outcome) -> None:
        if outcome.suggested:
            self.suggested.update(outcome.suggested["cells"])
        if outcome.seconds and outcome.status != "failed":
            self.seconds += outcome.seconds
            self.totals.update(trials=1, steps=outcome.steps)
        if task.phase == "search":
            self.readings.add(task, outcome)
        dispatcher = self._dispatcher_of(task)
        dispatcher.finished(task)
        self._note_stop(dispatcher.study)

    def hurry(self, seconds_left: float) -> bool:
        """Leaves time to confirm the winners, and goes past the limit if that is not enough."""
        self.time_share = 1 - max(seconds_left, 0) / (self.plan.spec.time_limit or 1)
        if not self.readings.stored:
            return seconds_left <= -GRACE
        if not self.closings and self.time_share >= LEAST_SEARCHING:
            if seconds_left <= self._seconds_to_end():
                self._close()
        elif self.closings == 1 and seconds_left <= 0:
            self._close()
        return self.closings == 2 and all(dispatcher.done for dispatcher in self.dispatchers)

    def write(self) -> None:
        manifest = self.store.manifest
        if not self.suggested <= set(manifest.parameters):
            declared = [name for name in manifest.parameters if name in self.plan.parameters.names]
            found = self.suggested.union(manifest.parameters).difference(declared)
            manifest.parameters = declared + sorted(found)
        self.unwritten = [(dispatcher, dispatcher.entries()) for dispatcher in self.dispatchers]
        self.table.write([entry for _, entries in self.unwritten for entry in entries])
        manifest.studies = [dispatcher.name for dispatcher in self.dispatchers]
        manifest.winners = [w for dispatcher in self.dispatchers for w in dispatcher.winners or ()]
        finished = all(dispatcher.done for dispatcher in self.dispatchers)
        manifest.search = {"finished": finished, "sampler": self.sampler}

    @quiet_optuna()
    def committed(self) -> None:
        for dispatcher, entries in self.unwritten:
            self.journal.update(dispatcher, entries, self.plan.parameters.describe(dispatcher.base))
        self.journal.flush()

    def standing(self) -> Standing:
        """The confirmation counts as one more candidate."""
        search, studies = self.search, [dispatcher.study for dispatcher in self.dispatchers]
        count = len(studies)
        tried = sum(len(study.candidates) - study.untold for study in studies)
        spent = sum(
            study.spent - sum(job.reserved for *_, job in study.running) for study in studies
        )
        done = sum(dispatcher.done for dispatcher in self.dispatchers)
        shares = [self.time_share, done / count]
        if search.candidates:
            shares.append((tried + done) / (count * (search.candidates + 1)))
        if search.total_steps:
            shares.append(spent / (count * (search.total_steps + (search.max_steps or 0))))
            return Standing("steps", spent, count * search.total_steps, min(max(shares), 1))
        begun = sum(len(study.candidates) for study in studies)
        total = count * search.candidates if search.candidates else begun
        return Standing("candidates", tried, total, max(shares))

    def _note_stop(self, study: Study) -> None:
        if study.told_to_stop and not self.noted_stop:
            self.noted_stop = True
            self.notes.append(STOPPED)

    def _sampler(self, bases: list[Setting]) -> str:
        if self.search.sampler:
            return self.search.sampler
        names = [study_name(self.plan, base, "tpe") for base in bases]
        if not any(map(self.table.began_in_format_1, names)):
            return "gp"
        self.notes.append(
            "This study was begun with the earlier default, so it goes on with `sampler: tpe`. "
            "Set `sampler: gp` for a new study with today's."
        )
        return "tpe"

    def _dispatcher(self, base: Setting) -> Dispatcher:
        plan, search, space, seed = self.plan, self.search, self.space, self.plan.spec.seed
        name, sampler = study_name(plan, base, self.sampler), None
        if self.sampler != "gp":
            count = len(search.objectives)
            factory = samplers.factory_of(self.sampler, plan.origin.base(self.sampler), count)
            sampler = samplers.OptunaSampler(self.sampler, factory, seed, count)
        proposer = Proposer(space.domain.anew(), seed, sampler, space.starts, space.is_objective)
        if isinstance(search.start, str):
            proposer.learn(earlier.learnt(plan, self.store, name, base, self.judge))
        past = self.table.past(name)
        study = Study(search, self.judge, proposer, past.decisions, past.proposals)
        return Dispatcher(name, base, study, past, plan, self.readings, self.backlog)

    def _dispatcher_of(self, task: Task) -> Dispatcher:
        """By its grid point; where cases make one part of another, by who asked for it."""
        base = {
            name: task.setting[name] for name in self.dispatchers[0].base if name in task.setting
        }
        likely = self.by_base.get(text_of(base), self.dispatchers[0])
        return next(d for d in [likely, *self.dispatchers] if d.awaits(task.trial))

    def _seconds_to_end(self) -> float:
        """To let the running jobs end, to complete a candidate if none is, and to confirm."""
        count, steps = self.totals["trials"], self.search.max_steps
        trial = self.seconds * (steps / (self.totals["steps"] or 1) if steps else 1 / (count or 1))
        asked = sum(len(d.waiting) + len(d.unconfirmed) for d in self.dispatchers)
        workers = max(asked - len(self.backlog), 1)
        repeats = self.plan.spec.repeats if self.search.confirm is None else self.search.confirm
        studies = [dispatcher.study for dispatcher in self.dispatchers if not dispatcher.done]
        completing = self.space.width * sum(study.leader is None for study in studies)
        fronts = [len(s.winners()) if len(self.judge.signs) > 1 else 1 for s in studies]
        confirming = repeats * len(self.space.folds) * sum(fronts)
        return trial * (0.5 + math.ceil(completing / workers) + math.ceil(confirming / workers))

    @quiet_optuna()
    def _close(self) -> None:
        if not self.closings and any(d.winners is None for d in self.dispatchers):
            self.notes.append("The time limit ends the search. Run it again to go on.")
        self.closings += 1
        tasks: list[Task] = []
        while self.backlog:
            tasks += self.backlog.take(len(self.backlog))
        unstarted, at_once = {task.trial for task in tasks}, self.closings == 2
        wanted = set().union(*(d.close(unstarted, at_once) for d in self.dispatchers))
        self.backlog.put_back([task for task in tasks if task.trial in wanted])
        for dispatcher in self.dispatchers:
            dispatcher.advance()
