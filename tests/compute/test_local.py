"""The private Ray: kept between sweeps, out of the user's way, and gone when it should be."""

import os
import signal
import subprocess
import sys
import threading
from pathlib import Path

import psutil
import pytest
import ray

import sweeps
from hosts import until
from sweeps.compute import keeping, limits, local

PROBE = """
    import os, psutil
    def probe():
        (actor, *_) = [p.pid for p in psutil.Process().parents() if "ray::" in p.cmdline()[0]]
        return {{"code": {code}, "actor": actor, "mood": os.environ.get("MOOD", ""),
                "threads": os.environ["OMP_NUM_THREADS"], "note": open("note").read(),
                "gpu": os.environ.get("CUDA_VISIBLE_DEVICES")}}
"""


def ray_processes(parent=None):
    """The private Ray of a process: its two servers, and all that they have started."""
    children = psutil.Process(parent).children()
    servers = [child for child in children if child.name() in ("raylet", "gcs_server")]
    return [each for server in servers for each in (server, *server.children(recursive=True))]


def raylet():
    (found,) = [process for process in ray_processes() if process.name() == "raylet"]
    return found


def have_ended(processes):
    def ended(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    return all(map(ended, processes))


@pytest.fixture
def probe(project):
    """Runs a one-trial sweep, and gives its row."""
    project.write("probe.py", PROBE.format(code=1))
    project.write("note", "first")
    outs = iter(range(99))

    def run(**more):
        rows = sweeps.run({"experiment": "probe.py:probe", **more}, f"out{next(outs)}", workers=1)
        assert list(rows["status"]) == ["ok"], rows["error"][0]
        return rows.iloc[0]

    return run


def test_a_later_sweep_has_the_same_actor_and_nothing_stale(probe, project, monkeypatch):
    first = probe()
    assert (first.code, first.mood, first.note, first.threads) == (1, "", "first", "1")

    project.write("moved/probe.py", PROBE.format(code=2))
    project.write("moved/note", "second")
    monkeypatch.chdir("moved")
    monkeypatch.setenv("MOOD", "calm")
    cores = min(limits.cores(), 2)
    second = probe(resources={"cpus": cores})
    assert (second.code, second.mood, second.note) == (2, "calm", "second")
    assert second.threads == str(cores)

    project.write("moved/probe.py", PROBE.format(code=3))
    monkeypatch.delenv("MOOD")
    third = probe()
    assert (third.code, third.mood, third.threads) == (3, "", "1")
    assert first.actor == second.actor == third.actor


def test_it_holds_no_data_between_sweeps(project):
    project.write("size.py", "import sweeps\ndef size(data: sweeps.Data): return len(data.content)")
    project.write("data", "x" * 10**6)
    rows = sweeps.run({"experiment": "size.py:size", "params": {"data": "data"}}, workers=1)
    assert list(rows["value"]) == [10**6]
    core, folder = ray._private.worker.global_worker.core_worker, Path(raylet().cwd())
    # The ids of what this process has put into Ray begin with 00ff; the others are the actors.
    until(lambda: not any(ref.startswith(b"00ff") for ref in core.get_all_reference_counts()), 20)
    until(lambda: not list(folder.glob("session_latest/sweeps-*")), 20)


def test_the_users_own_ray_starts_as_if_there_were_none(probe, monkeypatch):
    probe()
    ours = ray_processes()
    assert ours and not ray.is_initialized()

    for name, value in local.ENVIRONMENT.items():
        monkeypatch.setenv(name, value)
    monkeypatch.setenv("RAY_AUTH_TOKEN", "a" * 64)
    monkeypatch.setattr(ray._private.ray_constants, "ENABLE_RAY_CLUSTER", False)
    monkeypatch.setattr(ray._private.node.Node, "start_api_server", lambda *_, **__: None)
    monkeypatch.setattr(ray._private.utils, "set_sigterm_handler", lambda _: None)
    ray.init("local", num_cpus=1, resources={"mine": 3}, object_store_memory=2**27)
    try:
        assert ray.cluster_resources()["mine"] == 3
        until(lambda: have_ended(ours))
        theirs = raylet()
        probe()
        assert raylet() == theirs
        assert ray.get(ray.remote(lambda: 7).remote()) == 7  # the sweep has given the core back
    finally:
        ray.shutdown()
        ray._raylet.AuthenticationTokenLoader.instance().reset_cache()


def test_it_ends_when_idle_and_before_a_fork(probe, monkeypatch):
    with monkeypatch.context() as patch:
        patch.setattr(keeping, "IDLE_SECONDS", 0.5)
        probe()
        ours = ray_processes()
        until(lambda: have_ended(ours))

    thread = threading.Thread(target=probe)  # it outlives the thread that started it
    thread.start()
    thread.join()
    kept = raylet()
    probe()
    assert raylet() == kept
    if not (child := os.fork()):
        os._exit(0)
    os.waitpid(child, 0)
    assert not ray_processes()


def test_a_dead_ray_is_named_during_a_sweep_and_replaced_between(probe, project):
    probe()
    raylet().kill()
    until(lambda: have_ended(ray_processes()))
    probe()

    project.write("cut.py", "import os, time\ndef cut(pid): os.kill(pid, 9); time.sleep(60)")
    with pytest.raises(sweeps.SweepError, match="raylet process was killed.*resume"):
        sweeps.run({"experiment": "cut.py:cut", "params": {"pid": raylet().pid}}, "cut")
    assert not ray_processes() and not ray.is_initialized()


def test_resources_that_the_process_may_not_use_are_refused(probe, monkeypatch):
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "1")
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "1000")
    with pytest.raises(sweeps.SpecError, match="cpus = 2: this process may use 1"):
        probe(resources={"cpus": 2})
    with pytest.raises(sweeps.SpecError, match="memory = 2.0 GB: this process may use 1.0 GB"):
        probe(resources={"memory": "2GB"})


