"""Each new combination of size class, rule, type and kind of input costs a compilation, so the
tests share a few: ten units and "any size", mostly in float64."""

import itertools
import json
import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest

import cell_oracle
from rnn_kernels import smrnn
from rnn_kernels.codegen import simd
from rnn_kernels.smrnn import Departures, Sequences, reference

CASES = json.loads((Path(__file__).parents[1] / "reference/smrnn.json").read_text())["cases"]

ON_ANOTHER_CPU = """
import numpy as np
from rnn_kernels import smrnn
from rnn_kernels.smrnn import reference
from rnn_kernels.codegen import simd
print(simd.VECTOR_BYTES)
rng = np.random.default_rng(0)
for x, algorithm in [(10, "ebptt-2012"), (19, "ebptt")][: simd.VECTOR_BYTES // 16]:
    w, inputs = smrnn.random_weights(rng, 5, x, 9, 2), rng.integers(5, size=53)
    found = smrnn.gradient(w, inputs, [0, 1], segment=5, algorithm=algorithm)
    wanted = reference.gradient(w, inputs, [0, 1], 5, *[algorithm == "ebptt-2012"] * 3)
    print(all(abs(found[k] - wanted[k]).max() < 1e-4 * abs(wanted[k]).max() for k in w))
"""
CPUS = {"generic": ""} | ({"haswell": "+avx2,+fma"} if simd.VECTOR_BYTES >= 32 else {})


@pytest.fixture(scope="module", autouse=True)
def elsewhere():
    """The checks for other CPUs need processes of their own, so they run beside the rest."""
    processes = {
        cpu: subprocess.Popen(
            [sys.executable, "-c", ON_ANOTHER_CPU],
            env=os.environ | {"NUMBA_CPU_NAME": cpu, "NUMBA_CPU_FEATURES": features},
            stdout=subprocess.PIPE,
            text=True,
        )
        for cpu, features in CPUS.items()
    }
    yield processes
    for process in processes.values():
        with process:
            process.kill()


def assert_close(actual, expected, tolerance):
    assert actual.keys() == expected.keys()
    for name, wanted in expected.items():
        assert actual[name].shape == np.shape(wanted)
        assert np.abs(actual[name] - wanted).max() <= tolerance * np.abs(wanted).max(), name


def network(seed=0, inputs=5, x=10, y=9, outputs=2, dtype=np.float64):
    return smrnn.random_weights(np.random.default_rng(seed), inputs, x, y, outputs, dtype=dtype)


def problem(seed, sizes, frames=False):
    """Odd sizes, and up to 40 segments: of one length with a short last one, or of any lengths."""
    rng = np.random.default_rng(seed)
    x, y = rng.permutation([rng.choice(sizes), rng.integers(1, max(sizes) + 1)]).tolist()
    u, z, length = (int(rng.integers(1, most)) for most in (30, 8, 70))
    inputs = rng.normal(size=(length, u)) if frames else rng.integers(u, size=length)
    cuts = np.flatnonzero(rng.random(length) < rng.random() * 0.6) + 1
    segment = cuts.tolist() if seed % 2 else int(rng.integers(1, 20))
    weights = smrnn.random_weights(rng, u, x, y, z, min(1, 3 / max(x, y) ** 0.5), np.float64)
    return weights, inputs, rng.random(z), segment


SHAPES = {
    "small": ([7, 8, 9, 10], False),
    "large": ([17, 23, 33, 41], False),
    "large, frames": ([17, 23, 33], True),
}


@pytest.mark.parametrize("algorithm", smrnn.ALGORITHMS)
@pytest.mark.parametrize(("dtype", "tolerance"), [(np.float64, 1e-10), (np.float32, 1e-4)])
def test_reference_gradients(algorithm, dtype, tolerance):
    for case in CASES if dtype == np.float64 or algorithm == "ebptt" else CASES[:2]:
        weights = {name: np.array(array, dtype) for name, array in case["weights"].items()}
        found = smrnn.gradient(
            weights, case["inputs"], case["target"], segment=case["segment"], algorithm=algorithm
        )
        assert {array.dtype for array in found.values()} == {np.dtype(dtype)}
        key = "rule_2012" if algorithm == "ebptt-2012" else "exact_gradient"
        assert_close(found, case[key], tolerance)


def test_the_reference_has_the_stored_gradients_and_imports_no_kernel():
    for case in CASES:
        w = {name: np.array(array) for name, array in case["weights"].items()}
        example = w, case["inputs"], case["target"], case["segment"]
        assert_close(reference.gradient(*example), case["exact_gradient"], 1e-10)
        assert_close(reference.gradient(*example, True, True, True), case["rule_2012"], 1e-10)
    assert "rnn_kernels" not in Path(reference.__file__).read_text()


def test_reference_outputs_before_and_after_five_updates():
    for case in CASES[:4]:
        data = Sequences.pack([case["inputs"]], segment=case["segment"])
        trained = smrnn.train(case["weights"], data, [case["target"]], max_epochs=5, stop_mse=0)
        before, after = (smrnn.predict(w, data)[0] for w in (case["weights"], trained.weights))
        np.testing.assert_allclose(before, case["output"], rtol=1e-10)
        np.testing.assert_allclose(after, case["output_after_5_exact_updates"], rtol=1e-10)


