"""A program that is run as a process: its words, and the patterns that find its metrics."""

import json
import re
import shlex
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from sweeps.errors import SpecError, brief
from sweeps.values import plain

# Other braces, such as JSON's, awk's and those of ${HOME}, are text. {{name}} is the text {name}.
PLACEHOLDER = re.compile(r"\{(\{[^\W\d][\w.-]*\})\}|(?<!\$)\{([^\W\d][\w.-]*)\}")


@dataclass(frozen=True)
class Command:
    """The spec's `command` and `metrics`."""

    words: tuple[str, ...]
    patterns: Mapping[str, re.Pattern[str]]  # by metric; each has one group, which is the value

    @classmethod
    def parse(cls, given: str | list[str], metrics: Mapping[str, str]) -> "Command":
        try:
            words = shlex.split(given) if isinstance(given, str) else given
        except ValueError as error:
            raise SpecError(f"command = {brief(given)}: {str(error).lower()}") from None
        if not words:
            raise SpecError("command is empty")
        return cls(tuple(words), {name: _pattern(name, text) for name, text in metrics.items()})

    @property
    def placeholders(self) -> list[str]:
        found = (match[2] for word in self.words for match in PLACEHOLDER.finditer(word))
        return list(dict.fromkeys(filter(None, found)))

    def argv(self, values: Mapping[str, Any]) -> list[str]:
        """The words with each placeholder filled. A value never becomes several arguments."""

        def fill(match: re.Match[str]) -> str:
            return match[1] or argument_text(values[match[2]])

        return [PLACEHOLDER.sub(fill, word) for word in self.words]


def argument_text(value: Any) -> str:
    """Text as it is, and anything else as YAML writes it on one line: 0.1, true, null, [1,2]."""
    value = plain(value)
    if type(value) in (str, float):
        return str(value)
    return json.dumps(value, separators=(",", ":"), ensure_ascii=False)


def _pattern(name: str, text: str) -> re.Pattern[str]:
    try:
        pattern = re.compile(text, re.MULTILINE)
    except re.error as error:
        raise SpecError(f"metrics.{name} = {text!r}: not a regular expression: {error}") from None
    if pattern.groups != 1:
        raise SpecError(
            f"metrics.{name} = {text!r}: put one pair of parentheses around the value, "
            r"as in 'loss: (\S+)', and write other groups as (?:...)"
        )
    return pattern
