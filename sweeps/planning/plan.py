"""From a spec to its trials. Everything that can be refused is refused here."""

import itertools
import math
import os
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from sweeps import trial
from sweeps.code import program
from sweeps.errors import SpecError, brief, suggestion
from sweeps.planning import grid
from sweeps.planning.parameters import Parameters, Setting
from sweeps.planning.spec import Origin, Spec
from sweeps.trial import Task
from sweeps.values import digest, plain
from sweeps.worker.runner import Job

MAX_TRIALS = 10_000_000

Ids = NDArray[np.bytes_]


class Plan:
    def __init__(self, spec: Spec, origin: Origin, found: program.Program | None = None) -> None:
        self.spec, self.origin = spec, origin
        axes = grid.read_axes(spec.grid)
        self.size = math.prod(axis.size for axis in axes)
        self._refuse_absurd()
        self._refuse_twice_set(axes)

        typed = isinstance(spec.experiment, str) and spec.experiment in origin.overrides
        self.program = found or program.find(
            spec.experiment, Path.cwd() if typed else origin.folder
        )
        function = self.program.load()
        self.options = program.options_of(function)
        self.revision = self.program.revision(self.options)
        self.parameters = Parameters(function, self.program, origin)
        accept = self.parameters.accept
        fixed = {k: accept(k, grid.literal(v), f"params.{k}") for k, v in spec.params.items()}
        self.axes = [[fixed], *(list(axis.points(accept)) for axis in axes)]
        self._refuse_missing()
        if self.options.keeps and (odd := set(spec.keep) - set(self.options.keeps)):
            name = min(odd)
            raise SpecError(f"keep = {name!r}: {suggestion(name, self.options.keeps)}")

        self.ids: Ids = np.empty((0, 0), "S16")  # [repeat][distinct setting]
        self.distinct = np.arange(0)  # their places in the grid
        self.shards = np.arange(0)
        if spec.search is None:
            self._enumerate()
        else:
            from sweeps.planning.space import Space

            self.space = Space(self)

    def setting(self, index: int) -> Setting:
        points = []
        for axis in reversed(self.axes):
            index, at = divmod(index, len(axis))
            points.append(axis[at])
        return {name: value for point in reversed(points) for name, value in point.items()}

    def varied(self, setting: Setting) -> dict[str, Any]:
        """The cells that tell a setting from the others, for messages."""
        return {k: v.cell for k, v in setting.items() if k not in self.spec.params}

    def identity(self, setting: Setting, phase: str, repeat: int) -> str:
        return trial.identity(self.program.name, self.spec.seed, phase, repeat, text_of(setting))

    def check(self, setting: Setting) -> int:
        """Let the experiment refuse a setting. Returns its number of shards."""
        check, shards = self.options.check, self.options.shards
        if not (check or shards):
            return 1
        arguments = self.parameters.arguments(setting)
        try:
            if check:
                check(arguments)
            return shards(arguments) if shards else 1
        except ValueError as error:
            varied = self.varied(setting)
            raise SpecError(f"{error} (at {describe(varied)})" if varied else str(error)) from None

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

    def job(self) -> Job:
        numba = ("numba",) if "numba" in self.program.sources.libraries else ()
        return Job(
            program=self.program,
            workdir=str(self.origin.workdir),
            seed=self.spec.seed,
            timeout=self.spec.timeout,
            keep=frozenset(self.spec.keep),
            supplied=self.parameters.supplied,
            preload=self.options.preload + numba,
            attachments=self.parameters.attachments.sent,
            variables={k: str(v) for k, v in self.spec.runtime_env.get("env_vars", {}).items()},
        )

    def named_files(self) -> dict[str, Path]:
        """Paths that trials may read unannounced: `include`, and text in the values and the code.

        By name relative to the spec where possible, so that a project folder can be moved.
        """
        root, sources = self.origin.workdir, self.program.sources
        folders = {root, *(Path(file).parent for file in sources.files)}
        paths = [root / text for text in _names(self.parameters.texts)]
        paths += [
            folder / text for text in _names(sources.texts) if "." in text for folder in folders
        ]
        for pattern in self.spec.include:
            place = root / pattern
            matches = list(Path(place.anchor).glob(str(place.relative_to(place.anchor))))
            if not matches:
                raise SpecError(f"include = {pattern!r}: nothing in {root} matches")
            paths += [file for match in matches for file in (match, *match.rglob("*"))]
        return {
            os.path.relpath(path, root)
            if any(map(path.is_relative_to, folders))
            else str(path): path
            for path in paths
            if str(path) not in sources.files and "__pycache__" not in path.parts
        }

    def record(self) -> dict[str, Any]:
        """The spec as the results keep it. `runtime_env` is left out, as it may hold keys."""
        spec = self.spec.model_dump(exclude={"runtime_env", "experiment"})
        live = isinstance(self.program.reference, bytes)
        name = self.program.name if callable(self.spec.experiment) else self.spec.experiment
        views = self.options.views if self.spec.views is None else self.spec.views
        extra = {"pickle": f"{digest(self.program.reference)}.pickle"} if live else {}
        return {"experiment": name, **_printable(spec), "views": list(views), **extra}

    def _enumerate(self) -> None:
        name, seed, repeats = self.program.name, self.spec.seed, self.spec.repeats

        def ids() -> Iterator[str]:
            for setting in grid.cross(self.axes):
                text = text_of(setting)
                yield from (trial.identity(name, seed, "grid", r, text) for r in range(repeats))

        every = np.fromiter(ids(), "S16", self.size * repeats).reshape(self.size, repeats).T
        self.distinct = np.sort(np.unique(every[0], return_index=True)[1])
        self.ids = every[:, self.distinct]
        self.shards = np.ones(len(self.distinct), int)
        if self.options.check or self.options.shards:
            self.shards[:] = [self.check(self.setting(int(index))) for index in self.distinct]

    def _refuse_absurd(self) -> None:
        search = self.spec.search
        count = self.size * self.spec.repeats * (search.candidates if search else 1)
        count += self.size * (search.confirm or 0) if search else 0
        if count > MAX_TRIALS:
            candidates = f" x {search.candidates:,} candidates" if search else ""
            raise SpecError(
                f"grid of {self.size:,} points x {self.spec.repeats:,} repeats{candidates}: "
                f"{count:,} trials is over the limit of {MAX_TRIALS:,}"
            )

    def _refuse_twice_set(self, axes: list[grid.Axis]) -> None:
        places: dict[str, Iterable[str]] = {
            "params": self.spec.params,
            "grid": sorted(name for axis in axes for name in axis.names),
            "search.space": self.spec.search.space if self.spec.search else (),
        }
        first: dict[str, str] = {}
        for place, names in places.items():
            for name in names:
                if first.setdefault(name, place) != place:
                    raise SpecError(f"{name} is set twice: under {first[name]} and under {place}")

    def _refuse_missing(self) -> None:
        searched = self.spec.search.space if self.spec.search else ()
        for name in self.parameters.required:
            if name in trial.RESERVED:
                raise SpecError(f"{self.program.name}'s parameter {name!r} is a reserved name")
            if name not in searched and not any(all(name in p for p in axis) for axis in self.axes):
                raise SpecError(
                    f"{self.program.name} needs {name!r}, which has no default: "
                    "set it under params, or in every case of the grid"
                )


def text_of(setting: Setting) -> str:
    return "\n".join(sorted([value[0] for value in setting.values() if value[0]]))


def describe(cells: Mapping[str, Any]) -> str:
    return ", ".join(f"{name}={brief(value)}" for name, value in cells.items())


def _names(texts: Iterable[str]) -> list[str]:
    """The texts that could be a file's name."""
    return [t for t in texts if 0 < len(t) < 1000 and t.isprintable()]


def _printable(value: Any) -> Any:
    if isinstance(value, Mapping):
        return {str(key): _printable(item) for key, item in value.items()}
    if isinstance(value, list | tuple):
        return [_printable(item) for item in value]
    if isinstance(value, range):
        return {"low": value.start, "high": value[-1], "step": value.step}
    try:
        return plain(value) if getattr(value, "size", 0) <= 1000 else program.name_of(value)
    except TypeError:
        return program.name_of(value)
