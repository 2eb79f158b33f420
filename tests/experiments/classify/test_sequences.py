import hashlib
import io

import numpy as np
import pandas as pd
import pytest
from scipy.io import savemat

import sweeps
from sweeps import Data
from sweeps.experiments.classify.sequences import Layout, read

FRAMES = [[[1, 2], [3, 4.5]], [[5, 6], [7, 8], [9, 0]]]
SERIES = [[[1], [2.5]], [[3], [4], [5]]]
WORDS = [list("ACG"), list("TA")]
LABELS = ["NA", "007"]
TS = "# about\n@problemName x\n@classLabel true NA 007\n@data\n1,3:2,4.5:NA\n\n5,7,9:6,8,0:007\n"


def data(content):
    content = content.encode() if isinstance(content, str) else content
    return Data(hashlib.sha1(repr(content).encode()).hexdigest(), "set", content)


def parquet(sequences):
    pd.DataFrame({"sequence": sequences, "label": LABELS}).to_parquet(buffer := io.BytesIO())
    return buffer.getvalue()


def written(sequences):
    return pd.DataFrame({"sequence": sequences, "label": LABELS}).to_csv()


def unpacked(examples):
    values = np.array(examples.alphabet)[examples.values] if examples.alphabet else examples.values
    return [piece.tolist() for piece in np.split(values, np.cumsum(examples.lengths)[:-1])]


FORMS = {
    "strings": ("sequence,label\nACG,NA\nTA,007\n", {}, WORDS),
    "no header": ("NA,  x,   ACG\n007,  y,   TA\n", {"label": 0, "sequence": 2}, WORDS),
    "positions": ("Label;Sequence\nNA;ACG\n007;TA\n", {"label": 0, "sequence": 1}, WORDS),
    "digits": ("sequence,label\n001,NA\n10,007\n", {}, [list("001"), list("10")]),
    "tokens": (parquet([["do", "re"], ["mi"]]), {}, [["do", "re"], ["mi"]]),
    "wide symbols": ("label,a,b,c\nNA,A,C,G\n007,T,A,\n", {"sequence": None}, WORDS),
    "spaced": ("sequence,label\n1 2.5,NA\n3 4 5,007\n", {}, SERIES),
    "spaced, decimal commas": ("sequence;label\n1 2,5;NA\n3 4 5;007\n", {}, SERIES),
    "commas": ('sequence,label\n"1,2.5",NA\n"3,4,5",007\n', {}, SERIES),
    "commas and spaces": ('sequence,label\n"1, 2.5",NA\n"3, 4, 5",007\n', {}, SERIES),
    "wide": ("NA\t1\t2.5\tNaN\n007\t3\t4\t5\n", {"label": 0, "sequence": None}, SERIES),
    "json": (f'sequence,label\n"{FRAMES[0]}",NA\n"{FRAMES[1]}",007\n', {}, FRAMES),
    "long": (
        "id,label,a,b\np,NA,1,2\nq,007,5,6\np,NA,3,4.5\nq,007,7,8\nq,007,9,0\n",
        {"record": "id", "sequence": None},
        FRAMES,
    ),
    "tuples": ('sequence,label\n"(1, 2.5)",NA\n"(3, 4, 5)",007\n', {}, SERIES),
    "printed by NumPy": ("sequence,label\n[1.  2.5],NA\n[3. 4. 5.],007\n", {}, SERIES),
    "lists of strings": (written([["do", "re"], ["mi"]]), {}, [["do", "re"], ["mi"]]),
    "arrays of strings": (written([np.array(w) for w in WORDS]), {}, WORDS),
    "arrays of frames": (written([np.array(f, float) for f in FRAMES]), {}, FRAMES),
    "NumPy scalars": (written([list(np.ravel(s) + 0.0) for s in SERIES]), {}, SERIES),
    "brackets as symbols": (written(["(1+2)", "[NH4]"]), {}, [list("(1+2)"), list("[NH4]")]),
    "row index": (",label,a,b,c\n0,NA,1,2.5,\n1,007,3,4,5\n", {"sequence": None}, SERIES),
    "options": (
        "NA!1!2,5\n007!3!4!5\n",
        {"label": 0, "sequence": None, "separator": "!", "decimal": ",", "header": False},
        SERIES,
    ),
    "encoding": (
        "sequence,label\néa,NA\na,007\n".encode("cp1252"),
        {"encoding": "cp1252"},
        [["é", "a"], ["a"]],
    ),
    "ts": (TS, {}, FRAMES),
    "ts from Windows": ("\ufeff" + TS.replace("\n", "\r\n"), {}, FRAMES),
    "parquet strings": (parquet(["ACG", "TA"]), {}, WORDS),
    "parquet frames": (parquet(FRAMES), {}, FRAMES),
    "frame": (pd.DataFrame({"sequence": ["ACG", "TA"], "label": LABELS}), {}, WORDS),
    "pair": (([np.array(f) for f in FRAMES], np.array(LABELS)), {}, FRAMES),
    "pair of strings": ((np.array(["ACG", "TA"]), LABELS), {}, WORDS),
    "block": ((np.ones((2, 3, 2)), LABELS), {}, np.ones((2, 3, 2)).tolist()),
    "mapping": ({"sequence": SERIES, "label": LABELS}, {}, SERIES),
    "codes": ((np.array([[7, 3], [3, 3]]), LABELS), {"symbols": True}, [["7", "3"], ["3", "3"]]),
}


