"""The cores and memory that this process may use, and how many workers fit into them.

Ray counts the whole machine's, or a container's. It misses `taskset`, a systemd slice and Slurm.
"""

import math
import os
from collections.abc import Mapping
from pathlib import Path

import psutil

from sweeps.planning.spec import Resources

OWN_GROUPS = Path("/proc/self/cgroup")
GROUP_ROOT = Path("/sys/fs/cgroup")


def capacity(resources: Resources, offered: Mapping[str, float]) -> int:
    """How many workers fit on a node that offers these amounts, under Ray's names for them."""
    counts = [_whole_times(offered.get("CPU", 0), resources.cpus)]
    if resources.memory:
        counts.append(_whole_times(offered.get("memory", 0), resources.memory))
    devices = offered.get("GPU", 0)
    if resources.gpus >= 1:
        counts.append(_whole_times(devices, resources.gpus))
    elif resources.gpus:  # a fraction of a GPU lies on one device
        counts.append(int(devices) * _whole_times(1, resources.gpus))
    return min(counts)


def cpu_set() -> set[int]:
    """The numbers of the cores that this process may run on. macOS has no such setting."""
    if hasattr(os, "sched_getaffinity"):
        return os.sched_getaffinity(0)
    return set(range(os.cpu_count() or 1))


def cores() -> int:
    limits = [len(cpu_set()), _slurm("CPUS_ON_NODE")]
    for group in _control_groups("cpu"):
        version_1 = _numbers(group / "cpu.cfs_quota_us") + _numbers(group / "cpu.cfs_period_us")
        match _numbers(group / "cpu.max") or version_1:
            case [quota, period]:
                limits.append(max(quota // period, 1))
    return min(filter(None, limits))


def memory() -> int:
    """In bytes: what is free now, or a limit if that is less."""
    slurm_megabytes = _slurm("MEM_PER_NODE") or _slurm("MEM_PER_CPU") * _slurm("CPUS_ON_NODE")
    limits = [psutil.virtual_memory().available, slurm_megabytes * 2**20]
    for group in _control_groups("memory"):
        limits += _numbers(group / "memory.max") + _numbers(group / "memory.limit_in_bytes")
    return min(filter(None, limits))


def _slurm(name: str) -> int:
    """One of the amounts that Slurm has granted, or 0."""
    return int(os.environ.get(f"SLURM_{name}") or 0)


def _whole_times(amount: float, need: float) -> int:
    return math.floor(amount / need + 1e-9)


def _control_groups(controller: str) -> list[Path]:
    """The folders of this process's Linux control groups and of those above, which all bind it."""
    folders = []
    for line in OWN_GROUPS.read_text().splitlines() if OWN_GROUPS.exists() else ():
        _, controllers, path = line.split(":", 2)
        if not controllers or controller in controllers.split(","):  # version 2 names none
            group = Path(path.lstrip("/"))
            folders += [GROUP_ROOT / controllers / each for each in (group, *group.parents)]
    return folders


def _numbers(file: Path) -> list[int]:
    """Without `max` and -1, which mean that there is no limit."""
    words = file.read_text().split() if os.access(file, os.R_OK) else []
    return [int(word) for word in words if word.isdecimal()]
