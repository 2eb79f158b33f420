"""A pack is the tasks that a worker is given at once, so that a round trip serves many."""

from collections import deque
from dataclasses import dataclass, field
from typing import Any

from sweeps.trial import Task

PACK_SECONDS = 0.1  # long enough to hide a round trip, short enough to spread the last packs
DRIVER_SECONDS = 0.004  # packs last at least this much for each worker, or the driver lags
MAX_PACK = 4096
WARY_PACKS = 100  # the first packs grow only on success, so that a broken sweep can stop early


@dataclass(eq=False)
class Slot:
    """An actor, and the pack that it is running."""

    actor: Any
    node: str = ""
    since: float = 0.0  # when it came to rest, or its present task began
    pack: deque[Task] = field(default_factory=deque)  # the tasks that have not ended
    budget: float = 0.0  # seconds, after which none of them starts
    returned: int = 0  # how many have
    stream: bytearray = field(default_factory=bytearray)
    crowded: bool = False  # whether another pack has run on its node meanwhile
    printed: str = ""  # the present task's last lines


class PackSizer:
    """Learns from the packs that have ended how many tasks fill one."""

    def __init__(self) -> None:
        self.size = 1.0
        self.packs = 0  # that have been sent
        self.returned = 0  # tasks
        self.busy_seconds = 0.0
        self.succeeded = False

    def learn(self, slot: Slot, seconds: float) -> None:
        self.busy_seconds += seconds
        self.returned += slot.returned
        if self.succeeded or self.packs > WARY_PACKS:
            fitting = slot.returned * slot.budget / max(seconds, 1e-6)
            self.size = max(1, min(fitting, 4 * self.size, MAX_PACK))


def budget(workers: int) -> float:
    """The seconds for which a pack should last."""
    return max(PACK_SECONDS, DRIVER_SECONDS * workers)
