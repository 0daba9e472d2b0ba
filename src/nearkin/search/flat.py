"""The flat scan: every row's codes pass through a tile, a few queries at a time."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.jit import frozen, helper, kernel
from nearkin.runtime.vectors import keep_loops_short
from nearkin.search.bundles import bundled_panels, shuffle_runs
from nearkin.search.candidates import Candidates, merge
from nearkin.search.codes import SCALE, Coded, Coder
from nearkin.search.collect import collect
from nearkin.search.keeper import LOST_BET, Keeper, finish
from nearkin.search.measure import Gauge
from nearkin.search.opening import Opening, screen_group
from nearkin.search.panels import rows_within
from nearkin.search.request import BLOCK, Members, Request, Space
from nearkin.search.screen import QUERIES, Screen, group_from
from nearkin.search.sifting import Scan, begin_run, fill_slots, rows_of

_SLOTS = 40 * QUERIES
_WORTH_A_BET = 1024
"""Among fewer rows, a second try would cost more than measuring the survivors at once."""
_OPENING = 1 << 14
_OPENING_BYTES = 1 << 19
"""Every group reads an opening's codes and writes its sums, which the level-2 cache should hold."""


class Stage(NamedTuple):
    """Unless a sweep both begins and ends its searches, they must all have a slot at once."""

    bets: bool
    """Whether to bet on nearer rows still to come."""
    begins: bool
    ends: bool


def _likely_rank(k: int, seen: float) -> int:
    """Among this share of the rows, a rank that is very likely beyond the k-th of them all."""
    return min(k, int(k * seen + 2.7 * math.sqrt(k * seen * (1 - seen)) + 2))


_likely_rank_in_kernel = helper(_likely_rank)


@kernel
def sweep_rows(
    tile: Any, screen: Any, scan: Any, opening: Any, keeper: Any, gauge: Any, stretch: int,
    stage: Any,
) -> None:  # fmt: skip
    keep_loops_short()
    searches, size = keeper.searches, max(screen.codes.shape[2], screen.bundle)
    first = lost = np.int64(0)
    while first < len(searches):
        slots = fill_slots(tile, screen, scan, keeper, first, stage.begins)
        lowest, rows = rows_of(scan.members.starts, searches[first].segment, size)
        keeper.ruler.work[0].blocks += (rows + BLOCK - 1) // BLOCK * slots
        # Rows in a telling order lose bets, so betting stops where it does not pay.
        betting, done = stage.bets and 8 * lost <= first, np.int64(0)
        while done < rows:
            count = min(stretch if done else opening.rows, rows - done)
            rank = _likely_rank_in_kernel(keeper.k, (done + count) / rows if betting else 1.0)
            opens = stage.begins and done == 0
            begin_run(tile, screen, scan, keeper, searches[first].segment, lowest + done, count)
            for slot in range(0, slots, QUERIES):
                if keeper.stop[0]:
                    return
                screen_group(
                    tile, screen, scan, opening, keeper, gauge, first, group_from(slot),
                    min(QUERIES, slots - slot), lowest + done, count, rank, opens,
                )  # fmt: skip
            done += count
        for slot in range(slots if stage.ends else 0):
            finish(keeper, gauge, slot, first + slot)
            lost += searches[first + slot].radius == LOST_BET
        first += slots


def coded_targets(coder: Coder, request: Request) -> tuple[Coded, np.ndarray]:
    """The codes that a request's searches use, and the place of each search's."""

    def encode(points: np.ndarray, rows: np.ndarray, drifts: np.ndarray) -> Coded:
        coded = coder.encode(points, rows, queries=True)
        coded.allow_for(drifts / coder.unit)
        return coded

    parts, places = request.encode_targets(encode)
    return Coded.joined(parts), places


class FlatIndex:
    def __init__(self, space: Space, members: Members, coder: Coder) -> None:
        """Reorders the members' rows in place to save memory, and makes them read-only.

        Rows that are already read-only, as another flat scan's are, are copied.
        """
        rows = np.require(members.rows, requirements="W")
        members = members._replace(rows=rows)
        opening = rows_within(_OPENING_BYTES, coder.width, _OPENING)
        shuffle_runs(members, opening)
        self._panels, self._extent = bundled_panels(coder, space.points, members)
        rows.flags.writeable = False
        self._space, self._coder, self._members = space, coder, Members(*map(frozen, members))
        self._opening = min(opening, len(rows) + -len(rows) % BLOCK)
        self._opened_share = min(1, opening / max(1, members.usual_size))

    def search(self, request: Request) -> Candidates:
        if not len(request):
            return merge(request, [])
        targets, places = coded_targets(self._coder, request)
        coder, rows = self._coder, (self._members, self._extent)
        screen = Screen.over(self._panels, min(_SLOTS, len(request)), self._opening)
        opening = Opening.of(self._opening, _likely_rank(request.k, self._opened_share))
        stretch = min(self._panels.stretch, self._opening)

        def sweep(keeper: Keeper, gauge: Gauge, numbers: np.ndarray, first_try: bool) -> None:
            coded = targets, places[numbers]
            betting = first_try and len(self._members.rows) >= _WORTH_A_BET
            scan = Scan.of(coder, *rows, request, *coded, self._opening, betting=betting)
            stage = Stage(bets=first_try, begins=True, ends=True)
            sweep_rows(coder.tile, screen, scan, opening, keeper, gauge, stretch, stage)

        # A group's test takes its longest reach, so long and short queries are kept apart.
        scales, order = targets.terms[SCALE], None
        if scales.max() > 64 * scales.min():
            order = np.lexsort((scales[places], request.segments))
        return collect(self._space, request, sweep, slots=_SLOTS, order=order)
