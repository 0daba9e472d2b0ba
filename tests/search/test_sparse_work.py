"""Work counters of the inverted lists."""

import numpy as np
import pytest
from scipy import sparse

from nearkin.search.inverted import InvertedIndex
from nearkin.search.metrics import Metric
from nearkin.search.request import Members, Request, Space


@pytest.mark.parametrize(
    ("metric", "share"), [("euclidean", 0.02), ("manhattan", 0.02), ("chebyshev", 0.15)]
)
def test_every_norm_has_a_filter(metric, share):
    rng, count = np.random.default_rng(0), 10_000
    cells = rng.lognormal(size=(count + 50, 200)) * (rng.random((count + 50, 200)) < 0.05)
    rows, queries = sparse.csr_array(cells[:count]), sparse.csr_array(cells[count:])
    space = Space(rows, Metric(metric, 200), np.empty((count, 0), np.int32))
    request = Request.plain(space.metric, queries, 10)
    members = Members(np.arange(count, dtype=np.int32), np.array([0, count]))
    InvertedIndex(space, members).search(request)
    assert request.work["survivors"] / 50 <= share * count
