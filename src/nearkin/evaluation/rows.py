"""The labelled rows that an evaluation splits and refits on."""

from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np
from sklearn.base import clone
from sklearn.utils import _safe_indexing, indexable
from sklearn.utils.validation import _num_samples as row_count

from nearkin.estimators.cells import refuse_gaps
from nearkin.estimators.inputs import as_matrix
from nearkin.estimators.labels import as_classes, as_groups
from nearkin.estimators.training import Training
from nearkin.evaluation.models import Fitted
from nearkin.evaluation.splits import Split, Splitter
from nearkin.search.hashes import row_marks
from nearkin.search.matrices import Stack

__all__ = ["LabelledRows", "as_ids", "row_count"]


@dataclass(frozen=True)
class LabelledRows:
    X: Any
    """A `Stack`, or for a pipeline, whatever its first step takes."""
    classes: np.ndarray
    codes: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray
    features: list[str] | None

    @classmethod
    def given(
        cls, model: Any, fitted: Fitted | None, X: Any, y: Any, groups: Any
    ) -> "LabelledRows":
        """X and y, or the model's own rows. These keep the weights and groups that `fit` got."""
        own = None if fitted is None or fitted.steps else fitted.classifier._engine.training
        if fitted is not None and own is not None and X is None:
            labels = (own.classes, own.codes) if y is None else as_classes(y, len(own))
            names = fitted.classifier._columns
            return cls(own.matrix, *labels, own.weights, own.groups, _texts(names))

        labels, grouping = as_classes(y, row_count(X)), as_groups(groups, row_count(X))[0]
        if hasattr(getattr(model, "estimator", model), "steps"):
            names = getattr(X, "columns", None)
            return cls(indexable(X)[0], *labels, None, grouping, _texts(names))
        matrix, names = as_matrix(X)
        if getattr(model, "missing", "error") == "error":
            refuse_gaps(matrix, names)  # here, where the rows have the user's numbers
        rows, weights = Stack([matrix]), None
        if own is not None and np.array_equal(own.codes, labels[1]) and _same(own, rows):
            weights, grouping = own.weights, own.groups if groups is None else grouping
        return cls(rows, *labels, weights, grouping, _texts(names))

    def take(self, rows: np.ndarray) -> Any:
        return self.X.take(rows) if isinstance(self.X, Stack) else _safe_indexing(self.X, rows)

    def _groups_for(self, rows: Any) -> np.ndarray | None:
        groups = self.groups[rows]
        return None if not groups.size else groups[:, 0] if groups.shape[1] == 1 else groups

    def splits(self, cv: Any) -> list[Split]:
        """The splits as row numbers, without the rows of weight 0."""
        numbers = np.arange(len(self.codes))
        if isinstance(cv, Splitter):
            # A pipeline's rows need not be numbers, so they are shuffled from their given order.
            rows = self.X if isinstance(self.X, Stack) else Stack([numbers[:, None].astype(float)])
            names = tuple(np.unique(column) for column in self.groups.T)
            cv = cv.splits(
                Training(rows, self.classes, self.codes, self.weights, self.groups, names)
            )
        elif hasattr(cv, "split") and not isinstance(cv, str):
            cv = cv.split(numbers[:, None], self.classes[self.codes], self._groups_for(numbers))
        elif not np.iterable(cv) or isinstance(cv, str):
            raise ValueError(f"cv must be a splitter, a number of folds or splits; got {cv!r}")

        def present(rows: Any) -> np.ndarray:
            rows = numbers[np.asarray(rows)] if len(rows) else numbers[:0]
            return rows if self.weights is None else rows[self.weights[rows] > 0]

        splits = [(present(train), present(test)) for train, test in cv]
        if not (splits := [(train, test) for train, test in splits if len(test)]):
            raise ValueError("cv gave no test rows")
        if not all(len(train) for train, _ in splits):
            raise ValueError("a split leaves no row to train on: add rows, or more groups")
        return splits

    def fit(self, model: Any, rows: np.ndarray) -> Any:
        """A clone of the model, fitted on these rows."""
        extras = {}
        if self.weights is not None:
            extras["sample_weight"] = self.weights[rows]
        if self.groups.size:
            last_name, last = model.steps[-1] if hasattr(model, "steps") else (None, model)
            extras["groups" if last is model else f"{last_name}__groups"] = self._groups_for(rows)
        model = clone(model)
        if isinstance(weights := getattr(model, "class_weight", None), Mapping):
            # A class that this split lacks would be taken for a misspelt one.
            absent = set(np.delete(self.classes, self.codes[rows]).tolist())
            model.class_weight = {label: it for label, it in weights.items() if label not in absent}
        return model.fit(self.take(rows), self.classes[self.codes[rows]], **extras)


def _same(training: Training, rows: Stack) -> bool:
    if training.matrix.shape != rows.shape:
        return False
    return np.array_equal(training.marks, row_marks(rows.take(np.arange(len(training)))))


def _texts(names: Any) -> list[str] | None:
    return None if names is None else [str(name) for name in names]


def as_ids(name: str, ids: Any, count: int) -> np.ndarray | None:
    if ids is None:
        return None
    ids = np.array(list(ids), object) if isinstance(ids, list | tuple) else np.array(ids)
    if ids.shape != (count,):
        raise ValueError(f"{name} must name each of the {count} rows; got shape {ids.shape}")
    # In nanoseconds, `tolist` would make integers of them.
    return ids.astype("datetime64[us]") if ids.dtype == "datetime64[ns]" else ids
