"""Imports the user's code in the driver, which may be a notebook that holds older versions of it.

A module that is as its file says stays, with its classes and what the caller has set in it. Any
other is run again in place, as `importlib.reload` would.
"""

import os
import re
import struct
import sys
from collections.abc import Iterator, Mapping
from contextlib import AbstractContextManager, chdir, contextmanager, suppress
from dataclasses import dataclass, field
from importlib import import_module
from importlib.machinery import ModuleSpec
from pathlib import Path
from types import CodeType, FunctionType, ModuleType
from typing import Any

from sweeps.code.sources import Loader, Sources, file_of, is_local
from sweeps.code.syntax import mark_of


@dataclass
class _Session:
    """What imports for one project have left in this process."""

    folder: Path | None = None
    variables: Mapping[str, str] = field(default_factory=dict)
    paths: list[str] = field(default_factory=list)  # added to sys.path
    found: dict[str, dict[str, str]] = field(default_factory=dict)  # by entry: modules and files
    found_on: dict[str, list[str]] = field(default_factory=dict)  # by entry: the paths it added


_session = _Session()


def callers_path() -> list[str]:
    """`sys.path` without what our imports have added to it."""
    path = sys.path.copy()
    for entry in _session.paths:
        with suppress(ValueError):
            path.remove(entry)
    return path


def expanded(variables: Mapping[str, str], base: Mapping[str, str]) -> dict[str, str]:
    """A spec's `env_vars`, with each ${NAME} replaced by its value in `base`."""
    return {
        name: re.sub(r"\$\{(\w+)\}", lambda found: base.get(found[1], found[0]), value)
        for name, value in variables.items()
    }


@contextmanager
def as_in_a_trial(folder: Path, variables: Mapping[str, str]) -> Iterator[None]:
    """Give imports the working folder and the variables that they have in a worker."""
    variables = expanded(variables, os.environ)
    if variables != _session.variables:
        _forget_session(_session.folder)
        _session.variables = variables
    with chdir(folder if folder.is_dir() else "."), environment(os.environ | variables):
        yield


@contextmanager
def environment(variables: Mapping[str, str]) -> Iterator[None]:
    """Exactly these variables, within the block."""

    def become(wanted: Mapping[str, str]) -> None:
        for name in os.environ.keys() - wanted.keys():
            del os.environ[name]
        os.environ.update({k: v for k, v in wanted.items() if os.environ.get(k) != v})

    before = os.environ.copy()
    become(variables)
    try:
        yield
    finally:
        become(before)


def own_arguments_hidden() -> AbstractContextManager[Any]:
    """A module may parse the command line on import."""
    return _replaced(sys, "argv", sys.argv[:1])


@contextmanager
def importing_from(sources: Sources) -> Iterator[None]:
    """Import from the snapshot within the block only."""
    sources.install()
    try:
        with own_arguments_hidden():
            yield
    finally:
        sys.meta_path.remove(sources)


def import_entry(entry: str, sources: Sources, folder: Path) -> ModuleType:
    """Import a module as its files now are. `sources` gains what that turns out to import."""
    if folder != _session.folder:
        _forget_session(folder)
    static, found = set(sources.modules), _session.found.get(entry, {})
    known = Sources(sources.search_path, sources.files.copy(), sources.modules.copy())
    for name, file in found.items():
        with suppress(OSError):
            known.files.setdefault(file, Path(file).read_bytes())
            known.modules.setdefault(name, file)
    standard = {name: sys.modules.pop(name) for name in _hidden_by(sources)}
    stale = _with_dependents(_outdated(known) | (found.keys() - known.modules.keys()), known, found)
    old = {name: sys.modules.pop(name) for name in stale if name in sys.modules}
    runs = entry not in sys.modules
    if runs:  # they are found again, if it still imports them
        old |= {name: sys.modules.pop(name) for name in found if _is_ours(name)}

    before, path, own_path = set(sys.modules), sys.path.copy(), callers_path()
    sys.path[:] = own_path
    try:
        with importing_from(sources), _replaced(Loader, "create_module", _reusing(old)):
            module = import_module(entry)
        added = [os.path.abspath(p) for p in sys.path if p not in [*sources.search_path, *own_path]]  # noqa: PTH100
    finally:
        sys.path[:] = path
    if runs:
        new = [name for name in sys.modules.keys() - before - static if _is_ours(name)]
        _session.found[entry] = {name: sys.modules[name].__loader__.path for name in new}  # type: ignore[union-attr]
        _session.found_on[entry] = added
    sources.search_path += _session.found_on.get(entry, [])
    for name, file in sorted(_session.found.get(entry, {}).items()):
        sources.add_file(name, file)
    for name in static:  # those that are only imported later, from the paths that it added
        for imported in sources.imports(name):
            sources.add_import(imported)
    _extend_path(sources.search_path)
    for name in sources.modules.keys() & sys.stdlib_module_names:
        sys.modules.pop(name, None)
    sys.modules.update(standard)
    return module


