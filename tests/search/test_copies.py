"""Copies are searched once, and each comes back once: by name, or in the count of a like row."""

from collections import Counter
from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from scipy import sparse

from nearkin.search.candidates import TooManyTies
from nearkin.search.copies import numbered
from nearkin.search.distinct import DistinctIndex
from nearkin.search.metrics import Metric
from nearkin.search.planner import build_index
from nearkin.search.request import Members, Request, Space
from nearkin.search.tree import TreeIndex

seeds = st.integers(0, 2**32)


def everyone(count):
    return Members(np.arange(count, dtype=np.int32), np.array([0, count]))


def ungrouped(points):
    return Space(points, Metric("euclidean", points.shape[1]), np.empty((len(points), 0), np.int32))


@given(seeds, st.sampled_from([np.float64, np.float32, np.int16, np.uint8, sparse.csr_array]))
def test_rows_share_a_number_if_and_only_if_they_are_equal(seed, kind):
    rng = np.random.default_rng(seed)
    cells, labels = rng.integers(2, size=(200, rng.integers(1, 8))), rng.integers(2, size=200)
    present, segments = np.flatnonzero(rng.random(200) < 0.8), rng.integers(3, size=200)
    members = Members.grouped(present, segments[present], 4)
    numbers, count = numbered(members, [kind(cells * 1.0), labels])
    seen, expected = {}, [-1] * 201
    for row in members.rows:
        expected[row] = seen.setdefault((segments[row], labels[row], *cells[row]), len(seen))
    assert (numbers.tolist(), count) == (expected, len(seen))


@settings(max_examples=150)
@given(seeds)
def test_the_first_k_are_named_and_all_ties_are_counted_by_label(seed):
    rng = np.random.default_rng(seed)
    count, width, k = rng.choice([30, 400]), rng.integers(1, 4), int(rng.choice([1, 4, 25]))
    points = rng.geometric(rng.choice([0.5, 0.9]), (count, width)).clip(max=3).astype(float)
    labels = rng.integers(rng.choice([1, 3, 50]), size=count)
    queries = rng.integers(2, 7, size=(9, width)) / 2
    keys = ((points - queries[:, None]) ** 2).sum(axis=2)
    ranked = np.argsort(keys, kind="stable")
    taken = rng.permuted(ranked[:, :8], axis=1)[:, : rng.choice([0, 1, 5])].copy()
    space = ungrouped(points)
    index = DistinctIndex(
        points, everyone(count), [], lambda it: TreeIndex(space, it, np.arange(width)), [labels]
    )
    found = index.search(Request.plain(space.metric, queries, k, taken=taken))

    for search, rows in enumerate(ranked):
        rows, own = rows[~np.isin(rows, taken[search])], slice(*found.starts[search : search + 2])
        assert found.rows[own][:k].tolist() == rows[:k].tolist()
        edge = keys[search, rows[k - 1]]
        assert (found.counts[own][found.keys[own] < edge] == 1).all()
        assert set(found.rows[own]) <= set(rows)
        counted = np.repeat(found.rows[own], found.counts[own])
        assert Counter((labels[row], *points[row]) for row in counted) == Counter(
            (labels[row], *points[row]) for row in rows if keys[search, row] <= edge
        )


def test_work_and_answers_grow_with_the_classes_and_not_with_the_copies():
    rng = np.random.default_rng(0)
    space, labels = ungrouped(rng.integers(4, size=(40_000, 5)) * 1.0), rng.integers(6, size=40_000)
    request = Request.plain(space.metric, space.points[:200], 10)
    found = build_index(space, everyone(40_000), [labels], shifted=False).search(request)
    assert request.work["measured"] <= 3 * 200
    assert found.sizes.max() < 10 + 6


def test_too_many_batches_are_refused_before_they_are_listed():
    space = ungrouped(np.zeros((3000, 2)))
    index = build_index(space, everyone(3000), [np.arange(3000)], shifted=False)
    request = Request.plain(space.metric, np.zeros((10**6, 2)), 1)
    with pytest.raises(TooManyTies):
        index.search(replace(request, max_entries=2 * 10**6))


def test_more_distinct_rows_than_the_first_table_holds():
    values = np.tile(np.arange(150_000), 2)
    numbers, count = numbered(everyone(len(values)), [values])
    assert count == 150_000
    assert np.array_equal(numbers[:-1], values)


def test_ties_among_thousands_of_entries_come_in_row_order():
    space = ungrouped(np.tile([[1.0], [-1.0], [5.0]], (1000, 1)))
    index = build_index(space, everyone(3000), [np.arange(3000)], shifted=False)
    found = index.search(Request.plain(space.metric, np.zeros((1, 1)), 2))
    assert found.rows.tolist() == [row for row in range(3000) if row % 3 < 2]
