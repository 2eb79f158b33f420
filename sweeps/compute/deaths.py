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
