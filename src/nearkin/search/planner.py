"""Choosing an index from the data: build the likely ones in turn, until one is cheap enough."""

import math
from collections.abc import Callable
from functools import cached_property, partial

import numpy as np

from nearkin.runtime.vectors import register_lanes
from nearkin.search.axes import leading_axes
from nearkin.search.cascade import CascadeIndex
from nearkin.search.clusters import ClusteredIndex, find_clusters
from nearkin.search.codes import BitCoder, Coder, DotCoder, GridCoder, MarkCoder
from nearkin.search.dimension import local_dimension
from nearkin.search.direct import DirectIndex
from nearkin.search.distinct import build_without_copies
from nearkin.search.flat import FlatIndex
from nearkin.search.inverted import InvertedIndex
from nearkin.search.matrices import Matrix, dense, is_sparse, spread_sample
from nearkin.search.norms import Euclidean, Hamming
from nearkin.search.probes import Option, Probes
from nearkin.search.projection import WIDEST
from nearkin.search.request import BLOCK, Index, Members, Space
from nearkin.search.tiles import dot_tiles, word_tiles
from nearkin.search.tree import TreeIndex
from nearkin.search.words import WordIndex

_SMALL = 2048
"""Segments of fewer rows are scanned unprobed, unless they are narrow and part of many rows."""
_LONG = 1 << 15
"""Among fewer rows, a tree has little to spare a scan."""
_DIRECT_CELLS = 1 << 17
_ALWAYS_A_TREE = 4
_TREE_COLUMNS = 64
_DEEPEST = 2
"""Clusters may hold clusters."""
_WORD_SCANS = 2.2
_SAMPLED_CELLS = 1 << 18


_Entry = tuple[Callable[[], Option | None], float]
"""A way to build an index, and the cost that ends the contest there."""


