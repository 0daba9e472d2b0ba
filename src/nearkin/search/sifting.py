"""From a tile's sums to the keeper: the bar that rows must pass, and offering those that do."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.jit import helper
from nearkin.runtime.vectors import lowest_bit
from nearkin.search.codes import CLIP, ERROR, GAIN, LOST, SCALE, SLACK, SQUARE, Coded, Coder
from nearkin.search.keeper import begin, offer
from nearkin.search.metrics import Metric
from nearkin.search.norms import Minkowski
from nearkin.search.request import Members
from nearkin.search.screen import BASE, PER_SCALE, QUERIES, REACH, STRETCH, pack, passing

_UNCLIPPED = (CLIP / 2) ** 2


class Scan(NamedTuple):
    """Coded queries on their way past coded rows."""

    members: Members
    words: np.ndarray
    terms: np.ndarray
    """As in `Coded`."""
    coded: np.ndarray
    """The coded query of each search."""
    extent: float
    """The length of the longest coded row."""
    dots: bool
    unit: float
    per_unit: float
    precision: float
    """An estimate within this share of the truth serves as an upper bound unmeasured."""
    trust: float
    """As in `Coder`; 0 not to bet on estimates."""
    leaders: np.ndarray
    offered: np.ndarray
    """For each panel of a stretch, a bit for each leader."""

    @classmethod
    def of(
        cls, coder: Coder, members: Members, extent: float, metric: Metric, queries: Coded,
        coded: np.ndarray, *, betting: bool,
    ) -> "Scan":  # fmt: skip
        unit, size = coder.unit * metric.filter[1], coder.tile.panel()
        own_norm = not isinstance(metric.norm, Minkowski)
        return cls(
            members,
            queries.codes.view(np.uint32),
            queries.terms,
            coded,
            extent * (1 + SLACK),
            coder.tile.dots,
            unit,
            1 / unit,
            0.75 / metric.width if coder.two_sided and own_norm else 0.0,
            coder.trust if betting and own_norm else 0.0,
            np.empty(size, np.int32),
            np.zeros(STRETCH // size, np.int64),
        )


@helper
def _set_bar(bar: Any, scan: Any, query: int, radius: float) -> None:
    reach = (radius * scan.per_unit + scan.terms[ERROR, query]) * (1 + SLACK)
    if radius < 0:
        bar[BASE], bar[PER_SCALE], bar[REACH] = -np.inf, 0, 0
    elif scan.dots:
        inverse, reach = 1 / scan.terms[SCALE, query], min(reach, CLIP * 2.0**15)
        # Far from the rows, a query's rounding counts by their length and not by the radius.
        lost, within = scan.terms[LOST, query], reach * reach
        if_far = (reach - lost) ** 2 + 2 * lost * scan.extent - scan.terms[GAIN, query]
        if if_far < within and reach < CLIP * 2.0**15:
            within, reach = if_far, reach - lost
        bar[BASE] = (within - (1 - SLACK) * scan.terms[SQUARE, query]) * inverse / 2
        bar[PER_SCALE], bar[REACH] = inverse, reach
    else:
        beyond = scan.terms[SQUARE, query]
        bar[BASE], bar[PER_SCALE], bar[REACH] = reach - beyond, 1, beyond > 0


@helper
def _estimate(scan: Any, terms: Any, lane: int, query: int, total: float) -> Any:
    """The length between a query's and a row's codes, its error, and whether that is close."""
    inverse = np.int32(np.float32(terms[1, lane]).view(np.int32) << 16).view(np.float32)
    scale = np.float64(np.float32(1) / inverse)
    height, error = terms[0, lane], terms[1, lane] * scale
    if not scan.dots:
        beyond = max(scan.terms[SQUARE, query] - error, 0.0)
        return total + beyond, scan.terms[ERROR, query] - height + total * SLACK, False
    own = 2 * scale * height + error * error
    squares = scan.terms[SQUARE, query] + own
    square = squares - 2 * scan.terms[SCALE, query] * scale * total
    doubt = 2 * SLACK * (abs(squares) + 2 * error * error)
    if square < doubt * 2.0**11:
        length = math.sqrt(max(square, doubt))
        return length, error + scan.terms[ERROR, query] + doubt / length, False
    if square > 2 * own + 4 * scan.terms[ERROR, query] ** 2:  # far from this row, as in `_set_bar`
        lost, square = scan.terms[LOST, query], square + scan.terms[GAIN, query]
        least = square - doubt - 2 * lost * math.sqrt(max(own, 0.0) + doubt)
        length = math.sqrt(max(square, 0.0))
        error += scan.terms[ERROR, query] - lost + length - math.sqrt(max(least, 0.0))
        return length, error, False
    length = math.sqrt(square)
    blur = 2.0**-11 if square < doubt * 2.0**16 else 2.0**-16
    error += scan.terms[ERROR, query] + length * blur
    return length, error, (error < scan.precision * length) & (squares < _UNCLIPPED)


@helper
def coprime_stride(count: int) -> int:
    """Stretches are visited in strides, since sorted rows would shrink the radius slowly."""
    stride = int(count * 0.618)
    while True:
        stride += 1
        divisor, rest = count, stride
        while rest:
            divisor, rest = rest, divisor % rest
        if divisor <= 1 or count == 0:
            return stride


@helper
def panels_of(screen: Any, scan: Any, segment: int) -> tuple[int, int]:
    """The first of the panels that hold a segment's rows, and their number."""
    low, high = scan.members.starts[segment], scan.members.starts[segment + 1]
    size = screen.codes.shape[2]
    return low // size, (high + size - 1) // size - low // size if high > low else 0


