"""The tasks that wait for a worker."""

from collections import deque
from collections.abc import Callable, Iterable, Iterator
from itertools import chain, islice
from typing import Any

from sweeps.trial import Task


class Backlog:
    """A scheduler adds whole trials, and `split` turns each into the shards that it still needs."""

    def __init__(self, split: Callable[[Task], list[Task]] = lambda task: [task]) -> None:
        self.split = split
        self.waiting: deque[Task] = deque()
        self.suspects: deque[list[Task]] = deque()  # packs that must not be joined with others
        self.unmade: Iterator[Task] = iter(())
        self.unmade_count = 0

    def __len__(self) -> int:
        return self.unmade_count + len(self.waiting) + sum(map(len, self.suspects))

    def add(self, trials: Iterable[Task]) -> None:
        self.waiting.extend(self._shards(trials))

    def add_first(self, trials: Iterable[Task]) -> None:
        self.put_back(list(self._shards(trials)))

    def add_lazily(self, trials: Iterator[Task], count: int) -> None:
        """They are made only as they are taken. `count` is of their shards."""
        self.unmade = chain(self.unmade, self._shards(trials))
        self.unmade_count += count

    def sort(self, key: Callable[[Task], Any]) -> None:
        self.waiting = deque(sorted(self.waiting, key=key))

    def clear(self) -> None:
        self.waiting.clear()
        self.suspects.clear()
        self.unmade, self.unmade_count = iter(()), 0

    def take(self, count: int) -> list[Task]:
        if self.suspects:
            return self.suspects.popleft()
        tasks = [self.waiting.popleft() for _ in range(min(count, len(self.waiting)))]
        made = list(islice(self.unmade, count - len(tasks)))
        self.unmade_count -= len(made)
        return tasks + made

    def put_back(self, tasks: list[Task]) -> None:
        """Tasks that were taken, but have not run."""
        self.waiting.extendleft(reversed(tasks))

    def _shards(self, trials: Iterable[Task]) -> Iterator[Task]:
        return chain.from_iterable(map(self.split, trials))
