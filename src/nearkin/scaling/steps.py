"""Fitted maps from rows to rows. Each treats a row alone, in a fixed order of operations.

A step is a named tuple of arrays, called on a float64 block that it may overwrite.
"""

import math
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from nearkin.runtime.jit import frozen, kernel
from nearkin.runtime.threads import over_rows, spans
from nearkin.search.matrices import Divided, Matrix, is_sparse
from nearkin.search.measure import Gauge, measure
from nearkin.search.norms import Euclidean
from nearkin.search.products import Product


class Step(Protocol):
    def __call__(self, block: Matrix) -> Matrix: ...


class Fill(NamedTuple):
    """Keep these columns, and put their medians in the cells that are NaN or infinite."""

    columns: np.ndarray
    medians: np.ndarray

    def __call__(self, block: Matrix) -> Matrix:
        if is_sparse(block):
            block = block[:, self.columns]
            block.data = np.where(np.isfinite(block.data), block.data, self.medians[block.indices])
            return block
        if len(self.columns) < block.shape[1]:
            block = block.take(self.columns, axis=1)
        np.copyto(block, self.medians, where=~np.isfinite(block))
        return block


class Standard(NamedTuple):
    """A constant column has an infinite deviation, so that it adds nothing to any distance."""

    means: np.ndarray
    deviations: np.ndarray

    def __call__(self, block: Matrix) -> Matrix:
        if is_sparse(block):  # no shift, which changes no difference between rows
            block.data /= self.deviations[block.indices]
        else:
            block -= self.means
            block /= self.deviations
        return block


@kernel
def _interpolate(cells: Any, columns: Any, starts: Any, knots: Any, quantiles: Any) -> None:
    """A column at a time within a few rows, so that its knots stay in the cache."""
    for top in range(0, len(cells), 128):
        for place, column in enumerate(columns):
            for row in range(top, min(top + 128, len(cells))):
                low, end, value = starts[column], starts[column + 1], cells[row, place]
                count = end - low
                while count > 1:
                    half = count // 2
                    low += half * (knots[np.uint64(low + half)] <= value)
                    count -= half
                cells[row, place] = quantiles[low]
                if value > knots[low] and low + 1 < end:
                    part = (value - knots[low]) / (knots[low + 1] - knots[low])
                    cells[row, place] += part * (quantiles[low + 1] - quantiles[low])


class Rank(NamedTuple):
    """Column c has the knots `starts[c]:starts[c + 1]`, and is linear between them."""

    starts: np.ndarray
    knots: np.ndarray
    quantiles: np.ndarray

    def __call__(self, block: Matrix) -> Matrix:
        table = tuple(map(frozen, self))
        if is_sparse(block):  # shifted so that zero stays zero
            cells = np.stack([block.data, np.zeros(block.nnz)])
            _interpolate(cells, block.indices.astype(np.int64), *table)
            block.data = cells[0] - cells[1]
        else:
            _interpolate(block, np.arange(block.shape[1]), *table)
        return block


class _KeepsProducts:
    """Products are slow to lay out, and suit one CPU, so they are cached but never pickled."""

    def __getstate__(self) -> None:
        return None


class _Axes(NamedTuple):
    matrix: np.ndarray


class Linear(_KeepsProducts, _Axes):
    @cached_property
    def _product(self) -> Product:
        return Product(self.matrix)

    def __call__(self, block: Matrix) -> Matrix:
        return self._product(block)


class WithRanks(NamedTuple):
    """The columns, their centred ranks (of variance near 1), and the squares of those."""

    starts: np.ndarray
    knots: np.ndarray
    quantiles: np.ndarray

    def __call__(self, block: Matrix) -> Matrix:
        ranks = 2 * Rank(*self)(block.copy()) - 1
        return np.hstack([block, 1.7 * ranks, 2.2 * ranks * ranks])


def _square_lengths(points: np.ndarray) -> np.ndarray:
    return Product(np.ones((points.shape[1], 1)))(points * points)


class _Regression(NamedTuple):
    relevance: np.ndarray
    weights: np.ndarray
    landmarks: np.ndarray
    """Already weighted."""
    coefficients: np.ndarray
    """Landmarks × coordinates."""


class ClassCoordinates(_KeepsProducts, _Regression):
    """The leading columns times `relevance`, then a regression with the kernel 1 / (1 + d²)."""

    @cached_property
    def _products(self) -> tuple[Product, Product]:
        marks = self.landmarks
        marks = np.hstack([-2 * marks, np.ones((len(marks), 1)), _square_lengths(marks) + 1])
        return Product(marks.T), Product(self.coefficients)

    def __call__(self, block: Matrix) -> Matrix:
        points = block * self.weights
        points = np.hstack([points, _square_lengths(points), np.ones((len(points), 1))])
        one_plus_squares, combine = self._products
        coordinates = np.empty((len(block), self.coefficients.shape[1]))
        for span in spans(len(block), 96):
            table = one_plus_squares(points[span])
            coordinates[span] = combine(np.reciprocal(table, out=table))
        return np.hstack([block[:, : len(self.relevance)] * self.relevance, coordinates])


@kernel
def _to_unit_length(cells: Any, starts: Any, centre: bool) -> None:
    for number in range(len(starts) - 1):
        row = cells[starts[number] : starts[number + 1]]
        square = 0.0
        for cell in row:
            square += cell * cell
        if not 1e-200 < square < 1e200:  # a power of two changes no digit
            top = 0.0
            for cell in row:
                top = max(top, abs(cell))
            square, exponent = 0.0, math.frexp(top)[1]
            for column in range(len(row)):
                row[column] = math.ldexp(row[column], -exponent)
                square += row[column] * row[column]
        if centre:
            total, flat = 0.0, True
            for cell in row:
                total += cell
                flat &= cell == row[0]
            square, mean = 0.0, row[0] if flat else total / len(row)
            for column in range(len(row)):
                row[column] -= mean
                square += row[column] * row[column]
        length = math.sqrt(square) if square > 0 else 1.0
        for column in range(len(row)):
            row[column] /= length


def to_unit_length(block: Matrix, *, centre: bool) -> Matrix:
    """Bring each row to length 1, about its own mean if `centre`. Zero rows stay zero."""
    if is_sparse(block):
        _to_unit_length(block.data, block.indptr.astype(np.int64), centre)
    else:
        _to_unit_length(block.reshape(-1), np.arange(len(block) + 1) * block.shape[1], centre)
    return block


def unit_rows_of(cells: np.ndarray) -> Divided:
    """As `to_unit_length`, for cells narrower than float64, whose squares cannot overflow."""
    origin = np.zeros((1, cells.shape[1]))
    gauge = Gauge.over(Euclidean(2.0), cells, origin, origin)

    def lengths(span: slice) -> np.ndarray:
        rows = np.arange(span.start, span.stop)
        squares = measure(gauge, np.zeros(1, np.int64), np.zeros_like(rows), rows)
        return np.where(squares > 0, np.sqrt(squares), 1)

    return Divided(cells, np.concatenate(over_rows(lengths, *cells.shape)))


def apply_steps(steps: tuple[Step, ...], block: Matrix) -> Matrix:
    """A float64 copy of the block after these steps."""
    block = block.copy() if is_sparse(block) else np.array(block, np.float64, order="C")
    with np.errstate(over="ignore", invalid="ignore"):  # the caller checks the range
        for step in steps:
            block = step(block)
    if is_sparse(block):
        block.eliminate_zeros()
    return block
