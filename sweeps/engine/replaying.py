"""Runs a stored trial again, in this process."""

import contextlib
import pickle
import random
import sys
from collections import ChainMap
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import numpy as np
import pandas as pd
import pyarrow.compute as pc

from sweeps.code import program
from sweeps.errors import SpecError
from sweeps.planning.attachments import Attachments
from sweeps.planning.parameters import Parameters
from sweeps.planning.signature import signature_of
from sweeps.planning.spec import Origin
from sweeps.protocol import Data, Result, StoredTrial
from sweeps.storage import columns
from sweeps.storage.folder import FILES, INPUTS, Folder
from sweeps.storage.store import plain_errors, write_file
from sweeps.values import cell, json_text, pivot
from sweeps.views import Table, formats
from sweeps.worker import outputs
from sweeps.worker.runner import seed_globals


def replay(folder: str | Path, trial: str) -> Result:
    """Run one trial again, keeping its weights and curves. Exceptions reach the caller.

    trial: its id, or enough of the start of it. Tables come back as DataFrames.
    """
    result = stored(folder, trial).rerun()
    return Result(
        result.metrics, {k: v.to_pandas() for k, v in result.tables.items()}, result.files
    )


def replay_into_folder(folder: str, trial: str) -> str:
    """Replay, and save the outputs in DIR/replays/<trial>. Returns old and new metrics as text."""
    row, result = stored_row(Folder(folder), trial), replay(folder, trial)
    metrics, _ = outputs.metric_cells(result.metrics)
    rows = [
        (name, formats.exact(cell(row.get(f"metric_{name}", row.get(name)))), formats.exact(value))
        for name, value in metrics.items()
    ]
    frame = pd.DataFrame(rows, columns=["metric", "stored", "replayed"])
    lines = [formats.aligned(Table(f"Trial {row['trial']}", frame))]
    tables = {f"{name}.parquet": table.to_parquet() for name, table in result.tables.items()}
    for name, content in {**tables, **result.files}.items():
        path = Path("." if "://" in folder else folder, "replays", row["trial"], name)
        with plain_errors(path):
            write_file(path, content)
        lines.append(f"Wrote {path}")
    return "\n".join(lines)


def stored(folder: str | Path, trial: str) -> StoredTrial:
    """A finished trial: the arguments that it had, its files, and the means to run it again."""
    # cloudpickle would otherwise load the stored classes over the caller's live ones.
    with patch("cloudpickle.cloudpickle._DYNAMIC_CLASS_TRACKER_BY_ID", {}):
        return _restored(Folder(folder), trial)


def _restored(results: Folder, trial: str) -> StoredTrial:
    manifest, row = results.manifest, stored_row(results, trial)
    origin = Origin(manifest.name, Path(manifest.spec_folder))
    if name := manifest.spec.get("pickle"):
        code = program.find(pickle.loads(results.read(f"{INPUTS}/{name}")), origin.folder)
    else:
        code = program.find(manifest.spec["experiment"], origin.folder)
    function = code.load()
    revision = manifest.revision if name else code.revision(program.options_of(function))

    parameters = Parameters(code, signature_of(code), Attachments(code, origin, stored))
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

    prefix = f"{FILES}/{row['trial']}"
    files = {path[len(prefix) + 1 :]: results.read(path) for path in results.listing(prefix)}
    rerun = partial(_rerun, code, arguments, parameters.supplied, row, origin.folder, revision)
    return StoredTrial(row["trial"], row["revision"], code.name, arguments, files, rerun)


def stored_row(results: Folder, trial: str) -> dict[str, Any]:
    rows = []
    if trial and "trials" in results.manifest.tables:
        matches = results.table("trials", filters=pc.starts_with(pc.field("trial"), trial))
        rows = columns.to_rows(matches.slice(0, 2))
    if len(rows) != 1:
        count = "several trials" if rows else "no trial"
        raise SpecError(f"{results.place} has {count} whose id starts with {trial!r}")
    return rows[0]


def _rerun(
    code: program.Program,
    arguments: dict[str, Any],
    supplied: tuple[str, ...],
    row: dict[str, Any],
    workdir: Path,
    revision: str,
) -> Result:
    if revision != row["revision"]:
        print(f"The code has changed since trial {row['trial']} ran.", file=sys.stderr)
    function = code.load()
    options = program.options_of(function)
    shards = options.shards(arguments) if options.shards else 1
    results, states = [], (random.getstate(), np.random.get_state())
    try:
        with contextlib.chdir(workdir if workdir.is_dir() else Path()):
            for shard in range(shards):
                seed_globals(row["seed"])
                offered = {"keep": frozenset(options.keeps), "shard": shard}
                extra = {k: v for k, v in offered.items() if k in supplied}
                result = outputs.as_result(function(**arguments, **extra))
                tables = {k: outputs.arrow_table(k, v) for k, v in result.tables.items()}
                results.append(Result(result.metrics, tables, outputs.file_contents(result.files)))
    finally:  # the generators are the caller's
        random.setstate(states[0])
        np.random.set_state(states[1])
    if shards == 1:
        return results[0]
    pieces = pivot([result.tables for result in results])
    return Result(
        options.combine([dict(result.metrics) for result in results]) if options.combine else {},
        {k: columns.concatenate([t for t in v if t is not None]) for k, v in pieces.items()},
        {name: content for result in results for name, content in result.files.items()},
    )
