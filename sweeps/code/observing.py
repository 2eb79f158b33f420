"""Records what a process imports and reads. Every trial's process imports this: keep it light."""

import functools
import os
import sys
import sysconfig
import threading
from collections.abc import Callable, Iterable
from contextlib import suppress
from types import FrameType
from typing import Any, NamedTuple

from sweeps.code import libraries
from sweeps.code.readers import Readers

# What can be observed. Paths are the driver's.
READ = "read"  # a file, with its size and time then; None if it was not there
OPENED = "opened"  # the same, for one that may also be changed in place
SCANNED = "scanned"  # the same, as the system saw it, so by any program
LISTED = "listed"  # a folder, with the pattern that was matched in it
WROTE = "wrote"  # a file or folder that is the user's own
COPIED = "copied"  # one that stands for the user's in a trial's workspace
LIBRARY = "library"  # its name, with its version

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
_SYSTEM = ("/proc/", "/sys/", f"{sysconfig.get_path('stdlib')}/", f"{_HERE}/")
_INSTALLED = ("/site-packages", "/dist-packages", "/__pycache__", "/rnn_kernels/")
_SOURCE_READERS = ("linecache", "tokenize")  # for tracebacks and warnings
_SEARCHERS = ("importlib", "pkgutil", "pkg_resources", "glob", "_frozen_importlib")


class Observation(NamedTuple):
    """One thing that a process did."""

    kind: str
    name: str
    detail: Any = None


Observed = list[Observation]


