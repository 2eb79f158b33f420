"""The terms of a cell's equations. Arithmetic on them computes nothing: it is recorded in a graph.

Every term is a vector with one number for each hidden unit, except the input x and the matrices.
"""

import math
from collections.abc import Callable, Iterable
from numbers import Real
from typing import Any, NamedTuple, NoReturn

SUPPORTED = (
    "a cell has @ + - * / **, abs, and sigmoid, tanh, relu, softplus, exp, log, sqrt, maximum and "
    "minimum from rnn_kernels.cells"
)


class Node(NamedTuple):
    """One operation, on the results of earlier nodes."""

    operation: str
    operands: tuple[int, ...] = ()
    label: Any = None  # the name of a weight, the number of a state, or a constant's value


class Graph:
    """Nodes in the order of their making. Equal nodes are made once."""

    def __init__(self, nodes: Iterable[Node] = ()):
        self.nodes = list(nodes)
        self.numbers = {node: number for number, node in enumerate(self.nodes)}
        self.roles: dict[str, str] = {}  # how each weight has been used

    def term(self, operation: str, *operands: "Term", label: Any = None) -> "Term":
        node = Node(operation, tuple(term.number for term in operands), label)
        if node not in self.numbers:
            self.numbers[node] = len(self.nodes)
            self.nodes.append(node)
        return Term(self, self.numbers[node])

    def use(self, weight: str, role: str) -> None:
        if self.roles.setdefault(weight, role) != role:
            raise ValueError(
                f"wrong shape: w.{weight} is used as {self.roles[weight]} and as {role}"
            )

    def vector(self, x: Any, operation: str) -> "Term":
        """`x` as an operand with one number for each unit."""
        if isinstance(x, Real) and math.isfinite(x):
            return self.term("constant", label=float(x))
        if not isinstance(x, Term):
            found = x if isinstance(x, Real) else f"a value of type {type(x).__name__}"
            raise ValueError(
                f"{operation} got {found}; it takes finite numbers, states and weights from w"
            )
        if x.graph is not self:
            raise ValueError(f"{operation} got a term that was kept from another call of a cell")
        if x.node.operation == "input":
            raise ValueError(
                f"wrong shape: {operation} needs a number for each hidden unit, and x has one for "
                "each input; multiply it by a matrix first, as in w.W @ x"
            )
        if x.node.operation == "weight":
            self.use(x.node.label, "a vector")
        return x


def apply(operation: str, *operands: Any) -> "Term":
    """An operation on each unit by itself."""
    graphs = [x.graph for x in operands if isinstance(x, Term)]
    if not graphs:
        raise ValueError(f"{operation} needs a term of the cell; for plain numbers use `math`")
    return graphs[0].term(operation, *(graphs[0].vector(x, operation) for x in operands))


def _operator(symbol: str) -> tuple[Callable[..., "Term"], Callable[..., "Term"]]:
    return (lambda a, b: apply(symbol, a, b)), (lambda a, b: apply(symbol, b, a))


def _unsupported(what: str) -> Callable[..., Any]:
    def refuse(*_: Any, **__: Any) -> NoReturn:
        raise ValueError(f"{what} is not supported; {SUPPORTED}")

    return refuse