@pytest.mark.parametrize("shape", SHAPES)
def test_ebptt_equals_ertrl_equals_finite_differences(shape):
    for seed in range(20):
        w, inputs, target, segment = problem(seed, *SHAPES[shape])
        back = smrnn.gradient(w, inputs, target, segment=segment, algorithm="ebptt")
        forth = smrnn.gradient(w, inputs, target, segment=segment, algorithm="ertrl")
        assert_close(forth, back, 1e-10)
        assert_close(back, reference.gradient(w, inputs, target, segment), 1e-10)
        for name, array in w.items():
            nudge = np.random.default_rng(seed).normal(size=array.shape) * 1e-5
            up, down = (
                reference.loss(w | {name: array + step}, inputs, target, segment)
                for step in (nudge, -nudge)
            )
            assert np.sum(back[name] * nudge) == pytest.approx((up - down) / 2, 1e-5, abs=1e-13)


@pytest.mark.parametrize("shape", SHAPES)
def test_departures_switch_one_by_one(shape):
    for seed, switches in enumerate(3 * list(itertools.product([False, True], repeat=3))):
        w, inputs, target, segment = problem(seed + seed // 8, *SHAPES[shape])
        found = smrnn.gradient(w, inputs, target, segment=segment, algorithm=Departures(*switches))
        assert_close(found, reference.gradient(w, inputs, target, segment, *switches), 1e-10)


@pytest.mark.parametrize(
    ("x", "y", "outputs", "frames", "algorithm"),
    [
        (150, 131, 19, False, "ebptt"),
        (131, 3, 2, False, "ertrl"),
        (10, 10, 2, False, "ertrl"),
        (13, 16, 11, True, "ebptt"),
    ],
)
def test_other_size_classes(x, y, outputs, frames, algorithm):
    rng = np.random.default_rng(0)
    w = smrnn.random_weights(rng, 3, x, y, outputs, 0.3, np.float64)
    length = 13 if x > 100 and algorithm == "ertrl" else 200
    inputs = rng.normal(size=(length, 3)) if frames else rng.integers(3, size=length)
    found = smrnn.gradient(w, inputs, np.ones(outputs), segment=11, algorithm=algorithm)
    assert_close(found, reference.gradient(w, inputs, np.ones(outputs), 11), 1e-10)


@pytest.mark.parametrize("algorithm", smrnn.ALGORITHMS)
@pytest.mark.parametrize(("x", "frames"), [(7, False), (19, False), (19, True)])
@pytest.mark.parametrize(("clip", "decay"), [(None, 0), (0.15, 0.01)])
def test_training_is_the_update_rule_in_some_order(algorithm, x, frames, clip, decay):
    rng, w = np.random.default_rng(1), network(x=x, y=8)
    inputs = [rng.normal(size=(n, 5)) if frames else rng.integers(5, size=n) for n in (31, 2, 14)]
    targets = rng.random((3, 2))
    options = {"learning_rate": 0.7, "momentum": 0.5, "clip": clip, "weight_decay": decay}
    data = Sequences.pack(inputs, segment=3)
    found = smrnn.train(w, data, targets, algorithm=algorithm, max_epochs=1, **options)

    def follow(order):
        errors = []

        def gradient_of(w, n):
            errors.append(np.mean((reference.output(w, inputs[n], 3) - targets[n]) ** 2))
            return reference.gradient(w, inputs[n], targets[n], 3, *[algorithm == "ebptt-2012"] * 3)

        rule = "momentum", [0.7] * 3, 0.5, clip or np.inf, decay
        return cell_oracle.descend(w, gradient_of, order, *rule), errors

    candidates = [follow(order) for order in itertools.permutations(range(3))]
    weights, errors = min(candidates, key=lambda pair: abs(np.mean(pair[1]) - found.mse))
    assert_close(found.weights, weights, 1e-10)
    assert found.mse == pytest.approx(np.mean(errors), 1e-10)
    expected = [reference.output(weights, sequence, 3) for sequence in inputs]
    np.testing.assert_allclose(smrnn.predict(found.weights, data), expected, rtol=1e-10)


def first_symbol_task():
    symbols = np.random.default_rng(0).integers(5, size=(40, 6))
    return network(outputs=1), Sequences.pack(symbols, segment=3), symbols[:, 3:4] < 2


def test_training_stops_at_the_first_epoch_below_the_threshold():
    w, data, targets = first_symbol_task()
    result = smrnn.train(w, data, targets, learning_rate=0.5)
    assert result.status == "converged"
    assert result.mse < 0.01 <= result.curve[:-1].min()
    assert ((smrnn.predict(result.weights, data) > 0.5) == targets).all()
    assert_close(w, network(outputs=1), 0)
    short = smrnn.train(w, data, targets, learning_rate=0.5, max_epochs=result.epochs - 1)
    assert short.status == "exhausted"
    assert short.curve.tolist() == result.curve[:-1].tolist()


def test_the_seed_decides_the_order_and_every_epoch_is_reshuffled():
    w, data, targets = first_symbol_task()
    a, b, c = (smrnn.train(w, data, targets, max_epochs=3, seed=s).mse for s in (1, 1, 2))
    assert a == b != c
    pair, ends = Sequences.pack([[0], [1]], segment=1), set()
    for seed in range(40):
        ends.add(smrnn.train(w, pair, [[0], [1]], max_epochs=2, seed=seed).weights["zy"].tobytes())
    assert len(ends) == 4


def test_a_long_run_is_unbroken_by_its_returns_to_python():
    w, data = network(), Sequences.pack([[1, 2]], segment=1)
    found = smrnn.train(w, data, [[0, 1]], max_epochs=1010, stop_mse=0)
    weights, errors = reference.train(w, [([1, 2], [0, 1])] * 1010, 1, 0.1, 0.4)
    np.testing.assert_allclose(found.curve, errors, rtol=1e-9)
    assert_close(found.weights, weights, 1e-9)


@pytest.mark.parametrize("algorithm", smrnn.ALGORITHMS)
def test_divergence_is_reported(algorithm):
    w, data, targets = first_symbol_task()
    result = smrnn.train(w, data, targets, algorithm=algorithm, momentum=3)
    assert result.status == "diverged"
    assert result.epochs < 50


def test_subnormal_numbers_work_again_afterwards():
    smrnn.train(*first_symbol_task(), max_epochs=1)
    assert np.float64(1e-300) * 1e-10 > 0


def test_all_ways_of_packing_agree():
    symbols = np.random.default_rng(0).integers(5, size=(3, 7))
    packed = [
        Sequences.pack(symbols.astype(np.uint8), segment=3),
        Sequences.pack(symbols.tolist(), segment=3),
        Sequences.pack(symbols.ravel(), [7, 7, 7], segment=3),
        Sequences.pack(np.asfortranarray(symbols), boundaries=[[3, 6], [3, 6, 7], (3, 6)]),
        Sequences.pack(2 * np.eye(5)[symbols] - 1, segment=3),
    ]
    w = network(x=17)
    for data in packed:
        expected = [reference.output(w, sequence, 3) for sequence in symbols]
        np.testing.assert_allclose(smrnn.predict(w, data), expected, rtol=1e-12)


@pytest.mark.parametrize(
    ("change", "message"),
    [
        ({"inputs": [0, 5]}, "symbol 5 is out of range for 5 inputs"),
        ({"inputs": [0, -1]}, "symbol -1"),
        ({"inputs": [2**32]}, "symbol 4294967296"),
        ({"inputs": [0.5, 1.0]}, "integer symbols"),
        ({"inputs": []}, "empty"),
        ({"inputs": np.ones((3, 4))}, "4 features, for 5 inputs"),
        ({"inputs": np.full((3, 5), np.nan)}, "finite"),
        ({"target": [1]}, r"not .* \(1, 2\)"),
        ({"target": [1, np.inf]}, "finite"),
        ({"segment": 0}, "segment is 0"),
        ({"segment": 1.5}, "segment is 1.5"),
        ({"segment": [2, 2]}, "rising integers"),
        ({"segment": [4]}, "its length, 3"),
        ({"algorithm": "bptt"}, "choose from: ebptt"),
        ({"weights": network() | {"yx": np.ones((10, 9))}}, r"'yx'.*\(10, 9\).*\(9, 10\)"),
        ({"weights": {"xu": np.ones((2, 2))}}, "keys"),
        ({"weights": {k: v.astype(np.float16) for k, v in network().items()}}, "not float16"),
    ],
)
def test_bad_input_is_named(change, message):
    call = {"weights": network(), "inputs": [0, 1, 2], "target": [0, 1], "segment": 2}
    with pytest.raises(ValueError, match=message):
        smrnn.gradient(**call | change)


def test_ertrl_is_refused_before_it_allocates():
    assert smrnn.ertrl_bytes(26, 100, 100) == pytest.approx(8 * 100**2 * (127 + 328), rel=0.2)
    assert smrnn.ertrl_bytes(26, 1000, 1000) > smrnn.MEMORY_LIMIT
    smrnn.check_size(26, 1000, 1000, 1, algorithm="ebptt")
    with pytest.raises(ValueError, match="GiB.*ebptt gives the same gradient"):
        smrnn.gradient(network(x=1000, y=1000), [0], [0, 1], segment=1, algorithm="ertrl")


def test_sixty_sizes_share_four_kernels():
    from rnn_kernels.smrnn import memory, weights

    assert len({memory.choose("bptt", weights.Units(26, n, n, 1), 8) for n in range(1, 61)}) == 4


def test_the_package_imports_without_numba():
    code = "import sys, rnn_kernels.smrnn; print('numba' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


@pytest.mark.parametrize(("cpu", "width"), [("generic", 16), ("haswell", 32)])
def test_other_cpus(elsewhere, cpu, width):
    if cpu not in elsewhere:
        pytest.skip("this CPU cannot run AVX2 code")
    assert elsewhere[cpu].communicate(timeout=600)[0].split() == [
        str(width),
        *["True"] * (width // 16),
    ]
