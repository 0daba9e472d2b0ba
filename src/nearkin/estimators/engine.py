"""Training rows under one scaling and metric, ready to be searched under any rule and k."""

from collections.abc import Callable, Iterator, Sequence
from dataclasses import replace
from functools import cached_property, partial
from typing import Any

import numpy as np

from nearkin.estimators.blocks import Arrays, Job, in_blocks
from nearkin.estimators.cells import gaps, magnitude, mapped_rows, refuse_spread, stored_like
from nearkin.estimators.devices import FEWEST_QUERIES, CardStack, index_builder
from nearkin.estimators.folds import folds
from nearkin.estimators.recall import Recall
from nearkin.estimators.settings import Settings
from nearkin.estimators.training import Training
from nearkin.neighborhoods.block import Block
from nearkin.neighborhoods.census import Census
from nearkin.neighborhoods.family import Kind, Neighborhoods
from nearkin.neighborhoods.sources import Rows, Shard, Shards, Source
from nearkin.runtime.progress import Advance, task
from nearkin.runtime.threads import spans
from nearkin.scaling.sample import LocalSample, Sample
from nearkin.scaling.scaler import SCALES, Scaler
from nearkin.scaling.steps import unit_rows_of
from nearkin.search.copies import repeats
from nearkin.search.matrices import Matrix, cells_per_row, dense, is_sparse, whole_numbers
from nearkin.search.metrics import Metric
from nearkin.search.request import Space

_WIDE = 128
_DENSE_CELLS = 1 << 21
"""Sparse rows that a scaling or metric makes dense are taken this many cells at a time."""
_KEPT_CHUNKS = 4


