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

    def limits(self, request: Request) -> np.ndarray:
        """The request's limits, for a search of other rows, once these have been found."""
        places = np.where(self.sizes >= request.k, self.starts[:-1] + request.k - 1, -1)
        kth = request.metric.lengths(np.append(self.keys, np.inf)[places])
        return np.asarray(np.minimum(request.limits, np.maximum(kth, request.floors)))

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
def _order(
    starts: Any, rows: Any, keys: Any, places: Any, k: int, floors: Any, margin: float,
    spare_keys: Any, spare: Any,
) -> None:  # fmt: skip
    kept, own_rows, order = np.uint64(0), spare[0], spare[1]
    for search, floor in enumerate(floors):
        start, size = np.uint64(starts[search]), starts[search + 1] - starts[search]
        starts[search] = kept
        if size == 1:  # as in nearly every centroid step
            places[kept], rows[kept], keys[kept] = start, rows[start], keys[start]
            kept += np.uint64(1)
            continue
        for entry in range(np.uint64(size)):
            spare_keys[entry], own_rows[entry] = keys[start + entry], rows[start + entry]
        if size <= _FEW:
            _sort_few(spare_keys, own_rows, order, size)
        else:
            _sort_many(spare_keys, own_rows, order, spare[2], size)
        bar = max(spare_keys[order[k - 1]] * margin, floor) if size > k else np.inf
        for place in range(np.uint64(size)):
            at = np.uint64(order[place])
            if spare_keys[at] > bar:
                break
            places[kept], rows[kept], keys[kept] = start + at, own_rows[at], spare_keys[at]
            kept += np.uint64(1)
    starts[len(floors)] = kept


def in_order(
    request: Request, floors: np.ndarray, starts: np.ndarray, rows: np.ndarray, keys: np.ndarray,
    most: int,
) -> tuple[Candidates, np.ndarray]:  # fmt: skip
    """Sort and cut, in place, the entries of searches that have these floor keys.

    None has more than the `most`. Also gives where each entry stood.
    """
    places = np.empty(len(rows), np.int64)
    spare = np.empty(most + 3), np.empty((3, most + 3), np.int64)  # with room for a whole vector
    _order(starts, rows, keys, places, request.k, floors, request.metric.key_margin, *spare)
    kept = starts[-1]
    return Candidates(starts, rows[:kept], keys[:kept], np.ones(kept, np.int64)), places[:kept]


def refuse_ties(request: Request, parts: Sequence[Candidates]) -> None:
    spare = request.max_entries - sum(len(part.rows) for part in parts)
    if spare < 0 and spare + max(part.sizes.max() for part in parts) < 0:
        raise TooManyTies


@kernel
def _put_back(part: Any, searches: Any, out: Any) -> None:
    keep_loops_short()
    for place, search in enumerate(searches):
        at = np.uint64(out.starts[search])
        for entry in range(np.uint64(part.starts[place]), np.uint64(part.starts[place + 1])):
            out.rows[at], out.keys[at] = part.rows[entry], part.keys[entry]
            at += np.uint64(1)


def put_together(
    count: int, parts: Sequence[Candidates], searches: Sequence[np.ndarray]
) -> Candidates:
    """One answer from those to some of the searches each, in which all counts are 1.

    Only the last part that names a search may have entries for it.
    """
    starts = np.zeros(count + 1, np.int64)
    for part, own in zip(parts, searches, strict=True):
        starts[1:][own] = part.sizes
    size = starts.cumsum(out=starts)[-1]
    out = Candidates(starts, np.empty(size, np.int64), np.empty(size), np.ones(size, np.int64))
    for part, own in zip(parts, searches, strict=True):
        _put_back(part, own, out)
    return out


def rank(request: Request, found: Found) -> tuple[Candidates, np.ndarray]:
    """The candidates among `found`, and where in `found` each of them stood."""
    sizes = np.bincount(found.searches + 1, minlength=len(request) + 1)
    grouped = np.argsort(found.searches, kind="stable")
    entries = sizes.cumsum(), found.rows.take(grouped), found.keys.take(grouped)
    candidates, places = in_order(request, request.floor_keys, *entries, sizes.max())
    refuse_ties(request, [candidates])
    places = grouped.take(places)
    return candidates._replace(counts=found.counts.take(places)), places


def merge(request: Request, parts: Sequence[Found]) -> Candidates:
    return rank(request, Found.joined(parts))[0]
