"""What an index is built over, and what it is asked."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, NamedTuple, Protocol, TypeVar

import numpy as np

from nearkin.runtime.jit import filter_kernel, frozen
from nearkin.runtime.threads import spans
from nearkin.search.matrices import Matrix, blank_rows, dense, stored, zero_sums
from nearkin.search.metrics import Metric
from nearkin.search.norms import Hamming

if TYPE_CHECKING:
    from nearkin.search.candidates import Candidates

Part = TypeVar("Part")

_ENCODED_CELLS = 1 << 18
BLOCK = 64
WORK = np.dtype([("blocks", np.int64), ("survivors", np.int64), ("measured", np.int64)])
"""Counters: blocks of up to `BLOCK` rows filtered, rows let through, rows measured in float64."""


@dataclass(frozen=True)
class Space:
    """The rows to search. `groups` has a column of int32 codes for each way of grouping them."""

    points: Matrix
    metric: Metric
    groups: np.ndarray

    @cached_property
    def blanks(self) -> np.ndarray:
        """Which rows have no direction. Empty if there are none, or the metric has no use."""
        blank = blank_rows(stored(self.points)[0]) if self.metric.angular else np.empty(0, bool)
        return blank if blank.any() else np.empty(0, bool)


class Members(NamedTuple):
    """The rows that an index holds. Segment s is `rows[starts[s]:starts[s + 1]]`."""

    rows: np.ndarray
    starts: np.ndarray

    @classmethod
    def grouped(cls, rows: np.ndarray, segments: np.ndarray, count: int) -> "Members":
        order = np.argsort(segments.astype(np.min_scalar_type(count)), kind="stable")
        starts = np.concatenate([[0], np.cumsum(np.bincount(segments, minlength=count))])
        return cls(rows[order].astype(np.int32), starts)

    @property
    def sizes(self) -> np.ndarray:
        return self.starts[1:] - self.starts[:-1]

    @property
    def usual_size(self) -> int:
        """The size of the average row's segment."""
        sizes = self.sizes
        return int(sizes @ sizes) // max(1, len(self.rows))

    def where(self, kept: np.ndarray) -> "Members":
        places = np.flatnonzero(kept)
        return Members(self.rows[places], np.searchsorted(places, self.starts))


@dataclass(frozen=True)
class Request:
    """Searches, each of one query in one segment, for the rows y least in |shift + (y − query)|.

    The answer holds the k least and all that may tie with the k-th.
    """

    metric: Metric
    queries: Matrix
    """float64, and sparse if the rows are; or `whole_numbers`."""
    k: int
    owners: np.ndarray
    """The query of each search."""
    segments: np.ndarray
    """The segment of each search. Equal ones should stand together."""
    taken: np.ndarray
    """Searches × any: rows that the search must pass over, padded with −1."""
    groups: np.ndarray
    """Queries × groupings. Rows that share a group with the query are passed over."""
    floors: np.ndarray
    """Rows within this length all count as tied."""
    limits: np.ndarray
    """Rows beyond this length are not wanted, even if that leaves fewer than k."""
    shifts: Matrix | None = None
    max_entries: int = 1 << 62
    """More candidates than this, beside those of the largest search, raise `TooManyTies`."""
    work: np.ndarray = field(default_factory=lambda: np.zeros(1, WORK))

    @classmethod
    def plain(cls, metric: Metric, queries: Matrix, k: int, **given: Any) -> "Request":
        """A request whose fields not given ask for nothing special."""
        count = len(given["owners"]) if "owners" in given else queries.shape[0]
        defaults: dict[str, Callable[[], np.ndarray]] = {
            "owners": lambda: np.arange(count),
            "segments": lambda: np.zeros(count, np.int64),
            "taken": lambda: np.empty((count, 0), np.int64),
            "groups": lambda: np.empty((queries.shape[0], 0), np.int32),
            "floors": lambda: np.full(count, metric.zero_key**0.5),
            "limits": lambda: np.full(count, np.inf),
        }
        given |= {name: make() for name, make in defaults.items() if name not in given}
        return cls(metric, queries, k, **given)

    def __len__(self) -> int:
        return len(self.owners)

    def select(self, searches: np.ndarray) -> "Request":
        return replace(
            self,
            owners=self.owners[searches],
            segments=self.segments[searches],
            taken=self.taken[searches],
            floors=self.floors[searches],
            limits=self.limits[searches],
            shifts=None if self.shifts is None else self.shifts[searches],
        )

    @cached_property
    def blanks(self) -> np.ndarray:
        """Which queries have no direction."""
        if self.metric.angular:
            return blank_rows(self.queries)
        return np.zeros(self.queries.shape[0], bool)

    @cached_property
    def floor_keys(self) -> np.ndarray:
        return np.asarray(self.floors**self.metric.norm.p * self.metric.key_margin)

    @cached_property
    def shift_rows(self) -> Matrix:
        """The shifts, or else one zero row that stands for them all."""
        return zero_sums(self.queries, 1) if self.shifts is None else self.shifts

    def spans_of_targets(self) -> list[slice]:
        """The searches, in runs whose targets fit the memory budget."""
        return spans(len(self), 1 + (1 << 21) // self.metric.width)

    def targets(self, searches: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """The dense points query − shift, and how far rounding may have moved each."""
        owners, drifts = self.owners[searches], np.zeros(len(searches))
        if self.shifts is None:
            return dense(self.queries.take(owners, axis=0)), drifts
        points = np.empty((len(searches), self.metric.width))
        _shift(frozen(self.queries), owners, frozen(self.shifts), searches, points, drifts)
        return points, drifts

    def encode_targets(
        self, encode: Callable[[np.ndarray, np.ndarray, np.ndarray], Part]
    ) -> tuple[list[Part], np.ndarray]:
        """`encode(matrix, rows, drifts)` for a few targets at a time, and each search's place.

        A query that searches many segments is one target.
        """
        shared = self.shifts is None and len(self) > len(self.queries)
        count, parts = len(self.queries) if shared else len(self), []
        for span in spans(count, 1 + _ENCODED_CELLS // self.metric.width):
            rows = np.arange(span.start, span.stop)
            if self.shifts is None:
                rows = rows if shared else self.owners[span]
                parts.append(encode(self.queries, rows, np.zeros(len(rows))))
                continue
            points, drifts = self.targets(rows)
            if isinstance(self.metric.norm, Hamming):
                # Whether a shifted column matches turns on rounding, so it may count either way.
                drifts = np.count_nonzero(self.shifts[span], axis=1)
            parts.append(encode(points, rows - span.start, drifts))
        return parts, self.owners if shared else np.arange(count)


@filter_kernel
def _shift(queries: Any, owners: Any, shifts: Any, searches: Any, points: Any, drifts: Any) -> None:
    for place in range(len(points)):
        point, query, shift = points[place], queries[owners[place]], shifts[searches[place]]
        rounded = 0.0
        for column in range(len(point)):
            point[column] = query[column] - shift[column]
            rounded += abs(shift[column]) + (abs(point[column]) if shift[column] else 0.0)
        drifts[place] = rounded * 2.0**-51


class Index(Protocol):
    def search(self, request: Request) -> "Candidates": ...
