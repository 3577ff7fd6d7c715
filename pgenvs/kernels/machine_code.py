"""Turn a formula of one lane into a loop over lanes, in LLVM's vector instructions."""

import functools
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from llvmlite import binding, ir

from .elementary import EXPANSIONS
from .intrinsics import LLVM_LOCK, of_a_number, this_processor
from .symbols import Loop, Symbol, Value, apply, in_order, listing
from .table import ADDRESS, ENTRY_SIZE, LANES

# So many lanes share each instruction. LLVM splits them over as many registers as this processor needs.
WIDTH = 16

_DOUBLE, _WHOLE, _INDEX, _FLAG = ir.DoubleType(), ir.IntType(64), ir.IntType(32), ir.IntType(1)
_ARITHMETIC = {"add": "fadd", "subtract": "fsub", "multiply": "fmul", "divide": "fdiv", "negative": "fneg"}
_COMPARISONS = {"less": "<", "less_equal": "<=", "equal": "=="}
_LOGIC = {"logical_and": "and_", "logical_or": "or_", "logical_not": "not_"}
_BUILT_IN = {"floor": "llvm.floor", "sqrt": "llvm.sqrt", "absolute": "llvm.fabs"}
# In a float64, the exponent lies above so many bits, and has this added to it.
_MANTISSA_BITS, _EXPONENT_BIAS = 52, 1023
# Adding this to a small whole number leaves that number in the lowest bits.
_SHIFTER = 2.0**_MANTISSA_BITS


