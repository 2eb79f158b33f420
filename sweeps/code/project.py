"""Takes the snapshot of a project, or refuses one that is too large to copy.

The project is the git repository around the spec, or else the spec's folder. The user's modules
that lie elsewhere are copied too, as are the folder where trials start (`cwd`) and what the spec
lists under `include`. Files that the spec's `logs` would match are left out.
"""

import glob
import os
import shutil
import stat
import subprocess
from collections import Counter
from collections.abc import Iterable, Sequence
from contextlib import suppress
from fnmatch import fnmatchcase
from itertools import islice
from pathlib import Path
from typing import NamedTuple

from sweeps.code.program import Program, workdir_of
from sweeps.code.snapshot import (
    FILE,
    FOLDER,
    GUARD,
    LINK,
    Entry,
    Layout,
    Snapshot,
    holder,
    parents_of,
)
from sweeps.code.sources import is_local
from sweeps.errors import SpecError
from sweeps.masking import Secrets

MAX_ENTRIES = 20_000  # files and folders
MAX_BYTES = 500 * 10**6
MAX_GUARDS = 5_000  # in one folder above the project
MAX_NAMED = 8  # entries in a refusal

OUTSIDE = "it lies outside the project"
RESULTS = "it is a results folder"
UNREADABLE = "it cannot be read"
NOT_SHIPPED = "git ignores it"
SECRET = "it holds a secret"

_RESULTS_HOLD = (".inputs", ".index", ".staging", "trials.parquet")  # beside sweep.json
_RESULTS_NAMES = {"sweep.json", "study.journal", "report.html", ".checkpoints", ".lock"}
_RESULTS_NAMES |= {"files", "archive", "figures", "replays", *_RESULTS_HOLD}


class Choice(NamedTuple):
    """What a spec says about its project's files. Paths start at `home`, the spec's folder."""

    home: Path
    shared: Sequence[str] = ()
    ignore: Sequence[str] = ()
    include: Sequence[str] = ()
    to_cluster: bool = False  # then what git ignores stays behind, unless it is included or named
    named: Iterable[str] = ()  # the parameters' texts, which may be paths


def refuse_large(program: Program, choice: Choice) -> None:
    """Quick, since it reads no file and gives up on a large folder early."""
    if not program.is_built_in:
        _Survey(program, choice)


def take_snapshot(program: Program, choice: Choice, secrets: Secrets | None = None) -> Snapshot:
    """secrets: a file that holds one, as the spec may, goes to a cluster only if it is wanted."""
    if program.is_built_in:
        return Snapshot()
    survey, content, starts = _Survey(program, choice), bytearray(), {}
    entries = survey.entries
    for path in [path for path, entry in entries.items() if entry.kind == FILE]:
        try:
            # The code is copied as it was when its revision was taken.
            file = program.sources.files.get(path) or Path(path).read_bytes()
        except FileNotFoundError:
            del entries[path]
        except OSError:
            entries[path], survey.withheld[path] = Entry(GUARD), UNREADABLE
        else:
            if (
                choice.to_cluster
                and secrets
                and not survey.is_wanted(path)
                and secrets.held_by(file)
            ):
                survey.withhold(path, SECRET)
                del entries[path]
                continue
            starts[path], entries[path] = len(content), entries[path]._replace(size=len(file))
            content += file
    in_order = dict(sorted(entries.items()))
    ignored = frozenset(survey.ignored)
    return Snapshot(survey.layout, in_order, starts, content, ignored, survey.withheld, survey.home)


def joined(folder: str | Path, text: str) -> str:
    """The absolute path that a text means in a folder. It never raises, whatever the text."""
    return os.path.normpath(os.path.join(folder, os.path.expanduser(text)))  # noqa: PTH111, PTH118


def matching(pattern: str) -> list[str]:
    """The paths that an absolute pattern matches, or that it simply names."""
    if os.path.lexists(pattern):
        return [pattern]
    return sorted(map(os.path.normpath, glob.glob(pattern, recursive=True, include_hidden=True)))  # noqa: PTH207


def is_results_folder(folder: str) -> bool:
    def holds(name: str) -> bool:
        return os.path.lexists(f"{folder}/{name}")

    return holds("sweep.json") and any(map(holds, _RESULTS_HOLD))


def is_linked(folder: str) -> bool:
    """A repository's history and a virtual environment are large, and are not the project."""
    marks = (f"{folder}/{name}" for name in ("pyvenv.cfg", "conda-meta"))
    return folder.endswith("/.git") or any(map(os.path.lexists, marks))


