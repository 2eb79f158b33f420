"""The path at which a worker's copy lies, so that a resumed trial finds the one that it left.

Libraries remember paths: Lightning forgets its best score when the real path of its folder
changes. So the copy lies in a temporary folder with a random name, its *address*. A trial that
leaves a checkpoint keeps that address, and the copy moves on to a new one. Whichever worker
resumes the trial moves its own copy there, which is one rename.

The template has imported the user's module at an earlier address, and holds paths such as
`__file__`. That address stays as an *alias*: a link to the present one.
"""

import fcntl
import os
import re
import shutil
import time
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

ADDRESS = re.compile(r".*?/sweeps-[0-9a-f]{16}(?=/|$)")  # at the start of a path
OWNER = ".sweeps-owner"  # in an address: a link to its worker's folder, which is locked while alive
HELD = "addresses"  # in a worker's folder: what is to be deleted if it dies, a line each
CLAIM_SECONDS = 5  # for a worker that has just died to be cleared away


class Addresses:
    """One worker's. `real` is the folder, and `aliases` are the links to it."""

    def __init__(self, home: Path) -> None:
        self.home = home
        self.real = self._new()
        self.aliases: set[str] = set()
        self._record(self.real)
        Path(self.real).mkdir(0o700)
        Path(self.real, OWNER).symlink_to(home)

    def move(self, wanted: str | None = None, aliases: Iterable[str] = ()) -> bool:
        """Go to a new address, or to the one that is wanted, and keep exactly these aliases.

        Returns False if that could not be had: it is on another disk, or another sweep is using it.
        """
        ours = {self.real, *self.aliases}
        usable = {each for each in filter(None, [wanted, *aliases]) if each in ours or _claim(each)}
        same_disk = wanted in usable and _disk(Path(str(wanted)).parent) == _disk(self.home)
        target = str(wanted) if same_disk else self._new()
        self._record(*(ours | usable), target)
        for alias in self.aliases:
            Path(alias).unlink(missing_ok=True)
        self.real, self.aliases = str(Path(self.real).rename(target)), usable - {target}
        for alias in self.aliases:
            Path(alias).symlink_to(target)
        self._record(*self.aliases, target)
        return wanted is None or same_disk

    def drop_aliases(self) -> None:
        while self.aliases:
            Path(self.aliases.pop()).unlink(missing_ok=True)
        self._record(self.real)

    def close(self) -> None:
        self.drop_aliases()
        remove(Path(self.real))
        self._record()

    def _new(self) -> str:
        return str(self.home.with_name(f"sweeps-{os.urandom(8).hex()}"))

    def _record(self, *paths: str) -> None:
        (self.home / HELD).write_text("".join(f"{path}\n" for path in paths))


def original_of(path: str) -> str | None:
    """The user's path that one in a copy stands for. None if it lies in no copy."""
    found = ADDRESS.match(path)
    return (path[found.end() :] or "/") if found else None


def in_users_terms(text: str) -> str:
    """An error with the user's own paths, so that it is the same on every worker."""
    return re.sub(r"(/[^/\s\"']+)*/sweeps-[0-9a-f]{16}(?=/)", "", text)


def remove(folder: Path) -> None:
    """With the read-only folders that a trial may have left in it."""
    for inner, names, _ in os.walk(folder):
        for path in (Path(inner, name) for name in names):
            if not path.is_symlink():
                path.chmod(0o700)
    shutil.rmtree(folder, ignore_errors=True)


def _claim(address: str) -> bool:
    """Make room at an address that a checkpoint names. Returns whether it is free."""
    path, deadline = Path(address), time.monotonic() + CLAIM_SECONDS
    if not (ADDRESS.fullmatch(address) and os.access(path.parent, os.W_OK)):
        return False
    while _is_in_use(path):
        if time.monotonic() > deadline:
            return False
        time.sleep(0.05)
    with suppress(OSError):  # left by a power cut; or it is another user's
        path.unlink() if path.is_symlink() else remove(path)
    return not os.path.lexists(path)


def _is_in_use(address: Path) -> bool:
    try:
        owner = os.open(address / OWNER, os.O_RDONLY)
    except OSError:
        return False
    try:
        fcntl.flock(owner, fcntl.LOCK_SH | fcntl.LOCK_NB)
    except BlockingIOError:
        return True
    finally:
        os.close(owner)
    return False


def _disk(folder: Path) -> int:
    return folder.stat().st_dev
