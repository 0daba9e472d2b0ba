"""From the arrays, frames and tensors that users pass to matrices."""

import sys
from collections import Counter
from collections.abc import Mapping, Sequence
from typing import Any

import narwhals.stable.v2 as nw
import numpy as np
from scipy import sparse
from sklearn.utils.validation import check_array

from nearkin.search.matrices import Matrix


def is_tensor(data: Any) -> bool:
    torch = sys.modules.get("torch")
    return torch is not None and isinstance(data, torch.Tensor)


def on_host(data: Any) -> Any:
    """The values of a PyTorch tensor as an array, wherever it is. Anything else is let be."""
    if not is_tensor(data):
        return data
    from nearkin.gpu.card import as_array

    return as_array(data)


def as_frame(data: Any) -> Any:
    """A Narwhals view of a pandas, Polars or Arrow table, or None."""
    if isinstance(data, np.ndarray | list | tuple) or sparse.issparse(data):
        return None
    if nw.dependencies.is_pandas_dataframe(data):
        repeated = [name for name, count in Counter(data.columns).items() if count > 1]
        if repeated:
            raise ValueError(f"X has more than one column named {repeated[0]!r}")
    frame = nw.from_native(data, eager_only=True, pass_through=True)
    return frame if isinstance(frame, nw.DataFrame) else None


def _frame_cells(frame: Any) -> np.ndarray:
    native = frame.to_native()
    if nw.dependencies.is_pandas_dataframe(native):
        kinds = set(native.dtypes)
        if all(isinstance(kind, np.dtype) and kind.kind in "fiu" for kind in kinds):
            return np.asarray(native)
        if all(hasattr(kind, "fill_value") and kind.fill_value == 0 for kind in kinds):
            return native.sparse.to_coo()
    columns = []
    for column in frame.iter_columns():
        if column.dtype.is_temporal() or column.dtype.is_nested() or column.dtype == nw.String:
            raise ValueError(f"column {column.name!r} of X holds {column.dtype}, not numbers")
        cells = column.to_numpy()
        if cells.dtype.kind not in "fiub":
            try:
                cells = np.where(column.is_null().to_numpy(), np.nan, cells).astype(np.float64)
            except (TypeError, ValueError) as error:
                raise ValueError(
                    f"column {column.name!r} of X does not hold numbers: {error}"
                ) from error
        columns.append(cells)
    return np.array(columns).reshape(frame.shape[::-1]).T


def _refuse_uneven_rows(rows: Sequence[Any]) -> None:
    widths = [len(row) if hasattr(row, "__len__") else 1 for row in rows]
    for number, width in enumerate(widths):
        if width != widths[0]:
            raise ValueError(
                f"every row of X needs the same number of columns: row 0 has {widths[0]}, and "
                f"row {number} has {width}"
            )


def _is_plain(X: Any) -> bool:
    is_array = type(X) in (np.ndarray, np.memmap)
    return is_array and X.ndim == 2 and X.dtype.kind in "fiub" and X.size > 0


def as_matrix(X: Any, names: Sequence[Any] | None = None) -> tuple[Matrix, list[Any] | None]:
    """X as a numeric 2-D array or CSR array, and a frame's column names. It may be a view of X.

    With `names`, a frame gives those columns in that order.
    """
    if _is_plain(X):
        return np.asarray(X), None
    if X is None:
        raise ValueError("X is None, and should be a table of numbers with a row for each sample")
    found, X = None, on_host(X)
    if (frame := as_frame(X)) is not None:
        found = list(frame.columns)
        if names is not None and found != list(names):
            places = {name: place for place, name in enumerate(found)}
            absent = [name for name in names if name not in places]
            if not absent:
                frame = frame[:, [places[name] for name in names]]
            elif isinstance(names[0], str) and isinstance(found[0] if found else "", str):
                raise ValueError(
                    f"X lacks {len(absent)} of the feature names seen at fit time: "
                    + ", ".join(map(repr, absent[:10]))
                )
        X = _frame_cells(frame)
    if isinstance(X, list | tuple):
        _refuse_uneven_rows(X)
    if isinstance(X, list | tuple | np.matrix):
        X = np.asarray(X)
    if isinstance(X, Mapping) and not sparse.issparse(X):
        raise ValueError("X is a dict: make a pandas or Polars frame of it")
    if nw.dependencies.is_polars_lazyframe(X):
        raise ValueError("X is a lazy frame: call its `collect` first")
    if isinstance(X, np.ndarray) and X.dtype.names:
        raise ValueError("X is an array of records: make a pandas or Polars frame of it")
    if isinstance(X, np.ma.MaskedArray):
        X = np.ma.filled(X.astype(np.float64), np.nan)
    if not _is_plain(X):
        if not sparse.issparse(X) and np.asarray(X).dtype.kind in "USMm":
            raise ValueError("X holds text (strings) or dates, not numbers: convert or drop them")
        X = check_array(X, accept_sparse="csr", dtype=np.float64, ensure_all_finite=False)
    if sparse.issparse(X):
        X = sparse.csr_array(X, copy=True)
        X.sum_duplicates()
        X.eliminate_zeros()
        return X, found
    return np.asarray(X), found
