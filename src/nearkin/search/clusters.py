"""Tight clusters far apart: bytes cannot span them all, so each gets an index of its own."""

import math
from collections import defaultdict
from collections.abc import Callable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from nearkin.runtime.threads import over_rows, spans
from nearkin.search.candidates import Candidates, merge
from nearkin.search.codes import middle
from nearkin.search.matrices import dense
from nearkin.search.measure import Gauge, measure
from nearkin.search.products import Product, squares
from nearkin.search.request import Index, Members, Request, Space

_MAX_CLUSTERS = 64
_PAIRS = 1 << 16
"""Of searches and centres, measured at once."""
_COMPANY = 3
"""A centre needs so many sampled rows close to it."""


class Clusters(NamedTuple):
    centres: np.ndarray
    reaches: np.ndarray
    """Squared. Rows beyond the reach of their nearest centre are strays, and go to the first."""


def find_clusters(sample: np.ndarray) -> Clusters | None:
    """The middle of the rows, and some that are far closer to others than to it, if any are."""
    sample = dense(sample)
    centres, reaches, covered = [middle(sample)], [0.0], np.zeros(len(sample), bool)
    away = squares(sample - centres[0])
    # Rows about equally far from the middle share their tries, so that a crowd hides no others.
    shells, tries = np.frexp(away)[1] // 3, defaultdict[int, int](lambda: 8)
    for row in np.random.default_rng(0).permutation(len(sample)):
        if len(centres) == _MAX_CLUSTERS:
            break
        if covered[row] or not tries[shells[row]]:
            continue
        keys = squares(sample - sample[row])
        near = np.partition(keys, _COMPANY)[_COMPANY]
        if in_a_cluster := 8 * near < away[row]:
            centres.append(sample[row])
            # Between the two lengths, so that it holds this cluster and not its neighbours.
            reaches.append(away[row] * min(0.25, 4 * math.sqrt(near / away[row]) + 1e-9))
            covered |= keys < reaches[-1]
        tries[shells[row]] += 2 if in_a_cluster else -1
    return Clusters(np.array(centres), np.array(reaches)) if len(centres) > 1 else None


class ClusteredIndex:
    def __init__(
        self, space: Space, members: Members, clusters: Clusters, build: Callable[[Members], Index]
    ) -> None:
        centres, self._reaches = clusters
        offsets = centres - centres[0]
        self._products, self._halves = Product(offsets.T), squares(offsets) / 2
        self._centres, self._radii = centres, np.zeros(len(centres))
        metric, rows = space.metric, members.rows.astype(np.int64)
        homes = np.concatenate(
            over_rows(lambda span: self._homes(space.points[rows[span]]), len(rows), metric.width)
        )
        gauge = Gauge.of(space.points, Request.plain(metric, centres, 1))
        keys = measure(gauge, np.arange(len(centres)), homes, rows)
        np.maximum.at(self._radii, homes, metric.lengths(keys))
        self._parts = {home: build(members.where(homes == home)) for home in np.unique(homes)}

    def _homes(self, points: np.ndarray) -> np.ndarray:
        offsets = points - self._centres[0]
        gains = self._products(offsets) - self._halves
        homes = gains.argmax(axis=1)
        keys = squares(offsets) - 2 * gains[np.arange(len(homes)), homes]
        return np.asarray(homes * (keys < self._reaches[homes]))

    def search(self, request: Request) -> Candidates:
        pieces = [np.arange(span.start, span.stop) for span in request.spans_of_targets()]
        return merge(request, [self._search(request.select(it)).found(it) for it in pieces])

    def _search(self, request: Request) -> Candidates:
        metric, everyone = request.metric, np.arange(len(request))
        targets, drifts = request.targets(everyone)
        homes = self._homes(targets)
        found = []
        for home in self._parts.keys() & np.unique(homes).tolist():
            searches = np.flatnonzero(homes == home)
            found.append(self._parts[home].search(request.select(searches)).found(searches))
        at_home = merge(request, found)
        limited = replace(request, limits=at_home.limits(request))
        reach = (limited.limits + drifts) * (1 + 1e-6) + 1e-155
        gauge = Gauge.of(self._centres, Request.plain(metric, targets, 1))
        found, held = [at_home.found()], np.array(list(self._parts))
        for span in spans(len(held), 1 + _PAIRS // len(request)):
            others = held[span, None]
            pairs = np.tile(everyone, len(others)), others.repeat(len(request))
            away = metric.lengths(measure(gauge, everyone, *pairs)).reshape(len(others), -1)
            near = (away <= reach + self._radii[others] * (1 + 1e-6)) & (homes != others)
            for place in np.flatnonzero(near.any(axis=1)):
                part, searches = self._parts[others[place, 0]], np.flatnonzero(near[place])
                found.append(part.search(limited.select(searches)).found(searches))
        return merge(request, found) if len(found) > 1 else at_home
