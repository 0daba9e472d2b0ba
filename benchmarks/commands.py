"""Each command and public function, beside the obvious pandas and scikit-learn code.

python -m benchmarks.commands [PATTERN ...] [--rows 1000 10000 100000] [--alone]

Slow jobs run only once, so the first run on a computer also times the compiler.
"""

import argparse
import os
import pickle
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable
from contextlib import chdir
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd
from sklearn import neighbors
from sklearn.datasets import make_classification
from sklearn.model_selection import GridSearchCV

import nearkin as nk
from benchmarks import machine, samples
from benchmarks.evaluation import by_scikit_learn

Work = Callable[[], Any]
Race = tuple[Work, Work | None]
"""Our work, and the peer's."""

COLUMNS, CLASSES = 24, 8
BATCHES = 100
SECONDS_OF_REPEATS = 2.5

READ = """
import pickle, pandas as pd
from sklearn.metrics import classification_report, confusion_matrix
from sklearn.model_selection import GridSearchCV, cross_val_predict
from sklearn.neighbors import KNeighborsClassifier
from sklearn.pipeline import Pipeline
from sklearn.preprocessing import StandardScaler
X = pd.read_csv("train.csv", index_col="id")
y = X.pop("label")
model = Pipeline([("scale", StandardScaler()), ("knn", KNeighborsClassifier())])
"""
TUNE = """
grid = {"knn__n_neighbors": [1, 5, 15, 45], "knn__weights": ["uniform", "distance"]}
model = GridSearchCV(model, grid)
"""
# The quickest such script: predict(None) leaves each row out without refitting.
LEAVE_OUT = "assigned = model.fit(X, y)[-1].predict(None)\n"
FOLDS = "assigned = cross_val_predict(model, X, y)\n"
PRINT = "print(confusion_matrix(y, assigned), classification_report(y, assigned), y[assigned != y])"
SAVE = "pickle.dump(model.fit(X, y), open('model.pkl', 'wb'))"
PREDICT = """
import pickle, pandas as pd
model, Q = pickle.load(open("model.pkl", "rb")), pd.read_csv("test.csv", index_col="id")
shares = pd.DataFrame(model.predict_proba(Q.drop(columns="label")), Q.index, model.classes_)
pd.DataFrame({"label": shares.idxmax(axis=1), "confidence": shares.max(axis=1)}).to_csv("out.csv")
"""


def python(*arguments: str, **environment: str) -> Work:
    # An installed package has its bytecode, which a checkout gets on its first run.
    environment = os.environ | {"PYTHONDONTWRITEBYTECODE": ""} | environment
    command = [sys.executable, *arguments]
    return lambda: subprocess.run(command, check=True, capture_output=True, env=environment)


def command(line: str, script: str | None = None) -> Race:
    return python("-m", "nearkin", *line.split()), python("-c", script) if script else None


def first_demo() -> None:
    with tempfile.TemporaryDirectory() as cache:
        python("-m", "nearkin", "demo", NUMBA_CACHE_DIR=cache)()


