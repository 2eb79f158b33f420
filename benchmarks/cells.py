"""Training a cell under `sweeps run`, beside the faster of JAX and PyTorch on one core.

Times are for one step of one sequence: forward, backward and Adam, in float32, with T = 100. Ours
is a whole trial of `classify`. A peer's is its compiled training loop alone, in the fastest of
several forms, each of which must first reach our weights after an update.

    python benchmarks/cells.py                  # the shapes below
    python benchmarks/cells.py gru:48:16:5 ...  # cell:units:batch:features
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from common import Row, cpu_seconds, one_core, print_table, process_seconds
from rnn_kernels import cells, training
from trials import trial_seconds

LENGTH, RATE = 100, 1e-3

USERS_LSTM = """
from rnn_kernels.cells import sigmoid, tanh

def lstm(w, x, h, c):
    f = sigmoid(w.b_f + w.U_f @ h + w.W_f @ x)
    c = c * f + tanh(w.W_c @ x + w.U_c @ h + w.b_c) * sigmoid(w.W_i @ x + w.U_i @ h + w.b_i)
    return sigmoid(w.W_o @ x + w.U_o @ h + w.b_o) * tanh(c), c
"""

FIRST_USE = """
import numpy as np
from rnn_kernels import cells, training
network = cells.Network(cells.STANDARD["lstm"])
weights = cells.random_weights(np.random.default_rng(0), network.cell, 2, 128, 1)
data = training.Sequences.pack(np.ones((32, 5, 2)))
settings = training.Settings(optimizer="adam", batch_size=32, max_epochs=1)
training.Trainer(network, weights, settings).advance(data, np.ones((32, 1)))
training.predict(network, weights, data)
"""


class Shape(NamedTuple):
    cell: str
    units: int
    batch: int
    features: int

    def __str__(self) -> str:
        return f"`{self.cell}`, {self.units} units, batch {self.batch}, {self.features} features"

    def data(self, batches: int) -> tuple[np.ndarray, np.ndarray]:
        """Frames as [sequence][time][feature], and a number for each sequence."""
        rng, count = np.random.default_rng(0), batches * self.batch
        frames = rng.standard_normal((count, LENGTH, self.features), np.float32)
        return frames, rng.standard_normal((count, 1), np.float32)

    def rough_nanoseconds(self) -> float:
        """Only to size the work."""
        gates = {"elman": 1, "gru": 3, "lstm": 4}[self.cell]
        return (
            gates * (self.units + self.features + 8) * (self.units + 4) * (1 + 3 / self.batch) / 40
        )


TARGETS = {
    Shape(cell, units, 32, features): target
    for units, features, target in [(10, 2, "8x"), (32, 12, "3x"), (128, 12, "1.5x")]
    for cell in cells.STANDARD
}
OTHERS = [
    Shape("elman", 7, 1, 4),
    Shape("lstm", 96, 1, 9),
    Shape("gru", 21, 4, 6),
    Shape("lstm", 57, 16, 3),
    Shape("lstm", 90, 72, 20),
]


def ours(shapes: list[Shape], cell: str | None = None) -> list[float]:
    """Each trial trains for about 0.7 s, on at least 256 sequences."""
    with tempfile.TemporaryDirectory() as folder:
        cases, steps = [], []
        for n, shape in enumerate(shapes):
            frames, labels = shape.data(-(-256 // shape.batch))
            np.savez(path := f"{folder}/{n}.npz", sequence=frames, label=labels)
            epochs = int(np.ceil(7e8 / (shape.rough_nanoseconds() * len(frames) * LENGTH)))
            steps.append(epochs * len(frames) * LENGTH)
            sizes = {"hidden": shape.units, "batch_size": shape.batch, "max_epochs": epochs}
            cases.append({"data": path, "cell": cell or shape.cell, **sizes})
        plain = {"stack": 1, "readout": "last", "test_share": 0, "validation_share": 0}
        plain |= {"regression": True, "optimizer": "adam", "learning_rate": RATE, "stop_mse": 0}
        seconds = trial_seconds("classify", cases, **plain)
    return [1e9 * trial / count for trial, count in zip(seconds, steps, strict=True)]


def peer_epochs(shape: Shape, *arguments) -> Iterator[tuple[str, int, Callable]]:
    """Each form's name, the networks that it trains at once, and a function for one epoch."""
    import jax

    import cells_peers

    yield "PyTorch", 1, cells_peers.torch_epoch(shape.cell, RATE, *arguments)
    small = shape.units * shape.batch <= 400
    forms = {"JAX": (1, True, 1), "JAX, unrolled": (4, True, 1)}
    forms |= {"JAX, 32 networks": (1, True, 32)} if small else {"JAX, one scan": (1, False, 1)}
    for name, (unroll, hoist, networks) in forms.items():
        epoch, given = cells_peers.jax_epoch(shape.cell, RATE, unroll, hoist), arguments
        if networks > 1:
            epoch, given = jax.vmap(epoch), jax.tree.map(lambda a: np.stack([a] * 32), given)
        epoch, given = jax.jit(epoch), jax.device_put(given)
        yield name, networks, lambda f=epoch, a=given: np.asarray(f(*a)["weight_hh_l0"])


