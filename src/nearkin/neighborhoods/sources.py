"""Where candidates come from: one shard of training rows, or several whose answers are merged."""

from collections.abc import Callable, Sequence
from copy import copy
from dataclasses import replace
from typing import NamedTuple, Protocol

import numpy as np

from nearkin.search.candidates import Candidates, Found, merge, rank
from nearkin.search.matrices import Matrix, stack
from nearkin.search.planner import build_index
from nearkin.search.request import Index, Members, Request, Space


class Rows(NamedTuple):
    """Training rows, as far as neighbourhoods need them."""

    codes: np.ndarray
    """The class of each row, as its place among the sorted classes."""
    weights: np.ndarray | None = None
    points: Matrix = None
    """The coordinates that are searched."""
    unscaled: Matrix = None
    """The coordinates that put tied rows in order. The same object as `points` if equal."""

    def take(self, places: np.ndarray) -> "Rows":
        points = None if self.points is None else self.points[places]
        return Rows(
            self.codes.take(places),
            None if self.weights is None else self.weights.take(places),
            points,
            points if self.unscaled is self.points else self.unscaled[places],
        )

    @classmethod
    def joined(cls, parts: Sequence["Rows"]) -> "Rows":
        weights = points = unscaled = None
        if any(part.weights is not None for part in parts):
            each = [np.ones(len(it.codes)) if it.weights is None else it.weights for it in parts]
            weights = np.concatenate(each)
        if parts[0].points is not None:
            points = unscaled = stack([part.points for part in parts])
            if any(part.unscaled is not part.points for part in parts):
                unscaled = stack([part.unscaled for part in parts])
        return cls(np.concatenate([part.codes for part in parts]), weights, points, unscaled)


class Needs(NamedTuple):
    """What a family of rules asks of a source."""

    by_class: bool = False
    """Segments are class codes. Otherwise all rows are in segment 0."""
    shifted: bool = False
    coordinates: bool = False


class Proposal(NamedTuple):
    """Candidates, named by their numbers in the training set, and their places in `rows`."""

    candidates: Candidates
    rows: Rows
    places: np.ndarray

    def detached(self, needs: Needs) -> "Proposal":
        """The same with only the rows that it names, fit to be sent or merged."""
        rows = self.rows if needs.coordinates else Rows(self.rows.codes, self.rows.weights)
        used, places = np.unique(self.places, return_inverse=True)
        return Proposal(self.candidates, rows.take(used), places)


class Source(Protocol):
    def prepare(self, needs: Needs) -> None:
        """Build what `propose` will need, before threads start to call it."""

    def propose(self, request: Request, needs: Needs) -> Proposal: ...


IndexBuilder = Callable[..., Index]
"""Called as `planner.build_index` is."""


class Shard:
    """Training rows numbered from `first`. Rows of weight 0 are absent."""

    def __init__(
        self, space: Space, rows: Rows, first: int = 0, build: IndexBuilder = build_index
    ) -> None:
        self.space, self.rows, self.first, self._build = space, rows, first, build
        self._indexes: dict[tuple[bool, bool], Index] = {}
        self._classes: np.ndarray | None = None

    def __getstate__(self) -> dict[str, object]:
        """Indexes suit one CPU, so a copy builds its own."""
        return self.__dict__ | {"_indexes": {}}

    def recoded(self, new_codes: np.ndarray) -> "Shard":
        """The same rows and indexes, after new classes have moved the old ones' codes up."""
        shard = copy(self)
        shard._indexes = dict(self._indexes)
        shard.rows = self.rows._replace(codes=new_codes[self.rows.codes])
        shard._classes = None if self._classes is None else new_codes[self._classes]
        return shard

    def _index(self, needs: Needs) -> Index:
        key = needs.by_class, needs.shifted
        if key not in self._indexes:
            codes, weights = self.rows.codes, self.rows.weights
            rows = np.arange(len(codes), dtype=np.int32)
            rows = rows if weights is None else rows[weights > 0]
            members = Members(rows, np.array([0, len(rows)]))
            if needs.by_class:
                counts = np.bincount(codes)
                self._classes = np.flatnonzero(counts)
                segments = (np.cumsum(counts > 0) - 1).astype(np.int32)[codes[rows]]
                members = Members.grouped(rows, segments, len(self._classes))
            kinds = [codes] if weights is None else [codes, weights]
            if self.rows.unscaled is not self.rows.points:
                kinds.append(self.rows.unscaled)
            self._indexes[key] = self._build(self.space, members, kinds, shifted=needs.shifted)
        return self._indexes[key]

    @property
    def _is_empty(self) -> bool:
        codes, weights = self.rows.codes, self.rows.weights
        return not len(codes) or (weights is not None and not weights[0] and not weights.any())

    def prepare(self, needs: Needs) -> None:
        if not self._is_empty:
            self._index(needs)

    def _search(self, request: Request, needs: Needs) -> Candidates:
        if self._is_empty:
            return merge(request, [])
        index = self._index(needs)
        if not needs.by_class:
            return index.search(request)
        assert self._classes is not None
        if request.segments.max(initial=self._classes[-1]) < len(self._classes):
            return index.search(request)  # no class is missing
        segments = np.searchsorted(self._classes, request.segments)
        held = self._classes.take(segments, mode="clip") == request.segments
        request = replace(request, segments=segments)
        if held.all():
            return index.search(request)
        searches = np.flatnonzero(held)
        return merge(request, [index.search(request.select(searches)).found(searches)])

    def propose(self, request: Request, needs: Needs) -> Proposal:
        if request.taken.size and (self.first or request.taken.max() >= len(self.rows.codes)):
            taken = request.taken - self.first
            taken[(taken < 0) | (taken >= len(self.rows.codes))] = -1
            request = replace(request, taken=taken)
        found = self._search(request, needs)
        numbered = found._replace(rows=found.rows + self.first) if self.first else found
        return Proposal(numbered, self.rows, found.rows)


def merge_proposals(request: Request, proposals: Sequence[Proposal]) -> Proposal:
    """One answer from the detached answers of several shards."""
    found = Found.joined([proposal.candidates.found() for proposal in proposals])
    offsets = np.cumsum([0] + [len(proposal.rows.codes) for proposal in proposals[:-1]])
    places = np.concatenate([it.places + at for it, at in zip(proposals, offsets, strict=True)])
    candidates, kept = rank(request, found)
    return Proposal(candidates, Rows.joined([it.rows for it in proposals]), places[kept])


class Shards:
    """Shards searched one after another. Unless `kept`, each is made anew when it is asked for."""

    def __init__(self, shards: Sequence[Shard], *, kept: bool = True) -> None:
        self._shards, self._kept = list(shards) if kept else shards, kept

    def prepare(self, needs: Needs) -> None:
        if self._kept:
            for shard in self._shards:
                shard.prepare(needs)

    def propose(self, request: Request, needs: Needs) -> Proposal:
        best: list[Proposal] = []
        for shard in self._shards:
            proposal = shard.propose(request, needs).detached(needs)
            best = [merge_proposals(request, [*best, proposal]).detached(needs)]
        return best[0]
