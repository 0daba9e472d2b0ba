import numpy as np
import pytest
from imblearn.over_sampling import RandomOverSampler
from imblearn.pipeline import make_pipeline as make_sampling_pipeline
from scipy import sparse
from sklearn.datasets import load_wine
from sklearn.dummy import DummyClassifier
from sklearn.exceptions import NotFittedError
from sklearn.feature_selection import SelectKBest
from sklearn.model_selection import (
    GridSearchCV,
    GroupKFold,
    StratifiedKFold,
    cross_val_predict,
    cross_val_score,
)
from sklearn.pipeline import make_pipeline

import nearkin as nk
from nearkin.evaluation import Folds, Holdout, evaluate_settings
from nearkin.neighborhoods.block import Block

X, y = load_wine(return_X_y=True)
GROUPS = np.arange(len(y)) % 17
TWO_GROUPINGS = np.column_stack([GROUPS, np.arange(len(y)) % 11])


@pytest.mark.parametrize(("cv", "groups"), [(StratifiedKFold(4), None), (GroupKFold(3), GROUPS)])
def test_splits_equal_scikit_learns_cross_validation(cv, groups):
    model = nk.NeighborClassifier(rule="pncn", scale="rank")
    scores = cross_val_score(model, X, y, cv=cv, groups=groups)
    wrong = np.flatnonzero(cross_val_predict(model, X, y, cv=cv, groups=groups) != y)
    results = [nk.evaluate(model, X, y, cv=cv, groups=groups)]
    model.fit(X, y, groups=groups)
    results += [nk.evaluate(model, cv=cv), nk.evaluate(model, X, y, cv=cv)]
    for result in results:
        assert result.spread["accuracy"] == pytest.approx(scores)
        assert result.spread["std"] == pytest.approx(scores.std())
        assert [miss["row"] for miss in result.missed] == wrong.tolist()
        for miss in result.missed:
            assert y[miss["neighbors"]].tolist() == miss["neighbor_labels"]


@pytest.mark.parametrize("groups", [None, GROUPS, TWO_GROUPINGS])
@pytest.mark.parametrize("cv", [Folds(4, seed=3), Holdout(0.3, repeats=3, seed=3)])
def test_own_splitters_keep_groups_apart_and_ignore_row_order(cv, groups):
    order = np.random.default_rng(0).permutation(len(y))
    shuffled = cv.split(X[order], y[order], None if groups is None else groups[order])
    columns = np.column_stack([np.arange(len(y)), *([] if groups is None else [groups])]).T
    for (train, test), (other_train, other_test) in zip(
        cv.split(X, y, groups), shuffled, strict=True
    ):
        assert sorted(order[other_train]) == train.tolist() != []
        assert sorted(order[other_test]) == test.tolist() != []
        assert not any(np.isin(column[train], column[test]).any() for column in columns)


def test_own_splitters_are_stratified_and_obey_the_seed():
    tests = [
        test
        for seed in (0, 1)
        for cv in (Folds(4, seed), Holdout(0.25, 3, seed))
        for _, test in cv.split(X, y)
    ]
    assert len({tuple(test) for test in tests}) == 14
    assert all(np.abs(np.bincount(y[test]) - np.bincount(y) / 4).max() <= 1 for test in tests)


@pytest.mark.parametrize("given", [{}, {"cv": 3}, {"X": X[::3] * 1.01, "y": y[::3]}])
@pytest.mark.parametrize("options", [{}, {"max_error": 0.1}])
def test_many_settings_equal_each_alone(given, options):
    settings = [
        {"rule": rule, "n_neighbors": k, "scale": scale}
        for rule in ("knn", "dudani", "kncn", "pncn")
        for k, scale in ((1, None), (4, None), (40, None), (2, "standard"))
    ]
    model = nk.NeighborClassifier(calibrate=bool(options)).fit(X, y)
    together = evaluate_settings(model, settings, **given, **options)
    for setting, result in zip(settings, together, strict=True):
        alone = nk.NeighborClassifier(**setting, calibrate=bool(options)).fit(X, y)
        assert result.to_dict() == nk.evaluate(alone, **given, **options).to_dict()


def test_votes_at_many_k_take_one_search(monkeypatch):
    asked, ask = [], Block.ask
    monkeypatch.setattr(
        Block, "ask", lambda block, *rest: asked.append(len(block)) or ask(block, *rest)
    )
    settings = [{"rule": rule, "n_neighbors": k} for rule in ("knn", "dwknn") for k in (1, 5, 20)]
    evaluate_settings(nk.NeighborClassifier().fit(X, y), settings)
    assert sum(asked) == len(y)


def test_options_give_what_decide_gives():
    options = {"max_error": 0.2, "novelty": 0.1, "positive": 2, "false_alarm": 0.1}
    model = nk.NeighborClassifier(2, calibrate=True).fit(X[::2], y[::2])
    verdicts, result = (
        model.decide(X[1::2], **options),
        nk.evaluate(model, X[1::2], y[1::2], **options),
    )
    missed = verdicts.unknown | (verdicts.label != y[1::2])
    assert [miss["reason"] for miss in result.missed] == verdicts.reason[missed].tolist()
    assert {"far", "unsure"} <= set(verdicts.reason)
    assert result.protocol["options"] == options


