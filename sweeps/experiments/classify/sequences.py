"""Labelled sequences out of a table, a `.ts` file, stored arrays or Python objects.

docs/classify.md lists the layouts. Text is symbols and numbers are frames, and stay so.
"""

import re
from collections.abc import Mapping
from dataclasses import dataclass, fields
from typing import Any, Literal

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from sweeps.errors import suggestion
from sweeps.experiments import reading
from sweeps.experiments.classify import lists
from sweeps.experiments.classify.examples import Examples, of_frames, of_tokens
from sweeps.experiments.classify.ts import from_ts
from sweeps.experiments.reading import Column, Dialect, Table
from sweeps.experiments.training.stacking import Integers
from sweeps.protocol import Data

SAMPLE = 1000  # the cells that tell what a column holds
NUMBERS = r"(?:[-+\d.,;e\s?]|nan?|inf)+"  # a series written in one cell, gaps and all
FEW_CLASSES = 10


@dataclass(frozen=True, kw_only=True)
class Layout(Dialect):
    """Where a table keeps things."""

    sequence: Column | list[Column] | None = "sequence"  # None: all the other columns
    label: Column = "label"
    record: Column | None = None  # names the sequence, in a table with a row for each step
    symbols: bool = False  # numbers are the names of symbols
    channels: Literal["rows", "columns"] | None = None  # of a sequence that is a matrix

    def __hash__(self) -> int:
        return hash(repr(self))  # `sequence` may be a list

    @property
    def layout(self) -> "Layout":
        """Without the fields that a subclass adds."""
        return Layout(**{field.name: getattr(self, field.name) for field in fields(Layout)})


@reading.parsed_once
def read(data: Data, layout: Layout, labelled: bool = True) -> Examples:
    """Without `labelled`, labels may be absent and are ignored."""
    examples = _from_any(data, layout, labelled)
    if not examples.lengths.all():
        raise examples.fault(int(examples.lengths.argmin()), "the sequence is empty")
    labels = examples.table.cells.iloc[:, :1] if labelled else examples.table.cells.iloc[:, :0]
    examples = examples._replace(table=examples.table._replace(cells=labels))
    if labelled and _are_quantities(examples.table.texts(0)):
        examples = examples._replace(numeric_labels=True)
    if not layout.symbols or examples.alphabet:
        return examples
    if examples.values.shape[1] > 1:
        raise ValueError(f"{data.name}: `symbols` needs one number a step, not several")
    if examples.filled:
        raise ValueError(f"{data.name}: a value is missing, and symbols cannot be filled in")
    names, codes = np.unique(examples.values[:, 0], return_inverse=True)
    return examples._replace(values=codes, alphabet=tuple(f"{name:.17g}" for name in names))


def _are_quantities(labels: pd.Series) -> bool:
    """Mostly different, and with fractions. Whole numbers might be names, so those need saying."""
    if 2 * labels.nunique() <= len(labels):
        return False
    numbers = pd.to_numeric(labels.str.replace(",", "."), errors="coerce")
    return bool(
        numbers.notna().all() and (numbers % 1 > 0).any() and labels.nunique() > FEW_CLASSES
    )


def _from_any(data: Data, layout: Layout, labelled: bool) -> Examples:
    content, plain = data.content, Layout(channels=layout.channels)
    if isinstance(content, bytes):
        if reading.suffix(data) == ".ts" or re.search(rb"(?i)[\r\n]@data\s", content[: 2**20]):
            return from_ts(data.name, reading.decode(data, layout), labelled)
        if columns := _stored_arrays(data, layout, labelled):
            if layout.channels is None and reading.suffix(data) == ".mat":
                _refuse_wide_matrices(data.name, columns["sequence"])
            return _from_table(_as_table(data, columns), plain, labelled)
    elif isinstance(content, Mapping):
        data = _as_table(data, content)
    elif not labelled and not isinstance(content, pd.DataFrame):
        data, layout = _as_table(data, {"sequence": content}), plain
    elif isinstance(content, tuple | list) and len(content) == 2:
        data, layout = _as_table(data, {"sequence": content[0], "label": content[1]}), plain
    return _from_table(data, layout, labelled)


