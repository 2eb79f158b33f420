"""Which folders may have the code that they name run: those this user ran, submitted or fetched.

The record is kept with the user, so nothing in a folder can grant it. It covers one folder at one
place, with the views that it named then: other results put in its place are not trusted.
"""

import json
import os
from contextlib import suppress
from pathlib import Path

from sweeps.storage.disk import write_file
from sweeps.storage.folder import Folder, filesystem
from sweeps.storage.manifest import Manifest
from sweeps.values import digest


def grant(place: str | Path, manifest: Manifest | None = None) -> None:
    """Trust the folder as it now is, or as `manifest` says that it will be."""
    manifest = manifest or Folder(place).manifest
    with suppress(OSError):  # without a home to write to, `show` asks for --trust
        write_file(_record(place), json.dumps(_terms(manifest, manifest.origin)).encode())


def trusted(place: str | Path) -> bool:
    manifest = Folder(place).manifest
    try:
        granted = json.loads(_record(place).read_bytes())
    except (OSError, ValueError):
        return False
    return granted in (_terms(manifest, manifest.origin), _terms(manifest, origin=""))


def _terms(manifest: Manifest, origin: str) -> list[object]:
    """A submitted sweep has no origin yet."""
    return [origin, manifest.spec_folder, list(manifest.spec.get("views") or ())]


def _record(place: str | Path) -> Path:
    fs, root = filesystem(place)
    where = Path(root).resolve() if fs.type_name == "local" else f"{fs.type_name}:{root}"
    state = Path(os.environ.get("XDG_STATE_HOME") or "~/.local/state").expanduser()
    return state / "rnn-sweeps" / "trusted" / digest(os.fsencode(where))
