"""One run of a plan into a store: what is missing goes to the pool, and what returns is saved."""

import platform
import secrets
import signal
import socket
import threading
import time
from collections import Counter
from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from datetime import UTC, datetime
from importlib.metadata import version
from itertools import chain, islice
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweeps.compute.backlog import Backlog
from sweeps.engine.changes import Watch
from sweeps.engine.progress import Progress, failures, line
from sweeps.engine.recorder import Ledger
from sweeps.errors import SweepError
from sweeps.planning.parameters import text_of
from sweeps.planning.plan import Plan
from sweeps.storage.store import Store
from sweeps.trial import FAILURES, Outcome, Task

if TYPE_CHECKING:
    from sweeps.compute.pool import Pool, Venue

COMMIT_SECONDS = 1.0
UNSAVED_BYTES = 2**26
HOPELESS = 6  # if this many settings, the first to start, all fail, and nothing succeeds
PACKAGES = ("rnn-sweeps", "ray", "numba", "numpy", "scipy", "optuna", "pandas", "pyarrow")


class Survey(NamedTuple):
    """A plan beside what a folder holds."""

    statuses: Counter[str]  # of the plan's stored trials
    missing: NDArray[np.bool_]  # shaped like the plan's ids
    others: int  # stored trials that are not the plan's
    again: set[str]  # failed trials that count as missing


