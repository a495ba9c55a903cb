"""Refuses a plugin that remembers anything outside `self.state`.

Such a memory is in no checkpoint and on no other worker, so an attack that simulates the defence
would meet a rule that has forgotten, and the rule would look robust.
"""

import time
import zlib
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from itertools import pairwise
from typing import Any
from weakref import WeakKeyDictionary

import numpy as np
from torch import Tensor

from flray.component import Component, with_state
from flray.errors import CellError
from flray.plugins.reach import Reach, instructions

SHARE_OF_TIME = 0.03  # at most, for a plugin that holds large values
WHILE_TRAINING = (
    "while a client trains, where that is lost. Write to `context.state` there, and to "
    "`self.state` in `prepare`, `craft`, `observe` or `finish_round`."
)

# What a class or its module has remembered stays in this process, for the next cell to find.
_refused: WeakKeyDictionary[type, str] = WeakKeyDictionary()


class MemoryWatch:
    """Notices a change in any value that these plugins can reach, other than their state."""

    def __init__(self, plugins: Iterable[Component]) -> None:
        self._plugins = list(plugins)
        self._logs = [_only_appended_to(Reach(plugin)) for plugin in self._plugins]
        self._first = list(self._reaches())
        self._due = 0.0

    def check(self, at_any_cost: bool = False) -> None:
        """Raises at a change, which a later call would find too. Call it outside `with_state`."""
        if not self._plugins or ((start := time.monotonic()) < self._due and not at_any_cost):
            return
        for plugin, first, now in zip(self._plugins, self._first, self._reaches(), strict=True):
            first.lazy = now.lazy | first.lazy
            changed = _differing(first.hashes, now.hashes, first.hashes | now.hashes)
            changed += _differing(first.lazy, now.lazy, now.lazy)
            if changed and changed[0] not in vars(plugin) | (plugin.__pydantic_private__ or {}):
                _refused[type(plugin)] = changed[0]
            if name := next(iter(changed), None) or _refused.get(type(plugin)):
                raise CellError(
                    f"{plugin.title} keeps a memory in `{name.partition(' #')[0]}`, which no "
                    "checkpoint, other worker or simulating attack would see. Keep it in "
                    "`self.state`. For a value that never changes, use functools.cache."
                )
        self._due = start + (time.monotonic() - start) / SHARE_OF_TIME

    def _reaches(self) -> Iterator[Reach]:
        return map(Reach, self._plugins, self._logs)


@contextmanager
def reading_only(
    component: Component, memory: dict[str, Any], is_plugin: bool, advice: str = WHILE_TRAINING
) -> Iterator[None]:
    """Like `with_state`, but raises if a plugin writes to the state, since that is lost."""
    before = _version(memory) if is_plugin and memory else []
    with with_state(component, memory):
        yield
    if is_plugin and before != _version(memory):
        raise CellError(f"{component.title} writes to `self.state` {advice}")


def _version(state: Any) -> Any:
    """A stamp that changes with any write. It reads no tensor, so it is cheap."""
    if isinstance(state, Tensor):
        return id(state), state._version
    if isinstance(state, np.ndarray):
        return zlib.crc32(state.tobytes())
    if isinstance(state, dict):
        return [(key, _version(value)) for key, value in state.items()]
    return list(map(_version, state)) if isinstance(state, list | tuple) else repr(state)


def _differing(then: dict[str, Any], now: dict[str, Any], names: Iterable[str]) -> list[str]:
    def digest(hashes: dict[str, Any], name: str) -> bytes | None:
        return hashes[name].digest() if name in hashes else None

    return [name or "itself" for name in names if digest(then, name) != digest(now, name)]


def _only_appended_to(reach: Reach) -> set[str]:
    """The names of lists that the code never reads. They are logs, and decide nothing."""
    appended, read = set[str](), set[str]()
    for code in reach.code:
        for step, following in pairwise(instructions(code)):
            if step.opname.startswith("LOAD_") and isinstance(step.argval, str):
                is_appended = following.argval in ("append", "extend")
                (appended if is_appended else read).add(step.argval)
    return appended - read
