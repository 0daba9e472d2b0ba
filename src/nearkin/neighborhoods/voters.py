"""Neighbours from all classes, who vote."""

from collections.abc import Callable
from functools import partial
from typing import NamedTuple

import numpy as np

from nearkin.neighborhoods.block import Block, require_rows
from nearkin.neighborhoods.centroids import Centroids, Step
from nearkin.neighborhoods.sources import Needs, Rows
from nearkin.neighborhoods.ties import shared_places
from nearkin.search.hashes import row_marks

NEAREST = Needs()
CENTROID = Needs(shifted=True, coordinates=True)


class Voters(NamedTuple):
    """Query q has the entries `starts[q]:starts[q + 1]`, in the order in which they are taken."""

    starts: np.ndarray
    rows: np.ndarray
    codes: np.ndarray
    distances: np.ndarray
    weights: np.ndarray | None
    places: Callable[[np.ndarray], np.ndarray]
    """Given some values of k: for each, how many of the k places each entry holds."""

    @property
    def queries(self) -> np.ndarray:
        return _queries(self.starts)


def _queries(starts: np.ndarray) -> np.ndarray:
    return np.repeat(np.arange(len(starts) - 1), starts[1:] - starts[:-1])


def _weights(block: Block, starts: np.ndarray, rows: Rows) -> np.ndarray | None:
    if not block.balanced and block.class_weights is None:
        return rows.weights
    by_class = block.vote_weights(_queries(starts), rows.codes)
    return by_class if rows.weights is None else by_class * rows.weights


def _labels_only(rows: Rows, places: np.ndarray) -> Rows:
    return Rows(rows.codes, rows.weights).take(places)


def _first_places(ranks: np.ndarray, ks: np.ndarray) -> np.ndarray:
    return (ranks < ks[:, None]).astype(float)


def nearest_voters(block: Block, k: int) -> Voters:
    found, rows, places = block.ask(NEAREST, block.metric, k)
    require_rows(k, found.sizes)
    rows, distances = _labels_only(rows, places), block.metric.distances(found.keys)

    def held(ks: np.ndarray) -> np.ndarray:
        if block.share_ties:
            return shared_places(found.starts, distances, found.counts, ks)
        ranks = np.arange(len(distances)) - np.repeat(found.starts[:-1], found.sizes)
        return _first_places(ranks, ks)

    weights = _weights(block, found.starts, rows)
    return Voters(found.starts, found.rows, rows.codes, distances, weights, held)


def centroid_voters(block: Block, k: int) -> Voters:
    everyone = np.arange(len(block))
    require_rows(k, block.usable_rows())
    walk = Centroids(block, CENTROID, everyone, np.zeros_like(everyone), k)
    steps = [walk.first, *walk.steps(everyone)]
    if any(step.twins is not None for step in steps):
        return _sharing_with_twins(block, walk, steps)
    starts, ranks = np.arange(len(block) + 1) * k, np.tile(np.arange(k), len(block))
    labels = Rows.joined([_labels_only(*step.proposal[1:]) for step in steps])
    labels = labels.take(np.arange(len(ranks)).reshape(k, -1).T.ravel())
    return Voters(
        starts,
        walk.rows.ravel(),
        labels.codes,
        walk.distances.ravel(),
        _weights(block, starts, labels),
        partial(_first_places, ranks),
    )


def _sharing_with_twins(block: Block, walk: Centroids, steps: list[Step]) -> Voters:
    """Each place goes in equal parts to the row that took it and the rows identical to it."""
    everyone, k = np.arange(len(block)), len(steps)
    # Identical rows are all among the candidates when the first of them is taken.
    marks = np.zeros((len(block), k), np.uint64)
    has_twins, met_twins = np.zeros((len(block), k), bool), np.zeros(len(block), bool)
    parts = []
    for taken, ((found, rows, places), entries, twins) in enumerate(steps):
        if twins is None:
            entries, twins = everyone, np.ones(len(block), bool)
        queries = _queries(found.starts)[twins]
        counts = found.counts[twins] if block.share_ties else np.ones(len(queries))
        totals = np.bincount(queries, counts)
        has_twins[:, taken] = totals > 1
        met_twins |= has_twins[:, taken]
        marked = np.flatnonzero(met_twins)
        marks[marked, taken] = row_marks(rows.unscaled[places[entries[marked]]])
        labels = _labels_only(rows, places[twins])
        parts.append(
            (
                queries,
                np.full(len(queries), taken),
                found.rows[twins],
                counts / totals[queries],
                labels,
            )
        )
    *columns, labels = zip(*parts, strict=True)
    order = np.argsort(np.concatenate(columns[0]), kind="stable")
    queries, steps_taken, numbers, parts_of_a_place = (np.concatenate(it)[order] for it in columns)

    # So a step that takes another of them adds a place to that first step's.
    firsts = np.tile(np.arange(k), (len(block), 1))
    if met_twins.any():
        for earlier in reversed(range(k)):
            same = has_twins[:, earlier, None] & (marks == marks[:, earlier, None])
            firsts[same & (np.arange(k) >= earlier)] = earlier

    def held(ks: np.ndarray) -> np.ndarray:
        cells = everyone[:, None] * k + firsts
        tallies = [np.bincount(cells[:, :some].ravel(), minlength=cells.size) for some in ks]
        return np.asarray(np.array(tallies)[:, queries * k + steps_taken] * parts_of_a_place)

    starts = np.searchsorted(queries, np.arange(len(block) + 1))
    rows = Rows.joined(labels).take(order)
    distances = walk.distances[queries, steps_taken]
    return Voters(starts, numbers, rows.codes, distances, _weights(block, starts, rows), held)
