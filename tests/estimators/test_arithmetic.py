"""No offset, range, dtype, layout or batch size changes a neighbour or a distance."""

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import METRICS, Oracle
from scipy import sparse

import nearkin as nk

SIZES = pytest.mark.parametrize("count", [40, 4000], ids=["small", "indexed"])


def neighbors(X, Q, k=3, **params):
    return nk.NeighborClassifier(k, **params).fit(X, np.arange(np.shape(X)[0]) % 2).kneighbors(Q)


def assert_as_oracle(found, X, Q, k=3, **params):
    distances, rows = Oracle(X, np.zeros(np.shape(X)[0]), k, **params).kneighbors(Q)
    assert_array_equal(found[1], rows)
    assert_array_equal(found[0], distances)


def integers(count, width=20, high=100):
    return np.random.default_rng(count).integers(high, size=(count, width)).astype(float)


@SIZES
@pytest.mark.parametrize("offset", [1.7e9, -4e15])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
def test_an_offset_changes_nothing(count, offset, metric):
    X, Q = integers(count), integers(5)
    assert_as_oracle(neighbors(X + offset, Q + offset, metric=metric), X, Q, metric=metric)


def test_timestamps_a_second_apart():
    X, Q = np.full((2, 4, 20), 1.7e9)
    X[:, 0] += [0, 3, 7, 12]
    Q[:, 0] += [1, 4, 8, 11]
    assert_array_equal(neighbors(X, Q, 1), [[[1]] * 4, [[0], [1], [2], [3]]])


@pytest.mark.parametrize("batch", [1, 20, 2500])
def test_three_close_rows_far_from_the_origin_in_any_batch(batch):
    X = np.full((3, 64), 30000, np.float32)
    X[:, :2] += [[9, 0], [3, 4], [1, 0]]
    found = neighbors(X, np.full((batch, 64), 30000, np.float32))
    assert_array_equal(found, [[[1, 5, 9]] * batch, [[2, 1, 0]] * batch])


@pytest.mark.parametrize("rule", ["softmax", "kncn", "pncn", "lmpnn"])
@pytest.mark.parametrize("scale", [None, "lda"])
def test_neither_batch_nor_threads_change_a_bit(rule, scale):
    rng = np.random.default_rng(0)
    X, Q = np.split(rng.normal(1000, size=(3600, 24)).astype(np.float32), [3000])
    model = nk.NeighborClassifier(rule=rule, scale=scale, n_jobs=3).fit(X, np.arange(3000) % 3)
    together = model.decide(Q).scores
    model.set_params(n_jobs=1).fit(X, np.arange(3000) % 3)
    for batch in (slice(0, 1), slice(5, 12), slice(400, 600)):
        assert_array_equal(model.decide(Q[batch]).scores, together[batch])


@SIZES
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("scale", [None, "standard"])
def test_a_copy_of_a_row_is_at_zero(count, metric, scale):
    X = np.random.default_rng(0).normal(50, size=(count, 20)).astype(np.float32)
    distances, rows = neighbors(X, X[:30].astype(float), 1, metric=metric, scale=scale)
    assert not distances.any()
    assert_array_equal(rows[:, 0], np.arange(30))


def test_an_outlier_does_not_blur_two_near_rows():
    found = neighbors([[1 + 2**-30], [1], [1e12]], [[0]])
    assert_array_equal(found, [[[1, 1 + 2**-30, 1e12]], [[1, 0, 2]]])


@SIZES
@pytest.mark.parametrize("outlier", [1e12, 1e40, 1e149])
@pytest.mark.parametrize("width", [2, 20])
def test_outliers_among_rows_and_queries(count, outlier, width):
    X, Q = 1 + integers(count, width) * 2**-40, 1 + integers(5, width) * 2**-40
    X[7], X[9, 0], Q[0, 1] = outlier, -outlier, outlier
    assert_as_oracle(neighbors(X, Q), X, Q)


@SIZES
@pytest.mark.parametrize("unit", [1e-140, 1e-42, 1e38, 1e140])
@pytest.mark.parametrize("metric", ["euclidean", "manhattan"])
def test_units_beyond_the_range_of_float32(count, unit, metric):
    X, Q = integers(count) * unit, integers(5) * unit
    assert_as_oracle(neighbors(X, Q, metric=metric), X, Q, metric=metric)


