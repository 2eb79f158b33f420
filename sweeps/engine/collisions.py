"""What trials write outside their copies, where one could read what another has written."""

from sweeps.code.snapshot import parents_of
from sweeps.engine import marks


class Collisions:
    """In this run. A *collision* is a file that two trials have written and a trial has read."""

    def __init__(self, began: int) -> None:
        self.began = began
        self.writers: dict[str, set[str]] = {}  # by file or folder: the first two trials
        self.read: set[str] = set()
        self.suspects: set[str] = set()  # opened for writing, which need not change a file

    def add_write(self, trial: str, path: str) -> None:
        if len(writers := self.writers.setdefault(path, set())) < 2:
            writers.add(trial)
        self._suspect(path)

    def add_read(self, path: str) -> None:
        self.read.add(path)
        self._suspect(path)

    def writers_of(self, path: str) -> set[str]:
        """The trials that have written it, or else made a folder above it."""
        places = (path, *parents_of(path)) if self.writers else ()
        return next((self.writers[each] for each in places if each in self.writers), set())

    def found(self) -> list[str]:
        return sorted(filter(self._has_changed, self.suspects))

    def _suspect(self, path: str) -> None:
        if path in self.read and len(self.writers.get(path, ())) > 1:
            self.suspects.add(path)

    def _has_changed(self, path: str) -> bool:
        return (stamp := marks.stamp(path)) is None or stamp[2] >= self.began
