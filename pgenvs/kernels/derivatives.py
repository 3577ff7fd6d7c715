"""The derivative of a formula, as another formula, by reverse-mode differentiation.

A branch has the derivative of the side that was taken. So a clip has 1 within and at its limits, and 0 beyond them.
"""

import math
from collections.abc import Callable, Iterable, Sequence

from .symbols import OPERATIONS, Loop, Symbol, Value, apply, divide, exp, in_order, log, loop, power, sqrt, where

# For each operation: from its result and its operands, the derivative in each operand. The others are constant.
_PARTIALS: dict[str, Callable[..., tuple[Value, ...]]] = {
    "add": lambda y, a, b: (1, 1),
    "subtract": lambda y, a, b: (1, -1),
    "multiply": lambda y, a, b: (b, a),
    "divide": lambda y, a, b: (divide(1, b), -y * divide(1, b)),
    "negative": lambda y, a: (-1,),
    "absolute": lambda y, a: (OPERATIONS["sign"](a),),
    "sqrt": lambda y, a: (where(y > 0, 0.5 / y, 0),),  # So that a length has slope 0 where it is 0.
    "pow": lambda y, a, b: (b * power(a, b - 1), where(y == 0, 0, y * log(a))),
    "exp": lambda y, a: (y,),
    "expm1": lambda y, a: (y + 1,),
    "log": lambda y, a: (1 / a,),
    "log1p": lambda y, a: (1 / (1 + a),),
    "sin": lambda y, a: (apply("cos", a),),
    "cos": lambda y, a: (-apply("sin", a),),
    "tanh": lambda y, a: (1 - y * y,),
    "sinh": lambda y, a: (apply("cosh", a),),
    "cosh": lambda y, a: (apply("sinh", a),),
    "arcsin": lambda y, a: (1 / sqrt(1 - a * a),),
    "arccos": lambda y, a: (-1 / sqrt(1 - a * a),),
    "arctan": lambda y, a: (1 / (1 + a * a),),
    "arctan2": lambda y, a, b: (b / (a * a + b * b), -a / (a * a + b * b)),
    "erf": lambda y, a: (2 / math.sqrt(math.pi) * exp(-a * a),),
}

# For a loop's symbol: the symbol, and the derivative of each result in each operand.
Jacobians = dict[int, tuple[Symbol, list[list[Value]]]]


def _varying(order: Iterable[Symbol], inputs: Iterable[Symbol]) -> set[int]:
    """Return the ids of the symbols that have a derivative in some input."""
    varying = set(map(id, inputs))
    for symbol in order:
        smooth = symbol.operation in _PARTIALS or symbol.operation in ("where", "loop", "result")
        if smooth and any(id(each) in varying for each in symbol.operands[symbol.operation == "where" :]):
            varying.add(id(symbol))
    return varying


def pull_back(
    outputs: Sequence[Value], weights: Sequence[Value], inputs: Sequence[Symbol], loops: Jacobians | None = None
) -> list[Value]:
    """Return the derivative of Σ weight·output in each input. `loops` keeps what several calls can share."""
    loops, given = {} if loops is None else loops, set(map(id, inputs))
    order = in_order(outputs, lambda symbol: id(symbol) in given)
    varying = _varying(order, inputs)
    bars: dict[int, Value] = {}
    # A side that was not taken may hold NaN, which a weight of 0 must not let through.
    behind_a_branch: set[int] = set()

    def add(operand: Value, term: Value, branched: bool) -> None:
        if id(operand) in varying:
            bars[id(operand)] = apply("add", bars.get(id(operand), 0.0), term)
            behind_a_branch.update([id(operand)] * branched)

    for output, weight in zip(outputs, weights, strict=True):
        add(output, weight, False)
    for symbol in reversed(order):
        bar, operands, branched = bars.get(id(symbol), 0.0), symbol.operands, id(symbol) in behind_a_branch
        if not isinstance(bar, Symbol) and bar == 0:
            continue
        if symbol.operation == "where":
            add(operands[1], where(operands[0], bar, 0), True)
            add(operands[2], where(operands[0], 0, bar), True)
            continue
        if symbol.operation == "result":
            operands = operands[0].operands
            partials: Sequence[Value] = _loop_jacobian(symbol.operands[0], varying, loops)[symbol.detail]
        else:
            partials = _PARTIALS[symbol.operation](symbol, *operands)
        for operand, partial in zip(operands, partials, strict=True):
            term = apply("multiply", bar, partial)
            add(operand, where(bar == 0, 0, term) if branched and isinstance(partial, Symbol) else term, branched)
    return [bars.get(id(each), 0.0) for each in inputs]


def _loop_jacobian(symbol: Symbol, varying: set[int], loops: Jacobians) -> list[list[Value]]:
    """Return the derivative of each of a loop's results in each operand, from a loop that carries those along."""
    if id(symbol) in loops:
        return loops[id(symbol)][1]
    body: Loop = symbol.detail
    k, level = len(body.carried), body.carried[0].level
    columns = [place for place, operand in enumerate(symbol.operands) if id(operand) in varying]
    outside = {place: symbol.operands[place] for place in columns if place >= k}
    entries = [(row, place) for row in range(k) for place in columns]
    J = {entry: Symbol("carried", detail=k + index, level=level) for index, entry in enumerate(entries)}
    following = {}
    for row, result in enumerate(body.following):
        slopes = pull_back([result], [1.0], [*body.carried, *outside.values()], loops)
        direct = dict(zip(outside, slopes[k:], strict=True))
        for place in columns:
            following[row, place] = sum((slopes[j] * J[j, place] for j in range(k)), direct.get(place, 0.0))
    start = [*symbol.operands[:k], *(float(row == place) for row, place in entries)]
    longer = Loop((*body.carried, *J.values()), (*body.following, *following.values()), body.done, body.most)
    found = dict(zip(entries, loop(start, longer)[k:], strict=True))
    jacobian = [[found.get((row, place), 0.0) for place in range(len(symbol.operands))] for row in range(k)]
    loops[id(symbol)] = symbol, jacobian
    return jacobian
