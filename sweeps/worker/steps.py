"""What `sweeps.log` and `sweeps.restore` do in a running trial."""

import os
import pickle
import time
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal

from sweeps.worker import checkpoints, descriptors, generators, outputs, printed
from sweeps.worker.sandbox import Sandbox
from sweeps.worker.scratch import (
    NAMES_ALIAS,
    RESUMABLE,
    SAVED,
    SAVING,
    STEP,
    STEPPED,
    STOP,
    UNLOADABLE,
    blob,
)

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
        self.aliases = [sandbox.description.address]  # that a checkpoint may name

    def log(self, metrics: Mapping[str, Any], checkpoint: Any = None) -> None:
        position = self.position
        if position.halted:
            raise Halt
        if not hasattr(metrics, "items"):
            raise TypeError(f"sweeps.log takes a dict of metrics, not a {type(metrics).__name__}")
        cells = outputs.metric_cells(metrics)[0]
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
        self.scratch.flags[STEPPED] = True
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
        with self.sandbox.observer.paused():
            if not (source := self.scratch.inbox / self.trial).exists():
                return None
            home = self._put_files_back(source)
        self.scratch.flags[UNLOADABLE] = True
        state, extras = checkpoints.load(source, home)
        self.scratch.flags[UNLOADABLE] = False
        self.scratch.flags[STEPPED] = False
        self.position = Position(extras["step"], extras["metrics"], extras["seconds"])
        printed.wait_until_written(self.scratch)
        printed.replace(self.scratch.printed, extras["printed"])
        generators.set_state(extras["generators"])
        self.save_due = time.monotonic() + CHECKPOINT_SECONDS
        return state

    def has_printed(self) -> bool:
        with self.sandbox.observer.paused():
            return self.scratch.printed.exists() and self.scratch.printed.stat().st_size > 0

    def _put_files_back(self, source: Path) -> Path:
        """The runner did so before the trial began, but it may have opened its log anew since.

        Returns the folder where the trial starts.
        """
        address, layout = os.path.realpath(self.aliases[0]), self.sandbox.layout
        self.aliases += checkpoints.aliases_in(source)
        self._flush_files()
        rewritten = [path.stat() for path in checkpoints.put_back(source, address, layout)]
        for each in descriptors.descriptors() if rewritten else ():
            if each.writable and any(os.path.samestat(each.status, file) for file in rewritten):
                os.lseek(each.number, 0, os.SEEK_END)
        return Path(address + layout.home)

    def _flush_files(self) -> None:
        descriptors.flush(self.sandbox.open_files + descriptors.buffered_files())

    def _is_due(self) -> bool:
        return time.monotonic() > self.save_due and not (self.unsent and self.unsent.exists())

    def _save(self, checkpoint: Any) -> None:
        began, position, halted = time.monotonic(), self.position, self.position.halted
        printed.wait_until_written(self.scratch)
        extras: dict[str, Any] = {
            "step": position.step,
            "metrics": position.metrics,
            "seconds": position.earlier_seconds + self.seconds(),
            "printed": self.mask(printed.excerpt(self.scratch.printed)),
            "generators": generators.state(),
        }
        self.unsent = None  # the last one is the driver's by now
        self.scratch.flags[SAVING], position.halted = True, None  # an error here fails the trial
        try:
            state = checkpoints.state_of(checkpoint)
            self._flush_files()
            with self.sandbox.observer.paused():
                self._write(state, extras)
        except BaseException:
            if self.unsent:
                self.unsent.unlink(missing_ok=True)
            raise
        finally:
            self.scratch.flags[SAVING] = False
        generators.set_state(extras["generators"])  # a step that saves must not change the next
        position.saved_step, position.halted = position.step, halted
        now = time.monotonic()
        self.save_due = now + max(CHECKPOINT_SECONDS, (now - began) / CHECKPOINT_SHARE)

    def _write(self, state: Any, extras: dict[str, Any]) -> None:
        sandbox, scratch = self.sandbox, self.scratch
        self.unsent, entries = scratch.outgoing(), pickle.loads(scratch.entries.read_bytes())
        folder = checkpoints.save(
            self.unsent, state, extras, sandbox.description, entries, self.aliases
        )
        scratch.flags[NAMES_ALIAS] |= sandbox.description.address in folder.named
        sandbox.report()  # what the checkpoint rests on
        secret = sandbox.secrets.held_by(self.unsent)
        scratch.send(SAVED, self.trial, extras["step"], secret, blob(self.unsent))
