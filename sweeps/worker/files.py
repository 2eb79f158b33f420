"""Gathers the files that a trial returned or wrote, under names that can be stored."""

import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path, PurePosixPath
from typing import Any, Literal

from sweeps.masking import Secrets
from sweeps.values import digest
from sweeps.worker.addresses import original_of
from sweeps.worker.outputs import storable
from sweeps.worker.scratch import NO_ROOM, Blob, Scratch, blob, lacks_room

MAX_NAME = 200  # bytes between slashes; a longer name is shortened
MAX_PATH = 800


class Files:
    """A file that is at fault costs only itself, and leaves a line in `problems`."""

    def __init__(self, scratch: Scratch, returned: Mapping[str, Blob] = {}) -> None:
        self.scratch = scratch
        self.blobs: dict[str, Blob] = dict(returned)
        self.folders = {folder for name in returned for folder in PurePosixPath(name).parents}
        self.problems: list[str] = []

    def add(self, name: str, content: Any) -> None:
        """What a trial has returned: bytes, text, weights, or the `Path` of a file or folder."""
        if isinstance(content, Path) and content.is_dir():
            for path in sorted(filter(Path.is_file, content.rglob("*"))):
                self.add(f"{name}/{path.relative_to(content)}", path)
        elif isinstance(content, Path):
            real = content.resolve()
            self.take(name, real, "link" if original_of(str(real)) else "copy")
        else:
            self._store(name, lambda target: _write(content, target))

    def take(self, name: str, path: Path, how: Literal["move", "link", "copy"]) -> None:
        """A file on disk. Moving it or giving it a second name needs no further room."""
        ways = {"move": os.rename, "link": os.link, "copy": shutil.copyfile}
        self._store(name, lambda target: ways[how](path, target))  # type: ignore[operator]

    def discard(self) -> None:
        for content in self.blobs.values():
            if isinstance(content, Path):
                content.unlink()

    def holding(self, secrets: Secrets) -> dict[str, str] | None:
        """The files that hold a secret, each with its variable's name."""
        found = {
            name: secrets.held_by(content) or secrets.held_by(name.encode())
            for name, content in self.blobs.items()
        }
        return {name: variable for name, variable in found.items() if variable} or None

    def _store(self, name: str, write: Any) -> None:
        target = self.scratch.outgoing()
        try:
            if (stored := self._stored_name(name)) in self.blobs:
                return  # both returned and written
            write(target)
            self.blobs[stored] = blob(target)
        except Exception as error:  # whatever the user's object raises
            target.unlink(missing_ok=True)
            self.scratch.flags[NO_ROOM] |= lacks_room(error)
            self.problems.append(f"the file {str(name)[:80]!r} was not kept: {error}")
        else:
            self.folders.update(PurePosixPath(stored).parents)

    def _stored_name(self, name: str) -> str:
        given = PurePosixPath(storable(str(name)))
        if given.is_absolute() or ".." in given.parts or not given.name:
            raise ValueError("its name must be a relative path without '..'")
        path = PurePosixPath(*map(_short, given.parts))
        if len(str(path).encode()) > MAX_PATH or not str(path).isprintable():
            raise ValueError(f"its name must be printable, and at most {MAX_PATH} bytes long")
        if path in self.folders or any(str(folder) in self.blobs for folder in path.parents):
            raise ValueError("a file and a folder would have the same name")
        return str(path)


def _short(name: str) -> str:
    if len(name.encode()) <= MAX_NAME:
        return name
    start = name.encode()[: MAX_NAME - 60].decode(errors="ignore")
    return f"{start}-{digest(name)}{PurePosixPath(name).suffix[:10]}"


def _write(content: Any, target: Path) -> None:
    if isinstance(content, str):
        target.write_bytes(storable(content).encode())
    elif "torch" in sys.modules and (isinstance(content, Mapping) or hasattr(content, "detach")):
        with target.open("wb") as file:
            sys.modules["torch"].save(content, file)
    else:
        target.write_bytes(bytes(memoryview(content)))
