"""A table as text. Users' text stays text in every format."""

import json
import math
import re
from typing import Any

import pandas as pd

from sweeps.views import Table

_LATEX = {
    **{character: f"\\{character}" for character in "&%$#_{}"},
    **{character: f"{{{character}}}" for character in "[]*"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "α": r"$\alpha$",
    "η": r"$\eta$",
    "±": r"$\pm$",
}


def text(value: Any) -> str:
    """A cell, on one line."""
    if value is None or value is pd.NA or (isinstance(value, float) and math.isnan(value)):
        return ""
    if isinstance(value, float):
        return f"{value:.0f}" if 1e4 <= abs(value) < 1e9 else f"{value:.4g}"
    return "".join(c if c.isprintable() else repr(c)[1:-1] for c in str(value))


def exact(value: Any) -> str:
    """A parameter's value: never rounded, since two settings must not look alike."""
    finite = isinstance(value, float) and math.isfinite(value)
    return repr(float(value)).removesuffix(".0") if finite else text(value)


def cells(frame: pd.DataFrame) -> list[list[str]]:
    """The header, then the rows."""
    return [list(map(text, row)) for row in [frame.columns, *frame.itertuples(index=False)]]


def aligned(table: Table) -> str:
    rows = cells(table.frame)
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    rows.insert(1, ["-" * width for width in widths])
    lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
    return "\n".join(filter(None, [table.title, *lines, table.note]))


def markdown(table: Table) -> str:
    rows = [[markdown_text(cell) for cell in row] for row in cells(table.frame)]
    rows.insert(1, ["---"] * len(rows[0]))
    body = "\n".join(f"| {' | '.join(row)} |" for row in rows)
    return "\n\n".join(filter(None, [markdown_text(table.title), body, markdown_text(table.note)]))


def markdown_text(plain: str) -> str:
    return re.sub(r"[\\`*|<&~$]|\](?=\()|(?<![^\W_])_|_(?![^\W_])", r"\\\g<0>", plain)


def latex(table: Table) -> str:
    escape = str.maketrans(_LATEX)
    head, *rows = [
        " & ".join(c.translate(escape) for c in row) + r" \\" for row in cells(table.frame)
    ]
    begin = rf"\begin{{tabular}}{{{'l' * table.frame.shape[1]}}}"
    body = [begin, r"\hline", head, r"\hline", *rows, r"\hline", r"\end{tabular}"]
    return "\n".join(filter(None, [latex_comment(table.title), *body, latex_comment(table.note)]))


def latex_comment(plain: str) -> str:
    return "\n".join(f"% {line}" for line in plain.splitlines())


def csv(frame: pd.DataFrame) -> str:
    safe = frame.rename(columns=_not_formula)
    for name in safe.select_dtypes(exclude=["number", "bool"]):
        safe[name] = safe[name].map(_not_formula)
    return safe.to_csv(index=False).rstrip("\n")


def json_records(frame: pd.DataFrame) -> str:
    """By way of Python's floats, since pandas would round them."""
    finite = frame.notna() & ~frame.isin([math.inf, -math.inf])
    return json.dumps(frame.astype(object).where(finite, None).to_dict("records"), indent=1)


def _not_formula(value: Any) -> Any:
    risky = isinstance(value, str) and value.lstrip(" ").startswith(
        ("=", "+", "-", "@", "\t", "\r")
    )
    return f"'{value}" if risky else value
