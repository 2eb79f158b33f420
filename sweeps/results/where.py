"""`--where`: choosing trials by a condition on their columns."""

import json
import re
from typing import Any

import numpy as np
import pandas as pd

from sweeps.errors import SpecError

MAX_LISTED = 40  # columns in a message
_WORDS = re.compile(r"""'[^']*'|"[^"]*"|`[^`]*`|[^\W\d]\w*(?:\.\w+)*""")


def matching(trials: pd.DataFrame, where: str) -> pd.Series:
    """Whether each trial meets `where`, an expression for `DataFrame.query`.

    Dotted names need no backticks. A column of mixed types is compared by its values, not by the
    JSON text that holds them.
    """
    expression = _WORDS.sub(
        lambda word: f"`{word[0]}`" if "." in word[0] and word[0] in trials else word[0], where
    )
    named = trials[[name for name in trials if name in where]]
    mixed = {name: _decoded(named[name]) for name in trials.attrs.get("json", ()) if name in named}
    try:
        try:
            chosen = _evaluated(named.assign(**mixed), expression)
        except TypeError:  # text is neither less nor more than a number
            numbers = {name: column.map(_number) for name, column in mixed.items()}
            chosen = _evaluated(named.assign(**numbers), expression)
    except Exception as error:
        names = ", ".join(trials.columns[:MAX_LISTED])
        raise SpecError(
            f"--where {where!r}: {error}. Write it like \"x > 1 and name == 'a'\", "
            f"over the columns {names}"
        ) from None
    return chosen.fillna(False).astype(bool)


def _evaluated(trials: pd.DataFrame, expression: str) -> pd.Series:
    chosen = trials.eval(expression, local_dict={}, global_dict={}, engine="python")
    if not isinstance(chosen, pd.Series) or pd.api.types.infer_dtype(chosen) != "boolean":
        raise ValueError("it is not a condition")
    return chosen


def _decoded(column: pd.Series) -> pd.Series:
    """Lists and mappings stay text, since an expression cannot spell them."""
    codes, texts = pd.factorize(column)
    values = [text if text[0] in "[{" else json.loads(text) for text in texts]
    return pd.Series(np.array([*values, None], object)[codes], column.index, object)


def _number(value: Any) -> float:
    return value if isinstance(value, int | float) else np.nan
