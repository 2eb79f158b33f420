"""Records what a trial's Python code reads, looks for and writes.

An audit hook hears of opened files, listed folders and started programs. Python announces no
`stat`, on which `exists()` rests, so that function is wrapped. Every trial's process imports
this module: keep it light.
"""

import functools
import inspect
import os
import re
import stat
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import islice
from types import FrameType
from typing import Any, NamedTuple

from sweeps.code import libraries
from sweeps.code.snapshot import Layout, holder

# The kinds of observation, with what their `name` and `detail` are. Paths are the driver's.
READ = "read"  # a file; its size and time then
PROBED = "probed"  # a path that was looked for; the same if a file, FOLDER, or None if absent
LISTED = "listed"  # a folder
WROTE = "wrote"  # a real file or folder, outside the copy
SCANNED = "scanned"  # a file of the copy that any program read; "" if some may have been missed
STARTED = "started"  # a program that is not Python, so that what it looks for is not seen
VARIABLE = "variable"  # one that the user's own code has read
RESTARTED = "restarted"  # a trial whose checkpoint was of no more use
LIBRARY = "library"  # its name; its version
SPENT = "spent"  # what time went into; the seconds
NEW_INTERPRETER = "new interpreter"  # why trials are not forked
FOLDER = "folder"

# Functions that open their first argument in compiled code, where no audit hook hears of it.
COMPILED = {
    "pyarrow.parquet": ("read_table", "read_pandas", "ParquetFile", "ParquetDataset"),
    "pyarrow.csv": ("read_csv", "open_csv"),
    "pyarrow.json": ("read_json",),
    "pyarrow.feather": ("read_table", "read_feather"),
    "pyarrow.dataset": ("dataset",),
}
_COMPILED_READ = "sweeps.read"  # the audit event that stands in for those

_HERE = os.path.dirname(os.path.dirname(__file__))  # noqa: PTH120
_SYSTEM = ("/proc/", "/sys/", "/dev/fd/", f"{sysconfig.get_path('stdlib')}/", f"{_HERE}/")
_INSTALLED = re.compile(r"/(site-packages|dist-packages|__pycache__|rnn_kernels)(/|$)")
_IMPORTERS = ("importlib", "importlib_metadata", "_frozen_importlib_external", "pkg_resources")
# Where libraries keep their caches, settings and keys. What the user's own code opens there counts.
_PERSONAL = re.compile(
    re.escape(os.path.expanduser("~").rstrip("/"))  # noqa: PTH111
    + r"/(\.(cache|config|local|aws|ssh|netrc|ray|nv|triton|matplotlib|keras|gitconfig)|Library/)"
)
_PYTHONS = ("<frozen ", f"{sysconfig.get_path('stdlib')}/")
_stat = os.stat


class Observation(NamedTuple):
    """One thing that a process did."""

    kind: str
    name: str
    detail: Any = None
    in_copy: bool = False  # whether the path led to the trial's copy, and not to the real file
    on_import: bool = False  # and so for every trial that is forked afterwards


Observed = list[Observation]


