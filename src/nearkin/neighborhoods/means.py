"""Running sums of offsets (row − query), whose lengths give the distances to local means."""

from typing import Any

import numpy as np

from nearkin.runtime.jit import kernel
from nearkin.runtime.vectors import keep_loops_short, prefetch
from nearkin.search.matrices import Matrix, is_sparse, zero_sums
from nearkin.search.measure import Gauge, add_offset, measure
from nearkin.search.metrics import TOLERANCE, Metric


@kernel
def _add_dense(gauge: Any, sums: Any, owners: Any, places: Any, keys: Any) -> None:
    """`sums` is the gauge's shifts. A single row of them starts from zero for each search."""
    keep_loops_short()
    ahead = 1 + 4 // places.shape[1]
    for search, owner in enumerate(owners):
        if len(sums) < len(owners):
            for column in range(sums.shape[1]):
                sums[0, column] = 0
        for step, place in enumerate(places[search]):
            if place < 0:
                break
            prefetch(gauge.points, places[min(search + ahead, len(owners) - 1), step])
            keys[search, step] = add_offset(gauge, (place, owner, search))


def offset_keys(
    metric: Metric, points: Matrix, places: np.ndarray, queries: Matrix, owners: np.ndarray
) -> np.ndarray:
    """The exact key from each query in `owners` to the point beside it."""
    gauge = Gauge.over(metric.norm, points, queries, zero_sums(queries, 1))
    return measure(gauge, owners, np.arange(len(places)), places)


def add_offsets(
    metric: Metric,
    sums: Matrix,
    points: Matrix,
    places: np.ndarray,
    queries: Matrix,
    owners: np.ndarray,
) -> Matrix:
    """Add to each sum the offset of a point from its query, unless the place is −1."""
    if is_sparse(sums):
        offsets = points[places] - queries[owners]
        offsets.data[np.repeat(places < 0, np.diff(offsets.indptr))] = 0
        sums = sums + offsets
        sums.sum_duplicates()
        return sums
    gauge = Gauge.over(metric.norm, points, queries, sums)
    _add_dense(gauge, sums, owners, places.reshape(-1, 1), np.empty((len(places), 1)))
    return sums


def sum_keys(
    metric: Metric, points: Matrix, places: np.ndarray, queries: Matrix, owners: np.ndarray
) -> np.ndarray:
    """For searches × steps of places, padded with −1: the key of each sum of the first few."""
    keys = np.full(places.shape, np.inf)
    if not is_sparse(points):
        sums = zero_sums(queries, 1, places.shape[1])
        _add_dense(Gauge.over(metric.norm, points, queries, sums), sums, owners, places, keys)
        return keys
    sums = zero_sums(queries, len(places))
    for step, column in enumerate(places.T):
        if len(live := np.flatnonzero(column >= 0)):
            gauge = Gauge.over(metric.norm, points, queries, sums)
            keys[live, step] = measure(gauge, owners, live, column[live])
            sums = add_offsets(metric, sums, points, column, queries, owners)
    return keys


def mean_distances(
    metric: Metric, keys: np.ndarray, counts: Any, longest: np.ndarray
) -> np.ndarray:
    """Distances to means, with those that are only rounding, beside the `longest` offset, as 0."""
    distances = metric.mean_distances(keys, counts)
    distances[distances < TOLERANCE * longest] = 0
    return distances
