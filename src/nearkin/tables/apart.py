"""Labels that are stored apart from the features."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

import numpy as np
import polars as pl

from nearkin.printable import counted
from nearkin.tables.cells import as_labels
from nearkin.tables.choice import choose_label, find_identifiers, names_of
from nearkin.tables.names import distinct, key
from nearkin.tables.source import SAMPLE_ROWS, Chunk, Kind, Source


def with_labels(source: Source, side: Source, label: str | None, ids: Sequence[str]) -> Source:
    """`source` with the columns of `side` as annotations, matched by id or else by position."""
    names = list(side.kinds)
    if len(names) == 1:
        label = names[0]
    elif label is not None:
        label = names_of(side).one(label, "--label")
    else:
        identifiers = find_identifiers(side, names)
        rest = [name for name in names if name not in identifiers and name not in source.kinds]
        label = rest[0] if len(rest) == 1 else choose_label(side, rest or names)
    if label is None or not (chunks := [it.cells.select(names) for it in side.read([], names)]):
        raise ValueError(f"{side.name} holds no labels. Give a file with one label a row.")
    table = pl.concat(chunks)
    link = _find_link(source, table.drop(pl.selectors.by_name(label)), ids)
    renamed = dict(zip(names, distinct([*source.kinds, *names])[len(source.kinds) :], strict=True))
    if label.isdecimal():  # a position in `side` must not pass for one in `source`
        renamed[label] = distinct([*source.kinds, *renamed.values(), "label"])[-1]
    side_ids = as_labels(table[link[1]]) if link else None
    table = table.rename(renamed)

    def read(numbers: list[str], texts: list[str]) -> Iterator[Chunk]:
        own = [name for name in texts if name in source.kinds]
        wanted = table.select(name for name in texts if name not in source.kinds)
        rows = 0
        for chunk in source.read(numbers, list(dict.fromkeys([*own, link[0]])) if link else own):
            start, rows = rows, rows + len(chunk.lines)
            if link and side_ids is not None:
                row_ids = as_labels(chunk.cells[link[0]])
                places = row_ids.replace_strict(side_ids, np.arange(table.height), default=None)
                added = [column.gather(places) for column in wanted]
            elif rows <= table.height:
                added = wanted.slice(start, rows - start).get_columns()
            else:
                continue
            yield replace(chunk, cells=pl.DataFrame([*chunk.cells, *added]))
        if not link and rows != table.height:
            raise ValueError(
                f"{side.name} has {counted(table.height, 'label')}, but {source.name} has "
                f"{counted(rows, 'row')}. Give one label a row, in the same order"
                + (", and delete a number that heads them." if table.height == rows + 1 else ".")
            )

    def sample(wanted: list[str]) -> pl.DataFrame:
        if all(name in source.kinds for name in wanted):
            return source.sample(wanted)
        return next(read([], wanted)).cells[wanted].head(SAMPLE_ROWS)

    if link:
        source.notes.append(f"Matched the labels in {side.name} to the rows by {link[0]!r}.")
    return replace(
        source,
        kinds=source.kinds | dict.fromkeys(table.columns, Kind.TEXT),
        read=read,
        sample=sample,
        annotations=source.annotations | set(table.columns),
        label=renamed[label],
        id=link[0] if link else source.id,
        label_is_fixed=True,
    )


def _find_link(source: Source, side: pl.DataFrame, ids: Sequence[str]) -> tuple[str, str] | None:
    """A column in each file that holds the same ids."""
    keys = [cells for cells in map(as_labels, side) if not cells.has_nulls()]
    keys = [cells for cells in keys if not cells.is_duplicated().any()]
    if not keys:
        return None
    own = [found for name in ids if (found := names_of(source).find(name))]
    own += find_identifiers(source, list(source.kinds))
    own += [name for name, kind in source.kinds.items() if kind is Kind.TEXT]
    for name in dict.fromkeys(own):
        mine = as_labels(source.sample([name])[name])
        for theirs in keys:
            # Two columns of numbers can overlap by chance, so those need the same name too.
            comparable = source.kinds[name] is Kind.TEXT or key(name) == key(theirs.name)
            if comparable and 2 * mine.is_in(theirs.implode()).sum() > len(mine):
                return name, theirs.name
    return None
