"""An evaluation as sentences and tables of text, for the terminal, a notebook or the report."""

import math
from collections.abc import Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from nearkin.printable import counted

if TYPE_CHECKING:
    from nearkin.evaluation.result import Evaluation

MOST_CLASSES = 30  # in a matrix of numbers that is still worth reading
UNKNOWN = "unknown"
RATE_NAMES = {
    "accuracy": "Accuracy",
    "accuracy_decided": "Accuracy of decided",
    "coverage": "Coverage",
    "accuracy_forced": "Accuracy, forced",
    "balanced_accuracy": "Balanced accuracy",
    "top5": "Top 5",
}
_SHORT_LIST = 15
_MAIN_PARAMETERS = {"rule": "rule", "n_neighbors": "k", "metric": "metric", "scale": "scale"}


class Grid(NamedTuple):
    """A table. `align` has a character a column: < for names, > for figures."""

    title: str
    align: str
    header: list[str]
    rows: list[list[str]]


def percent(share: float, digits: int = 2) -> str:
    return "-" if math.isnan(share) else f"{100 * share:.{digits}f}%"


def setting(model: dict[str, Any]) -> str:
    """Such as "rule pncn, k 5, metric euclidean, scale none"."""
    parts = [
        f"{_MAIN_PARAMETERS.get(name, name)} {'none' if value is None else value}"
        for name, value in model.items()
        if name != "tuned"
    ]
    return ", ".join(parts) + (" (tuned)" if model.get("tuned") else "")


def facts(result: "Evaluation") -> dict[str, str]:
    sizes = [
        counted(result.rows, "row") + " evaluated",
        counted(len(result.classes), "class"),
    ]
    if result.features is not None:
        sizes.append(counted(len(result.features), "feature"))
    lines = {
        "Model": setting(result.model),
        "Data": ", ".join(sizes),
        "Protocol": result.protocol["description"],
    }
    if options := result.protocol["options"]:
        lines["Options"] = ", ".join(f"{name} {value}" for name, value in options.items())
    if (spread := result.spread) and len(spread["accuracy"]) > 1:
        lines["Spread"] = (
            f"accuracy {percent(spread['min'])} to {percent(spread['max'])} over "
            f"{len(spread['accuracy'])} splits, standard deviation {percent(spread['std'])}"
        )
    return lines


def rate_grid(result: "Evaluation") -> Grid:
    rows = []
    for name, rate in result.rates.items():
        if name == "top5" and len(result.classes) <= 5:
            continue
        count = f"{np.count_nonzero(rate.hits):,} of {np.count_nonzero(rate.weights):,}"
        low, high = result.intervals[name]
        interval = "-" if math.isnan(low) else f"{100 * low:.1f} to {percent(high, 1)}"
        count = "" if name == "balanced_accuracy" else count
        rows.append([RATE_NAMES[name], percent(rate.value), count, interval])
    return Grid("Rates", "<>>>", ["", "rate", "rows", "95% interval"], rows)


def confusion_grid(result: "Evaluation") -> Grid:
    names = [str(label) for label in result.classes.tolist()]
    rows = [[name, *map(str, row)] for name, row in zip(names, result.confusion, strict=True)]
    title = "Confusion (row: true class, column: assigned)"
    return Grid(title, "<" + ">" * (len(names) + 1), ["", *names, UNKNOWN], rows)


def mix_up_grid(result: "Evaluation") -> Grid:
    """The largest cells off the diagonal of the confusion matrix, less its unknown column."""
    names = list(map(str, result.classes.tolist()))
    cells = result.sparse_confusion[:, :-1].tocoo()
    off = np.flatnonzero(cells.row != cells.col)
    largest = off[np.argsort(-cells.data[off], kind="stable")[:_SHORT_LIST]]
    rows = [[names[cells.row[at]], names[cells.col[at]], f"{cells.data[at]:,}"] for at in largest]
    title = f"Commonest confusions{_part(len(rows), len(off))}"
    return Grid(title, "<<>", ["true", "assigned", "rows"], rows)


def class_grid(result: "Evaluation", most: int = MOST_CLASSES, worst: int = _SHORT_LIST) -> Grid:
    """Every class, or if there are more than `most`, the `worst` few."""
    classes, title = list(result.per_class.items()), "Classes"
    if len(classes) > most:
        tested = (item for item in classes if item[1]["support"])
        classes = sorted(tested, key=lambda item: (item[1]["f1"], -item[1]["support"]))[:worst]
        title = f"Classes with the lowest F1{_part(len(classes), len(result.classes))}"
    shares = ("precision", "recall", "f1", "false_positive_rate", "average_precision", "roc_auc")
    rows = [
        [
            str(label),
            f"{figures['support']:,}",
            *(percent(figures[name], 2 if name == "false_positive_rate" else 1) for name in shares),
        ]
        for label, figures in classes
    ]
    header = ["", "rows", "precision", "recall", "F1", "FPR", "AP", "AUC"]
    return Grid(title, "<>>>>>>>", header, rows)


def miss_grid(result: "Evaluation", count: int | None) -> Grid:
    """Rows with no id go by their number from 1, as in a file."""
    rows = [
        [
            str(miss["row"] + 1 if result.ids is None else miss["id"]),
            str(miss["true"]),
            f"{UNKNOWN} ({miss['reason']})" if miss["reason"] else str(miss["assigned"]),
        ]
        for miss in result.first_missed(count)
    ]
    title = f"Missed rows{_part(len(rows), len(result.misses.outcomes), 'first ')}"
    return Grid(
        title, "<<<", ["row (from 1)" if result.ids is None else "id", "true", "assigned"], rows
    )


def grids(result: "Evaluation", missed: int | None) -> list[Grid]:
    few_classes = len(result.classes) <= MOST_CLASSES
    confusion = confusion_grid(result) if few_classes else mix_up_grid(result)
    every = [rate_grid(result), confusion, class_grid(result), miss_grid(result, missed)]
    return [grid for grid in every if grid.rows]


def comparison_grid(results: Sequence["Evaluation"]) -> Grid:
    rates = {
        "accuracy": "accuracy",
        "accuracy_decided": "decided",
        "accuracy_forced": "forced",
        "balanced_accuracy": "balanced",
        "top5": "top 5",
    }
    rows = [
        [
            *(str(result.model.get(name) or "none") for name in _MAIN_PARAMETERS),
            *(percent(result.rates[name].value) for name in rates),
        ]
        for result in results
    ]
    return Grid("Settings", "<><<>>>>>", [*_MAIN_PARAMETERS.values(), *rates.values()], rows)


def _part(shown: int, total: int, which: str = "") -> str:
    return f" ({which}{shown:,} of {total:,})" if shown < total else f" ({total:,})"
