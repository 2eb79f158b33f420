"""Follows the scripts that a command starts, to the code that those use."""

import os
import re
from collections.abc import Iterable
from contextlib import suppress
from pathlib import Path

from sweeps.code.sources import Sources
from sweeps.code.syntax import SHELL_SUFFIXES
from sweeps.errors import SpecError

MAX_SCRIPT_BYTES = 2**20


def scripts_in(texts: Iterable[str], folder: Path, search_path: list[str]) -> Sources:
    """The scripts in `folder` that the texts name, with all that they import and start in turn."""
    found, pending, seen = Sources(search_path), list(texts), set()
    while pending:
        if (text := pending.pop()) in seen or not re.search(r"\.(py|sh|bash)\b|-m\s", text):
            continue
        seen.add(text)
        for script in _scripts(text, folder, search_path):
            if not script.files.keys() <= found.files.keys():
                found.files |= script.files
                found.libraries |= script.libraries
                found.texts |= script.texts
                pending += script.texts if not script.modules else ()
    return found


def _scripts(text: str, folder: Path, search_path: list[str]) -> Iterable[Sources]:
    """`text` may be a whole command line."""
    for module in re.findall(r"(?:^|\s)-m\s+([\w.]+)", text):
        sources = Sources([str(folder), *search_path])
        with suppress(SpecError):
            sources.add_import(f"{module}.__main__")
        yield sources
    for word in {text, *words_of(text)}:
        path = os.path.normpath(folder / word)
        if word.startswith("/") or not os.path.isfile(path):  # noqa: PTH113 (never raises)
            continue
        if not os.access(path, os.R_OK) or Path(path).stat().st_size > MAX_SCRIPT_BYTES:
            continue
        sources = Sources([str(Path(path).parent), *search_path])
        if path.endswith(".py"):
            with suppress(SpecError):  # it may be for a later Python than this
                sources.add_file("__main__", path)
        elif path.endswith(SHELL_SUFFIXES):
            sources.files[path] = Path(path).read_bytes()
            lines = os.fsdecode(sources.files[path]).splitlines()
            lines = [line for line in lines if not line.lstrip().startswith("#")]
            sources.texts = {*lines, *(word for line in lines for word in words_of(line))}
        yield sources


def words_of(text: str) -> list[str]:
    """The parts of a command line that could be paths. `$HERE/train.py` gives `train.py`."""
    return [re.sub(r"^\$\w+/", "", word) for word in re.findall(r"[\w./~$@+-]+", text)]
