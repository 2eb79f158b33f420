"""A checkpoint as one zip file: the user's state, and all else that a trial has built up.

    state         the user's object, pickled; or
    given/...     the file or folder that the user gave, unless it is among
    written/...   the files that the trial has written, by their paths from where it starts
    extras        its step, metrics, generators and printed text, pickled
    folder.json   a `Folder`; format 2 lacks it

Stored results hold these files, so a later release must still read them.
"""

import functools
import inspect
import json
import mmap
import os
import pickle
import shutil
from collections.abc import Mapping
from contextlib import suppress
from pathlib import Path
from typing import Any, NamedTuple
from zipfile import BadZipFile, ZipFile

import cloudpickle

from sweeps.code.snapshot import FILE, FOLDER, LINK, Entry, Layout, holder
from sweeps.worker.addresses import original_of, remove
from sweeps.worker.differences import differences
from sweeps.worker.sandbox import Description

UP = "<parent>/"  # zip files cannot hold "../"


class Folder(NamedTuple):
    """How the trial's copy was. Paths are relative to where it starts."""

    address: str | None = None  # see `addresses`
    named: list[str] = []  # the addresses and aliases that occur in its state or its files
    found: dict[str, Entry] = {}  # the files, folders and links that it had made or changed
    missing: list[str] = []  # and those that it had removed
    generation: int = 0  # see `Job`


def save(
    target: Path,
    given: Any,
    extras: dict[str, Any],
    job: Description,
    entries: Mapping[str, Entry],
    aliases: list[str],
) -> Folder:
    """`given` is the user's state, and `extras` comes back from `load`.

    entries: the snapshot's. aliases: the paths that lead to the copy, the template's first.
    """
    address, layout = os.path.realpath(aliases[0]), job.layout
    found, missing = differences(address, entries)
    written = [path for path, entry in found.items() if entry.kind == FILE]
    with ZipFile(target, "w", strict_timestamps=False) as archive:
        for path in written:
            with suppress(FileNotFoundError):  # a temporary file of another thread
                archive.write(address + path, f"written/{_within(path, layout)}")
        place = _write_state(archive, given, set(written), layout)
    links = " ".join(entry.target for entry in found.values())
    with target.open("rb") as file, mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as content:
        named = [
            path
            for path in dict.fromkeys([address, *aliases])
            if path in links or content.find(os.fsencode(Path(path).name)) >= 0
        ]
    folder = Folder(
        address,
        named,
        {os.path.relpath(path, layout.home): entry for path, entry in found.items()},
        [os.path.relpath(path, layout.home) for path in missing],
        job.generation,
    )
    with ZipFile(target, "a") as archive:
        archive.writestr("extras", pickle.dumps((place, extras)))
        archive.writestr("folder.json", json.dumps(folder))
    return folder


def state_of(given: Any) -> Any:
    """A function makes the checkpoint only when one is needed."""
    is_maker = inspect.isroutine(given) or isinstance(given, functools.partial)
    return given() if is_maker else given


def folder_of(source: Path) -> Folder | None:
    """None if there is no checkpoint. A damaged one is deleted."""
    try:
        with ZipFile(source) as archive:
            if archive.testzip() is None:
                return _folder(archive)
    except (FileNotFoundError, BadZipFile, EOFError, NotImplementedError):
        pass
    source.unlink(missing_ok=True)
    return None


def aliases_in(source: Path) -> list[str]:
    with ZipFile(source) as archive:
        return _folder(archive).named


def put_back(source: Path, address: str, layout: Layout) -> list[Path]:
    """Make the copy as the trial left it. Returns the files that had to be written.

    They are written in place, since the trial may have opened one already.
    """

    def places(names: Any) -> dict[str, Path]:
        paths = {name: os.path.normpath(f"{layout.home}/{name}") for name in names}
        # What has become shared since is the user's own, and must not be written.
        return {n: Path(address + p) for n, p in paths.items() if not holder(p, layout.shared)}

    rewritten = []
    with ZipFile(source) as archive:
        folder = _folder(archive)
        for place in reversed(places(folder.missing).values()):
            remove(place) if place.is_dir() and not place.is_symlink() else place.unlink(True)
        for name, place in places(folder.found).items():
            if (entry := folder.found[name]).kind == FOLDER:
                place.mkdir(parents=True, exist_ok=True)
            elif entry.kind == LINK:
                place.unlink(missing_ok=True)
                place.symlink_to(entry.target)
        members = {_name(m): m for m in archive.namelist() if m.startswith("written/")}
        for name, place in places(members).items():
            was = folder.found.get(name)
            if not (was and _is_unchanged(place, was)):
                _extract(archive, members[name], place)
                rewritten.append(place)
                if was:
                    place.chmod(was.mode)
                    os.utime(place, ns=(was.time, was.time))
    return rewritten


def unpack_given(source: Path) -> None:
    """The file or folder that the user gave from outside the copy, for `load`."""
    with ZipFile(source) as archive:
        for member in archive.namelist():
            place = source.with_suffix(".files") / _name(member)
            if member.startswith("given/") and not place.exists():
                _extract(archive, member, place)


def load(source: Path, home: Path) -> tuple[Any, dict[str, Any]]:
    """The user's state and the extras. home: where the trial starts."""
    homes = {"written": home, "given": source.with_suffix(".files")}
    with ZipFile(source) as archive:
        place, extras = pickle.loads(archive.read("extras"))
        if place:
            return Path(os.path.normpath(homes[place[0]] / place[1].replace(UP, "../"))), extras
        with archive.open("state") as state:
            return pickle.load(state), extras


def _write_state(
    archive: ZipFile, given: Any, written: set[str], layout: Layout
) -> tuple[str, str] | None:
    """Returns where in the archive a file or folder is."""
    if not isinstance(given, Path):
        with archive.open("state", "w", force_zip64=True) as state:
            cloudpickle.dump(given, state, 5)
        return None
    given = Path(os.path.abspath(given))  # noqa: PTH100 (links stay)
    files = [path for path in given.rglob("*") if path.is_file()] or [given]
    if written.issuperset(original_of(str(file)) for file in files):
        return "written", _within(str(original_of(str(given))), layout)
    for file in files:
        archive.write(file, f"given/{file.relative_to(given.parent)}")
    return "given", given.name


def _folder(archive: ZipFile) -> Folder:
    if "folder.json" not in archive.namelist():
        return Folder()
    address, named, found, *rest = json.loads(archive.read("folder.json"))
    return Folder(address, named, {name: Entry(*each) for name, each in found.items()}, *rest)


def _is_unchanged(place: Path, was: Entry) -> bool:
    return place.is_file() and (place.stat().st_size, place.stat().st_mtime_ns) == was[2:4]


def _within(path: str, layout: Layout) -> str:
    return os.path.relpath(path, layout.home).replace("../", UP)


def _name(member: str) -> str:
    return member.partition("/")[2].replace(UP, "../")


def _extract(archive: ZipFile, member: str, target: Path) -> None:
    target.parent.mkdir(parents=True, exist_ok=True)
    with archive.open(member) as stored, target.open("wb") as file:
        shutil.copyfileobj(stored, file, 2**20)
