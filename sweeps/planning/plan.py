"""A spec that has been checked, with its code, its settings and its trials."""

import itertools
import math
import os
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
from numpy.typing import NDArray

from sweeps import trial
from sweeps.code.importing import expanded
from sweeps.code.program import Program, name_of
from sweeps.code.snapshot import Snapshot
from sweeps.masking import Secrets
from sweeps.planning.parameters import Parameters, Setting, text_of
from sweeps.planning.spec import Origin, Spec
from sweeps.protocol import Options
from sweeps.trial import Task
from sweeps.values import digest, plain

if TYPE_CHECKING:
    from sweeps.planning.space import Space


class GridTrials(NamedTuple):
    """A grid's trials, without those that it lists twice; see `Plan`."""

    ids: NDArray[np.bytes_]
    distinct: NDArray[np.int64]
    shards: NDArray[np.int64]

    @classmethod
    def none(cls) -> "GridTrials":
        return cls(np.empty((0, 0), "S16"), np.arange(0), np.arange(0))


@dataclass(frozen=True, eq=False)
class Plan:
    """What `steps.make_plan` makes of a spec."""

    spec: Spec
    origin: Origin
    program: Program
    revision: str
    parameters: Parameters
    axes: list[list[Setting]]  # the points of each; the first has one, which holds `params`
    ids: NDArray[np.bytes_]  # [repeat][distinct setting]; a search has none
    distinct: NDArray[np.int64]  # those settings' places in the grid
    shards: NDArray[np.int64]  # and their numbers of shards
    space: "Space | None"
    snapshot: Snapshot
    generation: int = 0  # how many changes its results folder has accepted with --keep

    @property
    def options(self) -> Options:
        return self.parameters.options

    @property
    def secrets(self) -> Secrets:
        return secrets_of(self.spec, self.origin)

    @property
    def reuses_processes(self) -> bool:
        return self.options.reuse if self.spec.reuse is None else self.spec.reuse

    @property
    def size(self) -> int:
        """The number of points in the grid."""
        return math.prod(map(len, self.axes))

    def setting(self, index: int) -> Setting:
        return setting_at(self.axes, index)

    def identity(self, setting: Setting, phase: str, repeat: int) -> str:
        text = text_of(self.parameters.resolved(setting))
        return trial.identity(self.program.name, self.spec.seed, phase, repeat, text)

    def sent(self, setting: Setting) -> dict[str, Any]:
        """A trial's keyword arguments as they travel: scalars, `Pickled` and `Attached`."""
        return {name: value.sent for name, value in self.parameters.resolved(setting).items()}

    def tasks(self, missing: NDArray[np.bool_]) -> Iterator[Task]:
        """Repeat by repeat, so that a half-finished sweep is a smaller sweep.

        Within a repeat, long strides through the grid: the first few settings are then a fair
        sample of it, for the time estimate and for deciding that everything fails.
        """
        count = len(self.distinct)
        stride = next(
            s for s in itertools.count(int(count * 0.618) or 1) if math.gcd(s, count) == 1
        )
        order = np.arange(count) * stride % count
        for flat in np.flatnonzero(missing[:, order]):
            repeat, at = divmod(int(flat), count)
            at = order.item(at)
            id_, setting = self.ids.item(repeat, at).decode(), self.setting(self.distinct.item(at))
            yield Task(id_, setting, "grid", repeat, 0, self.shards.item(at))

    def record(self) -> dict[str, Any]:
        """The spec as the results keep it. `runtime_env` is left out, as it may hold keys."""
        spec = self.spec.model_dump(exclude={"runtime_env", "experiment"})
        live = isinstance(self.program.reference, bytes)
        name = self.spec.experiment if isinstance(self.spec.experiment, str) else self.program.name
        views = self.options.views if self.spec.views is None else self.spec.views
        extra = {"pickle": f"{digest(self.program.reference)}.pickle"} if live else {}
        if assigned := self.program.assignments.content:
            extra["assigned"] = f"{digest(assigned)}.assigned"
        return {"experiment": name, **_printable(spec), "views": list(views), **extra}


def secrets_of(spec: Spec, origin: Origin) -> Secrets:
    return Secrets(expanded(spec.variables, os.environ), origin.env_files)


def setting_at(axes: list[list[Setting]], index: int) -> Setting:
    """One point of the product of the axes, of which the last varies fastest."""
    points = []
    for axis in reversed(axes):
        index, at = divmod(index, len(axis))
        points.append(axis[at])
    return {name: value for point in reversed(points) for name, value in point.items()}


def _printable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_printable(item) for item in value]
    if isinstance(value, range):
        return {"low": value.start, "high": value[-1], "step": value.step}
    try:
        return plain(value) if getattr(value, "size", 0) <= 1000 else name_of(value)
    except TypeError:
        return name_of(value)
