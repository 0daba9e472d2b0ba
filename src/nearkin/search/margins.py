"""Testing a run's sums against the queries' bars: a bundle at a time, and then row by row.

A *bundle* is the same lane of a few neighbouring vectors of rows. Where its rows share a scale,
their best sum and their best terms bound them all, so that one test serves (docs/exactness.md).
"""

from functools import partial, reduce
from typing import Any

import numpy as np
from numba import types

from nearkin.runtime.vectors import F32, I16, I32, I64, Array, Value, instruction, vector
from nearkin.search.screen import (
    BASE,
    BUNDLE_TERMS,
    CROSS,
    OWN_SQUARE,
    PER_SCALE,
    QUERIES,
    REACH,
    ScreenWriter,
)

FLAGGED = 64
"""The most vectors of bundles that one test flags."""


_HEIGHT, _ERROR, _INVERSE, _SCALE, _SQUARE, _DOUBT = range(BUNDLE_TERMS)
"""A bundle's terms. The first three are its best row's, as in `coded_panels`. The others give
its worst row's length: the doubt is added to the length between the codes."""


class _Writer(ScreenWriter):
    @property
    def _spent(self) -> Value:
        """The sum that marks a row as offered: as far as can be."""
        return I32(-(2**31) if self.tile.dots else 2**31 - 1)

    def _load(self, pointer: Value, *offset: Value) -> Value:
        return self.emit.load(vector(pointer.type.pointee, self.tile.lanes), pointer, *offset)

    def _row_terms(self, position: Value) -> list[Value]:
        return [self._load(self.terms.data, (position, 2), at) for at in (0, self.tile.lanes)]

    def _inverse(self, shared: Value) -> Value:
        ir, bits = self.emit.ir, self.tile.view(self.emit, shared, I32)
        return self.tile.view(self.emit, ir.shl(bits, self.emit.like(bits, 16)), F32)

    def _bundle(self, number: Value) -> tuple[list[Value], list[Value]]:
        """The terms of a vector of bundles, and each query's best sums."""
        ir, lanes = self.emit.ir, self.tile.lanes
        alone = ir.icmp_signed("==", self.bundle, I64(lanes))
        tables = self.bundle_terms.data, ir.select(alone, self.sums.data, self.tops.data)
        terms, tops = (
            [self._load(table, (number, size * lanes), at * lanes) for at in range(size)]
            for table, size in zip(tables, (BUNDLE_TERMS, QUERIES), strict=True)
        )
        return terms, tops

    def _extremes(self, position: Value) -> list[Value]:
        """The bundles' least and greatest heights, and halves of the other term."""
        emit, ir, tile = self.emit, self.emit.ir, self.tile

        def parts(position: Value) -> list[Value]:
            height, shared = self._row_terms(position)
            return [height, height, *[tile.view(emit, shared, I16)] * 2]

        joins: list[Any] = [emit.smaller, emit.larger]
        joins += [partial(emit.math, name) for name in ("umin", "umax")]
        joined = list(map(emit.variable, parts(position)))
        with emit.loop(tile.lanes, self.bundle, tile.lanes) as offset:
            others = parts(emit.index(position, offset))
            for variable, join, part in zip(joined, joins, others, strict=True):
                ir.store(join(ir.load(variable), part), variable)
        return [tile.view(emit, ir.load(variable), F32) for variable in joined]

    def summarise(self, first: Value, count: Value, ends: list[Value]) -> None:
        emit, ir, lanes = self.emit, self.emit.ir, self.tile.lanes
        start, stop = (emit.splat(ir.trunc(ir.sub(end, first), I32), lanes) for end in ends)
        with emit.repeat(0, ir.udiv(count, self.bundle)) as number:
            place = ir.mul(number, self.bundle)
            low, high, least, shared = self._extremes(emit.index(first, place))
            inverse, never = self._inverse(shared), emit.like(low, np.inf)
            mixed = ir.fcmp_ordered("!=", inverse, self._inverse(least))
            places = ir.add(emit.splat(ir.trunc(place, I32), lanes), start.type(list(range(lanes))))
            foreign = ir.or_(ir.icmp_signed("<", places, start), ir.icmp_signed(">=", places, stop))
            scale = ir.fdiv(emit.like(inverse, 1), inverse)
            doubt = ir.fmul(shared, scale) if self.tile.dots else ir.fneg(low)
            square = emit.math("fmuladd", doubt, doubt, ir.fmul(ir.fadd(high, high), scale))
            doubt = ir.select(ir.or_(mixed, foreign), never, doubt)
            terms = ir.select(mixed, ir.fneg(never), low), shared, inverse, scale, square, doubt
            for at, term in enumerate(terms):
                emit.store(term, self.bundle_terms.data, (number, BUNDLE_TERMS * lanes), at * lanes)

    def _slack(self, height: Value, error: Value, reach: Value) -> Value:
        emit = self.emit
        return emit.math("fmuladd", error, emit.splat(reach, self.tile.lanes), emit.ir.fneg(height))

    def _margin(self, total: Value, inverse: Value, slack: Value, slot: Value) -> Value:
        """Negative where the row is out of the slot's reach."""
        margin = self.signed(total)
        for row_term, term in (inverse, BASE), (slack, PER_SCALE):
            bar = self.emit.splat(self.bar(slot, term), self.tile.lanes)
            margin = self.emit.math("fmuladd", row_term, bar, margin)
        return margin

    def _passed(self, margin: Value) -> Value:
        words = self.tile.view(self.emit, margin, I32)
        return self.emit.bits(self.emit.ir.icmp_signed(">=", words, self.emit.like(words, 0)))

    def flag(self, start: Value, stop: Value, slots: list[Value], hits: Array) -> None:
        emit, ir = self.emit, self.emit.ir
        # The longest reach serves the whole group here, which saves a third of the test.
        reach = reduce(emit.larger, (self.bar(slot, REACH) for slot in slots))
        words, bit = [emit.variable(I64(0)) for _ in slots], emit.variable(I64(1))
        with emit.repeat(start, stop) as number:
            terms, tops = self._bundle(number)
            slack = self._slack(terms[_HEIGHT], terms[_ERROR], reach)
            for word, top, slot in zip(words, tops, slots, strict=True):
                passed = self._passed(self._margin(top, terms[_INVERSE], slack, slot))
                hit = ir.select(ir.icmp_unsigned("!=", passed, I64(0)), ir.load(bit), I64(0))
                ir.store(ir.or_(ir.load(word), hit), word)
            ir.store(ir.shl(ir.load(bit), I64(1)), bit)
        for query, word in enumerate(words):
            emit.store(ir.load(word), hits.data, query)

    def passing(self, first: Value, place: Value, query: Value, slot: Value) -> Value:
        emit, ir, mask = self.emit, self.emit.ir, self.emit.variable(I64(0))
        with emit.repeat(0, self.bundle, self.tile.lanes) as offset:
            height, shared = self._row_terms(emit.index(first, place, offset))
            total = self._load(self.sums_at(emit.index(place, offset), query))
            slack = self._slack(height, shared, self.bar(slot, REACH))
            passed = self._passed(self._margin(total, self._inverse(shared), slack, slot))
            ir.store(ir.or_(ir.load(mask), ir.shl(passed, offset)), mask)
        return ir.load(mask)

    def take_row(self, first: Value, place: Value, query: Value) -> Value:
        emit, ir, lanes = self.emit, self.emit.ir, self.tile.lanes
        lane, start = ir.and_(place, I64(lanes - 1)), ir.and_(place, I64(-lanes))
        own = emit.at(self.sums_at(start, query), lane)
        total = emit.load(I32, own)
        emit.store(self._spent, own)
        terms = emit.at(self.terms.data, (emit.index(first, start), 2), lane)
        fresh = ir.icmp_signed("!=", total, self._spent)
        parts = fresh, total, emit.load(F32, terms), emit.load(F32, terms, lanes)
        return emit.context.make_tuple(ir, _ROW, parts)

    def _length(self, terms: list[Value], top: Value, slot: Value) -> Value:
        """About the most that a slot's codes can be from the best row of each bundle."""
        emit, ir = self.emit, self.emit.ir
        if not self.tile.dots:
            return ir.fsub(terms[_DOUBT], self.signed(top))
        cross, own = (emit.splat(self.bar(slot, it), self.tile.lanes) for it in (CROSS, OWN_SQUARE))
        dot = ir.fmul(self.signed(top), terms[_SCALE])
        key = emit.math("fmuladd", dot, cross, ir.fadd(terms[_SQUARE], own))
        return ir.fadd(emit.math("sqrt", emit.math("fabs", key)), terms[_DOUBT])

    def deal(self, count: Value, slots: list[Value], hands: Array) -> None:
        emit, ir, lanes, size = self.emit, self.emit.ir, self.tile.lanes, hands.shape[1]
        with emit.repeat(0, emit.index((QUERIES, size)), lanes) as at:
            emit.store(emit.splat(F32(np.inf), lanes), hands.data, at)
        hand = emit.variable(I64(0))
        with emit.repeat(0, count) as number:
            terms, tops = self._bundle(number)
            for query, (top, slot) in enumerate(zip(tops, slots, strict=True)):
                own = emit.at(hands.data, (query, size), ir.load(hand))
                # As integers, or LLVM would make a masked store of it.
                both = self._length(terms, top, slot), self._load(own)
                emit.store(emit.math("umin", *(self.tile.view(emit, it, I32) for it in both)), own)
            following = emit.index(ir.load(hand), lanes)
            ir.store(ir.select(ir.icmp_signed("<", following, size), following, I64(0)), hand)


