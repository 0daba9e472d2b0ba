"""Work counters on shapes that defeat a plain filter, so that a cliff fails without a clock."""

import numpy as np
import pytest

from nearkin.search.flat import FlatIndex
from nearkin.search.metrics import Metric
from nearkin.search.planner import build_index
from nearkin.search.request import BLOCK, Members, Request, Space
from nearkin.search.words import WordIndex

ROWS, QUERIES = 40_000, 200


def gaussian(rng, width):
    return rng.normal(size=(ROWS + QUERIES, width))


def with_outliers(rng):
    rows = gaussian(rng, 32)
    rows[rng.integers(len(rows), size=20)] *= 1e9
    return rows


def with_two_valued_column(rng):
    rows = gaussian(rng, 32)
    rows[:, 0] = 1e9 * rng.integers(2, size=len(rows))
    return rows


def sorted_clusters(rng):
    homes = np.append(np.sort(rng.integers(8, size=ROWS)), rng.integers(8, size=QUERIES))
    return gaussian(rng, 32) + 1e4 * rng.normal(size=(8, 32))[homes]


def half_copies(rng):
    rows = gaussian(rng, 32)
    rows[::2] = rows[ROWS // 3]
    return rows


def drifted_queries(rng):
    rows = gaussian(rng, 48)
    rows[ROWS:] = 3 * rows[ROWS:] + 20
    return rows


def far_queries(rng):
    rows = gaussian(rng, 32)
    rows[ROWS:] += np.logspace(3, 8, QUERIES)[:, None] * (rng.random((QUERIES, 32)) < 0.2)
    return rows


def few_axes(rng):
    return gaussian(rng, 24) @ rng.normal(size=(24, 320)) + 0.2 * gaussian(rng, 320)


def tight_core(rng):
    rows = gaussian(rng, 48)
    rows[::2] /= 1000
    return rows


def clusters_of_all_sizes(rng):
    rows = gaussian(rng, 140)
    return rows + 1000 * rng.normal(size=(2000, 140))[rng.zipf(1.5, len(rows)) % 2000]


def clusters_in_clusters(rng):
    rows = gaussian(rng, 140)
    for count, apart in (4, 1e6), (30, 1e3):
        rows += apart * rng.normal(size=(count, 140))[rng.integers(count, size=len(rows))]
    return rows


def far_queries_and_outliers(rng):
    rows = far_queries(rng)
    rows[:20] = -1e4 * np.abs(rows[:20])
    return rows


def planned(rows, metric):
    members = Members(np.arange(len(rows), dtype=np.int32), np.array([0, len(rows)]))
    space = Space(rows, metric, np.empty((len(rows), 0), np.int32))
    return build_index(space, members, [], shifted=False)


def work_per_query(rows, metric="euclidean", k=10):
    count, metric = len(rows) - QUERIES, Metric(metric, rows.shape[1])
    request = Request.plain(metric, rows[count:], k)
    planned(rows[:count], metric).search(request)
    blocks, survivors, measured = (count / QUERIES for count in request.work[0].tolist())
    return blocks * BLOCK / count, survivors, measured


# Each shape, with the most that a query may filter (as a share of the rows) and let through.
SHAPES = {
    "gaussian": (lambda rng: gaussian(rng, 32), 1.1, 150),
    "offset": (lambda rng: gaussian(rng, 32) + 1.7e9, 1.1, 150),
    "heavy tails": (lambda rng: np.exp(1.5 * gaussian(rng, 48)), 1.1, 200),
    "outliers": (with_outliers, 1.1, 150),
    "column scales": (lambda rng: gaussian(rng, 48) * np.logspace(-3, 6, 48), 0.1, 100),
    "one large column": (lambda rng: gaussian(rng, 32) * ([1e4] + [1] * 31), 0.05, 100),
    "two-valued column": (with_two_valued_column, 0.6, 150),
    "sorted clusters": (sorted_clusters, 0.2, 200),
    "three columns": (lambda rng: gaussian(rng, 3), 0.02, 40),
    "binary": (lambda rng: 1.0 * (gaussian(rng, 32) > 0), 1.1, 200),
    "few patterns": (lambda rng: 1.0 * (gaussian(rng, 5) > 0), 0.01, 40),
    "half copies": (half_copies, 0.6, 150),
    "drifted queries": (drifted_queries, 1.1, 250),
    "far queries": (far_queries, 1.1, 250),
    "few axes": (few_axes, 0.5, 200),
    "far queries and outliers": (far_queries_and_outliers, 1.1, 400),
    "tight core": (tight_core, 1.1, 250),
    "clusters of all sizes": (clusters_of_all_sizes, 0.4, 150),
    "clusters in clusters": (clusters_in_clusters, 0.1, 150),
    "bent sheet": (lambda rng: np.tanh(gaussian(rng, 3) @ rng.normal(size=(3, 40))), 0.05, 100),
}


@pytest.mark.parametrize("name", SHAPES)
def test_hard_shapes(name):
    make, most_filtered, most_survivors = SHAPES[name]
    filtered, survivors, measured = work_per_query(make(np.random.default_rng(0)))
    assert filtered <= most_filtered
    assert survivors <= most_survivors
    assert measured <= most_survivors


@pytest.mark.parametrize("metric", ["manhattan", "chebyshev", "hamming"])
def test_other_norms(metric):
    rows = gaussian(np.random.default_rng(0), 32)
    assert work_per_query(rows.round() if metric == "hamming" else rows, metric)[1] <= 200


@pytest.mark.parametrize("name", ["heavy tails", "outliers", "drifted queries"])
def test_manhattan_beyond_its_grid(name):
    assert work_per_query(SHAPES[name][0](np.random.default_rng(0)), "manhattan")[1] <= 600


def test_manhattan_with_a_stand_in_for_missing_cells():
    rng = np.random.default_rng(0)
    rows = np.where(rng.random((ROWS + QUERIES, 30)) < 0.01, -9999, gaussian(rng, 30))
    assert work_per_query(rows, "manhattan")[2] <= 1000


def test_a_few_near_rows_among_masses_that_tie():
    rng = np.random.default_rng(0)
    rows = np.zeros((4000 + QUERIES, 600))
    np.put_along_axis(rows, rng.integers(600, size=(len(rows), 2)), 0.3, axis=1)
    assert work_per_query(rows)[1] <= 200


def with_cells(rows, cells, value):
    rows[cells] = value
    return rows


SHORT_TABLES = {
    "column scales": lambda rows: rows * np.logspace(-3, 6, 16) + 1e7,
    "classes in turn": lambda rows: rows + 10 * rows[np.arange(len(rows)) % 4],
    "a wild first cell": lambda rows: with_cells(rows, (0, 0), 1e37),
    "times with gaps": lambda rows: with_cells(rows, np.s_[::3, 0], 1.7e9),
    "far clusters": lambda rows: rows + 1e9 * rows[np.arange(len(rows)) % 3],
}


@pytest.mark.parametrize("k", [10, 600])
@pytest.mark.parametrize("name", SHORT_TABLES)
def test_a_short_table_measures_few_more_rows_than_it_needs(name, k):
    rows = SHORT_TABLES[name](np.random.default_rng(0).normal(size=(2000 + QUERIES, 16)))
    begins_too_coarse = name in ("times with gaps", "far clusters")
    assert work_per_query(rows, k=k)[2] <= (3 * k + 60 if begins_too_coarse else 1.3 * k)


def test_lengths_too_alike_for_bytes():
    rows = np.random.default_rng(0).lognormal(sigma=1.5, size=(1000 + QUERIES, 8000))
    assert work_per_query(rows)[2] <= 35


@pytest.mark.parametrize("p", [2, 7])
def test_finer_codes_are_not_chosen_for_ties_or_for_another_norm(p):
    rng, metric = np.random.default_rng(0), Metric.named("minkowski", p, 600)
    rows = np.zeros((3000, 600))
    np.put_along_axis(rows, rng.integers(600, size=(3000, 2)), 1, axis=1)
    rows = rows if p == 2 else rng.normal(size=rows.shape)
    assert not isinstance(planned(rows, metric), WordIndex)


@pytest.mark.parametrize("central", [0, 100])
def test_one_row_at_the_centre_of_a_shell_does_not_mislead_the_planner(central):
    rows = gaussian(np.random.default_rng(0), 33)[:20_000]
    rows /= np.linalg.norm(rows, axis=1, keepdims=True)
    rows[central] = 0
    assert isinstance(planned(rows, Metric("cosine", 33)), FlatIndex)


def test_rows_of_one_run_let_through_few_more_than_they_need():
    assert work_per_query(gaussian(np.random.default_rng(0), 32)[: 10_000 + QUERIES])[1] <= 35


def test_a_large_k_lets_through_few_more_than_it_needs():
    assert work_per_query(gaussian(np.random.default_rng(0), 32), k=1000)[1] <= 3000


def test_rows_in_a_telling_order_are_not_all_searched_twice():
    rng = np.random.default_rng(0)
    walk = np.cumsum(gaussian(rng, 64), axis=0) / 100 + gaussian(rng, 64)
    walk[ROWS:] = walk[rng.integers(ROWS, size=QUERIES)] + 0.1
    assert work_per_query(walk)[0] <= 1.5


def test_shifted_queries_meet_few_panels_on_all_columns():
    rows = few_axes(np.random.default_rng(0))
    points, queries, metric = rows[:ROWS], rows[ROWS:], Metric("euclidean", 320)
    members = Members(np.arange(ROWS, dtype=np.int32), np.array([0, ROWS]))
    space = Space(points, metric, np.empty((ROWS, 0), np.int32))
    request = Request.plain(metric, queries, 1, shifts=5 * (points[:QUERIES] - queries))
    build_index(space, members, [], shifted=True).search(request)
    blocks, _, measured = (count / QUERIES for count in request.work[0].tolist())
    assert blocks * BLOCK <= 0.25 * ROWS
    assert measured <= 10