def _stored_arrays(data: Data, layout: Layout, labelled: bool) -> dict[str, Any] | None:
    """The sequences and labels of a NumPy or Matlab file, if they are whole variables of it."""
    arrays = reading.arrays(data) or {}
    alone = not labelled and len(arrays) == 1 and isinstance(layout.sequence, str)
    sequences = next(iter(arrays.values())) if alone else arrays.get(str(layout.sequence))
    if sequences is None or layout.record is not None:
        blocks = [name for name, array in arrays.items() if array.ndim > 2]
        if blocks and labelled:
            raise ValueError(
                f"{data.name}: set `sequence` and `label` to the names of two of its variables; "
                f"it has: {', '.join(filter(None, arrays)) or 'one array, so save it as .npz'}"
            )
        return {"sequence": arrays[blocks[0]]} if blocks else None
    if not labelled:
        return {"sequence": sequences}
    if layout.label not in arrays:
        hint = suggestion(str(layout.label), list(arrays))
        raise ValueError(f"{data.name} has no variable {layout.label!r}; {hint}")
    return {"sequence": sequences, "label": np.squeeze(arrays[str(layout.label)])}


def _refuse_wide_matrices(source: str, sequences: Any) -> None:
    """Matlab's own toolboxes have a row for each channel, and other programs for each step."""
    shapes = {np.shape(each) for each in sequences}
    if all(len(shape) == 2 and shape[1] > shape[0] for shape in shapes) and shapes:
        rows, columns = min(shapes)
        raise ValueError(
            f"{source}: a sequence is a {rows} x {columns} matrix, which may be {rows} channels "
            f"of {columns} steps or {rows} steps of {columns} channels; set `channels` to rows "
            "for the first, or to columns for the second"
        )


def _as_table(data: Data, columns: Mapping[Any, Any]) -> Data:
    def cells(given: Any) -> list[Any]:
        if isinstance(given, str) or not hasattr(given, "__len__"):
            raise ValueError(f"{data.name}: expected one item for each sequence, not {given!r:.40}")
        return list(given.to_numpy() if isinstance(given, pd.DataFrame) else given)

    table = {name: pd.Series(cells(given), dtype=object) for name, given in columns.items()}
    if len({len(column) for column in table.values()}) > 1:
        counts = ", ".join(f"{len(column)} of {name}" for name, column in table.items())
        raise ValueError(f"{data.name}: the counts differ: {counts}")
    return reading.as_data(pd.DataFrame(table), data.name)


def _from_table(data: Data, layout: Layout, labelled: bool) -> Examples:
    sequence, record = layout.sequence, layout.record
    columns = [sequence] if isinstance(sequence, str | int) else list(sequence or ())
    label: Column | None = layout.label
    if not labelled:
        absent = isinstance(label, str) and not reading.has(data, label, layout)
        label = None if columns or absent else label
        if isinstance(sequence, int) and reading.column_count(data, layout) == 1:
            columns = [0]
    keys = [key for key in (label, record) if key is not None]
    table = reading.select(data, keys + columns, layout, rest=not columns)
    if table.cells.shape[1] == len(keys):
        raise ValueError(f"{data.name} has no column left for the sequences")
    if labelled and table.cells.columns[0] in table.cells.columns[len(keys) :]:
        raise ValueError(f"{data.name}: column {label!r} cannot be both label and sequence")
    body = table._replace(cells=table.cells.iloc[:, len(keys) :])
    if record is not None:
        return _from_steps(table, body, reading.groups(table.texts(len(keys) - 1)), labelled)
    if body.cells.shape[1] > 1:
        return _from_wide(table, body)
    return _from_cells(table, body, layout.channels == "rows")