class Emitter:
    """Writes the instructions that compute values, on vectors of `width` lanes, or on plain numbers if that is None.

    Attributes:
        known: For each symbol's id, its result. The symbol is kept beside it, so that the id stays in use.
        active: Which lanes count.
    """

    def __init__(self, builder: Any, width: int | None, active: Any = None) -> None:
        self.builder, self.width, self.active = builder, width, active
        self.known: dict[int, tuple[Symbol, Any]] = {}

    def kind(self, element: Any) -> Any:
        """Return the type that holds an element for each lane."""
        return element if self.width is None else ir.VectorType(element, self.width)

    def constant(self, value: Any, element: Any = _DOUBLE) -> Any:
        """Return the same value for each lane."""
        return self.kind(element)(value if self.width is None else [value] * self.width)

    def define(self, symbol: Symbol, result: Any) -> None:
        """Say what a symbol stands for."""
        self.known[id(symbol)] = symbol, result

    def emit(self, value: Value) -> Any:
        """Return a value's result, computing whatever is not yet known."""
        if not isinstance(value, Symbol):
            return self.constant(value)
        if id(value) not in self.known:
            for symbol in in_order([value], lambda symbol: id(symbol) in self.known):
                self.define(symbol, self._operation(symbol))
        return self.known[id(value)][1]

    def number(self, value: Value) -> Any:
        """Return a value as floats."""
        result = self.emit(value)
        return result if result.type == self.kind(_DOUBLE) else self.builder.uitofp(result, self.kind(_DOUBLE))

    def truth(self, value: Value) -> Any:
        """Return a value as flags."""
        result = self.emit(value)
        is_flag = result.type == self.kind(_FLAG)
        return result if is_flag else self.builder.fcmp_unordered("!=", result, self.constant(0.0))

    def any(self, flags: Any) -> Any:
        """Return whether the flag of some lane is set."""
        bits = ir.IntType(self.width)
        return self.builder.icmp_unsigned("!=", self.builder.bitcast(flags, bits), bits(0))

    def call(self, name: str, result: Any, *arguments: Any) -> Any:
        """Call a function of LLVM or of the C library."""
        module, kind = self.builder.module, ir.FunctionType(result, [each.type for each in arguments])
        return self.builder.call(module.globals.get(name) or ir.Function(module, kind, name), arguments)

    def _operation(self, symbol: Symbol) -> Any:
        builder, name, operands = self.builder, symbol.operation, symbol.operands
        if name in EXPANSIONS:
            return self.emit(EXPANSIONS[name](*operands))
        if name in _LOGIC:
            return getattr(builder, _LOGIC[name])(*map(self.truth, operands))
        if name == "where":
            return builder.select(self.truth(operands[0]), *map(self.number, operands[1:]))
        if name == "loop":
            return self._loop(symbol.detail, operands)
        if name == "result":
            return self.emit(operands[0])[symbol.detail]
        numbers = [self.number(each) for each in operands]
        if name in _ARITHMETIC:  # "contract" allows fused multiply-add, and nothing else.
            return getattr(builder, _ARITHMETIC[name])(*numbers, flags=["contract"])
        if name in _COMPARISONS:
            return builder.fcmp_ordered(_COMPARISONS[name], *numbers)
        if name in _BUILT_IN:
            suffix = "f64" if self.width is None else f"v{self.width}f64"
            return self.call(f"{_BUILT_IN[name]}.{suffix}", self.kind(_DOUBLE), *numbers)
        if name in ("power_of_two", "exponent"):
            return self._on_bits(name, *numbers)
        return self._lane_by_lane(name.replace("arc", "a"), numbers)

    def _on_bits(self, name: str, x: Any) -> Any:
        """Return 2ˣ for a whole x, or ⌊log₂ x⌋, by writing or reading the exponent's bits."""
        builder, whole, double = self.builder, self.kind(_WHOLE), self.kind(_DOUBLE)
        places, offset = self.constant(_MANTISSA_BITS, _WHOLE), self.constant(_SHIFTER + _EXPONENT_BIAS)
        if name == "power_of_two":
            return builder.bitcast(builder.shl(builder.bitcast(builder.fadd(x, offset), whole), places), double)
        bits = builder.or_(
            builder.lshr(builder.bitcast(x, whole), places), builder.bitcast(self.constant(_SHIFTER), whole)
        )
        return builder.fsub(builder.bitcast(bits, double), offset)

    def _lane_by_lane(self, name: str, numbers: list[Any]) -> Any:
        result = self.constant(0.0)
        for lane in map(_INDEX, range(self.width or 0)):
            one = self.call(name, _DOUBLE, *(self.builder.extract_element(each, lane) for each in numbers))
            result = self.builder.insert_element(result, one, lane)
        return result

    def _loop(self, loop: Loop, operands: Sequence[Value]) -> list[Any]:
        """Repeat the body until every lane is done. A lane that is done keeps its state."""
        builder = self.builder
        starts = [*(self.number(each) for each in operands[: len(loop.carried)]), self.active, _WHOLE(1)]
        before, body, after = builder.block, builder.append_basic_block(), builder.append_basic_block()
        builder.branch(body)
        builder.position_at_end(body)
        *state, active, count = phis = [builder.phi(each.type) for each in starts]
        inner = Emitter(builder, self.width, active)
        inner.known = self.known.copy()
        for symbol, result in zip(loop.carried, state, strict=True):
            inner.define(symbol, result)
        ends = [builder.select(active, inner.number(new), old) for new, old in zip(loop.following, state, strict=True)]
        going = builder.and_(active, builder.not_(inner.truth(loop.done)))
        for phi, first, following in zip(phis, starts, [*ends, going, builder.add(count, _WHOLE(1))], strict=True):
            phi.add_incoming(first, before)
            phi.add_incoming(following, builder.block)
        builder.cbranch(builder.and_(self.any(going), builder.icmp_signed("<", count, _WHOLE(loop.most))), body, after)
        builder.position_at_end(after)
        return ends


