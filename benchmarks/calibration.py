"""Do the calibrated model's promises hold on held-out rows?

    python -m benchmarks.calibration log-loss | promises | strangers | random-labels | wide

The model is `NeighborClassifierCV()`, unless `--rule` and `-k` fix one on standardised columns.
"""

import argparse
import warnings
from collections.abc import Callable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pandas as pd
from sklearn.calibration import CalibratedClassifierCV
from sklearn.datasets import load_digits
from sklearn.metrics import log_loss
from sklearn.model_selection import GridSearchCV, StratifiedKFold, StratifiedShuffleSplit
from sklearn.neighbors import KNeighborsClassifier
from sklearn.preprocessing import StandardScaler
from sklearn.svm import SVC

import nearkin as nk
from benchmarks.samples import SHARED_DATA

COVERAGE, MAX_ERROR, FALSE_ALARM, NOVELTY = 0.9, 0.05, 0.02, 0.05
SVM_GRID = {"C": [1, 10, 100], "gamma": [0.001, 0.01, 0.1, 1, "scale"]}
FOLDS = StratifiedKFold(5, shuffle=True, random_state=0)

Split = tuple[np.ndarray, np.ndarray, np.ndarray, np.ndarray]
Maker = Callable[[], Any]


def data_set(name: str) -> tuple[np.ndarray, np.ndarray]:
    label = {"hela": "pattern", "htru2": "pulsar"}.get(name, "class")
    table = pd.read_csv(SHARED_DATA / ("accuracy" if label == "class" else "") / f"{name}.csv")
    X = table.drop(columns=[label, "image"], errors="ignore").to_numpy(float)
    return X, np.unique(table[label], return_inverse=True)[1]


def splits(name: str, splitter: Any) -> Iterator[Split]:
    X, y = data_set(name)
    for train, test in splitter.split(X, y):
        yield X[train], y[train], X[test], y[test]


