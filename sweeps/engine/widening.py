"""Gives stored trials the columns of parameters that a plan is the first to name."""

from contextlib import suppress
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from sweeps.errors import SpecError
from sweeps.planning.parameters import Parameters
from sweeps.storage import columns
from sweeps.storage.store import Store


def add_columns(parameters: Parameters, store: Store) -> None:
    """Call within a commit. Old trials get the default, or the field of the argument they had."""
    manifest, stored = store.manifest, store.manifest.parameters
    parameters.follow_stored(stored)
    new = {n: parameters.default_cells.get(n) for n in parameters.names if n not in stored}
    manifest.parameters = list(dict.fromkeys(parameters.names + stored))
    if not new or "trials" not in manifest.tables:
        return
    fields = _field_columns(parameters, store, new)

    def widened(trials: pa.Table) -> pa.Table:
        trials = columns.with_parameters(trials, new, manifest.parameters)
        rows = fields.take(pc.index_in(trials["trial"], fields["trial"]))
        for field in fields.schema.remove(0):
            trials = trials.set_column(
                trials.column_names.index(field.name), field, rows[field.name]
            )
        return trials

    store.transform("trials", widened)


def _field_columns(parameters: Parameters, store: Store, new: dict[str, Any]) -> pa.Table:
    """`trial`, and the new dotted columns."""
    trials = store.folder().table("trials", ["trial"])
    for argument, dotted in parameters.dotted.items():
        if not (wanted := [name for name in dotted.fields if name in new]):
            continue
        present = store.folder().schema("trials").names
        old = [name for name in (argument, *dotted.fields) if name in present and name not in new]
        known: dict[str, dict[str, Any]] = {}
        cells = []
        for row in columns.to_rows(store.folder().table("trials", ["trial", *old])):
            del row["trial"]
            if (key := repr(row)) not in known:
                known[key] = _field_cells(parameters, argument, row)
            cells.append(known[key])
        table = columns.from_cells({n: [row.get(n) for row in cells] for n in wanted}, {}, wanted)
        for field, column in zip(table.schema, table.columns, strict=True):
            trials = trials.append_column(field, column)
    return trials


def _field_cells(parameters: Parameters, argument: str, row: dict[str, Any]) -> dict[str, Any]:
    with suppress(SpecError):  # an object, which its cell only names
        named = {name: cell for name, cell in row.items() if parameters.was_set(name, cell)}
        setting = {name: parameters.accept(name, cell, name) for name, cell in named.items()}
        return parameters.dotted[argument].cells(parameters.arguments(setting).get(argument))
    return {}
