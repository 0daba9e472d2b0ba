"""For lengths too alike for bytes to tell apart: scan 16-bit codes, which take twice as long.

They would not fit a model's memory, so they are made afresh for each request.
"""

from dataclasses import replace

import numpy as np

from nearkin.runtime.threads import spans
from nearkin.search.candidates import Candidates, merge
from nearkin.search.codes import DotCoder
from nearkin.search.flat import FlatIndex, coded_targets
from nearkin.search.request import Index, Members, Request, Space

_CELLS = 1 << 22
"""Coded at one time."""
_FEWEST = 12
"""Searches of a segment for which it is quicker to code its rows than to measure them."""


class WordIndex:
    """Requests that are too small to pay for the codes go to `for_few`."""

    def __init__(
        self, space: Space, members: Members, coder: DotCoder, for_few: Index | None = None
    ) -> None:
        self._space, self._members, self._coder, self._for_few = space, members, coder, for_few

    def search(self, request: Request) -> Candidates:
        (rows, starts), metric = self._members, request.metric
        if self._for_few and np.diff(starts)[request.segments].sum() <= _FEWEST * len(rows):
            return self._for_few.search(request)
        best, limited = merge(request, []), request
        targets = coded_targets(self._coder, request)
        for span in spans(len(rows), max(1, _CELLS // (metric.width + 8))):
            part = Members(rows[span].copy(), starts.clip(span.start, span.stop) - span.start)
            found = FlatIndex(self._space, part, self._coder).search_coded(limited, *targets)
            best = merge(request, [best.found(), found.found()])
            limited = replace(request, limits=best.limits(request))
        return best
