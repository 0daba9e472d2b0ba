"""The arguments that an engine is fitted under, and their checks."""

from collections.abc import Mapping
from dataclasses import dataclass
from functools import partial
from numbers import Real
from typing import Any

import numpy as np

from nearkin.estimators.cells import Check, allow_gaps, refuse_gaps
from nearkin.estimators.devices import DEVICES, check_device
from nearkin.neighborhoods.ties import MODES
from nearkin.scaling.scaler import scale_named
from nearkin.search.matrices import Matrix
from nearkin.search.metrics import Metric


@dataclass(frozen=True)
class Settings:
    """The arguments of `NeighborClassifier` that every rule and k can share."""

    metric: str = "euclidean"
    p: float = 2
    scale: str | None = None
    ties: str = "share"
    missing: str = "error"
    class_weight: Any = None
    device: str = "cpu"

    def __post_init__(self) -> None:
        metric = Metric.named(self.metric, self.p, 1)
        scale_named(self.scale)
        for name, allowed in (
            ("ties", MODES),
            ("missing", ("error", "median")),
            ("device", DEVICES),
        ):
            if not isinstance(value := getattr(self, name), str) or value not in allowed:
                raise ValueError(f"{name} must be {' or '.join(map(repr, allowed))}; got {value!r}")
        if not (
            self.class_weight is None or self.balanced or isinstance(self.class_weight, Mapping)
        ):
            raise ValueError(
                f"class_weight must be 'balanced' or a dict; got {self.class_weight!r}"
            )
        check_device(self.device, metric)

    @property
    def balanced(self) -> bool:
        return isinstance(self.class_weight, str) and self.class_weight == "balanced"

    def check(self, matrix: Matrix, names: list[Any] | None) -> Check:
        """What each part of these training rows must pass."""
        return partial(refuse_gaps, matrix, names) if self.missing == "error" else allow_gaps

    def refuse_misspelt_classes(self, classes: np.ndarray) -> None:
        """For `fit` alone: under `partial_fit`, a class with a weight may be still to come."""
        if isinstance(self.class_weight, Mapping):
            named, labels = set(self.class_weight), set(classes.tolist())
            if (strangers := named - labels) and labels - named:
                raise ValueError(
                    f"class_weight names {strangers.pop()!r}, which is not a class of y"
                )

    def class_weights(self, classes: np.ndarray) -> np.ndarray | None:
        if not isinstance(self.class_weight, Mapping):
            return None
        given, labels = self.class_weight, classes.tolist()
        if not all(isinstance(it, Real) and 0 <= float(it) < np.inf for it in given.values()):
            raise ValueError(f"class_weight must hold finite numbers, none negative; got {given!r}")
        return np.array([given.get(label, 1) for label in labels], float)
