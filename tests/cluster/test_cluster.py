"""A head and workers with no shared folder, driven through the command line from a laptop."""

import json
import re
import shutil
import socket
import subprocess
import urllib.request

import pandas as pd
import pytest

import sweeps
from hosts import LAPTOP, Host, Network, require_sandbox, until

pytestmark = pytest.mark.cluster

HEAD = "10.77.0.10"
SECRET = "a-secret-that-must-not-be-logged"
# A dead link is noticed in about 15 s instead of a minute.
IMPATIENT = {
    "health_check_period_ms": 1000,
    "health_check_timeout_ms": 4000,
    "health_check_failure_threshold": 3,
}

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
    include: [extra]
    runtime_env: {{env_vars: {{API_KEY: {SECRET}}}}}
"""


class Lab:
    def __init__(self, folder):
        self.network = Network(folder)
        self.start_head()
        self.workers = [self.add_worker(number) for number in (11, 12)]

    def start_head(self, cpus=0):
        self.head = Host(self.network, "head", 10)
        (self.head.home / "ray_bootstrap_config.yaml").write_text("{}")  # or Ray probes for a cloud
        self.start(
            self.head,
            f"--head --num-cpus={cpus} --dashboard-host={HEAD} "
            f"--system-config='{json.dumps(IMPATIENT)}'",
        )

    def add_worker(self, number):
        host = Host(self.network, f"worker{number}", number)
        self.start(host, f"--address={HEAD}:6379 --num-cpus=1")
        return host

    def start(self, host, options):
        host.run(
            f"ray start --node-ip-address={host.address} --object-store-memory=100000000 {options}"
        )


@pytest.fixture(scope="module")
def lab(tmp_path_factory):
    require_sandbox()
    lab = Lab(tmp_path_factory.getbasetemp())
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("RAY_AUTH_TOKEN", lab.network.token)
        patch.setenv("RAY_API_SERVER_ADDRESS", f"http://{HEAD}:8265")
        yield lab
    lab.network.close()


@pytest.fixture
def naps(lab, project):
    project.write("code/nap.py", NAP)
    project.write("code/lib/scale.py", "FACTOR = 10")
    project.write("code/extra/offset", "100")
    project.write("table.txt", "1000")
    project.write("code/naps.yaml", NAPS)
    yield "code/naps.yaml"
    print(
        lab.head.run("tail -n 40 /run/tmp/ray/session_latest/logs/job-driver-* || true")
    )  # on failure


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


SPECS = {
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
    ("name", "table"), [("grid", None), ("search", "candidates"), ("surface", "cells")]
)
def test_a_submitted_sweep_equals_its_local_run(lab, project, name, table):
    project.write(f"{name}.yaml", SPECS[name])
    project.sweeps("run", f"{name}.yaml", "--out", "local")
    project.sweeps("submit", f"{name}.yaml")
    remote, local = finish(project, name), sweeps.load("local")
    assert remote["host"].str.startswith("worker").all()
    pd.testing.assert_frame_equal(
        *(rows.drop(columns=["seconds", "host"]) for rows in (remote, local))
    )
    if table:
        pd.testing.assert_frame_equal(
            sweeps.load(f"results/{name}", table), sweeps.load("local", table)
        )
    assert "Fetched 0 new bytes" in project.sweeps("fetch", name)
    assert "holds runs that" in project.sweeps("fetch", name, "--out", "local", code=2)


def test_mistakes_get_plain_errors(lab, project, naps):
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

    project.sweeps("submit", naps, "--name", "greedy", "--set", "resources.gpus=1")
    until(lambda: "no node can hold" in project.sweeps("status", "greedy"))
    assert "in use" in project.sweeps("submit", naps, "--name", "greedy", code=2)
    project.sweeps("cancel", "greedy")


def test_run_attaches_from_a_node(lab, project, naps):
    node = lab.workers[0]
    shutil.copytree(project.path, node.home / "project")
    node.run(f"cd project; sweeps run {naps} --address {HEAD}:6379 --set repeats=4")
    assert_whole(node.home / "project/results/naps", 4)
    wrong = node.run(
        f"cd project; RAY_AUTH_TOKEN=wrong sweeps run {naps} --address {HEAD}:6379 --out other",
        code=2,
    )
    assert "no token, or the cluster refused it" in wrong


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

    for host in (lab.head, *lab.workers):
        secrets = f"-e {SECRET} -e {lab.network.token}"
        assert host.run(f"grep -rlF {secrets} /run/tmp/ray/session_latest/logs/ || true") == ""


def test_nodes_die_and_join_and_the_head_restarts(lab, project, naps):
    def rows_from(host):
        return (fetched(project, "naps")["host"] == host.name).sum()

    project.sweeps("submit", naps, "--set", "repeats=1000")
    killed, cut = lab.workers
    until(lambda: rows_from(killed) and rows_from(cut))
    killed.power_off()
    cut.cut_link()
    joined = lab.add_worker(13)
    until(lambda: rows_from(joined))
    # The first repeats are whole only once the packs on the lost nodes have been run again.
    lost_in = fetched(project, "naps").query("host != 'worker13'")["repeat"].max() + 2
    until(lambda: (fetched(project, "naps")["repeat"] < lost_in).sum() == 6 * lost_in)

    before = fetched(project, "naps")
    for host in (lab.head, joined, cut):
        host.power_off()
    lab.start_head(cpus=2)
    repeats = fetched(project, "naps")["repeat"].max() + 3  # the old results are served at once
    project.sweeps("submit", naps, "--set", f"repeats={repeats}")
    assert set(before["seconds"]) < set(finish(project, "naps")["seconds"])
    assert_whole("results/naps", repeats)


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
    yield lambda host: f"s3://lab/naps?scheme=http&region=us-east-1&endpoint_override={host}:8333"
    server.kill()


def test_a_mirror_outlives_the_head(lab, project, naps, bucket):
    def mirrored():
        return sweeps.load(bucket("127.0.0.1"))

    mirror = ("--name", "mirrored", "--mirror", bucket(LAPTOP))
    assert "--mirror" in project.sweeps(
        "submit", naps, *mirror, code=2, AWS_SECRET_ACCESS_KEY="wrong"
    )
    project.sweeps("submit", naps, *mirror, "--set", "repeats=1000")
    until(lambda: len(mirrored()) > 6)
    assert lab.head.run(f"grep -rlF {SECRET} /run/tmp/ray/session_latest/logs/ || true") == ""
    lab.head.power_off()
    shutil.rmtree(lab.head.home)

    before, repeats = mirrored(), mirrored()["repeat"].max() + 3
    lab.start_head(cpus=2)
    project.sweeps("submit", naps, *mirror, "--set", f"repeats={repeats}")
    assert set(before["seconds"]) < set(finish(project, "mirrored")["seconds"])
    assert_whole(bucket("127.0.0.1"), repeats)
    laptop = project.sweeps(
        "run", naps, "--mirror", bucket("127.0.0.1"), "--set", f"repeats={repeats}"
    )
    assert "0 to run" in laptop
