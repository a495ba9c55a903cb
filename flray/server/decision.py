"""The server's decision. An attack that simulates the defence calls the same function."""

from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from functools import cached_property
from math import sqrt
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from flray.arithmetic import kernels
from flray.arithmetic.matrix import UpdateMatrix
from flray.cell.setup import Setup
from flray.component import with_state
from flray.crypto.two_server import TwoServer
from flray.data.dataset import as_tensor
from flray.defenses.base import Defense, Rule, Selector, checked_weights
from flray.defenses.buffers import BufferBound
from flray.defenses.context import DefenseContext
from flray.defenses.fedavg import FedAvg
from flray.models.network import Network
from flray.privacy.base import Central, GaussianMechanism
from flray.server.holdout import ServerHoldout
from flray.state.base import State
from flray.transports.updates import Updates

NO_BUFFERS = torch.empty(0)


class ClippedSum(NamedTuple):
    """How the server aggregates under central privacy, in the defence's place."""

    clip: float | None
    """None under a cipher, where it cannot measure an update, and an attacker need not clip."""
    expected: int
    """The size of a cohort, on average."""


@dataclass(frozen=True)
class Server:
    """What the server has for a whole cell. There is no key in it."""

    defense: Defense
    holdout: ServerHoldout
    layers: dict[str, slice]
    parameters: int
    rounding: float
    """The most that encryption's rounding adds to the length of a sum."""
    central: ClippedSum | None = None
    measures_reports: bool = False
    """Two servers work a selector's norms and cosines out themselves, and ignore the claims."""
    variances: tuple[slice, ...] = ()
    """BatchNorm's, in the model's vector, where noise or an attacker could make them negative."""
    shapes: dict[str, tuple[int, ...]] = field(default_factory=dict)
    buffers: tuple[slice, ...] = ()
    """Each tensor's place among the buffers."""
    bound: BufferBound | None = None

    @classmethod
    def of(cls, setup: Setup, network: Network) -> Self:
        config, count = setup.config, len(network.parameters)
        rounding = config.cipher.precision * sqrt(count) if config.cipher else 0.0
        central, privacy = None, config.privacy
        if isinstance(privacy, Central):
            central = ClippedSum(None if config.cipher else privacy.clip, config.clients.sampled)
        reads_reports = not config.rule and type(config.defense) is not FedAvg
        shapes = {n: tuple(p.shape) for n, p in zip(network.layers, network.trainable, strict=True)}
        places, clients = _buffers_of(network), config.clients
        buffers = {name: slice(at.start - count, at.stop - count) for name, at in places.items()}
        bound = None
        if buffers and config.server.buffers == "bounded" and (config.rule or reads_reports):
            bound = BufferBound(buffers, clients.assumed_attackers, config.encryption.precision)
        variances = tuple(at for name, at in places.items() if name.endswith("running_var"))
        return cls(
            config.defense,
            ServerHoldout(setup),
            network.layers,
            count,
            rounding,
            central,
            measures_reports=reads_reports and isinstance(config.encryption, TwoServer),
            variances=variances if bound or isinstance(privacy, GaussianMechanism) else (),
            shapes=shapes,
            buffers=tuple(buffers.values()),
            bound=bound,
        )

    @property
    def reported_buffers(self) -> tuple[slice, ...]:
        """A selector's server cannot read the buffers, so the clients report their lengths."""
        return self.buffers if self.bound and not self.defense.reads_updates else ()

    @cached_property
    def is_built_in(self) -> bool:
        """Then the defence never writes to what it is given."""
        parts = (self.defense, *(self.defense.steps if isinstance(self.defense, Rule) else ()))
        return all(type(part).__module__.startswith("flray.") for part in parts)


def _buffers_of(network: Network) -> dict[str, slice]:
    """Where those that are sent lie in its vector."""
    own = network.vector.untyped_storage().data_ptr()
    return {
        name: slice(start := int(buffer.storage_offset()), start + buffer.numel())
        for name, buffer in network.module.named_buffers()
        if buffer.numel() and buffer.untyped_storage().data_ptr() == own
    }


