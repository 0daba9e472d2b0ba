"""Scores of left-out results, by accuracy or by any of scikit-learn's scorers."""

from collections.abc import Callable, Sequence
from functools import cached_property, lru_cache
from typing import Any

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin

from nearkin.estimators.tuning.field import Setting, grouped
from nearkin.estimators.tuning.trials import Trials, probabilities


def checked_scorer(scoring: Any) -> Any:
    """None for accuracy, which needs no scorer."""
    if scoring is None or (isinstance(scoring, str) and scoring == "accuracy"):
        return None
    from sklearn.metrics import get_scorer, get_scorer_names  # slow to import

    if not (callable(scoring) or (isinstance(scoring, str) and scoring in get_scorer_names())):
        raise ValueError(
            "scoring must be one scorer, or the name of one of scikit-learn's, such as 'accuracy', "
            f"'balanced_accuracy', 'f1_macro' or 'roc_auc'; got {scoring!r}"
        )
    return get_scorer(scoring)


class _Replay(ClassifierMixin, BaseEstimator):
    """Gives a scorer the left-out answers of one setting, as a fitted classifier would."""

    def __init__(self, classes: Any, codes: np.ndarray, table: Callable[[], np.ndarray]) -> None:
        self.classes, self.codes, self.table = classes, codes, table

    @cached_property
    def classes_(self) -> np.ndarray:
        return np.asarray(self.classes)

    def predict(self, X: Any) -> np.ndarray:
        return np.asarray(self.classes_[self.codes])

    def predict_proba(self, X: Any) -> np.ndarray:
        return self.table()


def scorer_scores(
    scorer: Any, trials: Trials, settings: Sequence[Setting], labels: np.ndarray
) -> np.ndarray:
    training, searches = trials.plain.training, grouped(settings, "search")
    X, y = training.matrix.take(trials.rows), training.classes[trials.truth]
    weights = row_weights(trials)
    weighted = {} if weights is None else {"sample_weight": weights}

    # Probabilities take far more room than labels, so they are found only if the scorer asks.
    @lru_cache(maxsize=1)
    def tables(search: Any) -> dict[Setting, np.ndarray]:
        (found,) = trials.run(searches[search], probabilities, lambda _rows: None)
        return dict(zip(searches[search], found, strict=True))

    def score(setting: Setting, codes: np.ndarray) -> float:
        replay = _Replay(training.classes, codes, lambda: tables(setting.search)[setting])
        try:
            return float(scorer(replay, X, y, **weighted))
        except ValueError as error:
            raise ValueError(
                "scoring must be one that suits these classes, such as 'balanced_accuracy', "
                f"'f1_macro' or 'roc_auc_ovr'. The one given says: {error}"
            ) from error

    return np.array(list(map(score, settings, labels)))


def row_weights(trials: Trials, *, by_class: bool = False) -> np.ndarray | None:
    """`sample_weight` and, with `by_class`, `class_weight`. None if all are equal."""
    plain, weights = trials.plain, np.ones(len(trials.rows))
    if plain.training.weights is not None:
        weights = plain.training.weights[trials.rows]
    if by_class and plain.class_weights is not None:
        weights = weights * plain.class_weights[trials.truth]
    if by_class and plain.settings.balanced:
        weights = weights / plain.census.counts[trials.truth]
    return weights if np.ptp(weights) else None