class _Planner:
    def __init__(self, space: Space, members: Members, depth: int = 0) -> None:
        self.space, self.members, self.metric, self.depth = space, members, space.metric, depth
        self.euclidean = isinstance(self.metric.filter[0], Euclidean)
        self.segment_rows = members.usual_size

    @cached_property
    def probes(self) -> Probes:
        return Probes(self.space, self.members)

    def sample(self, size: int) -> np.ndarray:
        size = min(size, max(15, _SAMPLED_CELLS // self.metric.width))
        return np.asarray(self.space.points[spread_sample(self.members.rows, size)])

    def block_cost(self, width: int) -> float:
        return (9 + 0.45 * width if self.euclidean else 12 + width) * 8 / dot_tiles()[0].lanes

    def flat(self) -> Option:
        norm = self.metric.filter[0]
        coder: Coder
        if self.euclidean:
            coder = DotCoder(dot_tiles()[0], self.sample(63))
        elif isinstance(norm, Hamming):
            few = self.sample(127)
            two_valued = ((few == few.min(axis=0)) | (few == few.max(axis=0))).all()
            coder = BitCoder(few[0]) if two_valued else MarkCoder(self.metric.width)
        else:
            coder = GridCoder(norm, self.sample(1024))
        return Option(FlatIndex(self.space, self.members, coder), self.block_cost(coder.width))

    def tight_grid(self) -> Option | None:
        if self.euclidean:
            return None
        norm, sample = self.metric.filter[0], self.sample(1024)
        coder = GridCoder(norm, sample, tight=True)
        if coder.unit >= GridCoder(norm, sample).unit:
            return None
        return Option(FlatIndex(self.space, self.members, coder), self.block_cost(coder.width))

    def cascade(self, *, shifted: bool) -> Option | None:
        width, rows = self.metric.width, self.members.rows
        if not self.euclidean or not 256 <= width <= WIDEST or len(rows) < 8192:
            return None
        # Far more rows pass in a search of a class far away, and for a shifted query.
        demand = (len(rows) / self.segment_rows) ** 0.65 * (2.5 if shifted else 1)
        if (axes := leading_axes(self.space.points, rows, demand)) is None:
            return None
        coder = DotCoder(dot_tiles()[0], self.sample(63), axes.centre)
        return Option(CascadeIndex(self.space, self.members, coder, axes), self.block_cost(width))

    def spreads(self) -> np.ndarray:
        """The columns' variances, as shares of the largest."""
        sample = dense(self.sample(127))
        spreads = (sample - sample[0]).var(axis=0)
        return np.asarray(spreads / (spreads.max() or 1))

    def tree(self, spreads: np.ndarray) -> Option:
        held = np.argsort(-spreads, kind="stable")[:_TREE_COLUMNS]
        leaf_cost = (60 + 6 * len(held)) * (0.8 if register_lanes() == 16 else 1)
        return Option(TreeIndex(self.space, self.members, held), leaf_cost)

    def clustered(self) -> Option | None:
        sample = self.sample(min(512, 64 + (1 << 17) // self.metric.width))
        if self.metric.norm.p < 1 or (clusters := find_clusters(sample)) is None:
            return None

        def build(part: Members) -> Index:
            return _Planner(self.space, part, self.depth + 1).choose_for_cluster()

        index = ClusteredIndex(self.space, self.members, clusters, build)
        return Option(index, self.block_cost(self.metric.width))

    def or_words(self, cost: float, option: Option) -> Index:
        """16-bit codes, if the best index costs more than a scan of those is likely to."""
        likely = _WORD_SCANS * self.ideal + self.probes.tie_cost
        if not isinstance(self.metric.norm, Euclidean) or cost < likely:
            return option.index
        coder = DotCoder(word_tiles()[0], self.sample(63))
        words = WordIndex(self.space, self.members, coder, option.index)
        # They let through no more than bytes do, but may do worse than a tree or clusters.
        if isinstance(option.index, FlatIndex):
            return words
        trial = Option(WordIndex(self.space, self.members, coder), self.block_cost(coder.width))
        return words if self.probes.cost(trial, cost) < cost else option.index

    def is_narrow(self) -> bool:
        """Whether the rows are many, and a tree is sure to be the best index of them."""
        count, width = self.space.points.shape[0], self.metric.width
        # Few points that many rows repeat lie on a grid, as a rule, and so do the queries.
        on_a_grid = 16 * len(self.members.rows) <= count and width < self.segment_rows.bit_length()
        return count >= _SMALL and (width <= _ALWAYS_A_TREE or on_a_grid)

    def is_short(self, *, shifted: bool) -> bool:
        """Whether a direct scan is quick, and laying all the rows out costs a lone query little."""
        cells = max(self.segment_rows, len(self.members.rows) // 2) * self.metric.width
        # Wide registers carry it further, though not against a tree that seeks only one row.
        most = _SMALL if shifted else _SMALL * register_lanes() // 8
        short = self.segment_rows < most and cells <= _DIRECT_CELLS
        return short and DirectIndex.can_search(self.space)

    def is_thin(self) -> bool:
        """Whether the rows have so few real dimensions that a tree may spare a long scan."""
        if self.segment_rows < _LONG or not DirectIndex.can_search(self.space):
            return False
        rows, starts = self.members
        longest = self.members.sizes.argmax()
        dimension = local_dimension(self.space, rows[starts[longest] : starts[longest + 1]])
        return dimension < 0.45 * math.log2(self.segment_rows)

    @property
    def ideal(self) -> float:
        """The cost of a flat scan that lets few rows through."""
        scan = self.segment_rows / BLOCK * self.block_cost(self.metric.width)
        return scan + self.probes.usual_cost

    def scans(self) -> list[_Entry]:
        good_enough = 2 * self.ideal  # which draws the probes, before any build sorts the rows
        return [(build, good_enough) for build in (self.flat, self.tight_grid, self.clustered)]

    def cheapest(self, contest: list[_Entry]) -> tuple[float, Option]:
        costed: list[tuple[float, Option]] = []
        for build, good_enough in contest:
            if option := build():
                costed.append((self.probes.cost(option, 1.5 * self.ideal), option))
                costed = [min(costed, key=lambda it: it[0])]
            if costed[0][0] < good_enough:
                break
        return costed[0]

    def choose_for_cluster(self) -> Index:
        if self.is_short(shifted=False):
            return DirectIndex(self.space, self.members)
        if self.depth == _DEEPEST or self.segment_rows < _SMALL:
            return self.flat().index
        return self.cheapest(self.scans())[1].index

    def choose(self, *, shifted: bool) -> Index:
        small = self.segment_rows < (_SMALL if self.metric.width < 2048 else _SMALL // 16)
        narrow = self.is_narrow()
        if not narrow and self.is_short(shifted=shifted):
            return DirectIndex(self.space, self.members)
        if (small and not narrow) or isinstance(self.metric.norm, Hamming):
            return self.flat().index
        if narrow:
            return self.tree(self.spreads()).index
        cascade = self.cascade(shifted=shifted)
        if cascade and self.probes.cost(cascade, self.ideal) < self.ideal:
            return cascade.index

        spreads = self.spreads()
        tree = partial(self.tree, spreads)
        # A tree goes first, and must beat the ideal scan, if the rows have few dimensions.
        contest, fits_a_tree = self.scans(), self.metric.width <= 2 * _TREE_COLUMNS
        if spreads.sum() ** 2 <= 13 * (spreads @ spreads) or (fits_a_tree and self.is_thin()):
            contest.insert(0, (tree, self.ideal))
        elif fits_a_tree:
            contest.append((tree, 2 * self.ideal))
        return self.or_words(*self.cheapest(contest))


def build_index(space: Space, members: Members, kinds: list[Matrix], *, shifted: bool) -> Index:
    """An index of these rows. `shifted` says that requests with shifts are to be expected.

    Equal rows that agree in every one of `kinds` (a value or a row for each) may share an entry.
    """

    def build(members: Members) -> Index:
        if is_sparse(space.points):
            return InvertedIndex(space, members)
        return _Planner(space, members).choose(shifted=shifted)

    return build_without_copies(space, members, kinds, build)
