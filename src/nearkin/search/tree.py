"""Searching k-d trees, for data with few real dimensions."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.jit import aligned, frozen, helper, kernel
from nearkin.runtime.vectors import fetch, keep_loops_short
from nearkin.search.candidates import Candidates
from nearkin.search.collect import collect
from nearkin.search.halvings import LEAF, descend, halve
from nearkin.search.keeper import Keeper, begin, finish, offer
from nearkin.search.measure import Gauge
from nearkin.search.norms import Chebyshev, Minkowski, root, term
from nearkin.search.request import Members, Request, Space
from nearkin.search.tree_building import BOXED_COLUMNS, FAN, build_tree
from nearkin.search.tree_steps import (
    key_of_row,
    last_child_within,
    last_row_within,
    localise,
    next_child,
    next_row,
    rank_children,
    rank_rows,
)

_SLACK = 2.0**-16
"""Covers a float32 sum over as many columns as a tree may hold, and the bits that a rank drops."""
_BOX_SLACK = 2.0**-40
"""Covers a float64 sum."""
_FAR = 2.0**14
"""Rows this many of a leaf's steps away are measured, since the slack would blur their order."""
_RAMP = frozen(np.repeat(np.array([0, np.inf], np.float32), LEAF))
_FRAME = np.dtype([("node", np.uint64), ("rank", np.int64), ("base", np.float64)])


class _Walk(NamedTuple):
    targets: np.ndarray
    drifts: np.ndarray
    target: np.ndarray
    """The present one, in the tree's own columns."""
    local: np.ndarray
    """The same in a leaf's own steps."""
    ramp: np.ndarray
    row_ranks: np.ndarray
    child_keys: np.ndarray
    child_ranks: np.ndarray
    frames: np.ndarray
    """The nodes above, each with the rank of its next child and its own key."""
    factor: float
    per_factor: float
    precision: float


@helper
def _visit_leaf(
    norm: Any, tree: Any, walk: Any, keeper: Any, gauge: Any, search: Any, drift: float, number: int
) -> None:
    """Offer the leaf's rows, nearest first, until one is out of reach."""
    keep_loops_short()
    keeper.ruler.work[0].blocks += 1
    leaf, ranks = tree.leaves[number], walk.row_ranks
    start, step = np.uint64(leaf.start), leaf.step * walk.factor
    fetch(tree.rows, start, LEAF)
    least_error, far = leaf.error * step + drift * walk.factor, _FAR * step
    localise(walk.target, tree.origins[number], leaf.inverse, walk.local)
    taken = keeper.taken[search.number]
    rank = rank_rows(norm, tree, start, leaf.size, walk.local, walk.ramp, taken, ranks)
    stretch = leaf.inverse * walk.per_factor * (1 + 2 * _SLACK)
    while search.radius >= 0:
        if rank > last_row_within(term(norm, (search.radius + least_error) * stretch)):
            return
        length = root(norm, key_of_row(rank)) * step
        row, error = tree.rows[start + np.uint64(rank & LEAF - 1)], least_error + length * _SLACK
        close = (error < walk.precision * length) & (length < far)
        offer(keeper, gauge, 0, search, row, length, error, close)
        rank = next_row(ranks, rank)


@kernel
def _sweep(norm: Any, tree: Any, walk: Any, keeper: Any, gauge: Any) -> None:
    keep_loops_short()
    target, one = walk.target, np.uint64(1)
    stretch, keys, ranks = (1 + _BOX_SLACK) * walk.per_factor, walk.child_keys, walk.child_ranks
    for number, search in enumerate(keeper.searches):
        begin(keeper, 0, search)
        for place, column in enumerate(tree.columns):
            target[place] = walk.targets[number, np.uint64(column)]
        drift, groups = walk.drifts[number] * (1 + _SLACK), keeper.query_groups[search.owner]
        node, depth, base = np.uint64(search.segment), np.uint64(0), 0.0
        rank = rank_children(norm, tree, node, base, target, groups, keys[depth], ranks[depth])
        while search.radius >= 0:
            within = term(norm, search.radius * stretch + drift)
            while rank > last_child_within(within - base) and depth:
                depth -= one
                frame = walk.frames[depth]
                node, rank, base = frame.node, frame.rank, frame.base
            if rank > last_child_within(within - base):
                break
            lane = np.uint64(rank & FAN - 1)
            child, key = tree.children[node, lane], keys[depth, lane]
            rank = next_child(ranks[depth], rank)
            if child < 0:
                _visit_leaf(norm, tree, walk, keeper, gauge, search, drift, np.uint32(~child))
            elif keeper.stop[0]:
                return
            else:
                frame = walk.frames[depth]
                frame.node, frame.rank, frame.base = node, rank, base
                node, depth, base = np.uint64(child), depth + one, key
                rank = rank_children(
                    norm, tree, node, base, target, groups, keys[depth], ranks[depth]
                )
        finish(keeper, gauge, 0, number)


class TreeIndex:
    """A tree on these columns, of which the widest should come first."""

    def __init__(self, space: Space, members: Members, columns: np.ndarray) -> None:
        self._space, points = space, frozen(space.points[:])
        norm = space.metric.filter[0]
        p = np.inf if isinstance(norm, Chebyshev) else norm.p
        halvings, rows = halve(points, columns[:BOXED_COLUMNS], members)
        self._tree, self._height = build_tree(points, space.groups, columns, p, halvings, rows)
        starts = halvings.ranges["start"] >> max(0, len(rows).bit_length() - 16)
        self._cuts, self._places = halvings.cuts, starts.astype(np.uint16)

    def _visiting_order(self, request: Request) -> np.ndarray:
        """Searches in an order that keeps neighbours together, so that leaves stay cached."""
        parts, steps = request.segments.astype(np.int32), (len(request) // 8).bit_length()
        for span in request.spans_of_targets():
            targets = request.targets(np.arange(span.start, span.stop))[0]
            each = np.arange(len(targets), dtype=np.int32)
            descend(self._cuts, targets, each, parts[span], steps)
        return np.argsort(self._places.take(parts), kind="stable")

    def search(self, request: Request) -> Candidates:
        tree, metric, width = self._tree, request.metric, len(self._tree.columns)
        norm, factor = metric.filter
        whole = width == metric.width and not isinstance(metric.norm, Minkowski)

        def sweep(keeper: Keeper, gauge: Gauge, numbers: np.ndarray, first_try: bool) -> None:
            walk = _Walk(
                *request.targets(numbers),
                np.zeros(width + 3),
                np.empty(width + 3, np.float32)[:-3],
                _RAMP,
                aligned((LEAF,), np.int32),
                aligned((self._height, FAN), float),
                aligned((self._height, FAN), np.int32),
                np.empty(self._height, _FRAME),
                factor,
                1 / factor,
                0.75 / metric.width if whole else 0.0,
            )
            _sweep(norm, tree, walk, keeper, gauge)

        ordered = len(request) >= 1024 and tree.codes.nbytes >= 1 << 17
        order = self._visiting_order(request) if ordered else None
        return collect(self._space, request, sweep, order=order)
