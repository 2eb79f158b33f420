import hashlib
import io
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeps import Data
from sweeps.experiments import reading

PLAIN = "run,u,y\nNA,1.5,-2\nNA,0.25,30\n007,4,0.5\n"
VALUES = [[1.5, -2], [0.25, 30], [4, 0.5]]
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")


def file(content):
    content = content.encode() if isinstance(content, str) else content
    return Data(hashlib.sha1(content).hexdigest(), "plant.csv", content)


def parquet(frame):
    frame.to_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


FORMS = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": PLAIN.replace(",", "   "),
    "padding": PLAIN.replace(",", " ,  "),
    "trailing comma": PLAIN.replace("\n", ",\n"),
    "decimal commas": EUROPEAN,
    "separator line": "sep=;\n" + EUROPEAN,
    "mark": "\ufeff" + PLAIN,
    "utf-16": PLAIN.encode("utf-16"),
    "crlf": PLAIN.replace("\n", "\r\n"),
    "blank rows": "\n" + PLAIN.replace("30\n", "30\n\n,,\n") + "\n\n",
    "title": "Tank measurements\n\n" + PLAIN,
    "padded title": "Tank measurements,,\n" + PLAIN,
    "comment": "# exported\n" + PLAIN,
    "capitals": PLAIN.upper(),
    "quotes": re.sub(r"[^,\n]+", r'"\g<0>"', PLAIN),
    "parquet": parquet(pd.read_csv(io.StringIO(PLAIN), dtype={"run": str}, na_filter=False)),
}


@pytest.mark.parametrize("form", FORMS)
@pytest.mark.parametrize("columns", [("run", "u", "y"), (0, 1, 2)])
def test_every_form_of_a_table_reads_alike(form, columns):
    record, *numeric = columns
    data = file(FORMS[form])
    assert reading.numbers(data, numeric).tolist() == VALUES
    assert reading.select(data, columns).texts(0).tolist() == ["NA", "NA", "007"]
    assert [r.tolist() for r in reading.records(data, numeric, record)] == [VALUES[:2], VALUES[2:]]


def test_the_first_row_is_data_when_there_is_no_header():
    assert reading.numbers(file(PLAIN.split("\n", 1)[1]), [1, 2]).tolist() == VALUES
    assert reading.numbers(file("1\n2\n"), [0]).tolist() == [[1], [2]]


def test_objects_from_python():
    frame = pd.DataFrame(VALUES, columns=["U", "y"], index=[7, 7, 3])
    assert reading.numbers(Data("frame", "data", frame), ["u", 1]).tolist() == VALUES
    assert reading.numbers(Data("array", "data", np.array(VALUES)), [0, 1]).tolist() == VALUES
    with pytest.raises(ValueError, match=r"row 1 \(counting from 0\), column 0: .* missing"):
        reading.numbers(Data("gap", "data", np.array([1, np.nan])), [0])


@pytest.mark.parametrize(
    ("text", "columns", "message"),
    [
        ("u,y\n1,2\n\n3,\n", ["y"], "row 4, column 'y': the value is missing"),
        ("u,y\n1,NaN\n", ["y"], "row 2, column 'y': the value is missing"),
        ('u\n1\n""\n2\n', ["u"], "row 3, column 'u': the value is missing"),
        ("1,\n2,3\n4,5\n", [0, 1], "row 1, column 1: the value is missing"),
        ("NA\n2\n3\n", [0], "row 1, column 0: the value is missing"),
        ("u,y\n1,2 V\n", ["y"], "row 2, column 'y': '2 V' is not a plain number"),
        ("u,y\n1,1e999\n", ["y"], "row 2, column 'y': .* not a finite number"),
        ("u,y\n1,5,2,5\n", ["u"], "row 2: more than the 2 values expected"),
        ('u,y\n"1,234",2\n', ["u"], "decimal mark or a thousands mark"),
        ("u;y\n1.234;2,5\n", ["u"], "decimal mark or a thousands mark"),
        ("u;y\n1.5;1\n2,5;1\n", ["u"], "row 3, .* use one mark only"),
        ("run,u\na,1\nb,2\nTotal,3\n", ["u"], "row 4: this is a row of totals"),
        ("speed,y\n1,2\n", ["sped"], "no column 'sped'; did you mean 'speed'"),
        ("u,u\n1,2\n", ["u"], "2 columns named 'u'"),
        ("u,y\n1,2\n", [2], "no column 2"),
        ("u,y\n", ["u"], "no rows of data"),
        ("\n", ["u"], "is empty"),
        ('u,y\n"1,2\n3,4\n', ["u"], 'a " is out of place'),
        ("u,y\n1,\xb0\n".encode("latin-1"), ["u"], "row 2: this is not UTF-8"),
        (b"PAR1 cut short", ["u"], "damaged Parquet"),
        pytest.param("," * 10**5 + "\n1,2" * 10**4, [0], "limit of", id="huge"),
    ],
)
def test_what_cannot_be_read_is_named(text, columns, message):
    with pytest.raises(ValueError, match=f"^plant.csv.*{message}"):
        reading.numbers(file(text), columns)


@settings(max_examples=25, deadline=None, derandomize=True)
@given(st.lists(st.floats(allow_nan=False, allow_infinity=False), min_size=1, max_size=20))
def test_numbers_come_back_exactly(values):
    text = "u\n" + "\n".join(map(repr, values))
    assert reading.numbers(file(text), ["u"])[:, 0].tolist() == values


def test_a_table_is_parsed_once_and_cannot_be_changed():
    first = reading.numbers(file(PLAIN), ["u"])
    assert reading.numbers(file(PLAIN), ["u"]) is first
    assert not first.flags.writeable
