"""One Arrow type for a column, whatever order its values arrive in.

Null widens to anything, and integers to floats; true and false widen to numbers, except in the
`parameters`, where they are other settings than 1 and 0. Values with no common type are all stored
as JSON text, which the field's metadata records.
"""

import json
from collections.abc import Container, Iterable, Mapping, Sequence
from typing import Any

import pyarrow as pa

from sweeps.trial import FACTS, RESERVED
from sweeps.values import JsonText, json_text, plain

JSON = {b"encoding": b"json"}
TRIAL_TYPES = {
    **dict.fromkeys(["trial", "phase", "status", "error", "revision", "host"], pa.string()),
    **dict.fromkeys(["repeat", "seed", "candidate"], pa.int64()),
    "seconds": pa.float64(),
}
_TYPES = {bool: pa.bool_(), int: pa.int64(), float: pa.float64(), str: pa.string()}
_EXACT = 2**53  # past this, an integer does not survive as a float


def metric_column(metric: str, parameters: Container[str]) -> str:
    """The column that holds a metric: its own name, unless a parameter or a fact has that."""
    return f"metric_{metric}" if metric in RESERVED or metric in parameters else metric


def is_json(field: pa.Field) -> bool:
    return field.metadata == JSON


def from_cells(
    columns: Mapping[str, Sequence[Any]],
    types: Mapping[str, pa.DataType],
    parameters: Container[str] = (),
) -> pa.Table:
    """A table of `values.cell`s. `types` holds those that are known in advance."""
    fields, arrays = [], []
    for name, cells in columns.items():
        kind = types[name] if name in types else _common_type(cells, name in parameters)
        if kind is None:
            cells = [c if c is None or type(c) is JsonText else json_text(c) for c in cells]
            fields.append(pa.field(name, pa.string(), metadata=JSON))
        else:
            if kind in (pa.int64(), pa.float64()) and name not in types:
                cells = [int(c) if type(c) is bool else c for c in cells]
            fields.append(pa.field(name, kind))
        arrays.append(pa.array(cells, fields[-1].type))
    return pa.Table.from_arrays(arrays, schema=pa.schema(fields))


def trial_ids(joined: bytes) -> pa.Array:
    """From ids laid end to end, as a plan keeps them."""
    fixed = pa.Array.from_buffers(pa.binary(16), len(joined) // 16, [None, pa.py_buffer(joined)])
    return fixed.cast(pa.binary()).cast(pa.string())


def to_rows(table: pa.Table) -> list[dict[str, Any]]:
    """With JSON text decoded."""
    coded = [field.name for field in table.schema if is_json(field)]
    return [
        row | {name: json.loads(row[name]) for name in coded if row[name] is not None}
        for row in table.to_pylist()
    ]


def widen(schemas: Iterable[pa.Schema], parameters: Container[str] = ()) -> pa.Schema:
    fields: dict[str, pa.Field] = {}
    previous = None
    for schema in schemas:
        if previous is None or not same(schema, previous):
            for field in schema:
                fields[field.name] = _wider(
                    fields.get(field.name, field), field, field.name in parameters
                )
        previous = schema
    return pa.schema(fields.values())


def in_trial_order(schema: pa.Schema, parameters: Iterable[str]) -> pa.Schema:
    """Metrics go by name, since the order in which they first appear is a matter of chance."""
    order = dict.fromkeys(["trial", *parameters, *FACTS, *sorted(schema.names)])
    return pa.schema(schema.field(name) for name in order if name in schema.names)


def with_parameters(
    trials: pa.Table, new: Mapping[str, Any], parameters: Sequence[str]
) -> pa.Table:
    """Older trials, with the cells of parameters that their function has gained since."""
    trials = trials.rename_columns(
        {n: metric_column(n, new) for n in new if n in trials.column_names}
    )
    defaults = from_cells({name: [cell] for name, cell in new.items()}, {})
    for field, column in zip(defaults.schema, defaults.columns, strict=True):
        trials = trials.append_column(field, pa.repeat(column[0], len(trials)))
    return trials.select(in_trial_order(trials.schema, parameters).names)


def same(one: pa.Schema, other: pa.Schema) -> bool:
    return one.equals(other) and list(map(is_json, one)) == list(map(is_json, other))


def conform(table: pa.Table, schema: pa.Schema) -> pa.Table:
    if same(table.schema, schema):
        return table
    arrays = []
    for field in schema:
        if field.name not in table.column_names:
            arrays.append(pa.nulls(len(table), field.type))
        elif is_json(field) and not is_json(table.field(field.name)):
            texts = [v if v is None else _text(v) for v in table[field.name].to_pylist()]
            arrays.append(pa.array(texts, pa.string()))
        else:
            arrays.append(table[field.name].cast(field.type, safe=False))
    return pa.Table.from_arrays(arrays, schema=schema)


def concatenate(tables: Sequence[pa.Table], parameters: Container[str] = ()) -> pa.Table:
    schema = widen((table.schema for table in tables), parameters)
    return pa.concat_tables(conform(table, schema) for table in tables)


def _common_type(cells: Sequence[Any], strict: bool) -> pa.DataType | None:
    kinds = set(map(type, cells)) - {type(None)}
    if not strict and kinds & {int, float}:
        kinds.discard(bool)
    if kinds == {int, float}:
        fits = all(abs(c) <= _EXACT for c in cells if type(c) is int)
        return pa.float64() if fits else None
    return pa.null() if not kinds else _TYPES.get(kinds.pop()) if len(kinds) == 1 else None


def _wider(one: pa.Field, other: pa.Field, strict: bool) -> pa.Field:
    if not is_json(one) and not is_json(other):
        if one.type == other.type:
            return one
        for flag, number in (one, other), (other, one):
            if not strict and flag.type == pa.bool_() and number.type in (pa.int64(), pa.float64()):
                return number
        if {one.type, other.type} == {pa.float32(), pa.int64()}:
            return one.with_type(pa.float64())
        try:
            both = [pa.schema([one]), pa.schema([other])]
            return pa.unify_schemas(both, promote_options="permissive").field(0)
        except pa.ArrowException:
            pass
    return pa.field(one.name, pa.string(), metadata=JSON)


def _text(value: Any) -> str:
    try:
        return json_text(plain(value))
    except TypeError:  # dates, decimals, bytes
        return json_text(str(value))
