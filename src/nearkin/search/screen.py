"""Running a tile over a stretch of rows, and testing the bound while the sums are in registers."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nearkin.runtime.jit import aligned, helper
from nearkin.runtime.vectors import (
    F32,
    I16,
    I32,
    I64,
    Array,
    Emitter,
    Value,
    emitted,
    instruction,
    vector,
)
from nearkin.search.tiles import LEG, Tile

QUERIES = 6
"""Queries that share each load of the rows: a group."""
STRETCH = 512
"""The most rows screened at once."""

BASE, PER_SCALE, REACH = range(3)
"""The columns of `Screen.bars`."""
_Sums = Iterable[list[Value]]


class Screen(NamedTuple):
    codes: np.ndarray
    """Panels × words × rows."""
    terms: np.ndarray
    """Panels × (height, error) / scale × rows: the rows' side of the test.

    The low 16 bits of the second are also the high ones of 1 / scale, which has no others.
    """
    packed: np.ndarray
    """Slots × words. After a query's words comes a starting sum for each leg."""
    bars: np.ndarray
    """Slots × (base, 1 / scale, reach): the queries' side of the test."""
    sums: np.ndarray
    """Panels of the stretch × queries × rows."""
    flags: np.ndarray
    """Queries × panels of the stretch: a one for each lane, unless a row in it passed."""

    @classmethod
    def over(cls, codes: np.ndarray, terms: np.ndarray, slots: int) -> "Screen":
        _, words, panel = codes.shape
        slots += -slots % QUERIES
        return cls(
            codes,
            terms,
            np.zeros((slots, words + -(-words // LEG)), np.uint32),
            np.zeros((slots, 3), np.float32),
            aligned((STRETCH // panel, QUERIES, panel), np.int32),
            aligned((QUERIES, STRETCH // panel), np.uint16),
        )


class _Writer:
    """Writes the instructions of one tile on one `Screen`."""

    def __init__(self, tile: type[Tile], emit: Emitter, arrays: list[Array]) -> None:
        self.tile, self.emit = tile, emit
        self.codes, self.terms, self.packed, self.bars, self.sums, self.flags = arrays
        self.width, self.panel = self.codes.shape[1], tile.panel()

    def _words(self, slot: Value) -> Value:
        return self.emit.at(self.packed.data, (slot, self.packed.shape[1]))

    def _leg(self, leg: Value) -> tuple[Value, Value]:
        """The word after a leg, and the word that holds its starting sum."""
        emit = self.emit
        end = emit.math("smin", emit.index(leg, LEG), self.width)
        return end, emit.index(self.width, emit.ir.udiv(leg, I64(LEG)))

    def _sums_at(self, place: Value, query: Value, part: int) -> Value:
        within = (query, self.panel), part * self.tile.lanes
        return self.emit.at(self.sums.data, (place, QUERIES * self.panel), *within)

    def _bar(self, slot: Value, term: int) -> Value:
        return self.emit.load(F32, self.bars.data, (slot, 3), term)

    def _row_sides(self, panel: Value, reach: Value) -> list[tuple[Value, Value]]:
        """For each vector of rows: 1 / scale, and (reach × error − height) / scale."""
        emit, lanes, sides = self.emit, self.tile.lanes, []
        load = partial(emit.load, vector(F32, lanes), self.terms.data, (panel, 2 * self.panel))
        for part in range(self.tile.vectors):
            height, error = (load(i * self.panel + part * lanes) for i in range(2))
            bits = emit.ir.bitcast(error, vector(I32, lanes))
            inverse = emit.ir.bitcast(emit.ir.shl(bits, emit.like(bits, 16)), error.type)
            slack = emit.math("fmuladd", error, emit.splat(reach, lanes), emit.ir.fneg(height))
            sides.append((inverse, slack))
        return sides

    def _signed(self, total: Value) -> Value:
        """A sum as a float that is higher for nearer rows."""
        value = self.emit.ir.sitofp(total, vector(F32, self.tile.lanes))
        return value if self.tile.dots else self.emit.ir.fneg(value)

    def _margins(self, totals: list[Value], row_sides: list[Any], slot: Value) -> list[Value]:
        """As integers, negative where the row is out of the slot's reach."""
        emit, lanes, margins = self.emit, self.tile.lanes, []
        bar = [emit.splat(self._bar(slot, term), lanes) for term in (BASE, PER_SCALE)]
        for total, row_side in zip(totals, row_sides, strict=True):
            margin = self._signed(total)
            for row_term, query_term in zip(row_side, bar, strict=True):
                margin = emit.math("fmuladd", row_term, query_term, margin)
            margins.append(emit.ir.bitcast(margin, total.type))
        return margins

    def _signs(self, margin: Value) -> Value:
        return self.emit.bits(self.emit.ir.icmp_signed("<", margin, self.emit.like(margin, 0)))

    def pack(self, words: Array, row: Value, slot: Value) -> None:
        emit, ir, tile, own = self.emit, self.emit.ir, self.tile, self._words(slot)
        offsets = emit.splat(I32(tile.offset * 0x01010101), tile.lanes)
        zero = tile.view(emit, emit.like(offsets, 0), tile.sums)
        with emit.repeat(0, self.width, LEG) as leg:
            total, (end, start) = emit.variable(zero), self._leg(leg)
            with emit.repeat(leg, end) as word:
                cell = emit.load(I32, words.data, (row, self.width), word)
                emit.store(cell, own, word)
                if tile.offset:
                    spread = emit.splat(cell, tile.lanes)
                    ir.store(tile.step(emit, ir.load(total), offsets, spread), total)
            cancelling = tile.view(emit, ir.sub(zero, ir.load(total)), I32)
            emit.store(emit.first(cancelling), own, start)

    def _leg_sums(self, rows: Value, queries: list[Value], leg: Value) -> list[list[Value]]:
        emit, ir, tile, parts = self.emit, self.emit.ir, self.tile, range(self.tile.vectors)

        def spread(word: Value, query: int) -> Value:
            return emit.splat(emit.load(I32, queries[query], word), tile.lanes)

        end, start = self._leg(leg)
        totals = [
            [emit.variable(tile.view(emit, spread(start, query), tile.sums)) for _ in parts]
            for query in range(QUERIES)
        ]
        with emit.repeat(leg, end) as word:
            load = partial(emit.load, vector(I32, tile.lanes), rows, (word, self.panel))
            cells = [load(part * tile.lanes) for part in parts]
            for query, own in enumerate(totals):
                operand = spread(word, query)
                for total, row_cells in zip(own, cells, strict=True):
                    ir.store(tile.step(emit, ir.load(total), row_cells, operand), total)
        return [[tile.widen(emit, ir.load(total)) for total in own] for own in totals]

    def _keep(self, place: Value, sums: list[list[Value]], *, add: bool) -> None:
        own = self._sums_at(place, 0, 0)
        if add:  # or LLVM would hold the sums on its stack, and copy them about
            own = self.emit.opaque(own)
        for query, totals in enumerate(sums):
            for part, total in enumerate(totals):
                at = self.emit.at(own, query * self.panel + part * self.tile.lanes)
                if add:
                    total = self.tile.join(self.emit, total, self.emit.load(total.type, at))
                self.emit.store(total, at)

    def _sum_panels(
        self, first: Value, count: Value, slots: list[Value], use: Callable[[Value, _Sums], None]
    ) -> None:
        """Give `use` the place of each panel, with its sums for each slot."""
        emit, ir = self.emit, self.emit.ir
        # Or LLVM would work each pointer out from the last, in the innermost loop.
        queries = [emit.opaque(self._words(slot)) for slot in slots]

        def leg_sums(place: Value, leg: Value) -> list[list[Value]]:
            rows = emit.at(self.codes.data, (emit.index(first, place), self.width, self.panel))
            return self._leg_sums(rows, queries, leg)

        with ir.if_else(ir.icmp_signed("<=", self.width, I64(LEG))) as (narrow, wide):
            with narrow, emit.repeat(0, count) as place:
                sums = leg_sums(place, I64(0))
                self._keep(place, sums, add=False)
                use(place, sums)
            with wide, emit.repeat(0, count) as place:
                self._keep(place, leg_sums(place, I64(0)), add=False)
                with emit.repeat(LEG, self.width, LEG) as leg:
                    self._keep(place, leg_sums(place, leg), add=True)
                use(place, (self._kept(place, query) for query in range(QUERIES)))

    def run(self, first: Value, count: Value, slots: list[Value]) -> None:
        emit, ir = self.emit, self.emit.ir
        # The longest reach serves the whole group here, which saves a third of the test.
        reach = reduce(emit.larger, (self._bar(slot, REACH) for slot in slots))

        def flag(place: Value, sums: _Sums) -> None:
            row_sides = self._row_sides(emit.index(first, place), reach)
            for query, totals in enumerate(sums):
                signs = self._signs(reduce(ir.and_, self._margins(totals, row_sides, slots[query])))
                at = emit.at(self.flags.data, query * STRETCH // self.panel, place)
                emit.store(ir.trunc(signs, I16), at)

        self._sum_panels(first, count, slots, flag)

    def least_keys(self, first: Value, count: Value, slots: list[Value], keys: Array) -> None:
        emit, ir, lanes = self.emit, self.emit.ir, self.tile.lanes

        def bound(panel: Value, slot: Value, part: int, total: Value) -> Value:
            own = emit.at(self.terms.data, (panel, 3 * self.panel), part * lanes)
            scale, square, doubt = (
                emit.load(vector(F32, lanes), own, term * self.panel) for term in range(3)
            )
            own_scale, _, own_doubt = (emit.splat(self._bar(slot, it), lanes) for it in range(3))
            key = emit.math("fmuladd", doubt, own_doubt, square)
            return emit.math("fmuladd", ir.fmul(self._signed(total), scale), own_scale, key)

        def keep_least(place: Value, sums: _Sums) -> None:
            panel = emit.index(first, place)
            bounds = [
                reduce(emit.smaller, (bound(panel, slot, *it) for it in enumerate(totals)))
                for slot, totals in zip(slots, sums, strict=True)
            ]
            for query in range(0, QUERIES, 4):
                least = emit.fold_each(emit.smaller, bounds[query : query + 4])
                emit.store(least, keys.data, (place, keys.shape[1]), slots[query])

        self._sum_panels(first, count, slots, keep_least)

    def _kept(self, place: Value, query: Value) -> list[Value]:
        load = partial(self.emit.load, vector(I32, self.tile.lanes))
        return [load(self._sums_at(place, query, part)) for part in range(self.tile.vectors)]

    def leaders(self, first: Value, count: Value, query: Value, slot: Value, out: Array) -> None:
        emit, ir, lanes = self.emit, self.emit.ir, self.tile.lanes
        parts = range(self.tile.vectors)
        best = [emit.variable(emit.splat(F32(-np.inf), lanes)) for _ in parts]
        places = [emit.variable(vector(I32, lanes)(None)) for _ in parts]
        per_scale = emit.splat(self._bar(slot, PER_SCALE), lanes)
        with emit.repeat(0, count) as place:
            sides = self._row_sides(emit.index(first, place), F32(0))
            for part, (total, (inverse, slack)) in enumerate(
                zip(self._kept(place, query), sides, strict=True)
            ):
                nearness = ir.fdiv(
                    emit.math("fmuladd", slack, per_scale, self._signed(total)), inverse
                )
                nearer = ir.fcmp_ordered(">", nearness, ir.load(best[part]))
                ir.store(ir.select(nearer, nearness, ir.load(best[part])), best[part])
                here = emit.splat(ir.trunc(place, I32), lanes)
                ir.store(ir.select(nearer, here, ir.load(places[part])), places[part])
        for part in parts:
            emit.store(ir.load(places[part]), out.data, part * lanes)

    def flagged(self, query: Value, count: Value) -> Value:
        emit, ir, panels = self.emit, self.emit.ir, STRETCH // self.panel
        flags = emit.load(vector(I16, panels), self.flags.data, (query, panels))
        mask = emit.bits(
            ir.icmp_unsigned("!=", flags, emit.like(flags, (1 << self.tile.lanes) - 1))
        )
        return ir.and_(mask, ir.lshr(I64(-1), ir.sub(I64(64), count)))

    def passing(self, panel: Value, place: Value, query: Value, slot: Value) -> Value:
        ir, mask = self.emit.ir, I64(0)
        row_sides = self._row_sides(panel, self._bar(slot, REACH))
        for part, margin in enumerate(self._margins(self._kept(place, query), row_sides, slot)):
            passed = self._signs(ir.not_(margin))
            mask = ir.or_(mask, ir.shl(passed, I64(part * self.tile.lanes)))
        return mask


def _written(write: Callable[..., Value], returns: Any, tile: Any, *kinds: Any) -> Any:
    def body(emit: Emitter, _tile: Any, screen: list[Array], *values: Value) -> Value:
        return write(_Writer(tile.instance_class, emit, screen), *values)

    return emitted(returns, body, tile, *kinds)


@instruction
def pack(_: Any, tile: Any, screen: Any, words: Any, row: Any, slot: Any) -> Any:
    """Put a query's words in a slot, with the sums that cancel the offset of the rows' codes."""
    return _written(_Writer.pack, types.void, tile, screen, words, row, slot)


@helper
def group_from(slot: int) -> tuple[int, ...]:
    return slot, slot + 1, slot + 2, slot + 3, slot + 4, slot + 5


@instruction
def run(_: Any, tile: Any, screen: Any, first: Any, count: Any, group: Any) -> Any:
    """Fill the sums and flags of `count` panels, at least one, for a group of slots."""
    return _written(_Writer.run, types.void, tile, screen, first, count, group)


@instruction
def least_keys(
    _: Any, tile: Any, screen: Any, first: Any, count: Any, group: Any, keys: Any
) -> Any:
    """Fill `keys`, panels × slots, with each panel's least bound for a group of adjacent slots.

    Here terms and bars are a projection's. A row's bound is square + doubt × doubt′ +
    scale × scale′ × sum, where the primed values are the slot's.
    """
    return _written(_Writer.least_keys, types.void, tile, screen, first, count, group, keys)


@instruction
def flagged(_: Any, tile: Any, screen: Any, query: Any, count: Any) -> Any:
    """A bit for each panel of the last run in which a row passed for this query of the group."""
    return _written(_Writer.flagged, types.int64, tile, screen, query, count)


@instruction
def find_leaders(
    _: Any, tile: Any, screen: Any, first: Any, count: Any, query: Any, slot: Any, out: Any
) -> Any:
    """For each place within a panel, the panel of the last run whose row there seems nearest."""
    return _written(_Writer.leaders, types.void, tile, screen, first, count, query, slot, out)


@instruction
def passing(_: Any, tile: Any, screen: Any, panel: Any, place: Any, query: Any, slot: Any) -> Any:
    """A bit for each row of a panel that passes the slot's bar as it now stands."""
    return _written(_Writer.passing, types.int64, tile, screen, panel, place, query, slot)
