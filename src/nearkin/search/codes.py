"""Rounding rows and queries to bytes, with a bound on what each loses (docs/exactness.md)."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

import numpy as np

from nearkin.runtime.jit import filter_kernel, frozen, kernel
from nearkin.runtime.vectors import prefetch
from nearkin.search import tiles
from nearkin.search.matrices import Matrix, stored
from nearkin.search.norms import Chebyshev, Norm
from nearkin.search.products import squares

SLACK = 2.0**-19
"""The share of each term of the tile's test that is given up to float32."""
CLIP = 2.0**30
"""Coordinates, in units of a typical row's length, are clipped here so that float32 holds."""
_FAR = 64
SCALE, SQUARE, ERROR, TRUE_SQUARE = range(4)
"""The rows of `Coded.terms`."""


class Coded(NamedTuple):
    """A row is about scale × codes, within an error. The square is that vector's length squared."""

    codes: np.ndarray
    terms: np.ndarray
    """(Scale, square, error, true square) × rows. On a grid, the second is the length clipped off.

    The last is no more than the square of the row itself.
    """

    @classmethod
    def on_grid(cls, codes: np.ndarray, errors: Any) -> "Coded":
        terms = np.zeros((4, len(codes)))
        terms[SCALE], terms[ERROR] = 1, errors
        return cls(codes, terms)

    @classmethod
    def joined(cls, parts: Sequence["Coded"]) -> "Coded":
        if len(parts) == 1:
            return parts[0]
        return cls(np.vstack([it.codes for it in parts]), np.hstack([it.terms for it in parts]))

    def allow_for(self, drifts: np.ndarray) -> None:
        """Make the terms hold for any points this far from those that were coded."""
        if drifts.any():
            self.terms[ERROR] += drifts
            self.terms[TRUE_SQUARE] -= (
                2 * drifts * (np.sqrt(self.terms[SQUARE]) + self.terms[ERROR])
            )


class Coder(Protocol):
    tile: Any
    width: int
    """The bytes in a row's codes."""
    unit: float
    """The length in the data of a length of 1 between codes."""
    two_sided: bool
    """Whether lengths between codes bound the true ones from above too."""
    trust: float
    """The share of its error by which such a length seldom falls short; 0 if it often does."""

    def encode(self, matrix: np.ndarray, rows: np.ndarray, *, queries: bool) -> Coded: ...


@kernel
def _centre(matrix: Any, divisors: Any, rows: Any, centre: Any, per_unit: float, out: Any) -> None:
    for place in range(len(rows)):
        prefetch(matrix, rows[min(place + 4, len(rows) - 1)])
        source, target = matrix[rows[place]], out[place]
        divisor = 1.0 if divisors is None else divisors[rows[place]]
        for column in range(len(centre)):
            cell = source[column] if divisors is None else source[column] / divisor
            value = np.float32((cell - centre[column]) * per_unit)
            value = value if value < np.float32(CLIP) else np.float32(CLIP)
            target[column] = value if value > np.float32(-CLIP) else np.float32(-CLIP)