class Observer:
    """Sends each file when it is first touched, since the process may never get to report."""

    def __init__(
        self, locate: Callable[[str], str | None], send: Callable[[Observed], Any]
    ) -> None:
        """`locate` gives the driver's path for an absolute path here, or None for a trial's own."""
        self.locate, self.send = locate, send
        self.seen: set[tuple[str, str]] = set()
        self.made: set[str] = set()  # folders, whose contents are then no inputs
        self.modules: set[str] = set()
        self.module_count = 0
        self.readers: Readers | None = None
        self.swept = False  # whether something has read the whole folder, needed or not
        self.thread = threading.local()  # `busy` while it is in the hook
        self.handlers: dict[str, Callable[..., None]] = {
            "open": self._open,
            "exec": self._exec,
            "sqlite3.connect": lambda path: self._note(OPENED, path),
            "os.listdir": self._list,
            "os.scandir": self._list,
            "glob.glob/2": self._glob,
            "pathlib.Path.glob": lambda path, pattern: self._match(path, str(pattern)),
            "pathlib.Path.rglob": lambda path, pattern: self._match(path, f"**/{pattern}"),
            "subprocess.Popen": self._start,
            "os.mkdir": self._mkdir,
            "os.remove": self._remove,
            "os.rename": lambda old, new, *_: self._note(WROTE, old, new),
            _COMPILED_READ: self._compiled_read,
        }

    def install(self, folders: Iterable[str] = ()) -> None:
        """Start to observe this process, and what any program reads in these folders."""
        handlers, thread = self.handlers, self.thread

        def hear(event: str, arguments: tuple[Any, ...]) -> None:
            if event in handlers and not getattr(thread, "busy", False):
                thread.busy = True
                try:
                    with suppress(TypeError, ValueError):  # no path: the call itself will say so
                        handlers[event](*arguments)
                finally:
                    thread.busy = False

        sys.addaudithook(hear)
        self.readers = Readers(folders) if folders else None
        for name in COMPILED.keys() & sys.modules.keys():
            announce_reads(name)

    def report(self) -> None:
        """Send the libraries that are new, and the files that other programs have read."""
        if self.readers and (paths := self.readers.take()) and not self.swept:
            scanned = [self._observation(SCANNED, path) for path in paths]
            if any(scanned):
                self.send(list(filter(None, scanned)))
        self.swept = False
        if len(sys.modules) != self.module_count:
            self.module_count, self.thread.busy = len(sys.modules), True
            new = {"python", *(name.partition(".")[0] for name in list(sys.modules))} - self.modules
            self.modules |= new
            versions = {name: libraries.version_of(name) for name in new}
            self.thread.busy = False
            if found := [Observation(LIBRARY, *each) for each in versions.items() if each[1]]:
                self.send(found)

    def wrote(self, paths: Iterable[str]) -> None:
        """Note files that a trial left in its workspace, by their paths on the driver."""
        if new := [(COPIED, path) for path in paths if (COPIED, path) not in self.seen]:
            self.seen.update(new)
            self.send([Observation(*each) for each in new])

    def _open(self, path: Any, _: Any, flags: int) -> None:
        if flags & os.O_WRONLY or (flags & os.O_RDWR and flags & os.O_CREAT):
            if not os.path.isdir(path):  # noqa: PTH112 (`tempfile` gives its folder)
                self._note(WROTE, path)
        elif not _caller().f_globals.get("__name__", "").startswith(_SOURCE_READERS):
            self._note(OPENED if flags & os.O_RDWR else READ, path)

    def _exec(self, code: Any) -> None:
        """A module that comes from the bytecode cache is never opened."""
        if getattr(code, "co_filename", "").endswith(".py") and os.path.isfile(code.co_filename):  # noqa: PTH113
            self._note(READ, code.co_filename)

    def _list(self, folder: Any) -> None:
        caller = _caller()
        module = caller.f_globals.get("__name__", "")
        globbing = module == "pathlib" and caller.f_code.co_name == "_scandir"
        if not (globbing or module.startswith(_SEARCHERS) or isinstance(folder, int)):
            self._match(folder or ".", "*")

    def _glob(self, pattern: Any, recursive: bool, root: Any, _: Any) -> None:
        pattern = os.path.join(os.fsdecode(root or ""), os.fsdecode(pattern))  # noqa: PTH118
        fixed = min((pattern.index(c) for c in "*?[" if c in pattern), default=len(pattern))
        at = pattern.rfind("/", 0, fixed) + 1
        self._match(
            pattern[:at] or ".", pattern[at:] if recursive else pattern[at:].replace("**", "*")
        )

    def _match(self, folder: Any, pattern: str) -> None:
        if observation := self._observation(LISTED, folder, pattern):
            self.send([observation])

    def _start(self, program: Any, *_: Any) -> None:
        self.swept |= os.fsdecode(program).rpartition("/")[2] == "git"

    def _remove(self, path: Any, within: int) -> None:
        if within < 0:  # else the path starts from an open folder
            self._note(WROTE, path)

    def _mkdir(self, path: Any, *_: Any) -> None:
        if not isinstance(path, int) and not os.path.lexists(path):
            self._note(WROTE, path)
            self.made.add(_absolute(path))

    def _compiled_read(self, path: Any) -> None:
        if os.path.isdir(path):  # noqa: PTH112
            self._match(path, "**/*")
            for folder, _, names in os.walk(path):
                self._note(READ, *(f"{folder}/{name}" for name in names))
        else:
            self._note(READ, path)

    def _note(self, kind: str, *paths: Any) -> None:
        found = [self._observation(kind, path) for path in paths if not isinstance(path, int)]
        if any(found):
            self.send(list(filter(None, found)))

    def _observation(self, kind: str, given: Any, pattern: str = "") -> Observation | None:
        """None for what is known, or is no file of the user's."""
        path = _absolute(given)
        key = kind, f"{path}/{pattern}"
        if key in self.seen or _is_installed(path) or self._is_in_own_folder(path):
            return None
        if (original := self.locate(path)) is None:
            return None
        if _is_within_workspace_code():
            self.swept |= kind == READ
            return None
        self.seen.add(key)
        if kind == LISTED:
            return Observation(kind, original, pattern)
        if kind == WROTE:
            return Observation(WROTE if original == path else COPIED, original)
        try:
            status = os.stat(path)  # noqa: PTH116
        except OSError:
            return Observation(kind, original)
        return Observation(kind, original, (status.st_size, status.st_mtime_ns))

    def _is_in_own_folder(self, path: str) -> bool:
        while self.made and path:
            if path in self.made:
                return True
            path = path.rpartition("/")[0]
        return False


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


def _absolute(path: Any) -> str:
    return os.path.abspath(os.fsdecode(path))  # noqa: PTH100 (links stay)


def _is_installed(path: str) -> bool:
    return f"{path}/".startswith(_SYSTEM) or any(part in path for part in _INSTALLED)


def _is_within_workspace_code() -> bool:
    """A checkpoint looks through the workspace, and a trial that replays another copies it."""
    frame: FrameType | None = sys._getframe()
    while frame and frame.f_globals.get("__name__") != "sweeps.worker.workspace":
        frame = frame.f_back
    return frame is not None


def _caller() -> FrameType:
    """The frame that raised the audit event."""
    frame = sys._getframe()
    while frame.f_back and frame.f_globals is globals():
        frame = frame.f_back
    return frame
