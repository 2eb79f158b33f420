"""Labelled sequences out of a table, a UEA `.ts` file or Python objects.

docs/classify.md lists the layouts. Text is symbols and numbers are frames, and stay so.
"""

import json
import re
from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweeps.experiments import reading
from sweeps.experiments.reading import Column, Table
from sweeps.protocol import Data

Integers = NDArray[np.intp]

NUMBERS = r"(?:[-+\d.,;e\s?]|nan?|inf)+"  # a series written in one cell, gaps and all


class Layout(NamedTuple):
    """Where a table keeps things. No `sequence` means every other column."""

    sequence: Column | Sequence[Column] | None = "sequence"
    label: Column | None = "label"
    record: Column | None = None
    symbols: bool = False  # numbers are the names of symbols


class Examples(NamedTuple):
    table: Table  # a row for each sequence, with its label first if it has one
    values: NDArray[Any]  # end to end: indices into `alphabet`, or frames as [time][channel]
    lengths: Integers
    alphabet: tuple[str, ...] = ()

    def fault(self, index: int, problem: str) -> ValueError:
        return self.table.fault(self.table.cells.index[index], None, problem)

    def owner(self, step: int) -> int:
        """The sequence that holds `values[step]`."""
        return int(np.searchsorted(np.cumsum(self.lengths), step, side="right"))

    def recoded(self, alphabet: list[str], channels: int) -> NDArray[Any]:
        """The values, for a network trained on this alphabet or else on this many channels."""
        trained = "symbols" if alphabet else f"frames of {channels}"
        given = "symbols" if self.alphabet else f"frames of {self.values.shape[1]}"
        if given != trained:
            raise ValueError(f"{self.table.source} holds {given}, and the training data {trained}")
        if not alphabet:
            return self.values
        codes = pd.Index(alphabet).get_indexer(self.alphabet)[self.values]
        if codes.min() < 0:
            step = int(codes.argmin())
            symbol = self.alphabet[self.values[step]]
            raise self.fault(
                self.owner(step),
                f"the symbol {symbol!r} is not in the training data, which has "
                + " ".join(alphabet)[:200],
            )
        return codes


def read(data: Data, layout: Layout, *, labelled: bool = True) -> Examples:
    content = data.content
    if isinstance(content, bytes) and re.search(rb"(?i)[\r\n]@data\s", content[: 2**20]):
        examples = _from_ts(data, labelled)
    elif isinstance(content, bytes | pd.DataFrame):
        examples = _from_table(data, layout, labelled)
    elif isinstance(content, Mapping):
        examples = _from_table(_as_table(data, content), layout, labelled)
    elif not labelled:
        examples = _from_table(_as_table(data, {"sequence": content}), Layout(), labelled)
    elif isinstance(content, tuple | list) and len(content) == 2:
        columns = dict(zip(("sequence", "label"), content, strict=True))
        examples = _from_table(_as_table(data, columns), Layout(), labelled)
    else:
        examples = _from_table(data, layout, labelled)
    if not examples.lengths.all():
        raise examples.fault(int(examples.lengths.argmin()), "the sequence is empty")
    if layout.symbols and not examples.alphabet:
        if examples.values.shape[1] > 1:
            raise ValueError(f"{data.name}: `symbols` needs one number a step, not several")
        names, codes = np.unique(examples.values[:, 0], return_inverse=True)
        return examples._replace(values=codes, alphabet=tuple(f"{name:.17g}" for name in names))
    return examples


def _as_table(data: Data, columns: Mapping[Any, Any]) -> Data:
    def cells(given: Any) -> list[Any]:
        if isinstance(given, str) or not hasattr(given, "__len__"):
            raise ValueError(f"{data.name}: expected one item for each sequence, not {given!r:.40}")
        return list(given.to_numpy() if isinstance(given, pd.DataFrame) else given)

    table = {name: pd.Series(cells(given), dtype=object) for name, given in columns.items()}
    if len({len(column) for column in table.values()}) > 1:
        counts = ", ".join(f"{len(column)} of {name}" for name, column in table.items())
        raise ValueError(f"{data.name}: the counts differ: {counts}")
    return Data(data.digest, data.name, pd.DataFrame(table))


def _from_table(data: Data, layout: Layout, labelled: bool) -> Examples:
    sequence, label, record, _ = layout
    columns = [sequence] if isinstance(sequence, str | int) else list(sequence or ())
    if not labelled and (columns or (isinstance(label, str) and not reading.has(data, label))):
        label = None
    if not labelled and isinstance(sequence, int) and reading.column_count(data) == 1:
        columns = [0]
    keys = [key for key in (label, record) if key is not None]
    table = reading.select(data, keys + columns, rest=not columns)
    if table.cells.shape[1] == len(keys):
        raise ValueError(f"{data.name} has no column left for the sequences")
    if labelled and table.cells.columns[0] in table.cells.columns[len(keys) :]:
        raise ValueError(f"{data.name}: column {label!r} cannot be both label and sequence")
    body = table._replace(cells=table.cells.iloc[:, len(keys) :])
    if record is not None:
        return _from_steps(table, body, reading.groups(table.texts(len(keys) - 1)), labelled)
    if body.cells.shape[1] > 1:
        return _from_wide(table, body)
    cells = body.cells.iloc[:, 0]
    if pd.api.types.infer_dtype(cells) != "string":
        return _from_lists(table, cells.tolist())
    text = body.texts(0)
    if text.str.match(r'\[[\[\s]*[-\d"]').mean() > 0.5:
        return _from_lists(table, [_json(body, row, cell) for row, cell in text.items()])
    if (text.str.fullmatch(NUMBERS, case=False) & text.str.contains(r"\d[.,;\s]")).mean() > 0.5:
        marks = (r"[^,;\s]\s", r"\s+"), (";", ";"), ("", ",")
        mark = next(mark for sign, mark in marks if text.str.contains(sign).any())
        parts = text.str.split(mark, regex=True)
        values = body._replace(cells=parts.explode().to_frame()).numbers(0)
        return Examples(table, values[:, None], parts.str.len().to_numpy(np.intp))
    points = np.frombuffer("".join(text.tolist()).encode("utf-32-le"), np.uint32)
    present = np.bincount(points) > 0
    codes = (np.cumsum(present, dtype=np.int32) - 1)[points]
    alphabet = tuple(map(chr, np.flatnonzero(present)))
    return Examples(table, codes, text.str.len().to_numpy(np.intp), alphabet)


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
    filled = ~(cells.isna() | cells.isin(["", "NaN", "nan"])).to_numpy()
    inside = np.logical_or.accumulate(filled[:, ::-1], axis=1)[:, ::-1]
    lengths = inside.sum(axis=1)
    steps = pd.Series(cells.to_numpy()[inside], cells.index.repeat(lengths))
    return _from_columns(table, body._replace(cells=pd.DataFrame({None: steps})), lengths)


