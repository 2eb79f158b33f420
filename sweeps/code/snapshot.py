"""A snapshot: the user's project as it was when a run began, from which workers make their copies.

Everything in it is named by its original absolute path. A worker lays these paths out below a
folder of its own, so `..` leads to a folder of that worker and never to the user's.
"""

from collections.abc import Iterable, Mapping
from typing import Any, NamedTuple

FILE, FOLDER, LINK = "file", "folder", "link"
GUARD = "guard"  # stands for something beside the project; following it fails, and is noticed


class Entry(NamedTuple):
    """A file, folder or link, by what tells whether it has changed."""

    kind: str
    mode: int = 0
    size: int = 0
    time: int = 0  # of a file's last write, in nanoseconds
    target: str = ""  # a link's text: relative within the copy, absolute for a real file


class Layout(NamedTuple):
    """Where a snapshot's parts lie. It is small, so every process of a trial has it."""

    home: str = "/"  # where trials start
    roots: tuple[str, ...] = ()  # the project, and any files or folders that are copied beside it
    shared: tuple[str, ...] = ()  # the real files, which are linked and not copied

    def copies(self, path: str) -> bool:
        """Whether a trial meets a copy of what is at this path, and not the original."""
        return bool(holder(path, self.roots)) and not holder(path, self.shared)


class Snapshot(NamedTuple):
    """The default one is empty, for a built-in experiment."""

    layout: Layout = Layout()
    entries: Mapping[str, Entry] = {}  # a folder comes before what it holds
    starts: Mapping[str, int] = {}  # where each file begins in `content`
    content: Any = b""  # the files, one after another
    ignored: frozenset[str] = frozenset()  # left out as the spec asks
    withheld: Mapping[str, str] = {}  # left out unasked, each with the reason
    spec_folder: str = "/"  # where the paths in `shared`, `ignore` and `include` start

    def read(self, path: str) -> memoryview:
        start = self.starts[path]
        return memoryview(self.content)[start : start + self.entries[path].size]


def holder(path: str, folders: Iterable[str]) -> str | None:
    """The one of `folders` that is `path` or holds it."""
    for folder in folders:
        if path == folder or path.startswith(f"{folder.rstrip('/')}/"):
            return folder
    return None


def parents_of(path: str) -> Iterable[str]:
    """The folders above an absolute path, nearest first, without the root."""
    while path := path.rpartition("/")[0]:
        yield path
