"""`DaskClassifier`: a `NeighborClassifier` whose training rows stay on a cluster."""

from typing import Any, Self

import numpy as np
from dask import is_dask_collection
from sklearn.base import BaseEstimator, ClassifierMixin, clone
from sklearn.exceptions import NotFittedError

from nearkin.distributed.connection import connect
from nearkin.distributed.engine import ClusterEngine, Queries, check_scale
from nearkin.distributed.loading import spread
from nearkin.distributed.partitions import partitioned
from nearkin.estimators.classifier import NeighborClassifier, checked_k
from nearkin.rules import rule_named
from nearkin.search.matrices import Matrix
from nearkin.verdicts import Verdicts


class _OnCluster(NeighborClassifier):
    """The wrapped model once it is fitted."""

    _engine: ClusterEngine

    def _queries(self, X: Any) -> Matrix:
        if is_dask_collection(X):
            return self.beside(X)[0]
        return X if isinstance(X, Queries) else super()._queries(X)

    def beside(self, X: Any, **columns: Any) -> list[Any]:
        """X ready to be queried, and then the columns that describe rows, in memory."""
        given = {"X": X} | columns
        lazy = {name: data for name, data in given.items() if is_dask_collection(data)}
        for name, partitions in partitioned(self._engine.fleet.client, **lazy).items():
            if name == "X":
                given[name] = Queries(partitions, self.n_features_in_, super()._queries)
            else:
                given[name] = partitions.fetch()
        return list(given.values())


def check_model(model: Any) -> None:
    """Refuse, before any data is read, a model that needs all the rows in one place."""
    if type(model) is not NeighborClassifier:
        raise ValueError(
            f"DaskClassifier wraps a NeighborClassifier with a fixed setting, not "
            f"{type(model).__name__}: do any tuning on a sample of the rows, on one machine"
        )
    check_scale(model._settings())
    rule_named(model.rule)
    checked_k(model.n_neighbors)


class DaskClassifier(ClassifierMixin, BaseEstimator):
    """A `NeighborClassifier` whose training rows stay spread over the workers of a Dask cluster.

    Data may be Dask arrays or frames, with any partitions, or be in memory. Results are NumPy
    arrays, equal to one machine's. In every query, `X=None` means each training row, left out
    with its groups.

    Parameters
    ----------
    model : NeighborClassifier
        The setting, with no scale learned from the labels. The model itself is left as it is.
    client : Client, str or None
        A client, or a scheduler's address. None means the current client.
    """

    def __init__(self, model: NeighborClassifier, client: Any = None) -> None:
        self.model = model
        self.client = client

    def __sklearn_clone__(self) -> Self:
        """A connection is shared, since it cannot be copied."""
        return type(self)(clone(self.model), self.client)

    def fit(self, X: Any, y: Any, sample_weight: Any = None, groups: Any = None) -> Self:
        """Share the rows out among the workers that the cluster has now, and index them."""
        check_model(self.model)
        model = _OnCluster(**self.model.get_params())
        settings = model._settings()
        fleet, training, names = spread(connect(self.client), settings, X, y, sample_weight, groups)
        settings.refuse_misspelt_classes(training.classes)
        self._on_cluster = model._adopt(ClusterEngine(fleet, training, settings), names)
        self.__dict__.pop("feature_names_in_", None)
        self.__dict__ |= {name: it for name, it in vars(model).items() if name.endswith("_")}
        return self

    @property
    def _fitted(self) -> _OnCluster:
        """The fitted model, with the arguments that a query reads, which may change after `fit`."""
        if not hasattr(self, "_on_cluster"):
            raise NotFittedError("This DaskClassifier is not fitted yet: call fit first")
        return self._on_cluster.set_params(**self.model.get_params())

    def predict(self, X: Any) -> np.ndarray:
        """As `NeighborClassifier.predict`."""
        return self._fitted.predict(X)

    def predict_proba(self, X: Any) -> np.ndarray:
        """As `NeighborClassifier.predict_proba`."""
        return self._fitted.predict_proba(X)

    def predict_set(self, X: Any, coverage: float = 0.9) -> np.ndarray:
        """As `NeighborClassifier.predict_set`."""
        return self._fitted.predict_set(X, coverage)

    def decide(self, X: Any, **options: Any) -> Verdicts:
        """As `NeighborClassifier.decide`."""
        return self._fitted.decide(X, **options)

    def kneighbors(
        self, X: Any = None, n_neighbors: int | None = None, return_distance: bool = True
    ) -> Any:
        """As `NeighborClassifier.kneighbors`. Rows are numbered through all the partitions."""
        return self._fitted.kneighbors(X, n_neighbors, return_distance)

    def score(self, X: Any, y: Any, sample_weight: Any = None) -> float:
        """The share of the rows that `predict` gets right."""
        model = self._fitted
        return float(model.score(*model.beside(X, y=y, sample_weight=sample_weight)))

    def _for_evaluation(
        self, cv: Any, X: Any, y: Any, ids: Any, groups: Any, train_ids: Any
    ) -> Any:
        """What `evaluate` takes in the place of this model and of those arguments."""
        if cv is not None:
            raise ValueError(
                "cv would gather the rows in the client, so it is not done on a cluster: pass "
                "test rows, or no X to leave out each row or group"
            )
        model = self._fitted
        return model, *model.beside(X, y=y, ids=ids, groups=groups, train_ids=train_ids)
