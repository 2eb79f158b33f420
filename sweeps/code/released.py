"""Digests as format 1 has them. Stored revisions and trial ids rest on these: never change them."""

from collections.abc import Iterable, Iterator
from types import CodeType, FunctionType
from typing import Any

from sweeps.code.fingerprint import Fingerprint
from sweeps.code.sources import Sources, file_on
from sweeps.values import digest


class ReleasedSources(Sources):
    """Only the modules that import statements find on the path."""

    def _locate(self, name: str, path: list[str]) -> str | None:
        return file_on(path, name)

    def digests(self) -> list[str]:
        return sorted(map(digest, self.files.values()))


class ReleasedFingerprint(Fingerprint):
    """Docstrings count, and private class members do not."""

    def _code(self, code: CodeType) -> Iterator[str]:
        yield from (code.co_code.hex(), *code.co_names, *code.co_varnames)
        yield from map(self.of, code.co_consts)

    def _is_global(self, operation: str, name: Any) -> bool:
        return operation == "LOAD_GLOBAL"

    def _is_member(self, name: str, member: Any) -> bool:
        return not name.startswith("_") or isinstance(member, FunctionType | classmethod)

    def _attributes(self, thing: Any) -> Iterable[Any]:
        return ()
