"""What a trial prints. Descriptors 1 and 2 both append to one file."""

import ctypes
import fcntl
import gc
import io
import os
import sys
import termios
import time
from collections.abc import Iterable
from pathlib import Path
from typing import Any

from sweeps.worker.scratch import RELAYING, Scratch

KEPT_BYTES = 2**23  # of more than this, the start and the end are kept
GAP = "[... left out ...]\n"
WRITERS = frozenset({io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom})
RELAY_SECONDS = 2.0  # the script's pipe may be another, which nobody reads

_flush_c_streams = ctypes.PyDLL(None).fflush


def flush(files: Iterable[Any] = ()) -> None:
    """Python's and C's standard streams, and these."""
    for file in (sys.__stdout__, sys.__stderr__, *files):
        try:  # noqa: SIM105 (`suppress` costs a microsecond)
            file.flush()  # type: ignore[union-attr]
        except (OSError, ValueError):  # closed
            pass
    _flush_c_streams(None)


def open_files() -> list[Any]:
    """Those that may hold unwritten text, but for any that `gc.freeze` has set aside."""
    return [thing for thing in gc.get_objects() if type(thing) in WRITERS]


def wait_until_written(scratch: Scratch) -> None:
    """A command's script prints into a pipe, from which the worker writes the file."""
    flush()
    deadline = time.monotonic() + RELAY_SECONDS
    while (_is_in_pipe() or scratch.flags[RELAYING]) and time.monotonic() < deadline:
        time.sleep(0.001)


def _is_in_pipe() -> bool:
    return Path("/dev/fd/1").is_fifo() and any(fcntl.ioctl(1, termios.FIONREAD, bytes(4)))


def excerpt(path: Path, most: int = KEPT_BYTES) -> str:
    """Cut between lines where there are any, so that no secret is cut in two."""
    with path.open("rb") as file:
        if (size := os.fstat(file.fileno()).st_size) <= most:
            return file.read(most).decode(errors="backslashreplace")
        start = file.read(most // 2)
        file.seek(size - most // 2)
        end = file.read(most // 2)
    start, end = start[: start.rfind(b"\n") + 1] or start, end.partition(b"\n")[2] or end
    return (start + GAP.encode() + end).decode(errors="backslashreplace")


def replace(path: Path, text: str) -> None:
    """In place, since the writers keep their descriptors."""
    path.write_bytes(text.encode())
