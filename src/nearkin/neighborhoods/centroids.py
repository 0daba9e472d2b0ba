"""The centroid loop: each step takes the row that brings the mean closest to the query."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import NamedTuple

import numpy as np

from nearkin.neighborhoods.block import Block
from nearkin.neighborhoods.means import add_offsets, mean_distances, offset_keys
from nearkin.neighborhoods.sources import Needs, Proposal
from nearkin.neighborhoods.ties import first_entries, take_in_order
from nearkin.runtime.threads import spans
from nearkin.search.matrices import Matrix, cells_per_row, is_sparse, zeros_like
from nearkin.search.metrics import TOLERANCE

_SUMMED_CELLS = 1 << 21


class Step(NamedTuple):
    proposal: Proposal
    entries: np.ndarray
    """The entry that each search took, or −1."""
    twins: np.ndarray
    """For each entry, whether its row is the one taken or, where ties share, identical to it."""


class Centroids:
    """Searches, each of one query within one segment. Each begins with its nearest row."""

    def __init__(
        self, block: Block, needs: Needs, owners: np.ndarray, segments: np.ndarray, k: int
    ) -> None:
        self._block, self._needs, self._metric = block, needs, block.metric.for_means
        self._owners, self._segments, self._k = owners, segments, k
        # Stored step by step, as they are filled, and shown as searches × k.
        self.rows = np.full((k, len(owners)), -1).T
        self.distances = np.full((k, len(owners)), np.inf).T
        self.mean_distances = np.full((k, len(owners)), np.inf).T
        self._longest = np.zeros(len(owners))
        self.first = self._advance(np.arange(len(owners)), 0, None, np.full(len(owners), np.inf))

    def take_rest(
        self, searches: np.ndarray, allowances: np.ndarray | None = None, *, upto: int | None = None
    ) -> None:
        """Take the rows after the first afresh, `upto` some, a budget's worth of searches at once.

        A search stops short as soon as its sum of e_j / j is sure to exceed its allowance.
        """
        allowances = np.full(len(searches), np.inf) if allowances is None else allowances
        live = np.flatnonzero(self.mean_distances[searches, 0] <= allowances)
        cells = cells_per_row(self.first.proposal.rows.points)
        cells *= self._k if is_sparse(self._block.points) else 1
        for span in spans(len(live), 1 + _SUMMED_CELLS // cells):
            steps = self.steps(searches[live[span]], allowances[live[span]])
            deque(islice(steps, (upto or self._k) - 1), maxlen=0)

    def steps(self, searches: np.ndarray, allowances: np.ndarray) -> Iterator[Step]:
        """Take the other rows in these searches, and give each step as it is taken."""
        step, entries, sums = self.first, self.first.entries[searches], None
        self._longest[searches] = self.distances[searches, 0]
        for taken in range(1, self._k):
            spent = self.mean_distances[:, taken - 1][searches] / taken
            live = (spent <= allowances) & (entries >= 0)
            if not live.all():
                searches, entries, spent = searches[live], entries[live], spent[live]
                allowances, sums = allowances[live], None if sums is None else sums[live]
            if not len(searches):
                return
            _, rows, places = step.proposal
            queries, allowances = self._block.points, allowances - spent
            sums = zeros_like(queries, len(searches)) if sums is None else sums
            owners = self._owners[searches]
            sums = add_offsets(self._metric, sums, rows.points, places[entries], queries, owners)
            limits = self._metric.sum_lengths(allowances * (taken + 1), taken + 1)
            step = self._advance(searches, taken, sums, limits)
            entries = step.entries
            yield step

    def _advance(self, searches: np.ndarray, taken: int, sums: Matrix, limits: np.ndarray) -> Step:
        block, metric = self._block, self._metric
        owners, longest = self._owners[searches], self._longest[searches]
        # A row that cancels the sum is itself at most `taken` times the longest offset.
        floors = metric.sum_lengths(2 * TOLERANCE * taken * longest, taken + 1)
        proposal = block.ask(
            self._needs,
            metric,
            1,
            owners=owners,
            segments=self._segments[searches],
            taken=self.rows.T[:taken].take(searches, axis=1).T.copy(),
            shifts=sums,
            floors=floors,
            limits=np.maximum(limits, floors),
        )
        found, rows, places = proposal
        askers = np.repeat(np.arange(len(searches)), found.sizes)
        keys = found.keys
        if taken:
            keys = offset_keys(metric, rows.points, places, block.points, owners[askers])
        distances = metric.distances(keys)
        longest = np.maximum(longest[askers], distances)
        means = mean_distances(metric, found.keys, taken + 1, longest)

        entries, twins = first_entries(found.starts, 1), np.arange(len(places))
        if len(places) > np.count_nonzero(found.sizes):
            if block.share_ties:
                entries, twins = take_in_order(
                    found.starts, means, distances, rows.unscaled, places, 1
                )
            elif not means.all():
                # Means that count as 0 are equal, and so go to the earlier row.
                order = np.lexsort((found.rows, np.where(means > 0, found.keys, 0), askers))
                entries = np.append(order, -1)[entries]
        entries = entries[:, 0]
        done, chosen = searches[entries >= 0], entries[entries >= 0]
        self.rows[:, taken][done] = found.rows[chosen]
        self.distances[:, taken][done] = distances[chosen]
        self.mean_distances[:, taken][done] = means[chosen]
        self._longest[done] = longest[chosen]
        return Step(proposal, entries, twins == entries[askers])