class Jobs:
    """Writes a table of `rows`, and a test table a quarter as long, in the current folder."""

    def __init__(self, rows: int) -> None:
        X, codes = make_classification(
            rows + rows // 4, COLUMNS, n_informative=12, n_classes=CLASSES, random_state=0
        )
        table = pd.DataFrame(X.round(5)).add_prefix("x").rename_axis("id")
        table["label"] = np.char.add("kind ", codes.astype(str))
        table[:rows].to_csv("train.csv")
        table[rows:].to_csv("test.csv")
        self.X, self.y, self.Q = X[:rows], codes[:rows], X[rows:]
        self.targets = np.split(np.eye(CLASSES)[codes], [rows])

    def predict(self) -> Race:
        for fit in command("fit train.csv -k 5 -o model.kin", READ + SAVE):
            fit()
        return command("predict model.kin test.csv -o out.csv", PREDICT)

    def evaluate(self) -> Race:
        X, y = self.X, self.y
        return lambda: str(nk.evaluate(nk.NeighborClassifier().fit(X, y))), (
            lambda: by_scikit_learn(X, y)
        )

    def classifier(self, module: Any = nk) -> np.ndarray:
        return module.KNeighborsClassifier().fit(self.X, self.y).predict(self.Q)

    def searcher(self, module: Any = nk) -> Any:
        return module.NearestNeighbors().fit(self.X).kneighbors(self.Q)

    def mb_knn(self) -> Any:
        return nk.mb_knn(self.X, self.targets[0], self.Q, self.targets[1], 5)

    def grid_search(self) -> None:
        grid = {"n_neighbors": [1, 5, 15, 45], "weights": ["uniform", "distance"]}
        GridSearchCV(neighbors.KNeighborsClassifier(), grid).fit(self.X, self.y)

    def save_and_load(self) -> Race:
        ours = nk.NeighborClassifier().fit(self.X, self.y)
        theirs, file = neighbors.KNeighborsClassifier().fit(self.X, self.y), Path("plain.pkl")
        return (
            lambda: (ours.save("plain.kin"), nk.load("plain.kin")),
            lambda: (file.write_bytes(pickle.dumps(theirs)), pickle.loads(file.read_bytes())),
        )

    def in_batches(self, **setting: Any) -> Race:
        def work() -> None:
            model = nk.NeighborClassifier(**setting)
            for rows in np.array_split(np.arange(len(self.y)), BATCHES):
                model.partial_fit(self.X[rows], self.y[rows])

        return work, None

    def sparse_tuning(self) -> Race:
        X, y = (it[: len(self.y) // 4] for it in samples.tf_idf()[:2])
        return lambda: nk.NeighborClassifierCV().fit(X, y), None


WITHOUT_DATA: dict[str, Race] = {
    "nearkin --help": command("--help"),
    "nearkin demo": command("demo"),
    "nearkin demo, first run": (first_demo, None),
}
RACES: dict[str, Callable[[Jobs], Race]] = {
    "nearkin evaluate -k 5": lambda _: command("evaluate train.csv -k 5", READ + LEAVE_OUT + PRINT),
    "nearkin evaluate -k 5 --folds 5": lambda _: command(
        "evaluate train.csv -k 5 --folds 5", READ + FOLDS + PRINT
    ),
    "nearkin evaluate -k 5 --json": lambda _: command("evaluate train.csv -k 5 --json"),
    "nearkin evaluate -k 5 --report": lambda _: command("evaluate train.csv -k 5 --report a.html"),
    "nearkin evaluate, tuned": lambda _: command("evaluate train.csv", READ + TUNE + FOLDS + PRINT),
    "nearkin fit -k 5": lambda _: command("fit train.csv -k 5 -o model.kin", READ + SAVE),
    "nearkin fit, tuned": lambda _: command("fit train.csv -o model.kin", READ + TUNE + SAVE),
    "nearkin predict": Jobs.predict,
    "read_table": lambda _: (lambda: nk.read_table("train.csv"), lambda: pd.read_csv("train.csv")),
    "evaluate": Jobs.evaluate,
    "mb_knn": lambda it: (it.mb_knn, lambda: it.classifier(neighbors)),
    "KNeighborsClassifier": lambda it: (it.classifier, lambda: it.classifier(neighbors)),
    "NearestNeighbors": lambda it: (it.searcher, lambda: it.searcher(neighbors)),
    "NeighborClassifierCV": lambda it: (
        lambda: nk.NeighborClassifierCV().fit(it.X, it.y),
        it.grid_search,
    ),
    "NeighborClassifierCV, TF-IDF": Jobs.sparse_tuning,
    "save and load": Jobs.save_and_load,
    "partial_fit": Jobs.in_batches,
    "partial_fit, scaled": lambda it: it.in_batches(scale="standard"),
}


def least_seconds(work: Work) -> float:
    times: list[float] = []
    while sum(times) < SECONDS_OF_REPEATS and len(times) < 10:
        start = time.perf_counter()
        work()
        times.append(time.perf_counter() - start)
    return min(times)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("patterns", nargs="*", default=["*"])
    parser.add_argument("--rows", type=int, nargs="+", default=[1_000, 10_000, 100_000])
    parser.add_argument("--alone", action="store_true", help="do not time the peers")
    options = parser.parse_args()

    def chosen(races: dict[str, Any]) -> list[str]:
        return [name for name in races if any(fnmatchcase(name, it) for it in options.patterns)]

    def report(name: str, rows: str, race: Race) -> None:
        ours = least_seconds(race[0])
        line = f"{name:34}{rows:>8}{ours:9.3g} s"
        if race[1] is not None and not options.alone:
            theirs = least_seconds(race[1])
            line += f"   peer {theirs:7.3g} s {theirs / ours:6.2f}x"
        print(line, flush=True)

    print(machine.DESCRIPTION)
    for name in chosen(WITHOUT_DATA):
        report(name, "", WITHOUT_DATA[name])
    for rows in options.rows:
        with tempfile.TemporaryDirectory() as folder, chdir(folder):
            jobs = Jobs(rows)
            for name in chosen(RACES):
                report(name, f"{rows:,}", RACES[name](jobs))


if __name__ == "__main__":
    main()
