"""What a run says while it works, on standard error."""

import sys
import time
from collections import Counter
from datetime import timedelta
from typing import Any

from rich.console import Console
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar

from sweeps.trial import FAILURES

LOG_SECONDS = 15  # between lines, where there is no terminal
REPEATED_ERRORS = 3  # reports of one error; the rest are counted


class Progress:
    def __init__(self) -> None:
        self.console = Console(
            stderr=True,
            force_jupyter=False,
            markup=False,
            highlight=False,
            emoji=False,
            soft_wrap=True,
        )
        self.live = sys.stderr.isatty()  # a notebook gets lines: a bar there would need ipywidgets
        columns = BarColumn(), TextColumn("{task.description}", markup=False)
        self.bar = Bar(*columns, console=self.console, auto_refresh=False, transient=True)
        self.row = self.bar.add_task("")
        self.errors: Counter[str] = Counter()
        self.logged = time.monotonic()

    def say(self, text: str) -> None:
        self.console.print(text)

    def failure(self, trial: str, setting: str, status: str, error: str) -> None:
        """The whole traceback once for each place that raises, then a line."""
        place, _, last = error.rstrip().rpartition("\n")
        self.errors[place or status] += 1
        count = self.errors[place or status]
        if count <= REPEATED_ERRORS and len(self.errors) <= 20:
            verb = "timed out" if status == "timeout" else "failed"
            detail = f"\n{error.rstrip()}" if count == 1 else f" {last}"
            self.say(f"trial {trial} ({setting}) {verb}:{detail}")

    def update(self, state: dict[str, Any]) -> None:
        if self.live:
            self.bar.start()
            self.bar.update(self.row, description=line(state), completed=state["share"], total=1)
            self.bar.refresh()
        elif time.monotonic() - self.logged > LOG_SECONDS:
            self.logged = time.monotonic()
            self.say(line(state))

    def close(self) -> None:
        if self.live:
            self.bar.stop()


def failures(statuses: Counter[str]) -> int:
    return sum(statuses[status] for status in FAILURES)


def line(state: dict[str, Any]) -> str:
    """From a manifest's `progress`."""
    parts = [f"{state['done']:,}/{state['total']:,} {state['unit']}", f"{state['failed']:,} failed"]
    if state["waiting"]:
        parts.append(state["waiting"])
    elif state["remaining"] is not None:
        if rate := state["rate"]:
            parts.append(f"{rate:,.0f} trials/s" if rate > 99 else f"{rate:.2g} trials/s")
        parts.append(f"{state['share']:.0%}")
        parts.append(f"{timedelta(seconds=round(state['remaining']))} remaining")
    return ", ".join(parts)