class _DenseChunks(Sequence[Shard]):
    """Shards that are made dense one at a time, for each search anew."""

    def __init__(self, engine: "Engine") -> None:
        self._engine = engine
        rows, width = engine.training.matrix.shape
        self._spans = spans(rows, 1 + _DENSE_CELLS // width)

    def __len__(self) -> int:
        return len(self._spans)

    def __getitem__(self, place: Any) -> Any:
        span, matrix = self._spans[place], self._engine.training.matrix
        return self._engine.shard(dense(matrix.take(np.arange(span.start, span.stop))), span.start)


class Engine:
    """Pass `scaler` to use one already fitted, or `earlier` to keep the shards of fewer rows."""

    _COPIES_IN_MERGE = 4
    """How many copies of the candidates' rows stand side by side while shards are merged."""

    def __init__(
        self,
        training: Training,
        settings: Settings,
        scaler: Scaler | None = None,
        earlier: "Engine | None" = None,
    ) -> None:
        self.training, self.settings = training, settings
        self.forget_tuning()
        self.class_weights = settings.class_weights(training.classes)
        self.present, self.census = self._count_rows()
        self._refuse_no_rows()
        self.scaler = scaler or self._fit_scaler()
        self.metric = Metric.named(settings.metric, settings.p, training.matrix.shape[1])
        self._anchor = self.scaler.points(training.matrix.take(np.array([0])), self.metric)
        self.metric = replace(self.metric, width=self._anchor.shape[1])
        self._shards: list[Shard] = []
        self.source = self._lay_out(earlier)

    def _count_rows(self) -> tuple[np.ndarray | None, Census]:
        """Which rows are present (None if all are), and their numbers by class and group."""
        training = self.training
        self._weights = training.weights
        if self.class_weights is not None and not self.class_weights.all():
            self._weights = training.only(self.class_weights[training.codes] > 0).weights
        present = None if self._weights is None else self._weights > 0
        return present, Census(training.codes, present, training.groups, len(training.classes))

    def _refuse_no_rows(self) -> None:
        if not self.census.counts.any():
            raise ValueError(
                "every training row has weight zero, so there is nothing to learn from"
            )

    def _lay_out(self, earlier: "Engine | None") -> Source:
        training, matrix = self.training, self.training.matrix
        if isinstance(matrix, CardStack) and matrix.suits(
            self.settings.device, self.metric, self.scaler
        ):
            return matrix.shard(self.metric, Rows(training.codes, self._weights), training.groups)
        parts = matrix.parts
        if is_sparse(parts[0]) and not is_sparse(self._anchor):
            chunks = _DenseChunks(self)
            return Shards(chunks, kept=len(chunks) <= _KEPT_CHUNKS)
        kept = self._shards = [] if earlier is None else list(earlier._shards_within(training))
        firsts = training.matrix.starts[len(kept) : -1]
        fresh = [self.shard(*it) for it in zip(parts[len(kept) :], firsts, strict=True)]
        self._shards = kept + fresh
        self._refuse_spread([shard.space.points for shard in self._shards], len(kept))
        return self._shards[0] if len(parts) == 1 else Shards(self._shards)

    def _refuse_spread(self, points: list[Matrix], checked: int) -> None:
        if not self.metric.angular:
            refuse_spread(points, unchecked=points[checked:], at_least=True)

    def forget_tuning(self) -> None:
        """Drop what tuning lends for calibration: its folds' engines, and neighbours it found."""
        self.fitted_folds: dict[int, Engine] = {}
        self.recall = Recall()

    def __reduce__(self) -> tuple[Any, ...]:
        """A pickle holds the rows and the scaling. All else follows from those."""
        return Engine, (self.training, self.settings, self.scaler)

    def _fit_scaler(self) -> Scaler:
        settings = self.settings
        if not self.fits_to_rows:
            return Scaler()
        return Scaler.fitted(self.sample(), settings.scale, fill=settings.missing == "median")

    def sample(self) -> Sample:
        training = self.training
        rows = np.arange(len(training)) if self.present is None else np.flatnonzero(self.present)
        return LocalSample(training.matrix, rows, training.codes)

    @property
    def fits_to_rows(self) -> bool:
        return self.settings.scale is not None or self.settings.missing == "median"

    @cached_property
    def vote_weights_given(self) -> str | None:
        """The name of an argument that holds weights other than 0 and 1, if any does."""
        given = {"sample_weight": self.training.weights, "class_weight": self.class_weights}
        for name, weights in given.items():
            if weights is not None and ((weights != 0) & (weights != 1)).any():
                return name
        return "class_weight" if self.settings.balanced else None

    def _divides_when_read(self, cells: Matrix) -> bool:
        """Whether unit rows are too large to be worth a float64 copy. Trees would need one."""
        plain_cosine = self.metric.name == "cosine" and not self.scaler.steps
        large = cells.dtype != np.float64 and cells.shape[1] >= _WIDE
        return plain_cosine and large and self.settings.device == "cpu"

    def shard(self, matrix: Matrix, first: int) -> Shard:
        scaler, span = self.scaler, slice(first, first + matrix.shape[0])
        points = unscaled = matrix
        if scaler.fill is not None and (
            len(scaler.fill.columns) < matrix.shape[1] or not np.isfinite(magnitude(matrix))
        ):
            points = unscaled = mapped_rows(matrix, scaler.filled)
        if self._divides_when_read(unscaled):
            points = unit_rows_of(unscaled)
        elif scaler.moves_rows(self.metric):
            points = mapped_rows(matrix, partial(scaler.points, metric=self.metric))
        weights = None if self._weights is None else self._weights[span]
        rows = Rows(self.training.codes[span], weights, points, unscaled)
        space = Space(points, self.metric, self.training.groups[span])
        return Shard(space, rows, first, index_builder(self.settings.device))

    def _shards_within(self, training: Training) -> Iterator[Shard]:
        """The leading shards whose rows a longer training set still holds as they are."""
        new_codes = np.searchsorted(training.classes, self.training.classes).astype(np.int32)
        parts = zip(self._shards, self.training.matrix.parts, training.matrix.parts, strict=False)
        for shard, old, new in parts:
            if old is not new:
                return
            yield shard if len(new_codes) == len(training.classes) else shard.recoded(new_codes)

    def extended(self, training: Training, settings: Settings) -> "Engine":
        """An engine for a training set that begins with this one's rows."""
        reusable = settings == self.settings and not self.fits_to_rows
        return Engine(training, settings, earlier=self if reusable else None)

    def under(self, settings: Settings) -> "Engine":
        """An engine for the same rows, fitted afresh under other settings."""
        return Engine(self.training, settings)

    def with_labels_in_memory(self) -> Training:
        """The training set, of which only the matrix may still lie elsewhere."""
        return self.training

    def prepare(self, kinds: Sequence[Kind]) -> None:
        for kind in kinds:
            self.source.prepare(kind.needs)

    def _points(self, queries: Matrix) -> Matrix:
        points = self.scaler.points(stored_like(self._anchor, queries), self.metric)
        refuse_spread([self._anchor, points], unchecked=[self._anchor, points], at_least=False)
        return whole_numbers(points) if self._searches_wide_bytes else points

    @cached_property
    def _searches_wide_bytes(self) -> bool:
        if not isinstance(self.source, Shard) or self.settings.device != "cpu":
            return False
        wide = self.metric.name == "euclidean" and self.metric.width >= _WIDE
        return wide and self.source.space.points.dtype == np.uint8

    @property
    def _stored_cells(self) -> int:
        return cells_per_row(self.training.matrix.parts[0])

    def _run(self, job: Job, queries: Matrix, rows: np.ndarray | None, advance: Advance) -> Arrays:
        """Run the job on `queries` or, if that is None, on these training rows, left out."""
        training, n_classes = self.training, len(self.training.classes)
        grouped = training.groups.shape[1] > 0

        def work(span: slice) -> Arrays:
            own = None if rows is None else rows[span]
            block = Block(
                self.source,
                self.census,
                self.metric,
                self._points(queries[span] if own is None else training.matrix.take(own)),
                self.settings.ties == "share",
                own,
                training.groups[own] if own is not None and grouped else None,
                self.class_weights,
                self.settings.balanced,
                job.max_entries if span.stop - span.start > 1 else 1 << 62,
            )
            found = Neighborhoods(block, job.k)
            if job.numbered:
                return job.work(found, np.arange(span.start, span.stop) if own is None else own)
            return job.work(found)

        self.prepare(job.kinds)
        cells = self.metric.width
        if is_sparse(self._anchor):
            cells = self._stored_cells
            cells *= job.k if any(kind.needs.coordinates for kind in job.kinds) else 1
        counts_classes = self.settings.balanced or (rows is not None and Kind.CENTROID in job.kinds)
        size = job.bytes_per_query(n_classes, cells) + 24 * n_classes * counts_classes
        if queries is not None:
            size += 8 * cells_per_row(queries)
        if not isinstance(self.source, Shard):
            size += self._COPIES_IN_MERGE * sum(
                8 * cells * kind.rows_at_once(job.k, n_classes)
                for kind in job.kinds
                if kind.needs.coordinates
            )
        seconds = job.seconds_per_query(len(training), n_classes, cells)
        count = queries.shape[0] if rows is None else len(rows)
        fewest = FEWEST_QUERIES[self.settings.device]
        return in_blocks(work, count, size, seconds, len(training), advance, fewest)

    def run(self, job: Job, queries: Matrix) -> Arrays:
        places = None
        if not job.numbered and (repeated := repeats(queries)):
            distinct, places = repeated
            queries = queries[distinct]
        with task("Classifying", queries.shape[0]) as advance:
            arrays = self._run(job, queries, None, advance)
        return arrays if places is None else tuple(it.take(places, axis=0) for it in arrays)

    def run_left_out(
        self,
        job: Job,
        rows: np.ndarray | None = None,
        before_fold: Callable[[np.ndarray, "Engine"], None] = lambda _rows, _engine: None,
    ) -> Arrays:
        """Run the job on training rows (all by default), each without itself and its groups.

        Under a scaling learned from the labels, each fold is searched by an engine without it,
        and `before_fold` is first given both.
        """
        rows = np.arange(len(self.training)) if rows is None else rows
        with task("Leaving rows out", len(rows)) as advance:
            if not SCALES[self.settings.scale].uses_labels:
                return self.recall.run(job, rows) or self._run(job, None, rows, advance)
            places, parts = [], []
            for number, (inside, apart) in enumerate(folds(self.training)):
                if len(asked := np.flatnonzero(np.isin(rows, inside))):
                    places.append(asked)
                    engine = self.fitted_folds.get(number) or self.only(apart)
                    before_fold(inside, engine)
                    parts.append(engine._run(job, None, rows[asked], advance))
            order = np.argsort(np.concatenate(places))
            return tuple(np.concatenate(arrays)[order] for arrays in zip(*parts, strict=True))

    def run_in_sample(self, job: Job, rows: np.ndarray) -> Arrays:
        """Leave these rows out of the search, but not out of what the scaling has learned."""
        return self._run(job, None, rows, lambda _rows: None)

    def only(self, kept: np.ndarray) -> "Engine":
        """An engine fitted afresh on the rows that are `kept`, under their present numbers."""
        if not (kept if self.present is None else kept & self.present).any():
            raise ValueError(
                f"scale={self.settings.scale!r} is scored in folds, and leaving out one fold with "
                "its groups leaves no row to learn from"
            )
        return Engine(self.training.only(kept), self.settings)

    def rows_without_data(self, queries: Matrix) -> np.ndarray:
        """Which queries (training rows if None) have no value in any column that the model uses."""
        matrices = self.training.matrix.parts if queries is None else [queries]
        if self.scaler.fill is None:
            return np.zeros(sum(matrix.shape[0] for matrix in matrices), bool)
        columns = self.scaler.fill.columns
        counts = [
            np.bincount(gaps(matrix[span][:, columns])[0], minlength=span.stop - span.start)
            for matrix in matrices
            for span in spans(matrix.shape[0], 1 + _DENSE_CELLS // cells_per_row(matrix))
        ]
        return np.concatenate(counts) == len(columns)
