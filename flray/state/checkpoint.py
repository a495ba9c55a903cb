"""A cell's state as bytes: safetensors with a checksum. Nothing in it is ever unpickled."""

import hashlib
import json
from collections.abc import Hashable
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from flray.errors import CellError
from flray.state.overlap import refuse_overlap, sameness

FORMAT = 1
ARRAYS = (torch.Tensor, np.ndarray)

Met = dict[Hashable, tuple[int, Any]]
"""The objects that can be written to, each with its number in the order of completion."""


class DamagedCheckpoint(Exception):
    """The bytes are not the ones that were written."""


def dumps(state: dict[str, Any]) -> bytes:
    arrays: dict[str, np.ndarray] = {}
    met: Met = {}
    tree = json.dumps({"format": FORMAT, "state": _encode(state, arrays, met)})
    refuse_overlap([each for _, each in met.values() if isinstance(each, ARRAYS)])
    arrays["tree"] = np.frombuffer(tree.encode(), np.uint8)
    return safetensors.numpy.save(arrays | {"sha256": _checksum(arrays)})


def loads(content: bytes) -> dict[str, Any]:
    try:
        arrays = safetensors.numpy.load(content)
        intact = np.array_equal(arrays.pop("sha256"), _checksum(arrays))
    except (safetensors.SafetensorError, KeyError) as error:
        raise DamagedCheckpoint(str(error)) from None
    if not intact:
        raise DamagedCheckpoint("wrong checksum")
    tree = json.loads(arrays["tree"].tobytes())
    if tree["format"] > FORMAT:
        raise CellError(
            f"its checkpoint has format {tree['format']}. Upgrade flray, or use --fresh."
        )
    return _decode(tree["state"], arrays, [])


def _checksum(arrays: dict[str, np.ndarray]) -> np.ndarray:
    digest = hashlib.sha256()
    for name, array in sorted(arrays.items()):
        digest.update(f"{name} {array.dtype} {array.shape}".encode())
        digest.update(array.reshape(-1).data)
    return np.frombuffer(digest.digest(), np.uint8)


def _encode(value: Any, arrays: dict[str, np.ndarray], met: Met) -> Any:
    """One object that is held in two places is written once, and so stays one."""
    if (place := sameness(value)) in met:
        return {"again": met[place][0]}
    node = _node(value, arrays, met)
    if isinstance(value, (*ARRAYS, dict, list, set)):
        met[place] = len(met), value
    return node


def _node(value: Any, arrays: dict[str, np.ndarray], met: Met) -> Any:
    """JSON in which every container says what it is, so that all comes back as it went in."""
    if isinstance(value, torch.Tensor) and (value.is_sparse or value.dtype == torch.bfloat16):
        raise CellError("a checkpoint cannot keep a sparse or bfloat16 tensor. Make it float32.")
    if isinstance(value, torch.Tensor | np.ndarray | np.number | np.bool_):
        kind = "tensor" if isinstance(value, torch.Tensor) else "array"
        kind = "scalar" if isinstance(value, np.generic) else kind
        array = value.detach().cpu().numpy() if isinstance(value, torch.Tensor) else value
        name = str(len(arrays))
        arrays[name] = np.asarray(array, order="C")
        return {kind: name}
    if type(value) is dict:
        return {"dict": [[_encode(each, arrays, met) for each in item] for item in value.items()]}
    if type(value) in (list, tuple, set):
        return {type(value).__name__: [_encode(item, arrays, met) for item in value]}
    if value is None or isinstance(value, bool | int | float | str):
        return value
    raise CellError(
        f"a checkpoint cannot keep the {type(value).__name__} in a plugin's state. Use tensors, "
        "arrays, numbers, text, and plain lists, tuples, sets and dicts of them."
    )


def _decode(node: Any, arrays: dict[str, np.ndarray], met: list[Any]) -> Any:
    if not isinstance(node, dict):
        return node
    ((kind, content),) = node.items()
    value: Any
    match kind:
        case "again":
            return met[content]
        case "scalar":
            return arrays[content][()]
        case "tuple":
            return tuple(_decode(item, arrays, met) for item in content)
        case "tensor":
            value = torch.tensor(arrays[content])
        case "array":
            value = arrays[content].copy()
        case "dict":
            value = dict([_decode(each, arrays, met) for each in item] for item in content)
        case _:
            value = {"list": list, "set": set}[kind](_decode(i, arrays, met) for i in content)
    met.append(value)
    return value
