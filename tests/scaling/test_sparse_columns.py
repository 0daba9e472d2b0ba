"""Medians and ranks of sparse columns, which are never made dense."""

import numpy as np
import pytest
from numpy.testing import assert_array_equal
from scipy import sparse

from nearkin.scaling.columns import MAX_KNOTS, fit_fill, fit_rank
from nearkin.scaling.sample import LocalSample
from nearkin.search.matrices import Stack


def sample(matrix):
    rows = np.arange(matrix.shape[0])
    return LocalSample(Stack([matrix]), rows, rows * 0)


def columns_of_every_density(rows):
    rng = np.random.default_rng(rows)
    cells = rng.normal(rng.integers(-3, 4, 40), size=(rows, 40)).round(3)
    return cells * (rng.random(cells.shape) < np.linspace(0, 1, 40))


@pytest.mark.parametrize("rows", [1, 2, 7, MAX_KNOTS, MAX_KNOTS + 1, 5000])
def test_ranks_equal_those_of_dense_columns(rows):
    X = columns_of_every_density(rows)
    for ours, dense in zip(fit_rank(sample(sparse.csr_array(X))), fit_rank(sample(X)), strict=True):
        assert_array_equal(ours, dense)


@pytest.mark.parametrize("rows", [6, 7, 100])
@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_medians_equal_numpys(rows, form):
    X = columns_of_every_density(rows)
    X[:2, ::3] = np.nan
    assert_array_equal(fit_fill(sample(form(X))).medians, np.nanmedian(X, axis=0))
