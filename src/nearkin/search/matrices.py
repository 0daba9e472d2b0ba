"""Dense and sparse rows behind one face, for Python and for kernels."""

from collections.abc import Sequence
from itertools import accumulate
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nearkin.runtime.jit import frozen, kernel

Matrix = Any
"""A C-ordered 2-D array, or a float64 CSR array with sorted indices and no stored zeros.

The rows that are searched may also be `Divided`.
"""


class Csr(NamedTuple):
    values: np.ndarray
    columns: np.ndarray
    starts: np.ndarray


class Divided:
    """float64 rows that take no room: narrower cells, each row divided by a number when read."""

    def __init__(self, cells: np.ndarray, divisors: np.ndarray) -> None:
        self.cells, self.divisors = cells, divisors
        self.shape, self.dtype = cells.shape, cells.dtype

    def __getitem__(self, rows: Any) -> np.ndarray:
        return np.asarray(self.cells[rows] / self.divisors[rows, None])


def stored(matrix: Matrix) -> tuple[Matrix, np.ndarray | None]:
    """The cells as they are held, and the rows' divisors if they have any."""
    if isinstance(matrix, Divided):
        return matrix.cells, frozen(matrix.divisors)
    return matrix, None


def is_sparse(matrix: Matrix) -> bool:
    return not isinstance(matrix, np.ndarray | Divided)


def for_kernel(matrix: Matrix) -> Any:
    if is_sparse(matrix):
        return Csr(frozen(matrix.data), frozen(matrix.indices), frozen(matrix.indptr))
    return frozen(matrix)


def dense(matrix: Matrix) -> np.ndarray:
    return np.ascontiguousarray(matrix.toarray() if is_sparse(matrix) else matrix, np.float64)


def stack(matrices: Sequence[Matrix]) -> Matrix:
    if is_sparse(matrices[0]):
        return sparse.vstack([sparse.csr_array(part) for part in matrices], format="csr")
    return np.concatenate([part.toarray() if is_sparse(part) else part for part in matrices])


@kernel
def _narrow(cells: Any, narrow: Any) -> bool:
    changed = False
    for place in range(len(cells)):
        cell = cells[place]
        narrow[place] = byte = np.int32(cell) if (cell > 0) & (cell < 256) else np.int32(0)
        changed |= cells.dtype.type(byte) != cell
    return changed


def as_bytes(cells: np.ndarray) -> np.ndarray | None:
    """The cells as uint8, unless that would change any."""
    narrow = np.empty(cells.shape, np.uint8)
    return None if _narrow(frozen(cells).reshape(-1), narrow.reshape(-1)) else narrow


def whole_numbers(queries: np.ndarray) -> np.ndarray:
    """As int16 if all cells are bytes. Only Euclidean searches of uint8 rows may be given those."""
    narrow = as_bytes(queries)
    return queries if narrow is None else narrow.astype(np.int16)


def zero_sums(queries: Matrix, count: int, offsets: int = 1) -> Matrix:
    """Rows in which to add up so many offsets from the queries: whole numbers, while they fit."""
    shape = count, queries.shape[1]
    if is_sparse(queries):
        return sparse.csr_array(shape)
    # The sums come down to eight 32-bit lanes, each with two squares from every 16 columns.
    fits = (255 * offsets) ** 2 * max(2, shape[1] // 8) < 2**31
    return np.zeros(shape, np.int16 if fits and queries.dtype == np.int16 else np.float64)


def blank_rows(matrix: Matrix) -> np.ndarray:
    """Which rows are all zero."""
    if is_sparse(matrix):
        return np.diff(matrix.indptr) == 0
    blank = matrix[:, matrix.shape[1] // 2] == 0
    if blank.any():
        blank &= ~matrix.any(axis=1)
    return np.asarray(blank)


def cells_per_row(matrix: Matrix) -> int:
    return 1 + 2 * matrix.nnz // max(1, matrix.shape[0]) if is_sparse(matrix) else matrix.shape[1]


def spread_places(count: int, size: int) -> np.ndarray:
    """At most `size` places among `count`, for choices that change the speed and not the answer."""
    size = min(size, count)
    places = np.arange(size)
    return np.asarray((places + places * 0.6180339887498949 % 1) * (count / size), np.int64)


def spread_sample(rows: np.ndarray, size: int) -> np.ndarray:
    return rows if len(rows) <= size else rows[spread_places(len(rows), size)]


def column_ranges(matrix: Matrix) -> tuple[np.ndarray, np.ndarray]:
    ends = matrix.min(axis=0), matrix.max(axis=0)
    return dense(ends[0]).ravel(), dense(ends[1]).ravel()


class Stack:
    """Matrices read as one, row after row, without being copied into one."""

    def __init__(self, parts: Sequence[Matrix]) -> None:
        self.parts = tuple(parts)
        self.starts = [0, *accumulate(part.shape[0] for part in parts)]
        self.shape = self.starts[-1], parts[0].shape[1]

    def take(self, rows: np.ndarray) -> Matrix:
        """A copy of these rows."""
        if len(self.parts) == 1:
            only = self.parts[0]
            return only[rows] if is_sparse(only) else only.take(rows, axis=0)
        homes = np.searchsorted(self.starts, rows, side="right") - 1
        taken = [part[rows[homes == at] - self.starts[at]] for at, part in enumerate(self.parts)]
        return stack(taken)[np.argsort(np.argsort(homes, kind="stable"))]
