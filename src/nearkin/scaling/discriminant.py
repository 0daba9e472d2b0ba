"""The `lda` scale: make each class round, then stretch the axes along which classes differ."""

import numpy as np

from nearkin.runtime.blas import one_blas_thread
from nearkin.scaling.columns import fit_standard
from nearkin.scaling.sample import LocalSample
from nearkin.scaling.steps import Linear, Step

_MAX_CELLS = 1 << 24
_LEAST_ROWS = 256
_SPREAD_FLOOR = 0.01  # of a column's variance, for one that is constant within every class
_FURTHER_SHRINKAGE = 0.1
_AXIS_FLOOR = 0.15  # axes on which the class means agree may still part classes locally


def fit_lda(sample: LocalSample) -> tuple[Step, ...]:
    standard = fit_standard(sample)
    limit = max(_LEAST_ROWS, _MAX_CELLS // len(standard.means))
    rows, codes = sample.then(standard).in_canonical_order(limit)
    # Constant columns would change the shrinkage, which goes by the mean variance.
    used = np.isfinite(standard.deviations) | np.isinf(standard.deviations).all()
    with one_blas_thread():
        axes = _axes(rows[:, used], codes)
    matrix = np.zeros((len(used), axes.shape[1]))
    matrix[used] = axes
    return standard, Linear(matrix)


def _axes(rows: np.ndarray, codes: np.ndarray) -> np.ndarray:
    _, codes, sizes = np.unique(codes, return_inverse=True, return_counts=True)
    rows = rows - rows.mean(axis=0)
    sums = np.add.reduceat(rows[np.argsort(codes, kind="stable")], np.cumsum(sizes) - sizes)
    means = sums / sizes[:, None]
    spreads = np.sqrt((rows - means[codes]).var(axis=0) + _SPREAD_FLOOR)
    rows, means = rows / spreads, means / spreads

    # With more columns than rows, work in the span of the rows: it holds all their differences.
    span = np.linalg.qr(rows.T)[0] if rows.shape[1] > len(rows) else None
    if span is not None:
        rows, means = rows @ span, means @ span

    whitening = _whitening(rows - means[codes])
    means = means @ whitening * np.sqrt(sizes / len(rows))[:, None]
    separations, turn = np.linalg.eigh(means.T @ means)
    axes = whitening @ (turn * np.sqrt(separations.clip(0) + _AXIS_FLOOR))[:, ::-1]
    return np.asarray((axes if span is None else span @ axes) / spreads[:, None])


def _whitening(residuals: np.ndarray) -> np.ndarray:
    from sklearn.covariance import ledoit_wolf_shrinkage  # slow to import, and rarely needed

    variances, axes = np.linalg.eigh(residuals.T @ residuals / len(residuals))
    if variances.mean() < 1e-12:  # every class is one point
        return np.eye(len(axes))
    shrinkage = np.clip(ledoit_wolf_shrinkage(residuals, assume_centered=True), 0, 1)
    kept = (1 - shrinkage) * (1 - _FURTHER_SHRINKAGE)
    return np.asarray(axes / np.sqrt(kept * variances + (1 - kept) * variances.mean()))
