"""Finding the rows that are copies of one another."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.jit import frozen, helper, kernel
from nearkin.runtime.vectors import keep_loops_short
from nearkin.search.buckets import bucketed
from nearkin.search.hashes import row_marks
from nearkin.search.matrices import Matrix, cells_per_row, is_sparse, spread_sample
from nearkin.search.request import Members

FEW_ROWS = 2048
"""Among fewer rows, copies are not worth looking for."""
_CELLS_TO_COPY = 1 << 21
_SAMPLE = 1024
_ODD = 0x9E3779B97F4A7C15
_FIRST_SLOTS = 1 << 15
"""A table that stays in the cache is tried first."""
_SLOTS_A_ROW = 2
_SLOT = np.dtype([("row", np.uint32), ("count", np.int32)])
"""A first row, and how many there were with it."""


class _Words(NamedTuple):
    """Each row's bytes. Rows are `width` words long, unless they have `starts`."""

    words: np.ndarray
    width: int
    starts: np.ndarray


class Copies(NamedTuple):
    """Copies stand at one *site*. Those of a site that also share a label make a *batch*."""

    sites: np.ndarray
    """For every row, its site. A row with no copy may have −1, as does the padding at the end."""
    rows: np.ndarray
    """Site by site, in order."""
    starts: np.ndarray
    """For each site, where its rows and where its batches begin."""
    batch_at: np.ndarray
    """The batch of each of `rows`."""
    batches: np.ndarray
    """For each batch, the place of its first row in `rows`, and its size."""


