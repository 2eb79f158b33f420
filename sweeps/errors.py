"""The errors that users are meant to read."""

from collections.abc import Iterable
from difflib import get_close_matches


class SweepError(Exception):
    """A sweep could not go on. What had finished is saved."""


class SpecError(SweepError, ValueError):
    """A mistake in a spec or a call. The message names the key, the value and the rule."""


def suggestion(name: object, valid: Iterable[str]) -> str:
    """The end of a message about an unknown name: the nearest valid one, or all of them."""
    names = list(valid)
    if near := get_close_matches(str(name).lower(), names, n=1):
        return f"did you mean {near[0]!r}?"
    return f"choose from: {', '.join(names)}" if names else "there are none to choose from"
