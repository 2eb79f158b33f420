"""Levenberg-Marquardt beside pyrenn's, and the time that `identify` takes.

pyrenn is under the GPL, so it is installed into a temporary folder and only ever called in another
process. That process has a time limit, since pyrenn's training can loop for ever.
"""

import os

os.environ["OMP_NUM_THREADS"] = "1"  # as in a worker

import json
import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np

from common import Row, cpu_seconds, print_table, process_seconds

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


def main() -> None:
    with tempfile.TemporaryDirectory() as folder:
        install = ["pip", "install", "--quiet", "--no-deps", "--target", folder, "pyrenn==0.1"]
        subprocess.run([sys.executable, "-m", *install], check=True, capture_output=True)
        rows = [beside_pyrenn(case, folder) for case in range(len(CASES))]
        rows += [whole_trial(samples) for samples in (1_000, 20_000)]
        seconds = process_seconds("-m", "sweeps", "run", "identify", "--out", Path(folder, "out"))
        rows.append(Row("`sweeps run identify`: 15 trials and a figure", f"{seconds:.1f} s"))
    print_table("System identification", rows)


if __name__ == "__main__":
    peer(int(sys.argv[1])) if sys.argv[1:] else main()
