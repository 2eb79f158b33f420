"""Error surfaces beside JAX and blocked NumPy: float64, one core, logarithm on both sides.

Each peer is timed in several forms and its best counts. Ours is the whole trial, table included.
"""

import json
import os
import tempfile
import time
from pathlib import Path

import numpy as np

import sweeps
from common import Row, cpu_seconds, one_core, print_table, process_seconds
from rnn_kernels.surfaces import two_weights
from sweeps.experiments.network import Lddn
from sweeps.experiments.surface.experiment import surface
from sweeps.experiments.surface.parameters import Axis

REFERENCE = Path(__file__).parents[1] / "tests/reference/surfaces.json"
LDDN = json.loads(REFERENCE.read_text())["lddn"]
LAYERS = {key: LDDN[key] for key in ("layer_sizes", "connections", "biases")}
USUAL = "JAX scan of matrix products"
VARIED = ("LW1,1(1)[0,0]", "LW1,2(2)[0,0]")


def numpy_surface(net, p, d, w1, w2, block):
    cells, rows = np.empty((len(w2), len(w1))), max(1, block // len(w1))
    for start in range(0, len(w2), rows):
        y, sse = w2[start : start + rows, None], cells[start : start + rows]
        a, b, c = np.zeros((3, *sse.shape))
        sse[:] = d[0] ** 2
        if net == "tanh":
            a[:] = np.tanh(p[0])
        for t in range(1, len(p)):
            b *= y
            b += np.multiply(a, w1, out=c)
            b += p[t - (net == "linear")]
            if net == "tanh":
                np.tanh(b, out=b)
                np.tanh(a, out=a)
            a, b = b, a
            np.subtract(a if net == "linear" else b, d[t], out=c)
            sse += np.multiply(c, c, out=c)
        np.log10(sse, out=sse)
    return cells


def jax_surface(net, unroll, rows):
    """`rows` at a time, so that the state stays in cache; None for the whole grid."""
    import jax
    import jax.numpy as jnp

    def two_weight_step(state, p, x, y):
        a, b = state
        if net == "linear":
            return (x * a + y * b + p, a), a
        return (jnp.tanh(p + x * a + y * b), jnp.tanh(a)), jnp.tanh(a)

    def lddn_step(state, p, x, y):
        """Written out weight by weight, which XLA fuses; small matrix products are slower."""
        inputs, *past = state
        now, inputs = [], [p, *inputs]
        for layer, biases in enumerate(LDDN["biases"], 1):
            nets = list(biases)
            for link in (link for link in LDDN["connections"] if link["to"] == layer):
                delay, source = link["delay"], link["from"]
                name = f"{link['kind']}{layer},{source}({delay})"
                fed = [inputs[delay]] if link["kind"] == "IW" else [now, *past][delay][source - 1]
                for (i, j), weight in np.ndenumerate(link["weight"]):
                    weight = dict(zip(VARIED, (x, y), strict=True)).get(f"{name}[{i},{j}]", weight)
                    nets[i] = nets[i] + weight * fed[j]
            now.append([jnp.tanh(n) if layer < 3 else n for n in nets])
        return (inputs[:2], now, past[0]), now[2][0]

    def block(p, d, x, y):
        zero = jnp.zeros((len(y), len(x)))
        rest = [[zero] * size for size in LDDN["layer_sizes"]]
        start = ([0.0, 0.0], rest, rest) if net == "lddn" else (zero, zero)
        if net == "tanh":
            start, p, d, zero = (zero + jnp.tanh(p[0]), zero), p[1:], d[1:], zero + d[0] ** 2

        def step(carry, given):
            advance = lddn_step if net == "lddn" else two_weight_step
            state, output = advance(carry[0], given[0], x, y[:, None])
            return (state, carry[1] + (given[1] - output) ** 2), None

        return jnp.log10(jax.lax.scan(step, (start, zero), (p, d), unroll=unroll)[0][1])

    @jax.jit
    def whole(p, d, x, y):
        if rows is None:
            return block(p, d, x, y)
        return jax.lax.map(lambda part: block(p, d, x, part), y.reshape(-1, rows))

    return lambda *arrays: np.asarray(whole(*arrays)).reshape(len(arrays[3]), -1)


def jax_layers(rows):
    """The LDDN as one would write it: matrix products in a scan, mapped over the cells."""
    import jax
    import jax.numpy as jnp

    def cell(p, d, x, y):
        links = [link | {"weight": jnp.array(link["weight"])} for link in LDDN["connections"]]
        for link, value in (links[2], x), (links[3], y):
            link["weight"] = link["weight"].at[0, 0].set(value)

        def step(carry, given):
            inputs, *past, sse = carry
            now, inputs = [], [given[0][None], *inputs]
            for layer, net in enumerate(map(jnp.array, LDDN["biases"]), 1):
                for link in (link for link in links if link["to"] == layer):
                    delay, source = link["delay"], link["from"] - 1
                    fed = inputs[delay] if link["kind"] == "IW" else [now, *past][delay][source]
                    net += link["weight"] @ fed
                now.append(jnp.tanh(net) if layer < 3 else net)
            return (inputs[:2], now, past[0], sse + (given[1] - now[2][0]) ** 2), None

        rest = [jnp.zeros(size) for size in LDDN["layer_sizes"]]
        return jnp.log10(jax.lax.scan(step, ([jnp.zeros(1)] * 2, rest, rest, 0.0), (p, d))[0][-1])

    @jax.jit
    def whole(p, d, x, y):
        return jax.lax.map(lambda y: jax.vmap(lambda x: cell(p, d, x, y))(x), y, batch_size=rows)

    return lambda *arrays: np.asarray(whole(*arrays))


def compare(net, length, rows, columns, target):
    rng = np.random.default_rng(length)
    p, d = rng.standard_normal(length), rng.uniform(-0.7, 0.7, length)
    w1, w2 = np.linspace(-2, 2, columns), np.linspace(-2, 2, rows)
    names = VARIED if net == "lddn" else (None, None)
    given = {
        "net": Lddn(**LAYERS) if net == "lddn" else net,
        "w1": Axis(low=-2, high=2, points=columns, weight=names[0]),
        "w2": Axis(low=-2, high=2, points=rows, weight=names[1]),
    }

    def trial():
        return surface(**given, inputs=p.tolist(), targets=d.tolist(), valleys=False)

    cells = np.asarray(trial().tables["cells"]["log10_sse"]).reshape(rows, columns)
    peers = {f"JAX scan, {n} rows at a time": jax_surface(net, 1, n) for n in (1, 8)}
    if net != "lddn":
        peers["JAX unrolled"] = jax_surface(net, True, None)
        peers["JAX unrolled, 8 rows at a time"] = jax_surface(net, True, 8)
        peers["blocked NumPy"] = lambda *arrays: numpy_surface(net, *arrays, 16_000)
    else:
        peers = {f"{name}, weight by weight": peer for name, peer in peers.items()}
        peers[USUAL] = jax_layers(8)
    times = {}
    for name, peer in peers.items():
        assert np.median(np.abs(peer(p, d, w1, w2) - cells)) < 1e-12, name
        times[name] = cpu_seconds(lambda peer=peer: peer(p, d, w1, w2), repeats=2)
    name, ours = min(times, key=times.get), cpu_seconds(trial, repeats=5)
    each = 1e9 / cells.size
    work = f"{net}, Q = {length}, {rows} x {columns}"
    peer, ratio = f"{times[name] * each:.1f} ({name})", f"{times[name] / ours:.1f}x"
    yield Row(f"{work}: trial", f"{ours * each:.1f} ns a cell", peer, ratio, target)
    if net == "lddn":
        peer, ratio = f"{times[USUAL] * each:.1f} ({USUAL})", f"{times[USUAL] / ours:.1f}x"
        yield Row(f"{work}: trial", f"{ours * each:.1f} ns a cell", peer, ratio, target)
    else:
        kernel = cpu_seconds(lambda: getattr(two_weights, f"{net}_cells")(p, d, w1, w2), repeats=5)
        yield Row(f"{work}: kernel", f"{kernel * each:.1f} ns a cell")


def finding():
    for net, length in ("linear", 15), ("tanh", 15), ("linear", 50):
        given = {"net": net, "length": length, "w2": Axis(points=101)}
        count = surface(**given).metrics["valley_count"]
        seconds = cpu_seconds(lambda given=given: surface(**given), repeats=2)
        work = f"{net}, Q = {length}, 101 rows: {count:,} valley points, with predictions"
        yield Row(work, f"{seconds * 1e3:.0f} ms")


def through_the_engine(folder):
    """Start-up is what a run of two small shards takes."""

    def spec(rows):
        axes = {"w1": {"points": 10_000}, "w2": {"points": rows}}
        return {"experiment": "surface", "views": [], "params": {**axes, "valleys": False}}

    def command(rows):
        (file := folder / f"{rows}.yaml").write_text(json.dumps(spec(rows)))
        return process_seconds("-m", "sweeps", "run", file, "--out", folder / f"r{rows}")

    command(100)  # compiles
    small, large = command(200), command(10_000)
    yield Row("`sweeps run`, 200 x 10,000 cells", f"{small:.1f} s")
    rate = f"{large:.1f} s; {98 / (large - small):.1f} million cells a second after start-up"
    yield Row("`sweeps run`, 10,000 x 10,000 cells, two cores", rate, target="10 million")
    window = [("w2", ">", 0), ("w2", "<", 0.1), ("w1", ">", 0), ("w1", "<", 0.1)]
    seconds = cpu_seconds(lambda: sweeps.load(folder / "r10000", "cells", filters=window))
    yield Row("`sweeps.load` of a 100 x 100 window of it", f"{seconds:.2f} s")
    start = time.perf_counter()
    sweeps.run(spec(2_000), out=folder / "python")
    yield Row("`sweeps.run`, 2,000 x 10,000 cells", f"{time.perf_counter() - start:.1f} s")


def main():
    with tempfile.TemporaryDirectory() as folder:
        rows = list(through_the_engine(Path(folder)))
    one_core()
    os.environ["JAX_ENABLE_X64"] = "1"
    rows += compare("linear", 15, 1000, 1000, "2x")
    rows += compare("linear", 50, 200, 300, "")
    rows += compare("tanh", 15, 1000, 1000, "2.5x")
    rows += compare("lddn", 20, 400, 500, "3x")
    print_table("Error surfaces", [*rows, *finding()])


if __name__ == "__main__":
    main()
