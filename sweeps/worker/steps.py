"""What `sweeps.log` and `sweeps.restore` do in a running trial."""

import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from sweeps.worker import checkpoints, generators, outputs, printed
from sweeps.worker.sandbox import Sandbox
from sweeps.worker.scratch import RESUMABLE, SAVED, SAVING, STEP, STOP, blob

CHECKPOINT_SECONDS = 1.0  # as often as the driver commits
CHECKPOINT_SHARE = 0.05  # of a trial's time


class Halt(SystemExit):
    """Unwinds a trial. `except Exception` lets it pass, and a script exits without a traceback."""

    def __init__(self) -> None:
        super().__init__(75)  # "try again later", so that `train && test` does not go on


@dataclass
class Position:
    """How far a trial has come."""

    step: int = 0
    metrics: dict[str, Any] = field(default_factory=dict)  # the last value of each
    earlier_seconds: float = 0.0  # before the checkpoint that it resumed from
    halted: Literal["paused", "complete", "interrupted"] | None = None
    saved_step: int | None = None


class Steps:
    """One trial's steps and checkpoints."""

    def __init__(
        self,
        sandbox: Sandbox,
        trial: str | None,
        pause_at: int | None,
        end_at: int | None,
        seconds: Callable[[], float],
    ) -> None:
        """Without `trial`, as in a shard, nothing is sent or saved."""
        self.sandbox, self.scratch, self.mask = sandbox, sandbox.scratch, sandbox.mask
        self.trial, self.pause_at, self.end_at, self.seconds = trial, pause_at, end_at, seconds
        self.position = Position()
        self.suggested: dict[str, Any] | None = None  # see `Outcome`
        self.restores = False  # whether the code would use a checkpoint
        self.save_due = time.monotonic() + CHECKPOINT_SECONDS
        self.unsent: Path | None = None

    def log(self, metrics: Mapping[str, Any], checkpoint: Any = None) -> None:
        position = self.position
        if position.halted:
            raise Halt
        if not hasattr(metrics, "items"):
            raise TypeError(f"sweeps.log takes a dict of metrics, not a {type(metrics).__name__}")
        cells = outputs.metric_cells(metrics, self.mask)[0]
        if position.step == self.end_at:
            if not cells.keys().isdisjoint(position.metrics):
                position.halted = "complete"
                raise Halt
            position.metrics |= cells  # such as a test score, after the last step
            return
        position.step += 1
        position.metrics |= cells
        if self.trial is None:
            return
        self.scratch.send(STEP, self.trial, position.step, cells)

        if self.pause_at and position.step >= self.pause_at and position.step != self.end_at:
            position.halted = "paused"
        elif self.scratch.flags[STOP]:
            position.halted = "interrupted"
        if checkpoint is not None and self.restores:
            self.scratch.flags[RESUMABLE] = True
            if position.halted or self._is_due():
                self._save(checkpoint)
        if position.halted:
            raise Halt

    def restore(self) -> Any:
        self.restores = True
        if self.trial is None:
            return None
        self.scratch.flags[RESUMABLE] = True
        if not (source := self.scratch.inbox / self.trial).exists():
            return None
        if (loaded := checkpoints.load(source, self.sandbox.workspace)) is None:
            return None
        state, extras = loaded
        self.position = Position(extras["step"], extras["metrics"], extras["seconds"])
        printed.wait_until_written(self.scratch)
        printed.replace(self.scratch.printed, extras["printed"])
        generators.set_state(extras["generators"])
        self.save_due = time.monotonic() + CHECKPOINT_SECONDS
        return state

    def _is_due(self) -> bool:
        return time.monotonic() > self.save_due and not (self.unsent and self.unsent.exists())

    def _save(self, checkpoint: Any) -> None:
        began, position, halted = time.monotonic(), self.position, self.position.halted
        printed.wait_until_written(self.scratch)
        printed.flush(self.sandbox.open_files + printed.open_files())
        drawn = generators.state()
        extras = {
            "step": position.step,
            "metrics": position.metrics,
            "seconds": position.earlier_seconds + self.seconds(),
            "printed": self.mask(printed.excerpt(self.scratch.printed)),
            "generators": drawn,
        }
        self.unsent = self.scratch.outgoing()
        self.scratch.flags[SAVING], position.halted = True, None  # an error here fails the trial
        try:
            checkpoints.save(self.unsent, checkpoint, extras, self.sandbox.workspace)
            self.sandbox.report()  # what the checkpoint rests on
            self.scratch.send(SAVED, self.trial, position.step, blob(self.unsent))
        finally:
            self.scratch.flags[SAVING] = False
        generators.set_state(drawn)  # whether a step saves must not change what follows
        position.saved_step, position.halted = position.step, halted
        now = time.monotonic()
        self.save_due = now + max(CHECKPOINT_SECONDS, (now - began) / CHECKPOINT_SHARE)
