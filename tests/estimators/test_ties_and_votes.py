"""Worked examples of ties, weights and rows left out, with values found by hand."""

from itertools import permutations

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from oracle import CLASS_RULES, RULES, VOTE_RULES, Oracle

import nearkin as nk

ORIGIN = [[0.0]]


def on_a_line(places, labels, k=1, *, groups=None, sample_weight=None, **params):
    X = np.array(places, float)[:, None]
    return nk.NeighborClassifier(k, **params).fit(X, list(labels), sample_weight, groups)


def assert_scores(model, expected, queries=ORIGIN):
    assert_allclose(model.decide(queries).scores, [expected], rtol=1e-12)


@pytest.mark.parametrize("labels", [(0, 1), (1, 0), "ab", "ba", (True, False)])
@pytest.mark.parametrize("rule", ["knn", "kncn"])
@pytest.mark.parametrize("ties", ["share", "first"])
def test_a_tied_vote_goes_to_the_nearer_class(labels, rule, ties):
    model = on_a_line([1, 2], labels, 2, rule=rule, ties=ties)
    assert model.predict(ORIGIN) == [labels[0]]
    assert model.classes_[model.predict_proba(ORIGIN).argmax()] == labels[0]
    assert_allclose(model.predict_proba(ORIGIN), 0.5, rtol=1e-15)
    assert model.decide(ORIGIN).reason == ["tie"]


@pytest.mark.parametrize("rule", RULES[:5] + CLASS_RULES)
def test_then_to_the_larger_class_and_then_to_the_first(rule):
    assert on_a_line([1, -1, 50], "abb", rule=rule).predict(ORIGIN) == ["b"]
    assert on_a_line([1, -1], "ba", rule=rule).predict(ORIGIN) == ["a"]


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "minkowski", "cosine", "correlation"])
def test_rows_that_differ_only_in_the_order_of_a_sum_tie(metric):
    X = np.array(list(permutations([0.1, 0.2, 0.3])))
    for order in permutations(range(3)):
        model = nk.NeighborClassifier(1, metric=metric, p=3).fit(X[:, order], list("aabbbb"))
        assert_scores(model, [1 / 3, 2 / 3], [[0.7] * 3])


def test_ties_are_not_chained():
    assert_scores(on_a_line([1, 1 + 8e-13, 1 + 16e-13], "abc"), [0.5, 0.5, 0])


@pytest.mark.parametrize("rule", VOTE_RULES)
@pytest.mark.parametrize("copies", [1, 500])
def test_identical_rows_vote_in_proportion(rule, copies):
    y = np.repeat(["no", "yes"], [30 * copies, 70 * copies])
    for labels in (y, y[::-1], np.random.default_rng(0).permutation(y)):
        model = nk.NeighborClassifier(5, rule=rule).fit(np.ones((len(y), 3)), labels)
        assert_scores(model, [1.5, 3.5], [[1, 1, 1]])


def test_any_number_of_rows_may_tie():
    places = np.repeat([1, -1, 0.5], [1800, 1200, 2])
    assert_scores(on_a_line(places, "a" * 1800 + "b" * 1202, 1002), [600, 402])
    assert_scores(on_a_line(places, "a" * 1800 + "b" * 1202, 1002, ties="first"), [1000, 2])


def test_thousands_of_distinct_rows_may_tie():
    corners = (np.arange(2**14)[:, None] >> np.arange(14) & 1) * 2.0 - 1
    model = nk.NeighborClassifier(8).fit(corners, np.arange(2**14) % 4 == 0)
    assert_scores(model, [6, 2], np.zeros((1, 14)))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
def test_a_larger_k_only_appends_neighbours(metric):
    model = on_a_line([2, -1, 1, -2, 1, -1, 2, 0], "abababab", metric=metric)
    for k in range(1, 9):
        assert model.kneighbors(ORIGIN, k)[1].tolist() == [[7, 1, 2, 4, 5, 0, 3, 6][:k]]


def test_a_row_left_out_keeps_its_duplicates():
    model = on_a_line([0, 0, 5, 5], "abab")
    assert_array_equal(model.kneighbors(None), [[[0]] * 4, [[1], [0], [3], [2]]])
    assert_array_equal(model.predict(None), list("baba"))


def test_a_row_is_never_its_own_neighbour_among_many_copies():
    rows = on_a_line([7] * 5000, "ab" * 2500, 2).kneighbors(None)[1]
    assert_array_equal(rows, [[1, 2], [0, 2], *[[0, 1]] * 4998])


def test_predict_score_and_evaluate_leave_out_alike():
    model = on_a_line([0, 1, 3, 7, 8], "aabbb")
    assert_array_equal(model.predict(None), list("aaabb"))
    assert model.score(None, list("aabbb")) == 0.8
    assert_array_equal(nk.evaluate(model).confusion, [[2, 0, 0], [1, 2, 0]])


@pytest.mark.parametrize("rule", RULES)
@pytest.mark.parametrize("groups", [[1, 1, 2, 2, 3, 3], list("xxyyzz")])
def test_a_class_inside_one_group_cannot_match_itself(rule, groups):
    model = on_a_line([0, 1, 10, 11, 30, 31], "aaaabb", rule=rule, groups=groups)
    assert_array_equal(nk.evaluate(model).confusion, [[4, 0, 0], [2, 0, 0]])


def test_tuning_counts_such_a_class_as_missed():
    tuner = nk.NeighborClassifierCV(["knn"], [1], [None], ["euclidean"])
    tuner.fit([[0], [1], [10], [11], [30], [31]], list("aaaabb"), groups=[1, 1, 2, 2, 3, 3])
    assert tuner.best_score_ == pytest.approx(2 / 3)


