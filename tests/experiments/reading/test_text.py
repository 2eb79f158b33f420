import csv
import io
import pickle
import re

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from sweeps import Data
from sweeps.experiments import reading
from sweeps.experiments.reading import Dialect
from sweeps.values import digest

PLAIN = "run,u,y\nNA,1.5,-2\nNA,0.25,30\n007,4,0.5\n"
VALUES = [[1.5, -2], [0.25, 30], [4, 0.5]]
EUROPEAN = PLAIN.replace(",", ";").replace(".", ",")


def file(content):
    content = content.encode() if isinstance(content, str) else content
    return Data(digest(content), "plant.csv", content)


def parquet(frame):
    frame.to_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


FORMS = {
    "plain": PLAIN,
    "tabs": PLAIN.replace(",", "\t"),
    "spaces": PLAIN.replace(",", "   "),
    "padding": PLAIN.replace(",", " ,  "),
    "commas padded with tabs": PLAIN.replace(",", ",\t\t"),
    "tabs before commas": PLAIN.replace(",", "\t,"),
    "padded quotes": PLAIN.replace(",1.5", ', "1.5"'),
    "units": PLAIN.replace("y\n", "y\n,V,1/s\n"),
    "units in brackets": EUROPEAN.replace("y\n", "y\n[-];[m/s];[°C]\n"),
    "no units": PLAIN.replace("y\n", "y\n,-,-\n"),
    "footer": PLAIN + "# end of run, 3 rows\n",
    "title above spaces": "Tank measurements of last week\n" + PLAIN.replace(",", " "),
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
        ("1,5\n2,5\n3,75\n", [0], "may be decimal marks or may separate columns"),
        ("u\n1,5\n2,5\n3,75\n", ["u"], "may be decimal marks or may separate columns"),
        ("1,5 2,5\n3,5 4\n", [0, 1], "may be decimal marks or may separate columns"),
        ("0,1\n0.5,0.6\n0.7,0.8\n", [0, 1], "row 1: .* a header or the first row of data"),
        ("time,1,2\n0,0.5,0.6\n", [1, 2], "a header or the first row of data"),
        ("400,410,420\n0.1,0.5,0.6\n", [1, 2], "a header or the first row of data"),
        ("dna,kind\nac,x\ngt,x\n", [0], "a header or the first row of data"),
        ("a|1,b\nc|2,d\n", [1], "separated by commas or by bars"),
        (",u,y\n0,0.5,1\n1,0.7,2\n", [0, 1], "unnamed row index .* starts at 1"),
        ("u,y\n1,5,2\n7,5,3\n", ["u"], "row 2: more than the 2 values expected"),
        ('u,note\n1,"open\n2,x\n', ["u"], 'a " is out of place'),
        ("u,y\nNA,NA\n1,2\n", ["u"], "row 2, column 'u': the value is missing"),
        ("# u y\n1 2\n3 x\n", ["y"], "row 3, column 'y': 'x' is not a plain number"),
        ("time (s) u y\n0 1 2\n1 3 4\n", ["u"], "the header has 4 words"),
        ("speed,y\n1,2\n", ["sped"], "no column 'sped'; did you mean 'speed'"),
        ("u,u\n1,2\n", ["u"], "2 columns named 'u'"),
        ("u,y\n1,2\n", [2], "no column 2"),
        ("u,y\n", ["u"], "no rows of data"),
        ("\n", ["u"], "is empty"),
        ('u,y\n"1,2\n3,4\n', ["u"], 'a " is out of place'),
        ("u,y\n1,\xb0\n".encode("latin-1"), ["u"], "row 2: this is not UTF-8"),
        (b"PAR1 cut short", ["u"], "cannot be read as a Parquet file"),
        pytest.param("," * 10**5 + "\n1,2" * 10**4, [0], "limit of", id="huge"),
    ],
)
def test_what_cannot_be_read_is_named(text, columns, message):
    with pytest.raises(ValueError, match=f"^plant.csv.*{message}"):
        reading.numbers(file(text), columns)


