"""The script of a private Ray's worker processes: Ray's own, without its optional serializers.

Those import Arrow and pydantic, which doubles the start-up time and memory of an actor.
"""

import runpy
import sys
from pathlib import Path

if __name__ == "__main__":
    here = Path(__file__).parent
    # The package is found even if the driver has it only through its own `sys.path`.
    sys.path = [entry for entry in sys.path if entry != str(here)] + [str(here.parents[1])]

    from ray.util import serialization_addons

    serialization_addons.apply = lambda context: None
    runpy.run_module("ray._private.workers.default_worker", run_name="__main__")
