import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.integrate import solve_ivp
from scipy.optimize import least_squares
from scipy.signal import lfilter

import lddn_oracle as oracle
from rnn_kernels import plants
from rnn_kernels.lddn import batches, derivatives, forward, linear, optimisers
from rnn_kernels.lddn.arx import Lags
from rnn_kernels.lddn.remedies import Progress, Remedies, Trainer
from rnn_kernels.lddn.structure import Record
from sweeps.experiments.network import Lddn, narx


def trainer(network, **remedies):
    return Trainer(network, np.zeros_like(network.free), 0, Remedies(**remedies))


def record(inputs, outputs):
    return Record(inputs[:, None], outputs[:, None])


def test_maglev_solves_its_equation():
    p = np.random.default_rng(0).normal(size=8)
    state, heights = [20 / 9.8, 0], []
    for i in 2 + 0.5 * p:
        heights.append(state[0])

        def motion(_, s, i=i):
            return [s[1], -9.8 + 5 * i * abs(i) / s[0] - 4 * s[1]]

        state = solve_ivp(motion, (0, 0.25), state, rtol=1e-11, atol=1e-12).y[:, -1]
    assert_allclose(plants.maglev(p), (np.array(heights) - 20 / 9.8) / 0.115, atol=1e-6)
    with pytest.raises(ValueError, match="hit the coil"):
        plants.maglev(np.full(20, -8.0))


@pytest.mark.parametrize("name", ["linear", "tanh", "narx", "maglev"])
def test_plants_treat_columns_as_runs(name):
    p, plant = np.random.default_rng(0).normal(size=(12, 3)), getattr(plants, name)
    assert_allclose(plant(p)[:, 2], plant(p[:, 2]))


@pytest.mark.parametrize("seed", range(6))
def test_derivatives_are_exact_on_segments(seed):
    """Long enough for several chunks of the Jacobian."""
    rng = np.random.default_rng(seed)
    network = Lddn(**oracle.random_net(rng)).build()
    wiring, weights = network.wiring, network.weights * 0.5
    data = Record(
        rng.normal(size=(300, wiring.inputs)), rng.normal(size=(300, len(wiring.outputs)))
    )
    batch = batches.free_run(network, weights, data, 9)
    batch = batches.segmented(wiring, weights, batch, np.arange(wiring.depth, 290, 7), 7)
    problem = trainer(network).problem([batch, batch], 0.1)
    direction = rng.normal(size=len(weights)) * 1e-6
    change = optimisers.loss(problem, weights + direction) - optimisers.loss(
        problem, weights - direction
    )
    optimisers.loss(problem, weights)
    gradient = optimisers.loss_gradient(problem, weights)
    assert gradient @ direction == pytest.approx(change / 2, rel=1e-5)
    system = optimisers.normal_equations(problem, weights)
    assert_allclose(-2 * system[-1, :-1], gradient, atol=1e-12)
    rows = derivatives.jacobian(network, problem.batch, weights).reshape(-1, len(weights))
    wanted = rows.T @ rows / len(rows) + 0.1 * np.eye(len(weights))
    assert_allclose(system[:-1, :-1], np.tril(wanted), atol=1e-12)

    sketched = optimisers.normal_equations(problem._replace(folding=2), weights)
    assert_allclose(sketched[-1, :-1], system[-1, :-1], atol=1e-12)
    apart = np.linalg.norm((sketched - system)[:-1]) / np.linalg.norm(np.tril(rows.T @ rows))
    assert 0 < apart * len(rows) < np.sqrt(len(weights) / 250)  # 250 or more rows in the sketch


def test_a_subsampled_long_record_leads_to_the_same_minimum():
    """The input steps rarely, and only the samples after a step tell its delays apart."""
    network, rng = narx(0, ((0, 1, 2),), (1,), 1, True).build(), np.random.default_rng(0)
    p = np.repeat(rng.normal(size=100), 240)
    records = [record(p, lfilter([0.1, 0.5, -0.3], [1, -0.8], p) + rng.normal(0, 0.05, len(p)))]
    exact = trainer(network, horizon="segments", stages=4)
    quick = exact._replace(subsample=True)
    assert quick.problem([quick.start(network.weights, records[0])], 0).folding == 8
    ends = [[*each.stages(Progress(network.weights, rng), records)][-1] for each in (exact, quick)]
    assert_allclose(ends[1].weights, ends[0].weights, atol=2e-3)


