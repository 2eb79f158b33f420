"""The versions of installed libraries, found without `importlib.metadata`, which takes too long."""

import os
import platform
import re
import sys
from functools import lru_cache
from importlib.machinery import PathFinder
from pathlib import Path

from sweeps.code.sources import OURS, file_of, is_local


def version_of(name: str) -> str | None:
    """Of a top-level module that is imported here, or "python". None if it is no library."""
    if name == "python":
        return platform.python_version()
    module = sys.modules.get(name)
    file = file_of(module)
    if not isinstance(file, str) or name in sys.stdlib_module_names or name in OURS:
        return None
    stated = None if is_local(name, file) else vars(module).get("__version__")
    return _version_beside(name, file) or (stated if isinstance(stated, str) else None)


def installed_version(name: str, search_path: list[str]) -> str | None:
    """The same without importing it, where its installation says."""
    if name == "python":
        return platform.python_version()
    spec = PathFinder.find_spec(name, search_path or None)
    return _version_beside(name, spec.origin) if spec and spec.origin else None


def _version_beside(name: str, file: str) -> str | None:
    folder = Path(file).parents[1 if Path(file).name.startswith("__init__.") else 0]
    if not folder.is_dir():  # within an archive
        return None
    return _distributions(str(folder), folder.stat().st_mtime_ns).get(name.lower())


@lru_cache(maxsize=64)
def _distributions(folder: str, _changed: int) -> dict[str, str]:
    """The versions in a folder such as site-packages, by the name that is imported."""
    versions: dict[str, str] = {}
    for entry in os.listdir(folder):  # noqa: PTH208
        if found := re.fullmatch(r"([^-]+)-(.+)\.dist-info", entry):
            listed = Path(folder, entry, "top_level.txt")
            for name in listed.read_text().split() if listed.exists() else ():
                versions.setdefault(name.lower(), found[2])
            versions[found[1].lower()] = found[2]
    return versions
