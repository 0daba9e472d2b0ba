"""The rows' codes, laid out in panels as the tiles read them."""

import math
from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np
from numba import types

from nearkin.runtime.jit import aligned, frozen, kernel
from nearkin.runtime.threads import over_rows
from nearkin.runtime.vectors import (
    I32,
    Array,
    Emitter,
    Value,
    emitted,
    instruction,
    keep_loops_short,
    vector,
)
from nearkin.search.codes import SLACK, Coded
from nearkin.search.request import BLOCK
from nearkin.search.tiles import Tile

_CACHED_BYTES = 96 * 1024
"""Codes that stay in the level-2 cache while all the groups of queries pass over them."""
_STRETCH = 2048
_TINY = 2.0**-60
"""Keeps a bound of 0 from turning subnormal, which slows some CPUs."""


@instruction
def _transpose_panel(_: Any, words: Any, first: Any, panel: Any) -> Any:
    """A cache line of four rows at a time, since wide rows often compete for the same places."""

    def body(emit: Emitter, words: Array, first: Value, panel: Array) -> None:
        (width, size), last = panel.shape, emit.index(words.shape[0], -1)
        with emit.repeat(0, width, 16) as left, emit.repeat(0, size, 4) as place:
            rows = [emit.math("smin", emit.index(first, place, at), last) for at in range(4)]
            right = emit.math("smin", emit.index(left, 16), width)
            for word, lanes in emit.strides(left, right, 4):
                cells = [
                    emit.load(vector(I32, lanes), words.data, (it, width), word) for it in rows
                ]
                for ahead, of_four_rows in enumerate(emit.transposed(cells)):
                    emit.store(of_four_rows, panel.data, (word, size), (ahead, size), place)

    return emitted(types.void, body, words, first, panel)


@kernel
def _transpose(words: Any, panels: Any) -> None:
    keep_loops_short()
    for number, panel in enumerate(panels):
        _transpose_panel(words, number * panel.shape[1], panel)


class Panels(NamedTuple):
    codes: np.ndarray
    """Panels × words × rows. The last row is repeated to fill its block."""
    terms: np.ndarray
    """Vectors of rows × terms × lanes."""
    bundle: int
    """The rows in a vector of bundles: as many as it has lanes if each row stands alone."""

    @classmethod
    def of(
        cls, tile: Tile, count: int, width: int, n_terms: int, encode: Callable[[slice], Coded]
    ) -> "Panels":
        size, words, padded = tile.panel(), -(-width // 4), count + -count % BLOCK
        codes = aligned((padded // size, words, size), np.uint32)
        terms = aligned((padded // tile.lanes, n_terms, tile.lanes), np.float32)

        def fill(span: slice) -> None:
            (some, their_terms), stop = encode(span), span.stop + -span.stop % BLOCK
            if stop > span.stop:
                their_terms = their_terms.take(np.arange(stop - span.start), axis=1, mode="clip")
            _transpose(some.view(np.uint32), codes[span.start // size : stop // size])
            vectors = their_terms.reshape(n_terms, -1, tile.lanes).swapaxes(0, 1)
            terms[span.start // tile.lanes : stop // tile.lanes] = vectors

        over_rows(fill, count, width, multiple=BLOCK)
        return cls(frozen(codes), frozen(terms), tile.lanes)

    @property
    def stretch(self) -> int:
        """How many rows to screen at once."""
        return rows_within(_CACHED_BYTES, 4 * self.codes.shape[1], _STRETCH)


def rows_within(size: int, width: int, most: int) -> int:
    """The rows, in whole blocks and up to the most, whose codes take about so many bytes."""
    return min(most, max(1, size // (width * BLOCK)) * BLOCK)


def _sharing_bits(bounds: np.ndarray, inverses: np.ndarray) -> np.ndarray:
    """The bounds, raised to float32 values whose low 16 bits hold the inverses."""
    high = ((bounds + _TINY).astype(np.float32).view(np.uint32) + 0x10000) & 0xFFFF0000
    low = (inverses.astype(np.float32).view(np.uint32) + 0x8000) >> 16
    return np.asarray((high | low).view(np.float32))


def coded_panels(
    tile: Tile, count: int, width: int, encode: Callable[[slice], Coded]
) -> tuple[Panels, float]:
    """Rows with their side of the screen's test, and the length of the longest.

    The terms are (height, error) / scale. The low 16 bits of the second are also the high ones of
    1 / scale, which has no others.
    """
    squares = [0.0]

    def with_terms(span: slice) -> Coded:
        codes, (scale, square, error, *_) = encode(span)
        squares.append(square.max())
        error = np.maximum(error, tile.least_error() * np.sqrt(square)) * (1 + SLACK)
        shared = _sharing_bits((error if tile.dots else square) / scale, 1 / scale)
        height = ((1 - SLACK) * square - (1 + SLACK) * (shared * scale) ** 2) / 2
        return Coded(codes, np.array([height / scale if tile.dots else -error, shared]))

    return Panels.of(tile, count, width, 2, with_terms), math.sqrt(max(squares))
