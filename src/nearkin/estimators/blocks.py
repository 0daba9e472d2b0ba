"""Working through queries in blocks that fit the memory budget, on all threads."""

from collections.abc import Callable, Sequence
from typing import NamedTuple

import numpy as np

from nearkin.neighborhoods.family import Kind
from nearkin.runtime.progress import Advance
from nearkin.runtime.threads import check_stop, run_all, spans, threads
from nearkin.search.candidates import TooManyTies

BUDGET = 96 << 20
"""Bytes of working memory for each thread."""

_WORTH_A_POOL = 2e-3
_LONGEST_BLOCK = 0.5

Arrays = tuple[np.ndarray, ...]


class Job(NamedTuple):
    """What to do with each block of queries."""

    work: Callable[..., Arrays]
    """From `Neighborhoods` to arrays with a row for each query. Threads call it at once."""
    kinds: Sequence[Kind]
    """The neighbourhoods that it uses."""
    k: int
    n_ks: int = 1
    """How many values of k it scores at once."""
    by_class: bool = False
    """Whether it makes tables with a column for every class."""
    numbered: bool = False
    """Whether `work` also takes the queries' numbers: their training rows, if left out."""

    @property
    def max_entries(self) -> int:
        return BUDGET // (135 + 40 * self.n_ks)

    def bytes_per_query(self, n_classes: int, cells: int) -> int:
        searches = sum(
            kind.bytes_per_query(self.k, self.n_ks, n_classes, cells) for kind in self.kinds
        )
        return searches + 40 * self.by_class * self.n_ks * n_classes

    def seconds_per_query(self, rows: int, n_classes: int, cells: int) -> float:
        """A rough guess, for choosing how to divide the work."""
        rows = min(rows, 50 << min(cells, 30))  # a tree visits few rows of narrow data
        return sum(
            rows * (cells + 16) * 1e-11 * (self.k if kind.needs.shifted else 1)
            + self.k * (n_classes if kind.needs.by_class else 1) * (2e-7 + cells * 1e-9)
            for kind in self.kinds
        )


def in_blocks(
    work: Callable[[slice], Arrays],
    count: int,
    size: int,
    seconds: float,
    rows: int,
    advance: Advance,
    fewest: int = 1,
) -> Arrays:
    """`work(span)` over `count` queries, joined. Each query takes `size` bytes and `seconds`.

    `rows` is the number of training rows. Blocks have `fewest` queries even if threads then
    idle, within four times the budget.
    """
    results: dict[int, np.ndarray] = {}
    too_many = count + 1

    def run(span: slice) -> None:
        nonlocal too_many
        check_stop()
        arrays = None
        try:
            if span.stop - span.start < too_many:
                arrays = work(span)
                too_many += 1 + too_many // 16  # but a few queries may have been the cause
        except TooManyTies:  # other blocks are likely to tie as much
            too_many = (span.stop - span.start + 3) // 2
        if arrays is None:  # outside the handler, whose traceback holds the memory
            middle = (span.start + span.stop) // 2
            run(slice(span.start, middle))
            run(slice(middle, span.stop))
            return
        for place, array in enumerate(arrays):
            if len(array) == count:
                results[place] = array
                continue
            if place not in results:
                results.setdefault(place, np.empty((count, *array.shape[1:]), array.dtype))
            results[place][span] = array
        advance(span.stop - span.start)

    # Large blocks leave the cache, which pays only if their queries then share the rows in it.
    most = max(1, min(BUDGET // size, max(8192, min(rows, int(_LONGEST_BLOCK / seconds)))))
    if count * seconds < _WORTH_A_POOL:
        for span in spans(count, most):
            run(span)
    else:
        rounds = -(-count // (most * threads()))
        each = -(-count // (rounds * threads()))
        run_all(run, spans(count, max(each, min(fewest, 4 * BUDGET // size))))
    return tuple(results[place] for place in range(len(results)))
