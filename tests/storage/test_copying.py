"""Mirrors and fetched copies follow their source, and touch nothing else."""

import os
import shutil
import signal
import time
from pathlib import Path

import pyarrow.fs
import pytest

import sweeps
from folders import add_trials, contents, flip, name, parts
from sweeps.storage import copying
from sweeps.storage.copying import Copier
from sweeps.storage.folder import Folder
from sweeps.storage.mirror import Mirror
from sweeps.storage.store import Store

USERS = [
    "files/notes.txt",
    f"files/{name(1)}/mine.txt",
    ".inputs/data.csv",
    "trials.parquet/README",
]


class Bucket(pyarrow.fs.FSSpecHandler):
    """A local folder that is written as an object store is: in streams, without making folders."""

    def __init__(self):
        self.local = pyarrow.fs.LocalFileSystem()

    def get_type_name(self):
        return "bucket"

    def open_output_stream(self, path, metadata):
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        return self.local.open_output_stream(path, compression=None)

    def get_file_info(self, paths):
        return self.local.get_file_info(paths)

    get_file_info_selector = get_file_info

    def open_input_file(self, path):
        return self.local.open_input_file(path)

    def delete_file(self, path):
        self.local.delete_file(path)


@pytest.fixture(params=["disk", "bucket"])
def target(request, tmp_path, monkeypatch):
    """Makes the `Folder` of tmp_path/copy anew."""
    monkeypatch.setattr(copying, "REWRITE_SECONDS", 0)

    def folder():
        opened = Folder((tmp_path / "copy").as_uri())
        if request.param == "bucket":
            opened.fs = pyarrow.fs.PyFileSystem(Bucket())
        return opened

    return folder


def results_in(folder):
    skipped = (".lock", ".index/.gitignore", ".staging/pending.json")
    return {path: data for path, data in contents(folder).items() if path not in skipped}


def test_a_copy_equals_its_source_and_keeps_the_users_files(tmp_path, target):
    copy, users = tmp_path / "copy", dict.fromkeys(USERS, b"mine")
    for path in users:
        (copy / path).parent.mkdir(parents=True, exist_ok=True)
        (copy / path).write_bytes(b"mine")
    with Store.open(tmp_path / "out") as store:
        copier = Copier(target())
        for x in range(1, 27):  # enough for parts to be merged
            add_trials(store, [x])
            with store.commit():
                store.set_checkpoint("running", x, bytes(x))
                store.add_files(name(1), {f"{x % 2}.partial": bytes(x), "last": bytes(x)})
            if x % 5 == 1:
                (copier := copier if x < 20 else Copier(target())).update(Folder(store.path))
                assert results_in(copy) == results_in(store.path) | users
        (again := Copier(target())).update(Folder(store.path))
        assert again.moved == 0
        store.archive()
        shutil.rmtree(store.path / "archive")
        copier.update(Folder(store.path))
    assert results_in(copy) == results_in(tmp_path / "out") | users


def test_a_copy_that_is_cut_short_is_the_old_one_and_is_finished_later(tmp_path, target):
    class Failing(Folder):
        def read(self, path):
            if path == "study.journal":  # all else but the manifest has been copied
                raise ConnectionError
            return super().read(path)

    with Store.open(tmp_path / "out") as store:
        for x in (1, 2, 3):
            add_trials(store, [x])
            with store.commit():
                store.set_checkpoint("running", x, bytes(x))
            if x == 2:
                with pytest.raises(ConnectionError):
                    Copier(target()).update(Failing(store.path))
                assert sweeps.load(tmp_path / "copy")["x"].tolist() == [1]
                assert Store(tmp_path / "copy").checkpoint_path("running").read_bytes() == bytes(1)
            else:
                Copier(target()).update(Folder(store.path))
    assert results_in(tmp_path / "copy") == results_in(tmp_path / "out")


def test_a_slow_mirror_still_gets_each_commits_checkpoint(tmp_path, monkeypatch):
    with Store.open(tmp_path / "out") as store:
        add_trials(store, [1])
        with store.commit():
            store.set_checkpoint("running", 1, b"one")
        download_many = Folder.download_many

        def overtaken(folder, paths):
            with store.commit():
                store.set_checkpoint("running", 2, b"two")
            download_many(folder, paths)

        monkeypatch.setattr(Folder, "download_many", overtaken)
        monkeypatch.setattr("sweeps.storage.mirror.SHORTEST_WAIT", 1000)
        with Mirror((tmp_path / "copy").as_uri(), store, print).following():
            assert Store(tmp_path / "copy").checkpoint_path("running").read_bytes() == b"one"
        assert list(contents(tmp_path / "copy/.checkpoints").values()) == [b"two"]
        assert not contents(tmp_path / "out/.staging")


