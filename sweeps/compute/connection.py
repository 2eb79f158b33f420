"""A sweep's connection to Ray: a private local one, the caller's own, or a cluster."""

import os
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from typing import Any

import ray
from ray.exceptions import ObjectStoreFullError, OutOfDiskError, RayError

from sweeps.code.build import build
from sweeps.compute import limits
from sweeps.compute.actor import Actor
from sweeps.compute.attach import attached
from sweeps.compute.job import job_of
from sweeps.compute.keeping import keeper
from sweeps.compute.local import LocalRay
from sweeps.compute.share import Allowance, Demand, Share
from sweeps.errors import SpecError, SweepError
from sweeps.planning.plan import Plan
from sweeps.planning.spec import Resources
from sweeps.worker.job import Job

_REMOTE_ACTOR = ray.remote(Actor)  # once, since Ray analyses and exports each such class anew


class Connection:
    """The job to run, the actors to run it on, and how many of them there should be."""

    def __init__(
        self,
        job: Job,
        allowance: Callable[[Demand], Allowance],
        options: dict[str, Any],
        idle: list[Any] | None = None,
    ) -> None:
        """options: Ray's, for an actor. idle: where actors wait between sweeps, if they do."""
        self.job, self.allowance = job, allowance
        self._class = _REMOTE_ACTOR.options(**options)
        self._idle = idle
        self._lent: set[Any] = set()

    def actor(self) -> Any:
        """A handle to an `Actor`, which may have served another job, and may have died since."""
        actor = self._idle.pop() if self._idle else self._class.remote()
        self._lent.add(actor)
        return actor

    def release(self, actor: Any) -> None:
        """Take back a healthy actor that is running nothing."""
        if self._idle is None:
            self.discard(actor)
        else:
            self._lent.remove(actor)
            self._idle.append(actor)

    def discard(self, actor: Any) -> None:
        self._lent.remove(actor)
        ray.kill(actor)

    def close(self) -> None:
        """End the actors that are still lent."""
        for actor in list(self._lent):
            self.discard(actor)


@contextmanager
def connect(
    plan: Plan, address: str | None, workers: int | None, tasks: int
) -> Iterator[Connection]:
    """`tasks` is the most that could ever run at once."""
    callers_own = ray.is_initialized() and not keeper.turn.locked()
    if address and ray.is_initialized():
        raise SpecError("address: this process is connected to a Ray already; leave it out")
    if address:
        opening = _to_cluster(plan, address, workers)
    elif callers_own:
        opening = _to_shared_ray(job_of(plan), plan.spec.resources, workers)
    else:
        opening = _to_private_ray(job_of(plan), plan.spec.resources, workers, tasks)
    try:
        with opening as connection, closing(connection):
            yield connection
    except (ObjectStoreFullError, OutOfDiskError):
        raise SweepError(
            f"no room for the sweep's data in Ray's temporary folder, under {tempfile.gettempdir()}"
            "; free some space, or set TMPDIR before Ray starts"
        ) from None
    except RayError as error:
        raise SweepError(f"lost the connection to Ray: {error}") from error


@contextmanager
def _to_cluster(plan: Plan, address: str, workers: int | None) -> Iterator[Connection]:
    job = job_of(plan)._replace(build=build())
    with (
        attached(address, plan.spec, plan.origin.local_home),
        _to_shared_ray(job, plan.spec.resources, workers) as connection,
    ):
        yield connection


@contextmanager
def _to_shared_ray(job: Job, resources: Resources, workers: int | None) -> Iterator[Connection]:
    """Ray places the actors by their resources, among those of other programs."""
    options = {"num_cpus": resources.cpus, "num_gpus": resources.gpus, "memory": resources.memory}
    with closing(Share(resources, workers)) as share:
        yield Connection(job, share.allowance, options)


@contextmanager
def _to_private_ray(
    job: Job, resources: Resources, workers: int | None, tasks: int
) -> Iterator[Connection]:
    """We count cores and memory ourselves, so that one Ray serves sweeps of any resources."""
    size = min(_local_workers(resources, workers), tasks)
    with keeper.lend(size) as local:
        size = _within_gpus(size, resources, local)

        def allowance(_: Demand) -> Allowance:
            local.check()
            return Allowance(size)

        options = {"num_cpus": 0, "num_gpus": resources.gpus}
        job = job._replace(environ=dict(os.environ))
        try:
            yield Connection(job, allowance, options, local.idle_actors(resources.gpus))
        except (RayError, SweepError):
            local.check()  # the deeper cause, if there is one
            raise


def _local_workers(resources: Resources, asked: int | None) -> int:
    """More workers than cores share the cores, but not the memory."""
    cores, memory = limits.cores(), limits.memory()
    if resources.cpus > cores:
        raise SpecError(f"resources.cpus = {resources.cpus:g}: this process may use {cores}")
    if resources.memory and resources.memory > memory:
        raise SpecError(
            f"resources.memory = {resources.memory / 1e9:.1f} GB: "
            f"this process may use {memory / 1e9:.1f} GB now"
        )
    offered = {"CPU": asked * resources.cpus if asked else cores, "memory": memory}
    return limits.capacity(resources.model_copy(update={"gpus": 0}), offered)


def _within_gpus(size: int, resources: Resources, local: LocalRay) -> int:
    if resources.gpus > local.gpus:
        raise SpecError(
            f"resources.gpus = {resources.gpus:g}: this machine offers {local.gpus} GPUs"
        )
    return limits.capacity(Resources(gpus=resources.gpus), {"CPU": size, "GPU": local.gpus})
