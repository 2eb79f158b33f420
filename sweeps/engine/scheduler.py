"""What the run loop asks of a grid or a search."""

from typing import NamedTuple, Protocol

from sweeps.trial import Logged, Outcome, Task


class Standing(NamedTuple):
    """How far a sweep has come, earlier runs included."""

    unit: str  # what `done` and `total` count, such as "trials"
    done: int
    total: int
    share: float  # of all the work, from 0 to 1


class Scheduler(Protocol):
    """Decides which tasks run. The loop runs them, stores what they give, and reports back.

    A scheduler is made from the plan, the store and an empty `Backlog`, to which it adds tasks
    then and in any call below. The run ends when the backlog is empty and no task is running.
    It adds whole trials, and never one that is waiting or running; shards are the loop's affair.

    Calls come on one thread, in the order in which things happened to each trial, but in no
    fixed order between trials. Interruptions are invisible, except that steps may come again.
    """

    notes: list[str]  # lines for the user, which the loop says and removes

    def most_tasks(self) -> int:
        """How many tasks could run at once, so that no more workers are started."""

    def logged(self, task: Task, rows: Logged) -> None:
        """A running trial has called `log`."""

    def finished(self, task: Task, outcome: Outcome) -> None:
        """A task has ended, and the next commit stores its row.

        At `task.pause_at` the status is `stopped`, and the trial needs nothing more to stay so.
        Another task for it replaces that row: it goes on from there if `outcome.resumable`, and
        otherwise starts again. Both hold in later runs too.
        """

    def hurry(self, seconds_left: float) -> bool:
        """Called often when the spec has a `time_limit`, also once it has passed.

        Returns whether to stop now, as on Ctrl-C. A search may instead clear the backlog and
        confirm its winner.
        """

    def write(self) -> None:
        """Add the scheduler's own state to the commit that stores all the calls so far."""

    def committed(self) -> None:
        """That commit is on disk."""

    def standing(self) -> Standing:
        """Called a few times a second."""