def test_segments_start_again_from_the_targets():
    network, rng = narx(0, ((1,),), (1,), 1, True).build(), np.random.default_rng(0)
    p, d, weights = rng.normal(size=10), rng.normal(size=10), np.array([0.8, 0.5, 0.1])
    wanted = a = 0.0
    for t in range(10):
        a = 0.8 * (d[t - 1] if t in (4, 8) else a) + 0.5 * (p[t - 1] if t else 0) + 0.1
        wanted += (d[t] - a) ** 2
    whole = forward.sequence(network, p, d)
    batch = batches.segmented(network.wiring, weights, whole, np.array([1, 5, 9]), 4)
    assert forward.sse(network, batch, weights) == pytest.approx(wanted)


@pytest.mark.parametrize("optimizer", ["lm", "bfgs"])
def test_optimisers_reach_the_minimum_that_scipy_finds(optimizer):
    rng = np.random.default_rng(0)
    p = rng.normal(size=80)
    d = lfilter([0, 1], [1, -0.5, 0.3], p) + rng.normal(0, 0.3, 80)

    def residuals(w):
        return np.append((lfilter([0, 1], [1, -w[0], -w[1]], p) - d) / np.sqrt(80), 0.1 * w)

    links = [{"kind": "LW", "to": 1, "delay": delay} for delay in (1, 2)]
    links.append({"kind": "IW", "to": 1, "delay": 1, "weight": 1, "fixed": True})
    network = Lddn(layer_sizes=[1], connections=links).build()
    found = trainer(network, optimizer=optimizer).finish(network.weights, [record(p, d)], 0.01, 100)
    assert_allclose(found.weights, [*least_squares(residuals, [0, 0], gtol=1e-13).x, 1], atol=1e-4)


def test_the_kernels_test_of_stability_agrees_with_the_poles():
    verdicts = []
    for seed in range(60):
        network = Lddn(**oracle.random_net(np.random.default_rng(seed))).build()
        states = linear.neuron_states(network.wiring)
        verdicts.append(optimisers.stable(network.wiring, network.weights, states))
        assert verdicts[-1] == linear.linearise(network).stable()
    assert 10 < sum(verdicts) < 50


def test_the_constraint_holds_even_when_the_plant_is_unstable():
    network, rng = narx(0, ((1,),), (1, 2), 1, True).build(), np.random.default_rng(0)
    p = rng.normal(size=30)
    records = [record(p, lfilter([0, 1], [1, -1.1], p))]
    training = trainer(network, stability="stages", stages=3)
    *stages, released = training.stages(Progress(np.array([3.0, -4, 1, 0]), rng), records)
    assert all(linear.linearise(network, stage.weights).stable() for stage in stages)
    assert abs(linear.linearise(network, released.weights).poles()[0]) == pytest.approx(1.1)


def test_the_warm_up_sees_through_noise_in_the_first_samples():
    network, rng = narx(0, ((1,),), (1, 2), 1, True).build(), np.random.default_rng(0)
    p = rng.normal(size=300)
    d = lfilter([0, 0.01], [1, -1.9, 0.91], p)[100:]
    noisy, weights = record(p[100:], d + rng.normal(0, 0.05, 200)), np.array([1.9, -0.91, 0.01, 0])
    short, long = (batches.free_outputs(network, weights, noisy, n)[30:, 0] for n in (2, 30))
    assert np.abs(long - d[30:]).max() < 0.2 * np.abs(short - d[30:]).max()


def test_arx_finds_each_dead_time_and_the_coefficients():
    p = np.random.default_rng(0).normal(size=(400, 2))
    d = lfilter([0, 0, 1, 0.5], [1, -0.7], p[:, 0]) + lfilter([0] * 9 + [2, -1], [1, -0.7], p[:, 1])
    lags = Lags([Record(p, d[:, None])], 20)
    assert lags.windows(2, (1,)) == ((2, 3), (9, 10))
    assert_allclose(lags.fit(((2, 3), (9, 10)), (1,))[0], [[0.7, 1, 0.5, 2, -1, 0]], atol=1e-9)
