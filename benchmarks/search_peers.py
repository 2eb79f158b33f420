"""Optuna and Syne Tune on the search benchmarks' problems.

They are driven in this process, with `parallel` trials in progress that take turns at a step.
"""

import itertools
import logging
import warnings
from collections import deque
from collections.abc import Callable, Iterator
from datetime import datetime

import numpy as np
import optuna

optuna.logging.set_verbosity(optuna.logging.ERROR)
logging.getLogger("syne_tune").setLevel(logging.ERROR)
warnings.filterwarnings("ignore", category=optuna.exceptions.ExperimentalWarning)

Curve = Callable[[dict], list[float]]  # a setting's score after each step; more is better
Trials = Iterator[Iterator[float]]  # each yields its scores until it ends or is stopped


def suggest(trial: optuna.Trial, space: dict, prefix: str = "") -> dict:
    """A setting of one of our spaces. Whole ends mean whole numbers."""
    setting = {}
    for name, given in space.items():
        if isinstance(given, dict):
            ask = trial.suggest_int if type(given["low"]) is int else trial.suggest_float
            setting[name] = ask(prefix + name, **given)
        elif not isinstance(given, list):
            setting[name] = given
        elif isinstance(given[0], dict):
            case = trial.suggest_categorical(name, range(len(given)))
            setting |= suggest(trial, given[case], f"{name}{case}")
        else:
            setting[name] = trial.suggest_categorical(prefix + name, given)
    return setting


def optuna_winner(
    sampler: optuna.samplers.BaseSampler, loss: Callable, space: dict, count: int, parallel: int
) -> dict:
    """The setting with the least loss. A NaN is told as the worst loss, which helps the sampler."""
    study, running, results = optuna.create_study(sampler=sampler), deque(), []
    for number in range(count + parallel):
        if number >= parallel:
            trial, setting = running.popleft()
            results.append((np.nan_to_num(loss(**setting), nan=np.inf), number, setting))
            study.tell(trial, results[-1][0])
        if number < count:
            trial = study.ask()
            running.append((trial, suggest(trial, space)))
    return min(results)[2]


def best_by_step(trials: Trials, total_steps: int, parallel: int) -> np.ndarray:
    """The best score seen at any step of any trial, by the number of steps spent."""
    running, scores = deque(itertools.islice(trials, parallel)), []
    while len(scores) < total_steps:
        trial = running.popleft()
        if (score := next(trial, None)) is None:
            running.appendleft(next(trials))
        else:
            scores.append(score)
            running.append(trial)
    return np.maximum.accumulate(scores)


def optuna_trials(
    pruner: Callable[[int], optuna.pruners.BasePruner],
    curve: Curve,
    space: dict,
    steps: int,
    seed: int,
) -> Trials:
    study = optuna.create_study(
        study_name=f"study {seed}",  # Hyperband hashes it
        direction="maximize",
        sampler=optuna.samplers.TPESampler(seed=seed),
        pruner=pruner(steps),
    )

    def scores() -> Iterator[float]:
        trial = study.ask()
        for step, score in enumerate(curve(suggest(trial, space)), 1):
            trial.report(score, step)
            stop = step < steps and trial.should_prune()
            if stop or step == steps:
                pruned = optuna.trial.TrialState.PRUNED
                study.tell(trial, *((None, pruned) if stop else (score,)))
            yield score
            if stop:
                return

    return (scores() for _ in itertools.count())


def syne_trials(method: str, curve: Curve, space: dict, steps: int, seed: int) -> Trials:
    from syne_tune import config_space
    from syne_tune.backend.trial_status import Trial
    from syne_tune.optimizer import baselines

    def domain(low, high, log=False):
        kind = "randint" if type(low) is int else "uniform"
        return getattr(config_space, f"log{kind}" if log else kind)(low, high)

    np.random.seed(seed)  # noqa: NPY002 (it draws brackets from the global generator)
    scheduler = getattr(baselines, method)(
        {name: domain(**given) for name, given in space.items()},
        metric="score",
        time_attr="step",
        max_t=steps,
        do_minimize=False,
        random_seed=seed,
    )

    def scores(number: int) -> Iterator[float]:
        trial = Trial(number, scheduler.suggest().config, datetime.now())
        scheduler.on_trial_add(trial)
        for step, score in enumerate(curve(trial.config), 1):
            decision = scheduler.on_trial_result(trial, {"score": score, "step": step})
            yield score
            if decision == "STOP":
                return

    return map(scores, itertools.count())


def _optuna(pruner: Callable[[int], optuna.pruners.BasePruner]) -> Callable[..., Trials]:
    return lambda *arguments: optuna_trials(pruner, *arguments)


def _syne(method: str) -> Callable[..., Trials]:
    return lambda *arguments: syne_trials(method, *arguments)


pruners = optuna.pruners
STOPPING = {
    "Optuna TPE, Hyperband": _optuna(lambda steps: pruners.HyperbandPruner(1, steps)),
    "Optuna TPE, median": _optuna(lambda steps: pruners.MedianPruner()),
    "Optuna TPE, no pruning": _optuna(lambda steps: pruners.NopPruner()),
    "Syne Tune ASHA": _syne("ASHA"),
    "Syne Tune BOHB": _syne("BOHB"),
}
