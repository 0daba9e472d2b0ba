import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import sparse

import nearkin as nk
from nearkin.scaling.leverage import stretch_without_itself
from nearkin.scaling.steps import Standard, apply_steps


def mean_square_distance(row, others, scaled_by):
    deviations = scaled_by.std(axis=0)
    used = deviations > 0
    return np.square((others - row)[:, used] / deviations[used]).sum(axis=1).mean()


@pytest.mark.parametrize("form", [np.asarray, sparse.csr_array])
def test_the_stretch_is_that_of_refitting_without_each_row(form):
    X = np.random.default_rng(0).poisson(0.2, (12, 80)).astype(float)
    X[:, 0] = 3
    scale = Standard(X.mean(axis=0), np.where(X.std(axis=0) > 0, X.std(axis=0), np.inf))
    rests = [np.delete(X, at, axis=0) for at in range(12)]
    expected = [
        mean_square_distance(row, rest, rest) / mean_square_distance(row, rest, X)
        for row, rest in zip(X, rests, strict=True)
    ]
    assert_allclose(
        stretch_without_itself(apply_steps((scale,), form(X)), scale, 12) ** 2, expected
    )


def test_novelty_flags_its_share_among_far_more_columns_than_rows():
    def far(seed):
        X = np.random.default_rng(seed).lognormal(size=(160, 600))
        model = nk.NeighborClassifier(scale="standard", calibrate=True)
        verdicts = model.fit(X[:59], np.arange(59) % 2).decide(X[59:], novelty=0.1)
        return np.mean(verdicts.reason == "far")

    assert np.mean([far(seed) for seed in range(20)]) == pytest.approx(0.1, abs=0.03)
