import bz2
import gzip
import lzma
import pickle
import zipfile
from pathlib import Path

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.io import savemat

import sweeps
from sweeps.experiments import reading
from sweeps.experiments.reading import Dialect, files

EMPS = Path(__file__).parents[4] / "shared/data/plants/DATA_EMPS.mat"
FRAME = pd.DataFrame({"u": [0.1, 1 / 3, -2.0], "y": [5.0, 6.5, 1e-9]})
VALUES, TEXT = FRAME.to_numpy(), FRAME.to_csv(index=False).encode()
U, Y = VALUES.T


def zipped(path, **members):
    with zipfile.ZipFile(path, "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in members.items():
            archive.writestr(f"{name}.csv", content)


def workbook(path, **sheets):
    with pd.ExcelWriter(path) as writer:
        for name, frame in sheets.items():
            frame.to_excel(writer, sheet_name=name, startrow=1)


NOTES = pd.DataFrame({"about": ["a tank"]})
WRITERS = {
    "a.csv.gz": (lambda path: path.write_bytes(gzip.compress(TEXT)), ["u", "y"]),
    "a.CSV.BZ2": (lambda path: path.write_bytes(bz2.compress(TEXT)), ["u", "y"]),
    "a.txt.xz": (lambda path: path.write_bytes(lzma.compress(TEXT)), [0, 1]),
    "a.csv.zst": (lambda path: path.write_bytes(pa.compress(TEXT, "zstd", asbytes=True)), [0, 1]),
    "a.zip": (lambda path: zipped(path, a=TEXT), ["u", "y"]),
    "a.npy": (lambda path: np.save(path, VALUES.astype(">f8")), [0, 1]),
    "fields.npy": (lambda path: np.save(path, FRAME.to_records(index=False)), ["u", "y"]),
    "a.npz": (lambda path: np.savez_compressed(path, u=[U], y=Y, other=np.ones(9)), ["U", "y"]),
    "matrix.npz": (lambda path: np.savez(path, m=VALUES, dt=0.1), ["m[0]", 1]),
    "a.mat": (lambda path: savemat(path, {"Ts": 4, "u": U, "y": Y[:, None]}), ["u", "y"]),
    "old.mat": (lambda path: savemat(path, {"m": VALUES}, format="4"), [0, 1]),
    "struct.mat": (
        lambda path: savemat(path, {"run": {"u": U, "y": Y, "by": "me"}}, do_compression=True),
        ["run.u", "run.y"],
    ),
    "a.xlsx": (lambda path: FRAME.to_excel(path, index=False), [0, 1]),
    "sheets.xlsx": (lambda path: workbook(path, notes=NOTES, data=FRAME), ["u", "y"]),
}


@pytest.mark.parametrize("name", WRITERS)
def test_every_format_reads_alike_and_a_cut_file_is_named(name, tmp_path):
    write, columns = WRITERS[name]
    write(path := tmp_path / name)
    assert reading.numbers(reading.as_data(path), columns).tolist() == VALUES.tolist()
    path.write_bytes(path.read_bytes()[:-30])
    with pytest.raises(ValueError, match=f"{name} cannot be read as"):
        reading.numbers(reading.as_data(path), columns)


def test_a_sheet_is_chosen_when_several_fit(tmp_path):
    workbook(tmp_path / "a.xlsx", monday=FRAME, tuesday=2 * FRAME)
    data = reading.as_data(tmp_path / "a.xlsx")
    with pytest.raises(ValueError, match="set `sheet` to 'monday' or 'tuesday'"):
        reading.numbers(data, ["y"])
    table = reading.select(data, ["y"], Dialect(sheet="Tuesday"), rest=True)
    assert list(table.cells) == ["y", "u"]
    assert table.numbers(0).tolist() == (2 * Y).tolist()
    assert list(table.cells.index) == [3, 4, 5]


@pytest.mark.parametrize(
    ("name", "write", "message"),
    [
        ("a.pkl", lambda path: path.write_bytes(pickle.dumps(FRAME)), "is a pickle"),
        ("a.npy", lambda path: np.save(path, np.array([{}, {}])), "Object arrays"),
        ("b.npy", lambda path: path.write_bytes(pickle.dumps(VALUES)), "pickle"),
        ("a.h5", lambda path: path.write_bytes(b"\x89HDF\r\n"), "is an HDF5"),
        ("a.json.gz", lambda path: path.write_bytes(gzip.compress(b"[1]")), "is a JSON file"),
        ("a.xls", lambda path: path.write_bytes(b"\xd0\xcf\x11\xe0\0\0"), r"format \(.xls\)"),
        ("a.mat", lambda path: path.write_bytes(b"MATLAB 7.3 MAT-file"), "Matlab 7.3"),
        ("a.zip", lambda path: zipped(path, a=TEXT, b=TEXT), "holds 2 files"),
        ("a.npz", lambda path: np.savez(path, u=U, y=Y[:2]), "u has 3, y has 2"),
        ("b.npz", lambda path: np.savez(path, u=U + 1j, y=Y), "not a plain number"),
    ],
)
def test_what_is_not_read_is_refused_by_name(name, write, message, tmp_path):
    write(tmp_path / name)
    with pytest.raises(ValueError, match=f"{name}.*{message}"):
        reading.numbers(reading.as_data(tmp_path / name), ["u", "y"])


ZEROS = pd.DataFrame({"u": np.zeros(20_000)})


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.csv.gz", ZEROS.to_csv),
        ("a.npz", lambda path: np.savez_compressed(path, u=ZEROS["u"])),
        ("a.mat", lambda path: savemat(path, {"s": {"u": ZEROS.to_numpy()}}, do_compression=True)),
        ("a.xlsx", ZEROS[:2000].to_excel),
        ("a.parquet", lambda path: ZEROS.to_parquet(path, use_dictionary=False)),
    ],
)
def test_the_limit_counts_what_is_unpacked(name, write, tmp_path, monkeypatch):
    monkeypatch.setattr(files, "MAX_BYTES", 100_000)
    write(tmp_path / name)
    assert (tmp_path / name).stat().st_size < files.MAX_BYTES
    with pytest.raises(ValueError, match="larger than the limit"):
        reading.numbers(reading.as_data(tmp_path / name), ["u"])