def advice_on_src(error: str, workdir: Path) -> str:
    """What to add to an error's text, if it misses a module that lies in a `src` folder nearby."""
    if not (missing := re.search(r"No module named '?(\w+)", error)):
        return ""
    for src in (folder / "src" for folder in (workdir, *workdir.parents)):
        if any(os.path.lexists(src / name) for name in (missing[1], f"{missing[1]}.py")):
            path = os.path.relpath(src, workdir)
            return (
                f"\n{missing[1]} is in {path}, where Python does not look. Add `runtime_env: "
                f"{{env_vars: {{PYTHONPATH: {path}}}}}` to the spec, or install your project "
                "with `pip install -e`."
            )
    return ""


def source_as_imported(name: str, sources: Sources) -> bytes | None:
    """The source of a module in this process; None if it has changed and is not known."""
    module, path = sys.modules[name], sources.modules[name]
    spec = getattr(module, "__spec__", None)
    if spec is None or os.path.realpath(file_of(module) or "") != os.path.realpath(path):
        return None
    if isinstance(spec.loader, Loader):
        return spec.loader.source
    if not hasattr(spec, "source_seen"):  # a reload makes a new spec
        spec.source_seen = (
            sources.files[path] if _looks_current(module, sources.files[path]) else None
        )
    return spec.source_seen


def _hidden_by(sources: Sources) -> set[str]:
    """Python's own modules in this process whose names the user's have, as `cmd` or `code`."""
    return sources.modules.keys() & sys.stdlib_module_names & sys.modules.keys()


def _outdated(sources: Sources) -> set[str]:
    outdated = set()
    for name, path in sources.modules.items():
        if name in sys.modules and is_local(name, path):
            source = source_as_imported(name, sources)
            if source is None or mark_of(path, source) != mark_of(path, sources.files[path]):
                outdated.add(name)
    return outdated


def _with_dependents(names: set[str], sources: Sources, found: Mapping[str, str]) -> set[str]:
    """These modules, and those that may hold something of theirs."""
    names = names | {name for name in found if name not in sys.modules}
    while True:
        prefixes = tuple(f"{name}." for name in names)
        more = {
            module
            for module in sources.modules.keys() - names
            if is_local(module, sources.modules[module])
            if any(f"{each}.".startswith(prefixes) for each in [module, *sources.imports(module)])
            or (names and sources.outline(module).computes_imports)
        }
        if not more:
            return names
        names |= more


def _looks_current(module: ModuleType, source: bytes) -> bool:
    """Whether the caller imported a module from its file as that is now."""
    file, cache = Path(str(file_of(module))), Path(vars(module).get("__cached__") or "")
    if cache.is_file():
        by_hash, seconds, size = struct.unpack_from("<3I", cache.read_bytes(), 4)
        stale = not by_hash and (seconds, size) != (int(file.stat().st_mtime), len(source))
        if stale and not sys.dont_write_bytecode:
            return False
    compiled = set(_code_within(compile(source, file, "exec", dont_inherit=True)))
    functions = [value for value in vars(module).values() if isinstance(value, FunctionType)]
    return all(f.__code__ in compiled for f in functions if f.__code__.co_filename == str(file))


def _code_within(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _code_within(constant)


def _reusing(old: Mapping[str, ModuleType]) -> Any:
    """A `create_module` that empties the module which the caller may hold, and gives it again."""

    def create_module(_: Loader, spec: ModuleSpec) -> ModuleType | None:
        module = old.get(spec.name)
        if module is None or file_of(module) != spec.origin:
            return None
        vars(module).clear()
        module.__name__ = spec.name
        return module

    return create_module


@contextmanager
def _replaced(holder: Any, name: str, value: Any) -> Iterator[None]:
    before = getattr(holder, name)
    setattr(holder, name, value)
    try:
        yield
    finally:
        setattr(holder, name, before)


def _is_ours(name: str) -> bool:
    return isinstance(getattr(sys.modules.get(name), "__dict__", {}).get("__loader__"), Loader)


def _extend_path(search_path: list[str]) -> None:
    """For what a `check` imports. At the end, where a `cmd.py` hides nothing from our libraries."""
    missing = [entry for entry in search_path if entry not in sys.path]
    sys.path += missing
    _session.paths += missing


def _forget_session(folder: Path | None) -> None:
    """Another project may have modules of the same names."""
    for name in list(filter(_is_ours, list(sys.modules))):
        del sys.modules[name]
    sys.path[:] = callers_path()
    _session.folder, _session.paths, _session.found, _session.found_on = folder, [], {}, {}
