"""A network's flat vector as tensors by name, and back: the file that `init` reads."""

import hashlib
import logging
from collections.abc import Iterable, Mapping
from math import nan
from pathlib import Path
from typing import Any

import safetensors
import safetensors.torch
import torch
from torch import Tensor

from flray.data.dataset import Dataset
from flray.errors import InputError
from flray.models.base import Model
from flray.models.network import Network
from flray.models.transformer import Transformers
from flray.wording import first_few

log = logging.getLogger(__name__)

FROZEN = "frozen_sha256"
COUNTER = "num_batches_tracked"  # every client starts it anew
OTHER_COLUMNS = (
    ". It had other input columns. Read and split the table as it was then: "
    "`data.equal_rows: independent` and data.group change the training rows, data.keep brings an "
    "id back, and data.categories makes categories of numbers with a unit"
)


def meaning_of(model: Model, dataset: Dataset) -> dict[str, str]:
    """Digests of what gives the weights their sense, but changes no tensor's name or shape."""
    found = {
        "input columns": dataset.columns,
        "classes": dataset.class_names,
        **(
            {"targets": (dataset.targets, dataset.units)}
            if dataset.targets or dataset.units
            else {}
        ),
        "vocabulary": getattr(dataset.tokenizer, "words", None),
        "scaling of the inputs": (dataset.scaling, dataset.normalized),
        "LoRA alpha": (model.alpha, model.lora) if isinstance(model, Transformers) else None,
    }
    return {key: hashlib.sha256(repr(value).encode()).hexdigest() for key, value in found.items()}


def as_file(network: Network, meaning: Mapping[str, str]) -> bytes:
    """What is frozen may be large and is the same in every round, so only its digest is kept."""
    trained, frozen = _parts(network)
    tensors = {n: t.clone(memory_format=torch.contiguous_format) for n, t in trained.items()}
    return safetensors.torch.save(tensors, {FROZEN: _digest(frozen), **meaning})


def trained_tensors(network: Network) -> dict[str, Tensor]:
    """The parameters and buffers that change, by name, as views of the network's own."""
    return _parts(network)[0]


def load(network: Network, path: Path, meaning: Mapping[str, str]) -> None:
    """Fills the network's vector, or says why the file does not fit."""
    try:
        with safetensors.safe_open(path, "pt") as file:
            stored = file.metadata() or {}
            other = [key for key, own in meaning.items() if stored.get(key, own) != own]
            if "vocabulary" in other:
                raise InputError(
                    "the stored model has another vocabulary, so its ids mean other words here. "
                    "Give the data that it was trained on, read and split as it was then: "
                    "`data.tokenizer: simple` and `data.equal_rows: independent` each change the "
                    "words."
                )
            _load(network, file, OTHER_COLUMNS * ("input columns" in other))
        if other:
            log.warning(
                "init: the stored model differs from this one in its %s, so it will not start as "
                "well as it ended.",
                " and ".join(other),
            )
    except OSError as error:
        cause = "it does not exist" if not path.exists() else error.strerror or error
        raise InputError(f"cannot read {path}: {cause}.") from None
    except safetensors.SafetensorError:
        raise InputError(
            f"{path} is no safetensors file, and flray reads no pickle. Save the weights with "
            "`safetensors.torch.save_model(module, path)`."
        ) from None


def _load(network: Network, file: Any, hint: str) -> None:
    trained, frozen = _parts(network)
    keys = file.keys()
    stored = _without_wrapper([key for key in keys if not key.endswith(COUNTER)], trained)
    own = trained | frozen
    if unknown := [name for name in stored if name not in own]:
        raise _misfit(f"it has {first_few(unknown)}, and the model has {first_few(own)}")
    for name, key in stored.items():
        if (shape := tuple(file.get_slice(key).get_shape())) != own[name].shape:
            wanted = tuple(own[name].shape)
            raise _misfit(f"its {name} has shape {shape}, the model's {wanted}{hint}")
    # Tied weights may be stored under one of their names.
    given = {own[name].data_ptr() for name in stored}
    if missing := [n for n, t in trained.items() if t.numel() and t.data_ptr() not in given]:
        raise _misfit(f"it lacks {first_few(missing)}")
    kept = [name for name in stored if name in frozen]
    same = all(torch.equal(file.get_tensor(stored[n]).to(own[n]), own[n]) for n in kept)
    digest = (file.metadata() or {}).get(FROZEN)
    rest = {name: tensor for name, tensor in frozen.items() if name not in stored}
    if not same or (digest and digest != _digest(rest)):
        raise InputError(
            "the stored model has other frozen weights than this one, and `init` sets only those "
            "that train. Use the stored run's seed, or load the frozen layers in the model's build."
        )
    network.vector.fill_(nan)
    for name in stored.keys() & trained.keys():
        trained[name].copy_(file.get_tensor(stored[name]))
    if not network.vector.isfinite().all():
        raise InputError("the stored model has weights that are not finite. Take another.")


def _parts(network: Network) -> tuple[dict[str, Tensor], dict[str, Tensor]]:
    """The tensors that are views of the vector, and the others."""
    memory, state = network.vector.untyped_storage().data_ptr(), network.own.state_dict()
    tensors = {n: t for n, t in state.items() if _is_plain(t) and not n.endswith(COUNTER)}
    trained = {n: t for n, t in tensors.items() if t.untyped_storage().data_ptr() == memory}
    return trained, {name: tensor for name, tensor in tensors.items() if name not in trained}


def _is_plain(value: Any) -> bool:
    return isinstance(value, Tensor) and value.layout == torch.strided and not value.is_quantized


def _without_wrapper(keys: list[str], wanted: Iterable[str]) -> dict[str, str]:
    """Each key by the model's name for it: a wrapper such as DataParallel adds `module.`."""
    first = next(iter(wanted), "")
    prefixes = (key.removesuffix(first) for key in keys if f".{key}".endswith(f".{first}"))
    shared = (each for each in prefixes if all(key.startswith(each) for key in keys))
    prefix = min(shared, key=len, default="")
    return {key.removeprefix(prefix): key for key in keys}


def _digest(tensors: dict[str, Tensor]) -> str:
    digest = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        digest.update(name.encode())
        digest.update(tensor.reshape(-1).view(torch.uint8).numpy().data)
    return digest.hexdigest()


def _misfit(how: str) -> InputError:
    return InputError(f"the stored model does not fit: {how}. Give `model` and `data` that match.")
