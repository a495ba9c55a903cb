"""The errors that flray explains to its user instead of showing a traceback."""

import unicodedata
from collections.abc import Iterable, Iterator
from difflib import get_close_matches


class InputError(ValueError):
    """The config, the data or the request is wrong. The message names the cause and the fix."""

    def __init__(self, problem: str, key: str = "") -> None:
        super().__init__(problem, key)
        self.problem = problem
        self.key = key

    def __str__(self) -> str:
        return f"{self.key}: {self.problem}" if self.key else self.problem

    def under(self, parent: str) -> "InputError":
        """The same error, with its key placed under `parent`."""
        return type(self)(self.problem, ".".join(filter(None, (parent, self.key))))


class CellError(Exception):
    """A cell cannot go on. The first line says why; any further lines are a traceback."""


class DeviceFault(CellError):
    """The GPU is in a state from which only a new process recovers."""


class WorkerLost(Exception):
    """A process that a cell needed is gone. The cell goes on from its last checkpoint."""


class StorageError(Exception):
    """Results cannot be written, so the whole grid stops."""


class ServiceError(Exception):
    """A server did not start, ended, or stopped answering."""


def causes_of(error: BaseException | None) -> Iterator[BaseException]:
    """The error itself, then the one that led to it, and so on to the first."""
    while error:
        yield error
        error = error.__cause__ or error.__context__


def check_printable(text: str, key: str = "") -> None:
    """Pasted text may hold characters that the user cannot see."""
    for place, character in enumerate(text):
        if not character.isprintable():
            kind = unicodedata.name(character, "line break or control character").lower()
            raise InputError(
                f"has a {kind} (U+{ord(character):04X}) after '{text[:place][-20:]}'. Retype it.",
                key,
            )


def suggestion(word: str, choices: Iterable[str]) -> str:
    """What to write in place of an unknown `word`."""
    known = sorted(choices)
    if close := get_close_matches(word, known, n=1):
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(known)}." if known else "It takes no parameters."
