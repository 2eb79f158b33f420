"""The compiled network: a cell's program run through time, under a linear output layer."""

from collections.abc import Iterator
from functools import cache, partial
from typing import Any

from rnn_kernels.cells import layouts, memory
from rnn_kernels.cells.arithmetic import evaluate
from rnn_kernels.cells.cell import Cell
from rnn_kernels.cells.layouts import Place, Table
from rnn_kernels.cells.program import Compute, Multiply, Slot, program_of
from rnn_kernels.codegen.flow import Variable, index, least, loop, when
from rnn_kernels.codegen.jit import jit
from rnn_kernels.codegen.matrices import Matrix, transpose
from rnn_kernels.codegen.simd import fma, maximum, minimum, select
from rnn_kernels.codegen.tracing import Array, Value, convert, traced
from rnn_kernels.training import loops


class Model:
    """A cell as a `loops.Model`.

    The sequences of a group step together. One that has ended holds its state, and gets no error.
    """

    def __init__(self, variant: memory.Variant, training: bool, *arrays: Array):
        self.parameters, workspace, integers, self.values, self.starts, self.first = arrays
        cell = Cell.from_json(variant.cell)
        self.variant, self.training = variant, training
        self.program = program = program_of(cell.nodes, cell.results)
        self.extent = extent = memory.Extent(*(integers[i] for i in range(8)))
        self.group, self.span = extent.group, memory.span(variant, extent.hidden)
        self.places, self.size = memory.parameters(program, variant, extent)
        self.weights = loops.matrices(self.parameters, self.places)
        self.work = loops.matrices(
            workspace, memory.workspace(program, variant, extent, training)[0]
        )
        self.symbolic = len(self.values.shape) == 1

    def trained(self) -> Iterator[Any]:
        return loop(self.size, step=self.variant.lanes)

    def _begin(self, sequences: Array, count: Value) -> None:
        """Lays out the tables for a group, and notes which steps of each sequence are read."""
        variant, extent, work = self.variant, self.extent, self.work
        self.sequences, self.count = sequences, count
        self.layout: layouts.Units | layouts.Sequences = (
            layouts.Units(count, extent.hidden, variant.lanes)
            if variant.layout == "units"
            else layouts.Sequences(extent.hidden, variant.lanes)
        )
        self.tables = {
            name: self.layout.table(work[name].array, memory.room(variant, name, size))
            for name, size in memory.table_sizes(self.program, variant, extent).items()
        }
        self.activations = self.layout.by_sequence(self.tables["outputs"].block)
        self.deltas = self.layout.by_sequence(self.tables["output deltas"].block)
        longest, shortest = Variable(0), Variable(extent.steps)
        for row in loop(self.layout.count):
            length = self._sequence(row)[1]
            first = select(extent.mean != 0, 0, length - 1)
            work["lengths"][0, row], work["firsts"][0, row] = length, first
            work["shares"][0, row] = 1 / convert(length - first, self.parameters.element)
            longest.set(maximum(longest.get(), length))
            shortest.set(minimum(shortest.get(), length))
        self.steps, self.shortest = longest.get(), shortest.get()
        self.first_read = select(extent.mean != 0, 0, self.shortest - 1)

    def _sequence(self, row: Any) -> tuple[Array, Value]:
        """Its values and length. Rows past the group's end repeat its last sequence."""
        n = self.sequences[least(row, self.count - 1)]
        start, end = self.starts[self.first[n]], self.starts[self.first[n + 1]]
        return self.values.at(start if self.symbolic else start * self.extent.inputs), end - start

    def _symbol(self, row: Value, t: Value) -> Value:
        symbols, length = self._sequence(row)
        return index(symbols[least(t, length - 1)])

    def _block(self, slot: Slot, t: Any, in_chunk: Any = 0) -> Matrix:
        kind, t = slot.table.split()[0], t + slot.later
        step = {"history": t if self.training else t & 1, "input": t, "delta": in_chunk}.get(
            kind, 0
        )
        return self.layout.from_unit(self.tables[slot.table].at(step).block, slot.gate * self.span)

    def _sizes(self, stack: int) -> tuple[Value, Value]:
        """Its senders and receivers."""
        weights, of_input = self.program.stacks[stack]
        return self.extent.inputs if of_input else self.extent.hidden, len(weights) * self.span

    def _clear(self, *blocks: Matrix) -> None:
        for place in self.layout.places():
            for block in blocks:
                block[place] = 0

    def _share(self, t: Value, place: Place) -> Value:
        """How much of the state after step t the output layer reads."""
        first, length, share = (
            self.layout.of_sequences(self.work[name], place)
            for name in ("firsts", "lengths", "shares")
        )
        return select((first <= t) & (length > t), share, 0)

    def _compute(self, step: Compute, t: Value, in_chunk: Any = 0) -> None:
        nodes, vectors = self.program.nodes, self.weights["vectors"]
        blocks = {
            slot: self._block(slot, t, in_chunk) for slot in [*step.loads.values(), *step.stores]
        }

        def fetch(place: Place, number: int) -> Value | None:
            operation, _, label = nodes[number]
            if operation == "constant":
                return vectors.constant(label)
            if operation == "weight":
                return self.layout.of_units(vectors.at(self.program.vectors.index(label)), place)
            return blocks[step.loads[number]][place] if number in step.loads else None

        for place in self.layout.places():
            values = evaluate(nodes, list(step.stores.values()), partial(fetch, place))
            for slot, value in zip(step.stores, values, strict=True):
                is_delta = slot.table.startswith("delta")
                blocks[slot][place] = self.layout.unpadded(value, place) if is_delta else value

    def _multiply(self, step: Multiply, t: Value) -> None:
        out, weights = self._block(step.out, t), self.weights[f"stack {step.stack}"]
        sizes = self._sizes(step.stack)
        if self.symbolic and step.source.table == "input":  # a symbol picks a row
            for row in loop(self.count):
                picked = weights.at(self._symbol(row, t))
                for j in loop(sizes[1], step=out.lanes):
                    out[row, j] = picked[0, j]
        else:
            self.layout.multiply(out, weights, self._block(step.source, t), sizes, add=False)

    def forward(self, sequences: Array, count: Any, new_weights: Value) -> None:
        self._begin(sequences, count)
        self.new_weights = new_weights
        layout, extent, states = self.layout, self.extent, self.program.states
        summary = self.tables["summary"].block
        if not self.symbolic:
            layout.gather(self.tables["input"], self._sequence, extent.inputs, self.steps)
        self._clear(summary, *(self.tables[state].block for state in states))
        for t in loop(self.steps):
            for step in self.program.forward:
                if isinstance(step, Compute):
                    self._compute(step, t)
                else:
                    self._multiply(step, t)
            pairs = [(self._block(Slot(s), t), self._block(Slot(s), t + 1)) for s in states]
            with when(t >= self.shortest):
                for place in layout.places():
                    running = layout.of_sequences(self.work["lengths"], place) > t
                    for old, new in pairs:
                        new[place] = select(running, new[place], old[place])
            with when(t >= self.first_read):
                for place in layout.places():
                    summary[place] = fma(self._share(t, place), pairs[0][1][place], summary[place])

        sizes, outputs = (extent.hidden, extent.outputs), self.tables["outputs"].block
        for row in loop(layout.count):
            for k in loop(extent.outputs):
                self.activations[row, k] = self.weights["readout.bias"].scalar(0, k)
                self.deltas[row, k] = self.deltas.constant(0)[0]
        layout.multiply(outputs, self.weights["readout.weight"], summary, sizes, add=True)

    def backward(self, gradient: Array) -> None:
        out, layout, extent = loops.matrices(gradient, self.places), self.layout, self.extent
        program, tables, work = self.program, self.tables, self.work
        with when(self.new_weights):
            self._transpose_weights()
        ones = tables["ones"]
        for i in loop(extent.chunk * ones.jump, step=self.variant.lanes):
            ones.block[0, i] = 1

        summary, deltas = tables["summary"], tables["output deltas"]
        layout.add_outer(out["readout.weight"], summary, deltas, 1, (extent.hidden, extent.outputs))
        layout.add_outer(out["readout.bias"], ones, deltas, 1, (1, extent.outputs))
        # From here on the summary's room holds its error.
        weights, sizes = work["readout.weight transposed"], (extent.outputs, extent.hidden)
        layout.multiply(summary.block, weights, deltas.block, sizes, add=False)

        errors = [tables[name].block for name in program.errors]
        self._clear(*errors)
        summed = {
            slot.table: work[f"sum of {slot.table}"] for slot in program.vector_deltas.values()
        }
        for total in summed.values():
            total.clear(1)
        for done in loop(self.steps, step=extent.chunk):
            steps = least(self.steps - done, extent.chunk)
            start = self.steps - done - steps
            for back in loop(steps):
                self._step_back(start + steps - 1 - back, steps - 1 - back)
            for stack, source, table in program.outer_products:
                self._add_outer(out[f"stack {stack}"], stack, source, tables[table], start, steps)
            for table, total in summed.items():
                sizes = 1, program.tables[table] * self.span
                layout.add_outer(total, ones, tables[table], steps, sizes)
        for n, vector in enumerate(program.vectors):
            table, gate, _ = program.vector_deltas[vector]
            row, total = out["vectors"].at(n), summed[table].at(0, gate * self.span)
            for unit in loop(extent.hidden):
                row[0, unit] = row.scalar(0, unit) + total.scalar(0, unit)

    def _transpose_weights(self) -> None:
        sizes = {"readout.weight": (self.extent.hidden, self.extent.outputs)}
        for n, stack in enumerate(self.program.stacks):
            if not stack.of_input:
                sizes[f"stack {n}"] = self._sizes(n)
        for name, (senders, receivers) in sizes.items():
            transpose(self.work[f"{name} transposed"], self.weights[name], senders, receivers)

    def _step_back(self, t: Value, in_chunk: Value) -> None:
        error, from_output = (
            self.tables[name].block for name in (self.program.errors[0], "summary")
        )
        with when(t >= self.first_read):
            for place in self.layout.places():
                error[place] = fma(self._share(t, place), from_output[place], error[place])
        for step in self.program.backward:
            if isinstance(step, Compute):
                self._compute(step, t, in_chunk)
            else:
                out, deltas = (self._block(slot, t, in_chunk) for slot in (step.out, step.source))
                weights = self.work[f"stack {step.stack} transposed"]
                self.layout.multiply(out, weights, deltas, self._sizes(step.stack)[::-1], step.add)

    def _add_outer(
        self, out: Matrix, stack: int, source: Slot, deltas: Table, start: Value, steps: Value
    ) -> None:
        """Adds a stack's gradient for one chunk of steps."""
        sizes = self._sizes(stack)
        if self.symbolic and source.table == "input":
            for row in loop(self.count):
                for step in loop(steps):
                    picked, delta = out.at(self._symbol(row, start + step)), deltas.at(step).block
                    for j in loop(sizes[1], step=out.lanes):
                        picked[0, j] += delta[row, j]
        else:
            sent = self.tables[source.table].at(start + source.later)
            self.layout.add_outer(out, sent, deltas, steps, sizes)


@traced
def _run(task: str, cell: str, layout: str, lanes: int, arrays: tuple) -> None:
    model = Model(memory.Variant(cell, layout, lanes), task != "predict", *arrays[:6])
    loops.run(task, model, *arrays[6:])


@cache
def kernel(task: str, cell: str, layout: str, lanes: int) -> Any:
    """The kernel for a `Variant`, which names its place in the cache: the equations are in it."""

    @jit(_nrt=False)
    def network(*arrays: Any) -> None:
        _run(task, cell, layout, lanes, arrays)

    return network
