"""Levenberg-Marquardt beside pyrenn's, the time that `identify` takes, and its averaged model.

    python benchmarks/identify.py [--long]   --long also trains the long record on every sample

pyrenn is under the GPL, so it is installed into a temporary folder and only ever called in another
process. That process has a time limit, since pyrenn's training can loop for ever.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # as in a worker

import json
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from pathlib import Path

import numpy as np

from common import Row, cpu_seconds, print_table, process_seconds

TANKS = Path(__file__).parents[2] / "shared/data/cascaded_tanks.csv"
TANKS_WINNER = {"hidden": 8, "input_delays": [0, 4, 8, 16, 32], "output_delays": [1, 2, 4, 8]}
TANKS_WINNER |= {"init_scale": 0.208, "penalty": 0.00645, "penalty_decay": 0.781}
STEPS = 5
# Layer sizes, input delays, output delays, samples.
CASES = [([3, 3, 1], [0, 1, 2], [1, 2], 500), ([12, 1], [1, 2, 3, 4], [1, 2, 3, 4], 2000)]


def maglev(samples: int) -> tuple[np.ndarray, np.ndarray]:
    """With peaks of 1, which pyrenn's own scaling leaves alone."""
    from rnn_kernels import plants

    p = np.random.default_rng(0).normal(size=samples)
    d = plants.maglev(p)
    return p / np.abs(p).max(), d / np.abs(d).max()


def peer(case: int) -> None:
    """Prints the seconds of an iteration, and a trained network with its outputs."""
    import pyrenn

    sizes, input_delays, output_delays, samples = CASES[case]
    p, d = maglev(samples)
    trained = {}

    def train(iterations: int) -> None:
        np.random.seed(0)
        net = pyrenn.CreateNN([1, *sizes], dIn=input_delays, dOut=output_delays)
        trained["start"] = pyrenn.w2Wb(net)
        trained["net"] = pyrenn.train_LM(p, d, net, k_max=iterations, E_stop=0)

    # The difference leaves out what pyrenn does once, before its first iteration.
    few, more = (cpu_seconds(lambda n=n: train(n), repeats=1) for n in (1, 1 + STEPS))

    def described(inputs: dict, layers: dict, biases: dict) -> dict:
        links = [
            {"kind": kind, "to": to, "from": source, "delay": delay, "weight": weight.tolist()}
            for kind, weights in (("IW", inputs), ("LW", layers))
            for (to, source, delay), weight in weights.items()
        ]
        offsets = [biases[m].tolist() for m in sorted(biases)]
        return {"layer_sizes": sizes, "connections": links, "biases": offsets}

    answer = {
        "seconds": (more - few) / STEPS,
        "start": described(*trained["start"]),
        "end": described(*pyrenn.w2Wb(trained["net"])),
        "outputs": pyrenn.NNOut(p, trained["net"]).tolist(),
    }
    print(json.dumps(answer))


def beside_pyrenn(case: int, folder: str) -> Row:
    from rnn_kernels.lddn.forward import simulate
    from rnn_kernels.lddn.remedies import Remedies, Trainer
    from rnn_kernels.lddn.structure import Record
    from sweeps.experiments.network import Lddn

    command, environment = (
        [sys.executable, __file__, str(case)],
        os.environ | {"PYTHONPATH": folder},
    )
    printed = subprocess.check_output(command, env=environment, timeout=120)
    theirs = json.loads(printed.splitlines()[-1])
    p, d = maglev(CASES[case][-1])
    gap = np.abs(simulate(Lddn(**theirs["end"]).build(), p)[:, 0] - theirs["outputs"]).max()
    assert gap < 1e-10, f"the outputs differ by {gap}"

    network = Lddn(**theirs["start"]).build()
    trainer = Trainer(network, ~network.free, 0, Remedies())

    def train() -> None:  # from Python, with the batch built each time
        done = trainer.finish(network.weights, [Record(p[:, None], d[:, None])], 0.0, STEPS)
        assert done.iterations == STEPS

    ours = cpu_seconds(train, repeats=20) / STEPS
    return Row(
        f"one LM iteration, {len(network.weights)} weights, {len(p):,} steps",
        f"{1e3 * ours:.2f} ms",
        f"pyrenn {1e3 * theirs['seconds']:.0f} ms; outputs within {gap:.0e}",
        f"{theirs['seconds'] / ours:.0f}x",
        "100x",
    )


