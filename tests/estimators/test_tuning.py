"""`NeighborClassifierCV` scores each setting as that classifier would, and becomes the best."""

import pickle
from contextlib import contextmanager

import numpy as np
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import sparse
from scipy.stats import rankdata
from sklearn.base import clone
from sklearn.metrics import balanced_accuracy_score, f1_score, make_scorer, roc_auc_score

import nearkin as nk
from nearkin.estimators.tuning import rounds
from nearkin.neighborhoods.block import Block
from nearkin.rules import RULES
from nearkin.runtime.progress import listening

rng = np.random.default_rng(0)
Y = rng.permutation(np.repeat([0, 1, 2], [45, 30, 15]))
X = (rng.normal(size=(90, 4)) + np.outer(Y, [1.5, 1, 0, 0])) * [1, 2, 30, 1]
Q = X[:20] + rng.normal(size=(20, 4))
GROUPS, WEIGHTS = np.arange(90) // 3, rng.uniform(0.5, 2, 90)
FEW = {"rules": ["knn", "dudani"], "n_neighbors": [1, 4], "metrics": ["euclidean"]}


def refitted(model, X, y, **extra):
    shared = {"missing": model.missing, "class_weight": model.class_weight}
    for params in model.cv_results_["params"]:
        yield nk.NeighborClassifier(**params, **shared).fit(X, y, **extra)


@pytest.mark.parametrize("groups", [None, GROUPS], ids=["rows", "groups"])
def test_scores_are_each_classifiers_own(groups):
    model = nk.NeighborClassifierCV(RULES, [1, 4], [None, "lda"], ["euclidean", "cosine"])
    results = model.fit(X.round(), Y, groups=groups).cv_results_
    expected = [it.score(None, Y) for it in refitted(model, X.round(), Y, groups=groups)]
    assert len(expected) == 8 * len(RULES)
    assert_allclose(results["mean_test_score"], expected)
    assert_array_equal(results["rank_test_score"], rankdata(-np.array(expected), "min"))
    assert model.best_score_ == max(expected) == expected[model.best_index_]
    assert model.best_params_ == results["params"][model.best_index_]


@pytest.mark.parametrize(
    ("scoring", "score"),
    [
        ("balanced_accuracy", lambda it, y: balanced_accuracy_score(y, it.predict(None))),
        ("f1", lambda it, y: f1_score(y, it.predict(None))),
        ("roc_auc", lambda it, y: roc_auc_score(y, it.predict_proba(None)[:, 1])),
        (make_scorer(f1_score, pos_label=0), lambda it, y: f1_score(1 - y, 1 - it.predict(None))),
    ],
)
def test_scorers(scoring, score):
    y = (Y == 2).astype(int)
    model = nk.NeighborClassifierCV(["knn", "pncn"], [1, 4], ["rank", "lda"], "euclidean", scoring)
    expected = [score(it, y) for it in refitted(model.fit(X, y), X, y)]
    assert_allclose(model.cv_results_["mean_test_score"], expected)


def test_weights_count_in_votes_and_scores():
    weights = np.where(np.arange(90) < 9, 0, WEIGHTS)
    model = nk.NeighborClassifierCV(**FEW, scales=["standard"]).fit(X, Y, weights)
    expected = [it.score(None, Y, weights) for it in refitted(model, X, Y, sample_weight=weights)]
    assert_allclose(model.cv_results_["mean_test_score"], expected)


def test_weights_leave_only_votes_among_the_default_rules():
    model = nk.NeighborClassifierCV(class_weight="balanced").fit(X, Y)
    assert set(model.cv_results_["param_rule"]) == {"knn", "distance", "dudani"}
    assert model.best_score_ == pytest.approx(balanced_accuracy_score(Y, model.predict(None)))
    with pytest.raises(ValueError, match="sample_weight"):
        nk.NeighborClassifierCV(["knn", "pncn"]).fit(X, Y, WEIGHTS)


@pytest.mark.parametrize("scales", [None, ["kernel"]])
def test_it_acts_as_the_winner_also_when_saved(scales, tmp_path):
    model = nk.NeighborClassifierCV(scales=scales).fit(X, Y)
    winner = nk.NeighborClassifier(**model.best_params_).fit(X, Y)
    assert_array_equal(model.decide(Q).scores, winner.decide(Q).scores)
    assert_array_equal(model.kneighbors(Q), winner.kneighbors(Q))
    assert model.score(None, Y) == model.best_score_
    model.save(tmp_path / "model.kin")
    for copy in nk.load(tmp_path / "model.kin"), pickle.loads(pickle.dumps(model)):
        assert_array_equal(copy.predict_proba(Q), model.predict_proba(Q))
        assert_array_equal(copy.predict_set(Q), model.predict_set(Q))
        assert copy.get_params() == model.get_params()
        assert copy.best_params_ == model.best_params_
        assert copy.cv_results_["params"] == model.cv_results_["params"]


