"""A flat scan's first run, whose likeliest rows give each search a radius to begin with.

That radius is only a *ceiling*, guessed from the sums before any row is offered.
"""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from nearkin.runtime.jit import aligned, helper
from nearkin.runtime.vectors import (
    F32,
    I32,
    Array,
    Emitter,
    Value,
    emitted,
    instruction,
    keep_loops_short,
    vector,
)
from nearkin.search.codes import ERROR
from nearkin.search.keeper import settle
from nearkin.search.lens import set_bar
from nearkin.search.margins import deal
from nearkin.search.screen import QUERIES, group_from

_HANDS = 32
"""Hands are compared this many at a time."""
_MOST_HANDS = 16 * _HANDS


class Opening(NamedTuple):
    rows: int
    hands: np.ndarray
    """For each slot of a group, the least length in each hand of bundles."""
    ceilings: np.ndarray
    """For each slot of a group. Infinite except while an opening is sifted."""

    @classmethod
    def of(cls, rows: int, rank: int) -> "Opening":
        """With so many hands that few of the `rank` nearest rows fall into the same one."""
        hands = min(_MOST_HANDS, _HANDS * (1 + rank // 14))
        return cls(rows, aligned((QUERIES, hands), np.float32), np.full(QUERIES, np.inf))


@instruction
def _value_of_rank(_: Any, values: Any, rank: Any) -> Any:
    """The rank-th least of the values, found by counting those below each."""

    def body(emit: Emitter, values: Array, rank: Value) -> Value:
        ir, kind = emit.ir, vector(F32, _HANDS)
        found, wanted = emit.variable(kind(None)), emit.splat(ir.trunc(rank, I32), _HANDS)
        with emit.repeat(0, values.shape[0], _HANDS) as at:
            own, below = emit.load(kind, values.data, at), emit.variable(wanted.type(None))
            with emit.repeat(0, values.shape[0]) as place:
                other = emit.splat(emit.load(F32, values.data, place), _HANDS)
                less = ir.sext(ir.fcmp_ordered("<", other, own), wanted.type)
                ir.store(ir.sub(ir.load(below), less), below)
            within = ir.select(ir.icmp_signed("<", ir.load(below), wanted), own, kind(None))
            ir.store(emit.larger(ir.load(found), within), found)
        return emit.first(emit.fold(emit.larger, ir.load(found)))

    return emitted(types.float32, body, values, rank)


@helper
def lower_ceilings(
    tile: Any, screen: Any, scan: Any, opening: Any, keeper: Any, first: Any, slots: Any,
    bundles: Any, rank: Any,
) -> None:  # fmt: skip
    """For a group's range of slots, of the searches from `first`: about `rank` rows will pass."""
    keep_loops_short()
    deal(tile, screen, bundles, group_from(slots.start), opening.hands)
    # Some of the likeliest rows may be ones to pass over.
    rank += (keeper.taken.shape[1] + keeper.query_groups.shape[1] + 1) // 2
    for slot in slots:
        member, query = slot - slots.start, scan.coded[first + slot]
        length = _value_of_rank(opening.hands[member], rank) + scan.lens.terms[ERROR, query]
        opening.ceilings[member] = ceiling = 1.001 * length * scan.lens.unit
        set_bar(
            screen.bars[slot], scan.lens, query, min(keeper.searches[first + slot].radius, ceiling)
        )


@helper
def lift_ceilings(
    screen: Any, scan: Any, opening: Any, keeper: Any, gauge: Any, first: Any, slots: Any
) -> bool:
    """Say whether a radius stayed above its ceiling, so that the run needs sifting again."""
    keep_loops_short()
    again = False
    for slot in slots:
        member, search = slot - slots.start, keeper.searches[first + slot]
        if not keeper.least.shape[1]:  # for a large k, the radius is seldom up to date
            settle(keeper.ruler, gauge, keeper.held[slot], search, np.bool_(False))
        again |= search.radius > opening.ceilings[member]
        opening.ceilings[member] = np.inf
        set_bar(screen.bars[slot], scan.lens, scan.coded[first + slot], search.radius)
    return again
