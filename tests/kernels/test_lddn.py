import json
from pathlib import Path

import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import signal

import lddn_oracle as oracle
from rnn_kernels.lddn import derivatives, forward, linear
from sweeps.experiments.network import Lddn

REFERENCE = json.loads((Path(__file__).parents[1] / "reference/surfaces.json").read_text())["lddn"]
SHAPE = {key: REFERENCE[key] for key in ("layer_sizes", "connections")}


def assert_close(found, wanted):
    """To 1e-11 of the largest entry."""
    wanted = np.array(wanted, float)
    assert_allclose(np.reshape(found, wanted.shape), wanted, 0, 1e-11 * np.abs(wanted).max())


def two_weights(w1, w2, **more):
    links = [("IW", 1, 1.0), ("LW", 1, w1), ("LW", 2, w2)]
    connections = [{"kind": k, "to": 1, "from": 1, "delay": d, "weight": w} for k, d, w in links]
    return Lddn(layer_sizes=[1], connections=connections, **more).build()


@pytest.mark.parametrize("kind", ["linear", "tanh"])
def test_reference_outputs(kind):
    more = {"biases": REFERENCE["biases"]} if kind == "tanh" else {"activations": ["linear"] * 3}
    network = Lddn(**SHAPE, **more).build()
    assert_close(forward.simulate(network, REFERENCE["p"]), REFERENCE[kind]["outputs"])
    batch = forward.sequence(network, REFERENCE["p"], REFERENCE["d"])
    assert_close(forward.sse(network, batch), REFERENCE[kind]["sse"])


def test_reference_gradient():
    network, given = Lddn(**SHAPE, biases=REFERENCE["biases"]).build(), REFERENCE["tanh"]
    links = zip(SHAPE["connections"], given["weight_gradients"], strict=True)
    wanted = oracle.named_weights(
        {"connections": [c | {"weight": g} for c, g in links], "biases": given["bias_gradients"]}
    )
    batch = forward.sequence(network, REFERENCE["p"], REFERENCE["d"])
    assert_close(derivatives.gradient(network, batch), [wanted[name] for name in network.names])


def test_reference_linear_system():
    network, given = Lddn(**SHAPE, biases=REFERENCE["biases"]).build(), REFERENCE["linear"]
    system = linear.linearise(network)
    assert_close(system.impulse_response(REFERENCE["Q"])[1:], given["impulse_response"])
    numerator, denominator = system.transfer_function()
    assert_close(denominator, given["characteristic_polynomial"] + [0] * 4)
    assert_close(signal.lfilter(numerator[0], denominator, REFERENCE["p"]), given["outputs"])
    wanted = np.sort_complex(np.array(given["poles"], float) @ [1, 1j])
    assert_allclose(np.sort_complex(system.poles()[:7]), wanted, atol=1e-10)
    batched = linear.poles(network, [network.weights, 0 * network.weights])
    assert_allclose(np.sort_complex(batched[0, :7]), wanted, atol=1e-10)
    assert not batched[1].any()
    assert not system.stable()


@pytest.mark.parametrize("seed", range(20))
def test_any_network_agrees_with_the_equations(seed):
    rng = np.random.default_rng(seed)
    net = oracle.random_net(rng)
    network, inputs = Lddn(**net).build(), rng.normal(size=(7, sum(net["input_sizes"])))
    outputs = oracle.outputs(net, inputs)
    assert_close(forward.simulate(network, inputs), outputs)

    targets = rng.normal(size=outputs.shape)
    batch = forward.sequence(network, inputs, targets)
    jacobian = oracle.jacobian(net, inputs, network.names)
    assert_close(derivatives.jacobian(network, batch), jacobian)
    assert_close(
        derivatives.gradient(network, batch), np.tensordot(2 * (outputs - targets), jacobian)
    )

    points = rng.normal(size=(19, len(network.weights)))
    last = oracle.outputs(net, inputs, dict(zip(network.names, points[-1], strict=True)))
    assert_close(forward.sse_at(network, batch, points)[-1], np.sum((last - targets) ** 2))


@pytest.mark.parametrize("seed", range(10))
def test_state_space_is_the_linear_network(seed):
    rng = np.random.default_rng(seed)
    net = oracle.random_net(rng)
    net |= {
        "activations": ["linear"] * len(net["layer_sizes"]),
        "biases": [None] * len(net["biases"]),
    }
    system = linear.linearise(Lddn(**net).build())
    inputs = rng.normal(size=(12, sum(net["input_sizes"])))
    _, outputs, _ = signal.dlsim((*system[:4], 1), inputs, x0=system.state)
    assert_close(outputs, oracle.outputs(net, inputs))


def test_a_logistic_neuron_is_linearised_by_its_slope():
    system = linear.linearise(two_weights(2.0, 0.0, activations=["logistic"]))
    assert system.poles()[0] == pytest.approx(0.5)


def test_stability_is_the_triangle():
    for w1, w2 in np.random.default_rng(0).uniform(-2.5, 2.5, (200, 2)):
        inside = w1 + w2 < 1 and w2 - w1 < 1 and abs(w2) < 1
        assert linear.linearise(two_weights(w1, w2)).stable() == inside


def test_an_input_stands_in_for_initial_conditions():
    started = two_weights(0.9, -0.5, initial={"layers": {1: [[0.7], [-0.2]]}})
    extra = linear.linearise(started).equivalent_input()
    inputs = np.random.default_rng(0).normal(size=(15, 1))
    modified = inputs + np.pad(extra, ((0, 15 - len(extra)), (0, 0)))
    from_rest = forward.simulate(two_weights(0.9, -0.5), modified)
    assert_close(from_rest[len(extra) :], forward.simulate(started, inputs)[len(extra) :])
    a0, a1 = 0.7, 0.9 * 0.7 - 0.5 * -0.2
    assert_close(extra, [0.9 * a1 - 0.5 * a0, -0.5 * a1, 0])


def test_wrong_shapes_never_reach_a_kernel():
    network = two_weights(0.5, -0.3)
    with pytest.raises(ValueError, match="inputs have shape"):
        forward.simulate(network, np.zeros((5, 2)))
    with pytest.raises(ValueError, match="weights have shape"):
        forward.simulate(network, np.zeros(5), [1.0])
    with pytest.raises(ValueError, match="targets have shape"):
        forward.sequence(network, np.zeros(5), np.zeros(4))