def explain_absence(path: str, reason: str, home: str) -> str:
    """For a trial that has looked for something that was left out of its copy unasked."""
    name = os.path.relpath(path, home)
    advice = f"`shared: [{name}]` to the spec, and trials get the real one"
    if reason in (NOT_SHIPPED, SECRET):
        advice = f"`include: [{name}]` to the spec to ship it"
    elif reason == OUTSIDE:
        advice += f"; or `include: [{name}]`, and each gets a copy"
    return (
        f"a trial looked for {name}, which is not in its copy of the project, since {reason}. "
        f"Add {advice}; or `ignore: [{name}]` if they should not find it."
    )


class _Survey:
    """Lists what a snapshot will hold.

    Sizes are added up by *part*: the topmost file or folder that holds no code, and so the one
    that a refusal can name for `shared` or `ignore`.
    """

    def __init__(self, program: Program, choice: Choice) -> None:
        self.home = home = str(choice.home)
        self.workdir = workdir = str(workdir_of(choice.home, program.cwd))
        repositories = (str(f) for f in _upwards(choice.home) if (f / ".git").exists())
        self.root = next(repositories, holder(home, [workdir]) or home)
        self.logs = program.command.logs if program.command else ()
        self.entries: dict[str, Entry] = {}
        self.ignored: set[str] = set()
        self.withheld: dict[str, str] = {}
        self.copied: dict[str, str] = {}  # where each real folder is in the copy
        self.links: list[tuple[str, str]] = []  # the user's own, each with its part
        self.counts: Counter[str] = Counter()
        self.sizes: Counter[str] = Counter()
        self.total = 0
        self.unfinished: set[str] = set()  # parts that were too large to go through

        code = [path for path in program.sources.files if is_local("", f"{path}.py")]
        included = [path for entry in choice.include for path in self._included(entry)]
        starts = {home, workdir, *parents_of(home), *parents_of(workdir)}
        self.with_code = starts | {folder for path in code for folder in parents_of(path)}
        self.ignore = [
            each if "/" not in each and glob.has_magic(each) else self._path(each)
            for each in choice.ignore
        ]
        shared = [path for entry in choice.shared for path in self._shared(entry)]
        self.shared = {*shared, *map(os.path.realpath, shared)}
        self.staying: set[str] = set()
        self.wanted = {*code, *included, *(joined(workdir, text) for text in choice.named)}
        self.wanted -= starts  # which "" or "." would name
        if choice.to_cluster:
            self.staying = _ignored_by_git(self.root)
        self.above_wanted = {folder for path in self.wanted for folder in parents_of(path)}

        roots = _topmost([self.root, workdir, *_homes_of_code(program, code), *included])
        self.layout = Layout(workdir, tuple(roots), tuple(sorted(self.shared)))
        self._refuse_logs_elsewhere()
        for root in _topmost([*roots, *shared]):
            self._add(root, os.path.realpath(root), root, staying=False)
        for path in shared:  # one that the run is yet to make, or that lies in an ignored folder
            if not any(self.entries.get(each, (None,))[0] == LINK for each in parents_of(path)):
                self.entries[path] = Entry(LINK, target=path)
        while self.links:
            self._add_link(*self.links.pop())
        if self.total > MAX_ENTRIES or self.sizes.total() > MAX_BYTES:
            raise SpecError(self._refusal())
        self._add_folders_above([home, workdir, *code, *roots, *shared], code)

    def is_wanted(self, path: str) -> bool:
        """Whether it is code, or the spec names it."""
        return not self.wanted.isdisjoint([path, *parents_of(path)])

    def withhold(self, path: str, reason: str) -> None:
        """From a cluster. A hidden file holds keys or settings, which a trial can do without."""
        if not Path(path).name.startswith("."):
            self.withheld[path] = reason

    def _path(self, text: str) -> str:
        return joined(self.home, text)

    def _included(self, entry: str) -> list[str]:
        """An absolute path outside the project is only watched, and expected on every node."""
        if not (paths := matching(self._path(entry))):
            raise SpecError(f"include = {entry!r}: nothing in {self.home} matches")
        stays = entry.startswith(("/", "~"))
        return [path for path in paths if not stays or holder(path, [self.root])]

    def _shared(self, entry: str) -> list[str]:
        path = self.root if os.path.normpath(entry) == "." else self._path(entry)
        if not (paths := matching(path)) and (glob.has_magic(entry) or Path(path).suffix):
            raise SpecError(
                f"shared = {entry!r}: nothing in {self.home} matches. For a file that trials "
                "make, share the folder that will hold it"
            )
        return paths or [path]  # a folder that trials will fill; the run makes it

    def _add(self, path: str, real: str, part: str, staying: bool) -> None:
        """`real` is the path without links. `staying`: git ignores a folder above it."""
        # Once a refusal is certain, a glance at each further part is enough to name it.
        if self.counts[part] > (MAX_ENTRIES if self.total < 3 * MAX_ENTRIES else 1000):
            self.unfinished.add(part)
            return
        name = path.rpartition("/")[2]
        if path in self.shared or real in self.shared:
            self.entries[path] = Entry(LINK, target=path)
            return
        if self._is_ignored(path, name) or self._is_old_log(path):
            self.ignored.add(path)
            return
        staying = (staying or path in self.staying) and path not in self.wanted
        if staying and path not in self.above_wanted:
            self.withhold(path, NOT_SHIPPED)
            return
        try:
            status = os.lstat(real)
            if stat.S_ISDIR(status.st_mode):
                self._add_folder(path, real, part, staying)
        except FileNotFoundError:
            return
        except OSError:
            self.entries[path], self.withheld[path] = Entry(GUARD), UNREADABLE
            return
        self.total += 1
        self.counts[part] += 1
        if stat.S_ISLNK(status.st_mode):
            self.links.append((path, part))
        elif stat.S_ISREG(status.st_mode):
            self.entries[path] = Entry(FILE, status.st_mode & 0o777, *_size_and_time(status))
            self.sizes[part] += status.st_size

    def _add_folder(self, path: str, real: str, part: str, staying: bool) -> None:
        holds_code = path in self.with_code
        if real in self.copied:
            self._link_within(path, self.copied[real])
        elif not holds_code and is_linked(path):
            self.entries[path] = Entry(LINK, target=path)
        elif not holds_code and is_results_folder(real):
            self.withheld[path] = RESULTS
        else:
            with os.scandir(real) as found:
                names = [entry.name for entry in islice(found, 4 * MAX_ENTRIES)]
            if holds_code and is_results_folder(real):  # `--out .`
                names = [n for n in names if n not in _RESULTS_NAMES and not _is_table(real, n)]
            self.copied[real], self.entries[path] = path, Entry(FOLDER)
            inner = {f"{path.rstrip('/')}/{name}": name for name in names if name != "__pycache__"}
            for each, name in inner.items():
                self._add(each, f"{real.rstrip('/')}/{name}", each if holds_code else part, staying)
            if inner and not holds_code and all(self.withheld.get(p) == RESULTS for p in inner):
                del self.entries[path]  # as before the first run made it

    def _add_link(self, path: str, part: str) -> None:
        """A link of the user's leads to the copy of its target, which is made if there is none."""
        target = os.path.realpath(path)
        linked = [each for each in (target, *parents_of(target)) if self._is_real(each)]
        if linked or holder(target, self.shared):
            self.entries[path] = Entry(LINK, target=target)
        elif target in self.entries or not os.path.exists(target):  # noqa: PTH110 (never raises)
            self._link_within(path, target)
        else:
            self._add(path, target, part, staying=False)

    def _link_within(self, path: str, target: str) -> None:
        self.entries[path] = Entry(LINK, target=os.path.relpath(target, Path(path).parent))

    def _is_real(self, path: str) -> bool:
        return path in self.entries and self.entries[path].target.startswith("/")

    def _is_ignored(self, path: str, name: str) -> bool:
        return any(
            path == each or fnmatchcase(path if each.startswith("/") else name, each)
            for each in self.ignore
        )

    def _is_old_log(self, path: str) -> bool:
        found = any(each.matches(os.path.relpath(path, self.workdir)) for each in self.logs)
        return found and not Path(path).is_dir()

    def _refuse_logs_elsewhere(self) -> None:
        for pattern in self.logs:
            base = joined(self.workdir, str(pattern.base))
            if not self.layout.copies(base) or holder(os.path.realpath(base), self.shared):
                raise SpecError(
                    f"logs = {pattern.text!r}: that is shared or outside the project, so trials "
                    "would read each other's. Have the command write its logs within its copy"
                )

    def _add_folders_above(self, paths: list[str], code: list[str]) -> None:
        """The way down to each path. Outside the copied folders, all else on it is a guard."""
        for path in code:
            if path not in self.entries and self.layout.copies(path):  # in an ignored folder
                self.entries[path] = Entry(FILE, 0o644, *_size_and_time(Path(path).stat()))
        above = {
            "/",
            self.home,
            self.workdir,
            *(folder for path in paths for folder in parents_of(path)),
        }
        for folder in sorted(above - self.entries.keys()):
            if holder(folder, self.shared):
                continue
            if folder != "/":
                self.entries[folder] = Entry(FOLDER)
            if not holder(folder, self.layout.roots):
                self._add_guards(folder, above)

    def _add_guards(self, folder: str, above: set[str]) -> None:
        with suppress(OSError), os.scandir(folder) as found:
            for entry in islice(found, MAX_GUARDS):
                if entry.path in self.entries or entry.path in above:
                    continue
                if entry.name == ".git":  # where a submodule's history is
                    self.entries[entry.path] = Entry(LINK, target=entry.path)
                elif entry.name != "__pycache__" and not self._is_ignored(entry.path, entry.name):
                    self.entries[entry.path], self.withheld[entry.path] = Entry(GUARD), OUTSIDE

    def _refusal(self) -> str:
        def weight(part: str) -> float:
            return max(self.counts[part] / MAX_ENTRIES, self.sizes[part] / MAX_BYTES)

        parts = sorted(self.counts.keys() - self.with_code, key=weight, reverse=True)
        count, size = self.total, self.sizes.total()
        large: list[str] = []
        while parts and (count > MAX_ENTRIES or size > MAX_BYTES) and len(large) < MAX_NAMED:
            large.append(part := parts.pop(0))
            count, size = count - self.counts[part], size - self.sizes[part]
        large += [part for part in parts if part in self.unfinished]
        names = [os.path.relpath(part, self.home) for part in large]
        lines = [
            f"each trial works in a copy of {self.root}, which is too large to copy: the limits "
            f"are {MAX_ENTRIES:,} files and {MAX_BYTES // 10**6} MB. The largest entries:"
        ]
        for name, part in zip(names, large, strict=True):
            files = "" if self.counts[part] == 1 else f"{self.counts[part]:,} files, "
            bound = "at least " if part in self.unfinished else ""
            lines.append(f"  {name}: {bound}{files}{self.sizes[part] / 1e6:,.0f} MB")
        if count > MAX_ENTRIES or size > MAX_BYTES:
            return "\n".join(lines) + (
                '\nAdd patterns such as `ignore: ["*.png"]` to the spec, or `shared: ["."]` to run '
                "trials in the real folder, where they can overwrite each other's files and yours."
            )
        line = ", ".join(
            name if name.replace("/", "").isidentifier() else f'"{name}"' for name in names
        )
        lines.append("Add one of these lines to the spec, or divide the entries between them:")
        lines.append(f"  shared: [{line}]    # trials read it, and all get the real files")
        lines.append(f"  ignore: [{line}]    # trials do not need it")
        return "\n".join(lines)


