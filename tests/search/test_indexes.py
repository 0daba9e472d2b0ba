"""No filter loses a neighbour or a tied row."""

from contextlib import contextmanager

import numba
import numpy as np
import pytest
from brute import awkward_search, check
from hypothesis import example, given, settings
from hypothesis import strategies as st

from nearkin.runtime.jit import OPTIONS
from nearkin.runtime.vectors import I8, I32, vector
from nearkin.search import bundles, cascade, flat, planner, tiles, words
from nearkin.search.axes import Axes, leading_axes
from nearkin.search.cascade import CascadeIndex
from nearkin.search.clusters import ClusteredIndex, Clusters
from nearkin.search.codes import BitCoder, DotCoder, MarkCoder
from nearkin.search.direct import DirectIndex
from nearkin.search.distinct import DistinctIndex
from nearkin.search.flat import FlatIndex
from nearkin.search.inverted import InvertedIndex
from nearkin.search.metrics import Metric
from nearkin.search.norms import Euclidean
from nearkin.search.ordering import neighbourly_order
from nearkin.search.request import Members, Request, Space
from nearkin.search.tree import TreeIndex
from nearkin.search.words import WordIndex

seeds = st.integers(0, 2**32)
many = settings(max_examples=80)
NORMS = ["euclidean", "manhattan", "chebyshev", "minkowski"]


@contextmanager
def laid_out_by(seed):
    """Have half of the small indexes laid out as large ones are: in bundles, and in many runs."""
    with pytest.MonkeyPatch.context() as patch:
        if seed % 2:
            patch.setattr(bundles, "_WORTH_BUNDLING", 0)
        if seed % 4 < 2:
            patch.setattr(flat, "_OPENING", 192)
        yield


def flat_on(tile, seed, **options):
    space, members, request, _ = awkward_search(seed, "euclidean", **options)
    with laid_out_by(seed):
        index = FlatIndex(space, members, DotCoder(tile, space.points[:50]))
    check(space, members, request, index.search(request))


@pytest.mark.parametrize("tile", tiles.dot_tiles(), ids=lambda tile: type(tile).__name__)
@many
@given(seeds)
@example(seed=935)  # rows exactly at a floor whose square rounds down
def test_every_tile_that_this_cpu_runs(tile, seed):
    flat_on(tile, seed)


class SpelledOutVnni(tiles.Vnni):
    """The VNNI tile, with its one instruction written as the arithmetic that defines it."""

    @classmethod
    def step(cls, emit, total, rows, query):
        ir, wide = emit.ir, vector(I32, 64)
        unsigned, signed = cls.view(emit, rows, I8), cls.view(emit, query, I8)
        products = ir.mul(ir.zext(unsigned, wide), ir.sext(signed, wide))
        for byte in range(4):
            total = ir.add(total, emit.pick(products, range(byte, 64, 4)))
        return total


def test_the_vnni_tile_on_any_cpu(monkeypatch):
    # Uncached, since the cache must not come to name a class that only tests have.
    monkeypatch.setattr(flat, "sweep_rows", numba.njit(**OPTIONS)(flat.sweep_rows.py_func))
    for seed in range(80):
        flat_on(SpelledOutVnni(), seed)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8, np.int16])
@given(seeds)
def test_narrow_dtypes(dtype, seed):
    flat_on(tiles.dot_tiles()[0], seed, dtype=dtype)


@pytest.mark.parametrize(
    "tile", tiles.dot_tiles() + tiles.word_tiles(), ids=lambda tile: type(tile).__name__
)
def test_rows_so_wide_that_a_dot_product_could_overflow(tile):
    rng = np.random.default_rng(0)
    points = rng.choice([-1.0, 1.0], 200_000) * np.array([[1], [-1], [0], [0], [0], [0.9], [-0.9]])
    space = Space(points, Metric("euclidean", 200_000), np.empty((7, 0), np.int32))
    members = Members(np.arange(7, dtype=np.int32), np.array([0, 7]))
    request = Request.plain(space.metric, points * 0.97, 2)
    index = FlatIndex(space, members, DotCoder(tile, points))
    check(space, members, request, index.search(request))


