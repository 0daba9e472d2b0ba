"""Masses of duplicate rows: search each distinct row once, and hand back its copies by count."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from nearkin.runtime.jit import frozen, helper, kernel
from nearkin.runtime.vectors import keep_loops_short
from nearkin.search.buckets import bisect
from nearkin.search.candidates import Candidates, Found, TooManyTies, merge
from nearkin.search.copies import find_copies
from nearkin.search.hashes import row_marks
from nearkin.search.matrices import Matrix, cells_per_row, spread_sample
from nearkin.search.request import Index, Members, Request

_SAMPLE = 1024


def has_masses_of_copies(points: Matrix, rows: np.ndarray, many: int = 50) -> bool:
    """Whether the average row has `many` copies, to judge by a sample."""
    size = max(_SAMPLE, math.isqrt(32 * len(rows) // many))
    sample = spread_sample(rows, max(256, min(size, (1 << 15) // cells_per_row(points))))
    counts = np.unique(row_marks(points[sample]), return_counts=True)[1]
    pairs = int(counts @ (counts - 1))
    return pairs > 8 and pairs * len(rows) > many * len(sample) ** 2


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
    """Name the first row of each site all of whose rows are taken."""
    keep_loops_short()
    for search, rows in enumerate(taken):
        for place, row in enumerate(rows):
            site = copies.sites[row]
            spent = site >= 0 and _free_rows(copies, site, rows) == 0
            firsts[search, place] = copies.rows[copies.starts[site, 0]] if spent else -1


@kernel
def _cut(
    copies: Any, sites: Any, taken: Any, asked: int, k: int, margin: float, floors: Any,
    ends: Any, rooms: Any,
) -> None:  # fmt: skip
    """Where each search's sites stop mattering, and how many entries they may come to.

    The room is −1 if the `asked` nearest sites have fewer than k rows, and there may be more.
    """
    keep_loops_short()
    for search, floor in enumerate(floors):
        entry, stop = sites.starts[search], sites.starts[search + 1]
        sure = sites.keys[entry + asked - 1] if stop - entry >= asked else np.inf
        wanted, edge, room = k, np.inf, 0
        while entry < stop and sites.keys[entry] <= max(edge * margin, floor):
            site = copies.sites[sites.rows[entry]]
            free = _free_rows(copies, site, taken[search])
            room += min(free, k + copies.starts[site + 1, 1] - copies.starts[site, 1])
            wanted -= free
            edge = min(edge, sites.keys[entry] if wanted <= 0 else np.inf)
            entry += 1
        ends[search], rooms[search] = entry, room if edge <= sure else -1


@helper
def _list_site(copies: Any, site: int, taken: Any, k: int, tallies: Any, out: Any, at: int) -> int:
    """Write the first k free rows. Each batch's other rows add to the count of one entry.

    `tallies` holds, for each of the site's batches, its rows that are not left and its last entry.
    """
    keep_loops_short()
    rows, start, stop = copies.rows, copies.starts[site, 0], copies.starts[site + 1, 0]
    base, end = copies.starts[site, 1], copies.starts[site + 1, 1]
    for batch in range(np.uint32(end - base)):
        tallies[batch, 0], tallies[batch, 1] = 0, -1
    place, full = np.uint64(start), at + k
    while place < stop and at < full:
        if _is_free(rows[place], taken):
            tally = tallies[np.uint32(copies.batch_at[place] - base)]
            tally[0], tally[1] = tally[0] + 1, at
            out.rows[np.uint64(at)], out.counts[np.uint64(at)] = rows[place], 1
            at += 1
        place += np.uint64(1)
    if place == stop:
        return at
    for row in taken:
        if copies.sites[row] == site:
            tallies[copies.batch_at[bisect(rows, start, stop, row)] - base, 0] += 1
    for batch in range(np.uint32(base), np.uint32(end)):
        gone, entry = tallies[np.uint32(batch - base), 0], tallies[np.uint32(batch - base), 1]
        place, left = np.uint64(copies.batches[batch, 0]), copies.batches[batch, 1] - gone
        if entry >= 0:
            out.counts[np.uint64(entry)] += left
        elif left:
            while copies.batch_at[place] != batch or not _is_free(rows[place], taken):
                place += np.uint64(1)
            out.rows[at], out.counts[at] = rows[place], left
            at += 1
    return at


@kernel
def _expand(
    copies: Any, sites: Any, taken: Any, k: int, searches: Any, ends: Any, tallies: Any, out: Any
) -> Any:
    keep_loops_short()
    written = np.int64(0)
    for search in searches:
        for entry in range(sites.starts[search], ends[search]):
            site, first = copies.sites[sites.rows[entry]], written
            written = _list_site(copies, site, taken[search], k, tallies, out, first)
            for at in range(np.uint64(first), np.uint64(written)):
                out.searches[at], out.keys[at] = search, sites.keys[entry]
    return written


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
        sizes = np.sort(np.diff(self._copies.starts[:, 0]))
        # Nine rows in ten stand at a site that has this many, or more.
        self._usual_size = int(sizes[np.searchsorted(sizes.cumsum(), len(members.rows) / 10)])

    def _ask(self, request: Request, asked: int) -> tuple[Found, np.ndarray]:
        """The rows of each search's `asked` nearest sites, and the searches that need more."""
        copies, taken, k, metric = self._copies, frozen(request.taken), request.k, request.metric
        used_up = np.empty(taken.shape, np.int64)
        if taken.size:
            _used_up(copies, taken, used_up)
        sites = self._inner.search(replace(request, k=asked, taken=used_up))
        ends, rooms = np.empty((2, len(request)), np.int64)
        floors = request.floors**metric.norm.p
        _cut(copies, sites, taken, asked, k, metric.key_margin, floors, ends, rooms)
        done = np.flatnonzero(rooms >= 0)
        room = rooms[done].sum()
        if room - rooms.max(initial=0) > request.max_entries:
            raise TooManyTies
        out = Found(*(np.empty(room, kind) for kind in (np.int64, np.int64, float, np.int64)))
        tallies = np.empty((rooms.max(initial=0) + taken.shape[1], 2), np.int64)
        written = _expand(copies, sites, taken, k, done, ends, tallies, out)
        return Found(*(part[:written] for part in out)), np.flatnonzero(rooms < 0)

    def search(self, request: Request) -> Candidates:
        found, short = self._ask(request, -(-request.k // self._usual_size))
        if not len(short):
            return merge(request, [found])
        more, _ = self._ask(request.select(short), request.k)
        return merge(request, [found, more._replace(searches=short[more.searches])])
