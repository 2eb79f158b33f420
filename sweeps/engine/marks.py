"""Short texts that tell whether a file, or what a folder holds, is still the same."""

import hashlib
import os
import stat
from pathlib import Path

from sweeps.code.syntax import is_code, mark_of
from sweeps.values import digest

ABSENT = "absent"
UNKNOWN = "unknown"
SLOW_BYTES = 2**20  # from here on, a file that has not been touched is not read again
MAX_BYTES = 2**30  # past this, a file counts by its size and time

Stamp = tuple[int, int, int]  # size, time of the last write, time of any change


def stamp(path: str) -> Stamp | None:
    """None unless it is a file."""
    try:
        status = os.stat(path)  # noqa: PTH116 (called for every input, each second)
    except (OSError, ValueError):
        return None
    if not stat.S_ISREG(status.st_mode):
        return None
    return status.st_size, status.st_mtime_ns, status.st_ctime_ns


def file_mark(path: str, earlier: str = "") -> str:
    """What is before a space counts. `earlier` is a mark of the same file, which may save time."""
    if (now := stamp(path)) is None or not os.access(path, os.R_OK):
        return ABSENT
    size, written, _ = now
    if is_code(path) and size < MAX_BYTES:
        return f"code-{mark_of(path, Path(path).read_bytes())}"
    if size > MAX_BYTES:
        return f"size-{size}-{written}"
    suffix = f" {digest(repr(now))}" if size >= SLOW_BYTES else ""
    return earlier if suffix and earlier.endswith(suffix) else f"{_hashed(path)}{suffix}"


def is_same(path: str, earlier: str, now: str) -> bool:
    if (
        now.startswith(("code-", "size-"))
        and "-" not in earlier
        and earlier not in (ABSENT, UNKNOWN)
    ):
        return earlier == _hashed(path)  # format 1 hashed every file's bytes
    return earlier.partition(" ")[0] == now.partition(" ")[0]


def _hashed(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
