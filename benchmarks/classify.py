"""Reading users' files, and what a trial costs beyond its kernel."""

import io
import tempfile
import time
from collections.abc import Callable, Iterator
from itertools import count
from pathlib import Path

import numpy as np
import pandas as pd

import sweeps
from common import Row, cpu_seconds, print_table, process_seconds
from rnn_kernels import smrnn
from sweeps.experiments import reading
from sweeps.experiments.classify import sequences
from sweeps.experiments.classify.experiment import Classify, classify
from sweeps.experiments.latching.experiment import Latching, latching
from sweeps.experiments.training import Part

RNG = np.random.default_rng(0)
UNIQUE = count()


def unread(content: bytes) -> sweeps.Data:
    """Under a new digest, so that no cache has seen it."""
    return sweeps.Data(str(next(UNIQUE)), "data", content)


def words(rows: int, length: int) -> bytes:
    letters = RNG.choice(np.frombuffer(b"ACGT", "S1"), (rows, length)).view(f"S{length}")[:, 0]
    table = {"sequence": letters.astype(str), "label": RNG.choice(["a", "b", "c"], rows)}
    return pd.DataFrame(table).to_csv(index=False).encode()


def beside(work: str, ours: Callable[[], object], other: Callable[[], object], name: str) -> Row:
    mine, theirs = cpu_seconds(ours, 2), cpu_seconds(other, 2)
    return Row(
        work, f"{1e3 * mine:,.1f} ms", f"{name}: {1e3 * theirs:,.1f} ms", f"{theirs / mine:.2f}x"
    )


def reading_rows(rows: int) -> Iterator[Row]:
    """The peer parses and no more: it checks nothing, and encodes no symbols."""
    frame = pd.DataFrame(RNG.standard_normal((rows, 3)).round(6), columns=["u", "y", "z"])
    numbers, strings = frame.to_csv(index=False).encode(), words(rows // 3, 60)
    yield beside(
        f"read {rows:,} rows of numbers",
        lambda: reading.numbers(unread(numbers), ["u", "y", "z"]),
        lambda: pd.read_csv(io.BytesIO(numbers), engine="pyarrow"),
        "bare read_csv (pyarrow)",
    )
    yield beside(
        f"read {rows // 3:,} strings of 60",
        lambda: sequences.read(unread(strings), sequences.Layout()),
        lambda: pd.read_csv(io.BytesIO(strings), engine="pyarrow"),
        "bare read_csv (pyarrow)",
    )


def latching_row(length: int, size: int, epochs: int, trials: int) -> Row:
    task = Latching(length=length, set_size=size, max_epochs=epochs, stop_mse=0)
    sets, labels = task.sets(0)
    part = Part(smrnn.Sequences.pack(sets[0], segment=task.segment), labels)
    weights = task.first_weights(26, 2, 0)
    return beside(
        f"{trials} latching trials from Python, T = {length}, {epochs} epochs",
        lambda: [latching(seed=seed, **vars(task)) for seed in range(trials)],
        lambda: [task.train(weights, part, seed) for seed in range(trials)],
        "training alone",
    )


def classify_row(rows: int) -> Row:
    task = Classify(data=unread(words(rows, 60)), max_epochs=10, stop_mse=0)
    corpus, (train, _, _) = task.corpus(), task.split(0)
    packed = smrnn.Sequences.pack(corpus.steps(train), corpus.lengths[train], segment=task.segment)
    weights = task.first_weights(4, 3, 0)
    return beside(
        f"a classify trial from Python, {rows:,} strings, 10 epochs",
        lambda: classify(**vars(task)),
        lambda: task.train(weights, Part(packed, corpus.labels[train]), 0),
        "training alone",
    )


def command_rows(folder: Path) -> Iterator[Row]:
    (folder / "short.yaml").write_text(
        "{experiment: latching, repeats: 5000, params: {learning_rate: 0.6, momentum: 0.5}}"
    )
    for name, spec in {"short": folder / "short.yaml", "example": "classify"}.items():
        seconds = process_seconds("-m", "sweeps", "run", spec, "--out", folder / name)
        trials = sweeps.load(folder / name)
        work = "latching at T = 60" if name == "short" else "the classify example"
        inside = f"inside trials: {trials.seconds.sum():.1f} s"
        yield Row(f"`sweeps run`, {work}, {len(trials):,} trials", f"{seconds:.1f} s", inside)
    (folder / "new.csv").write_bytes(
        words(100_000, 20).lower().translate(bytes.maketrans(b"gt", b"bd"))
    )
    start = time.perf_counter()
    sweeps.predict(folder / "example", folder / "new.csv")
    yield Row(
        "load the best network and label 100,000 strings", f"{time.perf_counter() - start:.2f} s"
    )


def rows() -> Iterator[Row]:
    yield from reading_rows(3000)
    yield from reading_rows(600_000)
    yield latching_row(60, 50, 10, 100)
    yield latching_row(130, 500, 50, 2)
    yield classify_row(300)
    yield classify_row(10_000)
    with tempfile.TemporaryDirectory() as folder:
        yield from command_rows(Path(folder))


if __name__ == "__main__":
    print_table("Reading files, and trials of latching and classify", rows())
