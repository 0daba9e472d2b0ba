"""From the model options to an estimator."""

from dataclasses import dataclass
from itertools import product
from typing import Any

import numpy as np
import polars as pl

import nearkin
from nearkin.cli.options import AUTO, SCALE_NAMES, ModelOptions, UnknownOptions
from nearkin.rules import rule_named
from nearkin.search.metrics import Metric
from nearkin.tables import Table, cautions
from nearkin.tables.cells import as_labels, spellings
from nearkin.tables.names import listing
from nearkin.verdicts.promises import check_share

_UNSCALED_METRICS = ("cosine", "correlation", "hamming")
_SCORERS_OF_CLASS_1 = ("f1", "precision", "recall", "jaccard")


@dataclass(frozen=True)
class Grid:
    """The settings that the options ask for. None stands for `auto`."""

    options: ModelOptions
    rules: list[str] | None
    ks: list[int] | None
    metrics: list[str] | None
    scales: list[str | None] | None  # empty if not given, since the default depends on the data

    @classmethod
    def of(cls, options: ModelOptions) -> "Grid":
        if options.p != 2 and not {"minkowski", "p"} & set(_words(options.metric, None) or ()):
            raise ValueError("-p is the power of one metric. Add --metric minkowski.")
        if all(it is None for it in (options.rule, options.k, options.metric, options.scale)):
            return cls(options, None, None, None, None)
        rules, ks = _words(options.rule, "knn"), _words(options.k, "5")
        metrics, scales = _words(options.metric, "euclidean"), _words(options.scale, None)
        for rule in rules or ():
            rule_named(rule)
        for metric in metrics or ():
            Metric.named(metric, options.p, 1)
        if not all(k.isdecimal() and int(k) > 0 for k in ks or ()):
            raise ValueError(f"-k takes whole numbers from 1, or auto, not {options.k!r}.")
        if not set(scales or ()) <= set(SCALE_NAMES):
            raise ValueError(
                f"--scale takes {', '.join(SCALE_NAMES)} or auto, not {options.scale!r}."
            )
        return cls(
            options,
            rules,
            None if ks is None else list(dict.fromkeys(map(int, ks))),
            metrics,
            None if scales is None else [None if it == "none" else it for it in scales],
        )

    @property
    def has_auto(self) -> bool:
        return None in (self.rules, self.ks, self.metrics, self.scales)

    @property
    def has_lists(self) -> bool:
        return any(len(it or ()) > 1 for it in (self.rules, self.ks, self.metrics, self.scales))

    def settings(self, sparse: bool) -> list[dict[str, Any]]:
        """Every combination of the lists. There must be no `auto`."""
        return [
            {"rule": rule, "n_neighbors": k, "metric": metric, "scale": scale}
            for metric in self.metrics or ()
            for scale, rule, k in product(
                self.scales or [_default_scale(metric, sparse)], self.rules or (), self.ks or ()
            )
        ]

    def fixed_model(self, labels: Any, *, sparse: bool, calibrate: bool, fill: bool) -> Any:
        """A model with the first of the settings."""
        if self.options.scoring is not None:
            raise ValueError("--scoring guides tuning, and nothing is tuned. Add -k auto, say.")
        first = self.settings(sparse)[0]
        return nearkin.NeighborClassifier(
            **first, calibrate=calibrate, **self._shared(labels, fill)
        )

    def tuned_model(self, train: Table, *, fill: bool) -> Any:
        scales = self.scales
        if scales == []:
            metrics = self.metrics or ["euclidean"]
            scales = list(dict.fromkeys(_default_scale(it, train.layout.sparse) for it in metrics))
        return nearkin.NeighborClassifierCV(
            rules=self.rules,
            n_neighbors=self.ks,
            scales=scales,
            metrics=self.metrics,
            scoring=_scoring(self.options.scoring, train.y),
            **self._shared(train.y, fill),
        )

    def _shared(self, labels: Any, fill: bool) -> dict[str, Any]:
        options = self.options
        return {
            "p": options.p,
            "ties": options.ties,
            "temperature": options.temperature,
            "missing": "median" if fill else "error",
            "class_weight": _class_weight(options.class_weight, labels),
            "n_jobs": options.jobs,
            "device": options.device,
        }


def _words(option: str | None, default: str | None) -> list[str] | None:
    if option is None:
        return [] if default is None else [default]
    words = list(dict.fromkeys(word.strip().lower() for word in option.split(",")))
    return None if words == [AUTO] else words


def _default_scale(metric: str, sparse: bool) -> str | None:
    return None if sparse or metric in _UNSCALED_METRICS else "standard"


def _scoring(option: str | None, labels: Any) -> str:
    if option in _SCORERS_OF_CLASS_1:
        classes = np.unique(labels).tolist()
        if len(classes) > 2 or 1 not in classes:
            raise ValueError(
                f"--scoring {option} needs two classes, one of them named 1, and these are "
                f"{listing(classes)}. Give {option}_macro for the mean over the classes."
            )
    return option or "accuracy"


def _class_named(text: str, labels: Any, option: str) -> Any:
    classes = {str(label): label for label in np.unique(labels).tolist()}
    for spelling in (text, as_labels(pl.Series([text])).item(), *spellings(text)):
        if spelling in classes:
            return classes[spelling]
    raise ValueError(
        f"{option}: there is no class {text!r}. Give one of {listing(list(classes), 20)}."
    )


def _class_weight(option: str | None, labels: Any) -> Any:
    if option in (None, "balanced"):
        return option
    try:
        pairs = (pair.rpartition("=") for pair in str(option).split(","))
        weights = {name: float(weight) for name, _, weight in pairs}
    except ValueError:
        raise ValueError(
            f"--class-weight takes balanced, or pairs such as rare=3,other=1, not {option!r}."
        ) from None
    return {_class_named(name, labels, "--class-weight"): it for name, it in weights.items()}


def decide_options(options: UnknownOptions, labels: Any) -> dict[str, Any]:
    """Those that were given, as keywords of `decide`."""
    given = {name: value for name, value in vars(options).items() if value is not None}
    if ("positive" in given) != ("false_alarm" in given):
        raise ValueError("--positive and --false-alarm go together. Give both.")
    for name in given.keys() - {"positive"}:  # now, and not after a long tuning
        check_share(name, given[name])
    if "positive" in given:
        given["positive"] = _class_named(given["positive"], labels, "--positive")
    return given


def scale_cautions(train: Table, settings: list[dict[str, Any]]) -> list[str]:
    unscaled = any(it["scale"] is None and it["metric"] != "hamming" for it in settings)
    return cautions.dominant_column(train.X, train.feature_names) if unscaled else []