def whole_trial(samples: int) -> Row:
    from sweeps.experiments.identify.experiment import identify

    seconds = cpu_seconds(lambda: identify(plant="maglev", length=samples), repeats=1)
    return Row(f"`identify()` with its defaults, {samples:,} samples of maglev", f"{seconds:.2f} s")


def long_record(function: Callable, name: str) -> Row:
    """A static nonlinearity between two filters, as in the Wiener-Hammerstein benchmark."""
    from scipy import signal

    from sweeps.experiments.reading import as_data

    rng = np.random.default_rng(0)
    u = 1.6 * signal.lfilter(*signal.butter(4, 0.4), rng.normal(size=85_000))
    x = signal.lfilter(*signal.cheby1(3, 0.5, 0.17), u)
    x = np.where(x > 0.3, 0.3 + 0.3 * np.tanh((x - 0.3) / 0.3) + 0.2 * (x - 0.3), x)
    y = signal.lfilter(*signal.cheby2(3, 40, 0.2), x) + rng.normal(0, 0.002, len(u))
    train, test = map(as_data, np.split(np.column_stack([u, y]), [65_000]))
    start = time.process_time()
    found = function(data=train, test_data=test, input=0, output=1).metrics
    seconds = time.process_time() - start
    work = f"{name}, 65,000 samples, {found['size']} weights"
    return Row(work, f"{seconds:.1f} s; test RMSE {found['test_rmse']:.4f}", target="30 s")


def averaged_on_the_tanks(folder: Path) -> Row:
    """The setting that the packaged search finds, trained from 20 seeds."""
    import sweeps
    from sweeps.experiments.reading import as_data, numbers

    params = {"data": TANKS, "input": "uEst", "output": "yEst", "warmup": 50} | TANKS_WINNER
    params |= {"test_input": "uVal", "test_output": "yVal"}
    spec = {"experiment": "identify", "params": params, "repeats": 20, "keep": ["weights"]}
    each = sweeps.run(spec, folder)["test_rmse"]
    predicted = sweeps.predict(folder, TANKS, input="uVal", output="yVal").to_numpy()
    error = np.sqrt(np.mean((predicted - numbers(as_data(TANKS), ["yVal"]))[50:] ** 2))
    singly = f"each alone: mean {each.mean():.3f}, {each.min():.3f} to {each.max():.3f}"
    return Row("tanks: test RMSE of `predict`, 20 networks", f"{error:.3f}", singly, target="0.33")


def main(long: bool) -> None:
    from sweeps.experiments.identify.experiment import first_revision, identify

    with tempfile.TemporaryDirectory() as folder:
        install = ["pip", "install", "--quiet", "--no-deps", "--target", folder, "pyrenn==0.1"]
        subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)
        rows = [beside_pyrenn(case, folder) for case in range(len(CASES))]
        rows += [whole_trial(samples) for samples in (1_000, 20_000)]
        rows.append(long_record(identify, "`identify()` with its defaults"))
        if long:
            rows.append(long_record(first_revision, "revision 1, which uses every sample"))
        if TANKS.exists():
            rows.append(averaged_on_the_tanks(Path(folder, "tanks")))
        seconds = process_seconds("-m", "sweeps", "run", "identify", "--out", Path(folder, "out"))
        rows.append(Row("`sweeps run identify`: 15 trials and a figure", f"{seconds:.1f} s"))
    print_table("System identification", rows)


if __name__ == "__main__":
    if sys.argv[-1].isdigit():
        peer(int(sys.argv[-1]))
    else:
        main(long="--long" in sys.argv)
