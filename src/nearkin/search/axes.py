"""Leading principal axes of wide data, and how many of them are worth screening on."""

from typing import NamedTuple

import numpy as np

from nearkin.runtime.blas import one_blas_thread
from nearkin.runtime.threads import over_rows
from nearkin.search.codes import centred, middle, typical_sizes
from nearkin.search.matrices import spread_sample
from nearkin.search.products import Product, squares

_STEP = 32
_MOST = 256
_LEADING = 16
_TRIALS = 64
_ROUNDING = 0.03
"""About the share of a row's square that rounding adds to what the axes miss."""


class Axes(NamedTuple):
    centre: np.ndarray
    mixed: np.ndarray
    """Columns × axes, in float32. They lengthen no vector, and share the variance evenly."""
    to_leading: np.ndarray
    """From coordinates on those to the first few principal ones."""

    @classmethod
    def of(cls, centre: np.ndarray, principal: np.ndarray) -> "Axes":
        count = principal.shape[1]
        angles = np.outer(*[np.arange(count)] * 2) * (2 * np.pi / count)
        hartley = (np.cos(angles) + np.sin(angles)) / np.sqrt(count)
        mixed = _times(principal, hartley)
        # No eigenvalue of the Gram matrix exceeds its largest absolute row sum.
        stretch = np.sqrt(np.abs(_times(mixed.T, mixed)).sum(axis=1).max()) + count * 2.0**-22
        leading = hartley[:, :_LEADING].astype(np.float32)
        return cls(centre, (mixed / stretch).astype(np.float32), leading)


def _times(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    product = Product(right)
    return np.concatenate(over_rows(lambda span: product(left[span]), *left.shape))


def _orthonormal(axes: np.ndarray) -> np.ndarray:
    """Orthonormal axes of the same span, in order of how much these had along each."""
    axes = axes.astype(np.float64)
    with one_blas_thread():
        values, vectors = np.linalg.eigh(_times(axes.T, axes))
    weighted = vectors / np.sqrt(np.abs(values) + 1e-13 * values[-1] + 1e-300)
    return _times(axes, weighted[:, ::-1]).astype(np.float32)


def _tamed(points: np.ndarray, sample: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """A mean that outliers cannot drag, and the rows about it with the outliers drawn in."""
    few = points[spread_sample(sample, 63)]
    centre = middle(few)
    unit, _ = typical_sizes(few, centre)
    rows = centred(points, sample, centre, unit)[:, : len(centre)]
    lengths = np.sqrt(squares(rows)) + 1e-20
    rows *= np.minimum(1, 2 * np.median(lengths) / lengths).astype(np.float32)[:, None]
    mean = rows.mean(axis=0)
    rows -= mean
    return centre + mean.astype(np.float64) * unit, rows


def _has_few_axes(rows: np.ndarray) -> bool:
    """Whether pairs of rows are better aligned than they would be in a quarter of the columns."""
    half = len(rows) // 2
    products = _times(rows[:half], rows[half:].T).astype(np.float64)
    return bool(np.mean(products**2) * rows.shape[1] > 4 * squares(rows).mean() ** 2)


def _passing_shares(trials: np.ndarray, rows: np.ndarray, axes: np.ndarray) -> np.ndarray:
    """On each `_STEP` more axes: the share of rows that seem as near to a trial as the nearest."""
    own, others = squares(trials), squares(rows).astype(np.float32)[:, None]
    needed = others / 2 - (others / 2 - _times(rows, trials.T)).min(axis=0)
    own, others = own * (1 + _ROUNDING), others[:, 0] * (1 + _ROUNDING)
    trials, rows, shares = _times(trials, axes), _times(rows, axes), []
    for start in range(0, axes.shape[1], _STEP):
        some, part = trials[:, start : start + _STEP], rows[:, start : start + _STEP]
        needed -= _times(part, some.T)
        own, others = own - squares(some), others - squares(part)
        shares.append(np.mean(np.outer(np.abs(others) ** 0.5, np.abs(own) ** 0.5) >= needed))
    return np.array(shares)


def leading_axes(points: np.ndarray, rows: np.ndarray, demand: float) -> Axes | None:
    """The axes that save the most work on these rows, or None if none save much.

    `demand` is how many times more rows will pass than in a search for the nearest few of all.
    """
    width = points.shape[1]
    if not _has_few_axes(_tamed(points, spread_sample(rows, 128))[1]):
        return None
    # The more rows will pass, the more a better fit is worth.
    size = max(512, min(2048, (1 << 22) // width))
    drawn = spread_sample(rows, size * int(np.clip(demand / 2, 1, 6)))
    centre, sample = _tamed(points, np.random.default_rng(0).permutation(drawn))
    trials, sample = sample[:_TRIALS], sample[_TRIALS:]
    axes = sample[: min(_MOST, width // 4) // _STEP * _STEP].T
    rounds = [sample[:size], sample, sample] if len(sample) > size else [sample, sample]
    for some in rounds:
        axes = _orthonormal(_times(some.T, _times(some, axes)))
    passing = _passing_shares(trials, sample[-size:], axes)
    counts = _STEP * np.arange(1, len(passing) + 1)
    costs = counts / width + 6 * demand * passing * min(1, 10 * size / len(rows)) ** 0.5
    if not costs.min() < 0.8:
        return None
    best = (costs + 0.3 * counts / width).argmin()  # every row must be projected, too
    return Axes.of(centre, axes[:, : counts[best]].astype(np.float64))