def has_masses_of_copies(points: Matrix, rows: np.ndarray, many: int = 50) -> bool:
    """Whether the average row has `many` copies, to judge by a sample."""
    size = max(_SAMPLE, math.isqrt(32 * len(rows) // many))
    sample = spread_sample(rows, max(256, min(size, (1 << 15) // cells_per_row(points))))
    counts = np.unique(row_marks(points[sample]), return_counts=True)[1]
    pairs = int(counts @ (counts - 1))
    return pairs > 8 and pairs * len(rows) > many * len(sample) ** 2


@helper
def _words_of(table: Any, row: int) -> Any:
    if len(table.starts):
        return np.uint64(table.starts[row]), np.uint64(table.starts[row + 1] - table.starts[row])
    return np.uint64(row * table.width), np.uint64(table.width)


@kernel
def _refine(table: Any, members: Any, old: Any, slots: Any, new: Any) -> int:
    """Give rows the same new number if they share their old one and their words.

    `slots` is a hash table of first rows. Gives how many there are, or −1 if they crowd it.
    """
    keep_loops_short()
    count, words, one, half = 0, table.words, np.uint64(1), np.uint64(32)
    for segment in range(len(members.starts) - 1):
        earlier = count
        for signed_row in members.rows[members.starts[segment] : members.starts[segment + 1]]:
            row = np.uint32(signed_row)
            start, size = _words_of(table, row)
            mark = np.uint64(old[row]) * np.uint64(_ODD)
            for word in range(size):
                mark = (mark ^ mark >> half ^ words[start + word]) * np.uint64(_ODD)
            mark = (mark ^ mark >> half) * np.uint64(_ODD)
            slot = (mark >> half) * np.uint64(len(slots)) >> half
            while slots[slot].count > earlier:  # slots that other segments filled count as empty
                first, at = slots[slot].row, np.uint64(0)
                other, other_size = _words_of(table, first)
                if old[first] == old[row] and other_size == size:
                    while at < size and words[start + at] == words[other + at]:
                        at += one
                    if at == size:
                        break
                slot = (slot or np.uint64(len(slots))) - one
            else:
                count += 1
                slots[slot].row, slots[slot].count = row, count
                if _SLOTS_A_ROW * (count - earlier) > len(slots):
                    return -1
            new[row] = slots[slot].count - 1
    return count


def _as_words(table: Matrix) -> list[_Words]:
    if is_sparse(table):
        starts = frozen(table.indptr.astype(np.int64))
        parts = table.indices.astype(np.int64), table.data
        return [_Words(frozen(part).view(np.uint64), 0, starts) for part in parts]
    size = math.gcd(table[:1].nbytes, 8)
    words = frozen(table).reshape(-1).view(f"u{size}")
    return [_Words(words, table[:1].nbytes // size, frozen(np.empty(0, np.int64)))]


def numbered(members: Members, tables: list[Matrix]) -> tuple[np.ndarray, int]:
    """A number for each distinct member, in order, and how many that makes. Other rows get −1.

    Members are distinct if they differ in their segment or in any byte of these tables.
    """
    members, total = Members(*map(frozen, members)), tables[0].shape[0]
    numbers, size = np.zeros(total + 1, np.int32), _FIRST_SLOTS
    for words in (it for table in tables if table.shape[1:] != (0,) for it in _as_words(table)):
        old, count = numbers, -1
        while count < 0:
            numbers = np.full(total + 1, -1, np.int32)
            count = _refine(words, members, old, np.zeros(size, _SLOT), numbers)
            size = min(8 * size, _SLOTS_A_ROW * total) if count < 0 else size
    return numbers, count


def repeats(matrix: Matrix) -> tuple[np.ndarray, np.ndarray] | None:
    """One of each distinct row, and each row's place among those.

    None unless many repeat, and the matrix is small enough for a copy of those to cost little.
    """
    if matrix.shape[0] < FEW_ROWS or matrix.shape[0] * cells_per_row(matrix) > _CELLS_TO_COPY:
        return None
    rows = np.arange(matrix.shape[0], dtype=np.int32)
    if not has_masses_of_copies(matrix, rows, 1):
        return None
    numbers, count = numbered(Members(rows, np.array([0, len(rows)])), [matrix])
    distinct = np.empty(count, np.int32)
    distinct[numbers[:-1]] = rows
    return distinct, numbers[:-1]


@kernel
def _find_batches(copies: Any, labels: Any, latest: Any) -> None:
    """`latest` holds the last batch that had each label."""
    keep_loops_short()
    starts, batches, count = copies.starts, copies.batches, np.uint32(0)
    for site in range(len(starts) - 1):
        first = np.int64(count)
        for place in range(np.uint32(starts[site, 0]), np.uint32(starts[site + 1, 0])):
            label = np.uint32(labels[np.uint32(copies.rows[place])])
            batch = np.uint32(latest[label]) if latest[label] >= first else count
            batches[count, 0], batches[count, 1] = place, 0
            batches[batch, 1] += 1
            latest[label] = copies.batch_at[place] = batch
            count = np.uint32(count + (batch == count))
        starts[site + 1, 1] = count


def _label_numbers(members: Members, labels: list[np.ndarray]) -> np.ndarray:
    """Class codes, if they are the only labels, need no numbering."""
    first, *others = labels
    if others or first.dtype != np.int32 or not 0 <= first.min() <= first.max() <= len(first):
        first = numbered(members, labels)[0]
    return frozen(first)


def find_copies(
    members: Members, tables: list[Matrix], labels: list[np.ndarray]
) -> tuple[Copies, Members]:
    """The members that agree in all of the `tables`, and the first of each set of them."""
    sites, count = numbered(members, tables)
    labelled = _label_numbers(members, labels or [sites])
    rows, site_starts = bucketed(members.rows, sites, count)
    firsts = Members(rows[site_starts[:-1]], np.searchsorted(site_starts, members.starts))
    sizes = np.diff(site_starts)
    if 8 * np.count_nonzero(sizes == 1) > len(rows):  # their sites would outgrow the model's budget
        kept = sizes > 1
        sites = np.append(np.where(kept, kept.cumsum() - 1, -1), -1).astype(np.int32)[sites]
        rows, sizes = rows[kept.repeat(sizes)], sizes[kept]
    starts, batches = np.zeros((len(sizes) + 1, 2), np.int32), np.empty((len(rows), 2), np.int32)
    starts[1:, 0] = sizes.cumsum()
    copies = Copies(sites, rows, starts, np.empty_like(rows), batches)
    _find_batches(copies, labelled, np.full(labelled.max() + 1, -1))
    return copies._replace(batches=batches[: starts[-1, 1]].copy()), firsts
