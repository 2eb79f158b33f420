"""A small code generator: Python functions that run once, at compile time, and emit LLVM.

A `@traced` function receives a `Value` for each run-time argument, and its arithmetic on them is
recorded as instructions. Its Python loops, lists and calls leave no trace, so they unroll and
inline for free. Kernels call it like any other function, and so do other traced functions.
"""

import inspect
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import wraps
from typing import Any

from llvmlite import ir
from numba import types
from numba.core import cgutils
from numba.core.errors import TypingError
from numba.core.registry import cpu_target
from numba.extending import intrinsic, models, register_model, typeof_impl

_SCALARS = {
    types.boolean: ir.IntType(1),
    types.int32: ir.IntType(32),
    types.int64: ir.IntType(64),
    types.float32: ir.FloatType(),
    types.float64: ir.DoubleType(),
}
_builders: list[ir.IRBuilder] = []  # guarded by Numba's compiler lock


def builder() -> ir.IRBuilder:
    if not _builders:
        raise TypeError("vector functions can only be called from compiled kernels")
    return _builders[-1]


@contextmanager
def emitting_into(into: ir.IRBuilder) -> Iterator[None]:
    _builders.append(into)
    try:
        yield
    finally:
        _builders.pop()


class Vector(types.Type):
    """Numba's type for `lanes` numbers held in registers. LLVM splits what the CPU cannot hold."""

    def __init__(self, dtype: types.Type, lanes: int):
        self.dtype, self.lanes = dtype, lanes
        super().__init__(f"Vector({dtype}x{lanes})")


@register_model(Vector)
class _VectorModel(models.PrimitiveModel):
    def __init__(self, manager: Any, vector: Vector):
        super().__init__(manager, vector, ir.VectorType(_SCALARS[vector.dtype], vector.lanes))


def shaped(element: ir.Type, lanes: int | None) -> ir.Type:
    return ir.VectorType(element, lanes) if lanes else element


def _arithmetic(real: str, whole: str, swap: bool = False) -> Callable[..., "Value"]:
    def method(self: "Value", other: Any) -> "Value":
        if not isinstance(other, Value | int | float):
            return NotImplemented
        a, b = alike(other, self) if swap else alike(self, other)
        return Value(getattr(builder(), real if a.real else whole)(a.ir, b.ir))

    return method


def _comparison(symbol: str) -> Callable[..., Any]:
    def method(self: "Value", other: Any) -> "Value":
        a, b = alike(self, other)
        real = builder().fcmp_unordered if symbol == "!=" else builder().fcmp_ordered
        return Value((real if a.real else builder().icmp_signed)(symbol, a.ir, b.ir))

    return method


class Value:
    """A number or a vector that exists at run time."""

    def __init__(self, value: ir.Value):
        self.ir = value
        self.lanes: int | None = getattr(value.type, "count", None)
        self.element: ir.Type = value.type.element if self.lanes else value.type
        self.real = not isinstance(self.element, ir.IntType)
        self.bits: int = getattr(self.element, "width", 32 if str(self.element) == "float" else 64)

    __add__ = __radd__ = _arithmetic("fadd", "add")
    __mul__ = __rmul__ = _arithmetic("fmul", "mul")
    __sub__, __rsub__ = _arithmetic("fsub", "sub"), _arithmetic("fsub", "sub", swap=True)
    __truediv__, __rtruediv__ = _arithmetic("fdiv", ""), _arithmetic("fdiv", "", swap=True)
    __floordiv__, __mod__ = _arithmetic("", "udiv"), _arithmetic("", "urem")  # of sizes, never < 0
    __and__, __or__, __xor__ = (_arithmetic("", name) for name in ("and_", "or_", "xor"))
    __lshift__, __rshift__ = _arithmetic("", "shl"), _arithmetic("", "lshr")
    __lt__, __le__, __gt__, __ge__ = map(_comparison, ("<", "<=", ">", ">="))
    __eq__, __ne__ = map(_comparison, ("==", "!="))

    def __neg__(self) -> "Value":
        return Value(builder().fneg(self.ir)) if self.real else 0 - self

    def __invert__(self) -> "Value":
        return self ^ -1

    def __abs__(self) -> "Value":
        return call("fabs", self)

    def __getitem__(self, lane: Any) -> "Value":
        return Value(builder().extract_element(self.ir, convert(lane, ir.IntType(32)).ir))

    def __bool__(self) -> bool:
        raise TypeError("a run-time value cannot steer Python's `if`; use `select` or `when`")


def convert(x: Any, element: ir.Type, lanes: int | None = None) -> Value:
    """`x` as the given kind of number; a scalar is repeated in every lane."""
    real, b = not isinstance(element, ir.IntType), builder()
    if not isinstance(x, Value):
        constant = ir.Constant(element, float(x) if real else int(x))
        return Value(ir.Constant(shaped(element, lanes), [constant] * lanes) if lanes else constant)
    if x.element != element:
        target = shaped(element, x.lanes)
        if x.real:
            cast = (b.fpext if x.bits == 32 else b.fptrunc) if real else b.fptosi
        elif x.bits == 1:
            cast = b.uitofp if real else b.zext
        else:
            cast = b.sitofp if real else b.sext if x.bits < element.width else b.trunc
        x = Value(cast(x.ir, target))
    if lanes and not x.lanes:
        empty = ir.Constant(shaped(element, lanes), ir.Undefined)
        first = b.insert_element(empty, x.ir, ir.IntType(32)(0))
        return Value(b.shuffle_vector(first, empty, shaped(ir.IntType(32), lanes)(None)))
    return x


