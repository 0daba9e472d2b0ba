"""Holding a filter's survivors under a shrinking radius, inside the filter's kernel.

A filter offers each survivor with an estimate of its length and a bound on the error. Rows
that promise to shrink the radius are measured at once. The others wait, and most of them are
beyond the radius by the end, so their coordinates are never read.

The radius is the k-th least upper bound. A filter that visits rows in no particular order may
lower a search's `rank` below k, betting that closer rows are still to come. A filter whose
estimates are far better than its bounds may bet on those. `finish` checks the bets.
"""

import math
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nearkin.runtime.jit import aligned, frozen, helper, kernel, routine
from nearkin.runtime.threads import stop_flag
from nearkin.runtime.vectors import (
    F64,
    Array,
    Emitter,
    Value,
    emitted,
    instruction,
    keep_loops_short,
    prefetch,
    vector,
)
from nearkin.search.measure import quick_key
from nearkin.search.metrics import BLANK_KEY
from nearkin.search.norms import root
from nearkin.search.request import Request, Space

OUT_OF_ROOM, LOST_BET = -2.0, -1.0
"""Radii that mark a search as one to run again."""

_BLANK_LENGTH = math.sqrt(BLANK_KEY)
_SORTED = 48
"""Up to this k the least bounds are kept sorted. Beyond it the k-th is found now and then."""

_SEARCH = np.dtype(
    [
        ("radius", np.float64),
        ("limit", np.float64),  # the radius that it began with
        ("floor", np.float64),
        ("shortfall", np.float64),  # by how much estimates have lately fallen short
        ("number", np.int64),
        ("owner", np.int64),
        ("segment", np.int64),
        ("blank", np.int64),
        ("rank", np.int64),
        ("size", np.int64),
        ("settle_at", np.int64),
    ]
)
_HELD = np.dtype(
    [
        ("lower", np.float64),
        ("upper", np.float64),
        ("row", np.int32),
        ("waiting", np.int32),  # to be measured; until then `upper` is a guess, or infinite
    ]
)


@kernel
def _describe(
    searches: Any, numbers: Any, owners: Any, segments: Any, floors: Any, limits: Any, blanks: Any,
    margin: float, underflow: float,
) -> None:  # fmt: skip
    keep_loops_short()
    for place in range(len(numbers)):
        search, number = searches[place], numbers[place]
        search.number, search.owner, search.segment = number, owners[number], segments[number]
        search.floor, search.limit = floors[number], limits[number] * margin + underflow
        search.blank, search.shortfall, search.size = blanks[search.owner], 0, 0


class _Ruler(NamedTuple):
    """What measuring a row takes, beside the gauge. Small arguments compile sooner."""

    work: np.ndarray
    margin: float
    underflow: float
    shifted: bool