_ROW = types.Tuple([types.boolean, types.int32, types.float32, types.float32])


@instruction
def summarise(_: Any, tile: Any, screen: Any, first: Any, count: Any, ends: Any) -> Any:
    """Fill the bundles' terms for a run, whose segment lies between the two `ends`."""
    return _Writer.written(_Writer.summarise, types.void, tile, screen, first, count, ends)


@instruction
def flag(_: Any, tile: Any, screen: Any, start: Any, stop: Any, group: Any, hits: Any) -> Any:
    """For each slot: a bit for each of these vectors of bundles in which one passes."""
    return _Writer.written(_Writer.flag, types.void, tile, screen, start, stop, group, hits)


@instruction
def passing(_: Any, tile: Any, screen: Any, first: Any, place: Any, query: Any, slot: Any) -> Any:
    """A bit for each row of a vector of bundles that passes the slot's bar as it now stands."""
    return _Writer.written(_Writer.passing, types.int64, tile, screen, first, place, query, slot)


@instruction
def take_row(_: Any, tile: Any, screen: Any, first: Any, place: Any, query: Any) -> Any:
    """Whether this is the first time that the row is taken, its sum, and its two terms."""
    return _Writer.written(_Writer.take_row, _ROW, tile, screen, first, place, query)


@instruction
def deal(_: Any, tile: Any, screen: Any, count: Any, group: Any, hands: Any) -> Any:
    """Deal so many vectors of bundles into hands, each of which keeps its least length."""
    return _Writer.written(_Writer.deal, types.void, tile, screen, count, group, hands)