def _homes_of_code(program: Program, files: list[str]) -> list[str]:
    """What is copied for each file of code: a package whole, and the experiment's own folder."""
    homes = []
    for path in files:
        while Path(path).with_name("__init__.py").exists():
            path = str(Path(path).parent)
        homes.append(path)
    if program.entry_file in files:
        homes.append(str(Path(str(program.entry_file)).parent))
    return homes


def _ignored_by_git(root: str) -> set[str]:
    """Files, and folders as a whole. Outside a repository, only `.env` stays behind."""
    if not (Path(root, ".git").exists() and shutil.which("git")):
        return set(map(str, Path(root).rglob(".env*")))
    command = [
        "git",
        "ls-files",
        "-z",
        "--others",
        "--ignored",
        "--exclude-standard",
        "--directory",
    ]
    listed = subprocess.run(command, cwd=root, capture_output=True)
    if listed.returncode:
        raise SpecError(f"git cannot say what it ignores in {root}: {os.fsdecode(listed.stderr)}")
    return {joined(root, f"./{name}") for name in os.fsdecode(listed.stdout).split("\0") if name}


def _topmost(paths: list[str]) -> list[str]:
    unique = dict.fromkeys(paths)
    return [path for path in unique if not any(folder in unique for folder in parents_of(path))]


def _upwards(folder: Path) -> list[Path]:
    return [folder, *folder.parents]


def _is_table(folder: str, name: str) -> bool:
    return name.endswith(".parquet") and Path(folder, name).is_dir()


def _size_and_time(status: os.stat_result) -> tuple[int, int]:
    return status.st_size, status.st_mtime_ns