@pytest.mark.parametrize("rule", ["knn", "pncn"])
def test_a_group_may_hold_half_the_rows(rule):
    rng = np.random.default_rng(0)
    X, y = rng.normal(size=(3000, 24)), rng.integers(3, size=3000)
    groups = np.maximum(np.arange(3000), 1499)
    X[:1500] += 5
    scores = nk.NeighborClassifier(rule=rule).fit(X, y, groups=groups).decide(None).scores
    assert_allclose(scores[:4], Oracle(X[1500:], y[1500:], rule=rule).decide(X[:4]).scores, 1e-12)


def test_class_sizes_do_not_count_the_row_left_out():
    model = on_a_line([0, 1, -1, 50], "aabb", 2, class_weight="balanced")
    assert_allclose(model.decide(None).scores[0], [3 / 2, 3 / 4])


def test_k_is_obeyed_even_when_changed_after_fit():
    model = on_a_line([1, 2, 3], "abb")
    assert_scores(model, [1, 0])
    assert_scores(model.set_params(n_neighbors=3), [1, 2])
    assert model.predict(ORIGIN) == ["b"]


def test_an_exact_match_votes_alone():
    assert_scores(on_a_line([0, 1e-20, -1e-20], "baa", 3, rule="distance"), [0, 1])
    assert_scores(on_a_line([0, 0, 1e-20], "bba", 3, rule="distance"), [0, 2])


@pytest.mark.parametrize("rule", CLASS_RULES)
def test_a_class_at_distance_zero_takes_all_the_probability(rule):
    assert_array_equal(on_a_line([0, 1], "ba", rule=rule).predict_proba(ORIGIN), [[0, 1]])


@pytest.mark.parametrize("rule", ["distance", "kncn", "pncn", "lmknn"])
def test_more_classes_than_sixteen_bits_hold(rule):
    model = on_a_line(range(70_000), range(70_000), 1 if rule == "kncn" else 3, rule=rule)
    probabilities = model.predict_proba([[5.25], [69_998.25]])
    assert_array_equal(model.predict([[5.25], [69_998.25]]), [5, 69_998])
    assert_array_equal(probabilities.argmax(axis=1), [5, 69_998])
    assert_allclose(probabilities.sum(axis=1), 1)


def test_a_class_with_no_neighbour_gets_no_vote():
    model = nk.NeighborClassifier(2, rule="softmax", metric="cosine")
    model.fit([[1, 0], [3, 4], [0, 1], [-1, 0]], list("abcd"))
    assert_scores(model, [1, np.exp(-0.4 / 0.07), 0, 0], [[2, 0]])


def test_softmax_votes_survive_large_distances():
    assert_scores(on_a_line([1e6, 1e6 + 1], "ab", 2, rule="softmax", temperature=1), [1, 1 / np.e])


def test_weights_let_a_rare_class_win():
    table = [1, 2, 10, 11, 12, 13, 3, 20], "aaaaaabb", 3
    assert_scores(on_a_line(*table), [2, 1])
    assert_scores(on_a_line(*table, class_weight={"a": 1, "b": 3}), [2, 3])
    assert_scores(on_a_line(*table, sample_weight=[1] * 6 + [3, 3]), [2, 3])
    assert_scores(on_a_line(*table, class_weight="balanced"), [4 / 3, 2])


@pytest.mark.parametrize("rule", RULES)
def test_a_row_of_weight_zero_is_absent_and_the_others_keep_their_numbers(rule):
    model = on_a_line([0, 2, 3], "abc", rule=rule, sample_weight=[0, 1, 1])
    assert model.predict(ORIGIN) == ["b"]
    assert model.kneighbors(ORIGIN, 2)[1].tolist() == [[1, 2]]


def test_a_small_class_does_not_win_by_having_fewer_terms():
    assert_scores(on_a_line([2, 2, 2, -3], "aaab", 3, rule="pncn"), [2, 3])


def test_a_centroid_neighbour_need_not_be_near():
    places = [10, 10.1, 10.2, 10.3, -11]
    assert_scores(on_a_line(places, "aaaab", 2, rule="kncn"), [1, 1])
    assert_scores(on_a_line(places, "aaaaa", 2, rule="lmkncn"), [0.5])


@pytest.mark.parametrize("rule", ["knn", "pncn"])
def test_a_stranger_is_far_however_clear_the_vote(rule):
    X = np.random.default_rng(0).normal(size=(200, 2)) + np.repeat([[0, 0], [10, 0]], 100, axis=0)
    model = nk.NeighborClassifier(rule=rule, calibrate=True).fit(X, np.repeat(["a", "b"], 100))
    verdicts = model.decide([[0, 0], [-100, 0]], novelty=0.05)
    assert (verdicts.label.tolist(), verdicts.reason.tolist()) == (["a", "a"], ["", "far"])


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev", "cosine", "hamming"])
@pytest.mark.parametrize("k", [8, 13])
@pytest.mark.parametrize("left_out", [False, True])
def test_pncn_predicts_what_it_decides_though_it_skips_steps(metric, k, left_out):
    rng = np.random.default_rng(k)
    y = np.repeat(np.arange(6), [150, 150, 60, 9, 5, 1])
    X = (rng.normal(size=(6, 4))[y] * 3 + rng.normal(size=(len(y), 4))).round(1)
    Q = None if left_out else X + rng.normal(size=X.shape).round(1)
    model = nk.NeighborClassifier(k, rule="pncn", metric=metric).fit(X, y)
    assert_array_equal(model.predict(Q), model.decide(Q).label)
