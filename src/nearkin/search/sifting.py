"""From a tile's sums to the keeper: the bar that rows must pass, and offering those that do."""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nearkin.runtime.jit import helper
from nearkin.runtime.vectors import (
    I32,
    I64,
    Array,
    Emitter,
    Value,
    emitted,
    instruction,
    keep_loops_short,
    lowest_bit,
)
from nearkin.search.codes import CLIP, ERROR, SCALE, SLACK, SQUARE, TRUE_SQUARE, Coded, Coder
from nearkin.search.keeper import begin, offer
from nearkin.search.margins import passing, summarise, take_row
from nearkin.search.norms import Minkowski
from nearkin.search.request import BLOCK, Members, Request
from nearkin.search.screen import BASE, CROSS, OWN_SQUARE, PER_SCALE, QUERIES, REACH, pack

_UNCLIPPED = (CLIP / 2) ** 2
_LISTED = 32
_LAST_BIT = -(2**63)


class Scan(NamedTuple):
    """Coded queries on their way past coded rows."""

    members: Members
    words: np.ndarray
    terms: np.ndarray
    """As in `Coded`."""
    coded: np.ndarray
    """The coded query of each search."""
    extent: float
    """The length of the longest coded row."""
    dots: bool
    unit: float
    per_unit: float
    precision: float
    """An estimate within this share of the truth serves as an upper bound unmeasured."""
    trust: float
    """As in `Coder`; 0 not to bet on estimates."""
    hits: np.ndarray
    """The flags of each slot in the group."""
    listed: np.ndarray
    """The places of rows that have passed."""
    groups: np.ndarray
    """Groupings × places: the groups of the run's rows."""

    @classmethod
    def of(
        cls, coder: Coder, members: Members, extent: float, request: Request, queries: Coded,
        coded: np.ndarray, longest_run: int, *, betting: bool,
    ) -> "Scan":  # fmt: skip
        metric = request.metric
        unit, own_norm = coder.unit * metric.filter[1], not isinstance(metric.norm, Minkowski)
        return cls(
            members,
            queries.codes.view(np.uint32),
            queries.terms,
            coded,
            extent * (1 + SLACK),
            coder.tile.dots,
            unit,
            1 / unit,
            0.75 / metric.width if coder.two_sided and own_norm else 0.0,
            coder.trust if betting and own_norm else 0.0,
            np.empty(QUERIES, np.int64),
            np.empty(_LISTED + BLOCK, np.int64),
            np.empty((request.groups.shape[1], longest_run + BLOCK), np.int32),
        )


@helper
def set_bar(bar: Any, scan: Any, query: int, radius: float) -> None:
    reach = (radius * scan.per_unit + scan.terms[ERROR, query]) * (1 + SLACK)
    if radius < 0:
        bar[BASE], bar[PER_SCALE], bar[REACH] = -np.inf, 0, 0
    elif scan.dots:
        inverse, reach = 1 / scan.terms[SCALE, query], min(reach, CLIP * 2.0**15)
        square, radius = scan.terms[SQUARE, query], radius * scan.per_unit
        base = reach * reach - (1 - SLACK) * square
        # Far from the rows, a query's rounding counts by their length and not by the radius.
        lost = scan.terms[ERROR, query] + SLACK * math.sqrt(square)
        if_far = radius * radius - scan.terms[TRUE_SQUARE, query] + 2 * lost * scan.extent
        if if_far + SLACK * abs(if_far) < base:
            base, reach = if_far + SLACK * abs(if_far), radius * (1 + SLACK)
        bar[BASE], bar[PER_SCALE], bar[REACH] = base * inverse / 2, inverse, reach
    else:
        beyond = scan.terms[SQUARE, query]
        bar[BASE], bar[PER_SCALE], bar[REACH] = reach - beyond, 1, beyond > 0


@helper
def _estimate(scan: Any, query: int, total: float, height: Any, shared: Any) -> Any:
    """The length between a query's and a row's codes, its error, and whether that is close."""
    inverse = np.int32(np.float32(shared).view(np.int32) << 16).view(np.float32)
    scale = np.float64(np.float32(1) / inverse)
    error = shared * scale
    if not scan.dots:
        beyond = max(scan.terms[SQUARE, query] - error, 0.0)
        return total + beyond, scan.terms[ERROR, query] - height + total * SLACK, False
    own = 2 * scale * height + error * error
    squares, cross = scan.terms[SQUARE, query] + own, 2 * scan.terms[SCALE, query] * scale * total
    square, doubt = squares - cross, 2 * SLACK * (abs(squares) + 2 * error * error)
    if square < doubt * 2.0**11:
        length = math.sqrt(max(square, doubt))
        return length, error + scan.terms[ERROR, query] + doubt / length, False
    if square > 2 * own + 4 * scan.terms[ERROR, query] ** 2:  # far from this row, as in `set_bar`
        square = scan.terms[TRUE_SQUARE, query] + own - cross
        doubt = 2 * SLACK * (abs(own) + 2 * error * error)
        least = square - doubt - 2 * scan.terms[ERROR, query] * math.sqrt(max(own, 0.0) + doubt)
        length = math.sqrt(max(square, 0.0))
        return length, error + length - math.sqrt(max(least, 0.0)), False
    length = math.sqrt(square)
    blur = 2.0**-11 if square < doubt * 2.0**16 else 2.0**-16
    error += scan.terms[ERROR, query] + length * blur
    return length, error, (error < scan.precision * length) & (squares < _UNCLIPPED)


