"""A private Ray for one run, which listens on loopback and contacts nothing else.

By default Ray listens on every interface and probes cloud metadata addresses. Only private parts
of it can turn that off; they are all here, and tests/test_network.py checks the effect.
"""

import logging
import os
import subprocess
import sys
import tempfile
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from typing import Any
from unittest.mock import patch

from sweeps.compute import janitor
from sweeps.errors import SpecError, SweepError
from sweeps.planning.spec import Resources

QUIET = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # means 127.0.0.1, on Linux too
    "RAY_enable_metrics_collection": "0",
    "RAY_USAGE_STATS_ENABLED": "0",
}
THREADED = ("OMP", "OPENBLAS", "MKL", "BLIS", "NUMBA", "NUMEXPR", "RAYON")


def thread_limits(resources: Resources) -> dict[str, str]:
    names = [*(f"{library}_NUM_THREADS" for library in THREADED), "VECLIB_MAXIMUM_THREADS"]
    return dict.fromkeys(names, str(max(int(resources.cpus), 1)))


def actor_options(resources: Resources) -> dict[str, Any]:
    memory = {"memory": int(resources.memory)} if resources.memory else {}
    return {"num_cpus": resources.cpus, "num_gpus": resources.gpus, **memory}


def capacity(resources: Resources, offered: dict[str, float]) -> int:
    """How many workers fit into Ray's resources."""
    asked = {"CPU": resources.cpus, "GPU": resources.gpus, "memory": resources.memory}
    return min(int(offered.get(name, 0) / need + 1e-9) for name, need in asked.items() if need)


@contextmanager
def local_ray(resources: Resources, workers: int | None, tasks: int) -> Iterator[int]:
    """Gives the number of workers to use. More workers than cores share the cores."""
    with ExitStack() as stack:
        with patch.dict(os.environ, QUIET | thread_limits(resources)):
            import ray
            from ray._private import node, ray_constants, services, utils, worker

            cores = utils.get_num_cpus()
            if resources.cpus > cores:
                raise SpecError(f"resources.cpus = {resources.cpus:g}: this machine has {cores}")
            wanted = min(workers or int(cores / resources.cpus), tasks)
            folder, group = stack.enter_context(_janitor())
            in_group = partial(services.ConsolePopen, process_group=group)
            stack.callback(_shut_down)
            with (
                patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),  # if imported before
                patch.object(worker, "listen_error_messages"),  # we report dead workers ourselves
                unobtrusive(),
                patch.object(node.Node, "start_api_server"),  # the process that probes
                patch.object(node.Node, "start_monitor"),  # the autoscaler
                patch.object(utils, "get_dashboard_dependency_error"),  # a quicker, minimal agent
                patch.object(services, "ConsolePopen", in_group),
            ):
                try:
                    ray.init(
                        address="local",
                        num_cpus=-int(-wanted * resources.cpus // 1),
                        include_dashboard=False,
                        object_store_memory=2**28,  # larger objects spill to the folder
                        logging_level=logging.ERROR,
                        _temp_dir=folder,
                    )
                except Exception as error:  # Ray raises the base class when it times out
                    raise SweepError(
                        f"Ray did not start; is the machine overloaded? {error}"
                    ) from error
        offered = ray.cluster_resources()
        if not (fitting := capacity(resources, offered)):
            raise SpecError(
                f"resources = {resources.model_dump(exclude_defaults=True)}: this machine offers "
                f"{offered.get('GPU', 0):g} GPUs and {offered['memory'] / 1e9:.1f} GB of memory"
            )
        yield min(wanted, fitting)


@contextmanager
def unobtrusive() -> Iterator[None]:
    """Around `ray.init`: it keeps off SIGTERM, and under `uv run` does not upload the folder."""
    from ray._private import ray_constants, utils

    with (
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        patch.object(utils, "set_sigterm_handler"),
    ):
        yield


def _shut_down() -> None:
    """Without the second that Ray allows its processes; they hold nothing that we need."""
    import ray
    from ray._private.node import Node

    kill = Node.kill_all_processes
    with patch.object(Node, "kill_all_processes", lambda node, **_: kill(node, check_alive=False)):
        ray.shutdown()


@contextmanager
def _janitor() -> Iterator[tuple[str, int]]:
    """A folder and a process group that end with this block, or with this process."""
    short = len(tempfile.gettempdir()) < 24  # Ray's socket paths start with it
    folder = tempfile.mkdtemp(prefix="sweeps-", dir=None if short else "/tmp")
    command = [sys.executable, "-IS", janitor.__file__, folder]
    quiet: dict[str, Any] = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
    with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0, **quiet) as process:
        yield folder, process.pid
