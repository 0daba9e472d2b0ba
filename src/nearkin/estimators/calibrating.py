"""Leaves an engine's rows out, for calibration to learn from."""

import math
from contextlib import suppress
from functools import cached_property

import numpy as np

from nearkin.estimators.blocks import Arrays, Job
from nearkin.estimators.engine import Engine
from nearkin.estimators.folds import folds
from nearkin.estimators.judge import Judge, evidence_of, sized_job
from nearkin.neighborhoods.census import Census
from nearkin.neighborhoods.family import Neighborhoods
from nearkin.rules import VoteRule
from nearkin.scaling.leverage import stretch_without_itself
from nearkin.scaling.steps import Standard
from nearkin.search.matrices import Matrix
from nearkin.verdicts.calibration import Calibration, Digest, calibrate

# A vote at small k says too little by itself, so calibration looks this many rows out.
SURVEY = 32
_PROBES = 256


def calibrate_judge(judge: Judge, engine: Engine, optimism: float) -> Calibration:
    """Calibrate on the engine's rows, less those that are absent or have no value."""
    training = engine.with_labels_in_memory()
    telling = ~engine.rows_without_data(None)
    rows = np.flatnonzero(telling if engine.present is None else telling & engine.present)
    rows = rows[np.lexsort((training.codes[rows], training.marks[rows]))]
    units, survey = _FoldUnits(judge, engine, rows), 0
    if isinstance(judge.rule, VoteRule):
        # No row, left out, has fewer to use than its whole fold has.
        usable = min(int(apart[rows].sum()) for _, apart in folds(training))
        survey = max(judge.k, min(SURVEY, usable))

    def left_out(positions: np.ndarray, digest: Digest) -> Arrays:
        def work(found: Neighborhoods) -> Arrays:
            (won, _, scores, _), own = judge(found), found.block.own_rows
            evidence = evidence_of(found, scores, won, _as_far(survey, found.block.census, engine))
            stretch = units.stretch[own] * _own_pull(engine, found.block.points)
            return digest(evidence.stretched(stretch), training.codes[own])

        job = sized_job(work, judge.rule.kind, judge.k, 1, survey)
        return engine.run_left_out(job, rows[positions], units.measure)

    try:
        return calibrate(left_out, training.codes[rows], len(training.classes), survey, optimism)
    except ValueError as error:
        raise ValueError(
            f"calibration leaves out each row to predict its class (n_samples={len(rows)}), "
            f"and then {error}"
        ) from error


def _own_pull(engine: Engine, points: Matrix) -> np.ndarray | float:
    """Left-out rows have helped to set a label-free scale, and new rows have not."""
    count, metric = int(engine.census.counts.sum()), engine.metric
    match engine.scaler.steps:
        case (Standard() as scale,) if metric.name == "euclidean" and 2 < count < metric.width:
            return stretch_without_itself(points, scale, count)
    return 1.0


def _as_far(survey: int, fold: Census, whole: Engine) -> int:
    """How many of a fold's training rows reach as far out as `survey` of all the rows."""
    return math.ceil(survey * int(fold.counts.sum()) / int(whole.census.counts.sum()))


class _FoldUnits:
    """Brings distances under a fold's own learned metric to the units of the whole model's.

    They can differ by a tenth, and with many columns that alone would make every new row "far".
    The yardstick is the distance from training rows to their nearest, under each metric.
    """

    def __init__(self, judge: Judge, engine: Engine, rows: np.ndarray) -> None:
        self._judge, self._engine = judge._replace(k=1), engine
        self._probes = rows[:: 1 + len(rows) // _PROBES]
        self.stretch = np.ones(len(engine.training))

    @cached_property
    def _whole_spacing(self) -> np.ndarray:
        return self._spacing(self._engine, self._probes)

    def _spacing(self, engine: Engine, rows: np.ndarray) -> np.ndarray:
        def work(found: Neighborhoods) -> Arrays:
            return (self._judge(found).scores.nearest[0].min(axis=1),)

        return engine.run_in_sample(Job(work, [self._judge.rule.kind], 1), rows)[0]

    def measure(self, inside: np.ndarray, fold: Engine) -> None:
        assert fold.present is not None
        shared = fold.present[self._probes]
        with suppress(ValueError):  # a fold's training rows are of one group, or are one row
            spacing = self._spacing(fold, self._probes[shared]).sum() if shared.any() else 0
            whole = self._whole_spacing[shared].sum()
            if 0 < spacing < np.inf and whole > 0:
                self.stretch[inside] = whole / spacing
