"""A study's decisions, driven here without workers so that many can be tried."""

import math
from collections import deque

import numpy as np
import optuna
import pytest

import sweeps
from sweeps.engine.search import pruner, samplers
from sweeps.engine.search.candidate import Reading
from sweeps.engine.search.judge import Judge
from sweeps.engine.search.proposer import Proposer
from sweeps.engine.search.study import Study
from sweeps.planning.spec import read
from sweeps.planning.steps import make_plan

pytestmark = pytest.mark.filterwarnings("ignore::optuna.exceptions.ExperimentalWarning")

UNIT = {"low": 0.0, "high": 1.0}


def anything(**setting):
    pass


def run(loss, space, seed=0, shuffle=None, resumable=True, **keys):
    """`loss` takes the step too if there is `max_steps`. Returns the study and its settings."""
    spec = {"experiment": anything, "search": {"space": space, "minimize": "loss", **keys}}
    plan = make_plan(*read(spec), None)
    search, name = plan.spec.search, keys.get("sampler")
    sampler = name and samplers.OptunaSampler(name, samplers.BY_NAME[name], seed, 1)
    study = Study(search, Judge(search, 1, 1), Proposer(plan.space.domain, seed, sampler))
    running, settings = deque(study.advance()), {}
    while running:
        running.rotate(shuffle.integers(len(running)) if shuffle else 0)
        job = running.popleft()
        step, proposed = job.decision.step, plan.space.setting(job.candidate.proposal)
        setting = settings[job.candidate.number] = {k: v.given for k, v in proposed.items()}
        value = loss(step, **setting) if step else loss(**setting)
        state = "ended" if step == search.max_steps else "paused"
        state = "failed" if math.isnan(value) else state
        study.report(job, [Reading(state, [value], step or 0, resumable)])
        running += study.advance()
    return study, [settings[number] for number in sorted(settings)]


def least(study):
    return study.winners()[0].means()[0]


def bowl(a, b, c):
    return (a - 0.2) ** 2 + 3 * (b - 0.7) ** 2 + (c - 0.5 * a) ** 2


def slow_starter(step, x, other):
    """At the first steps a large x is the worst, and at the last the best."""
    early, late = (1 - x) * 0.7 * (1 - math.exp(-step)), x * (step / 30) ** 2
    return 1 - early - late + 0.2 * (other - 0.5) ** 2


def test_the_model_needs_half_of_tpes_candidates_on_a_smooth_function():
    space = dict.fromkeys("abc", UNIT)
    ours = [least(run(bowl, space, seed, candidates=30)[0]) for seed in range(3)]
    tpe = [least(run(bowl, space, seed, candidates=60, sampler="tpe")[0]) for seed in range(3)]
    assert np.median(ours) < np.median(tpe)


def test_a_large_parallel_does_not_make_the_search_random():
    _, settings = run(bowl, dict.fromkeys("abc", UNIT), candidates=70, parallel=64)
    losses = [bowl(**setting) for setting in settings]
    assert np.median(losses[40:]) < np.median(losses[:16]) / 5


@pytest.mark.parametrize("sampler", [None, *samplers.BY_NAME])
def test_no_setting_is_tried_twice_and_a_small_space_ends(sampler):
    cases = [{"c": "one", "d": [1, 2]}, {"c": "other"}]
    space = {"a": {"low": 1, "high": 100, "points": 3, "log": True}, "b": [1, 2], "kind": cases}
    keys = {"sampler": sampler} if sampler else {}
    _, settings = run(lambda a, b, c, d=0: a + b + d, space, candidates=99, **keys)
    assert len(settings) == len(set(map(repr, settings))) == 18


@pytest.mark.parametrize("sampler", [{}, {"sampler": "tpe"}])
def test_points_are_ordered(sampler):
    space = {"x": {"low": 0, "high": 1, "points": 1001}}
    assert least(run(lambda x: abs(x - 0.613), space, candidates=40, **sampler)[0]) < 0.01


@pytest.mark.parametrize("parallel, resumable", [(1, True), (8, True), (8, False)])
def test_a_slow_starter_wins_within_the_budget(parallel, resumable):
    keys = {"max_steps": 30, "total_steps": 300, "parallel": parallel, "resumable": resumable}
    for seed in range(3):
        study, settings = run(slow_starter, {"x": UNIT, "other": UNIT}, seed, **keys)
        assert settings[study.winners()[0].number]["x"] > 0.8 and study.spent <= 300


def test_the_order_of_results_changes_nothing():
    def outcome(shuffle):
        keys = {"max_steps": 30, "candidates": 25, "shuffle": shuffle}
        study, settings = run(slow_starter, {"x": UNIT, "other": UNIT}, **keys)
        return settings, [(candidate.state, candidate.steps) for candidate in study.candidates]

    assert outcome(None) == outcome(np.random.default_rng(0)) == outcome(np.random.default_rng(1))


@pytest.mark.parametrize("total_steps", [30, 31, 45, 70])
@pytest.mark.parametrize("resumable", [True, False])
def test_the_smallest_budgets_still_complete_a_candidate(total_steps, resumable):
    keys = {"max_steps": 30, "total_steps": total_steps, "resumable": resumable}
    study, _ = run(slow_starter, {"x": UNIT, "other": UNIT}, **keys)
    assert study.winners() and study.spent <= total_steps


def test_curves_that_begin_alike_are_trained_until_they_differ():
    def plateau(step, x):
        return 1.0 if step < 25 else abs(x - 0.3)

    assert least(run(plateau, {"x": UNIT}, max_steps=30, total_steps=400)[0]) < 0.1


def test_one_failure_does_not_drive_the_search_into_the_far_corner():
    def brittle(step, a, b, c):
        return math.nan if a > 0.85 else bowl(0.8 - a, b, c) + 1 / step

    study, settings = run(brittle, dict.fromkeys("abc", UNIT), max_steps=30, candidates=40)
    assert any(candidate.state == "failed" for candidate in study.candidates)
    assert least(study) < 0.05 and sum(setting["a"] < 0.05 for setting in settings) < 8


def test_the_sampler_serves_a_plain_optuna_study():
    def objective(trial):
        if trial.suggest_categorical("kind", ["near", "far"]) == "far":
            return -1 - trial.suggest_int("n", 1, 9)
        return -bowl(*(trial.suggest_float(name, 0, 1) for name in "abc"))

    study = optuna.create_study(direction="maximize", sampler=sweeps.GPSampler(seed=0))
    study.optimize(objective, n_trials=35)
    assert study.best_value > -2e-3


@pytest.mark.parametrize("direction, sign", [("minimize", 1), ("maximize", -1)])
def test_the_verdicts_on_repeats_are_optunas(direction, sign):
    def trial(scores):
        steps = dict(enumerate(map(float, scores)))
        return optuna.trial.create_trial(value=float(scores.mean()), intermediate_values=steps)

    rng, verdicts = np.random.default_rng(0), []
    for pairs in [4] * 40 + [8] * 6 + [16] * 10:
        best, other = rng.integers(4, size=32), rng.integers(4, size=pairs) + rng.integers(-2, 3)
        study = optuna.create_study(direction=direction)
        study.add_trial(trial(best))
        verdicts.append(pruner.is_worse(sign * other, sign * best))
        assert verdicts[-1] == optuna.pruners.WilcoxonPruner().prune(study, trial(other))
    assert 5 < sum(verdicts) < 50
