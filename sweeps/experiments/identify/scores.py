"""What a trial of `identify` reports. All errors are free-run."""

from typing import Any

import numpy as np

from rnn_kernels.lddn.structure import Floats, Record
from sweeps.experiments.identify.data import Dataset
from sweeps.experiments.identify.fit import Fit
from sweeps.experiments.identify.members import RUNAWAY, Member, averaged


def metrics(fitted: Fit, data: Dataset, outputs: list[str]) -> dict[str, Any]:
    found: dict[str, Any] = dict.fromkeys(
        ["train_rmse", "validation_rmse", "test_rmse", "validation_nmse", "test_nmse"]
    )
    errors = _errors(fitted.validated, data.train, fitted.warmup)
    ran_away = np.abs(errors).max() >= RUNAWAY / len(fitted.validated)
    found["train_rmse"] = np.inf if ran_away else data.rmse(errors)
    if data.held_out:
        errors = averaged(fitted.validated, lambda member: member.held_out(data))
        found["validation_rmse"] = data.rmse(errors)
        found["validation_nmse"] = _nmse(errors, data.train)
    if data.test:
        errors = _errors(fitted.final, data.test, fitted.warmup)
        found["test_rmse"], found["test_nmse"] = data.rmse(errors), _nmse(errors, data.test)
        if len(outputs) > 1:
            each = np.sqrt(np.mean(errors**2, axis=0)) * data.output_scaling.deviation
            names = [f"test_rmse_{name}" for name in outputs]
            found |= zip(names, each.tolist(), strict=True)
    found["size"] = sum(int(member.network.free.sum()) for member in fitted.final)
    found["iterations"] = sum(step.stage.iterations for step in fitted.steps)
    return found | _baselines(fitted, data)


def _baselines(fitted: Fit, data: Dataset) -> dict[str, float]:
    """The errors of the linear model, and of always answering the mean of the measured outputs."""
    linear, found = fitted.linear, {}
    if linear and data.held_out:
        pairs = zip(data.train, data.whole, strict=True)
        tails = np.concatenate([whole.outputs[len(train.outputs) :] for train, whole in pairs])
        found["linear_validation_rmse"] = data.rmse(linear.held_out(data))
        found["constant_validation_rmse"] = data.rmse(tails - _outputs(data.train).mean(axis=0))
    if linear and data.test:
        scored = _outputs(data.test, fitted.warmup)
        found["linear_test_rmse"] = data.rmse(_errors(linear.final, data.test, fitted.warmup))
        found["constant_test_rmse"] = data.rmse(scored - _outputs(data.whole).mean(axis=0))
    return found


def _errors(members: list[Member], records: list[Record], warmup: int) -> Floats:
    return averaged(members, lambda member: member.errors(records, warmup))


def _outputs(records: list[Record], skipped: int = 0) -> Floats:
    return np.concatenate([record.outputs[skipped:] for record in records])


def _nmse(errors: Floats, records: list[Record]) -> float:
    """Each output's squared error as a share of a silent network's, averaged."""
    power = np.mean(_outputs(records) ** 2, axis=0)
    return float(np.mean(errors**2 / np.where(power > 0, power, 1)))


def curves(fitted: Fit, data: Dataset) -> dict[str, Any]:
    """The network's errors after each stage."""
    steps = fitted.steps
    table = {
        "stage": np.arange(len(steps)),
        "iterations": [step.stage.iterations for step in steps],
        "penalty": [float(step.stage.penalty) for step in steps],
        "train_rmse": [step.train_rmse for step in steps],
    }
    if data.held_out:
        table["validation_rmse"] = [step.validation_rmse for step in steps]
    return table


def free_run(fitted: Fit, data: Dataset, outputs: list[str]) -> dict[str, Any]:
    """The final model's outputs beside those of every record."""

    def rows(part: str, number: int, record: Record) -> dict[str, Any]:
        simulated = averaged(fitted.final, lambda member: member.outputs(record))
        steps = np.repeat(np.arange(len(simulated)), len(outputs))
        return {
            "part": np.full(simulated.size, part),
            "record": np.full(simulated.size, number),
            "step": steps,
            "output": np.tile(outputs, len(simulated)),
            "measured": data.output_scaling.undo(record.outputs).ravel(),
            "simulated": data.output_scaling.undo(simulated).ravel(),
            "scored": steps >= fitted.warmup,
        }

    runs = [rows("train", number, record) for number, record in enumerate(data.whole)]
    runs += [rows("test", number, record) for number, record in enumerate(data.test)]
    return {name: np.concatenate([run[name] for run in runs]) for name in runs[0]}
