"""Writes counts and lists of names for a sentence."""

from collections.abc import Iterable


def counted(number: float, noun: str) -> str:
    """Such as `1 cell` or `0.5 GPUs`."""
    return f"{number:g} {noun}{'s' * (number != 1)}"


def first_few(items: Iterable[object], most: int = 3) -> str:
    """Such as `a, b`, or `a, b, c and 7 more`."""
    every = list(items)
    rest = len(every) - most
    return ", ".join(map(str, every[:most])) + f" and {rest:,} more" * (rest > 0)


def listed(names: list[str], word: str, most: int | None = None) -> str:
    """Such as `a, b or c`. Of more than `most`, the last place counts the rest: `a or 3 more`."""
    if most and len(names) > most:
        names = [*names[: most - 1], f"{len(names) - most + 1} more"]
    return f" {word} ".join(filter(None, (", ".join(names[:-1]), *names[-1:])))
