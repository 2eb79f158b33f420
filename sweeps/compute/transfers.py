"""Moves large files to and from actors in chunks, so that no process holds one in memory."""

import os
from collections.abc import Callable
from pathlib import Path
from typing import Any, BinaryIO

import ray

from sweeps.trial import Outcome, Task
from sweeps.worker.scratch import ENDED, INLINE_BYTES, LEFT, SAVED
from sweeps.worker.supervisor import CHUNK

Event = tuple[Any, ...]
_FILES = 1 + Outcome._fields.index("files")  # in an ENDED event


def names_files(event: Event) -> bool:
    """Whether some of it is still on the worker's disk."""
    if event[0] == SAVED:
        return isinstance(event[-1], Path)
    files = _files(event)
    return bool(files) and any(isinstance(blob, Path) for blob in files.values())


def _files(event: Event) -> dict[str, Any]:
    return event[_FILES] if event[0] == ENDED else event[1] if event[0] == LEFT else {}


def download(actor: Any, events: list[Event], new_file: Callable[[], Path]) -> list[Event]:
    """The events, with their files' places on this machine."""

    def fetch(blob: bytes | Path) -> bytes | Path:
        if isinstance(blob, bytes):
            return blob
        start = None
        with (target := new_file()).open("wb") as file:
            while start != 0:  # from its end
                start, chunk = ray.get(actor.take.remote(blob, start))
                file.seek(start)
                file.write(chunk)
        return target

    here = []
    for event in events:
        if event[0] == SAVED:
            event = (*event[:-1], fetch(event[-1]))
        elif files := _files(event):
            files.update({name: fetch(blob) for name, blob in files.items()})
        here.append(event)
    return here


def by_size(
    tasks: list[Task], open_checkpoint: Callable[[str], BinaryIO | None]
) -> tuple[dict[str, bytes], dict[str, BinaryIO]]:
    """The tasks' checkpoints: those that can travel with their pack, and those to `upload`."""
    small, large = {}, {}
    for task in tasks:
        if (file := open_checkpoint(task.trial)) is None:
            continue
        size = file.seek(0, os.SEEK_END)
        file.seek(0)
        if size > INLINE_BYTES:
            large[task.trial] = file
        else:
            with file:
                small[task.trial] = file.read()
    return small, large


def upload(actor: Any, checkpoints: dict[str, BinaryIO]) -> None:
    for trial, file in checkpoints.items():
        with file:
            while chunk := file.read(CHUNK):
                ray.get(actor.give.remote(trial, chunk))
