"""A checkpoint as one zip file: the user's state, and all else that a trial has built up.

Stored results hold these files, so a later release must still read them.
"""

import functools
import inspect
import os
import pickle
import shutil
from pathlib import Path
from typing import Any
from zipfile import BadZipFile, ZipFile

import cloudpickle

from sweeps.worker.workspace import Workspace

UP = "<parent>/"  # zip files cannot hold "../"


def save(target: Path, given: Any, extras: dict[str, Any], workspace: Workspace) -> None:
    """`given` is what `log` was given; `extras` comes back from `load`."""
    if inspect.isroutine(given) or isinstance(given, functools.partial):
        given = given()
    written = {workspace.tree + path for path in workspace.written()}
    with ZipFile(target, "w", strict_timestamps=False) as archive:
        for path in sorted(written):
            archive.write(path, f"written/{_within(path, workspace)}")
        place = None
        if isinstance(given, Path):
            given = Path(os.path.abspath(given))  # noqa: PTH100 (links stay)
            files = [path for path in given.rglob("*") if path.is_file()] or [given]
            if written.issuperset(map(str, files)):
                place = "written", _within(str(given), workspace)
            else:
                place = "given", given.name
                for file in files:
                    archive.write(file, f"given/{file.relative_to(given.parent)}")
        else:
            with archive.open("state", "w", force_zip64=True) as state:
                cloudpickle.dump(given, state, 5)
        archive.writestr("extras", pickle.dumps((place, extras)))


def load(source: Path, workspace: Workspace) -> tuple[Any, dict[str, Any]] | None:
    """Puts the trial's files back, and returns its state and the extras; None if it is damaged."""
    try:
        with ZipFile(source) as archive:
            if archive.testzip():
                return None
    except (BadZipFile, EOFError, NotImplementedError):
        return None
    homes = {"written": workspace.folder, "given": source.with_suffix(".files")}
    with ZipFile(source) as archive:
        for name in archive.namelist():
            home, _, within = name.partition("/")
            if within:
                _extract(
                    archive, name, Path(os.path.normpath(homes[home] / within.replace(UP, "../")))
                )
        place, extras = pickle.loads(archive.read("extras"))
        if place:
            return homes[place[0]] / place[1].replace(UP, "../"), extras
        with archive.open("state") as state:
            return pickle.load(state), extras


def _within(path: str, workspace: Workspace) -> str:
    return os.path.relpath(path, workspace.folder).replace("../", UP)


def _extract(archive: ZipFile, name: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(name) as stored, target.open("wb") as file:
        shutil.copyfileobj(stored, file, 2**20)
