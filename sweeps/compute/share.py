"""How many actors a sweep should have on a cluster that changes and that others use too."""

import json
import math
import time
from typing import NamedTuple

import ray
from ray.experimental import internal_kv

from sweeps.compute.limits import capacity
from sweeps.errors import SweepError
from sweeps.planning.spec import Resources

LOOK_SECONDS = 2
STALE_SECONDS = 20  # a sweep that has been silent for this long has gone
WORTH_A_WORKER = 60  # seconds of work for which it is worth asking the autoscaler for one more
START_SECONDS = 15  # without a worker, before it says so
PATIENCE = 900  # seconds to wait for a node that a trial fits on
NAMESPACE = "rnn-sweeps"
ROUNDING = 1e-6


class Demand(NamedTuple):
    """What a sweep could use now."""

    tasks: int  # running or waiting
    workers: int  # those that it has
    task_seconds: float


class Allowance(NamedTuple):
    """How many actors a sweep should have now."""

    actors: int
    waiting: str | None = None  # why it has none


class Post(NamedTuple):
    """What a sweep tells the others. In parts of the cluster, so that unlike resources compare."""

    at: float
    wants: float
    has: float


class Share:
    """A sweep's equal part of a cluster, agreed through posts in Ray's key-value store.

    Actors beyond what fits stay pending, which is how Ray's autoscaler is asked for more; unlike
    a request for resources, they end with their driver.
    """

    def __init__(self, resources: Resources, limit: int | None) -> None:
        self.resources, self.limit = resources, limit or math.inf
        self.key = ray.get_runtime_context().get_job_id()
        self.latest, self.looked = Allowance(0), -math.inf
        self.last_placeable = self.last_served = time.monotonic()

    def allowance(self, demand: Demand) -> Allowance:
        if time.monotonic() - self.looked > LOOK_SECONDS:
            self.looked = time.monotonic()
            nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
            fitting = sum(capacity(self.resources, node) for node in nodes)
            self.latest = Allowance(
                self._actors(demand, fitting), self._obstacle(demand, nodes, fitting)
            )
        return self.latest

    def close(self) -> None:
        internal_kv._internal_kv_del(self.key, namespace=NAMESPACE)

    def _actors(self, demand: Demand, fitting: int) -> int:
        one_worker = 1 / max(fitting, 1)
        wanted = min(max(demand.tasks, 1), self.limit) if fitting else 0
        post = Post(time.time(), wanted * one_worker, demand.workers * one_worker)
        internal_kv._internal_kv_put(self.key, json.dumps(post), namespace=NAMESPACE)

        others = self._others()
        dues = [min(other.wants, 1 / (len(others) + 1)) for other in others]
        actors = max(int(fitting * (1 - sum(dues)) + ROUNDING), 1)
        all_served = all(
            other.has + one_worker > due + ROUNDING and (other.has or not due)
            for other, due in zip(others, dues, strict=True)
        )
        if all_served:  # or our pending actors would take what they are waiting for
            worthwhile = demand.tasks * demand.task_seconds / WORTH_A_WORKER
            actors = max(actors, int(min(worthwhile, 2 * demand.workers + 8)))
        return int(min(actors, self.limit))

    def _others(self) -> list[Post]:
        posts = []
        for key in set(internal_kv._internal_kv_list("", namespace=NAMESPACE)) - {
            self.key.encode()
        }:
            text = internal_kv._internal_kv_get(key, namespace=NAMESPACE)
            post = Post(*json.loads(text)) if text else None
            if post and time.time() - post.at <= STALE_SECONDS:
                posts.append(post)
            else:
                internal_kv._internal_kv_del(key, namespace=NAMESPACE)
        return posts

    def _obstacle(self, demand: Demand, nodes: list[dict[str, float]], fitting: int) -> str | None:
        """Why the sweep has no worker, if that is worth saying."""
        now = time.monotonic()
        if fitting:
            self.last_placeable = now
        if demand.workers:
            self.last_served = now
            return None
        asked = f"resources {self.resources.model_dump(exclude_none=True)}"
        if fitting and now - self.last_served < START_SECONDS:
            return None
        if fitting:
            return (
                f"waiting for a worker with {asked}: others are using them, or it is slow to start"
            )
        most = {name: max(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU", "memory")}
        cause = (
            f"no node can hold {asked}: the most on one is {most['CPU']:g} CPUs, "
            f"{most['GPU']:g} GPUs and {most['memory'] / 1e9:.1f} GB"
        )
        if now - self.last_placeable > PATIENCE:
            raise SweepError(cause)
        return f"{cause}; waiting up to {PATIENCE // 60} minutes for one to join"
