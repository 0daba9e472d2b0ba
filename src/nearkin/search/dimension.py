"""How many real dimensions rows have, even where they bend through many columns."""

import numpy as np

from nearkin.search.direct import DirectIndex
from nearkin.search.matrices import dense, spread_sample
from nearkin.search.request import Members, Request, Space

_ROWS = 1024
_PROBES = 32
_NEIGHBOURS = 8


def local_dimension(space: Space, rows: np.ndarray) -> float:
    """In d dimensions the rows within a radius grow as its d-th power. Judged on a sample."""
    sample = spread_sample(rows, _ROWS)
    probes = spread_sample(sample, _PROBES)
    itself = probes[:, None].astype(np.int64)
    request = Request.plain(space.metric, dense(space.points[probes]), _NEIGHBOURS, taken=itself)
    found = DirectIndex(space, Members(sample, np.array([0, len(sample)]))).search(request)
    keys = found.keys[found.starts[:-1, None] + np.arange(_NEIGHBOURS)]
    logs = np.log(keys + 1e-300) / space.metric.norm.p
    return float(1 / (np.mean(logs[:, -1:] - logs[:, :-1]) + 1e-9))
