"""`NeighborClassifier`: every rule and metric, as one scikit-learn classifier."""

import os
import reprlib
from collections.abc import Callable
from dataclasses import fields
from numbers import Integral, Real
from typing import Any, Self

import numpy as np
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.exceptions import NotFittedError

from nearkin.estimators.blocks import Arrays, Job
from nearkin.estimators.calibrating import calibrate_judge
from nearkin.estimators.cells import allow_gaps, refuse_gaps
from nearkin.estimators.devices import CardStack
from nearkin.estimators.engine import Engine
from nearkin.estimators.inputs import as_matrix, on_host
from nearkin.estimators.judge import Judge, job_for
from nearkin.estimators.settings import Settings
from nearkin.estimators.training import Training
from nearkin.neighborhoods.family import Kind, Neighborhoods
from nearkin.rules import ClassRule, Rule, rule_named
from nearkin.runtime.threads import using_threads
from nearkin.search.matrices import Matrix
from nearkin.verdicts import Verdicts
from nearkin.verdicts.calibration import Calibration
from nearkin.verdicts.promises import set_thresholds, thresholds
from nearkin.verdicts.winners import winners

_SETTINGS = tuple(field.name for field in fields(Settings))


def checked_k(k: Any) -> int:
    if not isinstance(k, Integral) or isinstance(k, bool) or int(k) < 1:
        raise ValueError(f"n_neighbors (k) must be a whole number, 1 or more; got {k!r}")
    return int(k)