@pytest.mark.parametrize(
    ("content", "columns", "options", "values"),
    [
        ("# u y reference\n1 10 100\n2 20 200\n", ["u", "y"], {}, [[1, 10], [2, 20]]),
        ("# made today\n# u,y\n1 10\n2 20\n", ["y"], {}, [[10], [20]]),
        ("% u y r\n1 10 100\n2 20 200\n", ["u", "y"], {}, [[1, 10], [2, 20]]),
        ("# valve position,flow rate\n1,10\n2,20\n", ["flow rate"], {}, [[10], [20]]),
        ("#u,y\n1,10\n2,20\n", ["u"], {}, [[1], [2]]),
        ("#,u\n1,10\n2,20\n", ["u"], {}, [[10], [20]]),
        ('"u","y"\n"1",0.5,20.1\n"7",0.6,20.4\n', ["u", "y"], {}, [[0.5, 20.1], [0.6, 20.4]]),
        ('"u"\n"1" 0.5\n"2" 0.6\n', ["u"], {}, [[0.5], [0.6]]),
        (" u\n0 0.5\n1 0.6\n", ["u"], {}, [[0.5], [0.6]]),
        ("u y\n1 0.5 3\n2 0.6 4\n", ["u"], {}, [[0.5], [0.6]]),
        ("1,5\n2,5\n", [0, 1], {}, [[1, 5], [2, 5]]),
        ("1,5\n2,5\n", [0], {"separator": ","}, [[1], [2]]),
        ("1,5\n2,5\n", [0], {"decimal": ","}, [[1.5], [2.5]]),
        ("1,5 2\n3 4,5\n", [0, 1], {"decimal": ","}, [[1.5, 2], [3, 4.5]]),
        ("u;y\n1.234;1.000,5\n", [0, 1], {"decimal": ","}, [[1234, 1000.5]]),
        ('u,y\n"1,234",1.234\n', [0, 1], {"decimal": "."}, [[1234, 1.234]]),
        ("0,1\n0.5,0.6\n", [0, 1], {"header": True}, [[0.5, 0.6]]),
        ("0,1\n0.5,0.6\n", [0, 1], {"header": False}, [[0, 1], [0.5, 0.6]]),
        ("u:y\n1:2\n", ["y"], {"separator": ":"}, [[2]]),
        ("a,b\t2\n", [1], {"separator": "tab"}, [[2]]),
        ("°C,y\n1,2\n".encode("cp1252"), ["°c"], {"encoding": "cp1252"}, [[1]]),
    ],
)
def test_headers_and_options(content, columns, options, values):
    assert reading.numbers(file(content), columns, Dialect(**options)).tolist() == values


def test_options_that_do_not_fit_are_refused():
    with pytest.raises(ValueError, match="'1.5' is not a number with the decimal mark ','"):
        reading.numbers(file(PLAIN), ["u"], Dialect(separator=",", decimal=","))
    with pytest.raises(ValueError, match="no such encoding"):
        reading.numbers(file(PLAIN), ["u"], Dialect(encoding="windows"))


def test_gaps_on_request():
    table = reading.select(file("u,y\n1,?\n,NaN\n3,4\n"), ["u", "y"])
    assert np.isnan(table.numbers(0, gaps=True)).tolist() == [False, True, False]
    assert np.isnan(table.numbers(1, gaps=True)).tolist() == [True, True, False]


STEPS = pd.DataFrame({"a": [0.5, 0.1, 0.7, 0.2], "b": [3.5, 1.5, 2.5, 0.5], "label": [*"xxyy"]})
SHUFFLED = STEPS.set_axis([7, 2, 9, 4])


@pytest.mark.parametrize(
    "content",
    [
        SHUFFLED.to_csv(),
        pd.read_csv(io.StringIO(SHUFFLED.to_csv())).to_csv(),
        STEPS.set_index([[1, 1, 2, 2], [*"abab"]]).to_csv(),
        STEPS.to_csv(index_label=False),
        STEPS.reset_index().to_csv(index=False),
        parquet(SHUFFLED),
        parquet(SHUFFLED.rename_axis("subject")),
        parquet(pd.read_csv(io.StringIO(SHUFFLED.to_csv()))),
    ],
    ids=range(8),
)
def test_a_written_index_is_not_among_the_other_columns(content):
    assert list(reading.select(file(content), ["label"], rest=True).cells) == ["label", "a", "b"]