@pytest.mark.parametrize("groups", [None, GROUPS], ids=["rows", "groups"])
def test_one_search_serves_tuning_and_calibration(groups, monkeypatch):
    searched, ask = [], Block.ask

    def counting(block, *arguments, **given):
        searched.append(len(block))
        return ask(block, *arguments, **given)

    monkeypatch.setattr(Block, "ask", counting)
    model = nk.NeighborClassifierCV("dudani", 4, "rank", "euclidean").fit(X, Y, groups=groups)
    assert sum(searched) == len(X)
    alone = nk.NeighborClassifier(**model.best_params_, calibrate=True).fit(X, Y, groups=groups)
    assert_array_equal(model.predict_proba(Q), alone.predict_proba(Q))


@pytest.fixture
def narrowing(monkeypatch):
    """Makes 90 rows count as large data."""
    for name, value in ("_SAMPLE_WORK", 1), ("_FINAL_WORK", 1), ("_LEAST_ROWS", 40):
        monkeypatch.setattr(rounds, name, value)


@pytest.mark.parametrize("large", [False, True])
def test_row_order_threads_and_format_change_nothing(large, request):
    if large:
        request.getfixturevalue("narrowing")
    rows, order = np.abs(X).round() % 3, rng.permutation(90)
    model = nk.NeighborClassifierCV(n_neighbors=[1, 5]).fit(rows, Y)
    for other in (
        clone(model).set_params(n_jobs=1).fit(rows[order], Y[order]),
        clone(model).fit(sparse.csr_array(rows), Y),
    ):
        assert other.best_params_ == model.best_params_
        assert_array_equal(*(it.cv_results_["mean_test_score"] for it in (other, model)))
        assert_allclose(other.predict_proba(Q), model.predict_proba(Q), atol=1e-9)


def test_large_data_is_narrowed_on_a_sample_with_progress(narrowing):
    tasks = {}

    @contextmanager
    def listener(description, total):
        steps = []
        yield steps.append
        tasks[description] = sum(steps) / total

    with listening(listener):
        model = nk.NeighborClassifierCV(n_neighbors=[1, 5]).fit(X, Y)
    among = model.cv_results_["n_training_rows"]
    assert {40, 90} <= set(among)
    assert among[model.best_index_] == 90
    assert model.best_score_ == model.cv_results_["mean_test_score"][among == 90].max()
    assert tasks["Narrowing the settings on a sample"] == tasks["Scoring the settings"] == 1


def test_groups_keep_copies_from_winning():
    rows, labels = np.repeat(X[:40], 3, axis=0), np.repeat(np.arange(40) % 2, 3)
    model = nk.NeighborClassifierCV(**FEW)
    assert model.fit(rows, labels).best_score_ == 1
    assert model.fit(rows, labels, groups=np.arange(120) // 3).best_score_ < 0.8


def test_frames_with_gaps():
    gappy = np.where(rng.random(X.shape) < 0.1, np.nan, X)
    frame = pl.DataFrame(gappy, schema=list("abcd"))
    model = nk.NeighborClassifierCV(missing="median").fit(frame, Y.astype(str))
    assert list(model.feature_names_in_) == list("abcd")
    assert_array_equal(model.predict(frame.select(list("dcba"))), model.predict(gappy))
    with pytest.raises(ValueError, match="NaN at row"):
        nk.NeighborClassifierCV().fit(frame, Y)


def test_partial_fit_tunes_once():
    model = nk.NeighborClassifierCV(**FEW).partial_fit(X[Y < 2], Y[Y < 2])
    picked = model.best_params_
    model.partial_fit(X[Y == 2], Y[Y == 2])
    assert model.best_params_ == picked
    whole = nk.NeighborClassifier(**picked).fit(X, Y)
    assert_array_equal(model.decide(Q).scores, whole.decide(Q).scores)


def test_word_counts_get_the_short_list_whether_sparse_or_dense():
    words = sparse.csr_array(np.random.default_rng(0).poisson(0.02, (60, 1000)))
    tried = [
        nk.NeighborClassifierCV(n_neighbors=3).fit(rows, Y[:60]).cv_results_["params"]
        for rows in (words, words.toarray())
    ]
    assert tried[0] == tried[1]
    assert {setting["scale"] for setting in tried[0]} == {None, "rank", "kernel"}


def test_k_beyond_the_rows_has_no_score():
    model = nk.NeighborClassifierCV("knn", [5, 6, 3], [None], "euclidean").fit(X[:6], Y[:6])
    assert np.isnan(model.cv_results_["mean_test_score"]).tolist() == [False, True, False]
    assert nk.NeighborClassifierCV().fit([[0], [1]], [0, 1]).predict([[0], [1]]).tolist() == [0, 1]


@pytest.mark.parametrize(
    ("arguments", "extra", "message"),
    [
        ({"rules": ["nearest"]}, {}, "rule must be"),
        ({"rules": []}, {}, "rules is empty"),
        ({"n_neighbors": [2.5]}, {}, "whole number"),
        ({"scales": ["pca"]}, {}, "scale must be"),
        ({"metrics": ["taxi"]}, {}, "metric must be"),
        ({"scoring": "best"}, {}, "scoring must be"),
        ({"rules": "knn", "n_neighbors": 90}, {}, "lower n_neighbors"),
        ({}, {"groups": np.zeros(90)}, "add rows or groups"),
    ],
)
def test_bad_arguments(arguments, extra, message):
    with pytest.raises(ValueError, match=message):
        nk.NeighborClassifierCV(**arguments).fit(X, Y, **extra)
