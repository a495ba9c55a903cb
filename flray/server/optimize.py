"""From the defence's result to the next global model: the algorithm's half, then the optimiser.

Under encryption the holders of the key do this, each for itself, with the sums that they decrypt.
"""

from dataclasses import replace
from functools import cache, partial
from typing import NamedTuple

import torch
from torch import Tensor

from flray.algorithms.context import ServerContext
from flray.arithmetic.kernels import shares
from flray.cell.setup import Setup
from flray.component import checked_vector, with_state
from flray.config.schema import Config
from flray.data.dataset import as_tensor
from flray.errors import CellError
from flray.models.network import CPU
from flray.randomness import stream
from flray.server.decision import Decision, Server, rehearse
from flray.simulation.dispatch import Sent
from flray.state.base import State
from flray.transports.supposed import SupposedUpdates
from flray.transports.updates import Updates


class Change(NamedTuple):
    parameters: Tensor
    """How far each has moved."""
    metrics: dict[str, float]


def keep_client_states(config: Config, state: State, sent: Sent, decision: Decision) -> None:
    """If an algorithm has a server's half, a skipped round leaves both halves as they were."""
    if not (decision.skipped and config.algorithm.overrides("finish_round")):
        for client, outcome in sent.outcomes.items():
            state.keep(client, outcome.client_state)


def optimize(
    setup: Setup, server: Server, state: State, updates: Updates, decision: Decision
) -> tuple[Change, State]:
    """A skipped round leaves the model and the state of both as they are."""
    if decision.update is None:
        return Change(torch.zeros(server.parameters), {}), state
    algorithm, settings = setup.config.algorithm, setup.config.server
    update, buffers = decision.update.tensor_split([server.parameters])
    context, metrics = _context(setup, server, state, updates, decision), {}
    if algorithm.overrides("finish_round"):
        with with_state(algorithm, state.algorithm):
            finished = algorithm.finish_round(update.clone(), context)
        update = checked_vector(finished, update, f"{algorithm.title}.finish_round")
        metrics = {f"algorithm/{name}": value for name, value in context.metrics.items()}
    gradient = -update
    if settings.weight_decay:
        gradient.add_(context.model, alpha=settings.weight_decay)
    context = replace(context, metrics={})
    with with_state(settings.optimizer, state.optimizer):
        direction = settings.optimizer.direction(gradient, context)
    direction = checked_vector(direction, update, f"{settings.optimizer.title}.direction")
    metrics |= {f"optimizer/{name}": value for name, value in context.metrics.items()}
    change = direction * -settings.lr
    model = torch.cat([change, buffers]).add_(as_tensor(state.model))
    for place in server.variances:  # one that would fall to zero or below keeps its last value
        model[place] = torch.where(model[place] > 0, model[place], as_tensor(state.model[place]))
    return Change(change, metrics), replace(state, model=model.numpy())


def _context(
    setup: Setup, server: Server, state: State, updates: Updates, decision: Decision
) -> ServerContext:
    config, clients, given = setup.config, updates.clients, decision.weights
    share = int(setup.counted[clients].sum()) / setup.total  # a claim here would pass the defence
    if server.central:  # the bound holds only while nothing after the noise knows who took part
        clients, given, share = [], None, server.central.expected / config.clients.count
    sizes = setup.split.sizes[clients].tolist()
    steps = torch.tensor([config.training.step_count(n) for n in sizes], dtype=torch.float64)
    weights = shares(torch.ones_like(steps) if given is None else given)
    return ServerContext(
        round=state.round,
        rng=stream(config.seed, "server", state.round),
        model=torch.tensor(state.model[: server.parameters]),
        layers=dict(server.layers),
        client_lr=config.client_lr(state.round),
        clients=clients,
        weights=weights,
        steps=steps,
        sample_share=share,
        per_step=cache(
            partial(_per_step, config, server, state, updates, decision, weights, steps)
        ),
    )


def _per_step(
    config: Config,
    server: Server,
    state: State,
    updates: Updates,
    decision: Decision,
    weights: Tensor,
    steps: Tensor,
) -> Tensor:
    assert decision.update is not None
    if server.central:
        raise CellError("per_step() needs each client's steps, which central privacy hides.")
    result, usual = decision.update, float(weights @ steps)
    if decision.is_a_sum and len(steps[weights > 0].unique()) > 1:
        result = updates.weighted_sum(shares(weights / steps))
        usual = 1 / float((weights / steps).sum())
    elif not decision.is_a_sum and len(steps.unique()) > 1:
        # A rule's weights do not say how it clipped or trimmed, so a sum by them would get round
        # it. It decides again, on the updates as if all had taken the usual number of steps.
        scaled = SupposedUpdates(updates.reports, updates.rows().scaled(usual / steps), CPU)
        again = rehearse(server, state, scaled, stream(config.seed, "defense", state.round))
        result = result if again.update is None else again.update
    return result[: server.parameters] / usual
