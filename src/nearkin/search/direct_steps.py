"""The vector instructions of a direct scan.

Keys are float32, and are compared as unsigned integers. A row that the search may not use has
all bits set, which is beyond every key and every bar.
"""

from typing import Any

import numpy as np
from numba import types

from nearkin.runtime.vectors import (
    F32,
    F64,
    I32,
    I64,
    Array,
    Emitter,
    Value,
    emitted,
    instruction,
    register_lanes,
    vector,
)
from nearkin.search.hands import HANDS
from nearkin.search.measure import emit_total, load_float64
from nearkin.search.request import BLOCK

GROUP = register_lanes() // 2
"""Searches that share each load of the rows."""
PANEL = HANDS
BARRED = 2**32 - 1
INFINITY = 0x7F800000


@instruction
def aim(_: Any, gauge: Any, search: Any, centre: Any, per_unit: Any, target: Any) -> Any:
    """Write query − shift about the centre, and give the most that rounding moves a length by.

    `search` is the query and the number of the search.
    """

    def body(
        emit: Emitter, gauge: Any, search: Any, centre: Array, per_unit: Value, target: Array
    ) -> Value:
        ir, (_, _, queries, shifts, _), (query, number) = emit.ir, gauge, search
        shift_row = emit.math("umin", number, emit.index(shifts.shape[0], -1))

        def add(size: Value, column: Value, lanes: int) -> Value:
            middle = emit.load(vector(F64, lanes), centre.data, column)
            shift = load_float64(emit, shifts, shift_row, column, lanes)
            at = ir.fsub(ir.fsub(load_float64(emit, queries, query, column, lanes), middle), shift)
            scaled = ir.fmul(at, emit.splat(per_unit, lanes))
            emit.store(ir.fptrunc(scaled, vector(target.element, lanes)), target.data, column)
            return ir.fadd(size, ir.fadd(emit.math("fabs", at), emit.math("fabs", shift)))

        size = ir.fmul(emit_total(emit, ir.fadd, centre.shape[0], add, (8, 2)), per_unit)
        share = 2.0**-22 if target.element == F32 else 2.0**-49
        error = ir.fadd(ir.fmul(size, F64(share)), F64(2.0**-60))
        return ir.select(ir.fcmp_ordered("<", size, F64(2.0**100)), error, F64(np.inf))

    return emitted(types.float64, body, gauge, search, centre, per_unit, target)


@instruction
def fill_keys(_: Any, norm: Any, table: Any, size: Any, targets: Any, keys: Any) -> Any:
    """The keys from a group's targets to the first rows of a table of panels × columns × rows."""
    kind = norm.instance_class

    def body(emit: Emitter, p: Any, table: Array, size: Value, targets: Array, keys: Array) -> None:
        ir, width = emit.ir, table.shape[1]
        lanes = vector(table.element, 64 * register_lanes() // table.dtype.bitwidth)
        with emit.repeat(0, size, lanes.count) as place:
            panel, lane = ir.udiv(place, I64(PANEL)), ir.urem(place, I64(PANEL))
            rows = emit.at(table.data, (panel, width, PANEL), lane)
            totals = [emit.variable(lanes(None)) for _ in range(GROUP)]
            with emit.repeat(0, width) as column:
                cells = emit.load(lanes, rows, (column, PANEL))
                for member, total in enumerate(totals):
                    at = emit.load(table.element, targets.data, (member, width), column)
                    gap = ir.fsub(cells, emit.splat(at, lanes.count))
                    ir.store(kind.add_roughly(emit, ir.load(total), gap, *p), total)
            for member, total in enumerate(totals):
                narrow = ir.fptrunc(ir.load(total), vector(F32, lanes.count))
                emit.store(narrow, keys.data, (member, keys.shape[1]), place)

    return emitted(types.void, body, norm, table, size, targets, keys)


@instruction
def deal_keys(_: Any, keys: Any, size: Any, groups: Any, own: Any, hands: Any) -> Any:
    """Bar the rows past the size and those in one of the `own` groups, and deal the others."""

    def body(
        emit: Emitter, keys: Array, size: Value, groups: Array, own: Array, hands: Array
    ) -> None:
        ir, words = emit.ir, vector(I32, HANDS)
        emit.store(vector(I32, BLOCK)([BARRED] * BLOCK), keys.data, size)
        with emit.loop(0, own.shape[0]) as grouping, emit.repeat(0, size, HANDS) as at:
            group = emit.splat(ir.trunc(emit.load(own.element, own.data, grouping), I32), HANDS)
            theirs = emit.load(words, groups.data, (grouping, groups.shape[1]), at)
            same = ir.sext(ir.icmp_signed("==", theirs, group), words)
            emit.store(ir.or_(emit.load(words, emit.opaque(keys.data), at), same), keys.data, at)
        with emit.repeat(0, hands.shape[0], HANDS) as hand:
            least = emit.variable(emit.splat(I32(INFINITY), HANDS))
            with emit.loop(hand, size, hands.shape[0]) as at:
                ir.store(emit.math("umin", ir.load(least), emit.load(words, keys.data, at)), least)
            emit.store(ir.load(least), hands.data, hand)

    return emitted(types.void, body, keys, size, groups, own, hands)


@instruction
def as_bar(_: Any, key: Any) -> Any:
    """A key's bits. Infinity admits all rows that are not barred, even those whose key is NaN."""

    def body(emit: Emitter, key: Value) -> Value:
        ir = emit.ir
        word = ir.zext(ir.bitcast(ir.fptrunc(key, F32), I32), I64)
        return ir.select(ir.icmp_unsigned("<", word, I64(INFINITY)), word, I64(BARRED - 1))

    return emitted(types.int64, body, key)


@instruction
def keys_within(_: Any, keys: Any, first: Any, bar: Any) -> Any:
    """A bit for each of `BLOCK` keys that is within the bar."""

    def body(emit: Emitter, keys: Array, first: Value, bar: Value) -> Value:
        ir, words = emit.ir, emit.load(vector(I32, BLOCK), keys.data, first)
        return emit.bits(ir.icmp_unsigned("<=", words, emit.splat(ir.trunc(bar, I32), BLOCK)))

    return emitted(types.int64, body, keys, first, bar)
