"""One run of a plan into a store: the scheduler's tasks go to the pool, and results are saved."""

import gc
import platform
import secrets
import socket
import time
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import TYPE_CHECKING, Any, BinaryIO

from sweeps.compute.backlog import Backlog
from sweeps.engine.advice import Advice
from sweeps.engine.failing import FailureWatch
from sweeps.engine.progress import Progress, failures, line
from sweeps.engine.recorder import Recorder
from sweeps.engine.scheduler import Scheduler
from sweeps.engine.stopping import StopRequests
from sweeps.engine.survey import Survey
from sweeps.engine.watch import Watch
from sweeps.errors import SpecError, SweepError
from sweeps.planning.parameters import text_of
from sweeps.planning.plan import Plan
from sweeps.trial import FAILURES, OVERRAN, Logged, Outcome, Task

if TYPE_CHECKING:
    from sweeps.compute.connection import Connection
    from sweeps.compute.pool import Pool

COMMIT_SECONDS = 1.0
SHOW_SECONDS = 0.2
STOP_SECONDS = 45  # the most that running trials get to save their checkpoints
MAX_RUNNING = 200  # trials that the manifest describes
PACKAGES = ("rnn-sweeps", "ray", "numba", "numpy", "scipy", "optuna", "pandas", "pyarrow")


