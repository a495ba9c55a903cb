"""The server's decision. An attack that simulates the defence calls the same function."""

from contextlib import ExitStack
from copy import deepcopy
from dataclasses import dataclass, replace
from math import sqrt
from typing import Self

import numpy as np
import torch
from torch import Tensor

from flray.component import remembering
from flray.defenses import kernels
from flray.defenses.base import Defense, Rule, Selector, checked_weights
from flray.defenses.context import DefenseContext, Report
from flray.models.network import Network
from flray.simulation.holdout import ServerHoldout
from flray.simulation.setup import Setup
from flray.simulation.state import State
from flray.updates.base import Updates
from flray.updates.plain import PlainUpdates


@dataclass(frozen=True)
class Server:
    """What the server has for a whole cell. There is no key in it."""

    defense: Defense
    holdout: ServerHoldout
    layers: dict[str, slice]
    parameters: int
    rounding: float
    """The most that encryption's rounding adds to the length of a sum."""

    @classmethod
    def of(cls, setup: Setup, network: Network) -> Self:
        config, count = setup.config, len(network.parameters)
        rounding = config.cipher.precision * sqrt(count) if config.cipher else 0.0
        return cls(config.defense, ServerHoldout(setup), network.layers, count, rounding)


@dataclass
class Decision:
    context: DefenseContext
    """With the finite updates' senders, and whatever the defence logged."""
    update: Tensor | None = None
    """The defence's result on the CPU, parameters and then buffers. None in a skipped round."""
    skipped: str = ""
    """Why it is, if it is."""
    weights: Tensor | None = None
    """Each sender's say, at any scale; None where the defence has no such thing."""
    is_a_sum: bool = False
    """The result is the updates' mean by those weights."""
    length: float | None = None


def decide(server: Server, state: State, updates: Updates, rng: np.random.Generator) -> Decision:
    """It changes the state of the defence, its steps and the holdout, and nothing else."""
    defense, context = server.defense, DefenseContext.about(updates.reports, state.round, rng)
    context.layers = dict(server.layers)
    steps = defense.steps if isinstance(defense, Rule) else ()
    with ExitStack() as lent:
        for part, memory in zip((defense, *steps), (state.defense, *state.steps), strict=True):
            lent.enter_context(remembering(part, memory))
        if len(updates.reports) < defense.required_updates():
            return Decision(context, skipped="too_few_updates")
        if isinstance(defense, Rule) and defense.reads_updates:
            return _by_rule(defense, server, state, updates, context)
        assert isinstance(defense, Selector)
        return _by_selector(defense, server, updates, context)


def rehearse(
    server: Server,
    state: State,
    reports: list[Report],
    rows: dict[int, Tensor],
    rng: np.random.Generator,
) -> Decision:
    """The decision on these clients' parameters, by a copy of the defence: it leaves no trace."""
    device = next(iter(rows.values())).device
    updates = PlainUpdates(reports, lambda ids: [rows[c] for c in ids], server.parameters, device)
    twin = replace(server, defense=deepcopy(server.defense))
    return decide(twin, state.with_defense_copied(), updates, rng)


def _by_rule(
    rule: Rule, server: Server, state: State, updates: Updates, context: DefenseContext
) -> Decision:
    matrix, buffers = updates.matrix(), updates.buffers()
    context.model = torch.tensor(state.model[: server.parameters], device=matrix.device)
    context.holdout = server.holdout.at(state)
    update, weights = rule.apply(matrix, context)
    if weights is not None and not weights.any():
        return Decision(context, skipped="nobody_selected", weights=weights)
    if not buffers.numel():
        mixed = buffers[0]
    elif weights is None:
        mixed = kernels.median(buffers)
    else:
        mixed = kernels.weighted_mean(buffers, weights)
    update = torch.cat([update, mixed]).detach().cpu()
    return Decision(context, update, weights=weights, length=_length(update, server))


def _by_selector(
    selector: Selector, server: Server, updates: Updates, context: DefenseContext
) -> Decision:
    """The selector gets the reports and the sum's length: all that a server without a key sees."""
    reports = updates.reports
    weights = checked_weights(selector, selector.select(list(reports), context), len(reports))
    if not weights.any():
        return Decision(context, skipped="nobody_selected", weights=weights)
    update = updates.weighted_sum(kernels.shares(weights))
    length = _length(update, server)
    selected = [report for report, weight in zip(reports, weights.tolist(), strict=True) if weight]
    if not selector.accept(length, selected, context):
        return Decision(context, skipped="discarded", weights=weights, length=length)
    return Decision(context, update, weights=weights, is_a_sum=True, length=length)


def _length(update: Tensor, server: Server) -> float:
    """Less what rounding could have added, so that an audit can trust it."""
    wide = update[: server.parameters].double()
    return max(sqrt(wide @ wide) - server.rounding, 0.0)
