"""The `kernel` scale: columns weighted by relevance, and a further coordinate for each class.

The class coordinates are a kernel ridge regression on the class indicators. It sees each column
beside its ranks, which suits skewed, coded and thresholded columns. The kernel is 1 / (1 + d²),
which needs no function whose rounding differs between CPUs. The column weights and the ridge
descend on the leave-one-out squared error.
"""

from typing import NamedTuple

import numpy as np
from scipy.linalg import cho_solve, lapack

from nearkin.runtime.blas import one_blas_thread
from nearkin.runtime.threads import check_stop
from nearkin.scaling.columns import fit_standard, rank_of_columns
from nearkin.scaling.sample import LocalSample
from nearkin.scaling.steps import ClassCoordinates, Step, WithRanks, apply_steps

_MAX_LANDMARKS = 2000
_MAX_CELLS = 1 << 22
_BATCH = 250
_STEPS = 6
_FIRST_RIDGE = 0.1
# Standard deviations of normal priors on logarithms: of squared weights, and of width and ridge.
_COLUMN_PRIOR, _SHARED_PRIOR = 0.6, 2.0
_CLASS_STRETCH = 2.0  # of the class coordinates, against columns whose variances add up to 1


class _Smoothing(NamedTuple):
    weights: np.ndarray
    ridge: float


def fit_kernel(sample: LocalSample) -> tuple[Step, ...]:
    standard = fit_standard(sample)
    width = len(standard.means)
    limit = min(_MAX_LANDMARKS, max(_BATCH, _MAX_CELLS // width))
    rows, codes = sample.then(standard).in_canonical_order(limit)
    with_ranks = WithRanks(*rank_of_columns(rows))
    features, targets = apply_steps((with_ranks,), rows), _targets(codes)
    with one_blas_thread():
        weights, ridge = _descend(features, targets)
        landmarks = features * weights
        coefficients = _CLASS_STRETCH * _regress(landmarks, targets, ridge)
    variances = landmarks.var(axis=0).reshape(-1, width).sum(axis=0)
    relevance = np.sqrt(variances) / _spread(landmarks)
    return standard, with_ranks, ClassCoordinates(relevance, weights, landmarks, coefficients)


def _targets(codes: np.ndarray) -> np.ndarray:
    """Centred class indicators. Those of two classes lie on a line, so one column does."""
    indicators = (codes[:, None] == np.unique(codes)).astype(float)
    indicators -= indicators.mean(axis=0)
    return indicators[:, :1] * np.sqrt(2) if indicators.shape[1] == 2 else indicators


def _spread(rows: np.ndarray) -> float:
    return float(np.sqrt(rows.var(axis=0).sum())) or 1.0


def _similarities(points: np.ndarray) -> np.ndarray:
    squares = np.square(points).sum(axis=1, keepdims=True)
    ones = np.ones_like(squares)
    table = np.hstack([points, squares, ones]) @ np.hstack([-2 * points, ones, squares + 1]).T
    return np.reciprocal(table, out=table)


def _with_ridge(table: np.ndarray, ridge: float) -> np.ndarray:
    np.fill_diagonal(table, table.diagonal() + ridge)
    return table


def _regress(points: np.ndarray, targets: np.ndarray, ridge: float) -> np.ndarray:
    system = _with_ridge(_similarities(points), ridge)
    return cho_solve((np.linalg.cholesky(system.T).T, False), targets, check_finite=False)


def _slopes(points: np.ndarray, targets: np.ndarray, ridge: float) -> np.ndarray:
    """Of the log leave-one-out error: by each log squared weight, their sum, and the log ridge."""
    points, targets = points.astype(np.float32), targets.astype(np.float32)
    similarities = _similarities(points)
    root, failed = lapack.spotrf(_with_ridge(similarities.copy(), ridge).T, overwrite_a=True)
    if failed:  # float32 cannot resolve so small a ridge: leave this step to the priors
        return np.zeros(points.shape[1] + 2)
    upper = lapack.spotri(root, overwrite_c=True)[0]
    inverse = upper + upper.T
    np.fill_diagonal(inverse, upper.diagonal())
    coefficients, diagonal = inverse @ targets, inverse.diagonal()[:, None]
    errors = coefficients / diagonal
    squared = np.square(errors).sum(axis=1, keepdims=True)

    scaled = inverse * np.sqrt(squared / diagonal)
    pushes = inverse @ (errors / diagonal)
    cross = np.hstack([pushes, coefficients]) @ np.hstack([coefficients, pushes]).T
    by_cell = 2 * (scaled.T @ scaled) - cross
    pulls = by_cell * np.square(similarities)
    by_column = 2 * ((pulls @ points - pulls.sum(axis=1, keepdims=True) * points) * points).sum(0)
    slopes = np.append(by_column, [by_column.sum(), ridge * by_cell.trace()])
    return np.asarray(slopes / (squared.sum() or 1.0))


def _descend(rows: np.ndarray, targets: np.ndarray) -> _Smoothing:
    """A fixed few steps of Adam on batches of rows. More steps gain nothing on new rows."""
    width, unit = rows.shape[1], 1 / (np.sqrt(2) * _spread(rows))
    precisions = np.append(np.full(width, _COLUMN_PRIOR), [_SHARED_PRIOR] * 2) ** -2.0
    evidence = len(rows) / 2 * np.sqrt(max(targets.shape[1] - 1, 1))
    logs, momentum, power = np.zeros((3, width + 2))

    def smoothing() -> _Smoothing:
        weights = unit * np.exp((logs[:width] + logs[width]) / 2)
        return _Smoothing(weights, _FIRST_RIDGE * np.exp(logs[-1]))

    random = np.random.default_rng(0)
    for step in range(_STEPS):
        check_stop()
        batch, (weights, ridge) = random.permutation(len(rows))[:_BATCH], smoothing()
        slopes = evidence * _slopes(rows[batch] * weights, targets[batch], ridge)
        slopes += precisions * logs
        momentum += 0.5 * (slopes - momentum)
        power += 0.1 * (np.square(slopes) - power)
        # Half of a column's step size is shared, so that one with little to say moves little.
        pooled = np.append((power[:width] + power[:width].mean()) / 2, power[width:])
        sizes = np.sqrt(pooled / (1 - 0.9 ** (step + 1))) + 1e-6
        logs -= (1 - 0.7 * step / _STEPS) * momentum / (1 - 0.5 ** (step + 1)) / sizes
    return smoothing()
