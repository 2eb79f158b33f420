"""How long a small sweep takes: as a whole process, and as one more call in a running program."""

import contextlib
import io
import statistics
import tempfile
import time
from collections.abc import Iterator
from itertools import count
from pathlib import Path

import sweeps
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
SPECS = {
    "latching": "experiment: latching\nrepeats: 10\ngrid: {learning_rate: [0.1, 0.6]}",
    "function": "experiment: power.py:power\ngrid: {x: {low: 1, high: 20, step: 1}}",
}
OUTS = (f"out{number}" for number in count())


def least(*arguments: object, tries: int = 3) -> float:
    return min(process_seconds(*arguments) for _ in range(tries))


def whole_processes() -> Iterator[Row]:
    ours, typer = least("-m", "sweeps", "--help", tries=9), least("-c", "import typer", tries=9)
    yield Row("`sweeps --help`", f"{ours:.3f} s", f"{typer:.3f} s (importing Typer)")

    peer = f"{least('-c', BARE_RAY):.2f} s (starting and stopping Ray as it comes)"
    for name in SPECS:
        run = ("-m", "sweeps", "run", f"{name}.yaml", "--out")
        ours = min(process_seconds(*run, out := next(OUTS)) for _ in range(4))
        yield Row(f"`sweeps run`, 20 trials of {name}", f"{ours:.2f} s", peer)
    yield Row("the same again, with nothing to run", f"{least(*run, out):.2f} s")
    for command in ("show", "report"):
        yield Row(f"`sweeps {command}` of it", f"{least('-m', 'sweeps', command, out):.2f} s")

    table1 = ("-m", "sweeps", "run", "table1", "--set", "repeats=1", "--set", "params.max_epochs=1")
    cache = str(Path("cache").absolute())
    cold, warm = (
        process_seconds(*table1, "--out", next(OUTS), NUMBA_CACHE_DIR=cache) for _ in range(2)
    )
    yield Row("`table1`: an empty cache of compiled code adds", f"{cold - warm:.1f} s")


def call_seconds(name: str, exponent: int) -> float:
    """The function is edited before each call, which must see that."""
    write_function(exponent)
    with contextlib.redirect_stderr(io.StringIO()):
        start = time.perf_counter()
        rows = sweeps.run(f"{name}.yaml", next(OUTS))
        seconds = time.perf_counter() - start
    assert name != "function" or rows["y"].eq(rows["x"] ** exponent).all()
    return seconds


def calls() -> Iterator[Row]:
    yield Row("the first `sweeps.run`, with its imports", f"{call_seconds('function', 1):.2f} s")
    for name in reversed(SPECS):
        call_seconds(name, 1)
        later = [call_seconds(name, exponent) for exponent in range(2, 9)]
        figures = f"{statistics.median(later):.2f} s (median of 7; at most {max(later):.2f} s)"
        yield Row(f"a later one, 20 trials of {name}", figures)


def write_function(exponent: int) -> None:
    Path("power.py").write_text(f"def power(x):\n    return {{'y': x ** {exponent}}}\n")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch, contextlib.chdir(scratch):
        write_function(1)
        for spec, text in SPECS.items():
            Path(f"{spec}.yaml").write_text(text)
        print_table("Start to exit", whole_processes())
        print_table("Within one program", calls())
