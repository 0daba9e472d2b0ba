"""For short segments: find every row's key in float32, and measure the least (docs/exactness.md).

Nothing is built or kept. Each request lays a segment out afresh, about a centre of its own.
"""

from operator import sub
from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.jit import aligned, frozen, helper, kernel, spliced
from nearkin.runtime.threads import check_stop
from nearkin.runtime.vectors import keep_loops_short, lowest_bit
from nearkin.search.candidates import Candidates, put_together, refuse_ties
from nearkin.search.collect import decide
from nearkin.search.direct_steps import BARRED, GROUP, PANEL, aim, deal_keys, fill_keys, keys_within
from nearkin.search.hands import hands_for, value_of_rank
from nearkin.search.measure import Gauge
from nearkin.search.norms import Hamming, Minkowski, root, term
from nearkin.search.request import BLOCK, Members, Request, Space

_MOST_KEPT = 1 << 19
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

    table: np.ndarray
    """Panels × columns × rows."""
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
    width, spread = np.uint64(len(desk.centre)), 0.0
    for column in range(width):
        a = _cell(cells, divisors, first, column)
        b, c = _cell(cells, divisors, second, column), _cell(cells, divisors, third, column)
        low, high = min(a, b), max(a, b)
        desk.centre[column] = max(low, min(high, c))
        spread = max(spread, max(high, c) - min(low, c))
    per_unit = 1 / spread if spread > 1e-160 else 1.0
    for place in range(np.uint64(len(rows))):
        row, panel, lane = np.uint64(rows[place]), place // _PANEL, place % _PANEL
        for column in range(width):
            offset = _cell(cells, divisors, row, column) - desk.centre[column]
            desk.table[panel, column, lane] = offset * per_unit
        if len(desk.places):
            desk.places[row] = place
        for grouping in range(len(desk.groups)):
            desk.groups[grouping, place] = groups[row, grouping]
    return per_unit


@spliced
def _bar(norm: Any, asked: Any, desk: Any, number: int, error: float, per_unit: float) -> float:
    """The greatest float32 key that a wanted row can have, once the keys have been dealt."""
    if asked.k > len(desk.hands) or asked.blanks[asked.owners[number]]:
        return np.inf
    stretch = 1 + (len(desk.centre) + 8) * 2.0**-23
    kth = (root(norm, np.float64(value_of_rank(desk.hands, asked.k))) + error) * stretch
    radius = min(max(kth, asked.floors[number] * per_unit), asked.limits[number] * per_unit)
    return term(norm, (radius * asked.margin + asked.underflow * per_unit + error) * stretch)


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
                if place < len(rows) and rows[place] == row:
                    keys[place] = BARRED
            deal_keys(keys, len(rows), desk.groups, asked.groups[asked.owners[number]], desk.hands)
            bar = _bar(gauge.norm, asked, desk, number, desk.errors[member], per_unit)
            for block in range(0, len(rows), BLOCK):
                within = keys_within(keys, block, bar)
                while within:
                    kept[0, written] = rows[np.uint64(block + lowest_bit(within))]
                    kept[1, written] = number
                    written += np.uint64(1)
                    within &= within - 1
            number += 1
            starts[number - first] = written
    return number - first


class DirectIndex:
    def __init__(self, space: Space, members: Members) -> None:
        self._space, self._members = space, Members(*map(frozen, members))
        self._longest = max(map(sub, members.starts[1:].tolist(), members.starts.tolist()))

    @staticmethod
    def can_search(space: Space) -> bool:
        return not isinstance(space.metric.norm, Hamming | Minkowski) and not len(space.blanks)

    def _desk(self, request: Request) -> _Desk:
        (count, width), places = self._space.points.shape, self._longest + 2 * BLOCK
        table = aligned((1 + self._longest // PANEL, width, PANEL), np.float32)
        table.fill(0)  # what was left there might be subnormal, and so slow
        return _Desk(
            table,
            np.empty((self._space.groups.shape[1], places), np.int32),
            np.empty(count if request.taken.size else 0, np.int32),
            np.empty(width),
            np.zeros((GROUP, width), np.float32),
            np.empty(GROUP),
            aligned((GROUP, places & -BLOCK), np.uint32),
            np.empty(hands_for(request.k), np.float32),
        )

    def search(self, request: Request) -> Candidates:
        space, metric, count = self._space, request.metric, len(request)
        given = request.owners, request.segments, request.floors, request.limits, request.blanks
        arrays, k = (
            map(frozen, (*given, request.taken, request.groups)),
            min(request.k, self._longest + 1),
        )
        asked = _Asked._make((*arrays, k, metric.length_margin, metric.underflow))
        gauge, desk = Gauge.of(space.points, request), self._desk(request)
        rows, room = (self._members, frozen(space.groups)), count * (2 * asked.k + 2)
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
        return parts[0] if len(parts) == 1 else put_together(count, parts, answered)
