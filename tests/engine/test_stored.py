"""`stored` and `predict` run nothing that a folder names, and never give another network."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest

import sweeps
from sweeps.engine.rebuilding import NotLoaded
from sweeps.storage.store import Store

FORMAT_1 = Path(__file__).parents[1] / "formats" / "1"
MARKING = "open({marker!r}, 'w').close()\ndef train(**_): pass"


class Marking:
    """Unpickling it leaves the file `marker`."""

    def __reduce__(self):
        return open, (str(Path("marker").absolute()), "w")


@pytest.fixture(autouse=True)
def released(project):
    shutil.copytree(FORMAT_1, project.path, dirs_exist_ok=True)
    project.write("theirs.py", MARKING.format(marker=str(project.path / "marker")))
    yield
    assert not Path("marker").exists()


def first(folder):
    return sweeps.load(folder)["trial"][0]


def set_column(folder, name, change):
    with Store.open(Path(folder)) as store, store.commit():
        store.transform(
            "trials", lambda t: t.set_column(t.column_names.index(name), name, change(t[name]))
        )


def test_pickles_that_are_not_plain_data_are_left_alone():
    for path in Path("live/.inputs").glob("*.[pv]*"):
        path.write_bytes(pickle.dumps(Marking()))
    trial = sweeps.stored("live", first("live"))
    assert trial.arguments["shape"] == [2, 1] and isinstance(trial.arguments["table"], NotLoaded)

    expected = sweeps.predict("classify", "words.csv")
    Path("classify/.inputs/0123456789abcdef.values").write_bytes(pickle.dumps(Marking()))
    assert sweeps.predict("classify", "words.csv").equals(expected)


@pytest.mark.parametrize(
    "change", [{"experiment": "theirs.py:train"}, {"command": "touch marker"}, {"pickle": "theirs"}]
)
def test_a_folder_that_claims_to_be_a_built_in_runs_nothing(change):
    manifest = json.loads(Path("classify/sweep.json").read_text())
    manifest["spec"] |= change
    Path("classify/sweep.json").write_text(json.dumps(manifest))
    Path("classify/.inputs/theirs").write_bytes(pickle.dumps(Marking()))
    assert sweeps.stored("classify", first("classify")).arguments["hidden"] == 4
    with pytest.raises(sweeps.SpecError, match="only `replay` runs"):
        sweeps.predict("classify", "words.csv")


def test_a_cell_that_a_folder_names_is_not_imported():
    spec = {"experiment": "latching", "params": {"length": 12, "key_length": 4, "max_epochs": 1}}
    (trial,) = sweeps.run(spec, "new", workers=1)["trial"]
    set_column("new", "cell", lambda _: pa.array(["theirs.py:train"]))
    with pytest.raises(sweeps.SpecError, match="is code"):
        sweeps.stored("new", trial)


def test_retraining_that_gives_other_metrics_is_refused():
    for folder in ("classify", "classify-kept"):
        set_column(folder, "train_mse", lambda column: pc.multiply(column, 1.001))
    assert len(sweeps.predict("classify-kept", "words.csv"))
    with pytest.raises(sweeps.SweepError, match="gives another result: train_mse"):
        sweeps.predict("classify", "words.csv")


def test_without_its_inputs_a_trial_uses_the_original_data_only_if_unchanged():
    expected = sweeps.predict("classify", "words.csv")
    for folder in ("classify", "classify-kept", "live"):
        shutil.rmtree(f"{folder}/.inputs")
    assert sweeps.predict("classify", "words.csv").equals(expected)
    shutil.copy("words.csv", "new.csv")
    Path("words.csv").write_text(Path("words.csv").read_text().replace("a", "b"))
    assert sweeps.predict("classify-kept", "new.csv").equals(expected)
    with pytest.raises(sweeps.SpecError, match="no sound copy of data"):
        sweeps.predict("classify", "new.csv")


def test_a_functions_arguments_and_files_come_back_without_it(project):
    project.write(
        "own.py",
        """
        import sweeps
        def train(data: sweeps.Data, rate, shape=(1, 2), **more):
            return sweeps.Result({"names": sorted(more)}, files={"deep/rate.txt": str(rate)})
        """,
    )
    params = {"data": np.arange(3), "rate": 2, "extra": "words.csv"}
    (trial,) = sweeps.run({"experiment": "own.py:train", "params": params}, "out")["trial"]
    assert sweeps.replay("out", trial).metrics == {"names": ["extra"]}
    shutil.copy("theirs.py", "own.py")
    found = sweeps.stored("out", trial[:6])
    assert found.arguments["data"].content.tolist() == [0, 1, 2]
    assert (found.arguments["rate"], found.file("deep/rate.txt")) == (2, b"2")
    with pytest.raises(sweeps.SpecError, match="only `replay` runs"):
        found.file("other.txt")
