"""A finished trial, for code that builds on it. Nothing that the folder names is run."""

import math
from functools import partial
from pathlib import Path
from typing import Any

from sweeps.engine import rebuilding
from sweeps.engine.rebuilding import Call
from sweeps.engine.replaying import rerun
from sweeps.errors import SpecError, SweepError, brief
from sweeps.protocol import Result, StoredTrial
from sweeps.storage.columns import metric_column
from sweeps.storage.folder import Folder
from sweeps.storage.manifest import FILES

CLOSE = 1e-4  # the last bits of a sum depend on the width of the CPU's vectors


def stored(folder: str | Path, trial: str) -> StoredTrial:
    """A finished trial: the arguments that it had, and its files.

    trial: its id, or enough of the start of it.

    Only plain data is loaded, so anyone's folder is safe to read. A built-in's trial is run again
    for a file that was not kept; for your own function's, use `replay`.
    """
    results = Folder(folder)
    row, manifest = rebuilding.stored_row(results, trial), results.manifest
    home = f"{FILES}/{row['trial']}/"
    files = {path.removeprefix(home): results.read(path) for path in results.listing(home[:-1])}
    if call := rebuilding.rebuild_built_in(results, row):
        arguments, again = call.arguments, partial(_reproduce, call, manifest.parameters)
    else:
        arguments, again = rebuilding.plain_arguments(results, row), partial(_refuse, row["trial"])
    return StoredTrial(row["trial"], row["revision"], manifest.experiment, arguments, files, again)


def _reproduce(call: Call, parameters: list[str]) -> Result:
    """Run a trial again, and require the stored metrics: else its files would be another's."""
    rebuilding.require_arguments(call)
    result = rerun(call)
    for name, value in result.metrics.items():
        was = call.row.get(metric_column(name, parameters))
        if was is not None and not _agree(was, value):
            raise SweepError(
                f"trial {call.row['trial']} did not keep its files, and running it again here "
                f"gives another result: {name} is {brief(value)}, not {brief(was)}. Use the kind "
                f"of CPU that ran it ({call.row['host']}), or run the sweep with `keep: [weights]` "
                "into another folder."
            )
    return result


def _agree(one: Any, other: Any) -> bool:
    if isinstance(one, list) and isinstance(other, list):
        return len(one) == len(other) and all(map(_agree, one, other))
    if not isinstance(one, int | float) or not isinstance(other, int | float):
        return one == other
    both_nan = math.isnan(one) and math.isnan(other)
    return both_nan or math.isclose(one, other, rel_tol=CLOSE, abs_tol=1e-12)


def _refuse(trial: str) -> Result:
    raise SpecError(
        f"trial {trial} did not keep that file, and only `replay` runs a folder's own function"
    )
