"""Digests of code: equal for what does the same, and different for what does not."""

import ast
import inspect
import textwrap

import pytest

from sweeps.code import syntax
from sweeps.code.fingerprint import Fingerprint
from sweeps.code.sources import Sources

PLAIN = """
import math
LIMIT = 3
class Net:
    _width = 2
    @staticmethod
    def _gain(): return 1
def job(x, flag=None):
    class Local: size = 1
    first = x
    try: y = math.sqrt(x)
    except ValueError: y = 0
    for i in range(LIMIT):
        if flag and i: y += 1
        else: y -= 1
    return [y * Net._width, Net._gain(), Local.size, "text"]
"""
TIDIED = '''
"""A module."""
import math

LIMIT = 0x3  # three


class Net:
    """A class."""

    _width = 2

    @staticmethod
    def _gain():
        """A method."""
        return (1)


def job(
    x,
    flag=None,
):
    """A function."""

    class Local:
        """Another class."""

        size = 1

    first = x
    try:
        y = math.sqrt(
            x
        )
    except ValueError:
        y = 0
    for i in range(LIMIT):
        if (
            flag
            and i
        ):
            y += 1
        else:
            y -= 1
    return [
        y * Net._width, Net._gain(), Local.size, 'te' 'xt',
    ]
'''
EDITS = [
    ("LIMIT = 3", "LIMIT = 3.0"),
    ("_width = 2", "_width = 3"),
    ("return 1", "return True"),
    ("size = 1", "size = 2"),
    ("flag=None", "flag=0"),
    ("flag and i", "flag or i"),
    ("y += 1", "y *= 1"),
    ("first = x\n    try: y", "try: first = x; y"),
    ('"text"', '"text "'),
]


def of_file(source):
    return syntax.mark_of("job.py", source.encode())


def of_function(source):
    scope = {"__name__": "__main__"}
    exec(source, scope)
    return Fingerprint(Sources([])).of(scope["job"])


@pytest.mark.parametrize("mark", [of_file, of_function])
def test_only_what_has_an_effect_counts(mark):
    assert mark(PLAIN) == mark(TIDIED)
    edited = [PLAIN.replace(old, new) for old, new in EDITS]
    assert len(set(map(mark, [PLAIN, *edited]))) == 1 + len(EDITS)


def test_real_code_has_the_mark_of_its_reprint():
    source = inspect.getsource(textwrap)
    assert of_file(source) == of_file(ast.unparse(ast.parse(source)))


def test_a_file_mark_is_frozen():
    assert of_file(PLAIN) == "7fc3d159b108f917"


def test_a_docstring_that_holds_the_defaults_counts():
    script = '"""--rate R  [default: {}]"""\nfrom docopt import docopt\ndocopt(__doc__)'
    assert of_file(script.format(1)) != of_file(script.format(2))


def test_a_main_block_counts_unless_it_starts_the_sweep():
    block = PLAIN + "if __name__ == '__main__': {}"
    assert of_file(block.format("sweeps.run({'repeats': 2})")) == of_file(PLAIN)
    assert of_file(block.format("job(1)")) != of_file(block.format("job(2)"))
