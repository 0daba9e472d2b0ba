"""Notes on what would make a score misleading."""

import re
import unicodedata
from collections import defaultdict
from collections.abc import Sequence
from typing import Any

import numpy as np
import polars as pl

from nearkin.printable import counted
from nearkin.tables.cells import GAPS
from nearkin.tables.names import listing
from nearkin.tables.source import CHUNK_CELLS, Matrix

_LEAST_ROWS = 20  # on fewer, such patterns arise by chance
_DOMINANT_SHARE = 0.8


def about_labels(classes: list[Any], rows: int, column: str) -> list[str]:
    """Labels that are probably slips, or probably not labels."""
    if rows >= _LEAST_ROWS and 2 * len(classes) > rows + 1:
        return [
            f"The label {column!r} has {len(classes):,} values in {rows:,} rows, as an id or "
            "a measurement would. Check --label."
        ]
    if not isinstance(classes[0], str):
        return []
    if sum(bool(re.fullmatch(r"-?[0-9]*\.[0-9]+", name)) for name in classes) >= _LEAST_ROWS:
        return [
            f"The label {column!r} looks like a measurement, and each of its {len(classes):,} "
            "values counts as a class. Check --label, or put the values in ranges."
        ]
    alike = defaultdict(list)
    for name in classes:
        folded = unicodedata.normalize("NFKC", name).casefold()
        alike[re.sub(r"[\s\0]+|\x1b\[[0-9;]*m|[.,;]$", "", folded)].append(name)
    notes = [
        f"The labels {listing(names)} differ only in case, spacing or punctuation, and count as "
        "different classes. If they are one, mend the file."
        for names in alike.values()
        if len(names) > 1
    ]
    return notes[:5] + [
        f"The label {name!r} counts as a class. If it means none, give --drop '{column}={name}'."
        for name in classes
        if name.lower() in GAPS
    ]


def single_class(classes: np.ndarray) -> list[str]:
    if len(classes) > 1:
        return []
    return [
        f"Every row has the label {listing(classes.tolist())}, so there is nothing to tell apart. "
        "Check --label and --drop."
    ]


def leaking_columns(X: Matrix, y: np.ndarray, names: Sequence[str]) -> list[str]:
    """Columns that merely restate the label, or the order of the rows."""
    if len(y) < _LEAST_ROWS:
        return []
    sample = _spread(X)
    rows = X[sample]
    tests = {
        "the label: each class has one value": _restates_label,
        "the row order, as a counter or a clock does": _restates_order,
    }
    # Only the columns that pass on the sample are checked in full.
    return [
        f"The column {names[column]!r} restates {what}. "
        "Unless it is a true measurement, leave it out with --ignore."
        for what, test in tests.items()
        for column in np.flatnonzero(test(rows, y[sample]))[:5]
        if test(X[:, [column]], y)[0]
    ]


def dominant_column(X: Matrix, names: Sequence[str]) -> list[str]:
    """For unscaled distances: a column whose spread drowns that of all the others."""
    if X.shape[1] < 2 or X.shape[0] < 2:
        return []
    sample = X[_spread(X)].astype(np.float64)
    with np.errstate(all="ignore"):
        if isinstance(sample, np.ndarray):
            variances = np.ma.masked_invalid(sample).var(axis=0).filled(0)
        else:
            squares, means = sample.power(2).mean(axis=0), sample.mean(axis=0)
            variances = np.nan_to_num(np.asarray(squares - np.square(means)).ravel())
        share = variances.max() / variances.sum()
    # Of two or three columns, one may well have most of the spread.
    if not share > max(_DOMINANT_SHARE, 1 - 0.02 * (X.shape[1] - 1)):
        return []
    return [
        f"The column {names[variances.argmax()]!r} alone decides the distances: it has "
        f"{np.floor(100 * share):.0f}% of the spread. Give --scale standard, or --ignore it."
    ]


def repeated_rows(train: np.ndarray, test: np.ndarray) -> list[str]:
    """Test rows that also stand in the training rows, given a hash of each row."""
    repeats = int(np.isin(test, train).sum())
    if not repeats:
        return []
    return [
        f"{repeats:,} of {counted(len(test), 'test row')} also stand in the training file, "
        "which flatters the score. Remove them from one of the two."
    ]


def unseen_classes(train: np.ndarray, test: np.ndarray) -> list[str]:
    unseen = ~np.isin(test, np.unique(train))
    if not unseen.any():
        return []
    return [
        f"The test classes {listing(np.unique(test[unseen]).tolist())} are not in the training "
        f"file, so {counted(int(unseen.sum()), 'row')} cannot be right."
    ]


def unmatchable_classes(y: np.ndarray, groups: np.ndarray | None) -> list[str]:
    """Classes that have no row left once a row, or its group, is left out."""
    columns = np.arange(len(y))[:, None] if groups is None else groups.reshape(len(y), -1)
    classes, codes, sizes = np.unique(y, return_inverse=True, return_counts=True)
    lone = sizes == 1
    for column in columns.T if groups is not None else ():
        pairs = pl.DataFrame({"class": codes, "group": column}).unique()
        lone |= np.bincount(pairs["class"].to_numpy()) == 1
    if not lone.any():
        return []
    unit = "row" if groups is None else "group"
    return [
        f"The classes {listing(classes[lone].tolist())} have one {unit} each. With that {unit} "
        f"left out they cannot be matched, so {counted(int(sizes[lone].sum()), 'row')} cannot be "
        "right. --drop sets a class aside."
    ]


def _spread(X: Matrix) -> np.ndarray:
    """Row numbers evenly spread, few enough to look at in no time."""
    rows, columns = X.shape
    cells_a_row = columns if isinstance(X, np.ndarray) else X.nnz // rows + 1
    count = min(rows, 2000, max(_LEAST_ROWS, CHUNK_CELLS // cells_a_row))
    return np.linspace(0, rows - 1, count).astype(np.intp)


def _restates_label(X: Matrix, y: np.ndarray) -> np.ndarray:
    _, first, codes = np.unique(y, return_index=True, return_inverse=True)
    uneven_classes = _differs(X, X[first[codes]])
    return ~uneven_classes & _differs(X[first[1:]], X[first[:-1]]) & (2 * len(first) <= len(y))


def _differs(rows: Matrix, others: Matrix) -> np.ndarray:
    return np.asarray((rows != others).sum(axis=0)).ravel() > 0


def _restates_order(X: Matrix, y: np.ndarray) -> np.ndarray:
    if not isinstance(X, np.ndarray):
        return np.zeros(X.shape[1], dtype=bool)
    return np.asarray((X[1:] > X[:-1]).all(axis=0) | (X[1:] < X[:-1]).all(axis=0))
