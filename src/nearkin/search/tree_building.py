"""Building a k-d tree for each segment: wide nodes of boxes, and byte codes in the leaves."""

from typing import Any, NamedTuple

import numpy as np
from numba import types

from nearkin.runtime.jit import aligned, frozen, kernel, routine
from nearkin.runtime.threads import over_rows
from nearkin.runtime.vectors import (
    F64,
    Array,
    Emitter,
    Value,
    emitted,
    instruction,
    keep_loops_short,
    prefetch,
    vector,
)
from nearkin.search.halvings import LEAF, Halvings

FAN = 8
"""A node's children: about three levels of halving, whose boxes are tested together."""
BOXED_COLUMNS = 16
MIXED = np.iinfo(np.int32).min

_LEAF = np.dtype(
    [("start", np.int32), ("size", np.int32), ("step", float), ("inverse", float), ("error", float)]
)
_PACKING = np.dtype([("lanes", np.int32), ("height", np.int32), ("slot", np.int64)])


class Tree(NamedTuple):
    """Node s is the root of segment s. Columns are numbered as they stand in `columns`."""

    columns: np.ndarray
    children: np.ndarray
    """Nodes × `FAN`: a node, ~leaf, or 0 for none."""
    boxes: np.ndarray
    """Nodes × the first few columns × (low, high) × `FAN`."""
    groups: np.ndarray
    """Nodes × groupings × `FAN`: the group of all of a child's rows, or `MIXED`."""
    leaves: np.ndarray
    origins: np.ndarray
    """A leaf's row is `origin + step × code`, within `step × error`."""
    codes: np.ndarray
    """Each leaf's codes, column by column."""
    rows: np.ndarray
    """Like the codes, with room for a last leaf to be read whole."""


@routine
def _gather(points: Any, columns: Any, rows: Any, leaf: Any, cells: Any) -> None:
    """Columns × `LEAF`: the leaf's rows, with the last repeated to fill the width."""
    keep_loops_short()
    for place in range(LEAF):
        at = leaf.start + min(place, leaf.size - 1)
        prefetch(points, rows[np.uint64(min(at + 24, len(rows) - 1))])
        point = points[np.uint32(rows[np.uint64(at)])]
        for column in range(np.uint64(len(columns))):
            cells[column, np.uint64(place)] = point[np.uint64(columns[column])]


@instruction
def _extremes(_: Any, cells: Any) -> Any:
    returns = types.UniTuple(types.float64, 2)

    def body(emit: Emitter, cells: Array) -> Value:
        column = emit.load(vector(F64, LEAF), cells.data)
        ends = [emit.first(emit.fold(end, column)) for end in (emit.smaller, emit.larger)]
        return emit.context.make_tuple(emit.ir, returns, ends)

    return emitted(returns, body, cells)


@kernel
def _encode(
    points: Any, columns: Any, rows: Any, leaves: Any, cells: Any, origins: Any, tops: Any,
    codes: Any,
) -> None:  # fmt: skip
    width = len(columns)
    for number, leaf in enumerate(leaves):
        _gather(points, columns, rows, leaf, cells)
        side = 0.0
        for column in range(width):
            low, high = origins[number, column], tops[number, column] = _extremes(cells[column])
            side = max(side, high - low)
        leaf.step = max(side / 255, 1e-160)
        leaf.inverse = inverse = 1 / leaf.step
        for column in range(width):
            source, low = cells[column], origins[number, column]
            target = codes[leaf.start * width + column * leaf.size :]
            for place in range(leaf.size):
                target[place] = np.int32((source[place] - low) * inverse + 0.5)


