"""Stops a sweep in which everything fails, before it has filled a folder with one mistake."""

import time

from sweeps.errors import SweepError
from sweeps.trial import FAILURES

HOPELESS = 6  # settings
PATIENCE = 10.0  # seconds for which nothing more starts, while the first settings are awaited


class FailureWatch:
    """It judges by the first settings to start, not to end: failures tend to be quick."""

    def __init__(self, succeeded: bool) -> None:
        self.succeeded = succeeded
        self.first: dict[str, bool] = {}  # by setting: whether it has failed
        self.failures = 0
        self.doubtful_since: float | None = None

    @property
    def wants_settings(self) -> bool:
        return not self.succeeded and len(self.first) < HOPELESS

    def started(self, setting: str) -> None:
        self.first.setdefault(setting, False)

    def ended(self, setting: str, status: str) -> None:
        self.succeeded = self.succeeded or status not in FAILURES
        self.failures += 1
        if setting in self.first:
            self.first[setting] = True
        if self.failures == 2 * HOPELESS:
            self.doubtful_since = time.monotonic()

    def may_start_more(self) -> bool:
        """Raises SweepError once it is hopeless."""
        if self.succeeded:
            return True
        if sum(self.first.values()) == HOPELESS:
            raise SweepError(
                f"stopped early: {HOPELESS} different settings failed and none succeeded. "
                "Fix the cause and run again, or repeat the command to go on regardless."
            )
        awaited = self.doubtful_since and len(self.first) == HOPELESS
        return not awaited or time.monotonic() - (self.doubtful_since or 0) > PATIENCE