def _from_cells(table: Table, body: Table, transposed: bool) -> Examples:
    """A whole sequence in each cell of one column."""
    cells = body.cells.iloc[:, 0]
    if pd.api.types.infer_dtype(cells) != "string":
        return lists.from_lists(table, cells.tolist(), transposed=transposed)
    sample = cells.iloc[:SAMPLE].astype("str")
    if sample.str.match(lists.START).mean() > 0.5:
        body.refuse(cells, cells.isna() | (cells == ""), "the value is missing; fill it in")
        return lists.from_printed(table, cells, transposed)
    text = body.texts(0)
    if (sample.str.fullmatch(NUMBERS, case=False) & sample.str.contains(r"\d[.,;\s]")).mean() > 0.5:
        marks = (r"[^,;\s]\s", r"\s+"), (";", ";"), ("", ",")
        mark = next(mark for sign, mark in marks if text.str.contains(sign).any())
        parts = text.str.split(mark, regex=True)
        values = body._replace(cells=parts.explode().to_frame()).numbers(0, gaps=True)
        return of_frames(table, values[:, None], parts.str.len().to_numpy(np.intp))
    return _from_strings(table, text)


def _from_strings(table: Table, text: pd.Series) -> Examples:
    """Each character is a symbol."""
    strings = pa.chunked_array(text).combine_chunks()
    whole = pa.LargeListArray.from_arrays([0, len(strings)], strings.cast(pa.large_binary()))
    content = pc.binary_join(whole, pa.scalar(b"", pa.large_binary()))[0].as_py()
    if not content.isascii():
        points = np.frombuffer(content.decode().encode("utf-32-le"), np.uint32)
        present, codes = np.unique(points, return_inverse=True)
        return Examples(table, codes, text.str.len().to_numpy(np.intp), tuple(map(chr, present)))
    common = content[:SAMPLE]  # once these are deleted, few are left to look at
    alphabet = bytes(sorted({*common, *content.translate(None, common)}))
    coded = content.translate(bytes.maketrans(alphabet, bytes(range(len(alphabet)))))
    lengths = pc.binary_length(strings).to_numpy()
    return Examples(table, np.frombuffer(coded, np.uint8), lengths, tuple(alphabet.decode()))


def _from_steps(table: Table, body: Table, groups: list[Integers], labelled: bool) -> Examples:
    """A row for each step, and a column for each channel."""
    order, lengths = np.concatenate(groups), np.array([len(rows) for rows in groups])
    firsts = np.array([rows[0] for rows in groups])
    if labelled:
        labels = table.texts(0).iloc[order]
        changed = labels.to_numpy() != table.texts(0).to_numpy()[np.repeat(firsts, lengths)]
        table.refuse(labels, changed, "{} is not the label of this record's first row")
    body = body._replace(cells=body.cells.iloc[order])
    return _from_columns(table._replace(cells=table.cells.iloc[firsts]), body, lengths)


def _from_wide(table: Table, body: Table) -> Examples:
    """A column for each step. A shorter sequence ends in blanks, or in NaN as the UCR sets do."""
    cells = body.cells
    if (clean := body.clean_numbers()) is not None:
        return of_frames(table, clean.reshape(-1, 1), np.full(len(clean), clean.shape[1]))
    filled = ~(cells.isna() | cells.isin(["", "NaN", "nan"])).to_numpy()
    inside = np.logical_or.accumulate(filled[:, ::-1], axis=1)[:, ::-1]
    lengths = inside.sum(axis=1)
    steps = pd.Series(cells.to_numpy()[inside], cells.index.repeat(lengths))
    return _from_columns(table, body._replace(cells=pd.DataFrame({None: steps})), lengths)


def _from_columns(table: Table, steps: Table, lengths: Integers) -> Examples:
    first = steps.cells.iloc[:SAMPLE, 0].astype("str")
    words = first.str.match(r"[^\W\d]") & ~first.isin(["NaN", "nan"])
    if steps.cells.shape[1] == 1 and words.mean() > 0.5:
        return of_tokens(table, steps.texts(0), lengths)
    channels = [steps.numbers(at, gaps=True) for at in range(steps.cells.shape[1])]
    return of_frames(table, np.column_stack(channels), lengths)
