"""The rows of a delimited text file, in chunks.

Polars splits each block if it can. A block that it rejects, or might misread, goes through the
dialect's own row reader, which is slower, more lenient, and knows the line of a fault.
"""

import io
import re
from collections import deque
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import TypeVar

import numpy as np
import polars as pl

from nearkin.printable import counted
from nearkin.tables.cells import Spelling
from nearkin.tables.dialect import BLANKS, Dialect
from nearkin.tables.header import in_columns
from nearkin.tables.lines import BLOCK_BYTES, TextFile, count_byte
from nearkin.tables.source import Chunk

T = TypeVar("T")
U = TypeVar("U")

_BLANK_ENDS = (b"\n\n", b"\n\r\n")
_BLOCKS_AHEAD = 2
_BYTES_PER_COLUMN = 1 << 12  # wide files take larger blocks, as each column has its cost


@dataclass(frozen=True)
class Body:
    file: TextFile
    dialect: Dialect
    names: list[str]
    first_line: int
    spelling: Spelling
    keeps_empty_rows: bool = False  # in a table of numbers alone, ",,," is a row with gaps
    usual_gap: str | None = None  # such as NA, which Polars can then read without help

    def read(self, numbers: list[str], texts: list[str]) -> Iterator[Chunk]:
        wanted = list(dict.fromkeys([*numbers, *texts]))
        typed = set(numbers) - set(texts)
        size = min(max(BLOCK_BYTES, _BYTES_PER_COLUMN * len(self.names)), 1 << 26)
        quote = b'"' if self.dialect.quotes == '"' else b""
        line = self.first_line
        blocks = self.file.blocks(line, size, quote)
        for (block, done), cells in _ahead(blocks, lambda b: self._split_quickly(b[0], typed)):
            if cells is not None:
                lines = np.arange(line, line + cells.height)
                line += _count_lines(block) if block.endswith(_BLANK_ENDS) else cells.height
            else:
                text = self.file.decode(block)
                cells, lines = self._split_carefully(text, line)
                line += text.count("\n")
            if not self.keeps_empty_rows and cells[:, 0].has_nulls():
                filled = cells.select(pl.any_horizontal(pl.all().is_not_null())).to_series()
                cells, lines = cells.filter(filled), lines[filled.to_numpy()]
            yield Chunk(lines, cells[wanted], done=done)

    def _split_quickly(self, data: bytes, typed: set[str]) -> pl.DataFrame | None:
        """One row a line, or None."""
        if data.endswith(_BLANK_ENDS):
            data = data.rstrip(b"\r\n")
        # In wider rows, a stray line end makes Polars count too many cells.
        if len(self.names) == 1:
            data = b"\n".join(data.splitlines())
        if self.dialect.separator == BLANKS and any(
            gap in data for gap in (b"\t", b"  ", b" \n", b" \r", b"\n ")
        ):
            data = b"\n".join(b" ".join(line.split()) for line in data.splitlines())
        quoted = any(mark in data for mark in self.dialect.quotes.encode())
        padded = quoted and self.dialect.separator != BLANKS and b' "' in data
        if padded or (quoted and self.dialect.quotes != '"'):
            return None
        if self.dialect.comment != "#" and self.dialect.comment.encode() in data:
            return None
        # Polars would read 1.234 as a fraction even where the decimal mark is a comma.
        plain = not self.spelling.na and (self.spelling.decimal == "." or b"." not in data)
        cells = self._parse(data, typed) if typed and plain else None
        if cells is None:
            cells = self._parse(data, set())
        if cells is None or (quoted and cells.height != _count_lines(data)):
            return None
        return cells if self._is_even(data, cells) else None

    def _parse(self, data: bytes, typed: set[str]) -> pl.DataFrame | None:
        schema = {name: pl.Float64 if name in typed else pl.String for name in self.names}
        try:
            return pl.read_csv(
                data,
                has_header=False,
                schema=schema,
                separator=self.dialect.separator,
                decimal_comma=self.spelling.decimal == ",",
                null_values=dict.fromkeys(typed, self.usual_gap)
                if typed and self.usual_gap
                else None,
            )
        except (pl.exceptions.PolarsError, OSError):
            return None

    def _is_even(self, data: bytes, cells: pl.DataFrame) -> bool:
        """Polars pads a short row with nulls, so only a count of separators tells."""
        if not cells[:, -1].has_nulls():
            return True
        unquoted = re.sub(rb'"[^"]*"', b"", data) if b'"' in data else data
        separators = count_byte(unquoted, self.dialect.separator.encode())
        return cells.width > 1 and separators == cells.height * (cells.width - 1)

    def _split_carefully(self, block: str, first_line: int) -> tuple[pl.DataFrame, np.ndarray]:
        width = len(self.names)
        flat: list[str] = []
        lines = []
        for line, cells in self.dialect.rows(str(self.file.path), io.StringIO(block), first_line):
            if len(cells) < width or any(cells[width:]):
                if cells[0].startswith(self.dialect.comment) or not any(cells):
                    continue
                raise ValueError(
                    f"{self.file.path}, line {line} has {counted(len(cells), 'cell')}, where the "
                    f"table has {width}. Mend or delete that line, or give --separator."
                )
            flat += cells[:width]
            lines.append(line)
        frame = in_columns(pl.Series(flat, dtype=pl.String).replace("", None), self.names)
        return frame, np.array(lines, dtype=np.int64)


def _ahead(items: Iterable[T], work: Callable[[T], U]) -> Iterator[tuple[T, U]]:
    """Each item with its result, while threads work on the next ones."""
    with ThreadPoolExecutor(_BLOCKS_AHEAD) as pool:
        pending: deque[tuple[T, Future[U]]] = deque()
        for item in items:
            pending.append((item, pool.submit(work, item)))
            if len(pending) > _BLOCKS_AHEAD:
                first, result = pending.popleft()
                yield first, result.result()
        for item, result in pending:
            yield item, result.result()


def _count_lines(data: bytes) -> int:
    return count_byte(data, b"\n") + (not data.endswith(b"\n"))
