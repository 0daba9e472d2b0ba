"""Rows times a matrix, with each sum taken in column order on the calling thread.

BLAS would bring threads of its own, and round differently from one CPU to the next.
"""

from typing import Any

import numpy as np
from numba import types

from nearkin.runtime.jit import aligned, frozen, kernel
from nearkin.runtime.threads import spans
from nearkin.runtime.vectors import (
    F32,
    Array,
    Emitter,
    Value,
    emitted,
    instruction,
    register_lanes,
    vector,
)

_ROWS = 6
_COLUMNS = 256
"""As many as keep a panel in the level-1 cache."""


def squares(rows: np.ndarray) -> np.ndarray:
    return np.asarray(np.einsum("ij,ij->i", rows, rows), np.float64)


def _panel_width(itemsize: int) -> int:
    return 8 * register_lanes() // itemsize


@instruction
def _multiply_tile(
    _: Any, rows: Any, first: Any, panels: Any, panel: Any, left: Any, out: Any
) -> Any:
    """Add to a tile of `out` the products of `_COLUMNS` columns from `left`."""

    def body(
        emit: Emitter,
        rows: Array,
        first: Value,
        panels: Array,
        panel: Value,
        left: Value,
        out: Array,
    ) -> None:
        ir, (count, width) = emit.ir, rows.shape
        lanes = _panel_width(rows.dtype.bitwidth // 8)
        kind = vector(rows.element, lanes)
        places = [
            emit.math("umin", emit.index(first, i), emit.index(count, -1)) for i in range(_ROWS)
        ]
        tiles = [emit.at(out.data, (place, out.shape[1]), (panel, lanes)) for place in places]
        totals = [emit.variable(emit.load(kind, tile)) for tile in tiles]
        with emit.repeat(left, emit.math("smin", emit.index(left, _COLUMNS), width)) as column:
            weights = emit.load(kind, panels.data, (panel, width, lanes), (column, lanes))
            for place, total in zip(places, totals, strict=True):
                cell = emit.splat(emit.load(rows.element, rows.data, (place, width), column), lanes)
                if rows.element == F32:  # float32 only ever filters, so it may fuse
                    ir.store(emit.math("fmuladd", cell, weights, ir.load(total)), total)
                else:
                    ir.store(ir.fadd(ir.load(total), ir.fmul(cell, weights)), total)
        for tile, total in zip(tiles, totals, strict=True):
            emit.store(ir.load(total), tile)

    return emitted(types.void, body, rows, first, panels, panel, left, out)


@kernel
def _multiply(rows: Any, panels: Any, out: Any) -> None:
    for top in range(0, len(rows), 8 * _ROWS):
        for left in range(0, rows.shape[1], _COLUMNS):
            for panel in range(len(panels)):
                for first in range(top, min(top + 8 * _ROWS, len(rows)), _ROWS):
                    _multiply_tile(rows, first, panels, panel, left, out)


class Product:
    """`rows @ matrix`, in the matrix's dtype."""

    def __init__(self, matrix: np.ndarray) -> None:
        height, self.width = matrix.shape
        lanes = _panel_width(matrix.itemsize)
        self._panels = aligned((-(-self.width // lanes), height, lanes), matrix.dtype)
        self._panels[-1:] = 0
        for panel, span in zip(self._panels, spans(self.width, lanes), strict=True):
            panel[:, : span.stop - span.start] = matrix[:, span]

    def __call__(self, rows: np.ndarray) -> np.ndarray:
        count, _, lanes = self._panels.shape
        out = np.zeros((len(rows), count * lanes), self._panels.dtype)
        _multiply(frozen(rows.astype(out.dtype, copy=False)), frozen(self._panels), out)
        return np.ascontiguousarray(out[:, : self.width])
