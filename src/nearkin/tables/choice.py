"""Giving each column of a training file its role."""

from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
import polars as pl

from nearkin.tables.cells import as_labels, as_text, is_gap, parse_numbers
from nearkin.tables.frames import kind_of
from nearkin.tables.layout import Layout
from nearkin.tables.names import (
    LABEL_NAMES,
    MAY_BE_MEASURED,
    Names,
    key,
    listing,
    names_id,
    names_row_number,
)
from nearkin.tables.source import Kind, Source

MAX_NOMINAL_VALUES = 1000
_LEAST_ROWS_TO_COUNT = 20  # a shorter run of 1, 2, 3, ... may well be a measurement


@dataclass(frozen=True)
class Request:
    """The columns that the user has named."""

    label: str | None = None
    ids: Sequence[str] = ()
    groups: Sequence[str] = ()
    features: Sequence[str] = ()
    ignore: Sequence[str] = ()
    unlabelled: bool = False


def names_of(source: Source) -> Names:
    return Names(source.name, source.kinds, source.columns)


def choose_layout(source: Source, request: Request) -> Layout:
    """Adds a note to `source` for each choice that the user did not make."""
    find = names_of(source)
    ids = [find.one(name, "--id") for name in request.ids]
    groups = [find.one(name, "--group") for name in request.groups]
    ignored = {name for pattern in request.ignore for name in find.matching(pattern, "--ignore")}
    label = None
    if request.label is not None:
        label = source.label if source.label_is_fixed else find.one(request.label, "--label")
    taken = {*ids, *groups, *ignored, label}
    _settle_empty_columns(source, [name for name in source.kinds if name not in taken])
    identifiers = find_identifiers(source, [n for n in source.kinds if n not in taken])
    if label is None and not request.unlabelled:
        spoken_for = {*taken, *identifiers}
        label = choose_label(source, [name for name in source.kinds if name not in spoken_for])
    free = [name for name in source.columns if name not in taken and name != label]

    left_out = _not_features(source, free, identifiers)
    if request.features:
        if not (chosen := _chosen_features(find, request.features, free, left_out)):
            raise ValueError(
                f"{source.name}: --features names only the label, ids, groups or ignored columns. "
                "Name the columns to classify by."
            )
    else:
        chosen = [name for name in free if name not in left_out]
        for reason in dict.fromkeys(left_out.values()):
            names = [name for name in left_out if left_out[name] == reason]
            source.notes.append(f"Left out {reason}: {listing(names)}.")
    if not chosen:
        raise ValueError(
            f"{source.name} has no numeric column to use as a feature, among "
            f"{listing(list(source.kinds))}. Check --separator, or name some with --features."
        )
    nominal = [name for name in chosen if source.kinds[name] is Kind.TEXT]
    return Layout(
        numbers=[name for name in chosen if source.kinds[name] is not Kind.TEXT],
        nominal=_values_of(source, nominal),
        label=label,
        ids=ids or best_id(source, [name for name in identifiers if name not in chosen]),
        groups=groups,
        columns=source.columns,
        headed=source.headed,
    )


def named_label(source: Source, candidates: Sequence[str]) -> list[str]:
    if source.label is not None and source.label in candidates:
        return [source.label]
    return [name for name in candidates if key(name) in LABEL_NAMES]


def choose_label(source: Source, candidates: list[str]) -> str | None:
    """None only for a bare matrix, whose labels are expected to come apart."""
    if source.measured and not source.headed:
        candidates = [name for name in candidates if name in source.annotations]
        if not candidates:
            return None
    texts = [name for name in candidates if source.kinds[name] is Kind.TEXT]
    found = named_label(source, candidates) or texts
    if len(found) == 1:
        if found[0] != source.label:
            source.notes.append(f"Took the column {found[0]!r} as the label.")
        return found[0]
    if not found:
        ends = source.sample(list(dict.fromkeys([*candidates[:-50:-1], *candidates[:5]])))
        found = sorted(ends.columns, key=lambda n: (ends[n].n_unique() < 2, ends[n].n_unique()))
    raise ValueError(
        f"{source.name}: which column is the label? Give --label one of "
        f"{listing(found, 12)}"
        + ("." if source.headed else " (with no header, columns are numbered from 1).")
    )


