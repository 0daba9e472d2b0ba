"""For wide rows that lie near a few axes: screen on those, then on all columns where needed.

Rows stand in panels of near neighbours. A scan on the axes bounds the distance from each
search to each panel. Then each panel meets, on all columns, only the searches that it may
serve: first those for which it is among the likeliest, since that shrinks their radii.
"""

from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nearkin.runtime.jit import aligned, frozen, helper, kernel
from nearkin.runtime.threads import over_rows, run_all, spans
from nearkin.runtime.vectors import (
    F32,
    Array,
    Emitter,
    Value,
    emitted,
    instruction,
    keep_loops_short,
    lowest_bit,
    vector,
)
from nearkin.search.axes import Axes
from nearkin.search.candidates import Candidates, merge
from nearkin.search.codes import CLIP, SLACK, Coded, DotCoder, rounded
from nearkin.search.collect import collect
from nearkin.search.keeper import Keeper, finish, insert
from nearkin.search.measure import Gauge
from nearkin.search.ordering import neighbourly_order
from nearkin.search.panels import Panels, coded_panels
from nearkin.search.projection import Projection
from nearkin.search.request import BLOCK, Members, Request, Space
from nearkin.search.screen import (
    QUERIES,
    STRETCH,
    Screen,
    flagged,
    group_from,
    least_keys,
    pack,
    run,
)
from nearkin.search.sifting import Scan, coprime_stride, fill_slots, panels_of, sift

_LANES = 48
"""Slots whose bounds are compared at once: a whole number of groups, and of vectors."""
_SLOTS = 10 * _LANES
_TABLE_CELLS = 1 << 22
_ENCODED_CELLS = 1 << 18
_HANDS = 32
"""Panels are dealt into this many hands, whose best stand for the best of all."""


class _Survey(NamedTuple):
    """The scan on the axes. All keys here lack the query's own square."""

    screen: Screen
    words: np.ndarray
    terms: np.ndarray
    drifts: np.ndarray
    stretch: int
    keys: np.ndarray
    """Panels × slots: no row of the panel has a lower key."""
    hands: np.ndarray
    """`_HANDS` × slots: the least key in each."""
    least: np.ndarray
    """Room for the keys of as many hands as give a search its first radius."""
    window: np.ndarray
    """(Above, up to) × slots: the keys that this turn is for."""
    queue: np.ndarray


@instruction
def _in_window(_: Any, keys: Any, window: Any, first: Any) -> Any:
    """A bit for each of `_LANES` slots from `first` whose key lies in its window."""

    def body(emit: Emitter, keys: Array, window: Array, first: Value) -> Value:
        ir, kind = emit.ir, vector(F32, _LANES)
        own = emit.load(kind, keys.data, first)
        low, high = (emit.load(kind, window.data, (end, window.shape[1]), first) for end in (0, 1))
        return emit.bits(ir.and_(ir.fcmp_ordered(">", own, low), ir.fcmp_ordered("<=", own, high)))

    return emitted(types.int64, body, keys, window, first)


@instruction
def _keep_less(_: Any, least: Any, keys: Any, count: Any) -> Any:
    def body(emit: Emitter, least: Array, keys: Array, count: Value) -> None:
        with emit.repeat(0, count, _LANES) as at:
            both = (emit.load(vector(F32, _LANES), it.data, at) for it in (least, keys))
            emit.store(emit.smaller(*both), least.data, at)

    return emitted(types.void, body, least, keys, count)


@helper
def _bound_panels(
    tile: Any, survey: Any, keeper: Any, lowest: Any, panels: Any, slots: Any
) -> None:
    keep_loops_short()
    for hand in survey.hands:
        for slot in range(slots):
            hand[slot] = np.inf
    for done in range(0, panels, survey.stretch):
        if keeper.stop[0]:
            return
        count, keys = min(survey.stretch, panels - done), survey.keys[done:]
        for slot in range(0, slots, QUERIES):
            least_keys(tile, survey.screen, lowest + done, count, group_from(slot), keys)
        for place in range(count):
            _keep_less(survey.hands[(done + place) % _HANDS], keys[place], slots)


@helper
def _key_of_the_likeliest(survey: Any, slot: int) -> float:
    """A key within which this slot has a few panels: enough for a first radius."""
    keep_loops_short()
    for place in range(len(survey.least)):
        survey.least[place] = np.inf
    for hand in survey.hands:
        insert(survey.least, np.float64(hand[slot]))
    return survey.least[-1]


@helper
def _highest_key(survey: Any, scan: Any, search: Any, query: int) -> float:
    """The highest key that a row within the radius can be given."""
    reach = search.radius * scan.per_unit + survey.drifts[query]
    if search.radius < 0:
        return -np.inf
    return reach * reach * (1 + SLACK) - survey.terms[1, query]


