"""Finds the matrix products of a cell that can be done as one."""

from collections import Counter, defaultdict
from collections.abc import Sequence
from typing import NamedTuple

from rnn_kernels.cells.terms import Node


class Stack(NamedTuple):
    """Matrices that multiply the same vectors, stored as one. Each is a gate of the stack."""

    weights: tuple[str, ...]
    of_input: bool


class Product(NamedTuple):
    """One use of a stack: the node that it multiplies, and the node of each gate's result."""

    stack: int
    source: int
    results: tuple[int, ...]


class AffineMap(NamedTuple):
    """W x + U h + b for several gates: one or two products, and the nodes of each gate's biases."""

    products: list[Product]
    biases: list[list[int]]


def stacked(nodes: Sequence[Node]) -> tuple[list[Stack], list[Product]]:
    """The cell's stacks, and their uses."""
    uses: dict[str, dict[int, int]] = defaultdict(dict)  # each matrix's result for each source
    for number, (operation, operands, name) in enumerate(nodes):
        if operation == "@":
            uses[name][operands[0]] = number
    alike: dict[tuple[int, ...], list[str]] = defaultdict(list)
    for name, results in uses.items():
        alike[tuple(sorted(results))].append(name)
    stacks, products = list[Stack](), []
    for sources, names in alike.items():
        for source in sources:
            products.append(Product(len(stacks), source, tuple(uses[n][source] for n in names)))
        stacks.append(Stack(tuple(names), nodes[sources[0]].operation == "input"))
    return stacks, products


def _sums(nodes: Sequence[Node], results: Sequence[int]) -> list[int]:
    """For each node, the last of the additions that are its only use; or else the node itself."""
    uses = Counter([*results, *(operand for node in nodes for operand in node.operands)])
    sums = list(range(len(nodes)))
    for number in reversed(range(len(nodes))):
        for operand in nodes[number].operands:
            if nodes[number].operation == "+" and uses[operand] == 1:
                sums[operand] = sums[number]
    return sums


def affine_maps(
    nodes: Sequence[Node], results: Sequence[int], products: list[Product]
) -> list[AffineMap]:
    """Joins the input's product to one that is added to it gate by gate, and finds the biases."""
    sums = _sums(nodes, results)
    biases: dict[int, list[int]] = defaultdict(list)
    for number, node in enumerate(nodes):
        if node.operation == "weight":
            biases[sums[number]].append(number)

    def gates(product: Product) -> list[int]:
        return [sums[number] for number in product.results]

    of_input = next(p for p in products if nodes[p.source].operation == "input")
    others = [product for product in products if product != of_input]
    partners = [product for product in others if gates(product) == gates(of_input)][:1]
    groups = [[of_input, *partners], *([product] for product in others if product not in partners)]
    return [AffineMap(group, [biases.pop(n, []) for n in gates(group[0])]) for group in groups]