@pytest.mark.parametrize("form", FORMS)
def test_layouts(form):
    content, layout, expected = FORMS[form]
    examples = read(data(content), Layout(**layout))
    assert unpacked(examples) == expected
    assert examples.table.texts(0).tolist() == LABELS
    if not isinstance(content, tuple):
        assert unpacked(read(data(content), Layout(**layout), labelled=False)) == expected


@pytest.mark.parametrize("seed", range(20))
def test_what_pandas_writes_comes_back(seed):
    rng = np.random.default_rng(seed)
    kind = [list, tuple, np.array][seed % 3]
    words = ["do", "it's", 'a "b"', "1", "x, y", "[", "é"]
    drawn = [rng.integers(-999, 999, rng.integers(2, 40)) for _ in LABELS]
    expected = [[words[n % 7] if seed % 2 else n / 8 for n in each.tolist()] for each in drawn]
    frame = pd.DataFrame({"sequence": [kind(each) for each in expected], "label": LABELS})
    text = frame.to_csv(index=bool(rng.integers(2)), sep=str(rng.choice([",", ";", "\t"])))
    assert [np.ravel(each).tolist() for each in unpacked(read(data(text), Layout()))] == expected


@pytest.mark.parametrize(
    ("content", "layout"),
    [
        ("sequence,label\n? 1 ? ? 4,a\n", {}),
        ('sequence,label\n"[null, 1, null, null, 4]",a\n', {}),
        ("label,a,b,c,d,e,f\nx,,1,NaN,,4,\n", {"sequence": None}),
        ("@classLabel true a\n@data\n?,1,?,NaN,4:a\n", {}),
        ("@equalLength true\n@classLabel true a\n@data\n1,1,?,?,4,?:a\n", {}),
    ],
)
def test_gaps_are_filled_by_straight_lines_and_counted(content, layout):
    examples = read(data(content), Layout(**layout))
    assert examples.values.ravel().tolist() == [1, 1, 2, 3, 4] + [4] * ("@equal" in content)
    assert examples.filled == 3


def test_a_ts_file_to_label_needs_no_labels():
    rows = "@data\n1,3:2,4.5\n5,7,9:6,8,0\n"
    for tags in ("@classLabel false\n", "@classLabel true NA 007\n", "@problemName x\n"):
        assert unpacked(read(data(tags + rows), Layout(), labelled=False)) == FRAMES


def test_the_variables_of_an_npz_file():
    np.savez(buffer := io.BytesIO(), X=np.arange(12.0).reshape(2, 3, 2), y=np.array(LABELS))
    examples = read(Data("npz", "set.npz", buffer.getvalue()), Layout(sequence="X", label="y"))
    assert unpacked(examples) == np.arange(12.0).reshape(2, 3, 2).tolist()
    assert examples.table.texts(0).tolist() == LABELS