class Observer:
    """Sends each path when it is first touched, since the process may never get to report."""

    def __init__(
        self,
        layout: Layout,
        began: int,
        locate: Callable[[str], tuple[str, bool] | None],
        send: Callable[[Observed], Any],
    ) -> None:
        """locate: gives the driver's path and whether this one is in the copy; None for ours."""
        self.layout, self.began, self.locate, self.send = layout, began, locate, send
        self.importing = False
        self.on_process: Callable[[], None] = lambda: None
        self.on_temporary: Callable[[str], None] = lambda _: None
        self.seen: set[tuple[str, str]] = set()
        self.written: set[str] = set()  # every use of these counts, since trials may collide there
        self.modules: set[str] = set()
        self.module_count = 0
        self.thread = threading.local()  # `busy` while it is in our own code
        self.handlers: dict[str, Callable[..., None]] = {
            "open": self._open,
            "exec": self._exec,
            "sqlite3.connect": lambda path: self._open(path, None, os.O_RDWR),
            "os.listdir": self._list,
            "os.scandir": self._list,
            "os.mkdir": self._mkdir,
            "os.remove": lambda path, within: self._wrote(path) if within < 0 else None,
            "os.rename": lambda old, new, *_: self._wrote(old, new),
            "os.fork": lambda: self.on_process(),
            "os.system": lambda _: self._start("sh"),
            **dict.fromkeys(["subprocess.Popen", "os.posix_spawn", "os.exec"], self._start),
            "tempfile.mkdtemp": lambda path: self.on_temporary(path),
            "tempfile.mkstemp": lambda path: self.on_temporary(path),
            "stat": self._probe,
            _COMPILED_READ: self._compiled_read,
        }

    def install(self) -> None:
        handlers, thread = self.handlers, self.thread

        def hear(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers and not getattr(thread, "busy", False):
                thread.busy = True
                try:
                    handlers[event](*arguments)
                except (TypeError, ValueError, FileNotFoundError):
                    pass  # no path, or no working folder: the call itself will say so
                finally:
                    thread.busy = False

        sys.addaudithook(hear)
        for name in ("stat", "lstat", "access"):
            _announce_calls(name, hear)
        self._watch_variables()
        for name in COMPILED.keys() & sys.modules.keys():
            announce_reads(name)

    def close(self) -> None:
        self.handlers.clear()

    @contextmanager
    def paused(self) -> Iterator[None]:
        """Around the worker's own use of files, on this thread."""
        was, self.thread.busy = getattr(self.thread, "busy", False), True
        try:
            yield
        finally:
            self.thread.busy = was

    def report(self) -> None:
        """Send the versions of the libraries that have been imported since the last call."""
        if len(sys.modules) == self.module_count:
            return
        # Only the latest are looked at, since a fork must copy each page that it touches.
        count = len(sys.modules) - self.module_count
        latest = list(islice(reversed(sys.modules), max(count, 0)))
        self.module_count = len(sys.modules)
        new = {"python", *(name.partition(".")[0] for name in latest)} - self.modules
        self.modules |= new
        with self.paused():
            versions = {name: libraries.version_of(name) for name in new}
        if found := [Observation(LIBRARY, *each) for each in versions.items() if each[1]]:
            self.send(found)

    def _watch_variables(self) -> None:
        """Copying the whole environment reads none, unless the same function names one."""
        kind, copied = type(os.environ), set()
        get, iterate = kind.__getitem__, kind.__iter__

        def getting(environ: Any, name: Any) -> Any:
            if (
                type(name) is str
                and (VARIABLE, name) not in self.seen
                and (frame := _users_frame())
            ):
                if name not in copied or name in frame.f_code.co_consts:
                    self.seen.add((VARIABLE, name))
                    self.send([Observation(VARIABLE, name)])
                copied.discard(name)
            return get(environ, name)

        def iterating(environ: Any) -> Any:
            if _users_frame():
                copied.update(iterate(environ))
            return iterate(environ)

        kind.__getitem__, kind.__iter__ = getting, iterating  # type: ignore[method-assign]

    def _open(self, path: Any, _: Any, flags: int) -> None:
        if isinstance(path, int):
            return
        state, writes = _state(path), flags & os.O_ACCMODE != os.O_RDONLY
        if state == FOLDER:  # `tempfile` gives its folder
            return
        keeps_content = not flags & (os.O_WRONLY | os.O_TRUNC)
        if state and keeps_content and (state[0] or not writes):  # a lock file is empty
            self._note(READ, path, state)
        elif not state and not flags & os.O_CREAT:
            self._note(PROBED, path)
        if writes:
            self._wrote(path)

    def _probe(self, path: Any) -> None:
        self._note(PROBED, path, _state(path))

    def _exec(self, code: Any) -> None:
        """A module that comes from the bytecode cache is never opened."""
        path = getattr(code, "co_filename", "")
        if path.endswith(".py") and not _is_installed(path) and (state := _state(path)):
            self._note(READ, path, state)

    def _list(self, folder: Any) -> None:
        caller = sys._getframe(2).f_globals.get("__name__", "")
        if caller.partition(".")[0] not in _IMPORTERS or caller.startswith("importlib.resources"):
            self._note(LISTED, folder or ".")

    def _start(self, program: Any, *_: Any) -> None:
        self.on_process()
        name = os.fsdecode(program).rpartition("/")[2]
        if not re.fullmatch(r"python[\d.]*", name) and (STARTED, name) not in self.seen:
            self.seen.add((STARTED, name))
            self.send([Observation(STARTED, name)])

    def _mkdir(self, path: Any, *_: Any) -> None:
        if not _state(path):
            self._wrote(path)

    def _compiled_read(self, path: Any) -> None:
        for folder, _, names in os.walk(path):
            self._note(LISTED, folder)
            for name in names:
                self._open(f"{folder}/{name}", None, os.O_RDONLY)
        self._open(path, None, os.O_RDONLY)

    def _wrote(self, *paths: Any) -> None:
        for path in paths:
            self._note(WROTE, path)

    def _note(self, kind: str, given: Any, state: Any = None) -> None:
        if isinstance(given, int):  # a descriptor
            return
        path = os.path.abspath(os.fsdecode(given))  # noqa: PTH100 (links stay)
        if (kind, path) in self.seen and path not in self.written:
            return
        if _is_installed(path) or (place := self.locate(path)) is None:
            return
        original, in_copy = place
        if _PERSONAL.match(path) and not in_copy and not _users_frame():
            return
        if holder(original, self.layout.shared):
            in_copy = False
            # They may be millions, and the driver watches them all anyway.
            if state == FOLDER or (state and state[1] < self.began):
                return
        self.seen.add((kind, path))
        if kind == WROTE and in_copy:
            return
        if kind == WROTE:
            self.written.add(path)
        self.send([Observation(kind, original, state, in_copy, self.importing)])


def _announce_calls(name: str, hear: Callable[[str, tuple[Any, ...]], None]) -> None:
    function = getattr(os, name)

    @functools.wraps(function)
    def announced(path: Any, *arguments: Any, **options: Any) -> Any:
        if options.get("dir_fd") is None:
            hear("stat", (path,))
        return function(path, *arguments, **options)

    announced.__module__ = "os"  # where `pickle` finds it
    setattr(os, name, announced)
    for able in (os.supports_dir_fd, os.supports_fd, os.supports_follow_symlinks):
        if function in able:  # `shutil` asks
            able.add(announced)


@functools.cache
def announce_reads(module: str) -> None:
    """Have the functions of one of COMPILED, which has been imported, tell what they open."""

    def announcing(function: Any, at: int) -> Any:
        @functools.wraps(function)
        def announced(*arguments: Any, **keywords: Any) -> Any:
            given = arguments[at] if len(arguments) > at else keywords.get("source")
            for path in given if isinstance(given, list) else [given]:
                if isinstance(path, str | os.PathLike) and "://" not in str(path):
                    sys.audit(_COMPILED_READ, os.path.expanduser(path))  # noqa: PTH111
            return function(*arguments, **keywords)

        return announced

    for name in COMPILED[module]:
        if isinstance(reader := getattr(sys.modules[module], name), type):
            reader.__init__ = announcing(reader.__init__, 1)  # type: ignore[misc]
        else:
            setattr(sys.modules[module], name, announcing(reader, 0))


def _users_frame() -> FrameType | None:
    """The caller, if that is the user's own code, directly or through Python's own modules."""
    frame = inspect.currentframe()
    while frame and (frame.f_globals is globals() or _is_pythons(frame.f_code.co_filename)):
        frame = frame.f_back
    file = frame.f_code.co_filename if frame else _HERE
    return None if file.startswith(_PYTHONS) or _is_installed(file) else frame


def _is_pythons(file: str) -> bool:
    """Such a module acts for its caller, unless it is being imported."""
    return file.startswith(_PYTHONS) and "importlib" not in file and not _INSTALLED.search(file)


def _state(path: Any) -> Any:
    """A file's size and time; FOLDER for anything else that is there; or None."""
    with suppress(OSError):
        status = _stat(path)
        return (status.st_size, status.st_mtime_ns) if stat.S_ISREG(status.st_mode) else FOLDER
    return None


def _is_installed(path: str) -> bool:
    return f"{path}/".startswith(_SYSTEM) or bool(_INSTALLED.search(path))
