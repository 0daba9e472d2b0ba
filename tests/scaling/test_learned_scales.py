"""`lda` and `kernel`: what they learn, on awkward data, in any order of rows."""

import pickle

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from threadpoolctl import threadpool_limits

import nearkin as nk
from nearkin.scaling.kernel import _slopes
from nearkin.scaling.steps import ClassCoordinates

LEARNED = pytest.mark.parametrize("scale", ["lda", "kernel"])


def one_telling_column(rows, columns=20, seed=0):
    rng = np.random.default_rng(seed)
    X, y = rng.normal(size=(rows, columns)), np.arange(rows) % 2
    X[:, 0] += 4 * y
    return X, y


def accuracy(scale, X, y):
    half = len(y) // 2
    return nk.NeighborClassifier(scale=scale).fit(X[:half], y[:half]).score(X[half:], y[half:])


@LEARNED
def test_noise_columns_lose_their_weight(scale):
    X, y = one_telling_column(600, 40)
    assert accuracy(scale, X, y) > 0.95 > 0.9 > accuracy("standard", X, y)


def test_lda_sees_through_shared_noise():
    rng, y = np.random.default_rng(0), np.arange(400) % 2
    X = 100 * rng.normal(size=(400, 1)) + rng.normal(size=(400, 6)) + 12 * np.outer(y, [1, -1] * 3)
    X = np.hstack([X, rng.normal(size=(400, 2))])
    assert accuracy("lda", X, y) > accuracy("standard", X, y) + 0.05


def test_kernel_parts_classes_whose_means_agree():
    rng, y = np.random.default_rng(0), np.arange(800) % 2
    X = rng.normal(size=(800, 20)) * (1 + y[:, None])
    assert accuracy("kernel", X, y) > 0.9 > 0.75 > accuracy("lda", X, y)


def test_slopes_are_those_of_refitting_without_each_row():
    rng = np.random.default_rng(0)
    points, targets = rng.normal(size=(25, 3)), rng.normal(size=(25, 2))

    def log_error(logs):
        weighted = points * np.exp((logs[:3] + logs[3]) / 2)
        table = 1 / (1 + np.square(weighted[:, None] - weighted).sum(axis=2))
        total = 0
        for row in range(25):
            rest = np.arange(25) != row
            system = table[rest][:, rest] + 0.3 * np.exp(logs[4]) * np.eye(24)
            guess = table[row, rest] @ np.linalg.solve(system, targets[rest])
            total += np.square(guess - targets[row]).sum()
        return np.log(total)

    expected = [(log_error(step) - log_error(-step)) / 2e-5 for step in 1e-5 * np.eye(5)]
    assert_allclose(_slopes(points, targets, 0.3), expected, atol=1e-4)


def test_class_coordinates_follow_their_formula():
    rng = np.random.default_rng(0)
    rows, landmarks = rng.normal(size=(130, 6)), rng.normal(size=(11, 6))
    relevance, weights = rng.random(2), rng.random(6)
    coefficients = rng.normal(size=(11, 3))
    squares = np.square(rows[:, None] * weights - landmarks).sum(axis=2)
    expected = np.hstack([rows[:, :2] * relevance, 1 / (1 + squares) @ coefficients])
    step = ClassCoordinates(relevance, weights, landmarks, coefficients)
    assert_allclose(step(rows), expected, atol=1e-12)


@LEARNED
def test_distances_ignore_row_order_batches_threads_and_sparsity(scale):
    X, y = one_telling_column(400)
    X[np.abs(X) < 0.3] = 0
    Q, order = one_telling_column(30, seed=1)[0], np.random.default_rng(0).permutation(400)
    model = nk.NeighborClassifier(scale=scale)
    expected = model.fit(X, y).kneighbors(Q)[0]
    assert_array_equal(np.vstack([model.kneighbors([row])[0] for row in Q]), expected)
    assert_array_equal(model.fit(X[order], y[order]).kneighbors(Q)[0], expected)
    assert_array_equal(model.fit(sparse.csr_array(X), y).kneighbors(Q)[0], expected)
    with threadpool_limits(1):
        assert_array_equal(model.set_params(n_jobs=1).fit(X, y).kneighbors(Q)[0], expected)


@LEARNED
def test_left_out_scores_of_random_labels_are_chance(scale):
    X, y = np.random.default_rng(0).normal(size=(100, 500)), np.arange(100) % 2
    model = nk.NeighborClassifier(scale=scale).fit(X, y)
    assert model.score(X, y) > 0.9
    assert model.score(None, y) < 0.65


@LEARNED
def test_constant_columns_change_no_answer(scale):
    X, y = one_telling_column(200, 4)
    padded = np.hstack([X, np.full((200, 3), 0.1)])
    model = nk.NeighborClassifier(scale=scale).fit(padded, y)
    assert model.score(None, y) > 0.93
    expected = model.kneighbors(padded)[0]
    padded[:, 4:] = 1e6
    assert_array_equal(model.kneighbors(padded)[0], expected)


@LEARNED
@pytest.mark.parametrize(
    ("X", "y"),
    [
        ([[1.0, 2.0]], [0]),
        ([[0.0], [1.0]], [0, 1]),
        ([[0.0], [1.0], [3.0]], [7, 7, 7]),
        (np.eye(4, 50), [0, 1, 2, 3]),
        (np.repeat(np.eye(3), 4, axis=0), np.repeat([0, 1, 2], 4)),
        ([[0, 1e140], [1e-140, 0], [2e-140, 1], [3e-140, 2]], [0, 1, 1, 2]),
    ],
    ids=["one row", "two rows", "one class", "one-row classes", "point classes", "extremes"],
)
def test_awkward_data_is_recalled(scale, X, y):
    model = nk.NeighborClassifier(1, scale=scale).fit(X, y)
    assert_array_equal(model.predict(X), y)
    assert not model.kneighbors(X)[0].any()


@LEARNED
def test_identical_rows_tie(scale):
    model = nk.NeighborClassifier(4, scale=scale).fit(np.ones((4, 3)), [0, 1, 0, 1])
    assert model.decide([[1, 2, 3]]).reason[0] == "tie"


@LEARNED
def test_a_pickle_holds_only_the_arrays(scale):
    X, y = one_telling_column(60)
    model = nk.NeighborClassifier(scale=scale).fit(X, y)
    pickled = pickle.dumps(model)
    assert b"Product" not in pickled
    assert_array_equal(pickle.loads(pickled).kneighbors(X)[0], model.kneighbors(X)[0])
