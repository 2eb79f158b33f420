"""A Python process that a trial has started: it shares the trial's sandbox, and may log."""

import atexit
import json
import os
import pickle
import time
from collections.abc import Mapping
from functools import cache
from typing import TYPE_CHECKING, Any

from sweeps.worker.sandbox import Description, Sandbox
from sweeps.worker.scratch import HAS_CHILDREN, SCRIPT_LOGS

if TYPE_CHECKING:
    from sweeps.worker.steps import Steps

SEED_VARIABLE = "SWEEPS_SEED"
STARTED = time.perf_counter()


@cache
def join_sandbox() -> Sandbox:
    sandbox = Sandbox(Description.inherited())
    sandbox.scratch.flags[HAS_CHILDREN] = True
    sandbox.spent["starting"] = time.process_time()
    # Taken away, since the script's own children must not all draw the same numbers.
    seed = os.environ.pop(SEED_VARIABLE, None)
    sandbox.install(int(seed) if seed else None)
    atexit.register(sandbox.leave)
    return sandbox


def join_trial() -> "ScriptTrial":
    from sweeps.protocol import TRIAL_VARIABLE
    from sweeps.worker.steps import Steps

    trial, pause_at, end_at = json.loads(os.environ[TRIAL_VARIABLE])
    steps = Steps(join_sandbox(), trial, pause_at, end_at, lambda: time.perf_counter() - STARTED)
    return ScriptTrial(steps)


class ScriptTrial:
    """Steps whose position is kept in a file, for the worker and for the command's next script."""

    def __init__(self, steps: "Steps") -> None:
        self.steps, self.end_at = steps, steps.end_at
        path = steps.scratch.position
        if path.exists() and (content := path.read_bytes()):
            steps.position = pickle.loads(content)
        self.descriptor = os.open(path, os.O_WRONLY | os.O_CREAT)
        steps.scratch.flags[SCRIPT_LOGS] = True

    def log(self, metrics: Mapping[str, Any], checkpoint: Any) -> None:
        try:
            self.steps.log(metrics, checkpoint)
        finally:
            self._write_position()

    def restore(self) -> Any:
        state = self.steps.restore()
        self._write_position()
        return state

    def _write_position(self) -> None:
        os.pwrite(self.descriptor, pickle.dumps(self.steps.position), 0)
