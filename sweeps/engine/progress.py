"""What a run says while it works, on standard error."""

import sys
import time
from collections import Counter
from datetime import timedelta
from typing import Any

from rich.console import Console, Group
from rich.live import Live
from rich.progress import BarColumn, TextColumn
from rich.progress import Progress as Bar
from rich.text import Text

from sweeps.errors import printable
from sweeps.trial import FAILURES, Outcome

LOG_SECONDS = 15  # between lines, where there is no terminal
REPEATED_ERRORS = 3  # reports of one error; the rest are counted
MAX_ERRORS = 20  # different ones
LAST_LINES = 10  # of what a failed trial printed
SHOWN_TRIALS = 8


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
        self.bar = Bar(*columns, console=self.console)
        self.display = Live(console=self.console, auto_refresh=False, transient=True)
        self.row = self.bar.add_task("")
        self.errors: Counter[str] = Counter()
        self.logged = time.monotonic()

    def say(self, text: str) -> None:
        self.console.print(printable(text))

    def problem(self, trial: str, setting: str, outcome: Outcome) -> None:
        """The whole traceback once for each place that raises, then a line."""
        status, error = outcome.status, (outcome.error or "").rstrip()
        place, _, last = error.rpartition("\n")
        self.errors[place or status] += 1
        count = self.errors[place or status]
        if count > REPEATED_ERRORS or len(self.errors) > MAX_ERRORS:
            return
        verb = {"timeout": "timed out", "failed": "failed"}.get(status, "is stored, but")
        if count > 1 or not place:
            self.say(f"trial {trial} ({setting}) {verb}: {last}")
        else:
            self.say(f"trial {trial} ({setting}) {verb}:\n{error}")
        if count == 1 and status in FAILURES and outcome.printed.strip():
            lines = outcome.printed[-2000:].rstrip().splitlines()[-LAST_LINES:]
            self.say("It printed last:" + "".join(f"\n  {line}" for line in lines))

    def update(self, state: dict[str, Any]) -> None:
        if self.live:
            self.bar.update(self.row, description=line(state), completed=state["share"], total=1)
            trials = [Text(t, no_wrap=True, overflow="ellipsis") for t in _running_lines(state)]
            self.display.start()
            self.display.update(Group(*trials, self.bar), refresh=True)
        elif time.monotonic() - self.logged > LOG_SECONDS:
            self.logged = time.monotonic()
            self.say("\n".join([line(state), *_running_lines(state)]))

    def close(self) -> None:
        if self.live:
            self.display.stop()


def _running_lines(state: dict[str, Any]) -> list[str]:
    """The oldest running trials, with their latest metrics or else their last line."""
    lines = []
    for trial in state["running"][:SHOWN_TRIALS]:
        if trial["step"]:
            news = f"step {trial['step']:,}  {_pairs(trial['metrics'])}"
        else:
            news = "".join(trial["printed"].strip().splitlines()[-1:])
        elapsed = timedelta(seconds=round(trial["seconds"]))
        setting = _pairs(trial["setting"] | {"repeat": trial["repeat"]})
        lines.append(printable(f"  {trial['trial'][:8]}  {elapsed}  {setting}  {news}"[:300]))
    if (more := len(state["running"]) - len(lines)) > 0:
        lines.append(f"  and {more} more")
    return lines


def _pairs(cells: dict[str, Any]) -> str:
    return " ".join(f"{k}={v:.4g}" if type(v) is float else f"{k}={v}" for k, v in cells.items())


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
