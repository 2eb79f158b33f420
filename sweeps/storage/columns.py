"""One Arrow type for a column, whatever order its values arrive in.

Null widens to anything, and a type to a wider one that holds every value exactly. True and false
widen to numbers, except in the `parameters`, where they are other settings than 1 and 0. Values
with no common type are all stored as JSON text, which the field's metadata records.
"""

import json
from collections.abc import Callable, Container, Iterable, Iterator, Mapping, Sequence
from contextlib import suppress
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
EXACT_INTEGERS = 2**53  # past this, an integer does not survive as a float

Values = Callable[[int, str], Iterable[pa.ChunkedArray]]  # by a schema's place and a column's name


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


def widen(
    schemas: Sequence[pa.Schema], values: Values, parameters: Container[str] = ()
) -> pa.Schema:
    """The schema that holds the rows of all. `values` is asked only where types differ."""
    if all(same(schema, schemas[0]) for schema in schemas[1:]):
        return schemas[0] if schemas else pa.schema([])
    columns: dict[str, dict[int, pa.Field]] = {}
    for at, schema in enumerate(schemas):
        for field in schema:
            columns.setdefault(field.name, {})[at] = field
    return pa.schema(
        _common_field(name, fields, values, name in parameters) for name, fields in columns.items()
    )


def in_trial_order(schema: pa.Schema, parameters: Iterable[str]) -> pa.Schema:
    """Metrics go by name, since the order in which they first appear is a matter of chance."""
    fields = {field.name: field for field in schema}
    order = dict.fromkeys(["trial", *parameters, *FACTS, *sorted(fields)])
    return pa.schema(fields[name] for name in order if name in fields)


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
    """A table in a schema that `widen` has made for it."""
    if same(table.schema, schema):
        return table
    arrays, present = [], set(table.column_names)
    for field in schema:
        if field.name not in present:
            arrays.append(pa.nulls(len(table), field.type))
        elif is_json(field) and not is_json(table.field(field.name)):
            texts = [v if v is None else _text(v) for v in table[field.name].to_pylist()]
            arrays.append(pa.array(texts, pa.string()))
        else:
            arrays.append(table[field.name].cast(field.type))
    return pa.Table.from_arrays(arrays, schema=schema)


def concatenate(tables: Sequence[pa.Table], parameters: Container[str] = ()) -> pa.Table:
    """The rows of tables whose columns and types may differ."""
    schema = widen([t.schema for t in tables], lambda at, name: [tables[at][name]], parameters)
    return pa.concat_tables([conform(table, schema) for table in tables] or [pa.table({})])


def _common_type(cells: Sequence[Any], strict: bool) -> pa.DataType | None:
    kinds = set(map(type, cells)) - {type(None)}
    if not strict and kinds & {int, float}:
        kinds.discard(bool)
    if kinds == {int, float}:
        fits = all(abs(c) <= EXACT_INTEGERS for c in cells if type(c) is int)
        return pa.float64() if fits else None
    return pa.null() if not kinds else _TYPES.get(kinds.pop()) if len(kinds) == 1 else None


def _common_field(
    name: str, fields: Mapping[int, pa.Field], values: Values, strict: bool
) -> pa.Field:
    if not any(map(is_json, fields.values())):
        typed = {at: field.type for at, field in fields.items() if field.type != pa.null()}
        for kind in _wider_types(list(dict.fromkeys(typed.values())), strict):
            changing = (v for at, own in typed.items() if own != kind for v in values(at, name))
            if all(_survives(column, kind) for column in changing):
                return pa.field(name, kind)
    return pa.field(name, pa.string(), metadata=JSON)


def _wider_types(kinds: list[pa.DataType], strict: bool) -> Iterator[pa.DataType]:
    """The types that might hold all of these, the most natural first."""
    if len(kinds) < 2:
        yield kinds[0] if kinds else pa.null()
        return
    if not strict and any(pa.types.is_integer(k) or pa.types.is_floating(k) for k in kinds):
        kinds = [kind for kind in kinds if kind != pa.bool_()]
    if any(map(pa.types.is_floating, kinds)) and any(map(pa.types.is_integer, kinds)):
        kinds = [*kinds, pa.float64()]
    if any(map(pa.types.is_decimal, kinds)):
        if any(map(pa.types.is_floating, kinds)):
            return
        kinds = [pa.decimal128(20) if pa.types.is_integer(kind) else kind for kind in kinds]
    if pa.string() in kinds and any("binary" in str(kind) for kind in kinds):
        return  # Arrow would make bytes of the text
    with suppress(pa.ArrowException):
        schemas = [pa.schema([("", kind)]) for kind in kinds]
        yield pa.unify_schemas(schemas, promote_options="permissive").field(0).type
        # A finer unit of time has a shorter range, and a signed integer a lower top.
        yield from (kind for kind in kinds if pa.types.is_temporal(kind) or kind == pa.uint64())


def _survives(column: pa.ChunkedArray, kind: pa.DataType) -> bool:
    try:
        column.cast(kind)  # which refuses to change a value
    except pa.ArrowException:
        return False
    return True


def _text(value: Any) -> str:
    try:
        return json_text(plain(value))
    except TypeError:  # dates, decimals, bytes
        return json_text(str(value))
