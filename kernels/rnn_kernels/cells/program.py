"""Derives a cell's backward pass, and orders both passes into matrix products and loops over units.

Matrices that multiply the same vector are stacked, so an LSTM's step is two products and one loop.
"""

from collections import defaultdict
from functools import lru_cache
from typing import NamedTuple

from rnn_kernels.cells.terms import DERIVATIVES, Graph, Node, Term

CHEAP = ("+", "-", "*", "negative", "abs", "maximum", "minimum")  # redone, rather than kept
FREE = ("constant", "weight")  # at hand everywhere


class Slot(NamedTuple):
    """Where a node's value is, for all units and sequences."""

    table: str  # its first word says for how many steps it is kept; see `Program.tables`
    gate: int = 0  # its position in a table that stacks several
    later: int = 0  # 1 for the next step's entry


class Stack(NamedTuple):
    """Matrices that multiply the same vectors, stored as one."""

    weights: tuple[str, ...]
    of_input: bool


class Multiply(NamedTuple):
    """out = stack @ source, or in the backward pass the stack's transpose."""

    stack: int
    out: Slot
    source: Slot
    add: bool = False


class Compute(NamedTuple):
    """A loop over the units, which evaluates nodes into slots from those that are at hand."""

    stores: dict[Slot, int]
    loads: dict[int, Slot]


class Product(NamedTuple):
    """One use of a stack."""

    stack: int
    source: int
    results: tuple[int, ...]


