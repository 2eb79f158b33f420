"""Results folders written straight through the store, for tests that need no trial to run."""

from pathlib import Path

import pyarrow as pa

from sweeps.storage import columns
from sweeps.values import digest


def name(x):
    """The id of the trial with the parameter `x`."""
    return digest(str(x))


def add_trials(store, xs):
    """One commit of trials, each with two rows of `curve` and the file model/weights.txt."""
    ids = [name(x) for x in xs]
    cells = {"trial": ids, "x": list(xs), "repeat": [0] * len(ids), "status": ["ok"] * len(ids)}
    with store.commit() as manifest:
        manifest.parameters, manifest.runs = ["x"], manifest.runs or [{"id": "first"}]
        store.add("trials", columns.from_cells(cells | {"y": [-1.67 * x for x in xs]}, {}))
        store.add("curve", pa.table({"trial": sorted(ids * 2), "epoch": [1, 2] * len(ids)}))
        for x in xs:
            store.add_files(name(x), {"model/weights.txt": str(x).encode()})


def parts(folder, table="trials"):
    return sorted(Path(folder, f"{table}.parquet").iterdir())


def contents(folder):
    """Every file below a folder, by its relative path."""
    files = (path for path in Path(folder).rglob("*") if path.is_file())
    return {str(path.relative_to(folder)): path.read_bytes() for path in files}


def flip(path, at=None):
    """Change one bit, by default in the first page."""
    content = bytearray(path.read_bytes())
    content[40 if at is None else at] ^= 0x10
    path.unlink()  # it may have a second name
    path.write_bytes(content)
