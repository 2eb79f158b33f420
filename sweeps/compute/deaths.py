"""Decides whether a task that ended without an outcome is run again, or is at fault."""

from collections import Counter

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
    """Runs fewer tasks at once on the nodes where memory has run out."""

    def __init__(self) -> None:
        self.limits: dict[str, int] = {}  # on busy actors, by node
        self.given_up = 0  # actors, on all nodes together

    def relieve(self, node: str, busy: int) -> None:
        """A task was killed there while that many were running."""
        limit = self.limits.get(node, busy)
        self.limits[node] = max(min(limit, busy) - 1, 1)
        self.given_up += limit - self.limits[node]
