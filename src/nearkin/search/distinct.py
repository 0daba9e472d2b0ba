"""Masses of duplicate rows: search each distinct row once, and hand back its copies by count."""

from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nearkin.runtime.jit import frozen, helper, kernel
from nearkin.runtime.vectors import (
    I32,
    I64,
    Array,
    Emitter,
    Value,
    emitted,
    fetch,
    instruction,
    keep_loops_short,
)
from nearkin.search.buckets import bisect
from nearkin.search.candidates import Candidates, TooManyTies, merge
from nearkin.search.copies import FEW_ROWS, find_copies, has_masses_of_copies
from nearkin.search.matrices import Matrix, stored
from nearkin.search.request import Index, Members, Request, Space

_COPIES = 4
_LANES = 32
_LONGEST_RUN = 1024
"""Ordering a run by counting takes time in proportion to its square."""
_SPAN = np.dtype([("start", np.int64), ("stop", np.int64), ("room", np.int64)])
"""Some of a search's sites, and the most entries that they can come to."""


class _Run(NamedTuple):
    """Entries of one key."""

    rows: np.ndarray
    counts: np.ndarray


@helper
def _free_rows(copies: Any, site: int, taken: Any) -> int:
    keep_loops_short()
    free = copies.starts[site + 1, 0] - copies.starts[site, 0]
    for row in taken:
        free -= copies.sites[row] == site
    return free


@helper
def _is_free(row: int, taken: Any) -> bool:
    keep_loops_short()
    free = True
    for other in taken:
        free &= other != row
    return free


@kernel
def _used_up(copies: Any, taken: Any, firsts: Any) -> None:
    """Name the first row of each site all of whose rows are taken, and taken rows with none."""
    keep_loops_short()
    for search, rows in enumerate(taken):
        for place, row in enumerate(rows):
            site = copies.sites[row]
            if site < 0:
                firsts[search, place] = row
            else:
                first = copies.rows[copies.starts[site, 0]]
                firsts[search, place] = -1 if _free_rows(copies, site, rows) else first


@kernel
def _cut(
    copies: Any, sites: Any, taken: Any, asked: int, k: int, margin: float, floors: Any, spans: Any
) -> None:
    """The span of each search's sites that matters.

    Its room is −1 if the `asked` nearest sites have fewer than k rows, and there may be more.
    """
    keep_loops_short()
    for search, span in enumerate(spans):
        entry, stop = np.uint64(sites.starts[search]), np.uint64(sites.starts[search + 1])
        sure = (
            sites.keys[entry + np.uint64(asked - 1)] if stop - entry >= np.uint64(asked) else np.inf
        )
        span.start, wanted, edge, room = entry, k, np.inf, 0
        while entry < stop and sites.keys[entry] <= max(edge * margin, floors[search]):
            site, free, batches = copies.sites[np.uint64(sites.rows[entry])], 1, 1
            if site >= 0:
                free = _free_rows(copies, site, taken[search])
                batches = copies.starts[site + 1, 1] - copies.starts[site, 1]
            room, wanted = room + min(free, k + batches), wanted - free
            edge = min(edge, sites.keys[entry] if wanted <= 0 else np.inf)
            entry += np.uint64(1)
        span.stop, span.room = entry, room if edge <= sure else -1


@helper
def _fetch_site(copies: Any, row: int) -> None:
    starts = copies.starts[copies.sites[np.uint64(row)]]
    fetch(copies.rows, starts[0], 32)
    fetch(copies.batch_at, starts[0], 32)
    fetch(copies.batches, 2 * starts[1], 32)


@helper
def _list_site(copies: Any, site: int, taken: Any, k: int, tallies: Any, run: Any, at: int) -> int:
    """Write the first k free rows. Each batch's other rows add to the count of one entry.

    `tallies` holds, for each of the site's batches, its rows that are not left and its last entry.
    """
    keep_loops_short()
    rows, start, stop = copies.rows, copies.starts[site, 0], copies.starts[site + 1, 0]
    base, end = copies.starts[site, 1], copies.starts[site + 1, 1]
    crowded = stop - start > k
    for batch in range(np.uint32((end - base) * crowded)):
        tallies[batch, 0], tallies[batch, 1] = 0, -1
    place, full = np.uint64(start), at + k
    while np.int64(place) < stop and at < full:
        if _is_free(rows[place], taken):
            if crowded:
                tally = tallies[np.uint32(copies.batch_at[place] - base)]
                tally[0], tally[1] = tally[0] + 1, at
            run.rows[np.uint64(at)], run.counts[np.uint64(at)] = rows[place], 1
            at += 1
        place += np.uint64(1)
    if np.int64(place) == stop:
        return at
    for row in taken:
        if copies.sites[row] == site:
            tallies[copies.batch_at[bisect(rows, start, stop, row)] - base, 0] += 1
    for batch in range(np.uint32(base), np.uint32(end)):
        gone, entry = tallies[np.uint32(batch - base), 0], tallies[np.uint32(batch - base), 1]
        place, left = np.uint64(copies.batches[batch, 0]), copies.batches[batch, 1] - gone
        if entry >= 0:
            run.counts[np.uint64(entry)] += left
        elif left:
            while np.uint32(copies.batch_at[place]) != batch or not _is_free(rows[place], taken):
                place += np.uint64(1)
            run.rows[np.uint64(at)], run.counts[np.uint64(at)] = rows[place], left
            at += 1
    return at


