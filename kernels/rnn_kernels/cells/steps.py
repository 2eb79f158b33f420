"""Emits the steps of a cell's program, for one group of sequences and one time step."""

from functools import partial
from typing import Any

from rnn_kernels.cells.arithmetic import evaluate
from rnn_kernels.cells.groups import Group
from rnn_kernels.cells.layouts import Place
from rnn_kernels.cells.program import Compute, Multiply
from rnn_kernels.codegen.flow import loop, prefetch
from rnn_kernels.codegen.matrices import Matrix, add_row
from rnn_kernels.codegen.products import Factors
from rnn_kernels.codegen.tracing import Value


def _vector(group: Group, name: str) -> Matrix:
    return group.context.weights["vectors"].at(group.context.program.vectors.index(name))


def sum_biases(group: Group) -> None:
    """Prepares what each product of the forward pass starts from."""
    context, hidden = group.context, group.context.extent.hidden
    for table, gates in context.program.biases.items():
        total = context.work[f"sum of {table}"]
        for gate, names in enumerate(gates):
            for j in loop(hidden, step=total.lanes):
                total[0, gate * hidden + j] = sum(_vector(group, name)[0, j] for name in names)
        block, size = group.tables[table].block, len(gates) * hidden
        group.biases[table] = group.layout.repeated(total, size, room=block)


def forward(group: Group, t: Value) -> None:
    """From the states before step t to those after it."""
    for step in group.context.program.forward:
        if isinstance(step, Multiply):
            _affine(group, step, t)
        else:
            kept = [slot for slot in step.stores if group.context.training]
            _compute(group, step, t, 0, [group.block(slot, t + 1) for slot in kept])


def backward(group: Group, t: Value, in_chunk: Value) -> None:
    """From the errors of the states after step t to its deltas, and the errors before it."""
    context = group.context
    for step in context.program.backward:
        if isinstance(step, Compute):
            kept = [slot for slot in step.loads.values() if slot.kind == "history"]
            _compute(group, step, t, in_chunk, [group.block(slot, t - 1) for slot in kept])
            continue
        ((stack, source),) = step.terms
        out, deltas = (group.block(slot, t, in_chunk) for slot in (step.out, source))
        senders, receivers = context.sizes(stack)
        term = Factors(deltas, context.work[f"stack {stack} transposed"], receivers)
        group.layout.multiply(out, [term], senders, out if step.plus else None)


def _affine(group: Group, step: Multiply, t: Value) -> None:
    assert step.plus
    context, out, plus = group.context, group.block(step.out, t), group.biases[step.plus.table]
    terms = []
    for stack, source in step.terms:
        weights, (senders, receivers) = context.weights[f"stack {stack}"], context.sizes(stack)
        if context.symbolic and source.table == "input":  # a symbol picks a row
            for n, row in group.layout.rows_to_fill(out, receivers):
                picked = weights.at(group.symbol(n, t))
                for j in loop(receivers, step=out.lanes):
                    row[0, j] = picked[0, j] + context.work[f"sum of {step.plus.table}"][0, j]
            plus = out
        else:
            terms.append(Factors(group.block(source, t), weights, senders))
    if terms:
        group.layout.multiply(out, terms, receivers, plus)


def _compute(group: Group, step: Compute, t: Value, in_chunk: Any, coming: list[Matrix]) -> None:
    """A long sequence's history outgrows the cache, so the `coming` step's is fetched now."""
    program, layout = group.context.program, group.layout
    blocks = {slot: group.block(slot, t, in_chunk) for slot in [*step.loads.values(), *step.stores]}
    constant = group.context.weights["vectors"].constant

    def fetch(place: Place, number: int) -> Value | None:
        operation, _, label = program.nodes[number]
        if number in program.included:
            return constant(-0.0)  # adding this compiles to nothing
        if operation == "constant":
            return constant(label)
        if operation == "weight":
            return layout.of_units(_vector(group, label), place)
        return blocks[step.loads[number]][place] if number in step.loads else None

    for place in layout.places():
        for block in coming:
            prefetch(block.at(*place).array, level=2)
        values = evaluate(program.nodes, list(step.stores.values()), partial(fetch, place))
        for slot, value in zip(step.stores, values, strict=True):
            blocks[slot][place] = layout.unpadded(value, place) if slot.kind == "delta" else value


def add_gradient(group: Group, out: dict[str, Matrix], start: Value, steps: Value) -> None:
    """Adds the matrices' gradients for one chunk of steps."""
    context, layout = group.context, group.layout
    for stack, source, table in context.program.outer_products:
        total, deltas, sizes = out[f"stack {stack}"], group.tables[table], context.sizes(stack)
        if context.symbolic and source.table == "input":
            for step in loop(steps):
                rows = layout.as_rows(deltas.at(step).block, sizes[1])
                for n in loop(group.count):
                    add_row(total.at(group.symbol(n, start + step)), rows.at(n), sizes[1])
        else:
            sent = group.tables[source.table].at(start + source.later)
            layout.add_outer(total, sent, deltas, steps, sizes)
