"""From a stored row back to the call that made it."""

import json
import pickle
import re
from collections import ChainMap
from collections.abc import Callable, Mapping
from contextlib import suppress
from dataclasses import dataclass, replace
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple
from unittest.mock import patch

import pyarrow.compute as pc

from sweeps.catalog import EXPERIMENTS
from sweeps.code import program
from sweeps.code.assignments import Assignments
from sweeps.engine.changes import revision_now
from sweeps.errors import SpecError
from sweeps.planning.attachments import Attachments
from sweeps.planning.parameters import Parameters, Setting
from sweeps.planning.signature import signature_of
from sweeps.planning.spec import Origin
from sweeps.protocol import Data
from sweeps.storage import columns
from sweeps.storage.folder import Folder
from sweeps.storage.manifest import INPUTS, MANIFEST, Manifest
from sweeps.storage.pickles import NotPlainError, load_plain
from sweeps.trial import Attached
from sweeps.values import digest, json_text

_DIGEST = re.compile("[0-9a-f]{16}|None")  # anything else is a parameter that is named so

Unpickle = Callable[[bytes], Any]


class Call(NamedTuple):
    """All that is needed to run a stored trial again."""

    program: program.Program
    arguments: dict[str, Any]  # with `seed`, if the function takes it
    supplied: tuple[str, ...]  # which of seed, keep and shard it takes
    row: dict[str, Any]  # in `trials`
    workdir: Path
    revision: str  # of the code as it is now
    stopped_at: int | None = None  # the step, if a search stopped it
    spec: Mapping[str, Any] = {}  # the folder's latest
    defaulted: frozenset[str] = frozenset()  # the arguments that the setting left at their defaults

    @property
    def given(self) -> dict[str, Any]:
        """A default such as `HERE / "model.pt"` must be the one of the process that runs it."""
        return {name: value for name, value in self.arguments.items() if name not in self.defaulted}


@dataclass(frozen=True)
class NotLoaded:
    """Stands for an argument that is lost, or that cannot be loaded without running code."""

    reason: str


def rebuild(results: Folder, trial: str) -> Call:
    """The call of a stored trial. This imports and unpickles whatever the folder names."""
    row = stored_row(results, trial)
    # cloudpickle would otherwise load the stored classes over the caller's live ones.
    with patch("cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID", {}):
        call = _call(results, row, _program(results), Attachments, pickle.loads)
    require_arguments(call)
    if (name := results.manifest.spec.get("assigned")) and results.exists(f"{INPUTS}/{name}"):
        assignments = Assignments(results.read(f"{INPUTS}/{name}"))
        return call._replace(program=replace(call.program, assignments=assignments))
    return call


def rebuild_built_in(results: Folder, row: dict[str, Any]) -> Call | None:
    """The call of a built-in's trial, made of plain data alone. None for any other trial."""
    spec = results.manifest.spec
    if spec.get("experiment") not in EXPERIMENTS or spec.get("pickle") or spec.get("command"):
        return None
    call = _call(results, row, _program(results), _PlainAttachments, load_plain)
    return call._replace(workdir=Path())  # modules are also looked for in the working folder


def plain_arguments(results: Folder, row: dict[str, Any]) -> dict[str, Any]:
    """A trial's arguments as far as the folder tells them, without a look at its function."""
    forms, arguments = _typed_forms(results, load_plain), {}
    for name, value, mark in _parameters(results.manifest, row):
        if mark:
            arguments[name] = _kept(results, name, value, mark, load_plain)
        else:
            arguments[name] = forms(name, value)
    return arguments | {"seed": row["seed"]}


def require_arguments(call: Call) -> None:
    for argument in call.arguments.values():
        if isinstance(argument, NotLoaded):
            raise SpecError(f"trial {call.row['trial']} cannot run again: {argument.reason}")


def stored_row(results: Folder, trial: str) -> dict[str, Any]:
    """The row of the one trial whose id starts with `trial`."""
    rows = []
    if trial and "trials" in results.manifest.tables:
        matches = results.table("trials", filters=pc.starts_with(pc.field("trial"), trial))
        rows = columns.to_rows(matches.slice(0, 2))
    if len(rows) != 1:
        count = "several trials" if rows else "no trial"
        raise SpecError(f"{results.place} has {count} whose id starts with {trial!r}")
    return rows[0]


class _PlainAttachments(Attachments):
    """Reads the data files that a folder names, but imports none of its functions."""

    def data(self, name: str, value: Any, key: str) -> tuple[str, str]:
        if not self.origin.path(str(value)).is_file():
            raise SpecError(f"{key} = {value!r}: there is no such file")
        return super().data(name, value, key)

    def function(self, value: Any, convert: Callable[[Any], bytes], key: str) -> tuple[str, str]:
        raise SpecError(f"{key} = {value!r} is code, which only `replay` runs")


