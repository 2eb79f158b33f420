"""The compiled network: a cell's program run through time, under a linear output layer."""

from collections.abc import Iterator
from functools import cache
from typing import Any

from rnn_kernels.cells import memory, steps
from rnn_kernels.cells.cell import Cell
from rnn_kernels.cells.groups import Context, Group
from rnn_kernels.cells.program import Slot, program_of
from rnn_kernels.codegen.flow import least, loop, when
from rnn_kernels.codegen.jit import jit
from rnn_kernels.codegen.matrices import Matrix, add_row, transpose
from rnn_kernels.codegen.products import Factors
from rnn_kernels.codegen.simd import fma, select
from rnn_kernels.codegen.tracing import Array, Value, traced
from rnn_kernels.training import loops


class Model:
    """A cell as a `loops.Model`.

    The sequences of a group step together. One that has ended holds its state, and gets no error.
    """

    def __init__(self, variant: memory.Variant, training: bool, *arrays: Array):
        self.parameters, workspace, integers, *data = arrays
        cell = Cell.from_json(variant.cell)
        self.program = program = program_of(cell.nodes, cell.results)
        self.extent = extent = memory.Extent(*(integers[i] for i in range(8)))
        self.group, self.lanes = 1 if variant.single else extent.group, variant.lanes
        self.places, self.size = memory.parameters(program, variant, extent)
        rooms, _ = memory.workspace(program, variant, extent, training)
        self.weights = loops.matrices(self.parameters, self.places)
        self.work = loops.matrices(workspace, rooms)
        self.context = Context(program, variant, extent, training, self.weights, self.work, *data)

    def trained(self) -> Iterator[Any]:
        return loop(self.size, step=self.lanes)

    def forward(self, sequences: Array, count: Any, new_weights: Value) -> None:
        group, states = Group(self.context, sequences, count), self.program.states
        self.current, self.new_weights = group, new_weights
        layout, summary = group.layout, group.tables["summary"].block
        if not self.context.symbolic:
            layout.gather(group.tables["input"], group.sequence, self.extent.inputs, group.steps)
        group.clear("summary", *states)
        steps.sum_biases(group)
        for t in loop(group.steps):
            steps.forward(group, t)
            pairs = [(group.block(Slot(s), t), group.block(Slot(s), t + 1)) for s in states]
            with when(t >= group.shortest):
                for place in layout.places():
                    for old, new in pairs:
                        new[place] = select(group.running(t, place), new[place], old[place])
            with when(t >= group.first_read):
                for place in layout.places():
                    summary[place] = fma(group.share(t, place), pairs[0][1][place], summary[place])
        self._read_out(group)

    def _read_out(self, group: Group) -> None:
        """The output layer, from the summary of the states."""
        layout, extent, outputs = group.layout, self.extent, group.tables["outputs"].block
        self.activations = layout.by_sequence(outputs)
        self.deltas = layout.by_sequence(group.tables["output deltas"].block)
        for row in loop(layout.count):
            for k in loop(extent.outputs):
                self.activations[row, k] = self.weights["readout.bias"].scalar(0, k)
                self.deltas[row, k] = self.deltas.constant(0)[0]
        term = Factors(group.tables["summary"].block, self.weights["readout.weight"], extent.hidden)
        layout.multiply(outputs, [term], extent.outputs, outputs)

    def backward(self, gradient: Array) -> None:
        out, group, extent = loops.matrices(gradient, self.places), self.current, self.extent
        program, layout, tables = self.program, group.layout, group.tables
        with when(self.new_weights):
            self._transpose_weights()
        ones = tables["ones"]  # what a vector's deltas are multiplied by, to sum them
        for i in loop(extent.chunk * ones.jump, step=self.lanes):
            ones.block[0, i] = 1
        from_output, error = self._read_out_back(group, out), tables[program.errors[0]].block
        group.clear(*program.errors)
        totals = {s.table: self.work[f"sum of {s.table}"] for s in program.vector_deltas.values()}
        for total in totals.values():
            total.clear(1)

        for done in loop(group.steps, step=extent.chunk):
            count = least(group.steps - done, extent.chunk)
            start = group.steps - done - count
            for back in loop(count):
                t = start + count - 1 - back
                with when(t >= group.first_read):
                    for place in layout.places():
                        error[place] = fma(group.share(t, place), from_output[place], error[place])
                steps.backward(group, t, t - start)
            steps.add_gradient(group, out, start, count)
            for table, total in totals.items():
                sizes = 1, program.tables[table] * extent.hidden
                layout.add_outer(total, ones, tables[table], count, sizes)
        for n, vector in enumerate(program.vectors):
            table, gate, _ = program.vector_deltas[vector]
            add_row(out["vectors"].at(n), totals[table].at(0, gate * extent.hidden), extent.hidden)

    def _read_out_back(self, group: Group, out: dict[str, Matrix]) -> Matrix:
        """Adds the output layer's gradient. Returns the summary's error, which takes its place."""
        layout, (_, hidden, outputs, *_) = group.layout, self.extent
        summary, ones, deltas = (group.tables[n] for n in ("summary", "ones", "output deltas"))
        layout.add_outer(out["readout.weight"], summary, deltas, 1, (hidden, outputs))
        layout.add_outer(out["readout.bias"], ones, deltas, 1, (1, outputs))
        term = Factors(deltas.block, self.work["readout.weight transposed"], outputs)
        layout.multiply(summary.block, [term], hidden, None)
        return summary.block

    def _transpose_weights(self) -> None:
        sizes = {"readout.weight": (self.extent.hidden, self.extent.outputs)}
        for n, stack in enumerate(self.program.stacks):
            if not stack.of_input:
                sizes[f"stack {n}"] = self.context.sizes(n)
        for name, (senders, receivers) in sizes.items():
            transpose(self.work[f"{name} transposed"], self.weights[name], senders, receivers)


@traced
def _run(task: str, cell: str, layout: str, single: bool, lanes: int, arrays: tuple) -> None:
    model = Model(memory.Variant(cell, layout, single, lanes), task != "predict", *arrays[:6])
    loops.run(task, model, *arrays[6:])


@cache
def kernel(task: str, cell: str, layout: str, single: bool, lanes: int) -> Any:
    """The kernel for a `Variant`, which names its place in the cache: the equations are in it."""

    @jit(_nrt=False)
    def network(*arrays: Any) -> None:
        _run(task, cell, layout, single, lanes, arrays)

    return network
