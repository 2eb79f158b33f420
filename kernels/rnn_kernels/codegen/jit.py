"""The decorator that compiles every kernel, with a disk cache that cannot go stale.

Numba's own cache looks at a function's file alone, so it keeps running a callee that was edited
elsewhere. Here an entry is named after all the source that could have gone into it.
"""

import fcntl
import hashlib
import pickle
import re
import time
from collections.abc import Callable
from contextlib import ExitStack, suppress
from functools import cache, partial
from pathlib import Path
from typing import Any
from uuid import uuid4

from numba import __version__ as numba_version
from numba import njit
from numba.core.caching import CompileResultCacheImpl, NullCache
from numba.core.compiler_lock import global_compiler_lock
from numba.core.registry import CPUDispatcher
from numba.core.runtime import rtsys
from numba.core.serialize import dumps

from rnn_kernels import IMPORTED_AT

PACKAGE = Path(__file__).parents[1]
_IMPORT = re.compile(r"^\s*(?:from|import) (?:rnn_kernels|\.\.).*$", re.MULTILINE)


def jit(function: Callable | None = None, *, inline: bool = False, **options: Any) -> Any:
    """Compile on first use. Division by zero gives infinity or NaN, and the GIL is released.

    `@jit(inline=True)` is for helpers that only kernels call: they are merged into the caller and
    cached with it. Other options go to Numba.
    """
    if function is None:
        return partial(jit, inline=inline, **options)
    if function.__closure__:
        # Closures of one function would otherwise share a symbol, and so each other's code.
        function.__qualname__ += _digest([cell.cell_contents for cell in function.__closure__])
    options = {"error_model": "numpy", "no_cfunc_wrapper": True} | options
    if inline:
        return njit(function, forceinline=True, no_cpython_wrapper=True, **options)
    options |= {"nopython": True, "nogil": True}
    with suppress(RuntimeError):  # no folder can be written, not even the user's own cache
        kernel = _CachedKernel(function, options)
        if not any(
            IMPORTED_AT < path.stat().st_mtime <= time.time() for path in kernel._cache.files
        ):
            return kernel
    return CPUDispatcher(function, targetoptions=options)


def _digest(value: object) -> str:
    return hashlib.sha256(repr(value).encode()).hexdigest()[:16]


@cache
def _sources(file: Path) -> tuple[list[Path], str]:
    """The file, the shared modules, its subpackage and those they import; and a digest of all."""
    subpackages = {path.parent.name for path in PACKAGE.glob("*/__init__.py")}
    texts: dict[Path, str] = {}
    pending = [file, *PACKAGE.glob("*.py")]
    while pending:
        if (path := pending.pop()) not in texts:
            texts[path] = path.read_text(encoding="utf-8")
            names = set(re.findall(r"\w+", " ".join(_IMPORT.findall(texts[path]))))
            if path.is_relative_to(PACKAGE):
                names.add(path.relative_to(PACKAGE).parts[0])
            for name in names & subpackages:
                pending += (PACKAGE / name).rglob("*.py")
    return list(texts), _digest((numba_version, sorted(texts.values())))


class _Cache(NullCache):
    """One file for each source, signature and CPU; no shared index for processes to race on."""

    def __init__(self, function: Any):
        self.format = CompileResultCacheImpl(function)  # picks a folder that can be written
        self.folder = Path(self.format.locator.get_cache_path())
        self.name = re.sub(r"-\d+\.py", ".py", self.format.filename_base)  # less the line number
        self.files, self.source = _sources(Path(function.__code__.co_filename))
        self.line = function.__code__.co_firstlineno

    def path(self, signature: Any, codegen: Any) -> Path:
        variant = _digest((self.line, signature, codegen.magic_tuple()))
        return self.folder / f"{self.name}.{self.source}.{variant}.nbc"

    def load_overload(self, signature: Any, context: Any) -> Any:
        try:
            stored, payload = pickle.loads(self.path(signature, context.codegen()).read_bytes())
        except (OSError, EOFError, pickle.UnpicklingError):
            return None
        # Loading needs the runtime only. Numba would import its whole compiler at this point.
        rtsys.initialize(context)
        return self.format.rebuild(context, payload) if stored == signature else None

    def save_overload(self, signature: Any, result: Any) -> None:
        if not self.format.check_cachable(result):
            return
        path = self.path(signature, result.codegen)
        with suppress(OSError):  # a full disk costs a compilation, not the run
            for other in self.folder.glob(f"{self.name}.*"):
                if self.source not in other.name:
                    other.unlink(missing_ok=True)
            part = path.with_suffix(f".{uuid4().hex}")
            part.write_bytes(dumps((signature, self.format.reduce(result))))
            part.replace(path)


class _CachedKernel(CPUDispatcher):
    def __init__(self, function: Callable, options: dict[str, Any]):
        super().__init__(function, targetoptions=options)
        self._cache = _Cache(function)

    def compile(self, signature: Any) -> Any:
        """One process compiles; the others wait, as part of their compile time, and then load."""
        with global_compiler_lock, ExitStack() as stack:
            path = self._cache.path(signature, self.targetctx.codegen()).with_suffix(".lock")
            with suppress(OSError):  # without the lock, the worst is to compile twice
                path.parent.mkdir(parents=True, exist_ok=True)
                fcntl.flock(stack.enter_context(path.open("w")), fcntl.LOCK_EX)
            return super().compile(signature)