def _program(results: Folder) -> program.Program:
    manifest = results.manifest
    spec, home = manifest.spec, _origin(manifest).folder
    if not spec:
        raise SpecError(f"{results.place}/{MANIFEST} is lost, and with it what the trials ran")
    more = manifest.code.get("python_path", ())
    if not (name := spec.get("pickle")):
        return program.of_spec(spec, home, more)
    if not results.exists(f"{INPUTS}/{name}"):
        raise SpecError(
            f"{results.place} lacks the function {manifest.experiment}, as every mirror does; "
            "run the sweep into it again, which puts the function back"
        )
    function = pickle.loads(results.read(f"{INPUTS}/{name}"))
    return program.of_spec(spec | {"experiment": function}, home, more)


def _call(
    results: Folder,
    row: dict[str, Any],
    code: program.Program,
    attachments: type[Attachments],
    unpickle: Unpickle,
) -> Call:
    manifest, code = results.manifest, code.at_revision(row["revision"])
    origin, signature = _origin(manifest), signature_of(code)
    live = manifest.spec.get("pickle")
    revision = manifest.revision if live else revision_now(code, signature.options, manifest)
    read_trial = resolve_name("sweeps:stored")
    parameters = Parameters(code, signature, attachments(code, origin, read_trial))
    parameters.follow_stored(manifest.parameters)
    forms = _typed_forms(results, unpickle)
    given: dict[str, Any] = {}
    setting: Setting = {}
    for name, value, mark in _parameters(manifest, row):
        if mark:
            given[name] = _kept(results, name, value, mark, unpickle)
            if isinstance(given[name], NotLoaded):
                with suppress(SpecError):  # the original will do, if it has not changed
                    original = parameters.accept(name, value, name)
                    if original.sent == Attached(mark):
                        given[name] = original.given
        elif parameters.was_set(name, value):
            setting[name] = parameters.accept(name, forms(name, value), name)
    arguments = parameters.arguments(setting, given)
    if "seed" in parameters.supplied:
        arguments["seed"] = row["seed"]
    if "trial" in parameters.supplied:  # an Optuna objective is given what it asked for then
        asked = {
            n: value for n, value, _ in _parameters(manifest, row) if n not in parameters.names
        }
        from sweeps.engine.search.table import study_seen_by  # imports Optuna

        orders = {"number": row["candidate"], "given": asked}
        arguments["candidate"] = json.dumps(
            orders | {"study": study_seen_by(results, row["trial"])}
        )
    defaults, step = parameters.default_arguments, _stopped_at(results, row)
    defaulted = frozenset(name for name in defaults if arguments.get(name) is defaults[name])
    facts = parameters.supplied, row, origin.folder, revision, step, manifest.spec, defaulted
    return Call(code, arguments, *facts)


def _origin(manifest: Manifest) -> Origin:
    return Origin(manifest.name, Path(manifest.spec_folder))


def _parameters(manifest: Manifest, row: dict[str, Any]) -> list[tuple[str, Any, str | None]]:
    """Each one's name and cell, and its digest if it counts by content."""
    names = [name for name in manifest.parameters if name in row]
    marks = {
        name: row[f"{name}_digest"]
        for name in names
        if f"{name}_digest" in names and _DIGEST.fullmatch(str(row[f"{name}_digest"]))
    }
    digests = {f"{name}_digest" for name in marks}
    return [(name, row[name], marks.get(name)) for name in names if name not in digests]


def _kept(results: Folder, name: str, value: Any, mark: str, unpickle: Unpickle) -> Any:
    """The folder's copy of an argument that counts by content."""
    place = f"{results.place}/{INPUTS}"
    with suppress(FileNotFoundError):
        if digest(content := results.read(f"{INPUTS}/{mark}")) == mark:
            return Data(mark, value, content)
    try:
        return unpickle(results.read(f"{INPUTS}/{mark}.pickle"))
    except FileNotFoundError:
        return NotLoaded(f"{place} has no sound copy of {name} = {value!r}")
    except NotPlainError as error:
        return NotLoaded(f"{name} is not plain data ({error}), so only `replay` loads it")


def _typed_forms(results: Folder, unpickle: Unpickle) -> Callable[[str, Any], Any]:
    """Gives a cell the type that it was given in: a column cannot tell a tuple from a list."""
    records = []
    for path in results.listing(INPUTS):
        if path.endswith(".values"):
            with suppress(NotPlainError):
                records.append(unpickle(results.read(path)))

    def form(name: str, value: Any) -> Any:
        return ChainMap(*(each.get(name, {}) for each in records)).get(json_text(value), value)

    return form


def _stopped_at(results: Folder, row: dict[str, Any]) -> int | None:
    if row["status"] != "stopped":
        return None
    if "progress" not in results.manifest.tables or "step" not in results.schema("progress").names:
        return None
    steps = results.table("progress", ["step"], pc.field("trial") == row["trial"])
    return pc.max(steps["step"]).as_py()
