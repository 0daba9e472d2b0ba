"""`nearkin evaluate`."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from nearkin.cli.files import Notes, blaming, check_output, read_test, read_training, row_ids
from nearkin.cli.models import Grid, decide_options, scale_cautions
from nearkin.cli.options import (
    ColumnOptions,
    ModelOptions,
    SplitOptions,
    TextOptions,
    UnknownOptions,
)
from nearkin.cli.terminal import say, showing_progress
from nearkin.evaluation import Evaluation, Folds, Holdout, comparison, evaluate, evaluate_settings
from nearkin.search.hashes import row_marks
from nearkin.tables import Table, cautions
from nearkin.tables.formats import TABLE_ENDINGS

# Taking --report for a switch would otherwise overwrite the TEST file that follows it.
_NOT_PAGES = (*TABLE_ENDINGS, ".pdf", ".png", ".json", ".kin")


@dataclass(frozen=True)
class Job:
    train: str
    test: str | None
    test_labels: str | None
    columns: ColumnOptions
    text: TextOptions
    model: ModelOptions
    scheduler: str | None = None


def run_evaluate(
    job: Job, unknown: UnknownOptions, split: SplitOptions, *, as_json: bool, report: str | None
) -> None:
    grid, splitter = Grid.of(job.model), _splitter(job, split)
    check_output(report, [job.train, job.test, job.columns.labels, job.test_labels])
    if report and Path(report).suffix.lower() in _NOT_PAGES:
        raise ValueError(f"--report writes a web page, so {report} would mislead. End it in .html.")
    if report and grid.has_lists and not grid.has_auto:
        raise ValueError("--report shows one setting. Give single values, or auto for a list.")
    notes = Notes()
    with showing_progress():
        if job.scheduler is None:
            results = _evaluate_here(job, grid, splitter, unknown, notes)
        else:
            from nearkin.cli.on_dask import evaluate_on_cluster  # which needs the extra

            results = evaluate_on_cluster(job, grid, splitter, unknown, notes)
    for result in results:
        result.notes = [*notes, *result.notes]
        result.title = " on ".join(Path(path).name for path in (job.train, job.test) if path)
    if report:
        results[0].to_html(report)
        say([report], "Report")
    print_results(results, as_json=as_json)


def print_results(results: list[Evaluation], *, as_json: bool) -> None:
    if as_json:
        dicts = [result.to_dict() for result in results]
        print(json.dumps(dicts[0] if len(dicts) == 1 else dicts, allow_nan=False))
    else:
        print(results[0] if len(results) == 1 else comparison(results))


def _splitter(job: Job, split: SplitOptions) -> Any:
    ways = {"TEST": job.test, "--folds": split.folds, "--holdout": split.holdout}
    given = [name for name, value in ways.items() if value is not None]
    if len(given) > 1:
        raise ValueError(f"{' and '.join(given)} each say which rows to score. Give one of them.")
    if split.repeats is not None and split.holdout is None:
        raise ValueError("--repeats goes with --holdout, such as --holdout 0.25 --repeats 10.")
    if job.test_labels is not None and job.test is None:
        raise ValueError("--test-labels goes with a TEST file. Give one, or use --labels.")
    if split.folds is not None:
        return Folds(split.folds, seed=split.seed)
    if split.holdout is not None:
        repeats = 1 if split.repeats is None else split.repeats
        return Holdout(split.holdout, repeats=repeats, seed=split.seed)
    return None


def _read(job: Job, notes: Notes) -> tuple[Table, Table | None]:
    train: Any = read_training(job.train, job.columns, job.text)
    if job.test is None:
        notes.add([*train.notes, *cautions.unmatchable_classes(train.y, train.groups)])
        return train, None
    test: Any
    train, test = read_test(job.test, job.test_labels, train, job.columns, job.text)
    notes.add(train.notes, job.train)
    notes.add(test.notes, job.test)
    notes.add(cautions.unseen_classes(train.y, test.y))
    notes.add(cautions.repeated_rows(row_marks(train.X), row_marks(test.X)))
    return train, test


def _evaluate_here(
    job: Job, grid: Grid, splitter: Any, unknown: UnknownOptions, notes: Notes
) -> list[Evaluation]:
    train, test = _read(job, notes)
    with blaming(job.train):
        results = _evaluate(grid, train, test, splitter, decide_options(unknown, train.y))
    notes.add(scale_cautions(train, [result.model for result in results]))
    for result in results:
        result.features = train.feature_names
    return results


def _evaluate(
    grid: Grid, train: Table, test: Table | None, splitter: Any, options: dict[str, Any]
) -> list[Evaluation]:
    fill = bool(train.gaps or (test is not None and test.gaps))
    if grid.has_auto:
        model = grid.tuned_model(train, fill=fill)
    else:
        model = grid.fixed_model(
            train.y, sparse=train.layout.sparse, calibrate=bool(options), fill=fill
        )
    rows: dict[str, Any] = {"ids": row_ids(train)}
    if splitter is not None:
        rows |= {"X": train.X, "y": train.y, "groups": train.groups, "cv": splitter}
    else:
        model.fit(train.X, train.y, groups=train.groups)
    if test is not None:
        rows = {"X": test.X, "y": test.y, "groups": test.groups}
        rows |= {"ids": row_ids(test), "train_ids": row_ids(train)}
    if grid.has_auto or not grid.has_lists:
        return [evaluate(model, **rows, **options)]
    return evaluate_settings(model, grid.settings(train.layout.sparse), **rows, **options)
