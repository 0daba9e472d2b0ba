"""Putting points in an order in which each run of a few lies close together."""

import numpy as np

_SAMPLE = 12


def neighbourly_order(points: np.ndarray, run: int, lead: int = 0) -> np.ndarray:
    """Halve the points along their most varied column, and so on down to `run` of them.

    The first run is `lead` short.
    """
    count, width = points.shape
    if count + lead <= run or not count:
        return np.arange(count)
    size = run << ((lead + count - 1) // run).bit_length()
    # Padding sinks to the two ends, and lets each level be a table of equal parts.
    order = np.arange(-lead, size - lead).clip(-1, count).astype(np.int32)
    padded = np.empty((count + 2, width), np.float32)
    padded[:count], padded[count], padded[-1] = points, np.inf, -np.inf
    while size > run:
        parts = order[: -(-(lead + count) // size) * size].reshape(-1, size)
        sample = points.take(parts[:, :: size // _SAMPLE + 1].T, axis=0, mode="clip")
        sample -= sample.mean(axis=0)
        columns = np.einsum("ijk,ijk->jk", sample, sample).argmax(axis=1)
        keys = padded.take(parts * np.int64(width) + columns[:, None])
        size //= 2
        order = np.take_along_axis(parts, keys.argpartition(size, axis=1), axis=1).ravel()
    return np.asarray(order[(order >= 0) & (order < count)])
