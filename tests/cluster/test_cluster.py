"""A head and workers with no shared folder, driven through the command line from a laptop."""

import json
import os
import re
import shutil
import socket
import subprocess
import sys
import urllib.request
import zipfile

import pandas as pd
import pytest

import sweeps
from hosts import LAPTOP, require_sandbox, until
from lab import HEAD, Lab
from sweeps.storage import trust
from sweeps.storage.folder import Folder

pytestmark = pytest.mark.cluster

SECRET = "a-secret-that-must-not-be-logged"

NAP = """
    import os, time
    from pathlib import Path
    from lib.scale import FACTOR
    import sweeps
    def nap(x, table, pause):
        time.sleep(pause)
        extra = int(next(Path(__file__).parent.glob("extra/*")).read_text())
        value = FACTOR * x + int(open(table).read()) + extra + len(os.environ["API_KEY"])
        return sweeps.Result({"value": value}, tables={"t": {"x": [x]}}, files={"x.txt": str(x)})
"""
NAPS = f"""
    experiment: nap.py:nap
    params: {{table: ../table.txt, pause: 0.25}}
    grid: {{x: {{low: 1, high: 6, step: 1}}}}
    include: [../table.txt]
    runtime_env: {{env_vars: {{API_KEY: {SECRET}}}}}
"""
# It waits for ever at a step, on hosts that have a file of that name in their home folder.
TRAIN = """
    import random, socket, time
    from pathlib import Path
    import sweeps
    def train(rate, steps=27, ballast=0, pause=0.0):
        state = sweeps.restore() or {"step": 0, "loss": 1.0, "ballast": bytes(ballast)}
        while state["step"] < steps:
            time.sleep(9999 if Path(f"~/stall-{state['step']}").expanduser().exists() else pause)
            state["step"] += 1
            state["loss"] *= 0.8 + abs(rate - 0.3) / 4 + random.random() / 100
            sweeps.log({"loss": state["loss"], "node": socket.gethostname()}, checkpoint=state)
        return {"loss": state["loss"]}
"""


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    require_sandbox()
    lab = Lab(tmp_path_factory.getbasetemp())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", lab.network.token)
        patch.setenv("RAY_API_SERVER_ADDRESS", f"http://{HEAD}:8265")
        yield lab
    lab.network.close()


@pytest.fixture(autouse=True)
def job_logs_on_failure(lab):
    yield
    print(lab.head.run("tail -n 20 $(ls -t /run/tmp/ray/session_latest/logs/job-d* | head -3)"))


@pytest.fixture
def naps(lab, project):
    project.write("code/nap.py", NAP)
    project.write("code/lib/scale.py", "FACTOR = 10")
    project.write("code/extra/offset", "100")
    project.write("table.txt", "1000")
    project.write("code/naps.yaml", NAPS)
    return "code/naps.yaml"


def finish(project, name):
    log = project.sweeps("logs", name, "--follow")
    assert "succeeded" in project.sweeps("status", name), log
    project.sweeps("fetch", name)
    return sweeps.load(f"results/{name}")


def fetched(project, name):
    project.sweeps("fetch", name)
    return sweeps.load(f"results/{name}")


def assert_whole(folder, repeats):
    rows = sweeps.load(folder)
    assert rows["status"].eq("ok").all() and rows["trial"].is_unique and len(rows) == 6 * repeats
    assert rows["value"].eq(10 * rows["x"] + 1100 + len(SECRET)).all()
    assert sorted(sweeps.load(folder, "t")["trial"]) == sorted(rows["trial"])


def assert_same(remote, local, table="trials"):
    where_and_when = ["seconds", "host", "node"]
    frames = (sweeps.load(folder, table) for folder in (remote, local))
    pd.testing.assert_frame_equal(
        *(frame.drop(columns=where_and_when, errors="ignore") for frame in frames)
    )


SPECS = {
    "command": """
        command: ./job.sh {x} {word}
        metrics: {length: 'length: (\\d+)'}
        grid: {x: [1, 2, 3], word: [two words, $HOME]}
    """,
    "grid": "experiment: latching\nrepeats: 6\ngrid: {learning_rate: [0.3, 0.6], length: [60, 70]}",
    "search": """
        experiment: latching
        repeats: 6
        params: {max_epochs: 100}
        search:
          space: {learning_rate: {low: 0.1, high: 0.9}}
          minimize: epochs
          candidates: 14
          parallel: 3
    """,
    "surface": """
        experiment: surface
        params:
          net: linear
          valleys: false
          w1: {low: -5, high: 5, points: 1500}
          w2: {low: -5, high: 5, points: 1500}
    """,
}


