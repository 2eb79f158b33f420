"""Keeps a write in a workspace from passing through a link to the user's own file."""

import functools
import os
import shutil
import sys
import threading
from pathlib import Path
from typing import Any

# By audit event: the arguments that name what is changed, and what is only moved or removed.
CHANGED = {"os.mkdir": (0,), "os.truncate": (0,), "shutil.rmtree": (0,), "sqlite3.connect": (0,)}
MOVED = {"os.remove": (0,), "os.rmdir": (0,), "os.rename": (0, 1), "os.link": (1,)}
MOVED["os.symlink"] = (1,)
EVENTS = frozenset({"open", *CHANGED, *MOVED})


def is_kept_whole(folder: str) -> bool:
    """Whether a folder is a repository, an environment or results: large, and not a trial's."""
    marks = (f"{folder}/{name}" for name in ("pyvenv.cfg", "sweep.json"))
    return folder.endswith("/.git") or any(map(os.path.exists, marks))


guarded: set[str] = set()  # the trees of this process's workspaces
_thread = threading.local()  # `busy` while a thread is in the hook


def guard(tree: str) -> None:
    """Replace the links on the way to a path in `tree` by copies, just before it is written."""
    guarded.add(tree)
    _install_hook()


@functools.cache
def _install_hook() -> None:
    def hear(event: str, arguments: tuple[Any, ...]) -> None:
        if event in EVENTS and guarded and not getattr(_thread, "busy", False):
            _thread.busy = True
            try:
                _before(event, arguments)
            finally:
                _thread.busy = False

    sys.addaudithook(hear)


def _before(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open":
        path, _, flags = arguments
        if flags & (os.O_WRONLY | os.O_RDWR):
            _claim(path, keep_content=not flags & os.O_TRUNC)
    for at in CHANGED.get(event, ()):
        _claim(arguments[at])
    for at in MOVED.get(event, ()):
        _claim(Path(os.fsdecode(arguments[at])).parent)


def _claim(given: Any, keep_content: bool = True) -> None:
    if isinstance(given, int):  # a descriptor
        return
    path = Path(os.path.abspath(os.fsdecode(given)))  # noqa: PTH100 (links stay)
    tree = next(filter(path.is_relative_to, guarded), None)
    if tree is None or "__pycache__" in path.parts:
        return
    for step in [*reversed(path.parents), path]:
        if not (step.is_relative_to(tree) and os.path.islink(step)):  # noqa: PTH114 (never raises)
            continue
        original = step.resolve()
        if original.is_relative_to(tree):  # the trial's own link
            continue
        if original.is_dir():
            step.unlink()
            _link_contents(str(original), step)
        elif original.is_file():
            step.unlink()
            if keep_content:
                shutil.copy(original, step)


def _link_contents(original: str, copy: Path) -> None:
    copy.mkdir()
    for entry in list(os.scandir(original)):
        if entry.is_dir(follow_symlinks=False) and not is_kept_whole(entry.path):
            _link_contents(entry.path, copy / entry.name)
        else:
            (copy / entry.name).symlink_to(entry.path)


@functools.cache
def announce_torch_saves(torch: Any) -> None:
    """`torch.save` opens its file in C++, where no audit hook would hear of it."""
    open_writer = torch.serialization._open_zipfile_writer

    @functools.wraps(open_writer)
    def announcing(file: Any) -> Any:
        if isinstance(file, str | os.PathLike):
            sys.audit("open", os.fspath(file), "wb", os.O_WRONLY | os.O_CREAT | os.O_TRUNC)
        return open_writer(file)

    torch.serialization._open_zipfile_writer = announcing
