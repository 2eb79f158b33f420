"""Phan and Hagan's networks, slowly and literally. Imports nothing from the package."""

import json
from decimal import Decimal
from pathlib import Path

import numpy as np

REFERENCE = json.loads((Path(__file__).parent / "reference/surfaces.json").read_text())
SEQUENCES = {sequence["name"]: sequence for sequence in REFERENCE["sequences"]}
UNITS = {"linear": lambda n: n, "tanh": np.tanh, "logistic": lambda n: (1 + np.tanh(n / 2)) / 2}


def linear_outputs(p, w1, w2):
    """Eq. 20, in whatever arithmetic the weights have."""
    a = [0 * w1, 0 * w1]
    for value in p[:-1]:
        a.append(w1 * a[-1] + w2 * a[-2] + value)
    return a[1:]


def exact_sse(p, d, w1, w2):
    outputs = linear_outputs([Decimal(value) for value in p], Decimal(w1), Decimal(w2))
    return sum((Decimal(target) - a) ** 2 for target, a in zip(d, outputs, strict=True))


def tanh_sse(p, d, w1, w2):
    """Eq. 41-42."""
    a1 = a2 = sse = 0
    for value, target in zip(p, d, strict=True):
        a1, a2 = np.tanh(value + w1 * a1 + w2 * a2), np.tanh(a1)
        sse = sse + (target - a2) ** 2
    return sse


def lddn_outputs(net, inputs, changes=(), dtype=float):
    """Eq. 51-52 for one input vector, with layers in order. `changes` sets weights by name."""
    changes, sizes = dict(changes), net["layer_sizes"]
    inputs = np.reshape(inputs, (len(inputs), -1))
    signals = {("IW", 1, t): row for t, row in enumerate(inputs, 1)}
    for layer, rows in net.get("initial", {}).get("layers", {}).items():
        signals |= {("LW", layer, -t): np.array(row) for t, row in enumerate(rows)}
    for t in range(1, len(inputs) + 1):
        for m, size in enumerate(sizes, 1):
            bias = net["biases"][m - 1] if "biases" in net else [0] * size
            n = np.array([changes.get(f"b{m}[{i}]", b) for i, b in enumerate(bias)], dtype)
            for link in (link for link in net["connections"] if link["to"] == m):
                kind, source, delay = link["kind"], link["from"], link["delay"]
                if (signal := signals.get((kind, source, t - delay))) is not None:
                    for (i, j), weight in np.ndenumerate(link["weight"]):
                        name = f"{kind}{m},{source}({delay})[{i},{j}]"
                        n[i] += changes.get(name, weight) * signal[j]
            signals["LW", m, t] = UNITS[net["activations"][m - 1]](n)
    return np.array([signals["LW", len(sizes), t] for t in range(1, len(inputs) + 1)])


def reference_lddn(linear=False):
    net = {key: REFERENCE["lddn"][key] for key in ("layer_sizes", "connections")}
    if linear:
        return net | {"activations": ["linear"] * 3}
    return net | {"activations": ["tanh", "tanh", "linear"], "biases": REFERENCE["lddn"]["biases"]}
