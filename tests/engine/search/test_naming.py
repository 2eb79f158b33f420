"""The names below were computed by the 0.1.0 release. Its stored studies are found by them."""

import pytest

from sweeps.engine.search.naming import study_name
from sweeps.planning import grid
from sweeps.planning.spec import read
from sweeps.planning.steps import make_plan

SOURCE = "def f(rate: float = 0.1, units: int = 4, decay=0, kind='a', length=10): return 0"
SPACE = {
    "rate": {"low": 1e-4, "high": 1, "log": True},
    "units": {"low": 2, "high": 9, "step": 2},
    "decay": {"low": 0, "high": 1, "step": 0.3},
    "kind": ["a", None, 1, True, [1, 2], {"value": {"k": 1}}],
}
POINTS = {
    "rate": {"low": 0.01, "high": 1, "points": 3, "log": True},
    "units": {"low": 1, "high": 8},
}
SPECS = [
    {"search": {"space": SPACE, "minimize": "loss", "candidates": 5}},
    {
        "seed": 3,
        "repeats": 4,
        "grid": {"length": [10, 20]},
        "search": {
            "space": POINTS,
            "maximize": ["a", "b"],
            "minimize": "c",
            "candidates": 50,
            "sampler": "qmc",
            "parallel": 3,
            "prune": False,
            "confirm": 7,
        },
    },
]
RELEASED = [["9d86fb53d9c61ebf"], ["1e2eec17637128e2", "3b99bd89390da75b"]]


def names(project, spec):
    project.write("f.py", SOURCE)
    plan = make_plan(*read({"experiment": "f.py:f", **spec}), None)
    sampler = spec["search"].get("sampler", "tpe")
    return [study_name(plan, base, sampler) for base in grid.cross(plan.axes)]


@pytest.mark.parametrize("spec, released", list(zip(SPECS, RELEASED, strict=True)))
def test_studies_keep_their_released_names(project, spec, released):
    assert names(project, spec) == released