@pytest.mark.parametrize(
    ("name", "table"),
    [("grid", "trials"), ("command", "printed"), ("search", "candidates"), ("surface", "cells")],
)
def test_a_submitted_sweep_equals_its_local_run(lab, project, name, table):
    project.write("job.sh", '#!/bin/sh\necho "length: ${#2}"\nexec python fit.py "$1"')
    (project.path / "job.sh").chmod(0o755)
    project.write("fit.py", "import sys, scale, sweeps\nsweeps.log({'y': scale.BY * sys.argv[1]})")
    project.write("scale.py", "BY = 3")
    project.write(f"{name}.yaml", SPECS[name])
    assert sweeps.run(f"{name}.yaml", "local")["status"].eq("ok").all()
    project.sweeps("submit", f"{name}.yaml")
    assert finish(project, name)["host"].str.startswith("worker").all()
    assert_same(f"results/{name}", "local")
    assert_same(f"results/{name}", "local", table)
    assert trust.trusted(f"results/{name}")
    assert "Fetched 0 new bytes" in project.sweeps("fetch", name)
    assert "holds runs that" in project.sweeps("fetch", name, "--out", "local", code=2)


def test_many_small_files_are_fetched_in_few_requests(lab, project):
    project.write(
        "many.py",
        """
        import sweeps
        def many(x):
            files = {f"{n}.txt": f"{x} {n}" for n in range(20)} | {"large": bytes(x // 50 * 2**21)}
            return sweeps.Result({"y": x}, files=files)
        """,
    )
    project.write("many.yaml", "experiment: many.py:many\ngrid: {x: {low: 1, high: 50, step: 1}}")
    project.sweeps("submit", "many.yaml")
    count = "cat /run/tmp/ray/session_latest/logs/dashboard* | grep -c 'Streaming logs' || true"
    before = int(lab.head.run(count))
    for row in finish(project, "many").itertuples():
        folder = project.path / "results/many/files" / row.trial
        assert (folder / "7.txt").read_text() == f"{row.x} 7" and len(list(folder.iterdir())) == 21
        assert (folder / "large").stat().st_size == row.x // 50 * 2**21
    assert 0 < int(lab.head.run(count)) - before < 50
    until(lambda: ".tar" not in lab.head.run("ls /run/tmp/ray/session_latest/logs"))


def test_mistakes_get_plain_errors(lab, project, naps, monkeypatch):
    with monkeypatch.context() as patch:
        patch.delenv("RAY_AUTH_TOKEN")
        assert "has no token" in project.sweeps("submit", naps, code=2, HOME=str(project.path))
    wrong = project.sweeps("status", code=2, RAY_AUTH_TOKEN="f" * 64)
    assert "no token, or the cluster refused it" in wrong and "f" * 64 not in wrong
    assert "cannot reach" in project.sweeps("status", "--address", f"http://{HEAD}:1", code=2)
    assert "cannot connect" in project.sweeps("run", naps, "--address", f"{HEAD}:1", code=2)
    assert "has no job 'nope'" in project.sweeps("cancel", "nope", code=2)

    shutil.copytree(sweeps.__path__[0], project.path / "other/sweeps")
    project.write("other/sweeps/more.py", "# another build")
    assert "the cluster has rnn-sweeps" in project.sweeps(
        "submit", naps, code=2, PYTHONPATH="other"
    )
    project.write("older/sitecustomize.py", "import ray; ray.__version__ = '2.0.1'")
    assert "the cluster runs Ray" in project.sweeps("submit", naps, code=2, PYTHONPATH="older")

    for missing in ("pip=absent.txt", "py_modules=[absent]"):
        assert "absent" in project.sweeps("submit", naps, "--set", f"runtime_env.{missing}", code=2)

    project.sweeps("submit", naps, "--name", "greedy", "--set", "resources.gpus=1")
    until(lambda: "no node can hold" in project.sweeps("status", "greedy"))
    assert "in use" in project.sweeps("submit", naps, "--name", "greedy", code=2)
    project.sweeps("cancel", "greedy")


def test_the_laptop_may_have_another_version_of_python(lab, project, naps, monkeypatch):
    if not (other := os.environ.get("SWEEPS_TEST_PYTHON")):
        pytest.skip("set SWEEPS_TEST_PYTHON to another version's python, which has this checkout")
    for repeats, python in enumerate([sys.executable, other], start=1):
        monkeypatch.setattr(sys, "executable", python)
        project.sweeps("submit", naps, "--name", "mixed", "--set", f"repeats={repeats}")
        finish(project, "mixed")
        assert_whole("results/mixed", repeats)


