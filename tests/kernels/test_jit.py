"""The cache, in new processes, on a copy of the package that the tests may edit."""

import ast
import os
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import rnn_kernels
from rnn_kernels.codegen import jit

HEADER = "from rnn_kernels.codegen.jit import jit\n"
CALLEE = HEADER + "@jit(inline=True)\ndef number(): return {}"
CALLER = HEADER + "from rnn_kernels.{} import number\n@jit\ndef kernel(): return number()"
RUN = """
from rnn_kernels.first import kernel as a
from rnn_kernels.second import kernel as b
print(a(), b(), len(a.stats.cache_misses), len(b.stats.cache_misses))
"""


@pytest.fixture
def package(tmp_path):
    """`first` calls into its own subpackage, and `second` into a third."""
    root = tmp_path / "rnn_kernels"
    for name, text in {
        "first/__init__.py": CALLER.format("first.callee"),
        "first/callee.py": CALLEE.format(1),
        "second/__init__.py": CALLER.format("third"),
        "third/__init__.py": CALLEE.format(2),
    }.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_text(text)
    (root / "codegen").mkdir()
    for name in ("__init__.py", "codegen/__init__.py", "codegen/jit.py"):
        shutil.copy(Path(rnn_kernels.__file__).parent / name, root / name)
    return root


def start(package, first="", **environment):
    environment = {k: v for k, v in os.environ.items() if k != "NUMBA_CACHE_DIR"} | environment
    command = [sys.executable, "-B", "-c", first + RUN]
    return subprocess.Popen(command, cwd=package.parent, env=environment, stdout=subprocess.PIPE)


def report(process):
    """The two results, and whether each was compiled."""
    return list(map(int, process.communicate(timeout=120)[0].split()))


def test_one_process_compiles_and_an_edit_recompiles_only_its_callers(package):
    one, other = map(report, [start(package), start(package)])
    assert one[:2] == other[:2] == [1, 2]
    assert (one[2] + other[2], one[3] + other[3]) == (1, 1)
    (package / "first/callee.py").write_text(CALLEE.format(3))
    assert report(start(package)) == [3, 2, 1, 0]
    (package / "third/__init__.py").write_text(CALLEE.format(4))
    assert report(start(package)) == [3, 4, 0, 1]
    assert len(list(package.rglob("*.nbc"))) == 2


def test_an_install_that_cannot_be_written(package, tmp_path):
    for name in ("first", "second"):  # a file in the folder's place stops even root
        (package / name / "__pycache__").touch()
    assert report(start(package, XDG_CACHE_HOME=str(tmp_path / "user"))) == [1, 2, 1, 1]
    first, _ = sorted((tmp_path / "user").rglob("*.nbc"))
    first.write_bytes(first.read_bytes()[:100])  # as after a power cut
    assert report(start(package, XDG_CACHE_HOME=str(tmp_path / "user"))) == [1, 2, 1, 0]
    assert report(start(package, XDG_CACHE_HOME=str(package / "codegen/jit.py"))) == [1, 2, 1, 1]


def test_code_imported_before_an_edit_is_not_cached_as_the_new_source(package):
    edit = f"open(rnn_kernels.third.__file__, 'w').write({CALLEE.format(5)!r})"
    assert report(start(package, f"import rnn_kernels.third; {edit}"))[1] == 2
    assert report(start(package))[1] == 5


def test_a_real_kernels_entry_is_named_after_every_module_that_it_can_reach():
    def imported(file):
        for node in ast.walk(ast.parse(file.read_text())):
            if isinstance(node, ast.ImportFrom) and node.module.startswith("rnn_kernels"):
                module = jit.PACKAGE.parent / node.module.replace(".", "/")
                for path in module, *(module / alias.name for alias in node.names):
                    yield from filter(Path.is_file, [path.with_suffix(".py"), path / "__init__.py"])

    imports = {file: set(imported(file)) for file in jit.PACKAGE.rglob("*.py")}
    assert jit.PACKAGE / "codegen/products.py" in imports[jit.PACKAGE / "cells/kernels.py"]
    for file in imports:
        sources = set(jit._sources(file)[0])
        assert {file}.union(*(imports[source] for source in sources)) <= sources, file
