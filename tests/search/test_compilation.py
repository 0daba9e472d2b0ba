"""Kernels compile when first used, for the CPU at hand, and never come from a stale cache."""

import os
import platform
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

import nearkin

on_x86 = pytest.mark.skipif(platform.machine() not in ("x86_64", "AMD64"), reason="needs x86")


def run(script, **environment):
    done = subprocess.run(
        [sys.executable, "-c", script], env=os.environ | environment, capture_output=True, text=True
    )
    assert done.returncode == 0, done.stderr
    return done.stdout


def test_importing_compiles_nothing():
    script = """
from numba.core import event
with event.install_recorder("numba:compile") as recorder:
    from nearkin import *
print(len(recorder.buffer))
"""
    assert run(script) == "0\n"


VNNI = "+avx512f,+avx512bw,+avx512vl,+avx512dq,+avx512vnni,+avx2,+fma"
COMPILE_THE_TILE = """
import numba, numpy as np
from nearkin.search import screen, tiles
from nearkin.search.panels import Panels
tile = tiles.{kind}_tiles()[0]
rows = Panels(np.zeros((1, 4, 64), np.uint32), np.zeros((4, 2, tile.lanes), np.float32), 64)
run = screen.run
once = numba.njit(lambda tile, over: run(tile, over, 0, 64, (0, 1, 2, 3, 4, 5)))
once.compile((numba.typeof(tile), numba.typeof(screen.Screen.over(rows, 1, 64))))
print(type(tile).__name__, *once.inspect_asm().values())
"""


@on_x86
@pytest.mark.parametrize(
    ("features", "kind", "tile", "instruction"),
    [
        (VNNI, "dot", "Vnni", "vpdpbusd"),
        (VNNI, "word", "Avx512Words", "(vpdpwssd|vpmaddwd).*zmm"),
        ("+avx2,+fma", "dot", "Avx2", "vpmaddubsw"),
        ("+sse2", "dot", "Portable", "pmullw"),
    ],
)
def test_the_tile_follows_the_cpu_compiled_for(features, kind, tile, instruction):
    output = run(
        COMPILE_THE_TILE.format(kind=kind), NUMBA_CPU_NAME="x86-64", NUMBA_CPU_FEATURES=features
    )
    assert output.split()[0] == tile
    assert re.search(instruction, output)


USE_A_KERNEL = """
import numpy as np
from nearkin.neighborhoods.ties import _share, shared_places
shares = shared_places(np.array([0, 2]), np.array([1, 1.001]), np.array([1, 1]), np.array([1]))
print(shares[0, 0], "cached" if _share.stats.cache_hits else "compiled")
"""


@pytest.fixture
def package_copy(tmp_path):
    skipped = shutil.ignore_patterns("__pycache__")
    return shutil.copytree(Path(nearkin.__file__).parent, tmp_path / "nearkin", ignore=skipped)


def test_an_edit_to_another_file_is_never_served_from_the_cache(package_copy, tmp_path):
    places = {"PYTHONPATH": str(tmp_path), "NUMBA_CACHE_DIR": str(tmp_path / "cache")}
    assert run(USE_A_KERNEL, **places) == "1.0 compiled\n"
    assert run(USE_A_KERNEL, **places) == "1.0 cached\n"
    metrics = package_copy / "search" / "metrics.py"
    metrics.write_bytes(metrics.read_bytes().replace(b"TOLERANCE = 1e-12", b"TOLERANCE = 1e-02"))
    assert run(USE_A_KERNEL, **places) == "0.5 compiled\n"
    for index in (tmp_path / "cache").rglob("*.nbi"):
        index.write_bytes(index.read_bytes()[:30])
    assert run(USE_A_KERNEL, **places) == "0.5 compiled\n"


def test_kernels_run_where_no_cache_can_be_written(package_copy, tmp_path):
    # A file in the way stops even the root user, whom permissions do not.
    blocker = package_copy / "neighborhoods" / "__pycache__"
    blocker.touch()
    nowhere = dict.fromkeys(("NUMBA_CACHE_DIR", "XDG_CACHE_HOME", "HOME"), str(blocker / "below"))
    assert run(USE_A_KERNEL, PYTHONPATH=str(tmp_path), **nowhere) == "1.0 compiled\n"
