"""What the two halves of a training algorithm, and a server optimiser, are told."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, Protocol

from torch import Tensor

from flray.component import Context
from flray.models.network import Network
from flray.training.trainer import GradientHook, Loss


class Fit(Protocol):
    def __call__(self, adjust: GradientHook | None = None, loss: Loss | None = None) -> Tensor: ...


class FitOwn(Protocol):
    def __call__(
        self, start: Tensor | None, adjust: GradientHook | None = None, loss: Loss | None = None
    ) -> Tensor: ...


class Gradient(Protocol):
    def __call__(self, loss: Loss | None = None) -> Tensor: ...


@dataclass(kw_only=True)
class TrainingContext(Context):
    """One client, honest or not, in one round."""

    client: int
    """Its id; -1 where the server trains on the holdout."""
    samples: int
    """How many samples it trains on."""
    steps: int
    """The steps that `fit` takes."""
    lr: float
    """The clients' rate in this round, after the schedule."""
    model: Tensor
    """The global model's trainable parameters. Do not write to it."""
    network: Network
    """The model in training, which starts as the global one: its `module`, its flat `parameters`
    and its `layers`."""
    state: dict[str, Any]
    """This client's own, kept across rounds and checkpoints; empty when it first takes part."""
    fit: Fit
    """`fit(adjust=None, loss=...)` trains `network` as `training` says, and returns its parameters
    less `model`. The optimiser gets `adjust(gradient)` in place of each flat gradient, and
    `loss(module, x, y)` replaces the task's loss. An attack's loss replaces that in turn."""
    fit_own: FitOwn
    """`fit_own(start, adjust=None, loss=...)` trains a personal model on the batches of `fit`, and
    returns its parameters and buffers. `start` is an earlier result, or None for the cell's first
    model. `network` holds that model only meanwhile. For an algorithm that has `own_model`."""
    gradient: Gradient
    """`gradient(loss=...)` is the flat gradient of a new batch at `network`, with
    `training.weight_decay`. It moves no parameter."""


@dataclass(kw_only=True)
class ServerContext(Context):
    """The server, after the defence has decided. It never sees a single client's update."""

    model: Tensor
    """The global model's trainable parameters, before this round's change."""
    layers: dict[str, slice]
    """Each trainable parameter's name, and its place in a flat vector."""
    client_lr: float
    """The clients' rate in this round, after the schedule."""
    clients: list[int]
    """Those that sent a finite update."""
    weights: Tensor
    """Each one's share in the defence's result, in float64; equal where the defence has none."""
    steps: Tensor
    """Each one's number of local steps, by its sample count, in float64."""
    sample_share: float
    """Their share of all clients' samples."""
    per_step: Callable[[], Tensor]
    """`per_step()` is the defence's result for one local step. Under a selector that is the sum of
    weights x updates / steps; a rule decides again, on updates / steps."""
