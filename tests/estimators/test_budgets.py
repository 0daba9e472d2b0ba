"""Masses of ties, classes or columns outgrow no budget and change no answer."""

import numpy as np
import pytest
from oracle import Oracle
from scipy import sparse

import nearkin as nk
from nearkin.estimators import blocks
from nearkin.neighborhoods.family import Kind


@pytest.fixture
def tiny_budget(monkeypatch):
    monkeypatch.setattr(blocks, "BUDGET", 1 << 15)


@pytest.mark.parametrize("classes", [2, 100])
@pytest.mark.parametrize("rule", ["knn", "kncn", "pnn", "lmknn", "pncn"])
def test_a_query_whose_ties_alone_outgrow_the_budget(tiny_budget, rule, classes):
    rng = np.random.default_rng(0)
    X, y = np.eye(8)[rng.integers(8, size=900)], np.arange(900) % classes
    Q = np.vstack([np.zeros(8), rng.normal(size=(4, 8))])
    scores = nk.NeighborClassifier(3, rule=rule).fit(X, y).decide(Q).scores
    np.testing.assert_allclose(scores, Oracle(X, y, 3, rule=rule).decide(Q).scores, rtol=1e-11)


def test_one_query_that_ties_with_every_row_leaves_the_other_blocks_whole(tiny_budget):
    rng = np.random.default_rng(0)
    X, Q = rng.normal(size=(2000, 3)), rng.normal(size=(300, 3))
    engine = nk.NeighborClassifier(metric="cosine").fit(X, np.arange(2000) % 2)._engine

    def block_sizes(found):
        found.voters(Kind.NEAREST)
        return (np.full(len(found.block), len(found.block)),)

    job = blocks.Job(block_sizes, [Kind.NEAREST], 5)
    (before,) = engine.run(job, Q)
    Q[0] = 0
    assert engine.run(job, Q)[0].tolist() == before.tolist()


def test_means_of_sparse_rows_of_vast_width():
    X = sparse.csr_array(([1.0, 2, 5, 9], [7, 7, 2**40, 7], range(5)), shape=(4, 2**41))
    model = nk.NeighborClassifier(2, rule="lmknn").fit(X, list("aabb"))
    np.testing.assert_allclose(model.decide(X[:1]).scores, [[0.5, np.hypot(3.5, 2.5)]])


def test_sparse_rows_of_vast_width_whose_first_and_last_are_equal():
    def rows(unit):
        cells = np.array([1.0, 4, 1]) * unit
        return sparse.csr_array((cells, [7, 2**40, 7], range(4)), shape=(3, 2**41))

    distances, _ = nk.NeighborClassifier(2).fit(rows(1), list("aba")).kneighbors()
    np.testing.assert_allclose(distances[0], [0, np.sqrt(17)])
    with pytest.raises(ValueError, match="spread over 4e-160"):
        nk.NeighborClassifier(2).fit(rows(1e-160), list("aba"))


def test_a_query_too_far_from_a_huge_constant_column_is_refused():
    model = nk.NeighborClassifier(1).fit([[1e200, 0], [1e200, 1]], [0, 1])
    with pytest.raises(ValueError, match="rescale"):
        model.predict([[0.0, 0.0]])


def test_an_added_memory_map_stays_in_place(tmp_path):
    rng = np.random.default_rng(0)
    np.save(tmp_path / "rows.npy", rng.normal(size=(20_000, 4)))
    mapped = np.load(tmp_path / "rows.npy", mmap_mode="r")
    model = nk.NeighborClassifier().fit(mapped[:100].copy(), np.arange(100) % 2)
    model.partial_fit(mapped, np.arange(20_000) % 2)
    assert np.shares_memory(model._engine.training.matrix.parts[-1], mapped)


def test_rows_of_no_weight_do_not_move_groups_between_folds():
    rng = np.random.default_rng(0)
    X, y, groups = rng.normal(size=(140, 4)), rng.integers(3, size=140), rng.integers(20, size=140)
    kept = rng.random(140) < 0.7
    weighted = nk.NeighborClassifier(scale="lda").fit(X, y, kept, groups)
    without = nk.NeighborClassifier(scale="lda").fit(X[kept], y[kept], groups=groups[kept])
    assert weighted.predict(None)[kept].tolist() == without.predict(None).tolist()
