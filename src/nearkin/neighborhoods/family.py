"""The kinds of neighbourhood, each searched once for a block however many rules use it."""

from collections.abc import Callable
from enum import Enum
from typing import Any

import numpy as np

from nearkin.neighborhoods import classes, voters
from nearkin.neighborhoods.block import Block, require_rows
from nearkin.neighborhoods.sources import Needs
from nearkin.neighborhoods.ties import first_entries


class Kind(Enum):
    NEAREST = voters.NEAREST
    CENTROID = voters.CENTROID
    CLASS_NEAREST = classes.NEAREST
    CLASS_MEANS = classes.NEAREST_MEANS
    CLASS_CENTROID = classes.CENTROID

    @property
    def needs(self) -> Needs:
        return self.value

    def rows_at_once(self, k: int, n_classes: int) -> int:
        """Candidates that a query holds at one time. Centroids in classes keep only a round's."""
        return n_classes * (1 if self.needs.shifted else k) if self.needs.by_class else k

    def bytes_per_query(self, k: int, n_ks: int, n_classes: int, cells: int) -> int:
        """Working memory, but for ties, when `n_ks` values of k up to `k` are scored."""
        search = 400 + 70 * k if self is Kind.CLASS_CENTROID else 200 + 190 * k
        if self.needs.by_class:
            return 16 * cells + n_classes * (search + 40 * n_ks)
        return (
            (32 if self.needs.shifted else 16) * cells
            + search
            + n_ks * (40 * k + 16 * min(n_classes, 32))
        )


class Neighborhoods:
    """Up to `k` neighbours of each kind for a block of queries, found when first asked for."""

    def __init__(self, block: Block, k: int) -> None:
        self.block, self.k = block, k
        self._found: dict[Kind, Any] = {}

    @property
    def _k_in_class(self) -> int:
        return min(self.k, int(self.block.census.counts.max()))

    def voters(self, kind: Kind) -> voters.Voters:
        if kind not in self._found:
            find = voters.nearest_voters if kind is Kind.NEAREST else voters.centroid_voters
            self._found[kind] = find(self.block, self.k)
        return self._found[kind]

    def in_classes(self, kind: Kind) -> classes.ClassNeighbors:
        block, k = self.block, self._k_in_class
        if kind is Kind.CLASS_NEAREST and not block.metric.angular:
            kind = Kind.CLASS_MEANS if Kind.CLASS_MEANS in self._found else kind
        if kind not in self._found:
            if kind is Kind.CLASS_CENTROID:
                self._found[kind] = classes.centroids_in_classes(block, k)
            else:
                means = kind is Kind.CLASS_MEANS
                self._found[kind] = classes.nearest_in_classes(block, k, means=means)
        return self._found[kind]

    def contending_centroids(
        self, allowance: Callable[[np.ndarray], np.ndarray]
    ) -> classes.ClassNeighbors:
        return classes.contending_centroids(self.block, self._k_in_class, allowance)

    def nearest_rows(self) -> tuple[np.ndarray, np.ndarray]:
        """The distances and numbers of exactly k rows, with equal distances in row order."""
        found = self.block.ask(voters.NEAREST, self.block.metric, self.k).candidates
        require_rows(self.k, found.sizes)
        entries = first_entries(found.starts, self.k)
        return self.block.metric.distances(found.keys[entries]), found.rows[entries]