def standardised(X: np.ndarray, Q: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    scaler = StandardScaler().fit(X)
    return scaler.transform(X), scaler.transform(Q)


def log_losses(make: Maker, peers: bool, split: Split) -> dict[str, float]:
    X, y, Q, truth = split
    losses = {"nearkin": log_loss(truth, make().fit(X, y).predict_proba(Q))}
    if peers:
        X, Q = standardised(X, Q)
        best = GridSearchCV(SVC(), SVM_GRID, cv=FOLDS, refit=False).fit(X, y).best_params_
        rivals = {
            "SVM, pairwise Platt": SVC(**best, probability=True, random_state=0),
            "SVM, sigmoid": CalibratedClassifierCV(SVC(**best), ensemble=False),
        }
        for name, svm in rivals.items():
            losses[name] = log_loss(truth, svm.fit(X, y).predict_proba(Q))
    return losses


def knn_conformal_sets(X: np.ndarray, y: np.ndarray, Q: np.ndarray) -> np.ndarray:
    """Class-wise sets from scikit-learn's k-NN, at the k whose left-out sets are smallest."""
    X, Q = standardised(X, Q)
    trials = []
    for k in (5, 15, 31):
        model = KNeighborsClassifier(k, weights="distance").fit(X, y)
        left_out, least = model.predict_proba(None), []
        for code in model.classes_:
            own = np.sort(np.append(left_out[y == code, code], 0))
            least.append(own[int((1 - COVERAGE) * len(own) + 1e-9)])
        trials.append(((left_out >= least).sum(), model.predict_proba(Q) >= least))
    return min(trials, key=lambda trial: trial[0])[1]


def promises(make: Maker, split: Split) -> dict[str, float]:
    """`best` figures are those of the threshold that hindsight would pick on the test rows."""
    X, y, Q, truth = split
    model, rare = make().fit(X, y), int(np.bincount(y).argmin())
    sets = model.predict_set(Q, COVERAGE)
    covered = sets[np.arange(len(Q)), truth]
    verdicts = model.decide(Q, max_error=MAX_ERROR)
    wrong, decided = verdicts.label != truth, ~verdicts.unknown
    errors = np.cumsum(wrong[np.argsort(-verdicts.confidence)]) / np.arange(1, len(Q) + 1)
    alarms = model.decide(Q, positive=rare, false_alarm=FALSE_ALARM).label == rare
    evidence = model.predict_proba(Q)[:, rare]
    hindsight = evidence > np.quantile(evidence[truth != rare], 1 - FALSE_ALARM)
    return {
        "covered": covered.mean(),
        "rarest": covered[truth == rare].mean(),
        "size": sets.sum(axis=1).mean(),
        "k-NN size": knn_conformal_sets(X, y, Q).sum(axis=1).mean(),
        "error": (wrong & decided).mean(),  # divided by `decided` once the splits are pooled
        "decided": decided.mean(),
        "best decided": np.max(np.flatnonzero(errors <= MAX_ERROR) + 1, initial=0) / len(Q),
        "alarms": alarms[truth != rare].mean(),
        "found": alarms[truth == rare].mean(),
        "best found": hindsight[truth == rare].mean(),
        "far": np.mean(model.decide(Q, novelty=NOVELTY).reason == "far"),
    }


def strangers(make: Maker, digit: int) -> dict[str, float]:
    X, y = load_digits(return_X_y=True)
    train = (y != digit) & (np.random.default_rng(digit).random(len(y)) < 0.6)
    far = make().fit(X[train], y[train]).decide(X, novelty=NOVELTY).reason == "far"
    return {"ordinary": far[~train & (y != digit)].mean(), "unseen digit": far[y == digit].mean()}


def random_labels(make: Maker, seed: int, *, evaluated: bool) -> dict[str, float]:
    random = np.random.default_rng(seed)
    X, y = random.normal(size=(600, 500)), random.integers(2, size=600)
    model, Q, truth = make().fit(X[:100], y[:100]), X[100:], y[100:]
    verdicts = model.decide(Q, max_error=0.2)
    figures = {
        "left-out score": model.score(None, y[:100]),
        "confidence": verdicts.confidence.mean(),
        "covered": model.predict_set(Q, COVERAGE)[np.arange(len(Q)), truth].mean(),
        "decided at 0.2": 1 - verdicts.unknown.mean(),
        "alarms at 0.1": model.decide(Q[truth == 0], positive=1, false_alarm=0.1).label.mean(),
        "far": np.mean(model.decide(Q, novelty=NOVELTY).reason == "far"),
    }
    return figures | ({"evaluate": nk.evaluate(model).accuracy_forced} if evaluated else {})


def far_among_wide_rows(scale: str | None, seed: int) -> dict[str, float]:
    random, figures = np.random.default_rng(seed), {}
    for draw in (random.normal, random.lognormal):
        X, model = draw(size=(300, 500)), nk.NeighborClassifier(scale=scale, calibrate=True)
        verdicts = model.fit(X[:100], np.arange(100) % 2).decide(X[100:], novelty=NOVELTY)
        figures[draw.__name__] = np.mean(verdicts.reason == "far")
    return figures


def main() -> None:
    eleven = ["hela", *sorted(path.stem for path in SHARED_DATA.glob("accuracy/*.csv"))]
    parser = argparse.ArgumentParser(description=__doc__)
    checks = ["log-loss", "promises", "strangers", "random-labels", "wide"]
    parser.add_argument("check", choices=checks)
    parser.add_argument("--sets", nargs="+", default=eleven, help="also: htru2, all 17,898 rows")
    parser.add_argument("--splits", type=int, default=20)
    parser.add_argument("--rule")
    parser.add_argument("-k", type=int, default=5)
    parser.add_argument("--quick", action="store_true", help="skip the SVM, and evaluate")
    given = parser.parse_args()
    make: Maker = nk.NeighborClassifierCV
    if given.rule:
        fixed = {"rule": given.rule, "scale": "standard", "calibrate": True}
        make = partial(nk.NeighborClassifier, given.k, **fixed)
    warnings.simplefilter("ignore", FutureWarning)  # of SVC(probability=True)

    rows: dict[Any, Any]
    if given.check == "strangers":
        rows = {digit: strangers(make, digit) for digit in range(10)}
    elif given.check == "wide":
        rows = {
            str(scale): pd.DataFrame(
                far_among_wide_rows(scale, seed) for seed in range(given.splits)
            ).mean()
            for scale in (None, "standard", "rank", "lda", "kernel")
        }
    elif given.check == "random-labels":
        draws = [random_labels(make, it, evaluated=not given.quick) for it in range(given.splits)]
        print(pd.DataFrame(draws).agg(["mean", "sem"]).round(3).to_string())
        return
    else:
        measure, splitter = partial(log_losses, make, not given.quick), FOLDS
        if given.check == "promises":
            measure = partial(promises, make)
            splitter = StratifiedShuffleSplit(given.splits, test_size=0.4, random_state=0)
        rows = {it: pd.DataFrame(map(measure, splits(it, splitter))).mean() for it in given.sets}
    table = pd.DataFrame(rows).T
    table.loc["mean"] = table.mean()
    if "error" in table:
        table["error"] /= table["decided"]
    print(table.round(3).to_string())


if __name__ == "__main__":
    main()
