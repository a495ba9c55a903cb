"""The server's step: the defence decides, then the algorithm and the optimiser move the model.

It is a pure function, so an attack that simulates the server calls it too. Under encryption the
holders of the key do the last two parts, each for itself, with the sums that they decrypt.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import cache, cached_property, partial
from math import sqrt
from typing import NamedTuple, Self

import numpy as np
import torch
from torch import Tensor

from flray.algorithms.context import ServerContext
from flray.arithmetic.kernels import shares
from flray.cell.setup import Setup
from flray.cell.vector import VectorLayout
from flray.component import checked_vector
from flray.config.schema import Config
from flray.data.dataset import as_tensor
from flray.defenses.base import Selector
from flray.defenses.buffers import BufferBound
from flray.errors import CellError
from flray.server.aggregators import Aggregator, ByRule, BySelector, NoisyMean
from flray.server.decision import Decision
from flray.server.holdout import ServerData
from flray.server.roster import Roster
from flray.state.base import State
from flray.state.memory import next_memory
from flray.transports.updates import Updates

Streams = Callable[[str], np.random.Generator]
"""The round's random stream for a purpose."""


class ServerResult(NamedTuple):
    decision: Decision
    change: Tensor
    """How far each parameter has moved."""
    metrics: dict[str, float]


