"""Tells one build of this package from another, which the version number cannot in a checkout."""

from functools import cache
from importlib.metadata import version
from importlib.util import find_spec
from pathlib import Path

from sweeps.errors import SpecError
from sweeps.values import digest


@cache
def build() -> str:
    kernels = find_spec("rnn_kernels")
    assert kernels and kernels.origin
    folders = Path(__file__).parents[1], Path(kernels.origin).parent
    marks = [digest(file.read_bytes()) for folder in folders for file in folder.rglob("*.py")]
    return f"{version('rnn-sweeps')}+{digest(''.join(sorted(marks)))[:8]}"


def require(wanted: str, place: str) -> None:
    if wanted != build():
        raise SpecError(
            f"{place} has rnn-sweeps {build()}, but the sweep comes from {wanted}. "
            "Install the same one on both; `ray up cluster.yaml` does that."
        )
