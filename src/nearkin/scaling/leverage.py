"""How much a training row has drawn the `standard` scale towards itself.

With more columns than rows, distances differ so little that this alone sets new rows apart.
"""

import numpy as np

from nearkin.scaling.steps import Standard
from nearkin.search.matrices import Matrix, is_sparse


def stretch_without_itself(points: Matrix, scale: Standard, count: int) -> np.ndarray:
    """How much farther each of `count` rows lies from the others, under a scale of those alone.

    It is the ratio of the root mean square distances, which needs only the row's own scaled cells.
    """
    varying = np.isfinite(scale.deviations)
    if is_sparse(points):  # whose cells have not been shifted
        zero = -scale.means / scale.deviations
        of_zeros = _mean_squares(zero, count) * varying
        change = _mean_squares(points.data + zero[points.indices], count)
        change -= of_zeros[:, points.indices]
        rows = np.repeat(np.arange(points.shape[0]), np.diff(points.indptr))
        sums = np.array([np.bincount(rows, it, points.shape[0]) for it in change])
        sums = sums + of_zeros.sum(axis=1, keepdims=True)
    else:
        sums = np.array([(_mean_squares(row, count) * varying).sum(axis=1) for row in points]).T
    within, without = sums
    return np.sqrt(np.divide(without, within, out=np.ones(len(within)), where=without > 0.5))


def _mean_squares(cells: np.ndarray, count: int) -> np.ndarray:
    """A cell's mean squared difference from the others in its column: as scaled, and rescaled."""
    share = count / (count - 1)
    within = share * (cells * cells + 1)
    variance = share * (1 - cells * cells / (count - 1))
    # Where the others are all equal, their scale would drop the column.
    return np.array([within, within / np.where(variance > 1e-9, variance, np.inf)])
