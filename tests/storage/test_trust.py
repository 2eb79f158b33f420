"""Only this user's own record makes a folder trusted, and only plain data loads without it."""

import datetime
import json
import pickle
import shutil
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import sweeps
from sweeps.storage import trust
from sweeps.storage.manifest import Manifest
from sweeps.storage.pickles import NotPlainError, load_plain
from sweeps.storage.store import Store


def make(folder):
    with Store.open(folder) as store, store.commit() as manifest:
        manifest.spec, manifest.spec_folder = {"views": ["mine.py:view"]}, "/project"
    return folder


def test_trust_is_for_one_folder_at_one_place_with_the_views_it_named(tmp_path, monkeypatch):
    folder = make(tmp_path / "own")
    assert not trust.trusted(folder)
    trust.grant(folder)
    (tmp_path / "link").symlink_to(folder)
    assert all(map(trust.trusted, [folder, folder.as_uri(), tmp_path / "link"]))
    assert not trust.trusted(shutil.copytree(folder, tmp_path / "sent"))

    manifest = json.loads((folder / "sweep.json").read_text())
    for change in {"spec": {"views": ["theirs.py:view"]}}, {"spec_folder": "."}:
        (folder / "sweep.json").write_text(json.dumps(manifest | change))
        assert not trust.trusted(folder)
    shutil.rmtree(folder)
    assert not trust.trusted(make(folder))

    trust.grant(folder)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path / "another user"))
    assert not trust.trusted(folder)


def test_a_submitted_sweeps_mirror_is_trusted_before_it_exists(tmp_path):
    trust.grant(
        tmp_path.as_uri(), Manifest(spec={"views": ["mine.py:view"]}, spec_folder="/project")
    )
    assert trust.trusted(make(tmp_path))


FRAME = pd.DataFrame(
    {
        "text": ["a", None],
        "objects": [np.ones(2), (1, 2)],
        "kind": pd.Categorical(["a", "b"]),
        "gaps": pd.array([1, None], "Int64"),
        "arrow": pd.array([1.5, None], "double[pyarrow]"),
        "time": pd.date_range("2020", periods=2, tz="UTC"),
        "local": pd.date_range("2020", periods=2, tz="Europe/Berlin"),
        "span": pd.to_timedelta([1, None], "s"),
        "month": pd.period_range("2020-01", periods=2, freq="M"),
        "bin": pd.cut([1, 2], 2),
    }
)
PLAIN = [
    FRAME,
    FRAME.set_index(["text", "kind"]),
    FRAME["gaps"].set_axis(pd.date_range("2020", periods=2, freq="h")),
    FRAME["gaps"].set_axis(pd.date_range("2020", periods=2, freq="MS")),
    [np.arange(6).reshape(2, 3).T[::2], np.float32(1), np.array(["a"]), np.array([[1], 2], object)],
    {
        1: (
            range(3),
            {2},
            1j,
            Decimal(1),
            Path("a"),
            datetime.date(2020, 1, 1),
            pd.Timestamp(0),
            pd.NaT,
        )
    },
    sweeps.Data("0", "name", b"content"),
]


@pytest.mark.parametrize("value", PLAIN, ids=lambda value: type(value).__name__)
def test_plain_data_loads(value):
    assert repr(load_plain(pickle.dumps(value, 5))) == repr(value)


@pytest.mark.parametrize(
    "name",
    [
        "os system",
        "builtins eval",
        "numpy load",
        "pandas read_pickle",
        "pandas DataFrame.eval",
        "numpy.f2py.__main__ dtype",
        "sweeps.api run",
        "cloudpickle.cloudpickle _make_function",
    ],
)
def test_a_pickle_that_names_anything_else_is_refused(name):
    with pytest.raises(NotPlainError, match="it names"):
        load_plain(b"c" + name.replace(" ", "\n").encode() + b"\n.")


def test_a_method_is_not_plain_data():
    with pytest.raises(NotPlainError, match="attribute eval"):
        load_plain(pickle.dumps(FRAME.eval))
