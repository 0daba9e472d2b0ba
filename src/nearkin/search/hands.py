"""A quick bound on the k-th least value: deal the values into hands, and rank their least."""

import math
from typing import Any

from numba import types

from nearkin.runtime.vectors import F32, I32, Array, Emitter, Value, emitted, instruction, vector

HANDS = 32
"""Hands are compared this many at a time."""
_MOST_HANDS = 16 * HANDS


def hands_for(rank: int) -> int:
    """So many that few of the `rank` least values fall into the same one."""
    return min(_MOST_HANDS, HANDS * (1 + rank // 14))


@instruction
def value_of_rank(_: Any, values: Any, rank: Any) -> Any:
    """The rank-th least of the values, found by counting those below each; or the greatest."""

    def body(emit: Emitter, values: Array, rank: Value) -> Value:
        ir, kind = emit.ir, vector(F32, HANDS)
        lowest = emit.splat(F32(-math.inf), HANDS)
        found, wanted = emit.variable(lowest), emit.splat(ir.trunc(rank, I32), HANDS)
        with emit.repeat(0, values.shape[0], HANDS) as at:
            own, below = emit.load(kind, values.data, at), emit.variable(wanted.type(None))
            with emit.repeat(0, values.shape[0]) as place:
                other = emit.splat(emit.load(F32, values.data, place), HANDS)
                less = ir.sext(ir.fcmp_ordered("<", other, own), wanted.type)
                ir.store(ir.sub(ir.load(below), less), below)
            within = ir.select(ir.icmp_signed("<", ir.load(below), wanted), own, lowest)
            ir.store(emit.larger(ir.load(found), within), found)
        return emit.first(emit.fold(emit.larger, ir.load(found)))

    return emitted(types.float32, body, values, rank)
