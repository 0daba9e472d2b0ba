"""Halving each segment's rows again and again, until the parts are small enough for leaves."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.jit import frozen, helper, kernel
from nearkin.runtime.threads import over_rows
from nearkin.runtime.vectors import keep_loops_short
from nearkin.search.buckets import bucketed
from nearkin.search.matrices import spread_places
from nearkin.search.request import Members

LEAF = 64
_LEAST = 4
_DEEPEST = 64
"""Beyond this depth, parts are halved by position, which bounds the time."""
_SAMPLE = 12
_FILLED = 4 * LEAF
_THINNING = 64
_CACHED_ROWS = 1 << 14
_ABREAST = 16
_EFFORT = 16
"""A row takes about as long as copying this many cells."""

_CUT = np.dtype([("half", np.int32), ("column", np.int32), ("value", np.float64)])
_RANGE = np.dtype([("start", np.int32), ("stop", np.int32), ("depth", np.int32)])


class Halvings(NamedTuple):
    """A binary tree of parts. Part s is segment s, and halves come after their whole."""

    cuts: np.ndarray
    """Rows up to `value` are in part `half`, and the others in the next. A leaf names itself."""
    ranges: np.ndarray

    @property
    def roots(self) -> int:
        return 2 * int(self.is_leaf.sum()) - len(self.cuts)

    @property
    def is_leaf(self) -> np.ndarray:
        return np.asarray(self.cuts["half"] == np.arange(len(self.cuts)))


@kernel
def _descend(cuts: Any, points: Any, rows: Any, parts: Any, steps: int) -> None:
    keep_loops_short()
    # Several descents run side by side, since each step waits for the last.
    for first in range(0, len(rows), _ABREAST):
        for _ in range(steps):
            moved = 0
            for signed_row in rows[first : first + _ABREAST]:
                row = np.uint32(signed_row)
                cut = cuts[np.uint32(parts[row])]
                moved |= cut.half ^ parts[row]
                parts[row] = cut.half + (points[row, np.uint32(cut.column)] > cut.value)
            if not moved:
                break


def descend(
    cuts: np.ndarray, points: np.ndarray, rows: np.ndarray, parts: np.ndarray, steps: int
) -> None:
    """Move each `parts[row]` down to the part that holds the row, by at most so many halvings."""
    _descend(cuts, frozen(points), frozen(rows), parts, steps)


@helper
def _choose_cut(points: Any, columns: Any, rows: Any, cut: Any) -> None:
    """The sampled mean of the most varied column."""
    keep_loops_short()
    count = _SAMPLE * (8 if len(rows) > 1024 else 1)
    stride, widest = np.uint64(len(rows) // count), -1.0
    for column in columns:
        base = np.float64(points[np.uint32(rows[-1]), np.uint64(column)])
        total = squares = 0.0
        for place in range(np.uint64(count)):
            offset = points[np.uint32(rows[place * stride]), np.uint64(column)] - base
            total += offset
            squares += offset * offset
        mean = total * (1 / count)
        spread = squares - total * mean
        if not spread <= widest:
            widest, cut.column, cut.value = spread, column, base + mean


@helper
def _fill_leaves(values: Any, size: int, cut: Any) -> None:
    """Move the cut of a small part a little, if its halves then need no more leaves than it."""
    keep_loops_short()
    spare, value, aim = -size % LEAF, cut.value, 0
    least = most = value
    for place in range(np.uint64(size)):
        least = values[place] if values[place] < least else least
        most = values[place] if values[place] > most else most
    for _ in range(10):
        low = 0
        for place in range(np.uint64(size)):
            low += values[place] <= value
        aim = aim or LEAF * min(max((low + (spare + LEAF) // 2) // LEAF, 1), (size - 1) // LEAF)
        if aim - spare <= low <= aim:
            cut.value = value
            return
        least, most = (value, most) if low < aim else (least, value)
        value = (least + most) / 2


@helper
def _partition(points: Any, rows: Any, cut: Any, aside: Any, values: Any) -> Any:
    """Both sides keep their order, so that rows are read in the order of memory."""
    column, size = np.uint32(cut.column), np.uint64(len(rows))
    for place in range(size):  # a loop of its own, whose loads wait on nothing
        values[place] = points[np.uint32(rows[place]), column]
    if size <= _FILLED:
        _fill_leaves(values, len(rows), cut)
    value = cut.value
    high = np.uint64(0)
    for place in range(size):
        row, goes = rows[place], values[place] > value
        rows[place - high] = aside[high] = row
        high += np.uint64(goes)
    for place in range(high):
        rows[size - high + place] = aside[place]
    return len(rows) - np.int64(high)


@kernel
def _split(
    points: Any,
    columns: Any,
    rows: Any,
    roots: int,
    cuts: Any,
    ranges: Any,
    aside: Any,
    values: Any,
) -> int:
    """Finish one root before the next, while its rows are cached. Gives the number of parts."""
    keep_loops_short()
    count = roots
    for root in range(roots):
        part, queued = root, count
        while part < count:
            cut, whole = cuts[part], ranges[part]
            own = rows[whole.start : whole.stop]
            cut.half, cut.column, cut.value = part, 0, np.inf
            if len(own) > LEAF:
                _choose_cut(points, columns, own, cut)
                low = _partition(points, own, cut, aside, values) if whole.depth < _DEEPEST else 0
                low = min(max(low, _LEAST), len(own) - _LEAST) if low % len(own) else len(own) // 2
                left, right = ranges[count], ranges[count + 1]
                left.start, right.stop = whole.start, whole.stop
                left.stop = right.start = whole.start + low
                left.depth = right.depth = whole.depth + 1
                cut.half, count = count, count + 2
            part, queued = queued, queued + 1
    return count


def _halve(points: np.ndarray, columns: np.ndarray, members: Members) -> Halvings:
    """Reorder the members, in place, within their segments."""
    rows, starts = members
    roots, most = len(starts) - 1, members.sizes.max()
    room = roots + 2 * (starts[-1] - starts[0]) // _LEAST
    cuts, ranges = np.empty(room, _CUT), np.zeros(room, _RANGE)
    ranges["start"][:roots], ranges["stop"][:roots] = starts[:-1], starts[1:]
    spare = np.empty(most, np.int32), np.empty(most)
    count = _split(points, columns, rows, roots, cuts, ranges, *spare)
    return Halvings(cuts[:count].copy(), ranges[:count].copy())


def _grafted(top: Halvings, tips: np.ndarray, below: list[tuple[slice, Halvings]]) -> Halvings:
    """One tree, in which the roots of those below take the places of these spans of tips."""
    pieces, count = [top], len(top.cuts)
    for span, (cuts, ranges) in below:
        roots = span.stop - span.start
        names = np.append(tips[span], count + np.arange(len(cuts) - roots))
        cuts["half"] = names[cuts["half"]]
        top.cuts[tips[span]], top.ranges[tips[span]] = cuts[:roots], ranges[:roots]
        pieces.append(Halvings(cuts[roots:], ranges[roots:]))
        count += len(cuts) - roots
    return Halvings(*map(np.concatenate, zip(*pieces, strict=True)))


def halve(points: np.ndarray, columns: np.ndarray, members: Members) -> tuple[Halvings, np.ndarray]:
    """The halvings on these columns, and the rows in the order that the leaves' ranges refer to.

    Each halving reads all of its rows. So where they outgrow the cache, a sample decides the
    first few, and one pass deals the rows among the parts that those leave.
    """
    rows, starts = members
    if len(rows) <= _CACHED_ROWS:
        members = Members(rows.copy(), starts)
        return _halve(points, columns, members), members.rows
    places = spread_places(len(rows), len(rows) // _THINNING)
    top = _halve(points, columns, Members(rows[places], np.searchsorted(places, starts)))
    parts, depth = np.zeros(len(points), np.int32), int(top.ranges["depth"].max())
    if len(starts) > 2:
        parts[rows] = np.repeat(np.arange(len(starts) - 1), np.diff(starts))
    over_rows(lambda span: descend(top.cuts, points, rows[span], parts, depth), len(rows), _EFFORT)
    rows, starts = bucketed(rows, parts, len(top.cuts))
    tips = np.flatnonzero(top.is_leaf)
    starts = np.append(starts[tips], len(rows))

    def finish(span: slice) -> tuple[slice, Halvings]:
        return span, _halve(points, columns, Members(rows, starts[span.start : span.stop + 1]))

    below = over_rows(finish, len(tips), _EFFORT * len(rows) // len(tips))
    return _grafted(top, tips, below), rows