@pytest.mark.parametrize("cv", [None, Folds(3)])
def test_rows_of_weight_zero_are_absent(cv):
    kept = np.arange(len(y)) % 4 > 0
    weighted = nk.evaluate(nk.NeighborClassifier().fit(X, y, sample_weight=kept), cv=cv)
    assert weighted.rows == kept.sum()
    assert all(kept[[miss["row"], *miss["neighbors"]]].all() for miss in weighted.missed)


def test_sparse_rows_give_the_same_splits():
    model = nk.NeighborClassifier()
    dense = nk.evaluate(model, X, y, cv=3).to_dict()
    assert nk.evaluate(model, sparse.csc_matrix(X), y, cv=3).to_dict() == dense


def noise(seed):
    return np.random.default_rng(seed).normal(size=(100, 500)), np.arange(100) % 2


def test_a_pipeline_is_refitted_whole():
    pipeline = make_pipeline(SelectKBest(k=20), nk.NeighborClassifier()).fit(*noise(0))
    assert nk.evaluate(pipeline[-1]).accuracy > 0.7  # the selection has seen every label
    assert nk.evaluate(pipeline, *noise(0), cv=5).accuracy < 0.62
    assert nk.evaluate(pipeline, *noise(1)).accuracy_forced == pipeline.score(*noise(1))
    with pytest.raises(ValueError, match="cv=5"):
        nk.evaluate(pipeline)


def test_a_sampler_only_trains():
    pipeline = make_sampling_pipeline(RandomOverSampler(random_state=0), nk.NeighborClassifier())
    result = nk.evaluate(pipeline, X, y, cv=StratifiedKFold(2))
    assert result.accuracy_forced == pytest.approx(cross_val_score(pipeline, X, y, cv=2).mean())


def test_a_grid_search_is_tuned_again_in_folds():
    search = GridSearchCV(nk.NeighborClassifier(), {"scale": [None, "rank"]}, cv=2).fit(X, y)
    result = nk.evaluate(search)
    assert (result.protocol["kind"], len(result.protocol["settings"])) == ("folds", 5)
    assert (result.model["scale"], result.model["tuned"]) == ("rank", True)


@pytest.mark.parametrize(
    ("given", "message"),
    [
        ({"X": X}, "y is None"),
        ({"X": X, "y": y[:5]}, "178 rows and y has 5"),
        ({"X": X, "y": y.astype(str)}, "mixes int and str"),
        ({"X": X[:, :2], "y": y}, "2 features"),
        ({"X": X[:0], "y": y[:0]}, "0 sample"),
        ({"X": np.where(X == 1680, np.nan, X), "y": y, "cv": 3}, "row 18, column 12"),
        ({"ids": [1, 2]}, "each of the 178 rows"),
        ({"cv": 1}, "2 or more"),
        ({"cv": "five"}, "cv must be"),
        ({"cv": []}, "no test rows"),
        ({"groups": GROUPS}, "pass groups to fit"),
        ({"X": X, "y": y, "cv": 3, "groups": y * 0}, "no row to train on"),
        ({"max_error": 0.1}, "calibrate=True"),
    ],
)
def test_bad_input_names_the_cause(given, message):
    with pytest.raises(ValueError, match=message):
        nk.evaluate(nk.NeighborClassifier().fit(X, y), **given)


def test_only_our_fitted_models_are_taken():
    with pytest.raises(NotFittedError):
        nk.evaluate(nk.NeighborClassifier(), X, y)
    with pytest.raises(ValueError, match="got DummyClassifier"):
        nk.evaluate(DummyClassifier().fit(X, y), X, y)


def test_the_drop_in_classifier_is_taken():
    ours = nk.evaluate(nk.NeighborClassifier(3, rule="distance").fit(X, y), cv=3)
    drop_in = nk.KNeighborsClassifier(3, weights="distance", metric="euclidean")
    assert nk.evaluate(drop_in.fit(X, y), cv=3).to_dict() == ours.to_dict()
    with pytest.raises(ValueError, match="a metric that NeighborClassifier has"):
        nk.evaluate(nk.KNeighborsClassifier(metric="canberra").fit(X, y))


def test_a_split_may_lack_a_weighted_class():
    labels = np.append(y[:-1], 3)
    result = nk.evaluate(nk.NeighborClassifier(class_weight={3: 5}), X, labels, cv=3)
    assert result.per_class[3]["recall"] == 0
    with pytest.raises(ValueError, match="class_weight names 4"):
        nk.evaluate(nk.NeighborClassifier(class_weight={4: 5}), X, labels, cv=3)


def test_one_of_a_thing_is_singular():
    text = str(nk.evaluate(nk.NeighborClassifier(1).fit([[0]], ["a"]), [[1]], ["a"]))
    assert "1 row evaluated, 1 class\n" in text
    assert "fitted on 1 row." in text
