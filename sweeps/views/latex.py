"""A table as LaTeX for a paper. It needs the booktabs package, and no other."""

import re
import unicodedata

from sweeps.views import Table
from sweeps.views.formats import NUMBER, cells

_GREEK = {
    letter: unicodedata.name(letter).split()[-1].lower().replace("lamda", "lambda")
    for letter in "αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ"
}
_ESCAPES = str.maketrans(
    {
        **{character: f"\\{character}" for character in "&%$#_{}"},
        **{character: f"{{{character}}}" for character in "[]*"},
        **{c: f"$\\{name.title() if c.isupper() else name}$" for c, name in _GREEK.items()},
        "\\": r"\textbackslash{}",
        "~": r"\textasciitilde{}",
        "^": r"\textasciicircum{}",
        "<": r"\textless{}",
        ">": r"\textgreater{}",
        "|": r"\textbar{}",
        "±": r"$\pm$",
        "−": "$-$",
        "≤": r"$\leq$",
        "≥": r"$\geq$",
    }
)
_SPREAD = f"{NUMBER} ± {NUMBER}"
_MATHEMATICS = re.compile(
    rf"{NUMBER}|{_SPREAD}|\({_SPREAD}\)e[-+]\d+|{NUMBER} \[{NUMBER}, {NUMBER}\]"
)


def tabular(table: Table) -> str:
    """With the title and the note as comments, since a paper has its own caption."""
    head, *rows = cells(table.frame)
    columns = zip(*rows, strict=True) if rows else [[""]] * len(head)
    sides = "".join("r" if all(map(_is_numeric, column)) else "l" for column in columns)
    lines = [
        comment(table.title),
        rf"\begin{{tabular}}{{{sides}}}",
        r"\toprule",
        _row(head),
        r"\midrule",
        *map(_row, rows),
        r"\bottomrule",
        r"\end{tabular}",
        comment(table.note),
    ]
    return "\n".join(filter(None, lines))


def comment(plain: str) -> str:
    return "\n".join(f"% {line}" for line in plain.splitlines())


def _row(row: list[str]) -> str:
    line = " & ".join(map(_cell, row)) + r" \\"
    return f"{{}}{line}" if line.startswith("(") else line  # a rule would take it for an option


def _is_numeric(cell: str) -> bool:
    return not cell or bool(_MATHEMATICS.fullmatch(cell.removesuffix("*")))


def _cell(cell: str) -> str:
    if not _MATHEMATICS.fullmatch(cell) or re.fullmatch(r"[\d.]+", cell):
        return cell.translate(_ESCAPES)
    formula = re.sub(r"e([-+]\d+)", lambda power: rf" \times 10^{{{int(power[1])}}}", cell)
    formula = re.sub(r"(?<![\d.])1 \\times ", "", formula)
    return "${}$".format(formula.replace("±", r"\pm").replace(" [", r"\ ["))
