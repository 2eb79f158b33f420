"""The spec's `logs`: which of the files that a command writes hold its metrics.

A log is a TensorBoard event file or a CSV file. The snapshot leaves out the logs that a project
already has, so all that a trial finds in its copy are its own. `worker/log_files.py` reads them.
"""

import glob
import os
from collections.abc import Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from importlib.util import find_spec
from itertools import takewhile
from pathlib import PurePath

NO_READER = (
    "logs: reading TensorBoard's event files needs `pip install 'rnn-sweeps[tensorboard]'`. For "
    "CSV logs alone, end each pattern in .csv, as in runs/**/*.csv"
)


@dataclass(frozen=True)
class LogPattern:
    """One entry of `logs`. Like the paths that it is asked about, it starts where trials do."""

    text: str

    @property
    def parts(self) -> tuple[str, ...]:
        return PurePath(os.path.normpath(self.text)).parts

    @property
    def base(self) -> PurePath:
        """The part before any wildcard, which is or holds all that it matches."""
        return PurePath(*takewhile(lambda part: not glob.has_magic(part), self.parts))

    @property
    def lacks_reader(self) -> bool:
        return not self.text.endswith((".csv", ".log", ".tsv")) and not find_spec("tensorboard")

    def matches(self, path: str) -> bool:
        is_log = is_event_file(path) or path.endswith(".csv") or self.names(path)
        return is_log and _starts_with(PurePath(path).parts, self.parts)

    def names(self, path: str) -> bool:
        """Whether it asks for this very kind of file, as `*.log` does and `runs/**` does not."""
        suffix = PurePath(path).suffix
        return bool(suffix) and suffix == PurePath(self.text).suffix


def is_event_file(path: str) -> bool:
    return "tfevents" in PurePath(path).name  # TensorBoard's own rule


def _starts_with(path: Sequence[str], pattern: Sequence[str]) -> bool:
    """Whether the pattern matches the path, or a folder above it."""
    if not pattern:
        return ".." not in path
    if pattern[0] == "**" and _starts_with(path, pattern[1:]):
        return True
    if not path or (path[0] == "..") != (pattern[0] == ".."):
        return False
    rest = pattern if pattern[0] == "**" else pattern[1:]
    return fnmatchcase(path[0], pattern[0]) and _starts_with(path[1:], rest)
