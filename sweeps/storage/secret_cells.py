"""Cells of text that hold a secret. They are stored as they are, and masked where they are shown.

Whoever shows a folder may not know its secrets. So the manifest lists such cells by their digests,
each with its masked text.
"""

import pyarrow as pa
import pyarrow.compute as pc

from sweeps.masking import Secrets
from sweeps.storage.manifest import Manifest
from sweeps.trial import RESERVED
from sweeps.values import digest

MAX_CELLS = 200  # of one column; past that, all of its cells are hidden
MAX_TEXT = 500
WHOLE = "all"


def note(manifest: Manifest, rows: pa.Table, secrets: Secrets) -> dict[str, str]:
    """Call within a commit. Returns the columns that hold a secret, each with its variable."""
    found = {}
    for name in _text_columns(rows) if secrets.needles else ():
        if name in RESERVED or name in manifest.parameters:
            continue
        for text, variable in secrets.needles:
            holding = rows[name].filter(pc.match_substring(rows[name], text)).unique()
            for cell in holding[: MAX_CELLS + 1].to_pylist():
                found[name] = variable
                cells = manifest.code.setdefault("secret_cells", {}).setdefault(name, {})
                full = len(cells) >= MAX_CELLS
                cells[WHOLE if full else digest(cell)] = (
                    f"(holds ${variable})" if full or len(cell) > MAX_TEXT else secrets.mask(cell)
                )
    return found


def masked(manifest: Manifest, rows: pa.Table) -> pa.Table:
    known = manifest.code.get("secret_cells", {})
    for name in known.keys() & _text_columns(rows) if known else ():
        cells, at = known[name], rows.column_names.index(name)
        texts = rows[name].to_pylist()
        shown = [text and cells.get(digest(text), cells.get(WHOLE, text)) for text in texts]
        rows = rows.set_column(at, rows.field(at), pa.array(shown, rows.field(at).type))
    return rows


def _text_columns(rows: pa.Table) -> list[str]:
    return [field.name for field in rows.schema if field.type in (pa.string(), pa.large_string())]
