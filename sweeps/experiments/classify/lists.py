"""Sequences that come as one list each: as objects, or as JSON, Python or NumPy prints them."""

import ast
import json
import re
from contextlib import suppress
from typing import Any

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweeps.experiments.classify.examples import Examples, of_frames, of_tokens
from sweeps.experiments.reading import Table

# How such text starts. Symbols that happen to be brackets, as in "(1+2)*3" or "[NH4+]", do not.
START = (
    r"(?:array|tensor|list)\(\[|[\[(][\[(\s]*"
    r"""(?:["']|np\.|(?:array|tensor|list)\(|(?:[-+]?[\d.]+(?:[eE][-+]?\d+)?|"""
    r"nan|NaN|None|null|True|False|true|false)(?:[\s,;\])]|$))"
)
NUMPY_SCALAR = re.compile(r"np\.\w+\(([^()]*)\)")
TOKEN = re.compile(r"""'(?:[^'\\]|\\.)*'|"(?:[^"\\]|\\.)*"|[\[\]()]|,\s*,|[^\s,\[\]()]+""")
WORDS = {"None": np.nan, "null": np.nan, "?": np.nan, "True": 1.0, "False": 0.0}


def from_printed(table: Table, texts: pd.Series, transposed: bool) -> Examples:
    lists = []
    for row, text in texts.items():
        try:
            lists.append(_parsed(text))
        except (ValueError, SyntaxError, RecursionError) as error:
            problem = f"the sequence is not a list of numbers or strings ({error})"
            raise table.fault(row, None, problem) from None
    return from_lists(table, lists, transposed=transposed)


def _parsed(text: str) -> Any:
    with suppress(ValueError):
        return json.loads(text)
    # Not `ast.literal_eval`: NumPy prints no commas, and Python would join its strings into one.
    open_lists: list[list[Any]] = [[]]
    for token in TOKEN.findall(NUMPY_SCALAR.sub(r"\1", text)):
        if token in ("[", "("):
            open_lists.append([])
        elif token in ("]", ")") and len(open_lists) > 1:
            closed = open_lists.pop()
            open_lists[-1].append(closed)
        elif token == "...":
            raise ValueError("it was shortened with '...' when it was saved")
        elif token[0] in "'\"":
            open_lists[-1].append(ast.literal_eval(token))
        else:
            open_lists[-1].append(WORDS[token] if token in WORDS else float(token))
    if len(open_lists) != 1 or len(open_lists[0]) != 1:
        raise ValueError("its brackets do not match")
    return open_lists[0][0]


def from_lists(
    table: Table, cells: list[Any], *, padded: bool = True, transposed: bool = False
) -> Examples:
    """Each cell is [time], [time][channel] unless `transposed`, or a list of strings."""
    arrays: list[NDArray[Any]] = []
    for row, cell in zip(table.cells.index, cells, strict=True):
        if not hasattr(cell, "__len__") or isinstance(cell, str):
            problem = f"{cell!r:.40} is not a sequence; give text or a list, or name a `record`"
            raise table.fault(row, None, "the sequence is missing" if pd.isna(cell) else problem)
        if len(cell) == 0:
            raise table.fault(row, None, "the sequence is empty")
        try:
            steps = cell.tolist() if getattr(cell, "dtype", None) == np.dtype(object) else cell
            words = all(isinstance(step, str) for step in steps)
            array = np.asarray(steps, str if words else float)
            array = array.T if transposed else array
        except (ValueError, TypeError) as error:
            raise table.fault(row, None, f"the steps are not all alike ({error})") from None
        arrays.append(array if words else array.reshape(len(array), -1))
        if arrays[-1].shape[1:] != arrays[0].shape[1:] or array.ndim > 2 or not array.size:
            raise table.fault(
                row,
                None,
                f"the shape is {array.shape}; every sequence must be [time][channel], "
                "with the channels of the first. For [channel][time], set `channels: rows`",
            )
    values, lengths = np.concatenate(arrays), np.array([len(array) for array in arrays])
    if values.ndim == 1:
        return of_tokens(table, values, lengths)
    return of_frames(table, values, lengths, padded=padded)
