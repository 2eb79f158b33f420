"""Folders of format 2 open whole, and their sweeps go on. Never regenerate them.

Release 0.2.0 wrote them. In their manifests, the project's path was then set to ".", and the
paths of that checkout were taken out. expected.json is what that release read from them.
"""

import hashlib
import json
import shutil
from pathlib import Path

import pandas as pd
import pytest

import sweeps
from sweeps.results.loading import Run

FORMAT_2 = Path(__file__).with_name("formats") / "2"
EXPECTED = json.loads((FORMAT_2 / "expected.json").read_text())
NETWORKS = [name for name, expected in EXPECTED.items() if "prediction" in expected]


@pytest.fixture(autouse=True)
def released(project):
    shutil.copytree(FORMAT_2, project.path, dirs_exist_ok=True)


def assert_rows_kept(before, folder):
    before = before.reset_index(drop=True)
    after = sweeps.load(folder).set_index("trial").loc[before["trial"]].reset_index()
    pd.testing.assert_frame_equal(after[before.columns], before, check_exact=True)


@pytest.mark.parametrize("name", EXPECTED)
def test_every_table_and_file_is_as_the_release_read_it(name):
    for table, expected in EXPECTED[name]["tables"].items():
        frame = sweeps.load(name, table)[expected["columns"]]
        text = frame.to_json(orient="split", index=False, double_precision=15)
        assert json.loads(text) == expected, table
    found = {
        f"files/{trial}/{file}": hashlib.sha256(content).hexdigest()[:16]
        for trial in sweeps.load(name)["trial"]
        for file, content in sweeps.stored(name, trial).files.items()
    }
    assert found == EXPECTED[name]["files"]


@pytest.mark.parametrize("name", ["paused", "command", "objective", "classify"])
def test_it_is_shown_and_reported(name, capsys):
    sweeps.show(name)
    assert "trial" in capsys.readouterr().out
    assert sweeps.load(name)["trial"][0] in sweeps.report(name)[0].read_text()


@pytest.mark.parametrize("name", NETWORKS)
def test_kept_weights_predict_what_they_did(name):
    expected = EXPECTED[name]["prediction"]
    predicted = sweeps.predict(name, expected["data"]).tail(2).reset_index(drop=True)
    pd.testing.assert_frame_equal(
        predicted, pd.DataFrame(expected["last rows"]), check_dtype=False, rtol=1e-4
    )


def test_paused_candidates_go_on_from_their_checkpoints():
    before, paused = sweeps.load("paused"), Run("paused").manifest.checkpoints
    after = sweeps.run("paused.yaml", "paused", set={"search.total_steps": 90})
    assert_rows_kept(before.query("status == 'ok'"), "paused")
    resumed = after[after["trial"].isin(paused) & (after["began"] > 0)]
    assert len(resumed) and "failed" not in set(after["status"])
    steps = sweeps.load("paused", "progress")
    for trial in resumed["trial"]:
        own = steps[steps["trial"] == trial]
        assert own["began"].iloc[paused[trial]["step"] :].min() >= paused[trial]["step"]
        history = Path("paused/files", trial, "history.txt").read_text()
        assert history.split() == [str(step) for step in own["step"]]


def test_a_command_extends():
    before = sweeps.load("command")
    after = sweeps.run("command.yaml", "command", set={"grid.x": [1, 2, 3]})
    assert after["loss"].tolist() == [6.5, 8, 9.5] and after["revision"].nunique() == 1
    assert_rows_kept(before, "command")


def test_an_optuna_study_goes_on():
    before = sweeps.load("objective").query("phase == 'search'")
    after = sweeps.run("objective.yaml", "objective", set={"search.candidates": 9})
    assert (after["phase"] == "search").sum() == 9 and set(after["status"]) == {"ok"}
    assert_rows_kept(before, "objective")


@pytest.mark.parametrize(
    ("name", "edited"),
    [("command", "scale.txt"), ("paused", "offsets/a.txt"), ("paused", "offsets/new.txt")],
)
def test_what_its_trials_read_is_still_watched(name, edited):
    Path(edited).write_text("7")
    with pytest.raises(sweeps.SpecError, match=Path(edited).parts[0]):
        sweeps.run(f"{name}.yaml", name)
