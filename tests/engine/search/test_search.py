import math
import time

import numpy as np
import optuna
import pandas as pd
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

import sweeps
from sweeps.engine.search.pruner import is_worse

pytestmark = pytest.mark.usefixtures("project")

SPACE = {"x": {"low": -2, "high": 2}, "k": {"low": 0, "high": 1, "step": 0.1}}


def bowl(x, k, seed, centre=1):
    time.sleep(hash((x, seed)) % 5 / 1000)  # so that trials finish out of order
    noise = np.random.default_rng([seed, int(x * 1e6) % 1000]).normal(0, 0.05)
    return {"loss": (x - centre) ** 2 + k / 10 + noise if x > -1 else math.nan, "size": x}


def search(out, candidates, workers=2, experiment=bowl, grid=None, repeats=8, retry=False, **keys):
    keys = {"space": SPACE, "minimize": "loss", "candidates": candidates, **keys}
    spec = {"experiment": experiment, "repeats": repeats, "grid": grid, "search": keys}
    return sweeps.run(spec, out, workers=workers, retry=retry).drop(columns=["seconds", "host"])


def journal(out):
    return optuna.load_study(
        study_name=None, storage=JournalStorage(JournalFileBackend(f"{out}/study.journal"))
    )


@pytest.mark.parametrize("sampler", ["tpe", "random", "qmc"])
def test_a_study_is_the_same_on_any_workers_and_in_any_stages(project, sampler):
    whole = search("whole", 24, workers=1, sampler=sampler, parallel=4)
    search("staged", 13, sampler=sampler, parallel=4)
    with (project.path / "staged/study.journal").open("a") as file:
        file.write('{"op_code": 4, "wor')
    (project.path / "staged/study.journal.lock").symlink_to("study.journal")
    pd.testing.assert_frame_equal(search("staged", 24, sampler=sampler, parallel=4), whole)
    candidates = sweeps.load("whole", "candidates")
    pd.testing.assert_frame_equal(sweeps.load("staged", "candidates"), candidates)
    assert [trial.params["x"] for trial in journal("staged").trials] == candidates["x"].tolist()
    assert candidates["x"].nunique() == 24 and set(candidates["k"]) <= {i / 10 for i in range(11)}


def test_a_search_prunes_avoids_divergence_and_confirms_on_fresh_seeds(capsys):
    trials = search("out", 60, repeats=16, confirm=10)
    candidates = sweeps.load("out", "candidates")
    assert (candidates["state"] == "failed").tolist() == (candidates["x"] <= -1).tolist()
    assert (candidates["x"][30:] <= -1).sum() <= 4
    assert (candidates["repeats"][candidates["state"] == "pruned"] < 16).sum() >= 5

    (best,) = sweeps.best("out").to_dict("records")
    complete = candidates[candidates["state"] == "complete"].set_index("number")
    searched, confirmed = (trials[trials.phase == phase] for phase in ("search", "confirm"))
    means = searched.groupby("candidate")["loss"].mean()[complete.index]
    assert best["candidate"] == means.idxmin() == journal("out").best_trial.number
    assert abs(best["x"] - 1) < 0.3 and len(confirmed) == 10
    assert not set(confirmed["seed"]) & set(searched["seed"])
    assert best["loss_mean"] == pytest.approx(confirmed["loss"].mean())
    assert best["trial"] == confirmed.set_index("trial")["loss"].idxmin()
    assert set(sweeps.summarize("out")["phase"]) == {"search", "confirm"}
    sweeps.show("out")
    assert repr(best["x"]) in capsys.readouterr().out


def test_several_objectives_give_the_pareto_front_of_each_grid_point():
    search("out", 20, repeats=1, minimize=["loss", "size"], grid={"centre": [0, 1]})
    best = sweeps.best("out")
    for centre, rows in (
        sweeps.load("out", "candidates").query("state == 'complete'").groupby("centre")
    ):
        scores = rows.set_index("number")[["score_loss", "score_size"]]
        front = {n for n, row in scores.iterrows() if not (scores < row).all(axis=1).any()}
        assert set(best["candidate"][best["centre"] == centre]) == front
    assert best["study"].nunique() == 2 and len(best) > 2


def test_a_small_space_ends_and_a_retry_is_judged_again(project):
    project.write(
        "f.py", "import os\ndef f(n): return -n if n < 3 or os.listdir('gate') else 1 / 0"
    )
    (project.path / "gate").mkdir()
    keys = {"experiment": "f.py:f", "space": {"n": [1, 2, 3]}, "minimize": "value", "repeats": 2}
    trials = search("out", 15, **keys).query("phase == 'search'")
    first = sweeps.load("out", "candidates").groupby("n")["number"].min()
    assert trials["candidate"].tolist() == first.repeat(2).tolist()
    assert sweeps.best("out")["n"].item() == 2
    project.write("gate/open", "")
    search("out", 15, retry=True, **keys)
    assert sweeps.best("out")["n"].item() == journal("out").best_params["n"] == 3
    assert sweeps.load("out", "candidates")["number"].tolist() == [0, 1, 2]


@pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")
@pytest.mark.parametrize("direction", ["minimize", "maximize"])
def test_the_pruners_verdicts_are_optunas(direction):
    def trial(scores):
        steps = dict(enumerate(map(float, scores)))
        return optuna.trial.create_trial(value=float(scores.mean()), intermediate_values=steps)

    sign = 1 if direction == "minimize" else -1
    rng, verdicts = np.random.default_rng(0), []
    for pairs in [4] * 100 + [8] * 25:
        study = optuna.create_study(direction=direction)
        study.add_trial(trial(rng.integers(4, size=16)))
        other = trial(rng.integers(4, size=pairs) + rng.integers(-2, 3))
        verdicts.append(
            is_worse(
                *(
                    [sign * v for v in t.intermediate_values.values()]
                    for t in (other, study.best_trial)
                )
            )
        )
        assert verdicts[-1] == optuna.pruners.WilcoxonPruner().prune(study, other)
    assert 10 < sum(verdicts) < 115


def test_a_misspelt_objective_is_named():
    with pytest.raises(sweeps.SpecError, match="no metric 'los'; did you mean 'loss'"):
        search("out", 10, minimize="los")
    search("some", 6, experiment=lambda x, k: x if x > 0 else None, minimize="value", repeats=1)
    assert sweeps.best("some")["x"].item() > 0
