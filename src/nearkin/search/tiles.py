"""Register tiles: byte arithmetic on a few queries × a panel of rows, a class an instruction set.

Rows are stored four columns to a 32-bit word, with the same word of neighbouring rows side
by side. A step broadcasts one word of a query against vectors of such words.
"""

from functools import cache
from typing import Any, NamedTuple

import numpy as np
from llvmlite import binding

from nearkin.runtime.vectors import F32, I8, I16, I32, Emitter, Value, cpu_features, vector

LEG = 32
"""Words summed in narrow lanes before they are widened to 32 bits."""


class _Tag(NamedTuple):
    """An empty tuple, whose class is part of a kernel's signature."""


class Tile(_Tag):
    """Sums over 16-bit halves of each word, in instructions that every CPU has."""

    lanes = 8
    vectors = 1
    sums = I16
    offset = 0
    """What is added to a row's codes to make them unsigned."""
    dots = False
    """Whether the sums are dot products, which grow as rows get nearer."""

    @classmethod
    def least_error(cls) -> float:
        """A row's error is counted as at least this share of its length, and so bounds that."""
        return 0.0

    @classmethod
    def leg(cls) -> int:
        """Sums that are already 32 bits wide run through a whole row."""
        return 1 << 40 if cls.sums == I32 else LEG

    @classmethod
    def panel(cls) -> int:
        """The rows in one pass of the tile."""
        return cls.lanes * cls.vectors

    @classmethod
    def step(cls, emit: Emitter, total: Value, rows: Value, query: Value) -> Value:
        raise NotImplementedError

    @classmethod
    def widen(cls, emit: Emitter, total: Value) -> Value:
        words = emit.ir.bitcast(total, vector(I32, cls.lanes))
        sixteen = emit.like(words, 16)
        low = emit.ir.ashr(emit.ir.shl(words, sixteen), sixteen)
        return emit.ir.add(low, emit.ir.ashr(words, sixteen))

    @classmethod
    def join(cls, emit: Emitter, left: Value, right: Value) -> Value:
        return emit.ir.add(left, right)

    @classmethod
    def view(cls, emit: Emitter, value: Value, element: Any) -> Value:
        lanes = cls.lanes if element == F32 else cls.lanes * 32 // element.width
        return emit.ir.bitcast(value, vector(element, lanes))


class Portable(Tile):
    """Dot products. The 16-bit sums may wrap on the way, and the codes' norms keep the end true."""

    vectors = 2
    offset = 64
    dots = True
    row_levels = 63
    query_levels = 127
    code: Any = np.uint8
    lane_norm = 177.0

    @classmethod
    def least_error(cls) -> float:
        return 1 / (8 * cls.row_levels)

    @classmethod
    def step(cls, emit: Emitter, total: Value, rows: Value, query: Value) -> Value:
        ir, rows, query = emit.ir, cls.view(emit, rows, I16), cls.view(emit, query, I16)
        eight = emit.like(rows, 8)
        low = ir.mul(ir.and_(rows, emit.like(rows, 255)), ir.ashr(ir.shl(query, eight), eight))
        return ir.add(ir.add(total, low), ir.mul(ir.lshr(rows, eight), ir.ashr(query, eight)))


class Avx2(Portable):
    @classmethod
    def step(cls, emit: Emitter, total: Value, rows: Value, query: Value) -> Value:
        operands = cls.view(emit, rows, I8), cls.view(emit, query, I8)
        return emit.ir.add(total, emit.call("llvm.x86.avx2.pmadd.ub.sw", total.type, *operands))

    @classmethod
    def widen(cls, emit: Emitter, total: Value) -> Value:
        return emit.call("llvm.x86.avx2.pmadd.wd", vector(I32, 8), total, emit.like(total, 1))


class Vnni(Portable):
    lanes = 16
    vectors = 4
    sums = I32
    offset = 128
    row_levels = 127
    lane_norm = 1e9

    @classmethod
    def step(cls, emit: Emitter, total: Value, rows: Value, query: Value) -> Value:
        if binding.llvm_version_info >= (22,):
            rows, query = cls.view(emit, rows, I8), cls.view(emit, query, I8)
        return emit.call("llvm.x86.avx512.vpdpbusd.512", total.type, total, rows, query)

    @classmethod
    def widen(cls, emit: Emitter, total: Value) -> Value:
        return total


