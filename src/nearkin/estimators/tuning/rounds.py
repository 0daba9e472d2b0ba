"""Scoring the settings and picking one. On large data, a first round on a sample narrows them."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from nearkin.estimators.engine import Engine
from nearkin.estimators.training import Training
from nearkin.estimators.tuning.field import Setting, grouped
from nearkin.estimators.tuning.scoring import row_weights, scorer_scores
from nearkin.estimators.tuning.trials import Trials, labels_and_margins
from nearkin.runtime.progress import task
from nearkin.search.matrices import Stack, cells_per_row, is_sparse
from nearkin.verdicts.margins import smooth_losses
from nearkin.verdicts.optimism import optimism

# Work is counted in products of two cells, never timed, so that the choice can be repeated.
_SAMPLE_WORK, _FINAL_WORK = 3e11, 1.5e12
_LEAST_ROWS, _MOST_QUERIES = 2000, 10_000
_FINAL_SEARCHES = 4
_SPARSE_COST = 12  # of a stored cell, against one that vector instructions run through


class Round(NamedTuple):
    """One entry for each setting that could be scored, best first."""

    settings: list[Setting]
    scores: np.ndarray
    hits: np.ndarray
    """Settings × left-out rows."""
    training_rows: int


class Choice(NamedTuple):
    setting: Setting
    engine: Engine
    optimism: float
    rounds: list[Round]


def _shuffled_rows(plain: Engine) -> np.ndarray:
    """The rows that count, in an order set by their contents, any start of which is stratified."""
    training = plain.training
    telling = ~plain.rows_without_data(None)
    rows = np.flatnonzero(telling if plain.present is None else telling & plain.present)
    weights = () if training.weights is None else (training.weights,)
    keys = *training.groups.T, *weights, training.marks, training.codes
    rows = rows[np.lexsort([key[rows] for key in keys])]
    random, sizes = np.random.default_rng(0), np.bincount(training.codes[rows])
    shares = np.concatenate([(random.permutation(size) + 0.5) / size for size in sizes if size])
    return np.asarray(rows[np.argsort(shares, kind="stable")])


def _taken(training: Training, rows: np.ndarray) -> Training:
    return replace(
        training,
        matrix=Stack([training.matrix.take(rows)]),
        codes=training.codes[rows],
        weights=None if training.weights is None else training.weights[rows],
        groups=training.groups[rows],
    )


def _work_per_query(settings: Sequence[Setting], training: Training, rows: int) -> float:
    cells, work = cells_per_row(training.matrix.parts[0]), 0.0
    for (*_, kind), its in grouped(settings, "search").items():
        k = max(it.n_neighbors for it in its)
        neighbors = min(rows, k * (len(training.classes) if kind.needs.by_class else 1))
        work += rows * (cells + 16) * (k if kind.needs.shifted else 1)
        work += neighbors * (cells + 160) * (1200 if kind.needs.shifted else 300)
    return work * (_SPARSE_COST if is_sparse(training.matrix.parts[0]) else 1)


def _finalists(ranked: list[Setting], training: Training, rows: int) -> set[Setting]:
    """The settings of the best search, and of the runners-up that there is time for."""
    kept, *others = list(grouped(ranked, "search").values())[:_FINAL_SEARCHES]
    for its in others:
        if _LEAST_ROWS * _work_per_query(kept + its, training, rows) <= _FINAL_WORK:
            kept = kept + its
    return set(kept)


@dataclass(frozen=True)
class Tuner:
    temperature: float
    scorer: Any
    """None for accuracy."""

    def choose(self, plain: Engine, settings: list[Setting]) -> Choice:
        training, rows, rounds = plain.training, _shuffled_rows(plain), []
        if first := self._on_a_sample(plain, rows, settings):
            rounds.append(first)
            finalists = _finalists(first.settings, training, len(rows))
            settings = [it for it in settings if it in finalists]

        affordable = _FINAL_WORK / _work_per_query(settings, training, len(rows))
        queries = int(np.clip(affordable, _LEAST_ROWS, _MOST_QUERIES))
        trials = Trials(plain, rows[:queries], self.temperature)
        if not (scorable := list(filter(trials.can_score, settings))):
            raise ValueError(
                f"tuning leaves out each row with its groups (n_samples={len(rows)}), which leaves "
                "too few rows for any of the settings: add rows or groups, or lower n_neighbors"
            )
        last = self._round(trials, scorable, "Scoring the settings")
        best = last.settings[0]
        return Choice(best, trials.final_engine(best), optimism(last.hits), [*rounds, last])

    def _on_a_sample(
        self, plain: Engine, rows: np.ndarray, settings: list[Setting]
    ) -> Round | None:
        """A round among the first of the rows alone, if all of them would take too long."""

        def work(size: int) -> float:
            return min(size, _MOST_QUERIES) * _work_per_query(settings, plain.training, size)

        size = min(len(rows) // 2, _MOST_QUERIES)
        few_searches = len(grouped(settings, "search")) <= 2
        if size < _LEAST_ROWS or few_searches or work(len(rows)) <= _FINAL_WORK:
            return None
        while size > _LEAST_ROWS and work(size) > _SAMPLE_WORK:
            size = max(_LEAST_ROWS, size * 9 // 10)
        sample = Engine(_taken(plain.training, rows[:size]), plain.settings)
        trials = Trials(sample, np.arange(size), self.temperature)
        if not all(map(trials.can_score, settings)):
            return None
        return self._round(trials, settings, "Narrowing the settings on a sample")

    def _round(self, trials: Trials, settings: list[Setting], description: str) -> Round:
        with task(description, len(grouped(settings, "search")) * len(trials.rows)) as advance:
            labels, margins = trials.run(settings, labels_and_margins, advance)
        # Plain accuracy would pick whichever setting the class weights sway least.
        hits, weights = labels == trials.truth, row_weights(trials, by_class=self.scorer is None)
        if self.scorer is None:
            scores = np.average(hits, axis=1, weights=weights)
        else:
            scores = scorer_scores(self.scorer, trials, settings, labels)
        if np.isnan(scores).all():
            raise ValueError("scoring gave NaN for every setting: use one that suits these classes")
        contenders, losses = np.flatnonzero(scores == np.nanmax(scores)), np.zeros(len(scores))
        losses[contenders] = smooth_losses(margins[contenders], weights)
        order = np.lexsort((losses, -scores))
        return Round(
            [settings[at] for at in order],
            scores[order],
            hits[order],
            int(trials.plain.census.counts.sum()),
        )


def results_table(settings: Sequence[Setting], rounds: Sequence[Round]) -> dict[str, Any]:
    """`cv_results_`. A setting has the figures of the last round that it was in, or NaN."""
    places = {setting: place for place, setting in enumerate(settings)}
    scores, errors = np.full((2, len(settings)), np.nan)
    reached, left_out, among = np.zeros((3, len(settings)), np.int64)
    for number, played in enumerate(rounds, 1):
        at = [places[setting] for setting in played.settings]
        scores[at], reached[at] = played.scores, number
        left_out[at], among[at] = played.hits.shape[1], played.training_rows
        errors[at] = played.hits.std(axis=1) / np.sqrt(played.hits.shape[1])

    standings = list(zip(-reached, np.nan_to_num(-scores, nan=np.inf), strict=True))
    ranks = {it: rank for rank, it in reversed(list(enumerate(sorted(standings), 1)))}
    columns = zip(Setting._fields, zip(*settings, strict=True), strict=True)
    return {
        "params": [setting._asdict() for setting in settings],
        **{
            f"param_{name}": np.ma.MaskedArray(np.array(values, object)) for name, values in columns
        },
        "mean_test_score": scores,
        "std_test_score": errors,
        "rank_test_score": np.array([ranks[it] for it in standings], np.int32),
        "n_left_out": left_out,
        "n_training_rows": among,
    }
