"""For lengths too alike for bytes to tell apart: scan 16-bit codes, which take twice as long.

They would not fit a model's memory, so they are made afresh for each request, a few at a time.
"""

from itertools import pairwise

import numpy as np

from nearkin.runtime.jit import frozen
from nearkin.runtime.threads import check_stop, spans
from nearkin.search.candidates import Candidates, merge
from nearkin.search.codes import Coded, DotCoder
from nearkin.search.collect import collect
from nearkin.search.flat import Stage, coded_targets, sweep_rows
from nearkin.search.keeper import Keeper
from nearkin.search.measure import Gauge
from nearkin.search.opening import Opening
from nearkin.search.panels import Panels, coded_panels, rows_within
from nearkin.search.request import Index, Members, Request, Space
from nearkin.search.screen import Screen
from nearkin.search.sifting import Scan

_CODED_BYTES = 1 << 20
_CODED_ROWS = 1 << 14
_FEWEST = 12
"""Searches of a segment for which it is quicker to code its rows than to measure them."""


class WordIndex:
    """Requests that are too small to pay for the codes go to `for_few`."""

    def __init__(
        self, space: Space, members: Members, coder: DotCoder, for_few: Index | None = None
    ) -> None:
        self._space, self._members, self._coder, self._for_few = space, members, coder, for_few

    def _panels(self, rows: np.ndarray) -> tuple[Panels, float]:
        coder, points = self._coder, self._space.points
        return coded_panels(
            coder.tile, len(rows), coder.width,
            lambda span: coder.encode(points, rows[span], queries=False),
        )  # fmt: skip

    def _sweep_segment(
        self, request: Request, keeper: Keeper, gauge: Gauge, targets: Coded, places: np.ndarray,
        first_try: bool,
    ) -> None:  # fmt: skip
        """The keeper's searches, which share a segment, stay open while its rows are coded."""
        coder, segment, (rows, starts) = self._coder, keeper.searches[0]["segment"], self._members
        rows, starts = rows[starts[segment] : starts[segment + 1]], starts - starts[segment]
        pieces = spans(max(1, len(rows)), rows_within(_CODED_BYTES, coder.width, _CODED_ROWS))
        for piece in pieces:
            check_stop()
            members = Members(frozen(rows[piece]), frozen(starts.clip(0, len(rows[piece]))))
            panels, extent = self._panels(members.rows)
            if piece is pieces[0]:
                run = panels.stretch
                screen, opening = Screen.over(panels, len(places), run), Opening.of(run, request.k)
            screen = screen._replace(codes=panels.codes, terms=panels.terms)
            scan = Scan.of(coder, members, extent, request, targets, places, run, betting=first_try)
            stage = Stage(bets=False, begins=piece is pieces[0], ends=piece is pieces[-1])
            sweep_rows(coder.tile, screen, scan, opening, keeper, gauge, run, stage)

    def search(self, request: Request) -> Candidates:
        members = self._members
        if self._for_few and members.sizes[request.segments].sum() <= _FEWEST * len(members.rows):
            return self._for_few.search(request)
        if not len(request):
            return merge(request, [])
        targets, places = coded_targets(self._coder, request)

        def sweep(keeper: Keeper, gauge: Gauge, numbers: np.ndarray, first_try: bool) -> None:
            changes = np.diff(request.segments[numbers], prepend=-1, append=-1)
            for first, stop in pairwise(np.flatnonzero(changes)):
                some = keeper._replace(
                    searches=keeper.searches[first:stop], starts=keeper.starts[first:]
                )
                own = places[numbers[first:stop]]
                self._sweep_segment(request, some, gauge, targets, own, first_try)

        return collect(self._space, request, sweep, slots=len(request))
