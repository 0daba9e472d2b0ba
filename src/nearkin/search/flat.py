"""The flat scan: every row's codes pass through a tile, a few queries at a time."""

import math
from typing import Any

import numpy as np

from nearkin.runtime.jit import frozen, helper, kernel
from nearkin.runtime.vectors import keep_loops_short
from nearkin.search.candidates import Candidates
from nearkin.search.codes import ERROR, Coded, Coder
from nearkin.search.collect import collect
from nearkin.search.keeper import LOST_BET, Keeper, finish
from nearkin.search.measure import Gauge
from nearkin.search.norms import Hamming
from nearkin.search.panels import coded_panels
from nearkin.search.request import BLOCK, Members, Request, Space
from nearkin.search.screen import QUERIES, Screen, find_leaders, flagged, group_from, run
from nearkin.search.sifting import Scan, coprime_stride, fill_slots, panels_of, sift

_SLOTS = 40 * QUERIES


@helper
def _likely_rank(k: int, seen: float) -> int:
    """Among this share of the rows, a rank that is very likely beyond the k-th of them all."""
    return min(k, int(k * seen + 2.7 * math.sqrt(k * seen * (1 - seen)) + 2))


@kernel
def _sweep(
    tile: Any, screen: Any, scan: Any, keeper: Any, gauge: Any, stretch: int, first_try: bool
) -> None:
    keep_loops_short()
    searches, size = keeper.searches, screen.codes.shape[2]
    first = written = lost = np.int64(0)
    while first < len(searches):
        slots = fill_slots(tile, screen, scan, keeper, first)
        lowest, panels = panels_of(screen, scan, searches[first].segment)
        stretches = (panels + stretch - 1) // stretch
        stride = coprime_stride(stretches)
        keeper.work[0].blocks += (panels * size + BLOCK - 1) // BLOCK * slots
        # Rows in a telling order lose bets, so betting stops where it does not pay.
        betting = first_try and stretches > 2 and 8 * lost <= first
        for visit in range(stretches):
            if keeper.stop[0]:
                return
            rank = _likely_rank(keeper.k, (visit + 1) / stretches) if betting else keeper.k
            skipped = visit * stride % stretches * stretch
            start, count = lowest + skipped, min(stretch, panels - skipped)
            # In the first stretch, the likeliest rows go first to shrink the radius.
            leaders = size if visit == 0 and rank > 1 and count > 2 else 0
            for slot in range(slots):
                member = slot % QUERIES
                if member == 0:
                    run(tile, screen, start, count, group_from(slot))
                if leaders:
                    find_leaders(tile, screen, start, count, member, slot, scan.leaders)
                hits = flagged(tile, screen, member, count)
                if hits:
                    number = first + slot
                    searches[number].rank = rank
                    sift(
                        tile, screen, scan, keeper, gauge, number, slot, member, start, hits,
                        leaders,
                    )  # fmt: skip
        for slot in range(slots):
            written = finish(keeper, gauge, slot, searches[first + slot], written)
            lost += searches[first + slot].radius == LOST_BET
        first += slots


class FlatIndex:
    def __init__(self, space: Space, members: Members, coder: Coder) -> None:
        self._space, self._coder, self._members = space, coder, Members(*map(frozen, members))
        self._panels, self._extent = coded_panels(coder, space.points, members.rows)

    def _encode(self, request: Request, numbers: np.ndarray) -> Coded:
        if request.shifts is None:
            return self._coder.encode(request.queries, request.owners[numbers], queries=True)
        targets, drifts = request.targets(numbers)
        coded = self._coder.encode(targets, np.arange(len(numbers)), queries=True)
        if isinstance(request.metric.norm, Hamming):
            # Whether a shifted column matches turns on rounding, so it may count either way.
            drifts = np.count_nonzero(request.shifts[numbers], axis=1)
        coded.terms[ERROR] += drifts / self._coder.unit
        return coded

    def search(self, request: Request) -> Candidates:
        coder, metric = self._coder, request.metric
        screen = Screen.over(*self._panels, min(_SLOTS, len(request)))
        # Where each query searches many segments, it is encoded once.
        reused = None
        if request.shifts is None and len(request) > len(request.queries):
            reused = coder.encode(request.queries, np.arange(len(request.queries)), queries=True)

        def sweep(keeper: Keeper, gauge: Gauge, numbers: np.ndarray, first_try: bool) -> None:
            queries = reused or self._encode(request, numbers)
            coded = request.owners[numbers] if reused else np.arange(len(numbers))
            rows = self._members, self._extent
            scan = Scan.of(coder, *rows, metric, queries, coded, betting=first_try)
            _sweep(coder.tile, screen, scan, keeper, gauge, self._panels.stretch, first_try)

        at_once = _SLOTS * max(1, (1 << 19) // (_SLOTS * metric.width))
        return collect(self._space, request, sweep, slots=_SLOTS, at_once=at_once)