@helper
def fill_slots(tile: Any, screen: Any, scan: Any, keeper: Any, first: Any) -> Any:
    """Begin as many searches from `first` as share its segment and have a slot; say how many."""
    searches, slots = keeper.searches, np.int64(0)
    while slots < len(keeper.held) and first + slots < len(searches):
        search, query = searches[first + slots], scan.coded[first + slots]
        if search.segment != searches[first].segment:
            break
        begin(keeper, slots, search)
        pack(tile, screen, scan.words, query, slots)
        _set_bar(screen.bars[slots], scan, query, search.radius)
        slots += 1
    for slot in range(slots, (slots + QUERIES - 1) // QUERIES * QUERIES):
        screen.bars[slot, 2] = 0
    return slots


@helper
def sift(
    tile: Any, screen: Any, scan: Any, keeper: Any, gauge: Any, number: Any, slot: Any,
    member: Any, start: Any, hits: Any, leaders: Any,
) -> None:  # fmt: skip
    """Offer the rows of a search's flagged panels, beginning with so many leaders.

    `member` is the slot's place in the group that ran last.
    """
    search, query = keeper.searches[number], scan.coded[number]
    low, high = scan.members.starts[search.segment], scan.members.starts[search.segment + 1]
    while hits:
        if leaders:
            leaders -= 1
            place, fresh = np.int64(scan.leaders[leaders]), 1 << leaders
            scan.offered[place] |= fresh * (hits >> place & 1)
        else:
            place = lowest_bit(hits)
            hits &= hits - 1
            fresh, scan.offered[place] = ~scan.offered[place], 0
        panel = start + place
        mask = fresh & passing(tile, screen, panel, place, member, slot)
        while mask:
            lane = lowest_bit(mask)
            mask &= mask - 1
            at, radius = panel * screen.codes.shape[2] + lane, search.radius
            if not low <= at < high:
                continue
            total = np.float64(screen.sums[place, member, lane])
            length, error, close = _estimate(scan, screen.terms[panel], lane, query, total)
            row, length, error = scan.members.rows[at], length * scan.unit, error * scan.unit
            offer(keeper, gauge, slot, search, row, length, error, close, scan.trust)
            if search.radius < radius:
                _set_bar(screen.bars[slot], scan, query, search.radius)
                if mask:
                    mask &= passing(tile, screen, panel, place, member, slot)
