"""Loops, branches and variables for traced code. A size is a Python int when it is compiled in."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise, zip_longest
from typing import Any

from llvmlite import ir
from numba.core import cgutils

from rnn_kernels.codegen import simd
from rnn_kernels.codegen.tracing import Array, Value, builder, convert, emitting_into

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


def together(stop: Any, step: int = 1) -> Iterator[Any]:
    """`each`, for independent rounds without branches. Unrolled rounds advance side by side.

    A processor looks only so far ahead, and one long chain of dependent work fills its view.
    """
    if not known(stop):
        yield from loop(stop, step=step)
        return
    code = builder().block.instructions
    marks = [len(code)]
    for i in range(0, stop, step):
        yield i
        marks.append(len(code))
    rounds = [code[start:end] for start, end in pairwise(marks)]
    code[marks[0] :] = [x for stage in zip_longest(*rounds) for x in stage if x is not None]


def cases(number: Value, choices: Iterable[int]) -> Iterator[int]:
    """A run-time `match`. The body is traced for each choice, and runs for the one that holds."""
    b = builder()
    done = b.append_basic_block("done")
    switch = b.switch(number.ir, done)
    for choice in choices:
        b.position_at_end(b.append_basic_block("case"))
        switch.add_case(choice, b.block)
        yield choice
        b.branch(done)
    b.position_at_end(done)


def pieces(total: Any, largest: int, limit: Value | None = None) -> Iterator[tuple[Any, int]]:
    """Cover `total` with pieces (start, size). At run time, each size is traced once.

    Small pieces are slow, so with at most four, ten is 4 + 3 + 3 and not 4 + 4 + 2.
    `limit` lowers `largest` at run time.
    """
    if known(total):
        count = -(-total // largest)
        bounds = [total * n // count for n in range(count + 1)]
        yield from ((start, stop - start) for start, stop in pairwise(bounds))
        return
    done, most = Variable(0), largest if limit is None else limit
    for _ in repeat(lambda: done.get() < total):
        start = done.get()
        left = total - start
        size = simd.select(left <= most, left, least((left + 1) // 2, most))
        for choice in cases(size, range(1, largest + 1)):
            yield start, choice
        done.set(start + size)


def prefetch(array: Array, level: int = 1) -> None:
    """Start fetching an array's first line into that level of the cache. It need not exist."""
    word = ir.IntType(32)
    kind = ir.FunctionType(ir.VoidType(), [ir.PointerType(), word, word, word])
    function = cgutils.get_or_insert_function(builder().module, kind, "llvm.prefetch.p0")
    builder().call(function, [array.data, word(0), word(4 - level), word(1)])  # to read, as data


def afresh(x: Any) -> Any:
    """The same array or integer, disguised, so that LLVM computes nothing from it in advance.

    It would otherwise move such work out of loops and branches, and run out of registers.
    """
    if known(x):
        return x
    plain = x.data if isinstance(x, Array) else x.ir
    new = builder().asm(ir.FunctionType(plain.type, [plain.type]), "", "=r,0", [plain], True)
    return Array(new, x.element, x.shape) if isinstance(x, Array) else Value(new)


def subroutine(function: Callable[..., None], *arguments: Any) -> None:
    """Call `function` on arrays and integers without inlining it.

    It is compiled once for each choice of the arguments that are Python ints.
    """
    name = ".".join([function.__name__, *(str(x) if known(x) else "_" for x in arguments)])
    values = [x.data if isinstance(x, Array) else index(x).ir for x in arguments if not known(x)]
    module = builder().module
    if (target := module.globals.get(name)) is None:
        kind = ir.FunctionType(ir.VoidType(), [value.type for value in values])
        target = ir.Function(module, kind, name)
        target.linkage = "internal"
        target.attributes.add("noinline")
        formals = iter(target.args)

        def inside(x: Any) -> Any:
            if isinstance(x, Array):
                return Array(next(formals), x.element, ())
            return x if known(x) else Value(next(formals))

        with emitting_into(ir.IRBuilder(target.append_basic_block())):
            function(*map(inside, arguments))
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
    saved.align = 64  # aligns the whole stack frame, so that no spilled vector spans two lines
    b.call(read, [saved])
    b.store(b.or_(b.load(saved), word(0x8040)), changed)  # flush to zero, denormals are zero
    b.call(write, [changed])
    yield
    b.call(write, [saved])
