"""Answering a request with a filter: run it on a few searches at a time, then measure."""

from collections.abc import Callable

import numpy as np

from nearkin.runtime.threads import check_stop, spans
from nearkin.search.candidates import Candidates, in_order, put_together, refuse_ties
from nearkin.search.keeper import OUT_OF_ROOM, Keeper
from nearkin.search.measure import Gauge, measure
from nearkin.search.metrics import BLANK_KEY
from nearkin.search.request import Request, Space

_HELD_AT_ONCE = 1 << 21

Sweep = Callable[[Keeper, Gauge, np.ndarray, bool], None]
"""Filters for the searches with these numbers. The flag is true on their first try."""


def decide(
    space: Space, request: Request, gauge: Gauge, numbers: np.ndarray, starts: np.ndarray,
    rows: np.ndarray, searches: np.ndarray, most: int,
) -> Candidates:  # fmt: skip
    """Measure by the definition, and rank, the rows kept by the searches with these numbers.

    Each row has its search beside it, and no search has more than the `most`.
    """
    metric, keys = request.metric, measure(gauge, request.owners, searches, rows)
    request.work[0]["measured"] += len(rows)
    if metric.angular:
        keys[keys < metric.zero_key] = 0
        keys[request.blanks[request.owners[searches]]] = BLANK_KEY
        if len(space.blanks):
            keys[space.blanks[rows]] = BLANK_KEY
    return in_order(request, request.floor_keys.take(numbers), starts, rows, keys, most)[0]


def collect(
    space: Space,
    request: Request,
    sweep: Sweep,
    *,
    slots: int = 1,
    order: np.ndarray | None = None,
) -> Candidates:
    gauge, count = Gauge.of(space.points, request), space.points.shape[0]
    pending = np.arange(len(request)) if order is None else order
    room = 192 + 3 * min(request.k, count) + min(request.metric.width, 1024)
    parts: list[Candidates] = []
    answered, first_try = [], True
    while len(pending):
        room = min(room, 2 * count + 4)
        again, cramped = [pending[:0]], False
        most = _HELD_AT_ONCE if first_try else min(_HELD_AT_ONCE, request.max_entries // 2)
        for span in spans(len(pending), max(1, most // room)):
            numbers = pending[span]
            keeper = Keeper.of(space, request, numbers, slots, room)
            sweep(keeper, gauge, numbers, first_try)
            check_stop()
            if (least := (radii := keeper.searches["radius"]).min()) < 0:
                again.append(numbers[radii < 0])
                cramped |= least == OUT_OF_ROOM
            rows, searches = keeper.kept[:, : keeper.starts[-1]].astype(np.int64)
            parts.append(
                decide(space, request, gauge, numbers, keeper.starts, rows, searches, room)
            )
            answered.append(numbers)
            refuse_ties(request, parts)
            del keeper  # before the next is made
        pending, room, first_try = np.concatenate(again), room * (16 if cramped else 1), False
    if len(parts) == 1 and order is None:
        return parts[0]
    return put_together(len(request), parts, answered)
