"""Reading a search's keys and its space."""

import numpy as np
import pytest

from sweeps import SpecError
from sweeps.planning.spec import read
from sweeps.planning.steps import make_plan

RATE = {"low": 1e-3, "high": 1, "log": True}
METHOD = [
    {"optimiser": "sgd", "momentum": {"low": 0, "high": 0.9, "step": 0.3}, "rate": RATE},
    {"optimiser": "adam", "rate": [0.1, 0.2], "more": [{"units": [1, 2]}, {"net": {"value": {}}}]},
]


def f(rate: float, optimiser="sgd", momentum=0.0, units: int = 3, net=None, fold=0):
    pass


def space_of(top=(), **keys):
    search = {"space": {"rate": RATE}, "minimize": "loss", "candidates": 5} | keys
    return make_plan(*read({"experiment": f, "search": search, **dict(top)}), None).space


def test_a_setting_of_nested_cases_is_found_again():
    space, shapes = space_of(space={"method": METHOD}), set()
    for point in np.random.default_rng(0).random((100, len(space.domain))):
        proposal = space.domain.proposal(point)
        values = {name: value.given for name, value in space.setting(proposal).items()}
        shapes.add((values["optimiser"], *sorted(values)))
        assert space.setting(space.locate(values, exact=True)) == space.setting(proposal)
        assert space.domain.snap(point[None])[0] == pytest.approx(space.domain.point(proposal))
    assert shapes == {
        ("sgd", "momentum", "optimiser", "rate"),
        ("adam", "optimiser", "rate", "units"),
        ("adam", "net", "optimiser", "rate"),
    }


def test_mappings_stay_the_values_of_a_parameter_that_takes_them():
    space = space_of(space={"rate": 0.1, "net": [{"depth": 1}, {"depth": 2}]})
    values = [value.given for value in space.choices["net"].values()]
    assert values == [{"depth": 1}, {"depth": 2}]


@pytest.mark.parametrize(
    "keys, message",
    [
        ({"candidates": None}, "no end.*total_steps or time_limit"),
        ({"total_steps": 10}, "total_steps needs max_steps"),
        ({"total_steps": 10, "max_steps": 20}, "cannot complete one candidate"),
        ({"total_steps": 50, "max_steps": 20, "top": {"repeats": 3}}, "candidate's 3 trials"),
        ({"space": None}, "search.space is required"),
        ({"space": {"m": [{"rate": 1}, {"units": 1}]}}, "needs 'rate'"),
        ({"space": {"rate": RATE, "m": [{"rate": 1}]}}, "rate is set twice"),
        ({"space": {"rate": RATE, "m": [{"unit": 1}]}}, "did you mean 'units'"),
        ({"average": {"rate": [1, 2]}}, "rate is set twice"),
        ({"average": {"folds": [1, 2]}}, "did you mean 'fold'"),
        ({"start": [{"rat": 0.1}]}, "start.0.rat.*did you mean 'rate'"),
        ({"start": [{"rate": 2}]}, "start.0.rate = 2.*outside"),
        ({"start": [{"rate": 0.1}] * 6}, "6 settings"),
        ({"start": [0.1]}, "list of settings"),
        (
            {"space": {"m": METHOD}, "start": [{"optimiser": "adam", "momentum": 0.3}]},
            "no case.*together",
        ),
        ({"require": ["size small"]}, "a metric, a comparison and a number"),
        ({"require": "size < __import__('os')"}, "a metric, a comparison and a number"),
        ({"sampler": "tpee"}, "did you mean 'tpe'"),
    ],
)
def test_what_cannot_work_is_refused_before_it_starts(keys, message):
    with pytest.raises(SpecError, match=message):
        space_of(**keys)


@pytest.mark.parametrize("program", [{"experiment": None, "command": "echo {units}"}, {}])
def test_whole_numbers_on_a_log_scale(program):
    units = {"low": 1, "high": 1e4, "log": True, "step": 1}
    space = space_of(program or {"params": {"rate": 1}}, space={"units": units})
    places = np.linspace(0, 1, 101)[:, None]
    values = [space.setting(space.domain.proposal(place))["units"].given for place in places]
    assert set(map(type, values)) == {int}
    assert (values[0], values[-1]) == (1, 10_000) and 50 < values[50] < 100
