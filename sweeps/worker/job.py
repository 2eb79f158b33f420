"""What the driver tells a worker, and what it hears back."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

from sweeps.code.snapshot import Snapshot
from sweeps.worker.position import Goal

if TYPE_CHECKING:
    from sweeps.code.program import Program


class Order(NamedTuple):
    """One task, as a worker gets it. It travels as a plain tuple, which pickles faster."""

    trial: str
    arguments: dict[str, Any]
    seed: int
    shard: int = 0
    shards: int = 1
    pause_at: int | None = None
    end_at: int | None = None


class Job(NamedTuple):
    """What all of a run's trials share."""

    program: "Program"
    snapshot: Snapshot
    seed: int
    timeout: float | None
    keep: frozenset[str]
    supplied: tuple[str, ...]  # which of seed, keep and shard the function takes
    reuse: bool = False  # whether one process may run many trials
    preload: tuple[str, ...] = ()
    own_modules: tuple[str, ...] = ()  # a built-in's, which may stay imported between sweeps
    attachments: Mapping[str, Any] = {}  # by digest; see `attachments`
    variables: Mapping[str, str] = {}  # the spec's `env_vars`
    env_files: tuple[str, ...] = ()  # that may hold secrets
    environ: Mapping[str, str] | None = None  # the driver's, for an actor that has outlived it
    threads: int = 1
    gpus: float = 0
    build: str | None = None  # on a cluster, the driver's
    generation: int = 0  # how many changes the results folder has accepted with --keep
    goal: Goal = Goal()
    replaying: bool = False  # then trials keep the caller's terminal, and store no steps


class Death(NamedTuple):
    """Why a task ended without an outcome."""

    cause: Literal["timeout", "crash", "signal", "memory", "disk", "node"]
    detail: str = ""
    stack: str = ""
    printed: str = ""
    files: Mapping[str, Any] = {}  # that it had written before its timeout or crash
    private: dict[str, str] | None = None  # see `Outcome`


class Report(NamedTuple):
    """What has happened in a pack since the last report."""

    events: bytes  # see `scratch`; it may end in the middle of one
    unread: bool  # whether more events are waiting
    done: bool
    seconds: float  # since the pack began
    printed: str = ""  # the running trial's last lines
    death: Death | None = None