@pytest.mark.parametrize("tile", tiles.dot_tiles(), ids=lambda tile: type(tile).__name__)
@many
@given(seeds, st.floats(0, 12))
def test_queries_at_any_distance(tile, seed, digits):
    space, members, request, _ = awkward_search(seed, "euclidean", widths=[2, 5, 17, 129])
    rng, queries = np.random.default_rng(seed), request.queries
    moves = rng.normal(size=queries.shape) * (rng.random(queries.shape) < 0.4)
    queries += moves * 10**digits * np.median(np.abs(space.points - space.points[0]))
    with laid_out_by(seed):
        index = FlatIndex(space, members, DotCoder(tile, space.points[:50]))
    check(space, members, request, index.search(request))


@pytest.mark.parametrize("metric", ["euclidean", "manhattan", "chebyshev"])
@settings(max_examples=150)
@given(seeds, st.sampled_from([0, 0, 3, 9, 25, 45]), st.sampled_from([np.float32, np.float64]))
def test_the_direct_scan(metric, seed, digits, dtype):
    space, members, request, _ = awkward_search(seed, metric)
    spread = np.median(np.abs(space.points - space.points[0]))
    request.queries[-1, 0] += bool(digits) * 10.0**digits * spread
    index = DirectIndex(space, members)
    index._desk = lambda request, _dtype: DirectIndex._desk(index, request, dtype)
    check(space, members, request, index.search(request))


def cascade_on(tile, seed, metric="euclidean"):
    space, members, request, _ = awkward_search(seed, metric, widths=[33, 129, 260])
    if isinstance(space.metric.filter[0], Euclidean):
        spanning = np.vstack([space.points[:2] - space.points[-1], np.eye(space.metric.width)])
        principal = np.linalg.qr(spanning.T / np.abs(spanning).max())[0]
        axes = Axes.of(space.points[0], principal[:, : 160 if len(principal) > 160 else 32])
        index = CascadeIndex(space, members, DotCoder(tile, space.points[:50], axes.centre), axes)
        check(space, members, request, index.search(request))


@pytest.mark.parametrize("metric", ["euclidean", "minkowski"])
@many
@given(seeds)
def test_the_cascade_on_any_orthonormal_axes(metric, seed):
    cascade_on(tiles.dot_tiles()[0], seed, metric)


def test_the_cascade_on_the_vnni_tile(monkeypatch):
    monkeypatch.setattr(cascade, "_sweep", numba.njit(**OPTIONS)(cascade._sweep.py_func))
    for seed in range(40):
        cascade_on(SpelledOutVnni(), seed)


@pytest.mark.parametrize("shifted", [False, True])
def test_the_planned_cascade_with_more_searches_than_slots(shifted, monkeypatch):
    monkeypatch.setattr(cascade, "_CACHED_BYTES", 0)
    rng = np.random.default_rng(0)
    rows = rng.normal(size=(9600, 8)) @ rng.normal(size=(8, 256)) + rng.normal(size=(9600, 256))
    points, queries, classes = rows[:9000], rows[9000:], rng.integers(2, size=9000)
    space = Space(points, Metric("euclidean", 256), np.empty((9000, 0), np.int32))
    members = Members.grouped(np.arange(9000), classes, 2)
    index = planner.build_index(space, members, [classes], shifted=shifted)
    shifts = 4 * (points[:600] - queries) if shifted else None
    segments = (np.arange(600) > 500).astype(int)
    request = Request.plain(space.metric, queries, 3, segments=segments, shifts=shifts)
    some, answer = np.arange(0, 600, 13), index.search(request)
    assert isinstance(index, CascadeIndex)
    assert answer.sizes.tolist() == [3] * 600
    found = index.search(request.select(some))
    check(space, members, request.select(some), found)
    assert np.array_equal(answer.rows.reshape(-1, 3)[some].ravel(), found.rows)