class Words(Portable):
    """Dot products of 16-bit codes, two columns to a word."""

    sums = I32
    offset = 0
    row_levels = query_levels = 32767
    code = np.int16
    lane_norm = 1e9

    @classmethod
    def step(cls, emit: Emitter, total: Value, rows: Value, query: Value) -> Value:
        ir, count = emit.ir, 2 * cls.lanes
        products = ir.mul(
            *(ir.sext(cls.view(emit, it, I16), vector(I32, count)) for it in (rows, query))
        )
        return ir.add(total, emit.pair_sums(products))

    @classmethod
    def widen(cls, emit: Emitter, total: Value) -> Value:
        return total


class Avx2Words(Words):
    @classmethod
    def step(cls, emit: Emitter, total: Value, rows: Value, query: Value) -> Value:
        name = "avx2.pmadd.wd" if cls.lanes == 8 else "avx512.pmaddw.d.512"
        operands = cls.view(emit, rows, I16), cls.view(emit, query, I16)
        return emit.ir.add(total, emit.call(f"llvm.x86.{name}", total.type, *operands))


class Avx512Words(Avx2Words):
    lanes = 16
    vectors = 4


@cache
def dot_tiles() -> tuple[Portable, ...]:
    """The dot-product tiles that the CPU Numba compiles for can run, fastest first."""
    needs = (Vnni, {"+avx512vnni", "+avx512bw"}), (Avx2, {"+avx2"}), (Portable, set[str]())
    return tuple(tile() for tile, needed in needs if needed <= cpu_features())


def word_tiles() -> tuple[Words, ...]:
    """The same for 16-bit codes."""
    kinds = {Vnni: Avx512Words, Avx2: Avx2Words, Portable: Words}
    return tuple(kinds[type(tile)]() for tile in dot_tiles())


class GapSum(Tile):
    """Manhattan distances between codes."""

    lanes = dot_tiles()[0].lanes

    @classmethod
    def gaps(cls, emit: Emitter, rows: Value, query: Value) -> Value:
        rows, query = cls.view(emit, rows, I8), cls.view(emit, query, I8)
        return emit.ir.sub(emit.math("umax", rows, query), emit.math("umin", rows, query))

    @classmethod
    def step(cls, emit: Emitter, total: Value, rows: Value, query: Value) -> Value:
        gaps = cls.view(emit, cls.gaps(emit, rows, query), I16)
        low, high = emit.ir.and_(gaps, emit.like(gaps, 255)), emit.ir.lshr(gaps, emit.like(gaps, 8))
        return emit.ir.add(total, emit.ir.add(low, high))


class GapMax(GapSum):
    """Chebyshev distances between codes."""

    sums = I8

    @classmethod
    def step(cls, emit: Emitter, total: Value, rows: Value, query: Value) -> Value:
        return emit.math("umax", total, cls.gaps(emit, rows, query))

    @classmethod
    def widen(cls, emit: Emitter, total: Value) -> Value:
        words = cls.view(emit, total, I32)
        shifted = (emit.ir.lshr(words, emit.like(words, bits)) for bits in (0, 8, 16, 24))
        a, b, c, d = (emit.ir.and_(part, emit.like(words, 255)) for part in shifted)
        return cls.join(emit, cls.join(emit, a, b), cls.join(emit, c, d))

    @classmethod
    def join(cls, emit: Emitter, left: Value, right: Value) -> Value:
        return emit.math("umax", left, right)


class GapCount(GapMax):
    """Hamming distances between codes."""

    @classmethod
    def step(cls, emit: Emitter, total: Value, rows: Value, query: Value) -> Value:
        differ = emit.ir.icmp_unsigned("!=", cls.view(emit, rows, I8), cls.view(emit, query, I8))
        return emit.ir.add(total, emit.ir.zext(differ, total.type))

    @classmethod
    def widen(cls, emit: Emitter, total: Value) -> Value:
        """The four counts of a word are its dot product with ones."""
        dots = dot_tiles()[0]
        zero = dots.view(emit, emit.like(total, 0), dots.sums)
        operands = (dots.view(emit, it, I32) for it in (total, emit.like(total, 1)))
        return dots.widen(emit, dots.step(emit, zero, *operands))

    @classmethod
    def join(cls, emit: Emitter, left: Value, right: Value) -> Value:
        return emit.ir.add(left, right)


class BitCount(GapCount):
    """Hamming distances between codes of one bit a column. A sum that wraps only admits a row."""

    vectors = 2

    @classmethod
    def step(cls, emit: Emitter, total: Value, rows: Value, query: Value) -> Value:
        return emit.ir.add(total, emit.math("ctpop", cls.view(emit, emit.ir.xor(rows, query), I8)))