@pytest.mark.parametrize("unit", [1e-300, 1e300])
@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_angles_do_not_depend_on_the_unit(unit, metric):
    X, Q = integers(40), integers(5)
    assert_allclose(neighbors(X * unit, Q, metric=metric), neighbors(X, Q, metric=metric), 1e-13)


@SIZES
@pytest.mark.parametrize("shared", [1e200, -1.7e308])
def test_a_huge_shared_column_adds_nothing(count, shared):
    X, Q = integers(count) / 8, integers(5) / 8
    X[:, 0] = Q[:, 0] = shared
    assert_as_oracle(neighbors(X, Q), X[:, 1:], Q[:, 1:])


@pytest.mark.parametrize("unit", [1e151, 1e-160])
def test_a_spread_that_float64_cannot_square_is_refused(unit):
    with pytest.raises(ValueError, match="rescale"):
        neighbors(integers(9) * unit, integers(2) * unit)


@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize("scale", ["standard", "lda", "kernel"])
@pytest.mark.parametrize("unit", [1e-320, 5e307])
def test_a_column_at_the_ends_of_float64_is_refused_or_ranked(scale, unit):
    X, y = np.array([[0, 1], [1, 0], [2, 0], [3, 1]]) * [unit, 1], [0, 0, 1, 1]
    with pytest.raises(ValueError, match="rescale it, or use scale='rank'"):
        nk.NeighborClassifier(1, scale=scale).fit(X, y)
    ranked = nk.NeighborClassifier(1, scale="rank").fit(X, y)
    np.testing.assert_allclose(ranked.kneighbors()[0][:, 0], np.sqrt([5, 1, 1, 5]) / 3)


def test_the_median_of_huge_cells_does_not_overflow():
    model = nk.NeighborClassifier(1, scale="rank", missing="median")
    model.fit([[1e308], [1.2e308], [1.4e308], [1.6e308]], [0, 0, 1, 1])
    np.testing.assert_allclose(model.kneighbors([[np.nan]], 2)[0], [[1 / 6, 1 / 6]])


@pytest.mark.parametrize("dtype", ["f2", "u1", "i2", "u2", "i4", "u8", "f4", ">f8", "g", "O"])
def test_small_dtypes_neither_wrap_nor_overflow(dtype):
    X, Q = np.array([[0, 0], [183, 244], [120, 160]], dtype), np.array([[180, 240]], dtype)
    assert_array_equal(neighbors(X, Q), [[[5, 100, 300]], [[1, 2, 0]]])


@pytest.mark.parametrize("dtype", ["?", "i1", "u1", "i2", "u2", "i8", "f2", "f4", ">f4"])
def test_large_tables_of_every_dtype_use_its_whole_range(dtype):
    bounds = np.iinfo(dtype) if np.dtype(dtype).kind in "iu" else np.finfo("f2")
    low, high = (
        (0, 2) if dtype == "?" else (max(int(bounds.min), -(2**40)), min(int(bounds.max), 2**40))
    )
    X, Q = np.split(np.random.default_rng(0).integers(low, high, (4005, 20)).astype(dtype), [4000])
    assert_as_oracle(neighbors(X, Q), X, Q)
    assert_as_oracle(neighbors(X, Q + 0.25), X, Q + 0.25)


@SIZES
@pytest.mark.parametrize(
    "layout",
    [
        np.asfortranarray,
        lambda rows: rows[::-1, ::-1].copy()[::-1, ::-1],
        lambda rows: np.repeat(rows, 2, axis=1)[:, ::2],
        lambda rows: np.frombuffer(b"." + rows.tobytes(), offset=1).reshape(rows.shape),
        np.ndarray.tolist,
        np.ma.masked_invalid,
        lambda rows: sparse.csr_matrix(rows).todense(),
    ],
    ids=["by columns", "reversed", "strided", "unaligned", "lists", "masked", "matrix"],
)
def test_every_memory_layout(count, layout):
    X, Q = integers(count), integers(5)
    assert_as_oracle(neighbors(layout(X), layout(Q)), X, Q)