class NeighborClassifier(ClassifierMixin, BaseEstimator):
    """Classify rows by their nearest labelled neighbours, exactly.

    In every query, `X=None` means each training row, left out with its groups.

    Parameters
    ----------
    n_neighbors : int
        k: how many neighbours vote, or how many each class puts forward.
    rule : str
        A vote (`knn`, `distance`, `dudani`, `dwknn`, `softmax`, `kncn`) or a distance to each
        class (`pncn`, `lmkncn`, `lmkhncn`, `pnn`, `lmknn`, `lmpnn`, `mlmkhnn`).
    metric : str
        `euclidean`, `cosine`, `correlation`, `manhattan`, `chebyshev`, `minkowski` or `hamming`.
    p : float
        The power of the `minkowski` metric.
    scale : str or None
        `standard` or `rank`; or, learned from the labels, `lda` (linear) or `kernel`.
    ties : str
        `share`: rows tied with the k-th share the places left. `first`: earlier rows take them.
    temperature : float
        How fast a `softmax` vote fades with distance.
    missing : str
        `error` refuses NaN and infinite cells. `median` fills them from the training rows.
    class_weight : dict, "balanced" or None
        Multiplies the votes of each class.
    calibrate : bool
        Calibrate on the left-out rows, which also allows `predict_set` and `decide`'s options.
    n_jobs : int or None
        Threads. None uses the cores that the process may, within `OMP_NUM_THREADS`.
    device : str
        `cpu` or `cuda`.
    """

    def __init__(
        self,
        n_neighbors: int = 5,
        *,
        rule: str = "knn",
        metric: str = "euclidean",
        p: float = 2,
        scale: str | None = None,
        ties: str = "share",
        temperature: float = 0.07,
        missing: str = "error",
        class_weight: Any = None,
        calibrate: bool = False,
        n_jobs: int | None = None,
        device: str = "cpu",
    ) -> None:
        self.n_neighbors = n_neighbors
        self.rule = rule
        self.metric = metric
        self.p = p
        self.scale = scale
        self.ties = ties
        self.temperature = temperature
        self.missing = missing
        self.class_weight = class_weight
        self.calibrate = calibrate
        self.n_jobs = n_jobs
        self.device = device

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse = True
        tags.input_tags.allow_nan = self.missing == "median"
        return tags

    def __sklearn_is_fitted__(self) -> bool:
        return hasattr(self, "_engine")

    def _fitted_engine(self) -> Engine:
        if not self.__sklearn_is_fitted__():
            raise NotFittedError(f"This {type(self).__name__} is not fitted yet: call fit first")
        return self._engine

    def _settings(self) -> Settings:
        return Settings(*(getattr(self, name) for name in _SETTINGS))

    def _checked_rule(self, engine: Engine) -> Rule:
        """The rule, with the arguments that a query reads, which may change after `fit`."""
        rule = rule_named(self.rule)
        checked_k(self.n_neighbors)
        if not isinstance(self.temperature, Real) or not 0 < self.temperature < np.inf:
            raise ValueError(f"temperature must be a number above 0; got {self.temperature!r}")
        if isinstance(rule, ClassRule) and (weights := engine.vote_weights_given):
            raise ValueError(
                f"rule={self.rule!r} has no votes for {weights} to multiply, and takes only "
                "weights of 0 and 1: use a vote rule, such as 'knn' or 'kncn'"
            )
        return rule

    def _adopt(
        self,
        engine: Engine,
        names: list[Any] | None,
        *,
        calibration: Calibration | None = None,
        optimism: float = 0.0,
    ) -> Self:
        """Become the model that this engine holds. Nothing changes if that fails.

        Pass a saved `calibration`, or the `optimism` of the tuning that picked this setting.
        """
        judge = Judge(self._checked_rule(engine), int(self.n_neighbors), self.temperature)
        if not isinstance(self.calibrate, bool | np.bool_):
            raise ValueError(f"calibrate must be True or False; got {self.calibrate!r}")
        engine.prepare([judge.rule.kind])
        if self.calibrate and calibration is None:
            calibration = calibrate_judge(judge, engine, optimism)
        self._calibration, self._optimism = calibration, optimism
        self._calibrated_for = self.rule, self.n_neighbors, self.temperature
        self._engine, self._columns = engine, names
        self.classes_ = engine.training.classes
        self.n_samples_fit_, self.n_features_in_ = engine.training.matrix.shape
        for stale in ("feature_names_in_", "ids_"):
            self.__dict__.pop(stale, None)
        if names is not None and all(isinstance(name, str) for name in names):
            self.feature_names_in_ = np.array(names, object)
        return self

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Keep a copy of the rows, unless X is a read-only memory map, and index them.

        `groups` has one or more columns. A row left out takes with it all rows that share one.
        """
        settings = self._settings()
        with using_threads(self.n_jobs):
            on_card = CardStack.of(X, settings.device, settings.metric, settings.p)
            matrix, names = as_matrix(X) if on_card is None else (on_card, None)
            training = Training.of(matrix, y, sample_weight, groups, settings.check(matrix, names))
            settings.refuse_misspelt_classes(training.classes)
            return self._adopt(Engine(training, settings), names)

    def partial_fit(
        self, X: Any, y: Any, classes: Any = None, sample_weight: Any = None, groups: Any = None
    ) -> Self:
        """Add rows, which may be of new classes. The result equals one `fit` on all rows.

        `classes` may name classes that have no rows yet.
        """
        settings, fitted = self._settings(), self.__sklearn_is_fitted__()
        with using_threads(self.n_jobs):
            matrix, names = (self._queries(X), self._columns) if fitted else as_matrix(X)
            check = allow_gaps if fitted else settings.check(matrix, names)  # `_queries` checks too
            training = Training.of(matrix, y, sample_weight, groups, check)
            if classes is not None:
                training = training.with_classes(np.asarray(classes))
            if not fitted:
                return self._adopt(Engine(training, settings), names)
            training = self._engine.training.extended(training)
            return self._adopt(
                self._engine.extended(training, settings), names, optimism=self._optimism
            )

    def _queries(self, X: Any) -> Matrix:
        engine = self._fitted_engine()
        matrix, _ = as_matrix(X, self._columns)
        if matrix.shape[1] != self.n_features_in_:
            raise ValueError(
                f"X has {matrix.shape[1]} features, but {type(self).__name__} is expecting "
                f"{self.n_features_in_} features as input"
            )
        if engine.settings.missing == "error":
            refuse_gaps(matrix, self._columns)
        return matrix

    def _run(self, job: Job, X: Any) -> Arrays:
        with using_threads(self.n_jobs):
            engine = self._fitted_engine()
            return engine.run_left_out(job) if X is None else engine.run(job, self._queries(X))

    def _judge(self) -> Judge:
        rule, calibration = self._checked_rule(self._fitted_engine()), self._calibration
        now = self.rule, self.n_neighbors, self.temperature
        if self.calibrate and (calibration is None or now != self._calibrated_for):
            raise ValueError("the model was not calibrated for its present setting: call fit again")
        calibration = calibration if self.calibrate else None
        return Judge(rule, int(self.n_neighbors), self.temperature, calibration)

    def _needed_calibration(self, needed_by: str) -> Calibration:
        if (calibration := self._judge().calibration) is None:
            raise ValueError(f"{needed_by} needs a calibrated model: fit it with calibrate=True")
        return calibration

    def _judge_with(
        self,
        max_error: float | None = None,
        novelty: float | None = None,
        positive: Any = None,
        false_alarm: float | None = None,
    ) -> Judge:
        """A judge that keeps to these options of `decide`."""
        options = {"max_error": max_error, "novelty": novelty, "false_alarm": false_alarm}
        if (positive is None) != (false_alarm is None):
            raise ValueError("positive and false_alarm go together: give both, or neither")
        if not (given := [name for name, share in options.items() if share is not None]):
            return self._judge()
        calibration, labels = self._needed_calibration(given[0]), self.classes_.tolist()
        if positive is not None and positive not in labels:
            raise ValueError(
                f"positive={positive!r} is not among the classes {reprlib.repr(labels)}"
            )
        code = None if positive is None else labels.index(positive)
        return self._judge()._replace(thresholds=thresholds(calibration, positive=code, **options))

    def predict(self, X: Any) -> np.ndarray:
        """The best class for each row. Ties are broken; `decide` reports them."""
        rule = self._checked_rule(self._fitted_engine())

        def work(found: Neighborhoods) -> Arrays:
            return (winners(rule.contenders(found, self.temperature), found.block).codes[0],)

        (codes,) = self._run(Job(work, [rule.kind], int(self.n_neighbors)), X)
        return self.classes_[codes]

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows that `predict` gets right."""
        return float(super().score(X, on_host(y), on_host(sample_weight)))

    def predict_proba(self, X: Any) -> np.ndarray:
        """Rows × `classes_`. The first maximum of a row is always what `predict` gives."""
        judge = self._judge()
        return self._run(job_for(lambda found: judge(found).by_class()[1:], [judge]), X)[0]

    def predict_set(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """Rows × `classes_`: sets that hold the true class this often. Needs `calibrate=True`.

        That holds within each class that has rows enough. A set may be empty.
        """
        least = set_thresholds(
            self._needed_calibration("predict_set"), coverage, len(self.classes_)
        )
        judge = self._judge()
        job = job_for(lambda found: (judge(found).by_class()[1] >= least,), [judge])
        return self._run(job, X)[0]

    def decide(
        self,
        X: Any,
        *,
        max_error: float | None = None,
        novelty: float | None = None,
        positive: Any = None,
        false_alarm: float | None = None,
    ) -> Verdicts:
        """A class or "unknown" for each row, with the reason and the class scores.

        The options need `calibrate=True`, and hold on average for rows like the training rows.

        Parameters
        ----------
        max_error : float
            Say "unsure" wherever needed for the decided rows to err at most this often.
        novelty : float
            Say "far" where the nearest row is farther than for all but this share of ordinary rows.
        positive, false_alarm : label, float
            Give this class wherever its probability passes what only this share of the other
            classes' rows reach, and elsewhere the best other class.
        """
        return self._decide(X, self._judge_with(max_error, novelty, positive, false_alarm))[0]

    def _decide(
        self, X: Any, judge: Judge, also: Callable[..., Arrays] = lambda *_: ()
    ) -> tuple[Verdicts, Arrays]:
        """The verdicts and, from the same search, `also(neighborhoods, probabilities)`."""
        reasons = ("tie",) if judge.thresholds is None else ("far", "tie", "unsure")

        def work(found: Neighborhoods) -> Arrays:
            judged = judge(found)
            values, probabilities = judged.by_class()
            confidence = probabilities[np.arange(len(values)), probabilities.argmax(axis=1)]
            marks = (judged.doubts[name] for name in reasons)
            return judged.label, values, confidence, *marks, *also(found, probabilities)

        label, values, confidence, *rest = self._run(job_for(work, [judge]), X)
        doubts = dict(zip(reasons, rest, strict=False))
        if self._engine.scaler.fill is not None:
            doubts["no data"] = self._engine.rows_without_data(
                None if X is None else self._queries(X)
            )
        verdicts = Verdicts.given(self.classes_, label, confidence, values, doubts)
        return verdicts, tuple(rest[len(reasons) :])

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """The distances and numbers of the k nearest rows. Equal distances come in row order."""
        k = checked_k(self.n_neighbors if n_neighbors is None else n_neighbors)
        first = 0 if return_distance else 1
        arrays = self._run(Job(lambda found: found.nearest_rows()[first:], [Kind.NEAREST], k), X)
        return arrays if return_distance else arrays[0]

    def save(self, path: str | os.PathLike[str]) -> None:
        """Write the model to one file, whole or not at all. `nearkin.load` reads it back."""
        from nearkin.estimators.model_file import save  # which imports this module

        save(self, path)
