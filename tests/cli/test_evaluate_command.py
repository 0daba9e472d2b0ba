from pathlib import Path

import numpy as np
import polars as pl
import pytest

from nearkin.cli import options
from nearkin.rules import RULES
from nearkin.scaling.scaler import SCALES
from nearkin.search.metrics import NAMES


def standardised_distances(train, test):
    train, test = (frame["girth", "height"].to_numpy() for frame in (train, test))
    return np.linalg.norm((test[:, None] - train) / train.std(axis=0), axis=2)


@pytest.mark.parametrize("unit", ["id", "site"])
def test_leaving_out_equals_a_plain_search(nearkin, trees, unit):
    distances = standardised_distances(trees, trees)
    distances[trees[unit].to_numpy()[:, None] == trees[unit].to_numpy()] = np.inf
    wrong = trees.filter(trees["label"][distances.argmin(axis=1)] != trees["label"])
    result = nearkin("evaluate trees.csv -k 1 --json" + " --group site" * (unit == "site")).json
    assert [miss["id"] for miss in result["missed"]] == wrong["id"].to_list()
    assert (result["rows"], result["features"]) == (60, ["girth", "height"])


def test_a_test_file_is_matched_by_name(nearkin, trees):
    trees[42:].select(reversed(trees.columns)).write_parquet("test.parquet")
    nearest = standardised_distances(trees[:42], trees[42:]).argmin(axis=1)
    result = nearkin("evaluate train.csv test.parquet -k 1 --json").json
    assert result["accuracy"] == (trees["label"][nearest] == trees["label"][42:]).mean()


@pytest.mark.parametrize(
    ("given", "setting"),
    [
        ("-k 3", ["knn", 3, "euclidean", "standard"]),
        ("--rule PNCN", ["pncn", 5, "euclidean", "standard"]),
        ("--metric cosine", ["knn", 5, "cosine", None]),
        ("--scale none", ["knn", 5, "euclidean", None]),
    ],
)
def test_what_is_not_given_has_its_default(nearkin, trees, given, setting):
    model = nearkin(f"evaluate trees.csv --json {given}").json["model"]
    assert [model[name] for name in ("rule", "n_neighbors", "metric", "scale")] == setting
    assert not model["tuned"]


def test_sparse_data_is_not_scaled(nearkin):
    Path("data").write_text("1 1:1\n1 1:2\n2 2:1\n2 2:2\n")
    assert nearkin("evaluate data -k 1 --json").json["model"]["scale"] is None


def test_only_auto_is_tuned(nearkin, trees):
    result = nearkin("evaluate trees.csv --rule pncn -k auto --json").json
    picks = {(it["rule"], it["metric"], it["scale"]) for it in result["protocol"]["settings"]}
    assert picks == {("pncn", "euclidean", "standard")}
    assert "(tuned)" in nearkin("evaluate train.csv test.csv").out


def test_four_npy_files_and_a_list_of_k(nearkin):
    rng = np.random.default_rng(0)
    for name, rows in (("train", 200), ("test", 50)):
        labels = np.arange(rows) % 10
        np.save(f"{name}_y.npy", labels)
        np.save(f"{name}.npy", (rng.normal(size=(rows, 10)) + 2 * np.eye(10)[labels]).astype("f4"))
    command = "evaluate train.npy test.npy --labels train_y.npy --test-labels test_y.npy"
    command += " --metric cosine"
    together = nearkin(f"{command} -k 1,20 --json").json
    assert together == [nearkin(f"{command} -k {k} --json").json for k in (1, 20)]
    assert f"{100 * together[1]['top5']:.2f}%" in nearkin(f"{command} -k 1,20").out.splitlines()[-1]


@pytest.mark.parametrize(("split", "rows"), [("--folds 3", 60), ("--holdout 0.5 --repeats 3", 90)])
def test_splits_follow_their_seed(nearkin, trees, split, rows):
    first, again, other = (
        nearkin(f"evaluate trees.csv -k 1 --json {split} --seed {seed}").json for seed in (1, 1, 2)
    )
    assert first["rows"] == rows
    assert first == again
    assert first["missed"] != other["missed"]


def test_labels_of_two_files_meet_and_suspect_rows_are_noted(nearkin):
    Path("a.csv").write_text("x,label\n0.5,1\n1.5,1\n8,2\n9,2\n")
    Path("b.csv").write_text("x,label\n0.5,1.0\nNA,2.0\n8.5,new\n")
    outcome = nearkin("evaluate a.csv b.csv -k 1 --json")
    assert outcome.json["classes"] == ["1", "2", "new"]
    assert outcome.json["confusion"] == [[1, 0, 0, 0], [0, 0, 0, 1], [0, 1, 0, 0]]
    assert "1 of 3 test rows also stand in the training file" in outcome.notes
    assert "'new' are not in the training file" in outcome.notes


def test_truth_values_meet_however_they_are_written(nearkin, trees):
    oaks = trees.with_columns(label=pl.col("label") == "oak")
    oaks.write_parquet("oaks.parquet")
    oaks.with_columns(pl.col("label").cast(str).str.to_titlecase()).write_csv("oaks.csv")
    for files, classes in {
        "oaks.parquet oaks.csv": ["false", "true"],
        "oaks.csv oaks.parquet": ["False", "True"],
    }.items():
        result = nearkin(f"evaluate {files} -k 1 --class-weight TRUE=2 --json").json
        assert (result["classes"], result["accuracy"]) == (classes, 1)
    outcome = nearkin("evaluate oaks.parquet -k 1 --drop label=True --json")
    assert outcome.json["rows"] == 40
    assert "Every row has the label 'false'" in outcome.notes


