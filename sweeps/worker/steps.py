"""What `sweeps.log` and `sweeps.restore` do in a running trial.

`log` sends a call's metrics to the driver, saves a checkpoint if one is due, and *halts* the trial
by raising `Halt` when a search pauses or ends it or the run is stopping. `restore` goes back to the
last checkpoint. Each of a trial's processes has its own `Steps`: `position` keeps their count of
steps in agreement, `ranks` covers distributed training, and `checkpoints` has the file's format.
"""

import os
import pickle
import signal
import sys
import time
from collections.abc import Callable, Mapping
from functools import cached_property
from pathlib import Path
from typing import Any

from sweeps.protocol import WITH_GENERATORS
from sweeps.worker import checkpoints, descriptors, generators, outputs, printed, terminating
from sweeps.worker.position import Cells, Ledger, Notice, Position, is_step
from sweeps.worker.ranks import Ranks
from sweeps.worker.sandbox import Sandbox
from sweeps.worker.scratch import (
    NAMES_ALIAS,
    RESUMABLE,
    SAVED,
    SAVING,
    SCRIPT_LOGS,
    STEP,
    STEPPED,
    STOP,
    UNLOADABLE,
    WILL_RESTORE,
    blob,
)

CHECKPOINT_SECONDS = 1.0  # as often as the driver commits
CHECKPOINT_SHARE = 0.01  # of a trial's time
HALT_SIGNAL = signal.SIGURG  # which does nothing to a process that does not listen for it


class Halt(SystemExit):
    """Unwinds a trial. `except Exception` lets it pass, and a script exits without a traceback."""

    def __init__(self) -> None:
        super().__init__(75)  # "try again later", so that `train && test` does not go on


