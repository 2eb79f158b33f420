"""What passes between the engine and an experiment.

An experiment is a plain function. It takes its parameters by keyword, and these if it names them:

    seed: int             the same for every setting in a repeat
    keep: frozenset[str]  the spec's `keep`: optional outputs, such as "weights" and "curves"
    shard: int            which part of the trial to do; see `experiment`

Annotations are checked with pydantic before any work starts, and the function receives the
validated values, so `Annotated[int, Field(ge=1)]`, `Literal` and pydantic models all work.
"""

import os
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from functools import cache, cached_property
from pkgutil import resolve_name
from typing import Any, Protocol, TypeVar

F = TypeVar("F", bound=Callable[..., Any])


@dataclass
class Result:
    """All that a trial gives back.

    metrics: one column each. NaN or infinity marks the trial diverged; None is "does not apply".
    tables: by name, DataFrames, Arrow tables or dicts of columns. Each gains a `trial` column.
    files: by name, bytes, text, or a `Path` to read. They land in DIR/files/<trial>/.
    """

    metrics: Mapping[str, Any] = field(default_factory=dict)
    tables: Mapping[str, Any] = field(default_factory=dict)
    files: Mapping[str, Any] = field(default_factory=dict)


@dataclass(frozen=True)
class Data:
    """What a parameter annotated `Data` or `Data | None` receives.

    The spec gives a path, and `content` is that file's bytes; or, from Python, an array, a
    DataFrame or another object, and `content` is that object. It is read once, reaches each node
    once and counts towards a trial's identity by content. Equal contents compare and hash equal,
    so with `reuse` a parser under `functools.lru_cache` runs once in each worker.
    """

    digest: str
    name: str = field(compare=False)
    content: Any = field(compare=False, repr=False)

    @cached_property
    def parsed(self) -> dict[Any, Any]:
        """What has been made of the content. What a `check` puts here reaches the workers."""
        return {}


@dataclass(frozen=True)
class FromFunction:
    """In `Annotated[... | Data, FromFunction(convert)]`: the parameter may name a function.

    The driver loads it, and the trial gets `convert(function)` as `Data`, so no code travels.
    """

    convert: Callable[[Callable[..., Any]], bytes]


@dataclass(frozen=True)
class StoredTrial:
    """A finished trial. A parameter with this annotation is given as `{results: DIR, trial: ID}`.

    `arguments` are the keywords its function was called with, `seed` and defaults included.
    """

    trial: str
    revision: str
    experiment: str = field(compare=False)
    arguments: Mapping[str, Any] = field(compare=False, repr=False)
    files: dict[str, bytes] = field(compare=False, repr=False)
    rerun: Callable[[], Result] = field(compare=False, repr=False)

    def file(self, name: str) -> bytes:
        """One of the trial's files. If it was not kept, the trial is replayed to make it."""
        if name not in self.files:
            self.files.update(self.rerun().files)
        return self.files[name]


class RunningTrial(Protocol):
    """What stands behind `log` and `restore` in a sweep."""

    @property
    def end_at(self) -> int | None: ...

    def log(self, metrics: Mapping[str, Any], checkpoint: Any) -> None: ...

    def restore(self) -> Any: ...


SANDBOX_VARIABLE = "SWEEPS_SANDBOX"  # leads the processes that a trial starts back to it
running: RunningTrial | None = None  # set by the worker
# A checkpoint of this name holds the global generators, and whatever loads it sets them.
# `restore` leaves them alone, so that the set-up in between draws what it drew the first time.
WITH_GENERATORS = "sweeps-with-generators.ckpt"


def log(metrics: Mapping[str, Any], checkpoint: Any = None) -> None:
    """Record metrics, from any process of a trial. Outside a sweep it does nothing.

    Each call is a step, but under a search's `max_steps` only one that carries the objective.

    checkpoint: all that is needed to go on after this step: a picklable object, the `Path` of a
        file or folder, or a function that makes one. It is saved only when one is needed.

    To pause or stop the trial, it raises `SystemExit`.
    """
    if trial := running or _script_trial():
        trial.log(metrics, checkpoint)


def restore() -> Any:
    """The trial's last checkpoint, or None. Steps are then counted on from that one.

    It also puts back the global random generators and the files that the trial had written.
    """
    trial = running or _script_trial()
    return trial.restore() if trial else None


def in_sweep() -> bool:
    """Whether this process belongs to a trial."""
    return bool(running or _script_trial())


def paced() -> bool:
    """Whether a search counts this trial's steps, so that it must log even very short ones."""
    return bool(running and running.end_at)


def _script_trial() -> RunningTrial | None:
    return _joining()() if SANDBOX_VARIABLE in os.environ else None


@cache
def _joining() -> Callable[[], RunningTrial | None]:
    return resolve_name("sweeps.worker.scripts:join_trial")


@dataclass(frozen=True)
class Options:
    """See `experiment`."""

    revision: int | None = None
    check: Callable[[Mapping[str, Any]], None] | None = None
    preload: tuple[str, ...] = ()
    objectives: tuple[str, ...] = ()
    views: tuple[str, ...] = ()
    shards: Callable[[Mapping[str, Any]], int] | None = None
    combine: Callable[[list[dict[str, Any]]], Mapping[str, Any]] | None = None
    keeps: tuple[str, ...] = ()
    implied: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None
    reuse: bool = False


def experiment(
    *,
    revision: int | None = None,
    check: Callable[[Mapping[str, Any]], None] | None = None,
    preload: tuple[str, ...] = (),
    objectives: tuple[str, ...] = (),
    views: tuple[str, ...] = (),
    shards: Callable[[Mapping[str, Any]], int] | None = None,
    combine: Callable[[list[dict[str, Any]]], Mapping[str, Any]] | None = None,
    keeps: tuple[str, ...] = (),
    implied: Callable[[Mapping[str, Any]], Mapping[str, Any]] | None = None,
    reuse: bool = False,
) -> Callable[[F], F]:
    """Tell the engine more about a function. The function itself is unchanged.

    revision: stands in for the hash of the source. Raise it whenever results would change.
    check: gets each setting's parameters, defaults included, before any work starts, and raises
        ValueError to refuse them.
    preload: modules that a worker imports before the clock starts. Numba's compilation is always
        off the clock.
    objectives: the only metrics that a search may select on.
    views: used when the spec lists none.
    shards: gets a setting's parameters and says how many parts its trials have. The function is
        called once for each `shard` from 0, and the parts' tables are stored in that order.
    combine: makes a trial's metrics from its shards' metrics, in order. Not called for one shard.
    keeps: the optional outputs that a spec may list under `keep`. `replay` asks for them all.
    implied: gets the parameters that a setting names, and returns further ones, which count as if
        the spec had set them: defaults that depend on other parameters, or on the data.
    reuse: trials may share a process, since none leaves anything behind that changes another's
        result. A spec's own `reuse` overrides it.
    """
    declared = Options(
        revision, check, preload, objectives, views, shards, combine, keeps, implied, reuse
    )

    def mark(function: F) -> F:
        function.sweep_options = declared  # type: ignore[attr-defined]
        return function

    return mark
