"""The training rows as a scaling sees them while it is fitted."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from itertools import chain, pairwise
from typing import Protocol, Self, TypeVar

import numpy as np

from nearkin.runtime.threads import over_rows, spans
from nearkin.scaling.steps import Fill, Step, apply_steps
from nearkin.search.hashes import row_marks
from nearkin.search.matrices import Matrix, Stack, cells_per_row, dense, is_sparse

Result = TypeVar("Result")

_CELLS = 1 << 24
"""Columns are gathered this many cells at a time."""


class Sample(Protocol):
    """All that label-free scalings ask of the rows, so that these may lie on other machines."""

    def over_rows(self, work: Callable[[Matrix], Result]) -> list[Result]:
        """`work` on float64 blocks, none empty, that hold each row once."""

    def over_columns(self, work: Callable[..., Result]) -> list[Result]:
        """`work(cells)` on each column, which it may reorder; or `work(nonzero_cells, zeros)`."""

    def then(self, *steps: Step) -> Self:
        """The same rows after these steps."""


@dataclass(frozen=True)
class LocalSample:
    matrix: Stack
    rows: np.ndarray
    """The rows that count."""
    codes: np.ndarray
    """The class of every row of the matrix."""
    steps: tuple[Step, ...] = ()

    def then(self, *steps: Step) -> Self:
        return replace(self, steps=(*self.steps, *steps))

    def over_rows(self, work: Callable[[Matrix], Result]) -> list[Result]:
        def on_span(span: slice) -> Result:
            return work(apply_steps(self.steps, self.matrix.take(self.rows[span])))

        return over_rows(on_span, len(self.rows), cells_per_row(self.matrix.parts[0]))

    def over_columns(self, work: Callable[..., Result]) -> list[Result]:
        if is_sparse(self.matrix.parts[0]):
            cells = apply_steps(self.steps, self.matrix.take(self.rows)).T.tocsr()
            of_zeros = work(np.empty(0), len(self.rows))
            return [
                work(cells.data[start:stop], len(self.rows) - (stop - start))
                if start < stop
                else of_zeros
                for start, stop in pairwise(cells.indptr.tolist())
            ]

        def on_columns(part: slice) -> list[Result]:
            columns = np.hstack(self.over_rows(lambda block: block[:, part].T.copy()))
            done = over_rows(lambda span: list(map(work, columns[span])), *columns.shape)
            return list(chain.from_iterable(done))

        width = apply_steps(self.steps, self.matrix.take(self.rows[:1])).shape[1]
        return list(
            chain.from_iterable(map(on_columns, spans(width, 1 + _CELLS // len(self.rows))))
        )

    def in_canonical_order(self, limit: int | None = None) -> tuple[np.ndarray, np.ndarray]:
        """Dense rows and their classes, in an order set by contents alone; the first `limit`."""
        fills = tuple(step for step in self.steps if isinstance(step, Fill))
        marks = np.concatenate(replace(self, steps=fills).over_rows(row_marks))
        rows = self.rows[np.lexsort((self.codes[self.rows], marks))[:limit]]
        return apply_steps(self.steps, dense(self.matrix.take(rows))), self.codes[rows]
