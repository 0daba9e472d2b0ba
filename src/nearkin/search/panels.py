"""The rows' codes, laid out in panels as the tiles read them."""

import math
from collections.abc import Callable
from typing import NamedTuple

import numpy as np

from nearkin.runtime.jit import aligned, frozen
from nearkin.runtime.threads import over_rows
from nearkin.search.codes import SLACK, Coded, Coder
from nearkin.search.screen import STRETCH
from nearkin.search.tiles import Tile

_CACHED_BYTES = 96 * 1024
"""Codes that stay in the level-2 cache while all the groups of queries pass over them."""
_TINY = 2.0**-60
"""Keeps a bound of 0 from turning subnormal, which slows some CPUs."""


class Panels(NamedTuple):
    codes: np.ndarray
    """Panels × words × rows. The last row is repeated to fill its panel."""
    terms: np.ndarray
    """Panels × terms × rows."""

    @classmethod
    def of(
        cls,
        tile: Tile,
        rows: np.ndarray,
        width: int,
        n_terms: int,
        encode: Callable[[np.ndarray], Coded],
    ) -> "Panels":
        size, words = tile.panel(), -(-width // 4)
        codes = aligned((-(-len(rows) // size), words, size), np.uint32)
        terms = aligned((len(codes), n_terms, size), np.float32)

        def fill(span: slice) -> None:
            own, some = slice(span.start // size, -(-span.stop // size)), rows[span]
            coded = encode(np.concatenate([some, some[-1:].repeat(-len(some) % size)]))
            codes[own] = coded.codes.view(np.uint32).reshape(-1, size, words).transpose(0, 2, 1)
            terms[own] = coded.terms.reshape(n_terms, -1, size).transpose(1, 0, 2)

        over_rows(fill, len(rows), width, multiple=size)
        return cls(frozen(codes), frozen(terms))

    @property
    def stretch(self) -> int:
        """How many panels to screen at once."""
        _, words, size = self.codes.shape
        return int(max(1, min(STRETCH, _CACHED_BYTES // (4 * words)) // size))


def _sharing_bits(bounds: np.ndarray, inverses: np.ndarray) -> np.ndarray:
    """The bounds, raised to float32 values whose low 16 bits hold the inverses."""
    high = ((bounds + _TINY).astype(np.float32).view(np.uint32) + 0x10000) & 0xFFFF0000
    low = (inverses.astype(np.float32).view(np.uint32) + 0x8000) >> 16
    return np.asarray((high | low).view(np.float32))


def coded_panels(coder: Coder, points: np.ndarray, rows: np.ndarray) -> tuple[Panels, float]:
    """These rows with their side of the screen's test, and the length of the longest."""
    squares = [0.0]

    def encode(some: np.ndarray) -> Coded:
        codes, (scale, square, error, *_) = coder.encode(points, some, queries=False)
        squares.append(square.max())
        error *= 1 + SLACK
        shared = _sharing_bits((error if coder.tile.dots else square) / scale, 1 / scale)
        height = ((1 - SLACK) * square - (1 + SLACK) * (shared * scale) ** 2) / 2
        return Coded(codes, np.array([height / scale if coder.tile.dots else -error, shared]))

    return Panels.of(coder.tile, rows, coder.width, 2, encode), math.sqrt(max(squares))