def test_an_index_without_a_header_has_two_readings():
    with pytest.raises(ValueError, match="may be a row index or part of the data"):
        reading.select(file(STEPS.to_csv(header=False)), [-1], rest=True)


def by_pandas(values, names, separator, draw):
    decimal = draw(st.sampled_from(".,")) if separator in ";\t" else "."
    index, quoting = draw(st.booleans()), draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]))
    frame = pd.DataFrame(values, columns=names)
    text = frame.to_csv(sep=separator, decimal=decimal, index=index, quoting=quoting)
    return text, {"decimal": decimal, "header": True}, int(index)


def by_numpy(values, names, separator, draw):
    header = draw(st.sampled_from([separator, " ", ","])).join(names or ())
    marks = ["# ", "#", ""] + (["% ", "// "] if separator == " " else [])
    comments = draw(st.sampled_from(marks)) if separator in header else "# "
    np.savetxt(text := io.StringIO(), values, delimiter=separator, header=header, comments=comments)
    return text.getvalue(), {"header": bool(names)}, 0


def by_csv(values, names, separator, draw):
    quoting = draw(st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL, csv.QUOTE_NONNUMERIC]))
    writer = csv.writer(text := io.StringIO(), delimiter=separator, quoting=quoting)
    writer.writerows([names, *values] if names else values)
    return text.getvalue(), {"header": bool(names)}, 0


@settings(max_examples=300, deadline=None, derandomize=True)
@given(st.data())
def test_what_python_writes_comes_back_exactly_or_asks_for_an_option(drawn):
    draw = drawn.draw
    width = draw(st.integers(1, 4))
    cell = draw(
        st.sampled_from([st.floats(allow_nan=False, allow_infinity=False), st.integers(0, 3)])
    )
    values = draw(st.lists(st.lists(cell, min_size=width, max_size=width), min_size=1, max_size=6))
    names = draw(st.sampled_from([None, ["u", "y", "Flow_2", "t"][:width]]))
    separator = draw(st.sampled_from(",;\t |"))
    write = draw(st.sampled_from([by_pandas, by_numpy, by_csv]))
    text, options, first = write(values, names, separator, draw)
    columns = names if names and draw(st.booleans()) else range(first, first + width)
    try:
        read = reading.numbers(file(text), columns)
    except ValueError as error:
        assert "set `" in str(error), text
        read = reading.numbers(file(text), columns, Dialect(separator=separator, **options))
    assert read.tolist() == values, text


def test_what_was_parsed_travels_with_the_data(monkeypatch):
    data = file(PLAIN)
    assert not reading.numbers(data, ["u"]).flags.writeable
    monkeypatch.delattr(reading.columns, "select")
    assert reading.numbers(pickle.loads(pickle.dumps(data)), ["u"]).tolist() == [[1.5], [0.25], [4]]


@pytest.mark.parametrize(
    "text",
    [
        'u,y\n"1,762.69",1\n"1,234",2\n0.5,3\n',
        "u;y\n1.762,69;1\n1.234;2\n0,5;3\n",
        "u;y\n1,762.69;1\n1,234;2\n0.5;3\n",
        'u,y\n"1.762,69",1\n1.234,2\n"0,5",3\n',
    ],
)
def test_a_number_with_both_marks_tells_how_its_column_is_written(text):
    assert reading.numbers(file(text), ["u"]).ravel().tolist() == [1762.69, 1234, 0.5]


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("u;y\n1.762,69;1\n1,762.69;2\n", "is not a number with the decimal mark"),
        ("u;y\n1,762.69;1,234\n", "may have a decimal mark or a thousands mark"),
        ('u,y\n"1.762,69",1.234\n', "may have a decimal mark or a thousands mark"),
    ],
)
def test_thousands_marks_that_leave_a_doubt_are_refused(text, message):
    with pytest.raises(ValueError, match=message):
        reading.numbers(file(text), ["u", "y"])