@pytest.mark.parametrize("form", ["csr", "csc", "coo", "dok", "lil", "bsr", "dia"])
@pytest.mark.parametrize("kind", ["array", "matrix"])
def test_every_sparse_format(form, kind):
    make = getattr(sparse, f"{form}_{kind}")
    X, Q = np.array([[0, 0], [3, 0], [0, 8]]), np.array([[6, 0]])
    for rows, queries in [(make(X), make(Q)), (make(X), Q), (X, make(Q))]:
        assert_array_equal(neighbors(rows, queries), [[[3, 6, 10]], [[1, 0, 2]]])


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("index", [np.int32, np.int64])
def test_sparse_rows_with_repeated_unsorted_and_zero_entries(metric, index):
    data, columns = np.array([1.0, 2, 4, 0, 5, -5, 7]), np.array([2, 0, 2, 1, 1, 1, 0], index)
    X = sparse.csr_array((data.copy(), columns.copy(), np.array([0, 3, 4, 6, 7], index)))
    assert_as_oracle(neighbors(X, X, metric=metric), X, X, metric=metric)
    assert_array_equal([X.data, X.indices], [data, columns])


@pytest.mark.parametrize("rule", ["knn", "pncn", "lmknn"])
def test_sparse_rows_too_wide_to_be_made_dense(rule):
    narrow, y = integers(3000, 6, high=3), np.arange(3000) % 3
    cells = sparse.coo_array(narrow)
    wide = sparse.csr_array((cells.data, (cells.row, cells.col * 10**6)), shape=(3000, 10**7))
    scores = nk.NeighborClassifier(rule=rule, metric="cosine").fit(wide, y).decide(wide[:4]).scores
    assert_allclose(scores, Oracle(narrow, y, rule=rule, metric="cosine").decide(narrow[:4]).scores)


@pytest.mark.parametrize(
    ("metric", "flat"), [("cosine", 0), ("correlation", 5), ("correlation", 0.1)]
)
def test_a_flat_row_is_at_one_from_everything(metric, flat):
    X = np.array([[1, 0, -1], [flat] * 3])
    found = neighbors(X, [[-1, 0, 1], [flat] * 3], 2, metric=metric)
    assert_allclose(found, [[[1, 2], [1, 1]], [[1, 0], [0, 1]]], rtol=1e-15)


@pytest.mark.parametrize("metric", ["cosine", "correlation"])
def test_multiples_of_a_row_are_at_zero(metric):
    row = np.array([0.1, 0.7, 0.3, 1.9])
    assert not neighbors(np.outer([1, 3, 0.7], row), [row * 11], metric=metric)[0].any()


def wide_rows(shape, rng):
    if shape == "few columns matter":
        return rng.normal(size=(2300, 130)) * ([1000] * 3 + [1] * 127)
    if shape == "copies":
        return rng.normal(size=(40, 130))[rng.integers(40, size=2300)]
    return rng.normal(size=(8300, 6)) @ rng.normal(size=(6, 258)) + rng.normal(size=(8300, 258))


@pytest.mark.parametrize("shape", ["few columns matter", "copies", "few axes"])
@pytest.mark.parametrize("rule", ["distance", "pncn", "lmknn"])
def test_wide_float32_rows_under_cosine_answer_as_float64_ones_do(shape, rule):
    rows = wide_rows(shape, np.random.default_rng(0)).astype(np.float32)
    rows[[3, -1]], rows[4], rows[5] = 0, rows[4] * 1e-40, rows[5] * 1e30
    X, Q, y = rows[:-20], rows[-20:], np.arange(len(rows) - 20) % 2
    model = nk.NeighborClassifier(3, rule=rule, metric="cosine")
    expected = model.fit(X.astype(float), y).decide(Q).scores, *model.kneighbors(Q)
    found = model.fit(X, y).decide(Q).scores, *model.kneighbors(Q)
    in_two_parts = model.fit(X[:-9], y[:-9]).partial_fit(X[-9:], y[-9:]).decide(Q).scores
    for left, right in zip((*found, in_two_parts), (*expected, expected[0]), strict=True):
        assert_array_equal(left, right)


@pytest.mark.parametrize("rule", ["knn", "pncn"])
def test_a_power_so_small_that_its_root_overflows(rule):
    model = nk.NeighborClassifier(1, rule=rule, metric="minkowski", p=0.001)
    assert model.fit([[0, 0, 0], [1, 1, 1]], [0, 1]).kneighbors([[0, 0, 1]])[0] == 1
    with pytest.raises(ValueError, match="use a larger p"):
        model.predict([[2, 2, 2]])
