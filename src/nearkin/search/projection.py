"""Codes on a few leading axes, with a bound on all that they miss (docs/exactness.md)."""

import math

import numpy as np

from nearkin.search.axes import Axes
from nearkin.search.codes import ERROR, SCALE, SLACK, Coded, rounded
from nearkin.search.products import Product, squares
from nearkin.search.tiles import Portable

WIDEST = 1 << 15
"""Beyond this many columns, the rounding of a float32 projection has no useful bound."""


class Projection:
    """Takes rows as `centred` gives them.

    A key is at least square + square′ − 2 × (scale × scale′ × codes · codes′ + doubt × doubt′).
    """

    def __init__(self, tile: Portable, axes: Axes) -> None:
        self._tile, (columns, self.width) = tile, axes.mixed.shape
        self._project = Product(np.pad(axes.mixed, ((0, -columns % 4), (0, 0))))
        self._to_leading = Product(axes.to_leading)
        self._rounding = (columns + 8) * math.sqrt(self.width) * 2.0**-23

    def encode(self, rows: np.ndarray, *, queries: bool) -> tuple[Coded, np.ndarray]:
        """The codes, and the coordinates on the leading axes.

        The terms are (scale, square, doubt). Those of queries carry the factor −2.
        """
        projected = self._project(rows)
        codes, terms = rounded(self._tile, projected, queries=queries)
        square, rounding = squares(rows), self._rounding
        length, balance = np.sqrt(square), 0.8 / self._tile.row_levels
        error = terms[ERROR] + rounding * length
        off_axes = (1 + 3 * rounding) * square - squares(projected)
        doubt = np.sqrt(off_axes + balance * (length + error) ** 2 + error**2 / balance)
        factor, lowered = -2 if queries else 1, (1 - rounding - 2 * SLACK) * square
        terms = np.array([factor * terms[SCALE], lowered, factor * (1 + SLACK) * doubt])
        return Coded(codes, terms), self._to_leading(projected)