def test_a_users_file_among_those_of_format_1_is_never_deleted(tmp_path):
    for folder in ("out", "copy"):
        shutil.copytree(Path(__file__).parents[1] / "formats/1/classify-kept", tmp_path / folder)
        (mine := min((tmp_path / folder / "files").iterdir()) / f"{folder}.txt").write_text("mine")
        with Store.open(tmp_path / folder) as store, store.commit():
            store.add_files(mine.parent.name, {"new.txt": b""})
        assert mine.exists()
    Copier(Folder(tmp_path / "copy")).update(Folder(tmp_path / "out"))
    assert mine.exists()


def mirrored(folder, url):
    with Store.open(folder) as store, Mirror(url, store, print).following():
        return sweeps.load(folder)["x"].tolist()


def test_a_folder_and_its_mirror_mend_each_other(tmp_path):
    out, copy = tmp_path / "out", tmp_path / "copy"
    with Store.open(out) as store:
        add_trials(store, [1])
        add_trials(store, [2])
    mirrored(out, copy.as_uri())
    flip(parts(out)[0])
    assert mirrored(out, copy.as_uri()) == [1, 2] and len(contents(out / "files")) == 2
    parts(copy)[0].unlink()
    mirrored(out, copy.as_uri())
    assert sweeps.load(copy)["x"].tolist() == [1, 2]
    flip(parts(copy)[0])
    assert mirrored(tmp_path / "new", copy.as_uri()) == [2]


def test_a_mirror_of_other_runs_or_of_itself_is_refused(tmp_path):
    for folder in "ab":
        with Store.open(tmp_path / folder) as store, store.commit() as manifest:
            manifest.runs.append({"id": folder})
    with pytest.raises(sweeps.SpecError, match="each hold runs"):
        mirrored(tmp_path / "a", (tmp_path / "b").as_uri())
    with pytest.raises(sweeps.SpecError, match="itself"):
        mirrored(tmp_path / "a", (tmp_path / "a").as_uri())


NOTEBOOK = """
import numpy, sweeps
TOKEN, OTHER = "first-secret", "second-secret"
def scale(x):
    return x * len(OTHER)
def train(x, data: sweeps.Data, function):
    return function(x) + len(TOKEN) + data.content.sum()
params = {"data": numpy.ones(2), "function": scale}
spec = {"experiment": train, "grid": {"x": [1]}, "params": params}
"""


def test_what_a_live_function_captured_stays_out_of_the_mirror(project):
    exec(NOTEBOOK, notebook := {"__name__": "__main__"})
    url = Path("copy").absolute().as_uri()
    for fresh in (False, True):
        (trial,) = sweeps.run(notebook["spec"], "out", mirror=url, fresh=fresh, workers=1)["trial"]
    assert any(b"first-secret" in content for content in contents("out").values())
    assert not any(b"-secret" in content for content in contents("copy").values())
    assert len(sweeps.load(next(Path("copy/archive").iterdir()))) == 1
    assert sweeps.stored(url, trial).arguments["data"].content.tolist() == [1, 1]
    with pytest.raises(sweeps.SpecError, match="lacks the function train"):
        sweeps.replay(url, trial)
    sweeps.run(notebook["spec"], "new", mirror=url)
    assert sweeps.load("new").equals(sweeps.load("out"))
    assert sweeps.replay("new", trial).metrics == {"value": 27}


def test_a_new_machine_goes_on_from_the_mirrors_checkpoint(project):
    def train(seed):
        state = sweeps.restore() or {"step": 0}
        began = state["step"]
        while state["step"] < 6:
            if state["step"] == 2 and not began:
                os.kill(driver, signal.SIGINT)
                while True:  # until the request to stop has come
                    time.sleep(0.05)
                    sweeps.log({"loss": 0}, checkpoint=state)
            state["step"] += 1
            sweeps.log({"loss": -state["step"]}, checkpoint=state)
        return {"began": began}

    driver, url = os.getpid(), Path("copy").absolute().as_uri()
    with pytest.raises(KeyboardInterrupt):
        sweeps.run({"experiment": train}, "lost", mirror=url, workers=1)
    logged = len(sweeps.load(url, "progress"))
    assert sweeps.run({"experiment": train}, "new", mirror=url, workers=1)["began"].item() == 2
    assert sweeps.load(url, "progress")["step"].tolist() == list(range(1, logged + 5))
    assert not contents("copy/.checkpoints") and not contents("new/.checkpoints")