@helper
def _meet_panel(
    tile: Any, screen: Any, scan: Any, survey: Any, keeper: Any, gauge: Any, first: Any,
    slots: Any, panel: Any, keys: Any,
) -> int:  # fmt: skip
    """Screen a panel on all columns for the slots whose window holds it; say how many did."""
    keep_loops_short()
    queue, queued = survey.queue, 0
    for base in range(0, slots, _LANES):
        wanted = _in_window(keys, survey.window, base)
        while wanted:
            queue[queued] = base + lowest_bit(wanted)
            wanted &= wanted - 1
            queued += 1
    for place in range(queued):
        slot, member = queue[place], place % QUERIES
        if member == 0:
            own, last = queue[place:], queued - place - 1
            group = (
                slot, own[min(1, last)], own[min(2, last)], own[min(3, last)],
                own[min(4, last)], own[min(5, last)],
            )  # fmt: skip
            run(tile, screen, panel, 1, group)
        hits = flagged(tile, screen, member, 1)
        if hits:
            number = first + slot
            sift(tile, screen, scan, keeper, gauge, number, slot, member, panel, hits, np.int64(0))
            highest = _highest_key(survey, scan, keeper.searches[number], scan.coded[number])
            survey.window[1, slot] = min(survey.window[1, slot], highest)
    return queued


@kernel
def _sweep(tile: Any, screen: Any, scan: Any, survey: Any, keeper: Any, gauge: Any) -> None:
    keep_loops_short()
    searches, window, size = keeper.searches, survey.window, screen.codes.shape[2]
    first = written = np.int64(0)
    while first < len(searches):
        slots = fill_slots(tile, screen, scan, keeper, first)
        lowest, panels = panels_of(screen, scan, searches[first].segment)
        for slot in range(window.shape[1]):
            window[0, slot] = window[1, slot] = -np.inf
        for slot in range(slots):
            query, bar = scan.coded[first + slot], survey.screen.bars[slot]
            pack(tile, survey.screen, survey.words, query, slot)
            bar[0], bar[2] = survey.terms[0, query], survey.terms[2, query]
        _bound_panels(tile, survey, keeper, lowest, panels, slots)
        stretches = (panels + survey.stretch - 1) // survey.stretch
        met, stride = 0, coprime_stride(stretches)
        for turn in range(2):
            for slot in range(slots):
                high, number = np.inf if turn else _key_of_the_likeliest(survey, slot), first + slot
                highest = _highest_key(survey, scan, searches[number], scan.coded[number])
                window[0, slot], window[1, slot] = window[1, slot], min(high, highest)
            for visit in range(stretches):
                if keeper.stop[0]:
                    return
                skipped = visit * stride % stretches * survey.stretch
                for place in range(skipped, min(panels, skipped + survey.stretch)):
                    met += _meet_panel(
                        tile, screen, scan, survey, keeper, gauge, first, slots, lowest + place,
                        survey.keys[place],
                    )  # fmt: skip
        share = survey.screen.codes.shape[1] / screen.codes.shape[1]
        keeper.work[0].blocks += int((met + share * panels * slots) * size / BLOCK)
        for slot in range(slots):
            written = finish(keeper, gauge, slot, searches[first + slot], written)
        first += slots


class _Encoded(NamedTuple):
    """The queries of a request or, if it has shifts, its targets."""

    whole: Coded
    near: Coded
    leading: np.ndarray
    drifts: np.ndarray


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
        self._near = Panels.of(
            coder.tile, order, projection.width, lambda some: Coded(codes[some], terms[:, some])
        )
        self._whole, self._extent = coded_panels(coder, space.points, self._members.rows)

    def _encode(self, request: Request) -> _Encoded:
        coder, parts = self._coder, []
        count = len(request.queries if request.shifts is None else request.shifts)
        for span in spans(count, 1 + _ENCODED_CELLS // coder.width):
            rows = np.arange(span.start, span.stop)
            points, drifts = request.queries, np.zeros(len(rows))
            if request.shifts is not None:
                (points, drifts), rows = request.targets(rows), rows - span.start
            values, drifts = coder.centred(points, rows), drifts / coder.unit
            whole = rounded(coder.tile, values, queries=True)
            whole.terms[2] += drifts
            parts.append((whole, *self._projection.encode(values, queries=True), drifts + 1 / CLIP))
        wholes, nears, *others = zip(*parts, strict=True)
        return _Encoded(Coded.joined(wholes), Coded.joined(nears), *map(np.concatenate, others))

    def search(self, request: Request) -> Candidates:
        if not len(request):
            return merge(request, [])
        coder, k, (whole, near, leading, drifts) = self._coder, request.k, self._encode(request)
        coded = request.owners if request.shifts is None else np.arange(len(request))
        panels = int(np.diff(self._members.starts).max()) // coder.tile.panel() + 2
        slots = min(_SLOTS, max(1, _TABLE_CELLS // (panels * _LANES)) * _LANES, len(request))
        lanes, screen = slots + -slots % _LANES, Screen.over(*self._whole, slots)
        survey = _Survey(
            Screen.over(*self._near, slots),
            near.codes.view(np.uint32),
            near.terms,
            drifts,
            self._near.stretch(STRETCH),
            aligned((panels, lanes), np.float32),
            aligned((_HANDS, lanes), np.float32),
            np.empty(min(_HANDS, 4 + k // 8 * 4)),
            aligned((2, lanes), np.float32),
            np.empty(slots, np.int64),
        )
        # Searches that run together should want the same panels.
        order = None
        if len(leading) > slots:
            order = np.lexsort(
                (np.argsort(neighbourly_order(leading, _LANES))[coded], request.segments)
            )

        def sweep(keeper: Keeper, gauge: Gauge, numbers: np.ndarray, first_try: bool) -> None:
            rows = self._members, self._extent
            scan = Scan.of(coder, *rows, request.metric, whole, coded[numbers], betting=first_try)
            _sweep(coder.tile, screen, scan, survey, keeper, gauge)

        return collect(self._space, request, sweep, slots=slots, order=order)
