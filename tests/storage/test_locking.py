"""One writer at a time, also where `flock` is missing or holds on one machine only."""

import errno
import fcntl
import json
import shutil
import socket

import pytest

import sweeps
from folders import add_trials
from sweeps.storage import locking
from sweeps.storage.store import Store


@pytest.fixture
def no_flock(monkeypatch):
    def flock(*_):
        raise OSError(errno.ENOLCK, "No locks available")

    monkeypatch.setattr(fcntl, "flock", flock)


def assert_in_use(folder):
    with pytest.raises(sweeps.SpecError, match="in use by another run"), Store.open(folder):
        pass


def test_a_second_writer_is_refused_but_a_copy_is_free(tmp_path):
    with Store.open(tmp_path / "a") as store:
        add_trials(store, [1])
        assert_in_use(tmp_path / "a")
        with Store.open(shutil.copytree(tmp_path / "a", tmp_path / "b")) as copy:
            add_trials(copy, [2])
    assert len(sweeps.load(tmp_path / "b")) == 2


def test_without_flock_a_writer_here_or_on_another_machine_is_noticed(
    tmp_path, no_flock, monkeypatch
):
    monkeypatch.setattr(locking, "BEAT_SECONDS", 0.02)
    monkeypatch.setattr(locking, "SILENT_BEATS", 1000)
    with Store.open(tmp_path):
        assert_in_use(tmp_path)
        monkeypatch.setattr(socket, "gethostname", lambda: "another")
        assert_in_use(tmp_path)
    with Store.open(tmp_path) as store:
        add_trials(store, [1])


def test_a_silent_writer_is_replaced_and_then_writes_no_more(tmp_path, no_flock, monkeypatch):
    with Store.open(tmp_path) as first:
        add_trials(first, [1])
        first.lock.released.set()  # as if its machine were suspended
        monkeypatch.setattr(locking, "BEAT_SECONDS", 0.02)
        monkeypatch.setattr(socket, "gethostname", lambda: "another")
        with Store.open(tmp_path) as second:
            add_trials(second, [2])
            assert json.loads((tmp_path / ".lock").read_text())["host"] == "another"
            with pytest.raises(sweeps.SweepError, match="taken over"):
                add_trials(first, [3])
        with pytest.raises(sweeps.SweepError, match="taken over"):
            add_trials(first, [3])
    assert sweeps.load(tmp_path)["x"].tolist() == [1, 2]
