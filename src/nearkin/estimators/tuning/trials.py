"""What many settings say of left-out rows, with one search for all that can share it."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any, NamedTuple

import numpy as np

from nearkin.estimators.blocks import Arrays, Job
from nearkin.estimators.calibrating import SURVEY
from nearkin.estimators.devices import device_for
from nearkin.estimators.engine import Engine
from nearkin.estimators.folds import folds
from nearkin.estimators.tuning.field import Setting, grouped
from nearkin.neighborhoods.census import Census
from nearkin.neighborhoods.family import Kind, Neighborhoods
from nearkin.rules import RULES, Scores
from nearkin.runtime.progress import Advance
from nearkin.runtime.threads import run_all, threads
from nearkin.scaling.scaler import SCALES
from nearkin.verdicts.margins import margins
from nearkin.verdicts.winners import favour, shares, winners

Reading = Callable[[Scores, np.ndarray, np.ndarray], Arrays]
"""From a rule's scores, winners and the true classes, to arrays that are ks × queries × …"""

_SMALL = 1 << 21
"""Up to this many cells, each thread takes whole engines, and those of the folds are kept."""
_MEDIUM = 1 << 23
"""Up to this many, threads take whole engines if there are enough, as one thread learns a scale."""


def labels_and_margins(scores: Scores, won: np.ndarray, truth: np.ndarray) -> Arrays:
    return won.astype(np.int32), margins(scores, truth)


def probabilities(scores: Scores, won: np.ndarray, _truth: np.ndarray) -> Arrays:
    tables = shares(scores.values_by_class(), are_votes=scores.are_votes)
    return (np.array(list(map(favour, tables, won))),)


def _job(settings: list[Setting], temperature: float, truth: np.ndarray, read: Reading) -> Job:
    """For settings that share a search, and come rule by rule. Gives queries × settings × …"""
    ks = {rule: [it.n_neighbors for it in its] for rule, its in grouped(settings, "rule").items()}

    def work(found: Neighborhoods) -> Arrays:
        parts = []
        for rule, its_ks in ks.items():
            scores = RULES[rule].scores(found, its_ks, temperature)
            won = winners(scores, found.block).codes
            parts.append(read(scores, won, truth[found.block.own_rows]))
        return tuple(np.concatenate(arrays).swapaxes(0, 1) for arrays in zip(*parts, strict=True))

    longest, largest = max(map(len, ks.values())), max(map(max, ks.values()))
    return Job(work, [settings[0].search[2]], largest, longest, by_class=True)


class _Part(NamedTuple):
    """Some of the rows, and those that may be learned from for them (None for all)."""

    places: np.ndarray
    apart: np.ndarray | None


class Trials:
    """Leaves out `rows` of an unscaled engine's, in that order."""

    def __init__(self, plain: Engine, rows: np.ndarray, temperature: float) -> None:
        self.plain, self.rows, self.temperature = plain, rows, temperature
        training = plain.training
        self.truth = training.codes[rows]
        self._whole = [_Part(np.arange(len(rows)), None)]
        self._folds = [
            _Part(np.flatnonzero(np.isin(rows, inside)), apart) for inside, apart in folds(training)
        ]
        self._cells = math.prod(training.matrix.shape)
        self._engines: dict[Any, Engine] = {(None, plain.settings.metric, 0): plain}

        present = np.ones(len(training), bool) if plain.present is None else plain.present
        one_class = np.zeros_like(training.codes)
        census = Census(one_class, present, training.groups, 1)
        self._usable = {
            False: census.usable(rows, one_class[rows]).min(),
            True: min((it.apart & present).sum() for it in self._folds if len(it.places)),
        }

    def can_score(self, setting: Setting) -> bool:
        """Whether every row has the neighbours that the setting needs."""
        usable = self._usable[SCALES[setting.scale].uses_labels]
        return bool(usable >= (setting.n_neighbors if setting.votes else 1))

    def _parts(self, scale: str | None) -> list[_Part]:
        return self._folds if SCALES[scale].uses_labels else self._whole

    def _engine(self, scale: str | None, metric: str, apart: np.ndarray | None) -> Engine:
        training = self.plain.training if apart is None else self.plain.training.only(apart)
        shared = self.plain.settings
        device = device_for(shared.device, metric, shared.p)
        return Engine(training, replace(shared, scale=scale, metric=metric, device=device))

    def final_engine(self, setting: Setting) -> Engine:
        """An engine on all rows, with whatever the trials have already fitted."""
        if not SCALES[setting.scale].uses_labels:
            return self._engines.get((*setting.space, 0)) or self._engine(*setting.space, None)
        engine = self._engine(*setting.space, None)
        engine.fitted_folds = {
            fold: its for (*space, fold), its in self._engines.items() if (*space,) == setting.space
        }
        return engine

    def run(self, settings: Sequence[Setting], read: Reading, advance: Advance) -> Arrays:
        """Arrays that are settings × rows × …. Progress counts rows, once for each search."""
        spaces, codes = grouped(settings, "space"), self.plain.training.codes
        places = {setting: place for place, setting in enumerate(settings)}
        results: dict[int, np.ndarray] = {}

        def run_part(item: tuple[tuple[str | None, str], int, _Part]) -> None:
            space, number, part = item
            engine = self._engines.get((*space, number)) or self._engine(*space, part.apart)
            if self._cells <= _SMALL or len(items) == 1:
                self._engines[*space, number] = engine
            for its in grouped(spaces[space], "search").values():
                job = _job(its, self.temperature, codes, read)
                if len(items) == 1 and job.kinds == [Kind.NEAREST] and read is labels_and_margins:
                    # This engine is sure to win, so search as far as its calibration will look.
                    k = max(job.k, min(SURVEY, int(self._usable[False])))
                    job = engine.recall.keeping(job._replace(k=k))
                cells = np.ix_(np.array([places[it] for it in its]), part.places)
                for at, array in enumerate(engine._run(job, None, self.rows[part.places], advance)):
                    shape = len(settings), len(self.rows), *array.shape[2:]
                    whole = results.setdefault(at, np.empty(shape, array.dtype))
                    whole[cells] = array.swapaxes(0, 1)

        items = [
            (space, number, part)
            for space in spaces
            for number, part in enumerate(self._parts(space[0]))
            if len(part.places)
        ]
        if len(items) > 1 and self._cells <= (_MEDIUM if len(items) > 2 * threads() else _SMALL):
            run_all(run_part, items)
        else:
            for item in items:
                run_part(item)
        return tuple(results[at] for at in range(len(results)))
