"""Keeps Ray actors busy with packs of tasks, and replaces those that die."""

import math
import queue
import time
from collections import Counter
from collections.abc import Callable
from concurrent.futures import Future
from dataclasses import dataclass, field
from typing import Any, NamedTuple

import ray
from ray.exceptions import RayError, RayTaskError
from ray.util.scheduling_strategies import NodeAffinitySchedulingStrategy

from sweeps import trial
from sweeps.compute.actor import Actor
from sweeps.compute.backlog import Backlog
from sweeps.errors import SweepError
from sweeps.trial import Outcome, Task
from sweeps.worker.runner import Job
from sweeps.worker.watchdog import LastWords, last_words

PACK_SECONDS = 0.1  # long enough to hide a round trip, short enough to spread the last packs
DRIVER_SECONDS = 0.004  # packs last at least this much for each worker, or the driver lags
MAX_PACK = 4096
WARY_PACKS = 100  # the first packs grow only on success, so that a broken sweep can stop early
IDLE_SECONDS = 30  # then an actor ends, so that its node can go or serve another sweep
SOLO_TRIES = 2
NODE_LOSSES = 5  # a node may go for reasons of its own, so a trial gets more chances
FAILED_STARTS = 6  # in a row


@dataclass(eq=False)
class Slot:
    actor: Any
    box: str = ""
    node: str = ""
    pack: list[Task] = field(default_factory=list)
    number: int = 0  # of that pack
    idle_since: float = 0.0


class Venue(NamedTuple):
    """A connection to Ray."""

    job: Job
    actor_options: dict[str, Any]
    size: Callable[["Pool"], int]  # how many actors there should be now


