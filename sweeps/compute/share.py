"""How many actors a sweep should have on a cluster that changes and that others use too."""

import json
import math
import time
from typing import Any, NamedTuple

import ray
from ray.experimental import internal_kv

from sweeps.compute.local import capacity
from sweeps.errors import SweepError
from sweeps.planning.spec import Resources

LOOK_SECONDS = 2
STALE_SECONDS = 20  # a sweep that has been silent for this long has gone
WORTH_A_WORKER = 60  # seconds of work for which it is worth asking the autoscaler for one more
START_SECONDS = 15  # without a worker, before it says so
PATIENCE = 900  # seconds to wait for a node that a trial fits on
NAMESPACE = "rnn-sweeps"


class Demand(NamedTuple):
    """What a sweep could use now."""

    tasks: int  # running or waiting
    workers: int  # those that it has
    task_seconds: float


class Allowance(NamedTuple):
    """How many actors a sweep should have now."""

    actors: int
    waiting: str | None = None  # why it has none


class Share:
    """Each sweep posts what it wants and has in Ray's key-value store, and takes an equal part.

    Actors beyond what fits stay pending, which is how Ray's autoscaler is asked for more; unlike
    a request for resources, they end with their driver.
    """

    def __init__(self, resources: Resources, limit: int | None) -> None:
        self.resources, self.limit = resources, limit or math.inf
        self.key = ray.get_runtime_context().get_job_id()
        self.looked = -math.inf
        self.placeable = self.served = time.monotonic()
        self.size = 0
        self.waiting: str | None = None

    def __call__(self, pool: Any) -> int:
        size, pool.waiting = self.allowance(Demand(pool.tasks, pool.workers, pool.task_seconds))
        return size

    def allowance(self, demand: Demand) -> Allowance:
        if time.monotonic() - self.looked > LOOK_SECONDS:
            self.looked = time.monotonic()
            self._look(demand)
        return Allowance(self.size, self.waiting)

    def __enter__(self) -> "Share":
        return self

    def __exit__(self, *_: object) -> None:
        internal_kv._internal_kv_del(self.key, namespace=NAMESPACE)

    def _look(self, demand: Demand) -> None:
        nodes = [node["Resources"] for node in ray.nodes() if node["Alive"]]
        fitting = sum(capacity(self.resources, node) for node in nodes)
        wanted = int(min(max(demand.tasks, 1), self.limit))
        # Parts of the cluster, so that sweeps with unlike resources can be compared.
        whole = max(fitting, 1)
        post = {
            "at": time.time(),
            "wants": wanted / whole if fitting else 0,
            "has": demand.workers / whole,
        }
        internal_kv._internal_kv_put(self.key, json.dumps(post), namespace=NAMESPACE)
        others = self._others()
        fair = 1 / (len(others) + 1)
        dues = [min(other["wants"], fair) for other in others]
        self.size = max(int(fitting * (1 - sum(dues)) + 1e-6), 1)
        if all(
            other["has"] + 1 / whole > due + 1e-6 and (other["has"] or not due)
            for other, due in zip(others, dues, strict=True)
        ):
            worthwhile = demand.tasks * demand.task_seconds / WORTH_A_WORKER
            self.size = max(self.size, int(min(worthwhile, 2 * demand.workers + 8)))
        self.size = int(min(self.size, self.limit))
        if demand.workers:
            self.served = time.monotonic()
        self.waiting = None if demand.workers else self._obstacle(nodes, fitting)

    def _others(self) -> list[dict[str, float]]:
        keys = set(internal_kv._internal_kv_list("", namespace=NAMESPACE)) - {self.key.encode()}
        texts = {key: internal_kv._internal_kv_get(key, namespace=NAMESPACE) for key in keys}
        posts = {key: json.loads(text) for key, text in texts.items() if text}
        for key in [key for key, post in posts.items() if time.time() - post["at"] > STALE_SECONDS]:
            internal_kv._internal_kv_del(key, namespace=NAMESPACE)
            del posts[key]
        return list(posts.values())

    def _obstacle(self, nodes: list[dict[str, float]], fitting: int) -> str | None:
        asked = f"resources {self.resources.model_dump(exclude_none=True)}"
        if fitting:
            self.placeable = time.monotonic()
            if time.monotonic() - self.served < START_SECONDS:
                return None
            return (
                f"waiting for a worker with {asked}: others are using them, or it is slow to start"
            )
        most = {name: max(node.get(name, 0) for node in nodes) for name in ("CPU", "GPU", "memory")}
        cause = (
            f"no node can hold {asked}: the most on one is {most['CPU']:g} CPUs, "
            f"{most['GPU']:g} GPUs and {most['memory'] / 1e9:.1f} GB"
        )
        if time.monotonic() - self.placeable > PATIENCE:
            raise SweepError(cause)
        return f"{cause}; waiting up to {PATIENCE // 60} minutes for one to join"
