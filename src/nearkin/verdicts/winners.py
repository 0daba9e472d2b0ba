"""Who wins, whether by a tie, and with what share of the evidence."""

from typing import Any, NamedTuple

import numpy as np

from nearkin.neighborhoods.block import Block
from nearkin.rules import Scores
from nearkin.runtime.jit import helper, kernel
from nearkin.runtime.vectors import keep_loops_short
from nearkin.search.metrics import TOLERANCE


class Winners(NamedTuple):
    """ks × queries."""

    codes: np.ndarray
    tied: np.ndarray


@helper
def _level(left: float, right: float, tolerance: float) -> bool:
    larger = max(left, right)
    return (left == right) | ((larger < np.inf) & (abs(left - right) <= tolerance * larger))


@kernel
def _lead(
    values: Any, nearest: Any, sign: float, tolerance: float, leaders: Any, slots: Any, tied: Any,
    finalists: Any,
) -> None:  # fmt: skip
    """Pick each row's best slot. Where neither score nor nearness settles it, give −1.

    `tolerance` is that of distances. Scores are sums, and always have one.
    """
    keep_loops_short()
    for row, scores in enumerate(values):
        best, level = -np.inf, 0
        for score in scores:
            best = max(best, sign * score)
        for slot, score in enumerate(scores):
            leaders[np.uint64(level)] = slot
            level += _level(score, sign * best, TOLERANCE)
        slots[row], tied[row] = leaders[0], level > 1
        if level > 1:
            near, count, total = np.inf, 0, 0
            for slot in leaders[:level]:
                near = min(near, nearest[row, slot])
            for slot in leaders[:level]:
                finalists[row, slot] = final = _level(nearest[row, slot], near, tolerance)
                count, total = count + final, total + final * slot
            slots[row] = total if count == 1 else -1


def winners(scores: Scores, block: Block) -> Winners:
    """Among tied classes: the one with the nearest neighbour, then the larger, then the first."""
    n_ks, queries, width = scores.values.shape
    values, nearest = scores.values.reshape(-1, width), scores.nearest.reshape(-1, width)
    slots, tied = np.empty(len(values), np.int64), np.empty(len(values), bool)
    finalists = np.zeros(values.shape, bool)
    sign, tolerance = (1.0 if scores.are_votes else -1.0), TOLERANCE * block.share_ties
    _lead(values, nearest, sign, tolerance, np.empty(width, np.int64), slots, tied, finalists)
    if len(rows := np.flatnonzero(slots < 0)):
        codes = np.arange(width) if scores.codes is None else scores.codes[rows % queries]
        standing = block.usable(rows[:, None] % queries, codes) * scores.n_classes - codes
        slots[rows] = np.where(finalists[rows], standing, -scores.n_classes).argmax(axis=1)
    by_k = slots.reshape(n_ks, queries)
    won = by_k if scores.codes is None else scores.codes[np.arange(queries), by_k]
    return Winners(won, tied.reshape(n_ks, queries))


def level(left: np.ndarray, right: np.ndarray) -> np.ndarray:
    """Where two arrays of scores or distances tie."""
    larger = np.maximum(left, right)
    with np.errstate(invalid="ignore"):
        return (left == right) | ((larger < np.inf) & (np.abs(left - right) <= TOLERANCE * larger))


def shares(values: np.ndarray, *, are_votes: bool) -> np.ndarray:
    """Uncalibrated probabilities: the votes, or the inverse class distances, normalised."""
    if not are_votes:
        least = values.min(axis=-1, keepdims=True)
        with np.errstate(invalid="ignore"):
            values = np.where(values == least, 1, least / values)
    return np.asarray(values / values.sum(axis=-1, keepdims=True))


def favour(probabilities: np.ndarray, won: np.ndarray) -> np.ndarray:
    """Raise each winner, in place, by the least that makes it the first maximum of its row."""
    leaders = probabilities.argmax(axis=1)
    rows = np.flatnonzero(leaders != won)
    top = probabilities[rows, leaders[rows]]
    probabilities[rows, won[rows]] = np.where(leaders[rows] < won[rows], np.nextafter(top, 2), top)
    return probabilities
