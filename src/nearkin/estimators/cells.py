"""Checks on the numbers in a matrix, and the model's own copies of it."""

import math
import tempfile
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

import numpy as np
from scipy import sparse

from nearkin.runtime.threads import over_rows, spans
from nearkin.search.matrices import (
    Matrix,
    as_bytes,
    cells_per_row,
    column_ranges,
    dense,
    is_sparse,
    stack,
)

MAX_SPREAD, MIN_SPREAD = 1e150, 1e-150
"""Between these, squared differences neither overflow nor vanish."""

Check = Callable[[Matrix], None]

_NATIVE = tuple(map(np.dtype, ["f8", "f4", "u1", "i1", "u2", "i2"]))
_SMALL = 1 << 16
_WIDE = 256
"""Rows this wide are slow to fetch, so pixels and small counts are kept as bytes."""


def _magnitude(cells: np.ndarray) -> float:
    if cells.dtype.kind != "f" or not cells.size:
        return 0.0
    return max(abs(float(cells.min())), float(cells.max()))


def magnitude(matrix: Matrix) -> float:
    """The largest size of a floating-point cell; NaN if any is NaN."""
    if is_sparse(matrix):
        return _magnitude(matrix.data)
    if matrix.size < _SMALL:
        return _magnitude(matrix)
    return float(
        np.max(over_rows(lambda span: _magnitude(matrix[span]), *matrix.shape, light=True))
    )


def gaps(block: Matrix) -> tuple[np.ndarray, np.ndarray]:
    """The rows and columns of the cells that are NaN or infinite."""
    if not is_sparse(block):
        rows, columns = np.nonzero(~np.isfinite(block))
        return rows, columns
    cells = np.flatnonzero(~np.isfinite(block.data))
    return np.searchsorted(block.indptr, cells, side="right") - 1, block.indices[cells]


def refuse_gaps(matrix: Matrix, names: Sequence[str] | None, part: Matrix = None) -> None:
    """Name the matrix's first gap. Given a `part` of it, look further only if that has one."""
    if math.isfinite(magnitude(matrix if part is None else part)):
        return
    for span in spans(matrix.shape[0], 1 + (1 << 20) // cells_per_row(matrix)):
        rows, columns = gaps(matrix[span])
        if len(rows):
            row, column = span.start + rows[0], columns[0]
            what = "NaN" if np.isnan(matrix[row, column]) else "infinity"
            name = "" if names is None else f" ({names[column]!r})"
            raise ValueError(
                f"X contains {what} at row {row}, column {column}{name}: mend the cell, or "
                "fill such cells with missing='median'"
            )


def _used_columns(matrix: Matrix) -> Matrix:
    """Of sparse rows, whose full width may be more than memory holds."""
    used, places = np.unique(matrix.indices, return_inverse=True)
    shape = matrix.shape[0], max(len(used), 1)
    return sparse.csr_array((matrix.data, places, matrix.indptr), shape=shape)


def refuse_spread(parts: Sequence[Matrix], *, unchecked: Sequence[Matrix], at_least: bool) -> None:
    """Refuse rows too far apart or, with `at_least`, too close together, for float64."""
    if all(part.dtype != np.float64 or magnitude(part) < MAX_SPREAD / 2 for part in unchecked):
        if not at_least:
            return
        ends = parts[0][:1] - parts[-1][-1:].astype(np.float64)
        if magnitude(ends) >= MIN_SPREAD or all(part.dtype != np.float64 for part in parts):
            return
    parts = [_used_columns(stack(parts))] if is_sparse(parts[0]) else parts
    lows, highs = zip(*map(column_ranges, parts), strict=True)
    with np.errstate(over="ignore", invalid="ignore"):
        spread = (np.max(highs, axis=0) - np.min(lows, axis=0)).max()
    spread = np.inf if np.isnan(spread) else spread  # a scaling has overflowed
    if spread > MAX_SPREAD or (at_least and 0 < spread < MIN_SPREAD):
        raise ValueError(
            f"the data is spread over {spread:.3g}, and distances can only be computed for "
            f"spreads from {MIN_SPREAD:g} to {MAX_SPREAD:g}: rescale it"
        )


def stored_like(model: Matrix, matrix: Matrix) -> Matrix:
    """`matrix`, sparse if `model` is and dense if it is not."""
    if is_sparse(matrix) == is_sparse(model):
        return matrix
    return dense(matrix) if is_sparse(matrix) else sparse.csr_array(dense(matrix))


def is_mapped(matrix: Any) -> bool:
    """Whether this is a view of a file that was opened read-only."""
    while isinstance(matrix, np.ndarray):
        if isinstance(matrix, np.memmap) and matrix.mode is not None:
            return matrix.mode == "r"
        matrix = matrix.base
    return False


def mapped_rows(
    matrix: Matrix, convert: Callable[[Matrix], Matrix], *, light: bool = False
) -> Matrix:
    """`convert` of each block of rows, as one matrix: in an unnamed file if `matrix` is mapped."""
    count, cells = matrix.shape[0], cells_per_row(matrix)
    if is_sparse(matrix):
        return stack(over_rows(lambda span: convert(matrix[span]), count, cells))
    if matrix.size < _SMALL:
        return convert(matrix)
    first = convert(matrix[:1])
    shape = count, first.shape[1]
    if is_mapped(matrix):
        with tempfile.TemporaryFile() as file:
            for span in spans(count, 1 + (1 << 20) // cells):
                file.write(np.ascontiguousarray(convert(matrix[span])).data)
            file.flush()
            return np.asarray(np.memmap(file, first.dtype, "r", shape=shape))
    out = np.empty(shape, first.dtype)
    over_rows(lambda span: np.copyto(out[span], convert(matrix[span])), count, cells, light=light)
    return out


class _NotBytes(Exception):
    pass


def _require_bytes(block: np.ndarray) -> np.ndarray:
    if (narrow := as_bytes(block)) is None:
        raise _NotBytes
    return narrow


def allow_gaps(_part: Matrix) -> None:
    pass


def own_copy(matrix: Matrix, check: Check) -> Matrix:
    """Rows that the caller cannot change, in the narrowest dtype that the kernels read.

    `check` sees each part that may have gaps just as it is copied, so that it is fetched once.
    """

    def checked(part: Matrix) -> Matrix:
        check(part)
        return part

    if is_sparse(matrix):
        return checked(matrix).copy()
    if matrix.size < _SMALL:  # too small to be worth compiling for
        return np.array(checked(matrix), np.float64, order="C")
    dtype = matrix.dtype.newbyteorder("=")
    if dtype not in _NATIVE:
        dtype = np.dtype({"b1": "u1", "f2": "f4"}.get(dtype.str[1:], "f8"))
    if (
        is_mapped(matrix)
        and dtype == matrix.dtype
        and matrix.flags.c_contiguous
        and matrix.flags.aligned
    ):
        return checked(matrix)

    def native(block: np.ndarray) -> np.ndarray:
        return block.astype(dtype, copy=False)

    if matrix.shape[1] >= _WIDE and dtype.itemsize > 1:
        with suppress(_NotBytes):
            return mapped_rows(matrix, lambda block: _require_bytes(native(block)))
    return mapped_rows(matrix, lambda block: native(checked(block)), light=True)
