"""Finds the paths that a plugin's parameters may name, however they are typed or nested."""

import re
from collections.abc import Iterator, Mapping
from pathlib import Path
from typing import Any

from pydantic import BaseModel

from flray.component import Component

COULD_BE_A_PATH = re.compile(r"(?=.*\w)[^\0\n]{1,1000}")


def named_paths(component: Component) -> dict[str, str | Path]:
    """Every path and every text that could be one, by its place: `tables.0`."""
    return {place: value for key, item in component for place, value in _within(item, key)}


def _within(value: Any, place: str) -> Iterator[tuple[str, str | Path]]:
    if isinstance(value, Path) or (isinstance(value, str) and COULD_BE_A_PATH.fullmatch(value)):
        yield place, value
        return
    items: Any = ()
    if isinstance(value, Mapping):
        items = value.items()
    elif isinstance(value, BaseModel) and not isinstance(value, Component):
        items = value
    elif isinstance(value, list | tuple):
        items = enumerate(value)
    elif isinstance(value, set | frozenset):
        items = enumerate(sorted(value, key=repr))
    for key, item in items:
        yield from _within(item, f"{place}.{key}")
