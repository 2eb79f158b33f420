"""The ranks of distributed PyTorch training within one trial.

Rank 0 alone makes steps and checkpoints. Every other rank leaves the state of its random generators
each time that it calls `log` with a checkpoint, and rank 0 saves those with its own.
"""

import os
import pickle
import sys
import time
from pathlib import Path
from typing import Any

from sweeps.worker import generators

WAIT_SECONDS = 5.0  # for the other ranks to reach the same call
KEPT = 100  # calls by which a rank may be ahead of rank 0
UNHEARD = (
    "sweeps: no checkpoint is saved, so this trial starts again after a pause. To resume, every "
    "rank must call sweeps.restore() once it has its rank, and sweeps.log(..., checkpoint=...)."
)


def launched_as() -> tuple[int, int] | None:
    """The rank and the number of ranks, as `torchrun` and its like give them."""
    if "LOCAL_RANK" not in os.environ or "WORLD_SIZE" not in os.environ:
        return None
    return int(os.environ.get("RANK", os.environ["LOCAL_RANK"])), int(os.environ["WORLD_SIZE"])


class Ranks:
    """One process's place among them. Without any, it is rank 0 of 1."""

    def __init__(self, stem: Path) -> None:
        """stem: how the names of the files begin that the ranks exchange."""
        self.stem = stem
        self.rank, self.size = launched_as() or (0, 1)
        self.calls = 0  # with a checkpoint
        self.unheard = False

    def current(self) -> int:
        """A rank stays what it was once its process group has ended."""
        group: Any = sys.modules.get("torch.distributed")
        if group and group.is_available() and group.is_initialized():
            self.rank, self.size = group.get_rank(), group.get_world_size()
        return self.rank

    def leave_generators(self) -> None:
        partial = self._path(self.rank, 0)
        partial.write_bytes(pickle.dumps(generators.state()))
        partial.rename(self._path(self.rank, self.calls))
        self._path(self.rank, self.calls - KEPT).unlink(missing_ok=True)

    def gather_generators(self) -> dict[int, Any] | None:
        """The other ranks' at this call. None if one leaves none: it could not go on exactly."""
        paths = {rank: self._path(rank, self.calls) for rank in range(1, self.size)}
        due = time.monotonic() + WAIT_SECONDS
        while not self.unheard and not all(map(Path.exists, paths.values())):
            time.sleep(0.005)
            if time.monotonic() > due:
                self.unheard = True
                print(UNHEARD, file=sys.stderr)
        if self.unheard:
            return None
        return {rank: pickle.loads(path.read_bytes()) for rank, path in paths.items()}

    def _path(self, rank: int, call: int) -> Path:
        return Path(f"{self.stem}.{rank}.{call}")
