"""Searches without steps, through `sweeps.run`."""

import math
import shutil
import time
from pathlib import Path

import numpy as np
import optuna
import pandas as pd
import pytest
from optuna.storages import JournalStorage
from optuna.storages.journal import JournalFileBackend

import sweeps

pytestmark = pytest.mark.usefixtures("project")

SPACE = {"x": {"low": -2, "high": 2}, "k": {"low": 0, "high": 1, "step": 0.1}}


def bowl(x, k, seed, centre=1):
    time.sleep(hash((x, seed)) % 3 / 1000)  # so that trials finish out of order
    noise = np.random.default_rng([seed, int(x * 1e6) % 1000]).normal(0, 0.002)
    return {"loss": (x - centre) ** 2 + k / 10 + noise if x > -1 else math.nan, "size": x}


def search(out, candidates, workers=2, experiment=bowl, repeats=1, top=(), retry=False, **keys):
    keys = {"space": SPACE, "minimize": "loss", "candidates": candidates, **keys}
    spec = {"experiment": experiment, "repeats": repeats, "search": keys, **dict(top)}
    return sweeps.run(spec, out, workers=workers, retry=retry).drop(columns=["seconds", "host"])


def journal(out):
    storage = JournalStorage(JournalFileBackend(f"{out}/study.journal"))
    return optuna.load_study(study_name=None, storage=storage)


@pytest.mark.parametrize("sampler, repeats", [("gp", 8), ("tpe", 1), ("cmaes", 1)])
def test_a_study_is_the_same_on_any_workers_and_in_any_stages(project, sampler, repeats):
    keys = {"sampler": sampler, "parallel": 4, "repeats": repeats}
    whole = search("whole", 20, workers=1, **keys)
    search("staged", 13, **keys)
    with (project.path / "staged/study.journal").open("a") as file:
        file.write('{"op_code": 4, "wor')
    pd.testing.assert_frame_equal(search("staged", 20, **keys), whole)
    candidates = sweeps.load("whole", "candidates")
    pd.testing.assert_frame_equal(sweeps.load("staged", "candidates"), candidates)
    assert [trial.params["x"] for trial in journal("staged").trials] == candidates["x"].tolist()
    assert set(candidates["k"]) <= {i / 10 for i in range(11)}


def test_a_search_prunes_avoids_divergence_and_confirms_on_fresh_seeds(capsys):
    trials = search("out", 36, repeats=16, confirm=10)
    candidates = sweeps.load("out", "candidates")
    assert (candidates["state"] == "failed").tolist() == (candidates["x"] <= -1).tolist()
    assert (candidates["x"][16:] <= -1).sum() <= 2
    assert (candidates["repeats"][candidates["state"] == "pruned"] < 16).sum() >= 3

    (best,) = sweeps.best("out").to_dict("records")
    complete = candidates[candidates["state"] == "complete"].set_index("number")
    searched, confirmed = (trials[trials.phase == phase] for phase in ("search", "confirm"))
    means = searched.groupby("candidate")["loss"].mean()[complete.index]
    assert best["candidate"] == means.idxmin() == journal("out").best_trial.number
    assert abs(best["x"] - 1) < 0.3 and len(confirmed) == 10 and not best["provisional"]
    assert not set(confirmed["seed"]) & set(searched["seed"])
    assert best["loss_mean"] == pytest.approx(confirmed["loss"].mean())
    assert best["trial"] == confirmed.set_index("trial")["loss"].idxmin()
    sweeps.show("out")
    assert best["trial"] in capsys.readouterr().out


def test_several_objectives_give_the_pareto_front_of_each_grid_point():
    search("out", 14, minimize=["loss", "size"], top={"grid": {"centre": [0, 1]}})
    best, candidates = sweeps.best("out"), sweeps.load("out", "candidates")
    for centre, rows in candidates.query("state == 'complete'").groupby("centre"):
        scores = rows.set_index("number")[["score_loss", "score_size"]]
        front = {n for n, row in scores.iterrows() if not (scores < row).all(axis=1).any()}
        assert set(best["candidate"][best["centre"] == centre]) == front
    assert best["study"].nunique() == 2 and len(best) > 2


def test_a_small_space_ends_and_a_retry_is_judged_again(project):
    source = "import os\ndef f(n): return -n if n < 3 or os.path.exists('{}') else 1 / 0"
    project.write("f.py", source.format(project.path / "gate/open"))
    keys = {"experiment": "f.py:f", "space": {"n": [1, 2, 3]}, "minimize": "value", "repeats": 2}
    search("out", 15, **keys)
    assert sweeps.best("out")["n"].item() == 2
    project.write("gate/open", "")
    search("out", 15, retry=True, **keys)
    assert sweeps.best("out")["n"].item() == journal("out").best_params["n"] == 3
    assert sorted(sweeps.load("out", "candidates")["n"]) == [1, 2, 3]


def test_an_infinite_side_metric_does_not_discard_a_candidate():
    def job(x, k):
        return {"loss": (x - 0.3) ** 2, "gradient_norm": math.inf if x > 0 else 1.0}

    search("out", 24, experiment=job)
    (best,) = sweeps.best("out").itertuples()
    assert abs(best.x - 0.3) < 0.05 and best.loss_mean == (best.x - 0.3) ** 2
    assert set(sweeps.load("out", "candidates")["state"]) == {"complete"}


