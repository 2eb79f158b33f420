"""A private Ray on this machine, which listens on loopback and contacts nothing else.

By default Ray listens on every interface, probes cloud metadata addresses, and starts five Python
services that a sweep does not use. Only private parts of it can turn that off; they are all here,
and tests/compute checks their effect.
"""

import logging
import os
import secrets
import signal
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from functools import partial
from pathlib import Path
from typing import Any
from unittest.mock import patch

import ray
from ray._private import node, ray_constants, services, utils, worker
from ray._private.client_mode_hook import disable_client_hook
from ray._raylet import AuthenticationTokenLoader

from sweeps.compute import bare_worker, janitor, limits
from sweeps.errors import SweepError

ENVIRONMENT = {
    "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0",  # means 127.0.0.1, on Linux too
    "RAY_USAGE_STATS_ENABLED": "0",
    "RAY_worker_niceness": "0",  # at Ray's 15, any other job on a shared server starves the trials
    "OMP_NUM_THREADS": "1",  # for Ray's own processes; a trial's are set by its job
    "OPENBLAS_NUM_THREADS": "1",
}
SETTINGS = {
    "enable_metrics_collection": False,
    "task_events_report_interval_ms": 0,  # off; only the dashboard reads them
    "gcs_rpc_server_reconnect_timeout_s": 10**6,  # or Ray ends this process if its server dies
    "process_group_cleanup_enabled": False,  # workers stay in the janitor's group
    "local_fs_capacity_threshold": 0.999,  # at Ray's 0.95, a disk with 100 GB free can be "full"
}
# The raylet insists on running two agents, each of which takes as long to start as a worker.
NO_AGENTS = [
    '--dashboard_agent_command=sh -c "exec sleep 1000000000"',
    '--runtime_env_agent_command=sh -c "exec sleep 1000000000"',
    "--dashboard_agent_listen_port=-1",  # not in use
    "--runtime_env_agent_port=-1",
    "--metrics_agent_port=-1",
    "--metrics_export_port=-1",
]
POLL_SECONDS = 0.005  # while Ray starts; its own waits are of 0.1 s and 1 s
START_SECONDS = 60


class LocalRay:
    """A running private Ray, with this process as its driver."""

    def __init__(self, workers: int) -> None:
        """`workers` processes start at once, and any more when they are asked for."""
        self.processes: dict[str, subprocess.Popen[bytes]] = {}
        self._idle: list[Any] = []  # actors that earlier sweeps have left
        self._idle_gpus = 0.0  # what each of those holds
        with ExitStack() as stack:
            self.folder, self._group = stack.enter_context(_janitor())
            stack.callback(self._shut_down)
            try:
                self._start(workers)
            except Exception as error:  # Ray raises the base class when it times out
                self.check()
                raise SweepError(f"Ray did not start: {error}") from error
            self.gpus: int = worker._global_node.get_resource_and_label_spec().num_gpus
            self.close = stack.pop_all().close

    @property
    def alive(self) -> bool:
        return all(process.poll() is None for process in self.processes.values())

    def idle_actors(self, gpus: float) -> list[Any]:
        """The list in which actors with that many GPUs wait between sweeps. Others are ended."""
        while self._idle and gpus != self._idle_gpus:
            ray.kill(self._idle.pop())
        self._idle_gpus = gpus
        return self._idle

    def check(self) -> None:
        """Raise if Ray has died. After that, most calls to it would hang or end this process."""
        for name, process in self.processes.items():
            if (code := process.poll()) is not None:
                raise SweepError(
                    f"Ray's {name} process {self._cause(name, code)}. "
                    "Stored trials are safe; run the sweep again to resume."
                )

    def _cause(self, name: str, code: int) -> str:
        if code == -signal.SIGKILL:
            return "was killed (SIGKILL), by a command or by the system for want of memory"
        if code in (0, -signal.SIGTERM):
            return "was told to stop, as `ray stop` does"
        how = f"crashed ({signal.strsignal(-code)})" if code < 0 else f"exited with code {code}"
        logs = self.folder.glob(f"session_latest/logs/{name}.*")
        lines = [line for log in logs for line in log.read_text(errors="replace").splitlines()]
        errors = [line.partition("] ")[2] for line in lines if " C " in line or " E " in line]
        return ": ".join([how, *errors[:1]])

    def _start(self, workers: int) -> None:
        python_path = filter(None, os.environ.get("PYTHONPATH", "").split(os.pathsep))
        absolute = os.pathsep.join(map(os.path.abspath, python_path))
        with (
            patch.dict(os.environ, ENVIRONMENT, PYTHONPATH=absolute),
            patch.object(ray_constants, "ENABLE_RAY_CLUSTER", False),
            patch.object(node, "Node", partial(_BareNode, self)),
            patch.object(node, "wait_for_persisted_port", _wait_for_port),
            patch.object(services, "ConsolePopen", self._spawn),
            patch.object(utils, "get_dashboard_dependency_error"),  # it imports a web server
            patch.object(worker, "listen_error_messages"),  # we report dead workers ourselves
            unobtrusive(),
        ):
            os.environ.pop("RAY_JOB_CONFIG_JSON_ENV_VAR", None)  # of a Ray job that we run inside
            # Ray ends a driver that loses its raylet, if it takes that for its parent. It does so
            # where the parent is process 1, as in a container, unless this names a living process.
            os.environ["RAY_RAYLET_PID"] = str(os.getpid())
            self._provide_token()
            ray.init(
                address="local",
                num_cpus=min(workers, limits.cores()),
                include_dashboard=False,
                log_to_driver=False,
                logging_level=logging.ERROR,
                object_store_memory=2**28,  # larger objects spill to the folder
                _memory=limits.memory(),
                _skip_env_hook=True,
                _system_config=dict(SETTINGS),
                _temp_dir=str(self.folder),
            )

    def _provide_token(self) -> None:
        """Without one, Ray would write a token to the home folder, which may be read-only."""
        tokens = AuthenticationTokenLoader.instance()
        if not tokens.has_token(ignore_auth_mode=True):
            os.environ["RAY_AUTH_TOKEN"] = secrets.token_hex(32)
            tokens.reset_cache()

    def _spawn(self, command: list[str], **options: Any) -> subprocess.Popen[bytes]:
        """Ray's processes may outlast the current folder, and must not get a terminal's Ctrl-C."""
        name = Path(command[0]).name
        if name == "raylet":
            command = [*command, *NO_AGENTS, f"--maximum_startup_concurrency={limits.cores()}"]
        options |= {"cwd": self.folder, "process_group": self._group, "stdin": subprocess.DEVNULL}
        self.processes[name] = subprocess.Popen(command, **options)
        return self.processes[name]

    def _shut_down(self) -> None:
        """Killing first saves a second of farewells; Ray's processes hold nothing that we need."""
        for process in self.processes.values():
            process.kill()
            process.wait()
        self._idle.clear()
        with disable_client_hook():  # which would close a Ray Client of the user's instead
            ray.shutdown()
        AuthenticationTokenLoader.instance().reset_cache()


