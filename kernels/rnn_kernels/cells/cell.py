"""A cell as plain data: the equations that its function recorded."""

import inspect
import json
import traceback
from collections.abc import Callable
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, Self

from rnn_kernels.cells.terms import SUPPORTED, Graph, Node, Term

MOST_NODES = 1000  # compiling takes time in proportion


class Parameters:
    """A cell's `w`. A weight exists once it is named: a matrix before `@`, otherwise a vector."""

    def __init__(self, graph: Graph):
        self._graph = graph

    def __getattr__(self, name: str) -> Term:
        if name.startswith("_"):
            raise AttributeError(f"w.{name}: the name of a weight cannot start with _")
        return self._graph.term("weight", label=name)


@dataclass(frozen=True)
class Cell:
    """One time step of a recurrent layer. `trace` makes one from a function."""

    name: str
    nodes: tuple[Node, ...]
    results: tuple[int, ...]  # the node of each new state; the first is the layer's output
    keys: tuple[tuple[str, tuple[str, ...]], ...]  # each stored array, and the weights in it
    forget_gate: tuple[str, ...] = ()  # the biases of a gate that keeps the state as it nears 1
    input_gate: tuple[str, ...] = ()

    def shapes(self, inputs: int, hidden: int, outputs: int) -> dict[str, tuple[int, ...]]:
        """Of the stored arrays, for this cell under a linear output layer."""
        senders: dict[str, tuple[int, ...]] = {}
        for operation, operands, name in self.nodes:
            if operation == "@":
                of_input = self.nodes[operands[0]].operation == "input"
                senders[name] = (inputs if of_input else hidden,)
        own = {key: (len(names) * hidden, *senders.get(names[0], ())) for key, names in self.keys}
        return own | {"readout.weight": (outputs, hidden), "readout.bias": (outputs,)}

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> Self:
        fields = {name: _tuples(value) for name, value in json.loads(text).items()}
        fields["nodes"] = tuple(Node(*node) for node in fields["nodes"])
        return cls(**fields)


def _tuples(value: Any) -> Any:
    return tuple(map(_tuples, value)) if isinstance(value, list) else value


def trace(function: Callable[..., Any]) -> Cell:
    """The cell that `function(w, x, h, ...)` describes. Raises ValueError if it describes none.

    The function gets the weights, the input, and each state, and returns each new state. Further
    parameters with defaults keep them. It runs once, here.
    """
    name = getattr(function, "__name__", type(function).__name__)
    parameters = inspect.signature(function).parameters.values()
    names = [p.name for p in parameters if p.default is p.empty and p.kind < p.VAR_POSITIONAL]
    if len(names) < 3:
        raise ValueError(
            f"cell {name} takes ({', '.join(names)}); it must take the weights, the input and "
            f"each state, as in {name}(w, x, h)"
        )
    graph, count = Graph(), len(names) - 2
    states = [graph.term("state", label=n) for n in range(count)]
    try:
        returned = function(Parameters(graph), graph.term("input"), *states)
        results = list(returned) if isinstance(returned, tuple | list) else [returned]
        if len(results) != count or not all(isinstance(result, Term) for result in results):
            raise ValueError(f"it must return a new value for each state: {', '.join(names[2:])}")
        results = [graph.vector(result, "a new state") for result in results]
    except Exception as error:
        raise ValueError(f"cell {name}{_explained(error)}") from error
    nodes, numbers = _needed(graph.nodes, [result.number for result in results])
    if len(nodes) > MOST_NODES:
        raise ValueError(f"cell {name} has {len(nodes):,} operations; the limit is {MOST_NODES:,}")
    if Node("input") not in _needed(graph.nodes, _feeding_output(graph, results))[0]:
        raise ValueError(f"cell {name}: its output does not depend on the input {names[1]}")
    weights = dict.fromkeys(node.label for node in nodes if node.operation in ("weight", "@"))
    forget_gate = ("b_f",) if Node("weight", label="b_f") in nodes else ()
    return Cell(name, nodes, numbers, tuple((key, (key,)) for key in weights), forget_gate)


def _explained(error: Exception) -> str:
    """The last line of the user's code that ran, and what went wrong there."""
    frames = traceback.extract_tb(error.__traceback__)[1:]
    own = [frame for frame in frames if frame.filename == frames[0].filename]
    place = f" ({Path(own[-1].filename).name}, line {own[-1].lineno})" if own else ""
    code = f"\n    {own[-1].line}" if own and own[-1].line else ""
    if isinstance(error, ValueError):
        return f"{place}: {error}{code}"
    advice = f"; {SUPPORTED}" if isinstance(error, TypeError | NameError) else ""
    return f"{place}: {type(error).__name__}: {error}{advice}{code}"


def _feeding_output(graph: Graph, results: list[Term]) -> list[int]:
    """The new states on which the first depends, after any number of steps."""
    numbers = [results[0].number]
    for _ in results:
        read = [
            node.label for node in _needed(graph.nodes, numbers)[0] if node.operation == "state"
        ]
        numbers = [results[n].number for n in {0, *read}]
    return numbers


def _needed(nodes: list[Node], results: list[int]) -> tuple[tuple[Node, ...], tuple[int, ...]]:
    """Only the nodes on which the results depend, and the results' new numbers."""
    needed = set(results)
    for number in reversed(range(len(nodes))):
        if number in needed:
            needed.update(nodes[number].operands)
    new = {old: number for number, old in enumerate(sorted(needed))}
    kept = [nodes[n]._replace(operands=tuple(new[k] for k in nodes[n].operands)) for n in new]
    return tuple(kept), tuple(new[number] for number in results)
