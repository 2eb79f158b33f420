"""Derives a cell's backward pass, and orders both passes into matrix products and loops over units.

Matrices that multiply the same vector are stacked, so an LSTM's step is one product and one loop.
"""

from functools import lru_cache
from typing import NamedTuple

from rnn_kernels.cells.stacks import Product, affine_maps, stacked
from rnn_kernels.cells.terms import DERIVATIVES, Graph, Node, Term

CHEAP = ("+", "-", "*", "negative", "abs", "maximum", "minimum")  # redone, rather than kept
FREE = ("constant", "weight")  # at hand everywhere


class Slot(NamedTuple):
    """Where a node's value is, for all units and sequences."""

    table: str
    gate: int = 0  # its position in a table that stacks several
    later: int = 0  # 1 for the next step's entry

    @property
    def kind(self) -> str:
        """Says for how many steps the table is kept; see `Program`."""
        return self.table.split()[0]


class Multiply(NamedTuple):
    """out = plus + the sum of stack @ source; in the backward pass, with the stack's transpose."""

    out: Slot
    terms: tuple[tuple[int, Slot], ...]  # each stack and its source
    plus: Slot | None = None


class Compute(NamedTuple):
    """A loop over the units, which evaluates nodes into slots from those that are at hand."""

    stores: dict[Slot, int]
    loads: dict[int, Slot]


class Program:
    """The steps of both passes, for one time step.

    `tables` has the number of gates in each table. A "history" table keeps every step, a "delta"
    table the steps whose gradient has not been added yet, and the others only the present one.
    """

    def __init__(self, nodes: tuple[Node, ...], results: tuple[int, ...]):
        self.graph, self.results = Graph(nodes), results
        self.nodes = self.graph.nodes  # grows with the backward pass
        self.vectors = [node.label for node in nodes if node.operation == "weight"]
        self.stacks, self.products = stacked(nodes)
        self.states = [f"history {k}" for k in range(len(results))]
        self.errors = [f"error {k}" for k in range(len(results))]
        self.tables = dict.fromkeys(self.states + self.errors, 1)
        self.stages: list[int] = []  # for each node, the products in its longest chain
        self.outer_products: list[tuple[int, Slot, str]] = []  # stack, source and delta table
        self.vector_deltas: dict[str, Slot] = {}
        self.biases: dict[str, list[list[str]]] = {}  # the vectors that each gate of a table sums
        self.included: set[int] = set()  # nodes that a product has added already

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
        fleeting = set[int]()  # nodes that cannot be redone, as the products' results are not kept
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
        maps = affine_maps(self.nodes[: self.count], self.results, self.products)
        for stage in range(max(self.stages[: self.count]) + 1):
            for products, biases in maps:
                if max(self.stages[product.source] for product in products) + 1 == stage:
                    steps.append(step := self._affine(products, biases))
                    results = enumerate(products[-1].results)
                    loads |= {number: Slot(step.out.table, gate) for gate, number in results}
            if due := {slot: n for slot, n in stores.items() if self.stages[n] == stage}:
                steps.append(Compute(due, dict(loads)))
                loads |= {number: slot for slot, number in due.items()}
        return steps

    def _affine(self, products: list[Product], biases: list[list[int]]) -> Multiply:
        """The step that leaves each gate's whole sum where its last product's result would be."""
        out, start = (Slot(self._table(kind, len(biases))) for kind in ("product", "bias"))
        self.biases[start.table] = [[self.nodes[n].label for n in gate] for gate in biases]
        self.included.update(*biases, *(product.results for product in products[:-1]))
        return Multiply(out, tuple((p.stack, self.kept[p.source]) for p in products), start)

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
        last, ready = max(self.stages[self.count :]), dict[str, int]()
        for slot, n in stores.items():  # a table's gates are stored together, and in their order
            ready[slot.table] = max(ready.get(slot.table, 0), self.stages[n])
        for stage in range(last + 1):
            for number, (operation, _, n) in enumerate(self.nodes):
                if operation == "@ back" and self.stages[number] == stage:
                    loads[number] = Slot(self._table("product"))
                    term = self.products[n].stack, Slot(deltas[n])
                    steps.append(Multiply(loads[number], (term,)))
            due = {slot: n for slot, n in stores.items() if ready[slot.table] == stage}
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
                plus = error if error in stores or n != uses[0] else None
                steps.append(Multiply(error, ((self.products[n].stack, Slot(deltas[n])),), plus))
        return steps, stores


program_of = lru_cache(maxsize=64)(Program)
