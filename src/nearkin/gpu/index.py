"""The index on the card: chunks of rows, some of which may be sent anew for each search."""

from collections.abc import Callable
from dataclasses import replace
from functools import partial

import numpy as np
import torch

from nearkin.gpu.card import Card, download
from nearkin.gpu.chunk import Chunk, bytes_per_row
from nearkin.gpu.codes import Coder, padded_width
from nearkin.gpu.scan import Scan
from nearkin.gpu.screen import TILE
from nearkin.runtime.threads import spans
from nearkin.search.candidates import Candidates, Found, TooManyTies, merge
from nearkin.search.distinct import build_without_copies
from nearkin.search.matrices import Matrix, dense, spread_sample
from nearkin.search.request import Index, Members, Request, Space


def sample_of(card: Card, points: Matrix | torch.Tensor, rows: np.ndarray) -> np.ndarray:
    """These rows, on the host, wherever they are kept."""
    if isinstance(points, torch.Tensor):
        return download(points[card.upload(rows)])
    return dense(points[rows])


def _within(members: Members, span: slice, count: int) -> Members:
    if span == slice(0, count):
        return members
    rows, starts = members.where((members.rows >= span.start) & (members.rows < span.stop))
    return Members(rows - span.start, starts)


def _bytes_for(request: Request) -> int:
    """For the dense queries, each search's codes, and the copies of its shift."""
    n_queries, width = request.queries.shape
    per_search = padded_width(width) + (0 if request.shifts is None else 3 * 8 * width)
    return int(8 * n_queries * width + len(request) * per_search)


class CardIndex:
    """`space.points` may be a contiguous tensor on the card, which is then used in place."""

    def __init__(self, card: Card, space: Space, members: Members) -> None:
        self._card = card
        count, width = space.points.shape
        in_place = isinstance(space.points, torch.Tensor)
        point_bytes = 0 if in_place else width * space.points.dtype.itemsize

        def size(span: slice, part: Members) -> int:
            places = len(part.rows) + TILE * np.count_nonzero(np.diff(part.starts))
            return int((span.stop - span.start) * point_bytes + places * bytes_per_row(width))

        room, step = card.room, count
        if size(slice(0, count), members) > room:
            step = max(1, card.workspace // (point_bytes + bytes_per_row(width)))
        self._chunks: list[Chunk | Callable[[], Chunk]] = []
        with card.turn():
            coder = Coder(card, sample_of(card, space.points, spread_sample(members.rows, 127)))
            for span in spans(count, step):
                if len((part := _within(members, span, count)).rows):
                    build = partial(Chunk, card, coder, space, span, part)
                    room -= size(span, part)
                    self._chunks.append(build() if room >= 0 else build)

    def search(self, request: Request) -> Candidates:
        if not len(request):
            return merge(request, [])
        if request.queries.shape[0] > 1 and _bytes_for(request) > self._card.workspace:
            raise TooManyTies  # which has the caller ask for fewer at once
        found: list[Found] = []
        asked = request
        with self._card.turn():
            queries = self._card.upload(request.queries)
            for chunk in self._chunks:
                if found:
                    best = merge(request, found)
                    asked = replace(request, limits=best.limits(request))
                    found = [best.found()]
                found += Scan(chunk if isinstance(chunk, Chunk) else chunk(), asked, queries).run()
        return merge(request, found)


def build_index(space: Space, members: Members, kinds: list[np.ndarray], *, shifted: bool) -> Index:
    """As `planner.build_index`, on the current card. One index serves shifted requests too."""
    build = partial(CardIndex, Card.current(), space)
    if isinstance(space.points, torch.Tensor):
        return build(members)
    return build_without_copies(space, members, kinds, build)
