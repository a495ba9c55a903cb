"""Plain values and arrays as one safetensors file with a checksum. Nothing is ever unpickled."""

import hashlib
import json
from collections.abc import Hashable, Mapping
from typing import Any

import numpy as np
import safetensors.numpy
import torch

from flray.errors import CellError
from flray.state.overlap import refuse_overlap, sameness

ARRAYS = (torch.Tensor, np.ndarray)
CHECKSUM = "sha256"

Met = dict[Hashable, tuple[int, Any]]
"""The objects that can be written to, each with its number in the order of completion."""


class DamagedCheckpoint(Exception):
    """The bytes are not the ones that were written."""


def dumps(state: dict[str, Any], format: int, labels: Mapping[str, bytes]) -> bytes:
    """`labels` are bytes that `first_of` reads without the rest."""
    arrays: dict[str, np.ndarray] = {}
    met: Met = {}
    tree = json.dumps({"format": format, "state": _encode(state, arrays, met)})
    refuse_overlap([each for _, each in met.values() if isinstance(each, ARRAYS)])
    for name, content in {"tree": tree.encode(), **labels}.items():
        arrays[name] = np.frombuffer(content, np.uint8)
    return safetensors.numpy.save(arrays | {CHECKSUM: _checksum(arrays)})


def loads(content: bytes, newest_format: int) -> dict[str, Any]:
    try:
        arrays = safetensors.numpy.load(content)
        intact = np.array_equal(arrays.pop(CHECKSUM), _checksum(arrays))
    except (safetensors.SafetensorError, KeyError) as error:
        raise DamagedCheckpoint(str(error)) from None
    if not intact:
        raise DamagedCheckpoint("wrong checksum")
    tree = json.loads(arrays["tree"].tobytes())
    if tree["format"] > newest_format:
        raise CellError(
            f"its checkpoint has format {tree['format']}. Upgrade flray, or use --fresh."
        )
    return _decode(tree["state"], arrays, [])


def first_of(files: memoryview, label: str) -> tuple[memoryview, bytes]:
    """The first of these joined files, and its label of this name, or no bytes if it has none."""
    try:
        start = 8 + int.from_bytes(files[:8], "little")
        places = {name: a["data_offsets"] for name, a in json.loads(bytes(files[8:start])).items()}
        first, last = places.get(label, (0, 0))
        end = start + max(0, *(end for _, end in places.values()))
        return files[:end], bytes(files[start + first : start + last])
    except (ValueError, LookupError, TypeError, AttributeError) as error:
        raise DamagedCheckpoint(str(error)) from None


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
