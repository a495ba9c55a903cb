"""Reads a table's column as words, and tells which of them mean a missing value."""

import re
import unicodedata
from collections.abc import Callable, Collection, Sequence
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

if TYPE_CHECKING:
    from pandas import Series

MISSING = ("NA", "N/A", "n/a", "NaN", "nan", "NULL", "null", "?", "-", ".", "#N/A", "<NA>", r"\N")
ABSENT = -1
CODE = re.compile(r"(?!(YES|NO|TRUE|FALSE|POS|NEG|MALE|LOW|HIGH)$)[A-Z][A-Z/&-]{1,4}")


class Words(NamedTuple):
    codes: np.ndarray
    """Each row's index into `names`, or ABSENT."""
    names: list[str]

    def respelt(self, spell: Callable[[str], str | None]) -> "Words":
        """Rewrites each name. Those that become equal share a code; None becomes ABSENT."""
        codes: dict[str, int] = {}
        spelt = map(spell, self.names)
        new = [ABSENT if name is None else codes.setdefault(name, len(codes)) for name in spelt]
        is_same = len(codes) == len(new)
        return Words(self.codes if is_same else np.array([*new, ABSENT])[self.codes], list(codes))

    def without(self, missing: Collection[str]) -> "Words":
        """Treats these words as missing values, in any letter case."""
        absent = {word.casefold() for word in missing}
        return self.respelt(lambda name: None if name.casefold() in absent else name)

    def take(self, rows: np.ndarray) -> "Words":
        """Keeps the rows of this mask, and only the names that they have."""
        if rows.all():
            return self
        codes = self.codes[rows]
        is_used = np.bincount(codes + 1, minlength=len(self.names) + 1)[1:] > 0
        new = np.r_[is_used.cumsum() - 1, ABSENT]
        return Words(new[codes], [self.names[at] for at in np.flatnonzero(is_used).tolist()])


def joined(parts: Sequence[Words]) -> Words:
    if len(parts) == 1:
        return parts[0]
    starts = np.cumsum([0, *(len(part.names) for part in parts)])
    codes = [
        np.where(p.codes < 0, ABSENT, p.codes + at) for p, at in zip(parts, starts, strict=False)
    ]
    return Words(np.concatenate(codes), [n for part in parts for n in part.names]).respelt(str)


def words_in(column: "Series") -> Words:
    """Reads a column as words. Only an empty cell counts as missing."""
    codes, values = column.factorize()
    return Words(codes, values.tolist()).respelt(lambda value: _as_text(value) or None)


def marks_of_missing(names: Sequence[str]) -> list[str]:
    """The words that mean a missing value in a column with these words.

    Beside `EU` and `AS`, `NA` is a value like them, and so is `-` beside `+`.
    """
    marks = {mark.casefold() for mark in MISSING}
    others = [name for name in names if name.casefold() not in marks]
    codes = [name for name in others if CODE.fullmatch(name.upper() if "na" in names else name)]
    are_codes = 2 * len(codes) > len(others) and any(c.isupper() or len(c) == 2 for c in codes)
    are_signs = bool(others) and not any(re.search(r"\w", name) for name in others)
    values = ["NA"] * are_codes + ["?", "-", "."] * are_signs
    return [mark for mark in MISSING if mark not in values]


def _as_text(value: Any) -> str:
    if isinstance(value, str):
        return " ".join(unicodedata.normalize("NFC", value).split())
    if isinstance(value, bytes):
        return _as_text(value.decode(errors="replace"))
    return str(int(value) if isinstance(value, float) and value.is_integer() else value)


def category_of(word: str) -> str:
    """Gives `Yes`, `yes` and `yes.` one spelling. A single letter keeps its case."""
    plain = unicodedata.normalize("NFKC", word)
    return plain.casefold().removesuffix(".") if len(plain) > 1 else plain
