"""Fitting the label-free scalings. None depends on the order of the rows, to the last bit."""

import math
from functools import partial
from typing import Any

import numpy as np

from nearkin.runtime.jit import kernel
from nearkin.runtime.threads import spans
from nearkin.scaling.sample import Sample
from nearkin.scaling.steps import Fill, Rank, Standard
from nearkin.search.matrices import Matrix, column_ranges, is_sparse

MAX_KNOTS = 2048
_LIMB = 2.0**30
_MIN_SPREAD, _MAX_SPREAD = 1e-300, 1e300


def _median(cells: np.ndarray, zeros: int = 0) -> float:
    if zeros > len(cells):
        return 0.0
    values = np.append(cells[np.isfinite(cells)], np.zeros(zeros))
    if not len(values):
        return np.nan
    values.partition(middle := len(values) // 2)
    high = float(values[middle])
    low = high if len(values) % 2 else float(values[:middle].max())
    return (low + high) / 2 if math.isfinite(low + high) else low / 2 + high / 2


def fit_fill(sample: Sample) -> Fill:
    medians = np.array(sample.over_columns(_median))
    columns = np.flatnonzero(~np.isnan(medians))
    if not len(columns):
        raise ValueError("X has no value at all: every cell is NaN or infinite")
    return Fill(columns, medians[columns])


@kernel
def _add_limbs(block: Any, centres: Any, factors: Any, power: int, limbs: Any) -> None:
    """Add values of size at most 1 in fixed point, where a sum is exact in any order."""
    for row in block:
        for column in range(len(row)):
            value = (row[column] - centres[column]) * factors[column]
            value *= _LIMB * (value if power == 2 else 1.0)
            high = np.rint(value)
            limbs[0, column] += high
            limbs[1, column] += np.rint((value - high) * _LIMB)


def _limb_sums(block: Matrix, centres: np.ndarray, factors: np.ndarray, power: int) -> np.ndarray:
    def limbs_of(cells: np.ndarray, columns: Any = slice(None)) -> np.ndarray:
        limbs = np.zeros((2, cells.shape[1]))
        _add_limbs(cells, centres[columns], factors[columns], power, limbs)
        return limbs.astype(np.int64)

    if not is_sparse(block):
        return np.sum([limbs_of(block[span]) for span in spans(len(block), 1 << 22)], axis=0)
    zeros = block.shape[0] - np.bincount(block.indices, minlength=block.shape[1])
    sums = limbs_of(np.where(zeros > 0, 0, centres)[None]) * zeros
    np.add.at(sums.T, block.indices, limbs_of(block.data[None], block.indices).T)
    return sums


def _extent(block: Matrix) -> tuple[int, np.ndarray, np.ndarray]:
    return block.shape[0], *column_ranges(block)


def fit_standard(sample: Sample) -> Standard:
    counts, lows, highs = zip(*sample.over_rows(_extent), strict=True)
    low, high = np.min(lows, axis=0), np.max(highs, axis=0)
    half = high / 2 - low / 2
    # A few units in the last place are rounding, which must not be blown up to a full column.
    constant = half <= 2.0**-52 * np.maximum(-low, high)
    if len(extreme := half[~constant & ((half < _MIN_SPREAD / 2) | (half > _MAX_SPREAD / 2))]):
        raise ValueError(
            f"a column is spread over {2 * float(extreme[0]):.3g}, and can only be standardised "
            f"from {_MIN_SPREAD:g} to {_MAX_SPREAD:g}: rescale it, or use scale='rank'"
        )
    factors = np.ldexp(1.0, -(np.frexp(half)[1] + 1).clip(-1000, 1000))

    def moment(centres: np.ndarray, power: int) -> np.ndarray:
        work = partial(_limb_sums, centres=centres, factors=factors, power=power)
        high_limbs, low_limbs = np.sum(sample.over_rows(work), axis=0)
        return np.asarray((high_limbs + low_limbs / _LIMB) / _LIMB / sum(counts))

    means = (low + half) + moment(low + half, 1) / factors
    return Standard(means, np.where(constant, np.inf, np.sqrt(moment(means, 2)) / factors))


def _knots(cells: np.ndarray, zeros: int = 0) -> tuple[np.ndarray, np.ndarray]:
    """Values of the column, each with the middle of the quantiles that it spans."""
    column = np.append(cells, 0.0) if zeros else cells  # one zero stands for them all
    column.sort()
    knots, last, unlisted = column, len(cells) + zeros - 1, max(zeros - 1, 0)
    if last >= MAX_KNOTS:
        places = np.arange(MAX_KNOTS) * last // (MAX_KNOTS - 1)
        knots = column[np.maximum(places - unlisted, np.minimum(places, column.searchsorted(0)))]
    knots = knots[np.append(True, knots[1:] != knots[:-1])]
    ranks = column.searchsorted(knots, "left") + column.searchsorted(knots, "right") - 1
    return knots + 0.0, (ranks + unlisted * (np.sign(knots) + 1)) / max(2 * last, 1)


def _joined(columns: list[tuple[np.ndarray, np.ndarray]]) -> Rank:
    knots, quantiles = zip(*columns, strict=True)
    return Rank(np.cumsum([0, *map(len, knots)]), np.concatenate(knots), np.concatenate(quantiles))


def fit_rank(sample: Sample) -> Rank:
    return _joined(sample.over_columns(_knots))


def rank_of_columns(rows: np.ndarray) -> Rank:
    return _joined([_knots(column) for column in rows.T.copy()])
