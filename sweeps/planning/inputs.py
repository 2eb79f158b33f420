"""The files that a plan names, and so may read where no trial can be seen to."""

import os
import shutil
import subprocess
from collections.abc import Iterable, Iterator
from itertools import islice
from pathlib import Path, PurePath
from typing import NamedTuple

from sweeps.code.program import Program
from sweeps.code.scripts import scripts_in
from sweeps.code.sources import Sources
from sweeps.errors import SpecError

MAX_FOLDER_FILES = 2000  # in a folder that is only named; `include` takes any number
MAX_SHIPPED_FOLDER = 2**22  # bytes in a folder that only the code names, such as Hydra's `conf`
MAX_JOINED_FOLDERS = 50
PRIVATE = (".*", "*.env", "*.pem", "*.key", "*credential*", "*secret*", "*token*")


class Inputs(NamedTuple):
    """Paths are absolute."""

    files: set[str]  # that a value or the code names, and those in `folders`
    folders: set[str]  # that a value names
    included: dict[str, str]  # by file: the entry of `include` that matches it
    nearby: set[str]  # in small folders that the code names: shipped, and watched once read
    anchored: set[str]  # those that are named by an absolute path, and so never shipped

    def to_ship(self, root: Path) -> list[Path]:
        """What a cluster's nodes need copies of."""
        named = (self.files | self.nearby) - self.included.keys() - self.anchored
        shipped = (named | (self.included.keys() - self.anchored)) - _private(named, root)
        return [Path(path) for path in sorted(shipped)]


def inputs_of(program: Program, values: Iterable[str], include: list[str], root: Path) -> Inputs:
    """`values` are the texts among the parameters, and `root` is where trials run."""
    sources, values = program.sources, _names(values)
    scripts = scripts_in([*values, *_names(sources.texts)], root, sources.search_path)
    code, literals = sources.files | scripts.files, _names(sources.texts | scripts.texts)
    homes = {str(root), *(str(Path(file).parent) for file in code)}
    inputs = Inputs(set(scripts.files), set(), {}, set(), set())

    def note(text: str, files: Iterable[str]) -> list[str]:
        files = list(files)
        if text.startswith(("/", "~")):
            inputs.anchored.update(f for f in files if not any(_is_in(f, home) for home in homes))
        return files

    for text in values:
        path = _joined(root, text)
        if os.path.isfile(path):  # noqa: PTH113 (never raises, whatever the text)
            inputs.files.update(note(text, [path]))
        elif _is_inner_folder(path, root) and (files := _few_files(path)):
            inputs.files.update(note(text, files))
            inputs.folders.add(path)

    folders = _named_folders(homes, literals, root)
    for text in [*literals, *values]:
        places = [*homes, *folders] if "." in text else folders
        paths = {_joined(place, text) for place in places}
        inputs.files.update(note(text, filter(os.path.isfile, paths)))
    for folder, text in folders.items():
        files = _few_files(folder)
        note(text, [*files, *(file for file in inputs.files if _is_in(file, folder))])
        if sum(map(os.path.getsize, files)) <= MAX_SHIPPED_FOLDER:
            inputs.nearby.update(files)
    inputs.nearby.update(_possible_imports(program, scripts, folders, [*literals, *values]))

    for pattern in include:
        if not (matches := matching(_joined(root, pattern, normal=False))):
            raise SpecError(f"include = {pattern!r}: nothing in {root} matches")
        files = note(pattern, (file for match in matches for file in files_in(match)))
        inputs.included.update(dict.fromkeys(files, pattern))
    return inputs


def matching(pattern: str) -> list[str]:
    """The paths that an absolute pattern matches, or that it simply names."""
    if os.path.lexists(pattern):
        return [os.path.normpath(pattern)]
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


def _names(texts: Iterable[str]) -> list[str]:
    """The texts that could be a path."""
    return [text for text in texts if 0 < len(text) < 1000 and text.isprintable()]


def _joined(folder: str | Path, text: str, normal: bool = True) -> str:
    path = os.path.join(folder, os.path.expanduser(text))  # noqa: PTH111, PTH118 (never raise)
    return os.path.normpath(path) if normal else path


def _is_in(path: str, folder: str) -> bool:
    return path.startswith(f"{folder}/")


def _is_inner_folder(path: str, root: Path) -> bool:
    """Not ".", ".." or "~", which are seldom meant as data, and not results."""
    if not os.path.isdir(path):  # noqa: PTH112 (never raises)
        return False
    broad = any(each.is_relative_to(path) for each in (root, Path.home()))
    return not broad and Path(path).parent != Path("/") and not Path(path, "sweep.json").exists()


def _few_files(folder: str) -> list[str]:
    """None at all if they are too many."""
    files = list(islice(files_in(folder), MAX_FOLDER_FILES + 1))
    return files if len(files) <= MAX_FOLDER_FILES else []


def _named_folders(homes: set[str], literals: list[str], root: Path) -> dict[str, str]:
    """The folders that literals name, alone or joined, each with the first of those literals."""
    folders: dict[str, str] = {}
    pending = sorted(homes)
    while pending and len(folders) < MAX_JOINED_FOLDERS:
        place = pending.pop(0)
        for text in sorted(literals):
            path = _joined(place, text)
            if path not in folders and path not in homes and _is_inner_folder(path, root):
                folders[path] = text if text.startswith(("/", "~")) else folders.get(place, text)
                pending.append(path)
    return folders


def _possible_imports(
    program: Program, scripts: Sources, folders: Iterable[str], texts: list[str]
) -> set[str]:
    """The modules that code may reach while it runs, through `sys.path` or `import_module`."""
    sources = program.sources
    if not (sources.files or sources.texts):
        return set()
    found = Sources([*sources.search_path, *folders])
    try:
        if folders:
            found.add_named_modules(sources.libraries | scripts.libraries)
        if any(b"import_module" in code for code in (sources.files | scripts.files).values()):
            found.add_named_modules(texts)
    except SpecError:  # a broken file, which the trials may well never import
        pass
    return set(found.files)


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
