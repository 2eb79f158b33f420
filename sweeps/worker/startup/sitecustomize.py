"""Python runs this first in each process that a trial starts, since it is on PYTHONPATH.

That may be another Python than ours, so this must parse in any, and need no other package.
"""

import importlib.machinery
import importlib.util
import os
import sys


def load(name, folders):  # type: ignore[no-untyped-def]
    spec = importlib.machinery.PathFinder.find_spec(name, folders)
    if spec and spec.loader:
        sys.modules[name] = importlib.util.module_from_spec(spec)
        spec.loader.exec_module(sys.modules[name])


here = os.path.dirname(__file__)  # noqa: PTH120
sys.path[:] = [folder for folder in sys.path if folder != here]
load("sitecustomize", sys.path)  # the one that this hides
if sys.version_info >= (3, 11) and "SWEEPS_SANDBOX" in os.environ:  # noqa: UP036
    load("sweeps", [os.path.normpath(here + "/../../..")])
    importlib.import_module("sweeps.worker.scripts").join_sandbox()