@dataclass(frozen=True)
class Server:
    """What the server has for a whole cell. It has no key, and nothing in it changes."""

    config: Config
    aggregator: Aggregator
    sizes: np.ndarray
    """How many samples each client holds."""
    counted: np.ndarray
    """How many it counts for."""

    @classmethod
    def of(
        cls, setup: Setup, layout: VectorLayout, noise: Callable[[int], Tensor] | None = None
    ) -> Self:
        """`noise` gives each round's noise under central privacy."""
        return cls(
            setup.config, _aggregator(setup, layout, noise), setup.split.sizes, setup.counted
        )

    @property
    def layout(self) -> VectorLayout:
        return self.aggregator.layout

    @cached_property
    def roster(self) -> Roster | None:
        """None where it follows from the seed alone who is asked."""
        return None if self.config.asks_uniformly else Roster(self.config, self.counted)

    @property
    def reads_reports(self) -> bool:
        """Whether the defence decides by the norms and cosines that the clients report."""
        return not (self.config.rule or self.config.defense.is_plain_mean)

    @property
    def reported_buffers(self) -> tuple[slice, ...]:
        """A selector's server cannot read the buffers, so the clients report their lengths."""
        is_reported = self.aggregator.bound and self.reads_reports
        return tuple(self.layout.buffers.values()) if is_reported else ()

    def for_parameters(self) -> Self:
        """The same server for simulated updates, which have no buffers."""
        return replace(self, aggregator=replace(self.aggregator, bound=None))

    def step(
        self, state: State, updates: Updates, streams: Streams, donated: bool = False
    ) -> tuple[State, ServerResult]:
        """A skipped round moves neither the model, nor the algorithm, nor the optimiser.

        `donated` says that the caller will never read `state` again.
        """
        state, decision = self.aggregator.decide(state, updates, streams("defense"), donated)
        state, metrics = self._steered(state, updates, decision, streams, donated)
        if decision.update is None:
            return state, ServerResult(decision, torch.zeros(self.layout.parameters), metrics)
        algorithm, settings, count = (
            self.config.algorithm,
            self.config.server,
            self.layout.parameters,
        )
        update = decision.update[:count]
        shared = cache(partial(self._context, state, updates, decision, streams))
        if algorithm.has_server_half:
            # `per_step` may train on the holdout, which reads the algorithm's state as it was.
            with next_memory(algorithm, state.algorithm) as memory:
                finished = algorithm.finish_round(update.clone(), shared())
            state = replace(state, algorithm=memory)
            update = checked_vector(finished, update, f"{algorithm.title}.finish_round")
            metrics |= {f"algorithm/{name}": value for name, value in shared().metrics.items()}
        direction = -update
        if settings.weight_decay:
            direction.add_(as_tensor(state.model[:count]), alpha=settings.weight_decay)
        if not (optimizer := settings.optimizer).is_plain_sgd:  # its direction is the gradient
            context = replace(shared(), metrics={})
            with next_memory(optimizer, state.optimizer, donated) as memory:
                found = optimizer.direction(direction, context)
            state = replace(state, optimizer=memory)
            direction = checked_vector(found, update, f"{optimizer.title}.direction")
            metrics |= {f"optimizer/{name}": value for name, value in context.metrics.items()}
        change = direction * -settings.lr
        state = replace(state, model=self._moved(state.model, change, decision.update))
        return state, ServerResult(decision, change, metrics)

    def _steered(
        self, state: State, updates: Updates, decision: Decision, streams: Streams, donated: bool
    ) -> tuple[State, dict[str, float]]:
        if decision.context.steering and not self.config.defense_steers:
            raise CellError(
                f"{self.config.defense.title} calls context.steer. Set `steers = True` in the "
                "class that does, so that flray can check the rest of the config against it."
            )
        if not self.roster:
            return state, {}
        return self.roster.after(state, updates.reports, decision, streams("selection"), donated)

    def _moved(self, before: np.ndarray, change: Tensor, aggregate: Tensor) -> np.ndarray:
        if (count := self.layout.parameters) == len(before):
            return (change + as_tensor(before)).numpy()
        buffers = aggregate[count:] if len(aggregate) > count else torch.zeros(len(before) - count)
        model = torch.cat([change, buffers]).add_(as_tensor(before))
        # Noise or an attacker could take a variance to zero or below. It then keeps its last value.
        new, old = model[count:], as_tensor(before[count:])
        for place in (
            self.layout.variances if self.aggregator.bound or self.config.mechanism else ()
        ):
            new[place] = torch.where(new[place] > 0, new[place], old[place])
        return model.numpy()

    def _context(
        self, state: State, updates: Updates, decision: Decision, streams: Streams
    ) -> ServerContext:
        config, clients, given = self.config, updates.clients, decision.weights
        share = int(self.counted[clients].sum()) / self._total  # a claim would pass the defence
        if not self.aggregator.shows_senders:
            clients, given, share = [], None, config.clients.sampled / config.clients.count
        sizes = self.sizes[clients].tolist()
        steps = torch.tensor([config.training.step_count(n) for n in sizes], dtype=torch.float64)
        weights = shares(torch.ones_like(steps) if given is None else given)

        @cache
        def per_step() -> Tensor:
            rng = streams("defense")
            again, usual = self.aggregator.per_step(state, updates, weights, steps, rng)
            result = decision.update if again is None else again
            assert result is not None
            return result[: self.layout.parameters] / usual

        return ServerContext(
            round=state.round,
            rng=streams("server"),
            model=torch.tensor(state.model[: self.layout.parameters]),
            layers=dict(self.layout.layers),
            client_lr=config.client_lr(state.round),
            clients=clients,
            weights=weights,
            steps=steps,
            sample_share=share,
            per_step=per_step,
        )

    @cached_property
    def _total(self) -> int:
        return int(self.counted.sum())


def _aggregator(
    setup: Setup, layout: VectorLayout, noise: Callable[[int], Tensor] | None
) -> Aggregator:
    config, data, bound = setup.config, ServerData(setup), None
    if privacy := config.central_privacy:
        clip = None if config.cipher else privacy.clip
        return NoisyMean(layout, data, None, clip, config.clients.sampled, noise)
    if layout.buffers and config.server.buffers == "bounded" and not config.defense.is_plain_mean:
        attackers, precision = config.assumed_attackers, config.encryption.precision
        bound = BufferBound(layout.buffers, attackers, precision)
    if config.rule:
        return ByRule(layout, data, bound, config.rule)
    assert isinstance(config.defense, Selector)
    rounding = config.cipher.precision * sqrt(layout.parameters) if config.cipher else 0.0
    return BySelector(layout, data, bound, config.defense, rounding)
