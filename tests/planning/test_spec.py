"""From a spec to its trials, without running any."""

import functools
import itertools
import time
from fractions import Fraction
from typing import ClassVar, Literal

import numpy as np
import pandas as pd
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from pydantic import BaseModel

import sweeps
from sweeps import SpecError, trial
from sweeps.api import prepare
from sweeps.planning.grid import Range


def train(
    rate: float = 0.1, layers: int = 1, kind: Literal["adam", "sgd"] = "adam", a=None, b=None
):
    pass


def plan(**spec):
    return prepare({"experiment": train, **spec}, None, None)[0]


def from_yaml(project, text, **overrides):
    project.write("f.py", "def f(x=None, y=None, z=None, seed=0): pass")
    project.write("spec.yaml", f"experiment: f.py:f\n{text}")
    return prepare("spec.yaml", None, overrides)[0]


def points(plan):
    return [{k: v.given for k, v in plan.setting(int(i)).items()} for i in plan.distinct]


def ids(plan):
    return set(plan.ids.ravel())


def test_identity_and_seeds_are_frozen():
    assert [trial.seed(0, "grid", 0), trial.seed(7, "confirm", 3)] == [1484405855, 2116986732]
    assert (
        trial.seed(7, "confirm", 3) == np.random.SeedSequence([7, 2, 3]).generate_state(1)[0] // 2
    )
    assert ids(plan(params={"rate": 0.5, "a": {"y": [1.0, "é"], "x": None}})) == {
        b"f8ba220163a4366d"
    }


def test_spellings_of_a_number_are_one_trial_and_words_stay_text(project):
    values = points(
        from_yaml(project, "grid: {x: [1e-3, 0.001, 1, 1.0, true, no, on, 010, 2027-01-02]}")
    )
    assert [p["x"] for p in values] == [0.001, 1, True, "no", "on", 10, "2027-01-02"]


def test_identity_ignores_defaults_order_and_how_a_trial_is_run():
    one = plan(params={"rate": 0.1, "a": 1, "b": 2}, timeout=5, resources={"cpus": 2}, keep=["x"])
    assert ids(one) == ids(plan(grid={"b": [2.0], "a": np.array([1])}))
    assert not ids(one) & ids(plan(params={"a": 1, "b": 2}, seed=1))
    assert not ids(one) & ids(plan(params={"a": "1", "b": 2}))


def test_objects_are_told_apart_by_what_they_hold():
    class Adam(BaseModel):
        kind: Literal["adam"] = "adam"

    class Sgd(BaseModel):
        kind: Literal["sgd"] = "sgd"

    def fit(optimiser: Adam | Sgd):
        pass

    kinds = [{"value": {"kind": kind}} for kind in ("adam", "sgd")]
    assert plan(experiment=fit, grid={"optimiser": kinds}).ids.size == 2
    closures = [functools.lru_cache(size) for size in (1, 2)]
    lists = [[plan, ids, plan], [plan, ids, ids]]
    assert plan(grid={"a": [*closures, *lists, Adam(), Sgd()]}).ids.size == 6
    frame = pd.DataFrame({"x": [1.0], "s": ["a"]})
    frame["y"] = 2.0
    assert plan(grid={"a": [frame, frame.copy(), frame.assign(y=3.0)]}).ids.size == 2


def test_a_revision_covers_the_classes_that_a_function_uses():
    def revision(default, table):
        class Settings(BaseModel):
            rate: float = default
            sizes: ClassVar[dict] = table

        def fit(settings: Settings | None = None):
            pass

        return plan(experiment=fit).revision

    assert revision(1, {}) == revision(1, {})
    assert len({revision(1, {}), revision(2, {}), revision(1, {"a": 1})}) == 3


def test_a_partial_keeps_its_functions_shards():
    sharded = sweeps.experiment(shards=lambda _: 4)(lambda x, shard: 0)
    assert plan(experiment=functools.partial(sharded, x=1)).shards.tolist() == [4]


