"""The tree on more rows than the other tests give it, and its work where rows are left out."""

import numpy as np
import pytest
from brute import SHAPES, check

from nearkin.runtime.threads import using_threads
from nearkin.search.metrics import Metric
from nearkin.search.request import Members, Request, Space
from nearkin.search.tree import TreeIndex


def tree_over(points, groups=None, segments=None):
    count, width = points.shape
    groups = np.empty((count, 0)) if groups is None else groups
    segments = np.zeros(count, int) if segments is None else segments
    space = Space(points, Metric("euclidean", width), groups.astype(np.int32))
    members = Members.grouped(np.arange(count), segments, segments.max() + 1)
    with using_threads(2):
        return space, members, TreeIndex(space, members, np.arange(width))


@pytest.mark.parametrize("shape", SHAPES)
def test_rows_that_a_sample_deals_into_parts(shape):
    rng = np.random.default_rng(0)
    rows = SHAPES[shape](rng, 40_006, 3)
    segments = rng.choice(4, 40_000, p=[0.3, 0, 0.0005, 0.6995])
    space, members, tree = tree_over(rows[6:], segments=segments)
    request = Request.plain(space.metric, rows[:6], 10, segments=np.array([0, 0, 1, 2, 3, 3]))
    check(space, members, request, tree.search(request))


def test_searches_that_are_visited_in_the_order_of_the_leaves():
    rng = np.random.default_rng(0)
    space, _, tree = tree_over(rng.normal(size=(50_000, 3)), segments=rng.integers(2, size=50_000))
    segments = np.repeat([0, 1], 1000)
    request = Request.plain(space.metric, rng.normal(size=(2000, 3)), 3, segments=segments)
    parts = [tree.search(request.select(some)).rows for some in np.split(np.arange(2000), 4)]
    assert np.array_equal(tree.search(request).rows, np.concatenate(parts))


@pytest.mark.parametrize("groupings", [1, 2])
def test_a_group_that_fills_a_region_is_not_passed_over_row_by_row(groupings):
    rng = np.random.default_rng(0)
    points = rng.random((100_000, 2))
    groups = np.stack([points[:, 0] > 0.5, points.sum(axis=1) // 0.7][:groupings], axis=1)
    space, members, tree = tree_over(points, groups)
    request = Request.plain(space.metric, points[:200], 10, groups=space.groups[:200])
    tree.search(request)
    assert request.work["blocks"] / 200 <= 30  # of about 2,300 leaves
    few = request.select(np.arange(5))
    check(space, members, few, tree.search(few))


@pytest.mark.parametrize("away", [-1e5, 1e5, 1e7, -1e9])
def test_a_query_far_from_every_row_visits_few_leaves(away):
    points = np.random.default_rng(0).normal(size=(100_000, 3))
    space, members, tree = tree_over(points)
    request = Request.plain(space.metric, points[:5] + away, 10)
    check(space, members, request, tree.search(request))
    assert request.work["blocks"] / 5 <= 100  # of about 2,300 leaves
