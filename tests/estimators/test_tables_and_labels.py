"""Frames, memory maps, gaps, scalings, kinds of label, and rows added later."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import METRICS, Oracle
from scipy import sparse

import nearkin as nk

FRAMES = pytest.mark.parametrize("frame", [pd.DataFrame, pl.DataFrame], ids=["pandas", "polars"])


def nearest(X, y, **params):
    return nk.NeighborClassifier(1, **params).fit(X, list(y))


@FRAMES
@pytest.mark.parametrize("query_frame", [pd.DataFrame, pl.DataFrame])
def test_frames_are_matched_by_name(frame, query_frame):
    model = nearest(frame({"u": [0, 9], "v": [9.0, 0.0]}), "ab")
    assert model.predict(query_frame({"v": [8], "u": [1]})) == ["a"]
    assert model.predict(query_frame({"id": ["x"], "v": [8], "u": [1]})) == ["a"]
    model.partial_fit(query_frame({"v": [50], "u": [0]}), ["c"])
    assert model.predict([[0, 49]]) == ["c"]
    with pytest.raises(ValueError, match="'v'"):
        model.predict(query_frame({"u": [1], "w": [8]}))


def test_a_pandas_index_does_not_reorder_labels():
    table = pd.DataFrame({"u": [0, 9, 20], "label": list("abc")}, index=[2, 0, 1])
    model = nk.NeighborClassifier(1).fit(table[["u"]], table["label"])
    assert_array_equal(model.predict(table[["u"]]), list("abc"))


@pytest.mark.parametrize("dtype", ["Int64", "Float32", "boolean", "float64[pyarrow]", object])
def test_nullable_pandas_columns(dtype):
    table = pd.DataFrame({"u": pd.array([1, None, 1, 0], dtype), "v": [0, 10, 20, 30]})
    with pytest.raises(ValueError, match=r"row 1, column 0 \('u'\)"):
        nearest(table, "abcd")
    assert nearest(table, "abcd", missing="median").kneighbors([[1, 10]])[0] == 0


@pytest.mark.parametrize("form", [np.array, sparse.csr_array, pd.DataFrame, pl.DataFrame])
@pytest.mark.parametrize("gap", [np.nan, np.inf, -np.inf])
def test_gaps_take_the_training_median(form, gap):
    X = np.array([[0, 0, gap], [10, gap, gap], [20, 4, gap], [30, 100, gap]])
    model = nearest(form(X), "abcd", missing="median")
    queries = form(np.array([[10, 4, 77], [10, gap, 0], [gap, gap, gap], [gap, gap, 5]]))
    assert_array_equal([found[:2] for found in model.kneighbors(queries)], [[[0]] * 2, [[1]] * 2])
    assert_array_equal(model.decide(queries).reason, ["", "", "no data", "no data"])
    assert_array_equal(X[:, 2], [gap] * 4)


@pytest.mark.parametrize(("scale", "label"), [(None, "b"), ("standard", "a"), ("rank", "a")])
@pytest.mark.parametrize("unit", [1e13, 1e140])
def test_scaling_tames_a_runaway_column(scale, label, unit):
    X = np.array([[0, 0, 0], [2, 0, 0], [1, 1, 1], [3, 1, 1]]) * [unit, 1, 1]
    assert nearest(X, "aabb", scale=scale).predict([[unit, 0, 0]]) == [label]


@pytest.mark.parametrize("scale", ["standard", "rank", "lda"])
@pytest.mark.parametrize("unit", [1e-18, 1e-200, 1e200])
def test_a_scaled_column_counts_the_same_in_any_unit(scale, unit):
    X = np.array([[0, 1], [2, 1], [1, 3], [3, 3]]) * [1, unit]
    model = nearest(X, "aabb", scale=scale)
    assert_array_equal(model.predict([[1, unit], [2, 3 * unit]]), ["a", "b"])


@pytest.mark.parametrize("scale", ["standard", "rank", "lda"])
@pytest.mark.parametrize("constant", [0, 0.1, 1e200])
def test_a_constant_column_does_no_harm(scale, constant):
    X, y = np.random.default_rng(0).normal(size=(60, 3)), np.arange(60) % 2
    X[:, 1] += 2 * y
    padded = np.column_stack([X, np.full(60, constant)])
    plain = nearest(X[:40], y[:40], scale=scale).kneighbors(X[40:])
    assert_allclose(nearest(padded[:40], y[:40], scale=scale).kneighbors(padded[40:]), plain, 1e-9)


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize(
    "labels",
    [
        np.array(["oak", "elm", "ash"]),
        np.array(["oak", "", "ясень"], object),
        np.array([2**62 + 1, 2**62, -5]),
        np.array([2**64 - 1, 7, 0], np.uint64),
        np.array([True, False, False]),
        np.array([3.0, -1.0, 1e10]),
        np.array(["1", "01", "unknown"]),
        pd.Categorical(["oak", "elm", "ash"], ["unseen", "oak", "elm", "ash"]),
        pd.array([3, 1, 2], "Int64"),
        pl.Series(["oak", "elm", "ash"], dtype=pl.Categorical),
    ],
    ids=lambda labels: str(labels.dtype),
)
def test_labels_come_back_as_given(labels, metric):
    X = np.array([[3, 0, 1], [2, 2, 5], [0, 9, 8]])
    predicted = nk.NeighborClassifier(1, metric=metric).fit(X, labels).predict(X)
    assert_array_equal(predicted, np.asarray(labels), strict=True)


def test_text_labels_under_manhattan():
    X, y = [[3, 0], [2, 2], [9, 9]], ["oak", "elm", "ash"]
    assert nearest(X, y, metric="manhattan").predict([[0, 0]]) == ["oak"]
    assert nk.KNeighborsClassifier(1, algorithm="brute", p=1).fit(X, y).predict([[0, 0]]) == ["oak"]


@pytest.mark.parametrize("count", [30, 4000])
@pytest.mark.parametrize("form", ["array", "sparse", "frame", "writable map"])
def test_changing_the_inputs_after_fit_changes_nothing(tmp_path, count, form):
    rng = np.random.default_rng(0)
    cells = rng.normal(size=(count, 20))
    y, weights, groups = np.arange(count) % 3, np.ones(count), np.arange(count) // 2
    if form == "writable map":
        np.save(tmp_path / "rows.npy", cells)
        cells = np.load(tmp_path / "rows.npy", mmap_mode="r+")
    X = {"sparse": sparse.csr_array, "frame": pd.DataFrame}.get(form, np.asanyarray)(cells)
    Q = cells[:5] + 0.1
    expected = Oracle(cells, y).decide(Q).scores
    model = nk.NeighborClassifier().fit(X, y, weights, groups)
    for given in (X.data if form == "sparse" else cells, y, weights, groups):
        given[:] = 0
    assert_array_equal(model.decide(Q).scores, expected)


@pytest.mark.parametrize(
    "params",
    [{}, {"metric": "cosine"}, {"scale": "standard"}, {"rule": "pncn"}, {"missing": "median"}],
    ids=str,
)
def test_a_read_only_memory_map_gives_the_same_answers(tmp_path, params):
    X, y = np.random.default_rng(0).normal(size=(4000, 20)).astype(np.float32), np.arange(4000) % 3
    np.save(tmp_path / "rows.npy", X)
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    model = nk.NeighborClassifier(**params).fit(mapped[:3900], y[:3900])
    model.partial_fit(mapped[3900:3950], y[3900:3950])
    in_memory = nk.NeighborClassifier(**params).fit(X[:3950], y[:3950])
    assert_array_equal(model.decide(mapped[3950:]).scores, in_memory.decide(X[3950:]).scores)


@pytest.mark.parametrize("rule", ["knn", "pncn"])
def test_partial_fit_adds_a_class(rule):
    model = nearest([[0], [10]], "mz", rule=rule).partial_fit([[20]], ["added"])
    assert_array_equal(model.predict([[1], [9], [19]]), ["m", "z", "added"])


@pytest.mark.parametrize(
    "params",
    [
        {"rule": "distance", "class_weight": "balanced"},
        {"rule": "kncn"},
        {"rule": "pncn"},
        {"rule": "lmpnn", "metric": "cosine"},
        {"scale": "standard", "missing": "median"},
        {"scale": "lda"},
        {"calibrate": True},
    ],
    ids=str,
)
def test_rows_added_to_a_large_model_give_the_result_of_one_fit(params):
    rng = np.random.default_rng(0)
    X, y = rng.integers(4, size=(1300, 5)).astype(float), rng.integers(1, 4, size=1300)
    y[-20:-10], groups = 0, rng.integers(400, size=1300)
    model = nk.NeighborClassifier(**params)
    for rows in np.split(np.arange(1300), [1250, 1251, 1285]):
        model.partial_fit(X[rows], y[rows], groups=groups[rows])
    at_once = nk.NeighborClassifier(**params).fit(X, y, groups=groups)
    for queries in (X[-30:] + 0.5, None):
        assert_allclose(model.predict_proba(queries), at_once.predict_proba(queries), rtol=1e-12)
        assert_array_equal(model.kneighbors(queries), at_once.kneighbors(queries))


def test_added_rows_keep_a_wider_dtype():
    model = nk.NeighborClassifier(1).fit(np.zeros((4000, 20), np.uint8), np.zeros(4000, int))
    model.partial_fit(np.full((600, 20), -0.5), np.ones(600, int))
    assert_array_equal(model.kneighbors(np.full((1, 20), -0.5)), [[[0]], [[4000]]])


def test_added_labels_of_another_dtype_round_no_label():
    model = nk.NeighborClassifier(1).fit([[0], [1]], [2**62, 2**62 + 1])
    model.partial_fit([[2]], np.array([5], np.uint64))
    assert model.predict([[0], [1], [2]]).tolist() == [2**62, 2**62 + 1, 5]


@pytest.mark.parametrize(
    "model",
    [nk.NeighborClassifier(3), nk.NeighborClassifierCV("knn", 3, [None], "euclidean")],
    ids=["fixed", "tuned"],
)
def test_a_weighted_class_may_come_in_a_later_batch(model, tmp_path):
    X, y = np.arange(8.0)[:, None], list("aaabbbcc")
    model.set_params(class_weight={"a": 2, "c": 7})
    with pytest.raises(ValueError, match="class_weight names 'c'"):
        model.fit(X[:6], y[:6])
    model.partial_fit(X[:6], y[:6]).save(tmp_path / "model.kin")
    model = nk.load(tmp_path / "model.kin").partial_fit(X[6:], y[6:])
    assert model.decide([[2.1], [5.1]]).scores.tolist() == [[4, 1, 0], [0, 2, 7]]
