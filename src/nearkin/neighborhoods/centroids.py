"""The centroid loop: each step takes the row that brings the mean closest to the query."""

from collections import deque
from collections.abc import Iterator
from itertools import islice
from typing import Any, NamedTuple

import numpy as np

from nearkin.neighborhoods.block import Block
from nearkin.neighborhoods.means import add_offsets, mean_distances, offset_keys
from nearkin.neighborhoods.sources import Needs, Proposal
from nearkin.neighborhoods.ties import first_entries, take_in_order
from nearkin.runtime.threads import spans
from nearkin.search.matrices import Matrix, cells_per_row, is_sparse, zero_sums
from nearkin.search.metrics import TOLERANCE

_SUMMED_CELLS = 1 << 21


class Step(NamedTuple):
    proposal: Proposal
    entries: Any
    """The entry that each search took, or −1. A slice of them all if each search had just one."""
    twins: np.ndarray | None
    """For each entry, whether its row is the one taken or, where ties share, identical to it.
    None if each search had just one."""


class _Live(NamedTuple):
    """Searches that go on to the next step."""

    searches: np.ndarray
    owners: np.ndarray
    segments: np.ndarray
    longest: np.ndarray
    """The longest offset so far."""
    taken: np.ndarray
    """Searches × steps so far."""

    def where(self, kept: np.ndarray) -> "_Live":
        return _Live(*(part.take(kept, axis=0) for part in self))


class Centroids:
    """Searches, each of one query within one segment. Each begins with its nearest row."""

    def __init__(
        self, block: Block, needs: Needs, owners: np.ndarray, segments: np.ndarray, k: int
    ) -> None:
        self._block, self._needs, self._metric = block, needs, block.metric.for_means
        self._k, count = k, len(owners)
        # Stored step by step, as they are filled, and shown as searches × k.
        self.rows = np.full((k, count), -1).T
        self.distances = np.full((k, count), np.inf).T
        self.mean_distances = np.full((k, count), np.inf).T
        live = _Live(np.arange(count), owners, segments, np.zeros(count), self.rows[:, :0])
        self.first, self._begun = self._advance(live, None, None)

    def take_rest(
        self, searches: np.ndarray, allowances: np.ndarray | None = None, *, upto: int | None = None
    ) -> None:
        """Take the rows after the first afresh, `upto` some, a budget's worth of searches at once.

        A search stops short as soon as its sum of e_j / j is sure to exceed its allowance.
        """
        if allowances is not None:
            within = self.mean_distances[searches, 0] <= allowances
            searches, allowances = searches[within], allowances[within]
        cells = cells_per_row(self.first.proposal.rows.points)
        cells *= self._k if is_sparse(self._block.points) else 1
        for span in spans(len(searches), 1 + _SUMMED_CELLS // cells):
            steps = self.steps(searches[span], None if allowances is None else allowances[span])
            deque(islice(steps, (upto or self._k) - 1), maxlen=0)

    def steps(self, searches: np.ndarray, allowances: np.ndarray | None = None) -> Iterator[Step]:
        """Take the other rows in these searches, and give each step as it is taken."""
        metric, queries, step = self._metric, self._block.points, self.first
        live, sums = self._begun.where(searches), zero_sums(queries, len(searches), self._k)
        entries = searches if step.twins is None else step.entries[searches]
        for taken in range(1, self._k):
            places, going = step.proposal.places, None if step.twins is None else entries >= 0
            if allowances is not None:
                spent = self.mean_distances[:, taken - 1][live.searches] / taken
                going = (spent <= allowances) & (True if going is None else going)
                allowances = allowances[going] - spent[going]
            if going is not None and not going.all():
                kept = np.flatnonzero(going)
                live, sums = live.where(kept), sums[kept]
                entries = kept if isinstance(entries, slice) else entries[kept]
            if not len(live.searches):
                return
            points = step.proposal.rows.points
            sums = add_offsets(metric, sums, points, places[entries], queries, live.owners)
            step, live = self._advance(live, sums, allowances)
            entries = step.entries
            yield step

    def _propose(self, live: _Live, sums: Matrix, allowances: np.ndarray | None) -> Proposal:
        metric, count = self._metric, live.taken.shape[1] + 1
        # A row that cancels the sum is at most as long as all the offsets in it.
        floors = live.longest * metric.sum_lengths(2 * TOLERANCE * (count - 1), count)
        given = {"owners": live.owners, "segments": live.segments, "taken": live.taken}
        if allowances is not None:
            given["limits"] = np.maximum(metric.sum_lengths(allowances * count, count), floors)
        return self._block.ask(self._needs, metric, 1, shifts=sums, floors=floors, **given)

    def _choose(self, proposal: Proposal, means: np.ndarray, distances: np.ndarray) -> Step:
        """Where some searches have several candidates, or none."""
        found, rows, places = proposal
        askers = np.repeat(np.arange(len(found.sizes)), found.sizes)
        entries, twins = first_entries(found.starts, 1), np.arange(len(places))
        if len(places) > np.count_nonzero(found.sizes):
            if self._block.share_ties:
                entries, twins = take_in_order(
                    found.starts, means, distances, rows.unscaled, places, 1
                )
            elif not means.all():
                # Means that count as 0 are equal, and so go to the earlier row.
                order = np.lexsort((found.rows, np.where(means > 0, found.keys, 0), askers))
                entries = np.append(order, -1)[entries]
        return Step(proposal, entries[:, 0], twins == entries[askers, 0])

    def _advance(
        self, live: _Live, sums: Matrix, allowances: np.ndarray | None
    ) -> tuple[Step, _Live]:
        metric, queries, taken = self._metric, self._block.points, live.taken.shape[1]
        found, rows, places = proposal = self._propose(live, sums, allowances)
        owners, longest = live.owners, live.longest
        one_each = len(places) == len(owners) and found.sizes.all()
        if not one_each:
            owners, longest = owners.repeat(found.sizes), longest.repeat(found.sizes)
        keys = offset_keys(metric, rows.points, places, queries, owners) if taken else found.keys
        distances = metric.distances(keys)
        longest = np.maximum(longest, distances)
        means = mean_distances(metric, found.keys, taken + 1, longest)

        step, chosen = Step(proposal, slice(None), None), [found.rows, distances, means, longest]
        if not one_each:
            step = self._choose(proposal, means, distances)
            absent = zip(chosen, (-1, np.inf, np.inf, np.inf), strict=True)
            chosen = [np.append(values, nothing)[step.entries] for values, nothing in absent]
        for table, values in zip(
            (self.rows, self.distances, self.mean_distances), chosen[:3], strict=True
        ):
            table[:, taken][live.searches] = values
        rows_taken = np.concatenate([live.taken, chosen[0][:, None]], axis=1)
        return step, live._replace(longest=chosen[3], taken=rows_taken)
