"""The settings to try: the user's lists, and defaults for those not given."""

from collections.abc import Callable, Iterable
from dataclasses import replace
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from nearkin.estimators.classifier import checked_k
from nearkin.estimators.engine import Engine
from nearkin.estimators.folds import FOLDS
from nearkin.estimators.training import Training
from nearkin.neighborhoods.family import Kind
from nearkin.rules import RULES, VoteRule, rule_named
from nearkin.scaling.scaler import SCALES, scale_named
from nearkin.search.matrices import Stack, is_sparse


class Setting(NamedTuple):
    rule: str
    n_neighbors: int
    scale: str | None
    metric: str

    @property
    def space(self) -> tuple[str | None, str]:
        """Settings in one space share an engine."""
        return self.scale, self.metric

    @property
    def search(self) -> tuple[str | None, str, Kind]:
        """Settings with one search share their neighbours."""
        return self.scale, self.metric, RULES[self.rule].kind

    @property
    def votes(self) -> bool:
        return isinstance(RULES[self.rule], VoteRule)


def grouped(settings: Iterable[Setting], key: str) -> dict[Any, list[Setting]]:
    groups: dict[Any, list[Setting]] = {}
    for setting in settings:
        groups.setdefault(getattr(setting, key), []).append(setting)
    return groups


_VOTES = ("knn", "distance", "dudani")
_MEANS = ("lmknn", "lmpnn", "mlmkhnn")
_CENTROIDS = ("pncn", "lmkncn", "lmkhncn")
_METRICS = ("euclidean", "manhattan", "cosine")

_VOTE_KS = (1, 3, 5, 7, 11, 15, 21, 31, 45)
_KS = {
    Kind.NEAREST: _VOTE_KS,
    Kind.CENTROID: _VOTE_KS[:5],
    Kind.CLASS_NEAREST: (2, 4, 7, 10, 15),
    Kind.CLASS_MEANS: (2, 4, 7, 10, 15),
    Kind.CLASS_CENTROID: (2, 3, 5, 7),
}

# Each search costs time, and each setting is a further chance to win by luck. These pay.
_Spaces = dict[tuple[str | None, str], tuple[str, ...]]
_TABLE_SPACES: _Spaces = {
    ("standard", "euclidean"): ("knn", "pncn"),
    (None, "euclidean"): ("mlmkhnn",),
    ("rank", "euclidean"): ("mlmkhnn",),
    ("lda", "euclidean"): _VOTES,
    ("kernel", "euclidean"): _VOTES,
}
# Many columns are often pixels, counts or embeddings, which already share a unit.
_WIDE = 100
_TOO_WIDE_FOR_CENTROIDS = 5000  # on word counts, they would take most of the time
_WIDE_SPACES: _Spaces = _TABLE_SPACES | {
    ("standard", "euclidean"): ("knn", "mlmkhnn"),
    (None, "euclidean"): ("distance", "mlmkhnn", "lmkncn"),
    (None, "cosine"): ("distance", "mlmkhnn", "lmkncn"),
}
# Very many columns, nearly all zero, are words or the like. Standardising blows up the rare ones,
# and the searches within each class, which are slow on them, pay only under cosine.
_WORDS_WIDTH, _WORDS_DENSITY = 1000, 0.05
_WORDS_SPACES: _Spaces = {
    (None, "cosine"): ("distance", "mlmkhnn", "lmkncn"),
    (None, "euclidean"): ("distance",),
    ("rank", "euclidean"): ("distance",),
    ("kernel", "euclidean"): _VOTES,
}


def _usual_spaces(matrix: Stack) -> _Spaces:
    rows, columns = matrix.shape
    if columns >= _WORDS_WIDTH:
        filled = sum(it.nnz if is_sparse(it) else np.count_nonzero(it) for it in matrix.parts)
        if filled <= _WORDS_DENSITY * rows * columns:
            return _WORDS_SPACES
    return _WIDE_SPACES if columns >= _WIDE else _TABLE_SPACES


def _affordable(scale: str | None, training: Training) -> bool:
    """Whether learning and applying the scale in every fold takes seconds rather than minutes."""
    rows, columns = training.matrix.shape
    crossings = FOLDS ** max(len(training.group_names) - 1, 0)
    if scale == "lda":
        return crossings * rows * columns * min(rows, columns) <= 1e10
    return scale != "kernel" or crossings * rows * (columns + 8) <= 2.5e6


def _listed(given: Any, name: str, check: Callable[[Any], Any]) -> list[Any] | None:
    """A single value stands for a list of one."""
    if given is None:
        return None
    values = list(given) if isinstance(given, Iterable) and not isinstance(given, str) else [given]
    if not values:
        raise ValueError(f"{name} is empty: list the values to try, or give None for the defaults")
    for value in values:
        check(value)
    return list(dict.fromkeys(str(it) if isinstance(it, str) else it for it in values))


def settings_to_try(
    plain: Engine, rules: Any, n_neighbors: Any, scales: Any, metrics: Any
) -> list[Setting]:
    """In order of preference among equals. `plain` holds the rows, unscaled."""
    rules = _listed(rules, "rules", rule_named)
    ks = _listed(n_neighbors, "n_neighbors", checked_k)
    scales = _listed(scales, "scales", scale_named)
    metrics = _listed(metrics, "metrics", lambda name: replace(plain.settings, metric=name))

    usual_scales = [scale for scale in SCALES if _affordable(scale, plain.training)]
    if scales is None and metrics is None:
        usual = _usual_spaces(plain.training.matrix)
        spaces = {space: its for space, its in usual.items() if space[0] in usual_scales}
    else:
        pairs = product(scales or usual_scales, metrics or _METRICS)
        spaces = dict.fromkeys(pairs, _VOTES + _MEANS + _CENTROIDS)
    if plain.training.matrix.shape[1] >= _TOO_WIDE_FOR_CENTROIDS:
        spaces = {at: tuple(it for it in its if it not in _CENTROIDS) for at, its in spaces.items()}
    if plain.vote_weights_given:
        spaces = dict.fromkeys(spaces, _VOTES)
    return [
        Setting(rule, int(k), *space)
        for space, usual_rules in spaces.items()
        for rule in rules or usual_rules
        for k in ks or _KS[RULES[rule].kind]
    ]
