"""Running blocks of work on a pool that lasts one call, so that a fork finds no threads."""

import os
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from numbers import Integral
from typing import TypeVar

import joblib
import numpy as np

Item = TypeVar("Item")
Result = TypeVar("Result")

# Work under this many cells is done sooner than a pool starts.
_CELLS_PER_THREAD = 1 << 19

_threads = ContextVar("threads", default=1)
_stop = ContextVar[np.ndarray]("stop")


@cache
def _usable_cores(_process: int) -> int:
    return int(joblib.cpu_count())


def thread_count(n_jobs: int | None) -> int:
    """Threads for `n_jobs`. joblib tells its workers their share through OMP_NUM_THREADS."""
    cores = _usable_cores(os.getpid())
    if n_jobs is None:
        asked = os.environ.get("OMP_NUM_THREADS", "").split(",")[0].strip()
        return min(cores, int(asked) or cores) if asked.isdecimal() else cores
    if not isinstance(n_jobs, Integral) or n_jobs == 0:
        raise ValueError(f"n_jobs must be None or a whole number other than 0; got {n_jobs!r}")
    return n_jobs if n_jobs > 0 else max(1, cores + 1 + n_jobs)


@contextmanager
def using_threads(n_jobs: int | None) -> Iterator[None]:
    """Let the work inside use `n_jobs` threads. Outside of this, work runs on one."""
    token = _threads.set(thread_count(n_jobs))
    try:
        yield
    finally:
        _threads.reset(token)


def threads() -> int:
    return _threads.get()


def stop_flag() -> np.ndarray:
    """One byte that turns 1 when the caller has given up. Long kernels poll it."""
    flag = _stop.get(None)
    return np.zeros(1, np.uint8) if flag is None else flag


def check_stop() -> None:
    if stop_flag()[0]:
        raise InterruptedError("the caller has given up")


def run_all(work: Callable[[Item], Result], items: Sequence[Item]) -> list[Result]:
    """`work(item)` for each item, on worker threads so that Ctrl-C reaches this one at once."""
    if _stop.get(None) is not None:
        return [work(item) for item in items]
    flag = np.zeros(1, np.uint8)

    def start_worker() -> None:
        _stop.set(flag)

    pool = ThreadPoolExecutor(threads(), initializer=start_worker)
    try:
        return list(pool.map(work, items))
    finally:
        flag[0] = 1
        # A worker that is compiling cannot be hurried, and what it returns is dropped.
        pool.shutdown(wait=False, cancel_futures=True)


def spans(count: int, size: int) -> list[slice]:
    return [slice(start, min(start + size, count)) for start in range(0, count, size)]


def over_rows(
    work: Callable[[slice], Result],
    count: int,
    width: int,
    *,
    multiple: int = 1,
    light: bool = False,
) -> list[Result]:
    """`work(span)` over `count` rows of `width` cells, in spans that stay in the cache.

    Work is `light` if it only reads or copies the cells.
    """
    size = multiple * max(1, _CELLS_PER_THREAD // 2 // (max(width, 1) * multiple))
    if threads() == 1 or count * width < _CELLS_PER_THREAD * (6 if light else 1):
        return [work(span) for span in spans(count, size)]
    # Neighbouring spans go to one thread, or the threads would fault on the same pages.
    pieces = spans(count, size)
    runs = [pieces[run] for run in spans(len(pieces), min(16, -(-len(pieces) // threads())))]
    return [result for run in run_all(lambda run: list(map(work, run)), runs) for result in run]
