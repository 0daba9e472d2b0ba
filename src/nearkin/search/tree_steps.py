"""The vector instructions of a walk through the tree.

Children and rows are visited by *rank*: the leading bits of a key, with the lane in place of the
last few. Ranks are distinct and in the order of the keys, and never overstate them. A child is
ranked by what its key adds to its node's, so that few bits still tell apart those far away.
"""

from functools import partial
from typing import Any

from numba import types

from nearkin.runtime.vectors import (
    F32,
    F64,
    I8,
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
from nearkin.search.halvings import LEAF
from nearkin.search.tree_building import FAN

_FAR = 2.0**50
"""Targets are clipped to this many of a leaf's steps, which keeps float32 keys finite."""


def _least(emit: Emitter, words: Value) -> Value:
    return emit.ir.zext(emit.first(emit.fold(partial(emit.math, "umin"), words)), I64)


def _keep_ranks(emit: Emitter, words: Value, ranks: Array) -> Value:
    """Write the ranks of keys that begin with these words, and give the least."""
    lanes = words.type.count
    words = emit.ir.and_(words, emit.like(words, 2**31 - lanes))
    words = emit.ir.or_(words, words.type(list(range(lanes))))
    emit.store(words, ranks.data)
    return _least(emit, words)


def _rank_after(lanes: int) -> Any:
    @instruction
    def following(_: Any, ranks: Any, rank: Any) -> Any:
        """The next rank, or one beyond all keys."""

        def body(emit: Emitter, ranks: Array, rank: Value) -> Value:
            first, words = emit.index(rank, 1), emit.load(vector(I32, lanes), ranks.data)
            ahead = emit.ir.sub(words, emit.splat(emit.ir.trunc(first, I32), lanes))
            return emit.ir.add(first, _least(emit, ahead))  # earlier ranks have wrapped

        return emitted(types.int64, body, ranks, rank)

    return following


next_child, next_row = _rank_after(FAN), _rank_after(LEAF)


@instruction
def last_child_within(_: Any, key: Any) -> Any:
    """The greatest rank that a child with this key can have; negative if the key is."""

    def body(emit: Emitter, key: Value) -> Value:
        return emit.ir.or_(emit.ir.ashr(emit.ir.bitcast(key, I64), I64(32)), I64(FAN - 1))

    return emitted(types.int64, body, key)


@instruction
def last_row_within(_: Any, key: Any) -> Any:
    """The same for a row, and a key that is not negative."""

    def body(emit: Emitter, key: Value) -> Value:
        ir = emit.ir
        word = ir.bitcast(ir.fptrunc(emit.smaller(key, F64(2.0**127)), F32), I32)
        return ir.or_(ir.zext(word, I64), I64(LEAF - 1))

    return emitted(types.int64, body, key)


@instruction
def key_of_row(_: Any, rank: Any) -> Any:
    def body(emit: Emitter, rank: Value) -> Value:
        ir = emit.ir
        return ir.fpext(ir.bitcast(ir.trunc(ir.and_(rank, I64(-LEAF)), I32), F32), F64)

    return emitted(types.float64, body, rank)


@instruction
def rank_children(
    _: Any, norm: Any, tree: Any, node: Any, base: Any, point: Any, own: Any, keys: Any, ranks: Any
) -> Any:
    """Rank a node's children by the keys from a point to their boxes, and give the least rank.

    `base` is the key to the node itself.
    Absent children, and those whose rows are all in one of the `own` groups, rank beyond any key.
    """
    kind = norm.instance_class

    def body(
        emit: Emitter, p: Any, tree: Any, node: Value, base: Value, point: Array, own: Array,
        keys: Array, ranks: Array,
    ) -> Value:  # fmt: skip
        _, children, boxes, groups, *_ = tree
        ir, width, lanes, words = emit.ir, boxes.shape[1], vector(F64, FAN), vector(I32, FAN)
        box, total = emit.at(boxes.data, (node, width, 2 * FAN)), emit.variable(lanes(None))
        present = emit.load(words, children.data, (node, FAN))
        barred = emit.variable(ir.sext(ir.icmp_signed("==", present, words(None)), words))
        with emit.loop(0, own.shape[0]) as grouping:
            shared = emit.load(words, groups.data, (node, groups.shape[1], FAN), (grouping, FAN))
            group = ir.trunc(emit.load(own.element, own.data, grouping), I32)
            same = ir.icmp_signed("==", shared, emit.splat(group, FAN))
            ir.store(ir.or_(ir.load(barred), ir.sext(same, words)), barred)
        with emit.repeat(0, width) as column:
            at = emit.splat(emit.load(F64, point.data, column), FAN)
            low, high = (emit.load(lanes, box, (column, 2 * FAN), end) for end in (0, FAN))
            gap = ir.fsub(emit.smaller(emit.larger(at, low), high), at)
            ir.store(kind.add_roughly(emit, ir.load(total), gap, *p), total)
        emit.store(ir.load(total), keys.data)
        added = emit.larger(ir.fsub(ir.load(total), emit.splat(base, FAN)), lanes(None))
        bits = ir.bitcast(added, vector(I64, FAN))
        leading = ir.trunc(ir.lshr(bits, emit.like(bits, 32)), words)
        return _keep_ranks(emit, ir.or_(leading, ir.load(barred)), ranks)

    return emitted(types.int64, body, norm, tree, node, base, point, own, keys, ranks)


@instruction
def localise(_: Any, target: Any, origin: Any, inverse: Any, local: Any) -> Any:
    """The target in a leaf's steps, four columns at a time: all three arrays have room to spare."""

    def body(emit: Emitter, target: Array, origin: Array, inverse: Value, local: Array) -> None:
        ir, lanes = emit.ir, vector(F64, 4)
        with emit.repeat(0, local.shape[0], 4) as column:
            at = ir.fsub(*(emit.load(lanes, array.data, column) for array in (target, origin)))
            at = ir.fmul(at, emit.splat(inverse, 4))
            at = emit.larger(emit.smaller(at, emit.like(at, _FAR)), emit.like(at, -_FAR))
            emit.store(ir.fptrunc(at, vector(F32, 4)), local.data, column)

    return emitted(types.void, body, target, origin, inverse, local)


@instruction
def rank_rows(
    _: Any, norm: Any, tree: Any, start: Any, size: Any, local: Any, ramp: Any, taken: Any,
    ranks: Any,
) -> Any:  # fmt: skip
    """Rank a leaf's rows by the float32 keys from `local` to their codes, and give the least rank.

    `ramp` holds `LEAF` zeros and as many infinities, which the lanes past the size begin from.
    Rows that are `taken`, which in centroid steps are often the nearest, rank beyond any key.
    """
    kind = norm.instance_class

    def body(
        emit: Emitter, p: Any, tree: Any, start: Value, size: Value, local: Array, ramp: Array,
        taken: Array, ranks: Array,
    ) -> Value:  # fmt: skip
        span = 4 * register_lanes()  # more sums would not fit the registers
        ir, width, lanes, parts = emit.ir, local.shape[0], vector(F32, span), []
        *_, codes, rows = tree
        for top in range(0, LEAF, span):
            total = emit.variable(emit.load(lanes, ramp.data, LEAF + top, (size, -1)))
            own = emit.at(codes.data, (start, width), top)
            with emit.repeat(0, width) as column:
                cells = emit.load(vector(I8, span), own, (column, size))
                at = emit.splat(emit.load(F32, local.data, column), span)
                gap = ir.fsub(ir.uitofp(cells, lanes), at)
                ir.store(kind.add_roughly(emit, ir.load(total), gap, *p), total)
            words = emit.variable(ir.bitcast(ir.load(total), vector(I32, span)))
            with emit.loop(0, taken.shape[0]) as place:
                row = emit.splat(ir.trunc(emit.load(I64, taken.data, place), I32), span)
                same = ir.icmp_signed("==", emit.load(row.type, rows.data, start, top), row)
                ir.store(ir.or_(ir.load(words), ir.sext(same, row.type)), words)
            parts.append(ir.load(words))
        return _keep_ranks(emit, emit.pick(parts[0], range(LEAF), parts[-1]), ranks)

    return emitted(types.int64, body, norm, tree, start, size, local, ramp, taken, ranks)
