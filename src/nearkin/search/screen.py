"""Running a tile over a stretch of rows, for a group of queries."""

from collections.abc import Callable, Iterable
from functools import partial, reduce
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nearkin.runtime.jit import aligned, helper
from nearkin.runtime.vectors import (
    F32,
    I1,
    I32,
    I64,
    Array,
    Emitter,
    Value,
    emitted,
    instruction,
    vector,
)
from nearkin.search.panels import Panels
from nearkin.search.request import BLOCK
from nearkin.search.tiles import LEG, Tile

QUERIES = 6
"""Queries that share each load of the rows: a group."""

BASE, PER_SCALE, REACH, CROSS, OWN_SQUARE = range(5)
"""The columns of `Screen.bars`. The last two are −2 × scale and the square, as in `Coded`."""
_BAR_TERMS = 5
BUNDLE_TERMS = 6
_Sums = Iterable[list[Value]]


class Screen(NamedTuple):
    """Rows are counted by their position among all, or by their *place* in the last run."""

    codes: np.ndarray
    terms: np.ndarray
    bundle: int
    """These three are as in `Panels`."""
    packed: np.ndarray
    """Slots × words. After a query's words comes a starting sum for each leg."""
    bars: np.ndarray
    """Slots × terms: the queries' side of the test."""
    sums: np.ndarray
    """Of the last run: vectors of rows × queries × lanes."""
    tops: np.ndarray
    """The best of those in each lane of each block, if the rows are of one leg."""
    bundle_terms: np.ndarray
    """Vectors of bundles × terms × lanes, for the rows last summarised."""

    @classmethod
    def over(cls, panels: Panels, slots: int, longest_run: int) -> "Screen":
        words, lanes = panels.codes.shape[1], panels.terms.shape[2]
        slots += -slots % QUERIES
        return cls(
            *panels,
            np.zeros((slots, words + -(-words // LEG)), np.uint32),
            np.zeros((slots, _BAR_TERMS), np.float32),
            aligned((longest_run // lanes, QUERIES, lanes), np.int32),
            aligned((-(-longest_run // BLOCK), QUERIES, lanes), np.int32),
            aligned((longest_run // panels.bundle, BUNDLE_TERMS, lanes), np.float32),
        )


class ScreenWriter:
    """Writes the instructions of one tile on one `Screen`."""

    def __init__(self, tile: type[Tile], emit: Emitter, screen: list[Any]) -> None:
        self.tile, self.emit = tile, emit
        self.codes, self.terms, self.bundle, self.packed, self.bars, *scratch = screen
        self.sums, self.tops, self.bundle_terms = scratch
        self.width, self.panel = self.codes.shape[1], tile.panel()

    @classmethod
    def written(cls, write: Callable[..., Value], returns: Any, tile: Any, *kinds: Any) -> Any:
        """What an intrinsic returns whose arguments are a tile, a screen and those of `write`."""

        def body(emit: Emitter, _tile: Any, screen: list[Any], *values: Value) -> Value:
            return write(cls(tile.instance_class, emit, screen), *values)

        return emitted(returns, body, tile, *kinds)

    def sums_at(self, place: Value, query: Value) -> Value:
        return self.emit.at(self.sums.data, (place, QUERIES), (query, self.tile.lanes))

    def bar(self, slot: Value, term: int) -> Value:
        return self.emit.load(F32, self.bars.data, (slot, _BAR_TERMS), term)

    def signed(self, total: Value) -> Value:
        """A sum as a float that is higher for nearer rows."""
        value = self.emit.ir.sitofp(total, vector(F32, self.tile.lanes))
        return value if self.tile.dots else self.emit.ir.fneg(value)

    def _words(self, slot: Value) -> Value:
        return self.emit.at(self.packed.data, (slot, self.packed.shape[1]))

    def _leg(self, leg: Value) -> tuple[Value, Value]:
        """The word after a leg, and the word that holds its starting sum."""
        emit = self.emit
        end = emit.math("smin", emit.index(leg, self.tile.leg()), self.width)
        return end, emit.index(self.width, emit.ir.udiv(leg, I64(LEG)))

    def pack(self, words: Array, row: Value, slot: Value) -> None:
        emit, ir, tile, own = self.emit, self.emit.ir, self.tile, self._words(slot)
        offsets = emit.splat(I32(tile.offset * 0x01010101), tile.lanes)
        zero = tile.view(emit, emit.like(offsets, 0), tile.sums)
        with emit.repeat(0, self.width, tile.leg()) as leg:
            total, (end, start) = emit.variable(zero), self._leg(leg)
            for word, lanes in emit.strides(leg, end, tile.lanes):
                cells = emit.load(vector(I32, lanes), words.data, (row, self.width), word)
                emit.store(cells, own, word)
                if tile.offset:
                    filled = [min(lane, lanes) for lane in range(tile.lanes)]
                    cells = emit.pick(cells, filled, cells.type(None))
                    ir.store(tile.step(emit, ir.load(total), offsets, cells), total)
            cancelling = ir.sub(zero, ir.load(total))
            emit.store(emit.fold(ir.add, cancelling, 32 // tile.sums.width), own, start)

    def _leg_sums(self, rows: Value, queries: list[Value], leg: Value) -> list[list[Value]]:
        emit, ir, tile, parts = self.emit, self.emit.ir, self.tile, range(self.tile.vectors)

        def spread(word: Value, query: int) -> Value:
            return emit.splat(emit.load(I32, queries[query], word), tile.lanes)

        end, start = self._leg(leg)
        emit.clear_registers(2 * tile.lanes)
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
        own = self.sums_at(place, 0)
        if add:  # or LLVM would hold the sums on its stack, and copy them about
            own = self.emit.opaque(own)
        for query, totals in enumerate(sums):
            for part, total in enumerate(totals):
                at = self.emit.at(own, (part * QUERIES + query) * self.tile.lanes)
                if add:
                    total = self.tile.join(self.emit, total, self.emit.load(total.type, at))
                self.emit.store(total, at)

    def _kept(self, place: Value, query: int) -> list[Value]:
        load, lanes = partial(self.emit.load, vector(I32, self.tile.lanes)), self.tile.lanes
        own = self.sums_at(place, query)
        return [load(own, part * QUERIES * lanes) for part in range(self.tile.vectors)]

    def _sum_panels(
        self, first: Value, count: Value, slots: list[Value],
        narrow: Callable[[Value, Any], None], wide: Callable[[Value, _Sums], None],
    ) -> None:  # fmt: skip
        """Give each panel's place and sums to `narrow` or, if legs had to keep them, to `wide`."""
        emit, ir = self.emit, self.emit.ir
        # Or LLVM would work each pointer out from the last, in the innermost loop.
        queries = [emit.opaque(self._words(slot)) for slot in slots]

        def leg_sums(place: Value, leg: Value) -> list[list[Value]]:
            rows = emit.at(self.codes.data, (emit.index(first, place), self.width))
            return self._leg_sums(rows, queries, leg)

        fits = I1(1) if self.tile.leg() > LEG else ir.icmp_signed("<=", self.width, I64(LEG))
        with ir.if_else(fits) as (one_leg, several):
            with one_leg, emit.repeat(0, count, self.panel) as place:
                narrow(place, leg_sums(place, I64(0)))
            with several, emit.repeat(0, count, self.panel) as place:
                self._keep(place, leg_sums(place, I64(0)), add=False)
                with emit.repeat(LEG, self.width, LEG) as leg:
                    self._keep(place, leg_sums(place, leg), add=True)
                wide(place, (self._kept(place, query) for query in range(QUERIES)))

    def run(self, first: Value, count: Value, slots: list[Value]) -> None:
        emit, ir, tile = self.emit, self.emit.ir, self.tile
        best = partial(emit.math, "smax" if tile.dots else "smin")

        def keep_tops(place: Value, sums: list[list[Value]]) -> None:
            self._keep(place, sums, add=False)
            own = emit.at(self.tops.data, (ir.udiv(place, I64(BLOCK)), QUERIES * tile.lanes))
            begins = ir.icmp_signed("==", ir.urem(place, I64(BLOCK)), I64(0))
            # Opaque, or LLVM would load these early, and spill a sum in the innermost loop.
            earlier = emit.opaque(ir.select(begins, self.sums_at(place, 0), own))
            for query, totals in enumerate(sums):
                if self.panel < BLOCK:
                    totals = [*totals, emit.load(totals[0].type, earlier, query * tile.lanes)]
                emit.store(reduce(best, totals), own, query * tile.lanes)

        self._sum_panels(first, count, slots, keep_tops, lambda *_: None)

    def least_keys(self, first: Value, count: Value, slots: list[Value], keys: Array) -> None:
        emit, ir, lanes = self.emit, self.emit.ir, self.tile.lanes

        def bound(place: Value, slot: Value, part: int, total: Value) -> Value:
            own = emit.at(self.terms.data, (emit.index(first, place, part * lanes), 3))
            scale, square, doubt = (
                emit.load(vector(F32, lanes), own, term * lanes) for term in range(3)
            )
            own_scale, _, own_doubt = (emit.splat(self.bar(slot, it), lanes) for it in range(3))
            key = emit.math("fmuladd", doubt, own_doubt, square)
            return emit.math("fmuladd", ir.fmul(self.signed(total), scale), own_scale, key)

        def keep_least(place: Value, sums: _Sums) -> None:
            bounds = [
                reduce(emit.smaller, (bound(place, slot, *it) for it in enumerate(totals)))
                for slot, totals in zip(slots, sums, strict=True)
            ]
            own = emit.at(keys.data, (ir.udiv(place, I64(self.panel)), keys.shape[1]))
            for query in range(0, QUERIES, 4):
                emit.store(
                    emit.fold_each(emit.smaller, bounds[query : query + 4]), own, slots[query]
                )

        self._sum_panels(first, count, slots, keep_least, keep_least)


@instruction
def pack(_: Any, tile: Any, screen: Any, words: Any, row: Any, slot: Any) -> Any:
    """Put a query's words in a slot, with the sums that cancel the offset of the rows' codes."""
    return ScreenWriter.written(ScreenWriter.pack, types.void, tile, screen, words, row, slot)


@helper
def group_from(slot: int) -> tuple[int, ...]:
    return slot, slot + 1, slot + 2, slot + 3, slot + 4, slot + 5


@instruction
def run(_: Any, tile: Any, screen: Any, first: Any, count: Any, group: Any) -> Any:
    """Fill the sums of `count` rows, which make one or more panels, for a group of slots."""
    return ScreenWriter.written(ScreenWriter.run, types.void, tile, screen, first, count, group)


@instruction
def least_keys(
    _: Any, tile: Any, screen: Any, first: Any, count: Any, group: Any, keys: Any
) -> Any:
    """Fill `keys`, panels × slots, with each panel's least bound for a group of adjacent slots.

    Here terms and bars are a projection's. A row's bound is square + doubt × doubt′ +
    scale × scale′ × sum, where the primed values are the slot's.
    """
    kinds = screen, first, count, group, keys
    return ScreenWriter.written(ScreenWriter.least_keys, types.void, tile, *kinds)
