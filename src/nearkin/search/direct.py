"""For short segments: find every row's key in float32, and measure the least (docs/exactness.md).

Nothing is built or kept. Each request lays a segment out afresh, about a centre of its own. It
turns to float64 if float32 lets too many rows through.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.jit import aligned, frozen, helper, kernel, spliced
from nearkin.runtime.threads import check_stop
from nearkin.runtime.vectors import count_bits, keep_loops_short, lowest_bit
from nearkin.search.candidates import Candidates, put_together, refuse_ties
from nearkin.search.collect import decide
from nearkin.search.direct_steps import (
    BARRED,
    GROUP,
    INFINITY,
    PANEL,
    aim,
    as_bar,
    deal_keys,
    fill_keys,
    keys_within,
)
from nearkin.search.hands import hands_for, value_of_rank
from nearkin.search.measure import Gauge
from nearkin.search.norms import Hamming, Minkowski, root, term
from nearkin.search.request import BLOCK, Members, Request, Space

_MOST_KEPT = 1 << 19
_RANKED_IN_HANDS = 27
"""A higher rank would need so many hands that bisection is quicker."""
_PANEL = np.uint64(PANEL)


class _Asked(NamedTuple):
    owners: np.ndarray
    segments: np.ndarray
    floors: np.ndarray
    limits: np.ndarray
    blanks: np.ndarray
    taken: np.ndarray
    groups: np.ndarray
    k: int
    margin: float
    underflow: float


class _Desk(NamedTuple):
    """One segment, and a group of searches. Its rows are counted by their *place*."""

    rows: np.ndarray
    table: np.ndarray
    """Panels × columns × rows, in float32 or float64."""
    stretch: float
    """The most that rounding can lengthen or shorten a length by, as a factor."""
    groups: np.ndarray
    """Groupings × places."""
    places: np.ndarray
    """By row, if any are taken. Those of rows outside the segment hold whatever was there."""
    centre: np.ndarray
    targets: np.ndarray
    errors: np.ndarray
    keys: np.ndarray
    hands: np.ndarray


@helper
def _cell(cells: Any, divisors: Any, row: int, column: int) -> float:
    return np.float64(cells[row, column]) / (1.0 if divisors is None else divisors[row])


@spliced
def _lay_out(cells: Any, divisors: Any, rows: Any, groups: Any, desk: Any) -> float:
    """Centre on the median of three rows. Gives what a length is multiplied by."""
    first, second, third = rows[0], rows[len(rows) // 2], rows[-1]
    width, spread, widest = np.uint64(len(desk.centre)), 0.0, 0.0
    for column in range(width):
        a = _cell(cells, divisors, first, column)
        b, c = _cell(cells, divisors, second, column), _cell(cells, divisors, third, column)
        desk.centre[column] = middle = max(min(a, b), min(max(a, b), c))
        below, above = middle - min(min(a, b), c), max(max(a, b), c) - middle
        spread, widest = max(spread, min(below, above)), max(widest, below + above)
    spread = spread or widest  # the nearer gap comes first, since one row may be wild
    per_unit, random = 1 / spread if spread > 1e-160 else 1.0, np.uint32(1)
    # Shuffled, or rows that take turns by class would fill only a few of the hands each.
    for place in range(np.uint64(len(rows))):
        random = np.uint32(random * np.uint32(1664525) + np.uint32(1013904223))
        other = np.uint64(random) * (place + np.uint64(1)) >> np.uint64(32)
        desk.rows[place], desk.rows[other] = desk.rows[other], rows[place]
    for place in range(np.uint64(len(rows))):
        row, panel, lane = np.uint64(desk.rows[place]), place // _PANEL, place % _PANEL
        for column in range(width):
            offset = _cell(cells, divisors, row, column) - desk.centre[column]
            desk.table[panel, column, lane] = offset * per_unit
        if len(desk.places):
            desk.places[row] = place
        for grouping in range(len(desk.groups)):
            desk.groups[grouping, place] = groups[row, grouping]
    return per_unit


@spliced
def _key_of_rank(keys: Any, size: int, hands: Any, rank: int) -> float:
    """A key that so many do not exceed, and few more do; or infinity."""
    if rank <= _RANKED_IN_HANDS:
        return np.float64(value_of_rank(hands, rank))
    low, high = 0, INFINITY
    while high - low > 1:
        middle, count = (low + high) >> 1, 0
        for block in range(0, size, BLOCK):
            count += count_bits(keys_within(keys, block, middle))
        low, high = (middle, high) if count < rank else (low, middle)
        if rank <= count <= rank + rank // 16:
            break
    return np.float64(np.int32(high).view(np.float32))


@spliced
def _bar(
    norm: Any, asked: Any, number: int, key: float, error: float, stretch: float, per_unit: float
) -> int:
    """The greatest key that a wanted row can have, if k rows are within this one."""
    kth = np.inf if asked.blanks[asked.owners[number]] else (root(norm, key) + error) * stretch
    radius = min(max(kth, asked.floors[number] * per_unit), asked.limits[number] * per_unit)
    reach = (radius * asked.margin + asked.underflow * per_unit + error) * stretch
    return as_bar(term(norm, reach))


@kernel
def _select(
    gauge: Any, members: Any, groups: Any, asked: Any, desk: Any, first: int, kept: Any, starts: Any
) -> int:
    """List rows for the searches from `first`, while `kept` has room. Says how many were done."""
    keep_loops_short()
    number, count, written = first, len(asked.owners), np.uint64(0)
    laid_out, rows, per_unit = -1, members.rows, 1.0
    while number < count:
        segment, group = asked.segments[number], np.int64(0)
        if segment != laid_out:
            laid_out = segment
            rows = members.rows[members.starts[segment] : members.starts[segment + 1]]
            if len(rows):
                per_unit = _lay_out(gauge.points, gauge.divisors, rows, groups, desk)
        if np.int64(written) + GROUP * len(rows) > kept.shape[1]:
            break
        while group < min(GROUP, count - number) and asked.segments[number + group] == segment:
            search = asked.owners[number + group], number + group
            desk.errors[group] = aim(gauge, search, desk.centre, per_unit, desk.targets[group])
            group += 1
        fill_keys(gauge.norm, desk.table, len(rows), desk.targets, desk.keys)
        for member in range(group):
            keys = desk.keys[member]
            for row in asked.taken[number]:
                place = np.uint32(desk.places[row])
                if place < len(rows) and desk.rows[place] == row:
                    keys[place] = BARRED
            deal_keys(keys, len(rows), desk.groups, asked.groups[asked.owners[number]], desk.hands)
            key = _key_of_rank(keys, len(rows), desk.hands, asked.k)
            bar = _bar(gauge.norm, asked, number, key, desk.errors[member], desk.stretch, per_unit)
            for block in range(0, len(rows), BLOCK):
                within = keys_within(keys, block, bar)
                while within:
                    kept[0, written] = desk.rows[np.uint64(block + lowest_bit(within))]
                    kept[1, written] = number
                    written += np.uint64(1)
                    within &= within - 1
            number += 1
            starts[number - first] = written
    return number - first


class DirectIndex:
    def __init__(self, space: Space, members: Members) -> None:
        self._space, self._members = space, Members(*map(frozen, members))
        self._longest = int(members.sizes.max())

    @staticmethod
    def can_search(space: Space) -> bool:
        return not isinstance(space.metric.norm, Hamming | Minkowski) and not len(space.blanks)

    def _desk(self, request: Request, dtype: type) -> _Desk:
        (count, width), places = self._space.points.shape, self._longest + 2 * BLOCK
        table = aligned((1 + self._longest // PANEL, width, PANEL), dtype)
        table.fill(0)  # what was left there might be subnormal, and so slow
        return _Desk(
            np.empty(places, np.int32),
            table,
            1 + 2.0**-22 + (width + 8) * (2.0**-23 if dtype is np.float32 else 2.0**-52),
            np.empty((self._space.groups.shape[1], places), np.int32),
            np.empty(count if request.taken.size else 0, np.int32),
            np.empty(width),
            np.zeros((GROUP, width), dtype),
            np.empty(GROUP),
            aligned((GROUP, places & -BLOCK), np.uint32),
            np.empty(hands_for(min(request.k, _RANKED_IN_HANDS)), np.float32),
        )

    def search(self, request: Request) -> Candidates:
        space, metric, count = self._space, request.metric, len(request)
        given = request.owners, request.segments, request.floors, request.limits, request.blanks
        arrays = map(frozen, (*given, request.taken, request.groups))
        k = min(request.k, self._longest + 1)
        asked = _Asked._make((*arrays, k, metric.length_margin, metric.underflow))
        gauge, desk = Gauge.of(space.points, request), self._desk(request, np.float32)
        rows, room = (self._members, frozen(space.groups)), count * (2 * k + 2)
        parts: list[Candidates] = []
        answered, first = [], 0
        while first < count or not parts:
            check_stop()
            kept = np.empty((2, min(room, _MOST_KEPT) + GROUP * self._longest), np.int64)
            starts = np.zeros(count - first + 1, np.int64)
            done = _select(gauge, *rows, asked, desk, first, kept, starts)
            numbers, listed = np.arange(first, first + done), int(starts[done])
            request.work[0]["survivors"] += listed
            entries = starts[: done + 1], kept[0, :listed], kept[1, :listed]
            parts.append(decide(space, request, gauge, numbers, *entries, self._longest))
            answered.append(numbers)
            refuse_ties(request, parts)
            first, room = first + done, 2 * room
            too_coarse = desk.table.dtype == np.float32 and listed > 2 * len(parts[-1].rows)
            if first < count and too_coarse:
                desk = self._desk(request, np.float64)
        return parts[0] if len(parts) == 1 else put_together(count, parts, answered)
