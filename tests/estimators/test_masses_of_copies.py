"""Every rule gives the same through the index of distinct rows as by the plain definitions."""

import numpy as np
import pytest
from oracle import RULES
from scenarios import check_neighbors, check_verdicts, draw
from scipy import sparse

import nearkin as nk
from nearkin.search import distinct


@pytest.mark.parametrize("ties", ["share", "first"])
@pytest.mark.parametrize("rule", RULES)
def test_small_tables_that_are_indexed_as_large_ones(rule, ties, monkeypatch):
    monkeypatch.setattr(distinct, "FEW_ROWS", 1)
    monkeypatch.setattr(distinct, "has_masses_of_copies", lambda *_: True)
    for seed, values in enumerate(["binary", "integers", "mostly zero", "copies"] * 2):
        metric = "cosine" if seed % 3 == 2 else "euclidean"
        seed += 8 * RULES.index(rule)
        scenario = draw(seed, rule, metric, ties, rows=(30, 60), width=(1, 4), values=values)
        model = scenario.model()
        check_verdicts(scenario, model)
        check_neighbors(scenario, model)


@pytest.mark.parametrize("as_given", [np.asfortranarray, sparse.csr_array])
def test_repeated_queries_get_the_answers_that_they_get_apart(as_given):
    rng = np.random.default_rng(0)
    X, Q = rng.normal(size=(200, 3)), rng.integers(-1, 3, size=(3000, 3)).astype(float)
    model = nk.NeighborClassifier(rule="distance").fit(as_given(X), np.arange(200) % 3)
    apart = [model.predict_proba(as_given(some)) for some in np.split(Q, 3)]
    assert np.array_equal(model.predict_proba(as_given(Q)), np.vstack(apart))
