"""A Python process that a trial has started or forked: it shares the sandbox, and may log."""

import atexit
import os
import time
from functools import lru_cache
from typing import TYPE_CHECKING

from sweeps.worker import position, ranks
from sweeps.worker.sandbox import Description, Sandbox
from sweeps.worker.scratch import HAS_CHILDREN

if TYPE_CHECKING:
    from sweeps.worker.steps import Steps

SEED_VARIABLE = "SWEEPS_SEED"
SEEDED_RANK_VARIABLE = "SWEEPS_SEEDED_RANK"


def join_sandbox() -> Sandbox:
    if Sandbox.installed:
        return Sandbox.installed
    sandbox = Sandbox(Description.inherited())
    sandbox.scratch.flags[HAS_CHILDREN] = True
    sandbox.spent["starting"] = time.process_time()
    sandbox.install(_seed(position.posted(sandbox.scratch)))
    atexit.register(sandbox.leave)
    return sandbox


def join_trial() -> "Steps | None":
    """The trial that is running now: with `reuse`, a pool may serve one after another."""
    notice = position.posted(join_sandbox().scratch)
    return _steps(notice) if notice else None


@lru_cache(maxsize=1)
def _steps(notice: position.Notice) -> "Steps":
    from sweeps.worker.steps import Steps

    steps = Steps(join_sandbox(), notice, lambda: time.monotonic() - notice.began)
    if notice.is_command:
        steps.take_over_from_printed()
    return steps


def _seed(notice: position.Notice | None) -> int | None:
    """A command's script has the trial's seed, and a rank that plus its number.

    Each is given once, since that process's own children must not all draw the same numbers.
    """
    if seed := os.environ.pop(SEED_VARIABLE, None):
        return int(seed)
    place = ranks.launched_as()
    if not (notice and place) or os.environ.get(SEEDED_RANK_VARIABLE) == str(place[0]):
        return None
    os.environ[SEEDED_RANK_VARIABLE] = str(place[0])
    return notice.seed + place[0]
