"""`sweeps.drop`."""

from pathlib import Path

import pytest

import sweeps
from folders import add_trials, contents, name, parts
from sweeps.storage.store import Store


def train(x: float, seed):
    state = sweeps.restore() or {"step": 0}
    while state["step"] < 9:
        state["step"] += 1
        sweeps.log({"loss": (x - 0.3) ** 2 + 1 / state["step"]}, checkpoint=state)
    return sweeps.Result({"loss": (x - 0.3) ** 2 + 1 / 9}, {"own": {"z": [x]}}, {"x.txt": str(x)})


def everything(folder, tables):
    rows = [sweeps.load(folder).drop(columns="seconds"), *(sweeps.load(folder, t) for t in tables)]
    return [each.to_json() for each in rows], contents(f"{folder}/files")


def test_dropped_trials_are_archived_whole_and_run_again(project):
    spec, tables = {"experiment": train, "grid": {"x": [1, 2, 3]}}, ["own", "progress"]
    sweeps.run(spec, "out", workers=1)
    clean, sequence = everything("out", tables), Store(Path("out")).manifest.sequence
    dropped = sweeps.drop("out", "loss > 1")
    assert str(dropped) == f"Dropped 2 trials, now in {dropped.archive}"
    assert Store(Path("out")).manifest.sequence == sequence + 1
    for folder, xs in ("out", [1]), (dropped.archive, [2, 3]):
        assert sweeps.load(folder)["x"].tolist() == xs == sorted(sweeps.load(folder, "own")["z"])
        assert len(sweeps.load(folder, "progress")) == 9 * len(xs)
        assert len(contents(f"{folder}/files")) == len(xs) == len(sweeps.summarize(folder))
    assert sweeps.replay(dropped.archive, dropped.trials[0]).files == {"x.txt": b"2.0"}
    sweeps.run(spec, "out", workers=1)
    assert everything("out", tables) == clean


def test_nothing_is_dropped_by_a_wrong_condition_or_during_a_run(tmp_path):
    with Store.open(tmp_path / "out") as store:
        add_trials(store, [1, 2])
        with pytest.raises(sweeps.SpecError, match="in use"):
            sweeps.drop(store.path, "x == 1")
    before = contents(store.path)
    assert "nothing was dropped" in str(sweeps.drop(store.path, "x > 5"))
    for folder, where in (store.path, "z > 1"), (store.path, ""), (tmp_path / "none", "x > 0"):
        with pytest.raises(sweeps.SpecError):
            sweeps.drop(folder, where)
    assert contents(store.path) == before and not (tmp_path / "none").exists()
    assert sweeps.drop(store.path, "x > 0").trials == [name(1), name(2)]
    assert sweeps.load(store.path).empty


@pytest.mark.parametrize("steps", [{}, {"max_steps": 9}], ids=["whole", "stopping"])
def test_a_search_ends_as_before_after_a_drop_or_damage(project, steps):
    search = {"space": {"x": {"low": 0, "high": 1}}, "minimize": "loss", "candidates": 8, **steps}
    spec = {"experiment": train, "search": search}

    def outcome():
        sweeps.run(spec, "out", workers=1)
        candidates = sweeps.load("out", "candidates")[["number", "x", "state", "score"]]
        return everything("out", ["progress"]), candidates.to_json(), sweeps.best("out")["x"].item()

    clean = outcome()
    dropped = sweeps.drop("out", f"x == {clean[2]!r} or candidate == 0")
    gone = set(dropped.trials)
    candidates = sweeps.load("out", "candidates")
    assert len(candidates) == 8 and gone.isdisjoint(candidates["trials"].explode())
    assert candidates.query("state == 'dropped'")["score"].isna().tolist()[0]
    assert clean[2] not in sweeps.best("out").get("x", [])
    for folder in ("out", dropped.archive):
        sweeps.show(folder)
    assert outcome() == clean
    for table in ("trials", "progress", "candidates"):
        parts("out", table)[0].unlink()
        assert outcome() == clean
