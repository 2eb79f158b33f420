"""The tasks that wait for a worker."""

from collections import deque
from collections.abc import Iterable, Iterator
from itertools import islice

from sweeps.trial import Task


class Backlog:
    def __init__(self, tasks: Iterator[Task] | None = None, count: int = 0) -> None:
        """A grid's `count` tasks are made only as they are taken."""
        self.unmade, self.unmade_count = tasks or iter(()), count
        self.waiting: deque[Task] = deque()
        self.fixed: deque[list[Task]] = deque()  # packs that must not be joined with others

    def __len__(self) -> int:
        return self.unmade_count + len(self.waiting) + sum(map(len, self.fixed))

    def take(self, count: int) -> list[Task]:
        if self.fixed:
            return self.fixed.popleft()
        tasks = [self.waiting.popleft() for _ in range(min(count, len(self.waiting)))]
        made = list(islice(self.unmade, count - len(tasks)))
        self.unmade_count -= len(made)
        return tasks + made

    def add(self, tasks: Iterable[Task]) -> None:
        self.waiting.extend(tasks)

    def add_first(self, tasks: list[Task]) -> None:
        self.waiting.extendleft(reversed(tasks))
