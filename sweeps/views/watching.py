"""`--watch`: follows folders while their sweeps run."""

import sys
import time
from collections.abc import Callable, Iterator

from sweeps.errors import SpecError, printable
from sweeps.results.selection import Places, Selection, listed
from sweeps.results.status import has_ended, is_running, status_of
from sweeps.storage.folder import Folder
from sweeps.storage.manifest import Manifest

POLL_SECONDS = 1.0
START_SECONDS = 15  # that a folder gets to appear, when its run was started a moment ago
REST = 2  # times as long as the last update took, so that watching leaves the cores to trials


def updates(folders: Places, all: bool) -> Iterator[tuple[Selection, bool]]:
    """The results now and whenever they have changed, and whether more are expected.

    It ends once every sweep has finished, or was seen to run and no longer does.
    """
    _wait_for(folders)
    seen_running, shown = set(), None
    while True:
        chosen = Selection.open(folders, all, lenient=True)
        running = {name for name, run in chosen.runs.items() if is_running(run.manifest)}
        seen_running |= running
        state = running, [run.manifest for run in chosen.runs.values()]
        started = time.process_time()
        if state != shown:
            # A run that waits for workers is silent, and has not ended.
            idle = [
                run
                for name, run in chosen.runs.items()
                if name not in seen_running or _waits_for_workers(run.manifest)
            ]
            awaited = [run for run in idle if not status_of(run).finished]
            if shown is None:
                for run in awaited:
                    say(f"{run.folder} is unfinished; waiting for its run. Ctrl-C ends this.")
            shown = state
            yield chosen, bool(running or awaited)
            if not (running or awaited):
                return
        time.sleep(max(POLL_SECONDS, REST * (time.process_time() - started)))


def keep_printing(folders: Places, all: bool, text: Callable[[Selection], str]) -> None:
    """On a terminal each text replaces the last; elsewhere they follow one another."""
    from rich.console import Console
    from rich.live import Live
    from rich.text import Text

    console, latest = Console(force_jupyter=False), ""
    if not sys.stdout.isatty():
        for shown in _texts(folders, all, text):
            if shown != latest:
                print(shown, end="\n\n", flush=True)
            latest = shown
        return
    try:
        with Live(console=console, auto_refresh=False, transient=True) as live:
            for latest in _texts(folders, all, text):
                fitted = _fitted(latest.split("\n"), console.height - 1)
                live.update(
                    Text("\n".join(fitted), no_wrap=True, overflow="ellipsis"), refresh=True
                )
    finally:
        print(latest)


def _texts(folders: Places, all: bool, text: Callable[[Selection], str]) -> Iterator[str]:
    for chosen, more in updates(folders, all):
        try:
            yield text(chosen)
        except SpecError as error:
            if not more:
                raise
            yield printable(f"Not yet: {error}")  # a column may appear with the next trial


def _fitted(lines: list[str], height: int) -> list[str]:
    """Without its middle if it is too long, since the end says what is running."""
    if len(lines) <= height:
        return lines
    top = height // 2
    return [*lines[:top], f"… {len(lines) - height + 1:,} more lines", *lines[top - height + 1 :]]


def _waits_for_workers(manifest: Manifest) -> bool:
    return bool(manifest.progress.get("waiting")) and not has_ended(manifest)


def _wait_for(folders: Places) -> None:
    deadline = time.monotonic() + START_SECONDS
    for place in listed(folders):
        if not Folder(place).exists():
            say(f"{place} holds no results yet; waiting {START_SECONDS} s for a run to start.")
        while not Folder(place).exists() and time.monotonic() < deadline:
            time.sleep(POLL_SECONDS / 4)


def say(line: str) -> None:
    print(printable(line), file=sys.stderr, flush=True)
