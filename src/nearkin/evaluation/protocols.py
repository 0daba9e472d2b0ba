"""The ways of scoring a model: on test rows, on its own rows left out, or refitted on splits."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from numbers import Integral
from typing import Any

import numpy as np
from sklearn.exceptions import NotFittedError

from nearkin.estimators.labels import as_classes, as_groups, united
from nearkin.evaluation.answers import ask
from nearkin.evaluation.models import Fitted, Setting
from nearkin.evaluation.result import Evaluation
from nearkin.evaluation.rows import LabelledRows, as_ids, row_count
from nearkin.evaluation.splits import Folds, Holdout
from nearkin.evaluation.tally import Tally, Trial
from nearkin.printable import counted
from nearkin.runtime.progress import task
from nearkin.scaling.scaler import SCALES

_OPTIONS = ("max_error", "novelty", "positive", "false_alarm")


def evaluate(
    model: Any,
    X: Any = None,
    y: Any = None,
    *,
    ids: Any = None,
    cv: Any = None,
    groups: Any = None,
    train_ids: Any = None,
    **decide_options: Any,
) -> Evaluation:
    """Score a fitted model on test rows or, with no X, on its own rows, each left out.

    No row's label helps to classify it: a model that tunes itself is tuned again in folds.

    Parameters
    ----------
    model : one of nearkin's classifiers, or a pipeline or grid search that ends in one
    X, y : test rows and their labels; with `cv`, the rows to split
    ids : a name for each evaluated row, by which misses are listed
    cv : a splitter, a number of folds, or (train, test) pairs
        Refit on each split of X, or of the model's own rows, and sum the counts.
    groups : one or more columns that group the rows of X, for `cv` and for the intervals
    train_ids : a name for each training row, where these are not the rows evaluated
    **decide_options : `max_error`, `novelty`, `positive`, `false_alarm`, as `decide` takes them
    """
    given = {"ids": ids, "cv": cv, "groups": groups, "train_ids": train_ids}
    return evaluate_settings(model, [{}], X, y, **given, **decide_options)[0]


def evaluate_settings(
    model: Any,
    settings: Sequence[Setting],
    X: Any = None,
    y: Any = None,
    *,
    ids: Any = None,
    cv: Any = None,
    groups: Any = None,
    train_ids: Any = None,
    **decide_options: Any,
) -> list[Evaluation]:
    """`evaluate` the model under each setting, such as `{"rule": "pncn", "n_neighbors": 10}`.

    Settings that differ only in k, or in rules that take the same neighbours, share one search.
    """
    if strangers := sorted(decide_options.keys() - _OPTIONS):
        raise TypeError(f"evaluate has no option {strangers[0]!r}; decide's are {_OPTIONS}")
    if not settings:
        raise ValueError("settings is empty: give at least one dict of parameters")
    options = {name: value for name, value in decide_options.items() if value is not None}
    if hasattr(model, "_for_evaluation"):  # a model on a cluster, whose data may lie there too
        model, X, y, ids, groups, train_ids = model._for_evaluation(
            cv, X, y, ids, groups, train_ids
        )
    try:
        fitted = Fitted.of(model)
    except NotFittedError:
        if X is None or cv is None:
            raise
        fitted = None

    if X is None and fitted is not None:
        if fitted.steps:
            raise ValueError(
                "a pipeline's steps have seen every training row, so none can be left out: "
                "pass test rows, or X and y with cv=5"
            )
        if groups is not None:
            raise ValueError("with no X, the groups are the model's own: pass groups to fit")
        cv = Folds() if cv is None and fitted.tuner is not None else cv

    trained = 0 if fitted is None else fitted.classifier.n_samples_fit_
    count = trained if X is None else row_count(X)
    ids = as_ids("ids", ids, count)
    if X is None or cv is not None:
        train_ids, trained = ids if train_ids is None else train_ids, count
    train_ids = as_ids("train_ids", train_ids, trained)

    if cv is None and fitted is not None:
        results = _as_fitted(fitted.variants(settings), X, y, groups, options)
    else:
        rows = LabelledRows.given(model, fitted, X, y, groups)
        results = _refitted(model, fitted, settings, rows, cv, options)
    for result in results:
        result.ids, result.train_ids = ids, train_ids
    return results


def _as_fitted(
    variants: list[Fitted], X: Any, y: Any, groups: Any, options: dict[str, Any]
) -> list[Evaluation]:
    training = variants[0].classifier._engine.training
    count = len(training) if X is None else row_count(X)
    own_labels = X is None and y is None
    labels, codes = (training.classes, training.codes) if own_labels else as_classes(y, count)
    classes, of_model, of_labels = united(training.classes, labels, "y, with the training labels,")
    truth = of_labels[np.asarray(codes)]
    tallies = [Tally(classes, truth) for _ in variants]
    _hear(variants, tallies, Trial(of_model, training.codes), X, options)

    grouping = np.asarray(training.groups) if X is None else as_groups(groups, count)[0]
    return [
        tally.evaluation(
            with_spread=False,
            model=variant.description(),
            protocol=_left_out(variant, options) if X is None else _tested(variant, options),
            features=_features(variant),
            groups=grouping if grouping.size else None,
            tuning=variant.settings_tried(),
        )
        for variant, tally in zip(variants, tallies, strict=True)
    ]


def _refitted(
    model: Any,
    fitted: Fitted | None,
    settings: Sequence[Setting],
    rows: LabelledRows,
    cv: Any,
    options: dict[str, Any],
) -> list[Evaluation]:
    cv = Folds(int(cv)) if isinstance(cv, Integral) else cv
    splits = rows.splits(cv)
    tallies = [Tally(rows.classes, rows.codes) for _ in settings]
    picks: list[list[Setting]] = [[] for _ in settings]
    tried = []
    with task("Refitting on splits", len(splits)) as advance:
        for number, (train, test) in enumerate(splits):
            variants = Fitted.of(rows.fit(model, train)).variants(settings)
            training = variants[0].classifier._engine.training
            of_model = np.searchsorted(rows.classes, training.classes)
            trial = Trial(of_model, training.codes, train, test, number)
            _hear(variants, tallies, trial, rows.take(test), options)
            for pick, variant in zip(picks, variants, strict=True):
                pick.append(variant.description())
            tried.append(variants[0].settings_tried())
            del variants, training  # before the next split is fitted
            advance(1)

    results = []
    for tally, pick in zip(tallies, picks, strict=True):
        commonest = list(map(repr, pick)).index(Counter(map(repr, pick)).most_common(1)[0][0])
        described, tuning = pick[commonest], tried[commonest]
        protocol = _split(cv, len(splits), bool(rows.groups.size), options)
        if described["tuned"]:
            protocol["description"] += (
                " The setting was tuned anew in each, on training rows alone."
            )
            protocol["settings"] = pick
            if fitted is not None:
                described, tuning = fitted.description(), fitted.settings_tried()
        results.append(
            tally.evaluation(
                with_spread=True,
                model=described,
                protocol=protocol,
                features=rows.features,
                groups=rows.groups if rows.groups.size else None,
                tuning=tuning,
            )
        )
    return results


def _hear(
    variants: list[Fitted], tallies: list[Tally], trial: Trial, X: Any, options: dict[str, Any]
) -> None:
    if any(hasattr(step, "fit_resample") for step in variants[0].steps):
        trial = trial._replace(resampled=True)
    listeners = [partial(tally.add, trial=trial) for tally in tallies]
    queries = None if X is None else variants[0].transform(X)
    ask([variant.classifier for variant in variants], listeners, queries, options)


def _features(fitted: Fitted) -> list[str] | None:
    names = getattr([*fitted.steps, fitted.classifier][0], "feature_names_in_", None)
    return None if names is None else list(names)


def _protocol(kind: str, description: str, options: dict[str, Any]) -> dict[str, Any]:
    return {"kind": kind, "description": description, "options": options}


def _tested(fitted: Fitted, options: dict[str, Any]) -> dict[str, Any]:
    trained = counted(fitted.classifier.n_samples_fit_, "row")
    return _protocol("test", f"Test rows, against a model fitted on {trained}.", options)


def _left_out(fitted: Fitted, options: dict[str, Any]) -> dict[str, Any]:
    engine = fitted.classifier._engine
    kind, description = "leave-one-out", "Leave one out: each row is classified by all the others."
    if engine.training.group_names:
        kind = "leave-group-out"
        description = "Leave one group out: each row is classified by the rows of other groups."
    if SCALES[engine.settings.scale].uses_labels:
        kind = "folds"
        description = "Stratified folds, with the metric learned anew without each"
        description += " and its groups." if engine.training.group_names else "."
    if options:
        description += " The options' thresholds were set on these same rows."
    return _protocol(kind, description, options)


def _split(cv: Any, count: int, grouped: bool, options: dict[str, Any]) -> dict[str, Any]:
    if isinstance(cv, Folds):
        kind, how = "folds", f"{count} stratified folds"
    elif isinstance(cv, Holdout):
        kind, how = "holdout", f"{100 * cv.fraction:g}% held out at random"
        how += f", {count} times" if count > 1 else ""
    else:
        name = f" of {type(cv).__name__}" if hasattr(cv, "split") else ""
        splits = counted(count, "split")
        return _protocol("splits", f"Refitted on {splits}{name}.", options)
    apart = ", with groups kept apart" if grouped else ""
    return _protocol(kind, f"{how} (seed {cv.seed}){apart}; refitted on each split.", options)
