"""What the driver tells a worker, and what it hears back."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, Literal, NamedTuple

if TYPE_CHECKING:
    from sweeps.code.program import Program

# The trial, its arguments, phase, repeat, shard, number of shards, pause_at and end_at.
Order = tuple[str, dict[str, Any], str, int, int, int, int | None, int | None]


class Job(NamedTuple):
    """What all of a run's trials share."""

    program: "Program"
    workdir: str
    seed: int
    timeout: float | None
    keep: frozenset[str]
    supplied: tuple[str, ...]  # which of seed, keep and shard the function takes
    preload: tuple[str, ...] = ()
    own_modules: tuple[str, ...] = ()  # a built-in's, which may stay imported between sweeps
    attachments: Mapping[str, Any] = {}  # by digest; see `attachments`
    variables: Mapping[str, str] = {}  # the spec's `env_vars`
    environ: Mapping[str, str] | None = None  # the driver's, for an actor that has outlived it
    threads: int = 1
    gpus: float = 0
    build: str | None = None  # on a cluster, the driver's
    shipped_from: str | None = None  # the driver's folder, of which a worker starts in a copy


class Death(NamedTuple):
    """Why a task ended without an outcome."""

    cause: Literal["timeout", "crash", "signal", "memory", "node"]
    detail: str = ""
    stack: str = ""


class Report(NamedTuple):
    """What has happened in a pack since the last report."""

    events: bytes  # see `scratch`; it may end in the middle of one
    unread: bool  # whether more events are waiting
    done: bool
    seconds: float  # since the pack began
    printed: str = ""  # the running trial's last lines, or all that one printed before its death
    death: Death | None = None
    files: Mapping[str, Any] = {}  # that a trial had written before its timeout or crash
