"""Tight clusters far apart: bytes cannot span them all, so each gets an index of its own."""

from collections.abc import Callable
from dataclasses import replace

import numpy as np

from nearkin.runtime.threads import over_rows
from nearkin.search.candidates import Candidates, merge
from nearkin.search.matrices import dense
from nearkin.search.measure import Gauge, measure
from nearkin.search.products import Product, squares
from nearkin.search.request import Index, Members, Request, Space

_MAX_CLUSTERS = 64


def find_centres(sample: np.ndarray) -> np.ndarray | None:
    """A few rows that bring most others far closer to a centre than one does, if any do."""
    sample = dense(sample)
    chosen, spreads = [0], []
    keys = np.full(len(sample), np.inf)
    for _ in range(min(_MAX_CLUSTERS, 1 + len(sample) // 8)):
        keys = np.minimum(keys, squares(sample - sample[chosen[-1]]))
        # The very farthest rows may be strays, which deserve no centre.
        chosen.append(int(np.argsort(keys)[-1 - len(sample) // 200]))
        spreads.append(keys[chosen[-1]])
    if not spreads[-1] * 16 < spreads[0]:
        return None
    return sample[chosen[: 1 + int(np.argmax(np.array(spreads) <= 2 * spreads[-1]))]]


class ClusteredIndex:
    def __init__(
        self, space: Space, members: Members, centres: np.ndarray, build: Callable[[Members], Index]
    ) -> None:
        self._origin = centres.mean(axis=0)
        offsets = centres - self._origin
        self._products, self._halves = Product(offsets.T), (offsets**2).sum(axis=1) / 2
        metric, rows = space.metric, members.rows.astype(np.int64)
        homes = np.concatenate(
            over_rows(lambda span: self._homes(space.points[rows[span]]), len(rows), metric.width)
        )
        gauge = Gauge.of(space.points, Request.plain(metric, centres, 1))
        keys = measure(gauge, np.arange(len(centres)), homes, rows)
        self._centres, self._radii = centres, np.zeros(len(centres))
        np.maximum.at(self._radii, homes, metric.lengths(keys))
        self._parts = {home: build(members.where(homes == home)) for home in np.unique(homes)}

    def _homes(self, points: np.ndarray) -> np.ndarray:
        return np.argmax(self._products(points - self._origin) - self._halves, axis=1)

    def search(self, request: Request) -> Candidates:
        pieces = [np.arange(span.start, span.stop) for span in request.spans_of_targets()]
        return merge(request, [self._search(request.select(it)).found(it) for it in pieces])

    def _search(self, request: Request) -> Candidates:
        metric, everyone = request.metric, np.arange(len(request))
        targets, drifts = request.targets(everyone)
        homes = self._homes(targets)
        found = [
            part.search(request.select(searches)).found(searches)
            for home, part in self._parts.items()
            if len(searches := np.flatnonzero(homes == home))
        ]
        at_home = merge(request, found)
        limited = replace(request, limits=at_home.limits(request))
        reach = (limited.limits + drifts) * (1 + 1e-6) + 1e-155
        gauge = Gauge.of(self._centres, Request.plain(metric, targets, 1))
        found = [at_home.found()]
        for home, part in self._parts.items():
            away = metric.lengths(measure(gauge, everyone, everyone, np.full(len(request), home)))
            near = away <= reach + self._radii[home] * (1 + 1e-6)
            if len(searches := np.flatnonzero(near & (homes != home))):
                found.append(part.search(limited.select(searches)).found(searches))
        return merge(request, found) if len(found) > 1 else at_home
