"""From a tile's sums to the keeper: filling the slots, and offering the rows that pass."""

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
from nearkin.search.codes import SCALE, SQUARE, Coded, Coder
from nearkin.search.keeper import begin, offer
from nearkin.search.lens import Lens, estimate, row_scale, set_bar
from nearkin.search.margins import passing, summarise, take_row
from nearkin.search.norms import Minkowski
from nearkin.search.request import BLOCK, Members, Request
from nearkin.search.screen import CROSS, OWN_SQUARE, QUERIES, REACH, pack

_LISTED = 32
_LAST_BIT = -(2**63)


class Scan(NamedTuple):
    """Coded queries on their way past coded rows."""

    members: Members
    words: np.ndarray
    coded: np.ndarray
    """The coded query of each search."""
    lens: Lens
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
        own_norm = not isinstance(request.metric.norm, Minkowski)
        return cls(
            members,
            queries.codes.view(np.uint32),
            coded,
            Lens.of(coder, request.metric, queries, extent, two_sided=coder.two_sided and own_norm),
            coder.trust if betting and own_norm else 0.0,
            np.empty(QUERIES, np.int64),
            np.empty(_LISTED + BLOCK, np.int64),
            np.empty((request.groups.shape[1], longest_run + BLOCK), np.int32),
        )


@helper
def rows_of(starts: Any, segment: int, size: int) -> tuple[int, int]:
    """Where the whole runs of this size that hold a segment's rows begin, and their rows."""
    low, high = starts[segment] & -size, (starts[segment + 1] + size - 1) & -size
    return low, high - low if starts[segment] < starts[segment + 1] else 0


@helper
def fill_slots(tile: Any, screen: Any, scan: Any, keeper: Any, first: Any, begins: Any) -> Any:
    """Take up as many searches from `first` as share its segment and have a slot; say how many."""
    searches, slots = keeper.searches, np.int64(0)
    while slots < len(keeper.held) and first + slots < len(searches):
        search, query = searches[first + slots], scan.coded[first + slots]
        if search.segment != searches[first].segment:
            break
        if begins:
            begin(keeper, slots, search)
            pack(tile, screen, scan.words, query, slots)
        bar = screen.bars[slots]
        bar[CROSS], bar[OWN_SQUARE] = (
            -2 * scan.lens.terms[SCALE, query],
            scan.lens.terms[SQUARE, query],
        )
        set_bar(bar, scan.lens, query, search.radius, 0.0)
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
    groups, shared = keeper.query_groups[search.owner], np.float32(0)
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
                length, error, close = estimate(scan.lens, query, np.float64(total), height, shared)
                row = scan.members.rows[np.uint64(first + place)]
                length, error = length * scan.lens.unit, error * scan.lens.unit
                offer(keeper, gauge, slot, search, row, length, error, close, scan.trust)
        if search.radius < radius or listed >= _LISTED:
            radius, error = min(search.radius, ceiling), shared * row_scale(shared)
            set_bar(screen.bars[slot], scan.lens, query, radius, error)
