"""Metrics as numbers, and columns as users name them."""

from collections.abc import Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

import numpy as np
import pandas as pd
from numpy.typing import NDArray

from sweeps.errors import SpecError, suggestion

_JSON_NUMBER = r"-?(?:0|[1-9][0-9]*)(?:\.[0-9]+)?(?:e[-+][0-9]+)?|NaN|-?Infinity"
_JSON_OTHER = r'(?s)".*"|\[.*\]|\{.*\}|true|false|null'


class Numbers(NamedTuple):
    """Many metrics as one matrix, so that the work on them is done once and not for each."""

    names: list[str]
    values: NDArray[np.float64]  # [trial][metric]; NaN for whatever is not a finite number
    flags: NDArray[np.bool_]  # which metrics are true/false
    texts: dict[str, NDArray[np.bool_]]  # for a metric with values that are not numbers: where
    left_out: list[str]  # the metrics that have values, and no number among them

    @classmethod
    def of(cls, trials: pd.DataFrame, metrics: list[str]) -> "Numbers":
        kinds = {name: dtype.kind for name, dtype in trials.dtypes.items()}
        converted, texts, flags, left_out = {}, {}, set(), []
        for name in [name for name in metrics if kinds[name] not in "fiu"]:
            column = trials[name]
            if is_flag(column):
                flags.add(name)
                converted[name] = _floats(column)
            elif (numbers := _numbers_in_json(column)) is not None:
                converted[name] = numbers.astype(float)
                if (text := (numbers.isna() & column.notna()).to_numpy()).any():
                    texts[name] = text
            elif column.notna().any():
                left_out.append(name)
        names = [name for name in metrics if kinds[name] in "fiu" or name in converted]
        values = trials[names].assign(**converted).to_numpy(float, copy=True, na_value=np.nan)
        values[~np.isfinite(values)] = np.nan
        return cls(names, values, np.array([n in flags for n in names], bool), texts, left_out)

    def take(self, rows: NDArray[np.bool_]) -> "Numbers":
        texts = {name: text[rows] for name, text in self.texts.items()}
        return self._replace(values=self.values[rows], texts=texts)


def is_flag(column: pd.Series) -> bool:
    return pd.api.types.infer_dtype(column) == "boolean"


def as_numbers(column: pd.Series) -> pd.Series | None:
    """With NaN for whatever is not a finite number; None if the column holds no number."""
    if pd.api.types.is_numeric_dtype(column) or is_flag(column):
        numbers = _floats(column)
    elif (texts := _numbers_in_json(column)) is not None:
        numbers = texts.astype(float)
    else:
        return None
    return numbers.where(np.isfinite(numbers))


def named_columns(trials: pd.DataFrame, names: str | Sequence[str], option: str) -> list[str]:
    """`names` as a list, each a column."""
    names = [names] if isinstance(names, str) else list(dict.fromkeys(names))
    if unknown := [name for name in names if name not in trials]:
        hint = suggestion(unknown[0], trials.columns)
        raise SpecError(f"{option} = {unknown[0]!r}: no such column; {hint}")
    return names


def named_metrics(
    trials: pd.DataFrame, metrics: list[str], wanted: str | Sequence[str] | None
) -> list[str]:
    """The columns that `wanted` names, where `val_*` stands for the `metrics` that match it."""
    if not wanted:
        return metrics
    names = []
    for word in [wanted] if isinstance(wanted, str) else wanted:
        matches = [] if word in trials else [name for name in metrics if fnmatchcase(name, word)]
        names += matches or [word]
    return named_columns(trials, names, "metrics")


def _floats(column: pd.Series) -> pd.Series:
    return pd.Series(column.to_numpy(float, na_value=np.nan), column.index, name=column.name)


def _numbers_in_json(column: pd.Series) -> pd.Series | None:
    """The texts that are numbers, if the column is one of mixed types: those are stored as JSON."""
    if pd.api.types.infer_dtype(column) != "string":
        return None
    texts = column.astype("str")
    numeric = texts.str.fullmatch(_JSON_NUMBER)
    if numeric.any() and (numeric | texts.isna() | texts.str.fullmatch(_JSON_OTHER)).all():
        return texts.where(numeric)
    return None
