"""How far a trial has come, as all of its processes see it.

Any process of a trial may log. Each holds a `Position` of its own, and they agree through the
*ledger*: a file of the changes so far, which each reads on from where it stopped before it adds
one. The *notice*, in memory that they all map, says which trial is running and how long its ledger
is. So a trial that logs nothing costs no system call here.
"""

import fcntl
import marshal
import math
import os
import pickle
import struct
import threading
from collections.abc import Mapping
from dataclasses import dataclass, field
from io import BytesIO
from typing import Any, Literal, NamedTuple

from sweeps.worker.scratch import NOTICE, Scratch

Cells = dict[str, Any]

_HEAD = struct.Struct("QH")  # the lengths of the ledger, and of the `Notice` that follows
_LENGTH = struct.Struct("Q")


class Goal(NamedTuple):
    """What a search asks of its trials' steps."""

    objective: str | None = None
    best: int = 0  # with `score: best`, 1 if less is better and -1 if more is
    cut_off: bool = False

    @classmethod
    def of(cls, search: Mapping[str, Any] | None) -> "Goal":
        """From a spec's checked `search`, which may have been stored without its newer keys."""
        if not search:
            return cls()
        sign = -1 if search["maximize"] else 1
        objective = [*search["maximize"], *search["minimize"]][0]
        return cls(objective, sign * (search.get("score") == "best"), bool(search.get("cut_off")))


class Notice(NamedTuple):
    """The running trial, for the processes that it starts."""

    trial: str | None  # None in a shard or a replay, where nothing is sent or saved
    seed: int
    pause_at: int | None
    end_at: int | None
    is_command: bool
    process: int  # that called the function or started the command
    began: float  # by `time.monotonic`


@dataclass
class Position:
    """With `max_steps`, a step is a call that carries the objective. Otherwise it is any call."""

    step: int = 0
    metrics: Cells = field(default_factory=dict)  # the last value of each
    earlier_seconds: float = 0.0  # before the checkpoint that it resumed from
    best: Cells = field(default_factory=dict)  # `metrics` at the best step, with `score: best`
    open_rows: list[Cells] = field(default_factory=list)  # of a step that may still get more
    halted: Literal["paused", "complete", "overran", "interrupted"] | None = None
    saved_step: int | None = None

    def take(self, cells: Cells, goal: Goal, end_at: int | None) -> None:
        """Go past one call of `log`."""
        self.metrics |= cells
        counts = is_step(cells, goal, end_at)
        self.step += counts
        if counts and self.step != end_at:
            self.open_rows = []
        else:
            self.open_rows.append(cells)
        if (
            goal.best
            and goal.objective
            and isinstance(new := cells.get(goal.objective), int | float)
        ):
            least = goal.best * self.best[goal.objective] if self.best else math.inf
            if goal.best * new < least:
                self.best = self.metrics.copy()

    def row_step(self, end_at: int | None) -> int:
        """The latest call's `step` in the table `progress`: the step that it is or leads up to."""
        return self.step + (bool(self.open_rows) and self.step != end_at)


def is_step(cells: Cells, goal: Goal, end_at: int | None) -> bool:
    return not (end_at and goal.objective) or cells.get(goal.objective) is not None


def post(scratch: Scratch, notice: tuple[Any, ...] | None) -> None:
    """Say which trial runs from now on, if any. Its ledger is empty."""
    content = marshal.dumps(notice) if notice else b""
    content = _HEAD.pack(0, len(content)) + content
    scratch.flags[NOTICE : NOTICE + len(content)] = content


def posted(scratch: Scratch) -> Notice | None:
    length, start = _HEAD.unpack_from(scratch.flags, NOTICE)[1], NOTICE + _HEAD.size
    return Notice(*marshal.loads(scratch.flags[start : start + length])) if length else None


class Ledger:
    """One process's view. Within `with ledger`, `position` is current, and stays so."""

    turn = threading.RLock()  # a file's lock keeps out only other processes

    def __init__(self, scratch: Scratch, goal: Goal, end_at: int | None) -> None:
        self.scratch, self.goal, self.end_at = scratch, goal, end_at
        self.position, self.read_to = Position(), 0

    def __enter__(self) -> None:
        self.turn.acquire()
        try:
            fcntl.lockf(self.scratch.ledger, fcntl.LOCK_EX)
            self.catch_up()
        except BaseException:
            self.__exit__()
            raise

    def __exit__(self, *_: object) -> None:
        fcntl.lockf(self.scratch.ledger, fcntl.LOCK_UN)
        self.turn.release()

    def catch_up(self) -> None:
        """Take in what other processes have added."""
        (end,) = _LENGTH.unpack_from(self.scratch.flags, NOTICE)
        if end > self.read_to:
            unread = BytesIO(os.pread(self.scratch.ledger, end - self.read_to, self.read_to))
            while self.read_to + unread.tell() < end:
                self._apply(pickle.load(unread))
            self.read_to = end

    def add(self, change: Cells | Position | tuple[str, Any]) -> None:
        """A call's metrics, a whole new position, or one field's name and value."""
        end = self.scratch.write_ledger(pickle.dumps(change, 5), self.read_to)
        _LENGTH.pack_into(self.scratch.flags, NOTICE, end)  # last, in case this process is killed
        self.read_to = end
        self._apply(change)

    def _apply(self, change: Cells | Position | tuple[str, Any]) -> None:
        if isinstance(change, dict):
            self.position.take(change, self.goal, self.end_at)
        elif isinstance(change, Position):
            self.position = change
        else:
            setattr(self.position, *change)


# Another thread may hold it at the moment of a fork.
os.register_at_fork(after_in_child=lambda: setattr(Ledger, "turn", threading.RLock()))
