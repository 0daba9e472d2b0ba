"""A thin vocabulary over LLVM's vector instructions, for writing Numba intrinsics."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import cache
from typing import Any

from llvmlite import ir
from numba import config, types
from numba.core import cgutils
from numba.core.codegen import get_host_cpu_features
from numba.extending import intrinsic

I1, I8, I16, I32, I64 = (ir.IntType(bits) for bits in (1, 8, 16, 32, 64))
F32, F64 = ir.FloatType(), ir.DoubleType()
Value = Any


def vector(element: ir.Type, lanes: int) -> ir.Type:
    return ir.VectorType(element, lanes)


@cache
def cpu_features() -> frozenset[str]:
    """Of the CPU that Numba compiles for, such as `+avx2`."""
    chosen = config.CPU_FEATURES
    return frozenset((get_host_cpu_features() if chosen is None else chosen).split(","))


def register_lanes() -> int:
    """The 32-bit lanes of a vector register. There are twice as many registers."""
    return 16 if "+avx512f" in cpu_features() else 8


def _suffix(kind: ir.Type) -> str:
    if isinstance(kind, ir.VectorType):
        return f"v{kind.count}{kind.element.intrinsic_name}"
    return str(kind.intrinsic_name)


class Emitter:
    """Writes instructions into the function that Numba is building."""

    def __init__(self, context: Any, builder: ir.IRBuilder) -> None:
        self.context = context
        self.ir = builder

    def index(self, *terms: Value) -> Value:
        """The sum of the terms, where a tuple is a product and an int is a constant."""
        total = I64(0)
        for term in terms:
            product = I64(1)
            for factor in term if isinstance(term, tuple) else (term,):
                product = self.ir.mul(product, I64(factor) if isinstance(factor, int) else factor)
            total = self.ir.add(total, product)
        return total

    def at(self, pointer: Value, *offset: Value) -> Value:
        return self.ir.gep(pointer, [self.index(*offset)])

    def load(self, kind: ir.Type, pointer: Value, *offset: Value) -> Value:
        return self.ir.load(self.ir.bitcast(self.at(pointer, *offset), kind.as_pointer()), align=1)

    def store(self, value: Value, pointer: Value, *offset: Value) -> None:
        address = self.ir.bitcast(self.at(pointer, *offset), value.type.as_pointer())
        self.ir.store(value, address, align=1)

    def prefetch(self, pointer: Value, *offset: Value) -> None:
        line = self.ir.bitcast(self.at(pointer, *offset), I8.as_pointer())
        self.call("llvm.prefetch.p0", ir.VoidType(), line, *map(I32, (0, 3, 1)))

    def splat(self, value: Value, lanes: int) -> Value:
        single = self.ir.insert_element(vector(value.type, 1)(None), value, I32(0))
        return self.pick(single, [0] * lanes)

    def pick(self, value: Value, lanes: Any, following: Value = None) -> Value:
        chosen = [I32(lane) for lane in lanes]
        return self.ir.shuffle_vector(value, following or value, vector(I32, len(chosen))(chosen))

    @staticmethod
    def like(value: Value, number: float) -> Value:
        """A constant of the same vector type as `value`."""
        return value.type([value.type.element(number)] * value.type.count)

    def call(self, name: str, returns: ir.Type, *arguments: Value) -> Value:
        kind = ir.FunctionType(returns, [argument.type for argument in arguments])
        return self.ir.call(cgutils.get_or_insert_function(self.ir.module, kind, name), arguments)

    def math(self, name: str, *arguments: Value) -> Value:
        """One of LLVM's lane-wise functions, such as `fabs` or `umax`."""
        kind = arguments[0].type
        return self.call(f"llvm.{name}.{_suffix(kind)}", kind, *arguments)

    def larger(self, left: Value, right: Value) -> Value:
        return self.ir.select(self.ir.fcmp_ordered(">", left, right), left, right)

    def smaller(self, left: Value, right: Value) -> Value:
        return self.ir.select(self.ir.fcmp_ordered("<", left, right), left, right)

    def fold(self, join: Callable[[Value, Value], Value], value: Value, lanes: int = 1) -> Value:
        """Join the lanes by halves down to so many, which rounds alike on every CPU."""
        while (half := value.type.count // 2) >= lanes:
            value = join(self.pick(value, range(half)), self.pick(value, range(half, 2 * half)))
        return value

    def fold_each(self, join: Callable[[Value, Value], Value], values: list[Value]) -> Value:
        """Join the lanes of each of up to four vectors, into one lane of the result each."""
        lanes = values[0].type.count

        def paired(left: Value, right: Value) -> Value:
            # Shuffles within groups of four lanes are the cheap ones.
            evens = [four + at for four in range(0, lanes, 4) for at in (0, 2, lanes, lanes + 2)]
            odds = [lane + 1 for lane in evens]
            return join(self.pick(left, evens, right), self.pick(left, odds, right))

        a, b, c, d = (values * 4)[:4]
        return self.pick(self.fold(join, paired(paired(a, b), paired(c, d)), 4), range(len(values)))

    def pair_sums(self, value: Value) -> Value:
        """Add each even lane of integers to the next: the form that LLVM knows as `pmaddwd`."""
        return self.ir.add(*(self.pick(value, range(at, value.type.count, 2)) for at in (0, 1)))

    def transposed(self, values: list[Value]) -> list[Value]:
        """From four vectors of one lane or of four: for each lane, a vector of the four values."""
        a, b, c, d = values
        if a.type.count == 1:
            return [self.pick(self.pick(a, (0, 1), b), range(4), self.pick(c, (0, 1), d))]
        mixes = (0, 4, 2, 6), (1, 5, 3, 7)
        pairs = [(self.pick(a, lanes, b), self.pick(c, lanes, d)) for lanes in mixes]
        halves = (0, 1, 4, 5), (2, 3, 6, 7)
        return [self.pick(left, lanes, right) for lanes in halves for left, right in pairs]

    def first(self, value: Value) -> Value:
        return self.ir.extract_element(value, I32(0))

    def bits(self, flags: Value) -> Value:
        """A vector of truth values as the low bits of a 64-bit word."""
        return self.ir.zext(self.ir.bitcast(flags, ir.IntType(flags.type.count)), I64)

    def opaque(self, pointer: Value) -> Value:
        """The same pointer, in a register, with nothing known to LLVM of where it points."""
        kind = ir.FunctionType(pointer.type, [pointer.type])
        return self.ir.asm(kind, "", "=r,0", [pointer], side_effect=True)

    def clear_registers(self, count: int) -> None:
        """Make LLVM put all else aside, before a loop that needs so many of x86's vectors."""
        if self.ir.module.triple.startswith("x86_64"):
            clobbered = ",".join(f"~{{xmm{number}}}" for number in range(count))
            self.ir.asm(ir.FunctionType(ir.VoidType(), []), "", clobbered, [], side_effect=True)

    def variable(self, value: Value) -> Value:
        return cgutils.alloca_once_value(self.ir, value)

    @contextmanager
    def loop(self, start: Value, stop: Value, step: Value = 1) -> Iterator[Value]:
        bounds = self.index(start), self.index(stop), self.index(step)
        with cgutils.for_range_slice(self.ir, *bounds) as (position, _):
            yield position

    def strides(self, start: Value, stop: Value, lanes: int) -> Iterator[tuple[Value, int]]:
        """Write the body of a `for` as two loops: over whole vectors, then over single lanes.

        `start` is a multiple of the lanes.
        """
        whole = self.ir.and_(stop, I64(-lanes))
        for first, end, step in (start, whole, lanes), (whole, stop, 1):
            with self.loop(first, end, step) as position:
                yield position, step

    @contextmanager
    def repeat(self, start: Value, stop: Value, step: int = 1) -> Iterator[Value]:
        """A loop that runs at least once, which spares LLVM a second path for its registers."""
        position, stop = self.variable(self.index(start)), self.index(stop)
        body, after = self.ir.append_basic_block(), self.ir.append_basic_block()
        self.ir.branch(body)
        self.ir.position_at_end(body)
        current = self.ir.load(position)
        yield current
        following = self.ir.add(current, I64(step), flags=["nsw"])
        self.ir.store(following, position)
        self.ir.cbranch(self.ir.icmp_signed("<", following, stop), body, after)
        self.ir.position_at_end(after)


class Array:
    """A C-ordered array as an intrinsic sees it."""

    def __init__(self, emit: Emitter, kind: types.Array, value: Value) -> None:
        array = emit.context.make_array(kind)(emit.context, emit.ir, value)
        self.data = array.data
        self.shape = cgutils.unpack_tuple(emit.ir, array.shape)
        self.dtype = kind.dtype
        self.element = emit.context.get_data_type(kind.dtype)


def emitted(returns: Any, body: Callable[..., Value], *kinds: Any) -> tuple[Any, Any]:
    """What an `@intrinsic` returns, for a `body(emit, *arguments)` that writes its code.

    Arrays arrive as `Array`, tuples as lists, and integers as 64 bits.
    """

    def unwrap(emit: Emitter, kind: Any, value: Value) -> Any:
        if isinstance(kind, types.Array):
            return Array(emit, kind, value)
        if isinstance(kind, types.BaseTuple):
            parts = cgutils.unpack_tuple(emit.ir, value, len(kind))
            return [unwrap(emit, *part) for part in zip(kind, parts, strict=True)]
        if isinstance(kind, types.Integer):
            return emit.context.cast(emit.ir, value, kind, types.int64)
        return value

    def generate(context: Any, builder: ir.IRBuilder, signature: Any, values: Any) -> Value:
        emit = Emitter(context, builder)
        result = body(emit, *(unwrap(emit, *it) for it in zip(signature.args, values, strict=True)))
        return context.get_dummy_value() if result is None else result

    return returns(*kinds), generate


def instruction(typer: Callable[..., Any]) -> Any:
    """Numba's `@intrinsic`, whose result is called without its first argument."""
    return intrinsic(typer)


@instruction
def lowest_bit(_: Any, word: Any) -> Any:
    """The position of the lowest set bit."""
    return emitted(types.int64, lambda emit, word: emit.ir.cttz(word, I1(1)), word)


@instruction
def count_bits(_: Any, word: Any) -> Any:
    return emitted(types.int64, lambda emit, word: emit.ir.ctpop(word), word)


@instruction
def prefetch(_: Any, matrix: Any, row: Any) -> Any:
    """Start fetching the head of a row; the hardware follows on. Sparse rows are left alone."""

    def body(emit: Emitter, matrix: Array, row: Value) -> None:
        if not isinstance(matrix, Array):
            return
        start = emit.ir.bitcast(emit.at(matrix.data, (row, matrix.shape[1])), I8.as_pointer())
        size = emit.index((matrix.shape[1], matrix.dtype.bitwidth // 8))
        with emit.loop(0, emit.math("umin", size, I64(1024)), 64) as byte:
            emit.prefetch(start, byte)

    return emitted(types.void, body, matrix, row)


@instruction
def fetch(_: Any, rows: Any, start: Any, count: Any) -> Any:
    """Start fetching some of an array of int32, which they may overrun."""

    def body(emit: Emitter, rows: Array, start: Value, count: Value) -> None:
        with emit.repeat(0, count, 16) as ahead:
            emit.prefetch(rows.data, start, ahead)

    return emitted(types.void, body, rows, start, count)


@instruction
def keep_loops_short(_: Any) -> Any:
    """Ask LLVM not to unroll the caller's loops, which run few times and would compile slowly."""
    return emitted(types.void, lambda emit: emit.ir.function.attributes.add("optsize"))