def test_a_function_gets_its_seed_through_decorators_that_hide_it():
    def timed(function):
        return lambda *args, **kwargs: function(*args, **kwargs)

    class Counted:
        def __init__(self, function):
            self.function = function

        def __call__(self, **kwargs):
            return self.function(**kwargs)

    def seeded(x=0, seed=0):
        pass

    def fixed(**kwargs):
        return seeded(seed=1, **kwargs)

    for function in (timed(seeded), timed(Counted(seeded))):
        assert plan(experiment=function, params={"x": 1}).parameters.supplied == ("seed",)
    for function in (timed(train), fixed):
        assert plan(experiment=function).parameters.supplied == ()


def test_ranges():
    assert Range(low=0, high=1, step=0.1).values() == [i / 10 for i in range(11)]
    assert Range(low=1e-4, high=0.1, points=4, log=True).values() == [1e-4, 1e-3, 1e-2, 0.1]
    assert repr(Range(low=2, high=32, points=5, log=True).values()) == "[2, 4, 8, 16, 32]"
    assert repr(Range(low=1, high=4, points=6, log=True, step=1).values()) == "[1, 2, 3, 4]"
    assert repr(Range(low=5, high=12, step=3).values()) == "[5, 8, 11]"
    assert Range(low=10**40, high=10**40 + 1, step=1).values() == [10**40, 10**40 + 1]
    assert Range(low=0, high=1, points=4).values() == [0, 1 / 3, 2 / 3, 1]


@settings(derandomize=True, deadline=None)
@given(st.integers(-999, 999), st.integers(1, 99), st.integers(0, 50), st.integers(0, 5))
def test_a_stepped_range_holds_the_floats_that_its_decimals_mean(low, step, steps, digits):
    exact = [float(Fraction(low + step * i, 10**digits)) for i in range(steps + 1)]
    assert Range(low=exact[0], high=exact[-1], step=step / 10**digits).values() == exact


def test_paired_and_conditional_axes():
    paired = plan(grid={"pair": [{"a": i, "b": -i} for i in (1, 2, 3)], "rate": [0.1, 0.2]})
    expected = itertools.product((1, 2, 3), (0.1, 0.2))
    assert points(paired) == [{"a": i, "b": -i, "rate": rate} for i, rate in expected]
    cases = [{"kind": "adam"}, {"kind": "sgd", "a": [0, 0.5, 0.9]}]
    assert len(points(plan(grid={"optimiser": cases}))) == 4


def test_literals_do_not_expand():
    span = {"low": 0, "high": 1, "points": 3}
    made = plan(
        params={"a": span}, grid={"b": [[1, 2], {"value": {"k": [3]}}, {"b": {"value": span}}]}
    )
    assert points(made) == [{"a": span, "b": b} for b in ([1, 2], {"k": [3]}, span)]


def test_set_changes_adds_and_removes(project):
    changes = {"grid.x": None, "grid.y.1": 7, "params.x": 3, "repeats": 2}
    made = from_yaml(project, "grid: {x: [1, 2], y: [5, 6]}", **changes)
    assert points(made) == [{"x": 3, "y": 5}, {"x": 3, "y": 7}] and made.ids.size == 4


def test_work_goes_repeat_by_repeat():
    made = plan(grid={"a": range(10)}, repeats=3)
    tasks = list(made.tasks(np.ones((3, 10), bool)))
    assert [task.repeat for task in tasks] == [0] * 10 + [1] * 10 + [2] * 10
    assert {t.trial for t in tasks} == {made.identity(t.setting, "grid", t.repeat) for t in tasks}
    assert len({task.trial for task in tasks}) == 30


SEARCH = {"space": {"a": [1]}, "minimize": "value", "candidates": 1}