@pytest.mark.filterwarnings("default:novelty")
def test_a_warning_is_said_as_a_note(nearkin, trees):
    outcome = nearkin("evaluate trees.csv -k 1 --novelty 0.001")
    assert "Note: --novelty 0.001 is finer than 60 left-out rows" in outcome.notes


def test_a_dominant_column_is_noted_only_without_scaling(nearkin, trees):
    assert "'height' alone decides" in nearkin("evaluate trees.csv --scale none").notes
    assert "alone decides" not in nearkin("evaluate trees.csv -k 5").notes


def test_classes_are_named_as_in_the_file(nearkin, trees):
    trees.with_columns(label=(pl.col("label") == "oak").cast(int)).write_csv("two.csv")

    def recall(more):
        return nearkin(f"evaluate two.csv -k 9 --json {more}").json["per_class"]["1"]["recall"]

    assert recall("--class-weight 1=20") > recall("")
    assert recall("--positive 1.0 --false-alarm 0.5") > recall("")


def test_a_hundred_classes_fit_in_80_columns(nearkin):
    rng = np.random.default_rng(0)
    labels = [f"a class with a rather long name, number {row % 100}" for row in range(500)]
    pl.DataFrame({"x": rng.normal(size=500), "label": labels}).write_csv("many.csv")
    outcome = nearkin("evaluate many.csv -k 3")
    assert max(map(len, (outcome.out + outcome.err).splitlines())) <= 80


def test_the_report_has_the_notes(nearkin, trees):
    assert nearkin("evaluate trees.csv -k 3 --json --report page.html").json["rows"] == 60
    assert "Left out text" in Path("page.html").read_text()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("evaluate absent.csv", "absent.csv: No such file"),
        ("evaluate .", "folder"),
        ("evaluate", "Missing argument"),
        ("evaluate trees.csv --lable x", "--label"),
        ("evaluate trees.csv --label kind", "trees.csv has no column 'kind'"),
        ("evaluate trees.csv -k 0", "-k takes"),
        ("evaluate trees.csv -k 600", "-k 600 is more than the 59 training rows"),
        ("evaluate trees.csv -k 1 --ties last", "--ties must be"),
        ("evaluate trees.csv --rule pncn --class-weight balanced", "--rule 'pncn' has no votes"),
        ("evaluate ties.csv", "Error: ties.csv"),
        ("evaluate trees.csv -k 1 -p 3", "--metric minkowski"),
        ("evaluate trees.csv --scoring f1", "f1_macro"),
        ("evaluate trees.csv --rule best", "pncn"),
        ("evaluate trees.csv --scale z", "--scale takes"),
        ("evaluate trees.csv -k 1 --scoring f1", "nothing is tuned"),
        ("evaluate trees.csv -k 1 --max-error 5", "--max-error"),
        ("evaluate trees.csv -k 1 --positive oak", "--false-alarm"),
        ("evaluate trees.csv -k 1 --positive fir --false-alarm 0.1", "'ash', 'elm', 'oak'"),
        ("evaluate trees.csv -k 1 --class-weight oak", "pairs such as"),
        ("evaluate trees.csv -k 1 --folds 1", "folds"),
        ("evaluate trees.csv test.csv --folds 3", "TEST and --folds"),
        ("evaluate trees.csv --repeats 3", "--holdout"),
        ("evaluate trees.csv -k 1 --report ./trees.csv", "also an input"),
        ("evaluate trees.csv -k 1 --report no/page.html", "does not exist"),
        ("evaluate train.csv -k 1 --report test.csv", "End it in .html"),
        ("evaluate trees.csv --scoring roc_auc", "--scoring must be one that suits"),
        ("evaluate trees.csv --features girth,height", "repeat the option"),
        ("evaluate trees.csv --label label --features label", "names only the label"),
        ("fit trees.csv -k 1 -o trees.csv", "also an input"),
        ("predict trees.csv test.csv", "trees.csv"),
    ],
)
def test_bad_input_ends_in_one_message(nearkin, trees, line, message):
    status, out, err = nearkin(line)
    assert (status, out, err.count("Error: ")) == (2, "", 1)
    assert message in err.splitlines()[-1]


def test_slips_with_files_are_named(nearkin, trees):
    nearkin("fit train.csv -k 1 -o trees.kin")
    assert "nearkin predict MODEL TABLE" in nearkin("evaluate trees.kin test.csv").notes
    Path("both.csv").write_text(Path("train.csv").read_text() + Path("test.csv").read_text())
    assert "line 44, column 'girth': 'girth' repeats" in nearkin("evaluate both.csv").notes
    Path("twice.csv").write_text(trees.vstack(trees).write_csv())
    assert "looks like a measurement" in nearkin("evaluate twice.csv --label girth -k 1").notes


def test_help_lists_the_names_that_exist():
    assert set(options.RULE_NAMES) == set(RULES)
    assert options.METRIC_NAMES == NAMES
    assert set(options.SCALE_NAMES) <= {name or "none" for name in SCALES}


def test_demo(nearkin):
    outcome = nearkin("demo")
    assert (outcome.status, "1,797 rows" in outcome.out, "pncn" in outcome.out) == (0, True, True)


def test_bbbc021_by_compound(nearkin, shared_data):
    outcome = nearkin(
        f"evaluate {shared_data}/bbbc021.csv --label Metadata_moa --drop Metadata_moa=DMSO "
        "--group Metadata_Compound -k 1 --metric cosine"
    )
    assert "265 of 302" in outcome.out
