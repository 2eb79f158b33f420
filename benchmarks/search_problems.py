"""The problems of the search benchmarks. Each is a function as a user would write it."""

import json
import math
import time
import zlib
from functools import cache
from pathlib import Path

import numpy as np

import sweeps

DATA = Path(__file__).resolve().parents[2] / "shared/data"
LCBENCH = DATA / "lcbench"
TASKS = (
    *(3945, 34539, 126026, 126029, 167149, 167161, 167168, 167184, 167185, 167200),
    *(168329, 168330, 168335, 168908, 189354, 189865, 189873, 189905, 189906, 189909),
)
EPOCHS = 52
LCBENCH_SPACE = {
    "batch_size": {"low": 16, "high": 512, "log": True},
    "learning_rate": {"low": 1e-4, "high": 0.1, "log": True},
    "momentum": {"low": 0.1, "high": 0.99},
    "weight_decay": {"low": 1e-5, "high": 0.1},
    "layers": {"low": 1, "high": 5},
    "units": {"low": 64, "high": 1024, "log": True},
    "dropout": {"low": 0.0, "high": 1.0},
}
VOWEL_EPOCHS = 20
VOWEL_SPACE = {
    "rate": {"low": 1e-4, "high": 0.3, "log": True},
    "decay": {"low": 1e-4, "high": 1.0, "log": True},
    "dropout": {"low": 0.0, "high": 0.8},
    "hidden": {"low": 4, "high": 48, "log": True},
    "batch": {"low": 32, "high": 135, "log": True},
}


@cache
def _surrogate():
    import onnxruntime

    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = options.inter_op_num_threads = 1
    codes = json.loads((LCBENCH / "encoding.json").read_text())["OpenML_task_id"]
    return onnxruntime.InferenceSession(LCBENCH / "model.onnx", options), codes


def lcbench_curve(task: int, setting: dict) -> list[float]:
    """Validation accuracy in percent after each epoch, as LCBench's surrogate predicts it."""
    session, codes = _surrogate()
    values = [setting[name] for name in LCBENCH_SPACE]
    inputs = {
        "x_cat": np.full((EPOCHS, 1), codes[str(task)], np.int32),
        "x_cont": np.array([[epoch, *values] for epoch in range(1, EPOCHS + 1)], np.float32),
    }
    return session.run(None, inputs)[0][:, 1].tolist()


def play(curve: list[float], name: str, seconds: float = 0, resumes: bool = True) -> None:
    """Log a curve as training would."""
    done = (resumes and sweeps.restore()) or 0
    for step, score in enumerate(curve[done:], done + 1):
        time.sleep(seconds)
        sweeps.log({name: score}, checkpoint=step)


def lcbench(task: int, batch_size: int, layers: int, units: int, resumes: bool = True, **rest):
    setting = {"batch_size": batch_size, "layers": layers, "units": units, **rest}
    play(lcbench_curve(task, setting), "accuracy", resumes=resumes)


def sleeper(x0, x1):
    """Ten steps of a second each."""
    play([bowl(x0=x0, x1=x1) + 1 / step for step in range(1, 11)], "loss", seconds=1)


@cache
def _vowels():
    """The training file's utterances, padded at the front, split in two; and their speakers."""
    import torch

    lines = (DATA / "JapaneseVowels_TRAIN.ts").read_text().partition("@data")[2].split()
    fields = [line.split(":") for line in lines]
    frames = [torch.tensor([list(map(float, c.split(","))) for c in f[:-1]]).T for f in fields]
    inputs = torch.nn.utils.rnn.pad_sequence(frames, batch_first=True, padding_side="left")
    labels = torch.tensor([int(f[-1]) - 1 for f in fields])
    return inputs[::2], labels[::2], inputs[1::2], labels[1::2]


def vowels_gru(rate: float, decay: float, dropout: float, hidden: int, batch: int, seed: int):
    """A PyTorch GRU that names the speaker."""
    import torch
    from torch.nn.functional import cross_entropy

    inputs, labels, held_inputs, held_labels = _vowels()
    torch.manual_seed(seed)
    model = torch.nn.ModuleList(
        [torch.nn.GRU(12, hidden, batch_first=True), torch.nn.Linear(hidden, 9)]
    )
    optimiser = torch.optim.AdamW(model.parameters(), rate, weight_decay=decay)
    state = sweeps.restore() or {"epoch": 0, "model": model, "optimiser": optimiser}
    (gru, readout), optimiser = state["model"], state["optimiser"]
    while state["epoch"] < VOWEL_EPOCHS:
        for rows in torch.randperm(len(inputs)).split(batch):
            last = torch.nn.functional.dropout(gru(inputs[rows])[1][0], dropout)
            optimiser.zero_grad()
            cross_entropy(readout(last), labels[rows]).backward()
            optimiser.step()
        state["epoch"] += 1
        with torch.no_grad():
            loss = cross_entropy(readout(gru(held_inputs)[1][0]), held_labels)
        sweeps.log({"loss": loss.item()}, checkpoint=state)


