"""Symbols: stand-ins for numbers, which record the arithmetic that is done to them.

Call a plain function with symbols, and what it returns is its formula: a graph that can be compiled for many lanes
at once (`machine_code.py`). An operation on plain numbers is simply done. Truth values are 1 and 0.
"""

import functools
import math
import numbers
import weakref
from collections.abc import Callable, Iterable
from typing import Any, ClassVar, NamedTuple

import numpy as np

# A symbol or a float.
Value = Any


class AmbiguousError(TypeError):
    """Only Python itself can tell what a function means."""


class Symbol:
    """The result of an operation, which has NumPy's name for it, on some values.

    Attributes:
        detail: For an "input", its (array, row); for a "loop", a `Loop`; for a loop's "result", its index.
        level: The number of the innermost loop whose state it depends on; 0 if there is none.
    """

    __slots__ = ("__weakref__", "detail", "level", "operands", "operation")
    # These three belong to `tracing.py`, which fills them in.
    __array_ufunc__: ClassVar[Any]
    __array_function__: ClassVar[Any]
    __bool__: ClassVar[Any]
    shape, ndim, size = (), 0, 1

    def __init__(self, operation: str, operands: tuple[Value, ...] = (), detail: Any = None, level: int = 0) -> None:
        self.operation = operation
        self.operands = operands
        self.detail = detail
        self.level: int = max([level, *(each.level for each in operands if isinstance(each, Symbol))])

    def __repr__(self) -> str:
        return f"<symbol: {self.operation}>"


class Loop(NamedTuple):
    """Starting from the first operands of its symbol, `carried` becomes `following` until `done`, or `most` times."""

    carried: tuple[Symbol, ...]
    following: tuple[Value, ...]
    done: Value
    most: int


# Equal formulas are one object, so nothing is computed twice.
_KNOWN: "weakref.WeakValueDictionary[tuple[Any, ...], Symbol]" = weakref.WeakValueDictionary()
# What an operation gives back when its second operand is this number: its first.
_NEUTRAL = {"add": 0, "subtract": 0, "multiply": 1, "divide": 1}


_TRUTHS = ("less", "less_equal", "equal", "logical_and", "logical_or", "logical_not")


def identity(value: Value) -> Any:
    """Return a key that is equal for equal values. A symbol's own `==` builds a formula."""
    return id(value) if isinstance(value, Symbol) else value.hex()


def apply(operation: str, *values: Any) -> Value:
    """Return the value of a primitive operation."""
    operands = tuple(each if isinstance(each, Symbol) else float(each) for each in values)
    if operation in ("add", "multiply") and isinstance(operands[0], float):
        operands = operands[::-1]
    first, last = operands[0], operands[-1]
    if operation == "where" and (isinstance(first, float) or identity(operands[1]) == identity(last)):
        return operands[1] if isinstance(first, Symbol) or first else last
    if not any(isinstance(each, Symbol) for each in operands):
        with np.errstate(all="ignore"):
            return float(numeric(operation)(*operands))
    if isinstance(last, float) and last == _NEUTRAL.get(operation):
        return first
    if isinstance(last, float) and last == 0 and operation == "multiply":
        return 0.0
    if operation == "add" and all(getattr(each, "operation", "") in _TRUTHS for each in operands):
        raise AmbiguousError("It adds two truth values, which makes 2 of floats but True of arrays. Use float()")
    key = (operation, *map(identity, operands))
    if (symbol := _KNOWN.get(key)) is None:
        symbol = _KNOWN[key] = Symbol(operation, operands)
    return symbol


def numeric(operation: str) -> Callable[..., Any]:
    """Return the function of numbers that a primitive stands for."""
    own: dict[str, Callable[..., Any]] = {
        "erf": np.vectorize(math.erf),
        "power_of_two": np.exp2,
        "exponent": lambda x: np.frexp(x)[1] - 1,
    }
    return own.get(operation) or getattr(np, operation)


def _primitive(operation: str) -> Callable[..., Value]:
    return functools.partial(apply, operation)


where, floor, sqrt, exp, log = map(_primitive, ("where", "floor", "sqrt", "exp", "log"))
less, less_equal, equal, logical_or = map(_primitive, ("less", "less_equal", "equal", "logical_or"))
logical_not, divide = map(_primitive, ("logical_not", "divide"))

# Whole powers up to this one are products, which also serve negative numbers.
_LARGEST_PRODUCT = 64