class Execution:
    def __init__(
        self, plan: Plan, store: Store, watch: Watch, progress: Progress, survey: Survey
    ) -> None:
        self.plan, self.store, self.watch, self.progress = plan, store, watch, progress
        self.statuses, self.ran, missing = survey.statuses, 0, survey.missing
        self.ledger = Ledger(plan, store, survey.again)
        self.pool: Pool | None = None
        self.saved, self.unsaved_bytes, self.tasks_done = time.monotonic(), 0, 0
        self.saving = False
        self.search = None
        if plan.spec.search:
            from sweeps.engine.search.scheduler import Searches

            self.backlog = Backlog()
            self.search = Searches(plan, store, self.ledger, self.backlog)
        else:
            tasks = chain.from_iterable(map(self.ledger.parts_to_run, plan.tasks(missing)))
            whole = plan.shards == 1
            sharded = plan.tasks(missing & ~whole)
            count = missing[:, whole].sum() + sum(len(self.ledger.parts_to_run(t)) for t in sharded)
            self.backlog = Backlog(tasks, int(count))
        self.tasks_total = len(self.backlog)
        self.first_share = self.search.share() if self.search else 0.0
        first = self.backlog.waiting if self.search else islice(plan.tasks(missing), HOPELESS)
        self.probes = dict.fromkeys(list({text_of(t.setting): 0 for t in first})[:HOPELESS], False)

    @property
    def most_workers(self) -> int:
        """How many could be busy at once."""
        return self.search.most_tasks() if self.search else len(self.backlog)

    def run(self, connection: AbstractContextManager["Venue"]) -> None:
        """Raises KeyboardInterrupt on SIGINT and SIGTERM, after saving."""
        from sweeps.compute.pool import PACK_SECONDS, Pool

        record = _provenance(self.plan)
        stop = threading.Event()
        # Twice, since connecting puts Ray's own SIGTERM handler, which dumps a stack, in front.
        with _stop_requests(stop), connection as venue, _stop_requests(stop):
            pool = self.pool = Pool(venue, self.backlog, self._deliver)
            self.store.manifest.runs.append(record)
            try:
                shown = 0.0
                while pool.active and not stop.is_set():
                    pool.step(0.1)
                    now = time.monotonic()
                    if now - self.saved > COMMIT_SECONDS or self.unsaved_bytes > UNSAVED_BYTES:
                        self._save_if_any()
                    if now - shown > 0.2:
                        shown = now
                        self.progress.update(self.state())
                    self._stop_if_hopeless()
                pool.drain(3 * PACK_SECONDS)
            finally:
                self.progress.close()
                seconds = time.monotonic() - (pool.began or time.monotonic())
                record |= {
                    "trials": self.ran,
                    "workers": max(pool.most, pool.workers),
                    "packs": pool.packs,
                }
                record |= {"seconds": seconds, "busy_seconds": pool.busy_seconds}
                try:
                    if not self.saving:  # after a failed commit, another would have a gap before it
                        self.save()
                finally:
                    pool.close()
        if stop.is_set() and self.saving:
            raise SweepError(
                f"stopped, but the last trials could not be saved in {self.store.path}"
            )
        if stop.is_set():
            self.progress.say(f"Stopped at {line(self.state() | {'remaining': None})}, all saved.")
            raise KeyboardInterrupt

    def save(self) -> None:
        self.watch.check()
        self.saving = True
        with self.store.commit() as manifest:
            self.ledger.write()
            if self.search:
                self.search.write()
            self.watch.save(manifest)
            manifest.progress = self.state()
        self.saving = False
        if self.search:
            self.search.write_journal()
        self.saved, self.unsaved_bytes = time.monotonic(), 0

    def state(self) -> dict[str, Any]:
        began = self.pool and self.pool.began
        seconds = time.monotonic() - began if began else 0
        if self.search:
            unit, (done, total), share = "candidates", self.search.count(), self.search.share()
            gained = (share - self.first_share) / max(1 - self.first_share, 1e-9)
        else:
            unit, done, total = "trials", self.statuses.total(), self.plan.ids.size
            gained = self.tasks_done / max(self.tasks_total, 1)
            share = 1 - (1 - gained) * (total - done + self.ran) / total
        return {
            "unit": unit,
            "done": done,
            "total": total,
            "share": share,
            "waiting": self.pool and self.pool.waiting,
            "failed": failures(self.statuses),
            "rate": self.ran / seconds if seconds else 0.0,
            "remaining": seconds * (1 - gained) / gained if gained and seconds else None,
        }

    def _save_if_any(self) -> None:
        news = self.pool and self.pool.waiting != self.store.manifest.progress["waiting"]
        if news and self.pool and self.pool.waiting:
            self.progress.say(self.pool.waiting)
        if self.ledger.finished or self.ledger.fresh_shards or news:
            self.save()

    def _deliver(self, task: Task, part: Outcome) -> None:
        self.tasks_done += 1
        if part.tables or part.files:
            bulk = [*part.tables.values(), *part.files.values()]
            self.unsaved_bytes += sum(getattr(item, "nbytes", None) or len(item) for item in bulk)
        if (outcome := self.ledger.record(task, part)) is None:
            return
        self.ran += 1
        self.statuses[outcome.status] += 1
        if outcome.status in FAILURES:
            setting = self.plan.parameters.describe(task.setting, repeat=task.repeat)
            self.progress.failure(task.trial, setting, outcome.status, outcome.error or "")
            if text_of(task.setting) in self.probes:
                self.probes[text_of(task.setting)] = True
        if self.search:
            self.search.finished(task, outcome)

    def _stop_if_hopeless(self) -> None:
        if sum(self.probes.values()) < HOPELESS or failures(self.statuses) < self.statuses.total():
            return
        if len(self.backlog) and not (self.search and any(self.search.results.values())):
            raise SweepError(
                f"stopped early: {HOPELESS} different settings failed and none succeeded. "
                "Fix the cause and run again, or repeat the command to go on regardless."
            )


@contextmanager
def _stop_requests(stop: threading.Event) -> Iterator[None]:
    """Signals only set a flag, so that none can land in the middle of a commit."""
    previous = {}
    if threading.current_thread() is threading.main_thread():
        for number in (signal.SIGINT, signal.SIGTERM):
            previous[number] = signal.signal(number, lambda *_: stop.set())
    try:
        yield
    except Exception:
        if not stop.is_set():  # a signal to the whole process group ends Ray's processes too
            raise
    finally:
        for number, handler in previous.items():
            signal.signal(number, handler)


def _provenance(plan: Plan) -> dict[str, Any]:
    return {
        "id": secrets.token_hex(8),
        "started": datetime.now(UTC).isoformat(timespec="seconds"),
        "host": socket.gethostname(),
        "revision": plan.revision,
        "git_commit": plan.origin.commit,
        "versions": {"python": platform.python_version(), **{p: version(p) for p in PACKAGES}},
    }
