"""Measures nearkin's memory against its stated limits: python -m benchmarks.memory [PART ...]"""

import argparse
import gc
import sys
import tempfile
import threading
import time
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ProcessPoolExecutor
from multiprocessing import get_context
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import psutil

from benchmarks import machine, samples
from benchmarks.samples import Sample, gaussian, integers, synthetic
from nearkin import NeighborClassifier
from nearkin.estimators.blocks import BUDGET

MB = 1e6
ABOUT_TEN = 12


class Claim(NamedTuple):
    name: str
    measured: float
    limit: float
    unit: str = "MB"


def traced(call: Callable[[], Any]) -> tuple[int, int]:
    """The bytes that the call leaves allocated, its result included, and their peak."""
    gc.collect()
    tracemalloc.start()
    try:
        _held = call()
        gc.collect()
        return tracemalloc.get_traced_memory()
    finally:
        tracemalloc.stop()


def queried(sample: Sample, **params: Any) -> NeighborClassifier:
    """A model that has built whatever it builds on first use."""
    model = NeighborClassifier(**{"n_neighbors": 10} | params).fit(sample.X, sample.y)
    model.predict(sample.Q[:500])
    return model


def model_sizes() -> Iterator[Claim]:
    wide = synthetic(gaussian, 64)
    for name, sample, params in [
        ("100k × 64 float32", wide, {}),
        ("100k × 64 uint8", synthetic(integers(256), 64, dtype=np.uint8), {}),
        ("20k × 512", synthetic(gaussian, 512, rows=20_000, queries=500), {}),
        ("20k × 512, cosine", synthetic(gaussian, 512, rows=20_000), {"metric": "cosine"}),
        ("20k × 512 near a few axes", synthetic(samples.few_axes, 512, rows=20_000), {}),
        ("500k × 3", synthetic(gaussian, 3, rows=500_000), {}),
        ("200k × 8", synthetic(gaussian, 8, rows=200_000), {}),
        ("100k × 64, pncn", wide, {"rule": "pncn"}),
        ("100k × 64, manhattan", wide, {"metric": "manhattan"}),
        ("100k × 64, cosine", wide, {"metric": "cosine"}),
        ("100k × 64, standard", wide, {"scale": "standard"}),
    ]:
        X, copied = sample.X, "scale" in params or params.get("metric") == "cosine"
        limit = X.nbytes + (1.25 + 8 * copied) * X.size + 32 * len(X)
        queried(sample, **params)  # loads the kernels, which are not the model's
        size, _ = traced(lambda sample=sample, params=params: queried(sample, **params))
        yield Claim(f"Model: {name}", size / MB, limit / MB)


def working_memory() -> Iterator[Claim]:
    def drawn(draw: samples.Draw, width: int, rows: int, queries: int, classes: int = 10) -> Sample:
        return synthetic(draw, width, rows, queries, classes)

    corners = drawn(integers(2), 24, 50_000, 200)
    for name, sample, params in [
        ("1M queries", drawn(gaussian, 16, 2_000, 1_000_000), {}),
        ("k=1,000", drawn(gaussian, 16, 20_000, 5_000), {"n_neighbors": 1000}),
        ("50k classes", drawn(gaussian, 8, 100_000, 20_000, 50_000), {"rule": "distance"}),
        ("50k tied rows", corners._replace(Q=np.full_like(corners.Q, 0.5)), {}),
        ("50k identical rows", drawn(integers(1), 16, 50_000, 20_000), {}),
        ("pncn, 500 classes", drawn(gaussian, 32, 10_000, 2_000, 500), {"rule": "pncn"}),
        ("pncn, near a few axes", drawn(samples.few_axes, 512, 20_000, 8_000), {"rule": "pncn"}),
        ("lmknn, 500 classes", drawn(gaussian, 32, 10_000, 2_000, 500), {"rule": "lmknn"}),
    ]:
        model = queried(sample._replace(Q=sample.Q[:20]), **params)
        answer, peak = traced(lambda model=model, sample=sample: model.predict(sample.Q))
        yield Claim(f"predict: {name}", (peak - answer) / MB, machine.CORES * BUDGET / MB)


def _private_bytes_to_search(path: Path) -> int:
    """Runs in a fresh process, whose interpreter and libraries count too."""
    process, peaks, done = psutil.Process(), [], threading.Event()

    def watch() -> None:
        while not done.wait(0.005):
            memory = process.memory_info()
            peaks.append(memory.rss - memory.shared)

    threading.Thread(target=watch, daemon=True).start()
    X = np.load(path, mmap_mode="r")
    NeighborClassifier(10).fit(X, np.arange(len(X)) % 10).predict(X[:1000] + 0.5)
    done.set()
    return int(max(peaks))


def memory_map() -> Iterator[Claim]:
    rows, width, rng = 10_000_000, 64, np.random.default_rng(0)
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "rows.npy"
        X = np.lib.format.open_memmap(path, "w+", np.float32, (rows, width))
        for block in np.split(X, 100):
            rng.standard_normal(dtype=np.float32, out=block)
        with ProcessPoolExecutor(1, get_context("spawn")) as pool:
            private = pool.submit(_private_bytes_to_search, path).result()
        yield Claim("Private memory: 10M × 64 memory map", private / MB, 0.4 * X.nbytes / MB)


def growth() -> Iterator[Claim]:
    def cost(width: int, rows: int, queries: int, rule: str) -> np.ndarray:
        X, y, Q = synthetic(gaussian, width, rows, queries)

        def seconds() -> float:
            start = time.perf_counter()
            NeighborClassifier(10, rule=rule).fit(X, y).predict(Q)
            return time.perf_counter() - start

        return np.array([min(seconds(), seconds(), seconds()), traced(seconds)[1]])

    for width, rows, queries, rule in [
        (32, 50_000, 2_000, "knn"),
        (3, 100_000, 20_000, "knn"),
        (32, 20_000, 500, "pncn"),
    ]:
        base = cost(width, rows, queries, rule)
        for grown, size in [("rows", (10 * rows, queries)), ("queries", (rows, 10 * queries))]:
            ratios = cost(width, *size, rule) / base
            for what, ratio in zip(("Time", "Memory"), ratios, strict=True):
                name = f"{what} for 10× the {grown}: {rule}, {width} columns"
                yield Claim(name, ratio, ABOUT_TEN, "×")


PARTS = {"model": model_sizes, "working": working_memory, "map": memory_map, "growth": growth}


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("parts", nargs="*", metavar="PART", help=", ".join(PARTS))
    parts = parser.parse_args().parts or list(PARTS)
    if unknown := set(parts) - PARTS.keys():
        parser.error(f"there is no part {unknown.pop()!r}")
    print(f"{machine.DESCRIPTION}\n\n| Work | Measured | Limit | |\n|---|---|---|---|")
    over = False
    for name, measured, limit, unit in (claim for part in parts for claim in PARTS[part]()):
        over |= measured > limit
        verdict = "OVER" if measured > limit else ""
        print(f"| {name} | {measured:.1f} {unit} | {limit:.1f} {unit} | {verdict} |", flush=True)
    return int(over)


if __name__ == "__main__":
    sys.exit(main())
