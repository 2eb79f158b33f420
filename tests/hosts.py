"""Hosts on one machine, each with its own network, processes and disk, joined by a bridge."""

import os
import secrets
import socket
import subprocess
import sys
import time
from pathlib import Path

import psutil
import pytest

LAPTOP = "10.77.0.1"
BOOT = """set -e
hostname $1
mount -t tmpfs none /run; mount -t tmpfs none /dev/shm
mkdir -p /run/home /run/tmp /run/sshd
mount --bind $2 /run/home
mount -t tmpfs none $3
echo ready
while :; do sleep 1000 & wait; done"""


def require_sandbox():
    """These tests make a bridge and kill freely, so they run only in namespaces of their own."""
    alone = sys.platform == "linux" and [name for _, name in socket.if_nameindex()] == ["lo"]
    if not (alone and os.geteuid() == 0):
        pytest.skip("needs root on Linux, and the namespaces that `make test-cluster` makes")


def shell(script):
    subprocess.run(["sh", "-ec", script], check=True)


def until(condition, seconds=180):
    end = time.monotonic() + seconds
    while not (result := condition()):
        assert time.monotonic() < end, "timed out"
        time.sleep(0.2)
    return result


class Network:
    def __init__(self, hidden):
        """No host sees what is in the folder `hidden`, except its own home."""
        self.hidden, self.hosts, self.token = hidden, [], secrets.token_hex(32)
        shell(f"""ip link set lo up; ip link add lab address 02:00:00:00:00:01 type bridge
            ip address add {LAPTOP}/24 dev lab; ip link set lab up""")

    def close(self):
        for host in self.hosts:
            host.power_off()
        shell("ip link delete lab")


class Host:
    def __init__(self, network, name, number, home=None):
        self.name, self.address = name, f"10.77.0.{number}"
        self.link = f"link{len(network.hosts)}"
        self.home = network.hidden / f"home-{home or name}"
        self.home.mkdir(exist_ok=True)
        spaces = ["--net", "--mount", "--pid", "--uts", "--fork", "--kill-child", "--mount-proc"]
        command = ["unshare", *spaces, "sh", "-c", BOOT, "-", name, self.home, network.hidden]
        self.process = subprocess.Popen(
            command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, cwd="/"
        )
        assert self.process.stdout.readline() == b"ready\n"
        self.pid = psutil.Process(self.process.pid).children()[0].pid
        network.hosts.append(self)
        self.environment = {
            "HOME": "/run/home",
            "TMPDIR": "/run/tmp",
            "PATH": f"{Path(sys.executable).parent}:/usr/sbin:/usr/bin:/sbin:/bin",
            "PYTHONPATH": str(Path(__file__).parent / "cluster/site"),
            "HOST_ADDRESS": self.address,
            "RAY_AUTH_TOKEN": network.token,
            "RAY_USAGE_STATS_ENABLED": "0",
            "RAY_USAGE_STATS_REPORT_URL": "disabled:",
        }
        mac = f"02:00:00:00:00:{number:02x}"  # the same after a restart, for the others' caches
        shell(f"""ip link add {self.link} type veth peer name eth0 address {mac} netns {self.pid}
            ip link set {self.link} master lab up""")
        self.run(f"""ip link set lo up; ip address add {self.address}/24 dev eth0
            ip link set eth0 up
            printf '127.0.0.1 localhost\\n{self.address} {name}\\n' > /run/hosts
            mount --bind /run/hosts /etc/hosts
            echo 'hosts: files' > /run/nsswitch; mount --bind /run/nsswitch /etc/nsswitch.conf""")

    def run(self, script, code=0):
        command = ["nsenter", "--all", "--target", str(self.pid), "sh", "-ec", f"cd; {script}"]
        with (log := self.home / f".output-{secrets.token_hex(4)}").open("w") as file:
            done = subprocess.run(command, env=self.environment, stdout=file, stderr=file)
        output = log.read_text()
        log.unlink()
        assert done.returncode == code, output
        return output

    def cut_link(self):
        shell(f"ip link set {self.link} down")

    def power_off(self):
        if self.process.poll() is None:
            shell(f"ip link delete {self.link}")  # or open sockets would keep its address alive
            os.kill(self.pid, 9)
            self.process.wait()
