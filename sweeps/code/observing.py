"""Records what a process imports and reads. Every trial's process imports this: keep it light."""

from collections.abc import Callable, Iterable

Observed = list[tuple[str, str]]


class Observer:
    """`locate` gives the driver's path for an absolute path here, or None for a trial's own."""

    def __init__(self, locate: Callable[[str], str | None]) -> None:
        self.locate = locate
        self.new: Observed = []

    def install(self) -> None:
        """Start to observe this process."""

    def take(self) -> Observed | None:
        """What is new since the last call."""
        new, self.new = self.new, []
        return new or None

    def wrote(self, paths: Iterable[str]) -> None:
        """Note files that a trial wrote, by their paths on the driver."""
        self.new += [("wrote", path) for path in paths]
