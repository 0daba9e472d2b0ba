"""The training rows, with all that was given beside them."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np

from nearkin.estimators.cells import Check, allow_gaps, is_mapped, own_copy, stored_like
from nearkin.estimators.labels import as_classes, as_groups, as_weights, united
from nearkin.search.hashes import row_marks
from nearkin.search.matrices import Matrix, Stack, stack


def _checked_count(rows: int) -> int:
    if rows > (most := 2**31 - 1):
        raise ValueError(f"X has {rows:,} rows, and one machine takes at most {most:,}: use Dask")
    return rows


def _compacted(parts: list[Matrix]) -> list[Matrix]:
    """Join the last parts while of like size, so that few stay and each is seldom copied."""
    while len(parts) > 1 and not any(map(is_mapped, parts[-2:])):
        if parts[-2].shape[0] > max(1024, 8 * parts[-1].shape[0]):
            break
        parts[-2:] = [stack(parts[-2:])]
    return parts


@dataclass(frozen=True)
class Training:
    matrix: Stack
    """As given, gaps included. Rows added later stand in parts of their own."""
    classes: np.ndarray
    codes: np.ndarray
    weights: np.ndarray | None
    groups: np.ndarray
    """Rows × groupings, of int32 codes."""
    group_names: tuple[np.ndarray, ...]
    """For each grouping, the value that each code stands for."""

    @classmethod
    def of(
        cls, matrix: Matrix, y: Any, sample_weight: Any = None, groups: Any = None,
        check: Check = allow_gaps,
    ) -> "Training":  # fmt: skip
        """`check` is as in `own_copy`."""
        rows = _checked_count(matrix.shape[0])
        classes, codes = as_classes(y, rows)
        group_codes, names = as_groups(groups, rows)
        weights = as_weights(sample_weight, rows)
        stacked = matrix if isinstance(matrix, Stack) else Stack([own_copy(matrix, check)])
        return cls(stacked, classes, codes, weights, group_codes, names)

    def __len__(self) -> int:
        return len(self.codes)

    @cached_property
    def marks(self) -> np.ndarray:
        """Sorting by these, and then by class, puts the rows in an order set by their contents."""
        return np.concatenate([row_marks(part) for part in self.matrix.parts])

    def only(self, present: np.ndarray) -> "Training":
        """The same rows under the same numbers, with the others absent."""
        return replace(self, weights=present * (1.0 if self.weights is None else self.weights))

    def with_classes(self, classes: np.ndarray) -> "Training":
        classes, new_codes, _ = united(self.classes, classes, "y")
        return replace(self, classes=classes, codes=new_codes[self.codes])

    def extended(self, more: "Training") -> "Training":
        _checked_count(len(self) + len(more))
        if len(more.group_names) != len(self.group_names):
            raise ValueError(
                f"groups has {len(more.group_names)} columns, and the model was fitted with "
                f"{len(self.group_names)}"
            )
        classes, old_codes, new_codes = united(self.classes, more.classes, "y")
        codes = self.codes if len(classes) == len(self.classes) else old_codes[self.codes]
        weights = None
        if self.weights is not None or more.weights is not None:
            both = [np.ones(len(it)) if it.weights is None else it.weights for it in (self, more)]
            weights = np.concatenate(both)

        # Known groups keep their codes, which indexes already hold.
        names, groups = [], more.groups.copy()
        for column, (known, given) in enumerate(
            zip(self.group_names, more.group_names, strict=True)
        ):
            union, old_places, new_places = united(known, given, "groups")
            order = np.concatenate([old_places, np.setdiff1d(new_places, old_places)])
            names.append(union[order])
            groups[:, column] = np.argsort(order)[new_places][groups[:, column]]

        added = stored_like(self.matrix.parts[0], more.matrix.parts[0])
        return Training(
            Stack(_compacted([*self.matrix.parts, added])),
            classes,
            np.concatenate([codes, new_codes[more.codes]]),
            weights,
            np.concatenate([self.groups, groups]),
            tuple(names),
        )
