"""The scheduler of a grid: every trial that the folder lacks, in the plan's order."""

import numpy as np
from numpy.typing import NDArray

from sweeps.compute.backlog import Backlog
from sweeps.engine.scheduler import Standing
from sweeps.planning.plan import Plan
from sweeps.trial import Logged, Outcome, Task


class GridScheduler:
    def __init__(self, plan: Plan, missing: NDArray[np.bool_], backlog: Backlog) -> None:
        """`missing` is shaped like the plan's ids."""
        self.notes: list[str] = []
        whole = plan.shards == 1
        shards = sum(len(backlog.split(task)) for task in plan.tasks(missing & ~whole))
        self.tasks = int(missing[:, whole].sum()) + shards
        self.total, self.done = missing.size, missing.size - int(missing.sum())
        backlog.add_lazily(plan.tasks(missing), self.tasks)

    def most_tasks(self) -> int:
        return self.tasks

    def logged(self, task: Task, rows: Logged) -> None:
        pass

    def finished(self, task: Task, outcome: Outcome) -> None:
        self.done += 1

    def hurry(self, seconds_left: float) -> bool:
        return seconds_left <= 0

    def write(self) -> None:
        pass

    def committed(self) -> None:
        pass

    def standing(self) -> Standing:
        return Standing("trials", self.done, self.total, self.done / self.total)
