"""Results that a release stored open whole in every later one. Never regenerate the folders.

They were written by the release itself; only `spec_folder` was then set to ".". Their numbers
also tie each built-in to its revision: results that change need a new one. formats/revisions.json
does that for today's revisions. Add to it for a new one, and never change what it has.
"""

import json
import shutil
import sys
from pathlib import Path

import pandas as pd
import pytest

import sweeps
from sweeps import catalog
from sweeps.results.loading import metric_names

FORMAT_1 = Path(__file__).with_name("formats") / "1"
BUILT_INS = ["latching", "classify", "classify-kept", "identify", "surface"]
PREDICTIONS = json.loads((FORMAT_1 / "predictions.json").read_text())
REVISIONS = json.loads(FORMAT_1.with_name("revisions.json").read_text())
CLOSE = 1e-4  # sums in float32 depend on the width of the CPU's vectors


@pytest.fixture(autouse=True)
def released(project):
    shutil.copytree(FORMAT_1, project.path, dirs_exist_ok=True)


def assert_kept(before, folder):
    """Every cell is as it was. Columns and rows may have been added."""
    after = sweeps.load(folder).set_index("trial").loc[before["trial"]].reset_index()
    pd.testing.assert_frame_equal(after[before.columns], before, check_exact=True)


def test_a_grid_and_a_search_open_replay_and_resume():
    trials = sweeps.load("stored")
    assert trials.query("phase == 'grid'")["y"].tolist() == [0.25, 9]
    assert set(trials["phase"]) == {"grid", "search", "confirm"}
    assert len(sweeps.load("stored", "steps")) == 2 * len(trials)
    (best,) = sweeps.best("stored").itertuples()
    assert best.x == 1
    assert sweeps.replay("stored", best.trial).files == sweeps.stored("stored", best.trial).files
    for spec in ("grid.yaml", "search.yaml"):
        sweeps.run(spec, "stored")
    assert sweeps.load("stored").equals(trials) and len(sweeps.load("stored", "candidates")) == 3


@pytest.mark.parametrize("name", BUILT_INS)
def test_a_built_in_gives_the_numbers_of_its_revision(name):
    trials = sweeps.load(name)
    assert set(trials["status"]) == {"ok"}
    for _, row in trials.iterrows():
        stored = row[metric_names(trials)].dropna().to_dict()
        replayed = sweeps.replay(name, row["trial"]).metrics
        assert {key: replayed[key] for key in stored} == pytest.approx(stored, rel=CLOSE)


@pytest.mark.parametrize("name", catalog.EXPERIMENTS)
def test_a_built_in_still_gives_the_numbers_of_the_revision_that_it_declares(name):
    trials = sweeps.run({"experiment": name, **REVISIONS[name]["spec"]}, "new", workers=1)
    (revision,) = set(trials["revision"])
    assert revision in REVISIONS[name]["metrics"], f"add its numbers: {trials.to_dict('list')}"
    for metric, expected in REVISIONS[name]["metrics"][revision].items():
        assert trials[metric].tolist() == pytest.approx(expected, rel=CLOSE), metric


def test_the_shards_of_a_surface_are_replayed_in_order():
    trial = sweeps.load("surface").dropna(subset="around")["trial"].item()
    cells = sweeps.load("surface", "cells", filters=[("trial", "==", trial)]).drop(columns="trial")
    assert len(cells) == 3 * 51
    pd.testing.assert_frame_equal(
        sweeps.replay("surface", trial).tables["cells"], cells, rtol=CLOSE
    )


@pytest.mark.parametrize("name", PREDICTIONS)
def test_a_network_predicts_what_it_did(name):
    expected = pd.DataFrame(PREDICTIONS[name]["last rows"])
    predicted = sweeps.predict(name, PREDICTIONS[name]["data"]).tail(2).reset_index(drop=True)
    pd.testing.assert_frame_equal(predicted, expected, check_dtype=False, rtol=CLOSE)


@pytest.mark.parametrize("name", BUILT_INS)
def test_a_built_in_resumes_and_extends(name):
    before = sweeps.load(name)
    assert sorted(sweeps.run(f"{name}.yaml", name)["trial"]) == sorted(before["trial"])
    extended = sweeps.run(f"{name}.yaml", name, set={"repeats": 2})
    assert extended["status"].tolist() == ["ok"] * 2 * len(before)
    assert len(sweeps.load(name)) == len(extended)
    assert_kept(before, name)


def test_a_live_function_gives_back_its_data():
    arguments = sweeps.stored("live", sweeps.load("live")["trial"][0]).arguments
    assert arguments["table"].content.to_dict("list") == {"x": [1, 2], "s": ["a", "b"]}
    assert arguments["weights"].tolist() == [1, 1] and arguments["shape"] == (2, 1)


@pytest.mark.skipif(sys.version_info[:2] != (3, 11), reason="it is stored as 3.11's bytecode")
def test_a_live_function_replays_resumes_and_extends():
    before = sweeps.load("live")
    replayed = sweeps.replay("live", before["trial"][1]).metrics
    assert replayed == {"total": 36, "shape_is_tuple": True}
    notebook = {"__name__": "__main__"}
    exec(compile(Path("live.py").read_text(), "live.py", "exec"), notebook)
    assert sweeps.run(notebook["spec"], "live", set={"repeats": 2})["total"].sum() == 2 * (18 + 36)
    assert len(sweeps.load("live")) == 4
    assert_kept(before, "live")


def test_trials_are_dropped_from_a_released_folder_or_found_damaged_and_redone():
    before = sweeps.load("surface", "cells")
    min(Path("surface/cells.parquet").iterdir()).write_bytes(b"")
    sweeps.run("surface.yaml", "surface", workers=1)
    pd.testing.assert_frame_equal(sweeps.load("surface", "cells"), before, rtol=CLOSE)

    best = sweeps.best("stored")["x"].item()
    dropped = sweeps.drop("stored", f"x == {best} and phase != 'grid'")
    assert len(list(Path(dropped.archive, "files").iterdir())) == len(dropped.trials)
    sweeps.run("search.yaml", "stored", workers=1)
    assert sweeps.best("stored")["x"].item() == best
    assert set(dropped.trials) < set(sweeps.load("stored")["trial"])
