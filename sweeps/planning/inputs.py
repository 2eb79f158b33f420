"""The files that a plan names: trials may read them unseen, and a cluster needs copies."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from contextlib import suppress
from itertools import islice
from pathlib import Path, PurePath
from typing import NamedTuple

from sweeps.code.program import Program
from sweeps.code.scripts import scripts_in
from sweeps.code.sources import Sources
from sweeps.errors import SpecError

MAX_FOLDER_FILES = 2000  # in a folder that is only named; `include` takes any number
MAX_VALUE_FOLDER = 50 * 10**6  # bytes that are shipped of a folder that a value names
MAX_CODE_FOLDER = 4 * 10**6  # and of one that only the code names, such as Hydra's `conf`
MAX_JOINED_FOLDERS = 50
PRIVATE = (".*", "*.env", "*.pem", "*.key", "*credential*", "*secret*", "*token*")


class Inputs(NamedTuple):
    """By absolute path."""

    files: set[str]  # that a value or the code names, and those in `folders`
    folders: set[str]  # that a value names
    included: set[str]  # files


def inputs_of(program: Program, values: Iterable[str], include: list[str], root: Path) -> Inputs:
    """What to watch. `values` are the texts among the parameters; `root` is where trials run."""
    names, values = _Names(program.sources, root), list(values)
    files = set(names.files(values))
    # A built-in takes files alone, and its "output" is a column.
    folders = set(names.folders(values)) if program.sources.search_path else set()
    files.update(file for folder in folders for file in _few_files(folder))
    return Inputs(files, folders, {file for entry in include for file in _included(entry, root)})


def to_ship(program: Program, values: Iterable[str], include: list[str], root: Path) -> list[Path]:
    """What trials may need on another machine. An absolute path is expected to be there."""
    sources = program.sources
    values = [text for text in values if _travels(text, root)]
    scripts = scripts_in([*values, *sources.texts], root, sources.search_path, thorough=True)
    code = Sources(sources.search_path, sources.files | scripts.files)
    code.texts = {text for text in sources.texts | scripts.texts if _travels(text, root)}
    code.libraries = sources.libraries | scripts.libraries
    names = _Names(code, root)
    named = {*scripts.files, *names.files(values), *_possible_imports(code, names.joined, values)}
    limits = dict.fromkeys(names.joined, MAX_CODE_FOLDER)
    if sources.search_path:
        limits |= dict.fromkeys(names.folders(values), MAX_VALUE_FOLDER)
    for folder, limit in limits.items():
        if sum(map(os.path.getsize, files := _few_files(folder))) <= limit:
            named.update(files)
    included = {f for entry in include if _travels(entry, root) for f in _included(entry, root)}
    return sorted(map(Path, (named - _private(named, root)) | included))


def matching(pattern: str) -> list[str]:
    """The paths that an absolute pattern matches, or that it simply names."""
    if os.path.lexists(pattern):
        return [pattern]
    return [os.path.normpath(path) for path in Path("/").glob(pattern.lstrip("/"))]


def files_in(path: str) -> Iterator[str]:
    """The file itself, or those below the folder, but for caches, environments and results."""
    if os.path.isfile(path):  # noqa: PTH113
        yield path
    for folder, inner, names in os.walk(path):
        if folder != path and ("sweep.json" in names or "pyvenv.cfg" in names):
            inner.clear()
            continue
        inner[:] = [name for name in inner if name not in ("__pycache__", ".git")]
        yield from filter(os.path.isfile, (f"{folder}/{name}" for name in names))


def joined(folder: str | Path, text: str) -> str:
    """The absolute path that a text means in a folder. It never raises, whatever the text."""
    return os.path.normpath(os.path.join(folder, os.path.expanduser(text)))  # noqa: PTH111, PTH118


class _Names:
    """Finds what the code's string literals and the parameters' values name, alone or joined."""

    def __init__(self, code: Sources, root: Path) -> None:
        self.root, self.literals = root, sorted(code.texts)
        self.homes = sorted({str(root), *(str(Path(file).parent) for file in code.files)})
        self.entries: dict[str, set[str]] = {}
        self.joined: list[str] = []  # the folders that literals name
        pending = self.homes.copy()
        while pending and len(self.joined) < MAX_JOINED_FOLDERS:
            inner = filter(self._is_inner_folder, self._paths(pending.pop(0), self.literals))
            new = sorted(set(inner).difference(self.homes, self.joined))
            self.joined += new
            pending += new

    def files(self, values: list[str]) -> Iterator[str]:
        with_suffix = [text for text in self.literals if "." in text]
        for home in self.homes:
            yield from filter(os.path.isfile, self._paths(home, [*with_suffix, *values]))
        for folder in self.joined:
            yield from filter(os.path.isfile, self._paths(folder, [*self.literals, *values]))

    def folders(self, values: list[str]) -> Iterator[str]:
        return filter(self._is_inner_folder, self._paths(str(self.root), values))

    def _paths(self, folder: str, texts: list[str]) -> Iterator[str]:
        """Those that may exist. One listing saves a look at the disk for each text."""
        if folder not in self.entries:
            self.entries[folder] = {"", ".", "..", "~"}
            with suppress(OSError):
                self.entries[folder].update(os.listdir(folder))  # noqa: PTH208
        entries = self.entries[folder]
        return (joined(folder, t) for t in texts if t and t.partition("/")[0] in entries)

    def _is_inner_folder(self, path: str) -> bool:
        """Not ".", ".." or "~", which are seldom meant as data, and not results."""
        if not os.path.isdir(path):  # noqa: PTH112 (never raises)
            return False
        broad = any(each.is_relative_to(path) for each in (self.root, Path.home()))
        return not broad and path.count("/") > 1 and not os.path.exists(f"{path}/sweep.json")  # noqa: PTH110


def _included(entry: str, root: Path) -> list[str]:
    if not (matches := matching(joined(root, entry))):
        raise SpecError(f"include = {entry!r}: nothing in {root} matches")
    return [file for match in matches for file in files_in(match)]


def _travels(text: str, root: Path) -> bool:
    return not text.startswith(("/", "~")) or joined(root, text).startswith(f"{root}/")


def _few_files(folder: str) -> list[str]:
    """None at all if they are too many."""
    files = list(islice(files_in(folder), MAX_FOLDER_FILES + 1))
    return files if len(files) <= MAX_FOLDER_FILES else []


def _possible_imports(code: Sources, folders: list[str], values: list[str]) -> Iterable[str]:
    """The modules that code may reach while it runs, through `sys.path` or `import_module`."""
    found = Sources([*code.search_path, *folders])
    with suppress(SpecError):  # a broken file, which the trials may well never import
        if folders:
            found.add_named_modules(code.libraries)
        if any(b"import_module" in source for source in code.files.values()):
            found.add_named_modules([*code.texts, *values])
    return found.files


def _private(paths: set[str], root: Path) -> set[str]:
    """Those that look as if they held keys, and that git ignores. Without git, any `.env`."""
    doubtful = sorted(path for path in paths if any(map(PurePath(path).match, PRIVATE)))
    if doubtful and shutil.which("git"):
        command = ["git", "check-ignore", "-z", "--stdin"]
        given = os.fsencode("\0".join(doubtful))
        answer = subprocess.run(command, cwd=root, input=given, capture_output=True)
        if answer.returncode in (0, 1):
            return set(os.fsdecode(answer.stdout).split("\0"))
    return {path for path in doubtful if ".env" in Path(path).name}
