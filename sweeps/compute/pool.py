"""Keeps Ray actors busy with packs of tasks, and runs again what a death has cost."""

import math
import pickle
import queue
import time
from collections import defaultdict, deque
from collections.abc import Callable
from concurrent.futures import Future, ThreadPoolExecutor
from functools import partial
from pathlib import Path
from typing import Any, BinaryIO, Protocol

import ray
from ray.exceptions import RayError, RayTaskError

from sweeps import trial
from sweeps.compute import deaths, packs, transfers
from sweeps.compute.backlog import Backlog
from sweeps.compute.connection import Connection
from sweeps.compute.packs import Slot
from sweeps.compute.share import Demand
from sweeps.errors import SweepError
from sweeps.trial import FAILURES, Logged, Outcome, Task
from sweeps.worker import scratch
from sweeps.worker.job import Death, Report

IDLE_SECONDS = 30  # then an actor ends, so that its node can go or serve another sweep
FAILED_STARTS = 12  # in a row
TRANSFERS = 4  # of large files, at once


class Listener(Protocol):
    """Who the pool works for."""

    def arguments(self, task: Task) -> dict[str, Any]: ...

    def open_checkpoint(self, trial: str) -> BinaryIO | None: ...

    def new_file(self) -> Path:
        """A place for a large file to arrive in. Called from other threads."""

    def logged(self, task: Task, rows: Logged) -> None: ...

    def saved(
        self, trial: str, step: int, secret: str | None, checkpoint: bytes | Path
    ) -> None: ...

    def observed(self, trial: str, observed: Any) -> None:
        """`trial` is the one that was running; empty between trials."""

    def ended(self, task: Task, outcome: Outcome) -> None: ...


