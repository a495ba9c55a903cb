"""What a defence is told. It never learns who is malicious."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass, field
from enum import StrEnum, auto
from functools import lru_cache
from math import inf
from operator import index
from typing import Any, Protocol, Self

import numpy as np
import torch
from torch import Tensor, nn

from flray.component import Context, metric_name
from flray.data.dataset import Samples
from flray.defenses.tries import Same, Tries
from flray.errors import CellError

_column_name = lru_cache(256)(metric_name)


class Operation(StrEnum):
    """What a defence may need of a round's updates, besides the reports."""

    WEIGHTED_SUM = auto()
    GRAM = auto()
    MATRIX = auto()


@dataclass(frozen=True)
class Report:
    """What a client says about its update. Under a cipher, the server reads nothing else."""

    client: int
    """The sender's id."""
    samples: int
    """How many samples it says that it holds; 1 under `clients.weights: equal`."""
    cosine: float
    """The cosine between the client's whole model and the global one."""
    norm: float
    """The norm of the update."""
    buffer_norms: tuple[float, ...] = ()
    """For a selector: the norm of the change to each model buffer, such as BatchNorm's."""


class Holdout(Protocol):
    """The data kept from all clients, with the global model of this round."""

    @property
    def samples(self) -> Samples:
        """The inputs and labels."""

    def train(self, rng: np.random.Generator) -> Tensor:
        """The update of a client that holds the holdout and takes a typical number of steps."""

    def loss(self, update: Tensor) -> float:
        """The task's loss on the holdout under the global model plus `update`."""

    def network(self, update: Tensor) -> nn.Module:
        """The global model plus `update`, as a new module on the CPU, in eval mode."""


@dataclass(kw_only=True)
class DefenseContext(Context):
    """What the server knows when it aggregates a round's finite updates."""

    clients: list[int]
    """The sender of each update or report."""
    samples: Tensor
    """Each sender's reported sample count, in float64 on the CPU."""
    model: Tensor | None = None
    """The global model's trainable parameters. A selector gets None."""
    holdout: Holdout | None = None
    """The server's own data. A selector gets None."""
    layers: dict[str, slice] = field(default_factory=dict)
    """Each trainable parameter's name, and its columns in the updates."""
    notes: dict[int, dict[str, Any]] = field(default_factory=dict)
    """What `note` has recorded, by client."""
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """The shape of each of `layers`."""
    strides: dict[str, tuple[int, ...]] = field(default_factory=dict)
    """How each of `layers` lies in its columns, as `Tensor.as_strided` takes it."""
    client_lr: float = 1.0
    """The clients' learning rate in this round."""
    staleness: dict[int, int] = field(default_factory=dict)
    """Under an asynchronous protocol: how many rounds old each update is, by client."""
    node: int | None = None
    """Under gossip: the node that applies the rule. `samples` then has its Metropolis weights."""
    steering: dict[int, float] = field(default_factory=dict)
    """What `steer` has recorded in this round, by client."""
    _tries: Tries | None = field(default=None, repr=False)

    @classmethod
    def about(
        cls, reports: list[Report], round: int, rng: np.random.Generator, tries: Tries | None = None
    ) -> Self:
        """The context of a round in which the senders of these reports take part."""
        samples = torch.from_numpy(np.array([report.samples for report in reports], np.float64))
        clients = [report.client for report in reports]
        return cls(round=round, rng=rng, clients=clients, samples=samples, _tries=tries)

    @property
    def own_row(self) -> int | None:
        """Where the node's own update is. None on a server, or if a step has merged it."""
        return self.clients.index(self.node) if self.node in self.clients else None

    def note(self, client: int, **columns: float) -> None:
        """Add numbers to this client's row in the per-client table of rounds."""
        row = self.notes.setdefault(client, {})
        for name, value in columns.items():
            row[_column_name(name)] = float(value)

    def steer(self, client: int, weight: float) -> None:
        """From now on the server asks this client with this weight in place of 1. Zero bans it."""
        if not 0 <= (weight := float(weight)) < inf:
            raise CellError(f"context.steer needs a finite weight of zero or more, not {weight}.")
        self.steering[index(client)] = weight


def once(context: DefenseContext, key: Hashable, compute: Callable[[], Same]) -> Same:
    """`compute()`, for a built-in that marks what reads no update, as `Tries.once` says."""
    return context._tries.once(key, context.rng, compute) if context._tries else compute()
