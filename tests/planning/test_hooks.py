"""What an experiment can declare beyond its parameters."""

from typing import Annotated, Literal

import pytest

import sweeps
from sweeps import SpecError
from sweeps.api import prepare
from sweeps.protocol import FromFunction


def plan(experiment, **spec):
    return prepare({"experiment": experiment, **spec}, None, None)[0]


def test_implied_values_count_as_if_the_spec_had_set_them():
    @sweeps.experiment(implied=lambda named: {"rate": 0.02} if named.get("adam") else {})
    def fit(adam=False, rate=0.1):
        pass

    made = plan(fit, grid={"adam": [False, True]})
    spelt_out = plan(fit, grid={"case": [{"rate": 0.1}, {"adam": True, "rate": 0.02}]})
    assert made.ids.tolist() == spelt_out.ids.tolist()
    assert made.sent(made.setting(1)) == {"adam": True, "rate": 0.02}
    assert made.parameters.cells(made.setting(1))["rate"] == 0.02
    named = plan(fit, params={"adam": True, "rate": 0.1})
    assert named.sent(named.setting(0))["rate"] == 0.1


def test_a_named_function_arrives_as_data(project):
    def fit(cell: Annotated[Literal["gru"] | sweeps.Data, FromFunction(lambda f: f())] = "gru"):
        pass

    project.write("cells.py", "def mine(): return b'equations'\ndef bad(): return 1 / 0")
    made = plan(fit, grid={"cell": ["gru", "cells.py:mine", lambda: b"equations"]})
    assert made.ids.size == 2 and made.setting(1)["cell"].given.content == b"equations"
    with pytest.raises(SpecError, match="cells.py:bad.*ZeroDivisionError"):
        plan(fit, params={"cell": "cells.py:bad"})
    with pytest.raises(SpecError, match="^params.cell = 'grru'.*did you mean 'gru'.$"):
        plan(fit, params={"cell": "grru"})


def test_an_optuna_objective_needs_a_search():
    with pytest.raises(SpecError, match="Optuna objective.*`search`"):
        plan(lambda trial, size=3: 0)
