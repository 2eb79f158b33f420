"""How a worker's copy differs from the snapshot that it was made from."""

import os
from collections.abc import Collection, Mapping
from contextlib import suppress
from typing import NamedTuple

from sweeps.code.snapshot import FILE, FOLDER, GUARD, LINK, Entry, parents_of

OURS = "/.sweeps-"  # the start of the worker's own entries at the top of a copy
OTHER = "other"  # a socket or a pipe


class Differences(NamedTuple):
    """By original path. A folder comes before what it holds."""

    found: dict[str, Entry]  # what is new or changed, as it is now
    missing: list[str]


def differences(
    address: str, entries: Mapping[str, Entry], touched: Collection[str] | None = None
) -> Differences:
    """Python's and Numba's caches of compiled code do not count.

    touched: the paths at or below which anything can have changed, if they are known.
    """
    above = {folder for path in touched or () for folder in parents_of(path)}
    found, seen, entered = {}, set(), {""}
    pending = [("", touched is None or "" in touched)]
    while pending:
        folder, whole = pending.pop()
        for item in _listing(address + folder):
            path = f"{folder}/{item.name}"
            if item.name == "__pycache__" or path.startswith(OURS):
                continue
            seen.add(path)
            is_touched = whole or path in (touched or ())
            if not (is_touched or path in above):
                continue
            with suppress(FileNotFoundError):  # a temporary file of a trial that is running
                was = entries.get(path)
                if (now := _entry(item, was)) != was:
                    found[path] = now
                entered.add(path)
                if now.kind == FOLDER:
                    pending.append((path, is_touched))
    missing = []
    for path in entries:
        if path not in seen and path.rpartition("/")[0] in entered:
            missing.append(path)
            entered.add(path)  # so that what it held is missing too
    return Differences(dict(sorted(found.items())), missing)


def _entry(item: os.DirEntry[str], was: Entry | None) -> Entry:
    if item.is_symlink():  # reading a guard would look like a trial's use of it
        return was if was and was.kind == GUARD else Entry(LINK, target=os.readlink(item))  # noqa: PTH115
    if not item.is_dir() and not item.is_file():
        return Entry(OTHER)
    status = item.stat()
    if item.is_dir():  # its mode counts only where a trial has locked it
        return Entry(FOLDER, ~status.st_mode & 0o700)
    return Entry(FILE, status.st_mode & 0o777, status.st_size, status.st_mtime_ns)


def _listing(folder: str) -> list[os.DirEntry[str]]:
    try:
        with os.scandir(folder) as items:
            return list(items)
    except (PermissionError, FileNotFoundError):
        return []
