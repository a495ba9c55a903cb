"""Copies what a component remembers, so that a step leaves the state before it whole."""

from collections.abc import Hashable, Iterator
from contextlib import contextmanager
from copy import deepcopy
from typing import Any

import numpy as np
import torch
from torch import Tensor

from flray.component import Component, Memory, with_state
from flray.state.overlap import refuse_overlap, sameness


@contextmanager
def next_memory(component: Component, memory: Memory, donated: bool = False) -> Iterator[Memory]:
    """Inside the block `component.state` is a copy of `memory`, which is yielded to be kept.

    A built-in's copy shares its tensors. A plugin's cannot, and may be far larger than a round's
    work, so a caller that will never read `memory` again can donate it in place of a copy.
    """
    if not component.writes_in_place:
        memory = _with_new_containers(memory)
    elif not donated:
        memory = copy_to(memory)
    with with_state(component, memory):
        yield memory


def copy_for(component: Component, memory: Memory, device: torch.device) -> Memory:
    """A copy on this device, through which the component cannot change `memory`."""
    if component.writes_in_place or device.type != "cpu":
        return copy_to(memory, device)
    return _with_new_containers(memory)


def _with_new_containers(value: Any) -> Any:
    containers = (dict, list, set)
    if isinstance(value, dict):
        nested = {k: _with_new_containers(v) for k, v in value.items() if type(v) in containers}
        return value | nested
    return type(value)(_with_new_containers(v) if type(v) in containers else v for v in value)


def copy_to(memory: Any, device: torch.device | None = None) -> Any:
    """A deep copy, in which one object that is held in two places stays one.

    State travels on the CPU, since the server's machine may have no GPU.
    """
    if isinstance(memory, dict) and not memory:
        return {}
    arrays: list[Tensor | np.ndarray] = []
    result = _copied(memory, device, {}, arrays)
    refuse_overlap(arrays)
    return result


def _copied(
    value: Any,
    device: torch.device | None,
    copies: dict[Hashable, Any],
    arrays: list[Tensor | np.ndarray],
) -> Any:
    """As a closure that calls itself it would be a cycle, and keep every copy in memory."""
    if (place := sameness(value)) not in copies:
        arrays.extend([value] * isinstance(value, Tensor | np.ndarray))
        copy: Any
        if isinstance(value, Tensor):
            copy = value.detach().to(device or value.device, copy=True)
        elif type(value) is dict:
            copy = {key: _copied(item, device, copies, arrays) for key, item in value.items()}
        elif type(value) in (list, tuple):
            copy = type(value)(_copied(item, device, copies, arrays) for item in value)
        else:
            copy = deepcopy(value)
        copies[place] = copy
    return copies[place]


def bytes_in(memory: Any) -> int:
    """The size of its tensors and arrays."""
    if isinstance(memory, Tensor | np.ndarray):
        return memory.nbytes
    if isinstance(memory, dict):
        return sum(map(bytes_in, memory.values()))
    return sum(map(bytes_in, memory)) if isinstance(memory, list | tuple) else 0
