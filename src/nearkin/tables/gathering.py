"""From a chunk of cells to arrays, by a layout."""

import re
from collections import Counter
from collections.abc import Iterator, Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from nearkin.printable import counted
from nearkin.tables.cells import AMBIGUOUS, as_labels, parse_numbers, spellings
from nearkin.tables.choice import names_of
from nearkin.tables.layout import Layout
from nearkin.tables.names import listing
from nearkin.tables.source import Chunk, Matrix, Source, rows_per_chunk


@dataclass(frozen=True)
class Part:
    """The rows of one chunk that were not set aside."""

    X: Matrix
    cells: pl.DataFrame
    rows: np.ndarray  # from 0, among all the rows of the file
    share: float  # of the file, read since the part before


Counts = tuple[Counter[tuple[str, str]], int, np.ndarray, Counter[str]]


class Gatherer:
    """Reads a source part by part, and counts what it sets aside and what is missing."""

    def __init__(self, source: Source, layout: Layout, drop: Sequence[str], keep: Sequence[str]):
        self.source, self.layout, self.kept = source, layout, list(keep)
        self.drops = [self._parse_drop(condition) for condition in drop]
        label = [] if layout.label is None else [layout.label]
        tests = [name for name, _ in self.drops]
        self.texts = list(
            dict.fromkeys([*label, *layout.ids, *layout.groups, *layout.nominal, *tests, *keep])
        )
        self.dropped: Counter[tuple[str, str]] = Counter()
        self.unlabelled = 0
        self.gaps = np.zeros(len(layout.numbers), dtype=np.int64)
        self.unmatched: Counter[str] = Counter()

    def parts(self) -> Iterator[Part]:
        seen, done = 0, 0.0
        for chunk in self.source.read(self.layout.numbers, self.texts):
            rows = np.arange(seen, seen + len(chunk.lines))
            seen += len(rows)
            kept = self._rows_to_keep(chunk)
            if not kept.all():
                rows, chunk = rows[kept], _take(chunk, np.flatnonzero(kept))
            if len(rows):
                share, done = chunk.done - done, chunk.done
                yield Part(self._features(chunk), chunk.cells.select(self.texts), rows, share)

    @property
    def counts(self) -> Counts:
        return self.dropped, self.unlabelled, self.gaps, self.unmatched

    def add(self, counts: Counts) -> None:
        """Count also what another gatherer has met, in other rows of the same table."""
        dropped, unlabelled, gaps, unmatched = counts
        self.dropped += dropped
        self.unlabelled += unlabelled
        self.gaps += gaps
        self.unmatched += unmatched

    def notes(self) -> list[str]:
        notes = [
            f"Set aside {counted(self.dropped[name, value], 'row')} where {name!r} is {value!r}."
            for name, value in self.drops
        ]
        if self.unlabelled:
            notes.append(f"Set aside {counted(self.unlabelled, 'row')} with no label.")
        if self.gaps.any():
            names = [self.layout.numbers[i] for i in np.flatnonzero(self.gaps)]
            notes.append(
                f"The training median fills {counted(int(self.gaps.sum()), 'gap')} "
                f"(missing or infinite values) in {listing(names)}."
            )
        if self.layout.nominal:
            notes.append(
                f"Made a 0/1 column for each value of {listing(list(self.layout.nominal))}."
            )
        if unmatched := +self.unmatched:
            notes.append(
                f"All those columns are 0 for {counted(unmatched.total(), 'cell')} with no value, "
                f"or an unknown one, in {listing(list(unmatched))}."
            )
        return notes

    def _parse_drop(self, condition: str) -> tuple[str, str]:
        find = names_of(self.source)
        cuts = [found.start() for found in re.finditer("=", condition)]
        if not cuts:
            raise ValueError(f"--drop takes COLUMN=VALUE, not {condition!r}.")
        cut = next((cut for cut in cuts if find.find(condition[:cut])), cuts[0])
        value = as_labels(pl.Series([condition[cut + 1 :]])).item()
        return find.one(condition[:cut], "--drop"), value or ""

    def _rows_to_keep(self, chunk: Chunk) -> np.ndarray:
        kept = np.ones(len(chunk.lines), dtype=bool)
        for name, value in self.drops:
            cells = as_labels(chunk.cells[name]).fill_null("")
            matches = kept & cells.is_in(spellings(value)).to_numpy()
            self.dropped[name, value] += int(matches.sum())
            kept &= ~matches
        if self.layout.label is not None:
            unlabelled = kept & as_labels(chunk.cells[self.layout.label]).is_null().to_numpy()
            self.unlabelled += int(unlabelled.sum())
            kept &= ~unlabelled
        return kept

    def _features(self, chunk: Chunk) -> Matrix:
        numbers = self._parsed(chunk) if chunk.matrix is None else chunk.matrix
        self._count_gaps(numbers)
        blocks = [numbers, *(self._one_hot(chunk.cells[name]) for name in self.layout.nominal)]
        if len(blocks) == 1:
            return numbers
        return np.hstack(blocks) if isinstance(numbers, np.ndarray) else _sparse_hstack(blocks)

    def _parsed(self, chunk: Chunk) -> np.ndarray:
        if not self.layout.numbers:
            return np.empty((len(chunk.lines), 0))
        columns = chunk.cells[self.layout.numbers]
        dtypes = set(columns.dtypes)
        if dtypes in ({pl.Float64}, {pl.Float32}) and not self.source.spelling.na:
            return columns.to_numpy(order="c")
        spelling = self.source.spelling
        numbers = np.empty(columns.shape, order="F")
        written = []
        for i, column in enumerate(columns):
            if spelling.na or not (column.dtype.is_numeric() or column.dtype == pl.Boolean):
                written.append(i)
            else:
                numbers[:, i] = column.cast(pl.Float64).to_numpy()
        if written:
            cells = pl.concat([columns[:, i].cast(pl.String) for i in written], rechunk=True)
            values, bad = parse_numbers(cells, spelling)
            if len(bad):
                first = int(bad[np.argmin(bad % columns.height)])
                column_index, row = divmod(first, columns.height)
                name = columns.columns[written[column_index]]
                raise self._not_a_number(int(chunk.lines[row]), name, cells[first].strip())
            numbers[:, written] = values.reshape(len(written), -1).T
        return numbers

    def _not_a_number(self, line: int, name: str, cell: str) -> ValueError:
        where = f"{self.source.name}, {self.source.row_word} {line}, column {name!r}: {cell[:60]!r}"
        if cell == name:
            return ValueError(f"{where} repeats the header, as joined files do. Delete it there.")
        if re.fullmatch(AMBIGUOUS, cell) or re.fullmatch(r"-?[0-9]+,[0-9]+", cell):
            return ValueError(
                f"{where} can be read in two ways. Give the file's decimal mark: "
                "--decimal . or --decimal ,"
            )
        cure = "Mend it, make it a gap with --na, or leave the column out with --ignore."
        if line == 1:
            cure += " If that is the header, give --header 1."
        return ValueError(f"{where} is not a number. {cure}")

    def _count_gaps(self, numbers: Matrix) -> None:
        if numbers.dtype.kind != "f":
            return
        if not isinstance(numbers, np.ndarray):
            np.add.at(self.gaps, numbers.indices[~np.isfinite(numbers.data)], 1)
            return
        step = rows_per_chunk(numbers.shape[1])
        for start in range(0, len(numbers), step):
            finite = np.isfinite(numbers[start : start + step])
            if not finite.all():
                self.gaps += (~finite).sum(axis=0)

    def _one_hot(self, cells: pl.Series) -> np.ndarray:
        values = self.layout.nominal[cells.name]
        codes = as_labels(cells).cast(pl.Enum(values), strict=False).to_physical()
        self.unmatched[cells.name] += codes.null_count()
        return codes.cast(pl.Int64).fill_null(-1).to_numpy()[:, None] == np.arange(len(values))


def _sparse_hstack(blocks: list[Matrix]) -> Matrix:
    from scipy.sparse import csr_matrix, hstack

    return hstack([csr_matrix(block) for block in blocks], format="csr")


def _take(chunk: Chunk, rows: np.ndarray) -> Chunk:
    matrix = None if chunk.matrix is None else chunk.matrix[rows]
    return Chunk(chunk.lines[rows], chunk.cells[rows], matrix, chunk.done)