@helper
def rows_of(screen: Any, scan: Any, segment: int) -> tuple[int, int]:
    """Where the whole panels and bundles that hold a segment's rows begin, and their rows."""
    low, high = scan.members.starts[segment], scan.members.starts[segment + 1]
    size = max(screen.codes.shape[2], screen.bundle)
    return low & -size, (high + size - 1 & -size) - (low & -size) if high > low else 0


@helper
def fill_slots(tile: Any, screen: Any, scan: Any, keeper: Any, first: Any) -> Any:
    """Begin as many searches from `first` as share its segment and have a slot; say how many."""
    searches, slots = keeper.searches, np.int64(0)
    while slots < len(keeper.held) and first + slots < len(searches):
        search, query = searches[first + slots], scan.coded[first + slots]
        if search.segment != searches[first].segment:
            break
        begin(keeper, slots, search)
        pack(tile, screen, scan.words, query, slots)
        bar = screen.bars[slots]
        bar[CROSS], bar[OWN_SQUARE] = -2 * scan.terms[SCALE, query], scan.terms[SQUARE, query]
        set_bar(bar, scan, query, search.radius)
        slots += 1
    for slot in range(slots, (slots + QUERIES - 1) // QUERIES * QUERIES):
        screen.bars[slot, REACH] = 0
    return slots


@helper
def begin_run(
    tile: Any, screen: Any, scan: Any, keeper: Any, segment: Any, first: Any, count: Any
) -> None:
    """Do what serves every group of slots that will be run on these rows."""
    keep_loops_short()
    rows, starts = scan.members
    low, high = starts[segment], starts[segment + 1]
    summarise(tile, screen, first, count, (low, high))
    for grouping in range(len(scan.groups)):
        for at in range(first, min(first + count, high)):
            scan.groups[grouping, at - first] = keeper.row_groups[rows[at], grouping]


@instruction
def _sharing_a_group(_: Any, groups: Any, place: Any, own: Any) -> Any:
    """A bit for each of `BLOCK` rows from this place that is in one of the `own` groups."""

    def body(emit: Emitter, groups: Array, place: Value, own: Array) -> Value:
        ir, mask = emit.ir, emit.variable(I64(0))
        with emit.loop(0, own.shape[0]) as grouping:
            group = emit.splat(ir.trunc(emit.load(own.element, own.data, grouping), I32), BLOCK)
            theirs = emit.load(group.type, groups.data, (grouping, groups.shape[1]), place)
            ir.store(ir.or_(ir.load(mask), emit.bits(ir.icmp_signed("==", theirs, group))), mask)
        return ir.load(mask)

    return emitted(types.int64, body, groups, place, own)


@helper
def sift(
    tile: Any, screen: Any, scan: Any, keeper: Any, gauge: Any, number: Any, slot: Any,
    member: Any, first: Any, start: Any, ceiling: float,
) -> None:  # fmt: skip
    """Offer the rows that pass in the bundles flagged from `start` of the run from `first`.

    `member` is the slot's place in the run's group. Its bar stays within the `ceiling`.
    """
    search, query, hits = keeper.searches[number], scan.coded[number], scan.hits[member]
    low, high = scan.members.starts[search.segment], scan.members.starts[search.segment + 1]
    groups = keeper.query_groups[search.owner]
    while hits:
        # Listing first lets the estimates overlap, since none waits for the bar.
        listed, radius = np.uint64(0), min(search.radius, ceiling)
        while hits and listed < _LISTED:
            place = (start + lowest_bit(hits)) * screen.bundle
            hits &= hits - 1
            mask = passing(tile, screen, first, place, member, slot)
            # The keeper would pass over these too, but they may fill the whole neighbourhood.
            mask &= ~_sharing_a_group(scan.groups, place, groups)
            while True:
                scan.listed[listed] = place + lowest_bit(mask | _LAST_BIT)
                listed += np.uint64(mask != 0)
                mask &= mask - 1
                if not mask:
                    break
        for entry in range(listed):
            place = scan.listed[entry]
            fresh, total, height, shared = take_row(tile, screen, first, place, member)
            if fresh and low <= first + place < high:
                length, error, close = _estimate(scan, query, np.float64(total), height, shared)
                row = scan.members.rows[np.uint64(first + place)]
                length, error = length * scan.unit, error * scan.unit
                offer(keeper, gauge, slot, search, row, length, error, close, scan.trust)
        if search.radius < radius:
            set_bar(screen.bars[slot], scan, query, search.radius)
