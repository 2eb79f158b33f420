"""cluster.yaml with Ray's real launcher, against sshd on three hosts, as an ordinary user.

The two workers share a home folder. The hosts have no way out, so they install from wheels:

    pip download --dest WHEELS . hatchling
    SWEEPS_TEST_WHEELS=WHEELS make test-cluster
"""

import os
import shutil
import subprocess
from functools import partial
from pathlib import Path

import pytest
from ruamel.yaml import YAML

import sweeps
from hosts import Host, Network, require_sandbox, shell, until

ROOT = Path(__file__).parents[2]

pytestmark = pytest.mark.cluster


def serve_ssh(host, public_key):
    kept = ("PYTHONPATH", "HOST_ADDRESS", "TMPDIR")
    environment = {name: host.environment[name] for name in kept} | {
        "PIP_NO_INDEX": "1",
        "PIP_NO_COMPILE": "0",  # pip's spelling of "do not compile"
        "PIP_FIND_LINKS": os.environ["SWEEPS_TEST_WHEELS"],
        "RAY_OVERRIDE_RESOURCES": '{\\"CPU\\":1}',
    }
    settings = " ".join(f"{name}={value}" for name, value in environment.items())
    (host.home / "key.pub").write_text(public_key)
    (host.home / f"sshd-{host.name}").write_text(
        f"HostKey /run/host_key\nAuthorizedKeysFile key.pub\nStrictModes no\nSetEnv {settings}\n"
    )
    host.run("""ssh-keygen -q -t ed25519 -N '' -f /run/host_key
        (cat /etc/passwd; echo 'lab:*:4321:4321::/run/home:/bin/bash') > /run/passwd
        mount --bind /run/passwd /etc/passwd
        mount -t tmpfs -o mode=1777 none /var/tmp
        cp /etc/skel/.bashrc /etc/skel/.profile .
        chown -R lab . /run/tmp
        /usr/sbin/sshd -f sshd-$(hostname)""")


def test_ray_up_installs_over_an_older_build_and_runs_a_sweep(project, monkeypatch):
    require_sandbox()
    if "SWEEPS_TEST_WHEELS" not in os.environ:
        pytest.skip("installs two environments; set SWEEPS_TEST_WHEELS as this file describes")
    network = Network(project.path)
    hosts = [Host(network, "head", 20)]
    hosts += [Host(network, f"worker{number}", number, home="shared") for number in (21, 22)]
    shell("ssh-keygen -q -t ed25519 -N '' -f key")
    for host in hosts:
        serve_ssh(host, Path("key.pub").read_text())

    config = YAML().load(ROOT / "cluster.yaml")
    config["provider"].update(head_ip=hosts[0].address, worker_ips=[h.address for h in hosts[1:]])
    config["auth"].update(ssh_user="lab", ssh_private_key=str(project.path / "key"))
    YAML().dump(config, file := project.path / "cluster.yaml")
    for name in ("HOME", "RAY_TMPDIR"):
        monkeypatch.setenv(name, str(project.path))
    monkeypatch.setenv("RAY_UP_enable_autoscaler_v2", "0")
    monkeypatch.setenv("RAY_USAGE_STATS_ENABLED", "0")
    ray = str(Path(hosts[0].environment["PATH"].partition(":")[0], "ray"))

    def installed(host, module):
        return any(host.home.glob(f"rnn-sweeps/venv/lib/*/site-packages/sweeps/{module}"))

    older = project.path / "older"
    for name in config["file_mounts"].values():
        (older / name).parent.mkdir(parents=True, exist_ok=True)
        copy = (
            partial(shutil.copytree, dirs_exist_ok=True) if (ROOT / name).is_dir() else shutil.copy
        )
        copy(ROOT / name, older / name)
    (older / "sweeps/renamed.py").write_text("# The present build has no such module.")
    subprocess.run([ray, "up", "-y", file], cwd=older, check=True, stdin=subprocess.DEVNULL)
    until(lambda: all(installed(host, "renamed.py") for host in hosts), 600)
    until(lambda: all("raylet" in host.run("ps -e") for host in hosts))
    subprocess.run([ray, "up", "-y", file], cwd=ROOT, check=True, stdin=subprocess.DEVNULL)
    until(lambda: not any(installed(host, "renamed.py") for host in hosts), 600)

    tunnel = subprocess.Popen([ray, "dashboard", file], cwd=ROOT, stdin=subprocess.DEVNULL)
    until(lambda: project.start("status").wait() == 0)
    assert "no token, or the cluster refused it" in project.sweeps(
        "status", code=2, RAY_AUTH_TOKEN="wrong"
    )
    assert "127.0.0.1:8265" in hosts[0].run("ss -ltn") and ":8265" not in hosts[0].run(
        "ss -ltn not src 127.0.0.1"
    )

    project.write("nap.py", "import time\ndef nap(): time.sleep(1)")
    project.write("naps.yaml", "experiment: nap.py:nap\nrepeats: 100000")
    project.sweeps("submit", "naps.yaml")
    until(lambda: project.sweeps("fetch") and sweeps.load("results/naps").host.nunique() == 3, 900)
    assert "Cancelled" in project.sweeps("cancel")
    tunnel.kill()
    subprocess.run([ray, "down", "-y", file], cwd=ROOT, check=True, stdin=subprocess.DEVNULL)
    network.close()