def alike(*operands: Any) -> list[Value]:
    """Operands in one type. A vector's type wins: a float64 scalar never widens float32 lanes."""
    values = [x for x in operands if isinstance(x, Value)]
    if len({str(x.ir.type) for x in values if x.lanes}) > 1:
        raise TypingError(f"vectors of unlike types: {[str(x.ir.type) for x in values]}")
    model = max(values, key=lambda x: (bool(x.lanes), x.real, x.bits))
    return [convert(x, model.element, model.lanes) for x in operands]


def call(name: str, *operands: Any) -> Value:
    """One of LLVM's lane-wise intrinsic functions."""
    values = alike(*operands)
    x = values[0]
    name = f"llvm.{name}.{f'v{x.lanes}' if x.lanes else ''}{'f' if x.real else 'i'}{x.bits}"
    kind = ir.FunctionType(x.ir.type, [x.ir.type] * len(values))
    function = cgutils.get_or_insert_function(builder().module, kind, name)
    return Value(builder().call(function, [value.ir for value in values]))


class Array:
    """A C-contiguous array at run time. An index is a tuple, or one offset from the start."""

    def __init__(self, data: ir.Value, element: ir.Type, shape: tuple[Any, ...]):
        self.data, self.element, self.shape = data, element, shape

    def address(self, index: Any) -> ir.Value:
        if isinstance(index, tuple):
            offset = 0
            for size, position in zip(self.shape, index, strict=True):
                offset = offset * size + position
            index = offset
        offset = convert(index, ir.IntType(64)).ir
        return builder().gep(self.data, [offset], inbounds=True, source_etype=self.element)

    def at(self, index: Any) -> "Array":
        """The flat array that starts there."""
        return Array(self.address(index), self.element, ())

    def __getitem__(self, index: Any) -> Value:
        return Value(builder().load(self.address(index), typ=self.element))

    def __setitem__(self, index: Any, x: Any) -> None:
        builder().store(convert(x, self.element).ir, self.address(index))


def _wrap(context: Any, kind: types.Type, value: ir.Value) -> Any:
    if isinstance(kind, types.Literal):
        return kind.literal_value
    if isinstance(kind, types.NoneType | types.Omitted):
        return None
    if isinstance(kind, types.Array):
        if kind.layout != "C":
            raise TypingError(f"vector code needs a C-contiguous array, not {kind}")
        array = context.make_array(kind)(context, builder(), value)
        shape = tuple(map(Value, cgutils.unpack_tuple(builder(), array.shape)))
        return Array(array.data, context.get_data_type(kind.dtype), shape)
    if isinstance(kind, types.BaseTuple):
        members = cgutils.unpack_tuple(builder(), value, len(kind))
        items = [_wrap(context, *pair) for pair in zip(kind, members, strict=True)]
        return kind.instance_class(*items) if hasattr(kind, "instance_class") else tuple(items)
    return Value(value)


def _type_of(result: Any) -> types.Type:
    if result is None:
        return types.none
    if isinstance(result, tuple):
        return types.Tuple([_type_of(item) for item in result])
    dtype = next(kind for kind, element in _SCALARS.items() if element == result.element)
    return Vector(dtype, result.lanes) if result.lanes else dtype


def _unwrap(context: Any, into: ir.IRBuilder, result: Any) -> ir.Value:
    if isinstance(result, tuple):
        items = [_unwrap(context, into, item) for item in result]
        return context.make_tuple(into, _type_of(result), items)
    return context.get_dummy_value() if result is None else result.ir


def _trace(function: Callable, context: Any, into: ir.IRBuilder, kinds: Any, values: Any) -> Any:
    with emitting_into(into):
        return function(*(_wrap(context, *pair) for pair in zip(kinds, values, strict=True)))


def lowering(function: Callable) -> Callable:
    """`function` in the form in which Numba wants a code generator."""

    def generate(context: Any, into: ir.IRBuilder, signature: Any, values: Any) -> ir.Value:
        return _unwrap(context, into, _trace(function, context, into, signature.args, values))

    return generate


def result_type(function: Callable, kinds: Any) -> types.Type:
    """Found by a rehearsal, whose code is thrown away."""
    context = cpu_target.target_context
    shape = ir.FunctionType(ir.VoidType(), [context.get_value_type(kind) for kind in kinds])
    scratch = ir.Function(ir.Module(), shape, "rehearsal")
    into = ir.IRBuilder(scratch.append_basic_block())
    return _type_of(_trace(function, context, into, kinds, scratch.args))


def traced(function: Callable) -> Any:
    """Let kernels call `function`. Constants arrive as Python numbers, arrays as `Array`."""
    returns_nothing = function.__annotations__.get("return", ...) is None
    results: dict[tuple, types.Type] = {}

    @wraps(function)
    def typer(_: Any, *kinds: types.Type) -> Any:
        if kinds not in results:
            results[kinds] = types.none if returns_nothing else result_type(function, kinds)
        return results[kinds](*kinds), lowering(function)

    parameters = inspect.signature(function).parameters.values()
    first = inspect.Parameter("_", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    typer.__signature__ = inspect.Signature([first, *parameters])  # type: ignore[attr-defined]
    return _Traced(function, intrinsic(prefer_literal=True)(typer))


class _Traced:
    def __init__(self, function: Callable, compiled: Any):
        self.compiled = compiled
        wraps(function)(self)

    def __call__(self, *arguments: Any) -> Any:
        return self.__wrapped__(*arguments)  # type: ignore[attr-defined]


@typeof_impl.register(_Traced)
def _type_of_traced(function: _Traced, _: Any) -> types.Type:
    return cpu_target.typing_context.resolve_value_type(function.compiled)
