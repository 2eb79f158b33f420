"""The body of every kernel: the loops over epochs, batches and sequences."""

import math
from collections.abc import Iterator
from functools import partial
from typing import Any, Protocol

from llvmlite import ir

from rnn_kernels.codegen.flow import (
    Variable,
    cases,
    each,
    index,
    known,
    least,
    loop,
    repeat,
    subnormals_flushed,
    when,
)
from rnn_kernels.codegen.matrices import Matrix
from rnn_kernels.codegen.simd import select
from rnn_kernels.codegen.tracing import Array, Value, call, convert
from rnn_kernels.training import losses, optimisers
from rnn_kernels.training.memory import Places
from rnn_kernels.training.network import COPIES
from rnn_kernels.training.settings import LOSSES, Numbers
from rnn_kernels.training.vectors import Gradient, Vector


class Model(Protocol):
    """A network inside a kernel. It takes a batch in groups of up to `group` sequences."""

    parameters: Array  # the weights, and after them the trainer's vectors of the same size
    size: Any
    group: Any
    activations: Matrix  # of the outputs, as [sequence of the group][output]
    deltas: Matrix  # likewise: the loss's derivative by each activation

    def trained(self) -> Iterator[Any]:
        """Where each vector of weights starts, leaving out those that are only padding."""

    def forward(self, sequences: Array, count: Any, new_weights: Value) -> None:
        """Fills `activations` for the sequences with these numbers."""

    def backward(self, gradient: Array) -> None:
        """Adds the gradient that follows from `deltas`, for the sequences of the last `forward`."""


def matrices(array: Array, places: Places) -> dict[str, Matrix]:
    return {name: Matrix(array.at(start), stride) for name, (start, stride) in places.items()}


def run(task: str, model: Model, table: Array, numbers: Array, *arrays: Array) -> None:
    """Fills `table` with predictions, or trains towards it with the optimiser named `task`."""
    settings = Numbers(*(numbers[i] for i in range(len(Numbers._fields))))
    with subnormals_flushed():
        if task == "predict":
            _predict(model, settings, table, *arrays)
        else:
            _train(model, optimisers.FORMULAS[task], settings, table, *arrays)


def _outputs(
    model: Model, settings: Numbers, sequences: Array, count: Any, width: Value, fresh: Value
) -> Iterator[tuple[Any, losses.Loss]]:
    """Runs a group forward, and visits each of its rows once that holds the outputs."""
    model.forward(sequences, count, fresh)
    for row in each(count):
        for number in cases(index(settings.loss), range(len(LOSSES))):
            loss = losses.FORMULAS[LOSSES[number]]
            loss.activate(model.activations.at(row), width)
            yield row, loss


def _groups(model: Model, count: Value) -> Iterator[tuple[Value, Any]]:
    """The start and size of each group among `count` sequences."""
    single = known(model.group) and model.group == 1
    for first in loop(count, step=model.group):
        yield first, 1 if single else least(count - first, model.group)


def _predict(model: Model, settings: Numbers, outputs: Array, order: Array) -> None:
    count, width = outputs.shape
    for first, size in _groups(model, count):
        for row, _ in _outputs(model, settings, order.at(first), size, width, first == 0):
            for k in loop(width):
                outputs[first + row, k] = model.activations.scalar(row, k)


def _shuffle(state: Array, order: Array, count: Value) -> None:
    """Fisher-Yates, drawing from SplitMix64."""
    for i in loop(count, 1):
        state[0] = bits = state[0] + (0x9E3779B97F4A7C15 - 2**64)
        bits = (bits ^ bits >> 30) * (0xBF58476D1CE4E5B9 - 2**64)
        bits = (bits ^ bits >> 27) * (0x94D049BB133111EB - 2**64)
        j = (bits ^ bits >> 31) % (i + 1)
        order[i], order[j] = order[j], order[i]


def _rate(settings: Numbers, updates_done: Value, batches: Value) -> Value:
    rate = Variable(settings.learning_rate)
    with when(settings.cosine_epochs > 0):
        progress = updates_done / (settings.cosine_epochs * batches)
        rate.set(settings.learning_rate * (1 + call("cos", math.pi * progress)) / 2)
    return rate.get()


def _train(
    model: Model, optimiser: Any, settings: Numbers, targets: Array, shuffler: Array, curve: Array
) -> None:
    (count, width), order = targets.shape, shuffler.at(1)
    batch_size, real = index(settings.batch_size), partial(convert, element=targets.element)
    batches = (count + batch_size - 1) // batch_size
    weights, *state, room = (
        Vector(model.parameters, index(copy * model.size), model.trained) for copy in range(COPIES)
    )
    squares = Variable(convert(0, ir.DoubleType()))

    def backpropagate(batch: Array, size: Value, start: Value, factor: Any) -> None:
        share = factor / real(size)
        for first, members in _groups(model, size):
            group = batch.at(first)
            for row, loss in _outputs(model, settings, group, members, width, first == 0):
                for k in loop(width):
                    z = model.activations.scalar(row, k)
                    error = z - targets[group[row], k]
                    squares.set(squares.get() + error * error)
                    model.deltas[row, k] = loss.gain(z) * share * error
            model.backward(model.parameters.at(start))

    clip, decay, momentum = map(real, (settings.clip, settings.weight_decay, settings.momentum))
    epochs, limit = Variable(0), Variable(curve.shape[0])
    for _ in repeat(lambda: epochs.get() < limit.get()):
        _shuffle(shuffler, order, count)
        squares.set(0)
        for n in loop(batches):
            size = least(count - n * batch_size, batch_size)
            batch = partial(backpropagate, order.at(n * batch_size), size)
            done = (settings.epochs_done + epochs.get()) * batches + n
            step = optimisers.Step(real(_rate(settings, done, batches)), momentum, done + 1)
            optimiser(weights, Gradient(batch, weights, room, clip, decay), state, step)
        for vector in state:  # so that it makes no difference whether the kernel returns here
            vector.store_plainly()
        curve[epochs.get()] = mse = squares.get() / (count * width)
        epochs.set(epochs.get() + 1)
        limit.set(select((mse >= settings.stop_mse) & (mse < math.inf), limit.get(), 0))
