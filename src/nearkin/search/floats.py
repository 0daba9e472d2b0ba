"""The last resort, for lengths too alike for bytes to tell apart: filter in float32.

Rows are rounded a block at a time as they are searched, so this index stores nothing.
"""

import math
from typing import Any

import numpy as np

from nearkin.runtime.jit import kernel
from nearkin.runtime.threads import check_stop, spans
from nearkin.runtime.vectors import keep_loops_short
from nearkin.search.candidates import Candidates
from nearkin.search.codes import CLIP, centred, middle, typical_size
from nearkin.search.collect import collect
from nearkin.search.keeper import Keeper, begin, finish, offer
from nearkin.search.measure import Gauge
from nearkin.search.products import Product, squares
from nearkin.search.request import BLOCK, Members, Request, Space

_SLOTS = 256


@kernel
def _begin_all(keeper: Any) -> None:
    for slot, search in enumerate(keeper.searches):
        begin(keeper, slot, search)


@kernel
def _finish_all(keeper: Any, gauge: Any) -> None:
    for slot in range(len(keeper.searches)):
        finish(keeper, gauge, slot, slot)


@kernel
def _offer_block(
    keeper: Any, gauge: Any, slots: Any, rows: Any, keys: Any, errors: Any, unit: float
) -> None:
    """`keys` holds, for slots × rows, squared lengths that are if anything too short."""
    keep_loops_short()
    for place, slot in enumerate(slots):
        search, error = keeper.searches[slot], errors[slot] * unit
        for at, row in enumerate(rows):
            if keys[place, at] <= ((search.radius + error) / unit) ** 2:
                length = math.sqrt(max(keys[place, at], 0.0)) * unit
                offer(keeper, gauge, slot, search, row, length, error, False)


class FloatIndex:
    def __init__(self, space: Space, members: Members, sample: np.ndarray) -> None:
        self._space, self._members = space, members
        self._centre = middle(sample)
        self._unit = typical_size(sample, self._centre)

    def _rounded(self, matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return centred(matrix, rows, self._centre, self._unit)

    def search(self, request: Request) -> Candidates:
        members, metric = self._members, request.metric
        # Covers the roundings of the cells, of the squares and of the products.
        share = 1 - (metric.width + 16) * 2.0**-22

        def sweep(keeper: Keeper, gauge: Gauge, numbers: np.ndarray, first_try: bool) -> None:
            targets, drifts = request.targets(numbers)
            errors, segments = drifts / self._unit + 1 / CLIP, request.segments[numbers]
            _begin_all(keeper)
            for segment in np.unique(segments):
                slots = np.flatnonzero(segments == segment)
                queries = self._rounded(targets, slots)
                times_queries, own = Product(-2 * queries.T), squares(queries)[:, None]
                rows = members.rows[members.starts[segment] : members.starts[segment + 1]]
                request.work["blocks"] += len(slots) * -(-len(rows) // BLOCK)
                for span in spans(len(rows), 48 * (1 + 4096 // metric.width)):
                    check_stop()
                    block = self._rounded(self._space.points, rows[span])
                    keys = share * (own + squares(block))
                    keys += times_queries(block).T
                    unit = self._unit * metric.filter[1]
                    _offer_block(keeper, gauge, slots, rows[span], keys, errors, unit)
            _finish_all(keeper, gauge)

        return collect(self._space, request, sweep, slots=_SLOTS, at_once=_SLOTS)
