"""Under `max_steps` a step is a call that carries the objective, and no trial is cut unasked."""

import math
import random
from pathlib import Path

import pytest

import sweeps
from sweeps.errors import SpecError
from sweeps.results import Run
from sweeps.results.steps import curve_tables, steps_of
from sweeps.worker.position import Goal, Position

pytestmark = pytest.mark.usefixtures("project")


def search(**keys):
    return {"space": {"x": {"low": 0.0, "high": 1.0}}, "minimize": "loss", **keys}


@pytest.mark.parametrize("saves_batches", [False, True])
def test_batches_are_stored_but_use_up_no_steps(saves_batches):
    def train(x: float):
        sweeps.log({"size": 7})
        done = sweeps.restore() or 0
        for call in range(done + 1, 41):
            if call % 4:
                sweeps.log({"batch": call, "loss": None}, call if saves_batches else None)
            else:
                sweeps.log({"loss": x + 1 / call, "epoch": call // 4}, call)
        sweeps.log({"test": x})

    spec = {"experiment": train, "search": search(max_steps=10, total_steps=30)}
    rows = sweeps.run(spec, "out").set_index("trial")
    winner = sweeps.best("out").iloc[0]
    assert winner.epoch_mean == 10 and winner.test_mean == winner.x and "stopped" in {*rows.status}
    for trial, logged in sweeps.load("out", "progress").groupby("trial"):
        epochs, whole = int(rows.epoch[trial]), rows.status[trial] == "ok"
        calls = range(1, 4 * epochs + 1)
        assert logged.batch.dropna().tolist() == [call for call in calls if call % 4]
        assert logged.step.tolist() == [1, *(math.ceil(call / 4) for call in calls)] + [10] * whole
    table, drawn = next(curve_tables(run := Run("out"))), rows.index[rows.status == "ok"][:1]
    curves = dict(table.series(steps_of(run, table, drawn, 9)))
    assert curves["loss"].step.tolist() == [*range(1, 11)]
    assert curves["batch"].step.tolist() == pytest.approx([at / 3 for at in range(1, 31)])
    stopped = rows[rows.status == "stopped"].iloc[0]
    assert sweeps.replay("out", stopped.name).metrics["batch"] == stopped.batch
    assert sweeps.run(spec, "out").set_index("trial").equals(rows)


def test_a_trial_that_dies_within_a_step_stores_each_call_once(tmp_path_factory):
    marks = str(tmp_path_factory.mktemp("marks"))

    def train(x: float):
        import os
        import time

        for call in range((sweeps.restore() or 0) + 1, 9):
            time.sleep(1.1 * (call == 6))  # until a checkpoint is due
            sweeps.log(
                {"call": call} | ({} if call % 4 else {"loss": x}), call * (call == 6) or None
            )
            if call == 7 and not Path(marks, "died").exists():
                Path(marks, "died").mkdir()
                os.kill(os.getpid(), 9)

    keys = search(max_steps=2, candidates=1, confirm=0, prune=False)
    sweeps.run({"experiment": train, "search": keys, "outputs": [marks]}, "out")
    logged = sweeps.load("out", "progress")
    assert logged.call.tolist() == [*range(1, 9)] and logged.step.tolist() == [1] * 4 + [2] * 4


def test_a_trial_that_would_pass_max_steps_stops_the_run_unless_it_may_be_cut_off():
    def train(x: float):
        for epoch in range(1, 6):
            sweeps.log({"loss": x / epoch, "epoch": epoch})
        Path("model.txt").write_text("weights")

    keys = search(max_steps=4, candidates=2)
    with pytest.raises(SpecError, match=r"max_steps is 4, but a trial \(x=.*'loss'.*cut_off: true"):
        sweeps.run({"experiment": train, "search": keys}, "out")
    assert "ok" not in {*sweeps.load("out").get("status", ())}
    rows = sweeps.run({"experiment": train, "search": keys | {"cut_off": True}}, "out")
    assert {*rows[rows.status == "ok"].epoch} == {4} and not [*Path("out").rglob("model.txt")]


def test_a_study_that_counted_every_call_is_not_mixed_with_one_that_does_not(monkeypatch):
    def train(x: float):
        for _ in range(4):
            sweeps.log({"batch": 1})
            sweeps.log({"loss": x})

    spec = {"experiment": train, "search": search(max_steps=4, candidates=2, cut_off=True)}
    with monkeypatch.context() as as_in_release_0_2:
        as_in_release_0_2.setattr(Goal, "of", lambda _: Goal(cut_off=True))
        sweeps.run(spec | {"search": spec["search"] | {"prune": False}}, "out")
    with pytest.raises(SpecError, match="counted every call"):
        sweeps.run(spec | {"search": spec["search"] | {"prune": False}}, "out")
    assert "ok" in {*sweeps.run(spec, "out").status}  # another study, in the same folder


def test_a_command_is_not_cut_off_either(project):
    project.write("train.sh", 'for i in 1 2 3; do echo "{\\"loss\\": $1}"; done')
    keys = search(max_steps=2, candidates=1)
    with pytest.raises(SpecError, match="max_steps is 2"):
        sweeps.run({"command": "sh train.sh {x}", "search": keys}, "out")


@pytest.mark.parametrize("limits", [{"max_steps": 8}, {}])
def test_by_its_best_step_a_trial_that_overfits_later_wins(limits):
    def train(x: float):
        for epoch in range((sweeps.restore() or 0) + 1, 9):
            gain = x - 2 * x * max(epoch - 2, 0) if epoch > 1 else x / 2
            sweeps.log({"gain": gain, "epoch": epoch}, epoch)
        return {"gain": gain, "test": 5}

    keys = {"space": {"x": [1.0, 2.0, 3.0]}, "maximize": "gain", "candidates": 3, **limits}
    sweeps.run({"experiment": train, "search": keys | {"prune": False}}, "out")
    assert sweeps.best("out").x.tolist() == [1]
    sweeps.run({"experiment": train, "search": keys | {"score": "best"}}, "out")
    winner = sweeps.best("out").iloc[0]
    assert (winner.x, winner.search_gain, winner.gain_mean) == (3, 3, 3)
    assert (winner.epoch_mean, winner.test_mean) == (2, 5)
    assert sweeps.replay("out", winner.trial).metrics["gain"] == 3


@pytest.mark.parametrize(
    ("keys", "cause"),
    [
        ({"cut_off": True}, "cut_off needs max_steps"),
        ({"score": "best", "maximize": "size"}, "single objective"),
        ({"score": "mean"}, "score"),
    ],
)
def test_keys_that_make_no_sense_are_refused(keys, cause):
    with pytest.raises(SpecError, match=cause):
        sweeps.run({"experiment": lambda x: x, "search": search(candidates=1, **keys)}, "out")


def test_a_position_agrees_with_counting_by_hand():
    rng = random.Random(0)
    for _ in range(300):
        values = [rng.choice([None, math.nan, rng.random()]) for _ in range(rng.randrange(12))]
        position, sign = Position(), rng.choice([1, -1])
        for at, value in enumerate(values):
            position.take({"loss": value, "at": at}, Goal("loss", sign), 99)
        finite = [v for v in values if v is not None and not math.isnan(v)]
        assert position.step == sum(value is not None for value in values)
        assert position.best.get("loss") == (min if sign > 0 else max)(finite, default=None)
        assert not finite or values[position.best["at"]] == position.best["loss"]
