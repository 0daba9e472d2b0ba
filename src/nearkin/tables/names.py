"""Column names: comparing them, looking them up, and what some of them tell."""

import re
import unicodedata
from collections import Counter, defaultdict
from collections.abc import Iterable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property

LABEL_NAMES = ("label", "class", "target")
MAY_BE_MEASURED = ("no", "nr", "index", "row", "rows")  # row numbers only if no value repeats

_ROW_NUMBER = re.compile(
    r"\(unnamed 1\)|unnamed: 0(\.\d+)?|__index_level_\d+__|#|n[or]\.?|index|idx|rows?|row\W?names?"
    r"|(row|line|record|sample|serial|case|image|object|s|sl|sr)[\W_]*(number|num|no|nr)\.?"
    r"|row[\W_]?(index|idx)|sample code number"
)
_ID = re.compile(
    r"(.*[\W_])?(id|uid|uuid|identifier)|id[\W_].*"
    r"|(row|sample|patient|subject|image|cell|obj|object|specobj|source|user|customer)id"
)


def key(name: str) -> str:
    """What is left of a name once case, padding and Unicode form are disregarded."""
    return " ".join(unicodedata.normalize("NFC", name).casefold().split())


def names_row_number(name: str) -> bool:
    return bool(_ROW_NUMBER.fullmatch(key(name)))


def names_id(name: str) -> bool:
    return bool(_ID.fullmatch(key(name)) or re.search(r"[a-z]I[Dd]$", name))


def numbered(count: int) -> list[str]:
    return [str(number) for number in range(1, count + 1)]


def distinct(names: Iterable[str]) -> list[str]:
    """The names without padding, and with a number added to each that is empty or repeated."""
    taken: dict[str, None] = {}
    repeats: Counter[str] = Counter()
    for position, written in enumerate(names, 1):
        name = stem = written.strip() or f"(unnamed {position})"
        # Polars would take "*" and "^...$" for patterns.
        while name in taken or name == "*" or (name[0] == "^" and name[-1] == "$"):
            repeats[stem] += 1
            name = f"{stem} ({repeats[stem] + 1})"
        taken[name] = None
    return list(taken)


def listing(names: Sequence[object], most: int = 8) -> str:
    shown = ", ".join(repr(str(name)[:60]) for name in names[:most])
    return shown if len(names) <= most else f"{shown} and {len(names) - most:,} more"


class Names:
    """Finds the columns of one file from what a user typed."""

    def __init__(self, file: str, names: Iterable[str], in_order: Sequence[str]) -> None:
        self.file = file
        self.names = dict.fromkeys(names)
        self.in_order = in_order  # those that can be given by number

    @cached_property
    def _by_key(self) -> dict[str, list[str]]:
        by_key = defaultdict(list)
        for name in self.names:
            by_key[key(name)].append(name)
        return dict(by_key)

    def by_name(self, name: str) -> str | None:
        if name in self.names:
            return name
        alike = self._by_key.get(key(name), [])
        if len(alike) > 1:
            raise ValueError(f"{self.file}: {name!r} could be any of {listing(alike)}. Name one.")
        return alike[0] if alike else None

    def find(self, name: str) -> str | None:
        """The column of this name, or else of this number from 1."""
        found = self.by_name(name)
        if found is None and name.isdecimal() and 1 <= int(name) <= len(self.in_order):
            return self.in_order[int(name) - 1]
        return found

    def one(self, name: str, option: str) -> str:
        found = self.find(name)
        if found is None:
            raise self._unknown(name, option)
        return found

    def matching(self, pattern: str, option: str) -> list[str]:
        if (found := self.find(pattern)) is not None:
            return [found]
        wanted = key(pattern)
        matches = [name for name in self.names if fnmatchcase(key(name), wanted)]
        if not matches:
            raise self._unknown(pattern, option)
        return matches

    def _unknown(self, name: str, option: str) -> ValueError:
        from difflib import get_close_matches

        close = get_close_matches(name, list(self.names)[:100_000], n=1)
        if self.in_order and list(self.in_order) == numbered(len(self.in_order)):
            cure = f"It has no header, so give a number from 1 to {len(self.in_order)}"
            others = [other for other in self.names if not other.isdecimal()]
            cure += f", or one of {listing(others)}." if others else ", or use --header LINE."
        elif "," in name and self.find(name.partition(",")[0]):
            cure = "Name one column at a time, and repeat the option for more."
        elif close:
            cure = f"Did you mean {close[0]!r}?"
        else:
            cure = f"Its columns are {listing(list(self.names), 12)}."
        return ValueError(f"{self.file} has no column {name!r} for {option}. {cure}")