def find_identifiers(source: Source, candidates: list[str]) -> list[str]:
    """The ids and row numbers: by a telling name, or because they count the rows."""
    if source.measured:
        return [source.id] if source.id in candidates else []
    found = []
    counting = _counting_columns(source, candidates)
    for name in candidates:
        if name in counting:
            found.append(name)
        elif (names_id(name) or names_row_number(name)) and source.kinds[name] is not Kind.EMPTY:
            cells = as_text(source.sample([name])[name])
            values, _ = parse_numbers(cells, source.spelling)
            unnamed_text = name.startswith("(unnamed") and source.kinds[name] is Kind.TEXT
            doubtful = (
                unnamed_text or key(name) in MAY_BE_MEASURED
            ) and cells.is_duplicated().any()
            if not doubtful and not (values[np.isfinite(values)] % 1).any():
                found.append(name)
    return found


def best_id(source: Source, identifiers: list[str]) -> list[str]:
    """The first that is named as an id and tells the rows apart, or else the nearest to that."""
    if len(identifiers) < 2:
        return identifiers
    sample = source.sample(identifiers)
    return [min(identifiers, key=lambda n: (sample[n].is_duplicated().any(), not names_id(n)))]


def _counting_columns(source: Source, candidates: list[str]) -> set[str]:
    numeric = [name for name in candidates if source.kinds[name] is Kind.NUMBER]
    sample = source.sample(numeric)
    if len(numeric) < 2 or sample.height < _LEAST_ROWS_TO_COUNT:
        return set()
    first, second = sample.head(2).cast(pl.Float64, strict=False).to_numpy()
    return {
        numeric[i]
        for i in np.flatnonzero((second == first + 1) & (first == first.round()) & (second > first))
        if (np.diff(sample[numeric[i]].cast(pl.Float64, strict=False).to_numpy()) == 1).all()
    }


def _settle_empty_columns(source: Source, candidates: list[str]) -> None:
    """Read on in the columns that had no value in the sample, until they show their kind."""
    empty = [name for name in candidates if source.kinds[name] is Kind.EMPTY]
    for chunk in source.read([], empty) if empty else ():
        for name in empty:
            cells = as_text(chunk.cells[name])
            source.kinds[name] = kind_of(cells.filter(~is_gap(cells, source.spelling.na)))
        empty = [name for name in empty if source.kinds[name] is Kind.EMPTY]
        if not empty:
            return


def _not_features(source: Source, free: list[str], identifiers: list[str]) -> dict[str, str]:
    """The columns that are not features unless asked for, with the reason."""
    reasons = {}
    for name in free:
        kind, values = source.kinds[name], source.levels.get(name)
        if name in identifiers:
            reasons[name] = "ids and row numbers"
        elif name[:9].lower() == "metadata_":
            reasons[name] = "metadata"
        elif kind is Kind.EMPTY:
            reasons[name] = "columns with no values"
        elif kind is Kind.TEXT and (values is None or len(values) > MAX_NOMINAL_VALUES):
            reasons[name] = "text"
    return reasons


def _chosen_features(
    find: Names, patterns: Sequence[str], free: list[str], left_out: dict[str, str]
) -> list[str]:
    """A pattern takes the ordinary features that it matches, or if there are none, the others."""
    chosen: set[str] = set()
    for pattern in patterns:
        matches = set(find.matching(pattern, "--features"))
        chosen |= matches.intersection(free) - left_out.keys() or matches
    return [name for name in free if name in chosen]


def _values_of(source: Source, nominal: list[str]) -> dict[str, list[str]]:
    seen: dict[str, set[str]] = {name: set() for name in nominal if name not in source.levels}
    for chunk in source.read([], list(seen)) if seen else ():
        for name, values in seen.items():
            cells = as_labels(chunk.cells[name])
            values.update(cells.filter(~cells.is_in(["NA", "?"])).drop_nulls().unique())
            if len(values) > MAX_NOMINAL_VALUES:
                raise ValueError(
                    f"{source.name}: the text column {name!r} has over {MAX_NOMINAL_VALUES:,} "
                    "values, too many for a feature. Leave it out of --features."
                )
    return {
        name: sorted(seen[name])
        if name in seen
        else as_labels(pl.Series(source.levels[name]))
        .drop_nulls()
        .unique(maintain_order=True)
        .to_list()
        for name in nominal
    }