def test_a_file_to_label_may_hold_the_sequences_alone():
    for text in ("ACG\nTA\n", "sequence\nACG\nTA\n"):
        assert unpacked(read(data(text), Layout(sequence=2, label=0), labelled=False)) == WORDS


@pytest.mark.parametrize(
    ("content", "layout", "message"),
    [
        ("sequence,label\nAC,a\n,b\n", {}, "row 3, column 'sequence': the value is missing"),
        ('sequence,label\n"[1, 2",a\n', {}, "row 2: the sequence is not a list of numbers"),
        ('sequence,label\n"AC,a\nGT",b\n', {}, 'row 2, .* " is not closed'),
        ("id,label,sequence\np,a,1\np,b,2\n", {"record": "id"}, "row 3, .*'b' is not the label"),
        ("sequence,label\nAC,a\n", {"sequence": "label"}, "both label and sequence"),
        (written([np.arange(2000.0)] * 2), {}, "row 2: .* shortened"),
        ("sequence,label\n1 2,a\n? ?,a\n3 4,b\n", {}, "row 3: every value of a channel is missing"),
        (TS.replace("4.5", "x"), {}, "row 5: could not convert"),
        (TS.replace(",4.5", ""), {}, "row 5: the channels differ in length"),
        (TS.replace(":6,8,0", ""), {}, "row 7: the shape is"),
        (TS.replace(":007", ""), {}, "row 7, .* not listed after @classLabel"),
        (TS.replace("true NA 007", "false"), {}, "no class labels"),
        (parquet([[1.0], None]), {}, "row 1 .* the sequence is missing"),
        (parquet(["AC", None]), {}, "row 1 .* missing"),
        (([[1.0], []], LABELS), {}, "row 1 .* the sequence is empty"),
        (([[1.0]], LABELS), {}, "1 of sequence, 2 of label"),
    ],
)
def test_what_cannot_be_read_is_named(content, layout, message):
    with pytest.raises(ValueError, match=f"^set.*{message}"):
        read(data(content), Layout(**layout))


def matlab_cells(matrices):
    cells = np.empty(len(matrices), object)
    for at, matrix in enumerate(matrices):
        cells[at] = matrix
    savemat(buffer := io.BytesIO(), {"sequence": cells, "label": np.arange(len(cells)) % 2})
    return Data(hashlib.sha1(buffer.getvalue()).hexdigest(), "set.mat", buffer.getvalue())


def test_matlab_matrices_with_more_channels_than_steps_need_the_option():
    matrices = np.arange(4 * 3 * 20.0).reshape(4, 3, 20)
    with pytest.raises(ValueError, match="3 channels of 20 steps or 3 steps of 20 channels"):
        read(matlab_cells(matrices), Layout())
    by_rows = read(matlab_cells(matrices), Layout(channels="rows"))
    assert by_rows.values.tolist() == np.concatenate(matrices.transpose(0, 2, 1)).tolist()
    assert read(matlab_cells(matrices), Layout(channels="columns")).lengths.tolist() == [3] * 4


def test_matlab_matrices_of_unequal_lengths_are_read_by_rows():
    examples = read(matlab_cells([np.ones((2, 5)), np.ones((2, 7))]), Layout(channels="rows"))
    assert examples.lengths.tolist() == [5, 7] and examples.values.shape == (12, 2)


def test_the_run_says_how_a_matlab_file_was_read(project, capsys):
    matrices = np.random.default_rng(0).normal(size=(20, 9, 3))
    (project.path / "set.mat").write_bytes(matlab_cells(matrices).content)
    params = {"data": "set.mat", "hidden": 4, "max_epochs": 1}
    sweeps.run({"experiment": "classify", "params": params}, "out"), sweeps.show("out")
    assert "read as up to 9 steps of 3 channels" in capsys.readouterr().out
