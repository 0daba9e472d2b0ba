"""How the lines of a text file divide into cells."""

import csv
from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import polars as pl

from nearkin.tables.cells import GAP, NUMBER, classify
from nearkin.tables.header import Row, usual_width

BLANKS = " "  # as a separator: any run of spaces and tabs
_SEPARATORS = "\t;,|"  # in order of preference
_SPELLED_OUT = {"tab": "\t", "\\t": "\t", "space": BLANKS}


@dataclass(frozen=True)
class Dialect:
    separator: str = ","
    quotes: str = '"'
    comment: str = "#"

    def rows(self, name: str, lines: Iterable[str], first_line: int = 1) -> Iterator[Row]:
        """Each row that is not blank, with the line that it starts on."""
        if self.separator == BLANKS:
            lines = (line.replace("\t", " ").strip("\n ") + "\n" for line in lines)
        reader = csv.reader(lines, delimiter=self.separator, skipinitialspace=True)
        line = first_line
        try:
            for cells in reader:
                if len(cells) > 1 or "".join(cells).strip():
                    yield line, [cell.strip() for cell in cells]
                line = first_line + reader.line_num
        except csv.Error as error:
            raise ValueError(
                f"{name}, line {line}: a cell has no end. Look for a quote that is not closed."
            ) from error


def stated_dialect(separator: str) -> Dialect:
    separator = _SPELLED_OUT.get(separator.lower(), separator)
    if len(separator) != 1 or not separator.isascii() or separator in '"\r\n\0':
        raise ValueError(f"--separator takes one character, 'tab' or 'space', not {separator!r}.")
    return Dialect(separator)


@dataclass(frozen=True)
class _Trial:
    dialect: Dialect
    rows: list[Row]
    even_rows: int  # those of the usual width; 0 if that is one cell
    numeric_share: float

    @classmethod
    def of(cls, name: str, lines: list[str], separator: str) -> "_Trial":
        dialect = Dialect(separator)
        rows = list(dialect.rows(name, lines))
        width, even_rows = usual_width(rows) if rows else (1, 0)
        last = [cell for _, cells in rows[-10:] for cell in cells]
        classes = classify(pl.Series(last, dtype=pl.String))
        share = (classes == NUMBER).sum() / max((classes != GAP).sum(), 1)
        return cls(dialect, rows, even_rows if width > 1 else 0, share)


def find_dialect(name: str, lines: list[str], blanks: bool) -> tuple[Dialect, list[Row]]:
    """The dialect that gives even rows with the most numbers, and the rows that it gives."""
    text = "".join(lines)
    trials = [_Trial.of(name, lines, mark) for mark in _SEPARATORS if mark in text]
    trials = [trial for trial in trials if trial.even_rows] or [_Trial.of(name, lines, ",")]
    best = max(trials, key=lambda trial: trial.numeric_share * trial.even_rows)
    flawless = best.even_rows == len(lines) and best.numeric_share > 0
    if blanks and not flawless and (" " in text or "\t" in text):
        spaced = _Trial.of(name, lines, BLANKS)
        more_even = spaced.even_rows - best.even_rows
        more_numeric = spaced.numeric_share - best.numeric_share
        if (more_even > 0 and more_numeric >= 0) or (more_even == 0 and best.numeric_share == 0):
            best = spaced
    return best.dialect, best.rows