def test_cases_start_average_and_require_steer_a_search_together():
    def job(x, optimiser, fold, momentum=None):
        own = 1 if optimiser == "adam" else (momentum - 0.5) ** 2
        return {"loss": (x - 1) ** 2 + own + fold, "size": 100 * x}

    cases = [{"optimiser": "sgd", "momentum": {"low": 0, "high": 1}}, {"optimiser": "adam"}]
    trials = search(
        "out",
        30,
        experiment=job,
        space={"x": SPACE["x"], "method": cases},
        start=[{"x": 1, "optimiser": "sgd", "momentum": 0.5}, {"optimiser": "adam"}],
        average={"fold": [0, 1, 2]},
        require=["size < 50"],
    )
    candidates = sweeps.load("out", "candidates")
    first, second = candidates.iloc[0], candidates.iloc[1]
    assert (first["x"], first["score"], first["state"]) == (1, 1, "infeasible")
    assert second["optimiser"] == "adam" and "fold" not in candidates
    assert (trials["momentum"].isna() == (trials["optimiser"] == "adam")).all()
    assert trials.groupby(["phase", "candidate"])["fold"].agg(sorted).tolist() == [[0, 1, 2]] * 31
    assert ((candidates["state"] == "infeasible") == (candidates["x"] >= 0.5)).all()
    (best,) = sweeps.best("out").itertuples()
    assert 0.3 < best.x < 0.5 and best.optimiser == "sgd" and best.count == 3


def test_a_search_learns_from_an_earlier_folder_as_it_was():
    grid = {"x": [-3, -0.5, 0, 0.6, 1.3, 2], "k": [0, 0.5, 1]}
    sweeps.run({"experiment": bowl, "grid": grid}, "earlier")
    first = search("out", 2, start="earlier", parallel=1)
    assert (abs(first["x"] - 1) < 0.6).all()
    shutil.rmtree("earlier")
    assert search("out", 3, start="earlier", parallel=1)["candidate"].nunique() == 3
    with pytest.raises(sweeps.SpecError, match=r"search\.start: .*holds no results"):
        search("other", 3, start="earlier")


def test_dotted_names_are_searched():
    def job(net: dict):
        return {"loss": abs(net["hidden"] - 16) + net["rate"]}

    space = {"net.hidden": [8, 16, 32], "net.rate": {"low": 0.1, "high": 0.2, "points": 2}}
    search("out", 99, experiment=job, space=space, start=[{"net.hidden": 32, "net.rate": 0.2}])
    assert sweeps.load("out", "candidates")["net.hidden"].tolist()[0] == 32
    assert sweeps.best("out")[["net.hidden", "net.rate"]].to_numpy().tolist() == [[16, 0.1]]


def test_a_search_that_runs_out_of_time_confirms_a_winner_and_goes_on_later():
    def slow(x, k):
        time.sleep(0.05)
        return {"loss": x * x + k}

    trials = search("out", None, experiment=slow, top={"time_limit": 2}, confirm=2)
    (best,) = sweeps.best("out").itertuples()
    assert not best.provisional and best.count == 2
    assert best.search_loss == trials.query("phase == 'search'")["loss"].min()
    count = len(sweeps.load("out", "candidates")) + 2
    later = search("out", count, experiment=slow, confirm=2)
    pd.testing.assert_frame_equal(later, search("whole", count, experiment=slow, confirm=2))


def test_a_study_of_format_1_goes_on_with_tpe(project, capsys):
    shutil.copytree(Path(__file__).parents[2] / "formats/1", project.path, dirs_exist_ok=True)
    before = sweeps.load("stored", "candidates")
    sweeps.run("search.yaml", "stored", set={"search.candidates": 5, "search.confirm": 2})
    assert "sampler: tpe" in capsys.readouterr().err
    pd.testing.assert_frame_equal(sweeps.load("stored", "candidates")[before.columns], before)
    assert sweeps.best("stored")[["x", "count"]].to_numpy().tolist() == [[1, 2]]


def test_a_sampler_is_found_by_its_import_path(project):
    project.write(
        "mine.py",
        """
        import optuna
        def grid(seed):
            return optuna.samplers.GridSampler({"x": [0.25, 1.5], "k": [0.0]}, seed)
        """,
    )
    assert set(search("out", 2, sampler="mine.py:grid")["x"]) == {0.25, 1.5}
    with pytest.raises(sweeps.SpecError, match=r"search\.sampler.*needs arguments"):
        search("other", 2, sampler="optuna.samplers.GridSampler")


def test_a_misspelt_metric_is_named():
    with pytest.raises(sweeps.SpecError, match="no metric 'los'; did you mean 'loss'"):
        search("out", 1000, minimize="los")
    with pytest.raises(sweeps.SpecError, match="no metric 'bytes'; choose from: loss, size"):
        search("other", 1000, require="bytes < 1", sampler="random")
    search("some", 6, experiment=lambda x, k: x if x > 0 else None, minimize="value")
    assert sweeps.best("some")["x"].item() > 0
