"""Turns the nodes of a cell's graph into vector instructions."""

import math
import operator
from collections.abc import Callable

from rnn_kernels.cells.terms import Node
from rnn_kernels.codegen import elementary, simd
from rnn_kernels.codegen.tracing import Value

INSTRUCTIONS: dict[str, Callable[..., Value]] = {
    "+": operator.add,
    "-": operator.sub,
    "*": operator.mul,
    "/": operator.truediv,
    "negative": operator.neg,
    "abs": abs,
    "sigmoid": elementary.sigmoid,
    "tanh": elementary.tanh,
    "exp": elementary.exp,
    "log": lambda x: elementary.log10(x) * math.log(10),
    "sqrt": simd.sqrt,
    "maximum": simd.maximum,
    "minimum": simd.minimum,
    "above": lambda a, b: simd.select(a > b, simd.full_like(a, 1), 0),
}


def evaluate(
    nodes: list[Node], wanted: list[int], fetch: Callable[[int], Value | None]
) -> list[Value]:
    """The wanted nodes' values. `fetch` gives those that are at hand, and None for others."""
    values: dict[int, Value] = {}
    missing = set(wanted)
    for number in reversed(range(len(nodes))):
        if number in missing:
            value = fetch(number)
            if value is None:
                missing.update(nodes[number].operands)
            else:
                values[number] = value
    computed = missing - values.keys()
    for number in sorted(computed):
        operation, operands, _ = nodes[number]
        terms = [values[n] for n in operands]
        products = [n for n in operands if n in computed and nodes[n].operation == "*"]
        if operation in ("+", "-") and products:  # one fused instruction
            a, b = (values[n] for n in nodes[products[-1]].operands)
            if products[-1] == operands[1]:
                values[number] = simd.fma(a if operation == "+" else -a, b, terms[0])
            else:
                values[number] = simd.fma(a, b, terms[1] if operation == "+" else -terms[1])
        else:
            values[number] = INSTRUCTIONS[operation](*terms)
    return [values[number] for number in wanted]
