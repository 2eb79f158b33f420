"""Finds metrics and steps in what a command prints.

The text comes in *draws*. A draw that ends in a newline stays on the screen; any other is
overwritten after a carriage return, as a progress bar's are, and makes no step.
"""

import json
import re
from collections.abc import Iterator, Mapping
from contextlib import suppress
from typing import Any

MAX_DRAW = 2**20  # bytes; a longer one is printed, but not read


class PrintedMetrics:
    """A JSON object on a line is a step; so is a match for each of the patterns."""

    def __init__(self, patterns: Mapping[str, re.Pattern[str]]) -> None:
        self.patterns = patterns
        self.last: dict[str, Any] = {}  # each metric's latest value, in any draw
        self.last_line = ""
        self._rest = b""  # a draw that has not ended
        self._pending: dict[str, Any] = {}  # the matches of a step that may have more
        self._counted: set[str] = set()  # the metrics that some step has
        self._still_shown: dict[str, str] = {}  # counted in a bar, and in each draw of one since

    def read(self, piece: bytes) -> Iterator[dict[str, Any]]:
        """The steps that this further piece of the text completes."""
        *draws, self._rest = re.split(rb"(?<=\n)|(?=\r[^\r\n])", self._rest[-MAX_DRAW:] + piece)
        for draw in draws:
            yield from self._read_draw(draw.decode(errors="replace"))

    def finish(self) -> Iterator[dict[str, Any]]:
        """The last steps, with the metrics that only an erased bar has shown."""
        yield from self.read(b"\n")
        erased = {name: value for name, value in self.last.items() if name not in self._counted}
        if step := erased | self._take():
            yield step

    def _read_draw(self, draw: str) -> Iterator[dict[str, Any]]:
        is_bar, stays = draw.startswith("\r"), draw.endswith("\n")
        text = re.sub(r"\x1b\[[\d;]*[A-Za-z]|[\r\n\x08]", "", draw)  # without colours and moves
        if not text.strip():
            return
        self.last_line = text.strip()
        matches = {name: m[1] for name, each in self.patterns.items() if (m := each.search(text))}
        # A line that is printed while a bar is on the screen comes right behind it.
        printed = _json_object(text[max(text.find('{"'), 0) :] if is_bar else text)
        self.last |= printed | {name: value_of(match) for name, match in matches.items()}
        if is_bar:
            repeated = dict(self._still_shown.items() & matches.items())
            self._still_shown = matches if stays else repeated
            matches = {name: match for name, match in matches.items() if name not in repeated}
        if not stays:
            return
        self._counted.update(printed, matches)
        if matches.keys() & self._pending.keys():
            yield self._take()
        self._pending |= {name: value_of(match) for name, match in matches.items()}
        if printed or (matches and len(self._pending) == len(self.patterns)):
            yield printed | self._take()

    def _take(self) -> dict[str, Any]:
        step, self._pending = self._pending, {}
        return step


def value_of(text: str | None) -> Any:
    """The number that a text spells, or else the text."""
    for number in (int, float):
        with suppress(TypeError, ValueError):
            return number(text and text.rstrip(",;"))  # type: ignore[arg-type]
    return text


def _json_object(text: str) -> dict[str, Any]:
    if text.lstrip().startswith("{"):
        with suppress(ValueError, RecursionError):
            return json.loads(text)
    return {}