@kernel
def _pack(cuts: Any, roots: int, boxes: Any, packing: Any, names: Any) -> int:
    """Join the boxes upwards, and gather parts into nodes, so that the lowest are the fullest.

    A part takes several lanes of a node until it becomes a node itself, which takes one.
    Gives the number of nodes. Each part's slot is its node × `FAN` + its first lane.
    """
    keep_loops_short()
    for part in range(len(cuts) - 1, -1, -1):
        half, whole = cuts[part].half, packing[part]
        whole.lanes, whole.height = 1, 0
        if half == part:
            continue
        for column in range(boxes.shape[2]):
            boxes[part, 0, column] = min(boxes[half, 0, column], boxes[half + 1, 0, column])
            boxes[part, 1, column] = max(boxes[half, 1, column], boxes[half + 1, 1, column])
        left, right = packing[half], packing[half + 1]
        lower = left if left.height < right.height else right
        if left.height != right.height and lower.lanes > 2:
            lower.lanes = 1
        whole.lanes, whole.height = left.lanes + right.lanes, max(left.height, right.height)
        if whole.lanes > FAN:
            left.lanes, right.lanes, whole.lanes, whole.height = 1, 1, 2, whole.height + 1
    count = roots
    for part, whole in enumerate(packing):
        half, slot = cuts[part].half, whole.slot
        if part < roots:
            whole.slot = slot = part * FAN
        elif half != part and whole.lanes == 1:
            names[part], slot, count = count, count * FAN, count + 1
        if half != part:
            packing[half].slot, packing[half + 1].slot = slot, slot + packing[half].lanes
    return count


def _by_lane(table: np.ndarray, slots: np.ndarray, nodes: int, dtype: Any) -> np.ndarray:
    """A table with a row for each child, as nodes × its other axes × `FAN`."""
    laid_out = aligned((nodes, *table.shape[1:], FAN), dtype)
    laid_out.fill(0)
    laid_out[slots // FAN, ..., slots % FAN] = table
    return laid_out


def build_tree(
    points: np.ndarray,
    groups: np.ndarray,
    columns: np.ndarray,
    p: float,
    halvings: Halvings,
    rows: np.ndarray,
) -> tuple[Tree, int]:
    """A forest on these columns, whose errors are lengths in the p-norm, and its height."""
    (cuts, ranges), width, boxed = halvings, len(columns), min(len(columns), BOXED_COLUMNS)
    tips = np.flatnonzero(halvings.is_leaf & (ranges["start"] < ranges["stop"]))
    tips = tips[np.argsort(ranges["start"][tips])]
    leaves = np.empty(len(tips), _LEAF)
    leaves["start"] = starts = ranges["start"][tips]
    leaves["size"] = ranges["stop"][tips] - starts
    origins = np.zeros((len(tips) + 3, width))
    codes = np.zeros(len(rows) * width + LEAF, np.uint8)
    # Groups are boxed like columns. A box of no width then shows that all its rows share one.
    boxes = np.empty((len(cuts), 2, boxed + groups.shape[1]))
    boxes[:, 0], boxes[:, 1] = np.inf, -np.inf
    for end, extreme in enumerate((np.minimum, np.maximum) if groups.size else ()):
        boxes[tips, end, boxed:] = extreme.reduceat(groups[rows], starts)

    def encode(span: slice) -> None:
        own, lows = leaves[span], origins[span]
        tops = np.empty_like(lows)
        _encode(points, columns, rows, own, aligned((width, LEAF), float), lows, tops, codes)
        boxes[tips[span], 0, :boxed], boxes[tips[span], 1, :boxed] = (
            lows[:, :boxed],
            tops[:, :boxed],
        )
        lost = np.minimum((tops - lows) / own["step"][:, None], 0.5)
        own["error"] = np.linalg.norm(lost, p, axis=1) + width * 2.0**-14

    over_rows(encode, len(tips), LEAF * width)
    names, packing = np.zeros(len(cuts), np.int32), np.empty(len(cuts), _PACKING)
    names[tips] = ~np.arange(len(tips))
    nodes = _pack(cuts, halvings.roots, boxes, packing, names)
    named = np.flatnonzero(names)
    slots, boxes = packing["slot"][named], boxes[named].transpose(0, 2, 1)
    low, high = boxes[:, boxed:, 0], boxes[:, boxed:, 1]
    tree = Tree(
        columns,
        _by_lane(names[named], slots, nodes, np.int32),
        _by_lane(boxes[:, :boxed], slots, nodes, float),
        _by_lane(np.where(low == high, low, MIXED), slots, nodes, np.int32),
        leaves,
        origins,
        codes,
        np.append(rows, rows[:1].repeat(LEAF)),
    )
    return Tree(*map(frozen, tree)), int(packing["height"].max()) + 1
