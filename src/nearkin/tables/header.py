"""Finding the table in the first rows of a text file or a sheet."""

from collections import Counter
from dataclasses import dataclass

import numpy as np
import polars as pl

from nearkin.printable import counted
from nearkin.tables.cells import GAP, NUMBER, WORD, Spelling, classify
from nearkin.tables.names import LABEL_NAMES, distinct, key, numbered
from nearkin.tables.source import Kind, Options

Row = tuple[int, list[str]]  # the line it starts on, and its cells without padding

_MOST_TITLE_ROWS = 10


@dataclass(frozen=True)
class Head:
    """What the first rows say about the whole table."""

    kinds: dict[str, Kind]
    headed: bool
    first_line: int  # of the data
    sample: pl.DataFrame
    spelling: Spelling
    notes: list[str]


def usual_width(rows: list[Row]) -> tuple[int, int]:
    """The commonest number of cells in the later rows, and how many rows have it."""
    widths = [len(cells) for _, cells in rows]
    width = Counter(reversed(widths[len(widths) // 2 :])).most_common(1)[0][0]
    return width, widths.count(width)


def read_head(name: str, rows: list[Row], options: Options, row_word: str) -> Head:
    rows = [row for row in rows if any(row[1])]
    if not rows:
        raise ValueError(f"{name} is empty. Export it again.")
    width, _ = usual_width(rows)
    if options.header is None:
        header, start = _RowSorter(rows, width, options).find()
        if header is None and start > 0 and _is_misfit_header(rows[start - 1][1], width):
            line, cells = rows[start - 1]
            raise ValueError(
                f"{name}, {row_word} {line}: {counted(len(cells), 'name')} stand above rows of "
                f"{width} cells. Mend the header, or give --separator, or --header 0 for none."
            )
    else:
        header, start = _stated_header(name, rows, width, options.header, row_word)
    body = [cells for _, cells in rows[start:]]
    if not body:
        raise ValueError(f"{name} has no rows below its header. Export it again.")

    names = numbered(width) if header is None else _names(rows[header][1], body, width)
    body = [cells for cells in body if len(cells) >= len(names)] or body
    flat = _flat(body, len(names))
    classes = classify(flat, options.na).reshape(len(body), len(names))
    skipped = [line for index, (line, _) in enumerate(rows[:start]) if index != header]
    notes = []
    if skipped:
        lines = ", ".join(map(str, skipped[:8])) + (" and more" if len(skipped) > 8 else "")
        notes.append(f"Skipped what stands above the data, in {row_word} {lines}.")
    return Head(
        kinds=dict(zip(names, kinds_of(classes), strict=True)),
        headed=header is not None,
        first_line=rows[start][0],
        sample=in_columns(flat, names),
        spelling=Spelling.of(flat, options.decimal, options.na),
        notes=notes,
    )


def kinds_of(classes: np.ndarray) -> list[Kind]:
    """A column is numeric if half of its values are, so that a stray word cannot hide it."""
    numbers, words = (classes == NUMBER).sum(axis=0), (classes == WORD).sum(axis=0)
    return [
        Kind.TEXT if word > number else Kind.NUMBER if number else Kind.EMPTY
        for number, word in zip(numbers.tolist(), words.tolist(), strict=True)
    ]


def in_columns(flat: pl.Series, names: list[str]) -> pl.DataFrame:
    """From cells that come row by row."""
    rows = len(flat) // len(names)
    by_column = flat.gather(np.arange(len(flat)).reshape(rows, len(names)).T.ravel())
    return pl.DataFrame({name: by_column.slice(i * rows, rows) for i, name in enumerate(names)})


def _flat(rows: list[list[str]], width: int) -> pl.Series:
    padded = [cell for row in rows for cell in (row + [""] * (width - len(row)))[:width]]
    return pl.Series(padded, dtype=pl.String)


def _stated_header(
    name: str, rows: list[Row], width: int, line: int, row_word: str
) -> tuple[int | None, int]:
    if line == 0:
        return None, next(i for i, (_, cells) in enumerate(rows) if len(cells) == width)
    for index, row in enumerate(rows):
        if row[0] == line:
            return index, index + 1
    raise ValueError(f"{name} has no names in {row_word} {line}. Check --header.")


def _is_misfit_header(cells: list[str], width: int) -> bool:
    prose = cells[0].startswith(("#", "%", "/", "|")) or any(" " in cell for cell in cells)
    return not prose and all(cells) and len(cells) >= max(3, width // 2)


def _uncommented(cells: list[str], width: int) -> list[str]:
    """A header that is written as a comment, as by numpy.savetxt, without the mark."""
    if cells[0] == "#":
        return cells[1:] if len(cells) > width else cells
    return [cells[0].lstrip("# "), *cells[1:]]


def _names(header: list[str], body: list[list[str]], width: int) -> list[str]:
    header = _uncommented(header, width)
    filled = max(
        next((i for i in range(len(cells), 0, -1) if cells[i - 1]), 0)
        for cells in body
        if len(cells) == width or cells is body[0]
    )
    if len(header) == width - 1 and filled == width:  # R's write.table does not name its row names
        header = ["", *header]
    while len(header) > filled and not header[-1]:
        header = header[:-1]
    return distinct(header)


class _RowSorter:
    """Tells titles, names, units and data apart by what they hold in the numeric columns."""

    def __init__(self, rows: list[Row], width: int, options: Options) -> None:
        self.rows = [cells for _, cells in rows]
        self.width = width
        self.classes = classify(_flat(self.rows, width), options.na).reshape(len(rows), width)
        later = self.classes[len(rows) // 2 :]
        self.numeric = np.array([kind is Kind.NUMBER for kind in kinds_of(later)])
        self.numbers = (self.classes[:, self.numeric] == NUMBER).sum(axis=1)
        self.words = (self.classes[:, self.numeric] == WORD).sum(axis=1)
        asked = (*options.named, *(options.features or ())[:100], *LABEL_NAMES, "id")
        self.telling = {key(name) for name in asked if not name.isdecimal()}

    def find(self) -> tuple[int | None, int]:
        """The index of the header, if there is one, and of the first row of data."""
        first = next(i for i, cells in enumerate(self.rows) if self._could_be_full(cells))
        if not self.numeric.any():
            return (first, first + 1) if self._heads_text(first) else (None, first)
        data = next((i for i in range(len(self.rows)) if self._holds_data(i)), first)
        above = [i for i in range(data) if self._holds_names(i)]
        if not any(map(self._has_telling_name, above)) and not self._repeats_text(data):
            if self._has_telling_name(data) or (not above and self._numbers_name_columns(data)):
                return data, data + 1
            for index in range(data + 1, min(data + _MOST_TITLE_ROWS, len(self.rows))):
                if not above and self._is_plainly_header(index):  # below a title full of numbers
                    return index, index + 1
        if not above:
            while data > 0 and self._is_gappy_data(data - 1):
                data -= 1
            return None, data
        header = max(above, key=self._likeness_to_header)
        start = header + 1
        while start < data and self._is_units_or_remark(start):
            start += 1
        return header, start

    def _could_be_full(self, cells: list[str]) -> bool:
        return len(cells) >= self.width

    def _holds_data(self, index: int) -> bool:
        cells, numbers = self.rows[index], self.numbers[index]
        if cells[0].startswith("#") and self.classes[index, 0] == WORD and self.numeric[0]:
            return False
        mostly_numbers = numbers > self.words[index] or numbers == self.words[index] == 1
        return self._could_be_full(cells) and mostly_numbers and not self._is_sparse_title(index)

    def _is_sparse_title(self, index: int) -> bool:
        """Such as "Rows:, 58", padded with empty cells."""
        filled = np.flatnonzero(self.classes[index] != GAP)
        return self.width > 4 and len(filled) == 2 and self.rows[index][filled[0]].endswith(":")

    def _holds_names(self, index: int) -> bool:
        cells = _uncommented(self.rows[index], self.width)
        named = 1 + sum(map(bool, cells[1:]))  # row names often have no name of their own
        fits = self.width - 1 <= len(cells) and named <= self.width
        return fits and 2 * named > (self.classes[-1] != GAP).sum() and self.words[index] > 0

    def _likeness_to_header(self, index: int) -> tuple[bool, bool, int]:
        cells = self.rows[index]
        return self._has_telling_name(index), cells[0][:1] != "#", len(set(cells) - {""})

    def _has_telling_name(self, index: int) -> bool:
        return any(key(cell) in self.telling for cell in _uncommented(self.rows[index], self.width))

    def _is_units_or_remark(self, index: int) -> bool:
        remark = self.rows[index][0].startswith("#")
        return remark or (self._is_all_words(index) and not self._repeats_text(index))

    def _is_all_words(self, index: int) -> bool:
        return self.numbers[index] == 0 and self.words[index] >= 2

    def _is_plainly_header(self, index: int) -> bool:
        return self._is_all_words(index) and self._has_telling_name(index)

    def _is_gappy_data(self, index: int) -> bool:
        filled = sum(map(bool, self.rows[index]))
        return self._could_be_full(self.rows[index]) and self.words[index] == 0 and filled > 1

    def _repeats_text(self, index: int) -> bool:
        """Whether a word of this row comes again in its column, as labels do and names do not."""
        columns = np.flatnonzero((self.classes[index] == WORD) & ~self.numeric)
        cells, later = self.rows[index], self.rows[index + 1 :]
        return any(cells[i] in below[i : i + 1] for i in columns for below in later)

    def _numbers_name_columns(self, index: int) -> bool:
        """Whether a row of numbers is a header, such as 0, 1, 2 from pandas, or wavelengths."""
        if index + 1 == len(self.rows):
            return False
        own, *below = (self._values(i) for i in range(index, min(index + 6, len(self.rows))))
        counts = len(own) >= 3 and own[0] in (0, 1) and (np.diff(own) == 1).all()
        if counts and len(own) < 6:  # so short a run can be data
            return any((values % 1 != 0).any() for values in below)
        rises = len(own) >= 12 and (np.diff(own) > 0).all()
        return bool(counts or rises) and not any((np.diff(row) >= 0).all() for row in below)

    def _values(self, index: int) -> np.ndarray:
        cells = pl.Series(self.rows[index], dtype=pl.String).str.replace(",", ".")
        return cells.cast(pl.Float64, strict=False).drop_nulls().to_numpy()

    def _heads_text(self, index: int) -> bool:
        """With no numbers to go by: whether the first row differs in kind from the others."""
        if self._has_telling_name(index) or len(self.rows) == 1:
            return True
        if self.width > 1:
            return not self._repeats_text(index)
        values = Counter(cells[0] for cells in self.rows[index:])
        return values[self.rows[index][0]] == 1 and 2 * len(values) <= values.total() + 1