def test_run_attaches_from_a_node(lab, project, naps):
    node = lab.workers[0]
    shutil.copytree(project.path, node.home / "project")
    node.run(f"cd project; sweeps run {naps} --address {HEAD}:6379 --set repeats=4")
    assert_whole(node.home / "project/results/naps", 4)
    other = f"sweeps run project/{naps} --address {HEAD}:6379 --out other"
    for token in ("export RAY_AUTH_TOKEN=wrong", "unset RAY_AUTH_TOKEN"):
        assert "no token, or the cluster refused it" in node.run(f"{token}; {other}", code=2)


def test_two_sweeps_share_the_cluster_and_cancelling_saves(lab, project, naps, monkeypatch):
    monkeypatch.setenv("API_KEY", SECRET)  # for the replay; results do not keep it
    project.sweeps("submit", naps, "--name", "long", "--set", "repeats=1000")
    until(lambda: fetched(project, "long")["host"].nunique() == 2)
    project.sweeps("submit", naps, "--name", "short", "--set", "repeats=2")
    finish(project, "short")
    assert_whole("results/short", 2)
    assert re.search(
        r"long .* running .*/6,000 trials, 0 failed.* remaining", project.sweeps("status")
    )
    done = int(re.search(r"at (\d+)/", project.sweeps("cancel", "long"))[1])
    assert len(rows := fetched(project, "long")) == done and "To resume" in project.sweeps(
        "logs", "long"
    )
    assert (project.path / "results/long/files" / rows.trial[0] / "x.txt").read_text() == "1"
    assert (
        sweeps.replay("results/short", sweeps.load("results/short").trial[0]).metrics["value"]
        == 1142
    )

    assert lab.files_holding(SECRET) == lab.files_holding(lab.network.token) == []


def test_paused_trials_move_to_another_node_after_a_kill(lab, project):
    project.write("train.py", TRAIN)
    project.write(
        "early.yaml",
        """
        experiment: train.py:train
        params: {ballast: 2000000}
        search:
          space: {rate: {low: 0, high: 1}}
          minimize: loss
          max_steps: 27
          candidates: 12
          confirm: 2
        """,
    )
    local = sweeps.run("early.yaml", "local")
    assert {"ok", "stopped"} == set(local["status"])

    def stalled():
        project.sweeps("fetch", "early")
        running = Folder("results/early").manifest.progress["running"]
        return any(trial["step"] == 26 and trial["seconds"] > 3 for trial in running)

    doomed = lab.workers[:]
    for host in doomed:
        (host.home / "stall-26").touch()
    project.sweeps("submit", "early.yaml")
    until(stalled)
    for host in doomed:
        host.power_off()
        lab.workers.remove(host)
        lab.add_worker()
    finish(project, "early")
    for table in ("trials", "progress", "candidates"):
        assert_same("results/early", "local", table)
    nodes = sweeps.load("results/early", "progress").groupby("trial")["node"]
    old = [host.name for host in doomed]
    assert (nodes.first().isin(old) & ~nodes.last().isin(old)).any()


def test_nodes_die_and_join_and_the_head_restarts(lab, project, naps):
    def rows_from(host):
        return (fetched(project, "naps")["host"] == host.name).sum()

    project.sweeps("submit", naps, "--set", "repeats=1000")
    killed, cut = lab.workers
    until(lambda: rows_from(killed) and rows_from(cut))
    killed.power_off()
    cut.cut_link()
    joined = lab.add_worker()
    until(lambda: rows_from(joined))
    # The first repeats are whole only once the packs on the lost nodes have been run again.
    lost_in = fetched(project, "naps").query("host != @joined.name")["repeat"].max() + 2
    until(lambda: (fetched(project, "naps")["repeat"] < lost_in).sum() == 6 * lost_in)

    before = fetched(project, "naps")
    lab.power_off()
    lab.start_head(cpus=2)
    repeats = fetched(project, "naps")["repeat"].max() + 3  # the old results are served at once
    project.sweeps("submit", naps, "--set", f"repeats={repeats}")
    assert set(before["seconds"]) < set(finish(project, "naps")["seconds"])
    assert_whole("results/naps", repeats)


