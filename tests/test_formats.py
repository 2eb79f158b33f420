"""Results that a release stored open whole in every later one. Never regenerate the folders."""

import shutil
from pathlib import Path

import pytest

import sweeps


@pytest.mark.parametrize(
    "old", sorted(Path(__file__).with_name("formats").iterdir()), ids=lambda p: p.name
)
def test_old_results_open_replay_and_resume(old, project):
    shutil.copytree(old, project.path, dirs_exist_ok=True)
    trials = sweeps.load("stored")
    assert trials.query("phase == 'grid'")["y"].tolist() == [0.25, 9]
    assert set(trials["phase"]) == {"grid", "search", "confirm"}
    assert len(sweeps.load("stored", "steps")) == 2 * len(trials)
    (best,) = sweeps.best("stored").itertuples()
    assert (
        best.x == 1
        and sweeps.replay("stored", best.trial).files == sweeps.stored("stored", best.trial).files
    )
    for spec in ("grid.yaml", "search.yaml"):
        sweeps.run(spec, "stored")
    assert sweeps.load("stored").equals(trials) and len(sweeps.load("stored", "candidates")) == 3