@pytest.mark.parametrize(
    ("spec", "message"),
    [
        ({"repeat": 5}, "repeat = 5: unknown key; did you mean 'repeats'"),
        ({"zzz": 1}, "choose from: experiment, (?!.*(space|gpus))"),
        ({"search": SEARCH | {"zzz": 1}}, "search.zzz = 1: .*from: space, (?!.*(repeats|gpus))"),
        ({"resources": {"zzz": 1}}, "choose from: cpus, gpus, memory$"),
        ({"candidates": 5}, "candidates = 5: unknown key; it belongs under search"),
        ({"env_vars": {"A": "made up"}}, "^env_vars: unknown key; it belongs under runtime_env"),
        ({"runtime_env": {"env": {}}}, "did you mean 'env_vars'"),
        ({"runtime_env": {"env_vars": {"A": None}}}, "env_vars.A must be text"),
        ({"resources": {"gpus": 1.5}}, "resources.gpus = 1.5: give a whole number"),
        ({"params": {"a": "\ud800"}}, "not valid Unicode"),
        ({"repeats": 0}, "repeats = 0: .* greater than or equal to 1"),
        ({"repeats": True}, "repeats = True: must be a number"),
        ({"params": {"rte": 1}}, "params.rte = 1: .* did you mean 'rate'"),
        ({"params": {"layers": 1.5}}, "params.layers = 1.5: .* integer"),
        ({"grid": {"kind": ["adan"]}}, "grid.kind = 'adan': .* did you mean 'adam'"),
        ({"grid": {"a": range(0)}}, "at least one value"),
        ({"grid": {"a": []}}, "grid.a = .*at least one value"),
        ({"grid": {"a": {"low": 1, "high": 0, "step": 1}}}, "grid.a = .*low must not be above"),
        ({"grid": {"a": {"low": 0, "hihg": 1, "step": 1}}}, "did you mean 'high'"),
        ({"grid": {"a": {"low": 0, "high": 1}}}, "needs step or points"),
        ({"grid": {"a": {"low": 0, "high": 1, "points": 3, "log": True}}}, "low above 0"),
        ({"grid": {"a": {"low": 1, "high": 9, "step": 1, "log": True}}}, "needs points"),
        ({"grid": {"a": {"low": 1, "high": 9, "step": 2, "log": True}}}, "no step but 1"),
        ({"grid": {"a": {"low": 0.5, "high": 9, "step": 1, "log": True}}}, "whole ends"),
        ({"grid": {"a": [1], "case": [{"a": 2}]}}, "a is set twice"),
        ({"params": {"a": 1}, "search": SEARCH}, "a is set twice"),
        ({"params": {"seed": 1}}, "'seed' is reserved"),
        ({"experiment": "latchng"}, "did you mean 'latching'"),
        ({"experiment": "missing.py:f"}, "there is no file"),
        ({"experiment": "json:lodas"}, "did you mean 'loads'"),
        ({"experiment": lambda x: x}, "needs 'x'"),
        ({"views": ["sumary"]}, "did you mean 'summary'"),
        ({"search": SEARCH | {"minimize": None}}, "maximize or minimize"),
        ({"search": SEARCH | {"space": {"rate": ["x"]}}}, "search.space.rate = 'x'"),
    ],
)
def test_mistakes_are_named(spec, message):
    with pytest.raises(SpecError, match=message):
        plan(**spec)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("grid: {x: {low: 1, high: 1e6, step: 1}, y: {low: 0, high: 1, points: 1000000}}", "limit"),
        ("grid: {x: [{y: {low: 0, high: 1, step: 1e-300}}]}", "limit"),
        ("params: {x: " + "[" * 3000 + "]" * 3000 + "}", "nested"),
        ("params: &a {x: *a}", "nested"),
        (
            "a0: &a0 [1]\n"
            + "".join(f"a{i + 1}: &a{i + 1} [{f'*a{i},' * 9}]\n" for i in range(12)),
            "more than",
        ),
        ("repeats: 1\nrepeats: 2", "duplicate key"),
        ("grid: [", "not valid YAML"),
        ("grid:\n\tx: [1]", "Line 3 is indented with a tab"),
        ("repeats:\xa02\nseed: 1", "Line 2 has a no-break space"),
    ],
    ids=range(9),
)
def test_absurd_or_broken_specs_are_refused_quickly(project, text, message):
    start = time.process_time()
    with pytest.raises(SpecError, match=message):
        from_yaml(project, text)
    assert time.process_time() - start < 10
