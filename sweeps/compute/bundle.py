"""The files that trials need beside them on another machine."""

import os
import zipfile
from collections.abc import Iterable, Mapping
from pathlib import Path

from sweeps.errors import SpecError
from sweeps.planning.plan import Plan

MAX_BYTES = 100 * 10**6  # what Ray's job server accepts


def tree(plan: Plan) -> tuple[Path, dict[str, bytes]]:
    """The folder that holds all code and named files, and their contents by path within it.

    A file that is named by an absolute path outside the spec's folder is not shipped: it is
    expected at that path on every node.
    """
    code = {Path(path): content for path, content in plan.program.sources.files.items()}
    relative = [path for name, path in plan.named_files().items() if not Path(name).is_absolute()]
    named = [Path(os.path.normpath(path)) for path in filter(os.path.isfile, relative)]
    refuse_large(sum(path.stat().st_size for path in named), named)
    folders = [plan.origin.workdir, *(path.parent for path in [*code, *named])]
    root = Path(os.path.commonpath([os.path.normpath(folder) for folder in folders]))
    contents = {path: path.read_bytes() for path in named} | code
    contents[plan.origin.workdir / ".sweep"] = b""  # so that the folder exists
    return root, {os.path.relpath(path, root): content for path, content in contents.items()}


def write_zip(path: Path, contents: Mapping[str, bytes]) -> str:
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name, content in contents.items():
            archive.writestr(name, content)
    refuse_large(path.stat().st_size, contents)
    return str(path)


def refuse_large(size: int, names: Iterable[object]) -> None:
    if size > MAX_BYTES:
        raise SpecError(
            f"{size / 1e6:,.0f} MB is over the {MAX_BYTES // 10**6} MB that Ray can ship "
            f"({', '.join(map(str, list(names)[:5]))}). Name large files by a path that all nodes "
            "share, or make them `sweeps.Data` and use `sweeps run --address auto` on the head."
        )
