"""Lets an experiment declare its parameters once, as the fields of a dataclass."""

import inspect
from collections.abc import Callable

from sweeps.protocol import F


def takes(settings: type) -> Callable[[F], F]:
    """Show a function's `**parameters` as the fields of a class, to the engine and to `help`."""

    def declare(function: F) -> F:
        signature = inspect.signature(function)
        *own, _ = signature.parameters.values()
        declared = [*inspect.signature(settings).parameters.values(), *own]
        function.__signature__ = signature.replace(parameters=declared)  # type: ignore[attr-defined]
        return function

    return declare
