"""The cores and memory that a process may use."""

import os

import pytest

from sweeps.compute import limits
from sweeps.planning.spec import Resources


@pytest.fixture
def groups(tmp_path, monkeypatch):
    """Makes control groups out of plain files, on a machine of 64 cores."""
    monkeypatch.setattr(limits, "OWN_GROUPS", tmp_path / "own")
    monkeypatch.setattr(limits, "GROUP_ROOT", tmp_path)
    monkeypatch.setattr(limits, "cpu_set", lambda: set(range(64)))
    for name in ("SLURM_CPUS_ON_NODE", "SLURM_MEM_PER_NODE", "SLURM_MEM_PER_CPU"):
        monkeypatch.delenv(name, raising=False)

    def write(files):
        for name, text in files.items():
            (tmp_path / name).parent.mkdir(parents=True, exist_ok=True)
            (tmp_path / name).write_text(text)

    return write


def test_a_group_above_this_process_limits_it(groups):
    groups(
        {
            "own": "0::/user.slice/job/step\n",
            "user.slice/cpu.max": "350000 100000\n",
            "user.slice/memory.max": "max\n",
            "user.slice/job/memory.max": "5000000\n",
            "user.slice/job/step/cpu.max": "max 100000\n",
            "user.slice/other/cpu.max": "100000 100000\n",
        }
    )
    assert (limits.cores(), limits.memory()) == (3, 5_000_000)


def test_the_first_version_of_control_groups(groups):
    groups(
        {
            "own": "4:memory:/slurm/job\n3:cpu,cpuacct:/slurm/job\n1:name=systemd:/\n",
            "cpu,cpuacct/cpu.cfs_quota_us": "-1\n",
            "cpu,cpuacct/cpu.cfs_period_us": "100000\n",
            "cpu,cpuacct/slurm/job/cpu.cfs_quota_us": "50000\n",
            "cpu,cpuacct/slurm/job/cpu.cfs_period_us": "100000\n",
            "memory/memory.limit_in_bytes": "9223372036854771712\n",
            "memory/slurm/job/memory.limit_in_bytes": "7000000\n",
        }
    )
    assert (limits.cores(), limits.memory()) == (1, 7_000_000)


def test_slurm_counts_even_where_it_enforces_nothing(groups, monkeypatch):
    assert limits.cores() == 64
    monkeypatch.setenv("SLURM_CPUS_ON_NODE", "4")
    monkeypatch.setenv("SLURM_MEM_PER_CPU", "3")
    assert limits.memory() == 12 * 2**20
    monkeypatch.setenv("SLURM_MEM_PER_NODE", "10")
    assert (limits.cores(), limits.memory()) == (4, 10 * 2**20)


@pytest.mark.skipif(not hasattr(os, "sched_setaffinity"), reason="macOS has no affinity")
def test_affinity_limits_the_cores():
    allowed = os.sched_getaffinity(0)
    os.sched_setaffinity(0, {min(allowed)})
    try:
        assert limits.cores() == 1
    finally:
        os.sched_setaffinity(0, allowed)


@pytest.mark.parametrize(
    ("asked", "workers"),
    [
        ({}, 16),
        ({"cpus": 0.1}, 160),
        ({"cpus": 5}, 3),
        ({"memory": "3GB"}, 3),
        ({"gpus": 2}, 1),
        ({"gpus": 0.4}, 6),  # two on each device, not 3 / 0.4
        ({"gpus": 0.6}, 3),
        ({"gpus": 4}, 0),
    ],
)
def test_how_many_workers_fit(asked, workers):
    assert limits.capacity(Resources(**asked), {"CPU": 16, "GPU": 3, "memory": 1e10}) == workers
