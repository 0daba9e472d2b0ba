"""Neighbours inside each class."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.neighborhoods.block import Block
from nearkin.neighborhoods.centroids import Centroids
from nearkin.neighborhoods.means import mean_distances, sum_keys
from nearkin.neighborhoods.sources import Needs
from nearkin.neighborhoods.ties import first_entries, take_in_order

NEAREST = Needs(by_class=True)
NEAREST_MEANS = Needs(by_class=True, coordinates=True)
CENTROID = Needs(by_class=True, shifted=True, coordinates=True)
_WORTH_BOUNDING = 8


class ClassNeighbors(NamedTuple):
    """Queries × classes × k. Past a class's last usable row, rows are −1 and distances infinite."""

    rows: np.ndarray
    distances: np.ndarray
    mean_distances: np.ndarray
    """From the query to the mean of the first j neighbours. Empty unless means were asked for."""

    @classmethod
    def by_query(cls, block: Block, *tables: np.ndarray) -> "ClassNeighbors":
        shape = block.n_classes, len(block)
        return cls(*(table.reshape(*shape, table.shape[1]).swapaxes(0, 1) for table in tables))


def nearest_in_classes(block: Block, k: int, *, means: bool) -> ClassNeighbors:
    metric = block.metric.for_means if means else block.metric
    owners, segments = block.every_class()
    needs = NEAREST_MEANS if means else NEAREST
    found, rows, places = block.ask(needs, metric, k, owners=owners, segments=segments)
    distances = metric.distances(found.keys)
    if means and block.share_ties:
        entries, _ = take_in_order(found.starts, distances, distances, rows.unscaled, places, k)
    else:
        entries = first_entries(found.starts, k)
    distances = np.append(distances, np.inf)[entries]
    to_means = distances[:, :0]
    if means:
        keys = sum_keys(metric, rows.points, np.append(places, -1)[entries], block.points, owners)
        to_means = mean_distances(metric, keys, np.arange(1, k + 1), distances)
    return ClassNeighbors.by_query(block, np.append(found.rows, -1)[entries], distances, to_means)


def centroids_in_classes(block: Block, k: int) -> ClassNeighbors:
    owners, segments = block.every_class()
    walk = Centroids(block, CENTROID, owners, segments, k)
    walk.take_rest(np.arange(len(owners)))
    return ClassNeighbors.by_query(block, walk.rows, walk.distances, walk.mean_distances)


def _mean_distances_at_most(
    block: Block, classes: np.ndarray, known: np.ndarray, steps: int
) -> np.ndarray:
    """Queries × k: bounds on the distances to the means in one class each, known for some steps.

    The j-th step could take one of the j nearest rows, so it lengthens the sum by at most d_j.
    """
    metric, k, owners = block.metric.for_means, known.shape[1], np.argsort(classes, kind="stable")
    needs = CENTROID._replace(coordinates=False)
    found = block.ask(needs, metric, k, owners=owners, segments=classes[owners]).candidates
    added = np.empty_like(known)
    added[owners] = np.append(metric.distances(found.keys), np.inf)[first_entries(found.starts, k)]
    sums = steps * known[:, steps - 1 : steps] + added[:, steps:].cumsum(axis=1)
    return np.hstack([known[:, :steps], sums / np.arange(steps + 1, k + 1)])


def contending_centroids(
    block: Block, k: int, allowance: Callable[[np.ndarray], np.ndarray]
) -> ClassNeighbors:
    """Enough to tell the winner: classes that cannot win are left out as if they had no rows.

    `allowance` takes the mean distances of each query's nearest class, and gives the sum of
    e_j / j beyond which another class has lost. A class that is left alone may have only upper
    bounds for its later mean distances.
    """
    owners, segments = block.every_class()
    walk = Centroids(block, CENTROID, owners, segments, k)
    nearest_class = walk.distances[:, 0].reshape(-1, len(block)).argmin(axis=0)
    leaders = nearest_class * len(block) + np.arange(len(block))
    # The later steps weigh little, so bounds on them beat most other classes as well.
    steps = (k + 1) // 2 if k >= _WORTH_BOUNDING and block.metric.has_triangles else k
    walk.take_rest(np.sort(leaders), upto=steps)
    if steps < k:
        known = walk.mean_distances[leaders]
        walk.mean_distances[leaders] = _mean_distances_at_most(block, nearest_class, known, steps)
    others = np.flatnonzero(segments != nearest_class[owners])
    walk.take_rest(others, allowance(walk.mean_distances[leaders])[owners[others]])
    needed = np.minimum(k, block.usable(owners[others], segments[others]))
    finished = (walk.rows[others] >= 0).sum(axis=1) >= needed.clip(1)
    lost = others[~finished]
    walk.rows[lost], walk.distances[lost], walk.mean_distances[lost] = -1, np.inf, np.inf
    if steps < k:
        walk.take_rest(np.unique(leaders[owners[others[finished]]]))
    return ClassNeighbors.by_query(block, walk.rows, walk.distances, walk.mean_distances)