def _write_function(module: Any, outputs: Sequence[Value], target: int, width: int, single: Any = None) -> Any:
    """Write the block function that stores each output in its row of array `target`. See `table.py`.

    If there is just one lane, it calls `single`, if that is given.
    """
    function = ir.Function(module, ir.FunctionType(_WHOLE, [_WHOLE.as_pointer()]), f"lanes{width}")
    entry, body, end = (function.append_basic_block() for _ in range(3))
    builder = ir.IRBuilder(entry)
    inputs = [symbol for symbol in in_order(outputs) if symbol.operation == "input"]

    def field_of(array: int, part: int) -> Any:
        return builder.load(builder.gep(function.args[0], [_WHOLE(ENTRY_SIZE * array + part)]))

    lanes = field_of(target, LANES)
    arrays = {target, *(symbol.detail[0] for symbol in inputs)}
    data = {array: builder.inttoptr(field_of(array, ADDRESS), _DOUBLE.as_pointer()) for array in sorted(arrays)}
    if single is not None:
        with builder.if_then(builder.icmp_signed("==", lanes, _WHOLE(1))):
            builder.ret(builder.call(single, function.args))
    entry = builder.block
    builder.branch(body)

    builder.position_at_end(body)
    emitter = Emitter(builder, width)
    vector, flags, indices = (emitter.kind(element) for element in (_DOUBLE, _FLAG, _WHOLE))
    first, trouble = builder.phi(_WHOLE), builder.phi(flags)
    left = builder.insert_element(indices(None), builder.sub(lanes, first), _INDEX(0))
    left = builder.shuffle_vector(left, left, emitter.constant(0, _INDEX))
    active = builder.icmp_signed("<", indices(list(range(width))), left) if width > 1 else flags([1])
    emitter.active = active

    def place(array: int, row: int) -> tuple[Any, Any]:
        """Return where these lanes of a row are, and its alignment."""
        pointer = builder.gep(data[array], [builder.add(builder.mul(lanes, _WHOLE(row)), first)])
        return builder.bitcast(pointer, vector.as_pointer()), _INDEX(8)

    for symbol in inputs:
        spare = emitter.constant(1.0)  # What the lanes past the end compute with.
        emitter.define(
            symbol, emitter.call(f"llvm.masked.load.v{width}f64.p0", vector, *place(*symbol.detail), active, spare)
        )
    total = emitter.constant(0.0)
    for row, value in enumerate(outputs):
        result = emitter.number(value)
        emitter.call(f"llvm.masked.store.v{width}f64.p0", ir.VoidType(), result, *place(target, row), active)
        total = builder.fadd(total, result)
    not_finite = builder.fcmp_unordered("!=", builder.fsub(total, total), emitter.constant(0.0))
    found, following = builder.or_(trouble, builder.and_(active, not_finite)), builder.add(first, _WHOLE(width))
    for phi, start, then in ((first, _WHOLE(0), following), (trouble, flags(None), found)):
        phi.add_incoming(start, entry)
        phi.add_incoming(then, builder.block)
    builder.cbranch(builder.icmp_signed("<", following, lanes), body, end)

    builder.position_at_end(end)
    builder.ret(builder.zext(emitter.any(found), _WHOLE))
    return function


@dataclass(frozen=True)
class _Formula:
    key: tuple[Any, ...]
    target: int
    width: int
    outputs: Sequence[Value] = field(compare=False)


@dataclass(frozen=True)
class MachineCode:
    """A block function's address, which is valid as long as this object lives."""

    address: int
    engine: Any


@functools.lru_cache(maxsize=256)
def _compile(formula: _Formula) -> MachineCode:
    module = ir.Module()
    # One lane gets instructions of its own, since wide ones take longer to finish.
    function = _write_function(module, formula.outputs, formula.target, 1)
    if formula.width > 1:
        function = _write_function(module, formula.outputs, formula.target, formula.width, function)
    with LLVM_LOCK:
        triple, processor, features = this_processor()
        machine = binding.Target.from_triple(triple).create_target_machine(processor, features, opt=2, jit=True)
        engine = binding.create_mcjit_compiler(binding.parse_assembly(str(module)), machine)
        engine.finalize_object()
        return MachineCode(engine.get_function_address(function.name), engine)


def compile_formula(outputs: Sequence[Value], target: int, width: int = WIDTH) -> MachineCode:
    """Return the block function of a formula. It returns 1 if some result is not finite. Equal formulas share it."""
    return _compile(_Formula(listing(outputs), target, width, outputs))


def for_kernels(operation: str) -> Callable[[float], float]:
    """Return one of the functions of `elementary.py`, for a kernel to call on a number."""

    def write(builder: Any, number: Any) -> Any:
        emitter, x = Emitter(builder, None), Symbol("input")
        emitter.define(x, number)
        return emitter.number(apply(operation, x))

    return of_a_number(write)