def best_peer(shape: Shape) -> tuple[float, str]:
    """Every batch is the same one, so that the order of the sequences does not matter."""
    network, (frames, labels) = cells.Network(cells.STANDARD[shape.cell]), shape.data(1)
    rng, updates = np.random.default_rng(0), int(np.clip(2e4 / shape.units / shape.batch / 4, 2, 8))
    weights = cells.random_weights(rng, network.cell, shape.features, shape.units, 1)
    options = {"optimizer": "adam", "loss": "regression", "batch_size": shape.batch, "stop_mse": 0}
    settings = training.Settings(learning_rate=RATE, max_epochs=updates, **options)
    trainer = training.Trainer(network, weights, settings)
    trainer.advance(training.Sequences.pack(frames), labels)

    batches = np.stack([frames.swapaxes(0, 1)] * updates), np.stack([labels] * updates)
    times = []
    for name, networks, epoch in peer_epochs(shape, weights, *batches):
        assert np.abs(epoch() - trainer.weights["weight_hh_l0"]).mean() < RATE / 100, name
        times.append(
            (1e9 * cpu_seconds(epoch, 4) / (networks * updates * shape.batch * LENGTH), name)
        )
    return min(times)


def against_peers(shapes: list[Shape], times: list[float]) -> Iterator[Row]:
    for shape, own in zip(shapes, times, strict=True):
        peer, name = best_peer(shape)
        figures = f"{own:,.1f} ns", f"{peer:,.0f} ns ({name})", f"{peer / own:.1f}x"
        yield Row(str(shape), *figures, TARGETS.get(shape, "2x"))


def a_users_cell(known: dict[Shape, float]) -> Iterator[Row]:
    shapes = [Shape("lstm", 10, 32, 2), Shape("lstm", 32, 32, 12)]
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, "mine.py").write_text(USERS_LSTM)
        for shape, own in zip(shapes, ours(shapes, f"{folder}/mine.py:lstm"), strict=True):
            figures = f"{own:,.1f} ns", f"{known[shape]:,.1f} ns (built in)"
            work = f"a user's LSTM, {shape.units} units"
            yield Row(work, *figures, f"{known[shape] / own:.2f}x", "1x")
        seconds = process_seconds("-c", FIRST_USE, NUMBA_CACHE_DIR=folder)
    yield Row("train and predict in a new process, empty cache", f"{seconds:.1f} s", target="15 s")


def main(arguments: list[str]) -> None:
    asked = [Shape(cell, *map(int, sizes)) for cell, *sizes in (a.split(":") for a in arguments)]
    shapes = asked or [*TARGETS, *OTHERS]
    times = ours(shapes)
    if not asked:
        print_table("A new cell", a_users_cell(dict(zip(shapes, times, strict=True))))
    one_core()
    print_table("Training a cell, per step of a sequence", against_peers(shapes, times))


if __name__ == "__main__":
    main(sys.argv[1:])
