"""What a source file says, apart from its comments, docstrings and formatting."""

import ast
import warnings
from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

from sweeps.values import digest

SHELL_SUFFIXES = (".sh", ".bash")
IMPORTERS = {"import_module", "__import__"}
CLOCKS = {"time", "time_ns", "now", "utcnow", "today", "strftime", "ctime", "localtime", "gmtime"}


class Import(NamedTuple):
    """A name that is imported, and the number of dots before it."""

    name: str
    level: int = 0

    def absolute(self, package: list[str]) -> str:
        base = package[: len(package) + 1 - self.level] if self.level else []
        return ".".join([*base, self.name])


class Outline(NamedTuple):
    """What is needed of a Python file."""

    mark: str  # a digest that is equal for files that do the same
    imports: tuple[Import, ...]
    texts: frozenset[str]  # string literals, which may name files or modules
    words: frozenset[str]  # the names and attributes that it uses
    dated: frozenset[str]  # globals that depend on the time of the import
    located: frozenset[str]  # and those that depend on where the file is

    @property
    def computes_imports(self) -> bool:
        return bool(self.words & IMPORTERS)


@lru_cache(maxsize=4096)
def outline(source: bytes) -> Outline:
    """Raises SyntaxError."""
    with warnings.catch_warnings(action="ignore"):  # its import gives them, with the file's name
        tree = ast.parse(source)
    nodes, words = list(ast.walk(tree)), _words(tree)
    notes = {node.value for node in nodes if isinstance(node, ast.Expr)}
    literals = (
        node.value for node in nodes if isinstance(node, ast.Constant) and node not in notes
    )
    texts = {literal for literal in literals if isinstance(literal, str)}
    imports = tuple(each for node in nodes for each in _imports(node))
    tree.body = [statement for statement in tree.body if not _starts_sweep(statement)]
    usage = ast.get_docstring(tree) if "docopt" in words else None  # it holds the defaults
    dated, located = _derived(tree, CLOCKS), _derived(tree, {"__file__"})
    return Outline(
        digest(f"{_spelling(tree)}{usage}"), imports, frozenset(texts), words, dated, located
    )


def is_code(path: str) -> bool:
    return path.endswith((".py", *SHELL_SUFFIXES))


def mark_of(path: str, source: bytes) -> str:
    """A digest of a Python file or a shell script that leaves out what has no effect."""
    if path.endswith(".py"):
        try:
            return outline(source).mark
        except (SyntaxError, ValueError):
            return digest(source)
    if b"<<" in source:  # in a here-document, comments are data
        return digest(source)
    lines = [line for line in source.splitlines() if line.strip()]
    kept = [line for line in lines if line.startswith(b"#!") or not line.lstrip().startswith(b"#")]
    return digest(b"\n".join(kept))


def _spelling(tree: ast.AST) -> str:
    """Like `ast.dump`, but alike in every version of Python, and for trees of any depth."""
    parts: list[str] = []
    pending: list[object] = [tree]
    while pending:
        node = pending.pop()
        if isinstance(node, ast.Constant):
            parts.append(hex(node.value) if type(node.value) is int else ascii(node.value))
        elif isinstance(node, ast.AST):
            fields = {name: _effective(value) for name, value in ast.iter_fields(node)}
            fields = {name: value for name, value in fields.items() if value not in (None, [])}
            parts.append(f"{type(node).__name__}({','.join(fields)})")
            pending += fields.values()
        elif isinstance(node, list):
            parts.append(f"[{len(node)}]")
            pending += node
        else:
            parts.append(ascii(node))
    return " ".join(parts)


def _effective(value: object) -> object:
    """A block without its docstrings and `pass`."""
    if not isinstance(value, list):
        return value
    return [
        item
        for item in value
        if not isinstance(item, ast.Pass)
        if not (isinstance(item, ast.Expr) and isinstance(item.value, ast.Constant))
    ]


def _starts_sweep(statement: ast.stmt) -> bool:
    """Whether it is an `if __name__ == "__main__":` that holds a spec, and so no trial's code."""
    if not isinstance(statement, ast.If) or statement.orelse:
        return False
    is_main = ast.unparse(statement.test) == "__name__ == '__main__'"
    return is_main and "sweeps.run(" in ast.unparse(statement)


def _words(tree: ast.AST) -> frozenset[str]:
    named = (node for node in ast.walk(tree) if isinstance(node, ast.Name | ast.Attribute))
    return frozenset(node.id if isinstance(node, ast.Name) else node.attr for node in named)


def _imports(node: ast.AST) -> Iterator[Import]:
    if isinstance(node, ast.Import):
        yield from (Import(alias.name) for alias in node.names)
    elif isinstance(node, ast.ImportFrom):
        for alias in node.names:  # each may be a submodule
            yield Import(".".join(filter(None, [node.module, alias.name])), node.level)


def _derived(tree: ast.Module, words: set[str]) -> frozenset[str]:
    """The globals that are assigned from one of these words, or from another such global."""
    derived: set[str] = set()
    for statement in tree.body:
        assigns = isinstance(statement, ast.Assign | ast.AnnAssign)
        if assigns and _words(statement) & (words | derived):
            names = (node for node in ast.walk(statement) if isinstance(node, ast.Name))
            derived.update(name.id for name in names if isinstance(name.ctx, ast.Store))
    return frozenset(derived)
