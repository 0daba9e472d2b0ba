"""Sparse rows: only the columns that a query shares with a row need any arithmetic.

The *overlap* of two cells is by how much their joined terms exceed the term of their difference.
For a norm that sums its terms, key(y − x) is key(y) + key(x) less the sum of the overlaps. For
the maximum norm it is at least the larger of the two keys less the largest overlap.
"""

from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.jit import frozen, helper, kernel
from nearkin.search.buckets import bisect
from nearkin.search.candidates import Candidates
from nearkin.search.collect import collect
from nearkin.search.keeper import Keeper, begin, finish, offer
from nearkin.search.matrices import Csr, Matrix, for_kernel
from nearkin.search.measure import Gauge
from nearkin.search.norms import Hamming, join, root, term
from nearkin.search.request import Members, Request, Space


class _Lists(NamedTuple):
    by_column: Csr
    """For each column in use, the places of the rows that have it."""
    full: np.ndarray
    """The commonest columns, zeros and all, which vectors run through faster than a list."""
    full_places: np.ndarray
    own_keys: np.ndarray
    numbers: np.ndarray
    starts: np.ndarray


@kernel
def _own_keys(norm: Any, matrix: Any, keys: Any) -> None:
    for row in range(len(keys)):
        for value in matrix.values[matrix.starts[row] : matrix.starts[row + 1]]:
            keys[row] = join(norm, keys[row], term(norm, value))


@helper
def _with_overlap(norm: Any, overlaps: float, cell: float, value: float) -> float:
    overlap = join(norm, term(norm, cell), term(norm, value)) - term(norm, cell - value)
    return join(norm, overlaps, overlap)


@kernel
def _sweep(
    lists: Any, targets: Any, lists_of_cells: Any, drifts: Any, slack: float, shared: Any,
    keeper: Any, gauge: Any,
) -> None:  # fmt: skip
    norm, by_column = gauge.norm, lists.by_column
    for number, search in enumerate(keeper.searches):
        if keeper.stop[0]:
            return
        begin(keeper, 0, search)
        low, high = lists.starts[search.segment], lists.starts[search.segment + 1]
        own_key = 0.0
        for cell in range(targets.starts[number], targets.starts[number + 1]):
            value, column = targets.values[cell], lists_of_cells[cell]
            own_key = join(norm, own_key, term(norm, value))
            if column < 0 or slack >= 1:
                continue
            if lists.full_places[column] >= 0:
                others, sums = lists.full[lists.full_places[column], low:high], shared[low:high]
                for at in range(len(sums)):
                    sums[at] = _with_overlap(norm, sums[at], others[at], value)
                continue
            first, last = by_column.starts[column], by_column.starts[column + 1]
            if high - low < len(shared):
                first = bisect(by_column.columns, first, last, low)
                last = bisect(by_column.columns, first, last, high)
            others = by_column.values[first:last]
            for at, place in enumerate(by_column.columns[first:last]):
                so_far = shared[np.uint32(place)]
                shared[np.uint32(place)] = _with_overlap(norm, so_far, others[np.uint64(at)], value)
        keeper.ruler.work[0].blocks += (high - low + 63) // 64
        limit = np.inf
        for place in range(np.uint64(low), np.uint64(high)):
            key = join(norm, own_key, lists.own_keys[place]) * (1 - slack) - shared[place]
            shared[place] = 0
            if not key > limit:
                length = root(norm, key) if key > 0 and key < np.inf else 0.0
                row = lists.numbers[place]
                offer(keeper, gauge, 0, search, row, length, drifts[number], False)
                limit = (search.radius + drifts[number]) ** norm.p * (1 + slack)
        finish(keeper, gauge, 0, number)


class InvertedIndex:
    def __init__(self, space: Space, members: Members) -> None:
        self._space = space
        points, self._columns = space.points[members.rows], None
        own_keys = np.zeros(len(members.rows))
        _own_keys(space.metric.norm, for_kernel(points), own_keys)
        if points.shape[1] > points.nnz + (1 << 16):  # then only the columns in use get a list
            self._columns, places = np.unique(points.indices, return_inverse=True)
            shape = len(members.rows), len(self._columns)
            points = type(points)((points.data, places, points.indptr), shape=shape)
        by_column = points.tocsc()
        common = np.diff(by_column.indptr) > len(members.rows) / 5
        full = by_column[:, common].T.toarray(order="C")
        full_places = np.where(common, np.cumsum(common) - 1, -1)
        self._lists = _Lists(
            for_kernel(by_column), *map(frozen, (full, full_places, own_keys, *members))
        )

    def _lists_of(self, columns: np.ndarray) -> np.ndarray:
        """The list of each column, or −1."""
        if self._columns is None:
            return columns.astype(np.int64)
        places = np.searchsorted(self._columns, columns)
        return np.where(np.append(self._columns, -1)[places] == columns, places, -1)

    def _targets(self, request: Request, numbers: np.ndarray) -> tuple[Matrix, np.ndarray]:
        targets = request.queries[request.owners[numbers]]
        if request.shifts is None:
            return targets, np.zeros(len(numbers))
        shifts = request.shifts[numbers]
        if isinstance(request.metric.norm, Hamming):
            return targets, np.diff(shifts.indptr).astype(np.float64)
        if request.metric.norm.p < 1:  # no triangle inequality can bound the rounding
            return targets, np.full(len(numbers), np.inf)
        targets = targets - shifts
        return targets, (abs(targets).sum(axis=1) + abs(shifts).sum(axis=1)) * 2.0**-51

    def search(self, request: Request) -> Candidates:
        lists = self._lists
        norm = request.metric.norm

        def sweep(keeper: Keeper, gauge: Gauge, numbers: np.ndarray, first_try: bool) -> None:
            targets, drifts = self._targets(request, numbers)
            places = self._lists_of(targets.indices)
            slack = min(1.0, (request.metric.width + 8) * 2.0 ** (min(norm.p, 50) - 50))
            shared = np.zeros(len(lists.own_keys))
            _sweep(lists, for_kernel(targets), places, drifts, slack, shared, keeper, gauge)

        return collect(self._space, request, sweep)
