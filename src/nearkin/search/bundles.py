"""The order in which a flat scan holds its rows."""

from bisect import bisect_left
from itertools import pairwise
from typing import Any

import numpy as np

from nearkin.runtime.jit import helper, kernel
from nearkin.runtime.vectors import keep_loops_short
from nearkin.search.codes import Coded, Coder, DotCoder, rounded
from nearkin.search.matrices import Matrix
from nearkin.search.panels import Panels, coded_panels
from nearkin.search.request import BLOCK, Members
from nearkin.search.tiles import LEG

_RUN = 512
_ROW_BITS = 22
_WORTH_BUNDLING = 2048


def fair_stride(count: int) -> int:
    """A stride that visits each of so many things once, and samples them fairly all along."""
    stride = int(count * 0.618)
    while True:
        stride += 1
        divisor, rest = count, stride
        while rest:
            divisor, rest = rest, divisor % rest
        if divisor <= 1 or count == 0:
            return stride


fair_stride_in_kernel = helper(fair_stride)


def shuffle_runs(members: Members, opening: int) -> None:
    """Reorder the segments that are longer than an opening, in place.

    Sorted rows would shrink the radius slowly, and lose its bets.
    """
    rows, starts = members
    for segment in np.flatnonzero(members.sizes > max(opening, _RUN)):
        start, count = starts[segment], (starts[segment + 1] - starts[segment]) // _RUN
        runs = rows[start : start + count * _RUN].reshape(count, _RUN)
        runs[:] = runs[np.arange(count) * fair_stride(count) % count]


@kernel
def _make_keys(scales: Any, squares: Any, keys: Any) -> None:
    """Rows sort by scale, in four classes to an octave, and then by length.

    Lengths rise in one class and fall in the next, so that a bundle may take from both.
    """
    keep_loops_short()
    for row in range(len(keys)):
        grade = np.float32(scales[row]).view(np.int32) >> 21
        length = (np.float32(squares[row]).view(np.int32) ^ -(grade & 1)) & 0x7FFFFFFF
        keys[row] = (grade << 31 | length) << _ROW_BITS | row


@kernel
def _deal_bundles(keys: Any, lanes: int, stride: int, scales: Any, order: Any) -> None:
    """Neighbours in `keys` make a bundle, and agree on a scale unless one would lose half."""
    keep_loops_short()
    size, first = BLOCK // lanes, 0
    for block in range(0, len(keys), BLOCK):
        for lane in range(block, block + lanes):
            least, largest = np.inf, 0.0
            for member in range(size):
                row = np.uint64(keys[np.uint64(first + member)] & (1 << _ROW_BITS) - 1)
                order[np.uint64(lane + member * lanes)] = row
                least, largest = min(least, scales[row]), max(largest, scales[row])
            for member in range(size * (largest <= 2 * least)):
                scales[np.uint64(order[np.uint64(lane + member * lanes)])] = largest
            first += stride * size
            first -= len(keys) * (first >= len(keys))


def _bundle_up(
    scales: np.ndarray, squares: np.ndarray, starts: list[int], first: int, lanes: int
) -> np.ndarray:
    """An order that bundles rows of like scale and length, whose scales are raised to agree.

    The rows are those from the position `first`. None passes any of the segments' `starts`.
    """
    order, keys = np.arange(len(scales)), np.empty(len(scales), np.int64)
    _make_keys(scales, squares, keys)
    last = first + len(scales)
    edges = first, *starts[bisect_left(starts, first) : bisect_left(starts, last)], last
    for start, stop in pairwise(edges):
        if (start := start + -start % BLOCK) < (stop := stop - stop % BLOCK):
            own = slice(start - first, stop - first)
            keys[own].sort()
            stride = fair_stride((stop - start) // BLOCK * lanes)
            _deal_bundles(keys[own], lanes, stride, scales, order[own])
    return order


def bundled_panels(coder: Coder, points: Matrix, members: Members) -> tuple[Panels, float]:
    """As `coded_panels`, in bundles where that pays. The members' rows are reordered to match."""
    tile, rows, starts = coder.tile, members.rows, members.starts.tolist()
    # Wide rows spend little on the test, and short segments have too few rows that are alike.
    bundled = members.usual_size >= _WORTH_BUNDLING and coder.width <= 4 * LEG

    def encode(span: slice) -> Coded:
        def arrange(scales: np.ndarray, squares: np.ndarray) -> np.ndarray:
            order = _bundle_up(scales, squares, starts, span.start, tile.lanes)
            rows[span] = rows[span].take(order)
            return order

        if bundled and isinstance(coder, DotCoder):
            return rounded(tile, coder.centred(points, rows[span]), queries=False, arrange=arrange)
        return coder.encode(points, rows[span], queries=False)

    panels, extent = coded_panels(tile, len(rows), coder.width, encode)
    return panels._replace(bundle=BLOCK) if bundled else panels, extent
