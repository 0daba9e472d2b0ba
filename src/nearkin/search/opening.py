"""Screening a run of rows. The first run *opens* a search: its likeliest rows give a radius.

That radius is only a *ceiling*, guessed from the sums before any row is offered.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.jit import aligned, helper, spliced
from nearkin.runtime.vectors import keep_loops_short, lowest_bit
from nearkin.search.codes import ERROR
from nearkin.search.hands import hands_for, value_of_rank
from nearkin.search.keeper import settle
from nearkin.search.lens import set_bar
from nearkin.search.margins import FLAGGED, deal, flag
from nearkin.search.screen import QUERIES, run
from nearkin.search.sifting import sift


class Opening(NamedTuple):
    rows: int
    hands: np.ndarray
    """For each slot of a group, the least length in each hand of bundles."""
    ceilings: np.ndarray
    """For each slot of a group. Infinite except while an opening is sifted."""

    @classmethod
    def of(cls, rows: int, rank: int) -> "Opening":
        return cls(rows, aligned((QUERIES, hands_for(rank)), np.float32), np.full(QUERIES, np.inf))


@spliced
def _stands_on_a_plateau(hands: Any, length: Any) -> bool:
    """Whether masses of rows tie at this length while some are nearer: it pays to bet on those."""
    nearer, beyond = False, False
    for hand in hands:
        nearer, beyond = nearer | (hand < 0.9 * length), beyond | (hand > 1.001 * length)
    return nearer and not beyond


@helper
def _lower_ceilings(
    tile: Any, screen: Any, scan: Any, opening: Any, keeper: Any, first: Any, group: Any,
    members: Any, bundles: Any, rank: Any,
) -> None:  # fmt: skip
    """About `rank` rows will pass for each member."""
    keep_loops_short()
    deal(tile, screen, bundles, group, opening.hands)
    betting = rank < keeper.k
    # Some of the likeliest rows may be ones to pass over.
    rank += (keeper.taken.shape[1] + keeper.query_groups.shape[1] + 1) // 2
    for member in range(members):
        slot = group[member]
        query, search = scan.coded[first + slot], keeper.searches[first + slot]
        length = value_of_rank(opening.hands[member], rank)
        if betting and _stands_on_a_plateau(opening.hands[member], length):
            search.radius = min(search.radius, 0.96 * length * scan.lens.unit)
        ceiling = 1.001 * (length + scan.lens.terms[ERROR, query]) * scan.lens.unit
        opening.ceilings[member] = ceiling
        set_bar(screen.bars[slot], scan.lens, query, min(search.radius, ceiling), 0.0)


@helper
def _lift_ceilings(
    screen: Any, scan: Any, opening: Any, keeper: Any, gauge: Any, first: Any, group: Any,
    members: Any,
) -> bool:  # fmt: skip
    """Say whether a radius stayed above its ceiling, so that the run needs sifting again."""
    keep_loops_short()
    again = False
    for member in range(members):
        slot = group[member]
        search = keeper.searches[first + slot]
        if not keeper.least.shape[1]:  # for a large k, the radius is seldom up to date
            settle(keeper.ruler, gauge, keeper.held[slot], search, np.bool_(False))
        again |= search.radius > opening.ceilings[member]
        opening.ceilings[member] = np.inf
        set_bar(screen.bars[slot], scan.lens, scan.coded[first + slot], search.radius, 0.0)
    return again


@spliced
def screen_group(
    tile: Any, screen: Any, scan: Any, opening: Any, keeper: Any, gauge: Any, first: Any,
    group: Any, members: Any, position: Any, count: Any, rank: Any, opens: Any,
) -> None:  # fmt: skip
    """Screen `count` rows for a group's first `members`: slots of the searches from `first`."""
    bundles = count >> lowest_bit(screen.bundle)
    run(tile, screen, position, count, group)
    if opens:
        _lower_ceilings(tile, screen, scan, opening, keeper, first, group, members, bundles, rank)
    while True:
        for start in range(0, bundles, FLAGGED):
            flag(tile, screen, start, min(bundles, start + FLAGGED), group, scan.hits)
            for member in range(members):
                if scan.hits[member]:
                    slot, ceiling = group[member], opening.ceilings[member]
                    keeper.searches[first + slot].rank = rank
                    sift(
                        tile, screen, scan, keeper, gauge, first + slot, slot, member, position,
                        start, ceiling,
                    )  # fmt: skip
        if not (
            opens and _lift_ceilings(screen, scan, opening, keeper, gauge, first, group, members)
        ):
            return
