"""`read_table`, and reading in batches."""

import os
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Literal

import numpy as np
import polars as pl

from nearkin.printable import counted
from nearkin.runtime.progress import task
from nearkin.tables import cautions
from nearkin.tables.apart import with_labels
from nearkin.tables.cells import as_labels, as_text, label_array, spelled_as_in
from nearkin.tables.choice import Request, choose_layout, names_of
from nearkin.tables.formats import open_source
from nearkin.tables.gathering import Gatherer
from nearkin.tables.layout import Layout
from nearkin.tables.matching import match_layout
from nearkin.tables.source import Matrix, Options, rows_per_chunk
from nearkin.tables.stacking import in_form, joined

Location = str | os.PathLike[str]
Columns = str | int | Sequence[str | int] | None

_TOTALS = ["total", "totals", "total:", "grand total", "sum"]


@dataclass(frozen=True, eq=False)
class Table:
    """The rows of a file, ready for a model.

    Attributes
    ----------
    X : array or CSR matrix of the features. Gaps are NaN, for `missing="median"` to fill.
    y : integers if every label is one, else strings; None if there are no labels.
    feature_names : a name for each column of `X`.
    ids : strings, or None if there is no id column.
    groups : strings, with one column for each group column if there are several; or None.
    notes : what was left out or is missing, and what looks wrong.
    gaps : how many cells of `X` are missing or infinite.
    rows : the place of each row in the file, from 0, counting those that were set aside.
    layout : the column choices, which `like=` applies to another file.
    """

    X: Matrix
    y: np.ndarray | None
    feature_names: list[str]
    ids: np.ndarray | None
    groups: np.ndarray | None
    notes: list[str]
    gaps: int
    rows: np.ndarray
    layout: Layout = field(repr=False)

    def __repr__(self) -> str:
        rows, columns = self.X.shape
        labels = "no labels" if self.y is None else counted(len(np.unique(self.y)), "class")
        return f"<Table: {counted(rows, 'row')}, {counted(columns, 'feature')}, {labels}>"


@dataclass(frozen=True, eq=False)
class Batch:
    """Consecutive rows to classify."""

    X: Matrix
    ids: pl.Series  # the row number from 1 if there is no id column
    kept: pl.DataFrame
    share: float  # of the file, read since the batch before


def read_table(
    path: Location,
    *,
    label: str | int | Literal[False] | None = None,
    labels: Location | None = None,
    id: Columns = None,
    group: Columns = None,
    features: Columns = None,
    ignore: Columns = None,
    drop: str | Sequence[str] | None = None,
    like: Table | Layout | None = None,
    encoding: str | None = None,
    separator: str | None = None,
    decimal: str | None = None,
    header: int | None = None,
    na: str | Sequence[str] | None = None,
) -> Table:
    """Read labelled rows from text, Parquet, Excel, ARFF, LIBSVM, NumPy, MATLAB or AnnData.

    Each keyword means what the command line's option of that name does. A column is given by
    its name, or by its number from 1.

    Parameters
    ----------
    path : the file. `FILE:NAME` picks a sheet, a variable or an `obsm` key.
    label : the label column; False if there is none. By default the one that the format
        declares, else the one named label, class or target, else the only text column.
    labels : a file that holds the labels apart.
    id, group : the columns that name each row, and those that tie rows together.
    features, ignore : names or patterns. By default the numeric and declared nominal columns,
        less row numbers, ids and `Metadata_` columns.
    drop : `"COLUMN=VALUE"` for rows to set aside.
    like : the training table, whose column choices are applied to this file.
    encoding, separator, decimal, header : how text is written, if that cannot be told from the
        file. `header` is its line from 1, or 0 for none.
    na : further words or numbers that stand for a gap.

    Raises
    ------
    ValueError : with the file, the line or column, and the cure.
    """
    trained = like.layout if isinstance(like, Table) else like
    request = Request(
        None if label is None or label is False else str(label),
        _listed(id),
        _listed(group),
        _listed(features),
        _listed(ignore),
        unlabelled=label is False,
    )
    options = Options(None, encoding, separator, decimal, header, _listed(na))
    gatherer = _prepare(path, labels, request, trained, options, _listed(drop))
    source, layout = gatherer.source, gatherer.layout
    with task(f"Reading {Path(source.name).name}", 1) as advance:
        whole = joined(gatherer.parts(), None if trained is None else trained.sparse, advance)
    notes = [*source.notes, *gatherer.notes()]
    if whole is None:
        raise ValueError(" ".join([f"{source.name} has no rows to use.", *gatherer.notes()]))
    X, cells, rows = whole.X, whole.cells, whole.rows
    if not source.measured and _ends_in_totals(cells, layout):
        X, cells, rows = X[:-1], cells[:-1], rows[:-1]
        notes.append("Set aside the last row, which holds totals.")

    y, names = None, (trained or layout).feature_names
    if layout.label is not None:
        y, classes = label_array(cells[layout.label])
        notes += cautions.about_labels(classes.tolist(), len(y), layout.label)
        if like is None:
            notes += [*cautions.single_class(classes), *cautions.leaking_columns(X, y, names)]
        elif isinstance(like, Table) and like.y is not None:
            y = spelled_as_in(y, like.y)
    return Table(
        X=X,
        y=y,
        feature_names=names,
        ids=ids_of(cells, layout, rows).to_numpy() if layout.ids else None,
        groups=groups_of(cells, layout, rows, notes),
        notes=notes,
        gaps=int(gatherer.gaps.sum()),
        rows=rows,
        layout=trained or replace(layout, sparse=not isinstance(X, np.ndarray)),
    )