def test_gpus_are_assigned_and_given_back(probe, monkeypatch):
    monkeypatch.setenv("RAY_OVERRIDE_RESOURCES", '{"GPU": 1}')  # a device that only Ray sees
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    assert probe(resources={"gpus": 0.5}).gpu == "0"
    assert probe(resources={"gpus": 1}).gpu == "0"
    with pytest.raises(sweeps.SpecError, match="gpus = 2: this machine offers 1"):
        probe(resources={"gpus": 2})


SCRIPT = """
import os, sys, sweeps
from ray._private import utils
utils.detect_fate_sharing_support = lambda: False  # as on macOS
group = os.getpgrp()
sweeps.run({"experiment": "probe.py:probe"}, "out", workers=1)
print(os.getpgrp() == group, flush=True)
sys.stdin.read()
"""


@pytest.mark.parametrize("ending", [None, signal.SIGINT, signal.SIGTERM], ids=str)
def test_nothing_is_left_when_the_program_ends(probe, project, ending):
    """It runs under a shell, as under `make`, and has no home folder to write a token to."""
    project.write("script.py", SCRIPT)
    environment = {k: v for k, v in os.environ.items() if not k.startswith("RAY_AUTH")}
    with subprocess.Popen(
        ["sh", "-c", '"$0" script.py; true', sys.executable],
        env=environment | {"HOME": "/dev/null"},
        start_new_session=True,
        text=True,
        **dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE),
    ) as shell:
        assert shell.stdout.readline() == "True\n", shell.communicate()
        (script,) = psutil.Process(shell.pid).children()
        ours = ray_processes(script.pid)
        folder = Path(ours[0].cwd())
        if ending:
            os.killpg(shell.pid, ending)
            until(lambda: have_ended([script]))
        errors = shell.communicate()[1]
    assert "***" not in errors and "ray/" not in errors  # no stack dump from Ray
    until(lambda: have_ended(ours) and not folder.exists())
