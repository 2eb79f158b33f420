"""Equations 51-52 as they are written, for a network described as in a spec."""

import numpy as np

TRANSFER = {"linear": lambda n: n, "tanh": np.tanh, "logistic": lambda n: 1 / (1 + np.exp(-n))}


def named_weights(net):
    """Every weight by its name."""
    found = {}
    for link in net["connections"]:
        for (i, j), value in np.ndenumerate(np.array(link["weight"], float)):
            found[f"{link['kind']}{link['to']},{link['from']}({link['delay']})[{i},{j}]"] = value
    for m, bias in enumerate(net.get("biases", []), 1):
        found |= {f"b{m}[{i}]": value for i, value in enumerate(bias or [])}
    return found


def outputs(net, inputs, weights=None):
    """[time][output]. `weights`, by name, may be complex, for derivatives by the complex step."""
    weights = weights or named_weights(net)
    sizes = {"IW": net.get("input_sizes", [1]), "LW": net["layer_sizes"]}
    inputs, edges = np.reshape(inputs, (len(inputs), -1)), np.cumsum([0, *sizes["IW"]])
    known = {}

    def signal(kind, number, t):
        if t <= 0:
            past = net.get("initial", {}).get({"IW": "inputs", "LW": "layers"}[kind], {})
            rows = past.get(number, [])
            return rows[-t] if -t < len(rows) else np.zeros(sizes[kind][number - 1])
        if kind == "IW":
            return inputs[t - 1, edges[number - 1] : edges[number]]
        if (number, t) not in known:
            n = [weights.get(f"b{number}[{i}]", 0.0) for i in range(sizes["LW"][number - 1])]
            for link in (link for link in net["connections"] if link["to"] == number):
                name = f"{link['kind']}{number},{link['from']}({link['delay']})"
                for j, value in enumerate(signal(link["kind"], link["from"], t - link["delay"])):
                    n = [total + weights[f"{name}[{i},{j}]"] * value for i, total in enumerate(n)]
            known[number, t] = TRANSFER[net["activations"][number - 1]](np.array(n))
        return known[number, t]

    last = net.get("output_layer") or len(sizes["LW"])
    return np.array([signal("LW", last, t) for t in range(1, len(inputs) + 1)])


def jacobian(net, inputs, names):
    """[time][output][weight], exact to rounding."""
    weights = named_weights(net)
    columns = [outputs(net, inputs, weights | {k: weights[k] + 1e-30j}).imag for k in names]
    return np.stack(columns, axis=-1) * 1e30


def random_net(rng):
    """Any layer may come first, and any may be the output."""
    sizes = rng.integers(1, 4, rng.integers(1, 4)).tolist()
    input_sizes = rng.integers(1, 3, rng.integers(1, 3)).tolist()
    rank, links = rng.permutation(len(sizes)), []
    for to, size in enumerate(sizes, 1):
        sources = [("IW", k, s) for k, s in enumerate(input_sizes, 1)]
        for kind, source, width in sources + [("LW", k, s) for k, s in enumerate(sizes, 1)]:
            undelayed = kind == "IW" or rank[source - 1] < rank[to - 1]
            for delay in range(0 if undelayed else 1, 4):
                if rng.random() < 0.3 or (kind, source, delay) == ("IW", 1, 2):
                    weight = rng.uniform(-0.7, 0.7, (size, width)).tolist()
                    links.append(
                        {"kind": kind, "to": to, "from": source, "delay": delay, "weight": weight}
                    )
    return {
        "layer_sizes": sizes,
        "input_sizes": input_sizes,
        "activations": rng.choice(list(TRANSFER), len(sizes)).tolist(),
        "connections": links,
        "biases": [
            rng.normal(size=size).tolist() if rng.random() < 0.7 else None for size in sizes
        ],
        "initial": {
            "inputs": {1: rng.normal(size=(1, input_sizes[0])).tolist()},
            "layers": {k: rng.normal(size=(2, s)).tolist() for k, s in enumerate(sizes, 1)},
        },
        "output_layer": int(rng.integers(1, len(sizes) + 1)),
    }