def read_batches(
    path: Location,
    like: Layout,
    *,
    id: Columns = None,
    keep: Columns = None,
    drop: str | Sequence[str] | None = None,
    added_columns: int = 0,
    note: Callable[[str], None] = lambda text: None,
    na: str | Sequence[str] | None = None,
    **text_options: Any,
) -> Iterator[Batch]:
    """The rows of a file in batches of bounded size, with the features that `like` names.

    `keep` takes patterns of columns to pass along. `note` is given each note after the last batch.
    Batches are shorter if the caller makes many `added_columns` for each row.
    The other keywords are those of `read_table`.
    """
    options = Options(na=_listed(na), **text_options)
    request = Request(ids=_listed(id), unlabelled=True)
    gatherer = _prepare(path, None, request, like, options, _listed(drop), _listed(keep))
    step = rows_per_chunk(max(added_columns, min(len(like.features), 256)))
    for part in gatherer.parts():
        ids, kept = ids_of(part.cells, gatherer.layout, part.rows), part.cells.select(gatherer.kept)
        for start in range(0, len(ids), step):
            rows = slice(start, start + step)
            share = part.share * len(ids[rows]) / len(ids)
            yield Batch(in_form(part.X[rows], like.sparse), ids[rows], kept[rows], share)
    for text in [*gatherer.source.notes, *gatherer.notes()]:
        note(text)


def _listed(value: Columns) -> list[str]:
    if value is None:
        return []
    return [str(value)] if isinstance(value, str | int) else [str(item) for item in value]


def _prepare(
    path: Location,
    labels: Location | None,
    request: Request,
    trained: Layout | None,
    options: Options,
    drop: list[str],
    keep: Sequence[str] = (),
) -> Gatherer:
    label = request.label or (trained.label if trained else None)
    named = [*([label] if label else []), *request.ids, *request.groups]
    options = replace(options, named=named, features=trained.features if trained else None)
    source = open_source(path, options)
    if labels is not None:
        side_options = Options(
            encoding=options.encoding, named=named if request.label else (), labels_only=True
        )
        ids = request.ids or (trained.ids if trained else ())
        source = with_labels(source, open_source(labels, side_options), request.label, ids)
    layout = match_layout(source, trained, request) if trained else choose_layout(source, request)
    find = names_of(source)
    kept = [name for pattern in keep for name in find.matching(pattern, "--keep")]
    return Gatherer(source, layout, drop, list(dict.fromkeys(kept)))


def _ends_in_totals(cells: pl.DataFrame, layout: Layout) -> bool:
    for name in filter(None, [layout.label, *layout.ids]):
        last = as_text(cells[name].tail(1)).item()
        if last and last.lower() in _TOTALS and cells.height > 2:
            return (as_text(cells[name]) == last).sum() == 1
    return False


def ids_of(cells: pl.DataFrame, layout: Layout, rows: np.ndarray) -> pl.Series:
    if not layout.ids:
        return pl.Series("id", rows + 1)
    parts = [as_text(cells[name]).fill_null("") for name in layout.ids]
    return pl.select(id=pl.concat_str([pl.lit(part) for part in parts], separator="/")).to_series()


def groups_of(
    cells: pl.DataFrame, layout: Layout, rows: np.ndarray, notes: list[str]
) -> np.ndarray | None:
    columns = []
    for name in layout.groups:
        groups = as_labels(cells[name])
        if lone := groups.null_count():
            notes.append(f"With no {name!r}, {counted(lone, 'row')} stand in groups of one.")
            groups = groups.fill_null("(row " + pl.Series(rows + 1).cast(pl.String) + ")")
        columns.append(label_array(groups)[0].astype(str))
    return None if not columns else columns[0] if len(columns) == 1 else np.column_stack(columns)
