"""Dotted names."""

from argparse import Namespace
from dataclasses import dataclass, field
from typing import NamedTuple

import pytest
from pydantic import BaseModel, Field

import sweeps
from sweeps import SpecError
from sweeps.api import prepare


class Optimiser(BaseModel):
    rate: float = Field(0.1, gt=0, alias="lr")
    momentum: float = 0.0


@dataclass(frozen=True)
class Net:
    hidden: int
    depth: int = 1
    optimiser: Optimiser = field(default_factory=lambda: Optimiser(momentum=0.9))


class Shape(NamedTuple):
    rows: int = 1
    columns: int = 2


TABLE = {"a": {"b": 1, "c": (2, 3)}}


def fit(net: Net, table=TABLE, shape=Shape(), flags=Namespace(fast=False), rate: float = 1):  # noqa: B008
    return {"size": net.hidden * net.depth, "seen": repr((net, table, shape, flags))}


def plan(overrides=None, **spec):
    return prepare({"experiment": fit, **spec}, None, overrides)[0]


def arguments(made):
    return made.parameters.arguments(made.parameters.resolved(made.setting(0)))


def test_a_field_is_replaced_and_the_rest_stays():
    params = {"net.hidden": "8", "net.optimiser.lr": 1, "table.a.c.1": 9, "table.new": None}
    given = arguments(plan(params=params | {"shape.rows": 5, "flags.fast": True}))
    assert given["net"] == Net(8, 1, Optimiser(lr=1, momentum=0.9))
    assert given["table"] == {"a": {"b": 1, "c": (2, 9)}, "new": None}
    assert given["shape"] == Shape(5, 2) and given["flags"].fast
    assert TABLE == {"a": {"b": 1, "c": (2, 3)}}


def test_every_spelling_of_a_setting_is_one_trial():
    spellings = [
        plan(params={"net": Net(8, 2)}),
        plan(params={"net": {"depth": 2}}, grid={"net.hidden": [8]}),
        plan(params={"net": Net(4, 2), "net.hidden": 8.0, "table.a.b": 1}),
        plan({"params.net.depth": 2, "grid.net.hidden": [8]}),
        plan({"grid.net.hidden": [8]}, params={"net.depth": 2}, grid={"net.hidden": [1, 2]}),
        plan({"grid.net.hidden.0": 8}, params={"net.depth": 2}, grid={"net.hidden": [1]}),
        plan({"params.net.hidden": 8}, params={"net": Net(4, 2)}),
        plan({"params.net.hidden": 8}, params={"net": {"hidden": 4, "depth": 2}}),
        plan({"grid.case.0.net.depth": 2}, grid={"case": [{"net.hidden": 8}]}),
        plan(
            {f"grid.net.hidden.{key}": 8 for key in ("low", "high", "step")},
            params={"net.depth": 2},
        ),
    ]
    assert len({made.ids.item() for made in spellings}) == 1


@pytest.mark.parametrize(
    ("params", "message"),
    [
        ({"net.hiden": 8}, "net has no field 'hiden'; did you mean 'hidden'"),
        ({"nett.hidden": 8}, "did you mean 'net'"),
        ({"net.hidden": 1.5}, "params.net.hidden = 1.5: .*integer"),
        ({"net.depth": 2}, "net.hidden is required"),
        ({"net.hidden": 8, "net.optimiser.lr": 0}, "greater than 0"),
        ({"net.hidden": 8, "rate.x": 1}, "rate is a single float"),
        ({"net.hidden": 8, "table.a.b.c": 1}, "table.a.b is 1, which has no fields"),
        ({"net.hidden": 8, "flags.fst": 1}, "did you mean 'fast'"),
    ],
)
def test_mistakes_are_named(params, message):
    with pytest.raises(SpecError, match=message):
        plan(params=params)


def test_columns_extend_and_replay(project):
    def run(**spec):
        return sweeps.run({"experiment": fit, **spec}, "out", workers=1)

    first = run(params={"net": {"depth": 3}}, grid={"net.hidden": [8, 16]})
    rows = run(grid={"net.hidden": [8, 16], "net.depth": [1, 3]}, params={"table.a.c.0": 2})
    assert set(first["seconds"]) < set(rows["seconds"]) and len(sweeps.load("out")) == 4
    assert (rows["net.hidden"] * rows["net.depth"]).tolist() == rows["size"].tolist()
    assert run(params={"net.hidden": 5, "shape.rows": 4})["net.depth"].item() == 1
    for row in sweeps.load("out").itertuples():
        assert sweeps.replay("out", row.trial).metrics["seen"] == row.seen


def test_a_search_over_a_field_knows_its_type(project):
    search = {"space": {"net.hidden": {"low": 1, "high": 4}}, "minimize": "size", "candidates": 4}
    sweeps.run({"experiment": fit, "search": search}, "out", workers=1)
    assert sweeps.best("out")["net.hidden"].item() == 1