class _BareNode(node.Node):
    """A Ray node of two processes: the control server and the raylet."""

    def __init__(self, owner: LocalRay, ray_params: Any, **options: Any) -> None:
        self.owner = owner
        ray_params.update(
            no_monitor=True, include_log_monitor=False, worker_path=bare_worker.__file__
        )
        # The janitor does the reaper's work. On macOS, starting the reaper moves this process to
        # another group, where Ctrl-C does not reach it.
        super().__init__(ray_params, **options | {"spawn_reaper": False})

    def start_api_server(self, **_: Any) -> None:
        """Left out: this is the process that probes for a cloud."""

    def start_ray_processes(self) -> None:
        super().start_ray_processes()
        deadline = time.monotonic() + START_SECONDS
        while not self.get_gcs_client().get_all_node_info(timeout=START_SECONDS):
            self.owner.check()
            if time.monotonic() > deadline:
                raise TimeoutError(f"no answer in {START_SECONDS} s; is the machine overloaded?")
            time.sleep(POLL_SECONDS)


_wait_for_port = partial(node.wait_for_persisted_port, poll_interval_ms=int(POLL_SECONDS * 1000))


@contextmanager
def unobtrusive() -> Iterator[None]:
    """Around `ray.init`: it keeps off SIGTERM, and under `uv run` does not upload the folder."""
    with (
        patch.object(ray_constants, "RAY_ENABLE_UV_RUN_RUNTIME_ENV", False),
        patch.object(utils, "set_sigterm_handler"),
    ):
        yield


@contextmanager
def hidden_until_init(before_init: Callable[[], None]) -> Iterator[None]:
    """Make this process look unconnected to Ray, and call `before_init` first in any `ray.init`.

    Really disconnecting takes a quarter of a second, which is longer than a small sweep.
    """
    resolve = services.canonicalize_bootstrap_address

    def resolve_afterwards(*arguments: Any, **options: Any) -> Any:
        before_init()
        return resolve(*arguments, **options)

    with patch.object(services, "canonicalize_bootstrap_address", resolve_afterwards):
        worker.global_worker.set_is_connected(False)
        yield
        worker.global_worker.set_is_connected(worker.global_worker.node is not None)


@contextmanager
def _janitor() -> Iterator[tuple[Path, int]]:
    """A folder and a process group that end with this block, or with this process."""
    short = len(tempfile.gettempdir()) < 24  # Ray's socket paths start with it
    try:
        folder = tempfile.mkdtemp(prefix="sweeps-", dir=None if short else "/tmp")
    except OSError as error:
        raise SweepError(f"Ray needs a temporary folder: {error}") from None
    command = [sys.executable, "-IS", janitor.__file__, folder]
    quiet: dict[str, Any] = dict.fromkeys(["stdout", "stderr"], subprocess.DEVNULL)
    with subprocess.Popen(command, stdin=subprocess.PIPE, process_group=0, **quiet) as process:
        yield Path(folder), process.pid