@instruction
def _count_below(_: Any, rows: Any, size: Any, row: Any) -> Any:
    """How many of the first `size` rows are below this one. Reads up to `_LANES` past them."""

    def body(emit: Emitter, rows: Array, size: Value, row: Value) -> Value:
        ir, count = emit.ir, emit.variable(I64(0))
        bar = emit.splat(ir.trunc(row, I32), _LANES)
        with emit.repeat(0, size, _LANES) as at:
            below = emit.bits(ir.icmp_signed("<", emit.load(bar.type, rows.data, at), bar))
            real = ir.sub(ir.shl(I64(1), emit.math("umin", ir.sub(size, at), I64(_LANES))), I64(1))
            ir.store(ir.add(ir.load(count), ir.ctpop(ir.and_(below, real))), count)
        return ir.load(count)

    return emitted(types.int64, body, rows, size, row)


@kernel
def _expand(
    copies: Any, rows: Any, keys: Any, spans: Any, taken: Any, k: int, tallies: Any, run: Any,
    out: Any,
) -> bool:  # fmt: skip
    """List the sites of one key at a time, by row. Says whether no run was too long to order."""
    keep_loops_short()
    written, ordered = np.uint64(0), True
    for search, span in enumerate(spans):
        size = np.int64(0)
        for entry in range(np.uint64(span.start), np.uint64(span.stop)):
            _fetch_site(copies, rows[min(entry + np.uint64(2), np.uint64(len(rows) - 1))])
            site, key = copies.sites[np.uint64(rows[entry])], keys[entry]
            if site < 0:
                run.rows[size], run.counts[size], size = rows[entry], 1, size + 1
            else:
                size = _list_site(copies, site, taken[search], k, tallies, run, size)
            if entry + np.uint64(1) < np.uint64(span.stop) and keys[entry + np.uint64(1)] == key:
                continue
            if size > _LONGEST_RUN:
                ordered = False
            for at in range(np.uint64(size)):
                row, count = run.rows[at], run.counts[at]
                place = written + (np.uint64(_count_below(run.rows, size, row)) if ordered else at)
                out.rows[place], out.keys[place], out.counts[place] = row, key, count
            written, size = written + np.uint64(size), np.int64(0)
        out.starts[search + 1] = written
    return ordered


class DistinctIndex:
    """Rows of a segment are searched as one if they agree in `points` and in all of the `kinds`.

    Those that also agree in all of the `labels` may share an entry of the answer.
    """

    def __init__(
        self,
        points: Matrix,
        members: Members,
        kinds: list[Matrix],
        build: Callable[[Members], Index],
        labels: Sequence[np.ndarray] = (),
    ) -> None:
        self._copies, firsts = find_copies(members, [points, *kinds], list(labels))
        self._inner = build(firsts)
        sizes = np.sort(np.diff(self._copies.starts[:, 0]))[::-1]
        # Nine rows in ten stand at a site that has this many, or more.
        place = np.searchsorted(sizes.cumsum(), 0.9 * len(members.rows))
        self._usual_size = int(np.append(sizes, 1)[place])

    def _nearest_sites(self, request: Request, asked: int) -> tuple[Candidates, np.ndarray]:
        """The first rows of each search's `asked` nearest sites, and the spans that matter."""
        copies, taken, metric = self._copies, frozen(request.taken), request.metric
        used_up, spans = np.empty(taken.shape, np.int64), np.empty(len(request), _SPAN)
        if taken.size:
            _used_up(copies, taken, used_up)
        sites = self._inner.search(replace(request, k=asked, taken=used_up))
        floors = request.floor_keys
        _cut(copies, sites, taken, asked, request.k, metric.key_margin, floors, spans)
        return sites, spans

    def search(self, request: Request) -> Candidates:
        k, taken = request.k, frozen(request.taken)
        (_, rows, keys, _), spans = self._nearest_sites(request, -(-k // self._usual_size))
        if len(short := np.flatnonzero(spans["room"] < 0)):
            more, spans[short] = self._nearest_sites(request.select(short), k)
            spans["start"][short] += len(rows)
            spans["stop"][short] += len(rows)
            rows, keys = np.append(rows, more.rows), np.append(keys, more.keys)
        room, most = spans["room"].sum(), spans["room"].max(initial=0)
        if room - most > request.max_entries:
            raise TooManyTies
        starts = np.zeros(len(request) + 1, np.int64)
        out = Candidates(starts, *(np.empty(room, kind) for kind in (np.int64, float, np.int64)))
        tallies = np.empty((most + taken.shape[1], 2), np.int64)
        run = _Run(*np.empty((2, most + _LANES), np.int32))
        ordered = _expand(self._copies, rows, keys, spans, taken, k, tallies, run, out)
        out = Candidates(starts, *(part[: starts[-1]] for part in out[1:]))
        return out if ordered else merge(request, [out.found()])


def build_without_copies(
    space: Space, members: Members, kinds: list[Matrix], build: Callable[[Members], Index]
) -> Index:
    """`build`'s index: of the distinct rows alone, if they have several copies on average."""
    cells, _ = stored(space.points)
    if len(members.rows) < FEW_ROWS or not has_masses_of_copies(cells, members.rows, _COPIES):
        return build(members)
    places = [kind for kind in kinds if kind.ndim == 2] + [space.groups]
    return DistinctIndex(cells, members, places, build, [kind for kind in kinds if kind.ndim == 1])
