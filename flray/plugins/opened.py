"""Records the user's files that Python opens while a plugin is imported, for `flray submit`."""

import os
import sys
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from functools import cache
from typing import Any

_names: ContextVar[set[str] | None] = ContextVar("names", default=None)


@contextmanager
def recording() -> Iterator[set[str]]:
    """Collects the names of the files that are opened within it, as the code gave them."""
    _start()
    token = _names.set(names := set[str]())
    try:
        yield names
    finally:
        _names.reset(token)


@cache
def _start() -> None:
    sys.addaudithook(_hook)  # a hook cannot be removed


def _hook(event: str, arguments: tuple[Any, ...]) -> None:
    if event == "open" and (names := _names.get()) is not None:
        name, _, flags = arguments
        if not (isinstance(name, int) or flags & os.O_WRONLY):
            names.add(os.fsdecode(name))
