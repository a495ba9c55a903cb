"""Small parts of the report's sentences."""

from collections.abc import Iterable
from itertools import product
from string import ascii_lowercase


def counted(count: int, noun: str) -> str:
    return f"{count} {noun}{'s' * (count != 1)}"


def listed(names: list[str], word: str, most: int = 4) -> str:
    """Such as `a, b or 3 more`."""
    if len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return f" {word} ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))


def footnotes(notes: Iterable[str]) -> tuple[dict[str, str], str]:
    """A letter or two for each distinct note, and the legend: `a: diverged; b: 1 failed`."""
    letters = ("".join(each) for n in (1, 2, 3) for each in product(ascii_lowercase, repeat=n))
    marks = dict(zip(dict.fromkeys(notes), letters, strict=False))
    return marks, "; ".join(f"{mark}: {note}" for note, mark in marks.items())
