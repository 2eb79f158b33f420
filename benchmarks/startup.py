"""Whole processes, from start to exit."""

import tempfile
from collections.abc import Iterator
from itertools import count

from common import Row, print_table, process_seconds

# Ray kept on loopback, and otherwise as it comes, with two actors that answer once.
BARE_RAY = """
import os
os.environ.update(RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER="0", RAY_USAGE_STATS_ENABLED="0")
import ray, ray._private.node
ray._private.node.Node.start_api_server = lambda *_, **__: None
ray.init(address="local", include_dashboard=False, object_store_memory=2**28)
Actor = ray.remote(type("Actor", (), {"ready": lambda self: None}))
actors = [Actor.remote(), Actor.remote()]
ray.get([actor.ready.remote() for actor in actors])
ray.shutdown()
"""


def least(*arguments: object, tries: int = 3) -> float:
    return min(process_seconds(*arguments) for _ in range(tries))


def rows(folder: str) -> Iterator[Row]:
    ours, typer = least("-m", "sweeps", "--help", tries=9), least("-c", "import typer", tries=9)
    yield Row("`sweeps --help`", f"{ours:.3f} s", f"{typer:.3f} s (importing Typer)")

    outs = (f"{folder}/{number}" for number in count())
    with open(f"{folder}/small.yaml", "w") as file:  # noqa: PTH123
        file.write("experiment: latching\nrepeats: 10\ngrid: {learning_rate: [0.1, 0.6]}")
    small = ("-m", "sweeps", "run", f"{folder}/small.yaml", "--out")
    ours = min(process_seconds(*small, next(outs)) for _ in range(4))
    ray = least("-c", BARE_RAY)
    peer = f"{ray:.2f} s (starting and stopping Ray)"
    yield Row("20 `latching` trials, warm", f"{ours:.2f} s", peer, f"{ours - ray:+.2f} s", "+1.5 s")
    yield Row("the same again, with nothing to run", f"{least(*small, f'{folder}/0'):.2f} s")
    for command in ("show", "report"):
        yield Row(
            f"`sweeps {command}` of it", f"{least('-m', 'sweeps', command, f'{folder}/0'):.2f} s"
        )

    quick = (
        "-m",
        "sweeps",
        "run",
        "table1",
        "--set",
        "repeats=1",
        "--set",
        "params.max_epochs=1",
        "--out",
    )
    cold, warm = (
        process_seconds(*quick, next(outs), NUMBA_CACHE_DIR=f"{folder}/cache") for _ in range(2)
    )
    yield Row("`table1` on two workers: an empty cache adds", f"{cold - warm:.1f} s", target="15 s")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        print_table("Start to exit", rows(scratch))