class Execution:
    """The loop. It is also the pool's `Listener`."""

    def __init__(
        self,
        plan: Plan,
        scheduler: Scheduler,
        backlog: Backlog,
        recorder: Recorder,
        watch: Watch,
        progress: Progress,
        survey: Survey,
    ) -> None:
        self.plan, self.scheduler, self.backlog, self.recorder = plan, scheduler, backlog, recorder
        self.store, self.watch, self.progress = recorder.store, watch, progress
        self.statuses = survey.statuses.copy()
        self.failing = FailureWatch(succeeded=survey.has_successes)
        self.advice = Advice(plan)
        self.pool: Pool | None = None
        self.ran = 0
        self.latest: dict[str, tuple[int, dict[str, Any]]] = {}  # running trials' step and metrics
        self.first_share = scheduler.standing().share
        self.saved_at = self.shown_at = self.started_at = time.monotonic()
        self.damaged = False  # after a failed commit, another would have a gap before it

    def run(self, connecting: AbstractContextManager["Connection"]) -> None:
        """Raises KeyboardInterrupt on SIGINT and SIGTERM, after saving."""
        from sweeps.compute.pool import Pool

        requests, record = StopRequests(), _provenance(self.plan)
        # Twice, since connecting puts Ray's own SIGTERM handler, which dumps a stack, in front.
        with requests.listening(), connecting as connection, requests.listening():
            pool = self.pool = Pool(connection, self.backlog, self)
            # Two first trials would both download what is to be shared, each over the other's.
            pool.one_at_a_time = self.watch.shared.has_empty_folder
            self.store.manifest.runs.append(record)
            try:
                with _collecting_seldom():
                    self._work(pool, requests)
                self._wind_down(pool, requests)
            finally:
                self.progress.close()
                pool.close()
                record |= {"trials": self.ran, **pool.statistics()}
                if not self.damaged:
                    self.save(final=True)
        if requests.count and self.damaged:
            raise SweepError(
                f"stopped, but the last trials could not be saved in {self.store.path}"
            )
        for note in self.advice.closing_notes():
            self.progress.say(note)
        standing = line(self.state() | {"remaining": None})
        if saved := len(self.store.manifest.checkpoints):
            standing += f", {saved:,} at a checkpoint"
        if requests.count:
            self.progress.say(f"Stopped at {standing}, all saved.")
            raise KeyboardInterrupt
        if pool.out_of_room:
            raise SweepError(
                f"{pool.out_of_room}, so the run has stopped at {standing}. Free some room, or set "
                "TMPDIR to a larger disk, and run it again: nothing is lost."
            )
        if pool.stopping:
            self.progress.say(f"The time limit came at {standing}. Run it again to go on.")

    def save(self, final: bool = False) -> None:
        """Nothing is saved while it seems that an input has changed."""
        self.damaged = True
        if not self.watch.check(final):
            self.damaged, self.saved_at = False, time.monotonic()
            return
        with self.store.commit() as manifest:
            self.scheduler.write()  # first, since it may name new parameters
            self.recorder.write()
            self.watch.save(self.store)
            manifest.progress = self.state()
        self.damaged = False
        self.scheduler.committed()
        self.advice.holds_secrets(self.recorder.secret_columns)
        for notes in (self.scheduler.notes, self.watch.notes, self.advice.notes):
            while notes:
                self.progress.say(notes.pop(0))
        self.saved_at = time.monotonic()

    def state(self) -> dict[str, Any]:
        """The manifest's `progress`."""
        began = self.pool and self.pool.began
        seconds = time.monotonic() - began if began else 0
        unit, done, total, share = self.scheduler.standing()
        if self.recorder.shards and total:
            share += self.recorder.part_done() / total
        gained = (share - self.first_share) / max(1 - self.first_share, 1e-9)
        return {
            "unit": unit,
            "done": done,
            "total": total,
            "share": share,
            "waiting": self.pool and self.pool.waiting,
            "failed": failures(self.statuses),
            "rate": self.ran / seconds if seconds else 0.0,
            "remaining": seconds * (1 - gained) / gained if gained > 0 and seconds else None,
            "updated": time.time(),
            "running": self._running(),
        }

    def arguments(self, task: Task) -> dict[str, Any]:
        if self.failing.wants_settings:
            self.failing.started(text_of(task.setting))
        return self.plan.sent(task.setting)

    def open_checkpoint(self, trial: str) -> BinaryIO | None:
        return self.recorder.checkpoints.open(trial)

    def new_file(self) -> Path:
        return self.store.scratch_file()

    def logged(self, task: Task, rows: Logged) -> None:
        self._first_trial_is_under_way()
        self.latest[task.trial] = rows.steps[-1], rows.metrics[-1]
        self.recorder.steps.add(task.trial, rows)
        self.scheduler.logged(task, rows)

    def saved(self, trial: str, step: int, secret: str | None, checkpoint: bytes | Path) -> None:
        self.watch.settle(trial, failed=False)
        self.recorder.checkpoints.replace(trial, (step, checkpoint, bool(secret)))
        if secret:
            self.advice.keeps_private("A checkpoint", secret)

    def observed(self, trial: str, observed: Any) -> None:
        self.watch.add(trial, observed)
        self.advice.observed(observed)

    def ended(self, task: Task, part: Outcome) -> None:
        self._first_trial_is_under_way()
        if part.status == OVERRAN:
            raise self._overran(task)
        self.watch.settle(task.trial, failed=part.status in FAILURES)
        self.advice.ended(task, part)
        if self.latest:
            self.latest.pop(task.trial, None)
        if (outcome := self.recorder.record(task, part)) is None:
            return
        self.ran += outcome.status != "stopped"
        self.statuses[outcome.status] += 1
        if outcome.error:
            self.progress.problem(
                task.trial, self.plan.parameters.describe(task.setting, repeat=task.repeat), outcome
            )
        if not self.failing.succeeded:
            self.failing.ended(text_of(task.setting), outcome.status)
        self.scheduler.finished(task, outcome)

    def _overran(self, task: Task) -> SpecError:
        search, setting = self.plan.spec.search, self.plan.parameters.describe(task.setting)
        assert search
        return SpecError(
            f"search.max_steps is {search.max_steps}, but a trial ({setting}) logs "
            f"{search.metrics[0]!r} more often than that. Set max_steps to how often a full trial "
            "logs it; or set `cut_off: true` under search to end trials there, without whatever "
            "they would do afterwards, such as saving a model"
        )

    def _first_trial_is_under_way(self) -> None:
        if self.pool:
            self.pool.one_at_a_time = False

    def _work(self, pool: "Pool", requests: StopRequests) -> None:
        limit = self.plan.spec.time_limit
        while pool.active and not (requests.count or pool.stopping):
            if limit and self.scheduler.hurry(limit - (time.monotonic() - self.started_at)):
                return
            pool.step(0.1, start_more=not self.backlog or self.failing.may_start_more())
            self._keep_up(pool)

    def _wind_down(self, pool: "Pool", requests: StopRequests) -> None:
        """Let running trials save their checkpoints, unless another signal says not to wait."""
        if not pool.active:
            return
        pool.stop()
        began, patience, told = time.monotonic(), requests.count, False
        while pool.active and (waited := time.monotonic() - began) < STOP_SECONDS:
            if waited < 1:  # one signal often comes twice: from the terminal, and passed on
                patience = requests.count
            elif requests.count > patience:
                return
            elif not told:
                self.progress.say("Waiting for running trials to save; Ctrl-C again to go now.")
                told = True
            pool.step(0.05)
            self._keep_up(pool)

    def _keep_up(self, pool: "Pool") -> None:
        now, stored = time.monotonic(), self.store.manifest.progress
        if now - self.saved_at > COMMIT_SECONDS or self.recorder.is_full:
            if pool.waiting and pool.waiting != stored["waiting"]:
                self.progress.say(pool.waiting)
            if self.recorder.has_news or pool.busy or pool.waiting != stored["waiting"]:
                self.save()
        if now - self.shown_at > SHOW_SECONDS:
            self.shown_at = now
            self.progress.update(self.state())

    def _running(self) -> list[dict[str, Any]]:
        mask = self.recorder.secrets.mask
        described, fixed = [], {"trial", *self.plan.spec.params}
        for task, seconds, printed in self.pool.running()[:MAX_RUNNING] if self.pool else ():
            step, metrics = self.latest.get(task.trial, (0, {}))
            described.append(
                {
                    "trial": task.trial,
                    "setting": {k: v.cell for k, v in task.setting.items() if k not in fixed},
                    "repeat": task.repeat,
                    "step": step,
                    "metrics": {
                        name: mask(value) if isinstance(value, str) else value
                        for name, value in list(metrics.items())[:50]
                    },
                    "printed": printed,
                    "seconds": seconds,
                }
            )
        return described


@contextmanager
def _collecting_seldom() -> Iterator[None]:
    """Python's search for cycles walks the whole plan, and took half of the driver's time."""
    thresholds = gc.get_threshold()
    gc.set_threshold(1_000_000)
    try:
        yield
    finally:
        gc.set_threshold(*thresholds)


def _provenance(plan: Plan) -> dict[str, Any]:
    return {
        "id": secrets.token_hex(8),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "host": socket.gethostname(),
        "revision": plan.revision,
        "git_commit": plan.origin.commit,
        "versions": {"python": platform.python_version(), **_versions()},
    }


@cache
def _versions() -> dict[str, str]:
    return {package: version(package) for package in PACKAGES}
