"""From what users say about their rows to class codes, weights and group codes."""

from numbers import Real
from typing import Any

import numpy as np
from scipy import sparse
from sklearn.utils.validation import column_or_1d

from nearkin.estimators.inputs import as_frame, on_host
from nearkin.neighborhoods.census import MAX_GROUPINGS


def _is_missing(value: Any) -> bool:
    return value is None or ((value != value) is not False and (value != value) is not np.False_)


def _distinct(values: np.ndarray, what: str) -> tuple[np.ndarray, np.ndarray]:
    """The sorted distinct values, and each value's place among them."""
    kind = values.dtype.kind
    if kind in "iu" and len(values) and values.min() >= 0 and values.max() < 2 * len(values):
        small = values.astype(np.intp, copy=False)
        (present,) = np.bincount(small).nonzero()
        places = np.empty(present[-1] + 1, np.int32)
        places[present] = np.arange(len(present), dtype=np.int32)
        return present.astype(values.dtype), places.take(small)
    if kind in "OUST":  # hashing is quicker than sorting text
        items = values.tolist()
        try:
            seen = set(items)
        except TypeError as error:
            raise ValueError(f"{what} should hold one value for each row ({error})") from None
        if any(map(_is_missing, seen)):
            row = next(row for row, item in enumerate(items) if _is_missing(item))
            raise ValueError(f"{what} has no value (None or NaN) at row {row}")
        try:
            ordered = sorted(seen)
        except TypeError:
            kinds = " and ".join(sorted({type(item).__name__ for item in seen}))
            raise ValueError(f"{what} mixes {kinds}: use one kind") from None
        numbers = {item: number for number, item in enumerate(ordered)}
        distinct = np.empty(len(ordered), values.dtype)
        distinct[:] = ordered
        return distinct, np.fromiter(map(numbers.__getitem__, items), np.int32, len(items))
    if kind in "fMm" and not np.isfinite(values).all():
        raise ValueError(f"{what} contains NaN or infinity at row {np.argmin(np.isfinite(values))}")
    distinct, places = np.unique(values, return_inverse=True)
    return distinct, places.astype(np.int32)


def _made_text(given: Any, array: np.ndarray) -> bool:
    """Whether NumPy may have turned a stray NaN or number among strings into text."""
    return array.dtype.kind == "U" and isinstance(given, list | tuple)


def check_length(what: str, length: int, rows: int) -> None:
    if length != rows:
        raise ValueError(
            f"Found inconsistent numbers of samples: X has {rows} rows and {what} has {length}"
        )


def as_classes(y: Any, rows: int) -> tuple[np.ndarray, np.ndarray]:
    """The sorted classes, and the code of each row's."""
    if y is None:
        raise ValueError("a classifier requires y to be passed, but the target y is None")
    if sparse.issparse(y):
        raise ValueError("y is sparse, and should be one label for each row")
    if np.ma.is_masked(y):
        raise ValueError(f"y has no value (it is masked) at row {np.argmax(y.mask)}")
    labels = np.asarray(on_host(y))
    if _made_text(y, labels):
        _distinct(np.array(y, object).ravel(), "y")
    if labels.ndim != 1:
        labels = column_or_1d(labels, warn=True)
    check_length("y", len(labels), rows)
    classes, codes = _distinct(labels, "y")
    if labels.dtype.kind in "fcO" and any(
        isinstance(label, complex) or (isinstance(label, Real) and label % 1)
        for label in classes.tolist()
    ):
        raise ValueError("Unknown label type: continuous. y should hold classes, not measurements")
    return classes, codes


def as_weights(sample_weight: Any, rows: int) -> np.ndarray | None:
    if sample_weight is None:
        return None
    try:
        weights = np.array(on_host(sample_weight), np.float64)
    except (TypeError, ValueError) as error:
        raise ValueError(f"sample_weight must hold a number for each row: {error}") from error
    if weights.ndim > 1:
        raise ValueError(f"sample_weight must have one dimension; got shape {weights.shape}")
    weights = np.full(rows, weights) if weights.ndim == 0 else weights
    check_length("sample_weight", len(weights), rows)
    if len(bad := np.flatnonzero(~(np.isfinite(weights) & (weights >= 0)))):
        raise ValueError(
            f"sample_weight must be finite and not negative; row {bad[0]} has {weights[bad[0]]}"
        )
    return weights


def as_groups(groups: Any, rows: int) -> tuple[np.ndarray, tuple[np.ndarray, ...]]:
    """Rows × groupings of codes, and for each grouping the sorted values that they stand for."""
    if groups is None:
        columns = []
    elif (frame := as_frame(groups)) is not None:
        columns = [column.to_numpy() for column in frame.iter_columns()]
    else:
        table = np.asarray(on_host(groups))
        table = np.array(groups, object) if _made_text(groups, table) else table
        if table.ndim not in (1, 2):
            raise ValueError(f"groups must have one or two dimensions; got shape {table.shape}")
        columns = [table] if table.ndim == 1 else list(table.T)
    for column in columns:
        check_length("groups", len(column), rows)
    if len(columns) > MAX_GROUPINGS:
        raise ValueError(
            f"groups has {len(columns)} columns, and at most {MAX_GROUPINGS} are allowed"
        )
    codes, names = np.empty((rows, len(columns)), np.int32), []
    for place, column in enumerate(columns):
        values, codes[:, place] = _distinct(column, "groups")
        names.append(values)
    return codes, tuple(names)


def united(
    old: np.ndarray, new: np.ndarray, what: str
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """The sorted union of two sets of labels, and the places of each set in it."""
    kinds = {old.dtype.kind, new.dtype.kind}
    rounded = kinds == {"i", "u"} and np.result_type(old, new).kind == "f"
    if rounded or (len(kinds) == 2 and kinds & {"U", "S"}):  # NumPy would change their values
        old, new = old.astype(object), new.astype(object)
    union, places = _distinct(np.concatenate([old, new]), what)
    return union, places[: len(old)], places[len(old) :]
