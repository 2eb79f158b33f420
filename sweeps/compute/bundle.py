"""The files that trials need beside them on another machine."""

import os
import zipfile
from collections.abc import Iterable
from pathlib import Path
from typing import NamedTuple

from sweeps.errors import SpecError
from sweeps.planning.plan import Plan

MAX_BYTES = 100 * 10**6  # what Ray's job server accepts


class Bundle(NamedTuple):
    """A plan's code and named files, and the folder that holds them all."""

    root: Path
    workdir: Path
    files: dict[Path, bytes]

    def write_zip(self, folder: str) -> str:
        """Returns its path, for Ray's `working_dir`."""
        path = Path(folder, "sweep.zip")
        placeholder = {self.workdir / ".sweep": b""}  # so that the folder exists
        with zipfile.ZipFile(path, "w") as archive:
            for file, content in (self.files | placeholder).items():
                entry = zipfile.ZipInfo(os.path.relpath(file, self.root))
                entry.external_attr = (0o700 if os.access(file, os.X_OK) else 0o600) << 16
                archive.writestr(entry, content, zipfile.ZIP_DEFLATED, compresslevel=1)
        refuse_large(path.stat().st_size, self.files)
        return str(path)


def bundle_of(plan: Plan) -> Bundle:
    """A file named by an absolute path outside the spec's folder is expected on every node."""
    code = {Path(path): content for path, content in plan.program.sources.files.items()}
    named = [path for path in plan.named_files() if path.is_file() and path not in code]
    named.sort(key=os.path.getsize, reverse=True)
    refuse_large(sum(map(os.path.getsize, named)), named)
    folders = [plan.origin.workdir, *(path.parent for path in [*code, *named])]
    root = Path(os.path.commonpath([os.path.normpath(folder) for folder in folders]))
    return Bundle(root, plan.origin.workdir, {path: path.read_bytes() for path in named} | code)


def refuse_large(size: int, names: Iterable[object]) -> None:
    if size > MAX_BYTES:
        raise SpecError(
            f"{size / 1e6:,.0f} MB is over the {MAX_BYTES // 10**6} MB that Ray can ship "
            f"({', '.join(map(str, list(names)[:5]))}). Name large files by a path that all nodes "
            "share, or make them `sweeps.Data` and use `sweeps run --address auto` on the head."
        )
