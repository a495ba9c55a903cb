"""A round's updates as a file, for `tracking.save_updates`."""

import json
from collections.abc import Collection

import safetensors.torch
import torch
from torch import Tensor

from flray.data.dataset import as_tensor
from flray.defenses.context import Operation
from flray.server.decision import Server
from flray.simulation.dispatch import Sent
from flray.state.base import State
from flray.transports.updates import Updates


def as_file(
    server: Server, state: State, attackers: Collection[int], sent: Sent, updates: Updates
) -> bytes:
    """What the defence is about to get, and who of the senders attacks, as safetensors."""
    tensors = {
        "updates": _matrix(sent, updates, server.parameters),
        "clients": torch.tensor(updates.clients, dtype=torch.int64),
        "malicious": torch.tensor([c in attackers for c in updates.clients], dtype=torch.bool),
        "samples": torch.tensor([each.samples for each in updates.reports], dtype=torch.int64),
        "model": torch.tensor(state.model[: server.parameters]),
    }
    layers = {name: [columns.start, columns.stop] for name, columns in server.layers.items()}
    return safetensors.torch.save(tensors, {"layers": json.dumps(layers)})


def _matrix(sent: Sent, updates: Updates, parameters: int) -> Tensor:
    if not updates.clients:
        return torch.empty(0, parameters)
    if Operation.MATRIX in updates.offers:
        return updates.matrix().cpu().contiguous()
    # The round is still summed by the workers: another way to add would give other bits.
    copies = {client: sent.outcomes[client].copy for client in updates.clients}
    rows = {client: as_tensor(copy) for client, copy in copies.items() if copy is not None}
    held = [client for client in updates.clients if client in sent.held.where]
    rows.update(zip(held, sent.held.read(held), strict=True))
    return torch.stack([rows[client][:parameters] for client in updates.clients])
