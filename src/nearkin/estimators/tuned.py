"""`NeighborClassifierCV`: a classifier that picks its own rule, k, scale and metric."""

import os
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.validation import check_is_fitted

from nearkin.estimators.classifier import NeighborClassifier
from nearkin.estimators.engine import Engine
from nearkin.estimators.inputs import as_matrix
from nearkin.estimators.training import Training
from nearkin.estimators.tuning.field import grouped, settings_to_try
from nearkin.estimators.tuning.rounds import Tuner, results_table
from nearkin.estimators.tuning.scoring import checked_scorer
from nearkin.runtime.threads import using_threads
from nearkin.verdicts import Verdicts

_PASSED_ON = ("p", "ties", "temperature", "missing", "class_weight", "n_jobs", "device")


def _of_best(name: str) -> property:
    return property(lambda model: getattr(model.best_estimator_, name))


class NeighborClassifierCV(ClassifierMixin, BaseEstimator):
    """Pick a setting from left-out scores, then act as that calibrated `NeighborClassifier`.

    Parameters
    ----------
    rules, n_neighbors, scales, metrics : list or None
        The values to try. None gives defaults; write `scales=[None]` for no scaling.
    scoring : str or callable
        One of scikit-learn's scorers, applied once to all the left-out rows.
    p, ties, temperature, missing, class_weight, n_jobs, device
        As in `NeighborClassifier`, and the same for every setting.

    Attributes
    ----------
    best_estimator_ : NeighborClassifier
    best_params_ : dict
        Its `rule`, `n_neighbors`, `scale` and `metric`.
    best_score_ : float
        Its left-out score, which being picked has flattered. `evaluate` gives a fair one.
    best_index_ : int
        Its place in `cv_results_`.
    cv_results_ : dict
        Columns with an entry for each setting, as in `GridSearchCV`.
    """

    classes_ = _of_best("classes_")
    n_features_in_ = _of_best("n_features_in_")
    n_samples_fit_ = _of_best("n_samples_fit_")
    feature_names_in_ = _of_best("feature_names_in_")

    def __init__(
        self,
        rules: Any = None,
        n_neighbors: Any = None,
        scales: Any = None,
        metrics: Any = None,
        scoring: Any = "accuracy",
        *,
        p: float = 2,
        ties: str = "share",
        temperature: float = 0.07,
        missing: str = "error",
        class_weight: Any = None,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.rules = rules
        self.n_neighbors = n_neighbors
        self.scales = scales
        self.metrics = metrics
        self.scoring = scoring
        self.p = p
        self.ties = ties
        self.temperature = temperature
        self.missing = missing
        self.class_weight = class_weight
        self.n_jobs = n_jobs
        self.device = device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags = self._classifier().__sklearn_tags__().input_tags
        return tags

    def _classifier(self, **setting: Any) -> NeighborClassifier:
        shared = {name: getattr(self, name) for name in _PASSED_ON}
        return NeighborClassifier(**setting, **shared, calibrate=True)

    def _best(self) -> NeighborClassifier:
        check_is_fitted(self, "best_estimator_")
        return self.best_estimator_

    def _tune(self, X: Any, y: Any, sample_weight: Any, groups: Any, to_come: Any = None) -> Self:
        """`to_come` lists classes that `partial_fit` has been told of, and is None under `fit`."""
        shared, scorer = self._classifier()._settings(), checked_scorer(self.scoring)
        lists = self.rules, self.n_neighbors, self.scales, self.metrics
        with using_threads(self.n_jobs):
            matrix, names = as_matrix(X)
            training = Training.of(matrix, y, sample_weight, groups, shared.check(matrix, names))
            if to_come is None:
                shared.refuse_misspelt_classes(training.classes)
            elif len(to_come):
                training = training.with_classes(np.asarray(to_come))
            plain = Engine(training, shared)
            settings = settings_to_try(plain, *lists)
            for rule in grouped(settings, "rule"):
                self._classifier(rule=rule)._checked_rule(plain)

            choice = Tuner(self.temperature, scorer).choose(plain, settings)
            best = self._classifier(**choice.setting._asdict())
            best.device = choice.engine.settings.device
            self.best_estimator_ = best._adopt(choice.engine, names, optimism=choice.optimism)
            choice.engine.forget_tuning()
        self.cv_results_ = results_table(settings, choice.rounds)
        self.best_index_ = settings.index(choice.setting)
        self.best_params_ = choice.setting._asdict()
        self.best_score_ = float(self.cv_results_["mean_test_score"][self.best_index_])
        self.__dict__.pop("ids_", None)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Score the settings, leaving out each row with its `groups`, and keep the best.

        `sample_weight` weights both the votes and the scores.
        """
        return self._tune(X, y, sample_weight, groups)

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Add rows under the setting already picked. Only a first call, with no `fit`, tunes."""
        if not hasattr(self, "best_estimator_"):
            return self._tune(X, y, sample_weight, groups, () if classes is None else classes)
        self.best_estimator_.partial_fit(X, y, classes, sample_weight, groups)
        self.__dict__.pop("ids_", None)
        return self

    def predict(self, X: Any) -> np.ndarray:
        """The best class for each row."""
        return self._best().predict(X)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows that `predict` gets right."""
        return self._best().score(X, y, sample_weight)

    def predict_proba(self, X: Any) -> np.ndarray:
        """Calibrated probabilities, rows × `classes_`."""
        return self._best().predict_proba(X)

    def predict_set(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Rows × `classes_`: sets that hold the true class this often."""
        return self._best().predict_set(X, coverage)

    def decide(
        self,
        X: Any,
        *,
        max_error: float | None = None,
        novelty: float | None = None,
        positive: Any = None,
        false_alarm: float | None = None,
    ) -> Verdicts:
        """A class or "unknown" for each row. See `NeighborClassifier.decide`."""
        return self._best().decide(
            X, max_error=max_error, novelty=novelty, positive=positive, false_alarm=false_alarm
        )

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The nearest rows, under the scale and metric that were picked."""
        return self._best().kneighbors(X, n_neighbors, return_distance)

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model and its results to one file. `nearkin.load` reads it back."""
        from nearkin.estimators.model_file import save  # which imports this module

        save(self, path)