def test_libraries_are_installed_or_the_sweep_is_refused(lab, project):
    with zipfile.ZipFile(project.path / "tiny-1-py3-none-any.whl", "w") as wheel:
        wheel.writestr("tiny.py", "VALUE = 40")
        wheel.writestr("tiny-1.dist-info/METADATA", "Metadata-Version: 2.1\nName: tiny\nVersion: 1")
        wheel.writestr("tiny-1.dist-info/WHEEL", "Wheel-Version: 1.0\nRoot-Is-Purelib: true")
        wheel.writestr("tiny-1.dist-info/RECORD", "")
    for host in (lab.head, *lab.workers):
        shutil.copy("tiny-1-py3-none-any.whl", host.home)
    project.write("elsewhere/shared/__init__.py", "VALUE = 2")
    project.write("code/f.py", "def f():\n import shared, tiny\n return shared.VALUE + tiny.VALUE")
    project.write(
        "code/libraries.yaml",
        """
        experiment: f.py:f
        runtime_env: {pip: requirements.txt, py_modules: [../elsewhere/shared]}
        """,
    )
    project.write("code/requirements.txt", "--no-index\nabsent")
    refusal = project.sweeps("submit", "code/libraries.yaml", code=2)
    assert "found for absent" in refusal and "Traceback" not in refusal
    project.write("code/requirements.txt", "--no-index\n--find-links /run/home\ntiny")
    project.sweeps("submit", "code/libraries.yaml")
    assert list(finish(project, "libraries")["value"]) == [42]


@pytest.fixture
def bucket(lab, tmp_path, monkeypatch):
    if not shutil.which("weed"):
        pytest.skip("needs SeaweedFS's `weed`, for an S3 server")
    keys = {"accessKey": "test", "secretKey": f"s3-{SECRET}"}
    identity = {
        "name": "test",
        "credentials": [keys],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (tmp_path / "s3").mkdir()
    (tmp_path / "s3.json").write_text(json.dumps({"identities": [identity]}))
    options = "-dir=s3 -ip=127.0.0.1 -ip.bind=0.0.0.0 -s3 -s3.config=s3.json"
    options += " -master.telemetry=false -master.volumeSizeLimitMB=64 -volume.max=32"
    server = subprocess.Popen(
        ["weed", "server", *options.split()], cwd=tmp_path, stderr=subprocess.DEVNULL
    )
    monkeypatch.setenv("AWS_ACCESS_KEY_ID", keys["accessKey"])
    monkeypatch.setenv("AWS_SECRET_ACCESS_KEY", keys["secretKey"])
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    until(lambda: socket.socket().connect_ex(("127.0.0.1", 8333)) == 0)
    urllib.request.urlopen(
        urllib.request.Request("http://127.0.0.1:8888/buckets/lab/", method="POST")
    )
    query = "scheme=http&region=us-east-1&endpoint_override={}:8333"
    yield lambda host, name="naps": f"s3://lab/{name}?{query.format(host)}"
    server.kill()


def test_a_mirror_outlives_the_head(lab, project, naps, bucket):
    def mirrored():
        return sweeps.load(bucket("127.0.0.1"))

    mirror = ("--name", "mirrored", "--mirror", bucket(LAPTOP))
    assert "--mirror" in project.sweeps(
        "submit", naps, *mirror, code=2, AWS_SECRET_ACCESS_KEY="wrong"
    )
    project.write("train.py", TRAIN)
    # To this sweep, the other spec is an ordinary file of the project, whose secret it cannot know.
    spec = "experiment: train.py:train\nparams: {rate: 0.4, ballast: 9000000}\nignore: [code]"
    project.write("slow.yaml", f"{spec}\noutputs: [/run/home/stall-0, /run/home/stall-20]")
    slow = ("submit", "slow.yaml", "--set", "params.pause=0.3", "--mirror", bucket(LAPTOP, "slow"))
    (lab.head.home / "stall-20").touch()
    project.sweeps(*slow)
    project.sweeps("submit", naps, *mirror, "--set", "repeats=1000")
    until(lambda: len(mirrored()) > 6 and Folder(bucket("127.0.0.1", "slow")).manifest.checkpoints)
    assert lab.files_holding(SECRET) == []
    lab.head.power_off()
    shutil.rmtree(lab.head.home)

    before, repeats = mirrored(), mirrored()["repeat"].max() + 3
    lab.start_head(cpus=2)
    (lab.head.home / "stall-0").touch()  # so the trial ends only if it does not start over
    project.sweeps(*slow)
    project.sweeps("submit", naps, *mirror, "--set", f"repeats={repeats}")
    assert set(before["seconds"]) < set(finish(project, "mirrored")["seconds"])
    assert_whole(bucket("127.0.0.1"), repeats)
    assert trust.trusted(bucket("127.0.0.1"))
    laptop = project.sweeps(
        "run", naps, "--mirror", bucket("127.0.0.1"), "--set", f"repeats={repeats}"
    )
    assert "0 to run" in laptop

    finish(project, "slow")
    sweeps.run("slow.yaml", "unbroken")
    resumed, unbroken = (sweeps.load(each, "progress") for each in ("results/slow", "unbroken"))
    pd.testing.assert_frame_equal(resumed[["step", "loss"]], unbroken[["step", "loss"]])
