"""The result of an evaluation."""

import math
import os
from collections.abc import Callable
from dataclasses import dataclass, field
from functools import cached_property
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np
from scipy import sparse

from nearkin.atomic import replacing
from nearkin.evaluation import notebook, text
from nearkin.evaluation.rates import Outcomes, Rate, class_rates, overall_rates

_DICT_FIELDS = (
    *("rows", "features", "model", "protocol", "classes", "confusion"),
    *("accuracy", "accuracy_decided", "coverage", "accuracy_forced", "balanced_accuracy", "top5"),
    *("intervals", "spread", "per_class"),
)


class Misses(NamedTuple):
    """The wrong and unknown outcomes. Miss i has the neighbours `starts[i]:starts[i + 1]`."""

    outcomes: np.ndarray
    reasons: np.ndarray
    starts: np.ndarray
    neighbors: np.ndarray
    neighbor_classes: np.ndarray
    distances: np.ndarray


@dataclass(eq=False, repr=False)
class Evaluation:
    """How a model did on labelled rows. `nearkin.evaluate` makes one.

    Attributes
    ----------
    classes : the sorted labels of the training and test rows.
    confusion : counts; row = true class, column = assigned class, last column = unknown.
    accuracy, accuracy_decided, coverage : right ÷ all, right ÷ decided, decided ÷ all.
    accuracy_forced, balanced_accuracy : with no unknowns; and its mean over the classes.
    top5 : the share of rows whose class is among the best five.
    intervals : the 95 % interval of each of those rates.
    per_class : by label, a dict of that class's figures.
    missed : a dict for each wrong or unknown row, with the neighbours that decided it.
    spread : over splits, each one's accuracy and their mean, std, min and max; else None.
    rows, features, model, protocol : what was evaluated, and how.
    title, notes : yours to set, for the report.
    """

    classes: np.ndarray
    model: dict[str, Any]
    protocol: dict[str, Any]
    features: list[str] | None
    spread: dict[str, Any] | None
    outcomes: Outcomes
    misses: Misses
    ranking_figures: dict[str, np.ndarray]
    precision_recall: list[tuple[np.ndarray, np.ndarray]]  # a curve a class, if there are two
    ids: np.ndarray | None = None
    train_ids: np.ndarray | None = None
    groups: np.ndarray | None = None  # a column of codes for each way of grouping the rows
    tuning: list[dict[str, Any]] = field(default_factory=list)  # settings tried, each with `score`
    title: str = "Evaluation"
    notes: list[str] = field(default_factory=list)

    @property
    def rows(self) -> int:
        return len(self.outcomes.rows)

    @property
    def accuracy(self) -> float:
        return self.rates["accuracy"].value

    @property
    def accuracy_decided(self) -> float:
        return self.rates["accuracy_decided"].value

    @property
    def coverage(self) -> float:
        return self.rates["coverage"].value

    @property
    def accuracy_forced(self) -> float:
        return self.rates["accuracy_forced"].value

    @property
    def balanced_accuracy(self) -> float:
        return self.rates["balanced_accuracy"].value

    @property
    def top5(self) -> float:
        return self.rates["top5"].value

    @cached_property
    def rates(self) -> dict[str, Rate]:
        return overall_rates(self.outcomes)

    @cached_property
    def intervals(self) -> dict[str, tuple[float, float]]:
        rows = self.outcomes.rows
        clusters = rows[:, None] if self.groups is None else self.groups[rows]
        return {name: rate.interval(clusters) for name, rate in self.rates.items()}

    @cached_property
    def sparse_confusion(self) -> sparse.csr_array:
        """`confusion` for thousands of classes."""
        outcomes, n_classes = self.outcomes, len(self.classes)
        cells = outcomes.truth, np.where(outcomes.unknown, n_classes, outcomes.label)
        ones = np.ones(self.rows, np.int64)
        return sparse.csr_array((ones, cells), shape=(n_classes, n_classes + 1))

    @cached_property
    def confusion(self) -> np.ndarray:
        return self.sparse_confusion.toarray()

    @cached_property
    def per_class(self) -> dict[Any, dict[str, Any]]:
        columns = class_rates(self.outcomes, len(self.classes)) | self.ranking_figures
        rows = zip(*(column.tolist() for column in columns.values()), strict=True)
        figures = (dict(zip(columns, row, strict=True)) for row in rows)
        return dict(zip(self.classes.tolist(), figures, strict=True))

    @cached_property
    def missed(self) -> list[dict[str, Any]]:
        return self.first_missed(None)

    def first_missed(self, count: int | None) -> list[dict[str, Any]]:
        """`missed[:count]`, without building the rest."""
        return self._missed(count, np.ndarray.tolist)

    def _missed(
        self, count: int | None, listed: Callable[[np.ndarray], list]
    ) -> list[dict[str, Any]]:
        misses, classes = self.misses, self.classes
        picked = Outcomes(*(column[misses.outcomes[:count]] for column in self.outcomes))
        starts = misses.starts[: len(picked.rows) + 1].tolist()
        entries = slice(starts[-1])

        def for_each_miss(values: np.ndarray) -> list[list]:
            flat = listed(values)
            return [flat[start:stop] for start, stop in pairwise(starts)]

        nothing, neighbors = [None] * len(picked.rows), misses.neighbors[entries]
        assigned = zip(picked.unknown.tolist(), listed(classes[picked.label]), strict=True)
        columns = {
            "row": listed(picked.rows),
            "id": nothing if self.ids is None else listed(self.ids[picked.rows]),
            "true": listed(classes[picked.truth]),
            "assigned": [None if unknown else label for unknown, label in assigned],
            "reason": listed(misses.reasons[:count]),
            "confidence": listed(picked.confidence),
            "neighbors": for_each_miss(neighbors),
            "neighbor_ids": (
                nothing if self.train_ids is None else for_each_miss(self.train_ids[neighbors])
            ),
            "neighbor_labels": for_each_miss(classes[misses.neighbor_classes[entries]]),
            "neighbor_distances": for_each_miss(misses.distances[entries]),
        }
        return [dict(zip(columns, row, strict=True)) for row in zip(*columns.values(), strict=True)]

    def to_dict(self) -> dict[str, Any]:
        """The fields as JSON-ready data, with None for NaN and text for keys."""
        fields = {name: _plain(getattr(self, name)) for name in _DICT_FIELDS}
        return fields | {"missed": self._missed(None, _plain)}

    def to_text(self, missed: int | None = text.MISSES_SHOWN) -> str:
        """Tables in 80 columns, which list this many missed rows (None for all)."""
        return text.evaluation_text(self, missed)

    def html(self) -> str:
        """The report: one page that needs no other file and no network."""
        from nearkin.evaluation.report import page  # Jinja2 and Matplotlib are slow to import

        return page(self)

    def to_html(self, path: str | os.PathLike[str]) -> None:
        """Write the report to `path`."""
        content = self.html().encode(errors="replace")
        with replacing(path) as file:
            file.write(content)

    def __repr__(self) -> str:
        return self.to_text()

    def _repr_html_(self) -> str:
        return notebook.evaluation_html(self)


def _plain(value: Any) -> Any:
    if isinstance(value, float):
        return float(value) if math.isfinite(value) else None
    if value is None or isinstance(value, int | str):
        return value
    if isinstance(value, list | tuple):
        return [_plain(item) for item in value]
    if isinstance(value, dict):
        return {str(key): _plain(item) for key, item in value.items()}
    if isinstance(value, np.ndarray | np.generic):
        ready = value.dtype.kind in "biuU" or (value.dtype == float and np.isfinite(value).all())
        return value.tolist() if ready else _plain(value.tolist())
    return str(value)
