"""Writing to a local disk so that a crash leaves no half of a file."""

import os
import secrets
import shutil
from collections.abc import Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

import pyarrow as pa

from sweeps.errors import SweepError
from sweeps.values import digest

FLUSHES = 16  # at once


@contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """A temporary name to fill, which takes the place of `path` once the block has ended."""
    path.parent.mkdir(parents=True, exist_ok=True)
    partial = partial_name(path)
    try:
        yield partial
        flush(partial)
        partial.replace(path)
    finally:
        partial.unlink(missing_ok=True)


def partial_name(path: Path) -> Path:
    """Hidden, of fixed length, and the same each time, so that a retry overwrites it."""
    return path.with_name(f".{digest(path.name)}.partial")


def scratch_name(folder: Path) -> Path:
    return folder.absolute() / f"scratch-{secrets.token_hex(8)}"


def write_file(path: Path, content: bytes) -> None:
    """Write a file whole or not at all."""
    with replacing(path) as partial:
        partial.write_bytes(content)


def holds(path: Path, content: bytes) -> bool:
    """Whether a file has exactly this content. It is compared without being loaded."""
    if not path.is_file():
        return False
    with pa.memory_map(str(path)) as file:
        return file.read_buffer().equals(pa.py_buffer(content))


def link(source: Path, target: Path) -> None:
    """Give a file a second name, or copy it where the file system has no links."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        target.hardlink_to(source)
    except OSError:
        shutil.copyfile(source, target)


def flush(path: Path) -> None:
    """Wait until a file, or a folder's list of names, is on the disk."""
    descriptor = os.open(path, os.O_RDONLY)
    try:
        os.fsync(descriptor)
    finally:
        os.close(descriptor)


def flush_all(paths: Iterable[Path]) -> None:
    """Side by side, since a disk can then serve many with one write."""
    with ThreadPoolExecutor(FLUSHES) as threads:
        list(threads.map(flush, paths))


def delete(root: Path, names: Iterable[str]) -> None:
    """Delete files below `root`, and the folders that this leaves empty."""
    for name in names:
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            (root / name).unlink()
        with suppress(OSError):  # at the first that is not empty
            for folder in Path(name).parents[:-1]:
                (root / folder).rmdir()


@contextmanager
def plain_errors(path: Any) -> Iterator[None]:
    """Turn a failure to write into a message for the user."""
    try:
        yield
    except OSError as error:
        raise SweepError(
            f"cannot write to {path}: {error.strerror or error}. What was saved is intact; "
            "the same command goes on from there."
        ) from error