class Keeper(NamedTuple):
    """The state of a run of searches. A search in progress occupies one slot."""

    searches: np.ndarray
    least: np.ndarray
    """For each slot, the least upper bounds so far, in order. Empty for a large k."""
    held: np.ndarray
    kept: np.ndarray
    """The rows left by finished searches, and under each the number of its search."""
    starts: np.ndarray
    """Where each search's begin."""
    taken: np.ndarray
    row_groups: np.ndarray
    query_groups: np.ndarray
    blanks: np.ndarray
    stop: np.ndarray
    k: int
    ruler: _Ruler

    @classmethod
    def of(
        cls, space: Space, request: Request, numbers: np.ndarray, slots: int, room: int
    ) -> "Keeper":
        """For these searches of the request, with `room` for the rows that each holds."""
        metric, k, slots = request.metric, request.k, min(slots, len(numbers))
        margin, underflow = metric.length_margin, metric.underflow
        searches = np.empty(len(numbers), _SEARCH)
        asked = map(frozen, (request.owners, request.segments, request.floors, request.limits))
        _describe(searches, numbers, *asked, request.blanks, margin, underflow)
        return cls(
            searches,
            aligned((slots, -(-k // 4) * 4 if k <= _SORTED else 0), float),
            np.empty((slots, room), _HELD),
            np.empty((2, len(numbers) * room), np.int32),
            np.zeros(len(numbers) + 1, np.int64),
            frozen(request.taken),
            frozen(space.groups),
            frozen(request.groups),
            space.blanks if metric.angular else space.blanks[:0],
            stop_flag(),
            min(k, space.points.shape[0] + 1),
            _Ruler(request.work, margin, underflow, request.shifts is not None),
        )


@instruction
def _insert(_: Any, ordered: Any, value: Any) -> Any:
    """Put a value into a sorted array, whose last drops out, without a branch."""

    def body(emit: Emitter, ordered: Array, value: Value) -> None:
        ir, new = emit.ir, emit.splat(value, 4)
        previous = emit.variable(emit.like(new, -np.inf))
        with emit.repeat(0, ordered.shape[0], 4) as at:
            old = emit.load(vector(F64, 4), ordered.data, at)
            before = emit.pick(ir.load(previous), range(3, 7), old)
            emit.store(emit.larger(before, emit.smaller(old, new)), ordered.data, at)
            ir.store(old, previous)

    return emitted(types.void, body, ordered, value)


@helper
def _reach(ruler: Any, search: Any, upper: float) -> float:
    """The radius that holds all that may tie with a row of this length."""
    return max(upper, search.floor) * ruler.margin + ruler.underflow


@helper
def _length(ruler: Any, gauge: Any, search: Any, row: int) -> float:
    keep_loops_short()
    ruler.work[0].measured += 1
    return root(gauge.norm, quick_key(gauge, (row, search.owner, search.number), ruler.shifted))


@helper
def _drop_beyond(held: Any, search: Any) -> None:
    keep_loops_short()
    size, radius = 0, search.radius
    for entry in held[: search.size]:
        held[np.uint64(size)] = entry
        size += entry.lower <= radius
    search.size = size


@helper
def _bound_of_rank(held: Any, size: int, rank: int) -> float:
    """A value that `rank` upper bounds do not exceed, and few more do."""
    keep_loops_short()
    low, high, bounded = np.inf, 0.0, 0
    for entry in held[:size]:
        low, high = min(low, entry.upper), max(high, entry.upper if entry.upper < np.inf else 0.0)
        bounded += entry.upper < np.inf
    if bounded < rank:
        return np.inf
    for _ in range(40):
        middle, within = low + (high - low) / 2, 0
        for entry in held[:size]:
            within += entry.upper <= middle
        low, high = (middle, high) if within < rank else (low, middle)
        if rank <= within <= rank + rank // 64:
            break
    return high


@routine
def settle(ruler: Any, gauge: Any, held: Any, search: Any, measure: bool) -> None:
    """Shrink the radius as far as the rows held allow, and drop those beyond it."""
    keep_loops_short()
    # Among many, the likeliest rows go first, since a measured radius spares some of the others.
    turns = (2 if search.size > 2 * search.rank else 1) if measure else 0
    for later_turns in range(turns - 1, -1, -1):
        _drop_beyond(held, search)
        within, count, longest = search.radius if later_turns else np.inf, 0, 0.0
        for place in range(search.size):
            entry, ahead = held[place], held[min(place + 3, search.size - 1)]
            if ahead.upper <= within:
                prefetch(gauge.points, ahead.row)
            if entry.upper <= within:
                if entry.waiting:
                    entry.lower = entry.upper = _length(ruler, gauge, search, np.int64(entry.row))
                entry.waiting, count, longest = False, count + 1, max(longest, entry.upper)
        if count >= search.rank:
            search.radius = min(search.radius, _reach(ruler, search, longest))
    if search.size >= search.rank + search.rank // 2 * measure:
        bound = _bound_of_rank(held, search.size, search.rank)
        search.radius = min(search.radius, _reach(ruler, search, bound))
    _drop_beyond(held, search)


@helper
def begin(keeper: Any, slot: int, search: Any) -> None:
    keep_loops_short()
    for place in range(keeper.least.shape[1]):
        keeper.least[slot, place] = np.inf
    search.radius, search.rank, room = search.limit, keeper.k, keeper.held.shape[1]
    search.settle_at = room if keeper.least.shape[1] else min(room, _SORTED)


@helper
def offer(
    keeper: Any, gauge: Any, slot: int, search: Any, row: int, estimate: float, error: float,
    two_sided: bool, trust: float = 0.0,
) -> None:  # fmt: skip
    """Consider a row whose length is at least `estimate − error`.

    `two_sided` says that it is also at most `estimate + error`, and nearly enough to use that.
    Otherwise a `trust` above 0 bets that it is at most `estimate + trust × error`.
    """
    keep_loops_short()
    keeper.ruler.work[0].survivors += 1
    if estimate - error > search.radius:
        return
    barred = False
    for place in range(keeper.taken.shape[1]):
        barred |= keeper.taken[search.number, place] == row
    for grouping in range(keeper.query_groups.shape[1]):
        barred |= keeper.query_groups[search.owner, grouping] == keeper.row_groups[row, grouping]
    if barred:
        return
    lower, upper, waiting = estimate - error, np.inf, False
    if search.blank or (len(keeper.blanks) and keeper.blanks[row]):
        lower = upper = _BLANK_LENGTH
    elif two_sided:
        upper = estimate + error
    elif trust:
        upper, waiting = estimate + trust * error, True
    elif estimate + search.shortfall < search.radius:
        lower = upper = _length(keeper.ruler, gauge, search, np.int64(row))
        if upper < np.inf:
            search.shortfall += (0.85 * (upper - estimate) - search.shortfall) / 4
    else:
        waiting = True
    held = keeper.held[slot]
    new = held[search.size]
    new.lower, new.upper, new.row, new.waiting = lower, upper, row, waiting
    search.size += 1
    if keeper.least.shape[1]:
        _insert(keeper.least[slot], upper)
        reach = _reach(keeper.ruler, search, keeper.least[slot, search.rank - 1])
        search.radius = min(search.radius, reach)
    if search.size == search.settle_at:
        full = search.size == len(held)
        settle(keeper.ruler, gauge, held, search, full)
        if full and 4 * search.size > 3 * len(held):
            search.radius, search.size = OUT_OF_ROOM, 0
        if not keeper.least.shape[1]:
            search.settle_at = min(len(held), search.size + search.size // 2 + _SORTED)


@helper
def finish(keeper: Any, gauge: Any, slot: int, place: int) -> None:
    """Move the rows within the final radius to `kept`. Searches must finish in their order."""
    keep_loops_short()
    search, written = keeper.searches[place], keeper.starts[place]
    held, waiting = keeper.held[slot], not keeper.least.shape[1]
    search.rank = keeper.k
    for entry in held[: search.size]:
        waiting |= (entry.waiting != 0) & (entry.lower <= search.radius)
    if waiting:
        settle(keeper.ruler, gauge, held, search, waiting)
    kept, sure = written, 0
    for entry in held[: search.size]:
        keeper.kept[0, np.uint64(kept)], keeper.kept[1, np.uint64(kept)] = entry.row, search.number
        kept += entry.lower <= search.radius
        sure += _reach(keeper.ruler, search, entry.upper) <= search.radius
    if sure < keeper.k and 0 <= search.radius < search.limit:
        search.radius = LOST_BET
    keeper.starts[place + 1] = written if search.radius < 0 else kept
