"""Explicit vectors for kernels: float32 or float64, any number of lanes, one source for all CPUs.

    @jit
    def double(a):                                  # len(a) is a multiple of 8
        for i in range(0, len(a), 8):
            store(a, i, 2.0 * load(a, i, 8))

Vectors have + - * /, unary minus, `abs`, comparisons (which give masks, with & | ~) and `v[lane]`.
A scalar operand is converted to the vector's type. `lanes` must be a constant. Nothing checks
bounds, and nothing is reordered or fused unless you write `fma`.
"""

import operator
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.registry import cpu_target
from numba.core.typing.templates import AbstractTemplate, infer_global
from numba.extending import lower_builtin

from rnn_kernels.codegen.tracing import (
    Array,
    Value,
    Vector,
    alike,
    builder,
    call,
    convert,
    lowering,
    result_type,
    shaped,
    traced,
)

_TRIPLE, _, _FEATURES = cpu_target.target_context.codegen().magic_tuple()
X86 = _TRIPLE.startswith("x86_64")
VECTOR_BYTES = 64 if "+avx512f" in _FEATURES else 32 if "+avx2" in _FEATURES else 16
REGISTERS = 16 if X86 and VECTOR_BYTES < 64 else 32


@traced
def load(array: Array, index: Any, lanes: int) -> Value:
    """Neighbouring elements from `index`, which is a tuple or an offset into the flat array."""
    kind = shaped(array.element, lanes)
    pointer = builder().bitcast(array.address(index), kind.as_pointer())
    return Value(builder().load(pointer, align=1, typ=kind))


@traced
def store(array: Array, index: Any, x: Value) -> None:
    x = convert(x, array.element)
    builder().store(x.ir, builder().bitcast(array.address(index), x.ir.type.as_pointer()), align=1)


@traced
def splat(x: Any, lanes: int) -> Value:
    """A scalar in every lane. A Python float gives float64."""
    return convert(x, x.element if isinstance(x, Value) else ir.DoubleType(), lanes)


@traced
def full_like(model: Value, x: Any) -> Value:
    return convert(x, model.element, model.lanes)


@traced
def fma(a: Any, b: Any, c: Any) -> Value:
    """a * b + c, in one instruction where the CPU has one."""
    return call("fmuladd", a, b, c)


@traced
def sqrt(x: Value) -> Value:
    return call("sqrt", x)


@traced
def select(mask: Value, a: Any, b: Any) -> Value:
    """`a` where the mask is true, `b` elsewhere."""
    if not isinstance(a, Value) and not isinstance(b, Value):
        a = convert(a, ir.IntType(64) if isinstance(a + b, int) else ir.DoubleType())
    a, b = (convert(x, x.element, mask.lanes) for x in alike(a, b))
    return Value(builder().select(mask.ir, a.ir, b.ir))


@traced
def minimum(a: Any, b: Any) -> Value:
    """NaN in `a` is kept; NaN in `b` is ignored."""
    return select(b < a, b, a)


@traced
def maximum(a: Any, b: Any) -> Value:
    """NaN in `a` is kept; NaN in `b` is ignored."""
    return select(b > a, b, a)


def shuffle(a: Value, b: Value, lanes: Any) -> Value:
    """The chosen lanes of `a` followed by `b`. For traced code only."""
    lanes = list(lanes)
    return Value(builder().shuffle_vector(a.ir, b.ir, shaped(ir.IntType(32), len(lanes))(lanes)))


def lane_numbers(lanes: int) -> Value:
    """0, 1, 2 and so on. For traced code only."""
    return Value(ir.VectorType(ir.IntType(32), lanes)(list(range(lanes))))


def load_first(array: Array, count: Value, lanes: int) -> Value:
    """The first `count` elements, and then zeros; nothing beyond is read. For traced code only."""
    zeros, mask = convert(0, array.element, lanes), lane_numbers(lanes) < count
    operands = [array.data, ir.IntType(32)(1), mask.ir, zeros.ir]
    kind = ir.FunctionType(zeros.ir.type, [ir.PointerType(), *(x.type for x in operands[1:])])
    name = f"llvm.masked.load.v{lanes}f{zeros.bits}.p0"
    function = cgutils.get_or_insert_function(builder().module, kind, name)
    return Value(builder().call(function, operands))


@traced
def reduce_sum(x: Value) -> Value:
    assert x.lanes
    if x.lanes == 1:
        return x[0]
    if x.lanes % 2:
        return reduce_sum(shuffle(x, x, range(1, x.lanes))) + x[0]
    low, high = range(x.lanes // 2), range(x.lanes // 2, x.lanes)
    return reduce_sum(shuffle(x, x, low) + shuffle(x, x, high))


@traced
def reduce_any(mask: Value) -> Value:
    return Value(builder().bitcast(mask.ir, ir.IntType(mask.lanes))) != 0


def _teach_numba(operation: Any, *patterns: tuple) -> None:
    """Give vectors in kernels the operator that `Value` has in traced code."""

    @infer_global(operation)
    class Template(AbstractTemplate):
        def generic(self, kinds: tuple, _: Any) -> Any:
            for pattern in patterns:
                if len(kinds) == len(pattern) and all(map(isinstance, kinds, pattern)):
                    kinds = tuple(map(types.unliteral, kinds))
                    return result_type(operation, kinds)(*kinds)
            return None

    for pattern in patterns:
        lower_builtin(operation, *pattern)(lowering(operation))


_ARITHMETIC = [i + name for name in ("add", "sub", "mul", "truediv") for i in ("", "i")]
for _name in _ARITHMETIC + ["lt", "le", "gt", "ge", "eq", "ne"]:
    _pairs = (Vector, Vector), (Vector, types.Number), (types.Number, Vector)
    _teach_numba(getattr(operator, _name), *_pairs)
for _operation in (operator.and_, operator.or_, operator.iand, operator.ior):
    _teach_numba(_operation, (Vector, Vector))
for _unary in (operator.neg, operator.invert, abs):
    _teach_numba(_unary, (Vector,))
_teach_numba(operator.getitem, (Vector, types.Integer))
