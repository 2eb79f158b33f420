"""Times trials as a user meets them, under `sweeps run`."""

import json
import tempfile
from pathlib import Path

import sweeps
from common import process_seconds


def trial_seconds(experiment: str, cases: list[dict], **params: object) -> list[float]:
    """For each case, the shorter `seconds` of two trials on one worker. The first may compile.

    That is the whole trial: making or reading the data, training, and scoring the test set.
    """
    spec = {"experiment": experiment, "repeats": 2, "params": params, "grid": {"case": cases}}
    with tempfile.TemporaryDirectory() as folder:
        path, out = Path(folder, "speed.yaml"), Path(folder, "out")
        path.write_text(json.dumps(spec))
        process_seconds("-m", "sweeps", "run", path, "--workers", 1, "--out", out)
        trials = sweeps.load(out)
    assert (trials.status == "ok").all() and trials.train_mse.notna().all(), "a trial failed"
    sizes = [name for name, value in cases[0].items() if isinstance(value, int)]
    seconds = trials.groupby(sizes).seconds.min()
    assert len(seconds) == len(cases), "the cases must differ in their whole numbers"
    return [seconds[tuple(case[name] for name in sizes)] for case in cases]
