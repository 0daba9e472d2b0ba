"""With little to work with, a command gives the right answer or one clear error."""

import os
import subprocess
import sys
from pathlib import Path

import numpy as np
import pytest
import stand_ins

from nearkin.cli import run

pytestmark = pytest.mark.skipif(sys.platform != "linux", reason="needs Linux's limits")

EVALUATE = "evaluate cells.csv --label pattern --rule pncn --json"
PREDICT = "predict model.kin new.csv"


@pytest.fixture(autouse=True)
def folder(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    stand_ins.write_files()
    assert run(["fit", "cells.csv", "--label", "pattern", "-k", "5", "-o", "model.kin"]) == 0
    capsys.readouterr()


@pytest.fixture
def at_ease(capsys):
    """What a command prints when nothing is short."""

    def output(line):
        assert run(line.split()) == 0
        return capsys.readouterr().out

    return output


def nearkin(line, *, first="pass", **options):
    """Run a command in a process of its own, after the Python statements `first`."""
    script = f"import os, resource; {first}; import nearkin.cli; nearkin.cli.main()"
    streams = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    command = [sys.executable, "-c", script, *line.split()]
    return subprocess.run(command, text=True, timeout=300, **streams | options)


def memory_cap(megabytes, limit="DATA"):
    # Each thread reserves a stack and buffers, so the cap is for a fixed number of them.
    cores = "os.sched_setaffinity(0, sorted(os.sched_getaffinity(0))[:2])"
    return f"{cores}; resource.setrlimit(resource.RLIMIT_{limit}, ({megabytes} << 20,) * 2)"


@pytest.fixture
def closed_pipe():
    reader, writer = os.pipe()
    os.close(reader)
    yield writer
    os.close(writer)


def test_a_home_that_cannot_be_written(at_ease):
    # A file in the way stops even the root user, whom permissions do not.
    nowhere = str(Path("cells.csv", "home").absolute())
    places = ("HOME", "XDG_CACHE_HOME", "XDG_CONFIG_HOME", "MPLCONFIGDIR")
    done = nearkin(
        f"{EVALUATE} --report page.html", env=os.environ | dict.fromkeys(places, nowhere)
    )
    assert (done.returncode, done.stdout) == (0, at_ease(EVALUATE))
    assert "<svg" in Path("page.html").read_text(encoding="utf-8")


@pytest.mark.parametrize("line", ["--help", "demo", EVALUATE])
def test_nobody_reads_the_results(line, closed_pipe):
    done = nearkin(line, stdout=closed_pipe)
    assert done.returncode == 1
    assert not any(word in done.stderr for word in ("Error", "Exception", "Traceback"))


def test_nobody_reads_the_notes(closed_pipe, at_ease):
    done = nearkin(f"{PREDICT} -o verdicts.csv", stderr=closed_pipe)
    assert done.returncode in (0, 1)
    if done.returncode == 0 or Path("verdicts.csv").exists():
        assert Path("verdicts.csv").read_text() == at_ease(PREDICT)


def test_one_core_gets_one_thread_and_the_same_answers(at_ease):
    rng = np.random.default_rng(0)
    np.savez("many.npz", X=rng.normal(size=(6000, 100)), y=rng.integers(3, size=6000))
    line = "evaluate many.npz -k 5 --json"
    pin = (
        "os.environ.pop('OMP_NUM_THREADS', None); "
        "os.sched_setaffinity(0, [min(os.sched_getaffinity(0))]); "
        "from nearkin.runtime.threads import thread_count; assert thread_count(None) == 1"
    )
    done = nearkin(line, first=pin)
    assert (done.returncode, done.stdout) == (0, at_ease(f"{line} --jobs 2"))


@pytest.mark.parametrize("limit", ["DATA", "AS"])
def test_a_small_job_fits_under_a_memory_cap(limit, at_ease):
    expected = at_ease(EVALUATE)
    done = nearkin(EVALUATE, first=memory_cap(1024, limit))
    assert (done.returncode, done.stdout) == (0, expected)


def test_a_cap_too_tight_for_the_libraries_is_refused_before_they_load():
    done = nearkin(EVALUATE, first=memory_cap(300, "AS"))
    assert (done.returncode, done.stdout) == (2, "")
    assert "Raise the cap" in done.stderr


def test_a_job_beyond_the_cap_is_one_message_and_harms_no_file():
    rows = 150_000  # 1.2 GB of holes on the disk, in a byte order that cannot be used in place
    np.lib.format.open_memmap("big.npy", "w+", ">f8", (rows, 1000))[:2] = [[0], [1]]
    np.save("big_y.npy", np.arange(rows) % 2)
    before = Path("model.kin").read_bytes(), set(Path().iterdir())
    done = nearkin("fit big.npy --labels big_y.npy -k 5 -o model.kin", first=memory_cap(1024))
    assert (done.returncode, "Traceback" in done.stderr) == (1, False), done.stderr
    assert "not enough memory" in done.stderr
    assert (Path("model.kin").read_bytes(), set(Path().iterdir())) == before