def _from_columns(table: Table, steps: Table, lengths: Integers) -> Examples:
    first = steps.cells.iloc[:1000, 0]
    if steps.cells.shape[1] == 1 and first.astype("str").str.match(r"[^\W\d]").mean() > 0.5:
        return _from_tokens(table, steps.texts(0), lengths)
    channels = [steps.numbers(at) for at in range(steps.cells.shape[1])]
    return Examples(table, np.column_stack(channels), lengths)


def _from_tokens(table: Table, tokens: Any, lengths: Integers) -> Examples:
    codes, alphabet = pd.factorize(tokens, sort=True)
    return Examples(table, codes, lengths, tuple(map(str, alphabet)))


def _json(table: Table, row: Any, cell: str) -> Any:
    try:
        return json.loads(cell)
    except (ValueError, RecursionError) as error:
        raise table.fault(row, None, f"the sequence is not a JSON list ({error})") from None


def _from_lists(table: Table, cells: list[Any]) -> Examples:
    """Each cell is [time], or [time][channel], or a list of strings."""
    arrays: list[NDArray[Any]] = []
    for row, cell in zip(table.cells.index, cells, strict=True):
        if not hasattr(cell, "__len__") or isinstance(cell, str):
            problem = f"{cell!r:.40} is not a sequence; give text or a list, or name a `record`"
            raise table.fault(row, None, "the sequence is missing" if pd.isna(cell) else problem)
        if len(cell) == 0:
            raise table.fault(row, None, "the sequence is empty")
        try:
            steps = cell.tolist() if getattr(cell, "dtype", None) == np.dtype(object) else cell
            words = all(isinstance(step, str) for step in np.asarray(steps, object).flat[:1])
            words = words and all(isinstance(step, str) for step in steps)
            array = np.asarray(steps, str if words else float)
        except (ValueError, TypeError) as error:
            raise table.fault(row, None, f"the steps are not all alike ({error})") from None
        arrays.append(array if words else array.reshape(len(array), -1))
        if arrays[-1].shape[1:] != arrays[0].shape[1:] or array.ndim > 2 or not array.size:
            raise table.fault(
                row,
                None,
                f"the shape is {array.shape}; every sequence must be [time][channel], "
                "with the channels of the first",
            )
    values, lengths = np.concatenate(arrays), np.array([len(array) for array in arrays])
    if values.ndim == 1:
        return _from_tokens(table, values, lengths)
    examples = Examples(table, values, lengths)
    if not np.isfinite(values).all():
        step = int(np.isfinite(values).all(axis=1).argmin())
        raise examples.fault(examples.owner(step), "a value is missing or not finite")
    return examples


def _from_ts(data: Data, labelled: bool) -> Examples:
    """After `@data`, a line for each sequence: channels between colons, and then the label."""
    lines = enumerate(map(str.strip, reading.decode(data).split("\n")), 1)
    tags: dict[str, list[str]] = {}
    for _, line in lines:
        name, *words = line.lower().split() or [""]
        tags[name] = words
        if name == "@data":
            break
    if "@attribute" in tags:
        raise ValueError(f"{data.name} is an ARFF file; use the .ts form of the set")
    if tags.get("@timestamps") == ["true"]:
        raise ValueError(f"{data.name}: time stamps are not read; resample at even steps")
    has_labels, *declared = tags.get("@classlabel") or ["false"]
    if labelled and has_labels != "true":
        raise ValueError(f"{data.name} has no class labels (`@classLabel true ...`)")
    rows = {row: line.split(":") for row, line in lines if line and not line.startswith("#")}
    if not rows:
        raise ValueError(f"{data.name} has no rows of data")
    labels = [parts.pop().strip() if has_labels == "true" else "" for parts in rows.values()]
    table = Table(data.name, pd.DataFrame({"label": labels}, list(rows)), ":")
    if labelled and declared:
        unknown = ~table.texts(0).str.lower().isin(declared)
        table.refuse(table.texts(0), unknown, "{} is not listed after @classLabel")
    cells = []
    for row, channels in rows.items():
        if len({channel.count(",") for channel in channels}) != 1:
            raise table.fault(row, None, "the channels differ in length")
        try:
            values = np.array(",".join(channels).replace("?", "nan").split(","), float)
        except ValueError as error:
            raise table.fault(row, None, str(error)) from None
        cells.append(values.reshape(len(channels), -1).T)
    return _from_lists(table, cells)
