"""What a trial of `identify` reports. All errors are free-run."""

from typing import Any

import numpy as np

from rnn_kernels.lddn.batches import free_outputs
from rnn_kernels.lddn.structure import Floats, Record
from sweeps.experiments.identify.data import Dataset
from sweeps.experiments.identify.fit import RUNAWAY, Fit


def _rmse(errors: Floats, data: Dataset) -> float:
    """In the data's units."""
    return float(np.sqrt(np.mean((errors * data.outputs.spread) ** 2)))


def _nmse(errors: Floats, records: list[Record]) -> float:
    """Each output's squared error as a share of a silent network's, averaged."""
    power = np.mean(np.concatenate([record.outputs for record in records]) ** 2, axis=0)
    return float(np.mean(errors**2 / np.where(power > 0, power, 1)))


def metrics(fitted: Fit, data: Dataset, outputs: list[str]) -> dict[str, Any]:
    runner, network = fitted.runner, fitted.runner.network
    found: dict[str, Any] = dict.fromkeys(
        ["train_rmse", "validation_rmse", "test_rmse", "validation_nmse", "test_nmse"]
    )
    errors = runner.errors(fitted.scored, data.train)
    found["train_rmse"] = _rmse(errors, data) if np.abs(errors).max() < RUNAWAY else np.inf
    if data.held_out:
        errors = runner.held_out(fitted.scored, data)
        found["validation_rmse"] = _rmse(errors, data)
        found["validation_nmse"] = _nmse(errors, data.train)
    if data.test:
        errors = runner.errors(fitted.weights, data.test)
        found["test_rmse"], found["test_nmse"] = _rmse(errors, data), _nmse(errors, data.test)
        if len(outputs) > 1:
            each = np.sqrt(np.mean(errors**2, axis=0)) * data.outputs.spread
            found |= {
                f"test_rmse_{name}": e for name, e in zip(outputs, each.tolist(), strict=True)
            }
    return found | {
        "size": int(network.free.sum()),
        "iterations": sum(stage.iterations for stage in fitted.stages),
    }


def curves(fitted: Fit, data: Dataset, outputs: list[str]) -> dict[str, Any]:
    """The errors after each stage, and the final model's free run beside every record."""
    runner, stages = fitted.runner, fitted.stages
    history = {
        "stage": np.arange(len(stages)),
        "iterations": [stage.iterations for stage in stages],
        "penalty": [float(stage.penalty) for stage in stages],
        "train_rmse": [_rmse(runner.errors(stage.weights, data.train), data) for stage in stages],
    }
    if data.held_out:
        history["validation_rmse"] = [_rmse(runner.held_out(s.weights, data), data) for s in stages]
    runs = []
    for part, records in (("train", data.whole), ("test", data.test)):
        for number, record in enumerate(records):
            simulated = free_outputs(runner.network, fitted.weights, record, runner.warmup)
            runs.append(
                {
                    "part": np.full(simulated.size, part),
                    "record": np.full(simulated.size, number),
                    "step": np.repeat(np.arange(len(simulated)), len(outputs)),
                    "output": np.tile(outputs, len(simulated)),
                    "measured": data.outputs.undo(record.outputs).ravel(),
                    "simulated": data.outputs.undo(simulated).ravel(),
                }
            )
    free_run = {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
    return {"curves": history, "free_run": free_run}