@given(st.integers(0, 300), st.integers(0, 15))
def test_a_neighbourly_order_keeps_runs_apart(count, lead):
    points = np.random.default_rng(count).permutation(count).astype(np.float32)[:, None]
    runs = (lead + np.arange(count)) // 16
    assert np.array_equal((lead + points[neighbourly_order(points, 16, lead), 0]) // 16, runs)


@pytest.mark.parametrize("tile", tiles.word_tiles(), ids=lambda tile: type(tile).__name__)
@many
@given(seeds)
def test_codes_of_16_bits_a_few_rows_at_a_time(tile, seed):
    space, members, request, _ = awkward_search(seed, "euclidean")
    index = WordIndex(space, members, DotCoder(tile, space.points[:50]))
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(words, "_CODED_ROWS", [64, 192, 1024][seed % 3])
        check(space, members, request, index.search(request))


@given(seeds)
def test_leading_axes_lengthen_no_vector(seed):
    space, members, _, _ = awkward_search(seed, "euclidean", widths=[129, 260])
    if len(members.rows) > 100:
        axes = leading_axes(space.points, members.rows, 1)
        assert axes is None or np.linalg.norm(axes.mixed.astype(float), 2) <= 1


@pytest.mark.parametrize("metric", [*NORMS, "hamming"])
@many
@given(seeds)
def test_whichever_index_is_planned(metric, seed):
    space, members, request, classes = awkward_search(seed, metric)
    with laid_out_by(seed):
        index = planner.build_index(space, members, [classes], shifted=request.shifts is not None)
    check(space, members, request, index.search(request))


@given(seeds)
def test_hamming_codes_on_any_values(seed):
    space, members, request, _ = awkward_search(seed, "hamming")
    for coder in MarkCoder(space.metric.width), BitCoder(space.points[0]):
        with laid_out_by(seed):
            index = FlatIndex(space, members, coder)
        check(space, members, request, index.search(request))


@pytest.mark.parametrize("metric", NORMS)
@many
@given(seeds)
def test_tree_on_all_columns_or_some(metric, seed):
    space, members, request, _ = awkward_search(seed, metric)
    columns = np.random.default_rng(seed).permutation(space.metric.width)[: 64 >> seed % 5]
    check(space, members, request, TreeIndex(space, members, columns).search(request))


@pytest.mark.parametrize("metric", [*NORMS, "hamming"])
@given(seeds)
def test_sparse_rows(metric, seed):
    space, members, request, _ = awkward_search(seed, metric, is_sparse=True, widths=[1, 5, 40])
    check(space, members, request, InvertedIndex(space, members).search(request))


def plain_index(space):
    tile = tiles.dot_tiles()[0]
    return lambda members: FlatIndex(space, members, DotCoder(tile, space.points[:50]))


@many
@given(seeds)
def test_distinct_rows(seed):
    space, members, request, classes = awkward_search(seed, "euclidean", widths=[1, 2, 5])
    index = DistinctIndex(space.points, members, [classes, *space.groups.T], plain_index(space))
    check(space, members, request, index.search(request))


@many
@given(seeds)
def test_clusters_about_any_centres(seed):
    space, members, request, _ = awkward_search(seed, "euclidean", widths=[2, 5, 33])
    centres = space.points[:5]
    reaches = np.median(np.square(space.points - centres[:, None]).sum(axis=2), axis=1)
    index = ClusteredIndex(space, members, Clusters(centres, reaches), plain_index(space))
    check(space, members, request, index.search(request))


@pytest.mark.parametrize("size", [1e-100, 1, 1e100])
def test_more_ties_than_a_search_has_room_for(size):
    rng = np.random.default_rng(0)
    points = size * rng.choice([0.0, 1.0], size=(6000, 3), p=[0.9, 0.1])
    space = Space(points, Metric("euclidean", 3), np.empty((6000, 0), np.int32))
    members = Members(np.arange(6000, dtype=np.int32), np.array([0, 6000]))
    request = Request.plain(space.metric, points[:9] * 0.5, 3)
    for index in (
        plain_index(space)(members),
        DirectIndex(space, members),
        TreeIndex(space, members, np.arange(3)),
        WordIndex(space, members, DotCoder(tiles.word_tiles()[0], points[:50])),
    ):
        check(space, members, request, index.search(request))
