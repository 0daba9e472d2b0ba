"""Pricing an index: run a few of its rows through it as queries, and count its work.

Costs are rough nanoseconds for one query, worked out from counters and never from a clock.
"""

from dataclasses import dataclass

import numpy as np

from nearkin.search.matrices import dense, spread_places
from nearkin.search.request import Index, Members, Request, Space

_PROBES = 18
_K = 10
_SURVIVOR_COST = 40


@dataclass(frozen=True)
class Option:
    index: Index
    block_cost: float


class Probes:
    def __init__(self, space: Space, members: Members) -> None:
        """Draw them before a flat scan has sorted the members by their lengths."""
        (rows, starts), self._metric = members, space.metric.for_means
        places = spread_places(len(rows), _PROBES)
        self._queries = dense(space.points[rows[np.roll(places, _PROBES // 3)]])
        self._segments = np.searchsorted(starts, places, side="right") - 1
        self._measure_cost = 25 + space.metric.width * (1 + space.points.dtype.itemsize) / 10
        self._tied = 0.0  # the most rows beyond the k-th that probes have found, on average

    @property
    def usual_cost(self) -> float:
        """Of the rows that a good filter lets through."""
        return 80 * _SURVIVOR_COST + 40 * self._measure_cost

    @property
    def tie_cost(self) -> float:
        """No filter can spare tied rows, and a search that has many of them runs several times."""
        return 4 * self._tied * (_SURVIVOR_COST + self._measure_cost)

    def cost(self, option: Option, to_beat: float) -> float:
        """Gives up early on an option that is hopeless, or far ahead."""
        queries, segments, total, asked = self._queries, self._segments, 0.0, 0
        for some in (slice(2, None, 6), slice(None)):
            own = segments[some].copy()
            request = Request.plain(self._metric, queries[some].copy(), _K, segments=own)
            sizes = option.index.search(request).sizes
            # A few rows that tie with most others, as zero rows do, say nothing of the rest.
            odd = np.arange(len(queries))[some][sizes > 20 * _K]
            if len(odd) and len(queries) - len(odd) >= 3 * _PROBES / 4:
                self._queries, self._segments = np.delete(queries, odd, 0), np.delete(segments, odd)
                return self.cost(option, to_beat)
            self._tied = max(self._tied, sizes.mean() - _K)
            costs = option.block_cost, _SURVIVOR_COST, self._measure_cost
            total, asked = total + np.dot(request.work[0].tolist(), costs), asked + len(request)
            if not to_beat / 4 < total / asked < 3 * to_beat:
                break
        return total / asked
