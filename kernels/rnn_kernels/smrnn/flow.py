"""Loops, branches and variables for traced code. A size is a Python int when it is compiled in."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from rnn_kernels import simd
from rnn_kernels.tracing import Array, Value, builder, convert, emitting_into

INDEX = ir.IntType(64)


def known(*sizes: Any) -> bool:
    return all(isinstance(size, int) for size in sizes)


def index(x: Any) -> Value:
    return convert(x, INDEX)


def least(a: Any, b: Any) -> Any:
    return min(a, b) if known(a, b) else simd.minimum(a, b)


class Variable:
    """A value that a run-time loop or branch changes. It ends up in a register."""

    def __init__(self, initial: Any):
        initial = index(initial) if known(initial) else initial
        self.model, self.slot = initial, cgutils.alloca_once(builder(), initial.ir.type)
        self.set(initial)

    def get(self) -> Value:
        return Value(builder().load(self.slot, typ=self.model.ir.type))

    def set(self, x: Any) -> None:
        builder().store(simd.full_like(self.model, x).ir, self.slot)


@contextmanager
def when(condition: Value) -> Iterator[None]:
    with builder().if_then(condition.ir):
        yield


def repeat(condition: Callable[[], Value]) -> Iterator[None]:
    """`for _ in repeat(condition)` is a run-time `while`."""
    b = builder()
    head, body, done = (b.append_basic_block(name) for name in ("head", "body", "done"))
    b.branch(head)
    b.position_at_end(head)
    b.cbranch(condition().ir, body, done)
    b.position_at_end(body)
    yield
    # Loops are shaped by hand; LLVM's unrolling would only add compile time.
    hints = [b.module.add_metadata([f"llvm.loop.{hint}"]) for hint in _LEAVE_ALONE]
    identity = b.module.add_metadata([b.function.name + head.name])
    identity.operands = (identity, *hints)
    b.branch(head).set_metadata("llvm.loop", identity)
    b.position_at_end(done)


_LEAVE_ALONE = ("unroll.disable", "disable_nonforced")


def loop(stop: Any, start: Any = 0, step: Any = 1) -> Iterator[Value]:
    """A run-time `range`, whose body is traced once."""
    counter = Variable(start)
    for _ in repeat(lambda: counter.get() < stop):
        yield counter.get()
        counter.set(counter.get() + step)


def each(stop: Any, step: int = 1) -> Iterator[Any]:
    """Unrolled if `stop` is known, and otherwise a run-time loop."""
    return iter(range(0, stop, step)) if known(stop) else loop(stop, step=step)


def pieces(total: Any, sizes: list[int]) -> Iterator[tuple[Any, int]]:
    """Cover `total` with pieces (start, size), the largest first. Each size is traced once."""
    start: Any = 0
    for size in sizes:
        stop = start + (total - start) // size * size
        for at in range(start, stop, size) if known(stop) else loop(stop, start, size):
            yield at, size
        start = stop


def subroutine(function: Callable[..., None], *arguments: Any) -> None:
    """Call `function` on arrays and integers without inlining it, so that it is compiled once."""
    values = [x.data if isinstance(x, Array) else index(x).ir for x in arguments]
    module = builder().module
    if (target := module.globals.get(function.__name__)) is None:
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        target = ir.Function(module, kind, function.__name__)
        target.linkage = "internal"
        target.attributes.add("noinline")
        with emitting_into(ir.IRBuilder(target.append_basic_block())):
            function(
                *(
                    Array(formal, x.element, ()) if isinstance(x, Array) else Value(formal)
                    for x, formal in zip(arguments, target.args, strict=True)
                )
            )
            builder().ret_void()
    builder().call(target, values)


@contextmanager
def subnormals_flushed() -> Iterator[None]:
    """Vanishing gradients pass through the subnormal numbers, which are slow on x86."""
    if not simd.X86:
        yield
        return
    b, word = builder(), ir.IntType(32)
    saved, changed = cgutils.alloca_once(b, word), cgutils.alloca_once(b, word)
    kind = ir.FunctionType(ir.VoidType(), [saved.type])
    read, write = (
        cgutils.get_or_insert_function(b.module, kind, f"llvm.x86.sse.{name}mxcsr")
        for name in ("st", "ld")
    )
    b.call(read, [saved])
    b.store(b.or_(b.load(saved), word(0x8040)), changed)  # flush to zero, denormals are zero
    b.call(write, [changed])
    yield
    b.call(write, [saved])