class Steps:
    """One trial's steps and checkpoints, in one of its processes."""

    def __init__(self, sandbox: Sandbox, notice: Notice, seconds: Callable[[], float]) -> None:
        self.sandbox, self.scratch, self.mask = sandbox, sandbox.scratch, sandbox.mask
        self.notice, self.trial, self.end_at = notice, notice.trial, notice.end_at
        self.goal, self.seconds = sandbox.description.goal, seconds
        self.ledger = Ledger(self.scratch, self.goal, self.end_at)
        self.suggested: dict[str, Any] | None = None  # see `Outcome`
        self.relays = notice.is_command  # whether its steps are those that a command has printed
        self.halted_by_a_child = False
        self.restored_as: int | None = None  # its rank, once it has asked for a checkpoint
        self.save_due = notice.began + CHECKPOINT_SECONDS
        self.unsent: Path | None = None
        self.aliases = [sandbox.description.address]  # that a checkpoint may name

    @property
    def position(self) -> Position:
        """As this process last saw it."""
        return self.ledger.position

    @cached_property
    def ranks(self) -> Ranks:
        return Ranks(self.scratch.inbox / f"ranks-{self.notice.began}")

    def log(self, metrics: Mapping[str, Any], checkpoint: Any = None) -> None:
        if not hasattr(metrics, "items"):
            raise TypeError(f"sweeps.log takes a dict of metrics, not a {type(metrics).__name__}")
        rank = self.ranks.current()
        can_save = checkpoint is not None and self.restored_as == rank and self.trial is not None
        self.ranks.calls += can_save
        if rank:
            if can_save:
                with self.sandbox.observer.paused():
                    self.ranks.leave_generators()
            return
        cells = outputs.metric_cells(metrics)[0]
        with self.ledger:
            if self.relays and self.scratch.flags[SCRIPT_LOGS]:
                return
            if self.position.halted:
                self._halt()
            halts = self._take(cells, can_save)
        # Before it counts as halted, so that an error here fails the trial.
        if can_save and (halts in ("paused", "interrupted") or (not halts and self._is_due())):
            self._save(checkpoint)
        if halts:
            with self.ledger:
                self.ledger.add(("halted", self.position.halted or halts))
            self._halt()

    def restore(self) -> Any:
        self.restored_as = rank = self.ranks.current()
        if self.trial is None:
            return None
        self.scratch.flags[RESUMABLE] = True
        if os.getpid() == self.notice.process:
            terminating.grant(self.scratch)
        with self.sandbox.observer.paused():
            if not (source := self.scratch.inbox / self.trial).exists():
                return None
            home = Path(os.path.realpath(self.aliases[0]) + self.sandbox.layout.home)
            if not rank:
                self._put_files_back(source)
            with self.ledger:  # since all ranks do it
                checkpoints.unpack_given(source)
        self.scratch.flags[UNLOADABLE] = True
        state, extras = checkpoints.load(source, home)
        self.scratch.flags[UNLOADABLE] = False
        if not rank:
            self._go_back_to(extras)
        if not (isinstance(state, Path) and state.name == WITH_GENERATORS):
            generators.set_state(extras.get("ranks", {}).get(rank, extras["generators"]))
        self.save_due = time.monotonic() + CHECKPOINT_SECONDS
        return state

    def take_over_from_printed(self) -> None:
        """Once a command's script logs, what the command prints makes no steps."""
        self.relays = False
        with self.ledger:
            if not self.scratch.flags[SCRIPT_LOGS]:
                self.scratch.flags[SCRIPT_LOGS] = True
                self.ledger.add(Position())

    def has_printed(self) -> bool:
        with self.sandbox.observer.paused():
            return self.scratch.printed.exists() and self.scratch.printed.stat().st_size > 0

    def _take(self, cells: Cells, can_save: bool) -> str | None:
        """Record a call. Returns why the trial must now halt, if it must."""
        counts, flags = is_step(cells, self.goal, self.end_at), self.scratch.flags
        if counts and self.position.step == self.end_at:
            return "complete" if self.goal.cut_off else "overran"
        is_first = not self.position.open_rows
        self.ledger.add(cells)
        position, pause_at = self.position, self.notice.pause_at
        # What it logs before `restore` is stored already, and would replace all that followed.
        if self.trial is not None and not flags[WILL_RESTORE]:
            flags[STEPPED] = True
            self.scratch.send(STEP, self.trial, position.row_step(self.end_at), is_first, cells)
        if counts and pause_at and position.step >= pause_at and position.step != self.end_at:
            return "paused"
        return "interrupted" if flags[STOP] and (can_save or not flags[RESUMABLE]) else None

    def _halt(self) -> None:
        """A pool would wait for ever for a worker that has exited, so the trial is told too."""
        multiprocessing: Any = sys.modules.get("multiprocessing")
        if multiprocessing and multiprocessing.parent_process():
            os.kill(self.notice.process, HALT_SIGNAL)
        raise Halt

    def _go_back_to(self, extras: dict[str, Any]) -> None:
        rows = extras.get("open_rows", [])
        position = Position(
            extras["step"], extras["metrics"], extras["seconds"], extras.get("best", {}), rows
        )
        with self.ledger:
            self.ledger.add(position)
            self.scratch.flags[WILL_RESTORE] = False
            for at, cells in enumerate(rows):  # the driver replaces a step's rows as a whole
                self.scratch.send(STEP, self.trial, position.row_step(self.end_at), not at, cells)
        self.scratch.flags[STEPPED] = False
        printed.wait_until_written(self.scratch)
        printed.replace(self.scratch.printed, extras["printed"])

    def _put_files_back(self, source: Path) -> None:
        """The runner did so before the trial began, but it may have opened its log anew since."""
        address, layout = os.path.realpath(self.aliases[0]), self.sandbox.layout
        self.aliases += checkpoints.aliases_in(source)
        self._flush_files()
        rewritten = [path.stat() for path in checkpoints.put_back(source, address, layout)]
        for each in descriptors.descriptors() if rewritten else ():
            if each.writable and any(os.path.samestat(each.status, file) for file in rewritten):
                os.lseek(each.number, 0, os.SEEK_END)

    def _flush_files(self) -> None:
        descriptors.flush(self.sandbox.open_files + descriptors.buffered_files())

    def _is_due(self) -> bool:
        return time.monotonic() > self.save_due and not (self.unsent and self.unsent.exists())

    def _save(self, checkpoint: Any) -> None:
        began, position = time.monotonic(), self.position
        with self.sandbox.observer.paused():
            if (other_ranks := self.ranks.gather_generators()) is None:
                return
        printed.wait_until_written(self.scratch)
        extras: dict[str, Any] = {
            "step": position.step,
            "metrics": position.metrics.copy(),
            "best": position.best,
            "open_rows": position.open_rows.copy(),
            "seconds": position.earlier_seconds + self.seconds(),
            "printed": self.mask(printed.excerpt(self.scratch.printed)),
            "generators": generators.state(),
            "ranks": other_ranks,
        }
        self.unsent = None  # the last one is the driver's by now
        self.scratch.flags[SAVING] = True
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
        with self.ledger:
            self.ledger.add(("saved_step", extras["step"]))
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
