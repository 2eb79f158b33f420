import csv
import io

import pandas as pd
import pytest

from sweeps.views import Table, formats, latex
from sweeps.views.summary import with_deviation


def test_text_stays_text():
    frame = pd.DataFrame({"=a": ["=1+1", "a|b\n<i>\x1b", r"50% \input{x}"], "n": [-1, 2, 3]})
    rows = list(csv.reader(io.StringIO(formats.csv(frame))))
    assert rows[:2] == [["'=a", "n"], ["'=1+1", "-1"]]
    table = Table("", frame)
    assert r"| a\|b\\n\<i>\\x1b | 2 |" in formats.markdown(table)
    assert r"50\% \textbackslash{}input\{x\} & 3" in latex.tabular(table)
    assert "\x1b" not in formats.aligned(table)


def test_line_ends_in_a_cell_come_back_from_csv():
    cells = ["a\rb", "a\r\nb", 'say "\r\n"', "a\n", "plain"]
    text = formats.csv(pd.DataFrame({"text": cells, "n": 1}))
    assert pd.read_csv(io.StringIO(text, newline=""))["text"].tolist() == cells


@pytest.mark.parametrize(
    ("mean", "deviation", "expected"),
    [
        (0.123456, 0.00456, r"$0.1235 \pm 0.0046$"),
        (1234.5, 156.0, r"$1230 \pm 160$"),
        (-0.0004, 0.0996, r"$0.00 \pm 0.10$"),
        (3.21e-7, 4.4e-8, r"$(3.21 \pm 0.44) \times 10^{-7}$"),
        (2.0, 0.0, r"$2 \pm 0$"),
        (1e-5, float("nan"), "$10^{-5}$"),
    ],
)
def test_a_deviation_sets_the_digits(mean, deviation, expected):
    table = Table("", pd.DataFrame({"loss": [with_deviation(mean, deviation)]}))
    assert f"\n{expected} \\\\\n" in latex.tabular(table)
