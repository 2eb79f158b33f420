"""Decides whether a task that ended without an outcome is run again, or is at fault."""

import math
from collections import Counter
from dataclasses import dataclass

from sweeps.trial import Task
from sweeps.worker.job import Death

# How often one task may die of each cause without reaching a checkpoint. A signal or a lost node
# is seldom its fault, but a task that always meets one must not hold up the sweep for ever.
CHANCES = {"timeout": 1, "crash": 2, "memory": 2, "node": 10, "signal": 10}
MEMORY_WORDS = ("OutOfMemoryError", "low on memory", "memory pressure")


def of_actor(error: BaseException) -> Death:
    """From Ray's error about an actor."""
    if any(words in f"{type(error).__name__} {error}" for words in MEMORY_WORDS):
        return Death("memory", "Ray killed it for want of memory")
    return Death("node", "its worker or its node was lost")


class Deaths:
    """How often each task has died."""

    def __init__(self) -> None:
        self.counts: dict[tuple[str, int], Counter[str]] = {}  # by trial and shard, then by cause

    def verdict(self, task: Task, death: Death) -> str | None:
        """Count a death. Returns the error to store, if that was the task's last chance."""
        counts = self.counts.setdefault((task.trial, task.shard), Counter())
        counts[death.cause] += 1
        if (times := counts[death.cause]) < CHANCES[death.cause]:
            return None
        alone = ", alone on its node" if death.cause == "memory" else ""
        summary = f"the trial died {times} times{alone}: " if times > 1 else ""
        return f"{death.stack}\n{summary}{death.detail}".lstrip("\n")

    def forgive(self, task: Task) -> None:
        """It has made progress that will last. A crash at one place can follow any checkpoint."""
        for cause in ("node", "signal"):
            self.counts.get((task.trial, task.shard), Counter()).pop(cause, None)


class Crowding:
    """Runs fewer tasks at once on the nodes where memory or room has run out, for a while."""

    def __init__(self) -> None:
        self.nodes: dict[str, _Limit] = {}

    @property
    def given_up(self) -> int:
        """Actors, on all nodes together."""
        return sum(limit.usual - limit.busy for limit in self.nodes.values())

    def limit(self, node: str) -> float:
        limit = self.nodes.get(node)
        return limit.busy if limit and limit.busy < limit.usual else math.inf

    def relieve(self, node: str, busy: int) -> None:
        """A task has run out there while that many were running."""
        limit = self.nodes.setdefault(node, _Limit(busy, busy))
        if limit.has_risen:  # too early, so wait longer this time
            limit.patience, limit.has_risen = 2 * limit.patience, False
        limit.busy, limit.calm = max(min(limit.busy, busy) - 1, 1), 0
        limit.usual = max(limit.usual, busy)

    def ended(self, node: str) -> None:
        """A task has ended there with what it needed."""
        if limit := self.nodes.get(node):
            limit.calm += 1
            if limit.calm >= limit.patience and limit.busy < limit.usual:
                limit.busy, limit.calm, limit.has_risen = min(2 * limit.busy, limit.usual), 0, True


@dataclass
class _Limit:
    usual: int  # busy actors on the node, before any ran out
    busy: int  # the most that may be now
    calm: int = 0  # tasks that have ended since it last changed
    patience: int = 2  # how many must, for it to double
    has_risen: bool = False
