"""`nearkin fit`."""

from nearkin.cli.files import blaming, check_output, read_training, row_ids
from nearkin.cli.models import Grid, scale_cautions
from nearkin.cli.options import ColumnOptions, ModelOptions, TextOptions
from nearkin.cli.terminal import say, showing_progress, wrapped
from nearkin.evaluation.models import Fitted
from nearkin.evaluation.summary import setting
from nearkin.printable import counted


def run_fit(
    path: str, out: str, columns: ColumnOptions, text: TextOptions, options: ModelOptions
) -> None:
    grid = Grid.of(options)
    check_output(out, [path, columns.labels])
    with showing_progress():
        train = read_training(path, columns, text)
        say(train.notes)
        with blaming(path):
            # The rows to come may have gaps, even if these have none.
            if grid.has_auto or grid.has_lists:
                model = grid.tuned_model(train, fill=True)
            else:
                model = grid.fixed_model(
                    train.y, sparse=train.layout.sparse, calibrate=True, fill=True
                )
            model.fit(train.X, train.y, groups=train.groups)
    chosen = Fitted.of(model).description()
    say(scale_cautions(train, [chosen]))
    model.ids_ = row_ids(train)
    model.metadata_ = {"layout": vars(train.layout)}
    model.save(out)
    rows, features = train.X.shape
    sizes = (
        counted(rows, "row"),
        counted(len(model.classes_), "class"),
        counted(features, "feature"),
    )
    for heading, fact in {"Model": setting(chosen), "Data": ", ".join(sizes), "Saved": out}.items():
        print(wrapped(f"{heading}: {fact}"))
