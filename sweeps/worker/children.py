"""Seeds the processes that a trial starts through `multiprocessing` or `torch.multiprocessing`.

Run by hand, a spawned process has unseeded generators, and a forked one has its parent's but for
Python's own. Here each of those gets a seed that follows from the trial's and from the order in
which the processes start.
"""

import functools
import random
from collections.abc import Callable
from pkgutil import resolve_name
from types import ModuleType
from typing import Any

from sweeps.worker import generators


def seed_processes(module: ModuleType) -> None:
    """module: `multiprocessing.process`."""
    start = module.BaseProcess.start

    @functools.wraps(start)
    def seeded_start(process: Any) -> None:
        if (seed := generators.seed_for_a_child()) is None:
            start(process)
            return
        process.run = _Seeded(process.run, seed)
        try:
            start(process)
        finally:
            del process.run

    module.BaseProcess.start = seeded_start


class _Seeded:
    """A process's `run`. It is pickled only if the process is a new interpreter."""

    def __init__(self, run: Callable[[], None], seed: int, spawned: bool = False) -> None:
        self.run, self.seed, self.spawned = run, seed, spawned

    def __reduce__(self) -> tuple[Any, ...]:
        return _Seeded, (self.run, self.seed, True)

    def __call__(self) -> None:
        if self.spawned:
            resolve_name("sweeps.worker.scripts:join_sandbox")().seed = self.seed
            generators.seed(self.seed)
        else:
            random.seed(self.seed)
            generators.begin_lineage(self.seed)
        self.run()