class Pool:
    def __init__(
        self, venue: Venue, backlog: Backlog, deliver: Callable[[Task, Outcome], None]
    ) -> None:
        self.job, self.shared_job, self.size = venue.job, ray.put(venue.job), venue.size
        self.backlog, self.deliver = backlog, deliver
        self.actor_class = ray.remote(Actor).options(**venue.actor_options)
        self.events: queue.SimpleQueue[Callable[[], None]] = queue.SimpleQueue()
        self.starting: set[Slot] = set()
        self.idle: list[Slot] = []
        self.busy: set[Slot] = set()
        self.inquests = 0  # dead workers whose black box is being read
        self.failed_starts: set[int] = set()  # seconds, since a lost node fails many at once
        self.solo_deaths: Counter[tuple[str, int]] = Counter()
        self.node_losses: Counter[tuple[str, int]] = Counter()
        self.packs = 0
        self.pack_size = 1.0
        self.began: float | None = None  # when the first worker was ready
        self.busy_seconds, self.returned = 0.0, 0
        self.allowed = self.most = 0  # actors: the limit now, and the most there have been
        self.waiting: str | None = None  # why there are none

    @property
    def active(self) -> bool:
        return bool(self.busy or self.inquests or len(self.backlog))

    @property
    def workers(self) -> int:
        return len(self.idle) + len(self.busy)

    @property
    def tasks(self) -> int:
        """Those that could use a worker now."""
        return len(self.busy) + len(self.backlog)

    @property
    def task_seconds(self) -> float:
        """Until one has returned, the time that has passed is the least that they can take."""
        if self.returned:
            return self.busy_seconds / self.returned
        return time.monotonic() - self.began if self.began else 0.0

    @property
    def budget(self) -> float:
        return max(PACK_SECONDS, DRIVER_SECONDS * self.workers)

    def step(self, seconds: float) -> None:
        """Hand out work, then handle one event or wait for that long."""
        self._resize()
        self._dispatch()
        self._handle(seconds)

    def _handle(self, seconds: float) -> None:
        try:
            event = self.events.get(timeout=seconds)
        except queue.Empty:
            return
        event()

    def drain(self, seconds: float) -> None:
        """Start nothing more, and collect the packs that end within that time."""
        self.allowed, end = 0, time.monotonic() + seconds
        while self.busy and (left := end - time.monotonic()) > 0:
            self._handle(left)

    def close(self) -> None:
        for slot in [*self.starting, *self.idle, *self.busy]:
            ray.kill(slot.actor)

    def _expect(self, reference: Any, handle: Callable[[Slot, Any], None], slot: Slot) -> None:
        """A queue of callbacks costs the same for any number of actors; `ray.wait` does not."""

        def arrived(future: Future[Any]) -> None:
            self.events.put(lambda: handle(slot, future.exception() or future.result()))

        reference.future().add_done_callback(arrived)

    def _resize(self) -> None:
        self.allowed = self.size(self)
        self.most = max(self.most, self.workers)
        spare = self.workers + len(self.starting) - self.allowed
        for slot in [*self.starting, *self.idle][:spare] if spare > 0 else ():
            self._dismiss(slot)
        while (
            self.idle
            and time.monotonic() - self.idle[0].idle_since > IDLE_SECONDS
            and not self.backlog
        ):
            self._dismiss(self.idle[0])
        for _ in range(min(self.allowed, self.tasks) - self.workers - len(self.starting)):
            self.starting.add(slot := Slot(self.actor_class.remote()))
            self._expect(slot.actor.begin.remote(self.shared_job), self._started, slot)

    def _dismiss(self, slot: Slot) -> None:
        (self.starting if slot in self.starting else self.idle).remove(slot)
        ray.kill(slot.actor)

    def _rest(self, slot: Slot) -> None:
        slot.idle_since = time.monotonic()
        self.idle.append(slot)

    def _dispatch(self) -> None:
        while self.idle and len(self.busy) < self.allowed and (waiting := len(self.backlog)):
            share = math.ceil(waiting / (self.workers + len(self.starting)))
            slot = self.idle.pop()
            self.busy.add(slot)
            self.packs += 1
            slot.pack, slot.number = self.backlog.take(min(int(self.pack_size), share)), self.packs
            orders = [
                (
                    t.trial,
                    {k: v.sent for k, v in t.setting.items()},
                    t.phase,
                    t.repeat,
                    t.shard,
                    t.shards,
                )
                for t in slot.pack
            ]
            self._expect(
                slot.actor.run.remote(slot.number, orders, self.budget), self._returned, slot
            )

    def _started(self, slot: Slot, reply: Any) -> None:
        if slot not in self.starting:  # dismissed meanwhile
            return
        self.starting.remove(slot)
        if isinstance(reply, BaseException):
            ray.kill(slot.actor)
            self.failed_starts.add(int(time.monotonic()))
            hopeless = len(self.failed_starts) >= FAILED_STARTS and not self.workers
            if hopeless or isinstance(reply, RayTaskError):
                raise SweepError(f"a worker could not start: {getattr(reply, 'cause', reply)}")
            return
        slot.box, slot.node = reply
        self.failed_starts.clear()
        self.began = self.began or time.monotonic()
        self._rest(slot)

    def _returned(self, slot: Slot, reply: Any) -> None:
        self.busy.remove(slot)
        if isinstance(reply, RayError) and not isinstance(reply, RayTaskError):
            self._died(slot)
            return
        if isinstance(reply, BaseException):
            raise SweepError(f"a worker could not run its pack: {reply}")
        (outcomes, seconds), pack = reply, slot.pack
        self.busy_seconds += seconds
        self.returned += len(outcomes)
        fitting = len(outcomes) * self.budget / max(seconds, 1e-6)
        outcomes = [Outcome(*outcome) for outcome in outcomes]
        if self.packs > WARY_PACKS or any(outcome.status != "failed" for outcome in outcomes):
            self.pack_size = max(1, min(fitting, 4 * self.pack_size, MAX_PACK))
        self.backlog.add_first(pack[len(outcomes) :])
        self._rest(slot)
        self._dispatch()  # before the bookkeeping, so that the worker does not wait for it
        for task, outcome in zip(pack, outcomes, strict=False):
            self.deliver(task, outcome)

    def _died(self, slot: Slot) -> None:
        ray.kill(slot.actor)  # it may only be out of reach
        self.inquests += 1
        there = NodeAffinitySchedulingStrategy(slot.node, soft=False)
        read = _read_box.options(scheduling_strategy=there).remote(slot.box)
        self._expect(read, self._examined, slot)

    def _examined(self, slot: Slot, words: LastWords | BaseException) -> None:
        self.inquests -= 1
        pack = slot.pack
        if isinstance(words, BaseException):  # its node has gone too; close in on any culprit
            self.node_losses[key := (pack[0].trial, pack[0].shard)] += len(pack) == 1
            if self.node_losses[key] < NODE_LOSSES:
                self.backlog.fixed.extend(filter(None, [pack[::2], pack[1::2]]))
            else:
                self._blame(pack[0], "failed", f"its node was lost {NODE_LOSSES} times")
            return
        if words.pack != slot.number:  # it died between packs
            self.backlog.add_first(pack)
            return
        task = pack[words.place]
        self.backlog.add_first(pack[: words.place] + pack[words.place + 1 :])
        self.solo_deaths[key := (task.trial, task.shard)] += len(pack) == 1
        if words.timed_out:
            self._blame(
                task, "timeout", f"{words.stack}\nstill running after {self.job.timeout:g} s"
            )
        elif self.solo_deaths[key] < SOLO_TRIES:
            self.backlog.fixed.append([task])
        else:
            cause = "it crashed, exited, ran out of memory or was killed"
            self._blame(
                task, "failed", f"{words.stack}\nthe worker died {SOLO_TRIES} times: {cause}"
            )

    def _blame(self, task: Task, status: str, error: str) -> None:
        seed = trial.seed(self.job.seed, task.phase, task.repeat)
        seconds = self.job.timeout if status == "timeout" else None
        self.deliver(task, Outcome(seed, status, error.lstrip("\n"), seconds, "", {}, {}, {}))


_read_box = ray.remote(num_cpus=0, max_retries=0)(last_words)
