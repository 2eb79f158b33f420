"""A *mark* is a short digest that tells whether a file is still the same.

absent, folder    what was at the path
present-SIZE      a file that was only looked for, and never read
code-DIGEST       a script or module, without its comments and formatting
size-SIZE-TIME    a file that is too large to hash
DIGEST [STAMP]    any other file. With the stamp, an untouched file need not be read again
"""

import hashlib
import os
import stat
from pathlib import Path

from sweeps.code.snapshot import FOLDER, LINK, Snapshot, parents_of
from sweeps.code.syntax import is_code, mark_of
from sweeps.values import digest

ABSENT = "absent"
PRESENT = "present-"
UNKNOWN = "unknown"  # it changed before its mark could be taken
SLOW_BYTES = 2**20  # from here on, a mark has a stamp
MAX_BYTES = 2**30
MAX_LINKS = 40  # in a row, as in Linux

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


def is_of_content(mark: str) -> bool:
    """Whether the file was read, and not only looked for."""
    return not mark.startswith((ABSENT, FOLDER, PRESENT))


def file_mark(path: str, earlier: str = "") -> str:
    """Of a real file, and of the same kind as the `earlier` mark of it, if there is one."""
    if (now := stamp(path)) is None or not os.access(path, os.R_OK):
        return FOLDER if os.path.isdir(path) else ABSENT  # noqa: PTH112 (never raises)
    size, written, _ = now
    if not is_of_content(earlier):
        return f"{PRESENT}{size}"
    if size > MAX_BYTES:
        return f"size-{size}-{written}"
    if is_code(path):
        return f"code-{mark_of(path, Path(path).read_bytes())}"
    suffix = f" {digest(repr(now))}" if size >= SLOW_BYTES else ""
    return earlier if suffix and earlier.endswith(suffix) else f"{_hashed(path)}{suffix}"


def snapshot_mark(snapshot: Snapshot, path: str, earlier: str = "") -> str:
    """The same, of a file as trials find it in their copies."""
    if (target := followed(snapshot, path)) is None:
        return file_mark(path, earlier)
    if target not in snapshot.starts:
        return FOLDER if target in snapshot.entries else ABSENT
    content = snapshot.read(target)
    if not is_of_content(earlier):
        return f"{PRESENT}{len(content)}"
    if is_code(path):
        return f"code-{mark_of(path, bytes(content))}"
    return hashlib.sha256(content).hexdigest()[:16]


def followed(snapshot: Snapshot, path: str) -> str | None:
    """The path in the snapshot without links. None if one leads to a real file."""
    for _ in range(MAX_LINKS):
        steps = [*reversed(list(parents_of(path))), path]
        link = next((s for s in steps if snapshot.entries.get(s, (None,))[0] == LINK), None)
        if link is None:
            break
        if (target := snapshot.entries[link].target).startswith("/"):
            return None
        path = os.path.normpath(f"{link}/../{target}{path.removeprefix(link)}")
    return path


def is_same(path: str, earlier: str, now: str) -> bool:
    plain_digest = "-" not in earlier and earlier not in (ABSENT, FOLDER, UNKNOWN)
    if now.startswith(("code-", "size-")) and plain_digest and stamp(path):
        return earlier == _hashed(path)  # format 1 hashed every file's bytes
    return earlier.partition(" ")[0] == now.partition(" ")[0]


def _hashed(path: str) -> str:
    with Path(path).open("rb") as file:
        return hashlib.file_digest(file, "sha256").hexdigest()[:16]
