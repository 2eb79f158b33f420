"""Damage is never silent and never final: `load` refuses, `show` names it, `run` mends it."""

import os
import shutil
from pathlib import Path

import pandas as pd
import pytest

import sweeps
from folders import add_trials, contents, flip, name, parts
from sweeps.results import Run
from sweeps.storage.folder import Folder
from sweeps.storage.store import Store

HARMS = {
    "flipped": flip,
    "cut short": lambda path: os.truncate(path, path.stat().st_size // 2),
    "emptied": lambda path: os.truncate(path, 0),
    "missing": Path.unlink,
}


@pytest.fixture
def folder(tmp_path):
    """Three commits of two trials. `first.json` beside it is the manifest after the first."""
    with Store.open(tmp_path / "out") as store:
        add_trials(store, [1, 2])
        shutil.copy(store.path / "sweep.json", tmp_path / "first.json")
        add_trials(store, [3, 4])
        add_trials(store, [5, 6])
    return tmp_path / "out"


def reopen(folder):
    """What opening it for writing says. A second opening has nothing to add."""
    said = []
    with Store.open(folder, said.append):
        pass
    with Store.open(folder, pytest.fail):
        return "\n".join(said)


def assert_holds(folder, xs):
    ids = [name(x) for x in xs]
    assert sweeps.load(folder)["x"].tolist() == xs
    assert sorted(pd.read_parquet(folder / "trials.parquet")["x"]) == xs
    assert sweeps.load(folder, "curve")["trial"].tolist() == sorted(ids * 2)
    assert sorted(path.name for path in (folder / "files").iterdir()) == sorted(ids)


def test_a_flipped_bit_anywhere_in_a_part_is_found(folder):
    part = parts(folder)[1]
    for at in range(0, part.stat().st_size, 23):
        flip(part, at)
        with pytest.raises(sweeps.SweepError, match=f"{part.name} is damaged"):
            Folder(folder).table("trials", ["y"])
        flip(part, at)


@pytest.mark.parametrize("table", ["trials", "curve"])
@pytest.mark.parametrize("harm", HARMS)
def test_a_damaged_part_is_named_and_its_trials_are_set_aside(folder, table, harm):
    HARMS[harm](part := parts(folder, table)[1])
    left = part.read_bytes() if part.exists() else None
    with pytest.raises(sweeps.SweepError, match=part.name):
        sweeps.load(folder, table)
    run = Run(folder, lenient=True)
    assert set(run.load(table)["trial"]) == {name(x) for x in [1, 2, 5, 6]}
    assert [part.name in line for line in run.damaged] == [True]

    assert part.name in reopen(folder)
    assert_holds(folder, [1, 2, 5, 6])
    (archive,) = (folder / "archive").iterdir()
    assert contents(archive).get(f"damaged/{table}.parquet/{part.name}") == left
    assert sorted(contents(archive / "files").values()) == [b"3", b"4"]

    with Store.open(folder) as store:  # redone, they can be lost and found again
        add_trials(store, [3, 4])
    HARMS[harm](parts(folder, table)[0])
    reopen(folder)
    assert_holds(folder, [3, 4, 5, 6])


def test_with_every_part_lost_there_are_no_trials(folder):
    shutil.rmtree(folder / "trials.parquet")
    run = Run(folder, lenient=True)
    assert run.trials.empty and len(run.damaged) == 3
    reopen(folder)
    assert sweeps.load(folder).empty and sweeps.load(folder, "curve").empty


def test_without_the_index_the_neighbours_of_a_damaged_part_go_too(folder):
    shutil.rmtree(folder / ".index")
    parts(folder, "curve")[1].unlink()
    reopen(folder)
    left = sweeps.load(folder)["x"].tolist()
    assert len(left) == 2 and not {3, 4} & set(left)
    assert_holds(folder, left)


@pytest.mark.parametrize("lost", [".index", ".index/files", ".index/rows"])
def test_a_lost_index_is_made_again(folder, lost):
    shutil.rmtree(folder / lost)
    assert reopen(folder) == ""
    parts(folder, "curve")[0].unlink()
    reopen(folder)
    assert_holds(folder, [3, 4, 5, 6])


@pytest.mark.parametrize("content", [None, b"", b"<<<<<<< HEAD", "older"])
def test_a_lost_damaged_or_older_manifest_costs_nothing(folder, content):
    (folder / "sweep.json").unlink()
    if content is not None:
        older = (folder.parent / "first.json").read_bytes()
        (folder / "sweep.json").write_bytes(older if content == "older" else content)
    assert_holds(folder, [1, 2, 3, 4, 5, 6])
    assert "spare copy" in reopen(folder)
    shutil.rmtree(folder / ".index")
    assert_holds(folder, [1, 2, 3, 4, 5, 6])


def test_what_an_older_manifest_without_a_spare_does_not_list_is_archived(folder):
    shutil.copy(folder.parent / "first.json", folder / "sweep.json")
    shutil.rmtree(folder / ".index")
    with pytest.warns(UserWarning, match="older than some parts"):
        sweeps.load(folder)
    assert "4 more trials" in reopen(folder)
    assert_holds(folder, [1, 2])
    assert_holds(next((folder / "archive").iterdir()), [3, 4, 5, 6])


def test_trials_without_any_manifest_are_read_and_then_archived(folder):
    (folder / "sweep.json").unlink()
    shutil.rmtree(folder / ".index")
    assert_holds(folder, [1, 2, 3, 4, 5, 6])
    assert Run(folder).varying == ["x"]
    assert "is lost" in reopen(folder)
    assert sweeps.load(folder).empty
    assert_holds(next((folder / "archive").iterdir()), [1, 2, 3, 4, 5, 6])


def test_damage_beside_a_lost_manifest_does_not_block_a_run(folder):
    shutil.rmtree(folder / ".index")
    (folder / "sweep.json").write_text("{")
    flip(parts(folder, "curve")[0])
    reopen(folder)
    (archive,) = (folder / "archive").iterdir()
    assert len(sweeps.load(archive)) == 6 and contents(archive)["damaged/sweep.json"] == b"{"


def test_a_damaged_shard_costs_only_its_own_trial(folder):
    content = parts(folder, "curve")[0].read_bytes()
    with Store.open(folder) as store, store.commit() as manifest:
        for trial in ("harmed", "sound"):
            manifest.staged[trial] = {n: {"parts": {"curve": store.stage(content)}} for n in "01"}
    flip(folder / ".staging" / manifest.staged["harmed"]["0"]["parts"]["curve"])
    reopen(folder)
    assert list(Store(folder).manifest.staged) == ["sound"]
    assert len(contents(folder / ".staging")) == 2
    assert_holds(folder, [1, 2, 3, 4, 5, 6])


@pytest.mark.parametrize("harm", ["cut short", "missing"])
def test_a_checkpoint_that_is_not_whole_is_never_used(folder, harm):
    with Store.open(folder) as store, store.commit():
        store.set_checkpoint("harmed", 3, b"0123456789")
        store.set_checkpoint("sound", 3, b"0123456789")
    HARMS[harm](Store(folder).checkpoint_path("harmed"))
    assert f"is {harm}" in reopen(folder)
    assert list(Store(folder).manifest.checkpoints) == ["sound"]


def train(x, seed):
    for step in range(3):
        sweeps.log({"loss": x - step})
    print("trained", x)
    return sweeps.Result({"y": x * seed}, {"own": {"z": [x, x]}}, {"x.txt": str(x)})


def test_a_run_redoes_the_trials_of_any_damaged_table(project, capsys):
    spec, tables = {"experiment": train, "grid": {"x": [1, 2]}}, ["own", "progress", "printed"]

    def everything():
        rows = [
            sweeps.load("out").drop(columns="seconds"),
            *(sweeps.load("out", t) for t in tables),
        ]
        return [each.to_dict("list") for each in rows], contents("out/files")

    sweeps.run(spec, "out", workers=1)
    sweeps.run(spec, "out", workers=1, set={"grid.x": [1, 2, 3]})
    clean = everything()
    for table in ["trials", *tables]:
        flip(part := parts("out", table)[0])
        if table == "trials":
            sweeps.show("out")
            assert part.name in "".join(capsys.readouterr())
        sweeps.run(spec, "out", workers=1, set={"grid.x": [1, 2, 3]})
        assert everything() == clean

    shutil.rmtree("out/.inputs")
    run = Run("out")
    assert len(run.trials) == 3 and ".inputs" in run.damaged[0]