class Program:
    """The steps of both passes, for one time step.

    `tables` has the number of gates in each table. A "history" table keeps every step, a "delta"
    table the steps whose gradient has not been added yet, and the others only the present one.
    """

    def __init__(self, nodes: tuple[Node, ...], results: tuple[int, ...]):
        self.graph, self.results = Graph(nodes), results
        self.nodes = self.graph.nodes  # grows with the backward pass
        self.vectors = [node.label for node in nodes if node.operation == "weight"]
        self.stacks, self.products = _stacked(nodes)
        self.states = [f"history {k}" for k in range(len(results))]
        self.errors = [f"error {k}" for k in range(len(results))]
        self.tables = dict.fromkeys(self.states + self.errors, 1)
        self.stages: list[int] = []  # for each node, the products in its longest chain
        self.outer_products: list[tuple[int, Slot, str]] = []  # stack, source and delta table
        self.vector_deltas: dict[str, Slot] = {}

        derivatives = self._differentiate(len(nodes))
        self.kept = self._history(len(nodes), derivatives)
        self.forward = self._forward()
        self.backward = self._backward(derivatives)

    def _table(self, kind: str, gates: int = 1) -> str:
        name = f"{kind} {len(self.tables)}"
        self.tables[name] = gates
        return name

    def _differentiate(self, count: int) -> dict[int, int]:
        """For each node of the cell, the node of the loss's derivative by it (reverse mode).

        For an old state that leaves out the products, which `_backward` adds in place.
        """
        graph, derivatives = self.graph, dict[int, Term]()

        def add(number: int, term: Term) -> None:
            derivatives[number] = derivatives[number] + term if number in derivatives else term

        for k, result in enumerate(self.results):
            add(result, graph.term("error", label=k))
        for number in reversed(range(count)):
            operation, operands, _ = self.nodes[number]
            for n, product in enumerate(self.products):
                if product.source == number and operation not in ("input", "state"):
                    deltas = [derivatives[result] for result in product.results]
                    add(number, graph.term("@ back", *deltas, label=n))
            if operation in DERIVATIVES:
                terms = [Term(graph, n) for n in (number, *operands)]
                parts = DERIVATIVES[operation](derivatives[number], *terms)
                for operand, part in zip(operands, parts, strict=True):
                    if self.nodes[operand].operation != "constant":
                        add(operand, part)
        self.zero = graph.term("constant", label=0.0).number
        for number, (operation, operands, _) in enumerate(self.nodes):
            alike = [self.stages[n] for n in operands if (n < count) == (number < count)]
            self.stages.append(max(alike, default=0) + int(operation in ("@", "@ back")))
        self.count = count
        return {number: term.number for number, term in derivatives.items()}

    def _history(self, count: int, derivatives: dict[int, int]) -> dict[int, Slot]:
        """The values that the forward pass keeps for the backward one."""
        kept = {result: Slot(self.states[k], later=1) for k, result in enumerate(self.results)}
        fleeting = set[int]()  # nodes that cannot be redone, since the products' results are not kept
        for number, (operation, operands, label) in enumerate(self.nodes[:count]):
            if operation in ("state", "input"):
                kept[number] = Slot("input" if operation == "input" else self.states[label])
            elif operation == "@" or (operation in CHEAP and fleeting.intersection(operands)):
                fleeting.add(number)
        sources = {product.source for product in self.products}
        wanted = sources | set(derivatives.values())
        for number in reversed(range(len(self.nodes))):
            operation, operands, _ = self.nodes[number]
            if number not in wanted or number in kept:
                continue
            redone = number >= count or operation in CHEAP + FREE
            if redone and number not in fleeting | sources:
                wanted.update(operands)
            else:
                kept[number] = Slot(self._table("history"))
        return kept

    def _forward(self) -> list[Multiply | Compute]:
        old = {n: s for n, s in self.kept.items() if self.nodes[n].operation in ("state", "input")}
        stores = {slot: number for number, slot in self.kept.items() if number not in old}
        stores |= {Slot(self.states[k], later=1): n for k, n in enumerate(self.results)}
        steps: list[Multiply | Compute] = []
        loads = dict(old)
        for stage in range(max(self.stages[: self.count]) + 1):
            for stack, source, results in self.products:
                if self.stages[source] + 1 == stage:
                    table = self._table("product", len(results))
                    steps.append(Multiply(stack, Slot(table), self.kept[source]))
                    loads |= {number: Slot(table, gate) for gate, number in enumerate(results)}
            if due := {slot: n for slot, n in stores.items() if self.stages[n] == stage}:
                steps.append(Compute(due, dict(loads)))
                loads |= {number: slot for slot, number in due.items()}
        return steps

    def _delta_tables(self, derivatives: dict[int, int]) -> tuple[list[str], dict[Slot, int]]:
        """The table of each product's deltas, and every delta's node. Equal deltas share a slot."""
        tables: dict[tuple[int, ...], str] = {}

        def table_of(deltas: tuple[int, ...]) -> str:
            if deltas not in tables:
                tables[deltas] = self._table("delta", len(deltas))
            return tables[deltas]

        names = [table_of(tuple(derivatives[n] for n in p.results)) for p in self.products]
        for vector in self.vectors:
            delta = derivatives[self.graph.numbers[Node("weight", label=vector)]]
            deltas = next((deltas for deltas in tables if delta in deltas), (delta,))
            self.vector_deltas[vector] = Slot(table_of(deltas), deltas.index(delta))
        slots = {Slot(name, k): n for deltas, name in tables.items() for k, n in enumerate(deltas)}
        return names, slots

    def _backward(self, derivatives: dict[int, int]) -> list[Multiply | Compute]:
        deltas, stores = self._delta_tables(derivatives)
        steps: list[Multiply | Compute] = []
        loads = dict(self.kept)
        for k, table in enumerate(self.errors):
            loads[self.graph.numbers[Node("error", label=k)]] = Slot(table)
        into_states, errors = self._into_states(derivatives, deltas)
        last = max(self.stages[self.count :])
        for stage in range(last + 1):
            for number, (operation, _, n) in enumerate(self.nodes):
                if operation == "@ back" and self.stages[number] == stage:
                    loads[number] = Slot(self._table("product"))
                    steps.append(Multiply(self.products[n].stack, loads[number], Slot(deltas[n])))
            due = {slot: n for slot, n in stores.items() if self.stages[n] == stage}
            steps.append(Compute(due | errors if stage == last else due, dict(loads)))
            loads |= {number: slot for slot, number in due.items()}
        for product, table in zip(self.products, deltas, strict=True):
            self.outer_products.append((product.stack, self.kept[product.source], table))
        return steps + into_states

    def _into_states(
        self, derivatives: dict[int, int], deltas: list[str]
    ) -> tuple[list[Multiply], dict[Slot, int]]:
        """The errors of the old states: the products that add to them, and the nodes to start from.

        They take the place of the new states' errors, so they come last.
        """
        steps, stores = [], {}
        for k, table in enumerate(self.errors):
            state, error = self.graph.numbers.get(Node("state", label=k), -1), Slot(table)
            uses = [n for n, product in enumerate(self.products) if product.source == state]
            if state in derivatives or not uses:
                stores[error] = derivatives.get(state, self.zero)
            for n in uses:
                add = error in stores or n != uses[0]
                steps.append(Multiply(self.products[n].stack, error, Slot(deltas[n]), add))
        return steps, stores


def _stacked(nodes: tuple[Node, ...]) -> tuple[list[Stack], list[Product]]:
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


program_of = lru_cache(maxsize=64)(Program)
