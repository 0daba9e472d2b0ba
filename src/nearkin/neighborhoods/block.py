"""A block of queries, and the requests that leave out what each may not use."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from nearkin.neighborhoods.census import Census
from nearkin.neighborhoods.sources import Needs, Proposal, Source
from nearkin.search.matrices import Matrix
from nearkin.search.metrics import Metric
from nearkin.search.request import Request

_LONGEST = 1e290
"""Leaves room to add up distances."""


@dataclass(frozen=True)
class Block:
    source: Source
    census: Census
    metric: Metric
    points: Matrix
    """The queries, scaled as the training rows are."""
    share_ties: bool
    own_rows: np.ndarray | None = None
    """If the queries are training rows to be left out, their numbers."""
    own_groups: np.ndarray | None = None
    class_weights: np.ndarray | None = None
    balanced: bool = False
    """Whether votes are weighted to make up for the sizes of the classes."""
    max_entries: int = 1 << 62

    def __len__(self) -> int:
        return int(self.points.shape[0])

    @property
    def n_classes(self) -> int:
        return len(self.census.counts)

    def usable(self, queries: np.ndarray, codes: np.ndarray) -> np.ndarray:
        """How many rows of these classes these queries may use. The two broadcast."""
        return self.census.usable(None if self.own_rows is None else self.own_rows[queries], codes)

    def _usable_by_class(self) -> np.ndarray:
        """Queries × classes, or one row for all queries if none leaves anything out."""
        return np.atleast_2d(self.usable(np.arange(len(self))[:, None], np.arange(self.n_classes)))

    def usable_rows(self) -> np.ndarray:
        """How many rows each query may use, or one number for them all."""
        return np.asarray(self._usable_by_class().sum(axis=1))

    def vote_weights(self, queries: np.ndarray, codes: np.ndarray) -> np.ndarray | None:
        """The weight of these classes' votes for these queries, or None if all are 1."""
        if not self.balanced:
            return None if self.class_weights is None else self.class_weights[codes]
        if self.own_rows is None:
            queries = np.zeros_like(queries)
        counts = self._usable_by_class()
        mean_counts = counts.sum(axis=1) / np.count_nonzero(counts, axis=1)
        return np.asarray(mean_counts[queries] / counts[queries, codes])

    def every_class(self) -> tuple[np.ndarray, np.ndarray]:
        """The query and class of a search for each pairing of the two, class by class."""
        queries, classes = np.arange(len(self)), np.arange(self.n_classes)
        return np.tile(queries, len(classes)), np.repeat(classes, len(queries))

    def ask(self, needs: Needs, metric: Metric, k: int, **given: Any) -> Proposal:
        """Candidates among the rows that each query may use. `given` goes to the `Request`."""
        if self.own_groups is not None:
            given["groups"] = self.own_groups
        elif self.own_rows is not None:
            own = self.own_rows[given.get("owners", slice(None)), None]
            given["taken"] = np.hstack([own, given["taken"]]) if "taken" in given else own
        request = Request.plain(metric, self.points, k, max_entries=self.max_entries, **given)
        proposal = self.source.propose(request, needs)
        if metric.name == "minkowski":
            _refuse_overflow(metric.p, proposal.candidates.keys.max(initial=0))
        return proposal


def _refuse_overflow(p: float, key: float) -> None:
    if key == np.inf:
        raise ValueError(
            f"differences to the power p={p:g} overflow float64: rescale the data, "
            "or use metric='chebyshev'"
        )
    if p < 1 and key > _LONGEST**p:
        raise ValueError(f"with p={p:g} the distances overflow float64: use a larger p")


def require_rows(k: int, found: np.ndarray) -> None:
    if len(found) and found.min() < k:
        raise ValueError(
            f"n_neighbors={k} is more than the {found.min()} training rows that a query may use "
            f"(n_samples_fit={found.min()}): lower n_neighbors"
        )
