"""A sweep's connection to Ray: a private local one, the caller's own, or a cluster."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

import ray

from sweeps.compute import attach, local
from sweeps.compute.actor import Actor
from sweeps.compute.job import job_of
from sweeps.compute.share import Allowance, Demand, Share
from sweeps.errors import SpecError
from sweeps.planning.plan import Plan


class Connection:
    """The job to run, the actors to run it on, and how many of them there should be."""

    def __init__(
        self, job: Any, options: dict[str, Any], allowance: Callable[[Demand], Allowance]
    ) -> None:
        self.job, self.allowance = job, allowance
        self._class = ray.remote(Actor).options(**options)
        self._lent: set[Any] = set()

    def actor(self) -> Any:
        """A handle to an `Actor`, which may have served another job, and may have died since."""
        actor = self._class.remote()
        self._lent.add(actor)
        return actor

    def release(self, actor: Any) -> None:
        """Take back a healthy actor that is running nothing."""
        self.discard(actor)

    def discard(self, actor: Any) -> None:
        """End an actor. Those that are still lent when the connection closes end too."""
        self._lent.remove(actor)
        ray.kill(actor)

    def __enter__(self) -> "Connection":
        return self

    def __exit__(self, *_: object) -> None:
        for actor in list(self._lent):
            self.discard(actor)


@contextmanager
def connect(
    plan: Plan, address: str | None, workers: int | None, tasks: int
) -> Iterator[Connection]:
    """`tasks` is the most that could ever run at once."""
    resources, job = plan.spec.resources, job_of(plan)
    options = local.actor_options(resources)
    if ray.is_initialized():  # the caller's own
        if address:
            raise SpecError("address: this process is connected to a Ray already; leave it out")
        with Share(resources, workers) as share, Connection(job, options, share.allowance) as made:
            yield made
    elif address:
        with (
            attach.joined(plan, address, job) as job,
            Share(resources, workers) as share,
            Connection(job, options, share.allowance) as made,
        ):
            yield made
    else:
        with (
            local.local_ray(resources, workers, tasks) as size,
            Connection(job, options, lambda _: Allowance(size)) as made,
        ):
            yield made
