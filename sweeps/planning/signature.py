"""The parameters that a function or a command takes."""

import inspect
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from typing import Any, NamedTuple

from sweeps.code.bytecode import instructions
from sweeps.code.command import Command
from sweeps.code.objectives import is_objective_class, trial_parameter
from sweeps.code.program import Program, bare, options_of
from sweeps.protocol import Options

MAX_DECORATORS = 8


class Signature(NamedTuple):
    """What a spec may set, and what the engine supplies."""

    hints: dict[str, Any]  # of each parameter that a spec may set; None if it has no annotation
    defaults: dict[str, Any]
    supplied: tuple[str, ...]  # which of seed, keep, shard and Optuna's trial it takes
    open: bool  # whether it takes any name
    options: Options


def signature_of(program: Program) -> Signature:
    return _of_command(program.command) if program.command else _of_function(program.load())


def _of_command(command: Command) -> Signature:
    """A parameter that only a `{--name}` takes may be left unset, which is the same as null."""
    required = [name for name in command.placeholders if name != "seed"]
    optional = [name for name in command.flags if name not in ("seed", "*", *required)]
    hints, defaults = dict.fromkeys([*required, *optional]), dict.fromkeys(optional)
    return Signature(hints, defaults, ("seed",), "*" in command.flags, Options(check=command.check))


def _of_function(function: Callable[..., Any]) -> Signature:
    every = inspect.signature(function).parameters.values()
    named = {p.name: p for p in every if p.kind in (p.POSITIONAL_OR_KEYWORD, p.KEYWORD_ONLY)}
    options = options_of(function)
    if "seed" not in named and any(p.kind is p.VAR_KEYWORD for p in every):
        named |= _hidden_parameters(function)
    offered = {
        "seed": True,
        "keep": replace(options, reuse=False) != Options(),
        "shard": options.shards,
    }
    supplied = tuple(name for name, offer in offered.items() if offer and name in named)
    own = {name: p for name, p in named.items() if name not in supplied}
    if (trial := trial_parameter(function)) or is_objective_class(function):
        supplied += ("trial",)
        own.pop(trial.name if trial else "trial", None)
    return Signature(
        hints={name: _hint(function, p.annotation) for name, p in own.items()},
        defaults={name: p.default for name, p in own.items() if p.default is not p.empty},
        supplied=supplied,
        open=any(p.kind is p.VAR_KEYWORD for p in every),
        options=options,
    )


def _hidden_parameters(wrapper: Any, depth: int = 0) -> dict[str, inspect.Parameter]:
    """The `seed` of a function whose decorator passes on `**kwargs` and hides its signature."""
    wrapper = inspect.unwrap(wrapper)
    is_function = inspect.isfunction(wrapper)
    code = getattr(wrapper if is_function else type(wrapper).__call__, "__code__", None)
    if (
        not code
        or depth > MAX_DECORATORS
        or not any(step.opname == "CALL_FUNCTION_EX" for step in instructions(code))
    ):
        return {}
    if any(each == "seed" or (type(each) is tuple and "seed" in each) for each in code.co_consts):
        return {}  # it gives its own
    held = (
        inspect.getclosurevars(wrapper).nonlocals
        if is_function
        else getattr(wrapper, "__dict__", {})
    )
    for inner in filter(callable, held.values()):
        with suppress(TypeError, ValueError):  # it has no signature
            parameters = inspect.signature(inner).parameters
            if "seed" in parameters:
                return {"seed": parameters["seed"]}
            if found := _hidden_parameters(inner, depth + 1):
                return found
    return {}


def _hint(function: Callable[..., Any], annotation: Any) -> Any:
    if annotation is inspect.Parameter.empty:
        return None
    if not isinstance(annotation, str):
        return annotation
    try:
        return eval(annotation, getattr(inspect.unwrap(bare(function)), "__globals__", {}))
    except Exception:  # meant for a type checker alone
        return None