class Pool:
    """The actors of one run. All of its methods are called on one thread."""

    def __init__(self, connection: Connection, backlog: Backlog, listener: Listener) -> None:
        self.connection, self.backlog, self.listener = connection, backlog, listener
        self.shared_job = ray.put(connection.job)
        self.replies: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.threads = ThreadPoolExecutor(TRANSFERS)
        self.starting: set[Slot] = set()
        self.idle: list[Slot] = []
        self.busy: set[Slot] = set()
        self.busy_by_node: dict[str, set[Slot]] = defaultdict(set)
        self.crowding = deaths.Crowding()
        self.deaths = deaths.Deaths()
        self.failed_starts: set[int] = set()  # seconds, since a lost node fails many at once
        self.sizer = packs.PackSizer()
        self.began: float | None = None  # when the first worker was ready
        self.allowed = self.most = 0  # actors: the limit now, and the most there have been
        self.waiting: str | None = None  # why there are none
        self.stopping, self.start_more = False, True
        self.out_of_room: str | None = None  # where, if that has stopped the run
        self.one_at_a_time = False  # for as long as its owner says

    @property
    def active(self) -> bool:
        return bool(self.busy or (len(self.backlog) and not self.stopping))

    @property
    def workers(self) -> int:
        return len(self.idle) + len(self.busy)

    def step(self, seconds: float, start_more: bool = True) -> None:
        """Hand out work, then handle one reply or wait for that long."""
        self.start_more = start_more and not self.stopping
        if self.start_more:
            self._resize()
            self._dispatch()
        try:
            handle = self.replies.get(timeout=seconds)
        except queue.Empty:
            return
        handle()

    def stop(self) -> None:
        """Start nothing more, and ask the running trials to save and end."""
        self.stopping = True

    def running(self) -> list[tuple[Task, float, str]]:
        """The tasks that have been running for a while: their seconds, and their last lines."""
        now = time.monotonic()
        slots = sorted((s for s in self.busy if s.pack), key=lambda slot: slot.since)
        return [(s.pack[0], now - s.since, s.printed) for s in slots if now - s.since > s.budget]

    def statistics(self) -> dict[str, Any]:
        return {
            "workers": self.most,
            "packs": self.sizer.packs,
            "seconds": time.monotonic() - (self.began or time.monotonic()),
            "busy_seconds": self.sizer.busy_seconds,
        }

    def close(self) -> None:
        self.most = max(self.most, self.workers)
        # Once a trial has worked, an actor that is still loading the same code is not stuck.
        sound = {*self.idle, *(self.starting if self.sizer.succeeded else ())}
        for slot in [*self.starting, *self.busy, *self.idle]:
            if slot in sound:
                slot.actor.finish.remote()
                self.connection.release(slot.actor)
            else:
                self.connection.discard(slot.actor)
        self.busy.clear()
        del self.shared_job  # Ray outlives this sweep, and would hold its data
        self.threads.shutdown(wait=False, cancel_futures=True)

    def _expect(self, future: Future[Any], handle: Callable[[Any], None]) -> None:
        """A queue of callbacks costs the same for any number of actors; `ray.wait` does not."""

        def arrived(_: Any) -> None:
            self.replies.put(lambda: handle(future.exception() or future.result()))

        future.add_done_callback(arrived)

    def _resize(self) -> None:
        tasks, sizer = len(self.busy) + len(self.backlog), self.sizer
        # Until a task has returned, the time that has passed is the least that they can take.
        elapsed = time.monotonic() - self.began if self.began else 0.0
        seconds = sizer.busy_seconds / sizer.returned if sizer.returned else elapsed
        allowed, self.waiting = self.connection.allowance(Demand(tasks, self.workers, seconds))
        self.allowed = max(allowed - self.crowding.given_up, min(allowed, 1))
        self.most = max(self.most, self.workers)
        spare = self.workers + len(self.starting) - self.allowed
        unwanted = [*self.starting, *self.idle][: max(spare, 0)] if spare > 0 else []
        if not unwanted and not self.backlog:
            unwanted = [s for s in self.idle[:1] if time.monotonic() - s.since > IDLE_SECONDS]
        for slot in unwanted:
            (self.starting if slot in self.starting else self.idle).remove(slot)
            self.connection.discard(slot.actor)
        for _ in range(min(self.allowed, tasks) - self.workers - len(self.starting)):
            self.starting.add(slot := Slot(self.connection.actor()))
            begun = slot.actor.begin.remote(self.shared_job).future()
            self._expect(begun, partial(self._started, slot))

    def _started(self, slot: Slot, reply: Any) -> None:
        if slot not in self.starting:  # dismissed meanwhile
            return
        self.starting.remove(slot)
        if isinstance(reply, BaseException):
            self.connection.discard(slot.actor)
            self.failed_starts.add(int(time.monotonic()))
            hopeless = len(self.failed_starts) >= FAILED_STARTS and not self.workers
            if (hopeless or isinstance(reply, RayTaskError)) and not self.stopping:
                raise SweepError(f"a worker could not start: {getattr(reply, 'cause', reply)}")
            return
        slot.node = reply
        self.failed_starts.clear()
        self.began = self.began or time.monotonic()
        self._rest(slot)

    def _rest(self, slot: Slot) -> None:
        slot.since = time.monotonic()
        self.idle.append(slot)

    def _dispatch(self) -> None:
        allowed = 1 if self.one_at_a_time else self.allowed
        while len(self.busy) < allowed and (waiting := len(self.backlog)):
            if (slot := next(filter(self._has_room, reversed(self.idle)), None)) is None:
                return
            share = math.ceil(waiting / (self.workers + len(self.starting)))
            self.idle.remove(slot)
            self._send(slot, self.backlog.take(min(int(self.sizer.size), share)))

    def _has_room(self, slot: Slot) -> bool:
        return len(self.busy_by_node[slot.node]) < self.crowding.limit(slot.node)

    def _send(self, slot: Slot, tasks: list[Task]) -> None:
        self.sizer.packs += 1
        self.busy.add(slot)
        (neighbours := self.busy_by_node[slot.node]).add(slot)
        for neighbour in neighbours:
            neighbour.crowded = len(neighbours) > 1
        slot.pack, slot.returned, slot.since = deque(tasks), 0, time.monotonic()
        slot.budget = packs.budget(self.workers)
        arguments, seed = self.listener.arguments, partial(trial.seed, self.connection.job.seed)
        orders = [
            (
                t.trial,
                arguments(t),
                seed(t.phase, t.repeat),
                t.shard,
                t.shards,
                t.pause_at,
                t.end_at,
            )
            for t in tasks
        ]
        small, large = transfers.by_size(tasks, self.listener.open_checkpoint)

        def run(uploaded: Any = None) -> None:
            if isinstance(uploaded, BaseException):
                self._reported(slot, uploaded)
            else:
                self._ask(slot, slot.actor.run.remote(pickle.dumps(orders), slot.budget, small))

        if large:
            self._expect(self.threads.submit(transfers.upload, slot.actor, large), run)
        else:
            run()

    def _ask(self, slot: Slot, call: Any) -> None:
        self._expect(call.future(), partial(self._reported, slot))

    def _reported(self, slot: Slot, report: Report | BaseException) -> None:
        if isinstance(report, BaseException):
            self._lost(slot, report)
            return
        slot.stream += report.events
        events = list(scratch.decode(slot.stream))
        if report.death and report.death.files:
            events.append((scratch.LEFT, report.death.files))  # whose places the download changes
        if any(map(transfers.names_files, events)):
            fetch = partial(transfers.download, slot.actor, events, self.listener.new_file)
            self._expect(self.threads.submit(fetch), partial(self._arrived, slot, report))
        else:
            self._arrived(slot, report, events)

    def _arrived(self, slot: Slot, report: Report, events: Any) -> None:
        if isinstance(events, BaseException):
            self._lost(slot, events)
            return
        before, calls = slot.returned, self._sort_out(slot, events)
        if slot.returned > before:
            slot.since = time.monotonic()
        slot.printed = report.printed
        if report.done:
            self._leave(slot)
            slot.stream.clear()  # a death may have cut an event short
            if report.death and slot.pack:
                calls += self._died(slot, slot.pack.popleft(), report.death)
            self.backlog.put_back(list(slot.pack))
            self.sizer.learn(slot, report.seconds)
            self._rest(slot)
            if self.start_more and not report.death:  # before the bookkeeping, so that none waits
                self._dispatch()
        else:
            if not report.unread and report.seconds > slot.budget:  # the rest will not start
                self.backlog.put_back([slot.pack.pop() for _ in range(len(slot.pack) - 1)][::-1])
            self._ask(slot, slot.actor.poll.remote(self.stopping))
        for function, *arguments in calls:
            function(*arguments)

    def _sort_out(self, slot: Slot, events: list[transfers.Event]) -> list[tuple[Any, ...]]:
        """The calls to the listener that the events stand for. Steps in a row make one."""
        calls: list[tuple[Any, ...]] = []
        listener, rows = self.listener, None
        for kind, *content in events:
            if kind == scratch.STEP:
                id_, step, is_first, metrics = content
                if not slot.pack or id_ != slot.pack[0].trial:
                    continue  # from a process that an ended trial left behind
                if rows is None or (is_first and step <= rows.steps[-1]):
                    calls.append((listener.logged, slot.pack[0], rows := Logged(is_first, [], [])))
                rows.steps.append(step)
                rows.metrics.append(metrics)
                continue
            rows = None
            if kind == scratch.ENDED:
                task, outcome = slot.pack.popleft(), Outcome._make(content)
                slot.returned += 1
                self.crowding.ended(slot.node)
                self.sizer.succeeded |= outcome.status != "failed"
                if self.stopping and outcome.status in FAILURES:
                    continue  # the signal that stops us may have reached it, or what it uses
                calls.append((listener.ended, task, outcome))
            elif kind == scratch.SAVED and slot.pack:
                self.deaths.forgive(slot.pack[0])
                calls.append((listener.saved, *content))
            elif kind == scratch.OBSERVED:
                calls.append((listener.observed, slot.pack[0].trial if slot.pack else "", *content))
        return calls

    def _leave(self, slot: Slot) -> None:
        self.busy.remove(slot)
        self.busy_by_node[slot.node].remove(slot)

    def _lost(self, slot: Slot, error: BaseException) -> None:
        """The actor itself has gone, and with it any knowledge of which task was running."""
        if isinstance(error, OSError) and not isinstance(error, RayError):
            raise SweepError(f"cannot store a trial's file: {error.strerror}") from error
        if isinstance(cause := getattr(error, "cause", None), SweepError):
            raise cause from None
        if not self.stopping and (
            isinstance(error, RayTaskError) or not isinstance(error, RayError)
        ):
            raise SweepError(f"a worker could not run its pack: {getattr(error, 'cause', error)}")
        self.connection.discard(slot.actor)  # it may only be out of reach
        self._leave(slot)
        tasks = list(slot.pack)
        if len(tasks) == 1:
            for function, *arguments in self._died(slot, tasks[0], deaths.of_actor(error)):
                function(*arguments)
        else:  # close in on any culprit
            self.backlog.suspects.extend(filter(None, [tasks[::2], tasks[1::2]]))

    def _died(self, slot: Slot, task: Task, death: Death) -> list[tuple[Any, ...]]:
        """Has the task run again, or returns the call that stores its failure."""
        if self.stopping:
            return []
        if death.cause in ("memory", "disk") and slot.crowded:
            self.crowding.relieve(slot.node, max(len(self.busy_by_node[slot.node]) + 1, 2))
        elif death.cause == "disk":
            self.stopping, self.out_of_room = True, death.detail
        elif error := self.deaths.verdict(task, death):
            job = self.connection.job
            status, seconds = (
                ("timeout", job.timeout) if death.cause == "timeout" else ("failed", None)
            )
            seed = trial.seed(job.seed, task.phase, task.repeat)
            files, printed = dict(death.files), death.printed or slot.printed
            outcome = Outcome(seed, status, error, seconds, "", {}, {}, files, printed)
            outcome = outcome._replace(private=death.private)
            return [(self.listener.ended, task, outcome)]
        for file in death.files.values():
            if isinstance(file, Path):
                file.unlink()
        self.backlog.suspects.append([task])
        return []