@pytest.mark.skipif(not EMPS.exists(), reason="the EMPS data is not in ../shared")
def test_a_published_matlab_file():
    values = reading.numbers(reading.as_data(EMPS), ["t", "qm"])
    assert values.shape == (24_841, 2)
    assert np.diff(values[:, 0]) == pytest.approx(1e-3, rel=0.01)


def test_a_run_parses_a_file_once_and_not_in_its_workers(project):
    project.write("a.csv", TEXT.decode())
    project.write(
        "job.py",
        """
        import sweeps
        from sweeps.experiments import reading

        @sweeps.experiment(check=lambda given: reading.numbers(given["data"], ["y"]))
        def job(data: sweeps.Data, row: int):
            arrived = len(data.parsed)
            y = reading.numbers(data, ["y"])[row, 0]
            return {"y": y, "arrived": arrived, "in_the_end": len(data.parsed)}
        """,
    )
    spec = {"experiment": "job.py:job", "params": {"data": "a.csv"}, "grid": {"row": [0, 1, 2]}}
    trials = sweeps.run(spec, "out")
    assert trials["y"].tolist() == Y.tolist()
    assert set(trials["arrived"]) == set(trials["in_the_end"]) == {1}


@pytest.mark.parametrize("decimal", [None, ",", "."])
def test_a_workbooks_numbers_never_pass_through_text(tmp_path, decimal):
    typed = f"2{decimal or '.'}5"  # a cell of text among them
    frame = pd.DataFrame({"u": [1.234, 1234, typed], "y": [0.1 + 0.2, 1e-9, 12.345]})
    frame.to_excel(tmp_path / "a.xlsx", index=False)
    stored = pd.read_excel(tmp_path / "a.xlsx")["y"]
    for data in (reading.as_data(tmp_path / "a.xlsx"), reading.as_data(frame.assign(y=stored))):
        values = reading.numbers(data, ["u", "y"], Dialect(decimal=decimal))
        assert values.T.tolist() == [[1.234, 1234, 2.5], stored.tolist()]