def power(base: Value, exponent: Value) -> Value:
    """Return base ** exponent."""
    if isinstance(exponent, Symbol):
        return exp(exponent * log(base)) if not isinstance(base, Symbol) and base > 0 else apply("pow", base, exponent)
    if exponent < 0:
        return divide(1, power(base, -exponent))
    if exponent in (0, 0.5, 1):
        return 1.0 if exponent == 0 else base if exponent == 1 else sqrt(base)
    if exponent > _LARGEST_PRODUCT or exponent != int(exponent):
        return apply("pow", base, exponent) if float(exponent).is_integer() else exp(exponent * log(base))
    half = power(base, exponent // 2)
    return half * half * power(base, exponent % 2)


def _maximum(a: Value, b: Value) -> Value:
    return where(logical_or(less(a, b), _is_nan(b)), b, a)


def _minimum(a: Value, b: Value) -> Value:
    return where(logical_or(less(b, a), _is_nan(b)), b, a)


def _is_nan(x: Value) -> Value:
    return logical_not(equal(x, x))


def _trunc(x: Value) -> Value:
    return where(less(x, 0), -floor(-x), floor(x))


def _rint(x: Value) -> Value:
    """Round halves to the even neighbour."""
    up = floor(x + 0.5)
    return where(equal(up - x, 0.5), 2 * floor(up / 2), up)


_PRIMITIVES = (
    "add subtract multiply divide negative absolute floor sqrt less less_equal equal logical_and logical_or "
    "logical_not sin cos exp log tanh arcsin arccos arctan arctan2 sinh cosh expm1 log1p erf"
)
# NumPy's functions of single numbers, by name.
OPERATIONS: dict[str, Callable[..., Value]] = {name: _primitive(name) for name in _PRIMITIVES.split()} | {
    "power": power,
    "float_power": power,
    "maximum": _maximum,
    "minimum": _minimum,
    "isnan": _is_nan,
    "trunc": _trunc,
    "rint": _rint,
    "positive": lambda x: x,
    "conjugate": lambda x: x,
    "square": lambda x: x * x,
    "fabs": abs,
    "greater": lambda a, b: less(b, a),
    "greater_equal": lambda a, b: less_equal(b, a),
    "not_equal": lambda a, b: logical_not(equal(a, b)),
    "bitwise_and": _primitive("logical_and"),
    "bitwise_or": logical_or,
    "invert": logical_not,
    "isfinite": lambda x: less(abs(x), math.inf),
    "sign": lambda x: where(less(0, x), 1, where(less(x, 0), -1, x)),
    "copysign": lambda a, b: where(less(b, 0), -abs(a), abs(a)),
    "heaviside": lambda x, middle: where(less(0, x), 1, where(less(x, 0), 0, middle)),
    "ceil": lambda x: -floor(-x),
    "floor_divide": lambda a, b: floor(divide(a, b)),
    "remainder": lambda a, b: a - b * floor(divide(a, b)),
    "fmod": lambda a, b: a - b * _trunc(divide(a, b)),
    "tan": lambda x: divide(apply("sin", x), apply("cos", x)),
    "hypot": lambda a, b: sqrt(a * a + b * b),
    "log2": lambda x: log(x) / math.log(2),
    "log10": lambda x: log(x) / math.log(10),
    "deg2rad": lambda x: x * (math.pi / 180),
    "radians": lambda x: x * (math.pi / 180),
    "rad2deg": lambda x: x * (180 / math.pi),
    "degrees": lambda x: x * (180 / math.pi),
}


def _method(name: str, swapped: bool = False) -> Callable[..., Value]:
    def method(self: Symbol, *others: Any) -> Value:
        if not all(isinstance(each, Symbol | numbers.Real | np.bool_) for each in others):
            return NotImplemented  # An array then applies the operation to each of its entries.
        return OPERATIONS[name](*others, self) if swapped else OPERATIONS[name](self, *others)

    return method


_ARITHMETIC = {"add": "add", "sub": "subtract", "mul": "multiply", "truediv": "divide", "floordiv": "floor_divide"}
_ARITHMETIC |= {"mod": "remainder", "pow": "power", "and": "logical_and", "or": "logical_or"}
_OTHERS = {"neg": "negative", "pos": "positive", "abs": "absolute", "invert": "logical_not", "eq": "equal"}
_OTHERS |= {"round": "rint"}
_OTHERS |= {"ne": "not_equal", "lt": "less", "le": "less_equal", "gt": "greater", "ge": "greater_equal"}
for _dunder, _name in (_ARITHMETIC | _OTHERS).items():
    setattr(Symbol, f"__{_dunder}__", _method(_name))
for _dunder, _name in _ARITHMETIC.items():
    setattr(Symbol, f"__r{_dunder}__", _method(_name, swapped=True))
for _name in OPERATIONS:  # np.sin of an array of objects calls each one's `sin`.
    setattr(Symbol, _name, _method(_name))
setattr(Symbol, "__hash__", None)  # noqa: B010 (so that `x in {0, 1}` fails, and is not simply False)


def in_order(values: Iterable[Value], given: Callable[[Symbol], bool] = lambda symbol: False) -> list[Symbol]:
    """Return the symbols that some values need, each after its operands, without those that are `given`."""
    ordered, seen = [], set()
    waiting = [(value, False) for value in reversed(list(values))]
    while waiting:
        value, ready = waiting.pop()
        if ready:
            ordered.append(value)
        elif isinstance(value, Symbol) and id(value) not in seen and not given(value):
            seen.add(id(value))
            waiting += [(value, True), *((each, False) for each in reversed(value.operands))]
    return ordered


def loop(start: list[Value], definition: Loop) -> list[Value]:
    """Return what a loop carries when it ends. Whatever its body takes from outside becomes an operand too."""
    level, ends = definition.carried[0].level, (*definition.following, definition.done)
    inside = in_order(ends, lambda symbol: symbol.level < level)
    read = (*ends, *(operand for symbol in inside for operand in symbol.operands))
    outside = {id(each): each for each in read if isinstance(each, Symbol) and each.level < level}
    symbol = Symbol("loop", (*start, *outside.values()), definition)
    return [Symbol("result", (symbol,), index) for index in range(len(start))]


def listing(values: Iterable[Value]) -> tuple[Any, ...]:
    """Return plain data that is equal for equal formulas."""
    places: dict[int, int] = {}
    lines: list[Any] = []

    def add(values: Iterable[Value]) -> tuple[Any, ...]:
        values = list(values)
        for symbol in in_order(values, lambda symbol: id(symbol) in places):
            detail = symbol.detail
            if symbol.operation == "loop":
                detail = add([*detail.carried, *detail.following, detail.done]), detail.most
            lines.append((symbol.operation, names(symbol.operands), detail))
            places[id(symbol)] = len(lines)
        return names(values)

    def names(values: Iterable[Value]) -> tuple[Any, ...]:
        return tuple(places[id(each)] if isinstance(each, Symbol) else each.hex() for each in values)

    return add(values), *lines
