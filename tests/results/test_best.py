"""The best setting of a grid, and the Pareto front."""

import numpy as np
import pytest

import sweeps
from sweeps.results.best import pareto_front


def test_the_front_is_what_nothing_dominates():
    scores = np.random.default_rng(0).integers(6, size=(60, 3))
    losses = scores * [1, -1, 1]
    expected = [
        not any(
            (other <= row).all() and ((other < row).any() or before < at)
            for before, other in enumerate(losses)
        )
        for at, row in enumerate(losses)
    ]
    assert pareto_front(scores, ["minimize", "maximize", "minimize"]).tolist() == expected


def test_a_grids_best_is_by_the_mean_of_all_its_repeats(project):
    def job(x, seed):
        lucky = seed % 2
        return {"loss": [1, 2, 9 * lucky][x] if x < 3 else 0 / lucky, "size": -x}

    trials = sweeps.run({"experiment": job, "grid": {"x": [0, 1, 2, 3]}, "repeats": 6}, "out")
    assert 1 < (trials["seed"] % 2).sum() / 4 < 6
    assert sweeps.best("out", minimize="loss")["x"].tolist() == [0]
    assert sweeps.best("out", minimize="loss", where="x > 0")["x"].tolist() == [1]
    assert sweeps.best("out", minimize=["loss", "size"])["x"].tolist() == [0, 1, 2]
    with pytest.raises(sweeps.SpecError, match="name a metric"):
        sweeps.best("out")
    with pytest.raises(sweeps.SpecError, match="did you mean 'loss'"):
        sweeps.best("out", maximize="los")