@dataclass
class Decision:
    context: DefenseContext
    result: UpdateMatrix | None = None
    """The defence's, for the parameters. It is formed only if somebody reads it."""
    buffers: Tensor = NO_BUFFERS
    skipped: str = ""
    """Why the round is, if it is."""
    weights: Tensor | None = None
    """Each sender's say, at any scale; None where the defence has no such thing."""
    is_a_sum: bool = False
    """The result is the updates' mean by those weights."""
    rounding: float = 0.0

    @cached_property
    def update(self) -> Tensor | None:
        """On the CPU, parameters and then buffers. None in a skipped round."""
        if self.skipped or self.result is None:
            return None
        return torch.cat([self.result.vector(), self.buffers.to(self.result.vector())]).cpu()

    @cached_property
    def length(self) -> float | None:
        """Less what rounding could have added, so that an audit can trust it."""
        if self.result is None:
            return None
        wide = self.result.vector().cpu().double()
        return max(sqrt(wide @ wide) - self.rounding, 0.0)


def decide(
    server: Server,
    state: State,
    updates: Updates,
    rng: np.random.Generator,
    noise: Tensor | None = None,
) -> Decision:
    """It changes the state of the defence, its steps and the holdout, and nothing else.

    `noise` is that of central privacy, which a rehearsal cannot know.
    """
    defense, context = server.defense, DefenseContext.about(updates.reports, state.round, rng)
    context.layers, context.shapes = dict(server.layers), dict(server.shapes)
    if server.central:
        return _by_clipped_sum(server.central, server, updates, context, noise)
    if server.bound:
        server = replace(server, bound=server.bound.at(as_tensor(state.model[server.parameters :])))
    steps = defense.steps if isinstance(defense, Rule) else ()
    with ExitStack() as lent:
        for part, memory in zip((defense, *steps), (state.defense, *state.steps), strict=True):
            lent.enter_context(with_state(part, memory))
        if len(updates.reports) < defense.required_updates():
            return Decision(context, skipped="too_few_updates")
        if isinstance(defense, Rule) and defense.reads_updates:
            return _by_rule(defense, server, state, updates, context)
        assert isinstance(defense, Selector)
        return _by_selector(defense, server, updates, context)


def rehearse(server: Server, state: State, updates: Updates, rng: np.random.Generator) -> Decision:
    """The decision of a copy of the defence, which leaves no trace. It is on parameters alone."""
    server = replace(server, bound=None) if server.bound else server
    return decide(server, state.with_defense_copied(), updates, rng)


def _by_rule(
    rule: Rule, server: Server, state: State, updates: Updates, context: DefenseContext
) -> Decision:
    model = as_tensor(state.model[: server.parameters])
    context.model = model.to(updates.device, copy=not server.is_built_in)
    context.holdout = server.holdout.at(state)
    result, weights = rule.apply_to_matrix(updates.rows(), context)
    if weights is not None and not weights.any():
        return Decision(context, skipped="nobody_selected", weights=weights)
    return Decision(
        context, result, updates.combined_buffers(weights, server.bound), weights=weights
    )


def _by_selector(
    selector: Selector, server: Server, updates: Updates, context: DefenseContext
) -> Decision:
    """The selector gets the reports and the sum's length: all that a server without a key sees."""
    reports = updates.reports
    weights = checked_weights(selector, selector.select(list(reports), context), len(reports))
    if not weights.any():
        return Decision(context, skipped="nobody_selected", weights=weights)
    for_buffers = kernels.shares(server.bound.weights(reports, weights)) if server.bound else None
    summed = updates.weighted_sum(kernels.shares(weights), for_buffers)
    total, buffers = summed.tensor_split([server.parameters])
    if server.bound and for_buffers is not None:
        buffers = server.bound.audited(buffers, reports, for_buffers)
    decision = Decision(
        context, UpdateMatrix(total[None]), buffers, "", weights, True, server.rounding
    )
    selected = [report for report, weight in zip(reports, weights.tolist(), strict=True) if weight]
    assert decision.length is not None
    if not selector.accept(decision.length, selected, context):
        decision.skipped = "discarded"
    return decision


def _by_clipped_sum(
    central: ClippedSum,
    server: Server,
    updates: Updates,
    context: DefenseContext,
    noise: Tensor | None,
) -> Decision:
    """No round is skipped, and the divisor is fixed: either would tell who took part."""
    factors = torch.ones(len(updates.clients), dtype=torch.float64)
    if central.clip and updates.clients:
        factors = kernels.clip_factors(updates.lengths(), central.clip)
    noisy = updates.noisy_sum(factors, torch.zeros(server.parameters) if noise is None else noise)
    total, buffers = (noisy / central.expected).tensor_split([server.parameters])
    return Decision(context, UpdateMatrix(total[None]), buffers, weights=factors)
