import json
from pathlib import Path

import pytest

import sweeps


def test_a_finished_trial(grid):
    row = sweeps.load(grid).query("x == 2 and width == 1").iloc[0]
    details = sweeps.describe(grid, row["trial"][:8])
    assert (details.trial, details.status) == (row["trial"], "ok")
    assert details.parameters == {"x": 2, "width": 1, "gate": ""}
    assert list(details.metrics.items()) == [("loss", row["loss"]), ("accuracy", row["accuracy"])]
    assert [Path(path).read_text() for path in details.files] == ["weights"]
    assert details.printed == "".join(f"epoch {epoch} of 2\n" for epoch in range(1, 10))
    assert repr(float(row["loss"])) in str(details) and "model.txt" in str(details)
    assert [step["step"] for step in json.loads(details.to_json())["progress"]] == [*range(1, 10)]


def test_a_failed_trial_and_one_of_an_earlier_spec(grid, refined, nasty):
    details = sweeps.describe(grid, sweeps.load(grid).query("width == 9")["trial"].iloc[0])
    assert len(details.progress) == 2 and "MemoryError: no room for 9" in str(details)
    earlier = sweeps.load(refined).query("x == 5")["trial"].iloc[0]
    assert len(sweeps.describe(refined, earlier).progress) == 9
    for trial in sweeps.load(nasty[0]).query("x == 3")["trial"]:
        assert not {"\x1b", "\r"} & set(str(sweeps.describe(nasty[0], trial)))


def test_an_id_must_name_one_trial(made):
    made(12, a=[1, 2], b=[1, 1])
    with pytest.raises(sweeps.SpecError, match="several trials.*0000000000000001"):
        sweeps.describe("out", "000")
    with pytest.raises(sweeps.SpecError, match="no trial whose id starts with 'f'"):
        sweeps.describe("out", "f")
    assert sweeps.describe("out", "0000000000000011").status == "not started"
