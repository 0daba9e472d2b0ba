"""The scan on a few axes, which bounds the keys in each panel and so says who should meet it."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from nearkin.runtime.jit import aligned, helper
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
from nearkin.search.codes import SLACK, SQUARE, Coded
from nearkin.search.hands import HANDS, value_of_rank
from nearkin.search.panels import Panels
from nearkin.search.screen import QUERIES, Screen, group_from, least_keys, pack

_LANES = 24
"""Slots whose bounds are compared at once: a whole number of groups, and of vectors."""
_SLOTS = 20 * _LANES
_TABLE_CELLS = 1 << 22


def slots_for(panels: int) -> int:
    """How many searches of so many panels to run at once."""
    return min(_SLOTS, max(1, _TABLE_CELLS // (panels * _LANES)) * _LANES)


class Survey(NamedTuple):
    """All keys here lack the query's own square."""

    screen: Screen
    words: np.ndarray
    terms: np.ndarray
    drifts: np.ndarray
    stretch: int
    """In panels."""
    keys: np.ndarray
    """Panels × slots: no row of the panel has a lower key."""
    hands: np.ndarray
    """Hands of panels × slots: the least key in each."""
    own_hands: np.ndarray
    """Room for one slot's."""
    turns: np.ndarray
    """By the end of each turn but the last, a search has met about so many of its best panels."""
    window: np.ndarray
    """(Above, up to) × slots: the keys that this turn is for."""
    callers: np.ndarray
    """The slots whose window holds one panel."""

    @classmethod
    def of(
        cls, rows: Panels, queries: Coded, drifts: np.ndarray, panels: int, slots: int, k: int
    ) -> "Survey":
        lanes = slots + -slots % _LANES
        return cls(
            Screen.over(rows, slots, rows.stretch),
            queries.codes.view(np.uint32),
            queries.terms,
            drifts,
            rows.stretch // rows.codes.shape[2],
            aligned((panels, lanes), np.float32),
            aligned((HANDS, lanes), np.float32),
            np.empty(HANDS, np.float32),
            np.array([1, 4 + k // 4]),
            aligned((2, lanes), np.float32),
            np.empty(slots, np.int64),
        )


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
        earlier = emit.opaque(least.data)  # or LLVM would make a masked store, which is slow
        with emit.repeat(0, count, _LANES) as at:
            both = (emit.load(vector(F32, _LANES), it, at) for it in (earlier, keys.data))
            emit.store(emit.smaller(*both), least.data, at)

    return emitted(types.void, body, least, keys, count)


@helper
def bound_panels(tile: Any, survey: Any, coded: Any, lowest: Any, panels: Any, stop: Any) -> None:
    """Fill the keys of these coded queries, a slot each, and close their windows."""
    keep_loops_short()
    slots, size = len(coded), survey.screen.codes.shape[2]
    for slot, query in enumerate(coded):
        pack(tile, survey.screen, survey.words, query, slot)
        for term in range(3):
            survey.screen.bars[slot, term] = survey.terms[term, query]
    for slot in range(survey.window.shape[1]):
        survey.window[0, slot] = survey.window[1, slot] = -np.inf
    for hand in survey.hands:
        for slot in range(slots):
            hand[slot] = np.inf
    for done in range(0, panels, survey.stretch):
        if stop[0]:
            return
        count, keys = min(survey.stretch, panels - done), survey.keys[done:]
        first = lowest + done * size
        for slot in range(0, slots, QUERIES):
            least_keys(tile, survey.screen, first, count * size, group_from(slot), keys)
        for place in range(count):
            _keep_less(survey.hands[(done + place) % HANDS], keys[place], slots)


@helper
def last_key_of_turn(survey: Any, slot: int, turn: int) -> float:
    keep_loops_short()
    if turn == len(survey.turns):
        return np.inf
    for hand in range(HANDS):
        survey.own_hands[hand] = survey.hands[hand, slot]
    return value_of_rank(survey.own_hands, survey.turns[turn])


@helper
def open_window(survey: Any, slot: int, key: float) -> None:
    """Turn to the keys above the last window, up to this one."""
    survey.window[0, slot], survey.window[1, slot] = survey.window[1, slot], key


@helper
def narrow_window(survey: Any, slot: int, query: int, radius: float) -> None:
    """Shut out the keys that no row within this radius can be given."""
    reach = radius + survey.drifts[query]
    highest = reach * reach * (1 + SLACK) - survey.terms[SQUARE, query] if radius >= 0 else -np.inf
    survey.window[1, slot] = min(survey.window[1, slot], highest)


@helper
def list_callers(survey: Any, place: int, slots: int) -> int:
    """List the slots whose window holds the panel at this place of the segment; say how many."""
    keep_loops_short()
    count = 0
    for first in range(0, slots, _LANES):
        wanted = _in_window(survey.keys[place], survey.window, first)
        while wanted:
            survey.callers[count] = first + lowest_bit(wanted)
            wanted &= wanted - 1
            count += 1
    return count
