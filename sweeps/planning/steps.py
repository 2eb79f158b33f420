"""From a spec to its plan, step by step. Everything that can be refused is refused here."""

import math
from collections.abc import Iterable, Iterator, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from sweeps import trial
from sweeps.code import program as programs
from sweeps.code import project
from sweeps.code.log_patterns import NO_READER
from sweeps.code.program import Program
from sweeps.code.snapshot import Snapshot
from sweeps.errors import SpecError, suggestion
from sweeps.planning import grid
from sweeps.planning.attachments import Attachments, ReadTrial
from sweeps.planning.parameters import Parameters, Setting, text_of
from sweeps.planning.plan import GridTrials, Plan, secrets_of, setting_at
from sweeps.planning.signature import signature_of
from sweeps.planning.spec import Origin, Spec

if TYPE_CHECKING:
    from sweeps.planning.space import Space

MAX_TRIALS = 10_000_000


def make_plan(
    spec: Spec,
    origin: Origin,
    read_trial: ReadTrial,
    program: Program | None = None,
    snapshot: Snapshot | None = None,
) -> Plan:
    """The last two are given where they are known, as for a spec that another machine sent."""
    axes = grid.read_axes(spec.grid)
    _refuse_absurd(spec, math.prod(axis.size for axis in axes))

    program = program or _find_program(spec, origin)
    _refuse_missing_reader(program, origin)
    files = project.Choice(
        origin.local_home, spec.shared, spec.ignore, spec.include, origin.to_cluster
    )
    if snapshot is None:
        project.refuse_large(program, files)  # before the import, which may take long
    program = program.prepared(origin.workdir, spec.variables)
    attachments = Attachments(program, origin, read_trial)
    parameters = Parameters(program, signature_of(program), attachments, spec.params)
    space = _read_space(spec, parameters)
    _refuse_twice_set(spec, axes, space)
    parameters.follow([*spec.params, *sorted(name for axis in axes for name in axis.names)])
    points = _accept_points(spec, axes, parameters)
    _refuse_missing(space, points, parameters)
    _refuse_unknown_outputs(spec, parameters.options.keeps)

    if space:
        space.rehearse(grid.cross(points))
    trials = GridTrials.none() if spec.search else _enumerate(spec, points, parameters)
    if snapshot is None:
        named = parameters.texts | (program.command.texts if program.command else set())
        secrets = secrets_of(spec, origin)
        snapshot = project.take_snapshot(program, files._replace(named=named), secrets)
    revision = program.revision(parameters.options)
    return Plan(spec, origin, program, revision, parameters, points, *trials, space, snapshot)


def _find_program(spec: Spec, origin: Origin) -> Program:
    folder = origin.base(spec.experiment) if spec.command is None else origin.local_home
    search = dict(spec.search) if spec.search else None
    program = programs.of_spec(dict(spec) | {"search": search}, folder, spec.python_path)
    if program.command:
        program.command.refuse_missing_script(origin.workdir)
    return program


def _refuse_missing_reader(program: Program, origin: Origin) -> None:
    """A cluster may have libraries that the submitting machine lacks, so its head decides."""
    decides = origin.sent_from or not origin.to_cluster
    if decides and program.command and any(each.lacks_reader for each in program.command.logs):
        raise SpecError(NO_READER)


def _accept_points(
    spec: Spec, axes: list[grid.Axis], parameters: Parameters
) -> list[list[Setting]]:
    """The checked points of each axis. The first axis has one point, which holds `params`."""
    accept, params = parameters.accept, spec.params
    if parameters.program.command:
        params = dict(_flattened(params, parameters.names))
    fixed = {k: accept(k, grid.literal(v), f"params.{k}") for k, v in params.items()}
    return [[fixed], *(list(axis.points(accept)) for axis in axes)]


def _flattened(
    params: Mapping[str, Any], names: list[str], prefix: str = ""
) -> Iterator[tuple[str, Any]]:
    """For a command, `net: {hidden: 8}` fills the placeholder `{net.hidden}`."""
    for key, value in params.items():
        name = f"{prefix}{key}"
        if (
            isinstance(value, Mapping)
            and name not in names
            and any(n.startswith(f"{name}.") for n in names)
        ):
            yield from _flattened(value, names, f"{name}.")
        else:
            yield name, value


def _read_space(spec: Spec, parameters: Parameters) -> "Space | None":
    if spec.search is None:
        if "trial" in parameters.supplied:
            raise SpecError(
                f"{parameters.program.name} takes `trial`, so it is an Optuna objective: give the "
                "spec a `search`, such as {minimize: value, candidates: 50}"
            )
        return None
    from sweeps.planning.space import Space  # a grid need not wait for Optuna's import

    return Space(spec, parameters)


def _enumerate(spec: Spec, points: list[list[Setting]], parameters: Parameters) -> GridTrials:
    name, repeats = parameters.program.name, range(spec.repeats)
    texts = map(text_of, map(parameters.resolved, grid.cross(points)))
    ids = (trial.identity(name, spec.seed, "grid", r, text) for text in texts for r in repeats)
    every = np.fromiter(ids, "S16").reshape(-1, spec.repeats).T
    distinct = np.sort(np.unique(every[0], return_index=True)[1])
    shards = np.ones(len(distinct), int)
    if parameters.options.check or parameters.options.shards:
        shards[:] = [parameters.check(setting_at(points, index)) for index in distinct.tolist()]
    return GridTrials(every[:, distinct], distinct, shards)


def _refuse_absurd(spec: Spec, size: int) -> None:
    candidates = spec.search.candidates if spec.search else None
    count = size * spec.repeats * (candidates or 1)
    count += size * (spec.search.confirm or 0) if spec.search else 0
    if count > MAX_TRIALS:
        searched = f" x {candidates:,} candidates" if candidates else ""
        raise SpecError(
            f"grid of {size:,} points x {spec.repeats:,} repeats{searched}: "
            f"{count:,} trials is over the limit of {MAX_TRIALS:,}"
        )


def _refuse_twice_set(spec: Spec, axes: list[grid.Axis], space: "Space | None") -> None:
    places: dict[str, Iterable[str]] = {
        "params": spec.params,
        "grid": sorted(name for axis in axes for name in axis.names),
        "search.space": sorted(space.names) if space else (),
        "search.average": sorted(space.averaged) if space else (),
    }
    first: dict[str, str] = {}
    for place, names in places.items():
        for name in names:
            if first.setdefault(name, place) != place:
                raise SpecError(f"{name} is set twice: under {first[name]} and under {place}")


def _refuse_missing(
    space: "Space | None", points: list[list[Setting]], parameters: Parameters
) -> None:
    searched, function = space.always if space else (), parameters.program.name
    for name in parameters.required:
        if name in trial.RESERVED:
            raise SpecError(f"{function}'s parameter {name!r} is a reserved name")
        names = {name, *(parameters.dotted[name].fields if name in parameters.dotted else ())}
        if names.isdisjoint(searched) and not any(
            all(names & p.keys() for p in axis) for axis in points
        ):
            needs = (
                f"the placeholder {{{name}}} needs a value"
                if parameters.program.command
                else f"{function} needs {name!r}, which has no default"
            )
            raise SpecError(f"{needs}: set it under params, or in every case of the grid")


def _refuse_unknown_outputs(spec: Spec, known: tuple[str, ...]) -> None:
    if known and (unknown := sorted(set(spec.keep) - set(known))):
        raise SpecError(f"keep = {unknown[0]!r}: {suggestion(unknown[0], known)}")
