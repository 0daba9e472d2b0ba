"""`nearkin predict`."""

import sys
from collections import Counter
from collections.abc import Iterator
from typing import Any

import numpy as np
import polars as pl

import nearkin
from nearkin.cli.files import blaming, check_output
from nearkin.cli.models import decide_options
from nearkin.cli.options import UnknownOptions
from nearkin.cli.terminal import say, showing_progress
from nearkin.estimators.cells import gaps
from nearkin.estimators.explained import explain
from nearkin.evaluation.models import Fitted
from nearkin.evaluation.summary import setting
from nearkin.printable import counted
from nearkin.runtime.progress import task
from nearkin.tables import Layout, read_batches
from nearkin.tables.names import distinct, numbered
from nearkin.tables.table import Batch
from nearkin.tables.writing import print_batches, write_batches


def run_predict(
    model_path: str,
    table: str,
    out: str | None,
    reading: dict[str, Any],
    unknown: UnknownOptions,
    *,
    proba: bool,
    jobs: int | None,
    device: str,
) -> None:
    check_output(out, [model_path, table])
    reasons: Counter[str] = Counter()
    with showing_progress():
        model = nearkin.load(model_path, device=device)
        fitted = Fitted.of(model)
        ids = _series(model.ids_) if hasattr(model, "ids_") else None
        fitted.classifier.n_jobs = jobs
        options = decide_options(unknown, model.classes_)
        layout = _layout_of(model)
        batches = read_batches(
            table,
            layout,
            added_columns=len(model.classes_),
            note=lambda text: say([text]),
            **reading,
        )

        def frames() -> Iterator[pl.DataFrame]:
            for batch in batches:
                with blaming(table):
                    if fitted.classifier.missing == "error":
                        _refuse_gaps(batch, layout)
                    frame = _verdicts(fitted.classifier, ids, batch, options, proba)
                reasons.update(dict(frame["reason"].fill_null("").value_counts().iter_rows()))
                advance(batch.share)
                yield frame
            if not reasons:
                raise ValueError(f"{table} has no rows to classify.")

        with task("Classifying", 1) as advance:
            if out is None:
                print_batches(frames(), sys.stdout.buffer)
            else:
                write_batches(frames(), out)
    say([setting(fitted.description())], "Model")
    unknowns = [f"{count:,} unknown ({why})" for why, count in sorted(reasons.items()) if why]
    say([", ".join([counted(reasons.total(), "row"), *unknowns])], "Classified")


def _layout_of(model: Any) -> Layout:
    """That of the training file or, for a model saved from Python, its columns."""
    if stored := (getattr(model, "metadata_", None) or {}).get("layout"):
        return Layout(**stored)
    named = hasattr(model, "feature_names_in_")
    names = distinct(model.feature_names_in_) if named else numbered(model.n_features_in_)
    return Layout(names, {}, None, [], [], names, headed=named)


def _refuse_gaps(batch: Batch, layout: Layout) -> None:
    """The model would count the rows from the start of the batch."""
    rows, columns = gaps(batch.X)
    if len(rows):
        raise ValueError(
            f"row {batch.ids[int(rows[0])]!r} has no finite value in "
            f"{layout.feature_names[columns[0]]!r}, and this model fills no gaps. Mend the cell, "
            "or train with nearkin fit."
        )


def _verdicts(
    classifier: Any, ids: pl.Series | None, batch: Batch, options: dict[str, Any], proba: bool
) -> pl.DataFrame:
    verdicts, distances, rows, probabilities = explain(classifier, batch.X, **options)
    best = _series(verdicts.label)
    frame = pl.DataFrame(
        {
            "id": batch.ids,
            "label": best.clone().scatter(np.flatnonzero(verdicts.unknown), None),
            "best": best,
            "confidence": verdicts.confidence,
            "reason": pl.Series(verdicts.reason).replace("", None),
            "nearest_id": rows + 1 if ids is None else ids.gather(rows),
            "distance": distances,
        }
    )
    added = batch.kept.get_columns()
    if proba:
        titles = (f"p_{label}" for label in verdicts.classes)
        added = [*map(pl.Series, titles, probabilities.T), *added]
    names = distinct([*frame.columns, *(column.name for column in added)])[frame.width :]
    return frame.hstack([column.alias(name) for column, name in zip(added, names, strict=True)])


def _series(values: np.ndarray) -> pl.Series:
    return pl.Series(values.tolist() if values.dtype == object else values)
