"""From a stored row back to the call that made it."""

import pickle
from collections import ChainMap
from pathlib import Path
from pkgutil import resolve_name
from typing import Any, NamedTuple
from unittest.mock import patch

import pyarrow.compute as pc

from sweeps.code import program
from sweeps.errors import SpecError
from sweeps.planning.attachments import Attachments
from sweeps.planning.parameters import Parameters
from sweeps.planning.signature import signature_of
from sweeps.planning.spec import Origin
from sweeps.protocol import Data
from sweeps.storage import columns
from sweeps.storage.folder import INPUTS, Folder
from sweeps.values import json_text


class Call(NamedTuple):
    """All that is needed to run a stored trial again."""

    program: program.Program
    arguments: dict[str, Any]  # with `seed`, if the function takes it
    supplied: tuple[str, ...]  # which of seed, keep and shard it takes
    row: dict[str, Any]  # in `trials`
    workdir: Path
    revision: str  # of the code as it is now
    end_at: int | None = None
    keep: tuple[str, ...] = ()


def rebuild(results: Folder, trial: str) -> Call:
    """The call of a stored trial. This imports and unpickles whatever the folder names."""
    # cloudpickle would otherwise load the stored classes over the caller's live ones.
    with patch("cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID", {}):
        return _rebuilt(results, trial)


def _rebuilt(results: Folder, trial: str) -> Call:
    manifest, row = results.manifest, stored_row(results, trial)
    origin = Origin(manifest.name, Path(manifest.spec_folder))
    if name := manifest.spec.get("pickle"):
        code = program.find(pickle.loads(results.read(f"{INPUTS}/{name}")), origin.folder)
    else:
        code = program.find(manifest.spec["experiment"], origin.folder)
    function = code.load()
    revision = manifest.revision if name else code.revision(program.options_of(function))

    read_trial = resolve_name("sweeps:stored")
    parameters = Parameters(code, signature_of(code), Attachments(code, origin, read_trial))
    typed = [
        pickle.loads(results.read(n)) for n in results.listing(INPUTS) if n.endswith(".values")
    ]
    given, setting = {}, {}
    for key in (key for key in manifest.parameters if key in row):
        value, mark = row[key], row.get(f"{key}_digest")
        if mark and results.exists(f"{INPUTS}/{mark}"):
            given[key] = Data(mark, value, results.read(f"{INPUTS}/{mark}"))
        elif mark and results.exists(f"{INPUTS}/{mark}.pickle"):
            given[key] = pickle.loads(results.read(f"{INPUTS}/{mark}.pickle"))
        elif parameters.was_set(key, value):
            forms = ChainMap(*(each.get(key, {}) for each in typed))
            setting[key] = parameters.accept(key, forms.get(json_text(value), value), key)
    arguments = parameters.arguments(setting) | given
    if "seed" in parameters.supplied:
        arguments["seed"] = row["seed"]
    return Call(code, arguments, parameters.supplied, row, origin.folder, revision)


def stored_row(results: Folder, trial: str) -> dict[str, Any]:
    rows = []
    if trial and "trials" in results.manifest.tables:
        matches = results.table("trials", filters=pc.starts_with(pc.field("trial"), trial))
        rows = columns.to_rows(matches.slice(0, 2))
    if len(rows) != 1:
        count = "several trials" if rows else "no trial"
        raise SpecError(f"{results.place} has {count} whose id starts with {trial!r}")
    return rows[0]