def centred(matrix: Matrix, rows: np.ndarray, centre: np.ndarray, unit: float) -> np.ndarray:
    """These rows as float32, about the centre and padded to whole words."""
    out = np.empty((len(rows), -(-len(centre) // 4) * 4), np.float32)
    out[:, len(centre) :] = 0
    cells, divisors = stored(matrix)
    _centre(frozen(cells), divisors, rows.astype(np.int32, copy=False), centre, 1 / unit, out)
    return out


@filter_kernel
def _size_up(values: Any, magnitudes: Any, levels: int, lane_norm: float, sizes: Any) -> None:
    """The least scale that each row may have, and its square.

    `magnitudes` is `values` seen as integers, whose maximum is quicker to find.
    """
    width = values.shape[1]
    for row in range(len(values)):
        cells, bits = values[row], magnitudes[row]
        top = np.int32(0)
        for column in range(width):
            top = max(top, np.int32(bits[column] & 0x7FFFFFFF))
        widest_lane, square = np.float32(0), 0.0
        for leg in range(0, width, 4 * tiles.LEG):
            part = cells[leg : leg + 4 * tiles.LEG]
            low, both = np.float32(0), np.float32(0)
            for column in range(len(part)):
                power = part[column] * part[column]
                low += power * np.float32(np.int32(column) & 2)
                both += power
            low *= np.float32(0.5)
            widest_lane = max(widest_lane, low, both - low)
            square += float(both)  # a leg at a time, which keeps its error within 2⁻¹⁷
        sizes[1, row] = square
        sizes[0, row] = max(
            float(np.int32(top).view(np.float32)) / levels,
            math.sqrt(widest_lane) / lane_norm,
            math.sqrt(square) / 40000,  # keeps the whole dot product within 32 bits
            1 / CLIP,
        )


@filter_kernel
def _round(values: Any, sizes: Any, order: Any, offset: int, out: Any) -> None:
    width = values.shape[1]
    growth = math.exp((width + 8) * 2.0**-23)
    for place, row in enumerate(order):
        cells, codes, square = values[row], out.codes[place], sizes[1, row]
        # The inverse is cut to the 16 bits that `Panels` has room for.
        inverse = np.float32(1 / sizes[0, row])
        inverse = np.int32(inverse.view(np.int32) & -0x10000).view(np.float32)
        scale, length = np.float32(1) / inverse, math.sqrt(square)
        lost, steps = np.float32(0), np.int32(0)
        for column in range(width):
            code = np.rint(cells[column] * inverse)
            codes[column] = np.int32(np.int32(code) + np.int32(offset))
            lost += (cells[column] - scale * code) ** 2
            steps = np.int32(steps + np.int32(code) * np.int32(code))
        error = math.sqrt(lost * growth) + length * 2.0**-23
        terms = out.terms[:, place]
        terms[SCALE], terms[SQUARE] = scale, np.float64(scale) ** 2 * steps
        terms[ERROR] = error + length * 2.0**-22 + 1 / CLIP
        terms[TRUE_SQUARE] = square * (1 - 2.0**-16) - 2 * length / CLIP


def _power_of_two(value: float) -> float:
    """The next above; 1 for a value too small to have a square."""
    return math.ldexp(1.0, math.frexp(value)[1]) if value > 1e-155 else 1.0


def middle(sample: np.ndarray) -> np.ndarray:
    """Each column's median in the sample: a centre that outliers cannot drag."""
    columns = sample.T.copy()
    columns.sort()
    return columns[:, len(sample) // 2].astype(np.float64)


def typical_sizes(sample: np.ndarray, centre: np.ndarray) -> tuple[float, float]:
    """Powers of two near the largest coordinate of a typical row, and of a short one."""
    sizes = np.sort(np.abs(sample - centre).max(axis=1))
    sizes = sizes[sizes > 0]
    if not len(sizes):
        return 1.0, 1.0
    return _power_of_two(sizes[len(sizes) // 2]), _power_of_two(sizes[len(sizes) // 16])


def rounded(
    tile: tiles.Portable,
    values: np.ndarray,
    *,
    queries: bool,
    arrange: Callable[[np.ndarray, np.ndarray], np.ndarray] | None = None,
) -> Coded:
    """Centred float32 rows, each at its own scale.

    `arrange` takes their scales, which it may raise, and their squares. It gives their order.
    """
    coded = Coded(np.empty(values.shape, tile.code), np.empty((4, len(values))))
    levels, offset = (tile.query_levels, 0) if queries else (tile.row_levels, tile.offset)
    sizes = np.empty((2, len(values)))
    _size_up(values, values.view(np.int32), levels, tile.lane_norm, sizes)
    order = np.arange(len(values)) if arrange is None else arrange(*sizes)
    _round(values, sizes, order, offset, coded)
    return Coded(coded.codes.view(np.uint8), coded.terms)


class DotCoder:
    """For Euclidean lengths: each row at its own scale."""

    two_sided = True

    def __init__(
        self, tile: tiles.Portable, sample: np.ndarray, centre: np.ndarray | None = None
    ) -> None:
        self.tile, self._columns = tile, sample.shape[1]
        self.width = -(-self._columns // 4) * 4 * np.dtype(tile.code).itemsize
        # Roundings point in no particular direction, so little of them lies along an offset.
        self.trust = min(1.0, 0.03 + 2.4 / math.sqrt(self._columns))
        self._centre = middle(sample) if centre is None else centre
        self.unit, short = typical_sizes(sample, self._centre)
        self._far_square = (_FAR * min(1, short / self.unit)) ** 2

    def centred(self, matrix: np.ndarray, rows: np.ndarray) -> np.ndarray:
        return centred(matrix, rows, self._centre, self.unit)

    def encode(self, matrix: np.ndarray, rows: np.ndarray, *, queries: bool) -> Coded:
        values = self.centred(matrix, rows)
        if queries:
            return self.encode_queries(matrix, rows, values)
        return rounded(self.tile, values, queries=False)

    def encode_queries(self, matrix: np.ndarray, rows: np.ndarray, values: np.ndarray) -> Coded:
        """`values` are these rows, centred."""
        coded = rounded(self.tile, values, queries=True)
        # From far away all rows have nearly the query's own square, so that must be precise.
        if coded.terms[SQUARE].max(initial=0) > self._far_square:
            far = np.flatnonzero(coded.terms[SQUARE] > self._far_square)
            bound = CLIP * self.unit
            offsets = (matrix[rows[far]] - self._centre).clip(-bound, bound) / self.unit
            coded.terms[TRUE_SQUARE, far] = squares(offsets) * (1 - (self._columns + 8) * 2.0**-52)
        return coded


class GridCoder:
    """For Manhattan and Chebyshev lengths: all rows on one grid, clipped to it."""

    two_sided = False
    trust = 0.0

    def __init__(self, norm: Norm, sample: np.ndarray, *, tight: bool = False) -> None:
        """A `tight` grid leaves out even common strays, such as −9999 for a missing cell."""
        self._join = np.maximum if isinstance(norm, Chebyshev) else np.add
        self.tile = tiles.GapMax() if isinstance(norm, Chebyshev) else tiles.GapSum()
        self.width = sample.shape[1]
        tail, widened = (len(sample) // 6, 4) if tight else (len(sample) // 200, 1)
        ordered = np.sort(sample, axis=0).astype(np.float64)
        low, high = ordered[tail], ordered[-1 - tail]
        # A step that is a power of two, from a centre on the grid, holds small integers exactly.
        self.unit = _power_of_two(widened * float((high - low).max()) / 256)
        self._centre = low + np.rint((high - low) / (2 * self.unit)) * self.unit

    def encode(self, matrix: np.ndarray, rows: np.ndarray, *, queries: bool) -> Coded:
        values = centred(matrix, rows, self._centre, self.unit)
        clipped = values.clip(-127, 127)
        codes = np.rint(clipped)
        error = self._join.reduce(np.abs(clipped - codes), axis=1, dtype=np.float64)
        coded = Coded.on_grid((codes + 128).astype(np.uint8), error + self.width * 2.0**-15)
        if self._join is np.add:  # what a query has beyond the grid, less a row's, adds to the sum
            beyond = np.abs(values - clipped).sum(axis=1, dtype=np.float64)
            coded.terms[SQUARE] = beyond * (1 - SLACK if queries else 1 + SLACK)
        return coded


class MarkCoder:
    """For Hamming lengths: a byte of each value's hash, since equal values have equal hashes."""

    tile = tiles.GapCount()
    unit = 1.0
    two_sided = False
    trust = 0.0

    def __init__(self, width: int) -> None:
        self.width = width

    def encode(self, matrix: np.ndarray, rows: np.ndarray, *, queries: bool) -> Coded:
        bits = np.add(matrix[rows], 0.0, dtype=np.float64).view(np.uint64)  # −0 becomes 0
        bits *= np.uint64(0x9E3779B97F4A7C15)
        codes = np.zeros((len(rows), -(-self.width // 4) * 4), np.uint8)
        codes[:, : self.width] = bits >> np.uint64(56)
        return Coded.on_grid(codes, 0)


class BitCoder:
    """For Hamming lengths on two-valued columns: whether each cell equals that of one row."""

    tile = tiles.BitCount()
    unit = 1.0
    two_sided = False
    trust = 1.0

    def __init__(self, reference: np.ndarray) -> None:
        self._reference = reference.astype(np.float64)
        self.width = -(-len(reference) // 32) * 4

    def encode(self, matrix: np.ndarray, rows: np.ndarray, *, queries: bool) -> Coded:
        bits = np.zeros((len(rows), 8 * self.width), bool)
        np.equal(matrix.take(rows, axis=0), self._reference, out=bits[:, : len(self._reference)])
        return Coded.on_grid(np.packbits(bits).reshape(len(rows), -1), 0)