def measured(problem: str, **setting) -> float:
    """One of `SMOOTH` or `AWKWARD`, with its noise."""
    function, _, noise = (SMOOTH | AWKWARD)[problem]
    rng = np.random.default_rng(zlib.crc32(repr(sorted(setting.items())).encode()))
    return function(**setting) + noise * rng.normal()


def box(size: int, low: float, high: float) -> dict:
    return {f"x{at}": {"low": float(low), "high": float(high)} for at in range(size)}


def vector(setting: dict) -> np.ndarray:
    return np.array([setting[f"x{at}"] for at in range(len(setting))])


def branin(**setting):
    a, b = vector(setting) * 15 - [5, 0]
    valley = (b - 5.1 * a**2 / (4 * math.pi**2) + 5 * a / math.pi - 6) ** 2
    return valley + 10 * (1 - 1 / (8 * math.pi)) * math.cos(a) + 10 - 0.397887


def hartmann(**setting):
    widths = [
        [10, 3, 17, 3.5, 1.7, 8],
        [0.05, 10, 17, 0.1, 8, 14],
        [3, 3.5, 1.7, 10, 17, 8],
        [17, 8, 0.05, 10, 0.1, 14],
    ]
    centres = [
        [1312, 1696, 5569, 124, 8283, 5886],
        [2329, 4135, 8307, 3736, 1004, 9991],
        [2348, 1451, 3522, 2883, 3047, 6650],
        [4047, 8828, 8732, 5743, 1091, 381],
    ]
    distances = (widths * (vector(setting) - np.array(centres) / 1e4) ** 2).sum(axis=1)
    return 3.32237 - np.array([1, 1.2, 3, 3.2]) @ np.exp(-distances)


def rosenbrock(**setting):
    x = vector(setting)
    return (100 * (x[1:] - x[:-1] ** 2) ** 2 + (1 - x[:-1]) ** 2).sum()


def bowl(**setting):
    """Its lowest point is off the centre, and its axes matter unequally."""
    x = vector(setting)
    return (
        np.geomspace(1, 10, len(x)) * (x - 0.5 - 0.35 * np.sin(1 + np.arange(len(x)) * 2)) ** 2
    ).sum()


def ripples(**setting):
    """Ackley's function, moved off the centre."""
    x = 10 * (vector(setting) - 0.5 - 0.3 * np.cos(np.arange(len(setting))))
    envelope = -20 * math.exp(-0.2 * math.sqrt((x**2).mean()))
    return envelope - math.exp(np.cos(2 * math.pi * x).mean()) + 20 + math.e


def categorical(**setting):
    costs = np.random.default_rng(0).random((4, 5))
    picks = ["abcde".index(setting[f"c{at}"]) for at in range(4)]
    centre = 0.2 + 0.15 * picks[0]
    return (costs - costs.min(axis=1)[:, None])[range(4), picks].sum() + 3 * (
        setting["x0"] - centre
    ) ** 2


def conditional(optimiser, rate, momentum=0.0, beta=0.0, decay=0.0, width=0.0):
    best_rate = {"sgd": -1, "adam": -3, "rmsprop": -2.5}[optimiser]
    own = {
        "sgd": 4 * (momentum - 0.85) ** 2,
        "adam": 0.15 + (beta - 0.3) ** 2 + (decay - 0.6) ** 2,
        "rmsprop": 0.4,
    }
    return 0.5 * (math.log10(rate) - best_rate) ** 2 + own[optimiser] + (width - 0.7) ** 2


def cliff(**setting):
    """Gets better towards the edge beyond which it diverges, as a learning rate does."""
    x = vector(setting)
    edge = 0.7 - 0.3 * x[1]
    return math.nan if x[0] > edge else 2 * (edge - x[0]) + ((x[1:] - 0.35) ** 2).sum()


UNIT = {"low": 0.0, "high": 1.0}
CASES = [
    {"optimiser": "sgd", "momentum": UNIT},
    {"optimiser": "adam", "beta": UNIT, "decay": UNIT},
    {"optimiser": "rmsprop"},
]
# The function, whose least value is 0; its space; and the deviation of the noise that is added.
SMOOTH = {
    "Branin, 2-D": (branin, box(2, 0, 1), 0),
    "bowl, 4-D": (bowl, box(4, 0, 1), 0),
    "Rosenbrock, 4-D": (rosenbrock, box(4, -2, 2), 0),
    "Hartmann, 6-D": (hartmann, box(6, 0, 1), 0),
}
AWKWARD = {
    "noisy bowl, 4-D": (bowl, box(4, 0, 1), 0.3),
    "Ackley, 4-D": (ripples, box(4, 0, 1), 0),
    "categorical": (categorical, box(1, 0, 1) | {f"c{at}": list("abcde") for at in range(4)}, 0),
    "conditional": (
        conditional,
        {"rate": {"low": 1e-5, "high": 1.0, "log": True}, "width": UNIT, "method": CASES},
        0,
    ),
    "bowl, 20-D": (bowl, box(20, 0, 1), 0),
    "Ackley, 20-D": (ripples, box(20, 0, 1), 0),
    "beside divergence, 4-D": (cliff, box(4, 0, 1), 0),
}
