"""Rules in which neighbours from all classes vote. The highest total wins."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.neighborhoods.ties import tied
from nearkin.neighborhoods.voters import Voters
from nearkin.rules.scores import Scores
from nearkin.runtime.jit import kernel
from nearkin.runtime.vectors import keep_loops_short

_FEW_CLASSES = 32


@dataclass(frozen=True)
class Ballot:
    """The distances that a vote may depend on, as arrays that broadcast to ks × entries."""

    voters: Voters
    ks: np.ndarray
    temperature: float
    share_ties: bool

    @property
    def d(self) -> np.ndarray:
        return self.voters.distances

    def _at(self, ranks: Any) -> np.ndarray:
        starts = self.voters.starts
        return np.repeat(self.d[starts[:-1] + ranks], np.diff(starts), axis=-1)

    @cached_property
    def d_1(self) -> np.ndarray:
        return self._at(0)

    @cached_property
    def d_k(self) -> np.ndarray:
        return self._at(self.ks[:, None] - 1)

    def ties_with_kth(self, distances: np.ndarray) -> np.ndarray:
        """True also beyond the k-th, where no vote counts."""
        return tied(distances, self.d_k) if self.share_ties else distances >= self.d_k


Vote = Callable[[Ballot], np.ndarray | None]


def one_each(ballot: Ballot) -> None:
    """Every vote is 1."""


def inverse_distance(ballot: Ballot) -> np.ndarray:
    return np.where(ballot.d_1 == 0, ballot.d == 0, 1 / ballot.d)


def dudani(ballot: Ballot) -> np.ndarray:
    sloped = (ballot.d_k - ballot.d) / (ballot.d_k - ballot.d_1)
    return np.where(ballot.ties_with_kth(ballot.d), ballot.ties_with_kth(ballot.d_1), sloped)


def dual_weighted(ballot: Ballot) -> np.ndarray:
    ratio = (ballot.d_k + ballot.d_1) / (ballot.d_k + ballot.d)
    return np.asarray(dudani(ballot) * np.where(ballot.d_k > 0, ratio, 1))


def softmax(ballot: Ballot) -> np.ndarray:
    return np.asarray(np.exp((ballot.d_1 - ballot.d) / ballot.temperature))


@kernel
def _assign_slots(starts: Any, codes: Any, slot_of: Any, slots: Any, slot_codes: Any) -> None:
    for query in range(len(starts) - 1):
        used = 0
        for entry in range(starts[query], starts[query + 1]):
            code = codes[entry]
            if slot_of[code] >= used or slot_codes[query, slot_of[code]] != code:
                slot_of[code], slot_codes[query, used] = used, code
                used += 1
            slots[entry] = slot_of[code]


@kernel
def _tally(
    starts: Any, slots: Any, distances: Any, places: Any, votes: Any, lost: Any, totals: Any,
    nearest: Any,
) -> None:  # fmt: skip
    """The sums are compensated, so that a million tied shares still add up to a tie."""
    keep_loops_short()
    for which in range(len(totals)):
        for query in range(len(starts) - 1):
            total, near = totals[which, query], nearest[which, query]
            for slot in range(len(lost)):
                total[slot], lost[slot], near[slot] = 0.0, 0.0, np.inf
            for entry in range(starts[query], starts[query + 1]):
                if places[which, entry] > 0:
                    slot = slots[entry]
                    vote = votes[which, entry] - lost[slot]
                    raised = total[slot] + vote
                    total[slot], lost[slot] = raised, (raised - total[slot]) - vote
                    near[slot] = min(near[slot], distances[entry])


def slots_needed(voters: Voters, n_classes: int) -> int:
    return min(n_classes, int((voters.starts[1:] - voters.starts[:-1]).max()))


def count_votes(vote: Vote, ballot: Ballot, n_classes: int) -> Scores:
    voters = ballot.voters
    votes = places = voters.places(ballot.ks)
    with np.errstate(divide="ignore", invalid="ignore", over="ignore"):
        for factor in (vote(ballot), voters.weights):
            votes = votes if factor is None else votes * factor
    queries, slots, codes, width = len(voters.starts) - 1, voters.codes, None, n_classes
    if n_classes > _FEW_CLASSES:
        width = slots_needed(voters, n_classes)
        slots, codes = np.empty_like(slots), np.full((queries, width), -1)
        _assign_slots(voters.starts, voters.codes, np.zeros(n_classes, np.int64), slots, codes)
    totals, nearest = np.empty((2, len(ballot.ks), queries, width))
    _tally(voters.starts, slots, voters.distances, places, votes, np.empty(width), totals, nearest)
    return Scores(totals, nearest, codes, n_classes, are_votes=True)
