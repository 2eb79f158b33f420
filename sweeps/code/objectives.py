"""Tells an Optuna objective from other functions, and calls one, without importing Optuna.

It is any callable that requires a parameter named `trial` or annotated as Optuna's `Trial`, or a
class whose instances are such callables. A spec's parameters then go to the class.
"""

import inspect
import re
from collections.abc import Callable, Mapping
from typing import Any

from sweeps.code.program import bare

_ANNOTATION = re.compile(r"optuna\.([\w.]+\.)?(Base)?Trial")


def trial_parameter(function: Callable[..., Any]) -> inspect.Parameter | None:
    for parameter in inspect.signature(function).parameters.values():
        is_single = parameter.kind not in (parameter.VAR_POSITIONAL, parameter.VAR_KEYWORD)
        takes_trial = parameter.name == "trial" or _is_trial(parameter.annotation)
        if is_single and takes_trial and parameter.default is parameter.empty:
            return parameter
    return None


def is_objective_class(function: Callable[..., Any]) -> bool:
    kind = bare(function)
    return inspect.isclass(kind) and trial_parameter(kind.__call__) is not None


def call(objective: Callable[..., Any], trial: Any, keywords: Mapping[str, Any]) -> Any:
    if is_objective_class(objective):
        return objective(**keywords)(trial)
    parameter = trial_parameter(objective)
    if parameter and parameter.kind is parameter.POSITIONAL_ONLY:
        return objective(trial, **keywords)
    return objective(**{parameter.name if parameter else "trial": trial}, **keywords)


def _is_trial(annotation: Any) -> bool:
    if inspect.isclass(annotation):
        annotation = f"{annotation.__module__}.{annotation.__name__}"
    return isinstance(annotation, str) and bool(_ANNOTATION.fullmatch(annotation))
