"""The commands, as help shows them."""

from typing import Annotated

import typer

import nearkin
from nearkin.cli.options import (
    ColumnOptions,
    Device,
    Drops,
    Ids,
    Jobs,
    ModelOptions,
    SplitOptions,
    Text,
    TextOptions,
    Texts,
    UnknownOptions,
    columns,
    output,
    with_groups,
)
from nearkin.cli.options import model as model_option
from nearkin.cli.startup import start_up

Train = Annotated[
    str,
    typer.Argument(
        help="Labelled rows: text, Parquet, Excel, ARFF, LIBSVM, NumPy, MATLAB or AnnData. "
        "FILE:NAME picks a sheet, a variable or an obsm key.",
        show_default=False,
    ),
]

app = typer.Typer(
    pretty_exceptions_enable=False,
    rich_markup_mode="rich",
    context_settings={"help_option_names": ["-h", "--help"]},
)


def _print_version(asked: bool) -> None:
    if asked:
        print(f"nearkin {nearkin.__version__}")
        raise typer.Exit


@app.callback()
def _program(
    version: Annotated[
        bool,
        typer.Option("--version", callback=_print_version, is_eager=True, help="Show the version."),
    ] = False,
) -> None:
    """Classify the rows of a table by their nearest labelled neighbours.

    Examples:
      nearkin demo
      nearkin evaluate cells.csv --label pattern --report cells.html
      nearkin fit cells.csv --label pattern -o cells.kin
      nearkin predict cells.kin new.csv -o verdicts.csv
    """


@app.command()
def demo() -> None:
    """Classify handwritten digits, to show what nearkin does."""
    start_up("sklearn.datasets")
    from nearkin.cli.demo import run_demo

    run_demo()


@app.command()
@with_groups
def evaluate(
    *,
    train: Train,
    test: Annotated[
        Text, typer.Argument(help="Labelled rows to score.", show_default=False)
    ] = None,
    column_options: ColumnOptions,
    test_labels: Annotated[
        Text, columns("--test-labels", "FILE", "Holds TEST's labels apart.")
    ] = None,
    model_options: ModelOptions,
    unknown_options: UnknownOptions,
    scheduler: Annotated[
        Text,
        model_option(
            "--scheduler",
            "ADDRESS",
            "Run on Dask, from Parquet files. 'local' starts a cluster.",
            "local",
        ),
    ] = None,
    split_options: SplitOptions,
    text_options: TextOptions,
    as_json: Annotated[bool, output("--json", "", "Print the result as JSON.")] = False,
    report: Annotated[Text, output("--report", "FILE", "Also write a web page.")] = None,
) -> None:
    """Measure how well the rows of a table can be classified.

    Lists, such as -k 1,5,20, print one line for each setting.

    Examples:
      nearkin evaluate cells.csv --label pattern --id image
      nearkin evaluate train.csv test.csv -k 5 --report page.html
      nearkin evaluate wells.csv --label moa --group compound --drop moa=DMSO
      nearkin evaluate cells.csv -k 1,5,20 --rule knn,pncn --folds 5
      nearkin evaluate x.npy q.npy --labels y.npy --test-labels t.npy -k 1,20
    """
    start_up()
    from nearkin.cli.evaluating import Job, run_evaluate

    run_evaluate(
        Job(train, test, test_labels, column_options, text_options, model_options, scheduler),
        unknown_options,
        split_options,
        as_json=as_json,
        report=report,
    )


@app.command()
@with_groups
def fit(
    *,
    train: Train,
    out: Annotated[str, output("-o --output", "FILE", "Where to save the model.")],
    column_options: ColumnOptions,
    model_options: ModelOptions,
    text_options: TextOptions,
) -> None:
    """Train and calibrate a model, and save it.

    Lists, such as -k 1,5,20, are tuned among.

    Examples:
      nearkin fit cells.csv --label pattern --id image -o cells.kin
      nearkin fit pulsars.csv --rule pncn -k auto --scoring f1 -o pulsars.kin
    """
    start_up()
    from nearkin.cli.fitting import run_fit

    run_fit(train, out, column_options, text_options, model_options)


@app.command()
@with_groups
def predict(
    *,
    model: Annotated[str, typer.Argument(help="Saved by nearkin fit.", show_default=False)],
    table: Annotated[str, typer.Argument(help="Rows to classify.", show_default=False)],
    out: Annotated[
        Text, output("-o --output", "FILE", "CSV, TSV or Parquet. Else CSV is printed.")
    ] = None,
    proba: Annotated[bool, output("--proba", "", "Add each class's probability.")] = False,
    keep: Annotated[Texts, output("--keep", "PATTERN", "Copy these input columns.")] = None,
    unknown_options: UnknownOptions,
    id: Ids = None,
    drop: Drops = None,
    text_options: TextOptions,
    jobs: Jobs = None,
    device: Device = "cpu",
) -> None:
    """Classify new rows with a saved model.

    Examples:
      nearkin predict cells.kin new.csv -o verdicts.csv
      nearkin predict cells.kin new.csv --max-error 0.05 --novelty 0.01
      nearkin predict cells.kin new.parquet --proba --keep 'Metadata_*'
    """
    start_up()
    from nearkin.cli.predicting import run_predict

    reading = {"id": id, "keep": keep, "drop": drop, **vars(text_options)}
    run_predict(model, table, out, reading, unknown_options, proba=proba, jobs=jobs, device=device)
