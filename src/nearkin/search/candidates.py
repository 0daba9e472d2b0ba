"""The answer to a request, and the one place where answers are sorted, cut and merged."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nearkin.runtime.jit import helper, kernel
from nearkin.runtime.vectors import (
    I64,
    Array,
    Emitter,
    Value,
    emitted,
    instruction,
    keep_loops_short,
)
from nearkin.search.request import Request

_FEW = 32


class TooManyTies(MemoryError):
    """The candidates of these searches outgrow the budget together: ask for fewer at once."""


class Found(NamedTuple):
    """Measured rows in no order, each for the search named beside it, and none twice."""

    searches: np.ndarray
    rows: np.ndarray
    keys: np.ndarray
    counts: np.ndarray

    @classmethod
    def joined(cls, parts: Sequence["Found"]) -> "Found":
        if len(parts) == 1:
            return parts[0]
        nothing = cls(*(np.empty(0, kind) for kind in (np.int64, np.int64, float, np.int64)))
        return cls(*map(np.concatenate, zip(nothing, *parts, strict=True)))


class Candidates(NamedTuple):
    """Search s has the entries `starts[s]:starts[s + 1]`, in order of key and then of row.

    An entry with a count above 1 also stands for later copies of its row, none of which can
    be among the first k.
    """

    starts: np.ndarray
    rows: np.ndarray
    keys: np.ndarray
    counts: np.ndarray

    @property
    def sizes(self) -> np.ndarray:
        return self.starts[1:] - self.starts[:-1]

    def kth_keys(self, k: int) -> np.ndarray:
        """The k-th key of each search, or infinity where it found fewer."""
        places = np.where(self.sizes >= k, self.starts[:-1] + k - 1, -1)
        return np.append(self.keys, np.inf)[places]

    def found(self, searches: np.ndarray | None = None) -> Found:
        """The entries, renumbered as these searches of a larger request."""
        names = np.arange(len(self.starts) - 1) if searches is None else searches
        return Found(np.repeat(names, self.sizes), self.rows, self.keys, self.counts)


@instruction
def _sort_few(_: Any, keys: Any, rows: Any, order: Any, size: Any) -> Any:
    """Count the entries before each, which takes no branch that depends on them."""

    def body(emit: Emitter, keys: Array, rows: Array, order: Array, size: Value) -> None:
        ir = emit.ir
        with emit.loop(0, size) as entry:
            key, row = (emit.splat(emit.load(it.element, it.data, entry), 4) for it in (keys, rows))
            before = emit.variable(I64(0))
            with emit.repeat(0, size, 4) as at:
                others = emit.load(key.type, keys.data, at)
                earlier = ir.icmp_signed("<", emit.load(row.type, rows.data, at), row)
                level = ir.and_(ir.fcmp_ordered("==", others, key), earlier)
                ahead = emit.bits(ir.or_(ir.fcmp_ordered("<", others, key), level))
                ir.store(ir.or_(ir.load(before), ir.shl(ahead, at)), before)
            real = ir.sub(ir.shl(I64(1), size), I64(1))
            emit.store(entry, order.data, ir.ctpop(ir.and_(ir.load(before), real)))

    return emitted(types.void, body, keys, rows, order, size)


@helper
def _sort_many(keys: Any, rows: Any, order: Any, ends: Any, size: int) -> None:
    """Deal the entries into buckets by key, which leaves a Shell sort little to move."""
    keep_loops_short()
    low = high = keys[0]
    for entry in range(size):
        low, high, ends[entry] = min(low, keys[entry]), max(high, keys[entry]), 0
    per_key = (size - 1) / (high - low) if 1e-300 < high - low < np.inf else 0.0
    for entry in range(size):
        ends[np.uint64((keys[entry] - low) * per_key if per_key else 0.0)] += 1
    fullest = ends[0]
    for place in range(1, size):
        fullest = max(fullest, ends[place])
        ends[place] += ends[place - 1]
    for entry in range(size - 1, -1, -1):
        bucket = np.uint64((keys[entry] - low) * per_key if per_key else 0.0)
        ends[bucket] -= 1
        order[ends[bucket]] = entry
    gap = 1
    while gap * 16 < fullest:
        gap = 3 * gap + 1
    while gap:
        for last in range(gap, size):
            entry, hole = order[last], last
            while hole >= gap:
                other = order[hole - gap]
                if (keys[other], rows[other]) < (keys[entry], rows[entry]):
                    break
                order[hole] = other
                hole -= gap
            order[hole] = entry
        gap //= 3


@kernel
def _rank(
    found: Any, k: int, floors: Any, margin: float, places: Any, out: Any, keys: Any, spare: Any
) -> None:
    """`out.starts` comes as the ends of the searches' entries."""
    starts = out.starts
    search, free = -1, 0
    for place in range(len(places) - 1, -1, -1):
        if found.searches[place] != search:
            search = found.searches[place]
            free = starts[search]
        free -= 1
        starts[np.uint64(search)], places[np.uint64(free)] = free, place
    kept, rows, homes, order = np.uint64(0), spare[0], spare[1], spare[2]
    for number, floor in enumerate(floors):
        own = places[starts[number] : starts[number + 1]]
        starts[number] = kept
        if len(own) == 1:  # as in nearly every centroid step
            only = places[kept] = np.uint64(own[0])
            out.rows[kept], out.keys[kept] = found.rows[only], found.keys[only]
            kept += np.uint64(1)
            continue
        for entry, place in enumerate(own):
            keys[entry], rows[entry], homes[entry] = found.keys[place], found.rows[place], place
        if len(own) <= _FEW:
            _sort_few(keys, rows, order, len(own))
        else:
            _sort_many(keys, rows, order, spare[3], len(own))
        bar = max(keys[order[k - 1]] * margin, floor) if len(own) > k else np.inf
        for entry in order[: len(own)]:
            if keys[entry] > bar:
                break
            places[kept], out.rows[kept], out.keys[kept] = homes[entry], rows[entry], keys[entry]
            kept += np.uint64(1)
    starts[len(floors)] = kept


def rank(request: Request, found: Found) -> tuple[Candidates, np.ndarray]:
    """The candidates among `found`, and where in `found` each of them stood."""
    sizes = np.bincount(found.searches, minlength=len(request) + 1)
    places, rows = np.empty((2, len(found.rows)), np.int64)
    out = Candidates(np.cumsum(sizes), rows, np.empty(len(rows)), found.counts)
    floors, most = request.floor_keys, sizes.max()
    spare = np.empty(most + 3), np.empty((4, most + 3), np.int64)  # with room for a whole vector
    _rank(found, request.k, floors, request.metric.key_margin, places, out, *spare)
    kept = out.starts[-1]
    if kept > request.max_entries and kept - out.sizes.max() > request.max_entries:
        raise TooManyTies
    places = places[:kept]
    counts = found.counts[places] if found.counts.max(initial=1) > 1 else found.counts[:kept]
    return Candidates(out.starts, rows[:kept], out.keys[:kept], counts), places


def merge(request: Request, parts: Sequence[Found]) -> Candidates:
    return rank(request, Found.joined(parts))[0]
