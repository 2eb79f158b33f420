"""What `submit` tells the head, the project's snapshot included."""

import io
import os
import pickle
import zlib
from pathlib import Path
from typing import Any, NamedTuple

from sweeps.code.program import Program
from sweeps.code.snapshot import Snapshot
from sweeps.engine.runner import Choices
from sweeps.errors import SpecError
from sweeps.planning.spec import Origin, Spec

MAX_BYTES = 100 * 10**6  # what Ray's job server accepts


class Submission(NamedTuple):
    """A sweep as the submitting machine found it. It may hold keys, so it is never put on disk."""

    spec: Spec
    origin: Origin
    program: Program
    snapshot: Snapshot
    choices: Choices
    credentials: dict[str, str]  # for the mirror

    def encode(self) -> bytes:
        _Pickler(stream := io.BytesIO(), protocol=5).dump(self)
        if len(content := zlib.compress(stream.getbuffer(), level=1)) > MAX_BYTES:
            raise SpecError(
                f"{len(content) / 1e6:,.0f} MB is over the {MAX_BYTES // 10**6} MB that Ray can "
                f"ship. The largest files are {', '.join(self._largest())}. List what all nodes "
                "have under `shared` and what trials do not need under `ignore`, or use "
                "`sweeps run --address auto` on the head."
            )
        return content

    def _largest(self) -> list[str]:
        sizes = {
            os.path.relpath(path, self.origin.home): entry.size
            for path, entry in self.snapshot.entries.items()
            if entry.size
        }
        sizes |= {
            name: len(getattr(data, "content", "")) for name, data in self.origin.read.items()
        }
        return sorted(sizes, key=sizes.__getitem__, reverse=True)[:3]

    @staticmethod
    def decode(content: bytes) -> "Submission":
        return pickle.loads(zlib.decompress(content))


class _Pickler(pickle.Pickler):
    """A pickled `Path` names a module that differs between versions of Python."""

    def reducer_override(self, value: Any) -> Any:
        return (_path, (str(value),)) if isinstance(value, Path) else NotImplemented


def _path(text: str) -> Path:
    return Path(text)
