"""Every rule, metric and tie mode gives what the plain definitions give."""

import zlib
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra.numpy import arrays
from numpy.testing import assert_allclose, assert_array_equal
from oracle import METRICS, RULES
from scenarios import VALUES, Scenario, check_neighbors, check_verdicts, draw

import nearkin as nk
from nearkin.search import planner

TIES = ("share", "first")
seeds, rules, metrics = st.integers(0, 2**32), st.sampled_from(RULES), st.sampled_from(METRICS)


def seed_of(*names):
    return zlib.crc32(repr(names).encode())


def check(scenario):
    model = scenario.model()
    check_verdicts(scenario, model)
    check_neighbors(scenario, model)


@pytest.mark.parametrize("ties", TIES)
@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("rule", RULES)
def test_every_combination(rule, metric, ties, monkeypatch):
    check(draw(seed_of(rule, metric, ties, 0), rule, metric, ties))
    monkeypatch.setattr(planner, "_DIRECT_CELLS", 0)  # so that a small table is coded, too
    check(draw(seed_of(rule, metric, ties, 1), rule, metric, ties))


@settings(max_examples=150)
@given(st.data(), rules, metrics, st.sampled_from(TIES))
def test_any_small_table(data, rule, metric, ties):
    cells = st.sampled_from([0, 1, -1, 2, 0.1, 0.2, -0.3, 1 + 2**-50, 1e-9, 1e9])
    count, width = data.draw(st.integers(2, 12)), data.draw(st.integers(1, 3))
    X = data.draw(arrays(float, (count, width), elements=cells))
    y = data.draw(arrays(int, count, elements=st.integers(0, 2), fill=st.nothing()))
    Q = data.draw(st.none() | arrays(float, (2, width), elements=cells))
    k = data.draw(st.integers(1, count))
    check(Scenario(X, y, Q, {"n_neighbors": k, "rule": rule, "metric": metric, "ties": ties}, {}))


@pytest.mark.parametrize("values", VALUES)
@pytest.mark.parametrize("rule", ["dwknn", "kncn", "pncn", "mlmkhnn"])
def test_tables_large_enough_for_an_index(rule, values):
    width = (2, 5) if rule == "kncn" else (24, 40)
    seed = seed_of(rule, values)
    check(draw(seed, rule, "euclidean", "share", rows=(2800, 3000), width=width, values=values))


@pytest.mark.parametrize(
    ("rule", "k", "width"),
    [("knn", 3, 263), ("pncn", 4, 263), ("lmknn", 4, 263), ("kncn", 9, 4100), ("lmpnn", 140, 263)],
)
def test_bytes_whose_sums_are_as_large_as_can_be(rule, k, width):
    """They are measured in integers while those hold, and the last two cases are past that."""
    rng = np.random.default_rng(0)
    X = 255 - rng.integers(3, size=(300, width), dtype=np.uint8)
    Q = np.vstack([np.zeros(width), X[0], rng.integers(256, size=width)])
    params = {"n_neighbors": k, "rule": rule, "metric": "euclidean", "ties": "share"}
    for queries in (Q, Q + 0.5, Q - 1):
        check(Scenario(X, np.arange(300) % 2, queries, params, {}))


@pytest.mark.parametrize("metric", METRICS)
@pytest.mark.parametrize("rule", ["dudani", "kncn", "lmpnn"])
def test_masses_of_rows_that_the_metric_cannot_tell_apart(rule, metric):
    rng = np.random.default_rng(seed_of(rule, metric))
    X, Q = np.split(rng.integers(-1, 2, size=(3006, 4)).astype(float), [3000])
    params = {"n_neighbors": 3, "rule": rule, "metric": metric, "p": 3}
    check(Scenario(X, rng.integers(3, size=3000), Q, params, {}))


@pytest.mark.parametrize("rule", RULES)
def test_many_classes_of_few_rows(rule):
    scenario = draw(seed_of(rule), rule, "euclidean", "share", rows=(100, 120), classes=(60, 70))
    check_verdicts(scenario, scenario.model())


@given(seeds, rules, st.sampled_from(["euclidean", "manhattan", "chebyshev", "cosine"]))
def test_standard_scaling(seed, rule, metric):
    scenario = draw(seed, rule, metric, "share", width=(3, 6), values="gaussian")
    scenario.X[:, 0] *= 1e6
    scenario.params["scale"] = "standard"
    check_verdicts(scenario, scenario.model())


def verdicts_or_none(scenario):
    try:
        return scenario.model().decide(scenario.queries())
    except ValueError as error:
        assert "n_neighbors" in str(error)
        return None


@settings(max_examples=100)
@given(seeds, rules, metrics, st.sampled_from([None, "standard", "rank"]))
def test_shuffling_the_rows_changes_nothing(seed, rule, metric, scale):
    scenario = draw(seed, rule, metric, "share")
    scenario.params["scale"] = scale
    order = np.random.default_rng(seed).permutation(len(scenario.y))
    metadata = {name: values[order] for name, values in scenario.metadata.items()}
    shuffled = replace(
        scenario, X=scenario.X[order], y=scenario.y[order], metadata=metadata, cuts=()
    )
    before, after = verdicts_or_none(scenario), verdicts_or_none(shuffled)
    assert (before is None) == (after is None)
    if before is not None:
        queries = order if scenario.Q is None else slice(None)
        assert_array_equal(after.label, before.label[queries])
        assert_array_equal(after.reason, before.reason[queries])
        assert_allclose(after.scores, before.scores[queries], rtol=1e-13)


@settings(max_examples=100)
@given(seeds, rules, metrics, st.sampled_from(TIES))
def test_renaming_the_classes_changes_no_verdict(seed, rule, metric, ties):
    scenario = draw(seed, rule, metric, ties)
    scenario.params.pop("class_weight", None)
    names = np.array(["zebra", "yak", "newt", "ant"])
    before = verdicts_or_none(scenario)
    after = verdicts_or_none(replace(scenario, y=names[scenario.y]))
    assert (before is None) == (after is None)
    if before is not None:
        assert_array_equal(after.reason, before.reason)
        assert_array_equal(after.label[~after.unknown], names[before.label[~before.unknown]])
        assert_array_equal(after.scores, before.scores[:, ::-1])


@given(seeds, st.sampled_from(["knn", "distance", "dudani", "dwknn", "softmax"]), metrics)
def test_shuffling_the_columns_changes_no_vote(seed, rule, metric):
    rng = np.random.default_rng(seed)
    X, y, order = VALUES["tenths"](rng, (40, 4)), rng.integers(3, size=40), rng.permutation(4)
    model = nk.NeighborClassifier(4, rule=rule, metric=metric)
    before, after = (model.fit(rows, y).decide(None) for rows in (X, X[:, order]))
    assert_array_equal(after.label, before.label)
    assert_array_equal(after.reason, before.reason)
