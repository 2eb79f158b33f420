"""What `submit` tells the head, beside the files that it ships."""

import io
import pickle
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.code.program import Program
from sweeps.engine.runner import Choices
from sweeps.planning.spec import Origin, Spec


class Submission(NamedTuple):
    """A sweep as the submitting machine found it. It may hold keys, so it is never put on disk."""

    spec: Spec
    origin: Origin
    program: Program
    root: Path  # the folder that the shipped files were in
    choices: Choices
    credentials: dict[str, str]  # for the mirror

    def encode(self) -> bytes:
        _Pickler(stream := io.BytesIO(), protocol=5).dump(self)
        return zlib.compress(stream.getbuffer(), level=1)

    @staticmethod
    def decode(content: bytes) -> "Submission":
        return pickle.loads(zlib.decompress(content))


class _Pickler(pickle.Pickler):
    """A pickled `Path` names a module that differs between versions of Python."""

    def reducer_override(self, value: Any) -> Any:
        return (_path, (str(value),)) if isinstance(value, Path) else NotImplemented


def _path(text: str) -> Path:
    return Path(text)
