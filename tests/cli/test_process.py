"""What only a real process shows."""

import os
import signal
import subprocess
import sys
from importlib.metadata import version
from pathlib import Path

import pytest

NEARKIN = [sys.executable, "-m", "nearkin"]
posix = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux devices and signals")


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "nearkin", "evaluate", "--help"]
    done = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in done.stderr.splitlines()}
    assert "typer" in imported
    assert not imported & {"numpy", "numba", "sklearn", "polars"}
    assert "Examples" in done.stdout


def test_version(nearkin):
    assert nearkin("--version")[:2] == (0, f"nearkin {version('nearkin')}\n")


def test_completion():
    words = {"COMP_WORDS": "nearkin fit --rule pn", "COMP_CWORD": "3"}
    environment = os.environ | words | {"_NEARKIN_COMPLETE": "complete_bash"}
    done = subprocess.run(NEARKIN, capture_output=True, text=True, env=environment)
    assert done.stdout.split() == ["pncn", "pnn"]


@posix
def test_a_closed_pipe_ends_quietly(nearkin, trees):
    nearkin("fit train.csv -k 1 -o m.kin")
    reader, writer = os.pipe()
    os.close(reader)
    command = [*NEARKIN, "predict", "m.kin", "test.csv"]
    done = subprocess.run(command, stdout=writer, stderr=subprocess.PIPE, text=True)
    os.close(writer)
    assert (done.returncode, "Error" in done.stderr, "Exception" in done.stderr) == (
        1,
        False,
        False,
    )


@posix
def test_a_full_disk_is_one_message(nearkin, trees):
    nearkin("fit train.csv -k 1 -o m.kin")
    with Path("/dev/full").open("w") as full:
        command = [*NEARKIN, "predict", "m.kin", "test.csv"]
        done = subprocess.run(command, stdout=full, stderr=subprocess.PIPE, text=True)
    assert done.returncode == 1
    assert done.stderr.endswith("Error: The output was not written: No space left on device.\n")


@posix
def test_termination_while_writing_harms_no_file(nearkin, trees):
    nearkin("fit train.csv -k 1 -o m.kin")
    Path("v.csv").write_text("earlier")
    before = set(Path().iterdir())
    script = (
        "import os, signal, nearkin.cli\n"
        "os.fsync = lambda file: signal.raise_signal(signal.SIGTERM)\n"
        "nearkin.cli.main()"
    )
    command = [sys.executable, "-c", script, "predict", "m.kin", "test.csv", "-o", "v.csv"]
    assert subprocess.run(command).returncode == 128 + signal.SIGTERM
    assert (Path("v.csv").read_text(), set(Path().iterdir())) == ("earlier", before)


def test_the_public_modules_need_no_import_of_their_own():
    script = "import nearkin as nk; nk.distributed.DaskClassifier, nk.evaluation.Folds, nk.tables"
    subprocess.run([sys.executable, "-c", script], check=True)


def test_running_out_of_threads_is_one_message(nearkin, trees, monkeypatch):
    def refuse(_thread):
        raise RuntimeError("can't start new thread")

    monkeypatch.setattr("threading.Thread.start", refuse)
    status, out, err = nearkin("evaluate trees.csv -k 1")
    assert (status, out, "No more threads" in err) == (1, "", True)
