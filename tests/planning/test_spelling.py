"""Unequal values are never one trial, and equal ones keep the ids that are stored."""

import enum
import math
from dataclasses import dataclass
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pytest
from pydantic import BaseModel, Field, SecretStr

import sweeps
from sweeps import SpecError
from sweeps.api import prepare


@dataclass
class Adam:
    rate: float = 0.1


@dataclass
class Sgd:
    rate: float = 0.1


@dataclass
class Config:
    optimiser: Adam | Sgd


class Relu(BaseModel):
    kind: Literal["relu"] = "relu"
    slope: float = 0


class Tanh(BaseModel):
    kind: Literal["tanh"] = "tanh"


class Leaky(Relu):
    floor: float = 0


class Net(BaseModel):
    unit: Relu | Tanh = Relu()
    clip: float | None = None
    key: SecretStr = SecretStr("")
    hidden: int = Field(1, exclude=True)


class Rows(NamedTuple):
    count: int


class Columns(NamedTuple):
    count: int


Left, Right = enum.Enum("Left", {"A": 1}), enum.Enum("Right", {"A": 1})


def plan(hint, values, revision=None):
    def fit(x):
        return {"seen": repr(x)}

    fit.__annotations__ = {"x": hint} if hint else {}
    experiment = sweeps.experiment(revision=revision)(fit)
    spec = {"experiment": experiment, "grid": {"x": [{"value": value} for value in values]}}
    return prepare(spec, None, None)[0]


@pytest.mark.parametrize("revision", [None, 1])
@pytest.mark.parametrize(
    ("hint", "values"),
    [
        (Config, [Config(Adam()), Config(Sgd())]),
        (Adam | Sgd, [Adam(), Sgd()]),
        (list[Adam | Sgd], [[Adam(), Sgd()], [Sgd(), Adam()]]),
        (dict[str, Any], [{"a": Adam()}, {"a": Sgd()}, {"a": {"rate": 0.1}}]),
        (Relu | Tanh, [{"kind": "relu"}, {"kind": "tanh"}]),
        (Net, [Net(), Net(unit=Tanh()), Net(unit=Leaky()), Net(unit=Leaky(floor=1))]),
        (Net, [Net(clip=math.inf), Net(clip=-math.inf), Net(), Net(key="a"), Net(hidden=2)]),
        (list[Left | Right], [[Left.A], [Right.A]]),
        (None, [Rows(1), Columns(1), [1]]),
        (None, [2**53, 2**53 + 1, 2**64, 2**64 + 1, None, math.nan]),
    ],
)
def test_unequal_values_have_their_own_ids_in_any_plan(hint, values, revision):
    alone = [plan(hint, [value], revision).ids.item() for value in values]
    together = plan(hint, values, revision)
    assert together.ids.ravel().tolist() == alone and len(set(alone)) == len(values)
    rows = [together.parameters.cells(together.setting(at)) for at in range(len(values))]
    assert len(set(map(repr, rows))) == len(values)


UNAMBIGUOUS = [
    (Adam, Adam(0.5), None),
    (Adam | Sgd, Sgd(), None),
    (Net, Net(unit=Tanh(), clip=2), None),
    (Net, Net(clip=2), 1),
    (Relu | Tanh, Relu(slope=1), 1),
    (list[Adam], [Adam()], 1),
    (Left, Left.A, 1),
    (Rows, Rows(2), None),
    (None, {"a": (1.0, Path("b"))}, None),
]


def test_ids_that_were_unambiguous_are_those_of_format_1():
    ids = [
        plan(hint, [value], revision).ids.item().decode() for hint, value, revision in UNAMBIGUOUS
    ]
    assert ids == [
        "1945f3c1362bf24b",
        "e4f8d7fb6c65cd42",
        "6f5603894f3a9265",
        "8ecd6b1e61f4c7a0",
        "ffa8133c4ca4311d",
        "7a90bccdc933f7bb",
        "75ba3a8fba389662",
        "7b28dc9250ea51bb",
        "4aa9e606b37e8ae5",
    ]


@pytest.mark.parametrize(
    ("hint", "values"),
    [(None, [{1: 0}, {"1": 0}]), (None, [(1,), [1]]), (float, [2**53, 2**53 + 1])],
)
def test_a_plan_in_which_unequal_values_collide_is_refused(hint, values):
    with pytest.raises(SpecError, match="differ, but would be stored as one trial"):
        plan(hint, values)


def test_nested_types_are_two_settings_that_replay(project):
    def fit(config: Config):
        return {"used": type(config.optimiser).__name__}

    grid = {"config": [Config(Adam()), Config(Sgd())]}
    rows = sweeps.run({"experiment": fit, "grid": grid}, "out", workers=1)
    assert rows["used"].tolist() == ["Adam", "Sgd"] and len(sweeps.summarize(rows)) == 2
    assert sweeps.replay("out", rows["trial"][1]).metrics == {"used": "Sgd"}
