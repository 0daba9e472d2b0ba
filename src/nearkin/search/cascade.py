"""For wide rows that lie near a few axes: screen on those, then on all columns where needed.

Rows stand in panels of near neighbours. A scan on the axes bounds the distance from each
search to each panel. Then each panel meets, on all columns, only the searches that it may
serve: first those for which it is the likeliest, or among them, since that shrinks their radii.
"""

from itertools import pairwise
from typing import Any

import numpy as np

from nearkin.runtime.jit import frozen, kernel, spliced
from nearkin.runtime.threads import over_rows, run_all
from nearkin.runtime.vectors import keep_loops_short
from nearkin.search.axes import Axes
from nearkin.search.bundles import fair_stride_in_kernel
from nearkin.search.candidates import Candidates, merge
from nearkin.search.codes import CLIP, Coded, DotCoder
from nearkin.search.collect import collect
from nearkin.search.keeper import Keeper, finish
from nearkin.search.measure import Gauge
from nearkin.search.opening import Opening, screen_group
from nearkin.search.ordering import neighbourly_order
from nearkin.search.panels import Panels, coded_panels
from nearkin.search.projection import Projection
from nearkin.search.request import BLOCK, Members, Request, Space
from nearkin.search.screen import QUERIES, Screen
from nearkin.search.sifting import Scan, begin_run, fill_slots, rows_of
from nearkin.search.survey import (
    Survey,
    bound_panels,
    last_key_of_turn,
    list_callers,
    narrow_window,
    open_window,
    slots_for,
)

_CACHED_BYTES = 1 << 23


@spliced
def _meet_panel(
    tile: Any, screen: Any, scan: Any, survey: Any, opening: Any, keeper: Any, gauge: Any,
    first: Any, callers: Any, position: Any, opens: Any,
) -> None:  # fmt: skip
    """Screen one panel on all columns, for these slots of the searches from `first`."""
    size = screen.codes.shape[2]
    begin_run(tile, screen, scan, keeper, keeper.searches[first].segment, position, size)
    for place in range(0, len(callers), QUERIES):
        own, last = callers[place:], min(QUERIES, len(callers) - place) - 1
        group = (
            own[0], own[min(1, last)], own[min(2, last)], own[min(3, last)], own[min(4, last)],
            own[last],
        )  # fmt: skip
        screen_group(
            tile, screen, scan, opening, keeper, gauge, first, group, last + 1, position, size,
            keeper.k, opens,
        )  # fmt: skip
    for slot in callers:
        radius = keeper.searches[first + slot].radius * scan.lens.per_unit
        narrow_window(survey, slot, scan.coded[first + slot], radius)


@kernel
def _sweep(
    tile: Any, screen: Any, scan: Any, survey: Any, opening: Any, keeper: Any, gauge: Any
) -> None:
    keep_loops_short()
    searches, size = keeper.searches, screen.codes.shape[2]
    first = np.int64(0)
    while first < len(searches):
        slots = fill_slots(tile, screen, scan, keeper, first, np.bool_(True))
        lowest, rows = rows_of(scan.members.starts, searches[first].segment, size)
        panels, coded = rows // size, scan.coded[first : first + slots]
        bound_panels(tile, survey, coded, lowest, panels, keeper.stop)
        stretches = (panels + survey.stretch - 1) // survey.stretch
        met, stride = 0, fair_stride_in_kernel(stretches)
        for turn in range(len(survey.turns) + 1):
            for slot, query in enumerate(coded):
                open_window(survey, slot, last_key_of_turn(survey, slot, turn))
                narrow_window(
                    survey, slot, query, searches[first + slot].radius * scan.lens.per_unit
                )
            for visit in range(stretches):
                if keeper.stop[0]:
                    return
                skipped = visit * stride % stretches * survey.stretch
                for place in range(skipped, min(panels, skipped + survey.stretch)):
                    callers = survey.callers[: list_callers(survey, place, slots)]
                    at = lowest + place * size
                    if len(callers):
                        _meet_panel(
                            tile, screen, scan, survey, opening, keeper, gauge, first, callers, at,
                            turn == 0,
                        )  # fmt: skip
                    met += len(callers)
        share = survey.screen.codes.shape[1] / screen.codes.shape[1]
        keeper.ruler.work[0].blocks += int((met + share * panels * slots) * size / BLOCK)
        for slot in range(slots):
            finish(keeper, gauge, slot, first + slot)
        first += slots


class CascadeIndex:
    def __init__(self, space: Space, members: Members, coder: DotCoder, axes: Axes) -> None:
        self._space, self._coder = space, coder
        self._projection = projection = Projection(coder.tile, axes)
        size = coder.tile.panel()

        def project(span: slice) -> tuple[Coded, np.ndarray]:
            return projection.encode(coder.centred(space.points, members.rows[span]), queries=False)

        def ordered(ends: tuple[int, int]) -> np.ndarray:
            return ends[0] + neighbourly_order(leading[slice(*ends)], size, ends[0] % size)

        parts, places = zip(*over_rows(project, len(members.rows), coder.width), strict=True)
        (codes, terms), leading = Coded.joined(parts), np.concatenate(places)
        del parts, places
        order = np.concatenate(run_all(ordered, list(pairwise(members.starts.tolist()))))
        self._members = Members(frozen(members.rows[order]), frozen(members.starts))
        self._most_panels = int(members.sizes.max()) // size + 2  # of one segment

        def near(span: slice) -> Coded:
            return Coded(codes[order[span]], terms[:, order[span]])

        def whole(span: slice) -> Coded:
            return coder.encode(space.points, self._members.rows[span], queries=False)

        self._near = Panels.of(coder.tile, len(order), projection.width, 3, near)
        self._whole, self._extent = coded_panels(coder.tile, len(order), coder.width, whole)

    def _encode(
        self, points: np.ndarray, rows: np.ndarray, drifts: np.ndarray
    ) -> tuple[Coded, Coded, np.ndarray, np.ndarray]:
        """Targets on all columns, on the axes and on the first few, and their drifts."""
        values, drifts = self._coder.centred(points, rows), drifts / self._coder.unit
        whole = self._coder.encode_queries(points, rows, values)
        whole.allow_for(drifts)
        return whole, *self._projection.encode(values, queries=True), drifts + 1 / CLIP

    def search(self, request: Request) -> Candidates:
        if not len(request):
            return merge(request, [])
        parts, coded = request.encode_targets(self._encode)
        wholes, nears, *others = zip(*parts, strict=True)
        whole, near = Coded.joined(wholes), Coded.joined(nears)
        coder, (leading, drifts) = self._coder, map(np.concatenate, others)
        panels = self._most_panels
        slots, order = min(slots_for(panels), len(request)), None
        screen = Screen.over(self._whole, slots, coder.tile.panel())
        survey = Survey.of(self._near, near, drifts, panels, slots, request.k)
        # Searches that run together should want the same panels, where those outgrow the cache.
        if len(leading) > slots and panels * self._whole.codes[0].nbytes > _CACHED_BYTES:
            places = np.argsort(neighbourly_order(leading, max(16, slots // 8)))
            order = np.lexsort((places[coded], request.segments))

        def sweep(keeper: Keeper, gauge: Gauge, numbers: np.ndarray, first_try: bool) -> None:
            rows = self._members, self._extent
            scan = Scan.of(coder, *rows, request, whole, coded[numbers], BLOCK, betting=first_try)
            _sweep(coder.tile, screen, scan, survey, Opening.of(BLOCK, request.k), keeper, gauge)

        return collect(self._space, request, sweep, slots=slots, order=order)
