"""Prediction sets, and the options of `decide`, as thresholds set on the left-out rows."""

import warnings
from numbers import Real
from typing import NamedTuple

import numpy as np

from nearkin.verdicts.calibration import Calibration, Leaders
from nearkin.verdicts.probability_map import Evidence
from nearkin.verdicts.thresholds import least_confidence, upper_limit
from nearkin.verdicts.winners import level


class Ruling(NamedTuple):
    """A class for each query, and the reasons that apply to it."""

    label: np.ndarray
    far: np.ndarray
    tie: np.ndarray
    unsure: np.ndarray


class Thresholds(NamedTuple):
    """The defaults let every query through."""

    farthest: float = np.inf
    least_confidence: float = -np.inf
    positive: int | None = None
    alarm: float = np.inf

    def rule(self, evidence: Evidence, probabilities: np.ndarray) -> Ruling:
        support = None if self.positive is None else probabilities[:, self.positive]
        return self._rule(Leaders.of(evidence, probabilities), support)[0]

    def _rule(self, leaders: Leaders, support: np.ndarray | None) -> tuple[Ruling, np.ndarray]:
        """The ruling, and the probability of each label. `support` is that of `positive`."""
        rows, width = np.arange(len(leaders.classes)), leaders.classes.shape[1]
        is_positive = leaders.classes == (-1 if self.positive is None else self.positive)
        first = is_positive[:, 0].astype(int)
        second = 1 + is_positive[:, :2].any(axis=1)
        label, confidence = leaders.classes[rows, first], leaders.probabilities[rows, first]
        runner_up = leaders.scores[rows, np.minimum(second, width - 1)]
        tie = (second < width) & level(leaders.scores[rows, first], runner_up)
        if support is not None:
            alarm = support > self.alarm
            label[alarm] = self.positive
            confidence = np.where(alarm, support, confidence)
            tie &= ~alarm
        far = leaders.distance > self.farthest
        return Ruling(label, far, tie, confidence < self.least_confidence), confidence


def thresholds(
    calibration: Calibration,
    max_error: float | None,
    novelty: float | None,
    positive: int | None,
    false_alarm: float | None,
) -> Thresholds:
    leaders, truth, weights = calibration.leaders, calibration.truth, calibration.weights
    found, support = Thresholds(), None
    if novelty is not None:
        measured = np.isfinite(leaders.distance)
        distances, stand_for = leaders.distance[measured], calibration.sample_weights[measured]
        found = found._replace(farthest=_limit("novelty", novelty, distances, stand_for))
    if false_alarm is not None:
        # A class outside a row's leaders is at most as likely as the last of them.
        kept = np.where(leaders.classes == positive, leaders.probabilities, 0).max(axis=1)
        support = np.maximum(kept, leaders.probabilities[:, -1])
        others = truth != positive
        alarm = _limit("false_alarm", false_alarm, support[others], weights[others])
        found = found._replace(positive=positive, alarm=alarm)
    if max_error is not None:
        check_share("max_error", max_error)
        ruling, confidence = found._rule(leaders, support)
        decided = ~(ruling.far | ruling.tie)
        wrong = ruling.label != truth
        least = least_confidence(confidence[decided], wrong[decided], weights[decided], max_error)
        found = found._replace(least_confidence=least)
    return found


def set_thresholds(calibration: Calibration, coverage: float, n_classes: int) -> np.ndarray:
    """The probability at which each class enters a prediction set."""
    check_share("coverage", coverage, usual=0.9)

    def least_probability(rows: np.ndarray) -> float:
        doubts = -calibration.true_probability[rows]
        return -upper_limit(doubts, calibration.weights[rows], 1 - coverage)

    counts = np.bincount(calibration.truth, minlength=n_classes)
    by_class = np.split(np.argsort(calibration.truth, kind="stable"), np.cumsum(counts)[:-1])
    least = np.array([least_probability(rows) for rows in by_class])
    too_few = np.isinf(least)  # these classes share one threshold
    least[too_few] = least_probability(np.flatnonzero(too_few[calibration.truth]))
    return least


def check_share(name: str, share: object, usual: float = 0.05) -> None:
    if not (isinstance(share, Real) and 0 < float(share) < 1):
        raise ValueError(
            f"{name} must be a share above 0 and below 1, such as {usual}; got {share!r}"
        )


def _limit(name: str, share: float, values: np.ndarray, weights: np.ndarray) -> float:
    check_share(name, share)
    if not len(values):
        raise ValueError(f"{name} has no left-out rows to be set on: add rows, or more groups")
    limit = upper_limit(values, weights, share)
    if np.isfinite(limit):
        return limit
    warnings.warn(
        f"{name}={share:g} is finer than {len(values)} left-out rows can show: expect about "
        f"{1 / (len(values) + 1):.2g}, or add training rows",
        stacklevel=2,
    )
    return float(values.max())
