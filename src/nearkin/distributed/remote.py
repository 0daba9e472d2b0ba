"""The client's stand-ins for what the shards hold. Each fetches only what it is asked for."""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from itertools import chain
from operator import attrgetter, methodcaller
from typing import Any, Self, TypeVar

import numpy as np

from nearkin.distributed.fleet import Fleet
from nearkin.distributed.shard import ShardEngine
from nearkin.neighborhoods.census import Census
from nearkin.neighborhoods.sources import Needs, Proposal, merge_proposals
from nearkin.runtime.threads import run_all, spans, using_threads
from nearkin.scaling.steps import Step, apply_steps
from nearkin.search.matrices import Matrix, Stack, stack
from nearkin.search.request import Request

Result = TypeVar("Result")


def _take(name: str, rows: np.ndarray, shard: ShardEngine) -> Matrix:
    values = attrgetter(name)(shard)
    return values.take(rows) if isinstance(values, Stack) else values[rows]


@dataclass(frozen=True)
class RemoteRows:
    """An attribute of the shards that has an entry for each row, read like one array."""

    fleet: Fleet
    name: str
    row_shape: tuple[int, ...] = ()

    @property
    def shape(self) -> tuple[int, ...]:
        return len(self), *self.row_shape

    def __len__(self) -> int:
        return int(self.fleet.plan.starts[-1])

    def take(self, rows: np.ndarray) -> Matrix:
        wanted, places = np.unique(rows, return_inverse=True)
        starts = self.fleet.plan.starts
        by_shard = np.split(wanted, np.searchsorted(wanted, starts[1:-1]))
        works: dict[int, Any] = {
            at: partial(_take, self.name, by_shard[at] - starts[at])
            for at in [at for at, own in enumerate(by_shard) if len(own)] or [0]
        }
        return stack(self.fleet.ask_some(works))[places]

    __getitem__ = take

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> np.ndarray:
        return np.concatenate(self.fleet.ask(attrgetter(self.name)), dtype=dtype)


@dataclass(frozen=True)
class RemoteTraining:
    """The face of a `Training`."""

    matrix: RemoteRows
    classes: np.ndarray
    codes: RemoteRows
    weights: RemoteRows | None
    groups: RemoteRows
    group_names: tuple[np.ndarray, ...]
    marks: RemoteRows

    @classmethod
    def of(
        cls,
        fleet: Fleet,
        classes: np.ndarray,
        group_names: tuple[np.ndarray, ...],
        width: int,
        weighted: bool,
    ) -> Self:
        return cls(
            RemoteRows(fleet, "training.matrix", (width,)),
            classes,
            RemoteRows(fleet, "training.codes"),
            RemoteRows(fleet, "training.weights") if weighted else None,
            RemoteRows(fleet, "training.groups", (len(group_names),)),
            group_names,
            RemoteRows(fleet, "training.marks"),
        )

    def __len__(self) -> int:
        return len(self.codes)


class RemoteCensus(Census):
    def __init__(self, fleet: Fleet, codes: Any, present: Any, groups: Any) -> None:
        self._fleet, self._codes, self._present, self._groups = fleet, codes, present, groups
        self.counts = fleet.fold(attrgetter("census.counts"), sum)

    def sharing(self, groups: np.ndarray, codes: np.ndarray) -> np.ndarray:
        return np.asarray(self._fleet.fold(methodcaller("sharing", groups, codes), sum))


def _merged(request: Request, needs: Needs, proposals: list[Proposal]) -> Proposal:
    return merge_proposals(request, proposals).detached(needs)


class RemoteSource:
    def __init__(self, fleet: Fleet) -> None:
        self._fleet = fleet
        self._prepared: set[Needs] = set()

    def prepare(self, needs: Needs) -> None:
        if needs not in self._prepared:
            self._fleet.ask(methodcaller("index", needs))
            self._prepared.add(needs)

    def propose(self, request: Request, needs: Needs) -> Proposal:
        work = methodcaller("propose", request, needs)
        proposal: Proposal = self._fleet.fold(work, partial(_merged, request, needs))
        return proposal


def _on_columns(work: Callable[[np.ndarray], Result], parts: list[Any]) -> list[Result]:
    return list(map(work, np.hstack(list(chain.from_iterable(parts)))))


@dataclass(frozen=True)
class RemoteSample:
    fleet: Fleet
    first_row: Matrix
    steps: tuple[Step, ...] = ()

    def then(self, *steps: Step) -> Self:
        return replace(self, steps=(*self.steps, *steps))

    def over_rows(self, work: Callable[[Matrix], Result]) -> list[Result]:
        return list(
            chain.from_iterable(self.fleet.ask(methodcaller("over_rows", work, self.steps)))
        )

    def over_columns(self, work: Callable[..., Result]) -> list[Result]:
        """The workers take turns to gather a few whole columns."""
        plan, width = self.fleet.plan, apply_steps(self.steps, self.first_row).shape[1]
        workers = len(set(plan.homes))
        at_once = min(1 + plan.shard_bytes // (16 * int(plan.starts[-1])), -(-width // workers))

        def on_span(span: slice) -> list[Result]:
            columns = methodcaller("columns", span, self.steps)
            return list(self.fleet.pool(columns, partial(_on_columns, work), span.start // at_once))

        with using_threads(workers):
            return list(chain.from_iterable(run_all(on_span, spans(width, at_once))))
