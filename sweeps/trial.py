"""A trial's identity and seed, and the messages between driver and worker.

Stored results depend on `identity` and `seed`. Tests freeze both.
"""

from functools import lru_cache
from typing import Any, NamedTuple

from sweeps.values import digest

PHASES = ("grid", "search", "confirm")
FAILURES = ("failed", "timeout")
OVERRAN = "overran"  # it would have passed `max_steps`. This stops the run, and is never stored

# A row is `trial`, the parameters, these, and then the metrics.
FACTS = ("repeat", "seed", "phase", "candidate", "status", "error", "seconds", "revision", "host")
RESERVED = frozenset({"trial", "sweep", *FACTS})


class Attached(NamedTuple):
    """Stands for a large argument, which reaches each node once."""

    digest: str


class Pickled(NamedTuple):
    """An argument that each trial loads anew, so that none can change it for the next."""

    content: bytes


class Task(NamedTuple):
    """A trial, or one shard of it, that is to be run."""

    trial: str
    setting: dict[str, Any]  # of parameters.Value
    phase: str
    repeat: int
    shard: int = 0
    shards: int = 1
    candidate: int | None = None
    pause_at: int | None = None  # the step after which it gives up its worker
    end_at: int | None = None  # a full trial's steps


class Logged(NamedTuple):
    """A trial's calls of `log`, one after another. Several may belong to one step."""

    replaces: bool  # whether they take the place of the trial's rows from their first step on
    steps: list[int]
    metrics: list[dict[str, Any]]


class Outcome(NamedTuple):
    """What a task gave."""

    seed: int
    status: str
    error: str | None
    seconds: float | None
    host: str
    metrics: dict[str, Any]
    tables: dict[str, Any]  # Arrow tables; from a shard, Parquet bytes
    files: dict[str, Any]  # bytes; a large one is a path
    printed: str = ""
    steps: int = 0  # that it has logged, those before its checkpoint included
    resumable: bool = False  # whether a stopped trial can go on from where it is
    suggested: dict[str, Any] | None = None  # what an Optuna objective asked for; its `cells` too
    private: dict[str, str] | None = None  # the files that hold a secret, each with its variable
    logged_to: int = 0  # the `step` of its last row in `progress`


def identity(experiment: str, spec_seed: int, phase: str, repeat: int, setting: str) -> str:
    """`setting` is the text of the parameters that differ from their defaults."""
    return digest(f"{experiment}\n{spec_seed}\n{phase}\n{repeat}\n{setting}")


@lru_cache(maxsize=4096)
def seed(spec_seed: int, phase: str, repeat: int) -> int:
    from numpy.random import SeedSequence

    return int(SeedSequence([spec_seed, PHASES.index(phase), repeat]).generate_state(1)[0]) >> 1
