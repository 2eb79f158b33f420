"""`classify` with no settings beside nearest neighbour, and what a trial costs beyond its kernel.

With folders as arguments, it scores every NAME_TRAIN.ts and NAME_TEST.ts below them instead.
"""

import sys
import tempfile
from collections.abc import Callable, Iterator
from pathlib import Path

import numpy as np
import pandas as pd

import sweeps
from common import Row, cpu_seconds, print_table
from sweeps.experiments.classify.experiment import Classify, classify
from sweeps.experiments.latching.experiment import Latching, latching
from sweeps.experiments.reading import as_data
from sweeps.experiments.training.model import Model, Part

PUBLIC = Path(__file__).parents[2] / "shared" / "data" / "ucr"
REPEATS = 5
RNG = np.random.default_rng(0)


def nearest_neighbour(train: Path, test: Path) -> float:
    """Euclidean. Unequal lengths are padded with zeros or stretched, whichever scores better."""
    corpus = Classify(data=as_data(train), test_data=as_data(test)).corpus()
    series, longest = np.split(corpus.values, np.cumsum(corpus.lengths)[:-1]), corpus.lengths.max()
    padded = [np.pad(each, ((0, longest - len(each)), (0, 0))) for each in series]
    stretched = [
        [np.interp(np.linspace(0, len(each) - 1, longest), range(len(each)), c) for c in each.T]
        for each in series
    ]
    known, scores = corpus.from_data, []
    for form in (padded, stretched):
        points = np.reshape(form, (len(series), -1))
        distances = np.sum(points[known] ** 2, axis=1) - 2 * points[~known] @ points[known].T
        answers = corpus.labels[known][distances.argmin(axis=1)]
        scores.append(float(np.mean(answers == corpus.labels[~known])))
    return max(scores)


def accuracy_rows(folders: list[Path]) -> Iterator[Row]:
    gains = []
    for train in sorted(file for folder in folders for file in folder.rglob("*_TRAIN.ts")):
        test = train.with_name(train.name.replace("_TRAIN", "_TEST"))
        spec = {"experiment": "classify", "params": {"data": train, "test_data": test}}
        with tempfile.TemporaryDirectory() as out:
            trials = sweeps.run(spec | {"repeats": REPEATS}, out=out)
        ours, peer = trials.test_accuracy, nearest_neighbour(train, test)
        gains.append(100 * (ours.mean() - peer))
        yield Row(
            f"{train.name.removesuffix('_TRAIN.ts')}: test accuracy of {REPEATS} networks",
            f"{ours.mean():.3f}, at least {ours.min():.3f}; {trials.seconds.median():.1f} s each",
            f"nearest neighbour: {peer:.3f}",
            f"{gains[-1]:+.1f} points",
            "-10",
        )
    if gains:
        yield Row(f"the mean of {len(gains)} sets", "", "", f"{np.mean(gains):+.1f} points", "+6")
    else:
        yield Row("accuracy", f"not measured: no *_TRAIN.ts in {', '.join(map(str, folders))}")


def words(rows: int, length: int) -> bytes:
    letters = RNG.choice(np.frombuffer(b"ACGT", "S1"), (rows, length)).view(f"S{length}")[:, 0]
    table = {"sequence": letters.astype(str), "label": RNG.choice(["a", "b", "c"], rows)}
    return pd.DataFrame(table).to_csv(index=False).encode()


def beside(work: str, ours: Callable[[], object], other: Callable[[], object], name: str) -> Row:
    mine, theirs = cpu_seconds(ours, 2), cpu_seconds(other, 2)
    return Row(
        work, f"{1e3 * mine:,.1f} ms", f"{name}: {1e3 * theirs:,.1f} ms", f"{theirs / mine:.2f}x"
    )


def training_alone(task: Classify | Latching, model: Model, part: Part) -> Callable[[], None]:
    packed, targets = model.pack(part.values, part.lengths), model.targets(part.labels)
    return lambda: task.trainer(model, 0, task.max_epochs).advance(packed, targets)


def latching_row(length: int, size: int, epochs: int, trials: int) -> Row:
    named = {"length": length, "set_size": size, "max_epochs": epochs, "stop_mse": 0}
    task = Latching.of(named)
    alone = training_alone(task, task.initial(0), task.sets(0).train.part())
    return beside(
        f"{trials} latching trials from Python, T = {length}, {epochs} epochs",
        lambda: [latching(seed=seed, **named) for seed in range(trials)],
        lambda: [alone() for _ in range(trials)],
        "training alone",
    )


def classify_row(rows: int) -> Row:
    named = {"data": sweeps.Data("words", "words.csv", words(rows, 60))}
    task = Classify.of(named)
    part = task.corpus().part(task.split(0)[0])
    return beside(
        f"a classify trial from Python, {rows:,} strings, validated after each epoch",
        lambda: classify(**named),
        training_alone(task, task.initial(part, 0), part),
        "training alone",
    )


def cost_rows() -> Iterator[Row]:
    yield latching_row(60, 50, 10, 100)
    yield latching_row(130, 500, 50, 2)
    yield classify_row(10_000)


if __name__ == "__main__":
    rows = list(accuracy_rows([*map(Path, sys.argv[1:])] or [PUBLIC]))
    print_table("classify with no settings", rows)
    if not sys.argv[1:]:
        print_table("What a trial costs beyond its kernel", cost_rows())
