"""A round's updates as a file, for `tracking.save_updates`."""

import json

import safetensors.torch
import torch
from torch import Tensor

from flray.cell.vector import VectorLayout
from flray.data.dataset import as_tensor
from flray.simulation.dispatch import Sent
from flray.transports.updates import Updates


def as_file(layout: VectorLayout, sent: Sent, updates: Updates, is_whole: bool) -> bytes:
    """What the defence is about to get, and who of the senders attacks, as safetensors.

    `is_whole` says that the transport offers the matrix of updates.
    """
    attackers, count = sent.cohort.attackers, layout.parameters
    tensors = {
        "updates": _matrix(sent, updates, count, is_whole),
        "clients": torch.tensor(updates.clients, dtype=torch.int64),
        "malicious": torch.tensor([c in attackers for c in updates.clients], dtype=torch.bool),
        "samples": torch.tensor([each.samples for each in updates.reports], dtype=torch.int64),
        "model": torch.tensor(sent.model[:count]),
    }
    layers = {name: [columns.start, columns.stop] for name, columns in layout.layers.items()}
    return safetensors.torch.save(tensors, {"layers": json.dumps(layers)})


def _matrix(sent: Sent, updates: Updates, parameters: int, is_whole: bool) -> Tensor:
    if not updates.clients:
        return torch.empty(0, parameters)
    if is_whole:
        return updates.matrix().cpu().contiguous()
    # The round is still summed by the workers: another way to add would give other bits.
    copies = {client: sent.outcomes[client].copy for client in updates.clients}
    rows = {client: as_tensor(copy) for client, copy in copies.items() if copy is not None}
    held = [client for client in updates.clients if client in sent.delivery.held.where]
    rows.update(zip(held, sent.delivery.held.read(held), strict=True))
    return torch.stack([rows[client][:parameters] for client in updates.clients])