class Term:
    """A node of a graph, with arithmetic."""

    def __init__(self, graph: Graph, number: int):
        self.graph, self.number, self.node = graph, number, graph.nodes[number]

    __add__, __radd__ = _operator("+")
    __sub__, __rsub__ = _operator("-")
    __mul__, __rmul__ = _operator("*")
    __truediv__, __rtruediv__ = _operator("/")

    def __neg__(self) -> "Term":
        return apply("negative", self)

    def __pos__(self) -> "Term":
        return self

    def __abs__(self) -> "Term":
        return apply("abs", self)

    def __pow__(self, power: Any) -> "Term":
        if not isinstance(power, Real) or not (power == 0.5 or power in range(-16, 17)):
            raise ValueError("** is supported for the power 0.5, and whole powers up to 16")
        if power == 0.5:
            return sqrt(self)
        product: Any = math.prod([self] * abs(int(float(power))), start=self.graph.vector(1, "**"))
        return 1 / product if power < 0 else product

    def __matmul__(self, x: Any) -> "Term":
        if self.node.operation != "weight" or not isinstance(x, Term):
            self.__rmatmul__(x)
        of_input = x.node.operation == "input"
        self.graph.use(self.node.label, "a matrix for x" if of_input else "a matrix for the units")
        source = x if of_input else self.graph.vector(x, "@")
        return self.graph.term("@", source, label=self.node.label)

    def __rmatmul__(self, _: Any) -> NoReturn:
        raise ValueError(
            "wrong shape: @ takes one weight on its left and a vector on its right, as in w.U @ h; "
            "a factor or a sign goes outside brackets, as in r * (w.U @ h)"
        )

    def __array_ufunc__(self, function: Any, method: str, *operands: Any, **options: Any) -> "Term":
        """NumPy's numbers, and its functions where we have the same, work on terms too."""
        if function.__name__ == "matmul":
            self.__rmatmul__(None)
        if function.__name__ not in _FROM_NUMPY or method != "__call__" or options:
            _unsupported(f"numpy.{function.__name__}")()
        return apply(_FROM_NUMPY[function.__name__], *operands)

    def __array_function__(self, function: Any, *_: Any) -> Any:
        return _unsupported(f"numpy.{function.__name__}")()

    def __getattr__(self, name: str) -> Any:
        if name.startswith("_"):
            raise AttributeError(name)
        return _unsupported(f".{name}")()

    __lt__ = __le__ = __gt__ = __ge__ = __eq__ = __ne__ = _unsupported("comparison")
    __mod__ = __rmod__ = _unsupported("%")
    __floordiv__ = __rfloordiv__ = _unsupported("//")
    __rpow__ = _unsupported("a term as an exponent")
    __bool__ = _unsupported("`if` on a term")
    __getitem__ = __setitem__ = __iter__ = __len__ = _unsupported("indexing")
    __float__ = __array__ = _unsupported("a function from `math` or another library")


_FROM_NUMPY = {"add": "+", "subtract": "-", "multiply": "*", "divide": "/", "absolute": "abs"}
_FROM_NUMPY |= {name: name for name in ("tanh", "exp", "log", "sqrt", "maximum", "minimum")}
_FROM_NUMPY["negative"] = "negative"


def sigmoid(x: Term) -> Term:
    return apply("sigmoid", x)


def tanh(x: Term) -> Term:
    return apply("tanh", x)


def exp(x: Term) -> Term:
    return apply("exp", x)


def log(x: Term) -> Term:
    return apply("log", x)


def sqrt(x: Term) -> Term:
    return apply("sqrt", x)


def maximum(a: Term | float, b: Term | float) -> Term:
    return apply("maximum", a, b)


def minimum(a: Term | float, b: Term | float) -> Term:
    return apply("minimum", a, b)


def relu(x: Term) -> Term:
    return maximum(x, 0)


def softplus(x: Term) -> Term:
    """log(1 + exp x), in a form that cannot overflow."""
    positive = relu(x)
    return positive + log(1 + exp(x - 2 * positive))


def _above(a: Term, b: Term) -> Term:
    """1 where a > b, and 0 elsewhere."""
    return apply("above", a, b)


# For y = f(a, ...) and the loss's derivative d by y: its derivatives by the operands.
DERIVATIVES: dict[str, Callable[..., list[Term]]] = {
    "+": lambda d, y, a, b: [d, d],
    "-": lambda d, y, a, b: [d, -d],
    "*": lambda d, y, a, b: [d * b, d * a],
    "/": lambda d, y, a, b: [d / b, -(d / b) * y],
    "negative": lambda d, y, a: [-d],
    "abs": lambda d, y, a: [d * (_above(a, -a) - _above(-a, a))],
    "sigmoid": lambda d, y, a: [d * (y - y * y)],
    "tanh": lambda d, y, a: [d * (1 - y * y)],
    "exp": lambda d, y, a: [d * y],
    "log": lambda d, y, a: [d / a],
    "sqrt": lambda d, y, a: [d / (2 * y)],
    "maximum": lambda d, y, a, b: [d * _above(a, b), d - d * _above(a, b)],
    "minimum": lambda d, y, a, b: [d * _above(b, a), d - d * _above(b, a)],
}
