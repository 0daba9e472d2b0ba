"""Rounding rows and queries to bytes, with a bound on what each loses."""

# Triton reads a kernel's annotations as types of its own, so tensors go without.
# mypy: allow-untyped-defs, allow-incomplete-defs

import math
from typing import NamedTuple

import numpy as np
import torch
import triton
import triton.language as tl

from nearkin.gpu.card import Card
from nearkin.search.codes import middle, typical_sizes

STEP = 128
"""Codes are padded with zeros to a multiple of this many columns."""

SPARE = 256
"""Codes end in this many unset rows, so that the last team of searches is read whole."""

_CLIP = tl.constexpr(2.0**30)


class Coded(NamedTuple):
    """A row is about `scale × codes`, within `error`. `square` is that vector's length squared."""

    codes: torch.Tensor
    scale: torch.Tensor
    square: torch.Tensor
    error: torch.Tensor


@triton.jit
def _centred(starts, columns, centre, per_unit, WIDTH: tl.constexpr):
    inside = columns[None, :] < WIDTH
    cells = tl.load(starts[:, None] + columns[None, :], mask=inside, other=0).to(tl.float64)
    values = (cells - tl.load(centre + columns[None, :], mask=inside, other=0)) * per_unit
    return tl.where(tl.abs(values) < _CLIP, values, tl.where(values > 0, _CLIP, -_CLIP))


@triton.jit(do_not_specialize=["count"])
def _encode(
    matrix, rows, count, centre, per_units, codes, scales, squares, errors,
    WIDTH: tl.constexpr, PADDED: tl.constexpr, LEVELS: tl.constexpr,
    ROWS: tl.constexpr, COLUMNS: tl.constexpr,
):  # fmt: skip
    places = tl.program_id(0).to(tl.int64) * ROWS + tl.arange(0, ROWS)
    live = places < count
    starts = matrix + tl.maximum(tl.load(rows + places, mask=live, other=0), 0) * WIDTH
    per_unit = tl.load(per_units)

    tops = tl.zeros((ROWS, COLUMNS), tl.float64)
    for first in range(0, PADDED, COLUMNS):
        values = _centred(starts, first + tl.arange(0, COLUMNS), centre, per_unit, WIDTH)
        tops = tl.where(tl.abs(values) > tops, tl.abs(values), tops)
    top = tl.max(tops, axis=1) / LEVELS
    scale = tl.where(top * _CLIP > 1, top, 1 / _CLIP).to(tl.float32).to(tl.float64)

    inverse = 1 / scale
    lost = tl.zeros((ROWS, COLUMNS), tl.float64)
    steps = tl.zeros((ROWS, COLUMNS), tl.int32)
    for first in range(0, PADDED, COLUMNS):
        columns = first + tl.arange(0, COLUMNS)
        values = _centred(starts, columns, centre, per_unit, WIDTH)
        rounded = tl.floor(values * inverse[:, None] + 0.5)
        code = rounded.to(tl.int32)
        targets = codes + places[:, None] * PADDED + columns[None, :]
        tl.store(targets, code.to(tl.int8), mask=live[:, None])
        gaps = values - scale[:, None] * rounded
        lost += gaps * gaps
        steps += code * code
    tl.store(scales + places, scale, mask=live)
    tl.store(squares + places, scale * scale * tl.sum(steps, axis=1).to(tl.float64), mask=live)
    error = tl.sqrt(tl.sum(lost, axis=1)) * (1 + 2.0**-20) + scale * 2.0**-20
    tl.store(errors + places, error, mask=live)


def padded_width(width: int) -> int:
    return -(-width // STEP) * STEP


class Coder:
    """Each row at its own scale, about the sample's median and in units of its typical size."""

    def __init__(self, card: Card, sample: np.ndarray) -> None:
        self._card, centre = card, middle(sample)
        self._centre = card.upload(centre)
        # Triton would pass a Python float as float32.
        self.per_unit = card.upload(np.array([1 / typical_sizes(sample, centre)[0]]))

    def encode(self, matrix: torch.Tensor, rows: torch.Tensor) -> Coded:
        """Code these rows, given as int64. A negative number stands for row 0."""
        card, count, width = self._card, len(rows), matrix.shape[1]
        padded = padded_width(width)
        terms = (card.empty(torch.float64, count) for _ in range(3))
        coded = Coded(card.empty(torch.int8, count + SPARE, padded), *terms)
        levels = min(127, math.isqrt((2**31 - 1) // width))  # dot products stay within 32 bits
        at_once, columns = (16, 32) if card.is_real else (512, STEP)
        card.launch(
            _encode, triton.cdiv(count, at_once),
            matrix, rows, count, self._centre, self.per_unit, *coded,
            WIDTH=width, PADDED=padded, LEVELS=levels, ROWS=at_once, COLUMNS=columns,
            num_warps=4, enable_fp_fusion=True,
        )  # fmt: skip
        return coded
