"""Between lengths and a tile's sums: the bar for a radius, and the estimate for a sum."""

import math
from typing import Any, NamedTuple

import numpy as np

from nearkin.runtime.jit import helper
from nearkin.search.codes import CLIP, ERROR, SCALE, SLACK, SQUARE, TRUE_SQUARE, Coded, Coder
from nearkin.search.metrics import Metric
from nearkin.search.screen import BASE, PER_SCALE, REACH

_UNCLIPPED = (CLIP / 2) ** 2


class Lens(NamedTuple):
    terms: np.ndarray
    """The queries', as in `Coded`."""
    extent: float
    """The length of the longest coded row."""
    least_error: float
    """As the tile's."""
    dots: bool
    unit: float
    per_unit: float
    precision: float
    """An estimate within this share of the truth serves as an upper bound unmeasured."""

    @classmethod
    def of(
        cls, coder: Coder, metric: Metric, queries: Coded, extent: float, *, two_sided: bool
    ) -> "Lens":
        tile, unit, extent = coder.tile, coder.unit * metric.filter[1], extent * (1 + SLACK)
        # The lengths of wide rows crowd together, but only by the root of their width.
        precision = max(0.75 / metric.width, 0.06 / metric.width**0.5) if two_sided else 0.0
        return cls(queries.terms, extent, tile.least_error(), tile.dots, unit, 1 / unit, precision)


@helper
def set_bar(bar: Any, lens: Any, query: int, radius: float, error: float) -> None:
    """Of the bars that let through all rows within the radius, the strictest to this `error`.

    That is a row's which has lately passed, or 0.
    """
    reach = (radius * lens.per_unit + lens.terms[ERROR, query]) * (1 + SLACK)
    if radius < 0:
        bar[BASE], bar[PER_SCALE], bar[REACH] = -np.inf, 0, 0
    elif lens.dots:
        inverse, reach = 1 / lens.terms[SCALE, query], min(reach, CLIP * 2.0**15)
        square, in_units = lens.terms[SQUARE, query], radius * lens.per_unit
        base = reach * reach - (1 - SLACK) * square
        # Far from the rows, a query's rounding counts by their length and not by the radius.
        lost = lens.terms[ERROR, query] + SLACK * math.sqrt(square)
        far_base, far_reach = in_units * in_units - lens.terms[TRUE_SQUARE, query], in_units
        if 0 < error < lens.least_error * lens.extent:
            far_reach += lost / lens.least_error
        else:
            far_base += 2 * lost * lens.extent
        far_base, far_reach = far_base + SLACK * abs(far_base), far_reach * (1 + SLACK)
        if far_base + 2 * far_reach * error < base + 2 * reach * error:
            base, reach = far_base, far_reach
        bar[BASE], bar[PER_SCALE], bar[REACH] = base * inverse / 2, inverse, reach
    else:
        beyond = lens.terms[SQUARE, query]
        bar[BASE], bar[PER_SCALE], bar[REACH] = reach - beyond, 1, beyond > 0


@helper
def row_scale(shared: Any) -> float:
    """Times the second of a row's terms, this is its error."""
    inverse = np.int32(np.float32(shared).view(np.int32) << 16).view(np.float32)
    return np.float64(np.float32(1) / inverse)


@helper
def estimate(lens: Any, query: int, total: float, height: Any, shared: Any) -> Any:
    """The length between a query's and a row's codes, its error, and whether that is close."""
    scale = row_scale(shared)
    error = shared * scale
    if not lens.dots:
        beyond = max(lens.terms[SQUARE, query] - error, 0.0)
        return total + beyond, lens.terms[ERROR, query] - height + total * SLACK, False
    own = 2 * scale * height + error * error
    squares, cross = lens.terms[SQUARE, query] + own, 2 * lens.terms[SCALE, query] * scale * total
    square, doubt = squares - cross, 2 * SLACK * (abs(squares) + 2 * error * error)
    if square < doubt * 2.0**11:
        length = math.sqrt(max(square, doubt))
        return length, error + lens.terms[ERROR, query] + doubt / length, False
    # Far from this row, as in `set_bar`. A smaller gain is worth having where no bound is close.
    far = 2.0 if error * error < lens.precision**2 * square else 1.25
    if square > far * own + 4 * lens.terms[ERROR, query] ** 2:
        key = lens.terms[TRUE_SQUARE, query] + own - cross
        blur = 2 * SLACK * (abs(own) + 2 * error * error)
        least = key - blur - 2 * lens.terms[ERROR, query] * math.sqrt(max(own, 0.0) + blur)
        length = math.sqrt(max(key, 0.0))
        return length, error + length - math.sqrt(max(least, 0.0)), False
    length = math.sqrt(square)
    blur = 2.0**-11 if square < doubt * 2.0**16 else 2.0**-16
    error += lens.terms[ERROR, query] + length * blur
    return length, error, (error < lens.precision * length) & (squares < _UNCLIPPED)
