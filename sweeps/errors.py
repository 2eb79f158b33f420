"""The errors that users are meant to read, and making text fit to be shown."""

import re
from collections.abc import Iterable
from difflib import get_close_matches
from typing import Any

_CONTROL = re.compile(r"[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")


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


def brief(value: object) -> str:
    """A value as it stands in a message."""
    text = repr(value)
    return text if len(text) <= 80 else f"{text[:77]}..."


def printable(text: str) -> str:
    """Text that is safe on a terminal: control codes but newline and tab are spelt out."""
    return _CONTROL.sub(lambda found: repr(found[0])[1:-1], text)


def refusal(error: Any, key: str, names: Iterable[str] = ()) -> SpecError:
    """A pydantic ValidationError in our words. `names` are the keys that a typo may have meant."""
    lines: list[str] = []
    for problem in error.errors():
        where = ".".join(filter(None, [key, *map(str, problem["loc"])]))
        rule, value = problem["msg"].removeprefix("Value error, "), problem["input"]
        if where.startswith("runtime_env"):  # its values may be keys
            lines.append(f"{where}: {rule}")
        elif problem["type"] == "extra_forbidden":
            hint = f"; {suggestion(problem['loc'][-1], names)}" if names else ""
            lines.insert(0, f"{where} = {brief(value)}: unknown key{hint}")
        elif problem["type"] == "missing":
            lines.append(f"{where} is required")
        elif problem["type"] == "literal_error":
            choices = re.findall(r"'([^']*)'", problem["ctx"]["expected"])
            near = get_close_matches(str(value).lower(), choices, n=1)
            hint = f"; did you mean {near[0]!r}?" if near else ""
            lines.append(f"{where} = {brief(value)}: {rule}{hint}")
        else:
            lines.append(f"{where} = {brief(value)}: {rule}" if where else rule)
    return SpecError("\n".join(lines[:6]))
