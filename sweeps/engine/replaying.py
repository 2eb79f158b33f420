"""Runs a stored trial again, in this process."""

import contextlib
import random
import sys
from pathlib import Path

import numpy as np
import pandas as pd

from sweeps.code import program
from sweeps.engine.rebuilding import Call, rebuild, stored_row
from sweeps.protocol import Result
from sweeps.storage import columns
from sweeps.storage.folder import Folder
from sweeps.storage.store import plain_errors, write_file
from sweeps.values import cell, pivot
from sweeps.views import Table, formats
from sweeps.worker import outputs
from sweeps.worker.runner import seed_globals


def replay(folder: str | Path, trial: str) -> Result:
    """Run one trial again, keeping its weights and curves. Exceptions reach the caller.

    trial: its id, or enough of the start of it. Tables come back as DataFrames.
    """
    result = rerun(rebuild(Folder(folder), trial))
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


def rerun(call: Call) -> Result:
    code, arguments, supplied, row, workdir, revision = call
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
