"""Gathers the files that a trial returned or wrote, under names that can be stored."""

import shutil
import sys
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path, PurePosixPath
from typing import Any

from sweeps.values import digest
from sweeps.worker.outputs import Mask, storable
from sweeps.worker.scratch import Blob, Scratch, blob
from sweeps.worker.workspace import Workspace

MAX_NAME = 200  # bytes between slashes; a longer name is shortened
MAX_PATH = 800
MAX_MASKED = 2**28  # bytes of a text file that is searched for secrets


class Files:
    """A file that is at fault costs only itself, and leaves a line in `problems`."""

    def __init__(self, scratch: Scratch, mask: Mask) -> None:
        self.scratch, self.mask = scratch, mask
        self.blobs: dict[str, Blob] = {}
        self.folders: set[PurePosixPath] = set()
        self.problems: list[str] = []

    def add(self, name: str, content: Any) -> None:
        if isinstance(content, Path) and content.is_dir():
            for path in sorted(filter(Path.is_file, content.rglob("*"))):
                self.add(f"{name}/{path.relative_to(content)}", path)
            return
        try:
            if (stored := self._stored_name(name)) in self.blobs:
                return  # both returned and written
            _write(content, target := self.scratch.outgoing())
        except Exception as error:  # whatever the user's object raises
            self.problems.append(f"the file {str(name)[:80]!r} was not kept: {error}")
            return
        self._mask_text(target)
        self.blobs[stored] = blob(target)
        self.folders.update(PurePosixPath(stored).parents)

    def add_written(self, workspace: Workspace) -> list[str]:
        """Returns the paths that they stand for."""
        written = workspace.written()
        for path in written:
            self.add(workspace.name(path), Path(workspace.tree + path))
        return written

    def _stored_name(self, name: str) -> str:
        given = PurePosixPath(self.mask(storable(str(name))))
        if given.is_absolute() or ".." in given.parts or not given.name:
            raise ValueError("its name must be a relative path without '..'")
        path = PurePosixPath(*map(_short, given.parts))
        if len(str(path).encode()) > MAX_PATH or not str(path).isprintable():
            raise ValueError(f"its name must be printable, and at most {MAX_PATH} bytes long")
        if path in self.folders or any(str(folder) in self.blobs for folder in path.parents):
            raise ValueError("a file and a folder would have the same name")
        return str(path)

    def _mask_text(self, path: Path) -> None:
        if path.stat().st_size <= MAX_MASKED:
            with (
                suppress(UnicodeDecodeError),
                path.open("r+", encoding="utf-8", newline="") as file,
            ):
                text = file.read(2**16) + file.read()  # a binary file fails on the first piece
                if (masked := self.mask(text)) != text:
                    file.seek(0)
                    file.write(masked)
                    file.truncate()


def _short(name: str) -> str:
    if len(name.encode()) <= MAX_NAME:
        return name
    start = name.encode()[: MAX_NAME - 60].decode(errors="ignore")
    return f"{start}-{digest(name)}{PurePosixPath(name).suffix[:10]}"


def _write(content: Any, target: Path) -> None:
    if isinstance(content, Path):
        shutil.copyfile(content, target)
    elif isinstance(content, str):
        target.write_bytes(storable(content).encode())
    elif "torch" in sys.modules and (isinstance(content, Mapping) or hasattr(content, "detach")):
        with target.open("wb") as file:
            sys.modules["torch"].save(content, file)
    else:
        target.write_bytes(bytes(memoryview(content)))
