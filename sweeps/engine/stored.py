"""A finished trial, for code that builds on it."""

from functools import partial
from pathlib import Path

from sweeps.engine.rebuilding import rebuild
from sweeps.engine.replaying import rerun
from sweeps.protocol import StoredTrial
from sweeps.storage.folder import FILES, Folder


def stored(folder: str | Path, trial: str) -> StoredTrial:
    """A finished trial: the arguments that it had, its files, and the means to run it again."""
    results = Folder(folder)
    call = rebuild(results, trial)
    row = call.row
    prefix = f"{FILES}/{row['trial']}"
    files = {path[len(prefix) + 1 :]: results.read(path) for path in results.listing(prefix)}
    again = partial(rerun, call)
    return StoredTrial(
        row["trial"], row["revision"], call.program.name, call.arguments, files, again
    )
