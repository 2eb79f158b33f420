"""The global random generators of Python and, once imported, of NumPy, Numba and PyTorch."""

import random
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from importlib import import_module
from typing import Any

LIBRARIES = ("numpy.random", "numba", "torch")

_lineage: list[int] = []  # this process's seed, and how many children it has given one since


def seed(value: int) -> None:
    random.seed(value)
    begin_lineage(value)
    for name in LIBRARIES:
        if name in sys.modules:
            seed_library(name, value)


def begin_lineage(value: int) -> None:
    _lineage[:] = value, 0


def seed_for_a_child() -> int | None:
    """None if this process has no seed itself. No generator is disturbed."""
    if not _lineage:
        return None
    _lineage[1] += 1
    return random.Random(str(_lineage)).getrandbits(31)


def seed_library(name: str, value: int) -> None:
    if name == "numba":
        for pointer in _numba_pointers():
            _numba().rnd_seed(pointer, value)
    elif name == "torch":
        sys.modules[name].manual_seed(value)
    elif name == "numpy.random":
        sys.modules[name].seed(value)


def state() -> dict[str, Any]:
    states: dict[str, Any] = {"python": random.getstate(), "lineage": _lineage.copy()}
    if numpy_random := sys.modules.get("numpy.random"):
        name, key, *rest = numpy_random.get_state()
        states["numpy"] = (name, key.tolist(), *rest)
    if "numba" in sys.modules:
        states["numba"] = [_numba().rnd_get_state(pointer) for pointer in _numba_pointers()]
    if torch := sys.modules.get("torch"):
        states["torch"] = torch.get_rng_state().tolist()
        if torch.cuda.is_initialized():
            states["cuda"] = [each.tolist() for each in torch.cuda.get_rng_state_all()]
    return states


def set_state(states: dict[str, Any]) -> None:
    random.setstate(states["python"])
    _lineage[:] = states.get("lineage", _lineage)
    if "numpy" in states:
        import_module("numpy.random").set_state(states["numpy"])
    if "numba" in states:
        for pointer, saved in zip(_numba_pointers(), states["numba"], strict=True):
            _numba().rnd_set_state(pointer, saved)
    if "torch" in states:
        torch = import_module("torch")
        torch.set_rng_state(torch.ByteTensor(states["torch"]))
        if "cuda" in states:
            torch.cuda.set_rng_state_all([torch.ByteTensor(each) for each in states["cuda"]])


@contextmanager
def undisturbed() -> Iterator[None]:
    """Draws within the block do not change what follows it."""
    before = state()
    try:
        yield
    finally:
        set_state(before)


def _numba() -> Any:
    return sys.modules.get("numba._helperlib") or import_module("numba._helperlib")


def _numba_pointers() -> tuple[int, int]:
    """Compiled code has its own twins of `random` and `np.random`."""
    return _numba().rnd_get_py_state_ptr(), _numba().rnd_get_np_state_ptr()
