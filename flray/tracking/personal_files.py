"""Writes a finished cell's personal models as one file."""

import safetensors.torch
import torch

from flray.algorithms.personal import load_own_model
from flray.cell.named_weights import trained_tensors
from flray.config.schema import Config
from flray.data.dataset import as_tensor
from flray.models.network import Network
from flray.state.base import State

PERSONAL = "personal.safetensors"


def personal_files(config: Config, network: Network, state: State) -> dict[str, bytes]:
    """`CLIENT/NAME` is what a client that has trained has in place of the global model's NAME."""
    algorithm, model, found = config.algorithm, as_tensor(state.model), {}
    if not (algorithm.has_own_model or network.kept):
        return {}
    tensors = trained_tensors(network)
    for client, memory in state.clients.items():
        load_own_model(network, algorithm, model, state.algorithm, memory)
        for name in tensors if algorithm.has_own_model else network.kept:
            found[f"{client}/{name}"] = tensors[name].clone(memory_format=torch.contiguous_format)
    return {PERSONAL: safetensors.torch.save(found)}
